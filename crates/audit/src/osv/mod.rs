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
    ask(&client::Client::new(endpoint), packages).unwrap_or_else(|error| {
        loader.gaps.insert(Gap {
            step: 8,
            place: Place::Project,
            reason: format!("the vulnerability look-up failed: {error}"),
            broken: true,
        });
        Vec::new()
    })
}

fn ask(client: &client::Client, packages: Vec<Package>) -> Result<Vec<Vulnerable>, client::Error> {
    let releases: BTreeSet<_> = packages
        .iter()
        .map(|package| package.release.clone())
        .collect();
    let ids = client.affecting(&Vec::from_iter(releases))?;
    let mut details = BTreeMap::new();
    for id in ids
        .values()
        .flatten()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MOST_DETAILS)
    {
        details.insert(id, client.advisory(id)?);
    }
    let vulnerable = |package: Package| {
        let advisory = |id: &String| {
            details.get(id).cloned().unwrap_or_else(|| Advisory {
                id: id.clone(),
                ..Advisory::default()
            })
        };
        let advisories: Vec<_> = ids.get(&package.release)?.iter().map(advisory).collect();
        Some(Vulnerable {
            package,
            advisories,
        })
    };
    Ok(packages.into_iter().filter_map(vulnerable).collect())
}
