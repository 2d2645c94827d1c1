//! One audit, from the files to the findings.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::analysis::{self, credentials};
use crate::error::Error;
use crate::load::discover::Found;
use crate::load::inspect::Description;
use crate::load::{self, env_file, ignores};
use crate::loader::Loader;
use crate::model::{EVERY_STEP, Place, Project, Severity};
use crate::options::Options;
use crate::report::baseline::Baseline;
use crate::report::data::Report;
use crate::report::policy;
use crate::report::redact::Redactor;
use crate::rules::finding::Judged;
use crate::source::{ReadError, Sources, decode, printable};
use crate::{fix, limits, osv, rules};

pub struct Audit {
    project: Project,
    judged: Judged,
    baseline: Option<Baseline>,
}

impl Audit {
    /// `path` is a project's folder, its `.devcontainer` folder, or one configuration file.
    pub fn of(path: &Path, options: &Options) -> Result<Self, Error> {
        Self::new(path, None, options)
    }

    /// Audits a running container against the project at `path`. `description` is what
    /// `docker inspect` prints for the container, and then for its networks.
    pub fn of_container(path: &Path, description: &str, options: &Options) -> Result<Self, Error> {
        let description = Description::parse(description)
            .map_err(|reason| Error::Description(printable(&reason)))?;
        Self::new(path, Some(&description), options)
    }

    fn new(path: &Path, running: Option<&Description>, options: &Options) -> Result<Self, Error> {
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
        let mut groups = load::groups(&mut loader, &found);
        if let Some(description) = running {
            groups = vec![load::running::load(&mut loader, description, groups)];
        }
        if !found.has_configuration() && groups.iter().all(Vec::is_empty) {
            return Err(Error::NothingToAudit(shown()));
        }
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
            prefix: repository_prefix(&root),
            is_in_repository: root.ancestors().any(|folder| folder.join(".git").exists()),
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
            baseline: None,
            project,
        })
    }

    /// Marks the findings that an earlier JSON report has, and leaves them out of [`Self::worst`].
    pub fn with_baseline(self, report: &Path) -> Result<Self, Error> {
        let fault = |reason: String| Error::Baseline {
            path: printable(&report.to_string_lossy()),
            reason: printable(&reason),
        };
        let mut bytes = Vec::new();
        let read = File::open(report).and_then(|file| {
            file.take(limits::LOCKFILE_BYTES + 1)
                .read_to_end(&mut bytes)
        });
        if read.map_err(|error| fault(error.to_string()))? as u64 > limits::LOCKFILE_BYTES {
            return Err(fault(format!(
                "it {}",
                ReadError::TooLarge(limits::LOCKFILE_BYTES)
            )));
        }
        Ok(Self {
            baseline: Some(Baseline::parse(&decode(&bytes)).map_err(fault)?),
            ..self
        })
    }

    pub fn report(&self) -> Report {
        Report::new(&self.project, &self.judged, self.baseline.as_ref())
    }

    /// The nearest fumehood policy to the audited devcontainer.json, as a policy file.
    pub fn policy(&self) -> Result<String, Error> {
        let project = &self.project;
        let container = project
            .containers
            .iter()
            .find(|container| container.is_dev());
        let Some(gap) = project.gaps.iter().find(|gap| {
            gap.broken
                || gap.step == EVERY_STEP
                    && container.is_some_and(|container| container.base.is_none())
        }) else {
            return container
                .map(|container| policy::render(project, container))
                .ok_or(Error::Import("it is not a devcontainer.json".to_owned()));
        };
        let place = match gap.place {
            Place::Span(span) => project
                .sources
                .file(span)
                .map(|file| format!("{}:{}: ", file.path, file.line_at(span.start).0)),
            _ => None,
        };
        Err(Error::Import(
            Redactor::new(project).text(&(place.unwrap_or_default() + &gap.reason)),
        ))
    }

    /// Whether some file was broken, or some limit passed, so that the audit is not whole.
    pub fn is_incomplete(&self) -> bool {
        self.project.gaps.iter().any(|gap| gap.broken)
    }

    pub fn worst(&self) -> Option<Severity> {
        if self.baseline.is_some() {
            return self.report().worst();
        }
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

/// Without a repository, a folder below the current one is taken to be in it.
fn repository_prefix(root: &Path) -> String {
    let top = root
        .ancestors()
        .find(|folder| folder.join(".git").exists())
        .map(Path::to_owned);
    let top = top.or_else(|| {
        std::env::current_dir()
            .ok()?
            .canonicalize()
            .ok()
            .filter(|current| current.parent().is_some())
    });
    let prefix =
        top.and_then(|top| Some(root.strip_prefix(top).ok()?.to_string_lossy().into_owned()));
    prefix.unwrap_or_default()
}
