//! One cgroup that this run made.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FlockOperation, Mode, OFlags};

use fumehood_sys::files;

/// The lines of a /proc/PID/cgroup: controller names, none for v2, and a path.
pub fn memberships(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

const PREFIX: &str = "fumehood-";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// Removed when dropped. Its folder is locked until then, which tells a sweep that it is in use.
pub struct Group {
    pub version: Version,
    pub controllers: Vec<&'static str>,
    pub dir: OwnedFd,
    pub path: PathBuf,
    /// Whether it is still to be removed. A container engine removes its own.
    is_ours: bool,
}

impl Group {
    pub fn make(
        parent: &Path,
        version: Version,
        controllers: Vec<&'static str>,
    ) -> io::Result<Self> {
        // Processes in different pid namespaces can share both a cgroup and a pid.
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let path = parent.join(format!("{PREFIX}{}-{:x}", std::process::id(), now.tv_nsec));
        rustix::fs::mkdir(&path, Mode::from(0o755))?;
        match lock(&path) {
            Ok(dir) => Ok(Self {
                version,
                controllers,
                dir,
                path,
                is_ours: true,
            }),
            Err(error) => {
                let _ = rustix::fs::rmdir(&path);
                Err(error)
            }
        }
    }

    pub fn observe(
        path: PathBuf,
        version: Version,
        controllers: Vec<&'static str>,
    ) -> Option<Self> {
        Some(Self {
            version,
            controllers,
            dir: files::open(CWD, &path, OFlags::PATH).ok()?,
            path,
            is_ours: false,
        })
    }

    pub fn remove(&mut self) -> bool {
        self.is_ours = self.is_ours && rustix::fs::rmdir(&self.path).is_err();
        !self.is_ours
    }

    pub fn offers(&self, file: &str) -> bool {
        rustix::fs::accessat(&self.dir, file, Access::EXISTS, AtFlags::empty()).is_ok()
    }

    pub fn is_listed_in(&self, membership: &str) -> bool {
        memberships(membership).any(|(names, path)| {
            let same_hierarchy = match self.version {
                Version::V1 => names
                    .split(',')
                    .any(|name| self.controllers.contains(&name)),
                Version::V2 => names.is_empty(),
            };
            same_hierarchy && Path::new(path).file_name() == self.path.file_name()
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.remove();
    }
}

fn lock(path: &Path) -> io::Result<OwnedFd> {
    let dir = files::open(CWD, path, OFlags::RDONLY | OFlags::DIRECTORY)?;
    rustix::fs::flock(&dir, FlockOperation::NonBlockingLockExclusive)?;
    Ok(dir)
}

/// Removes the groups in `parent` whose maker is dead. The kernel keeps any that is not empty.
pub fn sweep(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let maker = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        let maker = maker.and_then(|(pid, _)| pid.parse::<u32>().ok()?.try_into().ok());
        let Some(maker) = maker.and_then(rustix::process::Pid::from_raw) else {
            continue;
        };
        // The pid covers the moment before a new group is locked, and the lock covers other
        // pid namespaces.
        if rustix::process::test_kill_process(maker) == Err(rustix::io::Errno::SRCH)
            && let Ok(_held) = lock(&entry.path())
        {
            let _ = rustix::fs::rmdir(entry.path());
        }
    }
}
