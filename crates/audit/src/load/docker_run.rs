//! The containers that launchers start with `docker run` or `podman run`.

use std::collections::HashSet;

use super::discover::Found;
use super::engine_call::{self, Arguments};
use super::launcher::{self, Launcher};
use super::{
    build, heredocs, host_doubts, launcher_paths, listed_mounts, opt_ins, own_image, program,
    run_args,
};
use crate::catalog::commands::changes_firewall;
use crate::catalog::engines::Verb;
use crate::catalog::{agents, host_paths};

use crate::loader::Loader;
use crate::model::{
    Container, Content, EVERY_STEP, HOST_CHOSEN, HOST_HOME, HOST_PROJECT, HostUse, Invocation,
    Launch, Machine, Mount, MountSource, OFFLINE_GAP, OPTIONAL_NETWORK_GAP, Opened, Program, Scope,
    Use,
};
use crate::source::{Span, Text};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

const PROBES: &str = "ls test stat";

/// All of them form one group, because one script often starts the proxy that another uses.
pub fn load(loader: &mut Loader, launchers: &[Launcher], found: &Found) -> Vec<Container> {
    let (mut containers, mut seen, group) = (Vec::new(), HashSet::new(), loader.next_group());
    for launcher in launchers {
        let first = containers.len();
        let has_default = launcher::starts_container(&launcher.by_default);

        for (machine, is_default) in [
            (&launcher.by_default, true),
            (&launcher.with_options, !has_default),
        ] {
            for (run, words) in engine_call::all(machine, Verb::Run) {
                let arguments = Arguments::leading(&loader.sources, words);
                let own = containers.get_mut(first..).unwrap_or_default();
                if !is_default && add_opt_ins(loader, own, run.span, &arguments) {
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

                loader.spend(limits::SERVICE_STEPS);
                let mut container = start(loader, &launcher.path, machine, run, arguments);
                if let Some(launch) = container.launch.as_mut().filter(|_| launcher.is_program) {
                    launch.ignores_network =
                        program::ignores_network(loader, &launcher.path, found);
                }
                // The name has no line number, so that a baseline survives moved lines.
                let name = match containers.len() - first {
                    0 => launcher.path.clone(),
                    earlier => format!("{} #{}", launcher.path, earlier + 1),
                };
                containers.push(Container {
                    name,
                    group,
                    gaps: [loader.take_recent(), launcher.gaps.clone()].concat(),
                    ..container
                });
            }
        }
        let own = containers.get_mut(first..).unwrap_or_default();
        add_listed(loader, launcher, found, own);
        share_helpers_credentials(own);
    }
    join_networks(loader, launchers, &mut containers);
    containers.sort_by_key(Container::is_one_off);
    containers
}

/// Notes what a command adds, when its launcher gets every option, to the containers that it is a
/// variant of: those of the same command or, failing that, those that mount the same workspace.
/// Returns whether there are any.
fn add_opt_ins(
    loader: &mut Loader,
    own: &mut [Container],
    command: Span,
    arguments: &Arguments,
) -> bool {
    let mounts = arguments.all(&["-v", "--volume", "--mount"]);
    let mounts: HashSet<_> = mounts.map(|(text, _)| text.span).collect();
    let is_same_workspace =
        |mount: &Mount| matches!(mount.source, MountSource::Chosen) && mounts.contains(&mount.span);
    let is_known = own.iter().any(|container| container.span == command);
    let is_variant = |container: &&mut Container| {
        let shares_workspace = || container.mounts.iter().any(is_same_workspace);
        container.span == command || !is_known && !container.is_one_off() && shares_workspace()
    };
    let mut found = false;
    for container in own.iter_mut().filter(is_variant) {
        if !container.is_one_off() {
            opt_ins::add(loader, container, arguments);
        }
        found = true;
    }
    found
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
    // The word before one of the project's images was options, and not the image.
    let is_image = |word: &Text| loader.recipes.contains_key(build::image_key(&word.value));
    let hidden = (image.value == "${...}" && command.iter().any(is_image)).then_some(image.span);
    let is_own = own_image::apply(loader, &mut container, image, path);
    if let Some(span) = arguments.unread.or(hidden) {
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
    let mut global = run
        .arguments
        .iter()
        .take_while(|word| word.text != "run" && word.text != "create");
    if let Some(hooks) = global.find(|word| word.text.starts_with("--hooks-dir")) {
        loader.gap(2, hooks.span, run_args::HOOK_GAP);
    }
    if let Some(creation) = machine
        .trace
        .invocations()
        .find(|run| host_doubts::binds_volume(run))
    {
        loader.gap(
            6,
            creation.span,
            "this volume is a folder of the host, and was not followed",
        );
    }
    let mut options = Vec::new();
    for option in &arguments.options {
        let name = option
            .first()
            .map_or("", |(name, _)| name.value.split('=').next().unwrap_or(""));
        let value = option.last().map(|(value, _)| value);
        let conditional = value.filter(|value| machine.is_conditional(value.span));
        match (name, conditional) {
            ("--network" | "--net", Some(value)) if !value.value.ends_with("host") => {
                // Without the option there is a route out, so only a network that may confine raises a doubt.
                let is_users = value.value == super::mount::OPERAND;
                if value.value == "none" {
                    loader.gap(2, value.span, OFFLINE_GAP);
                } else if !is_users {
                    loader.gap(2, value.span, OPTIONAL_NETWORK_GAP)
                }
            }
            // A restriction that may be left out is not counted on.
            ("--cap-drop" | "--read-only", Some(_)) => {}
            ("--security-opt", Some(value)) if value.value.contains("no-new-privileges") => {}
            ("--env-file", _)
                if value.is_some_and(|path| {
                    pass_written(
                        loader,
                        &mut container,
                        machine,
                        &paths::join(&run.folder, &path.value),
                        path.span,
                    )
                }) => {}
            _ => options.extend(option.iter().cloned()),
        }
    }
    loader.spend(arguments.options.len() * machine.conditional.len() / 64);
    run_args::apply(loader, &mut container, &options);
    place_in_workspace(&mut container);
    pass_scripts(loader, &mut container, machine);
    // A name alone in an env file passes the host's variable in.
    let env_files = container
        .env_files
        .iter()
        .map(|file| Text::new(launcher_paths::as_mounted(&file.value), file.span));
    let env_files =
        env_files.filter(|file| !paths::leaves_project(&file.value) && !file.value.contains('$'));
    container
        .host_uses
        .extend(env_files.map(|file| HostUse::new(file, Use::Reads)));
    let is_attended =
        arguments.has_switch("--interactive", 'i') || arguments.has_switch("--tty", 't');
    let entrypoint = arguments.value(&["--entrypoint"]);
    let is_fixed = !command.is_empty() && is_fixed(entrypoint.iter().chain(&command));
    let is_shell = matches!(command.as_slice(), [only] if only.value.ends_with("sh"));
    let stays = run.has("create") || arguments.has_switch("--detach", 'd');
    // A script for a shell is fixed, whatever variables are in it.
    let is_script = matches!(command.as_slice(), [option, script, ..] if option.value == "-c" && script.value.contains('\n') && !agents::runs_agent(&script.value));
    let is_one_off = (is_fixed || is_script) && !is_shell && !stays && !is_attended;
    // Such a command shows whether the mount that it names works, and leaves what that holds alone.
    let program = entrypoint.iter().chain(&command).next();
    if is_one_off && program.is_some_and(|program| is_listed(paths::name(&program.value), PROBES)) {
        let is_probed = |mount: &Mount| {
            let mut words = command.iter().take(limits::LAUNCHES);
            words.any(|word| paths::below(&word.value, &mount.target).is_some())
        };
        container.mounts.retain(|mount| !is_probed(mount));
    }
    container
        .variables
        .extend(engine_call::secrets_given(&loader.sources, &command, run));
    // An operand is the user's own command, which replaces the image's only if it is given.
    if command.iter().any(|word| !word.value.starts_with("${")) {
        container.command = Some(Program::Exec(command));
    }
    container.workspace_folder = paths::join("/", &container.working_folder);
    let is_chosen = |opened: &&Opened| {
        let is_above = container.built_in_place.is_some()
            && paths::parent(&opened.path) == paths::parent(HOST_PROJECT);
        opened.executed && (is_above || paths::below(&opened.path, HOST_CHOSEN).is_some())
    };
    // A project's own script is run from the top of the project, whatever is mounted.
    let from_chosen = machine
        .trace
        .opened()
        .filter(is_chosen)
        .filter(|opened| opened.file.is_none() || opened.name().contains("env"))
        // A document's other lines are no part of a start, and `owner/name:tag` is an image.
        .filter(|opened| !path.ends_with(".md") && !opened.name().contains(':'));
    let in_home = |opened: &Opened| {
        let path = paths::join("~", paths::below(&opened.path, HOST_HOME)?);
        Some((Text::new(path, opened.span), opened.executed))
    };
    let in_project = machine
        .trace
        .opened()
        .filter(|opened| opened.executed && paths::below(&opened.path, HOST_PROJECT).is_some());
    container.configuration.splice(
        1..1,
        in_project
            .filter_map(|opened| Some(opened.file.as_ref()?.path.clone()))
            .take(4),
    );
    // Podman, unlike Docker, gives an added capability to a user other than root.
    if run.name == "podman" && container.user().is_some() && container.root().is_none() {
        let added = container
            .capabilities
            .iter()
            .find(|grant| grant.value == "NET_ADMIN");
        container.machine.keeps_net_admin = added.map(|grant| grant.span);
    }
    container.launch = Some(Launch {
        reads_in_home: machine
            .trace
            .opened()
            .filter_map(in_home)
            .take(limits::MOUNTS)
            .collect(),
        path: path.to_owned(),

        is_one_off,
        is_session: is_own && is_attended,
        ignores_network: false,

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

/// Adds what the launcher's other files list, to the containers whose mounts were not all known.
fn add_listed(loader: &mut Loader, launcher: &Launcher, found: &Found, own: &mut [Container]) {
    let is_unknown = |mount: &Mount| match &mount.source {
        MountSource::Host(path) => path.starts_with("${"),
        MountSource::Volume { name, .. } => name.is_empty() && mount.target.contains("${"),
        _ => false,
    };
    let mut open = own
        .iter_mut()
        .filter(|container| {
            !container.is_one_off()
                && (launcher.is_program || container.mounts.iter().any(is_unknown))
        })
        .peekable();
    if open.peek().is_none() {
        return;
    }
    let listed = listed_mounts::find(loader, launcher, found);
    for container in open {
        run_args::add_mounts(loader, container, listed.mounts.iter());
        container
            .unattended
            .extend(listed.unattended.iter().take(limits::LAUNCHES));
        let Some(untraced) = container.mounts.iter().find(|mount| is_unknown(mount)) else {
            continue;
        };
        let is_mounted = |path: &str| {
            container
                .mounts
                .iter()
                .filter_map(Mount::host_path)
                .any(|mounted| paths::overlap(path, mounted))
        };
        container.named_credentials = listed
            .named
            .iter()
            .filter(|path| !is_mounted(&path.value))
            .map(|path| (path.clone(), untraced.span))
            .collect();
    }
}

/// A launcher that mounts the folder above its own is meant to be kept in a folder of the workspace.
fn place_in_workspace(container: &mut Container) {
    let above = paths::parent(HOST_PROJECT);
    for mount in &mut container.mounts {
        let MountSource::Host(path) = &mount.source else {
            continue;
        };
        match paths::below(path, above) {
            Some("") => {
                mount.source = MountSource::Chosen;
                container.built_in_place = Some(container.span);
            }
            Some(inside) => mount.source = MountSource::Project(inside.to_owned()),
            None => {}
        }
    }
}

/// The scripts that a launcher writes into the workspace are there when the container starts.
fn pass_scripts(loader: &mut Loader, container: &mut Container, host: &Machine) {
    let mut mounts = container.mounts.iter();
    let Some(mount) = mounts.find(|mount| matches!(mount.source, MountSource::Chosen)) else {
        return;
    };
    for (path, script) in heredocs::written_below(loader, host, HOST_CHOSEN) {
        container
            .machine
            .files
            .put(&paths::join(&mount.target, &path), script);
    }
}

/// A helper that mounts credentials beside a volume copies them for whoever mounts that next.
fn share_helpers_credentials(containers: &mut [Container]) {
    let has_volume = |helper: &&Container| {
        helper
            .mounts
            .iter()
            .any(|mount| matches!(mount.source, MountSource::Volume { .. }))
    };
    let helpers = containers
        .iter()
        .filter(|container| container.is_one_off())
        .filter(has_volume);
    let read = |mount: &Mount| {
        Some(Text::new(
            host_paths::credentials(mount.host_path()?, true)?.0,
            mount.span,
        ))
    };
    let copied: Vec<_> = helpers
        .flat_map(|helper| &helper.mounts)
        .filter_map(read)
        .take(limits::LAUNCHES)
        .collect();
    for container in containers {
        container.copied_credentials.extend(copied.iter().cloned());
    }
}

/// Whether a command neither starts an agent nor is the user's to choose.
fn is_fixed<'a>(command: impl Iterator<Item = &'a Text> + Clone) -> bool {
    let words = || {
        command
            .clone()
            .flat_map(|word| word.value.split_whitespace())
    };
    // A leading option is for the image's entrypoint.
    let is_open = words()
        .next()
        .is_some_and(|word| word.starts_with('-') && word != "-c")
        || command.clone().any(|word| word.value.starts_with("${"))
        || words().any(|word| agents::is_program(paths::name(word)));
    !is_open || words().any(|word| matches!(word, "--version" | "--help"))
}

/// Passes in an env file that the launcher writes. Returns whether it is one.
fn pass_written(
    loader: &mut Loader,
    container: &mut Container,
    machine: &Machine,
    path: &str,
    span: Span,
) -> bool {
    let Some(written @ Content::Written(_)) = machine.files.get(path, &loader.sources) else {
        return false;
    };
    for line in written.lines(&mut loader.sources).unwrap_or_default() {
        loader.spend(1 + line.weight());
        let (text, from_host) = engine_call::word(&loader.sources, &line);
        if text.value.starts_with("${") && !text.value.contains('=') {
            container.env_files.push(Text::new(path, span));
        } else {
            container
                .variables
                .push(engine_call::variable(text, from_host, Scope::ContainerEnv));
        }
    }
    true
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
