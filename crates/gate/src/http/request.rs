//! Judges one request, and makes it ready for the server.

use fumehood_policy::{Denial, Endpoint, UrlRule, normalise_path, shell_word};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};

use super::credentials::{self, Credential};

/// With these a server would take the request for another than the one that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
/// With these a server would compress or recode an echoed secret, or send it in slices.
const HIDE_A_SECRET: [&str; 6] = [
    "accept-charset",
    "sec-websocket-extensions",
    "grpc-accept-encoding",
    "connect-accept-encoding",
    "range",
    "if-range",
];
/// With these a front end could pass the request to another site than the one that was dialled.
const OTHER_HOSTS: [&str; 2] = ["forwarded", "x-forwarded-host"];
/// The gate checks, sets or drops these too.
const OTHERS_JUDGED: [&str; 6] = [
    "accept-encoding",
    "cookie",
    "expect",
    "host",
    "sec-websocket-protocol",
    "upgrade",
];
const MAX_SHOWN: usize = 200;

/// What holds on one connection.
pub struct Terms<'a> {
    pub endpoint: &'a Endpoint,
    pub is_tls: bool,
    pub urls: Vec<&'a UrlRule>,
    pub credentials: Vec<&'a Credential>,
}

pub fn is_for_a_websocket(headers: &HeaderMap) -> bool {
    (headers.get(header::UPGRADE))
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

impl Terms<'_> {
    /// The scheme and the authority that were dialled.
    fn origin(&self) -> (&'static str, String) {
        match self.is_tls {
            true => ("https", self.endpoint.text(443)),
            false => ("http", self.endpoint.text(80)),
        }
    }

    /// Without its query, which may hold a credential.
    fn target(&self, request: &Request<Incoming>) -> String {
        let ((scheme, authority), path) = (self.origin(), request.uri().path());
        let whole = format!("{} {scheme}://{authority}{path}", request.method());
        whole.chars().take(MAX_SHOWN).collect()
    }

    pub fn prepare(&self, request: &mut Request<Incoming>) -> Result<(), Denial> {
        let target = self.target(request);
        let deny = |rule: &str, fix: &str| Denial::new("request", &target, rule, fix);
        for names in [&OVERRIDES[..], &OTHER_HOSTS] {
            drop_other_spellings(request.headers_mut(), names);
        }
        if request.method() == Method::CONNECT
            || !self.names_the_host_dialled(request)
            || self.spell_out_the_origin(request).is_none()
        {
            return Err(deny(
                "it names another host than the one that was dialled",
                "connect to the host that the request is for",
            ));
        }
        if !self.urls.is_empty() {
            self.narrow(request).map_err(|(rule, is_mendable)| {
                let fix = format!("--allow-url {}", shell_word(&target));
                deny(rule, if is_mendable { &fix } else { "have the client send a plain request, or allow the whole host in place of its URLs" })
            })?;
        }
        // Any other protocol would carry requests that nobody has judged.
        match is_for_a_websocket(request.headers()) {
            true => request
                .headers_mut()
                .insert(header::UPGRADE, HeaderValue::from_static("websocket")),
            false => request.headers_mut().remove(header::UPGRADE),
        };
        request.headers_mut().remove(header::EXPECT);
        if self.credentials.is_empty() {
            return Ok(());
        }
        for names in [&HIDE_A_SECRET[..], &OTHERS_JUDGED, &credentials::HEADERS] {
            drop_other_spellings(request.headers_mut(), names);
        }
        let foreign = credentials::find_in_query(
            request.uri().query().unwrap_or_default(),
            &self.credentials,
        );
        let headers = request.headers_mut();
        if let Some(place) = foreign.or_else(|| {
            credentials::put_in(headers, &self.credentials)
                .err()
                .map(Into::into)
        }) {
            let rule = format!(
                "its {place} holds another credential than the host's secret, which could lead to a stranger's account"
            );
            return Err(deny(
                &rule,
                "have the program use the secret's variable as it is, beside no user name that looks like a key",
            ));
        }
        // The reply is to be searched.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        for name in HIDE_A_SECRET {
            headers.remove(name);
        }
        Ok(())
    }

    fn names_the_host_dialled(&self, request: &Request<Incoming>) -> bool {
        let in_headers = request
            .headers()
            .get_all(header::HOST)
            .iter()
            .map(|it| it.to_str().unwrap_or_default());
        let mut named = in_headers
            .chain(request.uri().authority().map(|it| it.as_str()))
            .peekable();
        let is_plain = |text: &str| {
            text.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it))
        };
        let is_own = |text| {
            is_plain(text)
                && Endpoint::parse(text, self.endpoint.port).is_ok_and(|it| it == *self.endpoint)
        };
        named.peek().is_some() && named.all(is_own)
    }

    /// A front end that knows only the usual spelling would pass any other to its default site. That site
    /// could be sent the secret, or have URL rules of its own.
    fn spell_out_the_origin(&self, request: &mut Request<Incoming>) -> Option<()> {
        // Every name for a host port has the same rules, and a client may have signed the one that it used.
        if self.credentials.is_empty() && self.endpoint.is_host_port() {
            return Some(());
        }
        let ((scheme, authority), headers) = (self.origin(), request.headers_mut());
        for name in OTHER_HOSTS {
            headers.remove(name);
        }
        if headers.contains_key(header::HOST) {
            headers.insert(header::HOST, authority.parse().ok()?);
        }
        if request.uri().authority().is_some() {
            let mut parts = std::mem::take(request.uri_mut()).into_parts();
            (parts.scheme, parts.authority) = (scheme.parse().ok(), authority.parse().ok());
            *request.uri_mut() = Uri::from_parts(parts).ok()?;
        }
        Some(())
    }

    /// The error is the rule, and whether one more URL rule would allow it.
    fn narrow(&self, request: &mut Request<Incoming>) -> Result<(), (&'static str, bool)> {
        let sends_anything = is_for_a_websocket(request.headers())
            || (matches!(*request.method(), Method::GET | Method::HEAD)
                && !request.body().is_end_stream())
            || OVERRIDES
                .iter()
                .any(|name| request.headers().contains_key(*name))
            || credentials::parameters(request.uri().query().unwrap_or_default())
                .any(|(name, _)| name == "_method");
        let moves = request.headers().contains_key("x-original-url")
            || request.headers().contains_key("x-rewrite-url");
        let path = normalise_path(request.uri().path()).filter(|_| !moves);
        let mut for_path = self.urls.iter().filter(|rule| {
            rule.has_every_path() || path.as_ref().is_some_and(|it| rule.has_path(it))
        });
        let method = request.method().as_str();
        match for_path
            .find(|rule| rule.has_method(method) && (rule.has_every_method() || !sends_anything))
        {
            Some(rule) if rule.has_every_path() => Ok(()),
            Some(_) => replace_path(request.uri_mut(), path.unwrap_or_default())
                .ok_or(("its path cannot be read", false)),
            None if path.is_none() => Err(("servers differ on what its path means", false)),
            None if sends_anything => Err((
                "it has a body, an upgrade or an override that its method does not show",
                false,
            )),
            None => Err(("no URL rule of the host allows it", true)),
        }
    }
}

