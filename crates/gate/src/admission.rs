//! Takes one connection from the address that the command dialled to the bytes that it sends.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fumehood_policy::{Denial, Endpoint, Host, Name, Network};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::hello::{self, Opening};
use crate::http::{Interception, Session};
use crate::ledger::{Ledger, Report, Tally};
use crate::lookup::{Failure, Found, Lookups};
use crate::narrowed::Narrowed;
use crate::proxy::Proxy;
use crate::relay::{self, Relay, Sending};
use crate::stand_in::StandIns;
use crate::{dial, route};

const DIAL_PATIENCE: Duration = Duration::from_secs(30);
/// For an answer that can be done without. Behind a proxy, the host's resolver may never give one for an outside name.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

/// All that the gate's tasks share. They run on one thread.
pub struct Admission {
    pub network: RefCell<Network>,
    pub ledger: Rc<Ledger>,
    interception: Option<Rc<Interception>>,
    narrowed: Narrowed,
    pub lookups: Lookups,
    pub stand_ins: RefCell<StandIns>,
    pub relay: Relay,
    proxy: Option<Proxy>,
    slots: Arc<Semaphore>,
    max_connections: usize,
}

/// Leave to make one connection.
pub struct Pass {
    admission: Rc<Admission>,
    /// `None` for a port of the host's loopback.
    host: Option<Host>,
    port: u16,
    is_v6: bool,
    _slot: OwnedSemaphorePermit,
}

impl Admission {
    pub fn new(
        network: Network,
        interception: Option<Interception>,
        proxy: Option<Proxy>,
        max_connections: usize,
        report: Report,
    ) -> Self {
        Self {
            narrowed: Narrowed::of(&network),
            network: network.into(),
            ledger: Ledger::new(report).into(),
            interception: interception.map(Rc::new),
            lookups: Lookups::new(proxy.is_some()),
            stand_ins: RefCell::default(),
            relay: Relay::new(),
            proxy,
            slots: Arc::new(Semaphore::new(max_connections)),
            max_connections,
        }
    }

