//! `NAME=value` files, as Compose reads them.

use super::error::SyntaxError;
use crate::source::{File, Text, range_in};

pub struct Entry {
    pub name: Text,
    /// `None` for a bare name, which takes the host's value.
    pub value: Option<Text>,
}

pub fn parse(file: &File) -> Result<Vec<Entry>, SyntaxError> {
    let text = |part: &str| Text::new(part, file.span.part(range_in(&file.text, part)));
    let mut assignments = Vec::new();
    let mut rest = file.text.trim_start();
    while !rest.is_empty() {
        let line = rest.lines().next().unwrap_or(rest);
        let mut consumed = line.len();
        let statement = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = statement
            .split_once(['=', ':'])
            .map_or((statement, None), |(name, value)| (name, Some(value)));
        let name = name.trim();
        // Other lines are comments, or shell code in a file that is also sourced.
        if !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_.-".contains(c))
        {
            let mut value = value.map(|value| value.split(" #").next().unwrap_or(value).trim());
            if let Some(quoted) = value.filter(|value| value.starts_with(['"', '\''])) {
                let from = rest.get(range_in(rest, quoted).start..).unwrap_or("");
                let inner = inside_quotes(from).ok_or_else(|| {
                    SyntaxError::new(text(name).span, "this value's quote is never closed")
                })?;
                consumed = consumed.max(range_in(rest, inner).end + 1);
                value = Some(inner);
            }
            assignments.push(Entry {
                name: text(name),
                value: value.map(text),
            });
        }
        rest = rest.get(consumed..).unwrap_or("").trim_start();
    }
    Ok(assignments)
}

fn inside_quotes(text: &str) -> Option<&str> {
    let mut characters = text.char_indices();
    let (_, quote) = characters.next()?;
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return text.get(1..at);
        }
        if character == '\\' && quote == '"' {
            characters.next();
        }
    }
    None
}
