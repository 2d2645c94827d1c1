//! What launchers add to containers that are described elsewhere: `docker exec`, and Compose's
//! `run` and `exec`.

use std::collections::HashSet;

use super::discover::{LauncherKind, launcher_kind};
use super::engine_call::{self, Arguments, Word};
use super::launcher::Launcher;
use super::{mount, run_args};
use crate::catalog::commands::names_firewall;
use crate::catalog::engines::{self, Verb};
use crate::catalog::{agents, host_paths};
use crate::limits;
use crate::loader::Loader;
use crate::model::{
    Chain, Container, Doubt, Exec, Invocation, Program, Unattended, Value, is_root,
};
use crate::paths;
use crate::source::Text;
use crate::syntax::dockerfile;
use crate::syntax::words::{contains_any, is_listed};

pub fn apply(loader: &mut Loader, launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    let mut seen = HashSet::new();
    for launcher in launchers {
        hand_over(loader, launcher, groups);
        for run in launcher.by_default.trace.invocations() {
            let Some(call) = engines::call(run)
                .filter(|call| matches!(call.verb, Verb::Exec | Verb::InService { .. }))
            else {
                add_mounts(loader, run, groups);
                note_connection(loader, run, groups);
                // `devcontainer exec` and the like start an agent in whichever container there is.
                let flag = run
                    .arguments
                    .iter()
                    .find(|word| agents::unattended_option(&word.text).is_some());
                if let Some(flag) = flag.filter(|_| engines::call(run).is_none() && run.has("exec"))
                {
                    groups
                        .iter_mut()
                        .flatten()
                        .filter(|container| container.is_dev())
                        .for_each(|container| {
                            container.unattended.push(Unattended {
                                span: flag.span,
                                is_grant: false,
                            })
                        });
                }
                continue;
            };
            let arguments = Arguments::leading(&loader.sources, call.words);
            let Some((target, command)) = arguments
                .operands
                .split_first()
                .filter(|_| seen.len() < limits::MOUNTS && seen.insert(run.span))
            else {
                continue;
            };
            if switches_firewall(launcher, &arguments) && !follows_start(loader, launcher, run) {
                continue;
            }
            let services = groups
                .iter()
                .flatten()
                .filter(|container| container.launch.is_none() && !container.is_image_only);
            let is_only = call.verb != Verb::Exec && services.take(2).count() == 1;
            let written = loader.sources.text(target.span).to_owned();
            let replaced = replaced_start(&arguments, command)
                .filter(|_| call.verb == Verb::InService { starts: true });
            let is_target = |container: &&mut Container| match &container.launch {
                Some(launch) => {
                    call.verb == Verb::Exec
                        && !launch.is_one_off
                        && (container.engine_name.as_ref() == Some(&target.value)
                            || container.engine_name.is_none() && launch.path == launcher.path)
                }
                None => {
                    is_only && target.value.starts_with("${")
                        || names_service(container, &target.value, &written)
                }
            };
            let is_grant = |option: &&Vec<Word>| {
                let name = option
                    .first()
                    .and_then(|(name, _)| name.value.split('=').next());
                matches!(
                    name,
                    Some(
                        "-v" | "--volume"
                            | "-e"
                            | "--env"
                            | "--env-file"
                            | "--env-from-file"
                            | "--cap-add"
                            | "-p"
                            | "--publish"
                    )
                )
            };
            let grants: Vec<_> = arguments
                .options
                .iter()
                .filter(is_grant)
                .flatten()
                .cloned()
                .collect();
            for container in groups
                .iter_mut()
                .flatten()
                .filter(is_target)
                .take(limits::LAUNCHES)
            {
                run_args::apply(loader, container, &grants);
                container.variables.extend(engine_call::secrets_given(
                    &loader.sources,
                    command,
                    run,
                ));
                if let Some(option) = &replaced {
                    let reason = "a launcher starts it with another user or entrypoint";
                    container.doubt(Doubt::User, option.span, reason);
                }
                if !command.is_empty() {
                    container.execs.push(Exec {
                        user: arguments.value(&["-u", "--user"]),
                        program: Program::Exec(command.to_vec()),
                        interactive: match call.verb {
                            Verb::InService { starts: true } => false,
                            Verb::Exec => gives_task(command) || arguments.has_switch("--tty", 't'),
                            _ => gives_task(command) || !arguments.has_switch("--no-TTY", 'T'),
                        },
                        shrugged: run.shrugged,
                    });
                }
            }
        }
    }
    add_documented(loader, groups);
    loader.take_recent();
}

