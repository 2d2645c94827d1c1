//! Reads a project and resolves it into the containers that would run.

mod build;
mod compose;
mod compose_service;
mod devcontainer;
mod discover;
mod env_file;
mod features;
mod keys;
mod lifecycle;
mod mount;
mod port;
mod run_args;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use discover::Found;
pub use env_file::{EnvFile, Tracking};

use crate::catalog::secrets::names_password;
use crate::container::Container;
use crate::credentials::{self, Credential, Kind};
use crate::ignores::Ignores;
use crate::osv::{self, Vulnerable};
use crate::shell::Scripts;
use crate::source::{File, ReadError, Sources, Span, Text};
use crate::syntax::tree::Node;
use crate::syntax::{SyntaxError, json};
use crate::{limits, paths};

/// The step of a gap that could hide anything, such as a missing Compose file.
pub const EVERY_STEP: u8 = 0;

pub struct Project {
    pub sources: Sources,
    pub containers: Vec<Container>,
    pub env_files: Vec<EnvFile>,
    pub credentials: Vec<Credential>,
    pub vulnerabilities: Vec<Vulnerable>,
    pub ignores: Ignores,
    pub ineffective_keys: Vec<IneffectiveKey>,
}

impl Project {
    /// The containers that are started together with this one. A dev container comes first.
    pub fn group_of(&self, container: &Container) -> &[Container] {
        let first = self
            .containers
            .partition_point(|other| other.group < container.group);
        let end = self
            .containers
            .partition_point(|other| other.group <= container.group);
        self.containers.get(first..end).unwrap_or_default()
    }

    pub fn weak_password_of(&self, container: &Container) -> Option<Span> {
        let index = self
            .containers
            .iter()
            .position(|other| std::ptr::eq(other, container));
        let first = self.credentials.partition_point(|credential| {
            credential.container.is_some() && credential.container < index
        });
        let own = self
            .credentials
            .iter()
            .skip(first)
            .take_while(|credential| credential.container == index);
        own.filter(|credential| {
            credential.kind == Kind::WeakPassword && names_password(&credential.name)
        })
        .map(|credential| credential.value.span)
        .next()
    }

    /// Whether `span` is in an env file that git ignores, or in a template for one.
    pub fn is_private_or_template(&self, span: Span) -> bool {
        self.env_file(span)
            .is_some_and(|file| file.is_template || matches!(file.git, Tracking::Ignored))
    }

    /// The env file that `span` lies in.
    pub fn env_file(&self, span: Span) -> Option<&EnvFile> {
        let index = self
            .env_files
            .binary_search_by(|file| file.path.as_str().cmp(self.sources.path(span)))
            .ok()?;
        self.env_files.get(index)
    }
}

pub struct IneffectiveKey {
    pub key: Text,
    pub reason: &'static str,
}

/// Something that was not analysed, or with `broken` a file that could not be.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Gap {
    pub step: u8,
    pub place: Place,
    pub reason: String,
    pub broken: bool,
}

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Place {
    Span(Span),
    Path(String),
    Project,
}

pub struct Loader {
    pub sources: Sources,
    pub scripts: Scripts,
    pub gaps: BTreeSet<Gap>,
    ineffective_keys: Vec<IneffectiveKey>,
    /// Dockerfiles and Compose files that are part of a container already.
    claimed: BTreeSet<String>,
    groups: usize,
    steps: usize,
}

