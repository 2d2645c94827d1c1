//! Named lists of hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::host::HostRule;
use crate::text::closest;
use crate::units::ValueError;

/// Each group's entries as written: rules, and `@name` for another group.
pub type Groups = BTreeMap<String, Vec<String>>;

static BUILT_IN: LazyLock<Groups> =
    LazyLock::new(|| toml::from_str(include_str!("groups.toml")).unwrap_or_default());

/// A policy's own group comes before a built-in one, so that a new built-in changes no policy.
pub(crate) fn members<'a>(own: &'a Groups, name: &str) -> Result<&'a [String], ValueError> {
    if let Some(members) = own.get(name).or_else(|| BUILT_IN.get(name)) {
        return Ok(members);
    }
    let known = || own.keys().chain(BUILT_IN.keys()).map(String::as_str);
    let advice = match closest(name, known()) {
        Some(meant) => format!("did you mean @{meant}?"),
        None => format!("use @{}", Vec::from_iter(known().take(30)).join(", @")),
    };
    Err(ValueError(format!("no group is named {name:?}: {advice}")))
}

/// The rules that `entries` stand for. Each group is read once, so groups may name each other.
pub(super) fn expand<'a>(
    own: &'a Groups,
    entries: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<HostRule>, ValueError> {
    let mut ahead = Vec::from_iter(entries);
    let (mut rules, mut read) = (Vec::new(), BTreeSet::new());
    while let Some(entry) = ahead.pop() {
        match entry.trim().strip_prefix('@') {
            Some(name) if !read.insert(name) => {}
            Some(name) => ahead.extend(members(own, name)?.iter().map(String::as_str)),
            None => rules.push(entry.parse()?),
        }
    }
    Ok(rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_group_expands_to_rules() {
        assert!(BUILT_IN.contains_key("github"));
        for name in BUILT_IN.keys() {
            let rules = expand(&Groups::new(), [format!("@{name}").as_str()]).unwrap();
            assert!(!rules.is_empty(), "{name}");
        }
    }
}
