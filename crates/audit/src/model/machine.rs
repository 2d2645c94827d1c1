//! The state of a container that is run on paper.

use super::filesystem::FileSystem;
use super::trace::Trace;
use crate::source::Text;
use crate::syntax::code::Code;

/// A container's files and history, which each piece of code adds to.
#[derive(Debug, Default)]
pub struct Machine {
    pub files: FileSystem,
    pub trace: Trace,
    /// Project scripts that a prebuilt image is likely to hold under the same name.
    pub stand_ins: Vec<String>,
}

/// A command as configuration files write it.
#[derive(Clone, Debug)]
pub enum Program {
    Shell(Code),
    Exec(Vec<Text>),
}
