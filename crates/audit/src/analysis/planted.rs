//! What the user can leave behind for a later start: a program early on the search path, or a link
//! where root changes an owner.

use super::steering::{self, is_by_name};
use crate::catalog::{agents, commands::starts_others};
use crate::model::{Chain, Container, Escalation, Event, Hook, Means, Phase, Program, is_root};
use crate::source::{Sources, Span, Text};
use crate::{limits, paths};

const SYSTEM: &[&str] = &["/usr/bin", "/bin", "/usr/sbin", "/sbin"];

/// A folder that the user can write and that is searched before the system's, with the mount that
/// keeps it, if any does.
fn early_folder(container: &Container) -> Option<(Text, Option<Span>)> {
    let path = container.environment(false).remove("PATH")?;
    let early = path
        .value
        .split(':')
        .take(64)
        .take_while(|folder| !SYSTEM.contains(folder) && !folder.contains("PATH"));
    let is_users = |folder: &&str| {
        let program = paths::join(folder, "any");
        (folder.starts_with("/home/") || folder.starts_with("/tmp/"))
            && container
                .mounts
                .iter()
                .all(|mount| !mount.read_only || paths::below(folder, &mount.target).is_none())
            || container
                .machine
                .files
                .writable_by(&program, container.user_name())
                .is_some()
            || container.writable_mount_at(folder).is_some()
    };
    let (folder, mount) = early
        .filter(is_users)
        .map(|folder| {
            (
                folder,
                container.writable_mount_at(folder).map(|mount| mount.span),
            )
        })
        .min_by_key(|(_, mount)| mount.is_none())?;
    // A later definition that only adds to the list hides the one that names this folder.
    let names = |text: &&Text| text.value.split(':').any(|entry| entry == folder);
    let definitions = container
        .variables
        .iter()
        .filter(|variable| variable.name.value == "PATH");
    let span = definitions
        .map(|variable| &variable.value)
        .find(names)
        .map_or(path.span, |value| value.span);
    Some((Text::new(folder, span), mount))
}

/// Root starts a program by its name alone, and finds the user's first.
pub fn program_for_root(container: &Container, sources: &Sources) -> Option<Escalation> {
    let (folder, mount) = early_folder(container)?;
    let starts_as_root = container
        .container_user
        .as_ref()
        .is_none_or(|user| is_root(&user.value));
    let from_host = container.execs.iter().find_map(|exec| {
        let Program::Exec(words) = &exec.program else {
            return None;
        };
        let as_root = exec
            .user
            .as_ref()
            .map_or(starts_as_root, |user| is_root(&user.value));
        words
            .first()
            .filter(|program| as_root && is_by_name(&program.value))
            .map(|program| program.span)
    });
    let is_reset = |event: &Event| match event {
        Event::Assign { name, value } => {
            name == "PATH" && value.is_known() && !value.text.contains(&folder.value)
        }
        _ => false,
    };
    // sudo has a search path of its own, so only a container that starts as root counts.
    let at_start = container
        .machine
        .trace
        .events
        .iter()
        .take_while(|event| starts_as_root && !is_reset(event))
        .find_map(|event| {
            let span = match event {
                Event::Run(run) if run.phase == Phase::Entrypoint && run.as_root => run.span,
                Event::SwitchUser {
                    user,
                    phase: Phase::Entrypoint,
                    ..
                } => user.span,
                _ => return None,
            };
            is_by_name(sources.text(span)).then_some(span)
        });
    let chain = Chain::new(format!(
        "root looks for programs in `{}` first, and the user can write there",
        folder.value
    ))
    .link(folder.span, "this comes before the system's folders")
    .link(from_host.or(at_start)?, "root runs this by name")
    .link(at_start, "and this")
    .link(mount, "this keeps what the user leaves there");
    // Otherwise the program lasts only if the same container is started again.
    let certain = from_host.is_some() || mount.is_some();
    Some(Escalation {
        means: Means::Files,
        certain,
        chain,
    })
}

/// The firewall's script is started through a name that the user can take over.
pub fn program_for_firewall(container: &Container, sources: &Sources) -> Option<Chain> {
    let mut scripts = container
        .firewall
        .inputs
        .iter()
        .filter(|_| container.is_filtered());
    let call =
        scripts.find(|input| input.executed && sources.text(input.span).starts_with("sudo "))?;
    let (folder, mount) = early_folder(container)?;
    let summary = format!(
        "a `sudo` of the user's own in `{}` skips the firewall at the next start",
        folder.value
    );
    Some(
        Chain::new(summary)
            .link(call.span, "this is found by name")
            .link(folder.span, "this comes before the system's folders")
            .link(mount?, "this keeps what the user leaves there"),
    )
}

/// `chown` follows a link unless it has `-h` or `-R`.
pub fn link_for_root(container: &Container) -> Option<Chain> {
    let changes = container
        .machine
        .trace
        .invocations()
        .filter(|run| run.name == "chown" && run.phase.is_live());
    changes.take(limits::LAUNCHER_LINES).find_map(|run| {
        let recurs = matches!(run.phase, Phase::Entrypoint | Phase::Hook(Hook::PostStart));
        let follows = run.words().all(|word| !word.starts_with('-'));
        let (owner, files) = run
            .arguments
            .split_first()
            .filter(|_| recurs && follows && run.as_root)?;
        let mount = files
            .iter()
            .take(limits::LAUNCHER_LINES)
            .filter(|file| file.is_known() && !is_root(&owner.text))
            .find_map(|file| {
                let path = paths::join(&run.folder, &file.text);
                let leads_to_mount = container
                    .mounts
                    .iter()
                    .any(|mount| paths::below(&mount.target, &path).is_some());
                // A dev container is started again with its files as they were.
                let home = paths::join("/home", container.user_name());
                let is_kept = container.is_dev() && paths::parent(&path) == home;
                let keeper = container.writable_mount_at(&path).map(|mount| mount.span);
                keeper
                    .or(is_kept.then_some(file.span))
                    .filter(|_| !leads_to_mount)
            })?;
        Some(
            Chain::new(
                "at every start, root hands the user whatever a link of the user's points to",
            )
            .link(run.span, "this follows links")
            .link(mount, "and the user can leave one here"),
        )
    })
}

/// A start runs a program as the user before it sets the firewall up, and may never get that far.
pub fn step_before_firewall(container: &Container) -> Option<Chain> {
    let mut earlier = container
        .machine
        .trace
        .events
        .iter()
        .take(container.firewall.closed_after);
    let step = earlier.find_map(|event| match event {
        Event::Run(run)
            if run.phase == Phase::Hook(Hook::PostStart)
                && !run.as_root
                && !(run.name == "git" && run.has("config"))
                && (agents::is_program(&run.name) || starts_others(&run.name))
                || run.phase == Phase::Entrypoint
                    && agents::is_program(&run.name)
                    && !run.has("--version") =>
        {
            Some(run.span)
        }
        _ => None,
    });
    let step = step.or_else(|| {
        steering::by_user(container, &container.steering, |steer| {
            steer.recurs && !steer.as_root && steer.index < container.firewall.closed_after
        })
    })?;
    let summary = "a program that the user may control runs before the firewall, at every start";
    Some(
        Chain::new(summary)
            .link(step, "run here")
            .link(container.firewall.decided_at, "and only this closes it"),
    )
}
