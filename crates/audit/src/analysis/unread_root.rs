//! What touches root's accounts, rules and programs in a way that is not understood. Each check
//! lists what is known to be harmless, and doubts the rest.

use super::root::ACCOUNT_FILES;
use super::steering::{self, BUILDERS, is_mounted, is_open};
use crate::catalog::agents;
use crate::catalog::commands::{
    changes_firewall, is_among, is_inert, lets_anyone_write, lets_group_write,
};
use crate::model::{
    Chain, Container, Event, FileSystem, Invocation, Phase, SudoRule, Value, is_root,
};
use crate::source::{Sources, Span, UNKNOWN};
use crate::syntax::words::contains_any;
use crate::{limits, paths};

pub fn find(
    container: &Container,
    unread_rule: Option<Span>,
    sources: &mut Sources,
) -> Option<Chain> {
    let files = &container.machine.files;
    let rule = container
        .sudo
        .iter()
        .find(|rule| !is_contained(rule, files, sources));
    let by_switch = [
        (unread_rule, "a sudo rule was not understood"),
        (
            account_change(container, sources),
            "a change to who is root was not followed",
        ),
        (
            rule.map(|rule| rule.span),
            "what a command that sudo allows can do is not known",
        ),
        (
            contested_rule(container),
            "which sudo rules are left depends on a condition",
        ),
        (
            downloaded_setup(container),
            "a downloaded script may give the user sudo",
        ),
        (
            shared_program(container),
            "the user may be able to change a file of root's",
        ),
    ];
    let by_start = [
        (
            container.machine.keeps_capability,
            "the user keeps a capability of root's",
        ),
        (
            users_code(container),
            "root runs code that the user may be able to write",
        ),
        (
            engine_commands(container),
            "the engine may run the user's code as root",
        ),
        (
            shared_folder(container),
            "the user may be able to change a file of root's",
        ),
        (
            owner_as_user(container),
            "the user's uid is a folder's, which may be root's",
        ),
        (
            agent_as_root(container),
            "an agent or a shell may be started as root",
        ),
        (
            root_terminal(container),
            "work may be done through `exec`, as root",
        ),
    ];
    let may_switch = !container.forbids_set_user_id();
    let mut doubts = by_switch.into_iter().filter(|_| may_switch).chain(by_start);
    let (span, summary) = doubts.find_map(|(span, summary)| Some((span?, summary)))?;
    // A file that the project lacks has no place of its own.
    let span = Some(span).filter(|span| *span != Span::default());
    Some(Chain::new(summary).link(span.unwrap_or(container.span), "not followed"))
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
            "ln" => {
                run.operands()
                    .next()
                    .is_some_and(|from| is_mounted(container, &from.text))
                    && container.sudo.iter().any(|rule| run.has(rule.program()))
            }
            "dpkg-statoverride" => run.has("--add"),
            "chpasswd" => run
                .input
                .iter()
                .any(|line| line.text.starts_with(UNKNOWN) || line.text.contains("root:")),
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
    if let Some(run) = as_root(container).find(edits) {
        return Some(run.span);
    }
    let is_read = |path: &str| {
        path == "/etc/passwd" || path.starts_with("/etc/doas") || path.starts_with("/etc/pam.d/")
    };
    let lines = container.machine.files.lines(is_read, sources);
    let grants = |text: &str| {
        text.contains("nopass")
            || text.contains("sufficient")
            || text.split(':').nth(2) == Some("0") && !text.starts_with("root:x:")
    };
    Some(lines.iter().find(|line| grants(&line.text))?.span)
}

/// A folder from the host has the uid of the host's user, but a new volume may have root's.
fn owner_as_user(container: &Container) -> Option<Span> {
    let asks = |run: &&Invocation| {
        let path = run.arguments.last().map_or("", |word| &word.text);
        let mount = container.mount_at(&paths::join(&run.folder, path));
        run.words().any(|word| word.contains("%u"))
            && mount.is_none_or(|mount| mount.volume().is_some())
    };
    container
        .remote_user
        .as_ref()
        .filter(|user| user.value == "1000")?;
    let mut runs = as_root(container).filter(|run| run.name == "stat" && run.phase.is_live());
    runs.find(asks).map(|run| run.span)
}

fn contested_rule(container: &Container) -> Option<Span> {
    let mut contested = container.machine.contested.iter();
    contested.find_map(|(path, span)| path.starts_with("/etc/sudoers").then_some(*span))
}

