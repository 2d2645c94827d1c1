//! Follows the changes in a folder, for the file helper.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::file_protocol::{Change, ChangeKind};

/// The kernel's own limit is for the whole user, and so for every sandbox together.
const MAX_FOLDERS: usize = 10_000;

const KINDS: [(ReadFlags, ChangeKind); 6] = [
    (ReadFlags::CREATE, ChangeKind::Created),
    (ReadFlags::MOVED_TO, ChangeKind::Created),
    (ReadFlags::MODIFY, ChangeKind::Written),
    (ReadFlags::DELETE, ChangeKind::Removed),
    (ReadFlags::MOVED_FROM, ChangeKind::Renamed),
    (ReadFlags::ATTRIB, ChangeKind::Attributes),
];

pub struct Watch {
    queue: OwnedFd,
    top: PathBuf,
    is_recursive: bool,
    /// Each one's path from the top.
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    pub fn begin(top: &Path, is_recursive: bool) -> io::Result<Self> {
        let mut watch = Self {
            queue: inotify::init(CreateFlags::CLOEXEC)?,
            top: top.into(),
            is_recursive,
            folders: HashMap::new(),
        };
        watch.add(PathBuf::new()).map(|_| watch)
    }

    /// Returns what was in the folder already.
    fn add(&mut self, start: PathBuf) -> io::Result<Vec<PathBuf>> {
        let wanted = KINDS
            .iter()
            .map(|(flag, _)| WatchFlags::from_bits_retain(flag.bits()));
        let wanted = wanted.fold(WatchFlags::ONLYDIR, WatchFlags::union);
        let (mut pending, mut found) = (vec![start], Vec::new());
        while let Some(folder) = pending.pop() {
            if self.folders.len() >= MAX_FOLDERS {
                return Err(io::Error::other(format!(
                    "it has over {MAX_FOLDERS} folders"
                )));
            }
            let place = self.top.join(&folder);
            let number = match inotify::add_watch(&self.queue, &place, wanted) {
                Ok(number) => number,
                Err(errno) if self.folders.is_empty() || errno == rustix::io::Errno::NOSPC => {
                    return Err(errno.into());
                }
                // It has gone again, or is closed.
                Err(_) => continue,
            };
            let entries = self.is_recursive.then(|| fs::read_dir(&place).ok());
            for entry in entries.flatten().into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                pending.extend(
                    entry
                        .file_type()
                        .is_ok_and(|it| it.is_dir())
                        .then(|| path.clone()),
                );
                found.push(path);
            }
            self.folders.insert(number, folder);
        }
        Ok(found)
    }

    /// Returns once the folder has gone.
    pub fn follow(mut self, mut tell: impl FnMut(Change) -> io::Result<()>) -> io::Result<()> {
        let mut tell = |path: &Path, kind| {
            let path = path.to_string_lossy().into();
            tell(Change { path, kind })
        };
        let (queue, mut buffer) = (self.queue.try_clone()?, [MaybeUninit::uninit(); 8192]);
        let mut events = inotify::Reader::new(queue, &mut buffer);
        while !self.folders.is_empty() {
            let event = events.next()?;
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(io::Error::other(
                    "it changed faster than the changes were read",
                ));
            }
            if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let kind = KINDS.iter().find(|(flag, _)| flags.contains(*flag));
            let (Some(folder), Some(name), Some(&(_, kind))) =
                (self.folders.get(&event.wd()), event.file_name(), kind)
            else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            tell(&path, kind)?;
            if self.is_recursive && kind == ChangeKind::Created && flags.contains(ReadFlags::ISDIR)
            {
                // These were made before the new folder was watched.
                (self.add(path)?.iter()).try_for_each(|it| tell(it, ChangeKind::Created))?;
            }
        }
        Ok(())
    }
}
