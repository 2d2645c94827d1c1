//! tinyproxy.conf, whose filter is a blocklist unless `FilterDefaultDeny` turns it round.

use super::config::Config;
use super::pattern::{self, Syntax};
use crate::model::{Policy, Value};
use crate::source::Text;

pub fn read(config: &mut Config<'_>, lines: &[Value]) -> Policy {
    let setting = |name: &str| {
        lines.iter().rev().find_map(|line| {
            let (key, value) = line.text.split_once(char::is_whitespace)?;
            key.eq_ignore_ascii_case(name)
                .then(|| Text::new(value.trim().trim_matches('"'), line.span))
        })
    };
    let is_on = |flag: &Text| matches!(flag.value.to_ascii_lowercase().as_str(), "yes" | "on");
    let Some(filter) = setting("Filter") else {
        let first = lines.first().filter(|_| lines.iter().all(Value::is_known));
        return first.map_or(Policy::Unread, |line| {
            Policy::Open(Text::new(
                "there is no `Filter`, so every host is allowed",
                line.span,
            ))
        });
    };
    let Some(deny) = setting("FilterDefaultDeny").filter(is_on) else {
        return match setting("FilterDefaultDeny") {
            Some(flag) if !matches!(flag.value.to_ascii_lowercase().as_str(), "no" | "off") => {
                Policy::Unread
            }
            flag => Policy::Open(Text::new(
                "without `FilterDefaultDeny Yes`, the filter only lists what is refused",
                flag.unwrap_or(filter).span,
            )),
        };
    };
    if setting("ConnectPort").is_none() {
        config.weakness("tunnels to any port of an allowed host", filter.span);
    }
    let syntax = if setting("FilterType").is_some_and(|kind| kind.value == "fnmatch") {
        Syntax::Glob
    } else {
        Syntax::Regex
    };
    let entries = config.list(&filter).unwrap_or_default();
    let open: Vec<_> = entries
        .iter()
        .filter_map(|entry| pattern::allow(config, entry, syntax))
        .collect();
    open.into_iter()
        .next()
        .map_or(Policy::Allowlist(deny.span), Policy::Open)
}
