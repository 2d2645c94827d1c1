//! The Compose projects that launchers start, with the files and variables that they give.

use std::collections::{BTreeMap, HashSet};

use super::compose;
use super::compose_model::{DEFAULT_NAMES, Source};
use super::launcher::Launcher;
use super::{engine_call, heredocs, launcher_paths, opt_ins};
use crate::catalog::{engines, secrets};
use crate::loader::Loader;
use crate::model::{
    Container, EVERY_STEP, Gap, HOST_CHOSEN, HOST_PROJECT, HostUse, Invocation, Machine, Place,
    Use, Value,
};
use crate::source::{Text, UNKNOWN};
use crate::{limits, paths};

pub fn load(loader: &mut Loader, launchers: &[Launcher]) -> Vec<Vec<Container>> {
    let (mut groups, mut seen, of_dev_containers) =
        (Vec::new(), HashSet::new(), loader.claimed.clone());
    for launcher in launchers {
        let calls = launcher
            .by_default
            .trace
            .invocations()
            .filter(|run| engines::starts_services(run));
        for run in calls.take(limits::LAUNCHES) {
            loader.take_recent();
            let files = sources(loader, launcher, &launcher.by_default, run);
            let is_claimed = files
                .iter()
                .all(|file| of_dev_containers.contains(&file.path));
            if is_claimed || loader.exhausted() || !seen.insert(identity(&files)) {
                continue;
            }
            let mut group = start(loader, run, &files);
            add_opt_ins(loader, launcher, run, &files, &mut group);
            let named = named_files(run);
            let overrides = in_the_workspace(run, &named, &files);
            let optional = named
                .iter()
                .find(|file| launcher.by_default.conditional.contains(&file.span));
            for container in &mut group {
                container.gaps.extend(launcher.gaps.iter().cloned());
                container.host_uses.extend(overrides.iter().cloned());
                // A restriction that may be left out is not counted on.
                let doubt = optional
                    .filter(|_| container.is_isolated())
                    .map(|file| Gap {
                        step: 2,
                        place: Place::Span(file.span),
                        reason: "whether this Compose file applies is only known at run time"
                            .to_owned(),
                        broken: false,
                    });
                container.gaps.extend(doubt);
            }
            groups.push(group);
        }
    }
    groups
}

/// The files that a call takes from the folder that it is run in, beside the project's own.
fn in_the_workspace(run: &Invocation, named: &[Value], own: &[Source]) -> Vec<HostUse> {
    let used = |file: &Value| {
        let path = paths::join(&run.folder, &file.text);
        let path = paths::below(&path, HOST_CHOSEN)?;
        let is_own = own
            .iter()
            .any(|it| paths::name(&it.path) == paths::name(path));
        (!is_own && !path.contains(UNKNOWN)).then(|| HostUse {
            is_chosen: true,
            named_at: Some(file.span),
            ..HostUse::new(Text::new(path, run.span), Use::Composes)
        })
    };
    named.iter().filter_map(used).collect()
}

fn identity(files: &[Source]) -> Vec<String> {
    let one = |file: &Source| {
        file.written
            .as_ref()
            .map_or(&file.path, |code| &code.text)
            .clone()
    };
    files.iter().map(one).collect()
}

fn start(loader: &mut Loader, run: &Invocation, files: &[Source]) -> Vec<Container> {
    let folder = files.first().map_or("", |first| paths::parent(&first.path));
    let is_elsewhere = run.folder == HOST_CHOSEN
        && named_files(run)
            .iter()
            .any(|file| file.text.starts_with(HOST_PROJECT));
    let mut variables = variables(loader, run, folder);
    variables.extend(is_elsewhere.then(|| ("PWD".to_owned(), Text::new(HOST_CHOSEN, run.span))));
    compose::load(loader, files, folder, variables)
}

