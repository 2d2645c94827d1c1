//! The gate's main loop, and what it says to the supervisor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fumehood_policy::{Denial, HostRule, Network, Published, Remedy, Traffic};
use fumehood_sys::channel::End;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tokio::io::Interest;
use tokio::net::{TcpListener, UdpSocket, UnixDatagram};
use tokio::runtime::Runtime;
use tokio::task::{LocalSet, spawn_local};

use crate::admission::Admission;
use crate::http::Interception;
use crate::inside::Inside;
use crate::link::Supply;
use crate::namespace::{Tap, intercept};
use crate::proxy::Proxy;
use crate::{forward, handover, stub};

const MAX_CONNECTIONS: u64 = 4096;
/// Descriptors that connections must leave for listeners, and lookups.
const SPARE_DESCRIPTORS: u64 = 512;
const MAX_LOOKUPS_AT_ONCE: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGate {
    /// Asks for the traffic so far. What is still being sent gets up to `grace` to be passed on.
    Report { grace: Duration },
    /// It holds for all that comes after the next report.
    Allow(Vec<HostRule>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromGate {
    /// A denial leaves its remedy out when it is written.
    Denied(Denial, Option<Remedy>),
    Traffic(Vec<Traffic>),
}

/// Why the gate could not start.
#[derive(Debug)]
pub enum StartError {
    /// What is wrong with `HTTPS_PROXY`, without its value.
    Proxy(&'static str),
    Publish(u16, io::Error),
    Other(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Other(error)
    }
}

pub struct Gate {
    network: Network,
    may_widen: bool,
    interception: Option<Interception>,
    proxy: Option<Proxy>,
    max_connections: usize,
    /// Each with its port inside.
    published: Vec<(Socket, u16)>,
    runtime: Runtime,
}

impl Gate {
    /// Does all that needs the host's environment or a privilege, and reads nothing from the sandbox.
    pub fn new(
        network: &Network,
        interception: Option<Interception>,
        publishes: bool,
    ) -> Result<Self, StartError> {
        let (proxy, may_widen) = match network.has_hosts().then(Proxy::from_environment) {
            // Nothing needs the proxy yet.
            Some(Err(_)) if !network.names_hosts() => (None, false),
            proxy => (
                proxy.transpose().map_err(StartError::Proxy)?.flatten(),
                network.may_widen,
            ),
        };
        let mut published = Vec::new();
        for Published { host, inside } in network.publish.iter().filter(|_| publishes) {
            let sockets = forward::listen_on_loopback(host.get());
            let sockets = sockets.map_err(|error| StartError::Publish(host.get(), error))?;
            published.extend(sockets.into_iter().map(|socket| (socket, inside.get())));
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS_AT_ONCE);
        Ok(Self {
            network: network.clone(),
            may_widen,
            interception,
            proxy,
            max_connections: make_room(),
            published,
            runtime: builder.build()?,
        })
    }

    /// The host and port of the proxy that it uses.
    pub fn proxy(&self) -> Option<String> {
        (self.proxy.as_ref()).map(|proxy| proxy.host.with_port(proxy.port))
    }

    /// Calls `on_ready` once it watches every socket. Returns when the supervisor hangs up.
    pub fn serve(
        self,
        inside: Inside,
        supervisor: End<FromGate, ToGate>,
        on_ready: impl FnOnce(),
    ) -> io::Result<()> {
        let supervisor = Rc::new(supervisor);
        let reporter = supervisor.clone();
        let report = Box::new(move |mut denial: Denial| {
            let remedy = denial.remedy.take();
            let _ = send(&reporter, &FromGate::Denied(denial, remedy));
        });
        let is_learning = self.network.learning;
        let admission = Rc::new(Admission::new(
            self.network,
            self.interception,
            self.proxy,
            self.max_connections,
            report,
        ));
        let served = LocalSet::new().block_on(&self.runtime, async {
            watch(&admission, inside, self.published, is_learning)?;
            on_ready();
            answer(&admission, &supervisor, self.may_widen).await
        });
        // A lookup that hangs must not hold the gate up.
        self.runtime.shutdown_background();
        served
    }
}

/// Returns how many connections there are descriptors for.
fn make_room() -> usize {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let limit = rustix::process::setrlimit(Resource::Nofile, raised).map_or(limit, |()| raised);
    let descriptors = limit.current.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(16, MAX_CONNECTIONS) as usize
}

fn watch(
    admission: &Rc<Admission>,
    inside: Inside,
    published: Vec<(Socket, u16)>,
    is_learning: bool,
) -> io::Result<()> {
    let listener = |socket: OwnedFd| TcpListener::from_std(socket.into());
    if let Some(socket) = inside.stub {
        spawn_local(stub::serve(
            admission.clone(),
            UdpSocket::from_std(socket.into())?,
            inside.has_v6,
        ));
    }
    for socket in inside.host_ports {
        spawn_local(forward::serve_host_port(
            admission.clone(),
            listener(socket)?,
        ));
    }
    if let Some(link) = inside.supply {
        let supply = Rc::new(Supply::new(link)?);
        for (socket, port) in published {
            spawn_local(forward::serve_published(
                admission.clone(),
                listener(socket.into())?,
                port,
                supply.clone(),
            ));
        }
        for socket in inside.taps {
            spawn_local(intercept(
                admission.clone(),
                Tap::new(socket, is_learning)?,
                supply.clone(),
            ));
        }
    }
    if let Some(link) = inside.handover {
        spawn_local(handover::serve(
            admission.clone(),
            UnixDatagram::from_std(link.into())?,
        ));
    }
    Ok(())
}

/// Waits for room, so that no denial is lost.
fn send(supervisor: &End<FromGate, ToGate>, message: &FromGate) -> io::Result<()> {
    fumehood_sys::files::wait_for(supervisor, rustix::event::PollFlags::OUT)?;
    supervisor.send(message)
}

async fn answer(
    admission: &Admission,
    supervisor: &End<FromGate, ToGate>,
    may_widen: bool,
) -> io::Result<()> {
    rustix::io::ioctl_fionbio(supervisor, true)?;
    let watched = UnixDatagram::from_std(supervisor.as_fd().try_clone_to_owned()?.into())?;
    loop {
        let receive = || supervisor.receive();
        let grace = match watched.async_io(Interest::READABLE, receive).await? {
            Some(ToGate::Report { grace }) => grace,
            Some(ToGate::Allow(rules)) if may_widen => {
                admission.network.borrow_mut().allow.extend(rules);
                continue;
            }
            Some(ToGate::Allow(_)) | None => return Ok(()),
        };
        // The command's last packets may not have been looked at. Each turn polls the sockets anew.
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        let asked = Instant::now();
        while admission.relay.is_anyone_sending() && asked.elapsed() < grace {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        send(supervisor, &FromGate::Traffic(admission.ledger.traffic()))?;
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_handed_connection_is_carried_only_where_the_policy_allows() {
        let [server, other, listener] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let place = |listener: &TcpListener| listener.local_addr().unwrap();
        let mut network = Network::default();
        network
            .host_ports
            .insert(place(&server).port().try_into().unwrap());
        let (supervisor, its_end) = fumehood_sys::channel::pair().unwrap();
        let (gates, guards) = crate::link::link().unwrap();
        std::thread::spawn(move || {
            let gate = Gate::new(&network, None, false).unwrap();
            gate.serve(Inside::handed_over(gates), its_end, || ())
        });
        let connect = |destination| {
            let client = TcpStream::connect(place(&listener)).unwrap();
            client
                .set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            let is_admitted = handover::connection(
                guards.as_fd(),
                listener.accept().unwrap().0.into(),
                destination,
            );
            assert_eq!(is_admitted.unwrap(), destination == place(&server));
            client
        };

        let mut client = connect(place(&server));
        client.write_all(b"question").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut served = server.accept().unwrap().0;
        assert_eq!(io::read_to_string(&served).unwrap(), "question");
        served.write_all(b"answer").unwrap();
        drop(served);
        assert_eq!(io::read_to_string(client).unwrap(), "answer");

        let refused = connect(place(&other)).read(&mut [0]).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ConnectionReset);
        supervisor
            .send(&ToGate::Report {
                grace: Duration::ZERO,
            })
            .unwrap();
        let [FromGate::Denied(denial, _), FromGate::Traffic(traffic)] =
            [(); 2].map(|()| supervisor.receive().unwrap().unwrap())
        else {
            panic!("the denial comes before the report");
        };
        assert_eq!(denial.target, place(&other).to_string());
        let counts = Vec::from_iter(
            traffic
                .iter()
                .map(|row| (row.sent_bytes, row.received_bytes)),
        );
        assert_eq!(counts, [(8, 6)]);
    }
}
