//! Refuses a command line that would write over a file that it also names for something else.
//!
//! Files are compared by device and inode, so no spelling or link hides a clash. Nothing is opened.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, Stat};
use rustix::stdio::{stderr, stdin, stdout};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// A file, with what the command line calls it: an option, or words such as "the script".
pub type Named = (&'static str, PathBuf);

#[derive(PartialEq)]
enum Identity {
    Existing(Inode),
    /// The folder that it would be created in, and its name there.
    Future(Inode, OsString),
}

#[derive(PartialEq)]
struct Inode(u64, u64);

impl Identity {
    /// A pipe, a terminal or /dev/null keeps nothing that could be lost, and has none.
    fn of(stat: &Stat) -> Option<Self> {
        let kind = FileType::from_raw_mode(stat.st_mode);
        matches!(kind, FileType::RegularFile | FileType::BlockDevice)
            .then_some(Self::Existing(Inode(stat.st_dev, stat.st_ino)))
    }

    fn of_descriptor(descriptor: BorrowedFd<'_>) -> Option<Self> {
        Self::of(&rustix::fs::fstat(descriptor).ok()?)
    }

    fn of_path(path: &Path) -> Option<Self> {
        if let Ok(stat) = rustix::fs::stat(path) {
            return Self::of(&stat);
        }
        // A dangling link names the file that would be created at its end.
        let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let links = std::iter::successors(Some(Path::new(".").join(path)), follow);
        let end = links.take(MAX_LINKS).last()?;
        let folder = rustix::fs::stat(end.parent()?).ok()?;
        let folder = Inode(folder.st_dev, folder.st_ino);
        Some(Self::Future(folder, end.file_name()?.into()))
    }
}

/// Whether `path` names an open descriptor, which others may be writing to.
pub fn is_stream(path: &Path) -> bool {
    let in_folder_of_descriptors = path.parent().is_some_and(|folder| {
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    });
    in_folder_of_descriptors
        || ["/dev/stdout", "/dev/stderr"]
            .map(Path::new)
            .contains(&path)
}

/// A file that fumehood is asked to write.
pub struct Destination<'a> {
    option: &'static str,
    path: &'a Path,
    identity: Identity,
    /// What the file holds is kept, and more is added.
    appends: bool,
}

impl<'a> Destination<'a> {
    pub fn replaced(option: &'static str, path: &'a Path) -> Option<Self> {
        Some(Self {
            option,
            path,
            identity: Identity::of_path(path)?,
            appends: is_stream(path),
        })
    }

    pub fn appended(option: &'static str, path: &'a Path) -> Option<Self> {
        Self::replaced(option, path).map(|destination| Self {
            appends: true,
            ..destination
        })
    }

    fn clash(&self, other: &str) -> String {
        let (option, path) = (self.option, self.path.display());
        format!("{option} and {other} name the same file, {path}: give {option} a file of its own")
    }

    fn check_standard_streams(&self) -> Result<(), String> {
        let is_this = |stream| Identity::of_descriptor(stream).as_ref() == Some(&self.identity);
        if is_this(stdin()) {
            return Err(self.clash("standard input"));
        }
        for (name, stream) in [("standard output", stdout()), ("standard error", stderr())] {
            let both_append = || {
                let flags = rustix::fs::fcntl_getfl(stream);
                self.appends && flags.is_ok_and(|flags| flags.contains(OFlags::APPEND))
            };
            if !is_stream(self.path) && is_this(stream) && !both_append() {
                return Err(self.clash(name));
            }
        }
        Ok(())
    }
}

/// `inputs` must not change at all. `arguments` may only be added to, as a log is.
pub fn check(
    destinations: &[Destination<'_>],
    inputs: impl Iterator<Item = Named>,
    arguments: impl Iterator<Item = PathBuf>,
) -> Result<(), String> {
    if destinations.is_empty() {
        return Ok(());
    }
    let at = |path: &Path| {
        let identity = Identity::of_path(path);
        (destinations.iter()).filter(move |it| Some(&it.identity) == identity.as_ref())
    };
    for (index, first) in destinations.iter().enumerate() {
        for second in destinations.iter().skip(index + 1) {
            let are_streams = is_stream(first.path) && is_stream(second.path);
            if first.identity == second.identity && !are_streams {
                return Err(first.clash(second.option));
            }
        }
    }
    for (name, path) in inputs {
        at(&path).try_for_each(|destination| Err(destination.clash(name)))?;
    }
    // An argument is any word, so it counts only where there is something to lose.
    let is_erased =
        |it: &&Destination<'_>| !it.appends && matches!(it.identity, Identity::Existing(_));
    if destinations.iter().any(|it| is_erased(&it)) {
        for path in arguments.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0)) {
            (at(&path).filter(is_erased))
                .try_for_each(|destination| Err(destination.clash("an argument")))?;
        }
    }
    (destinations.iter()).try_for_each(Destination::check_standard_streams)
}

/// For a command that prints what it makes of `inputs`.
pub fn check_stdout(inputs: impl IntoIterator<Item = Named>) -> Result<(), String> {
    let output = Identity::of_descriptor(stdout());
    let is_output = |(_, path): &Named| output.is_some() && Identity::of_path(path) == output;
    inputs
        .into_iter()
        .find(is_output)
        .map_or(Ok(()), |(name, path)| {
            let path = path.display();
            Err(format!(
                "standard output and {name} name the same file, {path}: send the output to another"
            ))
        })
}

/// The standard stream that writes to the same regular file as `stat` describes.
pub fn standard_stream_to(stat: &Stat) -> Option<BorrowedFd<'static>> {
    let file = Identity::of(stat)?;
    [stdout(), stderr()]
        .into_iter()
        .find(|stream| Identity::of_descriptor(*stream).as_ref() == Some(&file))
}
