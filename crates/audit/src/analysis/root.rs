//! The ways in which a container's user is root, or can become it.

use std::collections::BTreeMap;

use super::sudo::names_user;
use super::trial::{self, STRANGER};
use super::{planted, possible_root};
use crate::catalog::commands::{changes_firewall, is_inert, starts_others, writes_files};
use crate::catalog::{host_paths, secrets};
use crate::loader::Loader;
use crate::model::{
    Chain, Container, Content, Escalation, Invocation, Machine, Means, Origin, Phase, SudoRule,
    Value, Via,
};
use crate::paths;
use crate::shell::sudoers;
use crate::source::{Span, UNKNOWN};
use crate::syntax::words::is_listed;

/// Whoever writes one of these is root at the next `su` or `sudo`.
pub const ACCOUNT_FILES: &[&str] = &[
    "/etc/passwd",
    "/etc/shadow",
    "/etc/sudoers",
    "/etc/sudoers.d/any",
    "/etc/ld.so.preload",
];
/// With one of these, the caller chooses code that a program loads.
const LOADER_VARIABLES: &str = "LD_PRELOAD LD_LIBRARY_PATH BASH_ENV PYTHONPATH NODE_OPTIONS \
    PERL5LIB";

fn certain(means: Means, chain: Chain) -> Escalation {
    Escalation {
        means,
        certain: true,
        chain,
    }
}

/// Also notes on each sudo rule what its script does with the caller's arguments.
pub fn escalations(loader: &mut Loader, container: &mut Container) -> Vec<Escalation> {
    if let Some(span) = container.root() {
        return vec![certain(
            Means::User,
            Chain::new("it runs as root").link(span, "the user is root"),
        )];
    }
    let mut rules = std::mem::take(&mut container.sudo);
    let mut ways = Vec::new();
    for rule in &mut rules {
        ways.extend(by_sudo(loader, container, rule));
    }
    container.sudo = rules;
    ways.sort_by_key(|way| way.means != Means::SudoAll);
    if container.user().is_some() {
        ways.extend(
            by_files(loader, container)
                .into_iter()
                .map(|chain| certain(Means::Files, chain)),
        );
    }
    if container.is_workplace() && container.user().is_some() {
        ways.extend(planted::program_for_root(container, &loader.sources));
    }
    let socket = container
        .mounts
        .iter()
        .find(|mount| mount.host_path().is_some_and(host_paths::is_engine_socket));
    let own_engine = container
        .privileged
        .iter()
        .chain(&container.also_privileged)
        .find(|grant| grant.via != Via::Project);
    let engine = socket
        .map(|mount| mount.span)
        .or(own_engine.map(|grant| grant.span))
        .or_else(|| own_daemon(container));
    ways.extend(engine.map(|span| {
        certain(
            Means::Engine,
            Chain::new("a container engine starts anything as root")
                .link(span, "the user can reach this engine"),
        )
    }));
    ways.extend(possible_root::find(container, &mut loader.sources));
    ways
}

fn by_sudo(loader: &mut Loader, container: &Container, rule: &mut SudoRule) -> Option<Escalation> {
    if rule.allows_everything() {
        return Some(certain(
            Means::SudoAll,
            Chain::new("sudo allows any command without a password")
                .link(rule.span, "any command as root"),
        ));
    }
    if rule.other_user.is_some() {
        return None;
    }
    let (files, user, span) = (&container.machine.files, container.user_name(), rule.span);
    let program = rule.program().replace(UNKNOWN, "...");
    let because = |how: &str| {
        Chain::new(format!("sudo for `{program}` amounts to root: {how}"))
            .link(span, "sudo allows this")
    };
    let (name, is_open) = (paths::name(&program), rule.has_open_arguments());
    let is_script = matches!(
        files.get(rule.program(), &loader.sources),
        Some(Content::Written(_))
    ) || matches!(files.get(rule.program(), &loader.sources), Some(Content::Project(path)) if loader.sources.exists(&path));
    let fixed: Vec<_> = rule
        .command
        .split(' ')
        .skip(1)
        .filter(|word| *word != "\"\"")
        .map(str::to_owned)
        .collect();
    let kept = sudoers::kept_variables(files, loader)
        .into_iter()
        .find(|name| is_listed(name.value.as_str(), LOADER_VARIABLES));
    let writable_argument = || {
        fixed
            .iter()
            .filter(|word| word.starts_with('/'))
            .find_map(|word| {
                files
                    .writable_by(word, user)
                    .or(word.starts_with("/tmp/").then_some(span))
            })
    };
    let chain = if rule.setenv {
        because("`SETENV` lets the caller set `BASH_ENV` or `PATH` for it")
    } else if let Some(kept) = kept {
        because(&format!("the caller chooses its `{}`", kept.value))
            .link(kept.span, "sudo keeps this variable")
    } else if program.ends_with(['*', '/']) && !program.contains('.')
        || is_open && (starts_others(name) || writes_files(name))
    {
        because(if fixed.is_empty() {
            "it runs or writes whatever its arguments say"
        } else {
            "the wildcard matches any further arguments, and `..`"
        })
    } else if is_open
        && fixed.is_empty()
        && (name.starts_with("iptables") || name.starts_with("ip6tables"))
        && !name.contains('.')
        && !is_script
    {
        because("`--modprobe` names a program for it to run")
    } else if let Some(cause) = files.writable_by(rule.program(), user) {
        because("the user can rewrite it").link(cause, "this makes it writable")
    } else if writes_files(name)
        && fixed
            .iter()
            .any(|word| ACCOUNT_FILES.contains(&word.as_str()) || word.starts_with("/etc/sudoers"))
    {
        because("it writes an account file")
    } else if let Some(cause) = starts_others(name).then(writable_argument).flatten() {
        because("it runs a file that the user can write").link(cause, "this makes it writable")
    } else if is_script || !fixed.is_empty() && starts_others(name) {
        let (how, places) = try_script(loader, container, rule, &fixed)?;
        because(how).then(&places)
    } else if is_open && !is_inert(name) {
        let chain = Chain::new(format!(
            "sudo allows `{program}` with any arguments, and what it can do with them was not read"
        ));
        return Some(Escalation {
            means: Means::SudoCommand,
            certain: false,
            chain: chain.link(span, "sudo allows this"),
        });
    } else {
        return None;
    };
    Some(certain(Means::SudoCommand, chain))
}

