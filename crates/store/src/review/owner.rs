//! A sandbox acts as the project's owner, so root copies and changes for it only what that owner could.

use std::io;
use std::path::Path;

use rustix::fs::{Access, Statx};

use crate::tree::{Tree, kind_of};

pub struct Owner {
    uid: u32,
    gid: u32,
    is_root_at_work: bool,
}

impl Owner {
    pub fn of(project: &Tree) -> io::Result<Self> {
        let top = project
            .stat(Path::new(""))?
            .ok_or(io::ErrorKind::NotFound)?;
        Ok(Self {
            uid: top.stx_uid,
            gid: top.stx_gid,
            is_root_at_work: rustix::process::geteuid().is_root(),
        })
    }

    fn may(&self, stat: &Statx, bits: u16) -> bool {
        let shift = if stat.stx_gid == self.gid { 3 } else { 0 };
        stat.stx_uid == self.uid || (stat.stx_mode >> shift) & bits == bits
    }

    pub fn may_read(&self, project: &Path, path: &Path, stat: &Statx) -> bool {
        let (bits, access) = match kind_of(stat).is_dir() {
            true => (0o5, Access::READ_OK | Access::EXEC_OK),
            false => (0o4, Access::READ_OK),
        };
        // An ordinary user may have other groups.
        self.may(stat, bits)
            || (!self.is_root_at_work && rustix::fs::access(project.join(path), access).is_ok())
    }

    /// For any other user, the kernel decides.
    pub fn may_change(&self, path: &Path, stat: impl Fn(&Path) -> Option<Statx>) -> bool {
        let mut existing = path.ancestors().filter_map(|it| Some((it, stat(it)?)));
        let mut is_holder_met = false;
        !self.is_root_at_work
            || existing.all(|(place, stat)| match place == path {
                true => self.may(&stat, 0o6),
                false => self.may(
                    &stat,
                    if std::mem::replace(&mut is_holder_met, true) {
                        0o1
                    } else {
                        0o3
                    },
                ),
            })
    }
}
