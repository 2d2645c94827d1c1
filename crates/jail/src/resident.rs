//! The supervisor of a stored sandbox. It stays, and runs commands for whoever connects.
//!
//! Each connection is for one command or one freeze, which ends when it closes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fumehood_plan::refusal::Refusal;
use fumehood_policy::{Control, HostRule, Receipt};
use fumehood_sys::channel::{End, Fd};
use fumehood_sys::files;
use rustix::fs::OFlags;
use rustix::net::{Shutdown, SocketFlags};
use serde::{Deserialize, Serialize};

use crate::exec::Exec;
use crate::protocol::Id;
use crate::sandbox::{Event, Observers, Sandbox, Setup};
use crate::streams::Streams;

const MAX_CONNECTIONS: usize = 1024;
const BACKLOG: i32 = 256;

pub type ClientEnd = End<Request, Reply>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first: the sandbox's lock, open for writing. A sandbox that can only see the store has no such thing.
    Prove(Fd),
    OpenTerminal,
    /// With `detached`, the command outlives the connection, and its receipt is written there.
    Spawn {
        exec: Box<Exec>,
        streams: Streams,
        detached: Option<Fd>,
    },
    Signal(i32),
    Freeze,
    Stop,
    Allow(Vec<HostRule>),
    /// The command is about to be given work.
    Wake,
    /// With what the command said, if the work since the last one failed.
    InterimReceipt(Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The master side.
    Terminal(Fd),
    /// It is frozen, widened or awake, or the detached command has been sent to init.
    Done,
    /// The command must be given no work.
    Refused(Refusal),
    /// The command has stopped, by this signal.
    Stopped(i32),
    Ended(Box<Receipt>),
    /// If the command has ended meanwhile, its last receipt comes in place of this.
    InterimReceipt(Box<Receipt>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub setup: Setup,
    /// Bound, but not listening, so that its peers learn this process's id.
    pub socket: Fd,
    /// For a [`Notice`].
    pub notice: Fd,
    pub started: End<Result<(), Refusal>, ()>,
    /// If it is a server's: a pipe that the server holds open for as long as it wants the sandbox.
    pub server: Option<Fd>,
}

/// Which limit has ended a sandbox, and whether a waiting caller learnt of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    pub limit: Control,
    pub was_told: bool,
}

#[derive(PartialEq)]
enum Stage {
    Unproven,
    Proven,
    Running(Id),
    /// It has hung up, and still wants the receipt.
    Killed(Id),
    Freezing,
}

struct Connection {
    end: End<Reply, Request>,
    stage: Stage,
}

struct Resident<'a> {
    sandbox: Sandbox,
    lock: &'a Fd,
    server: Option<&'a Fd>,
    connections: Vec<Connection>,
    detached: BTreeMap<Id, File>,
    is_stopped: bool,
    has_told_of_limit: bool,
}

/// Returns once the walls are down. The process must have one thread.
pub fn serve(order: Order) -> io::Result<()> {
    let Order {
        setup,
        socket,
        notice,
        started,
        server,
    } = order;
    let (_, lock) = setup.stored.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
    rustix::process::setsid()?;
    let mut sandbox = match Sandbox::create_or_refuse(&setup) {
        Ok(sandbox) => sandbox,
        Err(refusal) => return started.send(&Err(refusal)),
    };
    if server.is_some() {
        sandbox.rest_when_quiet();
    }
    // It must keep no folder from being unmounted.
    rustix::process::chdir("/")?;
    rustix::net::listen(&socket, BACKLOG)?;
    if let Err(error) = started.send(&Ok(())) {
        // The caller has died. The sandbox takes a while to end, and nobody must connect meanwhile.
        drop(socket);
        return Err(error);
    }
    drop(started);
    let mut resident = Resident {
        sandbox,
        lock,
        server: server.as_ref(),
        connections: Vec::new(),
        detached: BTreeMap::new(),
        is_stopped: false,
        has_told_of_limit: false,
    };
    let served = resident.serve(&socket.0);
    drop(socket);
    if let Some(limit) = resident.sandbox.passed_limit() {
        let was_told = resident.has_told_of_limit;
        let _ = serde_json::to_writer(File::from(notice.0), &Notice { limit, was_told });
    }
    let Resident {
        sandbox,
        mut connections,
        mut detached,
        ..
    } = resident;
    for (id, receipt) in sandbox.end() {
        deliver(&mut connections, &mut detached, id, receipt.into());
    }
    served
}

/// Returns whether a caller was waiting for it.
fn deliver(
    connections: &mut Vec<Connection>,
    detached: &mut BTreeMap<Id, File>,
    id: Id,
    receipt: Box<Receipt>,
) -> bool {
    if let Some(file) = detached.remove(&id) {
        let _ = serde_json::to_writer_pretty(io::BufWriter::new(file), &receipt);
        return false;
    }
    let is_its = |it: &mut Connection| [Stage::Running(id), Stage::Killed(id)].contains(&it.stage);
    let connection = connections.extract_if(.., is_its).next();
    connection.is_some_and(|it| it.end.send(&Reply::Ended(receipt)).is_ok())
}

