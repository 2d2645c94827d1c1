//! Findings that a project accepts, in comments or in its settings file.

use std::collections::HashMap;

use serde::Deserialize;
use toml::Spanned;

use crate::finding::Finding;
use crate::load::{Loader, Place};
use crate::source::{File, Sources, Span, range_in};
use crate::{paths, rules, syntax};

const SETTINGS_FILE: &str = ".fumehood-audit.toml";
const MARKER: &str = "fumehood: ignore";

pub struct Ignore {
    rules: Vec<String>,
    pub reason: String,
    pub span: Span,
    /// A pattern for the path of the place to edit.
    path: Option<String>,
}

impl Ignore {
    pub fn fault(&self) -> Option<&'static str> {
        if self.rules.is_empty() || self.rules.iter().any(|rule| rules::find(rule).is_none()) {
            return Some("does not name a known rule");
        }
        (!self.reason.contains(char::is_alphanumeric)).then_some("gives no reason")
    }
}

#[derive(Default)]
pub struct Ignores {
    from_settings: Vec<Ignore>,
    /// By the file and line that they cover.
    from_comments: HashMap<(usize, usize), Vec<Ignore>>,
}

/// Read apart from the rest, so that a later version's file gets the right message.
#[derive(Deserialize)]
struct Versioned {
    version: Spanned<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    ignore: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    rule: Spanned<String>,
    path: Option<String>,
    #[serde(default)]
    reason: String,
}

impl Ignores {
    pub fn load(loader: &mut Loader) -> Self {
        let mut ignores = Self::default();
        for file in loader
            .sources
            .files()
            .filter(|file| file.text.contains(MARKER))
        {
            ignores.read_comments(file);
        }
        if loader.sources.exists(SETTINGS_FILE) {
            ignores.from_settings = read_settings(loader).unwrap_or_default();
        }
        ignores
    }

    /// A comment covers its own line or, standing alone, the next line that is not a comment.
    fn read_comments(&mut self, file: &File) {
        let mut waiting = Vec::new();
        for (index, (line, span)) in file.lines().enumerate() {
            let comment = line.split_once(MARKER).filter(|(before, _)| {
                ["#", "//", "/*"]
                    .iter()
                    .any(|opener| before.trim_end().ends_with(opener))
            });
            if let Some((before, after)) = comment {
                let (names, reason) = after
                    .strip_prefix('[')
                    .and_then(|rest| rest.split_once(']'))
                    .unwrap_or(("", after));
                let reason = reason
                    .split("*/")
                    .next()
                    .unwrap_or(reason)
                    .trim_matches([' ', '\t', '-', ':'])
                    .to_owned();
                let rules = names
                    .split(',')
                    .map(|name| name.trim().to_owned())
                    .collect();
                waiting.push(Ignore {
                    rules,
                    reason,
                    span: span.part(range_in(line, before).end..line.len()),
                    path: None,
                });
            }
            if !waiting.is_empty()
                && !["#", "//", "/*"]
                    .iter()
                    .any(|opener| line.trim_start().starts_with(opener))
            {
                self.from_comments
                    .insert((span.file, index + 1), std::mem::take(&mut waiting));
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Ignore> {
        self.from_settings
            .iter()
            .chain(self.from_comments.values().flatten())
    }

    pub fn covering(&self, finding: &Finding, sources: &Sources) -> Option<&Ignore> {
        let file = sources.file(finding.span())?;
        let beside = self
            .from_comments
            .get(&(file.span.file, file.line_at(finding.span().start).0))
            .into_iter()
            .flatten();
        let fits = |ignore: &&Ignore| {
            ignore.path.as_ref().is_none_or(|path| {
                paths::glob_matches(path, &file.path) || paths::below(&file.path, path).is_some()
            })
        };
        beside
            .chain(&self.from_settings)
            .filter(|ignore| ignore.rules.iter().any(|rule| rule == finding.rule.id))
            .filter(fits)
            .find(|ignore| ignore.fault().is_none())
    }
}

fn read_settings(loader: &mut Loader) -> Option<Vec<Ignore>> {
    let file = loader.read(SETTINGS_FILE, None)?;
    let Versioned { version } = loader.checked(syntax::parse_toml(&file))?;
    if *version.get_ref() != 1 {
        loader.broken(
            Place::Span(file.span.part(version.span())),
            "this release reads version 1 of the settings file",
        );
        return None;
    }
    let settings: Settings = loader.checked(syntax::parse_toml(&file))?;
    let ignore = |entry: Entry| Ignore {
        span: file.span.part(entry.rule.span()),
        rules: vec![entry.rule.into_inner()],
        reason: entry.reason,
        path: entry.path.map(|path| paths::join("", &path)),
    };
    Some(settings.ignore.into_iter().map(ignore).collect())
}
