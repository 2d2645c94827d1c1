//! The files and sockets that a tree keeps alive through its descriptors and mappings.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use rustix::fs::{CWD, FileType, MemfdFlags, OFlags};

use fumehood_sys::files::{self, number_after, stat_field};
use fumehood_sys::tree::Tree;

const RESIDENT_PAGES_FIELD: usize = 24;
const UNLINKED: &[u8] = b" (deleted)";

/// The kernel keeps every memory file on one mount of its own.
static MEMORY_FILES_MOUNT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let sample = rustix::fs::memfd_create("sample", MemfdFlags::CLOEXEC).ok()?;
    let facts = files::read(CWD, format!("/proc/self/fdinfo/{}", sample.as_raw_fd()));
    number_after(&facts.ok()?, "mnt_id:")
});

/// How hard to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// At the descriptors of one thread of each process.
    Quick,
    /// At its mappings too.
    Mappings,
    /// And at every thread, since one can have descriptors of its own.
    Thorough,
}

/// A file that has no name left.
pub struct Unlinked {
    pub path: Vec<u8>,
    /// Its size if it is open. Otherwise /proc shows only how far into it a mapping reaches.
    pub bytes: u64,
    pub is_open: bool,
}

#[derive(Default)]
pub struct Holdings {
    /// By device and inode.
    pub unlinked: HashMap<(u64, u64), Unlinked>,
    pub sockets: HashSet<u64>,
    /// Some process may hold a memory file that is not listed. Only a thorough look finds that out.
    pub is_partial: bool,
}

fn threads(tree: &Tree, pid: i32) -> impl Iterator<Item = String> {
    let folder = files::open(&tree.proc, format!("{pid}/task"), OFlags::RDONLY);
    let threads = folder.and_then(files::numbered_entries).unwrap_or_default();
    (threads.into_iter()).map(move |thread| format!("{pid}/task/{thread}"))
}

/// The folder of a thread that still has the process's memory. Its first thread may have exited.
pub fn live_thread(tree: &Tree, pid: i32) -> Option<String> {
    threads(tree, pid).find(|thread| is_live(tree, thread))
}

fn is_live(tree: &Tree, thread: &str) -> bool {
    let stat = files::read(&tree.proc, format!("{thread}/stat")).unwrap_or_default();
    stat_field(&stat, RESIDENT_PAGES_FIELD) > Some(0)
}

impl Holdings {
    pub fn of(tree: &Tree, look: Look) -> Self {
        let mut holdings = Self::default();
        for pid in tree.descendants() {
            let Some(live) = live_thread(tree, pid) else {
                continue;
            };
            if look != Look::Thorough {
                holdings.add_descriptors(tree, &live);
            } else {
                for thread in threads(tree, pid) {
                    holdings.add_descriptors(tree, &thread);
                    // A thread that is ending is closed too.
                    holdings.is_partial |= hides_memory(tree, &thread) && is_live(tree, &thread);
                }
            }
            if look != Look::Quick {
                holdings.add_mappings(tree, &live);
            }
        }
        holdings
    }

    fn add_descriptors(&mut self, tree: &Tree, thread: &str) {
        for (path, stat) in tree.open_files(thread) {
            if FileType::from_raw_mode(stat.st_mode) == FileType::Socket {
                self.sockets.insert(stat.st_ino);
            } else if path.ends_with(UNLINKED) {
                let file = Unlinked {
                    path,
                    bytes: stat.st_blocks.unsigned_abs() * 512,
                    is_open: true,
                };
                self.unlinked.insert((stat.st_dev, stat.st_ino), file);
            }
        }
    }

    fn add_mappings(&mut self, tree: &Tree, thread: &str) {
        let maps = files::read(&tree.proc, format!("{thread}/maps")).unwrap_or_default();
        for (identity, mapped) in maps.lines().filter_map(unlinked_mapping) {
            let bytes = mapped.bytes;
            let file = self.unlinked.entry(identity).or_insert(mapped);
            if !file.is_open {
                file.bytes = file.bytes.max(bytes);
            }
        }
    }
}

/// Whether a thread could hold a memory file that cannot be measured. The descriptors of one that is
/// non-dumpable or has another uid are closed, but its user namespace's owner can see their mounts.
fn hides_memory(tree: &Tree, thread: &str) -> bool {
    let open = |name| files::open(&tree.proc, format!("{thread}/{name}"), OFlags::RDONLY);
    if !open("fd").is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        return false;
    }
    let has_memory_file = || {
        let (wanted, folder) = ((*MEMORY_FILES_MOUNT)?, open("fdinfo").ok()?);
        let mut numbers = files::numbered_entries(&folder).ok()?.into_iter();
        Some(
            numbers.any(|number| match files::read(&folder, number.to_string()) {
                Ok(facts) => number_after(&facts, "mnt_id:") == Some(wanted),
                Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
            }),
        )
    };
    has_memory_file().unwrap_or(true)
}

fn unlinked_mapping(line: &str) -> Option<((u64, u64), Unlinked)> {
    let mut words = Some(line)
        .filter(|line| line.as_bytes().ends_with(UNLINKED))?
        .splitn(6, ' ');
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = words.next()?.split_once('-')?;
    let offset = hex(words.nth(1)?)?;
    let (major, minor) = words.next()?.split_once(':')?;
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = words.next()?.parse().ok()?;
    let file = Unlinked {
        path: words.next()?.trim_start().into(),
        bytes: offset.saturating_add(hex(end)?.saturating_sub(hex(start)?)),
        is_open: false,
    };
    Some(((device, inode), file))
}