fn is_strangers(value: &Value) -> bool {
    value.text.contains(STRANGER) || value.origins.iter().any(|origin| matches!(&**origin, Origin::Hosts(names) if names.iter().any(|name| name.value == STRANGER)))
}

/// Runs a rule's script as the caller could, and says how that gives root.
fn try_script(
    loader: &mut Loader,
    container: &Container,
    rule: &mut SudoRule,
    fixed: &[String],
) -> Option<(&'static str, Chain)> {
    let fixed: Vec<_> = fixed
        .iter()
        .map(|word| if word == "*" { STRANGER } else { word })
        .collect();
    let attempts = match fixed.is_empty() && rule.has_open_arguments() {
        true => vec![
            vec![STRANGER, STRANGER],
            vec!["add", STRANGER],
            vec!["allow", STRANGER],
        ],
        false => vec![fixed],
    };
    for arguments in attempts {
        let trial = trial::run(loader, container, rule, &arguments, &BTreeMap::new());
        let filters = |run: &&Invocation| {
            changes_firewall(&run.name) && run.arguments.iter().any(is_strangers)
        };
        let policy = trial
            .trace
            .invocations()
            .filter(|run| run.name == "iptables" && run.has("-P") && run.has("OUTPUT"));
        let opens = policy
            .fold(None, |opens, run| {
                Some(
                    opens
                        .unwrap_or(Some(run.span))
                        .filter(|_| run.has("ACCEPT")),
                )
            })
            .flatten();
        rule.loosens = rule
            .loosens
            .or(trial.trace.invocations().find(filters).map(|run| run.span))
            .or(opens);
        let written = trial.files.entries().filter(|(_, content)| matches!(content, Content::Written(chunks) if chunks.iter().any(is_strangers)));
        rule.writes.extend(written.map(|(path, _)| path.to_owned()));
        let obeys = |run: &&Invocation| {
            let is_tool = matches!(
                run.name.as_str(),
                "chown"
                    | "chmod"
                    | "cp"
                    | "mv"
                    | "tee"
                    | "ln"
                    | "install"
                    | "sh"
                    | "bash"
                    | "apt"
                    | "apt-get"
                    | "dpkg"
                    | "apk"
                    | "mount"
            );
            run.as_root && (run.name == STRANGER || is_tool && run.has(STRANGER))
        };
        if let Some(run) = trial.trace.invocations().find(obeys) {
            return Some((
                "it hands the caller's argument to a program that runs or writes it",
                Chain::default().link(run.span, "used here"),
            ));
        }
        if let Some(places) = runs_writable(container, &trial) {
            return Some(("it runs a file that the user can write", places));
        }
        // A script that takes no arguments does the same whatever they are.
        let takes_arguments = |text: &str| {
            ["$1", "${1", "$@", "$*"]
                .iter()
                .any(|use_| text.contains(use_))
        };
        if trial
            .trace
            .opened()
            .next()
            .and_then(|script| script.file.as_ref())
            .is_some_and(|file| !takes_arguments(&file.text))
        {
            break;
        }
    }
    None
}

