//! One audit, from the files to the findings.

use std::path::{Path, PathBuf};

use crate::analysis::{self, credentials};
use crate::error::Error;
use crate::load::discover::Found;
use crate::load::{self, env_file, ignores};
use crate::loader::Loader;
use crate::model::{Place, Project, Severity};
use crate::options::Options;
use crate::report::data::Report;
use crate::report::redact::Redactor;
use crate::rules::finding::Judged;
use crate::source::{Sources, printable};
use crate::{fix, osv, rules};

pub struct Audit {
    project: Project,
    judged: Judged,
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
        let groups = load::groups(&mut loader, &found);
        let containers = analysis::containers(&mut loader, groups, &found);
        if containers.is_empty() && !loader.gaps.iter().any(|gap| gap.broken) {
            loader.broken(
                Place::Project,
                "no container could be resolved from these files",
            );
        }
        let env_files = env_file::load_all(&mut loader, &found, &containers);
        let credentials = credentials::collect(&loader.sources, &containers, &env_files);
        let ignores = ignores::load(&mut loader, rules::ALL.iter().map(|rule| rule.id).collect());
        let vulnerabilities =
            osv::look_up(&mut loader, &found.lockfiles, options.osv_url.as_deref());
        let project = Project {
            sources: loader.sources,
            containers,
            env_files,
            credentials,
            vulnerabilities,
            ignores,
            ineffective_keys: loader.ineffective_keys,
            gaps: loader.gaps,
        };
        Ok(Self {
            judged: rules::judge(&project, options),
            project,
        })
    }

    pub fn report(&self) -> Report {
        Report::new(&self.project, &self.judged)
    }

    /// Whether some file was broken, or some limit passed, so that the audit is not whole.
    pub fn is_incomplete(&self) -> bool {
        self.project.gaps.iter().any(|gap| gap.broken)
    }

    pub fn worst(&self) -> Option<Severity> {
        self.judged
            .findings
            .iter()
            .map(|finding| finding.severity)
            .max()
    }

    /// What [`Self::fix`] would change.
    pub fn diff(&self) -> Result<String, Error> {
        let redactor = Redactor::new(&self.project);
        Ok(self
            .changes()?
            .iter()
            .map(|change| change.diff(|line| redactor.line(line)))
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
            self.judged
                .findings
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
