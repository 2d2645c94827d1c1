//! Shell code that a task runner puts together from its recipes and variables.

use super::code::Code;
use crate::limits;
use crate::source::Span;

/// Text in pieces, each with the place that it came from.
#[derive(Clone, Default)]
pub struct Pieces {
    pieces: Vec<(String, Span)>,
    length: usize,
}

impl Pieces {
    pub fn of(text: &str, span: Span) -> Self {
        let mut pieces = Self::default();
        pieces.push(text, span);
        pieces
    }

    pub fn push(&mut self, text: &str, span: Span) {
        if !text.is_empty() && self.length + text.len() <= limits::VALUE_BYTES {
            self.length += text.len();
            self.pieces.push((text.to_owned(), span));
        }
    }

    /// Adds a variable's value. A list of options is located where it is defined, and a single
    /// word, or text from another file, at the `reference`.
    pub fn insert(&mut self, value: &Self, reference: Span) {
        let is_list =
            value.text().trim().contains(" -") || value.text().trim_start().starts_with('-');
        for (text, span) in &value.pieces {
            self.push(
                text,
                if is_list && span.file == reference.file {
                    *span
                } else {
                    reference
                },
            );
        }
    }

    pub fn append(&mut self, more: Self) {
        more.pieces
            .iter()
            .for_each(|(text, span)| self.push(text, *span));
    }

    /// Blanks the marks that start a command, such as `@`, which a variable may have brought.
    pub fn without_marks(mut self, marks: &[char]) -> Self {
        let mut at_start = true;
        for (text, _) in &mut self.pieces {
            let blank = |character: char| {
                let is_mark = at_start && marks.contains(&character);
                at_start = character == '\n' || at_start && character.is_whitespace();
                if is_mark { ' ' } else { character }
            };
            *text = text.chars().map(blank).collect();
        }
        self
    }

    pub fn text(&self) -> String {
        self.pieces.iter().map(|(text, _)| text.as_str()).collect()
    }

    /// What it costs to copy.
    pub fn weight(&self) -> usize {
        1 + self.pieces.len() + self.length / 64
    }

    /// `file` is the span of the whole file.
    pub fn code(&self, file: Span) -> Code {
        let mut code = Code::verbatim("", file);
        self.pieces
            .iter()
            .for_each(|(text, span)| code.push(text, *span));
        code
    }
}
