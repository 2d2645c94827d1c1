//! Asks the template for a fork, and confirms that it stands where init does.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::{AtFlags, OFlags, Stat};

use super::calls::{Calls, Sent};
use super::template::Template;
use crate::cgroup::Cgroups;
use crate::identity::Identity;
use crate::protocol::{Fork, FromInit, Walls};
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::{Plan, environment};
use fumehood_sys::channel::{self, Fd};
use fumehood_sys::files;

const PROCESSES: Control = Control::Processes;
/// After this the template counts as stuck, and the job runs cold.
const PATIENCE: Duration = Duration::from_secs(10);

/// Lines of /proc/PID/status that must be the same for the fork as for init.
const AS_FOR_INIT: &[&str] = &[
    "Uid:",
    "Gid:",
    "Groups:",
    "CapInh:",
    "CapPrm:",
    "CapEff:",
    "CapBnd:",
    "CapAmb:",
    "NoNewPrivs:",
    "Seccomp:",
];

/// A fork that is making its calls.
pub struct Entering {
    socket: UnixStream,
    calls: Calls,
    namespaces: Vec<Fd>,
    has_layer: bool,
}

impl Template {
    pub(crate) fn fork_into(
        &self,
        message: FromInit,
        plan: &Plan,
        identity: &Identity,
        cgroups: &Cgroups,
    ) -> Result<Entering, Refusal> {
        let FromInit::Walls(walls) = message else {
            return Err(Refusal::of(PROCESSES, "init's walls did not arrive"));
        };
        let entrances = cgroups.all_entrances()?;
        let has_layer = walls.landlock.is_some();
        let sent = Sent {
            has_layer,
            entrances: entrances.len(),
            limits: &walls.limits,
        };
        let calls = Calls::to_enter(self.buffer, plan, identity, &sent)?;
        let ask = || {
            let (mut socket, its_end) = UnixStream::pair()?;
            socket.set_read_timeout(Some(PATIENCE))?;
            // It is there whole before the fork reads, and the template never does.
            socket.write_all(&calls.image())?;
            let rest = (walls
                .namespaces
                .iter()
                .chain([&walls.null])
                .chain(&walls.landlock)
                .chain(&entrances))
            .map(AsFd::as_fd);
            let descriptors = Vec::from_iter([its_end.as_fd()].into_iter().chain(rest));
            channel::send_bytes(&self.requests, b"\0", &descriptors)?;
            io::Result::Ok(socket)
        };
        let socket = ask().step(PROCESSES, "reach the template")?;
        Ok(Entering {
            socket,
            calls,
            namespaces: walls.namespaces,
            has_layer,
        })
    }
}

impl Entering {
    /// `proc` is the sandbox's own. No waiver applies: a job whose fork fails here runs cold.
    pub fn confirm(
        mut self,
        plan: &Plan,
        proc: &OwnedFd,
        reports: &mut BTreeMap<Control, ControlReport>,
    ) -> Result<Fork, Refusal> {
        let mut answer = vec![0; self.calls.count() * size_of::<i64>()];
        (self.socket.read_exact(&mut answer)).step(PROCESSES, "hear from the template's fork")?;
        let results = answer.as_chunks().0.iter().copied().map(i64::from_ne_bytes);
        self.calls.judge(&Vec::from_iter(results))?;
        let pid = only_companion(proc).step(PROCESSES, "find the template's fork")?;
        let difference =
            (self.difference(plan, proc, pid)).step(PROCESSES, "examine the template's fork")?;
        let problem = format_args!(
            "the fork is not as it should be in {}",
            difference.unwrap_or_default()
        );
        confirm(PROCESSES, difference.is_none(), problem)?;
        self.testify(plan, reports);
        Ok(Fork {
            pid,
            socket: Fd(self.socket.into()),
        })
    }

