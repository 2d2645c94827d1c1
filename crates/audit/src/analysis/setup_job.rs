//! A Compose service that prepares a volume and ends, and that nobody works in.

use crate::catalog::commands;
use crate::model::{Container, Invocation, Phase, Program};
use crate::paths;
use crate::syntax::words::is_listed;

const PREPARES: &str = "chown chmod chgrp mkdir cp install touch ln";
const IDLE: &str = "echo printf set test [ true : cd ls rm mv";
/// With one of these, a script may go on to anything.
const HANDS_OVER: &str = "exec sh bash zsh $@ ${@}";

pub fn is_one(container: &Container) -> bool {
    let Some(Program::Exec(command)) = &container.command else {
        return false;
    };
    if container.is_dev()
        || container.launch.is_some()
        || container.is_image_only
        || container.is_inspected
    {
        return false;
    }
    let script = command.last().map_or("", |word| word.value.as_str());
    let mut words = script.split(|c: char| c.is_whitespace() || ";&\"".contains(c));
    let prepares =
        |run: &Invocation| is_listed(&run.name, PREPARES) || commands::install(run).is_some();
    let runs = || {
        container
            .machine
            .trace
            .invocations()
            .filter(|run| run.phase == Phase::Entrypoint)
    };
    // The command itself has to be what prepares, rather than an entrypoint before it.
    let is_own = |run: &Invocation| command.iter().any(|word| word.span.touches(run.span));
    !words.any(|word| is_listed(paths::name(word), HANDS_OVER))
        && runs().any(|run| prepares(run) && is_own(run))
        && runs().all(|run| {
            prepares(run)
                || is_listed(&run.name, IDLE)
                || run.has("--version")
                || run.has("-c") && run.name.ends_with("sh")
        })
}
