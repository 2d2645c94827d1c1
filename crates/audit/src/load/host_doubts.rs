//! What scripts on the host do that was not followed, and that may widen a container's reach.

use std::collections::HashMap;

use super::launcher::Launcher;
use crate::catalog::commands::is_among;
use crate::catalog::{engines, host_paths};
use crate::limits;
use crate::model::{Container, Content, Doubt, Invocation, Machine, Mount, Origin, Value};
use crate::source::Span;

pub fn apply(launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    for launcher in launchers {
        // One script may start the container that another works with, so each counts for all.
        let doubts = find(&launcher.by_default);
        for container in groups.iter_mut().flatten() {
            for (about, span, reason) in &doubts {
                container.doubt(*about, *span, reason);
            }
            let is_own = container
                .launch
                .as_ref()
                .is_some_and(|launch| launch.path == launcher.path);
            if let Some(span) = launcher.guessed.filter(|_| is_own) {
                container.doubt(Doubt::Start, span, "this variable may have another value");
            }
        }
    }
    through_volumes(groups);
    through_networks(groups);
}

pub fn find(host: &Machine) -> Vec<(Doubt, Span, &'static str)> {
    let first = |test: fn(&Invocation) -> bool| {
        let mut runs = host.trace.invocations().chain(host.trace.trapped());
        Some(runs.find(|run| test(run))?.span)
    };
    let passes_uid = |run: &Invocation| {
        let mut values = run.words().map(|word| word.trim_start_matches("--user="));
        engines::call(run).is_some() && values.any(|word| word.split(':').next() == Some("1000"))
    };
    let as_root = host
        .restarts_as_root
        .filter(|_| first(passes_uid).is_some());
    let output = first(acts_on_output).or_else(|| saved_output(host));
    let words = host.trace.invocations().flat_map(|run| &run.arguments);
    let internal = words
        .filter(|word| word.text == "--internal")
        .take(limits::LAUNCHES);
    let optional = internal
        .map(|word| word.span)
        .find(|span| host.is_conditional(*span));
    let all = [
        (
            Doubt::HostCode,
            output,
            "the host may run what a container puts out",
        ),
        (
            Doubt::Credentials,
            first(feeds_files),
            "the host's files are sent in",
        ),
        (
            Doubt::User,
            as_root,
            "this makes the launcher's own uid root's",
        ),
        (Doubt::Network, optional, "this network may not be internal"),
        (
            Doubt::Privileges,
            first(binds_folder),
            "this mount was not followed",
        ),
    ];
    all.into_iter()
        .filter_map(|(about, span, reason)| Some((about, span?, reason)))
        .collect()
}

fn acts_on_output(run: &Invocation) -> bool {
    /// These only show or filter what they are given.
    const VIEWERS: &str = "cat tee less more head tail grep egrep sed awk jq yq cut tr sort uniq wc \
        column bat glow pbcopy xclip ts docker podman sleep kill";
    engines::copies_out(run)
        || !is_among(&run.name, VIEWERS)
            && run
                .arguments
                .iter()
                .chain(&run.input)
                .any(Value::is_from_container)
}

/// Output that goes to a file, unless that is only for reading.
fn saved_output(machine: &Machine) -> Option<Span> {
    machine.files.entries().find_map(|(path, content)| {
        let is_log = is_among(
            path.trim_end_matches(".tmp").rsplit(['.', '/']).next()?,
            "log txt md json jsonl out sql csv",
        );
        match content {
            Content::Written(chunks) if !is_log => {
                Some(chunks.iter().find(|chunk| chunk.is_from_container())?.span)
            }
            _ => None,
        }
    })
}

fn feeds_files(run: &Invocation) -> bool {
    let mut origins = run.input.iter().flat_map(|chunk| &chunk.origins);
    let is_login = |path: &str| host_paths::credentials_in_container(path).is_some();
    engines::call(run).is_some()
        && (run.words().any(|word| word.starts_with("--build-context"))
            || origins
                .any(|origin| matches!(&**origin, Origin::Unreadable(path) if is_login(path))))
}

/// The containers that `initializeCommand` starts are not audited.
fn binds_folder(run: &Invocation) -> bool {
    binds_volume(run)
        || !run.phase.is_launch()
            && engines::call(run).is_some()
            && (run.has("-v") || run.has("--mount"))
}

pub fn binds_volume(run: &Invocation) -> bool {
    run.has("volume")
        && run
            .words()
            .any(|word| word.contains("device=") && !word.ends_with("tmpfs"))
}

/// What a container writes to a volume gets to the host if another container mounts both.
fn through_volumes(groups: &mut [Vec<Container>]) {
    let is_bound = |mount: &Mount| !mount.read_only && mount.volume().is_none();
    // The first and the last relay of each volume, which shows whether a container is the only one.
    let mut relays = HashMap::new();
    for (index, other) in groups.iter().flatten().enumerate() {
        if other.mounts.iter().any(is_bound) {
            let volumes = other.mounts.iter().filter_map(Mount::volume);
            for name in volumes.filter(|name| !name.is_empty()) {
                relays.entry(name.to_owned()).or_insert([index; 2])[1] = index;
            }
        }
    }
    for (index, container) in groups.iter_mut().flatten().enumerate() {
        let is_relayed = |mount: &&Mount| {
            let ends = mount.volume().and_then(|name| relays.get(name));
            !mount.read_only && ends.is_some_and(|ends| *ends != [index; 2])
        };
        if let Some(mount) = container.mounts.iter().find(is_relayed) {
            container.doubt(
                Doubt::HostCode,
                mount.span,
                "a container that can write to the host uses this volume too",
            );
        }
    }
}

/// A launcher may start a container on both Compose's network, `PROJECT_NAME`, and another.
fn through_networks(groups: &mut [Vec<Container>]) {
    let launched = groups.iter().flatten();
    let joined: HashMap<_, _> = launched
        .filter(|other| other.launch.is_some() && other.networks.len() > 1)
        .flat_map(|other| &other.networks)
        .filter_map(|network| {
            Some((
                network.name.value.rsplit_once('_')?.1.to_owned(),
                network.name.span,
            ))
        })
        .collect();
    for service in groups
        .iter_mut()
        .flatten()
        .filter(|service| service.launch.is_none())
    {
        let mut names = service
            .networks
            .iter()
            .filter_map(|network| network.name.value.rsplit('_').next());
        if let Some(span) = names.find_map(|name| joined.get(name)) {
            service.doubt(
                Doubt::Network,
                *span,
                "a container with another network may join its own",
            );
        }
    }
}
