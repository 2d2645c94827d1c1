//! A firewall script that a default start does not apply. Its holes are worth knowing before
//! someone switches it on.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::replay;
use crate::catalog::commands::names_firewall;
use crate::limits;
use crate::loader::Loader;
use crate::model::Hook;
use crate::model::{Container, Content, Firewall, Machine, Mode, Phase, Program, Switch};
use crate::paths;
use crate::shell::interpreter::Context;
use crate::source::{File, Span, Text};

/// What such a script's switch is set to, to turn it on.
const ON: &[&str] = &["true", "1", "strict"];

pub fn analyse(loader: &mut Loader, container: &Container) -> Option<Firewall> {
    let (script, was_run) = script(loader, container)?;
    let span = script.lines().next()?.1;
    let mut environment = container.environment(true);
    let variable = switch_in(&script);
    let as_user = call_without_root(container, &script);
    let mut tried =
        (!was_run || as_user.is_some()).then(|| try_with(loader, container, &script, &environment));
    let unprivileged =
        as_user.filter(|_| tried.as_ref().is_some_and(|tried| tried.mode != Mode::None));
    let mut switch = (!was_run)
        .then(|| skipped_call(container, paths::name(&script.path)))
        .flatten();
    if let Some(name) =
        variable.filter(|_| tried.as_ref().is_none_or(|tried| tried.mode == Mode::None))
    {
        let set_at = environment.get(&name.value).map(|value| value.span);
        tried = ON.iter().find_map(|value| {
            environment.insert(name.value.clone(), Text::new(*value, name.span));
            Some(try_with(loader, container, &script, &environment))
                .filter(|tried| tried.mode == Mode::Strict)
        });
        switch = switch.or(Some(Switch {
            span: name.span,
            set_at,
            is_unchecked: false,
        }));
    }
    let tried = tried.filter(|tried| tried.mode != Mode::None)?;
    Some(Firewall {
        unused_script: Some(span),
        switch,
        unprivileged,
        covers_ipv6: tried.covers_ipv6 || container.disables_ipv6,
        decided_at: tried.decided_at.filter(|_| tried.mode == Mode::Strict),
        likely_open: tried.decided_at.filter(|_| tried.mode == Mode::Permissive),
        allowed: tried.allowed,
        openings: tried.openings,
        failures: tried.failures,
        ..Firewall::default()
    })
}

/// The holes of a script that nothing can switch on say nothing about the container.
pub fn without_dead_rules(loader: &Loader, container: &Container, firewall: Firewall) -> Firewall {
    let Some(span) = firewall.unused_script else {
        return firewall;
    };
    let script = loader.sources.path(span);
    let is_copied = container.machine.files.entries().any(|(_, content)| {
        matches!(content, Content::Project(path) if paths::below(script, path).is_some())
    });
    let mut opened = container.machine.trace.opened();
    let is_called =
        opened.any(|opened| opened.file.as_ref().is_some_and(|file| file.path == script));
    if is_copied
        || is_called
        || firewall
            .switch
            .is_some_and(|switch| switch.span.file != span.file)
    {
        return firewall;
    }
    Firewall {
        unused_script: Some(span),
        is_dead: true,
        ..Firewall::default()
    }
}

/// Where a start runs the script, if it never does so as root.
fn call_without_root(container: &Container, script: &File) -> Option<Span> {
    let mut calls = container.machine.trace.opened().filter(|opened| {
        opened.phase.is_live()
            && opened.executed
            && opened
                .file
                .as_ref()
                .is_some_and(|file| file.path == script.path)
    });
    let first = calls.next().filter(|call| !call.as_root)?;
    calls.all(|call| !call.as_root).then_some(first.span)
}

fn try_with(
    loader: &mut Loader,
    container: &Container,
    script: &File,
    environment: &BTreeMap<String, Text>,
) -> Firewall {
    loader.spend(container.machine.files.size());
    let mut trial = Machine {
        files: container.machine.files.clone(),
        ..Machine::default()
    };
    trial
        .files
        .put("/firewall.sh", Content::Project(script.path.clone()));
    // An entrypoint that fails stops its container. An image without one leaves the script to a
    // hook, whose failure does not.
    let phase = match container.is_image_only && container.entrypoint.is_none() {
        true => Phase::Hook(Hook::PostStart),
        false => Phase::Entrypoint,
    };
    let context = Context {
        phase,
        user: "root",
        folder: &container.workspace_folder,
        environment,
    };
    let span = script.lines().next().map_or(script.span, |(_, span)| span);
    trial.run(
        loader,
        &Program::Exec(vec![Text::new("/firewall.sh", span)]),
        &context,
    );
    replay::replay(loader, &trial, container)
}

/// A script that sets rules, beside the configuration or copied into the image, and whether it is
/// run and ends before it sets any.
fn script(loader: &mut Loader, container: &Container) -> Option<(Rc<File>, bool)> {
    let copied = container
        .machine
        .files
        .entries()
        .filter_map(|(_, content)| match content {
            Content::Project(path) if names_firewall(paths::name(path)) => Some(path),
            _ => None,
        });
    let was_run = |path: &str| {
        container.machine.trace.opened().any(|opened| {
            opened.phase.is_live()
                && opened.executed
                && opened.file.as_ref().is_some_and(|file| file.path == path)
        })
    };
    let scripts = copied
        .chain(&container.machine.stand_ins)
        .take(limits::LAUNCHES)
        .filter_map(|path| {
            let file = loader.sources.read(path, limits::FILE_BYTES).ok()?;
            (file.text.contains("iptables") || file.text.contains("nft "))
                .then(|| (file, was_run(path)))
        });
    scripts.min_by_key(|(_, was_run)| *was_run)
}

/// The first variable that a script reads and that is named like a switch for it.
fn switch_in(script: &File) -> Option<Text> {
    script
        .lines()
        .filter(|(line, _)| !line.trim_start().starts_with('#'))
        .find_map(|(line, span)| {
            let mut names = line.split('$').skip(1).filter_map(|rest| {
                rest.trim_start_matches('{')
                    .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .next()
            });
            let is_switch = |name: &&str| {
                let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
                has(&["FIREWALL", "EGRESS"])
                    && !has(&["DISABLE", "SKIP", "NO_", "FILE", "DIR", "LOG", "DOMAIN"])
            };
            names.find(is_switch).map(|name| Text::new(name, span))
        })
}

/// The line of a start-up script that would run the firewall's.
fn skipped_call(container: &Container, name: &str) -> Option<Switch> {
    let scripts = container
        .machine
        .trace
        .opened()
        .filter(|opened| opened.followed && opened.phase.is_live());
    scripts
        .take(limits::LAUNCHES)
        .filter_map(|opened| opened.file.as_ref())
        .find_map(|file| {
            let is_call = |(line, _): &(&str, Span)| {
                line.contains(name)
                    && !["#", "echo", "log"]
                        .iter()
                        .any(|start| line.trim_start().starts_with(start))
                    && !line.contains(" -x ")
                    && !line.contains(" -f ")
            };
            let (line, span) = file.lines().find(is_call)?;
            let is_alone = !line.contains(['|', '&', ';']) && !line.trim_start().starts_with("if ");
            let stops = ["set -e", "errexit", "$?", "sh -e"]
                .iter()
                .any(|sign| file.text.contains(sign));
            Some(Switch {
                span,
                set_at: None,
                is_unchecked: is_alone && !stops,
            })
        })
}
