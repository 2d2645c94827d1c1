//! A thread of init that makes the command's writes for it, if the rules allow them.
//!
//! It copies each argument once, resolves it to a descriptor, judges what was reached and acts on
//! that descriptor. It is inside the same mounts and Landlock as the command, with no capability,
//! so a mistake here reaches no further than the grants. Every change to a name passes through it,
//! one at a time, so nothing can be moved between its judging and its acting.

mod bind;
mod caller;
mod change;
mod event;
mod filter;
mod judge;
mod names;
mod observe;
mod open;
mod request;
mod resolve;

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use fumehood_policy::{Control, ControlReport, State};
use rustix::io::Errno;
use syscalls::Sysno;

use crate::channel::InitEnd;
use crate::plan::Plan;
use crate::refusal::{Refusal, Step, confirm};
use crate::seccomp::{self, Table};
use crate::sys::notify::{Answer, Call, Listener};
use crate::sys::{self, files, process};
use caller::{Caller, Procfs, Umask};
pub use event::{Event, Operation};
pub use filter::Traps;
use judge::Judge;
use request::Request;

/// How often an open of a FIFO that has no reader is tried again.
const RETRY: Duration = Duration::from_millis(2);

struct Guard {
    proc: Procfs,
    judge: Judge,
    umask: Umask,
    /// What the filter would have answered, where it asks the guard so that it can be explained.
    built_in: Option<Table>,
    forbids_set_id: bool,
}

/// Starts the guard and gives this thread the command's filter, whose length is returned. The
/// guard must be born first: under that filter it would wait for itself.
pub fn start(plan: &Plan, channel: &InitEnd) -> Result<usize, Refusal> {
    let control = Control::Filesystem;
    let options = plan.filter_options();
    let guard = Guard {
        proc: Procfs::open().step(control, "open /proc for the guard")?,
        judge: Judge::new(plan, channel).step(control, "prepare the guard")?,
        umask: Umask::default(),
        built_in: plan.traps.explains.then(|| seccomp::table(options)),
        forbids_set_id: options.writes_to_host,
    };
    let (tell_ready, ready) = mpsc::sync_channel(1);
    let (give_listener, listener) = mpsc::sync_channel(1);
    let body = move || {
        let _ = tell_ready.send(confine_this_thread());
        if let Ok(listener) = listener.recv() {
            // Were the listener closed, the command could install its own and answer for itself.
            let _ends_the_run = process::ExitOnDrop;
            guard.serve(&listener);
        }
    };
    std::thread::Builder::new()
        .name("guard".into())
        .spawn(body)
        .step(control, "start the guard")?;
    let program = filter::for_command(options, plan.traps);
    ready
        .recv()
        .step(control, "hear from the guard")?
        .step(control, "confine the guard")?;
    let listener = Listener::install(&program).step(control, "have seccomp ask the guard").map_err(|refusal| {
        refusal.fix("run outside any other sandbox that uses seccomp notification, as a process tree can have only one listener")
    })?;
    give_listener
        .send(listener)
        .step(control, "reach the guard")?;
    Ok(program.len())
}

fn confine_this_thread() -> io::Result<()> {
    // It takes on each caller's umask and working folder.
    process::unshare(libc::CLONE_FS)?;
    sys::seccomp::install(&filter::for_guard())
}

/// Tries to make the folder that every guard protects.
pub fn confirm_writes() -> Result<ControlReport, Refusal> {
    let control = Control::Filesystem;
    let made = rustix::fs::mkdir(judge::CANARY, 0o700.into());
    confirm(
        control,
        made == Err(Errno::ACCESS),
        format_args!("the guard answered a forbidden write with {made:?}"),
    )?;
    // Init's memory is the guard's own, so the probe says nothing of the right to read a child's.
    let yama =
        files::read(rustix::fs::CWD, "/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    confirm(
        control,
        !["2", "3"].contains(&yama.trim()),
        "Yama keeps the guard from reading the command's arguments",
    )
    .map_err(|refusal| refusal.fix("set the sysctl kernel.yama.ptrace_scope to 1"))?;
    Ok(ControlReport::new(
        State::Enforced,
        "a guard that seccomp asks about every write",
        "the guard refused a probe's write",
    ))
}

impl Guard {
    fn serve(mut self, listener: &Listener) {
        let mut parked: Vec<Call> = Vec::new();
        loop {
            let has_call = parked.is_empty()
                || files::wait_readable([Some(listener.as_fd())], Some(RETRY))
                    .is_ok_and(|[ready]| ready);
            let mut calls = std::mem::take(&mut parked);
            calls.retain(|call| listener.is_waiting(call));
            if has_call {
                let Ok(call) = listener.receive() else { return };
                calls.extend(call);
            }
            for call in calls {
                match self.handle(&call) {
                    Ok(Some(answer)) => listener.answer(&call, answer),
                    Ok(None) => parked.push(call),
                    Err(errno) => listener.answer(&call, Answer::Failed(errno)),
                }
            }
        }
    }

    /// `None` if the call has to wait.
    fn handle(&mut self, call: &Call) -> rustix::io::Result<Option<Answer>> {
        let caller = Caller::new(&self.proc, call.thread);
        self.judge.is_quiet = caller.is_init();
        let name = Sysno::new(call.number as usize);
        let request = name.and_then(|name| Request::decode(name, call.arguments));
        if let Some(table) = &self.built_in
            && !matches!(request, Some(Request::Change(..)))
        {
            observe::refused_call(&self.judge, table, call)?;
        }
        let request = request.ok_or(Errno::NOSYS)?;
        if request.creates() {
            self.umask.adopt(&caller)?;
        }
        let judge = &self.judge;
        match request {
            Request::Open { at, flags, mode } => {
                return open::open(judge, &caller, at, flags, mode);
            }
            Request::Look(operation, at) => {
                observe::look(judge, &caller, operation, at);
                return Ok(Some(Answer::Continue));
            }
            Request::SetUmask => {
                self.umask.forget();
                return Ok(Some(Answer::Continue));
            }
            Request::Make(at, kind) => names::make(judge, &caller, at, kind),
            Request::Link { from, to } => names::link(judge, &caller, from, to),
            Request::Remove(at, flags) => names::remove(judge, &caller, at, flags),
            Request::Rename { from, to, flags } => names::rename(judge, &caller, from, to, flags),
            Request::Change(subject, change) => {
                change::apply(judge, &caller, subject, change, self.forbids_set_id)
            }
            Request::Bind {
                socket,
                address,
                length,
            } => bind::bind(judge, &caller, socket, address, length),
        }
        .map(|()| Some(Answer::Done))
    }
}
