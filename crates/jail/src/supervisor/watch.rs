//! Follows a run from its start to its receipt.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use fumehood_policy::{Control, Outcome, Receipt};
use rustix::process::Signal;

use super::denials::{self, Denials};
use super::explain::Explainer;
use super::output::Output;
use super::remains::Remains;
use super::sampler::{self, Sampler};
use super::terminal::Terminal;
use crate::cgroup::Cgroups;
use crate::channel::{FromInit, SupervisorEnd, ToInit};
use crate::desk::{DeskEnd, FromSupervisor};
use crate::guard::{Event, Operation};
use crate::plan::{Job, Plan};
use crate::sys::files;
use crate::sys::process::{Child, Used};
use crate::sys::signal::{self, Signals};

/// The CPU time that a paused tree may save up, and the debt that shows it is evading the pauses.
const MAX_CPU_CREDIT: f64 = 0.1;
const MAX_CPU_DEBT: f64 = 1.0;

/// How often, and for how long, to look for a kill once memory has run short.
const SHORTAGE_INTERVAL: Duration = Duration::from_millis(2);
const SHORTAGE_WATCH: Duration = Duration::from_secs(5);

pub struct Watch<'a> {
    pub job: &'a Job,
    pub desk: Option<&'a DeskEnd>,
    pub plan: &'a Plan,
    pub cgroups: &'a Cgroups,
    pub channel: SupervisorEnd,
    pub signals: Signals,
    pub deadline: BorrowedFd<'a>,
    pub cancel: Option<BorrowedFd<'a>>,
    pub explainer: Explainer<'a>,
    pub sampler: &'a mut Sampler,
    pub output: Output,
    pub terminal: Option<Terminal>,
}

enum End {
    /// The command ended by itself.
    Own(Outcome),
    Limit(Control),
    Cancelled,
    InitDied,
}

/// What is learnt while the command runs.
#[derive(Default)]
struct Progress {
    denials: Denials,
    /// Host paths that were only asked about. Tools do that all the time, so they are listed only
    /// if the command fails.
    looked_for: Denials,
    peak_memory: u64,
    /// What the cgroup and its sockets held together, if that ended the run.
    excess: Option<u64>,
    cpu: Duration,
    /// Seconds of CPU time used beyond the share.
    cpu_debt: f64,
    paused: bool,
    settled: Option<Used>,
}