    pub fn proxy_for(&self, host: &Host, port: Option<u16>) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| proxy.serves(host, port))
    }

    pub fn take_slot(&self) -> Option<OwnedSemaphorePermit> {
        let slot = self.slots.clone().try_acquire_owned().ok();
        if slot.is_none() {
            let rule = format!("the limit of {} connections at once", self.max_connections);
            let fix = "open fewer at a time";
            (self.ledger).deny(Denial::new("connect", "any further host", rule, fix));
        }
        slot
    }

    /// Judges all that can be judged without asking anyone.
    pub fn admit(self: &Rc<Self>, destination: SocketAddr) -> Option<Pass> {
        let (port, is_v6) = (destination.port(), destination.is_ipv6());
        let is_host_port = destination.ip().to_canonical().is_loopback()
            && self
                .network
                .borrow()
                .host_ports
                .iter()
                .any(|own| own.get() == port);
        let host = (!is_host_port).then(|| self.stand_ins.borrow().host_at(destination.ip()));
        if let Some(host) = &host {
            // An address is vetted first, lest the fix be a rule that would not help.
            let vetted = match host {
                Host::Address(address) => self.vet(host, port, &[*address]).map(drop),
                Host::Name(_) => Ok(()),
            };
            let judged = || {
                self.network
                    .borrow()
                    .judge(host, port)
                    .map_err(|why| why.denial(host, Some(port)))
            };
            if let Err(denial) = vetted.and_then(|()| judged()) {
                self.ledger.deny_either_version(denial, is_v6);
                return None;
            }
        }
        Some(Pass {
            _slot: self.take_slot()?,
            admission: self.clone(),
            host,
            port,
            is_v6,
        })
    }

    /// Those of `addresses` that may be dialled, or if there are none, why not.
    fn vet(&self, host: &Host, port: u16, addresses: &[IpAddr]) -> Result<Vec<IpAddr>, Denial> {
        let own = self
            .lookups
            .own_addresses()
            .and_then(|own| route::with_local(&own, addresses))
            .map_err(|error| {
                let rule = format!("this host's own addresses could not be listed: {error}");
                let fix = "allow netlink sockets around fumehood";
                Denial::new("connect", host.with_port(port), rule, fix)
            })?;
        let (mut passed, mut objection) = (Vec::new(), None);
        for address in addresses {
            match self.network.borrow().vet(host, port, *address, &own) {
                Ok(()) => passed.push(*address),
                Err(why) => objection = objection.or(Some(why)),
            }
        }
        // A proxy is given the name, and may choose any of its addresses.
        let is_proxied = self.proxy_for(host, Some(port)).is_some();
        match objection {
            Some(why) if passed.is_empty() || is_proxied => Err(why.denial(host, Some(port))),
            _ => Ok(passed),
        }
    }

    /// Asks at once, so that several lookups can be under way. Behind a proxy, no answer is no failure.
    fn look_up(&self, host: &Host, port: Option<u16>) -> impl Future<Output = Found> + use<> {
        let is_proxied = self.proxy_for(host, port).is_some();
        let lookup = match host {
            Host::Name(name) => Ok(self.lookups.exactly(name)),
            Host::Address(address) => Err(*address),
        };
        async move {
            match lookup {
                Err(address) => Ok(vec![address]),
                Ok(lookup) if !is_proxied => lookup.answer().await,
                Ok(lookup) => {
                    let deadline = lookup.asked + LOOKUP_PATIENCE;
                    let found = timeout_at(deadline, lookup.answer()).await;
                    Ok(found.ok().and_then(Result::ok).unwrap_or_default())
                }
            }
        }
    }

    /// The interception, if the gate reads the requests to this endpoint.
    fn reader_of(&self, endpoint: &Endpoint) -> Option<Rc<Interception>> {
        self.interception.clone().filter(|it| it.reads(endpoint))
    }

    async fn keep_from_the_narrowed(
        &self,
        unread: &Endpoint,
        addresses: &[IpAddr],
    ) -> Result<(), Denial> {
        if self.narrowed.spares(unread, &self.network.borrow()) {
            return Ok(());
        }
        let (hosts, deadline) = (self.narrowed.hosts(), Instant::now() + LOOKUP_PATIENCE);
        let lookups = Vec::from_iter(hosts.iter().map(|it| self.look_up(it, None)));
        for (host, lookup) in hosts.iter().zip(lookups) {
            let found = match self.narrowed.has_an_address(host) {
                true => (timeout_at(deadline, lookup).await).unwrap_or(Err(Failure::NoAnswer)),
                false => lookup.await,
            };
            match found {
                Ok(found) => self.narrowed.remember(host, &found),
                Err(Failure::NoSuchName) => {}
                Err(Failure::NoAnswer) => self.narrowed.check_known(host, unread)?,
            }
        }
        self.narrowed.judge(unread, addresses)
    }

    /// A host that is merely down is no denial.
    async fn dial(&self, host: &Host, port: u16) -> Result<Option<TcpStream>, Denial> {
        let found = self.look_up(host, Some(port)).await.unwrap_or_default();
        self.narrowed.remember(host, &found);
        let addresses = self.vet(host, port, &found)?;
        let endpoint = Endpoint {
            host: host.clone(),
            port,
        };
        if !addresses.is_empty() && self.reader_of(&endpoint).is_none() {
            self.keep_from_the_narrowed(&endpoint, &addresses).await?;
        }
        match self.proxy_for(host, Some(port)) {
            Some(proxy) => self.tunnel(proxy, host, port).await.map(Some),
            None => Ok(dial::any_of(&addresses, port).await.ok()),
        }
    }

    async fn tunnel(&self, proxy: &Proxy, host: &Host, port: u16) -> Result<TcpStream, Denial> {
        let refusal = |did: &str, fix: &str| {
            let rule = format!("the proxy at {} {did}", proxy.host.with_port(proxy.port));
            Denial::new("connect", host.with_port(port), rule, fix)
        };
        let addresses = match &proxy.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let found = self.lookups.as_the_host_would(name).answer().await;
                found.map_err(|_| refusal("has no address", "correct HTTPS_PROXY"))?
            }
        };
        let mut stream = (dial::any_of(&addresses, proxy.port).await)
            .map_err(|error| refusal(&format!("is unreachable: {error}"), "correct HTTPS_PROXY"))?;
        match proxy.tunnel(&mut stream, host, port).await {
            Some(200..300) => Ok(stream),
            Some(status @ (401 | 407)) => Err(refusal(
                &format!("answered {status}"),
                "put the right user and password in HTTPS_PROXY",
            )),
            Some(status) => Err(refusal(
                &format!("answered {status}"),
                "have the proxy allow it, or add the host to NO_PROXY",
            )),
            None => Err(refusal("did not answer in HTTP", "correct HTTPS_PROXY")),
        }
    }

    /// Many sites share an address, and the server name chooses between them.
    fn judge_opening(&self, opening: &Opening, host: &Host, port: u16) -> Result<(), Denial> {
        let name = match opening {
            Opening::Nameless => return Ok(()),
            Opening::Names(name) => Name::new(name).map(Host::Name),
            Opening::Unreadable => None,
        };
        let name = name.ok_or_else(|| {
            let rule = "the server name in its TLS hello could not be read";
            Denial::new(
                "connect",
                host.with_port(port),
                rule,
                "use a client of TLS 1.2 or later",
            )
        })?;
        // Otherwise its rules could be passed by at another of its server's names or addresses.
        if self
            .network
            .borrow()
            .intercepted()
            .any(|it| it.host == name && it.port == port)
        {
            let rule = format!(
                "its requests are read by the gate, and it was the TLS server name on a connection to {host}"
            );
            return Err(Denial::new(
                "connect",
                name.with_port(port),
                rule,
                "connect to it by its own name",
            ));
        }
        self.network.borrow().judge(&name, port).map_err(|why| {
            let mut denial = why.denial(&name, Some(port));
            denial.rule += &format!("; it was the TLS server name on a connection to {host}");
            denial
        })
    }
}

