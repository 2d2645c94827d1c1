//! What the user can make the firewall script do by running it again through a narrow sudo rule,
//! with an argument or a variable of their choice.

use std::collections::{BTreeMap, HashSet};

use super::replay;
use crate::loader::Loader;
use crate::model::{Container, Firewall, Lever, Machine, Mode, Phase, Program, SudoRule};
use crate::shell::interpreter::Context;
use crate::shell::sudoers;
use crate::source::Text;

/// Tried first. It matches no mode that a script knows, and is recognised on an allowlist.
const STRANGER: &str = "chosen-by-the-caller.example";
/// Tried where the script mentions them.
const SWITCHES: &[&str] = &[
    "permissive",
    "off",
    "disable",
    "disabled",
    "stop",
    "down",
    "open",
    "none",
    "reset",
    "flush",
    "--off",
    "--disable",
    "--permissive",
    "--reset",
    "--flush",
    "true",
    "false",
    "1",
    "0",
];
const MOST_VARIABLES: usize = 8;

pub fn levers(loader: &mut Loader, container: &Container, firewall: &Firewall) -> Vec<Lever> {
    if firewall.mode != Mode::Strict || container.way_to_root().is_some() {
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
            let switches = SWITCHES.iter().filter(|word| mentioned.contains(**word));
            let effect = [&STRANGER].into_iter().chain(switches).find_map(|value| {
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

fn rerun(
    loader: &mut Loader,
    container: &Container,
    rule: &SudoRule,
    variable: Option<&str>,
    value: &str,
) -> Firewall {
    let value = Text::new(value, rule.span);
    let mut words = vec![Text::new(rule.program(), rule.span)];
    let mut environment = BTreeMap::new();
    match variable {
        Some(name) => drop(environment.insert(name.to_owned(), value)),
        None => words.push(value),
    }
    let context = Context {
        phase: Phase::Entrypoint,
        user: "root",
        folder: &container.workspace_folder,
        environment: &environment,
    };
    loader.spend(container.machine.files.size());
    let mut trial = Machine {
        files: container.machine.files.clone(),
        ..Machine::default()
    };
    // What a run that is only imagined cannot follow is no gap in the audit.
    let gaps = std::mem::take(&mut loader.gaps);
    trial.run(loader, &Program::Exec(words), &context);
    let tried = replay::replay(loader, &trial, container);
    loader.gaps = gaps;
    tried
}