impl Watch<'_> {
    pub fn until_the_end(mut self, init: &mut Child, remains: &mut Option<Remains>) -> Receipt {
        let started = Instant::now();
        let mut progress = Progress {
            denials: Denials::of(self.job),
            ..Progress::default()
        };
        let end = self.follow(&mut progress).unwrap_or(End::Cancelled);
        let wall = started.elapsed();
        if !matches!(end, End::Own(_) | End::InitDied) {
            // Killing init loses the kernel's own count of what the tree used.
            progress.peak_memory = progress.peak_memory.max(self.sampler.rough_memory_bytes());
            let _ = self.sampler.sample();
            init.kill();
        }
        let settled = progress.settled.filter(|_| matches!(end, End::Own(_)));
        let reaped = settled.is_none().then(|| init.reap().ok()).flatten();
        remains.take_if(|_| settled.is_none());
        let used = (settled.or(reaped.as_ref().map(|reaped| reaped.used))).unwrap_or_default();
        let output_error =
            self.output
                .drain(matches!(end, End::Own(_)), self.cancel, &self.signals);
        self.terminal = None;

        let cpu = [
            self.cgroups.cpu_time(),
            Some(used.cpu),
            Some(self.sampler.most.cpu),
        ];
        let cpu = cpu.into_iter().flatten().max().unwrap_or_default();
        let init_signal = reaped.as_ref().and_then(|reaped| reaped.status.signal());
        let mut receipt = Receipt::new(self.plan.backend, self.outcome(end, cpu, init_signal));
        receipt.output_error = output_error;
        receipt.usage.wall_ms = u64::try_from(wall.as_millis()).unwrap_or(u64::MAX);
        receipt.usage.cpu_ms = u64::try_from(cpu.as_millis()).unwrap_or(u64::MAX);
        receipt.usage.peak_memory_bytes = (self.cgroups.peak_memory().max(progress.excess))
            .unwrap_or(used.largest_resident_bytes.max(progress.peak_memory));
        for denial in progress
            .looked_for
            .into_list()
            .into_iter()
            .filter(|_| !receipt.outcome.success())
        {
            progress.denials.add(denial);
        }
        self.add_quiet_denials(&receipt.outcome, &mut progress.denials);
        receipt.denials = progress.denials.into_list();
        receipt.warnings = self.explainer.warnings();
        receipt
    }

    fn follow(&mut self, progress: &mut Progress) -> io::Result<End> {
        let mut last_check = Instant::now();
        let mut wait = self.next_check(progress);
        let mut shortage: Option<Instant> = None;
        loop {
            let watched = [
                Some(self.channel.as_fd()),
                Some(self.deadline),
                self.cgroups.out_of_memory_event(),
                self.output.exceeded(),
                self.cancel,
                Some(self.signals.as_fd()),
            ];
            let timeout = wait.map(|wait| wait.saturating_sub(last_check.elapsed()));
            let timeout = timeout
                .into_iter()
                .chain(shortage.map(|_| SHORTAGE_INTERVAL))
                .min();
            let [word, late, is_short, flooded, cancelled, signalled] =
                files::wait_readable(watched, timeout)?;
            if word && let Some(end) = self.hear(progress)? {
                return Ok(end);
            }
            if let Some(event) = self.cgroups.out_of_memory_event().filter(|_| is_short) {
                rustix::io::read(event, &mut [0; 8])?;
                shortage = Some(Instant::now());
            }
            let out_of_memory = shortage.is_some() && self.cgroups.ran_out_of_memory();
            shortage.take_if(|since| since.elapsed() > SHORTAGE_WATCH);
            let reached = [
                (late, Control::Time),
                (out_of_memory, Control::Memory),
                (flooded, Control::Output),
            ];
            // Init heeds the timer too, and may still have the command's own end to tell.
            if let Some((_, limit)) = reached
                .into_iter()
                .find(|(reached, limit)| *reached && !(word && *limit == Control::Time))
            {
                return Ok(End::Limit(limit));
            }
            if cancelled {
                return Ok(End::Cancelled);
            }
            if signalled {
                self.take_signal(progress);
            }
            if wait.is_some_and(|wait| last_check.elapsed() >= wait) {
                let now = Instant::now();
                if let Some(limit) = self.check(progress, now - last_check)? {
                    return Ok(End::Limit(limit));
                }
                // Reading a large tree may take no more than a tenth of a core.
                wait = self
                    .next_check(progress)
                    .map(|wait| wait.max((now.elapsed() * 10).min(sampler::INTERVAL * 10)));
                last_check = now;
            }
        }
    }

    fn hear(&mut self, progress: &mut Progress) -> io::Result<Option<End>> {
        let (word, descriptors) = self.channel.receive()?.unzip();
        match word {
            Some(FromInit::Fetched(fetched)) => {
                let file = Vec::from_iter(descriptors.iter().flatten().map(AsFd::as_fd));
                let word = FromSupervisor::Fetched(fetched);
                self.desk
                    .map_or(Ok(()), |desk| desk.send_with(&word, &file))?;
            }
            Some(FromInit::Settled(used)) => progress.settled = Some(used),
            Some(FromInit::Failed(refusal)) => {
                let reason = refusal.to_string();
                return Ok(Some(End::Own(Outcome::Refused { reason })));
            }
            Some(FromInit::Exited { code }) => return Ok(Some(End::Own(Outcome::Exited { code }))),
            Some(FromInit::Signaled { signal }) => {
                return Ok(Some(End::Own(Outcome::Signaled { signal })));
            }
            Some(FromInit::Denied(denial)) => progress.denials.add(denial),
            Some(FromInit::Guarded(event)) => {
                let is_look = matches!(
                    event,
                    Event::Missing {
                        operation: Operation::Look,
                        ..
                    }
                );
                if let Some(denial) = self.explainer.explain(event) {
                    if is_look {
                        &mut progress.looked_for
                    } else {
                        &mut progress.denials
                    }
                    .add(denial);
                }
            }
            // The supervisor stops only when the user asks. Stopped, it would supervise nothing.
            Some(FromInit::Stopped { .. })
                if self
                    .terminal
                    .as_ref()
                    .is_some_and(Terminal::take_suspend_typed) =>
            {
                let _ = rustix::process::kill_current_process_group(Signal::TSTP);
            }
            Some(FromInit::Stopped { signal }) if signal == libc::SIGTSTP => {
                self.tell(&ToInit::Resume)
            }
            Some(FromInit::Stopped { .. }) => {}
            Some(FromInit::Built | FromInit::Ready(_) | FromInit::Walls { .. }) | None => {
                return Ok(Some(End::InitDied));
            }
        }
        Ok(None)
    }

    /// If init is gone, the next wait finds that out.
    fn tell(&self, word: &ToInit) {
        let _ = self.channel.send(word);
    }

    fn take_signal(&self, progress: &mut Progress) {
        let terminal = self.terminal.iter();
        match self.signals.next() {
            Some(Signal::TSTP) => {
                self.tell(&ToInit::Pause);
                terminal.clone().for_each(Terminal::release);
                signal::suspend();
                terminal.for_each(Terminal::reclaim);
                progress.paused = false;
                self.tell(&ToInit::Resume);
            }
            Some(Signal::CONT) => terminal.for_each(Terminal::reclaim),
            Some(Signal::WINCH) => terminal.for_each(Terminal::resize),
            Some(other) => self.tell(&ToInit::Signal(other.as_raw())),
            None => {}
        }
    }

    fn supervised_memory(&self) -> Option<u64> {
        self.plan
            .ceilings
            .memory
            .filter(|_| !self.cgroups.has("memory"))
    }

    fn supervised_cpus(&self) -> Option<f64> {
        self.plan.ceilings.cpus.filter(|_| !self.cgroups.has("cpu"))
    }

    /// Whether some limit needs a reading of the whole tree.
    fn reads_the_tree(&self) -> bool {
        self.supervised_memory().is_some()
            || self.supervised_cpus().is_some()
            || self.sampler.supervised_tasks(self.plan).is_some()
            || self.sampler.supervised_disk(self.plan).is_some()
            || (self.plan.ceilings.cpu_time.is_some() && !self.cgroups.has("cpuacct"))
    }

    fn next_check(&self, progress: &Progress) -> Option<Duration> {
        if self.reads_the_tree() {
            return Some(sampler::INTERVAL);
        }
        let limits = self.plan.ceilings;
        // Even 64 busy cores could not use up what is left any sooner.
        let of_cpu = (limits.cpu_time)
            .map(|most| (most.saturating_sub(progress.cpu) / 64).max(Duration::from_millis(2)));
        let of_sockets = limits.memory.map(|_| sampler::INTERVAL);
        of_cpu.into_iter().chain(of_sockets).min()
    }

    /// Returns the limit that has been passed, if any.
    fn check(&mut self, progress: &mut Progress, elapsed: Duration) -> io::Result<Option<Control>> {
        if let Some(most) = self.supervised_memory() {
            let used = self.sampler.memory_bytes(most);
            progress.peak_memory = progress.peak_memory.max(used);
            if used > most {
                return Ok(Some(Control::Memory));
            }
        } else if let Some(most) = self.plan.ceilings.memory {
            let (sockets, held) = (&self.sampler.sockets, || self.sampler.held_sockets());
            progress.excess = self.cgroups.excess_with_sockets(most, sockets, held);
            if progress.excess.is_some() {
                return Ok(Some(Control::Memory));
            }
        }
        if let Some(most) = self.sampler.supervised_disk(self.plan)
            && self.sampler.scratch_bytes() > most
        {
            progress.denials.add(denials::of_disk(most));
            return Ok(Some(Control::Disk));
        }
        if let Some(most) = self.sampler.supervised_tasks(self.plan)
            && self.sampler.sample()?.tasks > most + self.plan.own_tasks
        {
            return Ok(Some(Control::Tasks));
        }
        let limits = self.plan.ceilings;
        if limits.cpu_time.is_none() && !self.reads_the_tree() {
            return Ok(None);
        }
        let cpu = match self.cgroups.cpu_time() {
            Some(cpu) => cpu,
            None => self.sampler.sample()?.cpu,
        };
        let used = cpu.saturating_sub(std::mem::replace(&mut progress.cpu, cpu));
        if let Some(cpus) = self.supervised_cpus() {
            let owed = used.as_secs_f64() - elapsed.as_secs_f64() * cpus;
            if progress.paused && owed > 0.0 && progress.cpu_debt > MAX_CPU_DEBT * cpus.max(1.0) {
                return Ok(Some(Control::Cpu));
            }
            progress.cpu_debt = (progress.cpu_debt + owed).max(-MAX_CPU_CREDIT);
            if progress.paused != (progress.cpu_debt > 0.0) {
                progress.paused = !progress.paused;
                self.tell(if progress.paused {
                    &ToInit::Pause
                } else {
                    &ToInit::Resume
                });
            }
        }
        Ok(limits
            .cpu_time
            .is_some_and(|most| cpu >= most)
            .then_some(Control::Cpu))
    }

    fn outcome(&self, end: End, cpu: Duration, init_signal: Option<i32>) -> Outcome {
        let limits = self.plan.ceilings;
        let killed = Outcome::Signaled {
            signal: libc::SIGKILL,
        };
        let limit = match end {
            End::Limit(limit) => limit,
            // Output was cut, however the command went on to end.
            _ if self.output.exceeded().is_some_and(files::is_readable) => Control::Output,
            _ if self.cgroups.ran_out_of_memory() => Control::Memory,
            End::Own(outcome) if outcome.success() => return outcome,
            _ if limits.cpu_time.is_some_and(|most| cpu >= most) => Control::Cpu,
            End::Own(Outcome::Signaled {
                signal: libc::SIGXFSZ,
            }) if limits.file_size.is_some() => Control::Disk,
            End::Own(outcome) => return outcome,
            End::InitDied if files::is_readable(self.deadline) => Control::Time,
            End::InitDied => {
                return init_signal.map_or(killed, |signal| Outcome::Signaled { signal });
            }
            End::Cancelled => return killed,
        };
        Outcome::Limit { limit }
    }

    /// The kernel refuses these without telling anyone but the command.
    fn add_quiet_denials(&self, outcome: &Outcome, list: &mut Denials) {
        let limits = self.plan.ceilings;
        if let Some(tasks) = limits
            .tasks
            .filter(|_| self.sampler.supervised_tasks(self.plan).is_none())
        {
            let was_full =
                self.sampler.most.tasks >= tasks + self.plan.own_tasks && !outcome.success();
            let refused = self.cgroups.refused_forks().unwrap_or(was_full.into());
            if refused > 0 {
                list.add(denials::of_tasks(tasks, refused));
            }
        }
        if !outcome.success() {
            let full = limits
                .disk
                .filter(|_| self.sampler.scratch_is_full())
                .map(denials::of_disk);
            let unseen = (matches!(outcome, Outcome::Exited { .. }) && !self.plan.traps.explains)
                .then(|| denials::unseen_argument(self.job, &self.plan.view));
            full.into_iter()
                .chain(unseen.flatten())
                .chain(self.plan.profile.iter().flat_map(|its| its.blame(outcome)))
                .for_each(|denial| list.add(denial));
        }
    }
}
