//! Text lifted out of a file, such as a shell line in a JSON string, that can still say where
//! each of its bytes was written.

use std::ops::Range;

use crate::source::{Sources, Span, Text, range_in};

/// Text of this length is unlikely to be in a string and its source by chance.
const STRETCH_BYTES: usize = 16;
/// How far, and how often, such text is looked for.
const SEARCHED_BYTES: usize = 4096;
const MOST_SEARCHES: usize = 64;

/// `text` from the next place where `stretch` is, if that is near its start.
fn find_near<'a>(text: &'a str, stretch: &str) -> Option<&'a str> {
    let near = text.get(..text.floor_char_boundary(SEARCHED_BYTES))?;
    text.get(near.find(stretch)?..)
}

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
        if written == text.value {
            return Self::verbatim(written, text.span);
        }
        let (mut rest, mut anchor, mut searches) = (written, written, 0..MOST_SEARCHES);
        let mut marks: Vec<(usize, usize)> = vec![(0, text.span.start)];
        let mut starts_word = true;
        for (at, character) in text.value.char_indices() {
            if character.is_whitespace() {
                rest = rest
                    .strip_prefix("\\n")
                    .or(rest.strip_prefix("\\t"))
                    .unwrap_or(rest);
                starts_word = true;
                continue;
            }
            // A variable's value is not in the source, and a comment is not in the string. Both throw
            // the matching off, so a stretch that is in both sets it right again.
            let stretch = text.value.get(at..at + STRETCH_BYTES);
            if let Some(stretch) = stretch.filter(|_| starts_word) {
                let here = rest.strip_prefix(' ').unwrap_or(rest);
                let found = match here.starts_with(stretch) {
                    true => Some(here),
                    false => searches.next().and_then(|_| find_near(anchor, stretch)),
                };
                if let Some(found) = found {
                    (rest, anchor) = (found, found.get(character.len_utf8()..).unwrap_or(""));
                }
            }
            let Some((_, after)) = rest.split_once(character) else {
                (rest, starts_word) = ("", character == ';');
                continue;
            };
            (rest, starts_word) = (after, character == ';');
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

    /// Joins pieces that were written in different places of one file.
    pub fn concat(pieces: impl IntoIterator<Item = Self>) -> Option<Self> {
        pieces.into_iter().reduce(|mut all, piece| {
            let length = all.text.len();
            all.marks
                .extend(piece.marks.iter().map(|(from, to)| (from + length, *to)));
            all.text.push_str(&piece.text);
            all.span.start = all.span.start.min(piece.span.start);
            all.span = all.span.to(piece.span);
            all
        })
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
