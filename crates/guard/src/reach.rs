//! Which of the host's files the command may change. Landlock knows nothing of modes, owners,
//! times or attributes, nor of a read grant inside a write grant.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use fumehood_plan::names::DEVICES;
use fumehood_plan::paths::is_within;
use fumehood_plan::view::View;
use fumehood_sys::notify::Answer;

/// `TIOCGPTPEER`.
pub const OPEN_OTHER_SIDE: u32 = 0x5441;
const TERMINALS: &str = "/dev/pts";

pub struct Reach {
    view: View,
}

impl Reach {
    pub fn new(view: &View) -> Self {
        Self {
            view: view.without_files(),
        }
    }

    pub fn may_change(&self, real: &Path) -> bool {
        // A pipe, a socket or a memory file is in no folder.
        let is_nameless =
            real.is_relative() || real.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        // The scratch's own mode is what keeps the host's other users out.
        let is_in_scratch = is_within(real, &self.view.scratch) && real != self.view.scratch;
        is_nameless || is_in_scratch || self.view.is_writable(real)
    }

    pub fn may_read(&self, real: &Path) -> bool {
        self.may_change(real)
            || real == self.view.scratch
            || real.starts_with("/proc")
            || real.starts_with("/dev")
            || self.view.shows(real)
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
