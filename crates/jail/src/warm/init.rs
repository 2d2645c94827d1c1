//! The init of a warm job on the host. It starts under the outer layer of Landlock, with no privilege,
//! and with the fork for its child. The fork makes the probes, since only it has the command's walls.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use fumehood_guard as guard;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Finding, Refusal, Step, confirm};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::notify::Listener;
use fumehood_sys::tree::{self, Tree};
use fumehood_sys::{files, seccomp, startup};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::PidfdFlags;
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::calls::{Calls, REFUSED, SOCKET};
use super::read_back;
use crate::backend::{landlock, orphans};
use crate::identity::Identity;
use crate::init::privileges::{self, Held, Remainder};
use crate::init::{self, Inheritance, Init, Launcher, Reaper, lockdown, stdio};
use crate::protocol::{Fork, InitEnd, Ready};
use crate::scratch;
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;
pub const MARKER: &str = "FUMEHOOD_INIT";
/// The one descriptor that the fork has beside its socket.
pub const INNER_LAYER: i64 = SOCKET + 1;

/// What the supervisor sends to init's standard input.
#[derive(Serialize, Deserialize)]
pub struct Handover<P> {
    pub plan: P,
    pub identity: Identity,
    pub channel: InitEnd,
    pub link: Option<Fd>,
    /// Leads to the fork, in whose memory a list of calls will be at `buffer`.
    pub fork: Fd,
    pub buffer: u64,
    /// The template's layer allows it, and the sandbox's must not.
    pub templates_scratch: PathBuf,
    pub scopes_signals: bool,
    pub supervisor: i32,
}

/// Init's answer.
#[derive(Serialize, Deserialize)]
pub struct Born {
    pub pid: i32,
    pub handle: Fd,
}

fumehood_sys::before_main!(take_over_if_asked);

#[expect(clippy::exit, reason = "the program's `main` must never run in init")]
fn take_over_if_asked() {
    if std::env::var_os(MARKER).is_some() && !startup::is_privileged_exec() {
        std::process::exit(main().unwrap_or(125));
    }
}

fn main() -> io::Result<i32> {
    let supervisor = End::<Born, Handover<Plan>>::from(io::stdin().as_fd().try_clone_to_owned()?);
    let this = rustix::process::getpid();
    supervisor.send(&Born {
        pid: this.as_raw_pid(),
        handle: Fd(rustix::process::pidfd_open(this, PidfdFlags::empty())?),
    })?;
    rustix::process::set_parent_process_death_signal(None)?;
    let handover = supervisor.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let inheritance = Inheritance {
        plan: &handover.plan,
        identity: &handover.identity,
        channel: handover.channel,
        trees: Trees::new(),
        wants_terminal: false,
        lock: None,
        link: handover.link.map(|link| link.0),
    };
    let waiting = Waiting {
        socket: handover.fork.0.into(),
        buffer: handover.buffer,
        templates_scratch: handover.templates_scratch,
        scopes_signals: handover.scopes_signals,
        supervisor: handover.supervisor,
    };
    Ok(init::main(None, inheritance, |init, _| run(init, waiting)))
}

/// The fork, which has made no call yet.
struct Waiting {
    socket: UnixStream,
    buffer: u64,
    templates_scratch: PathBuf,
    scopes_signals: bool,
    supervisor: i32,
}

fn run(init: &Init<'_>, fork: Waiting) -> Result<(), Refusal> {
    let plan = init.plan;
    orphans::adopt().step(PROCESSES, "adopt the run's orphans")?;
    stdio::silence()?;
    let opened = files::open(CWD, &fork.templates_scratch, OFlags::RDONLY);
    let is_refused = opened.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES));
    confirm(
        Control::Filesystem,
        is_refused,
        "Landlock let init open the template's scratch",
    )?;
    let _removal = scratch::Removal(plan);
    scratch::furnish(plan)?;
    let memory = guard::Memory::choose().step(Control::Filesystem, "let the guard read memory")?;
    let dropped = privileges::drop(Remainder {
        ceilings: Some(&plan.ceilings),
        ..Remainder::NOTHING
    })?;
    let held = dropped.rest.and_then(|()| Held::read());
    let tree = Tree::beneath(rustix::process::getpid()).step(PROCESSES, "open /proc")?;
    let mut findings = landlock::confirm_init(init, &tree);
    // The template has its uid too.
    findings.extend(landlock::join_cgroups(init, 1)?);
    let has_none = |held: Held| {
        let has_no_bounds = held.has_no_bounds();
        privileges::confirm_none(held, None, has_no_bounds)
    };
    findings.extend([
        (Control::Privileges, held.and_then(has_none)),
        (Control::Disk, lockdown::limit_file_size(plan)),
    ]);
    let guard = landlock::prepare_guard(init, memory, fork.scopes_signals)?.start()?;
    let fork = fork.confine(plan, guard, &tree, &mut findings)?;
    let launcher = Launcher {
        init,
        umask: Mode::empty(),
        terminal: None,
        layer: None,
    };
    let ready = Ready {
        findings,
        fork: Some(fork),
        ..Ready::default()
    };
    Reaper::new(init, tree, None, None)?.serve(ready, |spawn, _| launcher.launch(spawn, None))?;
    let _ = init.channel.stop_sending();
    // The template reaps it at once, and the supervisor may still be reading its entry in /proc.
    while init.receive().is_ok() {}
    Ok(())
}

