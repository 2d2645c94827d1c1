//! What a container's firewall lets out, from the commands that would set it up.

mod allowlist;
mod iptables;
pub mod lists;
mod nftables;
mod replay;
mod rerun;
mod traffic;
mod unused;

use crate::catalog::commands::{changes_firewall, names_firewall};
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Container, Content, Event, Firewall, Invocation, Mode, Opened, Phase, is_root};
use crate::source::{Saved, Span, Text};
use crate::{limits, paths};

pub fn analyse(loader: &mut Loader, container: &Container) -> Firewall {
    let mut firewall = replay::replay(loader, &container.machine, container);
    firewall.levers = rerun::levers(loader, container, &firewall);
    firewall.reopens = rerun::reopens(loader, container, &firewall);
    firewall.covers_ipv6 |= container.disables_ipv6;
    firewall.unrunnable = unrunnable_script(container, &firewall);
    firewall.barred = barred_from_root(container).filter(|_| firewall.mode == Mode::Strict);
    if firewall.mode != Mode::None {
        return firewall;
    }
    if container.base.is_none() || container.gaps.iter().any(|gap| gap.step == 2) {
        // What kept the container from being resolved is already listed.
        firewall.mode = Mode::NotAnalysed;
    } else if let Some(span) = unfollowed_firewall(container) {
        loader.gap(
            2,
            span,
            "this may set up a firewall, in a way that could not be followed",
        );
        firewall.mode = Mode::NotAnalysed;
        note_unread_calls(container, &mut firewall);
    } else if let Some(unused) = unused::analyse(loader, container) {
        firewall = Firewall {
            unrunnable: firewall.unrunnable,
            ..unused::without_dead_rules(loader, container, unused)
        };
    }
    // A script that is started in some unknown way has the same holes.
    if firewall.mode == Mode::NotAnalysed
        && let Some(likely) = loader.aside(|loader| unused::analyse(loader, container)).0
    {
        (firewall.allowed, firewall.openings) = (likely.allowed, likely.openings);
        firewall.likely_open = likely.likely_open;
    }
    firewall
}

/// When a firewall's script is run, and whether its failure counts, shows without its rules.
fn note_unread_calls(container: &Container, firewall: &mut Firewall) {
    let is_script = |word: &str| names_firewall(paths::name(word)) && word.ends_with(".sh");
    let calls = container.machine.trace.invocations().filter(|run| {
        let in_shell = run.name.ends_with("sh") && run.words().next().is_some_and(is_script);
        run.phase.is_live() && (is_script(&run.name) || in_shell)
    });
    for call in calls.take(limits::LAUNCHES) {
        firewall.unread_call.get_or_insert(call.span);
        firewall.shrugged = firewall.shrugged.or(call.shrugged);
        firewall.phases.push(call.phase);
    }
}

fn unfollowed_firewall(container: &Container) -> Option<Span> {
    let feature = container
        .features
        .iter()
        .find(|feature| names_firewall(&feature.id.value))
        .map(|feature| feature.id.span);
    let in_trace = container
        .machine
        .trace
        .events
        .iter()
        .find_map(|event| match event {
            Event::Open(opened)
                if opened.executed && !opened.followed && opened.phase.is_live() =>
            {
                let sets_rules = opened.file.as_ref().map_or(
                    container.net_admin().is_some() && !opened.name().contains("env"),
                    |file| file.text.contains("iptables") || file.text.contains("nft "),
                );
                (sets_rules || names_firewall(opened.name())).then_some(opened.span)
            }
            Event::Run(run)
                if run.phase == Phase::HOST
                    && (changes_firewall(&run.name)
                        || run.name == "docker" && run.words().any(names_firewall)) =>
            {
                Some(run.span)
            }
            _ => None,
        });
    // A line in a shell's start-up file, a service or a cron table may run the script.
    let in_files = container
        .machine
        .files
        .entries()
        .filter(|(path, _)| !path.starts_with("/etc/sudoers"))
        .find_map(|(_, content)| match content {
            Content::Written(chunks) => chunks
                .iter()
                .find(|chunk| chunk.text.contains("firewall.sh") && !chunk.text.contains("alias "))
                .map(|chunk| chunk.span),
            Content::Project(_) => None,
        });
    // An image from elsewhere may use the capability in its own entrypoint.
    let is_foreign = |base: &&Text| {
        !Reference::parse(&base.value).is_well_known()
            && container.entrypoint.is_none()
            && !container.is_dev()
    };
    let in_image = container
        .base
        .as_ref()
        .filter(is_foreign)
        .filter(|_| container.net_admin().is_some());
    feature
        .or(in_trace)
        .or(in_files)
        .or(in_image.map(|base| base.span))
}

fn barred_from_root(container: &Container) -> Option<Span> {
    let users = [container.container_user.as_ref()?, container.user()?];
    let has_root = users
        .iter()
        .any(|user| is_root(&user.value) || user.value.contains('$'))
        || !container.execs.is_empty()
        || !container.root_hooks.is_empty()
        || container.machine.keeps_net_admin.is_some();
    container.no_new_privileges_at().filter(|_| !has_root)
}

/// The first line of a firewall script that a shell cannot read as it is saved.
fn unrunnable_script(container: &Container, firewall: &Firewall) -> Option<Span> {
    let trace = &container.machine.trace;
    let converts = |run: &Invocation| {
        run.name == "dos2unix"
            || matches!(run.name.as_str(), "sed" | "tr" | "perl")
                && run.words().any(|word| word.contains("\\r"))
    };
    let is_input = |opened: &&Opened| {
        opened.followed
            && opened
                .file
                .as_ref()
                .is_some_and(|file| file.saved != Saved::Plain)
            && firewall
                .inputs
                .iter()
                .any(|input| input.span == opened.span)
    };
    let mut files = trace
        .opened()
        .filter(is_input)
        .filter_map(|opened| opened.file.as_ref());
    let file = files.find(|file| matches!(file.saved, Saved::CarriageReturns | Saved::Utf16))?;
    file.lines()
        .next()
        .map(|(_, span)| span)
        .filter(|_| !trace.invocations().any(converts))
}
