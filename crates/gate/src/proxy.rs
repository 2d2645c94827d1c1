//! The host's HTTP proxy, through which the gate tunnels.

use std::net::IpAddr;

use base64::Engine;
use fumehood_policy::{Host, HostRule, Name};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_REPLY_BYTES: usize = 16 << 10;

/// Has no `Debug`, so that its password cannot be printed by accident.
pub struct Proxy {
    pub host: Host,
    pub port: u16,
    /// A whole header line, or nothing.
    authorization: String,
    bypassed: Vec<HostRule>,
}

impl Proxy {
    pub fn from_environment() -> Result<Option<Self>, &'static str> {
        let setting = |names: [&str; 2]| {
            let mut values = names.into_iter().filter_map(std::env::var_os);
            let value = values.find(|value| !value.is_empty()).unwrap_or_default();
            value.to_string_lossy().trim().to_owned()
        };
        let url = setting(["https_proxy", "HTTPS_PROXY"]);
        Self::new(&url, &setting(["no_proxy", "NO_PROXY"]))
    }

    fn new(url: &str, no_proxy: &str) -> Result<Option<Self>, &'static str> {
        let exceptions = || no_proxy.split([',', ' ']).map(str::trim);
        if url.is_empty() || exceptions().any(|entry| entry == "*") {
            return Ok(None);
        }
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err("is not an http:// proxy, the only kind that fumehood can use");
        }
        // People leave "@", "#" and "/" unescaped in passwords, which a URL parser would misread.
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, port) = parse_place(place).ok_or("does not end in a host and a port")?;
        let mut authorization = String::new();
        if !credentials.is_empty() {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let pair = format!("{user}:{password}");
            let pair = Vec::from_iter(percent_encoding::percent_decode_str(&pair));
            let pair = base64::engine::general_purpose::STANDARD.encode(pair);
            authorization = format!("Proxy-Authorization: Basic {pair}\r\n");
        }
        // As for curl, a name covers those under it too.
        let bypassed = exceptions()
            .map(|entry| entry.trim_start_matches(['*', '.']))
            .flat_map(|entry| [entry.parse(), format!("*.{entry}").parse()]);
        Ok(Some(Self {
            host,
            port,
            authorization,
            bypassed: bypassed.flatten().collect(),
        }))
    }

    pub fn serves(&self, host: &Host, port: Option<u16>) -> bool {
        !self.bypassed.iter().any(|rule| rule.matches(host, port))
    }

    /// Asks for a tunnel, and returns the reply's status.
    pub async fn tunnel(&self, stream: &mut TcpStream, host: &Host, port: u16) -> Option<u16> {
        let (target, authorization) = (host.with_port(port), &self.authorization);
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
        stream.write_all(request.as_bytes()).await.ok()?;
        // A byte at a time, since what follows the reply is the server's.
        let mut reply = Vec::new();
        while !(reply.ends_with(b"\n\r\n") || reply.ends_with(b"\n\n")) {
            (reply.len() < MAX_REPLY_BYTES).then_some(())?;
            reply.push(stream.read_u8().await.ok()?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&reply).ok()?;
        response.code
    }
}

fn parse_place(place: &str) -> Option<(Host, u16)> {
    let place = place.split('/').next()?;
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !place.ends_with(']') => (host, port.parse().ok()?),
        _ => (place, 80),
    };
    let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Host::Address(address),
        Err(_) => Host::Name(Name::new(host)?),
    };
    Some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_read_as_people_write_it() {
        for (url, place, credentials) in [
            ("proxy.example:3128", "proxy.example:3128", ""),
            ("HTTP://Proxy.example/", "proxy.example:80", ""),
            ("http://[2001:db8::1]:8080/", "[2001:db8::1]:8080", ""),
            ("http://me:p%40ss@192.0.2.1:1", "192.0.2.1:1", "me:p@ss"),
            ("http://me:p@s/s#%@192.0.2.1:1", "192.0.2.1:1", "me:p@s/s#%"),
            ("token@192.0.2.1:1", "192.0.2.1:1", "token:"),
        ] {
            let proxy = Proxy::new(url, "").unwrap().unwrap();
            assert_eq!(proxy.host.with_port(proxy.port), place);
            let sent = proxy.authorization.split_whitespace().last().unwrap_or("");
            let sent = base64::engine::general_purpose::STANDARD.decode(sent);
            assert_eq!(sent.unwrap(), credentials.as_bytes());
        }
        for url in [
            "socks5://proxy.example",
            "https://proxy.example",
            "http://me:secret",
            "http://",
        ] {
            assert!(Proxy::new(url, "").is_err(), "{url}");
        }
        assert!(Proxy::new("proxy.example", "a, *").unwrap().is_none());
    }

    #[test]
    fn no_proxy_covers_names_suffixes_ranges_and_ports() {
        let no_proxy = "a.example, .b.example,*.c.example 10.0.0.0/8,,d.example:8443,::1,<local>";
        let proxy = Proxy::new("proxy.example", no_proxy).unwrap().unwrap();
        for (place, served) in [
            ("a.example", false),
            ("x.a.example", false),
            ("xa.example", true),
            ("b.example", false),
            ("x.y.c.example:22", false),
            ("10.1.1.1", false),
            ("192.0.2.1", true),
            ("d.example:8443", false),
            ("d.example:443", true),
        ] {
            let (host, port) = parse_place(place).unwrap();
            assert_eq!(proxy.serves(&host, Some(port)), served, "{place}");
        }
    }
}
