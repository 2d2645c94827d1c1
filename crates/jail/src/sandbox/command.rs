//! One command, from its start to its receipt.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use fumehood_guard::Event;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::{Control, ControlReport, Denial, Outcome, Receipt, Traffic};
use fumehood_sys::channel::Fd;
use fumehood_sys::files::{self, Ready};
use fumehood_sys::process::Used;
use rustix::pty::OpenptFlags;

use super::create::Walls;
use crate::exec::Exec;
use crate::explain::denials::{self, Denials, OnDenial};
use crate::explain::{Explainer, symptoms};
use crate::identity::Ids;
use crate::protocol::{Id, Spawn};
use crate::streams::{DRAIN_GRACE, Input, Output, Screen, Streams, Terminal, Transcript};
use crate::{findings, limits};

/// How long a command has to act on its stop signal.
const STOP_PATIENCE: Duration = Duration::from_millis(500);
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

/// Who else hears of a command as it runs.
#[derive(Clone, Default)]
pub struct Observers {
    /// Keeps some of the output, which is still passed on.
    pub transcript: Option<Transcript>,
    pub on_denial: Option<OnDenial>,
}

#[derive(Clone)]
pub enum End {
    /// The command ended by itself.
    Own(Outcome),
    Limit(Control),
    Killed,
    /// With the signal that ended init.
    InitDied(Option<i32>),
}

pub struct Command {
    words: Vec<OsString>,
    is_warm: bool,
    started: Instant,
    deadline: Option<OwnedFd>,
    /// The later deadline, if there is a grace and it has not begun.
    end_of_grace: Option<OwnedFd>,
    is_in_grace: bool,
    stop_signal: Option<i32>,
    /// The limit for which it has been sent that.
    stopped_for: Option<Control>,
    pub controls: BTreeMap<Control, ControlReport>,
    pub input: Input,
    pub output: Output,
    pub terminal: Option<Terminal>,
    explainer: Explainer,
    pub denials: Denials,
    /// What is listed only if the command fails.
    looked_for: Denials,
    pub of_network: Denials,
    /// The sandbox's counts when it started.
    traffic: Vec<Traffic>,
    refused_forks: u64,
    /// The whole sandbox's, when it was last given work.
    pub earlier_cpu: Duration,
    /// Why it is being killed.
    pub cut: Option<End>,
    /// Once it has ended, and only its output is left to pass on.
    ended: Option<Ended>,
}

struct Ended {
    end: End,
    wall: Duration,
    used: Used,
    hosts: Vec<Traffic>,
    /// When to stop waiting for the output's reader.
    patience: Option<Instant>,
}

