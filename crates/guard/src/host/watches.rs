//! Keeps inotify to what the command may read. Landlock does not judge a watch, which tells the name
//! of every file that is used in a folder, and the moment of each key that is pressed on a terminal.

use std::os::fd::AsRawFd;

use fumehood_sys::notify::Answer;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use crate::caller::Caller;
use crate::judge::Judge;
use crate::resolve::Lookup;

/// The guard needs the caller's own instance, and containers deny the call that takes it.
fn can_take_descriptors() -> bool {
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    let taken = own.and_then(|it| pidfd_getfd(&it, it.as_raw_fd(), PidfdGetfdFlags::empty()));
    !matches!(taken, Err(Errno::PERM))
}

pub fn add(judge: &Judge, caller: &Caller<'_>) -> Result<Answer> {
    let [instance, path, events, ..] = caller.call.arguments;
    let instance = match caller.copy_of(instance as i32) {
        Err(Errno::PERM) if !can_take_descriptors() => return Ok(Answer::Continue),
        taken => taken?,
    };
    let events = WatchFlags::from_bits_retain(events as u32);
    let lookup = Lookup::of(caller, libc::AT_FDCWD, caller.string(path)?);
    let file = lookup
        .reach(!events.contains(WatchFlags::DONT_FOLLOW))?
        .into_file()?;
    let real = caller.proc.path_of(&file)?;
    let is_shown = (judge.reach.as_ref()).is_some_and(|reach| reach.may_watch(&real));
    let is_hidden =
        judge.hides(&real).or(judge.hides_open(&file)).is_some() && !judge.rules.opens(&real);
    if !is_shown || is_hidden {
        return Err(Errno::ACCESS);
    }
    // This link leads to the very file, even if that is a link itself.
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    inotify::add_watch(instance, name, events - WatchFlags::DONT_FOLLOW).map(Answer::Number)
}
