//! Starts the command, passes signals to it, and reaps the tree.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fumehood_policy::{Backend, Denial, shell_word};
use rustix::process::{Pid, Signal, WaitOptions};

use super::{Init, fetch, stdio};
use crate::channel::{FromInit, ToInit};
use crate::parcel::Parcel;
use crate::plan::{Plan, Purpose, find_executable};
use crate::refusal::Refusal;
use crate::seccomp::Profile;
use crate::sys::{files, process};
use crate::tree::Tree;

/// A stopped process can be woken by a timer that it set, so a pause is renewed this often.
const PAUSE_RENEWAL: Duration = Duration::from_millis(20);

pub struct Reaper<'a> {
    pub init: &'a Init<'a>,
    pub tree: Tree,
    pub terminal: Option<OwnedFd>,
}

/// What came with the word to start.
pub struct Order {
    pub parcel: Option<OwnedFd>,
    /// A child that waits on this socket for its arguments.
    pub fork: Option<(Pid, OwnedFd)>,
}

pub struct Started {
    command: io::Result<Pid>,
    fetch: Vec<String>,
}

impl Reaper<'_> {
    pub fn start(&self, order: Order, layer: Option<BorrowedFd<'_>>) -> Result<Started, Refusal> {
        let plan = self.init.plan;
        let parcel = order.parcel.map(|packed| Parcel::unpack(packed, plan));
        let Parcel {
            arguments, fetch, ..
        } = parcel.transpose()?.unwrap_or_default();
        let delivered: Vec<CString> = (arguments.into_iter().map(CString::new))
            .collect::<Result<_, _>>()
            .map_err(|_| Refusal::request("an argument holds a NUL byte"))?;
        let command = match order.fork {
            Some((fork, socket)) => {
                let words = delivered.iter().flat_map(|word| word.as_bytes_with_nul());
                (File::from(socket).write_all(&Vec::from_iter(words.copied()))).map(|()| fork)
            }
            None => self.spawn(
                &[plan.invocation.arguments.clone(), delivered].concat(),
                layer,
            ),
        };
        Ok(Started { command, fetch })
    }

    fn spawn(&self, arguments: &[CString], layer: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
        let plan = self.init.plan;
        let path = find_executable(&plan.invocation.program, &plan.search_path)
            .ok_or(rustix::io::Errno::NOENT)?;
        let path = CString::new(path.into_os_string().into_vec())?;
        let setting = process::Setting {
            terminal: self.terminal.as_ref().map(AsFd::as_fd),
            layer,
            filter: plan.profile.as_ref().map(Profile::program),
        };
        match process::spawn(&path, arguments, &plan.environment, setting) {
            // A shell takes an executable file of no known format for its own script.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                let rest = arguments.iter().skip(1).cloned();
                let arguments: Vec<CString> =
                    [c"sh".into(), path].into_iter().chain(rest).collect();
                process::spawn(c"/bin/sh", &arguments, &plan.environment, setting)
            }
            spawned => spawned,
        }
    }

    /// Returns once the whole tree has ended. From here on an error is no refusal, and ends it too.
    pub fn serve(&self, Started { command, fetch }: Started) {
        let end = command
            .map(|command| self.follow(command))
            .unwrap_or_else(|error| {
                self.init
                    .channel
                    .send(&FromInit::Denied(not_executed(self.init.plan, &error)))?;
                Ok(Some(FromInit::Exited {
                    code: if error.kind() == io::ErrorKind::NotFound {
                        127
                    } else {
                        126
                    },
                }))
            });
        if let Ok(Some(end)) = end
            && (self.init.plan.purpose == Purpose::Run || self.settle(&fetch).is_ok())
        {
            let _ = self.init.channel.send(&end);
        }
        // A pid namespace would end with init anyway, but what its processes used would not count.
        let _ = self.tree.end();
    }

    /// Gives the supervisor all that a reply needs, so that it need not wait for the walls to fall.
    fn settle(&self, wanted: &[String]) -> io::Result<()> {
        let Init { plan, channel, .. } = self.init;
        self.tree.end()?;
        stdio::close()?;
        fetch::send(wanted, &plan.view.work(), channel)?;
        channel.send(&FromInit::Settled(process::Used::by_children()))
    }

    /// Returns how the command ended, or `None` if the supervisor died or time is up.
    fn follow(&self, command: Pid) -> io::Result<Option<FromInit>> {
        let Init {
            channel,
            children,
            deadline,
            ..
        } = self.init;
        let mut paused = false;
        // Without a network namespace, it is the guard that talks to the gate.
        let mut link = self
            .init
            .link
            .filter(|_| self.init.plan.backend == Backend::Namespaces);
        loop {
            let watched = [
                Some(children.as_fd()),
                Some(channel.as_fd()),
                Some(*deadline),
                link,
            ];
            let [child, word, late, asked] =
                files::wait_readable(watched, paused.then_some(PAUSE_RENEWAL))?;
            link = link.filter(|link| !asked || fumehood_egress::namespace::supply(*link));
            if late {
                return Ok(None);
            }
            if child && let Some(end) = self.reap(command, paused)? {
                return Ok(Some(end));
            }
            if word {
                match channel.receive()?.map(|(word, _)| word) {
                    None => return Ok(None),
                    Some(ToInit::Signal(number)) => self.forward(number, command),
                    Some(ToInit::Pause) => paused = true,
                    Some(ToInit::Resume) => {
                        paused = false;
                        self.tree.signal(Signal::CONT);
                    }
                    Some(ToInit::Mapped | ToInit::Join { .. } | ToInit::Start { .. }) => {}
                }
            }
            if paused {
                self.tree.signal(Signal::STOP);
            }
        }
    }

    /// Returns how the command ended, if it has.
    fn reap(&self, command: Pid, paused: bool) -> io::Result<Option<FromInit>> {
        self.init.children.next();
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
                return Ok(Some(end));
            }
            if let Some(signal) = status.stopping_signal().filter(|_| !paused) {
                self.init.channel.send(&FromInit::Stopped { signal })?;
            }
        }
        Ok(None)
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
