//! The state of a container that is run on paper.

use super::filesystem::FileSystem;
use super::trace::Trace;
use crate::source::{Span, Text};
use crate::syntax::code::Code;

/// A container's files and history, which each piece of code adds to.
#[derive(Debug, Default)]
pub struct Machine {
    pub files: FileSystem,
    pub trace: Trace,
    /// Project scripts that a prebuilt image is likely to hold under the same name.
    pub stand_ins: Vec<String>,
    /// The places of a launcher's options that only one side of a fork adds.
    pub conditional: std::collections::HashSet<Span>,
    /// The simple commands that were reached.
    pub reached: std::collections::HashSet<Span>,
    /// The files that may differ from `files`, each with the edit in place, or the side of a fork,
    /// that changes it.
    pub contested: std::collections::BTreeMap<String, Span>,
    /// Where `setpriv` or `capsh` hands `NET_ADMIN` down to the user that it changes to.
    pub keeps_net_admin: Option<Span>,
    /// Where `setpriv` hands down a capability that is not about the network.
    pub keeps_capability: Option<Span>,
    /// Where a launcher starts itself again with sudo.
    pub restarts_as_root: Option<Span>,
}

impl Machine {
    /// Whether a command on this line was reached.
    pub fn has_run(&self, line: Span) -> bool {
        self.reached.iter().any(|span| span.touches(line))
    }

    pub fn is_conditional(&self, word: Span) -> bool {
        self.conditional
            .iter()
            .any(|span| span.file == word.file && (span.start..span.end).contains(&word.start))
    }
}

/// A command as configuration files write it.
#[derive(Clone, Debug)]
pub enum Program {
    Shell(Code),
    Exec(Vec<Text>),
}

/// Where the project is taken to be when code runs on the host.
pub const HOST_PROJECT: &str = "/host/project";
/// The folder that a launcher's user runs it in, or names.
pub const HOST_CHOSEN: &str = "/host/chosen";
/// The home folder of that user.
pub const HOST_HOME: &str = "/home/user";
/// How the paths that `mktemp` makes start.
pub const TEMPORARY: &str = "/tmp/tmp.";
