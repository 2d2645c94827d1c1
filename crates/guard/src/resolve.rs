//! Follows a path as the kernel would for its caller, to whom /proc/self means another process.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::caller::{Caller, handle};
use crate::request::{At, Subject};

const MAX_LINKS: u8 = 40;

/// One name in a folder. It need not exist.
pub struct Entry {
    pub folder: OwnedFd,
    pub name: OsString,
    ends_in_slash: bool,
}

impl Entry {
    pub fn new(folder: OwnedFd, name: &OsStr) -> Self {
        Self {
            folder,
            name: name.into(),
            ends_in_slash: false,
        }
    }

    /// The entry at a real path.
    pub fn at(real: &Path) -> Result<Self> {
        let (folder, name) = real.parent().zip(real.file_name()).ok_or(Errno::NOENT)?;
        Ok(Self::new(folder_without_links(CWD, folder)?, name))
    }

    /// Opens what is in the same folder, through no link and without waiting.
    pub fn open_to_read(&self, name: &OsStr) -> std::io::Result<std::fs::File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        fumehood_sys::files::open(&self.folder, name, flags).map(Into::into)
    }

    /// The name as it was written. A final slash makes the kernel insist on a folder.
    pub fn written(&self) -> OsString {
        let mut name = self.name.clone();
        name.push(if self.ends_in_slash { "/" } else { "" });
        name
    }

    pub fn stat(&self) -> Result<Stat> {
        rustix::fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW)
    }
}

pub enum Reached {
    Entry(Entry),
    /// What one of /proc's links jumped to.
    File(OwnedFd),
}

impl Reached {
    pub fn stat(&self) -> Result<Stat> {
        match self {
            Self::Entry(entry) => entry.stat(),
            Self::File(file) => rustix::fs::fstat(file),
        }
    }

    pub fn handle(&self) -> Result<OwnedFd> {
        match self {
            Self::Entry(entry) => handle(&entry.folder, entry.written(), OFlags::NOFOLLOW),
            Self::File(file) => rustix::io::fcntl_dupfd_cloexec(file, 0),
        }
    }

    pub fn into_file(self) -> Result<OwnedFd> {
        match self {
            Self::File(file) => Ok(file),
            entry => entry.handle(),
        }
    }
}

/// A path that has been copied out of its caller's memory.
pub struct Lookup<'a> {
    pub caller: &'a Caller<'a>,
    start: i32,
    text: Vec<u8>,
    pub is_redirected: bool,
    links_left: Cell<u8>,
}

impl<'a> Lookup<'a> {
    pub fn read(caller: &'a Caller<'a>, at: At) -> Result<Self> {
        Ok(Self::of(caller, at.folder, caller.string(at.path)?))
    }

    pub fn of(caller: &'a Caller<'a>, start: i32, text: Vec<u8>) -> Self {
        let redirected = caller.proc.redirects.apply(&text);
        Self {
            caller,
            start,
            is_redirected: redirected.is_some(),
            text: redirected.unwrap_or(text),
            links_left: Cell::new(MAX_LINKS),
        }
    }

    /// The path as an absolute one, for a message.
    pub fn absolute(&self) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(&self.text));
        if path.is_absolute() {
            return Some(path.into());
        }
        let start = self
            .caller
            .file(self.start)
            .and_then(|start| self.caller.proc.path_of(start));
        Some(start.ok()?.join(path)).filter(|_| !self.text.is_empty())
    }

    /// The last name, even if it is a link.
    pub fn entry(&self) -> Result<Entry> {
        if self.text.starts_with(b"/") {
            return self.split(CWD, &self.text);
        }
        if self.text.is_empty() {
            return Err(Errno::NOENT);
        }
        let start = self.caller.file(self.start)?;
        if self.text.contains(&b'/') {
            return self.split(start.as_fd(), &self.text);
        }
        Ok(Entry::new(start, OsStr::from_bytes(&self.text)))
    }

    pub fn reach(&self, follows: bool) -> Result<Reached> {
        match self.entry()? {
            entry if follows || entry.ends_in_slash => self.follow(entry),
            entry => Ok(Reached::Entry(entry)),
        }
    }

    fn split(&self, start: BorrowedFd<'_>, path: &[u8]) -> Result<Entry> {
        let end = path
            .iter()
            .rposition(|byte| *byte != b'/')
            .map_or(0, |last| last + 1);
        let (trimmed, slashes) = path.split_at(end);
        let (above, name) = match trimmed.iter().rposition(|byte| *byte == b'/') {
            Some(slash) => trimmed.split_at(slash + 1),
            None if trimmed.is_empty() => (&b"/"[..], &b"."[..]),
            None => (&b"."[..], trimmed),
        };
        Ok(Entry {
            folder: self.folder(start, above)?,
            name: OsStr::from_bytes(name).into(),
            ends_in_slash: !slashes.is_empty(),
        })
    }

    fn folder(&self, start: BorrowedFd<'_>, path: &[u8]) -> Result<OwnedFd> {
        match folder_without_links(start, path) {
            Err(Errno::LOOP) => {}
            opened => return opened,
        }
        let mut folder = handle(
            start,
            if path.starts_with(b"/") { "/" } else { "." },
            OFlags::empty(),
        )?;
        for name in path
            .split(|byte| *byte == b'/')
            .filter(|name| !name.is_empty())
        {
            folder = self
                .follow(Entry {
                    folder,
                    name: OsStr::from_bytes(name).into(),
                    ends_in_slash: true,
                })?
                .into_file()?;
        }
        Ok(folder)
    }

    fn follow(&self, mut entry: Entry) -> Result<Reached> {
        loop {
            let mut target = match rustix::fs::readlinkat(&entry.folder, &entry.name, Vec::new()) {
                Ok(target) => target.into_bytes(),
                Err(Errno::INVAL | Errno::NOENT) => return Ok(Reached::Entry(entry)),
                Err(errno) => return Err(errno),
            };
            self.links_left
                .set(self.links_left.get().checked_sub(1).ok_or(Errno::LOOP)?);
            if rustix::fs::fstatfs(&entry.folder)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
                let folder = self.caller.proc.path_of(&entry.folder)?;
                if folder != Path::new("/proc") {
                    self.caller.proc.refuse_own(&folder)?;
                    return handle(&entry.folder, entry.written(), OFlags::empty())
                        .and_then(|file| self.caller.if_still_waiting(Reached::File(file)));
                }
                // /proc answers to a thread's id as it does to a process's.
                if entry.name == "self" || entry.name == "thread-self" {
                    target = self.caller.thread.to_string().into_bytes();
                }
            }
            let next = self.split(entry.folder.as_fd(), &target)?;
            entry = Entry {
                ends_in_slash: entry.ends_in_slash || next.ends_in_slash,
                ..next
            };
        }
    }
}

fn folder_without_links(start: BorrowedFd<'_>, path: impl rustix::path::Arg) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A descriptor for a file that exists.
pub fn subject(caller: &Caller<'_>, subject: Subject) -> Result<OwnedFd> {
    match subject {
        Subject::Descriptor(..0) => Err(Errno::BADF),
        Subject::Descriptor(descriptor) => caller.file(descriptor),
        Subject::Path(_, flags)
            if !(AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).contains(flags) =>
        {
            Err(Errno::INVAL)
        }
        Subject::Path(at, flags) => match Lookup::read(caller, at)? {
            lookup if lookup.text.is_empty() && flags.contains(AtFlags::EMPTY_PATH) => {
                caller.file(at.folder)
            }
            lookup => lookup
                .reach(!flags.contains(AtFlags::SYMLINK_NOFOLLOW))?
                .into_file(),
        },
    }
}
