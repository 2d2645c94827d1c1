//! The TCP listeners of the whole host.

use std::io::{BufRead, BufReader, ErrorKind};
use std::net::IpAddr;

use rustix::io::{Errno, Result};

const LISTENING: &str = "0A";

/// The address and the inode of each one on `port`.
pub fn on(port: u16) -> Result<Vec<(IpAddr, u64)>> {
    let (wanted, mut found) = (format!(":{port:04X}"), Vec::new());
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let file = match std::fs::File::open(table) {
            Err(error) if error.kind() == ErrorKind::NotFound && table.ends_with('6') => continue,
            opened => opened.map_err(|_| Errno::IO)?,
        };
        // Listeners come first, and a busy host has a great many connections after them.
        for line in BufReader::new(file).lines().skip(1) {
            let line = line.map_err(|_| Errno::IO)?;
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] =
                Vec::from_iter(line.split_whitespace())[..]
            else {
                break;
            };
            if let Some(address) = local.strip_suffix(&wanted) {
                found.push(parse(address).zip(inode.parse().ok()).ok_or(Errno::IO)?);
            }
        }
    }
    Ok(found)
}

/// Whether a server of this network namespace can be reached at a port of loopback.
pub fn has_listener(port: u16) -> bool {
    on(port).is_ok_and(|all| {
        all.iter()
            .any(|(address, _)| address.is_loopback() || address.is_unspecified())
    })
}

/// The kernel prints each four bytes as a number in the processor's order.
fn parse(digits: &str) -> Option<IpAddr> {
    let mut bytes = u128::from_str_radix(digits, 16).ok()?.to_be_bytes();
    for word in bytes.as_chunks_mut().0 {
        *word = u32::from_be_bytes(*word).to_ne_bytes();
    }
    Some(match digits.len() {
        8 => IpAddr::from(*bytes.last_chunk::<4>()?),
        _ => IpAddr::from(bytes).to_canonical(),
    })
}
