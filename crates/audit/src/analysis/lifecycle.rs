//! Starts resolved containers on paper: entrypoint, hooks and dotfiles, in their real order.

use std::collections::BTreeMap;

use super::{agent, engine_filter, firewall, guards, host_ports};
use super::{network, proxy, root, setup_job, side_jobs, steering, sudo, unread_root};
use crate::catalog::agents;
use crate::syntax::words::is_listed;

use crate::load::discover::Found;
use crate::load::{documented_secrets, env_file, host_doubts, mount};
use crate::loader::Loader;
use crate::model::{
    Container, Event, Exec, HOST_PROJECT, Hook, Machine, MountSource, Phase, Place, Program,
    is_root,
};
use crate::shell::interpreter::Context;
use crate::source::{Text, UNKNOWN};
use crate::syntax::code::Code;
use crate::{limits, paths};

const TIDYING: &str = "rm mkdir cp mv chown chmod rsync sync echo printf test [ exit";

pub fn start(loader: &mut Loader, group: &mut [Container], found: &Found) {
    network::mark_shared_stacks(group);
    for container in group.iter_mut() {
        loader.take_recent();
        // The engine refuses two mounts at one place, so a launcher's are alternatives.
        if container.launch.is_none() {
            mount::keep_last(&mut container.mounts);
        }
        if let Some(extra) = container.mounts.get(limits::MOUNTS) {
            loader.broken(
                Place::Span(extra.span),
                format!(
                    "this mount is past the limit of {} for one container",
                    limits::MOUNTS
                ),
            );
            container.mounts.truncate(limits::MOUNTS);
        }
        env_file::mark_private(loader, container);
        documented_secrets::mark(loader, container, found);
        mount::mark_lacking_repository(loader, &mut container.mounts);
        run_on_host(loader, container);
        mount_all(container);
        container.machine.stand_ins = found.scripts_beside(container).cloned().collect();
        run_inside(loader, container);
        container.steering = steering::find(container, &container.machine, &loader.sources);
        container.is_setup_job = setup_job::is_one(container);
        container.agent = container
            .agent
            .or_else(|| agent::find(container, found))
            .filter(|_| !container.is_one_off());
        env_file::note_mounted(loader, container, &found.env_files);
        let (unattended, on_request) = agent::unattended(loader, container, found);
        container.opt_ins.extend(on_request);
        container.unattended.extend(unattended);
        container.guards = guards::find(loader, container);
        container.engine_filter = engine_filter::find(loader, container);
        let inherited = container.sudo.pop();
        let (rules, unread_rule) = sudo::rules(container, inherited, loader);
        container.sudo = rules;
        container.other_sudoers = sudo::other_accounts(container, loader);
        container.escalations = root::escalations(loader, container);
        container.root_doubt = unread_root::find(container, unread_rule, &mut loader.sources)
            .or_else(|| side_jobs::find(loader, container));
        container.firewall = firewall::analyse(loader, container);
        container.egress.proxies = proxy::find(loader, container, found);
        if container.is_dev() && container.user().is_none() {
            loader.gap(
                5,
                container
                    .base
                    .as_ref()
                    .map_or(container.span, |base| base.span),
                "the user comes from an image that is not known",
            );
        }
        container.gaps.extend(loader.take_recent());
    }
    network::connect(loader, group);
    host_ports::mark(group);
    for container in group {
        container.firewall.likely_allowed =
            firewall::lists::likely_allowed(loader, container, found);
    }
}

fn run_on_host(loader: &mut Loader, container: &mut Container) {
    let mut host = Machine::default();
    host.files
        .mount(HOST_PROJECT, Some(&container.workspace), None);
    let context = Context {
        phase: Phase::HOST,
        user: "user",
        folder: HOST_PROJECT,
        environment: &BTreeMap::new(),
    };
    for (_, program) in container
        .hooks
        .iter()
        .filter(|(hook, _)| *hook == Hook::Initialize)
    {
        host.run(loader, program, &context);
    }
    for (about, span, reason) in host_doubts::find(&host) {
        container.doubt(about, span, reason);
    }
    container
        .machine
        .trace
        .events
        .append(&mut host.trace.events);
}

fn mount_all(container: &mut Container) {
    // However the workspace gets there, by a mount, a clone or a copy, it holds the project.
    if container.is_dev() {
        let writable = container.can_write(&container.workspace);
        container.machine.files.mount(
            &container.workspace_folder,
            Some(&container.workspace),
            writable,
        );
    }
    for mount in &container.mounts {
        let source = match &mount.source {
            MountSource::Project(source) => Some(source.as_str()),
            MountSource::Chosen => Some(""),
            _ if mount.target == container.workspace_folder => continue,
            _ => None,
        };
        container.machine.files.mount(
            &mount.target,
            source,
            (!mount.read_only).then_some(mount.span),
        );
    }
}

