//! Text lifted out of a file, such as a shell line in a JSON string, that can still say where
//! each of its bytes was written.

use std::ops::Range;

use crate::source::{Sources, Span, Text, range_in};

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub text: String,
    pub span: Span,
    /// From each offset in `text` on, bytes follow one another from this offset in the file.
    marks: Vec<(usize, usize)>,
}

impl Code {
    pub fn verbatim(text: &str, span: Span) -> Self {
        Self {
            text: text.to_owned(),
            span,
            marks: vec![(0, span.start)],
        }
    }

    /// Matches a decoded string against its source, which may add quotes, escapes and indentation.
    pub fn decoded(text: &Text, sources: &Sources) -> Self {
        let written = sources.text(text.span);
        let mut rest = written;
        let mut marks: Vec<(usize, usize)> = vec![(0, text.span.start)];
        for (at, character) in text.value.char_indices() {
            if character.is_whitespace() {
                rest = rest
                    .strip_prefix("\\n")
                    .or(rest.strip_prefix("\\t"))
                    .unwrap_or(rest);
                continue;
            }
            let Some((_, after)) = rest.split_once(character) else {
                break;
            };
            rest = after;
            let found = text.span.start + written.len() - after.len() - character.len_utf8();
            if marks
                .last()
                .is_none_or(|(from, to)| to + (at - from) != found)
            {
                marks.push((at, found));
            }
        }
        Self {
            text: text.value.clone(),
            span: text.span,
            marks,
        }
    }

    pub fn push(&mut self, text: &str, span: Span) {
        self.marks.push((self.text.len(), span.start));
        self.text.push_str(text);
        self.span = self.span.to(span);
    }

    /// Adds text that is not in the file, and that stands for what is at `span`.
    pub fn push_at(&mut self, text: &str, span: Span) {
        for (at, _) in text.char_indices() {
            let place = if at + 1 == text.len() {
                span.end.saturating_sub(1).max(span.start)
            } else {
                span.start
            };
            self.marks.push((self.text.len() + at, place));
        }
        self.text.push_str(text);
    }

    fn offset(&self, at: usize) -> usize {
        let mark = self
            .marks
            .partition_point(|(from, _)| *from <= at)
            .checked_sub(1);
        let found = mark
            .and_then(|mark| self.marks.get(mark))
            .map(|(from, to)| to + (at - from));
        found.unwrap_or(self.span.start).min(self.span.end)
    }

    pub fn span_of(&self, range: Range<usize>) -> Span {
        let start = self.offset(range.start);
        let end = if range.is_empty() {
            start
        } else {
            self.offset(range.end - 1) + 1
        };
        Span {
            file: self.span.file,
            start,
            end: end.min(self.span.end).max(start),
        }
    }

    /// `part` must be a slice of `self.text`.
    pub fn text_of(&self, part: &str) -> Text {
        Text::new(part, self.span_of(range_in(&self.text, part)))
    }

    /// `part` must be a slice of `self.text`.
    pub fn slice(&self, part: &str) -> Self {
        let range = range_in(&self.text, part);
        let span = self.span_of(range.clone());
        let later = self
            .marks
            .iter()
            .filter(|(from, _)| *from > range.start && *from < range.end);
        let marks = std::iter::once((0, span.start))
            .chain(later.map(|(from, to)| (from - range.start, *to)));
        Self {
            text: part.to_owned(),
            span,
            marks: marks.collect(),
        }
    }
}
