//! Confines this process to one folder, which becomes its root.

use std::io;
use std::path::Path;

use fumehood_plan::seccomp;
use fumehood_sys::seccomp::Probe;
use fumehood_sys::{self as sys, files, process};
use rustix::fs::{CWD, Mode};
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// Room for zstd's largest usual window. An archive's own names and records are read whole.
const MAX_MEMORY_BYTES: u64 = 512 << 20;

pub fn enter(folder: &Path) -> io::Result<()> {
    process::close_inherited()?;
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let outside = rustix::fs::stat(folder)?;
    process::unshare(libc::CLONE_NEWUSER)?;
    files::write(CWD, "/proc/self/setgroups", "deny")?;
    files::write(CWD, "/proc/self/uid_map", &format!("0 {} 1", uid.as_raw()))?;
    files::write(CWD, "/proc/self/gid_map", &format!("0 {} 1", gid.as_raw()))?;
    rustix::process::chroot(folder)?;
    rustix::process::chdir("/")?;
    rustix::process::umask(Mode::empty());

    // It reaches only this user's own files, such as a folder that the layer has made read-only.
    let kept = CapabilitySet::DAC_OVERRIDE;
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    let most = rustix::process::getrlimit(Resource::Data)
        .maximum
        .unwrap_or(u64::MAX)
        .min(MAX_MEMORY_BYTES);
    rustix::process::setrlimit(
        Resource::Data,
        Rlimit {
            current: Some(most),
            maximum: Some(most),
        },
    )?;
    rustix::thread::set_no_new_privs(true)?;
    sys::seccomp::install(&seccomp::for_unpacker())?;

    let above = rustix::fs::stat("/..")?;
    let is_confined = (above.st_dev, above.st_ino) == (outside.st_dev, outside.st_ino)
        && sys::seccomp::probe(Probe::Signature) == Some(Probe::Signature.when_filtered())
        && rustix::process::chroot("/").is_err();
    is_confined
        .then_some(())
        .ok_or_else(|| io::Error::other("the unpacker's walls did not read back"))
}