/// CGI and its kin read a header's punctuation as hyphens.
fn usual_spelling(name: &HeaderName) -> String {
    name.as_str().replace(['_', '.'], "-")
}

/// Whether a header of this name, in any spelling, could change what the gate does with a request.
pub fn is_judged(name: &HeaderName) -> bool {
    let (usual, lists) = (
        usual_spelling(name),
        [
            &OVERRIDES[..],
            &HIDE_A_SECRET,
            &OTHER_HOSTS,
            &OTHERS_JUDGED,
            &credentials::HEADERS,
        ],
    );
    lists.iter().any(|names| names.contains(&usual.as_str()))
}

/// A server could take these for ones that are judged.
fn drop_other_spellings(headers: &mut HeaderMap, judged: &[&str]) {
    let is_another_spelling = |name: &&HeaderName| {
        let usual = usual_spelling(name);
        usual != name.as_str() && judged.contains(&usual.as_str())
    };
    for name in Vec::from_iter(headers.keys().filter(is_another_spelling).cloned()) {
        headers.remove(name);
    }
}

/// The server gets the path that was judged.
fn replace_path(uri: &mut Uri, path: String) -> Option<()> {
    let whole = uri
        .query()
        .map_or(path.clone(), |query| format!("{path}?{query}"));
    let mut parts = std::mem::take(uri).into_parts();
    parts.path_and_query = Some(whole.parse().ok()?);
    Uri::from_parts(parts).ok().map(|new| *uri = new)
}
