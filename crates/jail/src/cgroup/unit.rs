//! What systemd allows. It owns the cgroups of its units, and others may make cgroups only beneath
//! a unit that has `Delegate=`.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::CWD;

use fumehood_sys::files;

/// Every systemd ships it, which spares each run the loading of a D-Bus library.
const BUSCTL: &str = "/usr/bin/busctl";
pub const PATIENCE_SECONDS: u64 = 5;

const KINDS: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];

/// What systemd sets for a limit. Each is empty or starts with `max` if there is none.
const LIMIT_FILES: [&str; 8] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "memory.zswap.max",
    "cpu.max",
    "cpuset.cpus",
    "cpuset.mems",
    "io.max",
];

/// How the settings start that a scope's cgroup does not show. `TasksMax=` is among them because
/// the cgroup does not tell a chosen limit from the default one.
const UNSHOWN_LIMITS: [&str; 8] = [
    "TasksMax",
    "RuntimeMax",
    "Device",
    "IPAddress",
    "IPEgress",
    "IPIngress",
    "SocketBind",
    "RestrictNetwork",
];

pub fn is_systemd_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The system's instance of systemd, or this user's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    System,
    User,
}

impl Manager {
    /// `None` if its bus is not there.
    pub fn busctl(self) -> Option<Command> {
        let (option, socket) = match self {
            Self::System => ("--system", "/run/dbus/system_bus_socket".into()),
            Self::User => (
                "--user",
                Path::new(&std::env::var_os("XDG_RUNTIME_DIR")?).join("bus"),
            ),
        };
        socket.exists().then(|| {
            crate::signals::expect_children();
            let mut command = Command::new(BUSCTL);
            command
                .args([option, &format!("--timeout={PATIENCE_SECONDS}")])
                .stdin(Stdio::null())
                .stderr(Stdio::null());
            command
        })
    }
}

/// The name of a cgroup. systemd puts `_` before one that could clash with a file of the kernel's.
pub fn name(group: &Path) -> &str {
    let name = group.file_name().and_then(|name| name.to_str());
    name.map_or("", |name| name.strip_prefix('_').unwrap_or(name))
}

pub fn is_a(kind: &str, group: &Path) -> bool {
    group.extension().is_some_and(|its| its == kind)
}

pub fn is_user_manager(group: &Path) -> bool {
    name(group).starts_with("user@") && is_a("service", group)
}

fn manager_of(unit: &Path) -> Manager {
    if unit.ancestors().skip(1).any(is_user_manager) {
        Manager::User
    } else {
        Manager::System
    }
}

/// Checks that this process may make cgroups in `own`, which it can write to, in the hierarchy at
/// `mount`. Returns the advice if not. Where there is no mark, systemd is asked if `may_ask`.
pub fn check_delegated(mount: &Path, own: &Path, may_ask: bool) -> Result<(), String> {
    let mut groups = own.ancestors().take_while(|group| *group != mount);
    let is_unit = |group: &&Path| KINDS.iter().any(|kind| is_a(kind, group));
    let unit = match groups.find(is_unit) {
        Some(unit) => unit,
        None if own == mount => return Err("the root cgroup is systemd's".into()),
        // Someone else's tree, beside systemd's.
        None => return Ok(()),
    };
    let is_marked = |mark: &&str| {
        let mut value = [0; 1];
        rustix::fs::getxattr(unit, *mark, &mut value).is_ok() && value == *b"1"
    };
    // The system's manager gives a cgroup to a user only to delegate it.
    let is_given = manager_of(unit) == Manager::System && !rustix::process::geteuid().is_root();
    let is_delegated = is_given
        || ["user.delegate", "trusted.delegate"].iter().any(is_marked)
        || (may_ask && says_delegated(unit) == Some(true));
    is_delegated.then_some(()).ok_or_else(|| undelegated(unit))
}

pub fn undelegated(unit: &Path) -> String {
    format!(
        "for a cgroup, start fumehood alone in a unit with Delegate=yes, unlike {}",
        name(unit)
    )
}

/// Older versions of systemd leave no mark, and their users' managers went on leaving none.
fn says_delegated(unit: &Path) -> Option<bool> {
    let kind = if is_a("scope", unit) {
        "org.freedesktop.systemd1.Scope"
    } else {
        "org.freedesktop.systemd1.Service"
    };
    let answer = (manager_of(unit).busctl()?)
        .args(["get-property", "org.freedesktop.systemd1"])
        .args(["/org/freedesktop/systemd1/unit/self", kind, "Delegate"])
        .output();
    Some(answer.ok()?.stdout == b"b true\n")
}

/// Whether a process that moved out of `group` would escape something.
pub fn confines(group: &Path) -> bool {
    let has_limit = |file: &&str| {
        let value = files::read(CWD, group.join(file)).unwrap_or_default();
        !value.trim().is_empty() && !value.starts_with("max")
    };
    // A service is stopped as a whole, and can have filters that its cgroup does not show.
    let is_plain = is_a("slice", group)
        || is_user_manager(group)
        || (is_a("scope", group) && !has_unshown_limit(group));
    !is_plain || LIMIT_FILES.iter().any(has_limit)
}

/// Every scope is transient, so its manager keeps its settings in these files.
fn has_unshown_limit(scope: &Path) -> bool {
    let user = (scope.ancestors()).find_map(|group| {
        let instance = name(group).strip_prefix("user@")?;
        instance.strip_suffix(".service")
    });
    let runtime = user.map_or("/run".into(), |uid| format!("/run/user/{uid}"));
    let folder = Path::new(&runtime).join("systemd/transient");
    let changes = std::fs::read_dir(folder.join(format!("{}.d", name(scope))));
    let changes = changes.into_iter().flatten().flatten();
    let mut all = (changes.map(|file| file.path())).chain([folder.join(name(scope))]);
    all.any(|file| {
        let settings = files::read(CWD, file).unwrap_or_default();
        settings.lines().any(|line| {
            UNSHOWN_LIMITS.iter().any(|key| line.starts_with(key)) && !line.ends_with("=infinity")
        })
    })
}
