//! The sudoers files that a project leaves in a container.

use crate::loader::Loader;
use crate::model::{FileSystem, Value};
use crate::paths;
use crate::source::Text;

/// The sudoers lines that the project leaves in a container.
pub fn lines(files: &FileSystem, loader: &mut Loader) -> Vec<Value> {
    let mut lines = files.lines(
        |path| path == "/etc/sudoers" || paths::parent(path) == "/etc/sudoers.d",
        &mut loader.sources,
    );

    for path in ["/etc/sudoers", "/etc/sudoers.d"] {
        for content in files.in_copied_tree(path, &loader.sources) {
            lines.extend(content.lines(&mut loader.sources).unwrap_or_default());
        }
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
