//! What scripts on the host do with containers.

use super::machine::Program;
use crate::source::{Span, Text};

/// Why a launcher in another language gets no answer of "no".
pub const PROGRAM_GAP: &str =
    "this launcher is not a shell script, so only the options that it spells out were read";

/// A command that the host runs in the started container.
#[derive(Clone, Debug)]
pub struct Exec {
    pub user: Option<Text>,
    pub program: Program,
    pub interactive: bool,
    /// Where the host ignores its failure.
    pub shrugged: Option<Span>,
}

/// The script, Makefile or justfile that starts a container.
#[derive(Debug, Default)]
pub struct Launch {
    pub path: String,

    /// It runs one fixed command and ends, so nobody works in it.
    pub is_one_off: bool,
    /// It gives its user a terminal in the project's own image.
    pub is_session: bool,
    /// It is a program in one file, and nothing in that could limit the network.
    pub ignores_network: bool,

    /// Files in the user's chosen folder that the launcher runs.
    pub runs_from_chosen: Vec<Text>,
    /// The files that it reads in the user's home folder, each with whether it runs that.
    pub reads_in_home: Vec<(Text, bool)>,
    /// It reads a file from that folder.
    pub reads_chosen: bool,
}

/// A file or folder that a script on the host acts on.
#[derive(Clone, Debug)]
pub struct HostUse {
    /// Written like a mount's source, at the command that uses it.
    pub path: Text,
    pub kind: Use,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Runs,
    /// Its lines go to a program that opens or runs them.
    Opens,
    /// An image is built from it.
    Builds,
}
