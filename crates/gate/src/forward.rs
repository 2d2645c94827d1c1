//! Connections that arrive whole: on a host port inside, or on a published port outside.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::admission::Admission;
use crate::dial::LOOPBACK;
use crate::ledger::Tally;
use crate::link::Supply;
use crate::relay::reset_on_close;

/// Listens on the loopback of the calling process, over IPv6 too where there is any.
pub fn listen_on_loopback(port: u16) -> io::Result<Vec<Socket>> {
    let listen = |address: SocketAddr| {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        io::Result::Ok(socket)
    };
    match LOOPBACK.map(|address| listen((address, port).into())) {
        [Ok(v4), Err(error)] if error.kind() != io::ErrorKind::AddrInUse => Ok(vec![v4]),
        both => both.into_iter().collect(),
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, for now.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Takes a connection that the command has made, and believes to lead to `destination`.
/// Returns whether the rules allow it.
pub fn carry(admission: &Rc<Admission>, inner: TcpStream, destination: SocketAddr) -> bool {
    let Some(pass) = admission.admit(destination) else {
        reset_on_close(&inner);
        return false;
    };
    let sending = admission.relay.sending();
    tokio::task::spawn_local(async move {
        match pass.dial().await {
            Some(outer) => pass.carry(inner, outer, sending).await,
            None => reset_on_close(&inner),
        }
    });
    true
}

pub async fn serve_host_port(admission: Rc<Admission>, listener: TcpListener) {
    while let Ok(destination) = listener.local_addr() {
        carry(&admission, accept(&listener).await, destination);
    }
}

pub async fn serve_published(
    admission: Rc<Admission>,
    listener: TcpListener,
    port: u16,
    supply: Rc<Supply>,
) {
    loop {
        let outer = accept(&listener).await;
        let Some(slot) = admission.take_slot() else {
            reset_on_close(&outer);
            continue;
        };
        let (admission, supply) = (admission.clone(), supply.clone());
        tokio::task::spawn_local(async move {
            let Some(inner) = connect_inside(&supply, port).await else {
                return reset_on_close(&outer);
            };
            let (relay, uncounted) = (&admission.relay, Tally::default());
            (relay.join((&inner, &outer), &uncounted, relay.sending(), async {
                Ok(())
            }))
            .await;
            drop(slot);
        });
    }
}

/// A server that binds `localhost` may get either address.
async fn connect_inside(supply: &Supply, port: u16) -> Option<TcpStream> {
    for address in LOOPBACK {
        let socket = supply.socket_for(address).await.ok()?;
        let socket = TcpSocket::from_std_stream(socket.into());
        if let Ok(stream) = socket.connect((address, port).into()).await {
            return Some(stream);
        }
    }
    None
}
