//! Adds up the memory and the scratch that a tree uses.

use std::collections::HashSet;

use rustix::fs::CWD;

use super::holdings::{Holdings, Look, Unlinked, live_thread};
use super::state::{Sampler, Scratch};
use fumehood_sys::files::{self, number_after};

const MEMORY_FILE: &[u8] = b"/memfd:";
/// What /proc calls an anonymous shared mapping, and a System V segment.
const SHARED_MAPPINGS: [&[u8]; 2] = [b"/dev/zero ", b"/SYSV"];

/// What is in the processes' page tables.
#[derive(Default)]
struct Resident {
    private: u64,
    shared: u64,
}

impl Resident {
    fn with(&self, in_files: u64) -> u64 {
        // A mapped file shows in both.
        self.private.saturating_add(self.shared.max(in_files))
    }
}

fn sum<'a>(files: impl Iterator<Item = &'a Unlinked>) -> u64 {
    files.map(|file| file.bytes).fold(0, u64::saturating_add)
}

fn in_open_memory_files(holdings: &Holdings) -> u64 {
    let files = holdings.unlinked.values();
    sum(files.filter(|file| file.is_open && file.path.starts_with(MEMORY_FILE)))
}

/// The most that could be in shared memory whose size /proc does not show.
fn most_unseen(holdings: &Holdings) -> u64 {
    let closed = holdings.unlinked.values().filter(|file| !file.is_open);
    // A memory file can be far larger than its mapping.
    if holdings.is_partial || (closed.clone()).any(|file| file.path.starts_with(MEMORY_FILE)) {
        return u64::MAX;
    }
    sum(closed.filter(|file| (SHARED_MAPPINGS.iter()).any(|name| file.path.starts_with(name))))
}

impl Sampler {
    /// Call it just before the command starts. Returns how much the host has gained since.
    pub fn note_hosts_shared_memory(&mut self) -> u64 {
        let totals = files::read(CWD, "/proc/meminfo").unwrap_or_default();
        let now = number_after(&totals, "Shmem:").unwrap_or(0) << 10;
        let least = self.least_shared.map_or(now, |least| least.min(now));
        self.least_shared = Some(least);
        now - least
    }

    /// A quick measure, in which a page counts once for each process that shares it.
    pub fn rough_memory_bytes(&self) -> u64 {
        let (resident, in_files) = self.quick_look();
        resident.with(in_files)
    }

    /// Memory in use. It is measured with care only if it could be more than `most`.
    pub fn memory_bytes(&mut self, most: u64) -> u64 {
        let gained = self.note_hosts_shared_memory();
        let (resident, in_files) = self.quick_look();
        let in_sockets = self.sockets.upper_bound();
        if resident
            .with(in_files.max(gained))
            .saturating_add(in_sockets)
            <= most
        {
            return resident.with(in_files);
        }
        let holdings = self.holdings(Look::Thorough);
        let seen =
            (self.scratch_in_memory(&holdings)).saturating_add(in_open_memory_files(&holdings));
        // What cannot be seen is no more than the whole host has gained.
        let most_in_files = seen.saturating_add(most_unseen(&holdings));
        let in_files = seen.max(gained.min(most_in_files));
        // The rest of the gain is known to be others', and is never held against this tree.
        let of_others = gained.saturating_sub(most_in_files);
        self.least_shared = self.least_shared.map(|least| least + of_others);
        let held = self.is_on_host().then_some(&holdings.sockets);
        let in_sockets = self.sockets.queued(held).all;
        let used = |resident: Resident| resident.with(in_files).saturating_add(in_sockets);
        match used(resident) {
            rough if rough <= most => rough,
            _ => used(self.resident(true)),
        }
    }

    /// The tree's sockets, if it shares a network namespace with others.
    pub fn held_sockets(&self) -> Option<HashSet<u64>> {
        (self.is_on_host()).then(|| self.holdings(Look::Thorough).sockets)
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.scratch, Scratch::Folder(_))
    }

    fn holdings(&self, look: Look) -> Holdings {
        self.as_owner(|| Holdings::of(&self.tree, look))
    }

    fn quick_look(&self) -> (Resident, u64) {
        let holdings = self.holdings(Look::Quick);
        let in_files =
            (self.scratch_in_memory(&holdings)).saturating_add(in_open_memory_files(&holdings));
        (self.resident(false), in_files)
    }

    /// If `exact`, which is slow, a page is divided among the processes that share it.
    fn resident(&self, exact: bool) -> Resident {
        let mut resident = Resident::default();
        self.as_owner(|| {
            let members = self.tree.members().unwrap_or_default().into_iter();
            for folder in members.filter_map(|pid| live_thread(&self.tree, pid)) {
                let read = |name| files::read(&self.tree.proc, format!("{folder}/{name}")).ok();
                let bytes = |text: &str, key| number_after(text, key).unwrap_or(0) << 10;
                let status = read("status").unwrap_or_default();
                let [anonymous, swapped, shared] = match exact.then(|| read("smaps_rollup")) {
                    Some(Some(rollup)) => {
                        ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"].map(|key| bytes(&rollup, key))
                    }
                    _ => ["RssAnon:", "VmSwap:", "RssShmem:"].map(|key| bytes(&status, key)),
                };
                resident.private += anonymous + swapped + bytes(&status, "VmPTE:");
                resident.shared += shared;
            }
        });
        resident
    }

    pub fn scratch_bytes(&self) -> u64 {
        let holdings = self.is_on_host().then(|| self.holdings(Look::Mappings));
        self.scratch_bytes_with(&holdings.unwrap_or_default())
    }

    /// No process can hold a nameless file yet.
    pub fn bytes_before_any_command(&self) -> u64 {
        self.scratch_bytes_with(&Holdings::default())
    }

    /// What is held open or mapped, has no name left, and is not in memory.
    pub fn unlinked_bytes_on_disk(&self) -> u64 {
        let holdings = self.holdings(Look::Mappings);
        let in_memory = || SHARED_MAPPINGS.into_iter().chain([MEMORY_FILE]);
        let files = holdings.unlinked.values();
        sum(files.filter(|file| !in_memory().any(|start| file.path.starts_with(start))))
    }

    fn scratch_bytes_with(&self, holdings: &Holdings) -> u64 {
        match &self.scratch {
            Scratch::Mount(mount) => rustix::fs::fstatvfs(mount).map_or(0, |scratch| {
                scratch.f_blocks.saturating_sub(scratch.f_bfree) * scratch.f_frsize
            }),
            Scratch::Folder(folder) => {
                let (files, place) = (holdings.unlinked.values(), folder.path.as_os_str());
                let unlinked = files.filter(|file| file.path.starts_with(place.as_encoded_bytes()));
                folder.bytes_used().saturating_add(sum(unlinked))
            }
        }
    }

    fn scratch_in_memory(&self, holdings: &Holdings) -> u64 {
        match &self.scratch {
            _ if self.is_stored => 0,
            Scratch::Folder(folder)
                if rustix::fs::statfs(&folder.path)
                    .is_ok_and(|system| system.f_type != libc::TMPFS_MAGIC) =>
            {
                0
            }
            _ => self.scratch_bytes_with(holdings),
        }
    }
}
