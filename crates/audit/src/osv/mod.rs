//! Known vulnerabilities of locked packages, from an OSV server. The auditor's only use of the
//! network.

mod client;

use std::collections::{BTreeMap, BTreeSet};

use crate::limits;
use crate::load::lockfile;
use crate::loader::Loader;
use crate::model::{Advisory, Gap, Package, Place, Vulnerable};

/// Past this many advisories, the rest are reported by their ids alone.
const MOST_DETAILS: usize = 500;
/// So are the rest after this many failed requests.
const MOST_FAILURES: usize = 5;

pub fn look_up(
    loader: &mut Loader,
    lockfiles: &[String],
    endpoint: Option<&str>,
) -> Vec<Vulnerable> {
    let Some(endpoint) = endpoint else {
        loader.gap_at(
            8,
            Place::Project,
            "known vulnerabilities in dependencies were not checked; that needs --online",
        );
        return Vec::new();
    };
    let mut packages = Vec::new();
    for path in lockfiles {
        match loader.sources.read(path, limits::LOCKFILE_BYTES) {
            Ok(file) => packages.extend(lockfile::packages(loader, &file)),
            Err(error) => loader.broken(Place::Path(path.clone()), format!("`{path}` {error}")),
        }
    }
    if lockfiles.is_empty() {
        loader.gap_at(
            8,
            Place::Project,
            "known vulnerabilities were not checked: there is no npm, Python or Cargo lockfile",
        );
    }
    let (vulnerable, failure) = ask(&client::Client::new(endpoint), packages);
    if let Some(error) = failure {
        let reason = format!("the vulnerability look-up failed, in whole or in part: {error}");
        loader.record(Gap {
            step: 8,
            place: Place::Project,
            reason,
            broken: true,
        });
    }
    vulnerable
}

/// What the server said, and the first failure if there was one.
fn ask(
    client: &client::Client,
    packages: Vec<Package>,
) -> (Vec<Vulnerable>, Option<client::Error>) {
    let releases: BTreeSet<_> = packages
        .iter()
        .map(|package| package.release.clone())
        .collect();
    let (mut ids, mut details) = (BTreeMap::new(), BTreeMap::new());
    let mut failures = Vec::from_iter(client.affecting(&Vec::from_iter(releases), &mut ids).err());
    for id in ids
        .values()
        .flatten()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MOST_DETAILS)
    {
        match client.advisory(id) {
            Ok(advisory) => drop(details.insert(id, advisory)),
            Err(error) => failures.push(error),
        }
        if failures.len() > MOST_FAILURES {
            break;
        }
    }
    let vulnerable = |package: Package| {
        let advisory = |id: &String| {
            details.get(id).cloned().unwrap_or_else(|| Advisory {
                id: id.clone(),
                ..Advisory::default()
            })
        };
        let advisories: Vec<_> = ids
            .get(&package.release)?
            .iter()
            .map(advisory)
            .filter(|advisory| advisory.withdrawn.is_none())
            .collect();
        Some(Vulnerable {
            package,
            advisories,
        })
    };
    (
        packages.into_iter().filter_map(vulnerable).collect(),
        failures.into_iter().next(),
    )
}
