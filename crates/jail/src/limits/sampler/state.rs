//! What a sampler holds open, and remembers from one sample to the next.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fumehood_sys::tree::Tree;

use crate::identity::Ids;
use crate::limits::folder::Folder;
use crate::sockets::Sockets;

#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub tasks: u64,
    pub cpu: Duration,
}

pub(super) enum Scratch {
    Mount(OwnedFd),
    Folder(Folder),
}

pub struct Sampler {
    pub(super) tree: Tree,
    pub(super) scratch: Scratch,
    /// Whose processes they are, if root must take that identity to look into them.
    pub(super) owner: Option<Ids>,
    pub(super) supervises_tasks: bool,
    /// Its files are then measured elsewhere.
    pub is_stored: bool,
    /// Each live process's own time, by pid and birth.
    pub(super) ticks_of_living: HashMap<(i32, u64), u64>,
    /// A process that ignores SIGCHLD is never credited with its children's time. This is the
    /// time that was seen of them.
    pub(super) ticks_of_dead: u64,
    pub most: Sample,
    pub sockets: Sockets,
    /// The least of the host's shared memory that is known not to be the tree's.
    pub(super) least_shared: Option<u64>,
}
