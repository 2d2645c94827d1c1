//! Starting and ending the gate's thread.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fumehood_policy::{Denial, Network, Traffic};
use rustix::process::{Resource, Rlimit};
use tokio::net::{TcpListener, UdpSocket, UnixDatagram};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

use crate::customs::Customs;
use crate::namespace::{Supply, Tap, intercept};
use crate::proxy::Proxy;
use crate::{forward, handover, stub};

const MAX_CONNECTIONS: u64 = 4096;
/// Descriptors that connections must leave for listeners, lookups and the rest of the supervisor.
const SPARE_DESCRIPTORS: u64 = 512;
const MAX_LOOKUPS_AT_ONCE: usize = 32;

/// The gate's footholds in a sandbox. Each socket must be non-blocking.
#[derive(Default)]
pub struct Inside {
    /// A UDP socket at which the sandbox's DNS queries arrive.
    pub(crate) stub: Option<OwnedFd>,
    /// Whether the sandbox can connect to IPv6 stand-ins.
    pub(crate) has_v6: bool,
    pub(crate) host_ports: Vec<OwnedFd>,
    pub(crate) taps: Vec<OwnedFd>,
    pub(crate) supply: Option<OwnedFd>,
    handover: Option<OwnedFd>,
}

impl Inside {
    /// For a sandbox whose guard sends sockets over `link`, and publishes its own ports.
    pub fn handed_over(link: OwnedFd) -> Self {
        Self {
            handover: Some(link),
            ..Self::default()
        }
    }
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

/// Dropping it closes every connection.
pub struct Gate {
    grace: oneshot::Sender<Duration>,
    thread: JoinHandle<Vec<Traffic>>,
    /// The host and port of the proxy that it uses.
    pub proxy: Option<String>,
}

/// The sockets, once the runtime watches them.
struct Posts {
    stub: Option<UdpSocket>,
    has_v6: bool,
    host_ports: Vec<TcpListener>,
    published: Vec<TcpListener>,
    taps: Vec<Tap>,
    supply: Option<Supply>,
    handover: Option<UnixDatagram>,
}

impl Gate {
    /// Calls `report`, on the gate's thread, with each refusal. This raises the process's limit
    /// on descriptors, so the command should have been forked off already.
    pub fn start(
        network: &Network,
        inside: Inside,
        report: impl Fn(Denial) + Send + 'static,
    ) -> Result<Self, StartError> {
        let proxy = network.has_hosts().then(Proxy::from_environment);
        let proxy = proxy.transpose().map_err(StartError::Proxy)?.flatten();
        let max_connections = make_room();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS_AT_ONCE)
            .build()?;
        let entered = runtime.enter();
        let posts = Posts::new(network, inside)?;
        drop(entered);

        let shown_proxy = proxy.as_ref().map(|proxy| proxy.host.with_port(proxy.port));
        let (grace, heard) = oneshot::channel();
        let network = network.clone();
        let thread = std::thread::Builder::new()
            .name("gate".into())
            .spawn(move || {
                let customs = Rc::new(Customs::new(
                    network,
                    proxy,
                    max_connections,
                    Box::new(report),
                ));
                LocalSet::new().block_on(&runtime, serve(&customs, posts, heard));
                // A lookup that hangs must not hold the run up.
                runtime.shutdown_background();
                customs.ledger.traffic()
            })?;
        Ok(Self {
            grace,
            thread,
            proxy: shown_proxy,
        })
    }

    /// Call it once the command has ended. What that sent last gets up to `grace` to be passed on.
    pub fn finish(self, grace: Duration) -> Vec<Traffic> {
        let _ = self.grace.send(grace);
        self.thread.join().unwrap_or_default()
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

impl Posts {
    fn new(network: &Network, inside: Inside) -> Result<Self, StartError> {
        let listener = |socket: OwnedFd| TcpListener::from_std(socket.into());
        let mut published = Vec::new();
        for port in network
            .publish
            .iter()
            .map(|port| port.get())
            .filter(|_| inside.handover.is_none())
        {
            let sockets = forward::listen_on_loopback(port);
            for socket in sockets.map_err(|error| StartError::Publish(port, error))? {
                published.push(listener(socket.into())?);
            }
        }
        let tap = |socket| Tap::new(socket, network.learning);
        Ok(Self {
            stub: (inside.stub.map(|stub| UdpSocket::from_std(stub.into()))).transpose()?,
            has_v6: inside.has_v6,
            host_ports: (inside.host_ports.into_iter().map(listener)).collect::<Result<_, _>>()?,
            published,
            taps: inside.taps.into_iter().map(tap).collect::<Result<_, _>>()?,
            handover: (inside
                .handover
                .map(|link| UnixDatagram::from_std(link.into())))
            .transpose()?,
            supply: inside.supply.map(Supply::new).transpose()?,
        })
    }
}

async fn serve(customs: &Rc<Customs>, posts: Posts, heard: oneshot::Receiver<Duration>) {
    if let Some(socket) = posts.stub {
        spawn_local(stub::serve(customs.clone(), socket, posts.has_v6));
    }
    for listener in posts.host_ports {
        spawn_local(forward::serve_host_port(customs.clone(), listener));
    }
    if let Some(supply) = posts.supply.map(Rc::new) {
        for listener in posts.published {
            spawn_local(forward::serve_published(
                customs.clone(),
                listener,
                supply.clone(),
            ));
        }
        for tap in posts.taps {
            spawn_local(intercept(customs.clone(), tap, supply.clone()));
        }
    }
    if let Some(link) = posts.handover {
        spawn_local(handover::serve(customs.clone(), link));
    }
    let Ok(grace) = heard.await else { return };
    // The command's last packets may not have been looked at. Each turn polls the sockets anew.
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
    let ended = Instant::now();
    while customs.relay.is_anyone_sending() && ended.elapsed() < grace {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_handed_connection_is_carried_only_where_the_policy_allows() {
        let [server, other, door] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let place = |listener: &TcpListener| listener.local_addr().unwrap();
        let mut network = Network::default();
        network
            .host_ports
            .insert(place(&server).port().try_into().unwrap());
        let (reporter, denials) = std::sync::mpsc::channel();
        let report = move |denial| reporter.send(denial).unwrap();
        let (gates, guards) = crate::namespace::link().unwrap();
        let gate = Gate::start(&network, Inside::handed_over(gates), report).unwrap();
        let connect = |destination| {
            let client = TcpStream::connect(place(&door)).unwrap();
            client
                .set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            let is_admitted =
                handover::connection(guards.as_fd(), door.accept().unwrap().0.into(), destination);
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
        assert_eq!(denials.recv().unwrap().target, place(&other).to_string());
        let traffic = gate.finish(Duration::ZERO);
        let counts = Vec::from_iter(
            traffic
                .iter()
                .map(|row| (row.sent_bytes, row.received_bytes)),
        );
        assert_eq!(counts, [(8, 6)]);
    }
}
