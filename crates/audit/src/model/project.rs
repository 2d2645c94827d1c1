//! Everything that was found out about a project.

use std::collections::BTreeSet;

use super::advisory::Vulnerable;
use super::aside::Aside;
use super::container::{Container, Variable};
use super::credential::{Credential, Secrecy};
use super::gap::Gap;
use super::ignore::Ignores;
use crate::source::{Sources, Span, Text};

pub struct Project {
    pub sources: Sources,
    /// The audited folder, as seen from the top of its repository.
    pub prefix: String,
    pub is_in_repository: bool,
    pub containers: Vec<Container>,
    pub env_files: Vec<EnvFile>,
    pub credentials: Vec<Credential>,
    pub vulnerabilities: Vec<Vulnerable>,
    pub ignores: Ignores,
    pub ineffective_keys: Vec<IneffectiveKey>,
    pub gaps: BTreeSet<Gap>,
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

    /// Whether `span` is in an env file that git ignores, or in a template for one.
    pub fn is_private_or_template(&self, span: Span) -> bool {
        self.env_file(span)
            .is_some_and(|file| file.is_template || matches!(file.git, Tracking::Ignored))
    }

    pub fn credentials_of(&self, kind: Secrecy) -> impl Iterator<Item = &Credential> {
        self.credentials
            .iter()
            .filter(move |credential| credential.kind == kind)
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

pub struct EnvFile {
    pub path: String,
    pub variables: Vec<Variable>,
    /// Named like `.env.example`: meant to be committed, with placeholders.
    pub is_template: bool,
    pub git: Tracking,
}

pub enum Tracking {
    Ignored,
    Unmatched,
    /// Ignored, but git tracks it all the same.
    Committed,
    /// This `!` line brings the file back.
    Reincluded(Span),
}

impl Project {
    /// The containers that a report gives the five answers for: those that people or agents work
    /// in or, without any, all.
    pub fn answered(&self) -> impl Iterator<Item = &Container> {
        let rank = |container: &Container| {
            (
                container.is_inspected,
                container.is_workplace(),
                container.agent.is_some() && container.is_image_only,
                !container.is_image_only && !container.is_one_off(),
            )
        };
        let best = self.containers.iter().map(rank).max();
        let is_meant = |container: &&Container| container.aside != Some(Aside::Test);
        self.containers
            .iter()
            .filter(is_meant)
            .filter(move |container| {
                best.is_some_and(|best| {
                    rank(container) == best || !best.0 && container.is_workplace()
                })
            })
    }
}
