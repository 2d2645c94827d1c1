//! The interfaces of the current network namespace.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::checked;

const BLANK_REQUEST: libc::ifreq = libc::ifreq {
    ifr_name: [0; libc::IFNAMSIZ],
    ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: 0 },
};

pub fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut request = BLANK_REQUEST;
    for (slot, byte) in request.ifr_name.iter_mut().zip(b"lo") {
        *slot = *byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which lives on this frame past the call.
    checked(unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    })
    .map(drop)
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
