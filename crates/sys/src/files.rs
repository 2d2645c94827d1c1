//! Reading and writing the small files of /proc and cgroups, and waiting on descriptors.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::path::Arg;

pub fn open(dir: impl AsFd, path: impl Arg, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(
        dir,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

/// Opens a path that was real when it was looked at. A link may have been put there since.
pub fn open_without_links(dir: impl AsFd, path: impl Arg) -> io::Result<OwnedFd> {
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    Ok(rustix::fs::openat2(
        dir,
        path,
        flags,
        Mode::empty(),
        resolve,
    )?)
}

/// Reads a file that a process can put its own name in, which need not be UTF-8.
pub fn read(dir: impl AsFd, path: impl Arg) -> io::Result<String> {
    // These files report no size, and `take` stops the standard library from asking for one.
    let mut file = File::from(open(dir, path, OFlags::RDONLY)?).take(u64::MAX);
    let mut bytes = Vec::with_capacity(2048);
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn write(dir: impl AsFd, path: impl Arg, text: &str) -> io::Result<()> {
    File::from(open(dir, path, OFlags::WRONLY)?).write_all(text.as_bytes())
}

/// The word after `key` on the line that starts with it.
pub fn word_after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(key)).then(|| words.next())?
    })
}

pub fn number_after(text: &str, key: &str) -> Option<u64> {
    word_after(text, key)?.parse().ok()
}

/// Field `number` of a /proc/PID/stat, counted as in proc(5).
pub fn stat_field(stat: &str, number: usize) -> Option<u64> {
    // The name, field 2, may hold spaces and brackets.
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name
        .split(' ')
        .nth(number.checked_sub(3)?)?
        .trim()
        .parse()
        .ok()
}

/// The entries of a folder whose names are numbers: processes, or descriptors.
pub fn numbered_entries(dir: impl AsFd) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in rustix::fs::Dir::read_from(dir)? {
        numbers.extend(
            entry?
                .file_name()
                .to_str()
                .ok()
                .and_then(|name| name.parse::<i32>().ok()),
        );
    }
    Ok(numbers)
}

/// Waits until a descriptor is readable or closed, and says which are.
pub fn wait_readable<const N: usize>(
    descriptors: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let ready = readable_among(descriptors.into_iter().flatten(), timeout)?;
    Ok(descriptors.map(|fd| fd.is_some_and(|fd| ready.has(fd))))
}

/// The descriptors that a wait found readable or closed.
pub struct Ready(Vec<RawFd>);

impl Ready {
    pub fn has(&self, descriptor: impl AsFd) -> bool {
        self.0.contains(&descriptor.as_fd().as_raw_fd())
    }
}

pub fn readable_among<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> io::Result<Ready> {
    let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut polled = Vec::from_iter(descriptors.into_iter().map(watch));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))?;
    polled.retain(|polled| !polled.revents().is_empty());
    Ok(Ready(
        polled
            .iter()
            .map(|polled| polled.as_fd().as_raw_fd())
            .collect(),
    ))
}

pub fn is_writable(descriptor: impl AsFd) -> bool {
    let mut polled = [PollFd::new(&descriptor, PollFlags::OUT)];
    rustix::event::poll(&mut polled, Some(&Default::default())) == Ok(1)
}

pub fn is_readable(descriptor: impl AsFd) -> bool {
    wait_readable([Some(descriptor.as_fd())], Some(Duration::ZERO)).is_ok_and(|[ready]| ready)
}

/// Waits for `events`, an error or a hang-up, and says which came.
pub fn wait_for(descriptor: impl AsFd, events: PollFlags) -> io::Result<PollFlags> {
    let mut polled = [PollFd::new(&descriptor, events)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
    let [polled] = polled;
    Ok(polled.revents())
}

pub fn is_null_device(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
        && stat.st_rdev == rustix::fs::makedev(1, 3)
}
