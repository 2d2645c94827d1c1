//! Runs a command of root's on paper, such as one that sudo allows with input of the caller's choice.

use std::collections::BTreeMap;

use crate::loader::Loader;
use crate::model::{Container, Machine, Phase, Program, SudoRule};
use crate::shell::interpreter::Context;
use crate::source::Text;

/// Matches no mode that a script knows, and is recognised wherever it ends up.
pub const STRANGER: &str = "chosen-by-the-caller.example";

pub fn run(
    loader: &mut Loader,
    container: &Container,
    rule: &SudoRule,
    arguments: &[&str],
    environment: &BTreeMap<String, Text>,
) -> Machine {
    let words = [rule.program()]
        .into_iter()
        .chain(arguments.iter().copied());
    let program = Program::Exec(words.map(|word| Text::new(word, rule.span)).collect());
    as_root(
        loader,
        container,
        &program,
        &container.workspace_folder,
        environment,
    )
}

pub fn as_root(
    loader: &mut Loader,
    container: &Container,
    program: &Program,
    folder: &str,
    environment: &BTreeMap<String, Text>,
) -> Machine {
    let context = Context {
        phase: Phase::Entrypoint,
        user: "root",
        folder,
        environment,
    };
    loader.spend(container.machine.files.size());
    let mut trial = Machine {
        files: container.machine.files.clone(),
        ..Machine::default()
    };
    // What a run that is only imagined cannot follow is no gap in the audit.
    loader.aside(|loader| trial.run(loader, program, &context));
    trial
}