fn run_inside(loader: &mut Loader, container: &mut Container) {
    let startup = match (container.entrypoint.clone(), container.command.clone()) {
        (Some(Program::Exec(entrypoint)), Some(Program::Exec(command))) => {
            vec![Program::Exec([entrypoint, command].concat())]
        }
        (entrypoint, command) => entrypoint.into_iter().chain(command).collect(),
    };
    let user = container
        .container_user
        .as_ref()
        .map_or("root", |user| &user.value)
        .to_owned();
    let folder = paths::join("/", &container.working_folder);
    let context = Context {
        phase: Phase::Entrypoint,
        user: &user,
        folder: &folder,
        environment: &container.environment(false),
    };
    for program in &startup {
        container.machine.run(loader, program, &context);
    }
    run_execs(loader, container, &context);
    if !container.is_dev() {
        container.remote_user = working_user(container);
    }

    let (user, environment) = (
        container.user_name().to_owned(),
        container.environment(true),
    );
    let context = |phase| Context {
        phase,
        user: &user,
        folder: &container.workspace_folder,
        environment: &environment,
    };
    for hook in Hook::ALL
        .into_iter()
        .filter(|hook| *hook != Hook::Initialize)
    {
        for (_, program) in container.hooks.iter().filter(|(its, _)| *its == hook) {
            container
                .machine
                .run(loader, program, &context(Phase::Hook(hook)));
        }
    }
    // A bare name is a script in the dotfiles repository, which the dotfiles rule speaks for.
    for command in container
        .dotfiles
        .iter()
        .filter_map(|dotfiles| dotfiles.install_command.as_ref())
        .filter(|command| command.value.contains(' '))
    {
        let program = Program::Shell(Code::decoded(command, &loader.sources));
        container
            .machine
            .run(loader, &program, &context(Phase::Dotfiles));
    }
}

fn run_execs(loader: &mut Loader, container: &mut Container, entrypoint: &Context<'_>) {
    for exec in &container.execs {
        let first = container.machine.trace.events.len();
        let user = exec
            .user
            .as_ref()
            .map_or(entrypoint.user, |user| &user.value);
        let context = Context {
            phase: Phase::Hook(Hook::PostStart),
            user,
            ..*entrypoint
        };
        container.machine.run(loader, &exec.program, &context);
        for event in container.machine.trace.events.iter_mut().skip(first) {
            if let Event::Run(run) = event {
                run.shrugged = run.shrugged.or(exec.shrugged);
            }
        }
    }
}

/// Who does the work, if a launcher's terminal or the entrypoint's last step chooses that.
fn working_user(container: &Container) -> Option<Text> {
    let is_agents =
        |exec: &&Exec| matches!(&exec.program, Program::Exec(words) if agents::starts_agent(words));

    // A root shell is for repairs, unless there is no other way to work in the container.
    let is_idle = container.idle_command().is_some() && !container.is_dev();
    let terminals = container
        .execs
        .iter()
        .filter(|exec| exec.interactive && (is_agents(exec) || is_idle || !exec.asks_for_root()));
    let switches = |word: &Text| {
        word.value
            .split(' ')
            .any(|word| is_listed(word, "gosu su su-exec runuser setpriv sudo"))
    };
    let switches_itself = |exec: &&Exec| matches!(&exec.program, Program::Exec(words) if words.iter().take(3).any(switches));
    // A user may start an agent in any of the ways, so the one most likely to give root counts.
    let terminal = terminals.rev().max_by_key(|exec| match is_agents(exec) {
        true => (
            true,
            exec.asks_for_root(),
            exec.user.is_none() && !switches_itself(exec),
        ),
        false => (false, !exec.asks_for_root(), exec.user.is_some()),
    });
    if let Some(exec) = terminal.filter(|exec| !switches_itself(exec)) {
        return exec.user.clone();
    }
    let (mut last, mut replaced, mut has_worked) = (None, None, false);
    for event in &container.machine.trace.events {
        match event {
            Event::SwitchUser {
                user,
                phase,
                replaces,
                ..
            } if phase.is_live() && !is_root(&user.value) => {
                last = Some(user);
                replaced = replaces.then_some(user).or(replaced);
            }
            Event::Run(run) if run.phase.is_live() && !run.as_root => {
                has_worked |= run
                    .words()
                    .any(|it| agents::unattended_option(it).is_some());
            }
            // Root may put an agent's files away once it has ended.
            Event::Run(run) if has_worked && is_listed(&run.name, TIDYING) => {}
            Event::Run(run) if run.phase.is_live() => last = None,
            _ => {}
        }
    }
    replaced.or(last).cloned().or_else(|| ssh_user(container))
}

/// The one account that gets an SSH key, in a container whose last step is to serve SSH.
fn ssh_user(container: &Container) -> Option<Text> {
    let runs = || container.machine.trace.invocations();
    runs()
        .filter(|run| run.phase == Phase::Entrypoint)
        .last()
        .filter(|run| run.name == "sshd" && run.has("-D"))?;
    let words = || runs().flat_map(|run| &run.arguments);
    let admits_root = |text: &str| text.contains("PermitRootLogin yes");
    let mut written = container.machine.files.written_chunks();
    if words().any(|word| admits_root(&word.text)) || written.any(|chunk| admits_root(&chunk.text))
    {
        return None;
    }
    let mounts = container.mounts.iter().filter_map(|mount| {
        let folder = mount.target.trim_end_matches("/authorized_keys");
        Some((folder.strip_suffix("/.ssh")?, mount.span))
    });
    let mut homes = words()
        .filter_map(|word| Some((word.text.strip_suffix("/.ssh/authorized_keys")?, word.span)))
        .chain(mounts);
    let (home, span) = homes.next()?;
    let is_plain = paths::parent(home) == "/home" && !home.contains([UNKNOWN, '$']);
    (is_plain && homes.all(|(other, _)| other == home)).then(|| Text::new(paths::name(home), span))
}
