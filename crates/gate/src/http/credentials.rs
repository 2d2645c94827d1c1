//! Puts a secret in the place of its stand-in, and keeps any other credential from a host that has one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fumehood_policy::{Endpoint, Secret};
use hyper::header::{COOKIE, HeaderMap, HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use percent_encoding::percent_decode_str;

/// No other header, and nothing else of a request, is ever given a secret.
pub const HEADERS: [&str; 8] = [
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "private-token",
    "job-token",
    "x-auth-token",
    "x-access-token",
];
/// Servers take a credential from these parts of a query too.
const PARAMETERS: [&str; 6] = [
    "oauth_token",
    "access_token",
    "api_key",
    "apikey",
    "private_token",
    "job_token",
];
const VALUE_BYTES: std::ops::RangeInclusive<usize> = 4..=8192;
/// What stands before a secret is short. Otherwise a command could slide it across the place where a server
/// cuts an echo short.
const SCHEMES: [&str; 8] = [
    "bearer", "token", "key", "api-key", "apikey", "bot", "oauth", "ssws",
];
const MAX_USER_BYTES: usize = 64;
const SHORTEST_KEY_BYTES: usize = 20;

pub struct Credential {
    pub endpoint: Endpoint,
    pub stand_in: String,
    pub value: String,
}

impl Credential {
    /// The error is for the user, and holds nothing of the value.
    pub fn read(secret: &Secret, files: &BTreeMap<String, PathBuf>) -> Result<Self, String> {
        let name = &secret.name;
        let value = match files.get(name) {
            Some(file) => read_file(file)
                .map_err(|error| format!("cannot read {name} from {}: {error}", file.display()))?,
            None => std::env::var(name).map_err(|_| {
                format!("the secret {name} is not set, and its value is never stored")
            })?,
        };
        let value = value.trim_start_matches('\u{feff}').trim();
        if !VALUE_BYTES.contains(&value.len())
            || !value.bytes().all(|it| it.is_ascii_graphic() || it == b' ')
        {
            return Err(format!(
                "the secret {name} must be one line of 4 to 8,192 plain characters"
            ));
        }
        Ok(Self {
            endpoint: secret.endpoint.clone(),
            stand_in: secret.stand_in(),
            value: value.into(),
        })
    }
}

/// The plan has made it a real path, so a link on the way is one that was put there since.
fn read_file(path: &std::path::Path) -> std::io::Result<String> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
    let file = rustix::fs::openat2(
        CWD,
        path,
        OFlags::RDONLY | OFlags::NONBLOCK,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?;
    std::io::read_to_string(std::io::Read::take(std::fs::File::from(file), 1 << 16))
}

/// `own` are the host's. Returns the name of a header that holds some other credential.
pub fn put_in(headers: &mut HeaderMap, own: &[&Credential]) -> Result<(), &'static str> {
    // One could hold a stranger's session.
    headers.remove(COOKIE);
    // A browser can set no other header on a WebSocket, so servers take a key from this one.
    let names_a_key = |value: &HeaderValue| {
        let text = String::from_utf8_lossy(value.as_bytes()).to_lowercase();
        ["key", "bearer", "token"]
            .iter()
            .any(|it| text.contains(it))
    };
    if headers
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .any(names_a_key)
    {
        return Err("sec-websocket-protocol");
    }
    for (name, value) in headers.iter_mut().filter(|(_, value)| !value.is_empty()) {
        if let Some(&name) = HEADERS.iter().find(|it| *it == name) {
            let real = value
                .to_str()
                .ok()
                .and_then(|text| own.iter().find_map(|it| swap(text, it)));
            *value = real
                .and_then(|it| HeaderValue::try_from(it).ok())
                .ok_or(name)?;
            value.set_sensitive(true);
        }
    }
    Ok(())
}

fn swap(
    text: &str,
    Credential {
        stand_in, value, ..
    }: &Credential,
) -> Option<String> {
    let Some((scheme, rest)) = text.split_once(' ') else {
        return (text == stand_in).then(|| value.clone());
    };
    if rest.trim() == stand_in && SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme)) {
        return Some(format!("{scheme} {value}"));
    }
    let pair = STANDARD
        .decode(rest.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    // The other half must have no room for a second credential.
    let pair = match str::from_utf8(&pair).ok()?.split_once(':')? {
        (user, password) if password == stand_in && is_only_a_name(user) => {
            format!("{user}:{value}")
        }
        (user, password @ ("" | "x" | "x-oauth-basic")) if user == stand_in => {
            format!("{value}:{password}")
        }
        _ => return None,
    };
    Some(format!("{scheme} {}", STANDARD.encode(pair)))
}

fn is_only_a_name(user: &str) -> bool {
    let could_be_a_key = user.len() >= SHORTEST_KEY_BYTES
        && !user.contains('@')
        && user.contains(|it: char| it.is_ascii_digit() || it.is_ascii_uppercase());
    let is_gitlabs =
        (user.strip_prefix("gitlab+deploy-token-")).is_some_and(|it| it.parse::<u32>().is_ok());
    user.len() <= MAX_USER_BYTES && (is_gitlabs || !could_be_a_key)
}

/// Each name is decoded, and in lower case.
pub fn parameters(query: &str) -> impl Iterator<Item = (String, &str)> {
    let pairs = query
        .split(['&', ';'])
        .filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| {
        (
            percent_decode_str(name).decode_utf8_lossy().to_lowercase(),
            value,
        )
    })
}

/// The name of a parameter that holds some other credential. A stand-in there goes as it is.
pub fn find_in_query(query: &str, own: &[&Credential]) -> Option<String> {
    let is_googles = own
        .iter()
        .any(|it| it.endpoint.host.to_string().ends_with(".googleapis.com"));
    let takes_one =
        |name: &str| PARAMETERS.contains(&name) || (is_googles && matches!(name, "key" | "$key"));
    let is_foreign = |value: &str| !value.is_empty() && own.iter().all(|it| it.stand_in != value);
    parameters(query)
        .find(|(name, value)| takes_one(name) && is_foreign(value))
        .map(|(name, _)| name)
}