/// Most downloaded scripts install a tool. One that sets accounts up is told the user's name, or is
/// named for that job.
fn downloaded_setup(container: &Container) -> Option<Span> {
    let sets_up = |run: &&Invocation| {
        run.remote_code.as_ref().is_some_and(|code| {
            let name = paths::name(&code.url.value);
            let mut words = name.split(['-', '_', '.']);
            is_among(&run.name, "sh bash") && run.has(container.user_name())
                || words.any(|word| is_among(word, "sudo sudoers user users common provision"))
        })
    };
    as_root(container).find(sets_up).map(|run| run.span)
}

/// What the engine itself runs as root. A health check gets the entrypoint's first user.
fn engine_commands(container: &Container) -> Option<Span> {
    const PROBES: &str = "test [ [[ curl wget nc cat ls stat grep pgrep pidof find chown mkdir";
    let is_roots = container
        .container_user
        .as_ref()
        .is_none_or(|user| is_root(&user.value));
    let check = container.health_check.iter().filter(|_| is_roots);
    let folder = paths::join("/", &container.working_folder);
    let is_users = |word: &str| {
        let path = paths::join(&folder, word);
        let names_file =
            is_among(word, BUILDERS) || word.contains(['/', '.']) && !word.contains(':');
        names_file
            && (is_open(&path)
                || is_mounted(container, &path)
                || container
                    .machine
                    .files
                    .maybe_writable_by(&path, container.user_name())
                    .is_some())
    };
    let runs_users = |command: &str| {
        let mut words = command
            .split([' ', '"', '\'', ','])
            .filter(|word| !word.is_empty())
            .skip_while(|word| is_among(word, "CMD CMD-SHELL sh bash -c"))
            .take(limits::NESTING)
            .peekable();
        words
            .peek()
            .is_some_and(|program| !is_among(program, PROBES))
            && words.any(is_users)
    };
    let mut lines = check.chain(&container.root_hooks).take(limits::LAUNCHES);
    let line = lines.find(|line| {
        line.value
            .split([';', '&', '|'])
            .take(limits::NESTING)
            .any(runs_users)
    })?;
    Some(line.span)
}

/// Whether a command leaves its caller nothing to steer.
fn is_contained(rule: &SudoRule, files: &FileSystem, sources: &Sources) -> bool {
    const SERVICES: &str = "apt apt-get apk service systemctl supervisorctl squid tinyproxy \
        dnsmasq nginx sshd ulogd ip sysctl";
    const SYSTEM: &str = "/usr/local/bin /usr/local/sbin /usr/bin /usr/sbin /bin /lib /root";
    let name = paths::name(rule.program());
    let mut named = rule.command.split(' ').filter(|word| word.starts_with('/'));
    let is_held = |path: &str| files.holds(path, sources);
    let is_roots = |path: &str| {
        let mut system = SYSTEM.split(' ').chain(ACCOUNT_FILES.iter().copied());
        // Many programs take commands from their settings. Names, times and lists hold none.
        let is_data = is_among(
            paths::name(path),
            "hosts resolv.conf hostname timezone localtime",
        ) || contains_any(path, "allow domain list .txt");
        path.starts_with("/etc/") && !is_data
            || path.starts_with("/etc/cron")
            || system.any(|system| paths::overlap(path, system))
    };
    match name {
        _ if rule.other_user.is_some() || is_inert(name) || changes_firewall(name) => true,
        "chown" | "chmod" | "tee" | "cp" | "cat" => !named.skip(1).any(is_roots),
        // A script that the project holds has been tried.
        "sh" | "bash" => named.nth(1).is_some_and(is_held),
        _ => is_among(name, SERVICES) || is_held(rule.program()),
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
        let path = paths::join(&run.folder, path.trim_end_matches(FileSystem::SOME_FILES));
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
        let is_computed = run
            .arguments
            .last()
            .is_some_and(|path| path.text.chars().eq([UNKNOWN]));
        let is_unread = match run.name.as_str() {
            "setfacl" => true,
            "install" => run
                .option(&["-o", "--owner"])
                .is_some_and(|owner| !is_root(&owner.text)),
            "chgrp" => opens_group && !is_root(owner),
            // The owner and mode of a known path are followed, but not its group.
            "chown" => {
                let is_other = |name: &str| !name.is_empty() && !is_root(name);
                (is_computed && owner.split(':').any(is_other))
                    || (opens_group && !owner.rsplit(':').next().is_some_and(is_root))
            }
            "chmod" => is_computed && lets_anyone_write(owner),
            _ => false,
        };
        is_unread && (is_computed || run.operands().skip(1).any(|path| is_roots(run, &path.text)))
    };
    // sudo and a root entrypoint search these before the system's folders.
    let searches = !container.sudo.is_empty() || as_root(container).any(|run| run.phase.is_live());
    let searched = ["/usr/local/sbin/any", "/usr/local/bin/any"]
        .into_iter()
        .filter(|_| searches);
    // Set-user-ID programs rely on these.
    const RELIED_ON: &str = "/etc/group /etc/pam.d/any /etc/ld.so.conf /etc/ld.so.cache /usr/bin/any \
        /usr/sbin/any /usr/lib/x86_64-linux-gnu/any /usr/lib/aarch64-linux-gnu/any";
    let mut searched = searched.chain(RELIED_ON.split_whitespace());
    let planted = searched.find_map(|path| files.writable_by(path, user));
    planted.or_else(|| as_root(container).find(shares).map(|run| run.span))
}

