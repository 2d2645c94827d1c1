//! What scripts on the host do with containers.

use super::account::is_root;
use super::machine::Program;
use super::severity::Severity;
use crate::source::{Span, Text};

/// Why a launcher in another language gets no answer of "no".
pub const PROGRAM_GAP: &str =
    "this launcher is not a shell script, so only the options that it spells out were read";

/// The same, for a Compose file that a program fills in.
pub const TEMPLATE_GAP: &str =
    "this template was read with every branch taken, and without the values that are filled in";

/// Why a firewall is not analysed if a launcher may or may not take the network away.
pub const OFFLINE_GAP: &str =
    "whether the container gets this network is only known at run time: it may have none";

/// The same, if the network's name is a variable.
pub const NETWORK_GAP: &str = "the container's network is only known at run time";

/// The grants that hand over a login, and give the container nothing else.
pub const KEYCHAIN_GRANT: &str = "reads a password from the host's keychain";
pub const TOKEN_GRANT: &str = "reads the host's GitHub token";
pub const LOGIN_GRANT: &str = "copies a login of the host";

/// The grants that both following a launcher and searching it can find.
pub const PRIVILEGED_GRANT: &str = "makes a container privileged";
pub const NETWORK_GRANT: &str = "gives a container the host's network";
pub const ENGINE_GRANT: &str = "mounts the host's container engine";
pub const PROMPTS_GRANT: &str = "turns an agent's prompts off";

/// A command that the host runs in the started container.
#[derive(Clone, Debug)]
pub struct Exec {
    pub user: Option<Text>,
    pub program: Program,
    /// Someone works in it: it has a terminal, or gives an agent a task.
    pub interactive: bool,
    /// Where the host ignores its failure.
    pub shrugged: Option<Span>,
}

impl Exec {
    pub fn asks_for_root(&self) -> bool {
        self.user.as_ref().is_some_and(|user| is_root(&user.value))
    }
}

/// The script, Makefile or justfile that starts a container.
#[derive(Debug, Default)]
pub struct Launch {
    pub path: String,

    /// It runs one fixed command and ends, so nobody works in it.
    pub is_one_off: bool,
    /// It gives its user a terminal in the project's own image.
    pub is_session: bool,
    /// It is a program, and nothing in its files could limit the network.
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
    /// The path starts at the folder that the launcher's user chooses.
    pub is_chosen: bool,
    /// Where the path is written, if that is elsewhere.
    pub named_at: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Runs,
    /// Its lines go to a program that opens or runs them.
    Opens,
    /// It holds settings for the next start.
    Reads,
    /// The same, with hosts to allow.
    Allows,
    /// It is served on every interface.
    Serves,
    /// It is a Compose file for the next start, if it exists.
    Composes,
    /// An image is built from it.
    Builds,
}

impl HostUse {
    pub fn new(path: Text, kind: Use) -> Self {
        Self {
            path,
            kind,
            is_chosen: false,
            named_at: None,
        }
    }
}

/// A line of a script or program on the host, read without its logic.
#[derive(Clone, Debug)]
pub struct TextMatch {
    pub span: Span,
    pub what: MatchKind,
    /// Only an option or a setting leads to the line.
    pub is_on_request: bool,
    /// Following its script showed that. A program's option may be on by default all the same.
    pub is_left_out: bool,
}

impl TextMatch {
    pub fn new(span: Span, what: MatchKind) -> Self {
        Self {
            span,
            what,
            is_on_request: false,
            is_left_out: false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum MatchKind {
    /// An option that widens a container, with what it does.
    Grant(Severity, String),
    /// A mount of credentials from the user's home.
    Mount { path: String, read_only: bool },
    /// An option that turns an agent's prompts off.
    Unattended,
    /// The name of a file in the workspace, and the lines that take hosts to allow from settings.
    Allowlist(String, Vec<Span>),
    /// A folder in the user's home that a script adds to the host's `PATH`.
    OnPath(String),
    /// A server, and the lines at which it starts programs.
    Bridge(Vec<Span>),
}

impl MatchKind {
    pub fn is_login(&self) -> bool {
        matches!(self, Self::Grant(_, what) if [KEYCHAIN_GRANT, TOKEN_GRANT, LOGIN_GRANT].contains(&what.as_str()))
    }
}
