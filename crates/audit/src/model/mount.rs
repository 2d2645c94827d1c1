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
    pub span: Span,
    pub via: Via,
}

impl Mount {
    pub fn host_path(&self) -> Option<&str> {
        match &self.source {
            MountSource::Project(path) | MountSource::Host(path) => Some(path),
            MountSource::Chosen | MountSource::Volume { .. } => None,
        }
    }
}
