//! What the gate holds in order to read requests: the secrets, its certificates, and whom it trusts.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use fumehood_policy::{Endpoint, Host, Network, UrlRule};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, client, server};

use super::authority;
use super::credentials::Credential;
use super::request::Terms;
use super::scrub::Needles;

/// Each has buffers, which no limit of the sandbox counts.
const MAX_AT_ONCE: usize = 512;
const BUFFER_BYTES: usize = 128 << 10;

pub struct Interception {
    /// The sandbox's own authority, as DER.
    pub authority: Vec<u8>,
    certificates: BTreeMap<Host, Arc<CertifiedKey>>,
    credentials: Vec<Credential>,
    urls: BTreeSet<UrlRule>,
    pub(super) needles: Rc<Needles>,
    pub(super) slots: Semaphore,
    /// The host's authorities, as DER. They are parsed at the first connection.
    trusted: Vec<Vec<u8>>,
    client: OnceCell<Option<ClientConfig>>,
}

pub(super) type Ends<T> = (
    server::TlsStream<TcpStream>,
    client::TlsStream<BufReader<T>>,
);

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Interception {
    /// `None` if the policy asks for none. It reads the secrets, and the error is for the user.
    pub fn new(network: &Network, trusted: &[Vec<u8>]) -> Result<Option<Self>, String> {
        let hosts = BTreeSet::from_iter(network.intercepted().map(|it| &it.host));
        if hosts.is_empty() {
            return Ok(None);
        }
        let credentials = network
            .secrets
            .iter()
            .map(|it| Credential::read(it, &network.secret_files));
        let credentials: Vec<_> = credentials.collect::<Result<_, _>>()?;
        let needles = Needles::new(
            credentials
                .iter()
                .map(|it| (it.value.as_str(), it.stand_in.as_str())),
        );
        let issued = authority::issue(&hosts)
            .map_err(|error| format!("cannot make a certificate: {error}"))?;
        Ok(Some(Self {
            authority: issued.certificate,
            certificates: issued.by_host,
            needles: needles
                .map_err(|_| "the secrets are too many to search for")?
                .into(),
            credentials,
            urls: network.urls.clone(),
            slots: Semaphore::new(MAX_AT_ONCE),
            trusted: trusted.into(),
            client: OnceCell::new(),
        }))
    }

    /// `None` if its requests are not read.
    pub(super) fn terms<'a>(&'a self, endpoint: &'a Endpoint) -> Option<Terms<'a>> {
        let urls = Vec::from_iter(self.urls.iter().filter(|it| it.endpoint == *endpoint));
        let credentials = Vec::from_iter(
            self.credentials
                .iter()
                .filter(|it| it.endpoint == *endpoint),
        );
        let is_tls = urls.iter().all(|it| it.is_tls);
        (!urls.is_empty() || !credentials.is_empty()).then_some(Terms {
            endpoint,
            is_tls,
            urls,
            credentials,
        })
    }

    pub(crate) fn reads(&self, endpoint: &Endpoint) -> bool {
        self.terms(endpoint).is_some()
    }

    fn client_config(&self) -> Option<ClientConfig> {
        let make = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                self.trusted.iter().map(|it| CertificateDer::from(&it[..])),
            );
            let builder = ClientConfig::builder_with_provider(provider());
            Some(
                builder
                    .with_safe_default_protocol_versions()
                    .ok()?
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            )
        };
        self.client.get_or_init(make).clone()
    }

    /// Verifies the server before it answers the command, and agrees the same version of HTTP with both.
    /// The error is `Some` if the server is at fault.
    pub(super) async fn shake_hands<T: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &Host,
        inner: TcpStream,
        outer: T,
    ) -> Result<Ends<T>, Option<io::Error>> {
        let started = LazyConfigAcceptor::new(Acceptor::default(), inner)
            .await
            .map_err(|_| None)?;
        let mut config = self.client_config().ok_or(None)?;
        let offered = started.client_hello().alpn().into_iter().flatten();
        config.alpn_protocols = offered
            .filter(|it| matches!(*it, b"h2" | b"http/1.1"))
            .map(Vec::from)
            .collect();
        let name = ServerName::try_from(host.to_string()).map_err(|_| None)?;
        let outer = TlsConnector::from(Arc::new(config))
            .connect(name, BufReader::with_capacity(BUFFER_BYTES, outer))
            .await?;

        let certificate = SingleCertAndKey::from(self.certificates.get(host).ok_or(None)?.clone());
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(|_| None)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificate));
        config.alpn_protocols = Vec::from_iter(outer.get_ref().1.alpn_protocol().map(Vec::from));
        config.send_tls13_tickets = 0;
        Ok((
            started
                .into_stream_with(config.into(), |it| {
                    it.set_buffer_limit(Some(2 * BUFFER_BYTES))
                })
                .await
                .map_err(|_| None)?,
            outer,
        ))
    }
}
