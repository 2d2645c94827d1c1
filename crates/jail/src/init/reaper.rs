//! Starts the command, passes signals to it, and reaps the tree.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fumehood_policy::{Denial, shell_word};
use rustix::process::{Pid, Signal, WaitOptions};

use crate::channel::{FromInit, InitEnd, ToInit};
use crate::plan::{Plan, find_executable};
use crate::seccomp::Profile;
use crate::sys::signal::Signals;
use crate::sys::{files, process};

/// A stopped process can be woken by a timer that it set, so a pause is renewed this often.
const PAUSE_RENEWAL: Duration = Duration::from_millis(20);

pub struct Reaper<'a> {
    pub channel: &'a InitEnd,
    pub children: Signals,
    pub deadline: BorrowedFd<'a>,
    pub link: Option<BorrowedFd<'a>>,
    pub terminal: Option<OwnedFd>,
}

impl Reaper<'_> {
    pub fn run(&self, plan: &Plan) -> io::Result<()> {
        let command = match self.start(plan) {
            Ok(command) => command,
            Err(error) => {
                let missing = error.kind() == io::ErrorKind::NotFound;
                self.channel
                    .send(&FromInit::Denied(not_executed(plan, &error)))?;
                return self.channel.send(&FromInit::Exited {
                    code: if missing { 127 } else { 126 },
                });
            }
        };
        let served = self.serve(command);
        // The kernel would kill them when init exits, but would not count what they used.
        signal_everything(Signal::KILL);
        while rustix::process::wait(WaitOptions::empty()).is_ok() {}
        served
    }

    fn start(&self, plan: &Plan) -> io::Result<Pid> {
        let path = find_executable(&plan.invocation.program, &plan.search_path)
            .ok_or(rustix::io::Errno::NOENT)?;
        let path = CString::new(path.into_os_string().into_vec())?;
        let terminal = self.terminal.as_ref().map(AsFd::as_fd);
        let filter = plan.profile.as_ref().map(Profile::program);
        match process::spawn(
            &path,
            &plan.invocation.arguments,
            &plan.environment,
            terminal,
            filter,
        ) {
            // A shell takes an executable file of no known format for its own script.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                let rest = plan.invocation.arguments.iter().skip(1).cloned();
                let arguments: Vec<CString> =
                    [c"sh".into(), path].into_iter().chain(rest).collect();
                process::spawn(c"/bin/sh", &arguments, &plan.environment, terminal, filter)
            }
            spawned => spawned,
        }
    }

    /// Returns when the command ends, the supervisor dies or time is up.
    fn serve(&self, command: Pid) -> io::Result<()> {
        let mut paused = false;
        let mut link = self.link;
        loop {
            let (children, channel) = (self.children.as_fd(), self.channel.as_fd());
            let watched = [Some(children), Some(channel), Some(self.deadline), link];
            let [child, word, late, asked] =
                files::wait_readable(watched, paused.then_some(PAUSE_RENEWAL))?;
            link = link.filter(|link| !asked || fumehood_egress::namespace::supply(*link));
            if late || (child && self.reap(command, paused)?) {
                return Ok(());
            }
            if word {
                match self.channel.receive()?.map(|(word, _)| word) {
                    None => return Ok(()),
                    Some(ToInit::Signal(number)) => self.forward(number, command),
                    Some(ToInit::Pause) => paused = true,
                    Some(ToInit::Resume) => {
                        paused = false;
                        signal_everything(Signal::CONT);
                    }
                    Some(ToInit::Mapped | ToInit::Start) => {}
                }
            }
            if paused {
                signal_everything(Signal::STOP);
            }
        }
    }

    /// Returns whether the command has ended.
    fn reap(&self, command: Pid, paused: bool) -> io::Result<bool> {
        self.children.next();
        while let Some((pid, status)) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid != command {
                continue;
            }
            let exited = status.exit_status().map(|code| FromInit::Exited { code });
            if let Some(end) = exited.or(status
                .terminating_signal()
                .map(|signal| FromInit::Signaled { signal }))
            {
                return self.channel.send(&end).map(|()| true);
            }
            if let Some(signal) = status.stopping_signal().filter(|_| !paused) {
                self.channel.send(&FromInit::Stopped { signal })?;
            }
        }
        Ok(false)
    }

    /// What a keyboard sends goes to the foreground job, and the rest to the command alone.
    fn forward(&self, number: i32, command: Pid) {
        let Some(signal) = Signal::from_named_raw(number) else {
            return;
        };
        let _ = match &self.terminal {
            _ if ![Signal::INT, Signal::QUIT].contains(&signal) => {
                rustix::process::kill_process(command, signal)
            }
            Some(terminal) => {
                let job = rustix::termios::tcgetpgrp(terminal).unwrap_or(command);
                rustix::process::kill_process_group(job, signal)
            }
            None => match rustix::process::getpgid(Some(command)) {
                // To `kill`, group 1 would mean every process.
                Ok(group) if !group.is_init() => rustix::process::kill_process_group(group, signal),
                _ => rustix::process::kill_current_process_group(signal),
            },
        };
    }
}

/// `kill(-1)`, which from process 1 reaches its namespace and nothing else.
fn signal_everything(signal: Signal) {
    if rustix::process::getpid().is_init() {
        let _ = rustix::process::kill_process_group(Pid::INIT, signal);
    }
}

fn not_executed(plan: &Plan, error: &io::Error) -> Denial {
    let program: String = plan
        .invocation
        .program
        .to_string_lossy()
        .chars()
        .take(4096)
        .collect();
    let found = find_executable(&plan.invocation.program, &plan.search_path)
        .is_some_and(|path| path.exists());
    let word = shell_word(&program);
    let (rule, fix) = match error.kind() {
        io::ErrorKind::NotFound if found => (
            "its interpreter or loader is not in the sandbox".into(),
            "check its #! line, and grant the interpreter with --read".into(),
        ),
        io::ErrorKind::NotFound if program.contains('/') => (
            "no such file is in the sandbox".into(),
            format!("copy it in with `fumehood run {word}`, or grant its folder with --read"),
        ),
        io::ErrorKind::NotFound => (
            "no such command is on the sandbox's PATH".into(),
            "install it, or give its path".into(),
        ),
        _ => (
            error.to_string(),
            format!("check that {word} is an executable file"),
        ),
    };
    Denial::new("execute", program.clone(), rule, fix)
}
