//! The gate's foothold where there is no network namespace. The sandbox's guard makes each socket,
//! and sends the gate the far end.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use socket2::Socket;
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixDatagram};

use crate::admission::Admission;
use crate::link::{receive_with, send_with};
use crate::{forward, stub};

const RESOLVER: &str = "resolver";

fn wait_for(link: BorrowedFd<'_>, event: PollFlags) -> io::Result<()> {
    Ok(
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(&link, event)], None))
            .map(drop)?,
    )
}

fn send(link: BorrowedFd<'_>, about: &str, socket: OwnedFd) -> io::Result<()> {
    wait_for(link, PollFlags::OUT)?;
    send_with(link, about.as_bytes(), &[socket.into()])
}

/// Has the gate answer the DNS queries that arrive on `socket`.
pub fn resolver(link: BorrowedFd<'_>, socket: OwnedFd) -> io::Result<()> {
    send(link, RESOLVER, socket)
}

/// Has the gate join `socket` to `destination`. Returns whether the rules allow that. If the server
/// then cannot be reached, the connection is reset.
pub fn connection(
    link: BorrowedFd<'_>,
    socket: OwnedFd,
    destination: SocketAddr,
) -> io::Result<bool> {
    send(link, &destination.to_string(), socket)?;
    wait_for(link, PollFlags::IN)?;
    let mut is_admitted = [0];
    rustix::io::read(link, &mut is_admitted)?;
    Ok(is_admitted == [1])
}

pub(crate) async fn serve(admission: Rc<Admission>, link: UnixDatagram) {
    while let Ok((about, mut sockets)) = link
        .async_io(Interest::READABLE, || receive_with(link.as_fd()))
        .await
    {
        let socket = sockets
            .pop()
            .filter(|socket| socket.set_nonblocking(true).is_ok());
        match String::from_utf8_lossy(&about).as_ref() {
            "" => return,
            RESOLVER => take_resolver(&admission, socket),
            destination => {
                let inner = socket.and_then(|socket| TcpStream::from_std(socket.into()).ok());
                let is_admitted =
                    inner
                        .zip(destination.parse().ok())
                        .is_some_and(|(inner, destination)| {
                            forward::carry(&admission, inner, destination)
                        });
                let _ = rustix::net::send(&link, &[is_admitted.into()], SendFlags::NOSIGNAL);
            }
        }
    }
}

fn take_resolver(admission: &Rc<Admission>, socket: Option<Socket>) {
    let socket =
        socket.and_then(|socket| UnixDatagram::from_std(OwnedFd::from(socket).into()).ok());
    if let Some((socket, slot)) = socket.zip(admission.take_slot()) {
        let admission = admission.clone();
        tokio::task::spawn_local(async move {
            stub::serve_one_client(&admission, &socket).await;
            drop(slot);
        });
    }
}
