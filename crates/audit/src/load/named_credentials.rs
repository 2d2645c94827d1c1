//! The host's credentials that a line of a script or program names in a string.

use std::collections::HashSet;

use super::code_lines::code_lines;
use crate::catalog::host_paths;
use crate::source::{File, Text};
use crate::{limits, paths};

/// How a path in the user's home folder starts.
pub const HOMES: &[&str] = &[
    "~/",
    "$HOME/",
    "${HOME}/",
    "$(HOME)/",
    "{home}/",
    "${home}/",
    "{HOME}/",
    "${homedir}/",
];

/// The host's credentials that a program names, each at the first line that does.
pub fn find(file: &File) -> Vec<Text> {
    let mut seen = HashSet::new();
    let named = code_lines(file).flat_map(|(code, span)| {
        paths_in(code)
            .into_iter()
            .map(move |path| Text::new(path, span))
    });
    named
        .filter(|path| seen.insert(path.value.clone()))
        .take(limits::LAUNCHES)
        .collect()
}

pub fn paths_in(code: &str) -> Vec<String> {
    if !code.contains('.') && !code.contains("Library") {
        return Vec::new();
    }
    let joined = code
        .replace('\'', "\"")
        .replace("\\$", "$")
        .replace("source=${localEnv:HOME}", "~")
        .replace("\".config\", \"", "\".config/")
        .replace("\" / \"", "/")
        .replace("\").join(\"", "/");
    let lower = joined.to_ascii_lowercase();
    // A name such as `.claude` is as often the project's own folder.
    let is_in_project = ["project", "workspace", "cwd", "repo"]
        .iter()
        .any(|word| lower.contains(word))
        && !lower.contains("home");
    let strings = joined.split(['"', '`']).skip(1).step_by(2);
    let path = |written: &str| {
        let written = written.trim_start_matches('(').split([':', ',']).next()?;
        let inside = HOMES.iter().find_map(|home| written.strip_prefix(home));
        let inside =
            inside.or(Some(written).filter(|name| name.starts_with('.') && !is_in_project))?;
        let path = paths::join("~", inside);
        (!path.contains(' ') && host_paths::credentials(&path, true)?.1).then_some(path)
    };
    // A script need not quote a mount.
    let words = joined
        .split([' ', '=', '"'])
        .filter(|word| word.contains(":/"));
    strings.chain(words).filter_map(path).collect()
}
