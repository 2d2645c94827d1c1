//! Follows a container from the command's start to the receipt.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use fumehood_jail::Job;
use fumehood_jail::cgroup::Cgroups;
use fumehood_jail::explain::denials;
use fumehood_jail::sockets::Sockets;
use fumehood_jail::streams::{DRAIN_GRACE, Output};
use fumehood_policy::{Backend, Control, Outcome, Receipt};
use fumehood_sys::files;
use fumehood_sys::signal::{self, Signals};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::engine::{Client, Container};
use super::spec::Spec;

pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// A command that is process 1 would not notice these.
const ASKING_TO_END: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

pub struct Watch<'a> {
    pub job: &'a Job,
    pub spec: &'a Spec,
    pub container: &'a Container,
    pub cgroups: Cgroups,
    pub sockets: Option<Sockets>,
    /// What the runtime and the gate used, which is not the command's.
    pub cpu_before: Duration,
    /// Readable once the container has ended, while its cgroup is still there to be read.
    pub first_process: Option<OwnedFd>,
    /// The command's process group inside, if the engine's init would signal only its leader.
    pub group: Option<u32>,
    pub client: Client,
    pub signals: Signals,
    pub deadline: OwnedFd,
    pub cancel: Option<BorrowedFd<'a>>,
    pub output: Output,
}

pub fn first_process(pid: i32) -> Option<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()
}

#[derive(Default)]
struct Progress {
    cpu: Duration,
    peak_memory: u64,
    /// What the cgroup and its sockets held together, if that is past the limit.
    excess: Option<u64>,
    refused_forks: u64,
    forwarded: Vec<i32>,
    ended: Option<Instant>,
}

