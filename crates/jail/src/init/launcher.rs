//! Starts commands, from a thread that is behind every wall.

use std::borrow::Cow;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_plan::Purpose;
use fumehood_plan::environment::split;
use fumehood_plan::executable::{find_executable, has_carriage_return};
use fumehood_plan::refusal::Refusal;
use fumehood_plan::seccomp::Profile;
use fumehood_policy::{Denial, shell_word};
use fumehood_sys::channel;
use fumehood_sys::spawn::{self, Failure, Program};
use rustix::fs::Mode;
use rustix::process::Pid;

use super::context::Init;
use super::privileges;
use crate::explain::symptoms;
use crate::protocol::{Exit, FromInit, Id, Spawn, Stream};

pub struct Launcher<'a> {
    pub init: &'a Init<'a>,
    /// Init's own, from before the guard took on any other.
    pub umask: Mode,
    pub terminal: Option<BorrowedFd<'a>>,
    /// A Landlock layer for each command to add, which keeps it from init's threads.
    pub layer: Option<BorrowedFd<'a>>,
}

/// What is known of a command that was sent.
pub struct Launched {
    /// That of its subreaper, if it has one.
    pub pid: Result<Pid, Failure>,
    program: OsString,
    directory: PathBuf,
    /// Where the program was looked for last.
    found: Option<PathBuf>,
}

fn c_string(bytes: &[u8], what: &str) -> Result<CString, Refusal> {
    CString::new(bytes).map_err(|_| Refusal::request(format!("{what} holds a NUL byte")))
}

impl Launcher<'_> {
    /// With `reports`, the command gets a subreaper, which writes there when it ends.
    pub fn launch(
        &self,
        spawn: Spawn,
        reports: Option<BorrowedFd<'_>>,
    ) -> Result<Launched, Refusal> {
        let (plan, exec) = (self.init.plan, spawn.exec);
        exec.files.map_or(Ok(()), |files| files.unpack(plan))?;
        let words = exec
            .words
            .iter()
            .map(|word| c_string(word.as_bytes(), "an argument"));
        let arguments: Vec<CString> = words.collect::<Result<_, _>>()?;
        let directory = match &exec.directory {
            Some(chosen) => plan.directory.join(chosen),
            None => plan.directory.clone(),
        };
        let moved = exec
            .directory
            .map(|_| ("PWD".into(), Some(directory.clone().into())));
        // A fork has its environment already, and is sent the changes before an empty word.
        let for_fork = changed(&[], exec.variables.iter().cloned())?;
        let environment = changed(&plan.environment, moved.into_iter().chain(exec.variables))?;
        let program = exec.words.into_iter().next().unwrap_or_default();
        let terminal = spawn.terminal.as_ref().map(AsFd::as_fd).or(self.terminal);
        // Init's own standard input is /dev/null.
        let streams = spawn
            .streams
            .each_ref()
            .map(|stream| match (stream, terminal) {
                (Stream::Descriptor(descriptor), _) => descriptor.as_fd(),
                (Stream::Terminal, Some(terminal)) => terminal,
                _ => rustix::stdio::stdin(),
            });
        let mut path = None;
        let pid = if let Some(fork) = spawn.fork {
            let words = (for_fork.iter().map(CString::as_c_str).chain([c""]))
                .chain(arguments.iter().skip(1).map(CString::as_c_str))
                .flat_map(|word| word.to_bytes_with_nul());
            let sent = channel::send_bytes(&fork.socket, &Vec::from_iter(words.copied()), &streams);
            (sent.ok().and(Pid::from_raw(fork.pid)))
                .ok_or(Failure::Execution(rustix::io::Errno::PIPE))
        } else {
            path = find(&program, &environment, &directory);
            let program = Program {
                path: &c_string(
                    path.clone().unwrap_or_default().as_os_str().as_bytes(),
                    "the program",
                )?,
                arguments: &arguments,
                environment: &environment,
                directory: &c_string(directory.as_os_str().as_bytes(), "the folder")?,
                umask: self.umask,
                descriptors: privileges::descriptors_of_a_client().filter(|_| exec.is_served),
                streams,
                has_own_group: self.layer.or(reports).is_some(),
                terminal,
                layer: self.layer,
                filter: plan.profile.as_ref().map(Profile::program),
            };
            // An earlier command may have removed the working folder, and then none could make it again.
            if plan.storage.is_some() && !directory.exists() {
                let _ = std::fs::create_dir(plan.view.work());
            }
            self.start(spawn.id, &program, reports)
        };
        Ok(Launched {
            pid,
            program,
            found: path.map(|path| directory.join(path)),
            directory,
        })
    }

    fn start(
        &self,
        id: Id,
        program: &Program<'_>,
        reports: Option<BorrowedFd<'_>>,
    ) -> Result<Pid, Failure> {
        let Some(reports) = reports else {
            return spawn::spawn(program);
        };
        // Held meanwhile, so that the guard cannot meet a process whose command is not listed yet.
        let mut subreapers = self.init.subreapers();
        let pid = spawn::spawn_under_subreaper(program, reports)?;
        subreapers.insert(pid.as_raw_pid(), id);
        Ok(pid)
    }
}

