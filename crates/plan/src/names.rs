//! The names that are the same in every sandbox.

/// The scratch, one file system. /tmp and /dev/shm are folders of it too.
pub const SCRATCH: &str = "/sandbox";
pub const HOSTNAME: &str = "fumehood";
pub const USER: &str = "sandbox";

pub const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

/// Where the copy of the packages' settings is mounted.
pub const DEFAULTS: &str = "/etc/.defaults";

/// What is mounted over a file to blank it.
pub const EMPTY: &str = "/dev/.empty";
/// Holds what is mounted over other paths to hide or replace them.
pub const MASKS: &str = "/dev/.masks";

/// The guard and `apply` write a file under this name, and then rename it. No command may write to it.
pub const TEMPORARY: &str = ".fumehood-new";
/// Where there are no mounts, a scratch has this name, and then 16 random digits.
pub const SCRATCH_PREFIX: &str = "fumehood-";
