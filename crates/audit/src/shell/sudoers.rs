//! The sudoers files that a project leaves in a container.

use crate::loader::Loader;
use crate::model::{FileSystem, Value};
use crate::paths;
use crate::source::{Span, Text};

/// `#1000` is a user, and `#include` a directive.
fn is_comment(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| {
        let is_rule = rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains('=');
        !is_rule && !rest.starts_with("include")
    })
}

/// The sudoers lines that the project leaves in a container. A file that it lacks is one unknown line.
pub fn lines(files: &FileSystem, loader: &mut Loader) -> Vec<Value> {
    let is_read = |path: &&str| *path == "/etc/sudoers" || paths::parent(path) == "/etc/sudoers.d";
    let built = files.entries().filter(|(path, _)| is_read(path));
    let mut contents: Vec<_> = built.map(|(_, content)| Some(content.clone())).collect();
    let mounted = files.mount_targets().filter(is_read);
    contents.extend(mounted.map(|path| files.get(path, &loader.sources)));
    for path in ["/etc/sudoers", "/etc/sudoers.d"] {
        contents.extend(
            files
                .in_copied_tree(path, &loader.sources)
                .into_iter()
                .map(Some),
        );
    }
    let mut lines = Vec::new();
    for content in contents {
        let read =
            content.and_then(|content| content.lines_without(is_comment, &mut loader.sources));
        lines.extend(read.unwrap_or_else(|| vec![Value::unknown(Span::default())]));
    }
    loader.spend(8 + lines.len());
    lines
}

/// The variables that `env_keep` lets through to a command, each at its sudoers line.
pub fn kept_variables(files: &FileSystem, loader: &mut Loader) -> Vec<Text> {
    let mut kept = Vec::new();
    for line in lines(files, loader) {
        let names = line
            .text
            .split_once("env_keep")
            .map_or("", |(_, names)| names);
        let names = names.split(|c: char| !c.is_alphanumeric() && c != '_');
        kept.extend(
            names
                .filter(|name| !name.is_empty())
                .map(|name| Text::new(name, line.span)),
        );
    }
    loader.spend(kept.len() / 8);
    kept
}
