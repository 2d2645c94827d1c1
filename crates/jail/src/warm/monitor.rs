//! Starts a template, checks that its forks will share nothing writable, and ends it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::{Plan, Program, Purpose};
use fumehood_policy::{Backend, Control, Policy};
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::process::{self, Child};
use fumehood_sys::{files, signal};
use rustix::fs::{CWD, OFlags};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::confinement::{self, Confinement};
use super::python;
use super::template::Template;
use crate::init::stdio;
use crate::{core_dumps, identity, stack};

const PROCESSES: Control = Control::Processes;
const LAST_WORDS_BYTES: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub enum Unusable {
    /// A module that the operator named could not be imported.
    Import(String),
    Other(String),
}

/// The template, and the top-level modules that it has imported.
pub type Started = Result<(Template, Vec<String>), Unusable>;

#[derive(Debug, Serialize, Deserialize)]
struct Facts {
    buffer: u64,
    modules: Vec<String>,
}

type Announcement = Result<Facts, Unusable>;

/// The template ends before its confinement does, in the order of the fields.
struct Running {
    process: Child,
    requests: End<(), Announcement>,
    output: File,
    confinement: Box<dyn Confinement>,
}

/// `words` are the command line of a cold job. Returns when the template has ended, or the holder has
/// hung up. The process must have one thread, and should only exit afterwards.
pub fn monitor_template(
    policy: &Policy,
    words: &[OsString],
    preload: &[String],
    holder: &End<Started, ()>,
) -> io::Result<()> {
    let started = start(policy, words, preload).map_err(|refusal| Unusable::Other(refusal.problem));
    let ready =
        started.and_then(|mut running| Ok((running.await_imports(holder.as_fd())?, running)));
    let (Facts { buffer, modules }, mut running) = match ready {
        Ok(ready) => ready,
        Err(unusable) => return holder.send(&Err(unusable)),
    };
    let template = running
        .confinement
        .template(buffer, Fd::copy_of(&running.requests)?)?;
    holder.send(&Ok((template, modules)))?;
    let listened = running.listen(holder.as_fd());
    // The monitor may have to outlast the template's jobs.
    holder.hang_up();
    listened.map(drop)
}

fn start(policy: &Policy, words: &[OsString], preload: &[String]) -> Result<Running, Refusal> {
    crate::signals::restore_defaults();
    crate::signals::expect_children();
    let program = words.first().cloned().map(Program::Command);
    let mut plan = Plan::resolve(
        policy,
        program.as_ref(),
        policy.backend,
        Purpose::Template,
        None,
    )?;
    python::check(&plan)?;
    plan.words = words.into();
    plan.view.files.extend(python::files(&plan, preload));
    // A fork takes on init's limits.
    core_dumps::set_limit();
    stack::set_limit(policy)?;
    let mut confinement: Box<dyn Confinement> = match plan.backend {
        Backend::Landlock => {
            python::check_origin(&plan, preload)?;
            Box::new(confinement::Folder::prepare(&mut plan)?)
        }
        _ => Box::new(confinement::Namespaces::prepare(&plan)?),
    };
    let (requests, its_end) = channel::pair().step(PROCESSES, "make the template's socket")?;
    let (output, writer) = io::pipe().step(PROCESSES, "make a pipe")?;
    let process = process::fork(confinement.namespaces(), None, |forked| {
        let run = || {
            let keep = [its_end.as_fd(), writer.as_fd()]
                .into_iter()
                .chain(confinement.descriptors());
            (forked.close_all_but(&Vec::from_iter(keep))).step(PROCESSES, "close descriptors")?;
            its_end.receive().step(PROCESSES, "wait for the monitor")?;
            confinement.move_in(&plan)?;
            stdio::detach(false)?;
            stdio::replace([its_end.as_fd(), writer.as_fd(), writer.as_fd()])?;
            // Its monitor has one thread.
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            Err(python::interpreter(&plan).exec()).step(PROCESSES, "run Python")
        };
        let Err::<Infallible, _>(refusal) = run();
        let _ = its_end.send(&Err(Unusable::Other(refusal.problem)));
        125
    })
    .step(PROCESSES, "start the template")?;
    // The monitor ends with its holder, and has things to remove then.
    signal::block(&[Signal::TERM, Signal::INT, Signal::HUP]);
    confinement.admit(process.pid())?;
    requests.send(&()).step(PROCESSES, "reach the template")?;
    Ok(Running {
        process,
        requests,
        output: OwnedFd::from(output).into(),
        confinement,
    })
}

impl Running {
    fn await_imports(&mut self, holder: BorrowedFd<'_>) -> Announcement {
        let other = |error: io::Error| Unusable::Other(error.to_string());
        let last_words = self.listen(holder).map_err(other)?;
        let announced = files::is_readable(&self.requests).then(|| self.requests.receive());
        let Some(facts) = announced.transpose().map_err(other)?.flatten() else {
            return Err(Unusable::Other(format!(
                "Python ended, and said: {}",
                last_words.trim()
            )));
        };
        let facts = facts?;
        let (pid, owner) = (self.process.pid(), self.confinement.owner());
        identity::as_owner(owner, || confirm_nothing_is_shared(pid)).map_err(other)?;
        Ok(facts)
    }

    /// Waits for a word from the template, or its end or the service's. Returns the end of what it printed.
    fn listen(&mut self, holder: BorrowedFd<'_>) -> io::Result<String> {
        let mut printed = Vec::new();
        loop {
            let [output, requests] = [self.output.as_fd(), self.requests.as_fd()].map(Some);
            let watched = [output, self.confinement.watched(), requests, Some(holder)];
            let [has_output, has_work, ..] = files::wait_readable(watched, None)?;
            if has_work && self.confinement.attend() {
                continue;
            }
            let mut chunk = [0; LAST_WORDS_BYTES];
            let length = if has_output {
                self.output.read(&mut chunk)?
            } else {
                0
            };
            if length == 0 {
                return Ok(String::from_utf8_lossy(&printed).into());
            }
            printed.extend(chunk.iter().take(length));
            printed.drain(..printed.len().saturating_sub(LAST_WORDS_BYTES));
        }
    }
}

/// Through a shared page, one job could speak to another. A descriptor would be closed under its module.
fn confirm_nothing_is_shared(template: Pid) -> io::Result<()> {
    let mappings = files::read(CWD, format!("/proc/{template}/smaps"))?;
    let mut flags = mappings
        .lines()
        .filter_map(|line| line.strip_prefix("VmFlags:"));
    if flags.any(|flags| flags.split(' ').any(|flag| flag == "sh")) {
        return Err(io::Error::other(
            "a preloaded module mapped memory that forks would share",
        ));
    }
    let open = files::open(CWD, format!("/proc/{template}/fd"), OFlags::RDONLY)?;
    if files::numbered_entries(open)? != [0, 1, 2] {
        return Err(io::Error::other("a preloaded module keeps a file open"));
    }
    Ok(())
}
