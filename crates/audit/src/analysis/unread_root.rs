//! What touches root's accounts, rules and programs in a way that is not understood. Each check
//! lists what is known to be harmless, and doubts the rest.

use super::root::ACCOUNT_FILES;
use crate::catalog::commands::{is_among, lets_group_write, starts_others};
use crate::model::{Chain, Container, Event, Invocation, Phase, SudoRule, TEMPORARY, is_root};
use crate::source::{Sources, Span};
use crate::{limits, paths};

pub fn find(
    container: &Container,
    unread_rule: Option<Span>,
    sources: &mut Sources,
) -> Option<Chain> {
    let at = |span: Span, summary: &str| {
        let span = Some(span).filter(|span| *span != Span::default());
        Chain::new(summary).link(span.unwrap_or(container.span), "not followed")
    };
    let by_switch = || {
        let rule = unread_rule.map(|span| {
            (
                span,
                "a sudo rule that may be the user's was not understood",
            )
        });
        rule.or_else(|| {
            account_change(container, sources).map(|span| {
                (
                    span,
                    "a change to accounts, or to who may act as root, was not followed",
                )
            })
        })
        .or_else(|| {
            let rule = container.sudo.iter().find(|rule| !is_contained(rule))?;
            Some((
                rule.span,
                "what the user can make of a command that sudo allows is not known",
            ))
        })
        .or_else(|| {
            shared_program(container)
                .map(|span| (span, "the user may be able to change a file that root uses"))
        })
    };
    let found = (!container.forbids_set_user_id()).then(by_switch).flatten();
    found
        .or_else(|| {
            users_code(container)
                .map(|span| (span, "root runs code from a place that the user may write"))
        })
        .or_else(|| {
            root_terminal(container).map(|span| {
                (
                    span,
                    "work may be done through `exec`, which starts as root here",
                )
            })
        })
        .map(|(span, summary)| at(span, summary))
}

fn as_root(container: &Container) -> impl Iterator<Item = &Invocation> {
    let runs = container.machine.trace.invocations();
    runs.filter(|run| run.as_root && run.phase != Phase::HOST)
}

fn account_change(container: &Container, sources: &mut Sources) -> Option<Span> {
    /// These only read the files, or what they do to them is followed.
    const UNDERSTOOD: &str = "tee cat cp mv install ln rm touch mkdir chmod chown visudo grep \
        egrep cut head tail ls stat truncate sh bash";
    let edits = |run: &&Invocation| {
        let mentions = |part: &str| run.words().any(|word| word.contains(part));
        let only_deletes = || {
            run.operands()
                .all(|word| word.text.starts_with("/etc/") || word.text.ends_with("/d"))
        };
        match run.name.as_str() {
            "setcap" => !run.has("-r") && !run.words().any(|word| word.starts_with("cap_net_")),
            "sed" if mentions("/etc/passwd") => mentions(":0"),
            "sed" if only_deletes() => false,
            name => {
                !is_among(name, UNDERSTOOD)
                    && ["/etc/sudoers", "/etc/pam.d/su", "/etc/doas"]
                        .into_iter()
                        .any(mentions)
            }
        }
    };
    as_root(container)
        .find(edits)
        .map(|run| run.span)
        .or_else(|| {
            let is_read = |path: &str| path == "/etc/passwd" || path.starts_with("/etc/doas");
            let lines = container.machine.files.lines(is_read, sources);
            let grants = |text: &str| {
                text.contains("nopass")
                    || text.split(':').nth(2) == Some("0") && !text.starts_with("root:x:")
            };
            lines
                .iter()
                .find(|line| grants(&line.text))
                .map(|line| line.span)
        })
}