impl Command {
    /// Starts its clock, and returns what to send to init.
    pub fn prepare(
        walls: &mut Walls,
        id: Id,
        exec: Exec,
        streams: Streams,
        observers: Observers,
    ) -> Result<(Self, Spawn), Refusal> {
        let (plan, owner) = (&walls.plan, walls.owner);
        let has_terminal = walls.terminal.is_some() || streams.screen.is_some();
        let slave = streams
            .screen
            .as_ref()
            .map(|it| slave_of(&it.master, owner));
        let slave = slave
            .transpose()
            .step(Control::Privileges, "open the terminal")?;
        let (input, stdin) = Input::prepare(streams.input, owner, has_terminal)
            .step(Control::Privileges, "prepare standard input")?;
        let output = Output::new(
            (exec
                .own_output_limit
                .or(plan.ceilings.output)
                .or(exec.output_limit))
            .filter(|most| *most != u64::MAX),
            observers.transcript,
            plan.purpose,
        )
        .and_then(|mut output| {
            let inside =
                output.lead_to([streams.output.0, streams.error.0], owner, has_terminal)?;
            Ok((output, inside))
        });
        let (mut output, [stdout, stderr]) =
            output.step(Control::Output, "prepare standard output")?;
        let mut controls = walls.controls.clone();
        controls.extend(output.report().map(|report| (Control::Output, report)));
        let deadline = exec.timeout.map(|_| limits::new_timer()).transpose()?;
        if let Some((timer, timeout)) = deadline.as_ref().zip(exec.timeout) {
            let report = findings::judge_one(
                Control::Time,
                limits::arm(timer, timeout),
                &plan.policy.waive,
            )?;
            controls.insert(Control::Time, report);
        }
        let stop_signal = (exec.stop_signal).filter(|_| plan.policy.process.grace().is_none());
        let grace = match stop_signal {
            Some(_) => Some((exec.timeout.unwrap_or(FOR_EVER), STOP_PATIENCE)),
            None => exec.timeout.zip(plan.policy.process.grace()),
        };
        let end_of_grace = grace.map(|(timeout, grace)| {
            let timer = limits::new_timer()?;
            limits::arm(&timer, timeout.saturating_add(grace)).map(|_| timer)
        });
        let end_of_grace = end_of_grace.transpose()?;
        let attached = walls.terminal.take().map(Terminal::attach).transpose();
        let (terminal, screen) = attached
            .step(Control::Privileges, "attach the terminal")?
            .unzip();
        if let Some(Screen {
            master,
            host,
            is_error,
        }) = screen.or(streams.screen)
        {
            output.add(master.0, host.0, is_error);
        }
        let command = Self {
            words: exec.words.clone(),
            is_warm: walls.fork.is_some(),
            started: Instant::now(),
            controls,
            input,
            output,
            terminal,
            explainer: Explainer::new(plan.clone(), exec.is_served),
            denials: Denials::new(observers.on_denial.clone()),
            looked_for: Denials::default(),
            of_network: Denials::new(observers.on_denial),
            traffic: walls
                .gate
                .iter()
                .flat_map(|gate| gate.traffic.clone())
                .collect(),
            refused_forks: (id > 0)
                .then(|| walls.meter.cgroups.refused_forks())
                .flatten()
                .unwrap_or(0),
            earlier_cpu: Duration::ZERO,
            cut: None,
            ended: None,
            deadline,
            end_of_grace,
            is_in_grace: false,
            stop_signal,
            stopped_for: None,
        };
        let deadline = (command.end_of_grace.as_ref().or(command.deadline.as_ref()))
            .map(Fd::copy_of)
            .transpose()
            .step(Control::Time, "copy the timer")?;
        Ok((
            command,
            Spawn {
                id,
                exec,
                streams: [stdin, stdout, stderr],
                terminal: slave,
                deadline,
                fork: walls.fork.take(),
            },
        ))
    }

    pub fn is_running(&self) -> bool {
        self.ended.is_none()
    }

    /// Call it at the deadline. Returns whether there is a later one.
    pub fn begin_grace(&mut self) -> bool {
        let Some(later) = self.end_of_grace.take() else {
            return false;
        };
        (self.deadline, self.is_in_grace) = (Some(later), true);
        true
    }

    /// Call it at a time limit. Returns the signal to send, if the kill is to wait for that.
    pub fn begin_stop(&mut self, limit: Control) -> Option<i32> {
        let signal = self.stop_signal.take()?;
        limits::arm(self.end_of_grace.as_ref()?, STOP_PATIENCE).ok()?;
        (self.deadline, self.stopped_for) = (self.end_of_grace.take(), Some(limit));
        Some(signal)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopped_for.is_some()
    }

