//! The host's git, and the branches of a repository that it must not be run in.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fumehood_plan::executable::{SYSTEM_FOLDERS, find_in_system};
use fumehood_policy::printable;
use rustix::process::{Pid, Resource, Rlimit};

use super::state::Tips;
use crate::tree::{Tree, kind_of};

const MAX_REFS_BYTES: u64 = 64 << 20;
const MAX_LOOSE_REF_BYTES: u64 = 512;
/// A few small objects can describe a tree of any size.
const LIMITS: [(Resource, u64); 2] = [(Resource::Data, 2 << 30), (Resource::Cpu, 300)];
/// The name under which the newest stash counts as a branch.
const STASH: &str = "+stash";
pub const OLDER_STASH: &str = "+stash-";
/// The older stashes are named only in this log.
pub const STASHES: &str = ".git/logs/refs/stash";
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
/// No program that a setting names is run, nothing is fetched, and a sparse checkout stays as it is.
const SETTINGS: [&str; 6] = [
    "sparse.expectFilesOutsideOfPatterns=true",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "protocol.allow=never",
    "core.useReplaceRefs=false",
    "log.showSignature=false",
];

pub fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit())
}

/// The most that is read of a file of references.
pub fn most_bytes(path: &Path) -> u64 {
    match path.ends_with(".git/packed-refs") {
        true => MAX_REFS_BYTES,
        false => MAX_LOOSE_REF_BYTES,
    }
}

/// `None` unless `path` is a file that [`tips`] takes.
pub fn read_reference(tree: &Tree, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let within = path.strip_prefix(".git").ok()?;
    let name = within.to_str()?;
    let is_taken =
        ["packed-refs", "HEAD", "refs/stash"].contains(&name) || name.starts_with("refs/heads/");
    is_taken.then_some(())?;
    Some((within.into(), tree.read(path, most_bytes(path)).ok()??))
}