    fn difference(
        &self,
        plan: &Plan,
        proc: &OwnedFd,
        pid: i32,
    ) -> io::Result<Option<&'static str>> {
        let folder = files::open(proc, pid.to_string(), OFlags::PATH)?;
        let both = |name| {
            io::Result::Ok((
                files::read(&folder, name)?,
                files::read(proc, format!("1/{name}"))?,
            ))
        };
        let (status, of_init) = both("status")?;
        let mut checks = Vec::from_iter(AS_FOR_INIT.iter().map(|key| {
            let [own, wanted] =
                [&status, &of_init].map(|text| text.lines().find(|line| line.starts_with(key)));
            (*key, own.is_some() && own == wanted)
        }));
        for key in ["PPid:", "Threads:"] {
            checks.push((key, files::number_after(&status, key) == Some(1)));
        }
        // The template's own, and then the sandbox's.
        let [own, wanted] =
            [&status, &of_init].map(|text| files::number_after(text, "Seccomp_filters:"));
        checks.push((
            "its filters",
            own.is_some() && own == wanted.map(|count| count + 1),
        ));
        checks.push((
            "its environment",
            has_environment(plan, &files::read(&folder, "environ")?),
        ));
        for name in ["limits", "cgroup"] {
            checks.push((name, both(name).map(|(own, wanted)| own == wanted)?));
        }
        let leads_to = |link: &str, wanted: Stat| {
            let seen = rustix::fs::statat(&folder, link, AtFlags::empty())?;
            io::Result::Ok((seen.st_dev, seen.st_ino) == (wanted.st_dev, wanted.st_ino))
        };
        for (kind, namespace) in Walls::NAMESPACES.iter().zip(&self.namespaces) {
            checks.push((
                kind,
                leads_to(&format!("ns/{kind}"), rustix::fs::fstat(namespace)?)?,
            ));
        }
        let root = rustix::fs::statat(proc, "..", AtFlags::empty())?;
        checks.push(("its root", leads_to("root", root)?));
        let open = files::numbered_entries(files::open(&folder, "fd", OFlags::RDONLY)?)?;
        checks.push(("its descriptors", open == [0, 1, 2, 3]));
        Ok(checks
            .into_iter()
            .find(|(_, holds)| !holds)
            .map(|(what, _)| what))
    }
}

/// The fork's parent, which made it an orphan for init to adopt, has the template's rights. This
/// waits until that one is gone.
fn only_companion(proc: &OwnedFd) -> io::Result<i32> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        match files::numbered_entries(proc)?[..] {
            [1, fork] => return Ok(fork),
            [] | [_] => break,
            _ => std::thread::sleep(Duration::from_micros(100)),
        }
    }
    Err(io::Error::other("it is not alone with init"))
}

/// The template has one more entry on its `PYTHONPATH`, which it takes off again before any import.
fn has_environment(plan: &Plan, seen: &str) -> bool {
    let planned = plan
        .environment
        .iter()
        .filter(|it| environment::split(it).0 != "PYTHONPATH");
    let seen = seen
        .split_terminator('\0')
        .filter(|it| !it.starts_with("PYTHONPATH="));
    BTreeSet::from_iter(seen.map(Cow::from)) == planned.map(|it| it.to_string_lossy()).collect()
}

impl Entering {
    /// Adds what was seen of the fork to what was seen of init.
    fn testify(&self, plan: &Plan, reports: &mut BTreeMap<Control, ControlReport>) {
        for (control, report) in reports.iter_mut().filter(|(_, it)| it.state != State::Off) {
            report.evidence += match control {
                Control::Identity => "; the fork's ids read as init's",
                Control::Privileges => {
                    "; the fork's capabilities and NoNewPrivs read as init's, and it held only /dev/null and the socket that it closes before the job"
                }
                Control::Filesystem if self.has_layer => {
                    "; the fork has init's mount namespace and root, and Landlock refused its probe"
                }
                Control::Filesystem => "; the fork has init's mount namespace and root",
                Control::Network => "; the fork is in init's network namespace",
                Control::Syscalls => {
                    "; the fork has init's number of filters beside the template's, and its probes were answered alike"
                }
                Control::Processes => {
                    "; the fork is init's child, in init's namespaces, and alone there with it"
                }
                Control::Environment => "; the fork's /proc entry lists just those variables",
                Control::Memory | Control::Tasks | Control::Cpu | Control::Disk => {
                    "; the fork's cgroups and rlimits read as init's"
                }
                _ => "",
            };
            if *control == Control::Filesystem && !plan.view.grants_with_writable_fifos().is_empty()
            {
                let missed = "writes to a FIFO that the host has made in a read grant since the sandbox was built";
                report.misses.push(missed.into());
            }
        }
    }
}
