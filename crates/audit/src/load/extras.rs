//! The Compose profiles and files that a project's usual start asks for, so that they are no extras.

use std::collections::HashSet;

use super::discover::Found;
use super::launcher::Launcher;
use crate::catalog::engines;
use crate::loader::Loader;
use crate::model::Container;
use crate::source::UNKNOWN;
use crate::syntax::words::contains_any;
use crate::{limits, paths};

pub fn clear_wanted(
    loader: &mut Loader,
    found: &Found,
    launchers: &[Launcher],
    groups: &mut [Vec<Container>],
) {
    let is_extra = |it: &&mut Container| it.profile.is_some() || it.lone_file.is_some();
    let mut extras = groups.iter_mut().flatten().filter(is_extra).peekable();
    if extras.peek().is_none() {
        return;
    }
    let starts = launchers.iter().flat_map(|launcher| {
        let runs = launcher.by_default.trace.invocations();
        runs.filter(|run| engines::starts_services(run))
    });
    let mut words = HashSet::new();
    for run in starts {
        words.extend(run.words());
        let given = run.environment.iter().filter(|(_, it)| !it.text.is_empty());
        words.extend(given.map(|(name, _)| name.as_str()));
    }
    let lines = unfollowed_starts(loader, found);
    let has_profile = |text: &str| contains_any(text, "--profile COMPOSE_PROFILES");
    let wants_profile = has_profile(&lines)
        || words
            .iter()
            .any(|word| has_profile(word) || word.starts_with(UNKNOWN));
    let named: HashSet<_> = lines
        .split(|c: char| !c.is_alphanumeric() && !".-_".contains(c))
        .collect();
    for container in extras {
        let is_named = words.contains(container.name.as_str());
        container.profile.take_if(|_| wants_profile || is_named);
        container
            .lone_file
            .take_if(|path| named.contains(paths::name(path)));
    }
}

/// What programs, tasks and env files say to Compose. README.md also shows the extras, so only its
/// first start counts.
fn unfollowed_starts(loader: &mut Loader, found: &Found) -> String {
    let readme = loader.skim("README.md", limits::SEARCHED_BYTES);
    let readme = readme.replace("\\\n", " ");
    let is_start = |line: &&str| {
        let mut words = line.split([' ', '`']);
        words.any(|word| word.ends_with("compose")) && words.any(|it| matches!(it, "up" | "run"))
    };
    let mut all = readme.lines().find(is_start).unwrap_or("").to_owned();
    let programs = found.programs.iter().take(limits::PROGRAMS);
    let others = ".env .env.example .env.sample package.json Taskfile.yml mise.toml".split(' ');
    for path in programs.map(String::as_str).chain(others) {
        let text = loader.skim(path, limits::SEARCHED_BYTES);
        let is_code = |line: &&str| {
            !line.starts_with('#') && !line.starts_with("//") && !line.ends_with("PROFILES=")
        };
        if contains_any(&text, "compose COMPOSE") {
            let lines = text.lines().map(str::trim).filter(is_code);
            all.extend(lines.flat_map(|line| ["\n", line]));
        }
    }
    all
}
