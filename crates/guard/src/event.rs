//! What the guard tells the supervisor, which puts it into words.

use std::ffi::OsString;

use fumehood_policy::Denial;
use serde::{Deserialize, Serialize};

/// The fix for what only the `landlock` backend refuses.
pub const NEEDS_NAMESPACES: &str =
    "--backend namespaces; `fumehood doctor` says if this host allows that";

/// Takes each event, with the thread whose call led to it.
pub type Report = Box<dyn Fn(Event, i32) + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Write,
    Remove,
    Read,
    Execute,
    /// Asking about a path without opening it.
    Look,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// One of the plan's rules, by its label, forbids it.
    Ruled {
        operation: Operation,
        path: OsString,
        label: usize,
        /// In place of the label's own reason.
        why: Option<String>,
    },
    /// Git's index has changed for a file that the command cannot change.
    Staged {
        tree: OsString,
        /// From the top of that working tree.
        path: OsString,
    },
    /// The index now tells git not to look at this file.
    Unwatched {
        path: OsString,
    },
    /// The index has a size and times from the command, which git will take on trust.
    Trusted,
    /// A file in the user's git folder has changed that decides what git shows or checks out.
    Filtered {
        path: OsString,
    },
    ReadOnly {
        path: OsString,
    },
    /// The sandbox has no such path. The host may.
    Missing {
        operation: Operation,
        path: OsString,
    },
    /// Something has been written in a git folder. It is sent once for each thread in a row.
    UsedGit,
    /// Already in words.
    Denied(Denial),
    /// The sandbox has no server at this port of loopback.
    HostPort(u16),
    RefusedCall {
        number: u32,
    },
}

/// Why a file that makes a folder a repository cannot be removed.
pub const IRREPLACEABLE: &str =
    "another could be put in its place, which git would obey outside the sandbox";
