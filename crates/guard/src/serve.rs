//! Starts the guard's thread, and answers each call that comes to it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::OFlags;
use rustix::io::Errno;
use syscalls::Sysno;

use crate::caller::{Caller, Procfs, Umask};
use crate::descriptors::keepable;
use crate::event::{Operation, Report};
use crate::host::Host;
use crate::judge::{self, Judge};
use crate::masks::Masks;
use crate::memory::Memory;
use crate::redirects::Redirects;
use crate::request::Request;
use crate::resolve::Lookup;
use crate::sizes::Sizes;
use crate::tracers::Tracers;
use crate::watches::{self, Watches};
use crate::{bind, change, filter, git, handoff, names, observe, open, replace};
use fumehood_plan::refusal::{Refusal, Step, confirm, off};
use fumehood_plan::seccomp::{self, Instruction, Table};
use fumehood_plan::{Plan, Traps};
use fumehood_sys::notify::{Answer, Call, Listener};
use fumehood_sys::seccomp::Probe;
use fumehood_sys::{self as sys, files, process, processors};

/// How often a call that has to wait is tried again.
const RETRY: Duration = Duration::from_millis(2);

struct Guard {
    proc: Procfs,
    judge: Judge,
    host: Option<Host>,
    umask: Umask,
    drafts: git::Drafts,
    masks: Masks,
    sizes: Sizes,
    tracers: Tracers,
    watches: Watches,
    traps: Traps,
    /// The thread that makes the probes.
    prober: Arc<AtomicI32>,
    /// What the filter would have answered, where it asks the guard so that it can be explained.
    built_in: Option<Table>,
    forbids_set_id: bool,
    /// Opens of FIFOs that have no writer yet.
    readers: Vec<(Call, OwnedFd, OFlags)>,
}

/// A guard that nothing asks yet.
pub struct Started {
    program: Vec<Instruction>,
    ready: mpsc::Receiver<io::Result<()>>,
    give_listener: mpsc::SyncSender<Listener>,
    prober: Arc<AtomicI32>,
}

/// A guard that has no thread yet.
pub struct Prepared {
    guard: Guard,
    program: Vec<Instruction>,
    /// Whether its thread will inherit its own filter from a template.
    is_filtered: bool,
}

/// Call it on the thread that will start the guard and make the probes.
pub fn prepare(
    plan: &Plan,
    report: Report,
    host: Option<(Host, Memory)>,
) -> Result<Prepared, Refusal> {
    let (host, memory) = host.unzip();
    let control = Control::Filesystem;
    let options = plan.filter_options();
    let sizes = Sizes::of(plan);
    let program = filter::for_command(options, plan.traps, sizes, host.as_ref());
    let judge = Judge::new(plan, report).step(control, "prepare the guard")?;
    let guard = Guard {
        proc: Procfs::open(Redirects::of(plan), memory.unwrap_or_default())
            .step(control, "open /proc for the guard")?,
        judge,
        host,
        umask: Umask::default(),
        drafts: git::Drafts::default(),
        masks: Masks::default(),
        sizes,
        tracers: Tracers::default(),
        watches: Watches::new(),
        traps: plan.traps,
        prober: Arc::new(rustix::thread::gettid().as_raw_pid().into()),
        built_in: plan.traps.explains.then(|| seccomp::table(options)),
        forbids_set_id: options.writes_to_host,
        readers: Vec::new(),
    };
    let is_filtered =
        sys::seccomp::probe(Probe::Signature) == Some(Probe::Signature.when_filtered());
    Ok(Prepared {
        guard,
        program,
        is_filtered,
    })
}

