//! Asks the template for a fork, and confirms that it stands where init does.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::{AtFlags, OFlags, Stat};

use super::calls::{Calls, Sent};
use super::{NAMESPACES, Template};
use crate::cgroup::Cgroups;
use crate::channel::{self, FromInit};
use crate::identity::Identity;
use crate::plan::Plan;
use crate::refusal::{Refusal, Step, confirm};
use crate::sys::files;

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
    "Seccomp_filters:",
];

/// A fork that is making its calls.
pub struct Entering {
    socket: UnixStream,
    calls: Calls,
    namespaces: Vec<OwnedFd>,
    has_layer: bool,
}

/// A fork that is confirmed, and waits for its arguments.
pub struct Fork {
    /// As the sandbox sees it.
    pub pid: i32,
    pub socket: OwnedFd,
    has_layer: bool,
}

impl Template {
    pub fn fork_into(
        &self,
        (word, mut walls): (FromInit, Vec<OwnedFd>),
        plan: &Plan,
        identity: &Identity,
        cgroups: &Cgroups,
    ) -> Result<Entering, Refusal> {
        let FromInit::Walls { limits } = word else {
            return Err(Refusal::of(PROCESSES, "init's walls did not arrive"));
        };
        let entrances = cgroups.all_entrances()?;
        let has_layer = walls.len() > NAMESPACES.len() + 3;
        let sent = Sent {
            has_layer,
            entrances: entrances.len(),
            limits: &limits,
        };
        let calls = Calls::to_enter(self.buffer, plan, identity, &sent)?;
        let ask = || {
            let (mut socket, its_end) = UnixStream::pair()?;
            socket.set_read_timeout(Some(PATIENCE))?;
            // It is there whole before the fork reads, and the template never does.
            socket.write_all(&calls.image())?;
            let rest = walls.iter().chain(&entrances).map(AsFd::as_fd);
            let descriptors = Vec::from_iter([its_end.as_fd()].into_iter().chain(rest));
            channel::send_bytes(&self.requests, b"\0", &descriptors)?;
            io::Result::Ok(socket)
        };
        let socket = ask().step(PROCESSES, "reach the template")?;
        walls.truncate(NAMESPACES.len());
        Ok(Entering {
            socket,
            calls,
            namespaces: walls,
            has_layer,
        })
    }
}

impl Entering {
    /// `proc` is the sandbox's own. No waiver applies: a job whose fork fails here runs cold.
    pub fn confirm(mut self, proc: &OwnedFd) -> Result<Fork, Refusal> {
        let mut answer = vec![0; self.calls.count() * size_of::<i64>()];
        (self.socket.read_exact(&mut answer)).step(PROCESSES, "hear from the template's fork")?;
        let results = answer.as_chunks().0.iter().copied().map(i64::from_ne_bytes);
        self.calls.judge(&Vec::from_iter(results))?;
        let pid = only_companion(proc).step(PROCESSES, "find the template's fork")?;
        let difference =
            (self.difference(proc, pid)).step(PROCESSES, "examine the template's fork")?;
        let problem = format_args!(
            "the fork is not as it should be in {}",
            difference.unwrap_or_default()
        );
        confirm(PROCESSES, difference.is_none(), problem)?;
        Ok(Fork {
            pid,
            socket: self.socket.into(),
            has_layer: self.has_layer,
        })
    }

    fn difference(&self, proc: &OwnedFd, pid: i32) -> io::Result<Option<&'static str>> {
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
        for name in ["limits", "cgroup"] {
            checks.push((name, both(name).map(|(own, wanted)| own == wanted)?));
        }
        let leads_to = |link: &str, wanted: Stat| {
            let seen = rustix::fs::statat(&folder, link, AtFlags::empty())?;
            io::Result::Ok((seen.st_dev, seen.st_ino) == (wanted.st_dev, wanted.st_ino))
        };
        for (kind, namespace) in NAMESPACES.iter().zip(&self.namespaces) {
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

impl Fork {
    /// Adds what was seen of the fork to what was seen of init.
    pub fn testify(&self, reports: &mut BTreeMap<Control, ControlReport>) {
        for (control, report) in reports.iter_mut().filter(|(_, it)| it.state != State::Off) {
            report.evidence += match control {
                Control::Identity => "; the fork's ids read as init's",
                Control::Privileges => {
                    "; the fork's capabilities and NoNewPrivs read as init's, and it held only its streams and the socket that it closes before the job"
                }
                Control::Filesystem if self.has_layer => {
                    "; the fork has init's mount namespace and root, and Landlock refused its probe"
                }
                Control::Filesystem => "; the fork has init's mount namespace and root",
                Control::Network => "; the fork is in init's network namespace",
                Control::Syscalls => {
                    "; the fork has as many filters as init, and its probes were answered alike"
                }
                Control::Processes => {
                    "; the fork is init's child, in init's namespaces, and alone there with it"
                }
                Control::Environment => "; the template was started with the same variables",
                Control::Memory | Control::Tasks | Control::Cpu | Control::Disk => {
                    "; the fork's cgroups and rlimits read as init's"
                }
                _ => "",
            };
        }
    }
}
