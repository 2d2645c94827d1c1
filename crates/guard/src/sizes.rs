//! Answers a runtime that asks the kernel how large the machine is. The limits do not rest on this.

use fumehood_plan::{Ceilings, Plan};
use fumehood_sys::notify::Answer;
use fumehood_sys::raw;
use rustix::process::Pid;
use rustix::thread::CpuSet;
use syscalls::Sysno;

use crate::caller::Caller;

#[derive(Clone, Copy)]
pub struct Sizes {
    memory: Option<u64>,
    processors: Option<usize>,
    /// A runtime may pin itself to what it is told of, so sandboxes start their lists at different places.
    first: usize,
}

impl Sizes {
    pub fn of(plan: &Plan) -> Self {
        Self {
            memory: plan.ceilings.memory.filter(|it| *it < Ceilings::ram()),
            processors: plan.traps.processors,
            first: rustix::thread::sched_getcpu(),
        }
    }

    pub fn calls(self) -> impl Iterator<Item = Sysno> {
        let of_memory = self.memory.map(|_| Sysno::sysinfo);
        of_memory
            .into_iter()
            .chain(self.processors.map(|_| Sysno::sched_getaffinity))
    }

    /// `None` for any other call. Whatever is amiss is left to the kernel.
    pub fn answer(self, caller: &Caller<'_>, call: Sysno) -> Option<Answer> {
        let answer = match call {
            Sysno::sysinfo => self.of_memory(caller),
            Sysno::sched_getaffinity => self.of_processors(caller),
            _ => return None,
        };
        Some(answer.unwrap_or(Answer::Continue))
    }

    fn of_memory(self, caller: &Caller<'_>) -> Option<Answer> {
        let [place, ..] = caller.call.arguments;
        caller
            .write(place, &raw::sysinfo(self.memory?).ok()?)
            .ok()
            .map(|()| Answer::Done)
    }

    fn of_processors(self, caller: &Caller<'_>) -> Option<Answer> {
        let [thread, room, place, ..] = caller.call.arguments;
        let thread = Some(thread as i32)
            .filter(|it| *it != 0)
            .unwrap_or(caller.thread);
        let real = rustix::thread::sched_getaffinity(Some(Pid::from_raw(thread.max(0))?)).ok()?;
        let mut bytes = vec![0u8; (room as u32 as usize).min(CpuSet::MAX_CPU / 8)];
        let all = (0..CpuSet::MAX_CPU).map(|it| (it + self.first) % CpuSet::MAX_CPU);
        for processor in all.filter(|it| real.is_set(*it)).take(self.processors?) {
            *bytes.get_mut(processor / 8)? |= 1 << (processor % 8);
        }
        caller
            .write(place, &bytes)
            .ok()
            .map(|()| Answer::Number(bytes.len() as i32))
    }
}