impl Prepared {
    /// The guard must be born before this thread has the command's filter, or it would wait for itself.
    pub fn start(self) -> Result<Started, Refusal> {
        let Self {
            guard,
            program,
            is_filtered,
        } = self;
        let prober = guard.prober.clone();
        let (tell_ready, ready) = mpsc::sync_channel(1);
        let (give_listener, listener) = mpsc::sync_channel(1);
        let body = move || {
            let own_filter = (!is_filtered).then(filter::for_guard);
            let _ = tell_ready.send(own_filter.as_deref().map_or(Ok(()), sys::seccomp::install));
            if let Ok(listener) = listener.recv() {
                // Without a guard no write would work, so the run ends with it.
                let ends_the_run = process::ExitOnDrop;
                guard.serve(&listener);
                if !listener.has_callers() {
                    std::mem::forget(ends_the_run);
                }
            }
        };
        let thread = std::thread::Builder::new().name("guard".into()).spawn(body);
        // Each of the two has a filter to install.
        processors::move_thread_away(&thread.step(Control::Filesystem, "start the guard")?);
        Ok(Started {
            program,
            ready,
            give_listener,
            prober,
        })
    }
}

impl Started {
    /// Returns the filter's length.
    pub fn filter_this_thread(self) -> Result<usize, Refusal> {
        let control = Control::Filesystem;
        let listener = Listener::install(&self.program).step(control, "have seccomp ask the guard").map_err(|refusal| {
            refusal.fix("run outside any other sandbox that uses seccomp notification, as a process tree can have only one listener")
        })?;
        self.serve(listener).map(|()| self.program.len())
    }

    /// For a process that is to install it by itself, with [`Listener::FLAGS`].
    pub fn filter(&self) -> &[Instruction] {
        &self.program
    }

    /// Serves such a process. Until `probe` returns, its calls count as probes.
    pub fn serve_another<T>(
        self,
        listener: Listener,
        pid: i32,
        probe: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let before = self.prober.swap(pid, Ordering::SeqCst);
        let found = self.serve(listener).and_then(|()| probe());
        self.prober.store(before, Ordering::SeqCst);
        found
    }

    fn serve(&self, listener: Listener) -> Result<(), Refusal> {
        let control = Control::Filesystem;
        // A guard that could not be confined would still answer, so that init can say so and end.
        let confined = self.ready.recv().step(control, "hear from the guard");
        self.give_listener
            .send(listener)
            .step(control, "reach the guard")?;
        confined?.step(control, "confine the guard")
    }
}

/// The folder that every guard protects.
pub fn canary(plan: &Plan) -> PathBuf {
    plan.view.scratch.join(judge::CANARY)
}

pub fn confirm_writes(plan: &Plan) -> Result<ControlReport, Refusal> {
    if plan.traps.writes {
        return judge_write(rustix::fs::mkdir(canary(plan), 0o700.into()));
    }
    // Such a guard is no wall.
    if !plan.traps.renames {
        return Ok(off());
    }
    judge_write(rustix::fs::rename(canary(plan), canary(plan))).map(|_| off())
}

