//! One finding for what several containers of one launcher have in common.

use std::collections::HashMap;

use super::finding::Finding;
use crate::model::Container;

/// The first of each set stays, and marks the places of the others.
pub fn merge(findings: Vec<Finding>, containers: &[Container]) -> Vec<Finding> {
    let (mut kept, mut firsts) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let container = finding.container.and_then(|index| containers.get(index));
        let key = container
            .filter(|_| finding.edit.is_none())
            .and_then(|container| {
                let message = finding
                    .message
                    .replace(&format!("`{}`", container.name), "");
                Some((
                    &container.launch.as_ref()?.path,
                    finding.rule.id,
                    finding.severity as u8,
                    message,
                ))
            });
        let first = key.map(|key| *firsts.entry(key).or_insert(kept.len()));
        match first.and_then(|first| kept.get_mut(first)) {
            Some(first) if first.container != finding.container => {
                first
                    .labels
                    .push((finding.span(), "the same for another container".to_owned()));
            }
            _ => kept.push(finding),
        }
    }
    kept
}
