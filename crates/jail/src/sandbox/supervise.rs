//! The supervisor's loop.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use fumehood_plan::lookout::Lookout;
use fumehood_plan::refusal::Refusal;
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::{Control, Denial, HostRule, Outcome, Receipt, State, Time};
use fumehood_sys::channel::Fd;
use fumehood_sys::process::Used;
use fumehood_sys::{files, signal};
use rustix::fs::OFlags;
use rustix::process::Signal;

use super::command::{Command, End, Observers};
use super::create::{Setup, Walls};
use super::kept::Kept;
use crate::exec::Exec;
use crate::init::overlay;
use crate::protocol::{Exit, Fetched, FromInit, Id, ToInit};
use crate::streams::{DRAIN_GRACE, Streams, Terminal};
use crate::{interrupt, limits};

/// How long a slow server may take over what the last command sent just before it exited.
const SENDING_GRACE: Duration = Duration::from_secs(5);

/// A process stops only once the call that it is in returns.
const FREEZING_PATIENCE: Duration = Duration::from_secs(2);

/// Confirmed walls, in which commands can be spawned. Dropping it ends everything inside.
///
/// It takes this process over: that must have one thread to begin with, its signals stay blocked, and
/// threads may be left waiting on streams. Its limits are kept only during [`Sandbox::wait`].
pub struct Sandbox {
    commands: BTreeMap<Id, Command>,
    next_id: Id,
    lookout: Lookout,
    events: VecDeque<Event>,
    /// Why init is gone, once it is.
    end: Option<End>,
    is_frozen: bool,
    /// It was no longer fit for its job, or could not be supervised.
    has_failed: bool,
    walls: Walls,
}

pub enum Event {
    Fetched(Id, Fetched),
    Ended(Id, Box<Receipt>),
    /// A command with a terminal of its own has stopped, by this signal.
    Stopped(Id, i32),
    /// The descriptor at this place in the caller's list.
    Readable(usize),
    /// No command is left, and no more can be spawned.
    Over,
}

impl Sandbox {
    /// Returns the receipt of a refusal if a control cannot be confirmed.
    pub fn create(setup: &Setup) -> Result<Self, Box<Receipt>> {
        Self::create_from(setup, None)
    }

    pub(crate) fn create_from(
        setup: &Setup,
        kept: Option<&mut Kept>,
    ) -> Result<Self, Box<Receipt>> {
        Walls::on_the_best_backend(setup, kept).map(Self::within)
    }

    /// For a policy that names its backend.
    pub fn create_or_refuse(setup: &Setup) -> Result<Self, Refusal> {
        Walls::on(setup.policy.backend, setup, None).map(Self::within)
    }

    fn within(walls: Walls) -> Self {
        Self {
            lookout: Lookout::of(&walls.plan),
            walls,
            commands: BTreeMap::new(),
            next_id: 0,
            events: VecDeque::new(),
            end: None,
            is_frozen: false,
            has_failed: false,
        }
    }

    /// Whether it stays for callers to come, and so ends at a signal rather than passing that on.
    fn is_resident(&self) -> bool {
        self.is_lasting() && self.plan().storage.is_some()
    }

    /// The limit that has ended it, if one has.
    pub fn passed_limit(&self) -> Option<Control> {
        match self.end {
            Some(End::Limit(limit)) => Some(limit),
            _ => None,
        }
    }

    /// Whether it failed its command, init ended unasked, or the kernel ran out of memory well short of the
    /// sandbox's limit. None of these says anything about the command.
    pub fn is_lost(&self, receipt: &Receipt) -> bool {
        let is_far_beneath = |most: u64| receipt.usage.peak_memory_bytes < most / 4 * 3;
        let was_starved = matches!(
            receipt.outcome,
            Outcome::Limit {
                limit: Control::Memory
            }
        ) && self.plan().ceilings.memory.is_none_or(is_far_beneath)
            && self.walls.meter.cgroups.ran_out_of_memory();
        was_starved || self.has_failed || matches!(self.end, Some(End::InitDied(_)))
    }

    /// Returns the master side, for a [`Screen`](crate::streams::Screen).
    pub fn open_terminal(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY;
        let master = match &self.walls.terminals {
            Some(own) => files::open(own, "ptmx", flags),
            None => files::open(rustix::fs::CWD, "/dev/ptmx", flags),
        }?;
        rustix::pty::unlockpt(&master)?;
        Ok(master)
    }

