//! The caller's side of a stored sandbox's supervisor.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use fumehood_jail::exec::Exec;
use fumehood_jail::resident::{ClientEnd, Reply, Request};
use fumehood_jail::streams::{Source, Streams};
use fumehood_policy::{HostRule, Receipt};
use fumehood_store::{Doing, Result, Stored, review};
use fumehood_sys::channel::Fd;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;

use crate::handle::Running;

const SOCKET: &str = "socket";

/// For one command, or one freeze. Dropping it ends that.
#[derive(Debug)]
pub struct Connection {
    end: ClientEnd,
    is_killed: AtomicBool,
    /// The sandbox, if it is under review.
    reviewed: Option<Stored>,
}

/// The store's own path may be too long for an address.
fn with_address(
    stored: &Stored,
    act: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<OwnedFd> {
    let folder = File::open(&stored.folder)?;
    let address = SocketAddrUnix::new(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    act(&socket, &address)?;
    Ok(socket)
}

/// The sandbox must be stopped.
pub(super) fn bind(stored: &Stored) -> io::Result<OwnedFd> {
    let _ = fs::remove_file(stored.folder.join(SOCKET));
    with_address(stored, |socket, address| rustix::net::bind(socket, address))
}

fn lost() -> io::Error {
    io::Error::new(
        io::ErrorKind::BrokenPipe,
        "the sandbox's supervisor has ended, or is of another version; `fumehood stop` ends it",
    )
}

impl Connection {
    /// `None` if no supervisor listens.
    pub fn open(stored: &Stored) -> Result<Option<Self>> {
        let Ok(socket) = with_address(stored, |socket, address| {
            rustix::net::connect(socket, address)
        }) else {
            return Ok(None);
        };
        let end = ClientEnd::from(socket);
        let is_heard = end
            .send(&Request::Prove(Fd(stored.open_lock()?.into())))
            .is_ok();
        Ok(is_heard.then(|| Self {
            end,
            is_killed: false.into(),
            reviewed: stored.record.copied.map(|_| stored.clone()),
        }))
    }

    pub(super) fn supervisor(&self) -> io::Result<Pid> {
        Ok(rustix::net::sockopt::socket_peercred(&self.end)?.pid)
    }

    fn ask(&self, request: &Request) -> io::Result<Reply> {
        self.end.send(request).map_err(|_| lost())?;
        self.end.receive()?.ok_or_else(lost)
    }

    /// Returns the master side of a new terminal in the sandbox.
    pub fn open_terminal(&self) -> io::Result<OwnedFd> {
        match self.ask(&Request::OpenTerminal)? {
            Reply::Terminal(master) => Ok(master.0),
            _ => Err(lost()),
        }
    }

    pub fn spawn(&self, exec: Exec, streams: Streams) -> io::Result<()> {
        let request = Request::Spawn {
            exec: exec.into(),
            streams,
            detached: None,
        };
        self.end.send(&request).map_err(|_| lost())
    }

    /// Returns the file that its output goes to. Its receipt will be beside that, ending in `.json`.
    pub fn detach(self, stored: &Stored, exec: Exec) -> Result<PathBuf> {
        let start = || {
            fs::create_dir_all(stored.logs())?;
            let mut names = (1u64..).map(|number| stored.logs().join(format!("{number}.log")));
            let is_new = |made: &io::Result<File>| {
                !made
                    .as_ref()
                    .is_err_and(|it| it.kind() == io::ErrorKind::AlreadyExists)
            };
            let made = names.find_map(|log| {
                Some(File::create_new(&log))
                    .filter(is_new)
                    .map(|it| (it, log))
            });
            let (output, log) = made.ok_or(io::ErrorKind::AlreadyExists)?;
            let (output, receipt) = (output?, File::create(log.with_extension("json"))?);
            let streams = Streams {
                input: Source::Shared(Fd(File::open("/dev/null")?.into())),
                error: Fd::copy_of(&output)?,
                output: Fd(output.into()),
                screen: None,
            };
            let request = Request::Spawn {
                exec: exec.into(),
                streams,
                detached: Some(Fd(receipt.into())),
            };
            self.ask(&request).map(|_| log)
        };
        start().doing("start the command")
    }

    pub fn signal(&self, number: i32) {
        let _ = self.end.send(&Request::Signal(number));
    }

    /// Every process in the sandbox is stopped until the result is dropped.
    pub(super) fn freeze(self) -> io::Result<Self> {
        self.ask(&Request::Freeze).map(|_| self)
    }

    pub(super) fn allow(&self, rules: Vec<HostRule>) -> io::Result<()> {
        self.ask(&Request::Allow(rules)).map(drop)
    }

    /// Waits for the command's receipt, or else for the signal that has stopped it.
    pub fn next(&self) -> io::Result<std::result::Result<Receipt, i32>> {
        match self.end.receive()? {
            Some(Reply::Ended(receipt)) => {
                self.reviewed.as_ref().and_then(review::keep_shown_edits);
                Ok(Ok(*receipt))
            }
            Some(Reply::Stopped(signal)) => Ok(Err(signal)),
            _ => Err(lost()),
        }
    }

    /// Call it when the command is about to be given work, and then receive the answer.
    pub fn wake(&self) {
        let _ = self.end.send(&Request::Wake);
    }

    /// `failure` is what the command said, if its work since the last one failed.
    pub fn ask_for_interim_receipt(&self, failure: Option<String>) {
        let _ = self.end.send(&Request::InterimReceipt(failure));
    }

    /// Takes one message, for a caller that has seen that there is one.
    pub fn receive(&self) -> io::Result<Reply> {
        self.end.receive()?.ok_or_else(lost)
    }

    pub(super) fn stop(&self) {
        let _ = self.end.send(&Request::Stop);
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.end.as_fd()
    }
}

impl Running for Connection {
    /// There is still a receipt to wait for.
    fn kill(&self) -> io::Result<()> {
        self.is_killed.store(true, Ordering::Relaxed);
        self.end.stop_sending()
    }

    fn is_killed(&self) -> bool {
        self.is_killed.load(Ordering::Relaxed)
    }

    fn wait(&self) -> io::Result<Receipt> {
        // Only a command with a terminal is said to have stopped.
        self.next()?.map_err(|_| lost())
    }
}
