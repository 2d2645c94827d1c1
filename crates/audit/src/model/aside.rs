//! Why a container is no part of a default start of the project's sandbox.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Aside {
    /// Its file is among the project's tests or pipelines.
    Test,
    /// It runs one fixed command, without an agent and out of an agent's reach.
    Helper,
    /// It is a sidecar that only starts with this Compose profile.
    Profile(String),
    /// This Compose file has to be laid over the default one.
    Overlay(String),
}

impl fmt::Display for Aside {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Test => write!(formatter, "only in tests"),
            Self::Helper => write!(formatter, "only in a helper outside the sandbox"),
            Self::Profile(name) => write!(formatter, "only with the profile `{name}`"),
            Self::Overlay(path) => write!(formatter, "only with `{path}`"),
        }
    }
}