/// `made` is the result of making the [`canary`] under the command's filter.
pub fn judge_write(made: rustix::io::Result<()>) -> Result<ControlReport, Refusal> {
    let control = Control::Filesystem;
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
            let has_call = self.wait(listener, !parked.is_empty() || !self.readers.is_empty());
            let mut calls = std::mem::take(&mut parked);
            calls.retain(|call| listener.is_waiting(call));
            if has_call {
                let Ok(call) = listener.receive() else { return };
                if call.is_none() && !listener.has_callers() {
                    return;
                }
                // First, since it may bring what one of the others waits for.
                calls.splice(..0, call);
            }
            for call in calls {
                match self.handle(listener, &call) {
                    Ok(Some(Answer::Descriptor {
                        file,
                        close_on_exec,
                    })) => handoff::give(listener, &call, file, close_on_exec),
                    Ok(Some(answer)) => listener.answer(&call, answer),
                    Ok(None)
                        if self
                            .readers
                            .last()
                            .is_some_and(|(reader, ..)| *reader == call) => {}
                    Ok(None) => parked.push(call),
                    Err(errno) => listener.answer(&call, Answer::Failed(errno)),
                }
            }
            let is_due = |(call, fifo, _): &mut (Call, OwnedFd, _)| {
                open::has_writer(fifo) || !listener.is_waiting(call)
            };
            for (call, file, flags) in self.readers.extract_if(.., is_due) {
                listener.answer(
                    &call,
                    Answer::Descriptor {
                        file,
                        close_on_exec: flags.contains(OFlags::CLOEXEC),
                    },
                );
            }
        }
    }

    /// Returns whether to receive a call, which blocks if there is none.
    fn wait(&mut self, listener: &Listener, must_retry: bool) -> bool {
        let mut others = self.host.iter().flat_map(Host::watched).peekable();
        if !must_retry && others.peek().is_none() {
            return true;
        }
        let ready = files::readable_among(
            others.chain([listener.as_fd()]),
            must_retry.then_some(RETRY),
        );
        let has_call = ready.is_ok_and(|ready| ready.has(listener));
        self.host.iter_mut().for_each(Host::attend);
        has_call
    }

    /// `None` if the call has to wait.
    fn handle(&mut self, listener: &Listener, call: &Call) -> rustix::io::Result<Option<Answer>> {
        let (mut call, name) = (*call, Sysno::new(call.number as usize));
        if let Some(name) = name.filter(|_| self.traps.set_id) {
            seccomp::clear_set_id(name, &mut call.arguments);
        }
        let call = &call;
        let caller = Caller::new(&self.proc, listener, call);
        self.judge.is_probe = call.thread == self.prober.load(Ordering::SeqCst);
        self.judge.caller = call.thread;
        let judge = &self.judge;
        let request = name.and_then(|name| Request::decode(name, call.arguments));
        let [first, ..] = call.arguments;
        let is_draft = self.traps.drafts
            && first as i32 == *git::DRAFT_DESCRIPTOR
            && name.is_some_and(|name| git::DRAFT_CALLS.contains(&name));
        if let Some(answer) = name.and_then(|name| self.sizes.answer(&caller, name)) {
            return Ok(Some(answer));
        }
        if name == Some(Sysno::ptrace) && self.traps.tracers {
            return self.tracers.judge(&caller).map(Some);
        }
        if let Some(table) = &self.built_in
            && !matches!(request, Some(Request::Change(..)))
        {
            observe::refused_call(judge, table, call)?;
        }
        if let Some(name) = name.filter(|it| watches::CALLS.contains(it)) {
            return match &self.host {
                Some(host) => self.watches.on_the_host(judge, &caller, &host.tree, name),
                None => self.watches.among_mounts(judge, &caller),
            }
            .map(Some);
        }
        if is_draft || request.is_some_and(|request| request.creates()) {
            self.umask.adopt(&caller)?;
        }
        let changes = is_draft || request.is_some_and(|request| request.changes());
        let _turn = match (changes && !judge.is_probe).then(|| judge.turns.take()) {
            Some(Ok(None)) => return Ok(None),
            taken => taken.transpose().map_err(replace::errno)?,
        };
        if is_draft {
            return self.drafts.handle(judge, &caller).map(Some);
        }
        if let Some(handled) = self
            .host
            .as_mut()
            .and_then(|host| host.handle(judge, &caller, listener, call))
        {
            return handled;
        }
        match request.ok_or(Errno::NOSYS)? {
            Request::Open { at, flags, mode } => {
                return open::open(judge, &mut self.drafts, &caller, at, flags, mode);
            }
            Request::Read { at, flags } => {
                if self.traps.explains {
                    observe::look(judge, &caller, Operation::Read, at);
                }
                let lookup = Lookup::read(&caller, at);
                if !self.traps.hides && !lookup.as_ref().is_ok_and(|it| it.is_redirected) {
                    return Ok(Some(Answer::Continue));
                }
                let (file, waits) = open::read(judge, &mut self.masks, &lookup?, flags)?;
                if !waits {
                    return Ok(Some(Answer::Descriptor {
                        file,
                        close_on_exec: flags.contains(OFlags::CLOEXEC),
                    }));
                }
                self.readers.push((*call, keepable(file)?, flags));
                return Ok(None);
            }
            Request::Look(operation, at) => {
                if self.traps.explains {
                    observe::look(judge, &caller, operation, at);
                }
                let name = name.filter(|_| self.traps.masks);
                let masked = name.and_then(|name| self.masks.look(&judge.rules, &caller, name, at));
                return Ok(Some(masked.unwrap_or(Answer::Continue)));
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
            } => bind::bind_callers(judge, &caller, socket, address, length),
        }
        .map(|()| Some(Answer::Done))
    }
}
