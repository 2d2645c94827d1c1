//! One intercepted connection: the command's on one side, and one to the server on the other.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fumehood_policy::{Denial, Endpoint};
use hyper::body::{Body, Incoming};
use hyper::client::conn as client;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::cork::Corked;
use super::counted::Counted;
use super::interception::Interception;
use super::reply::{self, Reply};
use super::request::is_for_a_websocket;
use super::trailers::Filtered;
use super::websocket;
use crate::ledger::{Ledger, Tally};
use crate::published;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);
const DRAINING_PATIENCE: Duration = Duration::from_secs(2);
const TLS_HANDSHAKE: u8 = 22;
const WINDOW_BYTES: u32 = 2 << 20;
const SEND_BUFFER_BYTES: usize = 128 << 10;
const MAX_STREAMS: u32 = 128;
/// Of a message of HTTP/1.1. Its buffer bounds their bytes.
const MAX_HEADERS: usize = 256;
/// Of a message of HTTP/2.
const MAX_HEADER_BYTES: u32 = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

/// To drop a body of HTTP/2 unread would reset the stream, and some clients then lose the answer.
async fn drain(mut body: Incoming) {
    let all = async {
        while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {}
    };
    let _ = tokio::time::timeout(DRAINING_PATIENCE, all).await;
}

/// A server may answer before it has read the body, and refuse the rest.
fn drain_later() -> oneshot::Sender<Incoming> {
    let (rest, left) = oneshot::channel();
    tokio::task::spawn_local(async {
        if let Ok(body) = left.await {
            drain(body).await;
        }
    });
    rest
}

pub struct Session {
    interception: Rc<Interception>,
    ledger: Rc<Ledger>,
    endpoint: Endpoint,
    is_tls: Cell<bool>,
    /// The command's side and the server's, once a WebSocket has been agreed.
    upgrades: RefCell<Option<[OnUpgrade; 2]>>,
    may_upgrade: Cell<bool>,
}

impl Session {
    pub fn new(interception: Rc<Interception>, ledger: Rc<Ledger>, endpoint: Endpoint) -> Rc<Self> {
        Rc::new(Self {
            interception,
            ledger,
            endpoint,
            is_tls: false.into(),
            upgrades: None.into(),
            may_upgrade: false.into(),
        })
    }

    fn deny(&self, rule: String, fix: &str) {
        (self.ledger).deny(Denial::new("connect", self.endpoint.to_string(), rule, fix));
    }

    pub async fn carry(
        self: Rc<Self>,
        inner: TcpStream,
        outer: TcpStream,
        tally: Arc<Tally>,
    ) -> Option<()> {
        let (interception, endpoint) = (&self.interception, &self.endpoint);
        let (_slot, terms) = (
            interception.slots.acquire().await.ok()?,
            interception.terms(endpoint)?,
        );
        inner.set_nodelay(true).and(outer.set_nodelay(true)).ok()?;
        let (outer, mut first) = (Counted(outer, tally), [0]);
        inner
            .peek(&mut first)
            .await
            .ok()
            .filter(|length| *length > 0)?;
        self.is_tls.set(first == [TLS_HANDSHAKE]);
        if endpoint.is_host_port()
            && !terms.credentials.is_empty()
            && published::is_marked(endpoint.port).await
        {
            self.deny(
                "a sandbox serves that port, and would be sent the secret".into(),
                "run the server outside a sandbox",
            );
            return None;
        }
        if !self.is_tls.get() {
            if terms.is_tls && !endpoint.is_host_port() {
                self.deny(
                    "its requests are read by the gate, and must come over TLS".into(),
                    "use https://",
                );
                return None;
            }
            return self
                .clone()
                .in_http1(Box::new(inner), Box::new(outer))
                .await;
        }
        let shaken = interception.shake_hands(&endpoint.host, inner, outer);
        match tokio::time::timeout(HANDSHAKE_PATIENCE, shaken)
            .await
            .ok()?
        {
            Ok((inner, outer)) if outer.get_ref().1.alpn_protocol() == Some(b"h2") => {
                self.clone()
                    .in_http2(Box::new(inner), Box::new(outer))
                    .await
            }
            Ok((inner, outer)) => {
                self.clone()
                    .in_http1(Box::new(inner), Box::new(outer))
                    .await
            }
            Err(error) => {
                let error = error.filter(|it| it.kind() == io::ErrorKind::InvalidData)?;
                let cause = error.get_ref().and_then(|it| it.downcast_ref());
                let fix = match cause {
                    Some(rustls::Error::InvalidMessage(_)) => {
                        "it does not seem to speak TLS on that port: check the port, or use http://"
                    }
                    // rustls has no variant of its own for this.
                    Some(rustls::Error::InvalidCertificate(why))
                        if format!("{why:?}").contains("CaUsedAsEndEntity") =>
                    {
                        "its certificate is an authority's: make it with `openssl req -addext basicConstraints=critical,CA:FALSE`"
                    }
                    _ => {
                        "if its authority is your own, name that in SSL_CERT_FILE outside the sandbox"
                    }
                };
                self.deny(
                    format!("the gate could not verify the server: {error}"),
                    fix,
                );
                None
            }
        }
    }

