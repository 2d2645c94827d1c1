//! Keeps inotify to what the command may read. Landlock does not judge a watch, which tells the name
//! of every file that is used in a folder, and the moment of each key that is pressed on a terminal.
//!
//! Without mounts the guard adds each watch, so it needs the caller's instance. Containers deny the call
//! that takes a descriptor, so there the guard makes each instance and keeps a copy.
//!
//! A watch on a hidden file succeeds and never fires, since watchers of a whole project stop at an error.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use fumehood_sys::files;
use fumehood_sys::notify::Answer;
use fumehood_sys::tree::Tree;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use syscalls::Sysno;

use crate::caller::Caller;
use crate::judge::Judge;
use crate::replace::errno;
use crate::resolve::Lookup;

pub const CALLS: &[Sysno] = &[
    Sysno::inotify_add_watch,
    Sysno::inotify_init1,
    #[cfg(target_arch = "x86_64")]
    Sysno::inotify_init,
];
const MAX_REMEMBERED: usize = 1024;

/// All instances have one inode. So each is known by that of its first watch, which is on a nameless file.
type Mark = u64;

struct Kept {
    instance: OwnedFd,
    _marked: OwnedFd,
}

pub struct Watches {
    can_take_descriptors: LazyCell<bool>,
    kept: HashMap<Mark, Kept>,
    /// By thread and descriptor, since /proc lists every watch whenever it is asked for one.
    remembered: HashMap<(i32, i32), Mark>,
    /// What is watched in the place of a hidden file.
    still: LazyCell<Result<OwnedFd>>,
}

fn can_take_descriptors() -> bool {
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    let taken = own.and_then(|it| pidfd_getfd(&it, it.as_raw_fd(), PidfdGetfdFlags::empty()));
    !matches!(taken, Err(Errno::PERM))
}

fn nameless_file() -> Result<OwnedFd> {
    rustix::fs::memfd_create("watched", MemfdFlags::CLOEXEC)
}

/// What a call to add a watch is about.
struct Subject {
    file: OwnedFd,
    real: PathBuf,
    is_hidden: bool,
    events: WatchFlags,
}

impl Subject {
    fn of(judge: &Judge, caller: &Caller<'_>) -> Result<Self> {
        let [_, path, events, ..] = caller.call.arguments;
        let events = WatchFlags::from_bits_retain(events as u32);
        let lookup = Lookup::of(caller, libc::AT_FDCWD, caller.string(path)?);
        let file = lookup
            .reach(!events.contains(WatchFlags::DONT_FOLLOW))?
            .into_file()?;
        let real = caller.proc.path_of(&file)?;
        let is_hidden =
            judge.hides(&real).or(judge.hides_open(&file)).is_some() && !judge.rules.opens(&real);
        Ok(Self {
            file,
            real,
            is_hidden,
            events,
        })
    }
}

fn watch(instance: impl AsFd, file: &OwnedFd, events: WatchFlags) -> Result<i32> {
    // This link leads to the very file, even if that is a link itself.
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    inotify::add_watch(instance, name, events - WatchFlags::DONT_FOLLOW)
}

fn mark_of(tree: &Tree, thread: i32, descriptor: i32) -> Option<Mark> {
    let facts = files::read(&tree.proc, format!("{thread}/fdinfo/{descriptor}")).ok()?;
    let (_, rest) = facts.split_once("\ninotify wd:1 ino:")?;
    Mark::from_str_radix(rest.split(' ').next()?, 16).ok()
}

fn marks_in_use(tree: &Tree) -> HashSet<Mark> {
    let of_process = |pid| {
        let folder = files::open(&tree.proc, format!("{pid}/fd"), OFlags::RDONLY);
        let descriptors = folder.and_then(files::numbered_entries).unwrap_or_default();
        (descriptors.into_iter()).filter_map(move |it| mark_of(tree, pid, it))
    };
    tree.descendants().flat_map(of_process).collect()
}

impl Watches {
    pub fn new() -> Self {
        Self {
            can_take_descriptors: LazyCell::new(can_take_descriptors),
            kept: HashMap::new(),
            remembered: HashMap::new(),
            still: LazyCell::new(nameless_file),
        }
    }

    /// The kernel refuses what the mounts do not show, so any other call can go on.
    pub fn among_mounts(&self, judge: &Judge, caller: &Caller<'_>) -> Result<Answer> {
        let [instance, ..] = caller.call.arguments;
        let hidden = Subject::of(judge, caller).ok().filter(|it| it.is_hidden);
        match hidden.and_then(|it| Some((it, caller.copy_of(instance as i32).ok()?))) {
            Some((subject, instance)) => self.add(instance, &subject),
            None => Ok(Answer::Continue),
        }
    }

    pub fn on_the_host(
        &mut self,
        judge: &Judge,
        caller: &Caller<'_>,
        tree: &Tree,
        call: Sysno,
    ) -> Result<Answer> {
        let [first, ..] = caller.call.arguments;
        if call != Sysno::inotify_add_watch {
            let flags = if call == Sysno::inotify_init1 {
                first
            } else {
                0
            };
            return self.make(tree, CreateFlags::from_bits_retain(flags as u32));
        }
        let instance = match *self.can_take_descriptors {
            true => caller.copy_of(first as i32)?,
            false => self.find(caller, tree, first as i32)?,
        };
        let subject = Subject::of(judge, caller)?;
        if !(judge.reach.as_ref()).is_some_and(|reach| reach.may_watch(&subject.real)) {
            return Err(Errno::ACCESS);
        }
        self.add(instance, &subject)
    }

    fn add(&self, instance: OwnedFd, subject: &Subject) -> Result<Answer> {
        if !subject.is_hidden {
            return watch(instance, &subject.file, subject.events).map(Answer::Number);
        }
        let still = self.still.as_ref().map_err(|errno| *errno)?;
        let events = subject.events - WatchFlags::ONLYDIR - WatchFlags::MASK_CREATE;
        watch(instance, still, events).map(Answer::Number)
    }

    fn make(&mut self, tree: &Tree, flags: CreateFlags) -> Result<Answer> {
        if *self.can_take_descriptors {
            return Ok(Answer::Continue);
        }
        // The copy of one that the command has closed still counts against its user.
        let in_use = LazyCell::new(|| marks_in_use(tree));
        self.kept.retain(|mark, _| in_use.contains(mark));
        self.remembered.clear();
        let instance = inotify::init(flags | CreateFlags::CLOEXEC)?;
        let marked = nameless_file()?;
        watch(&instance, &marked, WatchFlags::MOVE_SELF)?;
        let (mark, file) = (rustix::fs::fstat(&marked)?.st_ino, instance.try_clone());
        let kept = Kept {
            instance,
            _marked: marked,
        };
        self.kept.insert(mark, kept);
        Ok(Answer::Descriptor {
            file: file.map_err(errno)?,
            close_on_exec: flags.contains(CreateFlags::CLOEXEC),
        })
    }

    /// A caller that swaps its descriptors can only get a watch on another of the sandbox's instances.
    fn find(&mut self, caller: &Caller<'_>, tree: &Tree, descriptor: i32) -> Result<OwnedFd> {
        caller.file(descriptor)?;
        let key = (caller.thread, descriptor);
        let mark = self.remembered.get(&key).copied();
        let mark =
            (mark.or_else(|| mark_of(tree, caller.thread, descriptor))).ok_or(Errno::INVAL)?;
        let kept = self.kept.get(&mark).ok_or(Errno::INVAL)?;
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.insert(key, mark);
        kept.instance.try_clone().map_err(errno)
    }
}
