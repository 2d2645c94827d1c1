//! Follows the commands: passes signals to them, ends them, and reaps their trees.
//!
//! A sandbox that ends with its one command has that for init's child. In one that lasts, each command
//! has a subreaper above it, which keeps its descendants apart from the others'.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::Control;
use fumehood_sys::channel::Fd;
use fumehood_sys::files;
use fumehood_sys::process::Used;
use fumehood_sys::spawn::Report;
use fumehood_sys::tree::{self, Tree};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Signal, WaitOptions};

use super::context::Init;
use super::launcher::Launched;
use super::{fetch, root_evidence};
use crate::protocol::{Exit, FromInit, Id, Ready, Spawn, ToInit};

/// A killed process cannot be reaped until its tracer has waited for it, which another command may never do.
const TRACER_PATIENCE: Duration = Duration::from_millis(200);
/// A stopped process can be woken by a timer that it set, so a pause is renewed this often.
const PAUSE_RENEWAL: Duration = Duration::from_millis(20);

struct Running {
    /// That of its subreaper, if it has one.
    pid: Pid,
    launched: Launched,
    deadline: Option<Fd>,
    /// Its tree has been sent SIGTERM, and has until the deadline.
    is_in_grace: bool,
}

pub struct Reaper<'a> {
    init: &'a Init<'a>,
    tree: Tree,
    terminal: Option<BorrowedFd<'a>>,
    /// On which the gate asks for sockets of the sandbox's network namespace.
    link: Option<BorrowedFd<'a>>,
    /// The pipe that subreapers report on, in a sandbox that lasts.
    reports: Option<(OwnedFd, OwnedFd)>,
    running: BTreeMap<Id, Running>,
    fetch: Vec<String>,
    is_paused: bool,
    is_over: bool,
}