    pub fn signal(&self, id: Id, number: i32) {
        self.tell(&ToInit::Signal(Some(id), number));
    }

    /// Checks it less often while it uses no processor time. Later receipts say so.
    pub fn rest_when_quiet(&mut self) {
        self.walls.meter.rest_when_quiet();
        let (quiet, interval) = (Time(limits::QUIET), Time(limits::RESTING_INTERVAL));
        let is_checked = |control: Control, state| match control {
            // Its sockets are, even where the kernel keeps the rest.
            Control::Memory => [State::Enforced, State::Supervised].contains(&state),
            Control::Tasks | Control::Cpu | Control::Disk => state == State::Supervised,
            _ => false,
        };
        for (control, report) in &mut self.walls.controls {
            if is_checked(*control, report.state) {
                report.mechanism +=
                    &format!("; after {quiet} without work, checks are {interval} apart");
            }
        }
    }

    /// Lets the next work see what the user has changed in the project, unless that shows a secret.
    fn catch_up(&mut self) -> Result<(), Refusal> {
        let has_changed = self.lookout.check(&self.walls.plan)?;
        if let Some(Fd(copy)) = self.walls.private_copy.as_ref().filter(|_| has_changed) {
            let _ = overlay::refresh(copy);
        }
        Ok(())
    }

    /// Call it when a running command is about to be given work. It refuses when a new command would be.
    pub fn wake(&mut self, id: Id) -> Result<(), Refusal> {
        self.catch_up()?;
        self.walls.meter.wake();
        if let Some(command) = self.commands.get_mut(&id) {
            command.earlier_cpu = self.walls.meter.so_far().cpu;
        }
        Ok(())
    }

    /// Of what a running command has done since the last one. `failure` is what it said, if that failed.
    pub fn interim_receipt(&mut self, id: Id, failure: Option<&str>) -> Option<Receipt> {
        const MOST_WAITING: usize = 1000;
        for _ in 0..MOST_WAITING {
            if self.end.is_some() || !files::is_readable(&self.walls.channel) {
                break;
            }
            self.receive();
        }
        let traffic = self.walls.gate.as_mut().map(|gate| {
            gate.report(Duration::ZERO, &mut |it| tell_all(&mut self.commands, &it));
            gate.traffic.clone()
        });
        let used = self.walls.meter.so_far();
        let command = self.commands.get_mut(&id).filter(|it| it.is_running())?;
        Some(command.interim_receipt(&self.walls, failure, used, &traffic.unwrap_or_default()))
    }

    /// Returns whether its gate has taken them. Later receipts say that it did.
    pub fn allow(&mut self, rules: Vec<HostRule>) -> bool {
        let added = Vec::from_iter(rules.iter().map(HostRule::to_string)).join(", ");
        let gate = self
            .walls
            .gate
            .as_mut()
            .filter(|_| self.walls.plan.network.may_widen);
        let is_taken = gate.is_some_and(|gate| {
            gate.allow(rules, &mut |denial| tell_all(&mut self.commands, &denial))
        });
        let running = self
            .commands
            .values_mut()
            .map(|command| &mut command.controls);
        for controls in running
            .chain([&mut self.walls.controls])
            .filter(|_| is_taken)
        {
            controls
                .entry(Control::Network)
                .and_modify(|it| it.evidence += &format!("; it was then allowed {added}"));
        }
        is_taken
    }

    /// Stops every process, or lets them go on. Their clocks still run.
    pub fn set_frozen(&mut self, is_frozen: bool) {
        if std::mem::replace(&mut self.is_frozen, is_frozen) == is_frozen {
            return;
        }
        self.walls.meter.is_paused = false;
        self.tell(if is_frozen {
            &ToInit::Pause
        } else {
            &ToInit::Resume
        });
        let started = Instant::now();
        while is_frozen
            && started.elapsed() < FREEZING_PATIENCE
            && !self.walls.meter.sampler.is_all_stopped()
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.walls.plan
    }

    pub fn is_lasting(&self) -> bool {
        self.plan().purpose == Purpose::Lasting
    }

