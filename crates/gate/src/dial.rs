//! Connecting to the first of several addresses that answers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// How long an address has before the next is tried too, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_AT_ONCE: usize = 4;
/// A connection has one descriptor set aside for dialling. These come from the supervisor's spare ones.
static EXTRA_ATTEMPTS: Semaphore = Semaphore::const_new(128);

pub async fn any_of(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut ahead = alternating(addresses).into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        let extra = (!attempts.is_empty())
            .then(|| EXTRA_ATTEMPTS.try_acquire())
            .transpose();
        if attempts.len() < MAX_AT_ONCE
            && let Ok(extra) = extra
            && let Some(address) = ahead.next()
        {
            attempts
                .spawn_local(async move { (TcpStream::connect((address, port)).await, extra).0 });
        }
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = tokio::time::sleep(HEAD_START), if ahead.len() > 0 => {}
        }
    }
}

/// Takes the two IP versions in turn, since one of them may be broken as a whole.
fn alternating(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let (mut v4, mut v6) = (0.., 0..);
    let mut ranked = Vec::from_iter(addresses.iter().map(|address| {
        let ranks = if address.is_ipv4() { &mut v4 } else { &mut v6 };
        (ranks.next(), *address)
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}
