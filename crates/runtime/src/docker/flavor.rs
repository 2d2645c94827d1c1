//! How engines differ, and the options of `create` that make up for it.

use std::path::Path;

use super::grants::{SCRATCH, SHARED_MEMORY};

/// Podman copies a host's subscription keys to here, as its `mounts.conf` asks.
pub const SUBSCRIPTIONS: &str = "/run/secrets";
pub const TERMINALS: &str = "/dev/pts";

/// A rootless engine differs only if the command must be the caller, so otherwise it is not asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Docker,
    /// Its user is root in the container, and can be no other id there.
    RootlessDocker,
    Podman,
    RootlessPodman,
}

/// What the scratch and shared memory may hold. 0 is no limit.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub scratch: u64,
    pub inodes: u64,
    pub shared: u64,
}

impl Room {
    pub fn scratch_options(self) -> String {
        format!("size={},nr_inodes={},mode=1777", self.scratch, self.inodes)
    }
}

/// A volume that the engine mounts with options of ours, and removes with the container.
fn volume(target: &str, kind: &str, options: &str, extra: &str) -> String {
    format!(
        r#"--mount=type=volume,target={target},{extra},volume-opt=type={kind},volume-opt=device={kind},"volume-opt=o={options}""#
    )
}

impl Flavor {
    pub fn is_podman(self) -> bool {
        matches!(self, Self::Podman | Self::RootlessPodman)
    }

    pub fn is_rootless(self) -> bool {
        matches!(self, Self::RootlessDocker | Self::RootlessPodman)
    }

    /// Whether `/dev` is read-only, so that what belongs in it must be mounted again.
    pub fn remakes_devices(self) -> bool {
        self != Self::Docker
    }

    /// `owner` is the scratch's, as the options of a tmpfs.
    pub fn options(
        self,
        room: Room,
        owner: &str,
        is_granted: impl Fn(&Path) -> bool,
    ) -> Vec<String> {
        let scratch = room.scratch_options();
        let mut options = Vec::new();
        if self.is_podman() {
            let fixed = [
                // Otherwise /run and /var/tmp are writable, with no limit.
                "--read-only-tmpfs=false",
                // Otherwise it mounts the socket of the caller's service manager.
                "--sdnotify=ignore",
                // Otherwise a forced removal first waits 10 s for the command to end.
                "--stop-timeout=0",
            ];
            options.extend(fixed.map(String::from));
            // Its --tmpfs has no limit on inodes, and a volume has. U gives it to the user.
            let guarded = format!("nosuid,nodev,{scratch}");
            options.push(volume(SCRATCH, "tmpfs", &guarded, "nosuid,nodev,U=true"));
            if !is_granted(Path::new(SUBSCRIPTIONS)) {
                options.push(format!("--security-opt=mask={SUBSCRIPTIONS}"));
            }
        } else {
            options.push(format!(
                "--tmpfs={SCRATCH}:rw,exec,nosuid,nodev,{scratch},{owner}"
            ));
        }
        match self {
            Self::RootlessPodman => options.push("--userns=keep-id".into()),
            // The container's root owns /dev, and could fill it.
            Self::RootlessDocker => options.extend([
                "--tmpfs=/dev:ro,dev,mode=755".into(),
                volume(
                    TERMINALS,
                    "devpts",
                    "newinstance,ptmxmode=0666",
                    "volume-nocopy",
                ),
            ]),
            Self::Docker | Self::Podman => {}
        }
        if self.remakes_devices() {
            // With no limit on the disk, engines give it this much.
            let size = if room.shared == 0 {
                64 << 20
            } else {
                room.shared
            };
            options.push(format!(
                "--tmpfs={SHARED_MEMORY}:rw,noexec,nosuid,nodev,size={size},mode=1777"
            ));
        } else if room.shared != 0 {
            options.push(format!("--shm-size={}", room.shared));
        }
        options
    }
}