impl Resident<'_> {
    fn serve(&mut self, socket: &OwnedFd) -> io::Result<()> {
        let mut is_listening = true;
        while !self.is_stopped {
            let open = self
                .connections
                .iter()
                .enumerate()
                .filter(|(_, it)| !matches!(it.stage, Stage::Killed(_)));
            let (places, mut watched): (Vec<_>, Vec<_>) =
                open.map(|(place, it)| (place, it.end.as_fd())).unzip();
            watched.extend(self.server.map(AsFd::as_fd));
            let has_room = self.connections.len() < MAX_CONNECTIONS;
            watched.extend((is_listening && has_room).then(|| socket.as_fd()));
            match self.sandbox.wait(&watched)? {
                Event::Readable(place) => match places.get(place) {
                    Some(&place) => {
                        let connection = self.connections.swap_remove(place);
                        let kept = self.hear(connection);
                        self.connections.extend(kept);
                        let is_frozen = self
                            .connections
                            .iter()
                            .any(|it| it.stage == Stage::Freezing);
                        self.sandbox.set_frozen(is_frozen);
                    }
                    None if self.server.is_some_and(files::is_readable) => break,
                    None => self.connections.extend(accept(socket)),
                },
                Event::Ended(id, receipt) => {
                    // A caller that hears of the limit must find the sandbox stopped, and start it again.
                    if is_listening && self.sandbox.passed_limit().is_some() {
                        is_listening = rustix::net::shutdown(socket, Shutdown::Read).is_err();
                    }
                    let is_told = deliver(&mut self.connections, &mut self.detached, id, receipt);
                    self.has_told_of_limit |= is_told && self.sandbox.passed_limit().is_some();
                }
                Event::Stopped(id, signal) => {
                    let caller = self
                        .connections
                        .iter()
                        .find(|it| it.stage == Stage::Running(id));
                    // A caller that has stopped reading must not hold the supervisor up.
                    let caller = caller.filter(|it| files::is_writable(&it.end));
                    let _ = caller.map(|it| it.end.send(&Reply::Stopped(signal)));
                }
                Event::Fetched(..) => {}
                Event::Over => break,
            }
        }
        Ok(())
    }

    fn is_proof(&self, file: &Fd) -> bool {
        let inode = |file| {
            rustix::fs::fstat(file)
                .ok()
                .map(|it| (it.st_dev, it.st_ino))
        };
        let is_writable = rustix::fs::fcntl_getfl(file).is_ok_and(|it| it.contains(OFlags::RDWR));
        is_writable && inode(file).is_some() && inode(file) == inode(self.lock)
    }

    /// Returns the connection, unless it is over.
    fn hear(&mut self, Connection { end, stage }: Connection) -> Option<Connection> {
        let stage = match (stage, end.receive().ok().flatten()) {
            (Stage::Unproven, Some(Request::Prove(file))) if self.is_proof(&file) => Stage::Proven,
            (Stage::Proven, Some(Request::OpenTerminal)) => {
                let master = Fd(self.sandbox.open_terminal().ok()?);
                end.send(&Reply::Terminal(master))
                    .ok()
                    .map(|()| Stage::Proven)?
            }
            (
                Stage::Proven,
                Some(Request::Spawn {
                    exec,
                    streams,
                    detached,
                }),
            ) => {
                let id = self.sandbox.spawn(*exec, streams, Observers::default());
                let Some(file) = detached else {
                    return Some(Connection {
                        end,
                        stage: Stage::Running(id),
                    });
                };
                self.detached.insert(id, file.0.into());
                end.send(&Reply::Done).ok().and(None)?
            }
            (Stage::Proven, Some(Request::Freeze)) => {
                self.sandbox.set_frozen(true);
                end.send(&Reply::Done).ok().map(|()| Stage::Freezing)?
            }
            (Stage::Proven, Some(Request::Allow(rules))) => {
                self.sandbox.allow(rules).then(|| end.send(&Reply::Done));
                return None;
            }
            (Stage::Proven, Some(Request::Stop)) => {
                self.is_stopped = true;
                Stage::Proven
            }
            (Stage::Running(id), Some(Request::Signal(number))) => {
                self.sandbox.signal(id, number);
                Stage::Running(id)
            }
            (Stage::Running(id), Some(Request::Wake)) => {
                let woken = self.sandbox.wake(id);
                let _ = end.send(&woken.map_or_else(Reply::Refused, |()| Reply::Done));
                Stage::Running(id)
            }
            (Stage::Running(id), Some(Request::InterimReceipt(failure))) => {
                let receipt = self.sandbox.interim_receipt(id, failure.as_deref());
                let _ = receipt.map(|it| end.send(&Reply::InterimReceipt(it.into())));
                Stage::Running(id)
            }
            (Stage::Running(id), _) => {
                self.sandbox.kill(id);
                Stage::Killed(id)
            }
            _ => return None,
        };
        Some(Connection { end, stage })
    }
}

fn accept(socket: &OwnedFd) -> Option<Connection> {
    let peer = rustix::net::accept_with(socket, SocketFlags::CLOEXEC).ok()?;
    let uid = rustix::net::sockopt::socket_peercred(&peer).ok()?.uid;
    (uid == rustix::process::geteuid()).then(|| Connection {
        end: peer.into(),
        stage: Stage::Unproven,
    })
}
