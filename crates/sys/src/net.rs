//! The interfaces and routes of the current network namespace, and the resolver.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::ioctl::Setter;

use crate::checked;

/// The same in every network namespace.
pub const LOOPBACK_INDEX: u32 = 1;

const BLANK_REQUEST: libc::ifreq = libc::ifreq {
    ifr_name: [0; libc::IFNAMSIZ],
    ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: 0 },
};

pub fn raise_loopback(socket: BorrowedFd<'_>) -> rustix::io::Result<()> {
    let mut request = BLANK_REQUEST;
    for (slot, byte) in request.ifr_name.iter_mut().zip(b"lo") {
        *slot = *byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which the setter holds past the call.
    unsafe {
        rustix::ioctl::ioctl(
            socket,
            Setter::<{ libc::SIOCSIFFLAGS as _ }, _>::new(request),
        )
    }
}

/// How many IPv4 addresses all interfaces have together.
pub fn address_count(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut request = libc::ifconf {
        ifc_len: 0,
        ifc_ifcu: libc::__c_anonymous_ifc_ifcu {
            ifcu_req: std::ptr::null_mut(),
        },
    };
    // SAFETY: given a null buffer, SIOCGIFCONF writes only `ifc_len`, in the `ifconf` on this frame.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFCONF as _, &raw mut request) })?;
    Ok(request.ifc_len.unsigned_abs() as usize / size_of::<libc::ifreq>())
}

/// Routes every IPv6 address to loopback as an anycast one, for which the kernel resets no SYN.
/// Netlink cannot say that: it would make the route a rejecting one.
pub fn add_anycast_default_route(socket: BorrowedFd<'_>) -> io::Result<()> {
    const RTF_ANYCAST: u32 = 0x0010_0000;
    /// `in6_rtmsg`, whose fields the libc crate keeps private.
    #[repr(C)]
    #[derive(Default)]
    struct Route {
        destination_source_and_gateway: [u32; 12],
        kind: u32,
        prefix_lengths: [u16; 2],
        metric: u32,
        info: libc::c_ulong,
        flags: u32,
        interface: u32,
    }
    const { assert!(size_of::<Route>() == size_of::<libc::in6_rtmsg>()) };
    let route = Route {
        kind: libc::RTN_ANYCAST.into(),
        flags: RTF_ANYCAST | u32::from(libc::RTF_UP),
        interface: LOOPBACK_INDEX,
        ..Route::default()
    };
    // SAFETY: SIOCADDRT reads one `in6_rtmsg` from an IPv6 socket's caller. It is on this frame,
    // and holds no pointer.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT as _, &raw const route) })
        .map(drop)
}

/// Keeps `getaddrinfo` to /etc/hosts and DNS. A static program that loads the host's other
/// name-service plugins loads a second C library with them, and crashes if the two differ.
pub fn resolve_without_plugins() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both are terminated strings that last for good. It is called before the only
        // threads that look names up are started.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
