//! What the gate costs a request that it reads and puts a secret in. Both ends use rustls and hyper.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn as client;
use hyper::server::conn as server;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::clean_room::bubblewrap;
use crate::race::{command, race};
use crate::two_hosts::{self, ROUNDS, SERVER, median};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const LARGE_BYTES: usize = 512 << 20;
const CERTIFICATE: &str = "server.pem";

pub fn gate(fumehood: &Path) -> io::Result<()> {
    two_hosts::start("secrets", fumehood)
}

pub fn play(part: &str) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    match part.split_once(' ') {
        Some((version, path)) => runtime.block_on(fetch(version, path)),
        None if part == "server" => runtime.block_on(serve()),
        None => return compare(Path::new(&std::env::args_os().nth(1).unwrap_or_default())),
    }
    .map_err(io::Error::other)
}

fn compare(fumehood: &Path) -> io::Result<()> {
    let is_ready = |_| {
        std::thread::sleep(Duration::from_millis(100));
        Path::new(CERTIFICATE).exists()
    };
    (0..300)
        .any(is_ready)
        .then_some(())
        .ok_or(io::ErrorKind::TimedOut)?;
    // The gate trusts no authority in its caller's current folder.
    std::env::set_current_dir("/")?;
    let secret = format!("--secret=KEY@{SERVER}");
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        (
            "fumehood --secret",
            command(fumehood, &["run", &secret, "--", "true"]),
        ),
    ];
    race("Start-up with a secret: true", 200, entrants)?;

    println!("\nWith a secret, against direct TLS (medians of {ROUNDS} rounds)");
    for version in ["http/1.1", "h2"] {
        for (path, title, unit) in [("/", "a request", "ms"), ("/large", "a download", "GB/s")] {
            let [direct, gated] =
                two_hosts::measure(fumehood, &secret, &format!("secrets {version} {path}"))?;
            let title = format!("{title}, in {version}");
            println!(
                "  {title:<34} {:>6.2}x   {gated:>8.3} {unit} against {direct:.3}",
                gated / direct
            );
        }
    }
    Ok(())
}

/// Serves until its standard input ends.
#[expect(
    deprecated,
    clippy::exit,
    reason = "ring is the only provider, and nothing else is left to do"
)]
async fn serve() -> Result<()> {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let own = rcgen::generate_simple_self_signed([SERVER.into()])?;
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let mut config = (ServerConfig::builder().with_no_client_auth())
        .with_single_cert(vec![own.cert.der().clone()], key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    // Like compressed data, so the search for the secret can skip nothing.
    let states = std::iter::successors(Some(1u64), |it| {
        Some(it.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
    });
    let large = Bytes::from_iter(states.map(|it| (it >> 56) as u8).take(LARGE_BYTES));

    let listener = TcpListener::bind(("0.0.0.0", 443)).await?;
    let text = base64::engine::general_purpose::STANDARD.encode(own.cert.der());
    std::fs::write(
        CERTIFICATE,
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n"),
    )?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(answer(stream, acceptor.clone(), large.clone()));
    }
}

async fn answer(stream: TcpStream, acceptor: TlsAcceptor, large: Bytes) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = acceptor.accept(stream).await?;
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let key = request.headers().get("x-api-key");
        let length = if request.uri().path() == "/" {
            1000
        } else {
            LARGE_BYTES
        };
        let reply = key
            .filter(|it| it.as_bytes().starts_with(b"decoy"))
            .ok_or("the key is wrong");
        std::future::ready(reply.map(|_| Response::new(Full::new(large.slice(..length)))))
    });
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => {
            server::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await?
        }
        _ => {
            server::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service)
                .await?
        }
    }
    Ok(())
}

#[expect(deprecated, reason = "ring is the only provider")]
async fn fetch(version: &str, path: &str) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(std::env::var("SSL_CERT_FILE")?)?.flatten(),
    );
    let mut config = ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![version.into()];
    let stream = TcpStream::connect((SERVER, 443)).await?;
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(
        TlsConnector::from(Arc::new(config))
            .connect(SERVER.try_into()?, stream)
            .await?,
    );
    if version == "h2" {
        let (mut sender, connection) =
            client::http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        return time(&format!("https://{SERVER}{path}"), async |request| {
            sender.send_request(request).await
        })
        .await;
    }
    let (mut sender, connection) = client::http1::handshake(stream).await?;
    tokio::spawn(connection);
    time(path, async |request| {
        sender.ready().await?;
        sender.send_request(request).await
    })
    .await
}

/// Prints a small request's milliseconds, or a large one's gigabytes a second.
async fn time(
    target: &str,
    mut send: impl AsyncFnMut(Request<Empty<Bytes>>) -> hyper::Result<Response<Incoming>>,
) -> Result<()> {
    let (key, is_small, mut figures) = (std::env::var("KEY")?, target.ends_with('/'), Vec::new());
    for _ in 0..if is_small { 500 } else { 1 } {
        let (started, mut bytes) = (Instant::now(), 0);
        let request = Request::get(target)
            .header("host", SERVER)
            .header("x-api-key", &key);
        let mut response = send(request.body(Empty::new())?).await?;
        response
            .status()
            .is_success()
            .then_some(())
            .ok_or("the request was refused")?;
        while let Some(frame) = response.frame().await {
            bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
        let seconds = started.elapsed().as_secs_f64();
        figures.push(if is_small {
            seconds * 1e3
        } else {
            bytes as f64 / 1e9 / seconds
        });
    }
    println!("{}", median(figures));
    Ok(())
}