fn changed(
    environment: &[CString],
    changes: impl Iterator<Item = (OsString, Option<OsString>)>,
) -> Result<Cow<'_, [CString]>, Refusal> {
    let mut environment = Cow::Borrowed(environment);
    for (name, value) in changes {
        if name.is_empty() || name.as_bytes().contains(&b'=') {
            return Err(Refusal::request(format!(
                "{name:?} cannot be a variable's name"
            )));
        }
        let list = environment.to_mut();
        list.retain(|assignment| split(assignment).0 != name);
        if let Some(value) = value {
            list.push(c_string(
                &[name.as_bytes(), b"=", value.as_bytes()].concat(),
                "a variable",
            )?);
        }
    }
    Ok(environment)
}

fn find(program: &OsStr, environment: &[CString], directory: &Path) -> Option<PathBuf> {
    let mut variables = environment.iter().map(|assignment| split(assignment));
    let listed = variables
        .find(|(name, _)| *name == "PATH")
        .unwrap_or_default()
        .1;
    let folders = std::env::split_paths(listed).map(|folder| directory.join(folder));
    find_executable(program, &Vec::from_iter(folders))
}

impl Launched {
    /// Tells the supervisor why the command did not start, and returns how it has ended.
    pub fn failed(&self, init: &Init<'_>, id: Id, failure: Failure) -> Exit {
        let error = match failure {
            Failure::Directory(errno) => {
                let problem = format!("cannot enter {}: {errno}", self.directory.display());
                return Exit::Refused(
                    Refusal::request(problem).fix("name a folder that the sandbox has"),
                );
            }
            // Only a fork is not looked for.
            Failure::Execution(rustix::io::Errno::PIPE) if self.found.is_none() => {
                return Exit::Lost("the template's fork ended before its job came".into());
            }
            Failure::Execution(rustix::io::Errno::AGAIN) if init.plan.purpose == Purpose::Job => {
                return Exit::Lost("the host has no room for another process".into());
            }
            Failure::Execution(errno) => io::Error::from(errno),
        };
        let _ = init.send(FromInit::Denied(
            id,
            not_executed(
                &self.program,
                self.found.as_deref().filter(|it| it.exists()),
                &error,
                init.plan.view.has_an_image(),
            ),
        ));
        Exit::Code(if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        })
    }
}

fn not_executed(
    program: &OsStr,
    found: Option<&Path>,
    error: &io::Error,
    has_an_image: bool,
) -> Denial {
    let program: String = program.to_string_lossy().chars().take(4096).collect();
    if found.is_some_and(has_carriage_return) {
        return symptoms::of_line_endings(&program);
    }
    let word = shell_word(&program);
    let (rule, fix) = match error.kind() {
        io::ErrorKind::NotFound if found.is_some() => (
            "its interpreter or loader is not in the sandbox".into(),
            "check its #! line, and grant the interpreter with --read".into(),
        ),
        io::ErrorKind::NotFound if program.contains(' ') && !program.starts_with(['/', '.']) => (
            "it is one word, and no program has that name".into(),
            format!("for a shell's line, write -c {word}"),
        ),
        io::ErrorKind::NotFound
            if has_an_image && ["/bin/", "/usr/"].iter().any(|it| program.starts_with(it)) =>
        {
            (
                "the image has no such file".into(),
                "install it in the image, or name a program that the image has".into(),
            )
        }
        io::ErrorKind::NotFound if program.contains('/') => (
            "no such file is in the sandbox".into(),
            format!("copy it in with `fumehood run {word}`, or grant its folder with --read"),
        ),
        io::ErrorKind::NotFound => (
            "no such command is on the sandbox's PATH".into(),
            "install it, or give its path".into(),
        ),
        io::ErrorKind::WouldBlock => (
            "no more processes can be started".into(),
            "end some of the sandbox's processes, or raise its limit on tasks".into(),
        ),
        _ => (
            error.to_string(),
            format!("check that {word} is an executable file"),
        ),
    };
    Denial::new("execute", program.clone(), rule, fix)
}