impl Watch<'_> {
    pub fn until_the_end(mut self) -> Receipt {
        let started = Instant::now();
        let mut progress = Progress::default();
        let killed = Outcome::Signaled {
            signal: Signal::KILL.as_raw(),
        };
        let cut_short = self.follow(&mut progress).unwrap_or(Some(killed));
        let wall = progress.ended.unwrap_or_else(Instant::now) - started;
        if cut_short.is_some() {
            self.sample(&mut progress);
            let _ = self
                .container
                .kill(self.first_process.as_ref().map(AsFd::as_fd));
        }
        self.drain(cut_short.is_none());
        let output_error = self.output.loss(cut_short.is_none());
        let outcome = cut_short.unwrap_or_else(|| self.own_end(&progress));

        let mut receipt = Receipt::new(Backend::Docker, outcome.clone());
        receipt.output_error = output_error;
        receipt.usage.wall_ms = u64::try_from(wall.as_millis()).unwrap_or(u64::MAX);
        receipt.usage.cpu_ms = u64::try_from(progress.cpu.as_millis()).unwrap_or(u64::MAX);
        receipt.usage.peak_memory_bytes = progress.peak_memory.max(progress.excess.unwrap_or(0));
        let tasks = self
            .spec
            .ceilings
            .tasks
            .filter(|_| progress.refused_forks > 0);
        receipt
            .denials
            .extend(tasks.map(|most| denials::of_tasks(most, progress.refused_forks)));
        receipt.denials.extend(
            self.spec
                .profile
                .as_ref()
                .and_then(|profile| profile.blame(&outcome)),
        );
        if matches!(outcome, Outcome::Exited { code: 1.. }) {
            receipt.denials.extend(denials::unseen_argument(
                &self.job.arguments,
                &self.spec.view,
            ));
        }
        receipt
    }

    /// Returns an outcome if the run has to be cut short.
    fn follow(&mut self, progress: &mut Progress) -> io::Result<Option<Outcome>> {
        loop {
            // A slow reader keeps the client alive after the command, which is then not late.
            let running = progress.ended.is_none();
            let watched = [
                self.first_process
                    .as_ref()
                    .map(AsFd::as_fd)
                    .filter(|_| running),
                Some(self.client.ended.as_fd()),
                Some(self.deadline.as_fd()).filter(|_| running),
                self.output.exceeded(),
                self.cancel,
                Some(self.signals.as_fd()),
            ];
            let [ended, finished, late, flooded, cancelled, signalled] =
                files::wait_readable(watched, running.then_some(SAMPLE_INTERVAL))?;
            self.sample(progress);
            if ended {
                progress.ended = Some(Instant::now());
            }
            if finished {
                return Ok(None);
            }
            let running = progress.ended.is_none();
            let out_of_cpu = self
                .spec
                .ceilings
                .cpu_time
                .is_some_and(|most| progress.cpu >= most);
            let reached = [
                (flooded, Control::Output),
                (running && late, Control::Time),
                (running && out_of_cpu, Control::Cpu),
                (running && self.cgroups.ran_out_of_memory(), Control::Memory),
                (running && progress.excess.is_some(), Control::Memory),
            ];
            if let Some((_, limit)) = reached.into_iter().find(|(reached, _)| *reached) {
                return Ok(Some(Outcome::Limit { limit }));
            }
            let ending = signalled.then(|| self.take_signal(progress)).flatten();
            if let Some(signal) = ending.or(cancelled.then_some(Signal::KILL)) {
                return Ok(Some(Outcome::Signaled {
                    signal: signal.as_raw(),
                }));
            }
        }
    }

    /// Waits for the reader to take the last of the output, unless someone asks to stop.
    fn drain(&mut self, is_patient: bool) {
        let mut limit = (!is_patient).then_some(DRAIN_GRACE);
        while !self.output.is_drained() {
            let watched = self
                .output
                .watched()
                .chain(self.cancel)
                .chain([self.signals.as_fd()]);
            let Ok(ready) = files::readable_among(watched, limit) else {
                return;
            };
            if self.output.watched().any(|relay| ready.has(relay)) {
                let _ = self.output.advance(&ready);
            } else if !ready.has(&self.signals) {
                return;
            } else if !matches!(
                self.signals.next(),
                Some(Signal::WINCH | Signal::CONT | Signal::TSTP)
            ) {
                limit = Some(DRAIN_GRACE);
            }
        }
    }

    fn sample(&self, progress: &mut Progress) {
        let cgroups = &self.cgroups;
        let own = |all: Duration| all.saturating_sub(self.cpu_before);
        progress.cpu = cgroups.cpu_time().map_or(progress.cpu, own);
        progress.peak_memory = cgroups.peak_memory().unwrap_or(progress.peak_memory);
        progress.excess = progress.excess.or_else(|| {
            cgroups.excess_with_sockets(self.spec.ceilings.memory?, self.sockets.as_ref()?, || None)
        });
        progress.refused_forks = cgroups.refused_forks().unwrap_or(progress.refused_forks);
    }

    /// Returns a signal that should end the run, because there is no one to pass it on.
    fn take_signal(&self, progress: &mut Progress) -> Option<Signal> {
        match self.signals.next()? {
            Signal::WINCH | Signal::CONT => {}
            Signal::TSTP => {
                self.container.tell(&["pause"]);
                signal::suspend();
                self.container.tell(&["unpause"]);
            }
            signal
                if ASKING_TO_END.contains(&signal)
                    && (!self.spec.has_init || progress.ended.is_some()) =>
            {
                return Some(signal);
            }
            signal => {
                progress.forwarded.push(signal.as_raw());
                self.container.signal(signal.as_raw(), self.group);
            }
        }
        None
    }

    /// An engine reports signal N as status 128+N, which is read as a signal only if one is known of.
    fn own_end(&mut self, progress: &Progress) -> Outcome {
        let limits = self.spec.ceilings;
        if self.output.exceeded().is_some_and(files::is_readable) {
            return Outcome::Limit {
                limit: Control::Output,
            };
        }
        if self
            .client
            .process
            .wait()
            .is_ok_and(|status| status.success())
        {
            return Outcome::Exited { code: 0 };
        }
        // The client's own failures have statuses too, so the engine is asked.
        let Some(state) = self
            .container
            .inspect()
            .ok()
            .map(|facts| facts.state)
            .filter(|state| !state.running)
        else {
            return Outcome::Signaled {
                signal: Signal::KILL.as_raw(),
            };
        };
        let signal = state.exit_code.saturating_sub(128);
        // A busy engine can miss the kernel's notice, and by now the cgroup is gone.
        let was_full = limits
            .memory
            .is_some_and(|most| progress.peak_memory >= most);
        let limit = match signal {
            _ if state.out_of_memory || (was_full && signal == Signal::KILL.as_raw()) => {
                Control::Memory
            }
            _ if limits.cpu_time.is_some_and(|most| progress.cpu >= most) => Control::Cpu,
            _ if signal == Signal::XFSZ.as_raw() && limits.file_size.is_some() => Control::Disk,
            _ if progress.forwarded.contains(&signal) => return Outcome::Signaled { signal },
            _ => {
                return Outcome::Exited {
                    code: state.exit_code,
                };
            }
        };
        Outcome::Limit { limit }
    }
}
