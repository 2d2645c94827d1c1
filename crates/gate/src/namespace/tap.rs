//! A raw socket that sees the packets with which the sandbox starts something, and can refuse them.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{Icmpv4Type, Ipv4HeaderSlice, PacketBuilder, TcpHeaderSlice, UdpHeaderSlice};
use nix::libc::{
    self, BPF_ABS, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    BPF_W,
};
use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, SockaddrIn6, sockopt};
use socket2::{Domain, Protocol, SockFilter, SockRef, Socket};
use tokio::io::Interest;
use tokio::net::UdpSocket;

/// Room for a burst, as far as the host's `rmem_max` grants it. A SYN that does not fit is resent.
pub const QUEUE_BYTES: usize = 4 << 20;
/// The longest IPv4 and TCP headers.
const HEADER_BYTES: usize = 120;
const HOPS: u8 = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Syn {
        sequence: u32,
    },
    /// The kernel's answer to a SYN for a port at which nothing listens.
    Refusal,
    /// With what an ICMP error must quote of it.
    Datagram {
        headers: Vec<u8>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Packet {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub kind: Kind,
}

pub struct Tap {
    /// It is raw, but the runtime watches one datagram socket like another.
    socket: UdpSocket,
    is_v6: bool,
    is_tcp: bool,
}

impl Tap {
    pub fn new(socket: OwnedFd, sees_loopback: bool) -> io::Result<Self> {
        let socket = Socket::from(socket);
        let is_v6 = socket.domain()? == Domain::IPV6;
        let is_tcp = socket.protocol()? == Some(Protocol::TCP);
        socket.set_recv_buffer_size(QUEUE_BYTES)?;
        socket.attach_filter(&filter(is_v6, is_tcp, sees_loopback && is_tcp))?;
        // Transparency is of no use here. It shows now that the gate has the right to it.
        if is_v6 {
            socket.set_ip_transparent_v6(true)?;
            socket.set_header_included_v6(true)?;
            socket::setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
        } else {
            socket.set_ip_transparent_v4(true)?;
            socket.set_header_included_v4(true)?;
        }
        Ok(Self {
            socket: UdpSocket::from_std(socket.into())?,
            is_v6,
            is_tcp,
        })
    }

    /// Waits for packets, and takes all that there are, so that a burst does not overflow the queue.
    pub async fn packets(&self) -> io::Result<Vec<Packet>> {
        self.socket.readable().await?;
        let receive = |_| {
            self.socket
                .try_io(Interest::READABLE, || self.receive())
                .ok()
        };
        Ok((0..1024).map_while(receive).flatten().collect())
    }

    fn receive(&self) -> io::Result<Option<Packet>> {
        let mut bytes = [0; HEADER_BYTES];
        let mut control = nix::cmsg_space!(libc::in6_pktinfo);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        let message =
            socket::recvmsg::<SockaddrIn6>(socket, &mut parts, Some(&mut control), flags)?;
        let (length, sender, about) = (message.bytes, message.address, message.cmsgs()?.next());
        let bytes = bytes.get(..length).unwrap_or(&bytes);
        // Only IPv4 delivers its own header.
        Ok(match (sender, about) {
            (Some(sender), Some(ControlMessageOwned::Ipv6PacketInfo(to))) if self.is_v6 => parse(
                self.is_tcp,
                (sender.ip().into(), to.ipi6_addr.s6_addr.into()),
                bytes,
                0,
            ),
            _ if self.is_v6 => None,
            _ => Ipv4HeaderSlice::from_slice(bytes).ok().and_then(|header| {
                let ends = (header.source().into(), header.destination().into());
                parse(self.is_tcp, ends, bytes, header.slice().len())
            }),
        })
    }

    /// Answers as a host would at which nothing listens.
    pub fn refuse(&self, packet: &Packet) {
        let (client, dialled) = (packet.source, packet.destination);
        let builder = match (dialled.ip(), client.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                PacketBuilder::ipv4(from.octets(), to.octets(), HOPS)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                PacketBuilder::ipv6(from.octets(), to.octets(), HOPS)
            }
            _ => return,
        };
        let mut reply = Vec::new();
        let built = match &packet.kind {
            Kind::Syn { sequence } => (builder.tcp(dialled.port(), client.port(), 0, 0).rst())
                .ack(sequence.wrapping_add(1))
                .write_to_vec(&mut reply, &[]),
            Kind::Datagram { headers } if !self.is_v6 => builder
                .icmpv4(Icmpv4Type::DestinationUnreachable(
                    DestUnreachableHeader::Port,
                ))
                .write_to_vec(&mut reply, headers),
            // Over IPv6 the kernel refuses a datagram itself.
            _ => return,
        };
        if built.is_ok() {
            let _ = SockRef::from(&self.socket)
                .send_to(&reply, &SocketAddr::new(client.ip(), 0).into());
        }
    }
}

pub fn parse(
    is_tcp: bool,
    (from, to): (IpAddr, IpAddr),
    bytes: &[u8],
    start: usize,
) -> Option<Packet> {
    let (ports, kind) = if is_tcp {
        let tcp = TcpHeaderSlice::from_slice(bytes.get(start..)?).ok()?;
        let kind = match (tcp.syn(), tcp.rst(), tcp.ack(), tcp.sequence_number()) {
            (true, false, false, sequence) => Kind::Syn { sequence },
            (false, true, true, 0) => Kind::Refusal,
            _ => return None,
        };
        ((tcp.source_port(), tcp.destination_port()), kind)
    } else {
        let udp = UdpHeaderSlice::from_slice(bytes.get(start..)?).ok()?;
        let headers = bytes.get(..start + udp.slice().len())?.to_vec();
        (
            (udp.source_port(), udp.destination_port()),
            Kind::Datagram { headers },
        )
    };
    Some(Packet {
        source: (from, ports.0).into(),
        destination: (to, ports.1).into(),
        kind,
    })
}

/// Spares the gate a copy of every packet. Nothing is allowed or refused by it.
fn filter(is_v6: bool, is_tcp: bool, sees_loopback: bool) -> Vec<SockFilter> {
    const SYN: u32 = 0x02;
    const RST: u32 = 0x04;
    let step =
        |code: u32, jumps: (u8, u8), value| SockFilter::new(code as u16, jumps.0, jumps.1, value);
    let load = |width, offset: i32| step(BPF_LD | BPF_ABS | width, (0, 0), offset.cast_unsigned());
    let keep = |length| step(BPF_RET, (0, 0), length);
    let drop_if_equal = |value| [step(BPF_JMP | BPF_JEQ, (0, 1), value), keep(0)];
    let mut program = Vec::new();
    if is_tcp {
        // The flags are 13 bytes past the IP header, whose length stays 0 where it is left off.
        program.extend((!is_v6).then(|| step(BPF_LDX | BPF_MSH | BPF_B, (0, 0), 0)));
        program.push(step(BPF_LD | BPF_IND | BPF_B, (0, 0), 13));
        let flags = if sees_loopback { SYN | RST } else { SYN };
        program.extend([step(BPF_JMP | BPF_JSET, (1, 0), flags), keep(0)]);
    }
    if !sees_loopback {
        // By the start of the destination address.
        let (start, loopback) = if is_v6 {
            (load(BPF_W, libc::SKF_NET_OFF + 24), 0)
        } else {
            (load(BPF_B, 16), 127)
        };
        program.push(start);
        program.extend(drop_if_equal(loopback));
    }
    program.push(keep(HEADER_BYTES as u32));
    program
}
