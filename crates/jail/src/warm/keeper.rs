//! Starts a template, checks that its forks will share nothing writable, and ends it.
//!
//! The template is shown a sandbox's files and environment, and no network, so its imports find
//! what a job's would. It lives in a user namespace of its own, and keeps the one capability there
//! that lets a fork enter a sandbox. Its filter refuses the other uses of that.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fumehood_plan::executable::find_executable;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::view::NewFile;
use fumehood_plan::{Plan, Program, Purpose, environment, seccomp};
use fumehood_policy::{Control, Policy};
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::process::{self, Child};
use fumehood_sys::{files, signal};
use rustix::fs::{CWD, OFlags};
use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet};
use serde::{Deserialize, Serialize};

use super::template::{self, Template};
use crate::identity::Identity;
use crate::init::privileges::{self, Remainder};
use crate::init::{namespaces, root, stdio};
use crate::sources::Trees;
use crate::{backend, core_dumps};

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

struct Running {
    process: Child,
    requests: End<(), Announcement>,
    output: File,
    user_namespace: Fd,
}

/// `words` are the command line of a cold job. Returns when the template has ended, or the holder has
/// hung up. The process must have one thread, and should only exit afterwards.
pub fn keep_template(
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
    let (requests, user_namespace) = (
        Fd::copy_of(&running.requests)?,
        Fd::copy_of(&running.user_namespace)?,
    );
    holder.send(&Ok((
        Template {
            buffer,
            requests,
            user_namespace,
        },
        modules,
    )))?;
    running.listen(holder.as_fd()).map(drop)
}

fn start(policy: &Policy, words: &[OsString], preload: &[String]) -> Result<Running, Refusal> {
    signal::restore_default(Signal::CHILD);
    let program = words.first().cloned().map(Program::Command);
    let mut plan = Plan::resolve(policy, program.as_ref(), policy.backend, Purpose::Template)?;
    template::check(&plan)?;
    plan.words = words.into();
    let folder = folder(&plan);
    plan.view.files.extend([
        NewFile::new(folder.join("sitecustomize.py"), include_str!("template.py")),
        NewFile::new(folder.join("preload"), preload.join("\n")),
    ]);
    let (identity, trees) = backend::of(plan.backend).choose_identity(&plan, &mut Vec::new())?;
    // A fork takes on init's limits.
    core_dumps::set_limit();
    let (requests, its_end) = channel::pair().step(PROCESSES, "make the template's socket")?;
    let (output, writer) = io::pipe().step(PROCESSES, "make a pipe")?;
    let process = process::fork(libc::CLONE_NEWUSER, None, move |forked| {
        let mut keep = vec![its_end.as_fd(), writer.as_fd()];
        keep.extend(trees.values().map(AsFd::as_fd));
        let closed = forked
            .close_all_but(&keep)
            .step(PROCESSES, "close descriptors");
        let Err(refusal) = closed
            .and_then(|()| become_template(&plan, &identity, trees, &its_end, writer.as_fd()));
        let _ = its_end.send(&Err(Unusable::Other(refusal.problem)));
        125
    })
    .step(PROCESSES, "start the template")?;
    identity.write_unchanging_maps(process.pid())?;
    let opened = files::open(
        CWD,
        format!("/proc/{}/ns/user", process.pid()),
        OFlags::RDONLY,
    );
    let user_namespace = Fd(opened.step(PROCESSES, "open its user namespace")?);
    // From there a subordinate uid's entries in /proc can be read.
    template::enter(&user_namespace)?;
    requests.send(&()).step(PROCESSES, "reach the template")?;
    Ok(Running {
        process,
        requests,
        output: OwnedFd::from(output).into(),
        user_namespace,
    })
}

fn folder(plan: &Plan) -> PathBuf {
    plan.view.scratch.join("template")
}

fn become_template(
    plan: &Plan,
    identity: &Identity,
    trees: Trees,
    requests: &End<Announcement, ()>,
    output: BorrowedFd<'_>,
) -> Result<Infallible, Refusal> {
    requests.receive().step(PROCESSES, "wait for the id maps")?;
    let secure = |bits| {
        rustix::thread::set_capabilities_secure_bits(bits).step(PROCESSES, "keep capabilities")
    };
    secure(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    namespaces::leave_the_hosts_mounts()?;
    process::unshare(libc::CLONE_NEWNET).step(Control::Network, "create a network namespace")?;
    let trees = root::open_trees(&plan.view, trees)?;
    let as_on_the_host = Identity {
        inside: identity.host,
        ..*identity
    };
    root::build(plan, &as_on_the_host, || Ok(trees), drop)?;
    secure(CapabilitiesSecureBits::empty())?;
    let dropped = privileges::drop(Remainder {
        capabilities: CapabilitySet::SYS_ADMIN,
        ..Remainder::NOTHING
    })?;
    dropped.bounding_set.and(dropped.rest)?;
    stdio::detach(false)?;
    stdio::replace([requests.as_fd(), output, output])?;
    // Its keeper has one thread.
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    fumehood_sys::seccomp::install(&seccomp::for_template())
        .step(Control::Syscalls, "install its filter")?;
    Err(interpreter(plan).exec()).step(PROCESSES, "run Python")
}

/// The very command line of a cold job. The template takes over while `site` is imported, and a
/// fork returns from there to an interpreter that is about to run the script.
fn interpreter(plan: &Plan) -> Command {
    let variables = || {
        plan.environment
            .iter()
            .map(|assignment| environment::split(assignment))
    };
    let value_of = |wanted| {
        variables()
            .find(|(name, _)| *name == wanted)
            .unwrap_or_default()
            .1
    };
    let name = plan.words.first().cloned().unwrap_or_default();
    let found = find_executable(
        &name,
        &Vec::from_iter(std::env::split_paths(value_of("PATH"))),
    );
    let mut command = Command::new(found.unwrap_or_else(|| name.clone().into()));
    command.arg0(name).args(plan.words.iter().skip(1));
    command.env_clear().envs(variables());
    let mut search_path = OsString::from(folder(plan));
    if !value_of("PYTHONPATH").is_empty() {
        search_path.extend([OsStr::new(":"), value_of("PYTHONPATH")]);
    }
    command.env("PYTHONPATH", search_path);
    command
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
        confirm_nothing_is_shared(self.process.pid()).map_err(other)?;
        Ok(facts)
    }

    /// Waits for a word from the template, or its end or the service's. Returns the end of what it printed.
    fn listen(&mut self, holder: BorrowedFd<'_>) -> io::Result<String> {
        let mut printed = Vec::new();
        loop {
            let watched = [self.output.as_fd(), self.requests.as_fd(), holder].map(Some);
            let [has_output, ..] = files::wait_readable(watched, None)?;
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
