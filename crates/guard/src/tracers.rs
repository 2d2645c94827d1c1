//! Keeps tracers from forming a ring that no kill could end.
//!
//! With `PTRACE_O_TRACEEXIT`, even a killed thread stops until its tracer lets it go or has exited. So only
//! a thread that nobody traces may ask for that, and then the last to ask is always free to exit.

use std::collections::HashMap;

use fumehood_plan::seccomp::{Action, Rule, Test};
use fumehood_sys::notify::Answer;
use rustix::io::{Errno, Result};

use crate::caller::Caller;

/// `PTRACE_SETOPTIONS`, `PTRACE_SEIZE`, and the first's old number.
const SET_OPTIONS: [u32; 3] = [0x4200, 0x4206, 21];
const MAX_REMEMBERED: usize = 4096;

pub fn rule() -> Rule {
    let stops_at_exit = Test::has_any(3, libc::PTRACE_O_TRACEEXIT as u32);
    let trap =
        |rule: Rule, request| rule.when(&[Test::is(0, request), stops_at_exit], Action::Notify);
    SET_OPTIONS
        .into_iter()
        .fold(Rule::always(Action::Allow), trap)
}

/// Each thread's last target, since the kernel may not have made that call yet.
#[derive(Default)]
pub struct Tracers(HashMap<i32, i32>);

impl Tracers {
    pub fn judge(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let [_, target, ..] = caller.call.arguments;
        self.0.retain(|thread, _| caller.proc.has_thread(*thread));
        if caller.is_traced()
            || self.0.values().any(|it| *it == caller.thread)
            || self.0.len() >= MAX_REMEMBERED
        {
            return Err(Errno::PERM);
        }
        self.0.insert(caller.thread, target as i32);
        Ok(Answer::Continue)
    }
}
