//! `test`, `[` and `[[`. `None` means that the answer is only known at run time.

use super::interpreter::Interpreter;
use crate::model::{Content, Value, fits_pattern};
use crate::source::UNKNOWN;
use crate::syntax::shell::ast::Word;

fn is_filled(value: &Value) -> Option<bool> {
    if value.text.chars().any(|c| c != UNKNOWN) {
        Some(true)
    } else {
        value.text.is_empty().then_some(false)
    }
}

/// `deciding` settles the whole when any part has it: `true` for "or", `false` for "and".
fn combine(parts: impl Iterator<Item = Option<bool>>, deciding: bool) -> Option<bool> {
    let parts: Vec<_> = parts.collect();
    if parts.contains(&Some(deciding)) {
        Some(deciding)
    } else {
        (!parts.contains(&None)).then_some(!deciding)
    }
}

impl Interpreter<'_> {
    pub fn test(&self, words: &[Value]) -> Option<bool> {
        if words.iter().any(|word| word.text == "(") {
            return None;
        }
        let all = |words: &[Value]| {
            combine(
                words
                    .split(|word| matches!(word.text.as_str(), "&&" | "-a"))
                    .map(|words| self.primary(words)),
                false,
            )
        };
        combine(
            words
                .split(|word| matches!(word.text.as_str(), "||" | "-o"))
                .map(all),
            true,
        )
    }

    /// The outcome of a test that the started container has not reached, with its variables as they
    /// are now. A test of `$?` or of a command's output has none yet.
    pub fn test_ahead(&mut self, words: &[Word]) -> Option<bool> {
        let is_plain = |word: &Word| {
            let written = self.loader.sources.text(word.span);
            !written.contains(['(', '`', '?']) && !written.contains(":=")
        };
        if !self.phase.is_live() || !words.iter().all(is_plain) {
            return None;
        }
        let operands: Vec<_> = words.iter().map(|word| self.expand_whole(word)).collect();
        self.test(&operands)
    }

    fn primary(&self, words: &[Value]) -> Option<bool> {
        let negations = words.iter().take_while(|word| word.text == "!").count();
        let holds = match words.get(negations..)? {
            [value] | [_, value] | [value, _, _]
                if negations == 0 && self.is_switched_off(value, words) =>
            {
                Some(false)
            }
            [left, operator, right]
                if matches!(operator.text.as_str(), "=" | "==")
                    && self.asks_for_setting(left, right) =>
            {
                Some(false)
            }
            [value] => is_filled(value),
            [operator, value] => match operator.text.as_str() {
                "-n" => is_filled(value),
                "-z" => is_filled(value).map(|filled| !filled),
                "-e" | "-f" | "-r" | "-s" | "-x" => self.is_present(value).then_some(true),
                _ => None,
            },
            [left, operator, right] => compare(left, &operator.text, right),
            _ => None,
        };
        holds.map(|holds| holds == (negations % 2 == 0))
    }

    /// Absence is never certain: the base image, or a user, may supply the file.
    fn is_present(&self, path: &Value) -> bool {
        let content = self
            .machine
            .files
            .get(&self.absolute(path), &self.loader.sources);
        matches!(content, Some(Content::Project(path)) if self.loader.sources.exists(&path))
    }
}

fn compare(left: &Value, operator: &str, right: &Value) -> Option<bool> {
    let order = || {
        Some(
            left.text
                .parse::<i64>()
                .ok()?
                .cmp(&right.text.parse().ok()?),
        )
    };
    match operator {
        "=" | "==" => fits_pattern(left, right),
        "!=" => fits_pattern(left, right).map(|equal| !equal),
        "-eq" => order().map(|order| order.is_eq()),
        "-ne" => order().map(|order| order.is_ne()),
        "-lt" => order().map(|order| order.is_lt()),
        "-le" => order().map(|order| order.is_le()),
        "-gt" => order().map(|order| order.is_gt()),
        "-ge" => order().map(|order| order.is_ge()),
        _ => None,
    }
}
