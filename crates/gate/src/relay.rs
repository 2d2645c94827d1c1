//! Moves a connection's bytes both ways.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::RecvFlags;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::ledger::{Counter, Tally};

const BUFFER_BYTES: usize = 256 << 10;
/// A command that has closed a connection for good is noticed after this long.
const KEEPALIVE: Duration = Duration::from_secs(75);

/// All connections share one buffer. Bytes leave a socket's queue only once the other socket has
/// taken them, so the gate never holds any, and a slow reader slows only its own writer.
pub struct Relay {
    buffer: RefCell<Vec<u8>>,
    senders: Rc<()>,
}

/// Held while the command's end of a connection may have bytes that are not passed on.
pub struct Sending(#[expect(dead_code, reason = "it is only counted")] Rc<()>);

impl Relay {
    pub fn new() -> Self {
        Self {
            buffer: RefCell::new(vec![0; BUFFER_BYTES]),
            senders: Rc::default(),
        }
    }

    pub fn sending(&self) -> Sending {
        Sending(self.senders.clone())
    }

    pub fn is_anyone_sending(&self) -> bool {
        Rc::strong_count(&self.senders) > 1
    }

    /// Nothing goes outward before `check` has passed. The server may speak meanwhile.
    pub async fn join(
        &self,
        (inner, outer): (&TcpStream, &TcpStream),
        tally: &Tally,
        sending: Sending,
        check: impl Future<Output = io::Result<()>>,
    ) {
        for stream in [inner, outer] {
            let _ = stream.set_nodelay(true);
        }
        let was_reset = Cell::new(false);
        let mut outward = pin!(async {
            let _sending = sending;
            check.await?;
            self.pump(inner, outer, &tally.sent, &was_reset).await
        });
        let mut inward = pin!(self.pump(outer, inner, &tally.received, &was_reset));
        let both = async {
            tokio::select! {
                ended = &mut inward => ended.map(|()| outward)?.await,
                ended = &mut outward => {
                    ended?;
                    SockRef::from(inner).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                    tokio::select! {
                        ended = inward => ended,
                        _ = inner.ready(Interest::ERROR) => Ok(()),
                    }
                }
            }
        };
        if both.await.is_err() {
            [inner, outer].into_iter().for_each(reset_on_close);
        }
    }

    /// Fails if `from` was reset.
    async fn pump(
        &self,
        from: &TcpStream,
        to: &TcpStream,
        count: &Counter,
        was_reset: &Cell<bool>,
    ) -> io::Result<()> {
        loop {
            from.readable().await?;
            to.writable().await?;
            match self.pass_some(from, to, was_reset) {
                Ok(0) => return Ok(()),
                Ok(length) => count.add(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Err(error) => return Err(error),
            }
            tokio::task::yield_now().await;
        }
    }

    /// Returns 0 when this direction has ended.
    fn pass_some(
        &self,
        from: &TcpStream,
        to: &TcpStream,
        was_reset: &Cell<bool>,
    ) -> io::Result<usize> {
        let mut buffer = self.buffer.borrow_mut();
        let peek = || Ok(rustix::net::recv(from, buffer.as_mut_slice(), RecvFlags::PEEK)?.0);
        let length = from.try_io(Interest::READABLE, peek)?;
        if length == 0 && was_reset.get() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        if length == 0 {
            let _ = SockRef::from(to).shutdown(Shutdown::Write);
            return Ok(0);
        }
        let taken = match to.try_write(buffer.get(..length).unwrap_or_default()) {
            // What `to` said before it went is still to be passed back. The kernel reports a reset
            // once, so the other direction will find only an end.
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                was_reset.set(error.kind() == ErrorKind::ConnectionReset);
                return Ok(0);
            }
            taken => taken?,
        };
        // On TCP this flag discards without copying.
        let discarded = buffer.get_mut(..taken).unwrap_or_default();
        Ok(rustix::net::recv(from, discarded, RecvFlags::TRUNC)?.0)
    }
}

/// So that the peer cannot take a broken connection for one that ended.
pub fn reset_on_close(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

pub async fn read_some(from: &TcpStream, into: &mut Vec<u8>) -> io::Result<usize> {
    let read = || {
        let mut piece = [0; 4096];
        let (length, _) = rustix::net::recv(from, &mut piece, RecvFlags::empty())?;
        into.extend(piece.iter().take(length));
        Ok(length)
    };
    from.async_io(Interest::READABLE, read).await
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let write = || SockRef::from(to).send_with_flags(bytes, nix::libc::MSG_NOSIGNAL);
        let taken = to.async_io(Interest::WRITABLE, write).await?;
        bytes = bytes.get(taken..).unwrap_or_default();
    }
    Ok(())
}
