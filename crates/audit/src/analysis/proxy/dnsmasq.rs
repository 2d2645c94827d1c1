//! dnsmasq's configuration: which names it passes on to a server outside.

use super::config::Config;
use super::pattern::{self, Syntax};
use crate::model::{Policy, Value};
use crate::source::Text;

pub fn read(config: &mut Config<'_>, lines: &[Value]) -> Policy {
    let (mut refuses_rest, mut no_resolv, mut forwards) = (None, None, None);
    for line in lines {
        let setting = line.text.split(" #").next().unwrap_or("").trim();
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        match (
            name,
            value
                .strip_prefix('/')
                .and_then(|value| value.rsplit_once('/')),
        ) {
            ("no-resolv", _) => no_resolv = Some(line.span),
            ("address" | "local", Some(("#", _))) | ("server", Some(("#", ""))) => {
                refuses_rest = Some(line.span)
            }
            ("server", None | Some(("#", _))) => forwards = forwards.or(Some(line.span)),
            ("server", Some((domains, server))) if !server.is_empty() => {
                for domain in domains.split('/').take(64) {
                    let entry = format!(".{}", domain.trim_start_matches(['*', '.']));
                    pattern::allow(config, &line.with_text(&entry), Syntax::Domain);
                }
            }
            _ => {}
        }
    }
    match (
        refuses_rest.or(no_resolv.filter(|_| forwards.is_none())),
        forwards.or(lines.first().map(|line| line.span)),
    ) {
        (Some(span), _) => Policy::Allowlist(span),
        (None, Some(span)) if lines.iter().all(|line| line.text.len() > 3) => Policy::Open(
            Text::new("every name is passed on to a server outside", span),
        ),
        _ => Policy::Unread,
    }
}