impl Loader {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            scripts: Scripts::default(),
            gaps: BTreeSet::new(),
            ineffective_keys: Vec::new(),
            claimed: BTreeSet::new(),
            groups: 0,
            steps: 0,
        }
    }

    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
    }

    pub fn exhausted(&self) -> bool {
        self.steps > limits::AUDIT_STEPS
    }

    pub fn gap(&mut self, step: u8, span: Span, reason: impl Into<String>) {
        self.gap_at(step, Place::Span(span), reason);
    }

    pub fn gap_at(&mut self, step: u8, place: Place, reason: impl Into<String>) {
        self.gaps.insert(Gap {
            step,
            place,
            reason: reason.into(),
            broken: false,
        });
    }

    pub fn broken(&mut self, place: Place, reason: impl Into<String>) {
        self.gaps.insert(Gap {
            step: EVERY_STEP,
            place,
            reason: reason.into(),
            broken: true,
        });
    }

    pub fn checked<T>(&mut self, parsed: Result<T, SyntaxError>) -> Option<T> {
        parsed
            .map_err(|error| self.broken(Place::Span(error.span), error.message))
            .ok()
    }

    /// Reads a file that was discovered, or that `reference` names.
    pub fn read(&mut self, path: &str, reference: Option<Span>) -> Option<Rc<File>> {
        self.read_for(EVERY_STEP, path, reference)
    }

    /// Reads a file that only one step depends on.
    fn read_for(&mut self, step: u8, path: &str, reference: Option<Span>) -> Option<Rc<File>> {
        let place = || reference.map_or_else(|| Place::Path(path.to_owned()), Place::Span);
        match self.sources.read(path, limits::FILE_BYTES) {
            Ok(file) => {
                self.spend(file.text.len() / 64);
                return Some(file);
            }
            Err(error @ (ReadError::Missing | ReadError::Outside)) => {
                self.gap_at(step, place(), format!("`{path}` {error}"))
            }
            Err(error) => self.broken(place(), format!("`{path}` {error}")),
        }
        None
    }

    fn read_json(&mut self, path: &str, reference: Option<Span>) -> Option<Node> {
        let file = self.read(path, reference)?;
        self.checked(json::parse(&file))
    }

    fn read_json_if_present(&mut self, path: &str) -> Option<Node> {
        let file = self.sources.exists(path).then(|| self.read(path, None))??;
        // Editors leave empty settings behind, and an empty lockfile asks for one to be written.
        let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with("//");
        if file.text.lines().all(is_blank) {
            return None;
        }
        self.checked(json::parse(&file))
    }

    fn ineffective(&mut self, key: &Text, reason: &'static str) {
        self.ineffective_keys.push(IneffectiveKey {
            key: key.clone(),
            reason,
        });
    }

    fn next_group(&mut self) -> usize {
        self.groups += 1;
        self.groups
    }

    /// Dev containers claim their Compose files and Dockerfiles first; what is left stands alone.
    pub fn containers(&mut self, found: &Found) -> Vec<Container> {
        let mut containers = Vec::new();
        type Load = fn(&mut Loader, &str) -> Vec<Container>;
        let kinds: [(&[String], Load); 3] = [
            (&found.devcontainers, devcontainer::load),
            (&found.compose_files, compose::load_alone),
            (&found.dockerfiles, build::load_alone),
        ];
        for (path, load) in kinds
            .iter()
            .flat_map(|(paths, load)| paths.iter().map(move |path| (path, load)))
        {
            if !self.claimed.contains(path) && !self.exhausted() {
                let mut group = load(self, path);
                lifecycle::start(self, &mut group, found);
                containers.extend(group);
            }
        }
        if self.exhausted() {
            self.broken(
                Place::Project,
                "the project is past the auditor's limits; audit its folders one at a time",
            );
        }
        for script in &found.firewall_scripts {
            if !containers
                .iter()
                .flat_map(|container| container.machine.trace.opened())
                .any(|opened| {
                    opened
                        .file
                        .as_ref()
                        .is_some_and(|file| file.path == *script)
                })
                && !containers.iter().any(|container| {
                    container.firewall.unused_script.is_some_and(|span| {
                        paths::name(self.sources.path(span)) == paths::name(script)
                    })
                })
            {
                self.gap_at(
                    2,
                    Place::Path(script.clone()),
                    "no container was found to use this script",
                );
            }
        }
        containers
    }

    pub fn finish(
        mut self,
        containers: Vec<Container>,
        found: &Found,
        advisories: Option<&str>,
    ) -> (Project, BTreeSet<Gap>) {
        let env_files = env_file::load_all(&mut self, found, &containers);
        let credentials = credentials::collect(&self.sources, &containers, &env_files);
        let ignores = Ignores::load(&mut self);
        let vulnerabilities = osv::look_up(&mut self, &found.lockfiles, advisories);
        (
            Project {
                sources: self.sources,
                containers,
                env_files,
                credentials,
                vulnerabilities,
                ignores,
                ineffective_keys: self.ineffective_keys,
            },
            self.gaps,
        )
    }
}
