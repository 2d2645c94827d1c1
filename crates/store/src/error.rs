//! Why something could not be done.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use fumehood_plan::refusal::Refusal;
use fumehood_policy::printable;

pub type Result<T> = std::result::Result<T, Error>;

/// Why something could not be done to a stored sandbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No sandbox has this name.
    #[error("no sandbox is named {}\n  fix: see `fumehood ls`", printable(.0))]
    Missing(String),
    /// The text says why, and how to mend that.
    #[error("{0}")]
    Refused(String),
    /// The project and the sandbox have both changed these paths, in ways that cannot be merged.
    #[error("nothing was applied, since these have changed in the project too:{}\n  fix: name the other paths, or overwrite these with --force", list(.0))]
    Conflicts(Vec<PathBuf>),
    /// A file or a process failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn list(paths: &[PathBuf]) -> String {
    let line = |path: &PathBuf| format!("\n  {}", printable(&path.to_string_lossy()));
    paths.iter().map(line).collect()
}

impl Error {
    #[doc(hidden)]
    pub fn refused(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Refusal::request(problem).fix(fix).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

pub trait Doing<T> {
    /// Says what could not be done.
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), printable(&format!("cannot {what}: {error}"))).into()
        })
    }
}
