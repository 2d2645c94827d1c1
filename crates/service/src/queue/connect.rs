//! Reaches NATS, and leaves a node that has stopped answering.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ReconnectToServer, ServerAddr};

use crate::Log;

/// The client gives a node up at the third ping that it has not answered.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct QueueSettings {
    /// One or more, joined by commas. The first may hold a user and password, or a token.
    pub url: String,
    pub credentials: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

/// No message repeats the URL, which may hold a password.
pub enum Obstacle {
    /// Waiting may help.
    Passing(String),
    Lasting(String),
}

pub async fn connect(settings: &QueueSettings, log: Log) -> Result<Client, Obstacle> {
    let addresses: Vec<ServerAddr> = (settings.url.split(',').map(|url| url.trim().parse()))
        .collect::<Result<_, _>>()
        .map_err(|_| {
            Obstacle::Lasting(
                "the queue's URL is not like nats://HOST:4222 or tls://HOST:4222".into(),
            )
        })?;
    let mut options = options(settings, addresses.first(), log);
    if let Some(path) = &settings.credentials {
        let read = options.credentials_file(path).await;
        options = read.map_err(|error| {
            Obstacle::Lasting(format!("cannot use {}: {error}", path.display()))
        })?;
    }
    options.connect(addresses).await.map_err(|error| {
        let cause =
            std::error::Error::source(&error).and_then(|it| it.downcast_ref::<std::io::Error>());
        // TLS reports a certificate that either side refuses as invalid data.
        let is_refusal = cause.is_some_and(|it| {
            matches!(
                it.kind(),
                ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::NotFound
            )
        });
        let message = format!("cannot reach the queue: {error}");
        match error.kind() {
            ConnectErrorKind::Dns | ConnectErrorKind::TimedOut => Obstacle::Passing(message),
            ConnectErrorKind::Io if !is_refusal => Obstacle::Passing(message),
            _ => Obstacle::Lasting(message),
        }
    })
}

fn options(settings: &QueueSettings, first: Option<&ServerAddr>, log: Log) -> ConnectOptions {
    static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
    let mut options = ConnectOptions::new()
        .name("fumehood")
        .ping_interval(PING_INTERVAL)
        .connection_timeout(HANDSHAKE_PATIENCE)
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(50) * attempts.saturating_sub(1).min(10) as u32
        })
        // In turn, since a random choice could go back to the node that was just given up.
        .reconnect_to_server_callback(|servers, _| async move {
            let turn = ATTEMPTS.fetch_add(1, Ordering::Relaxed) + std::process::id() as usize;
            let addr = servers.get(turn.checked_rem(servers.len())?)?.addr.clone();
            Some(ReconnectToServer { addr, delay: None })
        })
        .event_callback(move |event| async move {
            match event {
                Event::Disconnected => log("the queue is out of reach; trying again"),
                Event::ServerError(error) => log(&format!("the queue says: {error}")),
                _ => {}
            }
        });
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    options = match first.map(|address| (address.username(), address.password())) {
        Some((Some(user), Some(password))) => {
            options.user_and_password(decode(user), decode(password))
        }
        Some((Some(token), None)) => options.token(decode(token)),
        _ => options,
    };
    if let Some(authority) = &settings.authority {
        options = options
            .add_root_certificates(authority.clone())
            .require_tls(true);
    }
    if let Some((certificate, key)) = settings.certificate_and_key.clone() {
        options = options
            .add_client_certificate(certificate, key)
            .require_tls(true);
    }
    options
}