pub fn tips(files: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Tips {
    let (mut packed, mut loose) = (Tips::new(), Tips::new());
    for (path, bytes) in files {
        let (name, text) = (
            path.to_str().unwrap_or_default(),
            String::from_utf8_lossy(&bytes),
        );
        if name == "packed-refs" {
            let lines = text.lines().filter_map(|line| {
                line.split_once(" refs/heads/")
                    .or(line.strip_suffix(" refs/stash").map(|id| (id, STASH)))
            });
            packed.extend(lines.map(|(id, name)| (name.into(), id.into())));
        } else if let Some(name) = name
            .strip_prefix("refs/heads/")
            .or((name == "HEAD").then_some(name))
            .or((name == "refs/stash").then_some(STASH))
        {
            loose.insert(name.into(), text.trim().into());
        }
    }
    packed.extend(loose.into_iter().filter(|(_, id)| is_id(id)));
    packed.retain(|name, id| is_id(id) && is_branch_name(name));
    packed
}

/// The stashes beneath the newest that were made in or after the second `since`. Each is named by its commit.
pub fn older_stashes(tree: &Tree, since: i64) -> Tips {
    let log = tree.read(STASHES.as_ref(), MAX_REFS_BYTES).ok().flatten();
    let log = String::from_utf8_lossy(log.as_deref().unwrap_or_default());
    let tip = |line: &str| {
        let head = line.split('\t').next()?;
        let (id, time) = (head.split(' ').nth(1)?, head.rsplit(' ').nth(1)?);
        (is_id(id) && time.parse::<i64>().ok()? >= since)
            .then(|| (format!("{OLDER_STASH}{id:.12}"), id.into()))
    };
    log.lines().rev().skip(1).filter_map(tip).collect()
}

/// Those that `git check-ref-format` allows.
pub fn is_branch_name(name: &str) -> bool {
    let is_part = |it: &str| !it.is_empty() && !it.starts_with('.') && !it.ends_with(".lock");
    let is_banned = |it: char| it.is_control() || " ~^:?*[\\".contains(it);
    let has_a_banned_run = name.contains("..") || name.contains("@{") || name.ends_with('.');
    name.len() < 200
        && name.split('/').all(is_part)
        && !name.contains(is_banned)
        && !has_a_banned_run
}

pub fn tips_in(tree: &Tree) -> io::Result<Tips> {
    let (mut files, mut pending) = (
        Vec::new(),
        Vec::from(["HEAD", "packed-refs", "refs/heads", "refs/stash"].map(PathBuf::from)),
    );
    while let Some(within) = pending.pop() {
        let path = Path::new(".git").join(&within);
        match tree.stat(&path)?.as_ref().map(kind_of) {
            Some(kind) if kind.is_dir() => pending.extend(
                tree.list(&path)?
                    .into_iter()
                    .map(|(name, _)| within.join(name)),
            ),
            Some(kind) if kind.is_file() => files.extend(read_reference(tree, &path)),
            _ => {}
        }
    }
    Ok(tips(files.into_iter()))
}

/// A repository that no sandbox has been able to set up.
pub struct Git {
    folder: PathBuf,
    /// Root leaves no file of its own in another user's project.
    owner: Option<(u32, u32)>,
    more_objects: Option<PathBuf>,
}

impl Git {
    pub fn of_project(project: &Path) -> io::Result<Self> {
        let folder = project.join(".git");
        let metadata = folder.symlink_metadata()?;
        metadata
            .is_dir()
            .then_some(())
            .ok_or(io::ErrorKind::NotADirectory)?;
        let owner = rustix::process::geteuid()
            .is_root()
            .then(|| (metadata.uid(), metadata.gid()));
        Ok(Self {
            folder,
            owner,
            more_objects: None,
        })
    }

    /// A bare one at `folder`, which can read the objects in the git folder `other`.
    pub fn beside(other: &Path, folder: PathBuf, has_sha256: bool) -> io::Result<Self> {
        if !folder.join("HEAD").exists() {
            fs::create_dir_all(folder.join("objects/pack"))?;
            fs::create_dir_all(folder.join("refs"))?;
            let format = if has_sha256 { "sha256" } else { "sha1" };
            let settings = format!(
                "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {format}\n"
            );
            fs::write(folder.join("config"), settings)?;
            if let Ok(Some(shallow)) =
                Tree::of_project(other)?.read("shallow".as_ref(), MAX_REFS_BYTES)
            {
                fs::write(folder.join("shallow"), shallow)?;
            }
            // It says that the rest is there, so it must never be half written.
            let draft = folder.join(crate::store::random_id().map_err(io::Error::other)?);
            fs::write(&draft, "ref: refs/heads/none\n")?;
            fs::rename(draft, folder.join("HEAD"))?;
        }
        Ok(Self {
            folder,
            owner: None,
            more_objects: Some(other.join("objects")),
        })
    }

    pub fn run(&self, words: &[impl AsRef<OsStr>]) -> io::Result<Vec<u8>> {
        self.feed(words, &b""[..])
    }

    pub fn line(&self, words: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(words)?).trim().into())
    }

    pub fn feed(
        &self,
        words: &[impl AsRef<OsStr>],
        mut input: impl Read + Send,
    ) -> io::Result<Vec<u8>> {
        let program = find_in_system("git")
            .ok_or_else(|| io::Error::other("git is in none of the system's folders"))?;
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir("/")
            .env("PATH", SYSTEM_FOLDERS)
            .env("GIT_DIR", &self.folder);
        command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1")]);
        if let Some(objects) = &self.more_objects {
            // Quoted, since a colon would start another.
            let quoted = objects
                .to_string_lossy()
                .replace('\\', "\\\\")
                .replace('"', "\\\"");
            command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{quoted}\""));
        } else {
            // Git must not see the project's files. It would pass them to the user's filters, which would
            // start among what the sandbox wrote.
            command.env("GIT_WORK_TREE", "/");
            // If it were killed with fumehood's group, it would leave its locks in the project.
            command.process_group(0);
        }
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        command
            .args(SETTINGS.iter().flat_map(|it| ["-c", it]))
            .args(words);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        for (resource, most) in LIMITS {
            let (current, maximum) = (Some(most), Some(most));
            // It fails only if git has ended, or has a lower limit.
            let _ = rustix::process::prlimit(
                Some(Pid::from_child(&child)),
                resource,
                Rlimit { current, maximum },
            );
        }
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let read = |pipe: Option<Box<dyn Read + Send>>| {
            let mut bytes = Vec::new();
            pipe.map(|it| it.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes))
                .transpose()
                .map(|_| bytes)
        };
        let (printed, complaint) = std::thread::scope(|scope| {
            let threads = std::thread::Builder::new;
            threads().spawn_scoped(scope, || {
                stdin.map(|mut it| io::copy(&mut input, &mut it).and_then(|_| it.flush()))
            })?;
            let complaint =
                threads().spawn_scoped(scope, || read(stderr.map(|it| Box::new(it) as _)))?;
            let printed = read(stdout.map(|it| Box::new(it) as _))?;
            io::Result::Ok((printed, complaint.join().unwrap_or(Ok(Vec::new()))?))
        })?;
        if child.wait()?.success() && (printed.len() as u64) < MAX_OUTPUT_BYTES {
            return Ok(printed);
        }
        let complaint =
            String::from_iter(String::from_utf8_lossy(&complaint).trim().chars().take(500));
        let said = format!("git said: {}", printable(&complaint));
        if complaint.is_empty() || !self.is_full() {
            return Err(io::Error::other(said));
        }
        let said = format!("{said}; {}", io::Error::from(rustix::io::Errno::NOSPC));
        Err(io::Error::new(io::ErrorKind::StorageFull, said))
    }

    /// Git often leaves that cause out. It has removed its locks by now, so a little may be free.
    fn is_full(&self) -> bool {
        rustix::fs::statvfs(&self.folder).is_ok_and(|it| {
            (it.f_blocks > 0 && it.f_bavail < 16) || (it.f_files > 0 && it.f_favail < 16)
        })
    }
}
