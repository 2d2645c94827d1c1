//! What is mounted in a container.

use crate::source::Span;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Via {
    #[default]
    Project,
    Feature(String),
    Image(String),
}

#[derive(Clone, Debug)]
pub enum MountSource {
    /// A project path, which may lead out of the project.
    Project(String),
    /// An absolute path, or one from `~` or a variable.
    Host(String),
    /// The folder that a launcher's user runs it in, or names.
    Chosen,
    /// `shared` is where the volume gets a name that other projects can use too.
    Volume { name: String, shared: Option<Span> },
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: MountSource,
    pub target: String,
    pub read_only: bool,
    /// Its source is in the project's folder, but the user supplies it: it is missing, or git ignores it.
    pub is_private: bool,
    /// Its source is a fixed subfolder of the project, with no repository in it or directly below.
    pub lacks_repository: bool,
    /// Where an example or the README says that this file holds a key.
    pub key_named_at: Option<Span>,
    pub span: Span,
    pub via: Via,
}

impl Mount {
    pub fn volume(&self) -> Option<&str> {
        match &self.source {
            MountSource::Volume { name, .. } => Some(name),
            _ => None,
        }
    }

    pub fn host_path(&self) -> Option<&str> {
        match &self.source {
            MountSource::Project(path) | MountSource::Host(path) => Some(path),
            MountSource::Chosen | MountSource::Volume { .. } => None,
        }
    }
}
