//! What the user can make the firewall script do by running it again through a narrow sudo rule,
//! with an argument or a variable of their choice.

use std::collections::{BTreeMap, HashSet};

use super::replay;
use crate::analysis::trial::{self, STRANGER};
use crate::loader::Loader;
use crate::model::{Container, Firewall, Lever, Mode, SudoRule};

use crate::shell::sudoers;
use crate::source::{Span, Text};

/// Tried where the script mentions them.
const SWITCHES: &str = "permissive off disable disabled stop down open none reset flush bypass \
    --down --stop --open --off --disable --permissive --reset --flush true \
    false 1 0";
const MOST_VARIABLES: usize = 8;

pub fn levers(loader: &mut Loader, container: &Container, firewall: &Firewall) -> Vec<Lever> {
    if firewall.mode != Mode::Strict
        || container.root().is_some()
        || container.sudo.iter().any(SudoRule::allows_everything)
    {
        return Vec::new();
    }
    let mut levers = Vec::new();
    for opened in container.machine.trace.opened() {
        let is_input = firewall
            .inputs
            .iter()
            .any(|input| input.executed && input.span == opened.span);
        let rule = container
            .sudo
            .iter()
            .find(|rule| rule.program() == opened.path);
        let (true, Some(rule), Some(file)) = (is_input, rule, &opened.file) else {
            continue;
        };
        let code = file
            .text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let mentioned: HashSet<_> = code
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)))
            .flat_map(|word| [word, word.trim_start_matches('-')])
            .collect();
        let takes_arguments = rule.has_open_arguments()
            && ["$1", "${1", "$@", "$*"]
                .iter()
                .any(|use_| file.text.contains(use_));
        let mut inputs = Vec::from_iter(takes_arguments.then_some((None, rule.span)));
        let kept = sudoers::kept_variables(&container.machine.files, loader).into_iter();
        inputs.extend(
            kept.filter(|name| mentioned.contains(name.value.as_str()))
                .take(MOST_VARIABLES)
                .map(|name| (Some(name.value), name.span)),
        );
        for (variable, allowed_at) in inputs {
            let switches = SWITCHES
                .split_whitespace()
                .filter(|word| mentioned.contains(*word));
            let effect = [STRANGER].into_iter().chain(switches).find_map(|value| {
                let tried = rerun(loader, container, rule, variable.as_deref(), value);
                // A flush alone leaves the running firewall's DROP policy in place.
                let opens_at = tried.decided_at.filter(|span| {
                    tried.mode == Mode::Permissive && loader.sources.text(*span).contains("ACCEPT")
                });
                let admits = tried
                    .allowed
                    .iter()
                    .any(|allowed| allowed.host.value == STRANGER);
                (opens_at.is_some() || admits).then_some(opens_at)
            });
            levers.extend(effect.map(|opens_at| Lever {
                variable,
                allowed_at,
                opens_at,
            }));
        }
        break;
    }
    levers
}

/// A script that sudo allows, and that opens the firewall before it closes it again.
pub fn reopens(
    loader: &mut Loader,
    container: &Container,
    firewall: &Firewall,
) -> Option<(Span, Span)> {
    let mut scripts = container
        .machine
        .trace
        .opened()
        .filter(|opened| opened.followed && firewall.mode == Mode::Strict);
    let (rule, file) = scripts.find_map(|opened| {
        let rule = container
            .sudo
            .iter()
            .find(|rule| rule.program() == opened.path)?;
        let is_input = firewall
            .inputs
            .iter()
            .any(|input| input.span == opened.span);
        Some((rule, opened.file.as_ref().filter(|_| is_input)?))
    })?;
    let span = loader
        .aside(|loader| replay::reopening(loader, container))
        .0?;
    (span.file == file.span.file).then_some((rule.span, span))
}

fn rerun(
    loader: &mut Loader,
    container: &Container,
    rule: &SudoRule,
    variable: Option<&str>,
    value: &str,
) -> Firewall {
    let environment = variable.map(|name| (name.to_owned(), Text::new(value, rule.span)));
    let arguments = Vec::from_iter(variable.is_none().then_some(value));
    let trial = trial::run(
        loader,
        container,
        rule,
        &arguments,
        &BTreeMap::from_iter(environment),
    );
    loader
        .aside(|loader| replay::replay(loader, &trial, container))
        .0
}
