//! Which of the host's files the command may change. Landlock knows nothing of modes, owners,
//! times or attributes, nor of a read grant inside a write grant.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::moved::Moved;
use fumehood_plan::Plan;
use fumehood_plan::names::{DEVICES, SCRATCH_PREFIX};
use fumehood_plan::paths::is_within;
use fumehood_plan::storage::PROJECT;
use fumehood_plan::view::{Origin, View};
use fumehood_sys::notify::Answer;

/// `TIOCGPTPEER`.
pub const OPEN_OTHER_SIDE: u32 = 0x5441;
const TERMINALS: &str = "/dev/pts";

pub struct Reach {
    view: View,
    /// The private copy of a project, if it is in the scratch.
    copy: Option<PathBuf>,
    pub moved: Moved,
}

impl Reach {
    pub fn new(plan: &Plan) -> Self {
        let is_under_review = plan.storage.as_ref().is_some_and(|it| it.is_under_review);
        Self {
            view: plan.view.without_files(),
            copy: is_under_review.then(|| plan.view.scratch.join(PROJECT)),
            moved: Moved::of(plan),
        }
    }

    pub fn may_change(&self, real: &Path) -> bool {
        if is_nameless(real) {
            return true;
        }
        // The scratch's own mode is what keeps the host's other users out.
        if is_within(real, &self.view.scratch) {
            return real != self.view.scratch;
        }
        self.view.is_writable(real)
            && !self.is_anothers_scratch(real)
            && !self.moved.is_read_only(real)
    }

    /// A grant may hold a folder that other runs have their scratches in.
    fn is_anothers_scratch(&self, real: &Path) -> bool {
        let is_a_scratch = |name: &OsStr| {
            let digits = name
                .as_encoded_bytes()
                .strip_prefix(SCRATCH_PREFIX.as_bytes());
            digits.is_some_and(|it| it.len() == 16 && it.iter().all(u8::is_ascii_hexdigit))
        };
        let beneath_grant = || real.strip_prefix(self.mount_of(real)?).ok();
        real.iter().any(is_a_scratch)
            && beneath_grant().is_some_and(|it| it.iter().any(is_a_scratch))
    }

    /// The top of the mount that a real path would be in, if there were mounts.
    pub fn mount_of(&self, real: &Path) -> Option<&Path> {
        let grants = self.view.grants().map(|(path, _)| path);
        let tops = grants.chain([&self.view.scratch]).chain(&self.copy);
        (tops
            .filter(|top| is_within(real, top))
            .map(PathBuf::as_path))
        .max_by_key(|top| top.as_os_str().len())
    }

    /// Whether a device opens there. No other does in a mount.
    pub fn has_device_at(&self, real: &Path) -> bool {
        Self::is_harmless_device(real)
            || real.starts_with(TERMINALS)
            || (self.view.binds.get(real)).is_some_and(|bind| bind.origin == Origin::Write)
    }

    pub fn may_read(&self, real: &Path) -> bool {
        is_nameless(real)
            || real.starts_with("/proc")
            || real.starts_with("/dev")
            || self.may_watch(real)
    }

    /// All that may be read, less what the whole host shares.
    pub fn may_watch(&self, real: &Path) -> bool {
        is_within(real, &self.view.scratch)
            || (self.view.shows(real) && !self.is_anothers_scratch(real))
            || self.view.listed.iter().any(|folder| folder == real)
    }

    /// Such a file can be opened for writing, but not changed.
    pub fn is_harmless_device(real: &Path) -> bool {
        DEVICES
            .iter()
            .chain(&["/dev/ptmx", "/dev/pts/ptmx"])
            .any(|device| real == Path::new(device))
    }
}

/// A pipe, a socket or a memory file is in no folder.
fn is_nameless(real: &Path) -> bool {
    real.is_relative() || real.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
}

fn terminal_behind(caller: &Caller<'_>, descriptor: i32) -> Option<PathBuf> {
    Some(Path::new(TERMINALS).join(caller.fact_about(descriptor, "tty-index:")?.to_string()))
}

/// `None` if `real` is no terminal. The host's other terminals are in the same folder.
pub fn may_use_terminal(caller: &Caller<'_>, real: &Path) -> Option<bool> {
    let is_terminal = real.starts_with(TERMINALS) && !Reach::is_harmless_device(real);
    let holds_other_side = || {
        caller
            .descriptors()
            .into_iter()
            .any(|held| terminal_behind(caller, held).as_deref() == Some(real))
    };
    is_terminal
        .then(|| caller.terminal().is_ok_and(|own| Path::new(&own) == real) || holds_other_side())
}

pub fn open_other_side(
    caller: &Caller<'_>,
    [descriptor, _, flags, ..]: [u64; 6],
) -> Result<Answer> {
    let path = terminal_behind(caller, descriptor as i32).ok_or(Errno::NOTTY)?;
    let flags = OFlags::from_bits_retain(flags as u32);
    let own_flags = flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(CWD, &path, own_flags, Mode::empty())?;
    // Had the caller closed its side meanwhile, the number could be another terminal's by now.
    if may_use_terminal(caller, &path) != Some(true) {
        return Err(Errno::IO);
    }
    Ok(Answer::Descriptor {
        file,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
    })
}
