//! One pattern, and how it is written.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::ValueError;

pub(super) const MAX_PATTERN_BYTES: usize = 4096;
const SECRETS: &str = "@secrets";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Name(OsString),
    /// The two ends are plain text, which rules out most names at no cost.
    Wild {
        start: String,
        end: String,
        glob: glob::Pattern,
    },
    AnyDepth,
}

impl Part {
    pub(super) fn parse(text: &str) -> Result<Self, glob::PatternError> {
        if text == "**" {
            return Ok(Self::AnyDepth);
        }
        Ok(
            match (
                text.split_once(['*', '?', '[']),
                text.rsplit_once(['*', '?', ']']),
            ) {
                (Some((start, _)), last) => Self::Wild {
                    start: start.into(),
                    end: last.map_or("", |(_, end)| end).into(),
                    glob: glob::Pattern::new(text)?,
                },
                (None, _) => Self::Name(text.into()),
            },
        )
    }

    pub(super) fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Wild { start, end, glob } => {
                let bytes = name.as_encoded_bytes();
                bytes.starts_with(start.as_bytes())
                    && bytes.ends_with(end.as_bytes())
                    && glob.matches(&name.to_string_lossy())
            }
            Self::AnyDepth => true,
        }
    }
}

/// Where a pattern starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// It has no slash, or starts with `**/`.
    EveryGrant,
    /// The workspace, or else the current folder.
    Project,
    Home,
    Root,
}

/// A pattern as it was written. A leading `!` lifts earlier ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    pub(super) text: String,
    pub lifts: bool,
    pub anchor: Anchor,
    pub(super) parts: Vec<Part>,
}

impl FromStr for Pattern {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let invalid = |why: &str| ValueError(format!("{text:?} is not a path pattern: {why}"));
        let body = text.strip_prefix('!').unwrap_or(text).trim_end_matches('/');
        if body.is_empty() || text.len() > MAX_PATTERN_BYTES {
            return Err(invalid("it must name something, in at most 4096 bytes"));
        }
        if body.contains('{') && body.contains(',') {
            return Err(invalid(
                "braces are not expanded, so give each alternative by itself",
            ));
        }
        if body.split('/').any(|name| name == "..") || body.contains('\\') {
            return Err(invalid(
                "it cannot hold \"..\" or a backslash; use an absolute path, and [*] for a star",
            ));
        }
        let (anchor, rest) = match body.split_once('/') {
            Some(("", rest)) => (Anchor::Root, rest),
            Some(("~", rest)) => (Anchor::Home, rest),
            None if body != "." => (Anchor::EveryGrant, body),
            Some(("**", _)) => (Anchor::EveryGrant, body),
            _ => (Anchor::Project, body),
        };
        let names = rest.split('/').filter(|name| !["", "."].contains(name));
        let mut parts = Vec::from_iter((anchor == Anchor::EveryGrant).then_some(Part::AnyDepth));
        for name in names {
            parts.push(Part::parse(name).map_err(|error| invalid(error.msg))?);
        }
        parts.dedup_by(|later, earlier| *later == Part::AnyDepth && *earlier == Part::AnyDepth);
        // `folder/**` is what is in the folder, and a match covers all that lies beneath it.
        if parts.pop_if(|part| *part == Part::AnyDepth).is_some() {
            parts.push(Part::parse("*").map_err(|error| invalid(error.msg))?);
        }
        Ok(Self {
            text: text.into(),
            lifts: text.starts_with('!'),
            anchor,
            parts,
        })
    }
}

impl TryFrom<String> for Pattern {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Pattern {
    /// Whether it stands for all that the `agent` policy hides.
    pub fn names_the_secrets(&self) -> bool {
        self.text.strip_prefix('!').unwrap_or(&self.text) == SECRETS
    }

    /// The names before the first wildcard.
    pub fn plain_start(&self) -> PathBuf {
        let name = |part: &'_ Part| match part {
            Part::Name(name) => Some(name.clone()),
            _ => None,
        };
        self.parts.iter().map_while(name).collect()
    }

    /// The text of a pattern for exactly `path`, from `project` if it is in there.
    pub fn text_for(path: &Path, project: &Path) -> String {
        match path.strip_prefix(project) {
            Ok(relative) => format!("./{}", Self::escape(relative)),
            Err(_) => Self::escape(path),
        }
    }

    /// `path` with no character left that a pattern would read as special.
    pub fn escape(path: &Path) -> String {
        glob::Pattern::escape(&path.to_string_lossy()).replace(['{', '\\', '\u{fffd}'], "?")
    }
}
