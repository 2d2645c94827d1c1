//! Masked files, where no mount can cover them. Each has a sealed stand-in in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use fumehood_plan::rules::{self, Rules};
use fumehood_sys::notify::Answer;
use fumehood_sys::raw;
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Result;
use syscalls::Sysno;

use crate::caller::Caller;
use crate::replace::errno;
use crate::request::At;
use crate::resolve::Lookup;

/// A program looks at a file just before it opens it, so few need to be kept.
const MAX_KEPT: usize = 32;

#[derive(Default)]
pub struct Masks(HashMap<PathBuf, File>);

impl Masks {
    fn stand_in(&mut self, rules: &Rules, real: &Path) -> io::Result<&File> {
        if !self.0.contains_key(real) {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = File::from(rustix::fs::memfd_create("mask", flags)?);
            rules::fill_mask(
                &file,
                rules.masked.get(real).ok_or(io::ErrorKind::NotFound)?,
            )?;
            rustix::fs::fcntl_add_seals(
                &file,
                SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
            )?;
            if self.0.len() >= MAX_KEPT {
                self.0.clear();
            }
            self.0.insert(real.into(), file);
        }
        Ok(self.0.get(real).ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn open(
        &mut self,
        rules: &Rules,
        caller: &Caller<'_>,
        real: &Path,
        flags: OFlags,
    ) -> Result<OwnedFd> {
        let (folder, name) = caller
            .proc
            .name_of(self.stand_in(rules, real).map_err(errno)?);
        rustix::fs::openat(
            folder,
            name,
            flags & OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }

    /// Answers a `stat` of a masked file. `cp` stops if that differs from the file that it then opens.
    pub fn look(
        &mut self,
        rules: &Rules,
        caller: &Caller<'_>,
        call: Sysno,
        at: At,
    ) -> Option<Answer> {
        let [_, second, third, fourth, fifth, _] = caller.call.arguments;
        let (flags, place) = match call.name() {
            "statx" => (third, fifth),
            "newfstatat" | "fstatat" => (fourth, third),
            "stat" => (0, second),
            "lstat" => (libc::AT_SYMLINK_NOFOLLOW as u64, second),
            _ => return None,
        };
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW as u64 == 0;
        let file = Lookup::read(caller, at)
            .ok()?
            .reach(follows)
            .ok()?
            .into_file()
            .ok()?;
        let real = caller
            .proc
            .path_of(file)
            .ok()
            .filter(|it| rules.opens(it))?;
        let stand_in = self.stand_in(rules, &real).ok()?.as_fd();
        let bytes = match call {
            Sysno::statx => raw::statx(stand_in, fourth as u32),
            _ => raw::stat(stand_in),
        };
        caller
            .write(place, &bytes.ok()?)
            .ok()
            .map(|()| Answer::Done)
    }
}