/// Whether a command's fixed arguments leave its caller nothing to steer.
fn is_contained(rule: &SudoRule) -> bool {
    const SERVICES: &str = "apt apt-get apk service systemctl supervisorctl squid tinyproxy \
        dnsmasq nginx sshd ulogd ip";
    let name = paths::name(rule.program());
    let mut files = rule
        .command
        .split(' ')
        .skip(1)
        .filter(|word| word.starts_with('/'));
    match name {
        _ if rule.other_user.is_some() => true,
        "chown" | "chmod" => !files.any(|path| {
            ["/etc", "/usr/local/bin", "/usr/bin"]
                .iter()
                .any(|system| paths::overlap(path, system))
        }),
        // An editor or a pager starts a shell on request.
        _ if is_among(name, "vi vim nvim nano ed emacs less more man") => false,
        // A script that is named in full has been tried.
        _ => !starts_others(name) || is_among(name, SERVICES) || files.next().is_some(),
    }
}

/// A group, a list of access rights or the search path may open one of root's files to the user.
fn shared_program(container: &Container) -> Option<Span> {
    let (files, user) = (&container.machine.files, container.user_name());
    let is_roots = |run: &Invocation, path: &str| {
        let mut used = container
            .sudo
            .iter()
            .map(SudoRule::program)
            .chain(ACCOUNT_FILES.iter().copied());
        let path = paths::join(&run.folder, path);
        used.any(|file| paths::below(file, &path).is_some())
    };
    let opens_group = as_root(container).any(|run| {
        run.name == "chmod"
            && run
                .operands()
                .next()
                .is_some_and(|mode| lets_group_write(&mode.text))
    });
    let shares = |run: &&Invocation| {
        let owner = run.operands().next().map_or("", |owner| &owner.text);
        let is_unread = match run.name.as_str() {
            "setfacl" => true,
            "install" => run
                .option(&["-o", "--owner"])
                .is_some_and(|owner| !is_root(&owner.text)),
            "chgrp" | "chown" => opens_group && !owner.rsplit(':').next().is_some_and(is_root),
            _ => false,
        };
        is_unread && run.operands().any(|path| is_roots(run, &path.text))
    };
    // sudo searches these before the system's folders.
    let mut searched = ["/usr/local/sbin/any", "/usr/local/bin/any"]
        .into_iter()
        .filter(|_| !container.sudo.is_empty());
    let planted = searched.find_map(|path| files.writable_by(path, user));
    planted.or_else(|| as_root(container).find(shares).map(|run| run.span))
}

fn users_code(container: &Container) -> Option<Span> {
    /// These run what the current folder holds.
    const BUILDERS: &str = "npm npx yarn pnpm make just cargo bundle uv poetry";
    let is_mounted = |path: &str| {
        let mounts = container
            .mounts
            .iter()
            .filter(|mount| paths::below(path, &mount.target).is_some());
        mounts
            .max_by_key(|mount| mount.target.len())
            .is_some_and(|mount| !mount.read_only)
    };
    container
        .machine
        .trace
        .events
        .iter()
        .find_map(|event| match event {
            Event::Open(script) if script.executed && script.as_root && script.phase.is_live() => {
                let path = &script.path;
                let is_open = path.starts_with("/home/")
                    || path.starts_with("/tmp/") && !path.starts_with(TEMPORARY);
                (is_open && !script.followed || is_mounted(path)).then_some(script.span)
            }
            Event::Run(run)
                if run.as_root && run.phase.is_live() && is_among(&run.name, BUILDERS) =>
            {
                is_mounted(&run.folder).then_some(run.span)
            }
            _ => None,
        })
}

/// `exec` skips the entrypoint, and with it the change of user. A root shell beside an
/// unprivileged one is for repairs.
fn root_terminal(container: &Container) -> Option<Span> {
    let mut terminals = container
        .execs
        .iter()
        .filter(|exec| exec.interactive)
        .take(limits::MOUNTS);
    if container.is_dev() || terminals.clone().any(|exec| !exec.asks_for_root()) {
        return None;
    }
    let asked = terminals.find_map(|exec| exec.user.as_ref());
    asked.map(|user| user.span).or_else(|| {
        container
            .container_user
            .as_ref()
            .filter(|user| is_root(&user.value))?;
        container.idle_command()
    })
}
