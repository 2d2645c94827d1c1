//! Known vulnerabilities of locked packages.

use serde::Deserialize;

use super::severity::Severity;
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
    /// From a registry of its own, so its name is not sent anywhere.
    pub is_private: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Advisory {
    pub id: String,
    pub summary: String,
    pub aliases: Vec<String>,
    pub database_specific: serde_json::Value,
    pub affected: serde_json::Value,
    pub severity: serde_json::Value,
    pub withdrawn: Option<String>,
}

impl Advisory {
    /// The database's own rating or else the highest score, for the advisory or one of its packages.
    pub fn severity(&self) -> Option<Severity> {
        let of_packages = self
            .affected
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.get("severity"));
        let scores = [&self.severity]
            .into_iter()
            .chain(of_packages)
            .filter_map(|scores| scores.as_array())
            .flatten();
        let own = self
            .database_specific
            .get("severity")
            .and_then(|rating| rated(rating.as_str()?));
        own.or(scores
            .filter_map(|score| rated(score.get("score")?.as_str()?))
            .max())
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

/// A word such as `HIGH`, a CVSS 3 or 4 vector, or a score, on CVSS's scale.
fn rated(rating: &str) -> Option<Severity> {
    let v3 = || {
        rating
            .parse::<cvss::v3::Base>()
            .ok()
            .map(|vector| vector.score().value())
    };
    let v4 = || {
        rating
            .parse::<cvss::v4::Vector>()
            .ok()
            .map(|vector| vector.score().value())
    };
    Some(match rating.to_ascii_lowercase().as_str() {
        "moderate" => Severity::Medium,
        "negligible" => Severity::Low,
        word => match Severity::from_name(word) {
            Some(severity) => severity,
            None => match rating.parse::<f64>().ok().or_else(v3).or_else(v4)? {
                9.0.. => Severity::Critical,
                7.0.. => Severity::High,
                4.0.. => Severity::Medium,
                _ => Severity::Low,
            },
        },
    })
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
