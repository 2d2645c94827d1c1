//! What a Compose service runs: its entrypoint, command, hooks and health check.

use crate::load::compose_model::{Model, Service};
use crate::loader::Loader;
use crate::model::{Container, EVERY_STEP, Hook, Program, is_root};
use crate::source::Text;
use crate::syntax::dockerfile::{unquote, words};
use crate::syntax::tree::Node;

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    if let Some(entrypoint) = service.last("entrypoint") {
        (container.entrypoint, container.command) = (Some(program(&entrypoint.node, model)), None);
    }
    container.command = service
        .last("command")
        .map(|command| program(&command.node, model))
        .or(container.command.take());
    for hook in service.items("post_start") {
        match hook.get("command") {
            Some(command) if !hook.get("privileged").is_some_and(Node::is_true) => container
                .hooks
                .push((Hook::PostStart, program(command, model))),
            _ => loader.gap(
                EVERY_STEP,
                hook.span,
                "a privileged `post_start` command is not followed",
            ),
        }
    }
    let line = |node: &Node| {
        let words = node.items().iter().filter_map(|word| model.text(word));
        Text::new(
            words.map(|word| word.value + " ").collect::<String>(),
            node.span,
        )
    };
    let check = service
        .items("healthcheck")
        .filter_map(|check| check.get("test"))
        .last();
    container.health_check = check.map(line).or(container.health_check.take());
    let hooks = service.items("post_start").chain(service.items("pre_stop"));
    let as_root = hooks.filter(|hook| hook.get("user").and_then(Node::as_str).is_some_and(is_root));
    container.root_hooks = as_root
        .filter_map(|hook| hook.get("command"))
        .map(line)
        .collect();
}

/// Compose splits a string into words itself; no shell is involved.
fn program(node: &Node, model: &Model) -> Program {
    let items = node.items().iter().filter_map(|item| model.text(item));
    if node.is_list() {
        return Program::Exec(items.collect());
    }
    let split = |line: Text| {
        words(&line.value)
            .into_iter()
            .map(|word| Text::new(unquote(word), line.span))
            .collect::<Vec<_>>()
    };
    Program::Exec(items.flat_map(split).collect())
}