/// Returns whether it was reaped in time.
fn reap_by(pid: Pid, deadline: Option<Instant>) -> io::Result<bool> {
    let options = deadline.map_or(WaitOptions::empty(), |_| WaitOptions::NOHANG);
    while rustix::process::waitpid(Some(pid), options)?.is_none() {
        if deadline.is_some_and(|it| it <= Instant::now()) {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(true)
}

fn exit_of(status: i32) -> Exit {
    let status = ExitStatus::from_raw(status);
    (status.code()).map_or_else(
        || Exit::Signal(status.signal().unwrap_or(libc::SIGKILL)),
        Exit::Code,
    )
}

impl<'a> Reaper<'a> {
    pub fn new(
        init: &'a Init<'a>,
        tree: Tree,
        terminal: Option<BorrowedFd<'a>>,
        link: Option<BorrowedFd<'a>>,
    ) -> Result<Self, Refusal> {
        let prepare = || {
            tree::children(&tree.proc, rustix::process::getpid().as_raw_pid())
                .step(Control::Processes, "list init's children")
                .map_err(|refusal| refusal.fix("use a kernel with CONFIG_PROC_CHILDREN"))?;
            let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC);
            (pipe.and_then(|pipe| rustix::io::ioctl_fionbio(&pipe.0, true).map(|()| pipe)))
                .step(Control::Processes, "make a pipe")
        };
        let reports = init.is_lasting().then(prepare).transpose()?;
        Ok(Self {
            init,
            tree,
            terminal,
            link,
            reports,
            running: BTreeMap::new(),
            fetch: Vec::new(),
            is_paused: false,
            is_over: false,
        })
    }

    /// Submits the findings, and returns once the whole tree has ended.
    pub fn serve(
        mut self,
        ready: Ready,
        mut launch: impl FnMut(Spawn, Option<BorrowedFd<'_>>) -> Result<Launched, Refusal>,
    ) -> Result<(), Refusal> {
        self.init.send(FromInit::Ready(ready))?;
        // From here on an error is no refusal, and ends the sandbox.
        while !self.is_over {
            match self.next_spawn() {
                Ok(Some(mut spawn)) => {
                    let (id, deadline) = (spawn.id, spawn.deadline.take());
                    if let Err(refusal) = root_evidence::confirm_still_blanked(self.init.plan) {
                        let _ = self.ended(id, Exit::Lost(refusal.problem), Used::default());
                        break;
                    }
                    self.fetch = std::mem::take(&mut spawn.exec.fetch);
                    let launched = launch(
                        spawn,
                        self.reports.as_ref().map(|(_, writer)| writer.as_fd()),
                    );
                    self.is_over |= self.add(id, launched, deadline).is_err();
                }
                Ok(None) => {}
                Err(_) => break,
            }
        }
        // A pid namespace would end with init anyway, but what its processes used would not count.
        let _ = self.tree.end();
        Ok(())
    }

    fn add(
        &mut self,
        id: Id,
        launched: Result<Launched, Refusal>,
        deadline: Option<Fd>,
    ) -> io::Result<()> {
        let exit = match launched.map(|launched| (launched.pid, launched)) {
            Ok((Ok(pid), launched)) => {
                self.running.insert(
                    id,
                    Running {
                        pid,
                        launched,
                        deadline,
                        is_in_grace: false,
                    },
                );
                return Ok(());
            }
            Ok((Err(failure), launched)) => launched.failed(self.init, id, failure),
            Err(refusal) => Exit::Refused(refusal),
        };
        self.ended(id, exit, Used::default())
    }

    /// Handles whatever happens next. Returns a command to start, if that is what came.
    fn next_spawn(&mut self) -> io::Result<Option<Spawn>> {
        let Init {
            channel, children, ..
        } = self.init;
        let deadlines = self
            .running
            .values()
            .flat_map(|it| &it.deadline)
            .map(AsFd::as_fd);
        let reports = self.reports.iter().map(|(reader, _)| reader.as_fd());
        let watched = [children.as_fd(), channel.as_fd()]
            .into_iter()
            .chain(self.link)
            .chain(reports)
            .chain(deadlines);
        let ready = files::readable_among(watched, self.is_paused.then_some(PAUSE_RENEWAL))?;
        let is_late = |it: &Running| it.deadline.as_ref().is_some_and(|timer| ready.has(timer));
        let late = Vec::from_iter(
            self.running
                .iter()
                .filter(|(_, it)| is_late(it))
                .map(|(id, _)| *id),
        );
        self.link =
            (self.link).filter(|link| !ready.has(link) || fumehood_gate::namespace::supply(*link));
        self.read_reports()?;
        if ready.has(children) {
            self.reap()?;
        }
        late.into_iter().try_for_each(|id| self.kill(id))?;
        if ready.has(channel) && !self.is_over {
            match channel.receive()?.ok_or(io::ErrorKind::UnexpectedEof)? {
                ToInit::Spawn(spawn) => return Ok(Some(*spawn)),
                ToInit::Kill(id) => self.kill(id)?,
                ToInit::Terminate(id) => self.terminate(id),
                ToInit::Signal(id, number) => self.forward(id, number),
                ToInit::Pause => self.is_paused = true,
                ToInit::Resume => {
                    self.is_paused = false;
                    self.tree.signal(Signal::CONT);
                }
                ToInit::Join { .. } | ToInit::Layers(_) => {}
            }
        }
        if self.is_paused {
            self.tree.signal(Signal::STOP);
        }
        Ok(None)
    }

    fn ended(&mut self, id: Id, exit: Exit, mut used: Used) -> io::Result<()> {
        let Init { plan, channel, .. } = self.init;
        self.running.remove(&id);
        if !self.init.is_lasting() {
            self.is_over = true;
            self.tree.end()?;
            used = Used::by_children();
            if !matches!(exit, Exit::Killed) {
                let send = |file| channel.send(&FromInit::Fetched(id, file));
                fetch::send(&self.fetch, &plan.view.work(), &send)?;
            }
            self.init.leave_cgroups();
        }
        channel.send(&FromInit::Ended(id, exit, used))
    }

    fn command_of(&self, pid: i32) -> Option<(Id, &Running)> {
        let mut all = self.running.iter().map(|(id, running)| (*id, running));
        all.find(|(_, running)| running.pid.as_raw_pid() == pid)
    }

    fn read_reports(&mut self) -> io::Result<()> {
        while let Some(report) = self
            .reports
            .as_ref()
            .and_then(|(reader, _)| Report::read(reader.as_fd()))
        {
            let command = self.command_of(report.subreaper);
            if let Some((id, running)) = command.filter(|(_, it)| !it.is_in_grace) {
                let stop = report
                    .status
                    .ok()
                    .and_then(|it| ExitStatus::from_raw(it).stopped_signal());
                if let Some(signal) = stop {
                    self.init.channel.send(&FromInit::Stopped { id, signal })?;
                    continue;
                }
                let failed = |failure| running.launched.failed(self.init, id, failure);
                self.ended(id, report.status.map_or_else(failed, exit_of), report.used)?;
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> io::Result<()> {
        self.init.children.next();
        loop {
            let (pid, status) =
                match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                    Ok(Some(reaped)) => reaped,
                    // Only a command in its grace is still listed once its whole tree has gone.
                    Err(Errno::CHILD) if !self.init.is_lasting() => {
                        let command = self.running.iter().find(|(_, it)| it.is_in_grace);
                        let id = command.map(|(id, _)| *id);
                        return id.map_or(Ok(()), |id| self.kill(id));
                    }
                    _ => return Ok(()),
                };
            let is_subreaper = self.init.subreapers().contains_key(&pid.as_raw_pid());
            let command = self.command_of(pid.as_raw_pid());
            let is_in_grace = command.is_some_and(|(_, running)| running.is_in_grace);
            let id = command.map(|(id, _)| id);
            match (status.stopping_signal(), id) {
                (Some(_), _) if self.is_paused => {}
                (Some(_), _) if is_subreaper => {
                    _ = rustix::process::kill_process(pid, Signal::CONT)
                }
                (Some(signal), Some(id)) => {
                    self.init.channel.send(&FromInit::Stopped { id, signal })?
                }
                (None, _) if is_subreaper => {
                    self.init.subreapers().remove(&pid.as_raw_pid());
                    self.read_reports()?;
                    // A command that kills its subreaper does not get out from under its deadline.
                    if status.signaled() || is_in_grace {
                        self.kill_strays()?;
                        id.map_or(Ok(()), |id| self.kill(id))?;
                    }
                }
                (None, Some(id)) if !is_in_grace => {
                    return self.ended(id, exit_of(status.as_raw()), Used::default());
                }
                _ => {}
            }
        }
    }

    fn terminate(&mut self, id: Id) {
        let Some(running) = self.running.get_mut(&id) else {
            return;
        };
        running.is_in_grace = true;
        let top = match self.reports {
            Some(_) => running.pid,
            None => rustix::process::getpid(),
        };
        let children = tree::children(&self.tree.proc, top.as_raw_pid()).unwrap_or_default();
        let members = self.tree.with_descendants(children);
        for pid in members.into_iter().filter_map(Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, Signal::TERM);
        }
    }

    fn kill(&mut self, id: Id) -> io::Result<()> {
        let Some(running) = self.running.get(&id) else {
            return Ok(());
        };
        let before = Used::by_children();
        if self.init.is_lasting() {
            self.init.subreapers().remove(&running.pid.as_raw_pid());
            self.kill_strays()?;
        }
        let mut used = Used::by_children();
        used.cpu = used.cpu.saturating_sub(before.cpu);
        self.ended(id, Exit::Killed, used)
    }

    /// Ends all that is not beneath a listed subreaper. What a walk misses comes to init as an orphan.
    fn kill_strays(&self) -> io::Result<()> {
        let mut held = Vec::new();
        let deadline = (self.init.plan.traps.tracers).then(|| Instant::now() + TRACER_PATIENCE);
        loop {
            let mut strays =
                tree::children(&self.tree.proc, rustix::process::getpid().as_raw_pid())?;
            strays.retain(|pid| !self.init.subreapers().contains_key(pid) && !held.contains(pid));
            if strays.is_empty() {
                return Ok(());
            }
            for pid in self
                .tree
                .with_descendants(strays.clone())
                .into_iter()
                .filter_map(Pid::from_raw)
            {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            for stray in strays.into_iter().filter_map(Pid::from_raw) {
                if !reap_by(stray, deadline)? {
                    held.push(stray.as_raw_pid());
                }
            }
        }
    }

    /// What a keyboard sends goes to the foreground job, and the rest to the command alone.
    fn forward(&self, only: Option<Id>, number: i32) {
        let Some(signal) = Signal::from_named_raw(number) else {
            return;
        };
        let command_of = |running: &Running| match self.reports {
            Some(_) => Pid::from_raw(
                *tree::children(&self.tree.proc, running.pid.as_raw_pid())
                    .ok()?
                    .first()?,
            ),
            None => Some(running.pid),
        };
        let chosen = (self.running.iter()).filter(|(id, _)| only.is_none_or(|only| only == **id));
        for command in chosen.filter_map(|(_, running)| command_of(running)) {
            let _ = match &self.terminal {
                _ if ![Signal::INT, Signal::QUIT, Signal::CONT].contains(&signal) => {
                    rustix::process::kill_process(command, signal)
                }
                Some(terminal) => {
                    let job = rustix::termios::tcgetpgrp(terminal).unwrap_or(command);
                    rustix::process::kill_process_group(job, signal)
                }
                None => match rustix::process::getpgid(Some(command)) {
                    // To `kill`, group 1 would mean every process.
                    Ok(group) if !group.is_init() => {
                        rustix::process::kill_process_group(group, signal)
                    }
                    _ => rustix::process::kill_current_process_group(signal),
                },
            };
        }
    }
}
