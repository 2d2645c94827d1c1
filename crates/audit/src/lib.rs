//! Audits dev containers and agent sandboxes from their files, without running any of them.
//!
//! `load` resolves a project into `container`s, following their scripts with `shell` and
//! `firewall`. `rules` judge the result, and `report` makes it safe to print.

mod catalog;
mod container;
mod credentials;
mod finding;
mod firewall;
mod fix;
mod ignores;
mod limits;
mod load;
mod osv;
mod paths;
mod report;
mod rules;
mod shell;
mod source;
mod sudo;
mod syntax;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use finding::Severity;
pub use report::{Format, Report, explain, rules_manual};

use finding::Finding;
use load::{Found, Gap, Loader, Project};
use report::{Redactor, printable};
use source::Sources;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub production: bool,
    pub pedantic: bool,
    /// Report findings even where the project ignores them.
    pub no_ignores: bool,
    /// Patterns for files and folders that the search skips. A reference still leads into them.
    pub exclude: Vec<String>,
    /// The OSV server to ask about locked packages. Without one, nothing uses the network.
    pub osv_url: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {path}: {source}")]
    Open {
        path: String,
        source: std::io::Error,
    },
    #[error("nothing to audit in {0}: no devcontainer.json, Compose file or Dockerfile")]
    NothingToAudit(String),
    #[error("cannot fix {path}, and left it as it was: {reason}")]
    Fix { path: String, reason: String },
}

pub struct Audit {
    project: Project,
    gaps: BTreeSet<Gap>,
    findings: Vec<Finding>,
    /// Each with the reason that the project gives.
    ignored: Vec<(Finding, String)>,
}

impl Audit {
    /// `path` is a project's folder, its `.devcontainer` folder, or one configuration file.
    pub fn of(path: &Path, options: &Options) -> Result<Self, Error> {
        let shown = || printable(&path.to_string_lossy());
        let real = path.canonicalize().map_err(|source| Error::Open {
            path: shown(),
            source,
        })?;
        let root = project_root(&real);
        let mut loader = Loader::new(Sources::new(root.clone()));
        let found = match real.strip_prefix(&root) {
            Ok(file) if !real.is_dir() => Found::only(&file.to_string_lossy()),
            _ => Found::in_project(&mut loader, &options.exclude),
        };
        if !found.has_configuration() {
            return Err(Error::NothingToAudit(shown()));
        }
        let containers = loader.containers(&found);
        if containers.is_empty() && !loader.gaps.iter().any(|gap| gap.broken) {
            loader.broken(
                load::Place::Project,
                "no container could be resolved from these files",
            );
        }
        let (project, gaps) = loader.finish(containers, &found, options.osv_url.as_deref());
        let (mut findings, mut ignored) = (Vec::new(), Vec::new());
        for finding in rules::check(&project, options) {
            match project
                .ignores
                .covering(&finding, &project.sources)
                .filter(|_| !options.no_ignores)
            {
                Some(ignore) => ignored.push((finding, ignore.reason.clone())),
                None => findings.push(finding),
            }
        }
        Ok(Self {
            project,
            gaps,
            findings,
            ignored,
        })
    }

    pub fn report(&self) -> Report {
        Report::new(self)
    }

    /// Whether some file was broken, or some limit passed, so that the audit is not whole.
    pub fn is_incomplete(&self) -> bool {
        self.gaps.iter().any(|gap| gap.broken)
    }

    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }

    /// What [`Self::fix`] would change.
    pub fn diff(&self) -> Result<String, Error> {
        let redactor = Redactor::new(&self.project);
        Ok(self
            .changes()?
            .iter()
            .map(|change| change.diff(&redactor))
            .collect())
    }

    /// Applies the mechanical fixes, and returns the paths that changed.
    pub fn fix(&self) -> Result<Vec<String>, Error> {
        self.changes()?
            .iter()
            .map(|change| change.apply().map(|()| printable(&change.path)))
            .collect()
    }

    fn changes(&self) -> Result<Vec<fix::Change>, Error> {
        fix::plan(
            &self.project.sources,
            self.findings
                .iter()
                .filter_map(|finding| finding.edit.as_ref()),
        )
    }
}

/// A `.devcontainer` folder, and a file in one, belong to the project around it.
fn project_root(path: &Path) -> PathBuf {
    let folder = if path.is_dir() {
        path
    } else {
        path.parent().unwrap_or(path)
    };
    let holder = folder
        .ancestors()
        .take(2)
        .find(|folder| folder.ends_with(".devcontainer"));
    holder.and_then(Path::parent).unwrap_or(folder).to_owned()
}
