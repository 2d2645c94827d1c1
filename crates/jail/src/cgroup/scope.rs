//! Moves this process into a transient systemd scope, whose cgroup is its own to divide.
//!
//! A scope cannot be put inside another unit. So it is made in the caller's slice, and only if the
//! move leaves no limit behind.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::fs::CWD;

use super::unit::{self, Manager, PATIENCE_SECONDS};
use fumehood_sys::files;

/// Where a scope would go, and the cgroups that this process would leave for it.
struct Move<'a> {
    /// `None` leaves the choice to the manager.
    slice: Option<&'a str>,
    left: Vec<&'a Path>,
}

impl<'a> Move<'a> {
    /// `top` is the cgroup of the manager that will make the scope.
    fn plan(top: &Path, own: &'a Path) -> Self {
        let is_slice_of_top = |group: &&Path| {
            let mut above = group.ancestors().take_while(|group| *group != top);
            group.starts_with(top) && above.all(|group| unit::is_a("slice", group))
        };
        let slice = own.ancestors().find(is_slice_of_top);
        let is_left = |group: &&Path| !slice.unwrap_or(top).starts_with(group);
        Self {
            slice: slice.map(|slice| {
                if slice == top {
                    "-.slice"
                } else {
                    unit::name(slice)
                }
            }),
            left: own.ancestors().take_while(is_left).collect(),
        }
    }

    /// Most units have a limit on tasks by default. The scope gets what remains of it.
    fn tasks_left(&self) -> Option<u64> {
        let remaining = self.left.iter().filter_map(|group| {
            let number = |file| {
                files::read(CWD, group.join(file))
                    .ok()?
                    .trim()
                    .parse::<u64>()
                    .ok()
            };
            Some(number("pids.max")?.saturating_sub(number("pids.current")?) + 1)
        });
        remaining.min()
    }
}

/// Moves out of `own`, in the hierarchy at `mount`. Returns the new cgroup, which `current` reads,
/// or else any advice.
pub fn enter(
    mount: &Path,
    own: &Path,
    current: impl Fn() -> Option<PathBuf>,
) -> Result<PathBuf, Option<String>> {
    let uid = rustix::process::geteuid().as_raw();
    let (manager, top) = match uid {
        0 => (Manager::System, mount.to_owned()),
        _ => (
            Manager::User,
            mount.join(format!("user.slice/user-{uid}.slice/user@{uid}.service")),
        ),
    };
    let planned = Move::plan(&top, own);
    if let Some(group) = planned.left.iter().find(|group| unit::confines(group)) {
        return Err(Some(unit::undelegated(group)));
    }
    let pid = std::process::id().to_string();
    let name = format!("fumehood-{pid}.scope");
    let tasks = planned.tasks_left().map(|tasks| tasks.to_string());
    let mut properties = vec![
        vec!["PIDs", "au", "1", &pid],
        vec!["Delegate", "b", "true"],
        vec!["CollectMode", "s", "inactive-or-failed"],
    ];
    properties.extend(planned.slice.map(|slice| vec!["Slice", "s", slice]));
    properties.extend(tasks.as_ref().map(|tasks| vec!["TasksMax", "t", tasks]));
    let started = (manager.busctl().ok_or(None)?)
        .args(["--", "call", "org.freedesktop.systemd1"])
        .args([
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &name, "fail"])
        .arg(properties.len().to_string())
        .args(properties.concat())
        .arg("0")
        .stdout(Stdio::null())
        .status();
    started.ok().filter(|status| status.success()).ok_or(None)?;
    // The call only queues a job.
    let asked = Instant::now();
    while asked.elapsed() < Duration::from_secs(PATIENCE_SECONDS) {
        if let Some(scope) = current().filter(|group| group.ends_with(&name)) {
            return Ok(scope);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Err(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_goes_in_the_callers_slice_if_its_manager_has_that() {
        let user = "/c/user.slice/user-7.slice/user@7.service";
        let terminal = format!("{user}/app.slice/t.scope");
        let session = "/c/user.slice/user-7.slice/session-1.scope";
        for (top, own, slice, left) in [
            ("/c", "/c", Some("-.slice"), ""),
            ("/c", "/c/init.scope", Some("-.slice"), "init.scope"),
            (
                "/c",
                "/c/_cpu.slice/a.scope/b",
                Some("cpu.slice"),
                "b a.scope",
            ),
            (
                "/c",
                &terminal,
                Some("user-7.slice"),
                "t.scope app.slice user@7.service",
            ),
            (user, &terminal, Some("app.slice"), "t.scope"),
            (user, session, None, "session-1.scope"),
            (
                user,
                "/c/system.slice/a.scope",
                None,
                "a.scope system.slice",
            ),
        ] {
            let planned = Move::plan(Path::new(top), Path::new(own));
            let names = Vec::from_iter(planned.left.into_iter().map(unit::name));
            assert_eq!((planned.slice, &*names.join(" ")), (slice, left), "{own}");
        }
    }
}
