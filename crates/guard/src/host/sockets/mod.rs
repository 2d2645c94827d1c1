//! Sockets, where there is no network namespace.
//!
//! The guard cannot take a socket from the command, since containers deny `pidfd_getfd`. So it
//! makes each one itself and keeps a copy until that listens or is connected. It binds and connects
//! its copy, to an address that it has read once. The command never holds a datagram socket.

mod accounts;
mod address;
mod call;
mod listeners;
mod local;
mod message;
mod resolver;
mod tcp;
mod udp;

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use syscalls::Sysno;

use crate::bind::{path_in, read_address};
use crate::caller::Caller;
use crate::descriptors::keepable;
pub use call::Context;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step, confirm as confirm_that};
use fumehood_sys::notify::{self, Answer};
use fumehood_sys::tree::Tree;
pub use listeners::has_listener;
use message::Message;
pub use resolver::NUMBERS as RESOLVER_NUMBERS;

/// The calls that come to the guard if their descriptor has one of the [`RESOLVER_NUMBERS`].
pub fn calls_on_datagrams() -> impl Iterator<Item = Sysno> {
    let others = [Sysno::getpeername, Sysno::getsockopt, Sysno::setsockopt];
    (message::SENDING.into_iter().chain(message::RECEIVING)).chain(others)
}

/// How many sockets may be made before the guard looks for those that the command has closed.
const SWEEP_INTERVAL: usize = 128;

/// By inode.
pub struct Sockets {
    unconnected: HashMap<u64, (AddressFamily, OwnedFd)>,
    /// Each with the address that it takes for its server's.
    resolvers: HashMap<u64, SocketAddr>,
    made_since_sweep: usize,
    local: local::Names,
    tcp: tcp::Ports,
    udp: udp::Switch,
    accounts: accounts::Accounts,
    link: Option<OwnedFd>,
}

impl Sockets {
    pub fn new(plan: &Plan, link: Option<OwnedFd>) -> Self {
        Self {
            unconnected: HashMap::new(),
            resolvers: HashMap::new(),
            made_since_sweep: 0,
            local: local::Names::new(&plan.view),
            tcp: tcp::Ports::new(&plan.network),
            udp: udp::Switch::default(),
            accounts: accounts::Accounts::new(plan),
            link,
        }
    }

