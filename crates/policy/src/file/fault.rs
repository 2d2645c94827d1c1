//! Ties what is wrong in a policy file to its place.

use std::ops::Range;
use std::path::PathBuf;

use toml::Spanned;

use crate::text::closest;

/// Turns a path as written into one on this host, or says what is wrong with it.
pub type PathResolver<'a> = &'a dyn Fn(&str) -> Result<PathBuf, String>;

/// A message and the bytes of the file that it is about.
pub(super) struct Fault(pub Range<usize>, pub String);

pub(super) fn at<T, E: ToString>(item: &Spanned<T>) -> impl FnOnce(E) -> Fault {
    let span = item.span();
    |error| Fault(span, error.to_string())
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        Self(
            error.span().unwrap_or(0..0),
            with_suggestion(error.message()),
        )
    }
}

/// serde names Rust's types.
fn in_tomls_terms(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.replace("wanted string or table", "expected a name, in quotes");
    };
    let found = match found {
        "invalid type: sequence" => "invalid type: list",
        "invalid type: map" => "invalid type: table",
        other => other,
    };
    let expected = match expected {
        "a sequence" => "a list, in square brackets",
        "a string" => "text, in quotes",
        "a boolean" => "true or false",
        "a nonzero u16" => "a port, from 1 to 65535",
        other if other == "a map" || other.starts_with("struct ") => "a table of keys",
        other => other,
    };
    format!("{found}, expected {expected}")
}

/// serde names the unknown word and then the known ones, each between backticks.
pub(super) fn with_suggestion(message: &str) -> String {
    let mut words = message.split('`').skip(1).step_by(2);
    let (true, Some(unknown)) = (message.starts_with("unknown "), words.next()) else {
        return in_tomls_terms(message);
    };
    let kind = if message.starts_with("unknown field") {
        "key"
    } else {
        "name"
    };
    let known: Vec<&str> = words.collect();
    match closest(unknown, known.iter().copied()) {
        Some(meant) => format!("unknown {kind} {unknown:?}: did you mean {meant:?}?"),
        None => format!(
            "unknown {kind} {unknown:?}: here you can use {}",
            known.join(", ")
        ),
    }
}

pub(super) fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
