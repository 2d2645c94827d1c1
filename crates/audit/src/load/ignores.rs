//! Findings that a project accepts, in comments or in its settings file.

use serde::Deserialize;
use toml::Spanned;

use crate::loader::Loader;
use crate::model::{Ignore, Ignores, Place};
use crate::paths;
use crate::source::{File, range_in};
use crate::syntax::toml_file::parse_toml;

const SETTINGS_FILE: &str = ".fumehood-audit.toml";
const MARKER: &str = "fumehood: ignore";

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

pub fn load(loader: &mut Loader, known_rules: Vec<&'static str>) -> Ignores {
    let mut ignores = Ignores {
        known_rules,
        ..Ignores::default()
    };
    for file in loader
        .sources
        .files()
        .filter(|file| file.text.contains(MARKER))
    {
        read_comments(&mut ignores, file);
    }
    if loader.sources.exists(SETTINGS_FILE) {
        ignores.from_settings = read_settings(loader).unwrap_or_default();
    }
    ignores
}

/// A comment covers its own line or, standing alone, the next line that is not a comment.
fn read_comments(ignores: &mut Ignores, file: &File) {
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
            ignores
                .from_comments
                .insert((span.file, index + 1), std::mem::take(&mut waiting));
        }
    }
}

fn read_settings(loader: &mut Loader) -> Option<Vec<Ignore>> {
    let file = loader.read(SETTINGS_FILE, None)?;
    let Versioned { version } = loader.checked(parse_toml(&file))?;
    if *version.get_ref() != 1 {
        loader.broken(
            Place::Span(file.span.part(version.span())),
            "this release reads version 1 of the settings file",
        );
        return None;
    }
    let settings: Settings = loader.checked(parse_toml(&file))?;
    let ignore = |entry: Entry| Ignore {
        span: file.span.part(entry.rule.span()),
        rules: vec![entry.rule.into_inner()],
        reason: entry.reason,
        path: entry.path.map(|path| paths::join("", &path)),
    };
    Some(settings.ignore.into_iter().map(ignore).collect())
}
