//! Routes every address to the loopback interface, where the gate sees what is sent to it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_gate::{OWN_V4, OWN_V6, namespace};
use fumehood_policy::{Control, Network};
use rustix::net::{AddressFamily, SocketType};

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_sys::net::{self, LOOPBACK_INDEX};

/// Call it only in a network namespace that is confirmed to be the sandbox's own.
pub fn lead_to_gate(link: BorrowedFd<'_>, network: &Network) -> Result<(), Refusal> {
    let control = Control::Network;
    let mut has_v6 = false;
    if network.has_hosts() {
        let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)
            .step(control, "open a netlink socket")?;
        (add_address(&kernel, OWN_V4.into()).and_then(|()| add_v4_route(&kernel)))
            .step(control, "route IPv4 to the gate")?;
        // On a kernel with IPv6 off, names get only IPv4 stand-ins.
        has_v6 = (add_address(&kernel, OWN_V6.into()).and_then(|()| add_v6_route())).is_ok();
    }
    namespace::furnish(link, network, has_v6).step(control, "open the gate's sockets")
}

fn add_address(kernel: &OwnedFd, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    // An `ifaddrmsg`.
    let prefix = octets.len() as u8 * 8;
    let start = [
        family as u8,
        prefix,
        libc::IFA_F_NODAD as u8,
        libc::RT_SCOPE_UNIVERSE,
    ];
    let header = [start, LOOPBACK_INDEX.to_ne_bytes()].concat();
    request(
        kernel,
        libc::RTM_NEWADDR,
        &header,
        &[(libc::IFA_LOCAL, &octets)],
    )
}

/// A unicast route. Under a local one, the kernel would reset each SYN before the gate could answer.
fn add_v4_route(kernel: &OwnedFd) -> io::Result<()> {
    // An `rtmsg`.
    let kind = [
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
    ];
    let header = [[libc::AF_INET as u8, 0, 0, 0], kind, [0; 4]].concat();
    let (interface, source) = (LOOPBACK_INDEX.to_ne_bytes(), OWN_V4.octets());
    let attributes: [(u16, &[u8]); 2] = [(libc::RTA_OIF, &interface), (libc::RTA_PREFSRC, &source)];
    request(kernel, libc::RTM_NEWROUTE, &header, &attributes)
}

fn add_v6_route() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET6, SocketType::DGRAM, None)?;
    net::add_anycast_default_route(socket.as_fd())
}

/// Each part must be a multiple of four bytes long.
fn request(
    kernel: &OwnedFd,
    kind: u16,
    header: &[u8],
    attributes: &[(u16, &[u8])],
) -> io::Result<()> {
    const ENVELOPE_BYTES: usize = size_of::<libc::nlmsghdr>();
    let mut body = header.to_vec();
    for (name, value) in attributes {
        body.extend(
            [value.len() as u16 + 4, *name]
                .map(u16::to_ne_bytes)
                .as_flattened(),
        );
        body.extend(*value);
    }
    let length = ((ENVELOPE_BYTES + body.len()) as u32).to_ne_bytes();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let kind_and_flags = [kind, flags].map(u16::to_ne_bytes);
    rustix::io::write(
        kernel,
        &[&length, kind_and_flags.as_flattened(), &[0; 8], &body].concat(),
    )?;

    // The answer starts with an error number, negated.
    let mut answer = [0; ENVELOPE_BYTES + 4];
    rustix::io::read(kernel, &mut answer)?;
    match answer.last_chunk().copied().map_or(0, i32::from_ne_bytes) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(negated.saturating_neg())),
    }
}