impl Pass {
    pub async fn dial(&self) -> Option<TcpStream> {
        let Some(host) = &self.host else {
            return dial::any_of(&dial::LOOPBACK, self.port).await.ok();
        };
        let dialled = tokio::time::timeout(DIAL_PATIENCE, self.admission.dial(host, self.port));
        dialled.await.ok()?.unwrap_or_else(|denial| {
            self.admission
                .ledger
                .deny_either_version(denial, self.is_v6);
            None
        })
    }

    pub async fn carry(self, inner: TcpStream, outer: TcpStream, sending: Sending) {
        let name = self
            .host
            .as_ref()
            .map_or("localhost".into(), Host::to_string);
        let tally = self.admission.ledger.connected(name, self.port);
        let endpoint = match self.host.clone() {
            Some(host) => Endpoint {
                host,
                port: self.port,
            },
            None => Endpoint::of_host_port(self.port),
        };
        if let Some(interception) = self.admission.reader_of(&endpoint) {
            drop(sending);
            let session = Session::new(interception, self.admission.ledger.clone(), endpoint);
            // Boxed, since every other connection's task would be as large.
            Box::pin(session.carry(inner, outer, tally)).await;
            return;
        }
        let check = self.check_opening(&inner, &outer, &tally);
        (self
            .admission
            .relay
            .join((&inner, &outer), &tally, sending, check))
        .await;
    }

    async fn check_opening(
        &self,
        inner: &TcpStream,
        outer: &TcpStream,
        tally: &Tally,
    ) -> io::Result<()> {
        let Some(host) = &self.host else {
            return Ok(());
        };
        let receive = async |into: &mut Vec<u8>| relay::read_some(inner, into).await;
        let (opening, bytes) = hello::read(receive, self.port).await?;
        if let Err(denial) = self.admission.judge_opening(&opening, host, self.port) {
            self.admission.ledger.deny(denial);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        if relay::write_all(outer, &bytes).await.is_ok() {
            tally.sent.add(bytes.len());
        }
        Ok(())
    }
}