fn runs_writable(container: &Container, machine: &Machine) -> Option<Chain> {
    let mut scripts = machine.trace.opened().filter(|opened| {
        opened.executed
            && opened.as_root
            && (opened.phase == Phase::Entrypoint
                || opened.phase.is_live() && container.sudo.is_empty() && !container.is_dev())
    });
    scripts.find_map(|script| {
        let cause = container
            .machine
            .files
            .writable_by(&script.path, container.user_name())?;
        Some(
            Chain::default()
                .link(script.span, format!("root runs `{}`", script.name()))
                .link(cause, "this makes it writable"),
        )
    })
}

fn by_files(loader: &mut Loader, container: &Container) -> Vec<Chain> {
    let (files, user) = (&container.machine.files, container.user_name());
    let mut chains = Vec::new();
    if let Some(places) =
        runs_writable(container, &container.machine).filter(|_| container.is_workplace())
    {
        chains.push(
            Chain::new("at every start, root runs a file that the user can write").then(&places),
        );
    }
    if container.forbids_set_user_id() {
        return chains;
    }
    chains.extend(
        planted::link_for_root(container)
            .filter(|_| container.is_workplace() && !container.has_read_only_root),
    );
    let account_file = ACCOUNT_FILES
        .iter()
        .filter(|_| !container.has_read_only_root)
        .find_map(|path| Some((path, files.writable_by(path, user)?)));
    chains.extend(account_file.map(|(path, span)| {
        Chain::new(format!(
            "the user can write `{}`",
            path.trim_end_matches("/any")
        ))
        .link(span, "this makes it writable")
    }));
    let doas = files.lines(|path| path.starts_with("/etc/doas"), &mut loader.sources);
    let permits = doas.iter().find(|line| {
        line.text.starts_with("permit")
            && line.text.contains("nopass")
            && !line.text.contains(" cmd ")
    });
    chains.extend(permits.map(|line| {
        Chain::new("doas allows any command without a password")
            .link(line.span, "any command as root")
    }));
    let is_own_rule = |line: &Value| {
        line.text.split_whitespace().next() == Some(user)
            && line.text.ends_with("ALL")
            && !line.text.contains("NOPASSWD")
    };
    let is_admin = ["%sudo", "%wheel"]
        .iter()
        .any(|group| names_user(group, container))
        || sudoers::lines(files, loader).iter().any(is_own_rule);
    let opens_root = |account: &str| account == "root" || account == user && is_admin;
    for run in container
        .machine
        .trace
        .invocations()
        .filter(|run| run.phase != Phase::HOST)
    {
        chains.extend(
            possible_root::set_user_id(run)
                .find(|program| obeys(program))
                .map(|program| {
                    Chain::new(format!(
                        "`{program}` is set-user-ID, and runs or writes what it is told"
                    ))
                    .link(run.span, "set here")
                }),
        );
        chains.extend(
            as_good_as_root(run, user).map(|how| Chain::new(how).link(run.span, "set here")),
        );
        let is_known = |chunk: &&Value| {
            let mut pairs = chunk
                .text
                .lines()
                .filter_map(|line| line.trim().split_once(':'));
            pairs.any(|(account, password)| opens_root(account) && secrets::is_literal(password))
        };
        let password = match run.name.as_str() {
            "chpasswd" => run.input.iter().find(is_known).map(|chunk| chunk.span),
            "passwd" if (run.has("-d") || run.has("--delete")) && run.words().any(opens_root) => {
                Some(run.span)
            }
            _ => None,
        };
        chains.extend(password.map(|span| {
            Chain::new("the password that gives root is empty, or is written in the project")
                .link(span, "set here")
        }));
    }
    chains
}

fn as_good_as_root(run: &Invocation, user: &str) -> Option<&'static str> {
    let is_powerful = |word: &str| {
        ["cap_setuid", "cap_dac_override", "cap_chown", "cap_fowner"]
            .iter()
            .any(|name| word.contains(name))
    };

    match run.name.as_str() {
        "useradd" | "usermod"
            if run.has(user)
                && run
                    .option(&["-u", "-ou", "--uid"])
                    .is_some_and(|id| id.text == "0") =>
        {
            Some("the user has root's uid")
        }
        "setcap" if run.words().any(is_powerful) && run.words().map(paths::name).any(obeys) => {
            Some("a program that runs or writes what it is told has a capability of root's")
        }
        _ => None,
    }
}

fn obeys(program: &str) -> bool {
    (starts_others(program) || writes_files(program) || program == "su-exec")
        && !matches!(program, "sudo" | "su" | "passwd" | "mount")
}

/// The user's own group opens the socket of an engine that runs as root.
fn own_daemon(container: &Container) -> Option<Span> {
    let mut runs = container.machine.trace.invocations();
    let daemon = runs.find(|run| run.name == "dockerd" && run.as_root && run.phase.is_live())?;
    names_user("%docker", container).then_some(daemon.span)
}
