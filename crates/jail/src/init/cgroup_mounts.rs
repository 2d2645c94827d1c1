//! Mounts cgroups read-only, for runtimes to find their limits in. Where the host does not allow that,
//! the generated files beneath are what the command sees.

use std::io;
use std::os::fd::OwnedFd;

use fumehood_plan::Plan;
use fumehood_plan::machine::CgroupMounts;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::Control;
use rustix::fs::CWD;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags};

use super::{root, root_evidence};

const FILES: Control = Control::Filesystem;

/// Detached mounts, for each of the plan's places.
pub struct Detached {
    mounts: Vec<Vec<OwnedFd>>,
    /// Whether the memory cgroup is the sandbox's own. Any other would show its neighbours.
    has_own_memory: bool,
}

/// Call it in the sandbox's cgroup namespace, before the capabilities are dropped.
pub fn open(plan: &Plan, has_own_memory: bool) -> Detached {
    let open_all = |it: &CgroupMounts| {
        it.hierarchies
            .iter()
            .flat_map(|names| open_one(names))
            .collect()
    };
    Detached {
        mounts: plan.cgroup_mounts.iter().map(open_all).collect(),
        has_own_memory,
    }
}

fn open_one(controllers: &str) -> io::Result<OwnedFd> {
    let kind = if controllers.is_empty() {
        "cgroup2"
    } else {
        "cgroup"
    };
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, "source", "cgroup")?;
    for controller in controllers.split_terminator(',') {
        rustix::mount::fsconfig_set_flag(&context, controller)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_RDONLY
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok(rustix::mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}

/// Call it in the new root.
pub fn attach(plan: &Plan, detached: Detached) -> Result<(), Refusal> {
    for (
        CgroupMounts {
            target, has_memory, ..
        },
        mounts,
    ) in plan.cgroup_mounts.iter().zip(detached.mounts)
    {
        let doing = format_args!("mount {}", target.display());
        let is_covered = !(*has_memory && detached.has_own_memory || mounts.is_empty());
        let generated = is_covered.then(|| root::clone_mount(target)).transpose();
        for mount in mounts.into_iter().chain(generated.step(FILES, doing)?) {
            // An ordinary user's command owns its cgroup's files, and could raise its own limits.
            confirm(
                FILES,
                root_evidence::is_read_only(&mount)?,
                "a cgroup is writable",
            )?;
            rustix::mount::move_mount(
                &mount,
                "",
                CWD,
                target,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )
            .step(FILES, doing)?;
        }
    }
    Ok(())
}
