//! The strings, names and punctuation of a program in Python, JavaScript, Go, Rust or Ruby.

use crate::source::{File, Span, range_in};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Without its quotes.
    String,
    Name,
    Mark,
}

pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
    pub starts_line: bool,
    /// Of the line that it is in.
    pub indentation: usize,
}

impl Token<'_> {
    pub fn is(&self, mark: &str) -> bool {
        self.kind != Kind::String && self.text == mark
    }
}

/// Comments, the strings in three quotes that document Python, and Rust's tests are left out.
pub fn parse(file: &File) -> Vec<Token<'_>> {
    let (mut tokens, mut documentation) = (Vec::new(), false);
    for (line, span) in file.lines().take_while(|(line, _)| *line != "#[cfg(test)]") {
        let quotes = line.matches("\"\"\"").count();
        let is_skipped = documentation || quotes > 0;
        documentation ^= quotes % 2 == 1;
        let mut rest = if is_skipped { "" } else { line.trim_start() };
        let (indentation, first) = (line.len() - rest.len(), tokens.len());
        while let Some((kind, text, after)) = next(rest) {
            tokens.push(Token {
                kind,
                text,
                span: span.part(range_in(line, text)),
                starts_line: tokens.len() == first,
                indentation,
            });
            rest = after.trim_start();
        }
    }
    tokens
}

fn next(text: &str) -> Option<(Kind, &str, &str)> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let text = text
        .strip_prefix('f')
        .filter(|rest| rest.starts_with(['"', '\'']))
        .unwrap_or(text);
    let first = text
        .chars()
        .next()
        .filter(|first| *first != '#' && !text.starts_with("//"))?;
    let (mark, rest) = text.split_at_checked(first.len_utf8())?;
    if "\"'`".contains(first) {
        let (inside, after) = rest.split_once(first)?;
        Some((Kind::String, inside, after))
    } else if is_name(first) {
        let (name, after) =
            text.split_at_checked(text.find(|c| !is_name(c)).unwrap_or(text.len()))?;
        Some((Kind::Name, name, after))
    } else {
        Some((Kind::Mark, mark, rest))
    }
}
