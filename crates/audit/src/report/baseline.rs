//! Fingerprints, and the comparison with an earlier report.

use std::collections::HashMap;

use ring::digest::{SHA256, digest};
use serde::Deserialize;

use super::data::Finding;
use crate::model::Severity;

/// Gives each finding a name that does not depend on its line. Equal findings in a file are
/// numbered. All that is hashed is printed too, so a fingerprint gives no secret away.
pub fn fingerprint<'a>(findings: impl Iterator<Item = &'a mut Finding>) {
    let mut seen = HashMap::new();
    for finding in findings {
        let place = finding.locations.first();
        let marked = place.map_or(Vec::new(), |place| {
            place.excerpt.marked.split_whitespace().collect()
        });
        let key = [
            finding.rule,
            place.map_or("", |place| &place.path),
            &finding.message,
            &marked.join(" "),
        ]
        .join("\0");
        let hash: String = digest(&SHA256, key.as_bytes())
            .as_ref()
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let count = seen.entry(key).or_insert(0);
        *count += 1;
        finding.fingerprint = format!("{hash}:{count}");
    }
}

/// The findings of an earlier JSON report.
#[derive(Deserialize)]
pub struct Baseline {
    findings: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    rule: String,
    severity: String,
    message: String,
    locations: Vec<Place>,
    /// The first release wrote none.
    fingerprint: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    path: String,
}

impl Baseline {
    pub fn parse(text: &str) -> Result<Self, String> {
        let report: serde_json::Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        if report.get("version").is_none_or(|version| version != 1) {
            return Err(
                "it is not a version 1 report from `fumehood audit --format json`".to_owned(),
            );
        }
        Self::deserialize(report).map_err(|error| error.to_string())
    }

    /// A finding is new unless the baseline has it, at this severity or a higher one.
    pub(super) fn mark(&self, findings: &mut [Finding]) {
        let by_words = |rule: &str, path: Option<&String>, message: &str| {
            [rule, path.map_or("", |path| path), message].join("\0")
        };
        let mut known: HashMap<_, Vec<_>> = HashMap::new();
        for earlier in &self.findings {
            let key = earlier.fingerprint.clone().unwrap_or_else(|| {
                by_words(
                    &earlier.rule,
                    earlier.locations.first().map(|place| &place.path),
                    &earlier.message,
                )
            });
            known
                .entry(key)
                .or_default()
                .extend(Severity::from_name(&earlier.severity));
        }
        for finding in findings {
            let keys = [
                finding.fingerprint.clone(),
                by_words(
                    finding.rule,
                    finding.locations.first().map(|place| &place.path),
                    &finding.message,
                ),
            ];
            let earlier = keys.iter().find_map(|key| known.get_mut(key)?.pop());
            finding.new = Some(earlier.is_none_or(|earlier| earlier < finding.severity));
        }
    }
}