    /// Readable when [`Self::attend`] has something to do.
    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.accounts.watched()
    }

    pub fn attend(&mut self) {
        self.accounts.serve();
    }

    /// `None` for a call that is not about sockets.
    pub fn handle(&mut self, context: &Context<'_>, call: Sysno) -> Option<Result<Option<Answer>>> {
        let [first, second, _, fourth, ..] = context.call.arguments;
        let inode = || inode_of(context.caller, first as i32);
        Some(match call {
            Sysno::socket => self.make(context, first as u16, second as u32).map(Some),
            Sysno::socketpair => {
                make_pair(context, second as u32, fourth).map(|()| Some(Answer::Done))
            }
            Sysno::bind | Sysno::connect | Sysno::listen => {
                inode().and_then(|inode| self.attach(context, call, inode))
            }
            _ if call == Sysno::getsockname || calls_on_datagrams().any(|it| it == call) => inode()
                .map_or(Ok(Some(Answer::Continue)), |inode| {
                    self.exchange(context, call, inode)
                }),
            _ => return None,
        })
    }

    fn exchange(
        &mut self,
        context: &Context<'_>,
        call: Sysno,
        inode: u64,
    ) -> Result<Option<Answer>> {
        let (caller, [_, second, third, ..]) = (context.caller, context.call.arguments);
        if self.udp.has(inode) {
            if message::RECEIVING.contains(&call) {
                return self
                    .udp
                    .receive(caller, inode, &Message::read(caller, call)?);
            }
            if !message::SENDING.contains(&call) {
                return self.udp.describe(caller, inode, call).map(Some);
            }
            let message = Message::read(caller, call)?;
            match message.destination()? {
                Some(server) if self.becomes_a_resolver(inode, server) => {}
                Some(host) if !address::is_local(host.ip()) => {
                    return Err(resolver::refuse_datagram(context, host));
                }
                destination => return self.udp.send(inode, &message, destination).map(Some),
            }
        }
        // Init's probe must see where its socket really is.
        let asked = (self.tcp.address_asked_for(inode))
            .filter(|_| call == Sysno::getsockname && !context.judge.is_probe);
        match (asked, self.resolvers.get_mut(&inode)) {
            (_, Some(server)) => resolver::disguise(context, call, server),
            (Some(asked), _) => address::answer_with(caller, asked, second, third),
            _ => Ok(Answer::Continue),
        }
        .map(Some)
    }

    fn becomes_a_resolver(&mut self, inode: u64, server: SocketAddr) -> bool {
        let is_for_dns = server.port() == resolver::DNS_PORT && !self.udp.serves(server);
        if let Some(socket) = is_for_dns.then(|| self.udp.take(inode)).flatten() {
            resolver::make(socket.far, server.is_ipv6(), self.link.as_ref());
            self.resolvers.insert(inode, server);
        }
        is_for_dns
    }

    /// One at a number that the filter cannot tell is good only for DNS.
    fn make_for_datagrams(
        &mut self,
        context: &Context<'_>,
        is_v6: bool,
        flags: SocketFlags,
    ) -> Result<Answer> {
        let pair = || {
            let flags = flags | SocketFlags::CLOEXEC;
            let (near, far) =
                rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
            Ok((near, keepable(far)?))
        };
        let (near, far) = pair().or_else(|_: Errno| {
            self.sweep(context.tree);
            pair()
        })?;
        let (inode, close_on_exec) = (
            rustix::fs::fstat(&near)?.st_ino,
            flags.contains(SocketFlags::CLOEXEC),
        );
        let Some(number) = resolver::hand_over(context, &near, close_on_exec) else {
            self.resolvers
                .insert(inode, resolver::make(far, is_v6, self.link.as_ref()));
            return Ok(Answer::Descriptor {
                file: near,
                close_on_exec,
            });
        };
        self.udp.add(inode, near, far, is_v6);
        Ok(Answer::Number(number))
    }

    /// The filter has vetted the family, the type and the protocol, which is always the default.
    fn make(&mut self, context: &Context<'_>, family: u16, kind_and_flags: u32) -> Result<Answer> {
        self.made_since_sweep += 1;
        if self.made_since_sweep >= SWEEP_INTERVAL {
            self.sweep(context.tree);
        }
        let (family, (kind, flags)) = (AddressFamily::from_raw(family), split(kind_and_flags));
        let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
        let kind = match (family, kind) {
            (AddressFamily::INET | AddressFamily::INET6, SocketType::DGRAM) => {
                return self.make_for_datagrams(context, family == AddressFamily::INET6, flags);
            }
            // This kind keeps messages apart too, and ignores an address given with one.
            (AddressFamily::UNIX, SocketType::DGRAM | SocketType::RAW) => SocketType::SEQPACKET,
            (_, kind) => kind,
        };
        let file = rustix::net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None)?;
        let copy = keepable(rustix::io::fcntl_dupfd_cloexec(&file, 0)?).or_else(|_| {
            self.sweep(context.tree);
            keepable(rustix::io::fcntl_dupfd_cloexec(&file, 0)?)
        })?;
        self.unconnected
            .insert(rustix::fs::fstat(&file)?.st_ino, (family, copy));
        Ok(Answer::Descriptor {
            file,
            close_on_exec,
        })
    }

    fn attach(&mut self, context: &Context<'_>, call: Sysno, inode: u64) -> Result<Option<Answer>> {
        let [_, second, length, ..] = context.call.arguments;
        let address = if call == Sysno::listen {
            Vec::new()
        } else {
            read_address(context.caller, second, length)?
        };
        if let (Sysno::connect, true, Ok(server)) =
            (call, self.udp.has(inode), address::parse(&address))
        {
            self.becomes_a_resolver(inode, server);
        }
        if let Some(server) = self.resolvers.get_mut(&inode) {
            return resolver::attach(context, call, &address, server).map(|()| Some(Answer::Done));
        }
        let attached = match self.attach_copy(context, call, inode, &address) {
            // The guard's copy of a socket that the command has closed may be what holds it.
            Err(Errno::ADDRINUSE) => {
                self.sweep(context.tree);
                self.attach_copy(context, call, inode, &address)
            }
            attached => attached,
        };
        // From here on the command's `close` must be the last.
        if call != Sysno::bind && matches!(attached, Ok(Some(_)) | Err(Errno::INPROGRESS)) {
            self.unconnected.remove(&inode);
        }
        attached
    }

    fn attach_copy(
        &mut self,
        context: &Context<'_>,
        call: Sysno,
        inode: u64,
        address: &[u8],
    ) -> Result<Option<Answer>> {
        let done = |()| Some(Answer::Done);
        if self.udp.has(inode) {
            return match call {
                Sysno::bind => self.udp.bind(inode, address::parse(address)?),
                Sysno::connect => self.udp.connect(inode, address::parse(address).ok()),
                _ => Err(Errno::OPNOTSUPP),
            }
            .map(done);
        }
        let Some((family, socket)) = self.unconnected.get(&inode) else {
            return match call {
                Sysno::listen => Ok(Some(Answer::Done)),
                Sysno::connect => Err(Errno::ISCONN),
                _ => Err(Errno::INVAL),
            };
        };
        let backlog = context
            .call
            .arguments
            .get(1)
            .map_or(0, |backlog| *backlog as i32);
        match (*family, call) {
            (AddressFamily::NETLINK, Sysno::bind) => notify::bind_raw(socket, address).map(done),
            (AddressFamily::NETLINK, _) => Err(Errno::OPNOTSUPP),
            (AddressFamily::UNIX, Sysno::bind) => {
                self.local.bind(context, socket, address).map(done)
            }
            (AddressFamily::UNIX, Sysno::listen) => rustix::net::listen(socket, backlog).map(done),
            (AddressFamily::UNIX, _) => match self.local.connect(context, socket, address) {
                Err(_) if path_in(address) == Some(accounts::SOCKET) => {
                    self.accounts.connect(context, socket).map(done)
                }
                connected => connected,
            },
            (_, Sysno::bind) => {
                let asked = address::parse(address)?;
                let bound = self.tcp.bind(socket, inode, asked);
                bound
                    .inspect_err(|errno| self.tcp.explain(context.judge, asked.port(), *errno))
                    .map(done)
            }
            (_, Sysno::listen) => self.tcp.listen(socket, inode, backlog).map(done),
            _ => self.tcp.connect(
                context.judge,
                self.link.as_ref(),
                socket,
                inode,
                address::parse(address)?,
            ),
        }
    }

    fn sweep(&mut self, tree: &Tree) {
        let held: HashSet<u64> = tree
            .descendants()
            .flat_map(|pid| tree.open_files(pid))
            .map(|(_, stat)| stat.st_ino)
            .collect();
        self.unconnected.retain(|inode, _| held.contains(inode));
        self.resolvers.retain(|inode, _| held.contains(inode));
        self.tcp.keep_only(&held);
        self.udp.keep_only(&held);
        self.made_since_sweep = 0;
    }
}

