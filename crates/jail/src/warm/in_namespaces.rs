//! Has a template's fork enter the namespaces that init has built, and take on the rest of its walls.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::channel::{self, Fd};
use fumehood_sys::files;
use rustix::fs::{AtFlags, CWD, Stat};
use rustix::net::SocketType;
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::calls::{self, Calls, PATIENCE, REFUSED, SOCKET};
use super::python;
use super::read_back::{self, Checks};
use crate::cgroup::Cgroups;
use crate::identity::Identity;
use crate::protocol::{Fork, FromInit, Walls};

const PROCESSES: Control = Control::Processes;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

#[derive(Debug, Serialize, Deserialize)]
pub struct InNamespaces {
    /// Where in a fork's memory its list of calls will be.
    pub(super) buffer: u64,
    pub(super) requests: Fd,
    /// A template can enter only namespaces beneath this, and has no capability outside it.
    pub(super) user_namespace: Fd,
}

/// A fork that is making its calls.
pub struct Entering {
    socket: UnixStream,
    calls: Calls,
    namespaces: Vec<Fd>,
    has_layer: bool,
}

pub fn enter(user_namespace: &Fd) -> Result<(), Refusal> {
    rustix::thread::move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
        .step(PROCESSES, "enter the template's user namespace")
}

impl InNamespaces {
    /// Moves the supervisor to where the sandbox that it makes will be in the template's reach.
    pub(crate) fn stand_above(&self, plan: &Plan) -> Result<(), Refusal> {
        python::check(plan).and_then(|()| enter(&self.user_namespace))
    }

    pub(crate) fn fork_into(
        &self,
        message: FromInit,
        plan: &Plan,
        identity: &Identity,
        cgroups: &mut Cgroups,
    ) -> Result<Entering, Refusal> {
        let FromInit::Walls(walls) = message else {
            return Err(Refusal::of(PROCESSES, "init's walls did not arrive"));
        };
        let entrances = cgroups.all_entrances()?;
        let calls = self.calls(plan, identity, &walls, entrances.len())?;
        let (socket, its_end) =
            calls::socket(SocketType::STREAM).step(PROCESSES, "make a socket")?;
        calls.send(&socket)?;
        let rest = (walls.namespaces.iter().chain([&walls.null]))
            .chain(&walls.landlock)
            .chain(&entrances);
        let descriptors =
            Vec::from_iter([its_end.as_fd()].into_iter().chain(rest.map(AsFd::as_fd)));
        channel::send_bytes(&self.requests, python::ENTER, &descriptors)
            .step(PROCESSES, "reach the template")?;
        Ok(Entering {
            socket,
            calls,
            namespaces: walls.namespaces,
            has_layer: walls.landlock.is_some(),
        })
    }

    fn calls(
        &self,
        plan: &Plan,
        identity: &Identity,
        walls: &Walls,
        cgroups: usize,
    ) -> Result<Calls, Refusal> {
        let mut calls = Calls::at(self.buffer);
        let null = SOCKET + 1 + Walls::NAMESPACES.len() as i64;
        let layer = null + 1;
        let entrances = layer + i64::from(walls.landlock.is_some());
        // No rule covers the template's root, so it will show whether Landlock holds.
        let old_root = entrances + cgroups as i64;
        calls.open(
            old_root,
            "open the template's root",
            Path::new("/"),
            libc::O_PATH,
        );
        calls.join_cgroups(entrances..old_root);
        for namespace in SOCKET + 2..null {
            calls.make("enter a namespace", Sysno::setns, &[namespace]);
        }
        give_up_privileges(&mut calls, identity, &walls.limits)?;
        calls.settle_in(&plan.directory, null);
        if walls.landlock.is_some() {
            calls.make("apply Landlock", Sysno::landlock_restrict_self, &[layer]);
            let here = calls.place(b".");
            calls.expect(
                REFUSED,
                "meet Landlock",
                Sysno::openat.id(),
                &[old_root, here],
            );
        }
        calls.close_all_but_the_socket();
        calls.install_filter(0, plan.filter(), 0);
        calls.probe_filter(plan);
        Ok(calls)
    }
}