/// An agent that is given its task on the command line works without a terminal.
fn gives_task(command: &[Text]) -> bool {
    agents::starts_agent(command)
        && command
            .iter()
            .any(|word| is_listed(&word.value, "-p --print exec"))
}

/// The option with which `compose run` starts an agent or a shell as root, or past the entrypoint.
fn replaced_start(arguments: &Arguments, command: &[Text]) -> Option<Text> {
    let is_shell = command.split_first().is_none_or(|(program, rest)| {
        program.value.ends_with("sh") && rest.iter().all(|word| word.value.starts_with('-'))
    });
    let as_root = arguments
        .value(&["-u", "--user"])
        .filter(|user| is_root(&user.value));
    arguments
        .value(&["--entrypoint"])
        .or(as_root)
        .filter(|_| is_shell || agents::starts_agent(command))
}

/// README.md may be all that says how an agent is started in a service.
fn add_documented(loader: &mut Loader, groups: &mut [Vec<Container>]) {
    const VERB: &str = " exec ";
    let starts = |line: &str| {
        let is_command = line.contains("compose exec ") || line.contains("docker exec ");
        is_command
            && agents::runs_agent(&line.replace('`', " "))
            && !contains_any(line, "n't --version")
            && !line
                .split(|c: char| !c.is_alphabetic())
                .any(|word| is_listed(&word.to_lowercase(), "not never"))
    };
    let Some(file) = loader.read_if("README.md", |text| text.lines().any(starts)) else {
        return;
    };
    let commands = file
        .lines()
        .filter(|(line, _)| starts(line))
        .flat_map(|(line, span)| {
            let rests = line.split(VERB).skip(1);
            rests.filter_map(move |rest| Some((rest.split(['`', '#']).next()?, span)))
        });
    let read = |(line, span)| {
        let words: Vec<_> = dockerfile::words(line)
            .into_iter()
            .take(limits::LAUNCHES)
            .map(|word| Value::known(dockerfile::unquote(word), span))
            .collect();
        let arguments = Arguments::leading(&loader.sources, &words);
        let [target, program, rest @ ..] = arguments.operands.as_slice() else {
            return None;
        };
        let is_upkeep = rest
            .first()
            .is_some_and(|verb| agents::is_upkeep(&verb.value));
        let exec = Exec {
            user: arguments.value(&["-u", "--user"]),
            program: Program::Exec(vec![program.clone()]),
            interactive: true,
            shrugged: None,
        };
        (agents::is_program(&program.value) && !is_upkeep).then(|| (target.value.clone(), exec))
    };
    // A reader may follow any line, so the one most likely to give root counts.
    let mut execs: Vec<_> = commands.filter_map(read).collect();
    execs.sort_by_key(|(_, exec)| (!exec.asks_for_root(), exec.user.is_some()));
    for (target, exec) in execs.iter().take(limits::LAUNCHER_LINES) {
        let is_meant = |service: &&mut Container| {
            names_service(service, target, "") && !service.is_dev() && service.execs.is_empty()
        };
        for service in groups.iter_mut().flatten().filter(is_meant) {
            service.execs.push(exec.clone());
        }
    }
}

/// Compose names a container `PROJECT-SERVICE-1`, and `compose ps -q SERVICE` prints its id.
fn names_service(service: &Container, target: &str, written: &str) -> bool {
    let numbered = target
        .strip_suffix("-1")
        .and_then(|rest| rest.strip_suffix(&service.name));
    service.name == target
        || service.engine_name.as_deref() == Some(target)
        || numbered.is_some_and(|project| project.ends_with('-'))
        || written
            .trim_end_matches([')', '"'])
            .ends_with(&format!("ps -q {}", service.name))
}

/// `network connect` gives a way out to a service, or to a container whose name is not known.
fn note_connection(loader: &mut Loader, run: &Invocation, groups: &mut [Vec<Container>]) {
    let call = engines::call(run).filter(|call| call.verb == Verb::ConnectNetwork);
    let Some(target) = call
        .and_then(|call| call.words.last())
        .filter(|_| !loader.exhausted())
    else {
        return;
    };
    let name = engine_call::word(&loader.sources, target).0.value;
    for container in groups.iter_mut().flatten() {
        loader.spend(1);
        if name == "${...}" || container.launch.is_none() && names_service(container, &name, "") {
            container.doubt(
                Doubt::Network,
                run.span,
                "a launcher may connect it to another network",
            );
        }
    }
}