    /// Whatever comes of it, there will be one [`Event::Ended`].
    pub fn spawn(&mut self, exec: Exec, streams: Streams, observers: Observers) -> Id {
        let id = self.next_id;
        self.next_id += 1;
        if let Err(refusal) = self.start(id, exec, streams, observers) {
            let receipt = Receipt::refused(self.plan().backend, refusal);
            self.events.push_back(Event::Ended(id, receipt.into()));
        }
        id
    }

    fn start(
        &mut self,
        id: Id,
        exec: Exec,
        streams: Streams,
        observers: Observers,
    ) -> Result<(), Refusal> {
        match &self.end {
            Some(End::Limit(limit)) => {
                return Err(Refusal::request(format!(
                    "the {limit} limit has ended the sandbox"
                )));
            }
            None if id == 0 || self.is_lasting() => {}
            _ => return Err(Refusal::request("the sandbox has ended")),
        }
        let mut secrets = self.plan().network.secrets.iter().map(|it| &it.name);
        let is_set = |name: &&String| {
            exec.variables
                .iter()
                .any(|(it, value)| *it == ***name && value.is_some())
        };
        if let Some(name) = secrets.find(is_set) {
            return Err(Refusal::request(format!(
                "{name} is a secret, whose value may not enter the sandbox"
            ))
            .fix("leave that variable out: it holds the stand-in already"));
        }
        if self.is_lasting() {
            self.catch_up()?;
        }
        self.walls.meter.start(exec.idle_timeout);
        let (mut command, spawn) = Command::prepare(&mut self.walls, id, exec, streams, observers)?;
        self.tell(&ToInit::Spawn(spawn.into()));
        let is_relayed = command.input.start().is_ok();
        self.commands.insert(id, command);
        if !is_relayed {
            self.has_failed = true;
            self.kill(id);
        }
        Ok(())
    }

    /// Ends the command and its descendants. If it has ended, its receipt no longer waits for its output.
    pub fn kill(&mut self, id: Id) {
        self.cut_short(id, End::Killed);
    }

    /// Ends everything inside, and returns the receipts that are still owed.
    pub fn end(mut self) -> Vec<(Id, Receipt)> {
        if !self.commands.is_empty() {
            self.end_all(End::Killed);
        }
        let receipt = |(id, command): (Id, Command)| Some((id, command.into_receipt(&self.walls)?));
        self.commands.into_iter().filter_map(receipt).collect()
    }

    fn cut_short(&mut self, id: Id, why: End) {
        let is_lasting = self.is_lasting();
        match self.commands.get_mut(&id) {
            Some(command) if !command.is_running() => command.give_up_on_output(Duration::ZERO),
            Some(command) if is_lasting => {
                command.cut.get_or_insert(why);
                self.tell(&ToInit::Kill(id));
            }
            Some(_) => self.end_all(why),
            None => {}
        }
    }

    /// If init is gone, the next wait finds that out.
    fn tell(&self, message: &ToInit) {
        let _ = self.walls.channel.send(message);
    }

