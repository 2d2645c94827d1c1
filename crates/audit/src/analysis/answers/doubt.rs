//! What keeps an answer from being "no".

use crate::analysis::exposure;
use crate::catalog::commands::changes_firewall;
use crate::model::{
    Answer, Chain, Container, Doubt, EVERY_STEP, MatchKind, PROGRAM_GAP, Place, Severity,
};

/// Only the answer about credentials depends on this step.
const CREDENTIALS_STEP: u8 = 3;

/// Turns "no" into "unknown" if the container has a doubt of one of these kinds.
pub fn weigh(container: &Container, answer: Answer, kinds: &[Doubt]) -> Answer {
    let mut doubts = container.doubts.iter();
    match doubts.find(|(about, _)| *about == Doubt::Start || kinds.contains(about)) {
        Some((_, chain)) if answer.is_no() => Answer::unknown(chain.clone()),
        _ => answer,
    }
}

/// The first thing that was not analysed and that one of these steps depends on.
pub fn in_steps(container: &Container, steps: &[u8]) -> Option<Answer> {
    let gap = container
        .gaps
        .iter()
        .find(|gap| gap.step == EVERY_STEP || steps.contains(&gap.step))?;
    let span = match gap.place {
        Place::Span(span) => span,
        _ => container.span,
    };
    Some(Answer::unknown(
        Chain::new(&gap.reason).link(span, "not analysed"),
    ))
}

/// The same, for an answer that depends on how the container is started.
pub fn about_settings(container: &Container, steps: &[u8]) -> Option<Answer> {
    let unstarted = || {
        Answer::unknown(
            Chain::new(if container.is_image_only {
                "no file says how this image is run"
            } else {
                "this runs one fixed command, and says nothing of how the image is run for work"
            })
            .link(container.span, "the image"),
        )
    };
    (container.is_image_only || container.is_one_off())
        .then(unstarted)
        .or_else(|| in_steps(container, steps))
        .or_else(|| {
            unfollowed_grant(container, steps)
                .or_else(|| engine(container).map(Answer::unknown))
                .filter(|_| !steps.is_empty())
        })
}

/// A container engine that it reaches over the network, and that may start anything.
pub fn engine(container: &Container) -> Option<Chain> {
    let mut variables = container.variables.iter();
    let pointed = variables
        .find(|variable| {
            matches!(
                variable.name.value.as_str(),
                "DOCKER_HOST" | "CONTAINER_HOST"
            )
        })
        .map(|variable| {
            Chain::new("it is pointed at a container engine, whose rules were not read")
                .link(variable.name.span, "set here")
        });
    pointed
        .or_else(|| {
            let neighbour = container.egress.engine.as_ref()?;
            let summary = format!(
                "it can reach `{}`, which serves a container engine",
                neighbour.value
            );
            Some(Chain::new(summary).link(neighbour.span, "the neighbour"))
        })
        .or_else(|| {
            let mut runs = container.machine.trace.invocations();
            let rule = runs.find(|run| {
                changes_firewall(&run.name)
                    && run.has("ACCEPT")
                    && (run.has("2375") || run.has("2376"))
            })?;
            Some(
                Chain::new("its firewall admits the port of a container engine")
                    .link(rule.span, "this rule"),
            )
        })
}

/// A way to the host that its launcher spells out, and that was not followed.
fn unfollowed_grant(container: &Container, steps: &[u8]) -> Option<Answer> {
    let grant = container
        .text_matches
        .iter()
        .filter(|_| container.agent.is_some())
        .filter(|line| steps.contains(&CREDENTIALS_STEP) || !line.what.is_login())
        .filter(|line| !line.is_left_out && !container.has_followed(line.span))
        .find_map(|line| match &line.what {
            MatchKind::Grant(Severity::Medium, what) => Some(
                Chain::new(format!(
                    "a line of its launcher {what}, and was not followed"
                ))
                .link(line.span, "this line"),
            ),
            MatchKind::Mount { path, .. } => Some(
                Chain::new(format!(
                    "a line of its launcher mounts `{path}`, and was not followed"
                ))
                .link(line.span, "this line"),
            ),
            _ => None,
        });
    grant
        .or_else(|| exposure::host_bridge(container))
        .map(Answer::unknown)
}

/// Whether all that went unread is a program that has nothing to say about the network.
pub fn spares_network(container: &Container) -> bool {
    let mut unread = container.gaps.iter().filter(|gap| gap.step == EVERY_STEP);
    container
        .launch
        .as_ref()
        .is_some_and(|launch| launch.ignores_network && !launch.is_one_off)
        && unread.all(|gap| gap.reason == PROGRAM_GAP)
}