impl Waiting {
    /// No waiver applies: a job whose fork fails here runs cold.
    fn confine(
        self,
        plan: &Plan,
        guard: guard::Started,
        tree: &Tree,
        findings: &mut Vec<Finding>,
    ) -> Result<Fork, Refusal> {
        let this = rustix::process::getpid().as_raw_pid();
        let children = tree::children(&tree.proc, this).step(PROCESSES, "list init's children")?;
        let [pid] = children[..] else {
            return Err(Refusal::of(PROCESSES, "the fork is not init's only child"));
        };
        let (calls, length) = (self.calls(plan, &guard, this), guard.filter().len());
        calls.send(&self.socket)?;
        let [listener] = self.receive("the listener of its filter")?;
        let [udp, tcp] = guard.serve_another(listener.into(), pid, || {
            let sockets = self.receive("the sockets that it was to make")?;
            calls.judge(&self.socket).map(|()| sockets)
        })?;
        read_back::confirm_fork(plan, &tree.proc, [this, pid], |_| Ok(Vec::new()))?;

        let abi = seccomp::landlock_abi();
        let of_landlock = format!(
            "Landlock ABI {abi} refused init and the fork the template's scratch, and the fork a write that went round the guard"
        );
        let reports = [
            (Control::Filesystem, landlock::report_files(of_landlock)),
            (Control::Filesystem, guard::judge_write(Err(Errno::ACCESS))?),
            (Control::Syscalls, lockdown::report_filter(plan, length)),
            (Control::Network, guard::judge_sockets(&udp, &tcp)?),
            (
                PROCESSES,
                landlock::report_others_out_of_reach(self.scopes_signals),
            ),
        ];
        let alike = [Control::Identity, Control::Privileges, Control::Environment].map(|control| {
            let seen = read_back::evidence(control).unwrap_or_default();
            (control, ControlReport::new(State::Enforced, "", seen))
        });
        findings.extend(
            reports
                .into_iter()
                .chain(alike)
                .map(|(control, it)| (control, Ok(it))),
        );
        Ok(Fork {
            pid,
            socket: Fd(self.socket.into()),
        })
    }

    fn calls(&self, plan: &Plan, guard: &guard::Started, init: i32) -> Calls {
        let mut calls = Calls::at(self.buffer);
        let (first, second) = (SOCKET + 1, SOCKET + 2);
        calls.make("lead a group", Sysno::setpgid, &[]);
        calls.open(
            second,
            "open /dev/null",
            Path::new("/dev/null"),
            libc::O_RDWR,
        );
        calls.settle_in(&plan.directory, second);
        calls.lower_limits(&privileges::limits_for_a_fork());
        calls.open(
            REFUSED,
            "meet Landlock",
            &self.templates_scratch,
            libc::O_RDONLY,
        );
        calls.make(
            "apply Landlock",
            Sysno::landlock_restrict_self,
            &[INNER_LAYER],
        );
        let probe = plan.view.scratch.join("probe");
        calls.open(
            REFUSED,
            "meet Landlock",
            &probe,
            libc::O_WRONLY | libc::O_CREAT,
        );
        calls.close_all_but_the_socket();
        calls.install_filter(first, guard.filter(), Listener::FLAGS as i64);
        calls.send_back(&[first]);
        calls.close_all_but_the_socket();

        calls.probe_filter(plan);
        let canary = [
            libc::AT_FDCWD.into(),
            calls.place_path(&guard::canary(plan)),
        ];
        calls.expect(REFUSED, "meet the guard", Sysno::mkdirat.id(), &canary);
        for other in [init, self.supervisor] {
            let purpose = "be kept from other processes";
            calls.expect(
                -i64::from(libc::EPERM),
                purpose,
                Sysno::kill.id(),
                &[other.into()],
            );
            calls.open(
                REFUSED,
                purpose,
                format!("/proc/{other}/environ").as_ref(),
                libc::O_RDONLY,
            );
        }
        for (result, kind) in [(first, libc::SOCK_DGRAM), (second, libc::SOCK_STREAM)] {
            calls.expect(
                result,
                "make a socket",
                Sysno::socket.id(),
                &[libc::AF_INET.into(), kind.into()],
            );
        }
        // A `sockaddr_in` for every address, and any port.
        let anywhere = calls.place(&[&(libc::AF_INET as u16).to_ne_bytes()[..], &[0; 14]].concat());
        calls.make("bind a socket", Sysno::bind, &[second, anywhere, 16]);
        calls.send_back(&[first, second]);
        calls.close_all_but_the_socket();
        calls
    }

    fn receive<const N: usize>(&self, what: &str) -> Result<[OwnedFd; N], Refusal> {
        let sent = channel::receive_bytes(&self.socket, &mut [0]);
        let sent = sent.step(PROCESSES, "hear from the template's fork")?;
        (sent.try_into())
            .map_err(|_| Refusal::of(PROCESSES, format!("the fork did not send {what}")))
    }
}