/// Notes what the same call gives each service when the launcher gets every option.
fn add_opt_ins(
    loader: &mut Loader,
    launcher: &Launcher,
    run: &Invocation,
    usual: &[Source],
    group: &mut [Container],
) {
    let mut calls = launcher
        .with_options
        .trace
        .invocations()
        .filter(|other| other.span == run.span);
    let Some(call) = calls.find(|other| engines::starts_services(other)) else {
        return;
    };
    // A file that only an option adds is still audited by itself.
    let claimed = loader.claimed.clone();
    loader.spend(claimed.len());
    let (widest, _) = loader.aside(|loader| {
        let files = sources(loader, launcher, &launcher.with_options, call);
        if identity(&files) == identity(usual) {
            Vec::new()
        } else {
            start(loader, call, &files)
        }
    });
    loader.claimed = claimed;
    // Both are in the order of their names.
    for widest in widest {
        let index = group.binary_search_by(|container| container.name.cmp(&widest.name));
        if let Some(container) = index.ok().and_then(|index| group.get_mut(index)) {
            opt_ins::compare(container, widest);
        }
    }
}

/// The files in `-f` options, or else in `COMPOSE_FILE`.
fn named_files(run: &Invocation) -> Vec<Value> {
    let end = engines::start_verb(&run.arguments).unwrap_or(run.arguments.len());
    let options = run.arguments.get(..end).unwrap_or_default();
    let file = |(index, word): (usize, &Value)| match word.text.as_str() {
        "-f" | "--file" => options.get(index + 1).cloned(),
        text => text
            .strip_prefix("--file=")
            .map(|path| word.with_text(path)),
    };
    let mut files: Vec<_> = options.iter().enumerate().filter_map(file).collect();
    if files.is_empty()
        && let Some((_, list)) = run
            .environment
            .iter()
            .find(|(name, _)| name == "COMPOSE_FILE")
    {
        files.extend(list.text.split(':').map(|path| list.with_text(path)));
    }
    files.truncate(limits::REFERENCE_DEPTH);
    files
}

fn sources(
    loader: &mut Loader,
    launcher: &Launcher,
    machine: &Machine,
    run: &Invocation,
) -> Vec<Source> {
    let named = named_files(run);
    let find = |loader: &mut Loader, written: &str| {
        let candidates = launcher_paths::in_project(&launcher.path, &run.folder, written);
        if let Some(path) = candidates.iter().find(|path| loader.sources.exists(path)) {
            return Some(Source::at(path));
        }
        let chunks = heredocs::written_to(loader, machine, &paths::join(&run.folder, written));
        let top = way_up(paths::parent(&launcher.path));
        let code = heredocs::expanded(loader, machine, &chunks, &top)
            .filter(|code| code.text.contains("services:"))?;
        let source = Source::at(loader.sources.path(code.span));
        Some(Source {
            written: Some(code),
            ..source
        })
    };
    if named.is_empty() {
        let usual = DEFAULT_NAMES.iter().find_map(|name| find(loader, name));
        return usual.map_or(Vec::new(), |file| compose::with_override(loader, file));
    }
    let mut files = Vec::new();
    for file in named {
        // An installed launcher keeps the project's files in a folder of its own.
        let found = find(loader, &file.text)
            .or_else(|| find(loader, &paths::join(HOST_PROJECT, paths::name(&file.text))));
        match found {
            Some(found) => files.push(found),
            None if files.is_empty() => break,
            // A pattern is for files that the user may add.
            None if file.text.contains('*') => {}
            None => loader.gap(
                EVERY_STEP,
                file.span,
                "this Compose file is not among the project's",
            ),
        }
    }
    files
}

/// The launcher's variables, with the project's paths as seen from `folder`.
fn variables(loader: &Loader, run: &Invocation, folder: &str) -> BTreeMap<String, Text> {
    let top = way_up(folder);
    let variable = |(name, value): &(String, Value)| {
        let is_unknown = value.text.chars().all(|c| c == UNKNOWN) && !value.is_operand();
        // A secret stays the host's, and a name that only passes the host's value on keeps its default.
        if is_unknown
            && (secrets::names_secret(name)
                || value.text.is_empty()
                || value.host_variables().next().is_some())
        {
            return None;
        }
        let (mut text, _) = engine_call::word(&loader.sources, value);
        text.value = if is_unknown {
            format!("${{{name}}}")
        } else {
            text.value.replacen(HOST_PROJECT, &top, 1)
        };
        Some((name.clone(), text))
    };
    run.environment.iter().filter_map(variable).collect()
}

/// The top of the project, as seen from one of its folders.
fn way_up(folder: &str) -> String {
    let parts = folder.split('/').filter(|part| !part.is_empty());
    parts.fold(".".to_owned(), |path, _| path + "/..")
}
