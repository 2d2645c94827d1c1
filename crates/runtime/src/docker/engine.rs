//! Talks to the engine through its command, so that contexts and Podman work.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::{Control, Time, shell_word};
use fumehood_sys::{files, random};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags};
use serde::de::DeserializeOwned;

use super::client;
use super::flavor::Flavor;
use super::inspect::{ContainerFacts, ImageFacts};
use super::spec::{DEFAULT_IMAGE, PROGRAM, SHELL, Spec};

/// How long the engine may take over any one request.
pub const PATIENCE: Duration = Duration::from_secs(60);
const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// Removes the container once its input ends, which the kernel sees to however fumehood ends.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; exec "$2" rm --force --volumes "$1""#;

/// In a group of its own, so that the keyboard's signals go through the supervisor.
pub fn docker(arguments: &[&str]) -> Command {
    let mut command = client::command(&client::path());
    command
        .args(arguments)
        .process_group(0)
        .stdin(Stdio::null());
    command
}

/// A running `docker` command, which is killed when dropped.
pub struct Client {
    pub process: Child,
    /// Readable once it has ended.
    pub ended: OwnedFd,
}

impl Client {
    pub fn of(process: Child) -> io::Result<Self> {
        let ended = end_of(&process)?;
        Ok(Self { process, ended })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn end_of(child: &Child) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(
        Pid::from_child(child),
        PidfdFlags::empty(),
    )?)
}

fn wait_patiently(child: &mut Child) -> io::Result<ExitStatus> {
    files::wait_readable([Some(end_of(child)?.as_fd())], Some(PATIENCE))?;
    let late = || io::Error::other(format!("the engine did not answer in {}", Time(PATIENCE)));
    child.try_wait()?.ok_or_else(late)
}

/// Returns what the command prints, or else what it complains of.
fn ask(command: &mut Command) -> io::Result<Vec<u8>> {
    // Unlike pipes, files need no reader while the client runs.
    let memory = || rustix::fs::memfd_create("answer", MemfdFlags::CLOEXEC).map(File::from);
    let (answer, complaint) = (memory()?, memory()?);
    let mut client = command
        .stdout(answer.try_clone()?)
        .stderr(complaint.try_clone()?)
        .spawn()?;
    let status = wait_patiently(&mut client).inspect_err(|_| drop(client.kill()))?;
    let (mut file, mut text) = (
        if status.success() { answer } else { complaint },
        Vec::new(),
    );
    file.rewind()?;
    file.read_to_end(&mut text)?;
    if status.success() {
        Ok(text)
    } else {
        Err(io::Error::other(one_line(&text)))
    }
}

pub fn one_line(complaint: &[u8]) -> String {
    let text = String::from_utf8_lossy(complaint);
    Vec::from_iter(text.split_whitespace())
        .join(" ")
        .chars()
        .take(1000)
        .collect()
}

fn inspect<Facts: DeserializeOwned>(kind: &str, name: &str) -> io::Result<Facts> {
    let [facts] = serde_json::from_slice(&ask(&mut docker(&[kind, "inspect", "--", name]))?)?;
    Ok(facts)
}

pub fn find_image(reference: &str) -> Result<ImageFacts, Refusal> {
    inspect("image", reference).map_err(|error| {
        if let Err(error) = ask(&mut docker(&["version"])) {
            return Refusal::request(format!("cannot reach the container engine: {error}"))
                .fix("start it, and check `docker context ls` and your right to its socket");
        }
        let get = match reference {
            DEFAULT_IMAGE => {
                format!("in fumehood's source, run `docker build -t {DEFAULT_IMAGE} docker`")
            }
            other => format!(
                "fumehood never pulls: run `docker pull {}`, or build it",
                shell_word(other)
            ),
        };
        Refusal::request(format!("the engine has no image {reference}: {error}"))
            .fix(format!("{get}; or name another with --image"))
    })
}

