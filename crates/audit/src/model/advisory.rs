//! Known vulnerabilities of locked packages.

use serde::Deserialize;

use crate::source::Span;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Release {
    pub ecosystem: &'static str,
    pub name: String,
    pub version: String,
}

pub struct Package {
    pub release: Release,
    pub span: Span,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Advisory {
    pub id: String,
    pub summary: String,
    pub aliases: Vec<String>,
    pub database_specific: serde_json::Value,
    pub affected: serde_json::Value,
}

impl Advisory {
    /// The database's own rating, such as `HIGH`.
    pub fn rating(&self) -> Option<&str> {
        self.database_specific.get("severity")?.as_str()
    }

    pub fn fixed_versions(&self, package: &str) -> Vec<&str> {
        fn list<'a>(
            value: &'a serde_json::Value,
            key: &str,
        ) -> impl Iterator<Item = &'a serde_json::Value> + use<'a> {
            value
                .get(key)
                .and_then(|list| list.as_array())
                .into_iter()
                .flatten()
        }
        // PyPI, and OSV with it, takes these as one name.
        let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let is_ours = |entry: &&serde_json::Value| {
            entry
                .pointer("/package/name")
                .and_then(|name| name.as_str())
                .is_some_and(|name| plain(name) == plain(package))
        };
        let ranges = self
            .affected
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_ours)
            .flat_map(|entry| list(entry, "ranges"));
        let versions = ranges
            .filter(|range| range.get("type").is_none_or(|kind| kind != "GIT"))
            .flat_map(|range| list(range, "events"));
        versions
            .filter_map(|event| event.get("fixed")?.as_str())
            .collect()
    }
}

pub struct Vulnerable {
    pub package: Package,
    pub advisories: Vec<Advisory>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fix_is_found_however_a_python_name_is_spelt() {
        let entry = serde_json::json!({ "package": { "name": "foo-bar" }, "ranges": [{ "events": [{ "fixed": "2" }] }] });
        let advisory = super::Advisory {
            affected: vec![entry].into(),
            ..Default::default()
        };
        assert_eq!(advisory.fixed_versions("Foo_Bar"), ["2"]);
        assert!(advisory.fixed_versions("foobar").is_empty());
    }
}
