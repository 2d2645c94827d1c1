//! What launchers do, on the host, with files that a container may be able to write.

use std::collections::{HashMap, HashSet};

use super::engine_call::{self, Arguments};
use super::launcher::Launcher;
use super::launcher_paths::as_mounted;
use crate::catalog::engines::{self, Verb};
use crate::loader::Loader;
use crate::model::{
    Chain, Container, Event, HOST_CHOSEN, HOST_HOME, HOST_PROJECT, HostUse, Invocation, Origin, Use,
};
use crate::source::{Sources, Span, Text, UNKNOWN};
use crate::{limits, paths};

pub fn apply(loader: &mut Loader, launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    // One script often builds the image that another starts.
    let builds: Vec<_> = launchers
        .iter()
        .flat_map(|launcher| built_in_home(loader, launcher))
        .take(limits::LAUNCHES)
        .collect();
    for container in groups
        .iter_mut()
        .flatten()
        .filter(|container| container.launch.is_some())
    {
        container.host_uses.extend(builds.iter().cloned());
    }
    for launcher in launchers {
        let calls_compose = launcher
            .by_default
            .trace
            .invocations()
            .any(engines::starts_services);
        let uses: Vec<_> = sourced(&loader.sources, launcher, calls_compose)
            .chain(opened(launcher))
            .chain(served(launcher))
            .chain(settings(loader, launcher))
            .take(limits::LAUNCHES)
            .collect();
        let passed = passed_from_file(launcher);
        let has_any = !uses.is_empty() || passed.is_some();
        for container in groups.iter_mut().flatten().filter(|_| has_any) {
            loader.spend(1);
            let is_its = match &container.launch {
                Some(launch) => launch.path == launcher.path,
                None => calls_compose && !container.is_image_only,
            };
            if is_its && !loader.exhausted() {
                container.host_uses.extend(uses.iter().cloned());
                container.credentials_nearby =
                    container.credentials_nearby.take().or(passed.clone());
            }
        }
    }
}

/// A variable that a launcher fills from a file that the project does not hold.
fn passed_from_file(launcher: &Launcher) -> Option<Chain> {
    let events = launcher.by_default.trace.events.iter();
    let filled: HashSet<_> = events
        .filter_map(|event| match event {
            Event::Assign { name, value } if value.is_from_unread_file() => Some(name.as_str()),
            _ => None,
        })
        .collect();
    let mut pairs =
        engine_call::all(&launcher.by_default, Verb::Run).flat_map(|(_, words)| words.windows(2));
    let span = pairs.find_map(|pair| {
        let [option, word] = pair else { return None };
        let variable = match option.text.as_str() {
            "-e" | "--env" => word.text.as_str(),
            _ => word.text.strip_prefix("--env=")?,
        };
        (word.is_from_unread_file() || filled.contains(variable)).then_some(word.span)
    })?;
    let summary =
        "its launcher passes in what it reads from a file of the host, which may be a secret";
    Some(Chain::new(summary).link(span, "passed here"))
}

fn built_in_home(loader: &Loader, launcher: &Launcher) -> Vec<HostUse> {
    let context = |(run, words): (&Invocation, _)| {
        let path = paths::join(
            &run.folder,
            &Arguments::anywhere(&loader.sources, words)
                .operands
                .pop()?
                .value,
        );
        paths::below(&path, HOST_HOME)
            .map(|_| HostUse::new(Text::new(as_mounted(&path), run.span), Use::Builds))
    };
    engine_call::all(&launcher.by_default, Verb::Build)
        .filter_map(context)
        .collect()
}

/// The project's settings that a launcher runs as code. Compose is run at the top of the project.
fn sourced(
    sources: &Sources,
    launcher: &Launcher,
    calls_compose: bool,
) -> impl Iterator<Item = HostUse> {
    let tops = [Some(HOST_PROJECT), calls_compose.then_some(HOST_CHOSEN)];
    launcher
        .by_default
        .trace
        .opened()
        .filter_map(move |opened| {
            let path = tops
                .iter()
                .flatten()
                .find_map(|top| paths::below(&opened.path, top))?;
            let is_settings = ["env", "conf", "rc", "local"].iter().any(|word| {
                opened
                    .name()
                    .split(['.', '-', '_'])
                    .any(|part| part.starts_with(word) || part.ends_with(word))
            });
            (is_settings && (opened.executed || is_evaluated(sources, opened.span)))
                .then(|| HostUse::new(Text::new(path, opened.span), Use::Runs))
        })
}

/// Whether a file is read for `source <(...)` or `eval "$(...)"`.
fn is_evaluated(sources: &Sources, read: Span) -> bool {
    let before = Span {
        start: read.start.saturating_sub(128),
        end: read.start,
        ..read
    };
    let line = sources.text(before).rsplit('\n').next().unwrap_or("");
    ["source <(", ". <(", "eval "]
        .iter()
        .any(|start| line.trim_start().starts_with(start))
}

