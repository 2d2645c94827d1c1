//! Mounted env files that the project does not hold, and that an example or the README fills with a key.

use super::discover::Found;
use crate::catalog::secrets;
use crate::loader::Loader;
use crate::model::Container;
use crate::source::Span;
use crate::{limits, paths};

/// How many lines, from one that names the file, may say what goes in it.
const NEARBY_LINES: usize = 4;

pub fn mark(loader: &mut Loader, container: &mut Container, found: &Found) {
    let env_files = container.mounts.iter_mut().filter(|mount| {
        mount
            .host_path()
            .is_some_and(|path| secrets::names_env_file(paths::name(path)))
    });
    for mount in env_files.take(limits::LAUNCHES) {
        let path = mount.host_path().unwrap_or("").to_owned();
        if !loader.exhausted() && !loader.sources.exists(&path) {
            let name = paths::name(&path);
            mount.key_named_at =
                in_example(loader, name, found).or_else(|| in_readme(loader, name));
        }
    }
}

fn names_key(line: &str) -> bool {
    let mut names = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    names.any(|name| {
        name.contains('_')
            && !name.contains(|c: char| c.is_ascii_lowercase())
            && secrets::names_key(name)
    })
}

fn in_example(loader: &mut Loader, name: &str, found: &Found) -> Option<Span> {
    ["example", "sample", "template", "dist"]
        .iter()
        .find_map(|ending| {
            let example = format!("{name}.{ending}");
            let mut known = found.env_files.iter().take(limits::LAUNCHERS);
            let path = known
                .find(|path| paths::name(path) == example)
                .unwrap_or(&example);
            let file = loader.sources.read(path, limits::SEARCHED_BYTES).ok()?;
            loader.spend(8 + file.text.len() / 64);
            let asks = |line: &str| {
                !line.starts_with('#')
                    && line
                        .split_once('=')
                        .is_some_and(|(name, _)| names_key(name))
            };
            file.lines()
                .find(|(line, _)| asks(line))
                .map(|(_, span)| span)
        })
}

fn in_readme(loader: &mut Loader, name: &str) -> Option<Span> {
    let file = loader
        .sources
        .read("README.md", limits::SEARCHED_BYTES)
        .ok()?;
    loader.spend(8 + file.text.len() / 64);
    let mut left = 0_usize;
    let found = file.lines().find(|(line, _)| {
        left = if line.contains(name) {
            NEARBY_LINES
        } else {
            left.saturating_sub(1)
        };
        left > 0 && names_key(line)
    });
    found.map(|(_, span)| span)
}
