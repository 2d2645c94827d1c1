//! A judged file that git opens and writes, rather than renaming it into place.
//!
//! The command gets a descriptor that cannot be written to, with a number for which seccomp hands
//! `write` to the guard. So the guard sees each byte before it reaches the file.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::process::Resource;
use syscalls::Sysno;

use super::{checkout, contents};
use crate::caller::Caller;
use crate::event::Operation;
use crate::judge::{Judge, Verdict};
use crate::resolve::Entry;
use fumehood_plan::rules::git::layout::Format;
use fumehood_sys::notify::Answer;

/// The last that the usual limit allows, which few programs reach by themselves.
pub static DRAFT_DESCRIPTOR: LazyLock<i32> = LazyLock::new(|| {
    let most = rustix::process::getrlimit(Resource::Nofile).current;
    most.unwrap_or(u64::MAX).clamp(1, 1024) as i32 - 1
});
/// A shell's redirection copies the descriptor, and is told at once that it will not work.
pub const DRAFT_CALLS: &[Sysno] = &[
    Sysno::write,
    Sysno::dup3,
    #[cfg(target_arch = "x86_64")]
    Sysno::dup2,
];
const MAX_DRAFTS: usize = 16;
/// Each write is judged with all before it.
const MAX_WRITES: u32 = 2048;

struct Draft {
    /// Of the descriptor that the command has.
    inode: (u64, u64),
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Judged { bytes: Vec<u8>, writes: u32 },
    Copied(checkout::Copy),
}

#[derive(Default)]
pub struct Drafts(VecDeque<Draft>);

fn commit(judge: &Judge, verdict: &Verdict, bytes: &[u8]) -> Result<()> {
    let place = verdict.place.as_ref().ok_or(Errno::ACCESS)?;
    contents::commit(
        judge,
        &Entry::at(&verdict.path)?,
        verdict,
        place,
        None,
        bytes,
    )
}

impl Drafts {
    /// `None` if the file is not judged by its contents.
    pub fn open(
        &mut self,
        judge: &Judge,
        caller: &Caller<'_>,
        verdict: &Verdict,
        flags: OFlags,
    ) -> Option<Result<Answer>> {
        let path = &verdict.path;
        let is_free = || caller.file(*DRAFT_DESCRIPTOR).is_err();
        let contents = if let Some(place) = &verdict.place {
            let format = contents::format_of(place)?;
            if is_free() {
                Self::start_judged(judge, verdict, format, flags)
            } else {
                Err(deny_unseen(judge, path))
            }
        } else {
            let tree = checkout::tree_around(judge, verdict)?;
            let is_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
            (is_new && path.symlink_metadata().is_err() && is_free()).then_some(())?;
            checkout::Copy::start(judge, tree, path).map(Contents::Copied)
        };
        Some(contents.and_then(|contents| self.hand_out(caller, path.clone(), contents, flags)))
    }

    fn start_judged(
        judge: &Judge,
        verdict: &Verdict,
        format: Format,
        flags: OFlags,
    ) -> Result<Contents> {
        let exists = match verdict.path.symlink_metadata() {
            Ok(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Ok(metadata) if metadata.is_dir() => return Err(Errno::ISDIR),
            Err(_) if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
            metadata => metadata.is_ok(),
        };
        let is_replaced = flags.contains(OFlags::TRUNC) && !matches!(format, Format::Config);
        if format == Format::Index || (exists && !is_replaced) {
            return Err(deny_unseen(judge, &verdict.path));
        }
        // An empty pointer or reference would stop git, so those appear only once they are written.
        if !exists
            && !matches!(
                format,
                Format::GitFile | Format::GitDir | Format::CommonDir | Format::Reference
            )
        {
            commit(judge, verdict, b"")?;
        }
        Ok(Contents::Judged {
            bytes: Vec::new(),
            writes: 0,
        })
    }

    fn hand_out(
        &mut self,
        caller: &Caller<'_>,
        path: PathBuf,
        contents: Contents,
        flags: OFlags,
    ) -> Result<Answer> {
        let file =
            rustix::fs::memfd_create("draft", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SEAL)?;
        let stat = rustix::fs::fstat(&file)?;
        self.0.truncate(MAX_DRAFTS - 1);
        self.0.push_front(Draft {
            inode: (stat.st_dev, stat.st_ino),
            path,
            contents,
        });
        let (number, close_on_exec) = (Some(*DRAFT_DESCRIPTOR), flags.contains(OFlags::CLOEXEC));
        (caller.listener)
            .add(caller.call, file.as_fd(), number, close_on_exec)
            .map(Answer::Number)
    }

    /// A `write` to the descriptor with that number, or a `dup2` of it.
    pub fn handle(&mut self, judge: &Judge, caller: &Caller<'_>) -> Result<Answer> {
        let stat = caller.file(*DRAFT_DESCRIPTOR).and_then(rustix::fs::fstat);
        let inode = stat.ok().map(|stat| (stat.st_dev, stat.st_ino));
        // Whatever the descriptor is by then, the command may write to it.
        let Some(draft) = self.0.iter_mut().find(|draft| Some(draft.inode) == inode) else {
            return Ok(Answer::Continue);
        };
        if caller.call.number != Sysno::write.id().cast_unsigned() {
            return Err(deny_unseen(judge, &draft.path));
        }
        let [_, address, length, ..] = caller.call.arguments;
        let length = length.min(i32::MAX as u64) as usize;
        match &mut draft.contents {
            Contents::Copied(copy) => {
                copy.append(judge, &caller.bytes(address, length.min(copy.room() + 1))?)?
            }
            Contents::Judged { bytes, writes } => {
                *writes += 1;
                let total = (length + bytes.len()) as u64;
                if total > contents::limit(Format::Config) || *writes > MAX_WRITES {
                    return Err(Errno::FBIG);
                }
                let all = [bytes.as_slice(), &caller.bytes(address, length)?].concat();
                commit(judge, &judge.of_path(caller, draft.path.clone())?, &all)?;
                *bytes = all;
            }
        }
        Ok(Answer::Number(length as i32))
    }
}

fn deny_unseen(judge: &Judge, path: &std::path::Path) -> Errno {
    let why = "git obeys this file, so it must be judged before it changes: use git to change it, or rename a new file over it";
    judge.deny_in_git_folder(Operation::Write, path, why.into())
}
