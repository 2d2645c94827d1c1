//! What the supervisor and init say to each other.

use fumehood_plan::refusal::{Finding, Refusal};
use fumehood_policy::Denial;
use fumehood_sys::channel::{End, Fd};
use fumehood_sys::process::Used;
use serde::{Deserialize, Serialize};

use crate::exec::Exec;

pub type SupervisorEnd = End<ToInit, FromInit>;
pub type InitEnd = End<FromInit, ToInit>;

/// A command's number in its sandbox. The first is 0.
pub type Id = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    Join {
        /// The files through which to enter the sandbox's v1 cgroups.
        entrances: Vec<Fd>,
        /// Those of the groups above them, if nobody will wait for init, which is then to leave again.
        exits: Option<Vec<Fd>>,
        joined: Joined,
    },
    /// Landlock's outer and inner rulesets, where there are no namespaces.
    Layers([Fd; 2]),
    /// Sent only once the findings are accepted.
    Spawn(Box<Spawn>),
    /// Ends one command, with its descendants.
    Kill(Id),
    /// Sends them SIGTERM. The command counts as killed once the last has ended.
    Terminate(Id),
    /// For one running command, or else for each.
    Signal(Option<Id>, i32),
    Pause,
    Resume,
}

/// Which limits the sandbox has a cgroup for.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Joined {
    pub limits_tasks: bool,
    pub limits_memory: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub id: Id,
    pub exec: Exec,
    pub streams: [Stream; 3],
    /// The slave side of a terminal that is this command's alone.
    pub terminal: Option<Fd>,
    /// The command's timer. Init heeds it too, in case the supervisor is stopped.
    pub deadline: Option<Fd>,
    pub fork: Option<Fork>,
}

/// What one standard stream is inside.
#[derive(Debug, Serialize, Deserialize)]
pub enum Stream {
    Descriptor(Fd),
    Terminal,
    Null,
}

/// A template's fork that is init's child, and waits on its socket to be the command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fork {
    /// As the sandbox sees it.
    pub pid: i32,
    pub socket: Fd,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    Failed(Refusal),
    /// Comes before `Ready`, for a warm job.
    Walls(Walls),
    Ready(Ready),
    /// `None` if the process has no running command above it.
    Guarded(Option<Id>, fumehood_guard::Event),
    Denied(Id, Denial),
    Stopped {
        id: Id,
        signal: i32,
    },
    Fetched(Id, Fetched),
    /// If the sandbox ends with the command, its whole tree is gone by now.
    Ended(Id, Exit, Used),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ready {
    pub findings: Vec<Finding>,
    /// The sandbox's own /proc and scratch, if it has mounts.
    pub proc: Option<Fd>,
    pub scratch: Option<Fd>,
    /// The master side of its terminal.
    pub terminal: Option<Fd>,
    /// Its own /dev/pts, if it has mounts and is stored.
    pub terminals: Option<Fd>,
    /// The overlay over the project, to refresh it by.
    pub private_copy: Option<Fd>,
    /// For a warm job, if init has confirmed it.
    pub fork: Option<Fork>,
}

/// What a template's fork must take on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Walls {
    /// In the order of [`Walls::NAMESPACES`].
    pub namespaces: Vec<Fd>,
    pub null: Fd,
    pub landlock: Option<Fd>,
    pub limits: Vec<(u32, u64)>,
}

impl Walls {
    /// The template enters the first for its fork. The fork enters the rest, in this order.
    pub const NAMESPACES: [&str; 7] = ["pid", "user", "mnt", "net", "ipc", "uts", "cgroup"];
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// By init, at the supervisor's word or at the deadline.
    Killed,
    Refused(Refusal),
    /// A sandbox that was made ahead was no longer fit for its job, for this reason. Nothing has run.
    Lost(String),
}

/// A file that the command asked to have back, or why it was skipped.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub path: String,
    pub file: Result<Fd, String>,
}
