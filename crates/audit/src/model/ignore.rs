//! Findings that a project accepts.

use std::collections::HashMap;

use crate::paths;
use crate::source::{Sources, Span};

pub struct Ignore {
    pub rules: Vec<String>,
    pub reason: String,
    pub span: Span,
    /// A pattern for the path of the place to edit.
    pub path: Option<String>,
}

#[derive(Default)]
pub struct Ignores {
    pub known_rules: Vec<&'static str>,
    pub from_settings: Vec<Ignore>,
    /// By the file and line that they cover.
    pub from_comments: HashMap<(usize, usize), Vec<Ignore>>,
}

impl Ignores {
    pub fn all(&self) -> impl Iterator<Item = &Ignore> {
        self.from_settings
            .iter()
            .chain(self.from_comments.values().flatten())
    }

    pub fn fault(&self, ignore: &Ignore) -> Option<&'static str> {
        let is_known = |rule: &String| self.known_rules.contains(&rule.as_str());
        if ignore.rules.is_empty() || !ignore.rules.iter().all(is_known) {
            return Some("does not name a known rule");
        }
        (!ignore.reason.contains(char::is_alphanumeric)).then_some("gives no reason")
    }

    pub fn covering(&self, rule: &str, span: Span, sources: &Sources) -> Option<&Ignore> {
        let file = sources.file(span)?;
        let beside = self
            .from_comments
            .get(&(file.span.file, file.line_at(span.start).0))
            .into_iter()
            .flatten();
        let fits = |ignore: &&Ignore| {
            ignore.path.as_ref().is_none_or(|path| {
                paths::glob_matches(path, &file.path) || paths::below(&file.path, path).is_some()
            })
        };
        beside
            .chain(&self.from_settings)
            .filter(|ignore| ignore.rules.iter().any(|named| named == rule))
            .filter(fits)
            .find(|ignore| self.fault(ignore).is_none())
    }
}