fn give_up_privileges(
    calls: &mut Calls,
    identity: &Identity,
    limits: &[(u32, u64)],
) -> Result<(), Refusal> {
    let set = |calls: &mut Calls, purpose, option: i32, value| {
        calls.make(purpose, Sysno::prctl, &[option.into(), value]);
    };
    calls.make(
        "change gid",
        Sysno::setresgid,
        &[identity.inside.gid.into(); 3],
    );
    calls.make(
        "change uid",
        Sysno::setresuid,
        &[identity.inside.uid.into(); 3],
    );
    calls.lower_limits(limits);
    let last: i64 = (files::read(CWD, "/proc/sys/kernel/cap_last_cap"))
        .and_then(|text| text.trim().parse().map_err(io::Error::other))
        .step(Control::Privileges, "count the kernel's capabilities")?;
    for capability in 0..=last {
        set(
            calls,
            "empty its bounding set",
            libc::PR_CAPBSET_DROP,
            capability,
        );
    }
    let header = calls.place(&CAPABILITY_VERSION_3.to_ne_bytes());
    let none = calls.place(&[0; 24]);
    calls.make("drop capabilities", Sysno::capset, &[header, none]);
    set(calls, "set no_new_privs", libc::PR_SET_NO_NEW_PRIVS, 1);
    // As after `execve`. Otherwise its own entries in /proc would be closed to it.
    set(calls, "become dumpable", libc::PR_SET_DUMPABLE, 1);
    Ok(())
}

impl Entering {
    /// `proc` is the sandbox's own. No waiver applies: a job whose fork fails here runs cold.
    pub fn confirm(
        self,
        plan: &Plan,
        proc: &OwnedFd,
        reports: &mut BTreeMap<Control, ControlReport>,
    ) -> Result<Fork, Refusal> {
        self.calls.judge(&self.socket)?;
        let pid = only_companion(proc).step(PROCESSES, "find the template's fork")?;
        read_back::confirm_fork(plan, proc, [1, pid], |fork| self.whereabouts(proc, fork))?;
        self.testify(plan, reports);
        Ok(Fork {
            pid,
            socket: Fd(self.socket.into()),
        })
    }

    fn whereabouts(&self, proc: &OwnedFd, fork: &OwnedFd) -> io::Result<Checks> {
        let leads_to = |link: &str, wanted: Stat| {
            let seen = rustix::fs::statat(fork, link, AtFlags::empty())?;
            io::Result::Ok((seen.st_dev, seen.st_ino) == (wanted.st_dev, wanted.st_ino))
        };
        let root = rustix::fs::statat(proc, "..", AtFlags::empty())?;
        let mut checks = vec![("its root", leads_to("root", root)?)];
        for (kind, namespace) in Walls::NAMESPACES.iter().zip(&self.namespaces) {
            checks.push((
                kind,
                leads_to(&format!("ns/{kind}"), rustix::fs::fstat(namespace)?)?,
            ));
        }
        Ok(checks)
    }

    /// Adds what was seen of the fork to what was seen of init.
    fn testify(&self, plan: &Plan, reports: &mut BTreeMap<Control, ControlReport>) {
        for (control, report) in reports.iter_mut().filter(|(_, it)| it.state != State::Off) {
            let seen = read_back::evidence(*control).or(match control {
                Control::Filesystem if self.has_layer => {
                    Some("the fork has init's mount namespace and root, and Landlock refused its probe")
                }
                Control::Filesystem => Some("the fork has init's mount namespace and root"),
                Control::Network => Some("the fork is in init's network namespace"),
                Control::Syscalls => {
                    Some("the fork has init's number of filters beside the template's, and its probes were answered alike")
                }
                Control::Processes => {
                    Some("the fork is init's child, in init's namespaces, and alone there with it")
                }
                _ => None,
            });
            report.evidence.extend(seen.map(|seen| format!("; {seen}")));
            if *control == Control::Filesystem && !plan.view.grants_with_writable_fifos().is_empty()
            {
                let missed = "writes to a FIFO that the host has made in a read grant since the sandbox was built";
                report.misses.push(missed.into());
            }
        }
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
