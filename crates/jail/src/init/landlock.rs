//! Landlock as a second layer: should a mount or a descriptor be wrong, it still says no.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use fumehood_policy::Control;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::OFlags;

use crate::plan::SCRATCH;
use crate::plan::view::{Origin, View};
use crate::refusal::{Refusal, Step, confirm};
use crate::sys::{files, seccomp};

const FILES: Control = Control::Filesystem;
/// ABI 1 refuses every rename between folders.
const OLDEST_ABI: i32 = 2;
const NEWEST_ABI: i32 = 9;

/// Returns the evidence, or `None` on a kernel without it.
pub fn restrict(view: &View, host_root: OwnedFd) -> Result<Option<String>, Refusal> {
    let version = seccomp::landlock_abi().min(NEWEST_ABI);
    if version < OLDEST_ABI {
        return Ok(None);
    }
    let abi = ABI::from(version);
    let status = enforce(abi, &rules(view, abi)).step(FILES, "apply Landlock")?;
    confirm(
        FILES,
        status == RulesetStatus::FullyEnforced,
        "Landlock took only some of its rules",
    )?;
    let probe = files::open(host_root, ".", OFlags::RDONLY | OFlags::DIRECTORY);
    let refused = probe.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES));
    confirm(FILES, refused, "Landlock let the host's root be opened")?;
    Ok(Some(format!(
        "Landlock ABI {version} refused to open the host's root by descriptor"
    )))
}

fn rules(view: &View, abi: ABI) -> Vec<(&Path, BitFlags<AccessFs>)> {
    let all = AccessFs::from_all(abi);
    // Sockets that the sandbox makes need no right. A host's needs a grant of its very path.
    let write = all & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar);
    let write_files = write & AccessFs::from_file(abi);
    let own = [
        ("/", AccessFs::from_read(abi)),
        (SCRATCH, write),
        ("/tmp", write),
        ("/dev/shm", write),
        ("/dev", write_files),
        ("/proc", write_files),
    ];
    let granted = view.grants().filter_map(|(path, bind)| {
        let rights = match bind.origin {
            _ if bind.metadata.file_type().is_socket() => all & AccessFs::from_file(abi),
            Origin::Write if bind.metadata.is_dir() => write,
            Origin::Write => write_files,
            _ => return None,
        };
        Some((path.as_path(), rights))
    });
    own.into_iter()
        .map(|(path, rights)| (Path::new(path), rights))
        .chain(granted)
        .collect()
}

fn enforce(
    abi: ABI,
    rules: &[(&Path, BitFlags<AccessFs>)],
) -> Result<RulesetStatus, Box<dyn std::error::Error>> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?.create()?;
    for (path, rights) in rules {
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, *rights))?;
    }
    Ok(ruleset.restrict_self()?.ruleset)
}
