//! Starts a template, checks that its forks will share nothing writable, and ends it.
//!
//! The template is shown a sandbox's files and environment, and no network, so its imports find
//! what a job's would. It keeps the one capability that lets a fork enter a sandbox.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fumehood_policy::Control;
use rustix::fs::{CWD, OFlags};
use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::channel::{self, End};
use crate::desk::{DeskEnd, FromSupervisor, TemplateFacts, Unusable};
use crate::identity::{Identity, Kind};
use crate::init::{Stream, namespaces, root, stdio};
use crate::plan::view::NewFile;
use crate::plan::{Job, Plan, Purpose, find_executable};
use crate::refusal::{Refusal, Step};
use crate::sources::Trees;
use crate::supervisor::settle_identity;
use crate::sys::process::{self, Child};
use crate::sys::{files, signal};

const PROCESSES: Control = Control::Processes;
const LAST_WORDS_BYTES: usize = 1000;

type Announcement = Result<TemplateFacts, Unusable>;

struct Running {
    process: Child,
    requests: End<(), Announcement>,
    output: File,
    user_namespace: Option<OwnedFd>,
}

/// Returns when the template has ended, or the service has closed the desk. The process must have
/// one thread, and should only exit afterwards.
pub fn keep_template(job: &Job, preload: &[String], desk: &DeskEnd) -> io::Result<()> {
    let started = start(job, preload).map_err(|refusal| Unusable::Other(refusal.problem));
    let ready = started.and_then(|mut running| Ok((running.await_imports(desk)?, running)));
    let (facts, mut running) = match ready {
        Ok(ready) => ready,
        Err(unusable) => return desk.send(&FromSupervisor::Template(Err(unusable))),
    };
    let mut descriptors = vec![running.requests.as_fd()];
    descriptors.extend(running.user_namespace.as_ref().map(AsFd::as_fd));
    desk.send_with(&FromSupervisor::Template(Ok(facts)), &descriptors)?;
    running.listen(desk.as_fd()).map(drop)
}

fn start(job: &Job, preload: &[String]) -> Result<Running, Refusal> {
    signal::restore_default(Signal::CHILD);
    let mut plan = Plan::resolve(job, job.policy.backend, Purpose::Template)?;
    super::check(&plan)?;
    let folder = folder(&plan);
    plan.view.files.extend([
        NewFile::new(folder.join("sitecustomize.py"), include_str!("template.py")),
        NewFile::new(folder.join("preload"), preload.join("\n")),
    ]);
    let (identity, trees) = settle_identity(job, &plan, &mut Vec::new())?;
    let needs_namespace = matches!(identity.kind, Kind::Own(_) | Kind::Subordinate);
    // A fork takes on init's limits.
    crate::core_dumps::set_limit();
    let (requests, its_end) = channel::pair().step(PROCESSES, "make the template's socket")?;
    let (output, writer) = io::pipe().step(PROCESSES, "make a pipe")?;
    let flags = if needs_namespace {
        libc::CLONE_NEWUSER
    } else {
        0
    };
    let process = process::fork(flags, None, move |forked| {
        let mut keep = vec![its_end.as_fd(), writer.as_fd()];
        keep.extend(trees.values().map(AsFd::as_fd));
        let closed = forked
            .close_all_but(&keep)
            .step(PROCESSES, "close descriptors");
        let Err(refusal) =
            closed.and_then(|()| become_template(&plan, &identity, trees, &its_end, writer.into()));
        let _ = its_end.send(&Err(Unusable::Other(refusal.problem)));
        125
    })
    .step(PROCESSES, "start the template")?;
    let mut user_namespace = None;
    if needs_namespace {
        identity.write_unchanging_maps(process.pid())?;
        let path = format!("/proc/{}/ns/user", process.pid());
        let opened = files::open(CWD, path, OFlags::RDONLY);
        // From there a subordinate uid's entries in /proc can be read.
        super::enter(user_namespace.insert(opened.step(PROCESSES, "open its user namespace")?))?;
    }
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
    output: OwnedFd,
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
    root::fill(root::make_empty(plan, &as_on_the_host)?, plan, trees, drop)?;
    secure(CapabilitiesSecureBits::empty())?;
    keep_only(CapabilitySet::SYS_ADMIN).step(Control::Privileges, "drop capabilities")?;
    let stream = |descriptor: BorrowedFd<'_>| {
        let copy = descriptor.try_clone_to_owned();
        copy.map(Stream::Descriptor)
            .step(PROCESSES, "copy a descriptor")
    };
    stdio::adopt([
        stream(requests.as_fd())?,
        stream(output.as_fd())?,
        Stream::Descriptor(output),
    ])?;
    // Its keeper has one thread.
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let program = &plan.invocation.program;
    Err(interpreter(plan).exec()).step(PROCESSES, format_args!("run {}", program.display()))
}

fn keep_only(capability: CapabilitySet) -> rustix::io::Result<()> {
    let sets = CapabilitySets {
        effective: capability,
        permitted: capability,
        inheritable: capability,
    };
    rustix::thread::set_capabilities(None, sets)?;
    rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    rustix::thread::set_no_new_privs(true)
}

/// The very command line of a cold job. The template takes over while `site` is imported, and a
/// fork returns from there to an interpreter that is about to run the script.
fn interpreter(plan: &Plan) -> Command {
    let name = &plan.invocation.program;
    let mut command =
        Command::new(find_executable(name, &plan.search_path).unwrap_or_else(|| name.into()));
    let arguments = plan.invocation.arguments.iter().skip(1);
    command
        .arg0(name)
        .args(arguments.map(|word| OsStr::from_bytes(word.as_bytes())));
    command.env_clear();
    let mut search_path = OsString::from(folder(plan));
    for assignment in &plan.environment {
        let mut parts = assignment
            .as_bytes()
            .splitn(2, |byte| *byte == b'=')
            .map(OsStr::from_bytes);
        let (name, value) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        );
        if name == "PYTHONPATH" && !value.is_empty() {
            search_path.extend([OsStr::new(":"), value]);
        }
        command.env(name, value);
    }
    command.env("PYTHONPATH", search_path);
    command
}

impl Running {
    fn await_imports(&mut self, desk: &DeskEnd) -> Announcement {
        let other = |error: io::Error| Unusable::Other(error.to_string());
        let last_words = self.listen(desk.as_fd()).map_err(other)?;
        let announced = files::is_readable(&self.requests).then(|| self.requests.receive());
        let Some((facts, _)) = announced.transpose().map_err(other)?.flatten() else {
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
    fn listen(&mut self, desk: BorrowedFd<'_>) -> io::Result<String> {
        let mut printed = Vec::new();
        loop {
            let watched = [self.output.as_fd(), self.requests.as_fd(), desk].map(Some);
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
