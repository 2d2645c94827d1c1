//! A rule that narrows a host to some methods and paths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use crate::units::ValueError;

/// Written as `GET,HEAD https://HOST/PATH/**`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UrlRule {
    /// None stands for all.
    methods: Vec<String>,
    pub is_tls: bool,
    pub endpoint: Endpoint,
    path: String,
}

/// A request's path as a server should read it: without dot segments, and with nothing escaped that need
/// not be. `None` if servers disagree about what it means.
pub fn normalise_path(path: &str) -> Option<String> {
    let mut pieces = path.strip_prefix('/')?.split('%');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece
            .split_at_checked(2)
            .filter(|(it, _)| it.bytes().all(|it| it.is_ascii_hexdigit()))?;
        match u8::from_str_radix(digits, 16).ok()? {
            // Some servers decode these before they look at the path, or decode twice. 0xc0 and 0xc1
            // can spell a dot or a slash the long way.
            b'/' | b'\\' | b'.' | b'%' | b';' | b'?' | b'#' | ..0x20 | 0x7f | 0xc0 | 0xc1 => {
                return None;
            }
            byte if byte.is_ascii_alphanumeric() || b"-_~".contains(&byte) => {
                plain.push(byte.into())
            }
            byte => plain += &format!("%{byte:02X}"),
        }
        plain += rest;
    }
    if plain.starts_with('/')
        || plain.contains("//")
        || plain.contains(['\\', ';', '#'])
        || !plain.is_ascii()
    {
        return None;
    }
    let mut segments = Vec::new();
    for segment in plain.split('/') {
        match segment {
            "." => {}
            ".." => drop(segments.pop()?),
            // Windows drops dots and spaces at the end of a name.
            _ if segment.starts_with("..")
                && segment.replace("%20", "").bytes().all(|it| it == b'.') =>
            {
                return None;
            }
            _ => segments.push(segment),
        }
    }
    let is_folder = matches!(plain.rsplit('/').next(), Some("." | ".."));
    segments.extend(is_folder.then_some(""));
    Some(format!("/{}", segments.join("/")))
}

/// Each `*` stands for any text, so the first place that fits each piece is the best.
fn segment_matches(pattern: &str, segment: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = pieces.next().and_then(|start| segment.strip_prefix(start)) else {
        return false;
    };
    let Some(end) = pieces.next_back() else {
        return rest.is_empty();
    };
    pieces.all(|piece| {
        rest.split_once(piece)
            .map(|(_, later)| rest = later)
            .is_some()
    }) && rest.ends_with(end)
}

impl UrlRule {
    pub fn has_every_path(&self) -> bool {
        self.path == "/**"
    }

    pub fn has_every_method(&self) -> bool {
        self.methods.is_empty()
    }

    pub fn has_method(&self, method: &str) -> bool {
        let has = |wanted| self.methods.iter().any(|it| it == wanted);
        self.has_every_method() || has(method) || (method == "HEAD" && has("GET"))
    }

    pub fn has_path(&self, normalised: &str) -> bool {
        let mut segments = normalised.split('/');
        for pattern in self.path.split('/') {
            match segments.next() {
                Some(_) if pattern == "**" => return true,
                Some(segment) if segment_matches(pattern, segment) => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }
}

impl FromStr for UrlRule {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let fault =
            |why: &str| ValueError(format!("{why}, as in 'GET https://example.com/files/**'"));
        let (methods, url) = text
            .trim()
            .rsplit_once(char::is_whitespace)
            .ok_or_else(|| fault("write a method and a URL"))?;
        if methods.contains("://") {
            return Err(fault("write a space in a URL as %20"));
        }
        let mut methods =
            Vec::from_iter(methods.split(',').map(|it| it.trim().to_ascii_uppercase()));
        if methods == ["*"] {
            methods.clear();
        }
        if methods
            .iter()
            .any(|it| it.is_empty() || !it.bytes().all(|it| it.is_ascii_uppercase()))
        {
            return Err(fault("write methods with commas between them, or *"));
        }
        let (is_tls, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err(fault("start the URL with https:// or http://")),
        };
        let (host, path) = rest.split_once('/').ok_or_else(|| fault("give a path"))?;
        let path = normalise_path(&format!("/{path}")).filter(|it| !it.contains('?'));
        let path = path.ok_or_else(|| fault("write a plain path, with no query"))?;
        if path.strip_suffix("/**").unwrap_or(&path).contains("**") {
            return Err(fault("put ** only at the end, after a slash"));
        }
        let endpoint = Endpoint::parse(host, if is_tls { 443 } else { 80 })?;
        Ok(Self {
            methods,
            is_tls,
            endpoint,
            path,
        })
    }
}

impl fmt::Display for UrlRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods = if self.has_every_method() {
            "*".into()
        } else {
            self.methods.join(",")
        };
        let (scheme, port) = if self.is_tls {
            ("https", 443)
        } else {
            ("http", 80)
        };
        write!(
            formatter,
            "{methods} {scheme}://{}{}",
            self.endpoint.text(port),
            self.path
        )
    }
}

impl TryFrom<String> for UrlRule {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<UrlRule> for String {
    fn from(rule: UrlRule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_judged_as_a_server_would_read_it_or_not_at_all() {
        let rule: UrlRule = " get , Post HTTPS://A.example.:443/a/*.t*z/** "
            .parse()
            .unwrap();
        assert_eq!(rule.to_string(), "GET,POST https://a.example/a/*.t*z/**");
        assert!(rule.has_method("HEAD") && !rule.has_method("PUT") && !rule.has_method("get"));
        let judged = |path: &str| normalise_path(path).map(|it| rule.has_path(&it));
        for path in [
            "/a/b.tgz/",
            "/a/.tz/c/d",
            "/%61/./b.tgz/c%20d",
            "/x/../a/b.tgz/c/..",
        ] {
            assert_eq!(judged(path), Some(true), "{path}");
        }
        for path in [
            "/a/b.tgz",
            "/a/b.tgz/../../x",
            "/ab/b.tgz/c",
            "/A/b.tgz/c",
            "/a/x/b.tgz/c",
            "/",
        ] {
            assert_eq!(judged(path), Some(false), "{path}");
        }
        for end in [
            "%2e%2e/x",
            "..%2fx",
            "..;/x",
            "..\\x",
            "%252e",
            "/x",
            "%c0%ae",
            "%0",
            "%00",
            "..%20/x",
            "../../../x",
        ] {
            assert_eq!(judged(&format!("/a/b.tgz/{end}")), None, "{end}");
        }
    }
}
