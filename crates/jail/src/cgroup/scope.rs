//! Moves this process into a transient systemd scope, whose cgroup is its own to divide.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::place::own_membership;

/// Every systemd ships it, which spares each run the loading of a D-Bus library.
const BUSCTL: &str = "/usr/bin/busctl";
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns the new /proc/self/cgroup.
pub fn enter() -> Option<String> {
    let (bus, socket) = if rustix::process::geteuid().is_root() {
        ("--system", "/run/dbus/system_bus_socket".into())
    } else {
        (
            "--user",
            Path::new(&std::env::var_os("XDG_RUNTIME_DIR")?).join("bus"),
        )
    };
    if !Path::new("/run/systemd/system").exists() || !socket.exists() {
        return None;
    }
    let pid = std::process::id().to_string();
    let unit = format!("fumehood-{pid}.scope");
    let started = Command::new(BUSCTL)
        .args([
            bus,
            "--quiet",
            &format!("--timeout={}", PATIENCE.as_secs()),
            "call",
        ])
        .args([
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3"])
        .args(["PIDs", "au", "1", &pid])
        .args(["Delegate", "b", "true"])
        .args(["CollectMode", "s", "inactive-or-failed", "0"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    started.ok().filter(|status| status.success())?;
    // The call only queues a job.
    let asked = Instant::now();
    while asked.elapsed() < PATIENCE {
        let membership = own_membership();
        if membership.trim_end().ends_with(&unit) {
            return Some(membership);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    None
}