    /// Each is readable once its limit is passed.
    fn limits(&self) -> impl Iterator<Item = (Control, BorrowedFd<'_>)> {
        let time = self
            .deadline
            .iter()
            .map(|timer| (Control::Time, timer.as_fd()));
        let all = time.chain(self.output.exceeded().map(|event| (Control::Output, event)));
        all.filter(|_| self.is_running() && self.cut.is_none())
    }

    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.limits()
            .map(|(_, descriptor)| descriptor)
            .chain(self.output.watched())
    }

    pub fn passed_limit(&self, ready: &Ready) -> Option<Control> {
        self.limits()
            .find(|(_, descriptor)| ready.has(descriptor))
            .map(|(limit, _)| limit)
    }

    pub fn note(&mut self, event: Event) {
        let list = if self.explainer.is_minor(&event) {
            &mut self.looked_for
        } else {
            &mut self.denials
        };
        self.explainer
            .explain(event)
            .into_iter()
            .for_each(|denial| list.add(denial));
    }

    /// `traffic` is the whole sandbox's so far.
    pub fn end(&mut self, end: End, at: Instant, used: Used, traffic: &[Traffic]) {
        let is_patient = matches!(end, End::Own(_)) && self.cut.is_none();
        let hosts = traffic_since(&self.traffic, traffic);
        self.ended = Some(Ended {
            end,
            wall: at - self.started,
            used,
            hosts,
            patience: None,
        });
        if self.output.end_with_the_command().is_err() || !is_patient {
            self.give_up_on_output(DRAIN_GRACE);
        }
    }

    pub fn give_up_on_output(&mut self, grace: Duration) {
        if let Some(ended) = &mut self.ended {
            let at = Instant::now() + grace;
            ended.patience = Some(ended.patience.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// How long until it can be finished, if that does not depend on a descriptor.
    pub fn time_left(&self) -> Option<Duration> {
        let ended = self.ended.as_ref()?;
        let patience = ended
            .patience
            .map(|at| at.saturating_duration_since(Instant::now()));
        self.output
            .is_drained()
            .then_some(Duration::ZERO)
            .or(patience)
    }

    /// `None` if it is still running.
    pub fn into_receipt(mut self, walls: &Walls) -> Option<Receipt> {
        let Ended {
            end,
            wall,
            used,
            hosts,
            ..
        } = self.ended.take()?;
        let output_error = self.output.loss(matches!(end, End::Own(_)));
        let (outcome, last_words) = (self.outcome(walls, end, used.cpu), self.output.last_words());
        let mut receipt = self.take_receipt(walls, outcome, used, &last_words);
        receipt.usage.wall_ms = millis(wall);
        (receipt.output_error, receipt.hosts) = (output_error, hosts);
        (receipt.controls, receipt.warm) = (self.controls, self.is_warm);
        self.input.finish();
        Some(receipt)
    }

    /// For a command that goes on, of the part of its work since the last such receipt. `failure` is what
    /// it said if that part failed. `used` and `traffic` are the whole sandbox's so far.
    pub fn interim_receipt(
        &mut self,
        walls: &Walls,
        failure: Option<&str>,
        mut used: Used,
        traffic: &[Traffic],
    ) -> Receipt {
        let outcome = Outcome::Exited {
            code: failure.is_some().into(),
        };
        used.cpu = used.cpu.saturating_sub(self.earlier_cpu);
        let mut receipt = self.take_receipt(walls, outcome, used, failure.unwrap_or_default());
        (receipt.hosts, receipt.controls) =
            (traffic_since(&self.traffic, traffic), self.controls.clone());
        self.refused_forks = walls.meter.cgroups.refused_forks().unwrap_or(0);
        (self.traffic, self.looked_for) = (traffic.into(), Denials::default());
        receipt
    }

    /// Moves the denials into it.
    fn take_receipt(
        &mut self,
        walls: &Walls,
        outcome: Outcome,
        used: Used,
        last_words: &str,
    ) -> Receipt {
        let mut receipt = Receipt::new(walls.plan.backend, outcome);
        receipt.usage.cpu_ms = millis(used.cpu);
        receipt.usage.peak_memory_bytes = used.largest_resident_bytes;
        self.add_quiet_denials(walls, &receipt.outcome, last_words);
        receipt.denials = [&mut self.denials, &mut self.of_network]
            .map(|it| std::mem::take(it).into_list())
            .concat();
        receipt.warnings = self.explainer.warnings(&self.words);
        let rootfs = walls
            .plan
            .policy
            .rootfs
            .as_ref()
            .zip(walls.plan.policy.unpacked());
        receipt.image = rootfs.map(|(asked, it)| {
            fumehood_policy::Image::new(asked.reference.clone(), it.digest.clone())
        });
        receipt
    }

    fn outcome(&self, walls: &Walls, end: End, cpu: Duration) -> Outcome {
        if let Some(limit) = self.stopped_for {
            return Outcome::Limit { limit };
        }
        let limits = walls.plan.ceilings;
        let is_late = || self.deadline.as_ref().is_some_and(files::is_readable);
        let signaled = |signal: Option<i32>| Outcome::Signaled {
            signal: signal.unwrap_or(libc::SIGKILL),
        };
        let limit = match end {
            End::Limit(limit) => limit,
            End::InitDied(_) | End::Killed if self.is_in_grace => Control::Time,
            // Output was cut, however the command went on to end.
            _ if self.output.exceeded().is_some_and(files::is_readable) => Control::Output,
            _ if walls.meter.cgroups.ran_out_of_memory() => Control::Memory,
            End::Own(outcome) if outcome.success() => return outcome,
            _ if limits.cpu_time.is_some_and(|most| cpu >= most) => Control::Cpu,
            End::Own(Outcome::Signaled {
                signal: libc::SIGXFSZ,
            }) if limits.file_size.is_some() => Control::Disk,
            End::Own(outcome) => return outcome,
            End::InitDied(_) if is_late() => Control::Time,
            End::InitDied(signal) => return signaled(signal),
            End::Killed => return signaled(None),
        };
        Outcome::Limit { limit }
    }

    /// The kernel refuses these without telling anyone but the command.
    fn add_quiet_denials(&mut self, walls: &Walls, outcome: &Outcome, last_words: &str) {
        let (plan, sampler) = (&walls.plan, &walls.meter.sampler);
        let mut found = if outcome.success() {
            Vec::new()
        } else {
            std::mem::take(&mut self.looked_for).into_list()
        };
        if let Some(tasks) = plan
            .ceilings
            .tasks
            .filter(|_| sampler.supervised_tasks(plan).is_none())
        {
            // With no cgroup nothing counts a refusal, and a command may give up between two samples.
            let was_full = !outcome.success()
                && (sampler.most.tasks >= tasks + plan.own_tasks
                    || symptoms::could_not_fork(last_words));
            let counted = walls.meter.cgroups.refused_forks();
            let refused = counted.map_or(was_full.into(), |all| {
                all.saturating_sub(self.refused_forks)
            });
            found.extend((refused > 0).then(|| denials::of_tasks(tasks, refused)));
        }
        if !outcome.success() {
            let is_full = sampler.scratch_is_full() || walls.meter.has_filled_the_scratch;
            found.extend(plan.ceilings.disk.filter(|_| is_full).map(denials::of_disk));
            let is_own = !self.explainer.is_served;
            if matches!(outcome, Outcome::Exited { .. }) && !plan.traps.explains && is_own {
                let arguments = self
                    .words
                    .get(plan.words.len().max(1)..)
                    .unwrap_or_default();
                found.extend(denials::unseen_argument(arguments, &plan.view));
            }
            let program = self.words.first().cloned().unwrap_or_default();
            let mut events = symptoms::find(plan, last_words, program.as_ref());
            if is_own {
                events.extend(symptoms::find_on_the_host(plan, last_words, &self.words));
            }
            for denial in events
                .into_iter()
                .filter_map(|it| self.explainer.explain(it))
            {
                let is_same = |it: &Denial| it.target == denial.target;
                let mut seen = found
                    .iter()
                    .chain(self.denials.listed())
                    .chain(self.of_network.listed());
                let is_new = !seen.any(is_same);
                found.extend(is_new.then_some(denial));
            }
            found.extend(
                plan.profile
                    .iter()
                    .flat_map(|profile| profile.blame(outcome)),
            );
        }
        found
            .into_iter()
            .for_each(|denial| self.denials.add(denial));
    }
}

fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

fn slave_of(master: &Fd, owner: Ids) -> std::io::Result<Fd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let slave = rustix::pty::ioctl_tiocgptpeer(master, flags)?;
    rustix::fs::fchown(&slave, Some(rustix::fs::Uid::from_raw(owner.uid)), None)?;
    Ok(Fd(slave))
}

fn traffic_since(before: &[Traffic], now: &[Traffic]) -> Vec<Traffic> {
    let before = BTreeMap::from_iter(before.iter().map(|row| ((&row.host, row.port), row)));
    let change = |row: &Traffic| {
        let Some(&earlier) = before.get(&(&row.host, row.port)) else {
            return Some(row.clone());
        };
        let mut change = Some(row).filter(|row| *row != earlier)?.clone();
        change.connections = row.connections.saturating_sub(earlier.connections);
        change.sent_bytes = row.sent_bytes.saturating_sub(earlier.sent_bytes);
        change.received_bytes = row.received_bytes.saturating_sub(earlier.received_bytes);
        Some(change)
    };
    now.iter().filter_map(change).collect()
}