/// The files whose lines a launcher opens with the desktop, or runs.
fn opened(launcher: &Launcher) -> impl Iterator<Item = HostUse> {
    let trace = &launcher.by_default.trace;
    let files: HashMap<_, _> = trace
        .opened()
        .map(|file| (file.name().replace(UNKNOWN, "..."), file))
        .collect();
    trace.invocations().filter_map(move |run| {
        let ([argument] | [_, argument]) = run.arguments.as_slice() else {
            return None;
        };
        let acts = match run.name.as_str() {
            "open" | "xdg-open" | "wslview" | "eval" => true,
            "sh" | "bash" | "source" | "." => true,
            name => name.chars().eq([UNKNOWN]) && run.arguments.len() == 1,
        };
        let path = argument.origins.iter().find_map(|origin| match &**origin {
            Origin::Unreadable(path) if acts && argument.text.chars().eq([UNKNOWN]) => Some(path),
            _ => None,
        })?;
        let file = files.get(paths::name(path))?;
        let path = as_mounted(&file.path.replace(UNKNOWN, "${...}"));
        Some(HostUse {
            is_chosen: paths::below(&file.path, HOST_CHOSEN).is_some(),
            ..HostUse::new(Text::new(path, run.span), Use::Opens)
        })
    })
}

fn unread_name(origin: &Origin) -> Option<&str> {
    match origin {
        Origin::Unreadable(path) => Some(paths::name(path)),
        _ => None,
    }
}

/// The files that a launcher takes settings from.
fn settings(loader: &Loader, launcher: &Launcher) -> Vec<HostUse> {
    const ENDINGS: &[&str] = &[
        ".json", ".yaml", ".yml", ".toml", ".conf", ".txt", ".list", ".ini",
    ];
    let names_hosts = |text: &str| {
        let text = text.to_ascii_lowercase();
        ["domain", "allowlist", "whitelist", "allowed"]
            .iter()
            .any(|word| text.contains(word))
    };
    let trace = &launcher.by_default.trace;
    // The files that a list of hosts is taken from.
    let listing: HashSet<_> = trace
        .events
        .iter()
        .filter_map(|event| match event {
            Event::Assign { name, value } if names_hosts(name) => Some(&value.origins),
            _ => None,
        })
        .flatten()
        .filter_map(|origin| unread_name(origin))
        .collect();
    let words = [&launcher.by_default, &launcher.with_options]
        .into_iter()
        .flat_map(|machine| engine_call::all(machine, Verb::Run))
        .flat_map(|(_, words)| words);
    let passed: HashSet<_> = words
        .flat_map(|word| &word.origins)
        .filter_map(|origin| unread_name(origin))
        .collect();
    let mut seen = HashSet::new();
    let read = trace
        .opened()
        .filter(|opened| !opened.executed && seen.insert(&opened.path));
    read.filter_map(|opened| {
        let name = opened.name();
        let Some(path) = paths::below(&opened.path, HOST_CHOSEN) else {
            // The launcher's own folders have other files too, such as a version or a log.
            let path = Text::new(as_mounted(&opened.path), opened.span);
            let kind = if names_hosts(name) || listing.contains(name) {
                Use::Allows
            } else {
                Use::Reads
            };
            return (!name.contains(UNKNOWN) && (passed.contains(name) || kind == Use::Allows))
                .then(|| HostUse {
                    named_at: Some(opened.named_at),
                    ..HostUse::new(path, kind)
                });
        };
        let is_manifest = [
            "package",
            "requirements",
            "pyproject",
            "Cargo",
            "composer",
            "lock",
        ]
        .iter()
        .any(|word| name.contains(word));
        let is_settings = !is_manifest
            && !name.contains(UNKNOWN)
            && (ENDINGS.iter().any(|ending| name.ends_with(ending))
                || passed.contains(name)
                || name.contains("mounts")
                || name.contains("volumes"));
        let allows = names_hosts(name)
            || listing.contains(name)
            || names_hosts(loader.sources.text(opened.span));
        (is_settings || allows).then(|| HostUse {
            is_chosen: true,
            named_at: Some(opened.named_at),
            ..HostUse::new(
                Text::new(path.replace(UNKNOWN, "..."), opened.span),
                if allows { Use::Allows } else { Use::Reads },
            )
        })
    })
    .take(limits::LAUNCHES)
    .collect()
}

/// The sockets of the host that a launcher relays to a port, for the container to reach.
fn served(launcher: &Launcher) -> impl Iterator<Item = HostUse> {
    launcher
        .by_default
        .trace
        .invocations()
        .filter(|run| run.name == "socat")
        .filter_map(|run| {
            let listener = run.words().find(|word| {
                let word = word.to_ascii_uppercase();
                word.starts_with("TCP") && word.contains("-LISTEN")
            })?;
            let is_public = !listener.contains("bind=") && !listener.contains("range=")
                || listener.contains("bind=0.0.0.0");
            is_public.then(|| HostUse::new(Text::new("", run.span), Use::Serves))
        })
}
