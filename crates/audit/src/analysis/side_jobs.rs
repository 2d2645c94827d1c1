//! What root runs beside the start: scripts that sudo allows, health checks, supervised programs
//! and servers. The user may be able to steer any of them.

use std::collections::BTreeMap;

use super::steering;
use super::trial::{self, STRANGER};
use crate::catalog::commands::is_among;
use crate::loader::Loader;
use crate::model::{Chain, Container, Invocation, Machine, Program, is_root};
use crate::source::{Sources, Span, Text};
use crate::syntax::code::Code;
use crate::{limits, paths};

pub fn find(loader: &mut Loader, container: &Container) -> Option<Chain> {
    if !container.is_workplace() || !container.escalations.is_empty() {
        return None;
    }
    let steered = sudo_script(loader, container)
        .or_else(|| checking_script(loader, container))
        .or_else(|| supervised(container, &mut loader.sources));
    let (span, summary) = steered
        .map(|span| (span, "root runs code that the user may be able to write"))
        .or_else(|| Some((server(container)?, "a server of root's may admit the user")))?;
    Some(Chain::new(summary).link(span, "not followed"))
}

fn steered(
    loader: &Loader,
    container: &Container,
    trial: &Machine,
    except: Option<Span>,
) -> Option<Span> {
    let steers = steering::find(container, trial, &loader.sources);
    let is_in = |line: Span, part: Span| {
        line.file == part.file && (line.start..=line.end).contains(&part.start)
    };
    steering::by_user(container, &steers, |steer| {
        steer.as_root && !except.is_some_and(|line| is_in(line, steer.span))
    })
}

/// The caller of sudo chooses the folder that its command starts in.
fn sudo_script(loader: &mut Loader, container: &Container) -> Option<Span> {
    let folder = format!("/home/{STRANGER}/folder");
    let mut rules = container.sudo.iter();
    rules.find_map(|rule| {
        let words = || rule.command.split(' ');
        if rule.other_user.is_some() || loader.exhausted() {
            return None;
        }
        let program = Program::Exec(words().map(|word| Text::new(word, rule.span)).collect());
        let trial = trial::as_root(loader, container, &program, &folder, &BTreeMap::new());
        steered(loader, container, &trial, None)
    })
}

/// A check's own line is judged by its words. This follows it into the scripts that it calls.
fn checking_script(loader: &mut Loader, container: &Container) -> Option<Span> {
    let user = container.container_user.as_ref();
    let is_roots = user.is_none_or(|user| is_root(&user.value));
    let check = container.health_check.iter().filter(|_| is_roots);
    let mut lines = check.chain(&container.root_hooks).take(limits::LAUNCHES);
    lines.find_map(|line| {
        let command = line.value.rsplit("CMD").next()?;
        let command = Text::new(command.trim_start_matches("-SHELL"), line.span);
        let program = Program::Shell(Code::decoded(&command, &loader.sources));
        let folder = paths::join("/", &container.working_folder);
        let environment = container.environment(false);
        let trial = trial::as_root(loader, container, &program, &folder, &environment);
        steered(loader, container, &trial, Some(line.span))
    })
}

fn live(container: &Container) -> impl Iterator<Item = &Invocation> {
    let runs = container.machine.trace.invocations();
    runs.filter(|run| run.as_root && run.phase.is_live())
}

/// A line in the settings of root's supervisor that names a path of the user's.
fn supervised(container: &Container, sources: &mut Sources) -> Option<Span> {
    const SUPERVISORS: &str = "supervisord runsvdir s6-svscan init monit";
    let supervisor = live(container).find(|run| is_among(&run.name, SUPERVISORS))?;
    let is_setting = |path: &str| {
        let mut parts = path.split(['/', '.', '-']);
        supervisor
            .words()
            .take(limits::NESTING)
            .any(|word| word == path)
            || parts.any(|part| is_among(part, "supervisor supervisord service services sv s cont"))
    };
    let lines = container.machine.files.lines(is_setting, sources);
    let names_users = |line: &str| {
        let words = line.split([' ', '=', '"', '\'', ';']).take(limits::NESTING);
        let mut named = words.filter(|word| word.starts_with('/'));
        named.any(|path| steering::is_users(container, path))
    };
    // Settings that were not found, or are past the limit, may say anything.
    if lines.is_empty() || lines.len() > limits::SUPERVISOR_LINES {
        return Some(supervisor.span);
    }
    Some(lines.iter().find(|line| names_users(&line.text))?.span)
}

/// One that runs a program for each client, or an SSH server with a key that was made here.
fn server(container: &Container) -> Option<Span> {
    let runs = || container.machine.trace.invocations();
    let has_key = runs().any(|run| run.name == "ssh-keygen" && !run.has("-A"))
        && (runs().any(|run| run.words().any(|word| word.starts_with("/root/.ssh")))
            || container
                .machine
                .files
                .entries()
                .any(|(path, _)| path.starts_with("/root/.ssh")));
    let serves = |run: &&Invocation| match run.name.as_str() {
        "socat" => run.words().any(|word| {
            let kind = word.split(':').next().unwrap_or(word);
            is_among(&kind.to_lowercase(), "exec system shell")
        }),
        "nc" | "ncat" => run.option(&["-e", "-c", "--exec", "--sh-exec"]).is_some(),
        "sshd" => has_key,
        _ => false,
    };
    live(container).find(serves).map(|run| run.span)
}