    async fn in_http1(
        self: Rc<Self>,
        inner: Box<dyn Stream>,
        outer: Box<dyn Stream>,
    ) -> Option<()> {
        let mut builder = client::http1::Builder::new();
        let (sender, to_server) = builder
            .preserve_header_case(true)
            .max_headers(MAX_HEADERS)
            .handshake(TokioIo::new(outer))
            .await
            .ok()?;
        let sender = tokio::sync::Mutex::new(sender);
        let service = service_fn(|request| {
            self.exchange(request, async |request| {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            })
        });
        let mut builder = server::http1::Builder::new();
        let served = builder
            .preserve_header_case(true)
            .max_headers(MAX_HEADERS)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(inner), service);
        let wind_up = |served: Pin<&mut server::http1::UpgradeableConnection<_, _>>| {
            // That would tell the command to close a connection that it is about to upgrade.
            if !self.may_upgrade.get() {
                served.graceful_shutdown();
            }
        };
        until_either_ends(served.with_upgrades(), to_server.with_upgrades(), wind_up).await;
        let [inner, outer] = self.upgrades.take()?;
        self.over_a_websocket(
            TokioIo::new(inner.await.ok()?),
            TokioIo::new(outer.await.ok()?),
        )
        .await
    }

    async fn in_http2(
        self: Rc<Self>,
        inner: Box<dyn Stream>,
        outer: Box<dyn Stream>,
    ) -> Option<()> {
        let mut builder = client::http2::Builder::new(OnThisThread);
        builder
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES);
        let (sender, to_server) = builder.handshake(TokioIo::new(outer)).await.ok()?;
        let service = service_fn(move |request| {
            let (session, mut sender) = (self.clone(), sender.clone());
            async move {
                session
                    .exchange(request, async move |request| {
                        sender.send_request(request).await
                    })
                    .await
            }
        });
        let mut builder = server::http2::Builder::new(OnThisThread);
        builder
            .auto_date_header(false)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS);
        Corked::drive(inner, async |inner| {
            let served = builder.serve_connection(TokioIo::new(inner), service);
            until_either_ends(served, to_server, |served| served.graceful_shutdown()).await;
        })
        .await
    }

    /// An error ends the command's connection or stream, as the server's has.
    async fn exchange(
        &self,
        mut request: Request<Incoming>,
        send: impl AsyncFnOnce(Request<Filtered>) -> hyper::Result<Response<Incoming>>,
    ) -> io::Result<Response<Reply>> {
        let mut terms = self
            .interception
            .terms(&self.endpoint)
            .ok_or(io::ErrorKind::NotFound)?;
        terms.is_tls = self.is_tls.get();
        if let Err(denial) = terms.prepare(&mut request) {
            let text = format!("fumehood denied {}: {}\n", denial.target, denial.rule);
            self.ledger.deny(denial);
            if request.version() == Version::HTTP_2 {
                drain(request.into_body()).await;
            }
            return Ok(reply::own(StatusCode::FORBIDDEN, text));
        }
        let of_command =
            is_for_a_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
        self.may_upgrade.set(of_command.is_some());
        let may_be_reset = request.version() == Version::HTTP_2 && !request.body().is_end_stream();
        let request = request.map(|body| Filtered::new(body, may_be_reset.then(drain_later)));
        let mut response = send(request).await.map_err(io::Error::other)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let of_command = of_command
                .filter(|_| is_for_a_websocket(response.headers()))
                .ok_or(io::ErrorKind::InvalidData)?;
            self.upgrades
                .replace(Some([of_command, hyper::upgrade::on(&mut response)]));
        } else {
            self.may_upgrade.set(false);
        }
        if terms.credentials.is_empty() {
            return Ok(response.map(Reply::Whole));
        }
        Ok(reply::scrubbed(response, self.interception.needles.clone()).unwrap_or_else(|| {
            let rule = "the server compressed a reply unasked, in a way that cannot be searched for the secret";
            self.deny(rule.into(), "have the server heed Accept-Encoding");
            reply::own(StatusCode::BAD_GATEWAY, format!("fumehood: {rule}\n"))
        }))
    }

    async fn over_a_websocket(&self, inner: impl Stream, outer: impl Stream) -> Option<()> {
        let ((mut from_command, mut to_command), (mut from_server, mut to_server)) =
            (tokio::io::split(inner), tokio::io::split(outer));
        let has_secret = !self
            .interception
            .terms(&self.endpoint)?
            .credentials
            .is_empty();
        let inward = async {
            let _ = match has_secret {
                true => {
                    websocket::pass_on(
                        &mut from_server,
                        &mut to_command,
                        &self.interception.needles,
                    )
                    .await
                }
                false => tokio::io::copy(&mut from_server, &mut to_command)
                    .await
                    .map(drop),
            };
            to_command.shutdown().await
        };
        let outward = async {
            let _ = tokio::io::copy(&mut from_command, &mut to_server).await;
            let _ = to_server.shutdown().await;
        };
        until_either_ends(inward, outward, |_| {}).await;
        Some(())
    }
}

/// If `other` ends first, `main` is told by `wind_up`, and may finish what it has begun.
async fn until_either_ends<F: Future>(
    main: F,
    other: impl Future,
    wind_up: impl FnOnce(Pin<&mut F>),
) {
    let mut main = pin!(main);
    tokio::select! {
        _ = &mut main => return,
        _ = other => wind_up(main.as_mut()),
    }
    main.await;
}
