//! The containers that launchers start with `docker run` or `podman run`.

use std::collections::HashSet;

use super::engine_call::{self, Arguments};
use super::launcher::{self, Launcher};
use super::{opt_ins, own_image, run_args};
use crate::catalog::agents;
use crate::catalog::commands::changes_firewall;
use crate::catalog::engines::Verb;

use crate::loader::Loader;
use crate::model::{
    Container, EVERY_STEP, HOST_CHOSEN, Invocation, Launch, Machine, Opened, Program,
};
use crate::source::Text;
use crate::{limits, paths};

/// All of them form one group, because one script often starts the proxy that another uses.
pub fn load(loader: &mut Loader, launchers: &[Launcher]) -> Vec<Container> {
    let (mut containers, mut seen, group) = (Vec::new(), HashSet::new(), loader.next_group());
    for launcher in launchers {
        let first = containers.len();
        let has_default = launcher::starts_container(&launcher.by_default);
        let mut places = HashSet::new();
        for (machine, is_default) in [
            (&launcher.by_default, true),
            (&launcher.with_options, !has_default),
        ] {
            for (run, words) in engine_call::all(machine, Verb::Run) {
                let arguments = Arguments::leading(&loader.sources, words);
                let own = containers.get_mut(first..).unwrap_or_default();
                if !is_default && places.contains(&run.span) {
                    let started = own
                        .iter_mut()
                        .filter(|container: &&mut Container| container.span == run.span);
                    started.for_each(|container| opt_ins::add(loader, container, &arguments));
                    continue;
                }
                let written: Vec<_> = arguments
                    .options
                    .iter()
                    .flatten()
                    .map(|(text, _)| text)
                    .chain(arguments.operands.first())
                    .map(|text| text.value.clone())
                    .collect();
                if arguments.operands.is_empty()
                    || loader.exhausted()
                    || !seen.insert((run.span, written))
                {
                    continue;
                }
                if own.len() >= limits::LAUNCHES {
                    loader.gap(
                        1,
                        run.span,
                        format!(
                            "this is past the limit of {} containers for one launcher",
                            limits::LAUNCHES
                        ),
                    );
                    break;
                }
                places.insert(run.span);
                loader.spend(limits::SERVICE_STEPS);
                let container = start(loader, &launcher.path, machine, run, arguments);
                // The name has no line number, so that a baseline survives moved lines.
                let name = match containers.len() - first {
                    0 => launcher.path.clone(),
                    earlier => format!("{} #{}", launcher.path, earlier + 1),
                };
                containers.push(Container {
                    name,
                    group,
                    gaps: loader.take_recent(),
                    ..container
                });
            }
        }
    }
    join_networks(loader, launchers, &mut containers);
    containers.sort_by_key(Container::is_one_off);
    containers
}

fn start(
    loader: &mut Loader,
    path: &str,
    machine: &Machine,
    run: &Invocation,
    mut arguments: Arguments,
) -> Container {
    let mut container = Container {
        span: run.span,
        configuration: vec![path.to_owned(), loader.sources.path(run.span).to_owned()],
        ..Container::default()
    };
    let command = arguments.operands.split_off(1);
    let image = arguments.operands.pop().unwrap_or_default();
    let is_own = own_image::apply(loader, &mut container, image, path);
    if let Some(span) = arguments.unread {
        loader.gap(
            EVERY_STEP,
            span,
            "these options of the container are only known at run time",
        );
    }
    let filters = |run: &&Invocation| changes_firewall(&run.name) || run.name == "nsenter";
    if let Some(rule) = machine.trace.invocations().find(filters) {
        loader.gap(
            2,
            rule.span,
            "the rules that this sets on the host were not followed",
        );
    }
    let mut options = Vec::new();
    for option in &arguments.options {
        let name = option
            .first()
            .map_or("", |(name, _)| name.value.split('=').next().unwrap_or(""));
        let value = option.last().map(|(value, _)| value);
        let conditional = value.filter(|value| {
            machine.conditional.iter().any(|span| {
                span.file == value.span.file && (span.start..span.end).contains(&value.span.start)
            })
        });
        match (name, conditional) {
            ("--network" | "--net", Some(value)) if !value.value.ends_with("host") => loader.gap(
                2,
                value.span,
                "whether the container gets this network is only known at run time",
            ),
            // A restriction that may be left out is not counted on.
            ("--cap-drop" | "--read-only", Some(_)) => {}
            ("--security-opt", Some(value)) if value.value.contains("no-new-privileges") => {}
            _ => options.extend(option.iter().cloned()),
        }
    }
    loader.spend(arguments.options.len() * machine.conditional.len() / 64);
    run_args::apply(loader, &mut container, &options);
    let is_attended =
        arguments.has_switch("--interactive", 'i') || arguments.has_switch("--tty", 't');
    let is_fixed = !command.is_empty()
        && command
            .iter()
            .all(|word| !word.value.starts_with("${") && !agents::runs_agent(&word.value));
    let is_shell = matches!(command.as_slice(), [only] if only.value.ends_with("sh"));
    let stays = run.has("create") || arguments.has_switch("--detach", 'd');
    let is_one_off = is_fixed && !is_shell && !stays && !is_attended;
    // An operand is the user's own command, which replaces the image's only if it is given.
    if command.iter().any(|word| !word.value.starts_with("${")) {
        container.command = Some(Program::Exec(command));
    }
    container.workspace_folder = paths::join("/", &container.working_folder);
    let is_chosen =
        |opened: &&Opened| opened.executed && paths::below(&opened.path, HOST_CHOSEN).is_some();
    // A project's own script is run from the top of the project, whatever is mounted.
    let from_chosen = machine
        .trace
        .opened()
        .filter(is_chosen)
        .filter(|opened| opened.file.is_none() || opened.name().contains("env"));
    container.launch = Some(Launch {
        path: path.to_owned(),

        is_one_off,
        is_session: is_own && is_attended,
        opt_ins: Vec::new(),
        reads_chosen: machine
            .trace
            .opened()
            .any(|opened| paths::below(&opened.path, HOST_CHOSEN).is_some()),
        runs_from_chosen: from_chosen
            .map(|opened| Text::new(opened.name(), opened.span))
            .collect(),
    });
    container
}

/// Applies `docker network create` and `docker network connect`.
fn join_networks(loader: &mut Loader, launchers: &[Launcher], containers: &mut [Container]) {
    let calls = |verb| {
        let calls = launchers
            .iter()
            .flat_map(move |launcher| engine_call::all(&launcher.by_default, verb));
        calls
            .map(|(_, words)| Arguments::anywhere(&loader.sources, words))
            .take(limits::MOUNTS)
            .collect::<Vec<_>>()
    };
    for connect in calls(Verb::ConnectNetwork) {
        let [network, name] = connect.operands.as_slice() else {
            continue;
        };
        let is_named =
            |container: &&mut Container| container.engine_name.as_ref() == Some(&name.value);
        for container in containers.iter_mut().filter(is_named) {
            if container.networks.is_empty() {
                container
                    .networks
                    .push(run_args::network(Text::new("bridge", container.span)));
            }
            container.networks.push(run_args::network(network.clone()));
        }
    }
    let created = calls(Verb::CreateNetwork);
    for network in containers
        .iter_mut()
        .flat_map(|container| &mut container.networks)
    {
        let mut creations = created
            .iter()
            .filter(|create| {
                create
                    .operands
                    .last()
                    .is_some_and(|name| name.value == network.name.value)
            })
            .peekable();
        if creations.peek().is_some() {
            network.shared = None;
            network.internal = creations.all(|create| create.has_switch("--internal", '\0'));
        }
    }
}