fn split(kind_and_flags: u32) -> (SocketType, SocketFlags) {
    (
        SocketType::from_raw(kind_and_flags & 0xf),
        SocketFlags::from_bits_retain(kind_and_flags & !0xf),
    )
}

fn inode_of(caller: &Caller<'_>, descriptor: i32) -> Result<u64> {
    let stat = rustix::fs::fstat(caller.file(descriptor.max(-1))?)?;
    (FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
        .then_some(stat.st_ino)
        .ok_or(Errno::NOTSOCK)
}

fn make_pair(context: &Context<'_>, kind_and_flags: u32, results: u64) -> Result<()> {
    let (_, flags) = split(kind_and_flags);
    let (first, second) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    let add = |end: OwnedFd| {
        context.listener.add(
            context.call,
            end.as_fd(),
            None,
            flags.contains(SocketFlags::CLOEXEC),
        )
    };
    context.caller.write(
        results,
        &[add(first)?.to_ne_bytes(), add(second)?.to_ne_bytes()].concat(),
    )
}

/// For a thread under the command's filter. It dials nothing: the kernel itself refuses port 0.
pub fn confirm() -> std::result::Result<ControlReport, Refusal> {
    let control = Control::Network;
    let udp = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
        .step(control, "ask for a UDP socket")?;
    let tcp = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)
        .step(control, "ask for a TCP socket")?;
    rustix::net::bind(&tcp, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)))
        .step(control, "bind a socket")?;
    judge(&udp, &tcp)
}

/// Both were asked for under the command's filter, and the second was bound to every address.
pub fn judge(udp: &OwnedFd, tcp: &OwnedFd) -> std::result::Result<ControlReport, Refusal> {
    let control = Control::Network;
    let is_stand_in = rustix::net::sockopt::socket_domain(udp) == Ok(AddressFamily::UNIX);
    confirm_that(control, is_stand_in, "a real UDP socket can be made")?;
    let is_on_loopback = tcp::local_address(tcp).is_ok_and(|bound| bound.ip().is_loopback());
    confirm_that(
        control,
        is_on_loopback,
        "a socket can be bound beyond loopback",
    )?;
    Ok(ControlReport::new(
        State::Enforced,
        "a guard that makes, binds and connects every socket, at a loopback address of the run's own",
        "a UDP socket came back as a stand-in, and a bind to every address read back as loopback",
    ))
}
