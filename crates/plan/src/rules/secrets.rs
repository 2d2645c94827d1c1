//! Finds what the default patterns would hide in folders that are shown without a grant.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use fumehood_policy::{Matcher, Pattern, Tier, agent};

use super::exempt;
use super::survey::Survey;
use crate::view::{Origin, View};

/// Searches the named parts of `root`. A folder is among the results only if it cannot be listed.
pub fn secrets_in(root: &Path, parts: &[&str]) -> BTreeMap<PathBuf, (usize, Metadata)> {
    let mut view = View::default();
    for part in parts {
        view.add_entry(root.join(part), Origin::Toolchain);
    }
    let texts = Vec::from_iter(agent::HIDDEN.iter().flat_map(|group| group.patterns));
    let mut survey = Survey::new(&view, Matcher::new(false));
    for (label, text) in texts.iter().enumerate() {
        if let Ok(pattern) = text.parse::<Pattern>() {
            let label = (!pattern.lifts).then_some(label);
            survey.hide.add(Tier::Default, root, Some(&pattern), label);
            survey.opening.extend(label);
        }
    }
    survey.walk(view.binds.keys().cloned());
    let subject = |label: usize| Some(texts.get(label)?.trim_start_matches("**/"));
    exempt::apply(
        &mut survey.masked,
        subject,
        &survey.relabelled,
        &BTreeSet::new(),
    );
    survey.masked
}