/// `docker info` is slow, and is asked only when the answer matters.
pub fn flavor(image: &ImageFacts, spec: &Spec) -> Result<Flavor, Refusal> {
    let is_rootless = || {
        let options = ask(&mut docker(&["info", "--format={{json .SecurityOptions}}"]))?;
        let options: Option<Vec<String>> = serde_json::from_slice(&options)?;
        io::Result::Ok(options.iter().flatten().any(|it| it == "name=rootless"))
    };
    Ok(match (image.is_of_podman(), spec.runs_as_caller()) {
        (true, true) => Flavor::RootlessPodman,
        (true, false) => Flavor::Podman,
        (false, true)
            if is_rootless().step(Control::Identity, "ask whether the engine is rootless")? =>
        {
            Flavor::RootlessDocker
        }
        (false, _) => Flavor::Docker,
    })
}

/// Removed when dropped, and when this process dies.
pub struct Container {
    pub name: String,
    janitor: Child,
    lifeline: Option<PipeWriter>,
}

impl Container {
    pub fn create(spec: &Spec, image: &str) -> Result<Self, Refusal> {
        let container =
            Self::reserve().step(Control::Processes, "start the container's janitor")?;
        let create = || {
            // Not closed on exec, so that the client can read it and no file is left behind.
            let mut filter = File::from(rustix::fs::memfd_create("seccomp", MemfdFlags::empty())?);
            filter.write_all(spec.filter.to_string().as_bytes())?;
            let mut create = docker(&["create", "--name", &container.name]);
            create
                .arg(format!(
                    "--security-opt=seccomp=/proc/self/fd/{}",
                    filter.as_raw_fd()
                ))
                .args(spec.options())
                .args([image, "-c", PROGRAM]);
            // Were fumehood killed now, the janitor must not come before the container does.
            if let Some(lifeline) = &container.lifeline {
                create.stdin(lifeline.try_clone()?);
            }
            ask(&mut create)
        };
        create().map_err(|error| {
            let refusal = Refusal::request(format!(
                "the engine would not create the container: {error}"
            ));
            // Docker's client cannot send Podman's options, and Podman's service cannot read the profile.
            let signs = ["unknown mount option", "opening seccomp profile"];
            if signs.iter().any(|sign| error.to_string().contains(sign)) {
                return refusal.fix("use Podman without its socket: set FUMEHOOD_DOCKER to the path of `podman`, and unset CONTAINER_HOST");
            }
            refusal
        })?;
        Ok(container)
    }

    fn reserve() -> io::Result<Self> {
        let name = format!("fumehood-{}-{}", std::process::id(), random::name()?);
        let (watched, lifeline) = io::pipe()?;
        let janitor = client::command("/bin/sh".as_ref())
            .args(["-c", JANITOR, "fumehood-janitor", &name])
            .arg(client::path())
            .process_group(0)
            .stdin(watched)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            name,
            janitor,
            lifeline: Some(lifeline),
        })
    }

    pub fn inspect(&self) -> Result<ContainerFacts, Refusal> {
        inspect("container", &self.name).map_err(|error| {
            Refusal::request(format!(
                "cannot read the container's settings back: {error}"
            ))
        })
    }

    /// The engine answers only when the container's output has been read, which may be never. If
    /// this fails, the janitor kills it.
    pub fn kill(&self, first_process: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut kill = docker(&["kill", &self.name]);
        let client = Client::of(kill.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)?;
        let ended = [Some(client.ended.as_fd()), first_process];
        files::wait_readable(ended, Some(KILL_PATIENCE)).map(drop)
    }

    /// Signals `group` from inside. If there is none, or no room for that, the first process gets it.
    pub fn signal(&self, signal: i32, group: Option<u32>) {
        let sent = group.is_some_and(|group| {
            let line = format!("kill -{signal} -{group}");
            ask(&mut docker(&["exec", &self.name, SHELL, "-c", &line])).is_ok()
        });
        if !sent {
            self.tell(&["kill", &format!("--signal={signal}")]);
        }
    }

    /// A container that has just ended refuses these, which is no fault.
    pub fn tell(&self, request: &[&str]) {
        let _ = ask(docker(request).arg(&self.name));
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = wait_patiently(&mut self.janitor);
    }
}