/// A folder in which the user is given files that are not known, and that holds some of root's.
fn shared_folder(container: &Container) -> Option<Span> {
    const SYSTEM: &str = "/etc /bin /sbin /lib /usr/bin /usr/sbin /usr/lib";
    const SEARCHED: &str = "/usr/local/bin /usr/local/sbin /root /var/spool/cron";
    let machine = &container.machine;
    let mut folders = machine
        .files
        .partly_writable_by(container.user_name())
        .peekable();
    folders.peek()?;
    let live = || as_root(container).filter(|run| run.phase.is_live());
    let root_acts =
        !container.sudo.is_empty() || !container.execs.is_empty() || live().next().is_some();
    let environment = container.environment(false);
    let search_path = environment.get("PATH").map_or("", |path| &path.value);
    let searched = SEARCHED
        .split(' ')
        .chain(search_path.split(':'))
        .filter(|_| root_acts);
    let system = SYSTEM
        .split(' ')
        .filter(|_| root_acts || !container.forbids_set_user_id());
    let opened = machine
        .trace
        .opened()
        .filter(|file| file.as_root && file.phase.is_live());
    let named = live()
        .filter(|run| !is_inert(&run.name) && !is_among(&run.name, "find chown chgrp chmod"))
        .flat_map(|run| run.words().chain([run.program.as_str()]));
    let used: Vec<_> = system
        .chain(searched)
        .chain(
            container
                .sudo
                .iter()
                .flat_map(|rule| rule.command.split(' ')),
        )
        .chain(opened.map(|file| file.path.as_str()))
        .chain(named)
        .filter(|path| path.starts_with('/') && path.len() > 1)
        .collect();
    // A folder past the limit is doubted without a look.
    let (_, (_, span)) = folders.enumerate().find(|(index, (folder, _))| {
        *index >= limits::GLOB_MATCHES || used.iter().any(|path| paths::overlap(path, folder))
    })?;
    Some(span)
}

fn users_code(container: &Container) -> Option<Span> {
    // A file that was not read may be the user's, wherever it seems to be.
    let evaluates = |run: &&Invocation| {
        run.phase.is_live()
            && run.name == "eval"
            && run.arguments.iter().any(Value::is_from_unread_file)
    };
    steering::by_user(container, &container.steering, |steer| steer.as_root)
        .or_else(|| as_root(container).find(evaluates).map(|run| run.span))
}

/// An agent or a terminal's shell that root starts before the entrypoint is sure to have changed user for good.
fn agent_as_root(container: &Container) -> Option<Span> {
    let mut forks = 0_usize;
    for event in &container.machine.trace.events {
        match event {
            Event::Fork(_) => forks += 1,
            Event::Join => forks = forks.saturating_sub(1),
            Event::SwitchUser {
                replaces: true,
                user,
                ..
            } if forks == 0 && !is_root(&user.value) => break,
            Event::Run(run)
                if run.as_root
                    && run.phase == Phase::Entrypoint
                    && (agents::is_program(&run.name)
                        || is_among(&run.name, "sh bash zsh")
                            && run.operands().next().is_none()
                            && !run.has("--version")
                            && run.input.is_empty()) =>
            {
                return Some(run.span);
            }
            _ => {}
        }
    }
    None
}

/// `exec` skips the entrypoint, and with it the change of user. A root shell beside an
/// unprivileged one is for repairs.
fn root_terminal(container: &Container) -> Option<Span> {
    let mut terminals = container.execs.iter().filter(|exec| exec.interactive);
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
