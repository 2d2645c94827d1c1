//! squid.conf: the first `http_access` line whose ACLs all match decides.

use std::collections::{HashMap, HashSet};

use super::config::Config;
use super::pattern::{self, Syntax};
use crate::model::{Policy, Value};
use crate::source::{Span, Text, UNKNOWN};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

struct Acl {
    kind: String,
    entries: Vec<Value>,
    /// A `dstdomain` without `-n`, which looks an address up to get a name.
    reverse_lookup: Option<Span>,
}

impl Acl {
    fn syntax(&self) -> Option<Syntax> {
        match self.kind.as_str() {
            "dstdomain" | "ssl::server_name" | "dst" => Some(Syntax::Domain),
            "dstdom_regex" | "url_regex" | "ssl::server_name_regex" => Some(Syntax::Regex),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Squid {
    acls: HashMap<String, Acl>,
    /// Where other destinations are refused: for every request, and for `CONNECT`.
    limited: Option<Span>,
    tunnels_limited: Option<Span>,
    /// The names and numbers of the ports where every connection goes through `ssl_bump`.
    bumped_ports: HashSet<String>,
    limits_ports: bool,
    open: Option<Text>,
    unread: bool,
}

pub fn read(config: &mut Config<'_>, lines: &[Value]) -> Policy {
    let (mut squid, mut all) = (Squid::default(), Vec::new());
    let mut is_decided = false;
    for line in lines {
        is_decided |= line.text == "http_access deny all";
        match line.text.strip_prefix("include ").map(str::trim) {
            Some(path) if path.contains('*') => {
                let included = config.folder(paths::parent(path), line.span);
                // The image's own files may allow the local network.
                if included.is_empty() && !std::mem::replace(&mut is_decided, true) {
                    config
                        .loader
                        .gap(2, line.span, "the files that this includes were not read");
                }
                all.extend(included)
            }
            Some(path) => all.extend(config.list(&Text::new(path, line.span)).unwrap_or_default()),
            None => all.push(line.clone()),
        }
    }
    let lines = directives(&all);
    let mut spliced = Vec::new();
    for (words, line) in &lines {
        match words.as_slice() {
            ["acl", name, kind, entries @ ..] => squid.define(config, name, kind, entries, line),
            ["ssl_bump", "splice" | "bump", names @ ..] => spliced.extend_from_slice(names),
            ["ssl_bump", "terminate", "all"] if !spliced.contains(&"all") => {
                squid.tunnels_limited = Some(line.span);
                spliced.drain(..).for_each(|name| squid.allow(config, name));
            }
            ["https_port", port, options @ ..] if options.contains(&"ssl-bump") => {
                let name = options
                    .iter()
                    .find_map(|option| option.strip_prefix("name="));
                squid
                    .bumped_ports
                    .extend(name.into_iter().chain([*port]).map(str::to_owned));
            }
            ["http_port", port, ..]
                if config.container.is_workplace()
                    && !port.starts_with("127.")
                    && !port.starts_with("localhost") =>
            {
                config.weakness(
                    "listens on every interface, so neighbouring containers can use it",
                    line.span,
                )
            }
            _ => squid.unread |= !line.is_known() && words.len() < 2,
        }
    }
    let mut last = None;
    for (words, line) in &lines {
        let ["http_access", verb, names @ ..] = words.as_slice() else {
            continue;
        };
        last = Some((*verb, line.span));
        // To match an address, squid looks the name up, before any later line can refuse it.
        if squid.limited.is_none()
            && *verb == "deny"
            && let [only] = names
            && squid.is_of_kind(only, &["dst"])
        {
            config.rules.resolves_any.get_or_insert(line.span);
        }
        if *verb == "allow" {
            squid.allow_line(config, names, line.span);
        } else if names == ["all"] {
            return squid.policy(line.span);
        } else {
            squid.deny_line(config, names, line.span);
        }
    }
    // What no line matches gets the opposite of the last line.
    match (last, squid.limited) {
        (Some(("deny", span)), None) => Policy::Open(Text::new(
            "the last rule denies only some requests, so squid allows the rest",
            span,
        )),
        (Some((_, span)), _) => squid.policy(span),
        (None, _) => Policy::Unread,
    }
}

/// The words of each directive. A continued `acl` is one for each line, so that its entries keep their places.
fn directives(lines: &[Value]) -> Vec<(Vec<&str>, &Value)> {
    let (mut all, mut is_continued) = (Vec::<(Vec<&str>, &Value)>::new(), false);
    for line in lines {
        let start = line.text.strip_suffix('\\');
        let words = start
            .unwrap_or(&line.text)
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        match all.last_mut().filter(|_| is_continued) {
            Some((earlier, _)) => match *earlier.as_slice() {
                ["acl", name, kind, ..] => {
                    all.push((["acl", name, kind].into_iter().chain(words).collect(), line))
                }
                _ => earlier.extend(words),
            },
            None => all.push((words.collect(), line)),
        }
        is_continued = start.is_some();
    }
    all
}

impl Squid {
    fn policy(self, span: Span) -> Policy {
        match self.open {
            Some(open) => Policy::Open(open),
            None if self.unread => Policy::Unread,
            None => Policy::Allowlist(self.limited.unwrap_or(span)),
        }
    }

    fn define(
        &mut self,
        config: &mut Config<'_>,
        name: &str,
        kind: &str,
        words: &[&str],
        line: &Value,
    ) {
        let reverse_lookup = (kind == "dstdomain" && !words.contains(&"-n")).then_some(line.span);
        let acl = self.acls.entry(name.to_owned()).or_insert_with(|| Acl {
            kind: kind.to_owned(),
            entries: Vec::new(),
            reverse_lookup,
        });
        config
            .loader
            .spend(words.len() * (1 + line.origins.len() / 4));
        for word in
            words
                .iter()
                .filter(|word| !word.starts_with('-'))
                .take(if config.loader.exhausted() {
                    0
                } else {
                    words.len()
                })
        {
            match word.strip_prefix('"') {
                Some(path) => acl.entries.extend(
                    config
                        .list(&Text::new(path.trim_end_matches('"'), line.span))
                        .unwrap_or_default(),
                ),
                None => acl.entries.push(line.with_text(word)),
            }
        }
    }

    fn is_destination(&self, name: &str) -> bool {
        name == "to_localhost"
            || self
                .acls
                .get(name)
                .is_some_and(|acl| acl.syntax().is_some())
    }

    fn is_of_kind(&self, name: &str, kinds: &[&str]) -> bool {
        self.acls
            .get(name.trim_start_matches('!'))
            .is_some_and(|acl| kinds.contains(&acl.kind.as_str()))
    }

    /// Whether an ACL matches only connections to ports that go through `ssl_bump`.
    fn is_bumped(&self, name: &str) -> bool {
        self.acls.get(name).is_some_and(|acl| {
            matches!(acl.kind.as_str(), "myportname" | "myport" | "localport")
                && (1..=limits::FIREWALL_PORTS).contains(&acl.entries.len())
                && acl
                    .entries
                    .iter()
                    .all(|port| self.bumped_ports.contains(&port.text))
        })
    }

    fn allow(&mut self, config: &mut Config<'_>, name: &str) {
        let Some((acl, syntax)) = self
            .acls
            .get_mut(name)
            .and_then(|acl| acl.syntax().map(|syntax| (acl, syntax)))
        else {
            return;
        };
        for entry in std::mem::take(&mut acl.entries) {
            // Nobody owns more than a /8.
            let bits = entry
                .text
                .rsplit_once('/')
                .and_then(|(_, bits)| bits.parse::<u8>().ok());
            let open = match acl.kind == "dst" && bits.is_some_and(|bits| bits < 8) {
                true => Some(Text::new("this range is the internet at large", entry.span)),
                false => pattern::allow(config, &entry, syntax),
            };
            self.open = self.open.take().or(open);
        }
        if let Some(span) = acl.reverse_lookup.take() {
            config.weakness("matches an IP address by its reverse name, which the address's owner chooses; add `-n`", span);
        }
    }

    fn allow_line(&mut self, config: &mut Config<'_>, names: &[&str], span: Span) {
        let is_tunnel = names.iter().any(|name| {
            name.eq_ignore_ascii_case("CONNECT")
                || self.is_of_kind(name, &["at_step"])
                || self.is_bumped(name)
        });
        // Only its own container is a sidecar's localhost.
        let is_for_others = names.contains(&"manager")
            || names.contains(&"localhost")
                && !config.container.is_workplace()
                && !config.container.egress.shares_stack;
        let is_limited = self.limited.is_some() || is_tunnel && self.tunnels_limited.is_some();
        if names.iter().any(|name| self.is_destination(name)) {
            names.iter().for_each(|name| self.allow(config, name));
            let may_tunnel =
                is_tunnel || !names.iter().any(|name| self.is_of_kind(name, &["method"]));
            if may_tunnel
                && !names.iter().any(|name| self.is_of_kind(name, &["port"]))
                && !std::mem::replace(&mut self.limits_ports, true)
            {
                config.weakness("tunnels to any port of an allowed host", span);
            }
        } else if names.iter().any(|name| {
            name.contains(UNKNOWN)
                || self.is_undefined(name)
                || self.is_of_kind(
                    name,
                    &["external", "any-of", "all-of", "proxy_auth", "note"],
                )
        }) {
            self.unread = true;
        } else if !is_for_others && !is_limited && self.open.is_none() {
            self.open = Some(Text::new(
                "this rule allows requests whatever their destination",
                span,
            ));
        }
    }

    /// squid refuses to start with such a name, so a template must get its definition later.
    fn is_undefined(&self, name: &str) -> bool {
        const BUILT_IN: &str =
            "all localhost localnet manager to_localhost CONNECT SSL_ports Safe_ports";
        let name = name.trim_start_matches('!');
        !self.acls.contains_key(name) && !is_listed(name, BUILT_IN)
    }

    fn deny_line(&mut self, config: &mut Config<'_>, names: &[&str], span: Span) {
        self.limits_ports |= names == ["CONNECT"]
            || names
                .iter()
                .any(|name| name.starts_with('!') && self.is_of_kind(name, &["port"]));
        let (spared, others): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| {
            name.strip_prefix('!')
                .is_some_and(|name| self.is_destination(name))
        });
        match others.as_slice() {
            _ if spared.is_empty() => return,
            [] | ["all"] => self.limited = self.limited.or(Some(span)),
            [only] if only.eq_ignore_ascii_case("CONNECT") => self.tunnels_limited = Some(span),
            _ => return,
        }
        spared
            .iter()
            .for_each(|name| self.allow(config, name.trim_start_matches('!')));
    }
}