/// Whether this is a task that the user runs to change the firewall's mode, and no part of a start.
fn switches_firewall(launcher: &Launcher, exec: &Arguments) -> bool {
    let is_task = matches!(
        launcher_kind(paths::name(&launcher.path)),
        Some(LauncherKind::Make | LauncherKind::Just)
    );
    let mut from_script = exec
        .operands
        .iter()
        .skip(1)
        .skip_while(|word| !names_firewall(&word.value));
    is_task
        && from_script.next().is_some()
        && (from_script.next().is_some() || exec.value(&["-e", "--env"]).is_some())
}

/// Whether the task that has this command also starts containers. A task's lines are indented.
fn follows_start(loader: &mut Loader, launcher: &Launcher, exec: &Invocation) -> bool {
    let trace = &launcher.by_default.trace;
    loader.spend(trace.events.len() / 16);
    let starts = trace.invocations().filter(|run| {
        run.span.file == exec.span.file
            && run.span.end <= exec.span.start
            && (engines::starts_services(run) || engines::call(run).is_some() && run.has("run"))
    });
    starts.max_by_key(|run| run.span.end).is_some_and(|start| {
        let mut lines = loader
            .sources
            .text(start.span.to(exec.span))
            .lines()
            .skip(1);
        lines.all(|line| line.is_empty() || line.starts_with([' ', '\t', '#']))
    })
}

/// The mounts that `devcontainer up` adds to those of its configuration.
fn add_mounts(loader: &mut Loader, run: &Invocation, groups: &mut [Vec<Container>]) {
    if !run.has("up") || run.name != "devcontainer" && !run.has("@devcontainers/cli") {
        return;
    }
    let arguments = Arguments::anywhere(&loader.sources, &run.arguments);
    let mounts: Vec<_> = arguments.all(&["--mount"]).take(limits::LAUNCHES).collect();
    loader.spend(groups.len());
    for container in groups
        .iter_mut()
        .flatten()
        .filter(|container| container.is_dev())
        .take(limits::LAUNCHES)
    {
        let added = mounts
            .iter()
            .map(|(text, _)| mount::parse_long(text, &container.workspace));
        container.mounts.extend(added);
    }
}

/// Credentials that a launcher reads, and Compose files that it writes, reach what it starts.
fn hand_over(loader: &mut Loader, launcher: &Launcher, groups: &mut [Vec<Container>]) {
    let runs = || launcher.by_default.trace.invocations();
    let compose = runs().find(|run| engines::starts_services(run));
    let reads =
        runs().filter_map(|run| Some(Text::new(host_paths::credentials_read(run)?, run.span)));
    let reads: Vec<_> = reads.take(limits::LAUNCHES).collect();
    let on_request = launcher.with_options.trace.invocations().filter_map(|run| {
        let what = host_paths::credentials_read(run)?;
        let is_new = reads.iter().all(|read| read.span != run.span);
        is_new.then(|| Text::new(format!("copies {what} for the container"), run.span))
    });
    let on_request: Vec<_> = on_request.take(limits::LAUNCHES).collect();
    loader.take_recent();
    if let Some(run) = compose {
        let names_override = loader
            .sources
            .file(run.span)
            .is_some_and(|file| file.text.contains("override.y"));
        if names_override && !run.has("-f") {
            loader.gap(
                6,
                run.span,
                "this may add a Compose file that the script writes, which was not read",
            );
        }
    }
    let gaps = loader.take_recent();
    let nearby = reads.first().and_then(|read| sent_in(launcher, read));
    for container in groups.iter_mut().flatten() {
        loader.spend(1);
        if container.credentials_nearby.is_none() {
            container.credentials_nearby.clone_from(&nearby);
        }
        if container
            .launch
            .as_ref()
            .map_or(compose.is_some(), |launch| launch.path == launcher.path)
            && !loader.exhausted()
        {
            container.copied_credentials.extend(reads.iter().cloned());
            container.opt_ins.extend(on_request.iter().cloned());
            container.gaps.extend(gaps.iter().cloned());
        }
    }
}

/// A script that reads credentials, and then runs a command in a container or copies to one.
fn sent_in(launcher: &Launcher, read: &Text) -> Option<Chain> {
    let enters = |run: &&Invocation| match engines::call(run) {
        Some(call) => matches!(call.verb, Verb::Exec | Verb::InService { .. }),
        None => {
            matches!(run.name.as_str(), "docker" | "podman" | "devcontainer")
                && (run.has("cp") || run.has("exec"))
        }
    };
    let run = launcher.by_default.trace.invocations().find(enters)?;
    let summary = format!(
        "a script on the host reads {}, and may hand that to this container or one that it reaches",
        read.value
    );
    Some(
        Chain::new(summary)
            .link(read.span, "read here")
            .link(run.span, "and a container is entered here"),
    )
}
