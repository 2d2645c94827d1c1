//! What keeps an answer from being "no".

use crate::model::{Answer, Chain, Container, EVERY_STEP, PROGRAM_GAP, Place};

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
