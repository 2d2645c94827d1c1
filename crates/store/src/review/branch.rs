//! Moves the user's branch to a sandbox's commit, and back.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fumehood_sys::files;
use rustix::fs::{CWD, OFlags};
use serde::{Deserialize, Serialize};

use super::git::Git;

const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// A forward move of the user's branch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub branch: String,
    pub from: String,
    pub to: String,
}

/// A path that a move changes, with its mode and contents before and after.
pub type Moved = (PathBuf, [Option<(u32, Vec<u8>)>; 2]);

impl Move {
    pub fn contents(&self, git: &Git) -> io::Result<Vec<Moved>> {
        let pair = format!("{} {}\n", self.to, self.from);
        let raw = git.feed(
            &[
                "diff-tree",
                "--stdin",
                "--no-commit-id",
                "-r",
                "-z",
                "--no-renames",
            ],
            pair.as_bytes(),
        )?;
        let fields = Vec::from_iter(raw.split(|it| *it == 0));
        let (mut entries, mut ids) = (Vec::new(), String::new());
        for pair in fields.chunks_exact(2) {
            let [head, path] = pair else { continue };
            let head = String::from_utf8_lossy(head);
            let [old_mode, new_mode, old, new, _] =
                Vec::from_iter(head.trim_start_matches(':').split(' '))[..]
            else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            let modes = [(old_mode, old), (new_mode, new)].map(|(mode, id)| {
                let mode = u32::from_str_radix(mode, 8).ok().filter(|it| *it != 0);
                mode.inspect(|_| ids += &format!("{id}\n"))
            });
            entries.push((PathBuf::from(OsStr::from_bytes(path)), modes));
        }
        let printed = git.feed(&["cat-file", "--batch=%(objectsize)"], ids.as_bytes())?;
        let mut rest = &printed[..];
        let mut next = || {
            let (size, after) =
                rest.split_at_checked(rest.iter().position(|it| *it == b'\n')? + 1)?;
            let (bytes, after) =
                after.split_at_checked(str::from_utf8(size).ok()?.trim().parse().ok()?)?;
            rest = after.get(1..)?;
            Some(bytes.to_vec())
        };
        let fill = |(path, modes): (PathBuf, [Option<u32>; 2])| {
            let [old, new] =
                modes.map(|mode| mode.map_or(Some(None), |mode| Some(Some((mode, next()?)))));
            Some((path, [old?, new?]))
        };
        entries
            .into_iter()
            .map(fill)
            .collect::<Option<_>>()
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Fails if the user has staged a change that it would lose.
    pub fn check(&self, project: &Path) -> io::Result<()> {
        Git::of_project(project)?
            .run(&["read-tree", "-n", "-m", "-i", &self.from, &self.to])
            .map(drop)
    }

    /// Moves the branch and the index, and leaves the files. It can be repeated.
    pub fn make(&self, project: &Path, is_forward: bool) -> io::Result<()> {
        let git = Git::of_project(project)?;
        let (from, to) = if is_forward {
            (&self.from, &self.to)
        } else {
            (&self.to, &self.from)
        };
        // The git of an `apply` that was killed may still be at work.
        let started = Instant::now();
        while project.join(".git/index.lock").exists() && started.elapsed() < LOCK_PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
        }
        let now = git.line(&["rev-parse", "--verify", &self.branch])?;
        if git.line(&["symbolic-ref", "-q", "HEAD"]).ok().as_ref() != Some(&self.branch)
            || ![from, to].contains(&&now)
        {
            return Err(io::Error::other(
                "it has moved since, or is no longer checked out",
            ));
        }
        let index = project.join(".git/index");
        let written = index.metadata().and_then(|it| it.modified());
        git.run(&["read-tree", "-m", "-i", from, to])?;
        // Git has seen no file, so it must go on doubting those that were as new as the old index.
        if let Ok(written) = written {
            files::open(CWD, &index, OFlags::RDONLY | OFlags::NOFOLLOW)
                .and_then(|it| File::from(it).set_modified(written))?;
        }
        let message = if is_forward {
            "fumehood apply"
        } else {
            "fumehood undo"
        };
        git.run(&[
            "update-ref",
            "--no-deref",
            "-m",
            message,
            &self.branch,
            to,
            &now,
        ])
        .map(drop)
    }
}