    /// Supervises until there is something to tell, or one of `others` is readable.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>]) -> io::Result<Event> {
        loop {
            let is_finished =
                |_: &Id, command: &mut Command| command.time_left() == Some(Duration::ZERO);
            for (id, command) in self.commands.extract_if(.., is_finished) {
                let receipt = command.into_receipt(&self.walls);
                self.events
                    .extend(receipt.map(|receipt| Event::Ended(id, receipt.into())));
            }
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            }
            if self.end.is_some()
                && self.commands.is_empty()
                && (!self.is_lasting() || self.is_resident())
            {
                return Ok(Event::Over);
            }
            self.turn(others)?;
        }
    }

    fn turn(&mut self, others: &[BorrowedFd<'_>]) -> io::Result<()> {
        let Walls {
            channel,
            signals,
            gate,
            meter,
            ..
        } = &self.walls;
        let is_alive = self.end.is_none();
        let of_walls = [
            Some(channel.as_fd()),
            meter.cgroups.out_of_memory_event(),
            gate.as_ref().and_then(|gate| gate.watched()),
        ];
        let watched = (of_walls.into_iter().flatten().filter(|_| is_alive))
            .chain(self.commands.values().flat_map(Command::watched))
            .chain([signals.as_fd()])
            .chain(others.iter().copied());
        let timeouts = self.commands.values().filter_map(Command::time_left);
        let ready = files::readable_among(
            watched,
            timeouts.chain(meter.timeout().filter(|_| is_alive)).min(),
        )?;

        // All that is asked of `ready` comes first, since what follows closes and opens descriptors.
        let (has_message, has_signal) = (ready.has(channel), ready.has(signals));
        let has_denial = of_walls
            .last()
            .copied()
            .flatten()
            .is_some_and(|gate| ready.has(gate));
        let readable = others.iter().position(|other| ready.has(other));
        let passed = |(id, command): (&Id, &Command)| Some((*id, command.passed_limit(&ready)?));
        let passed = Vec::from_iter(self.commands.iter().filter_map(passed));
        let was_paused = meter.is_paused;
        let of_sandbox = if is_alive {
            self.walls.meter.poll(&ready, !self.commands.is_empty())
        } else {
            Ok(None)
        };
        let relays = self
            .commands
            .iter_mut()
            .map(|(id, command)| (*id, command.output.advance(&ready)));
        let unrelayed =
            Vec::from_iter(relays.filter_map(|(id, advanced)| advanced.err().map(|_| id)));

        if let Some(gate) = self.walls.gate.as_mut().filter(|_| has_denial) {
            gate.receive(&mut |denial| tell_all(&mut self.commands, &denial));
        }
        // After the gate's, which a command's end would take too.
        if has_message {
            self.receive();
        }
        self.has_failed |= of_sandbox.is_err() || !unrelayed.is_empty();
        match of_sandbox {
            Ok(Some(limit @ (Control::Time | Control::Cpu))) if self.stop_gently(limit) => {}
            Ok(Some(limit)) => self.end_all(End::Limit(limit)),
            Err(_) => self.end_all(End::Killed),
            Ok(None) if self.is_frozen || was_paused == self.walls.meter.is_paused => {}
            Ok(None) => self.tell(if was_paused {
                &ToInit::Resume
            } else {
                &ToInit::Pause
            }),
        }
        for (id, limit) in passed {
            // Init heeds the timer too, and may still have the command's own end to tell.
            let command = self.commands.get_mut(&id).filter(|it| it.is_running());
            let Some(command) = command.filter(|_| !(has_message && limit == Control::Time)) else {
                continue;
            };
            if limit == Control::Time
                && let Some(signal) = command.begin_stop(limit)
            {
                self.signal(id, signal);
            } else if limit == Control::Time && command.begin_grace() {
                self.tell(&ToInit::Terminate(id));
            } else {
                self.cut_short(id, End::Limit(limit));
            }
        }
        unrelayed.into_iter().for_each(|id| self.kill(id));
        if has_signal {
            self.take_signal();
        }
        self.events.extend(readable.map(Event::Readable));
        Ok(())
    }

    /// Returns whether a command has been sent its stop signal, now or earlier.
    fn stop_gently(&mut self, limit: Control) -> bool {
        let Some((&id, command)) = self.commands.iter_mut().find(|(_, it)| it.is_running()) else {
            return false;
        };
        let (signal, is_stopping) = (command.begin_stop(limit), command.is_stopping());
        signal.inspect(|signal| self.signal(id, *signal));
        is_stopping
    }

    fn receive(&mut self) {
        let Ok(Some(message)) = self.walls.channel.receive() else {
            return self.end_all(End::InitDied(None));
        };
        match message {
            FromInit::Fetched(id, fetched) => self.events.push_back(Event::Fetched(id, fetched)),
            FromInit::Ended(id, exit, used) => self.end_one(id, exit, used),
            FromInit::Denied(id, denial) => {
                if let Some(command) = self.commands.get_mut(&id) {
                    command.denials.add(denial);
                }
            }
            FromInit::Guarded(id, event) => {
                if let Some(command) = id.and_then(|id| self.commands.get_mut(&id)) {
                    command.note(event);
                }
            }
            FromInit::Stopped { id, signal } if self.is_lasting() => {
                self.events.push_back(Event::Stopped(id, signal))
            }
            // The supervisor stops only when the user asks. Stopped, it would supervise nothing.
            FromInit::Stopped { .. } if self.terminals().any(Terminal::take_suspend_typed) => {
                let _ = rustix::process::kill_current_process_group(Signal::TSTP);
            }
            FromInit::Stopped {
                signal: libc::SIGTSTP,
                ..
            } => self.tell(&ToInit::Resume),
            FromInit::Stopped { .. } => {}
            FromInit::Failed(_) | FromInit::Walls(_) | FromInit::Ready(_) => {
                self.end_all(End::InitDied(None))
            }
        }
    }

    fn end_one(&mut self, id: Id, exit: Exit, used: Used) {
        let Some(command) = self.commands.get(&id) else {
            return;
        };
        self.has_failed |= matches!(exit, Exit::Lost(_));
        let end = match exit {
            Exit::Lost(reason) => End::Own(Outcome::Refused { reason }),
            Exit::Code(code) => End::Own(Outcome::Exited { code }),
            Exit::Signal(signal) => End::Own(Outcome::Signaled { signal }),
            Exit::Refused(refusal) => End::Own(Outcome::Refused {
                reason: refusal.to_string(),
            }),
            // Unasked, init does so only at the deadline or when the command's subreaper dies.
            Exit::Killed => command.cut.clone().unwrap_or(End::InitDied(None)),
        };
        if self.is_lasting() {
            return self.finish(&[id], end, Instant::now(), used);
        }
        self.walls.init.is_settled = true;
        self.end = Some(end.clone());
        self.finish(&[id], end, Instant::now(), self.walls.meter.total(used));
    }

    fn end_all(&mut self, mut end: End) {
        if self.end.is_some() {
            return;
        }
        let now = Instant::now();
        self.walls.meter.take_last_reading();
        let reaped = self.walls.init.stop();
        if let (End::InitDied(signal), Some(reaped)) = (&mut end, &reaped) {
            *signal = reaped.status.signal();
        }
        self.end = Some(end.clone());
        let used = self
            .walls
            .meter
            .total(reaped.map(|reaped| reaped.used).unwrap_or_default());
        let running = self
            .commands
            .iter()
            .filter(|(_, command)| command.is_running());
        self.finish(&Vec::from_iter(running.map(|(id, _)| *id)), end, now, used);
        self.walls.gate = None;
        self.walls.init.clean_up();
    }

    fn finish(&mut self, ids: &[Id], end: End, at: Instant, used: Used) {
        let has_exited_last = self.end.is_some() && matches!(end, End::Own(Outcome::Exited { .. }));
        let grace = if has_exited_last {
            SENDING_GRACE
        } else {
            Duration::ZERO
        };
        let traffic = self.walls.gate.as_mut().map_or(&[][..], |gate| {
            gate.report(grace, &mut |denial| tell_all(&mut self.commands, &denial));
            &gate.traffic
        });
        for (_, command) in self.commands.iter_mut().filter(|(id, _)| ids.contains(id)) {
            command.end(end.clone(), at, used, traffic);
        }
    }

    fn terminals(&self) -> impl Iterator<Item = &Terminal> {
        self.commands.values().flat_map(|command| &command.terminal)
    }

    fn take_signal(&mut self) {
        match interrupt::next_signal(&self.walls.signals) {
            Some(Signal::TSTP) => {
                self.tell(&ToInit::Pause);
                self.terminals().for_each(Terminal::release);
                signal::suspend();
                self.terminals().for_each(Terminal::reclaim);
                self.walls.meter.is_paused = false;
                self.tell(&ToInit::Resume);
            }
            Some(Signal::CONT) => self.terminals().for_each(Terminal::reclaim),
            Some(Signal::WINCH) => self.terminals().for_each(Terminal::resize),
            Some(_) if self.is_resident() => self.end_all(End::Killed),
            Some(other) => {
                self.tell(&ToInit::Signal(None, other.as_raw()));
                (self.commands.values_mut())
                    .for_each(|command| command.give_up_on_output(DRAIN_GRACE));
            }
            None => {}
        }
    }
}

/// The gate cannot tell which command a packet came from.
fn tell_all(commands: &mut BTreeMap<Id, Command>, denial: &Denial) {
    for command in commands.values_mut().filter(|command| command.is_running()) {
        command.of_network.add(denial.clone());
    }
}
