//! How a sandbox is described, and the pages of a client's list.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use fumehood_plan::Ceilings;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::text;
use super::labels::Labels;
use crate::http::call::{Call, Options};
use crate::http::intake::{Place, malformed};
use crate::http::problem::Problem;
use crate::sandboxes::Sandbox;

/// The clients refuse by themselves what came later: files' metadata, and entries in a watch's events.
const ENVD_VERSION: &str = "0.5.7";
/// `get_host` puts the id before this. By default it would name a public server, and give the id away.
const DOMAIN: &str = "fumehood-has-no-ports.invalid";
const PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// A query of its own, whose names and values are escaped once more.
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
    #[serde(default)]
    order: Order,
    next_token: Option<String>,
    limit: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    #[default]
    Desc,
}

/// Two of these sort as their times do.
fn written(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// RFC 3339, with any offset.
fn read_time(text: &str) -> Option<SystemTime> {
    let Some((local, offset)) = text
        .split_at_checked(text.len().checked_sub(6)?)
        .filter(|it| it.1.starts_with(['+', '-']))
    else {
        return humantime::parse_rfc3339(text).ok();
    };
    let (hours, minutes) = offset.get(1..)?.split_once(':')?;
    let shift =
        Duration::from_secs((hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?) * 60);
    let time = humantime::parse_rfc3339_weak(local).ok()?;
    if offset.starts_with('+') {
        time.checked_sub(shift)
    } else {
        time.checked_add(shift)
    }
}

/// A size is 0 where there is no limit.
pub fn describe(sandbox: &Sandbox, labels: Labels<'_>) -> Value {
    let (limits, ram) = (sandbox.limits(), Ceilings::ram());
    let processors = || std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
    let has_hosts = sandbox.policy().is_ok_and(|it| it.network.names_hosts());
    json!({
        "sandboxID": sandbox.lease.id.reveal(),
        "templateID": labels.template(),
        "clientID": "fumehood",
        "domain": DOMAIN,
        "envdVersion": ENVD_VERSION,
        "envdAccessToken": labels.access_token,
        "metadata": labels.metadata(),
        "state": "running",
        "startedAt": written(sandbox.created()),
        "endAt": written(sandbox.end().unwrap_or_else(|| SystemTime::now() + Duration::from_secs(u32::MAX.into()))),
        "cpuCount": limits.cpus.map_or_else(processors, |it| it.0.ceil() as u64),
        "memoryMB": limits.memory.map_or(0, |it| it.bytes(ram) >> 20),
        "diskSizeMB": limits.disk.map_or(0, |it| it.bytes(ram) >> 20),
        "allowInternetAccess": has_hosts,
        "pausedRetentionSeconds": null,
        "expiresAt": null,
    })
}

fn field<'a>(described: &'a Value, name: &str) -> &'a str {
    described
        .get(name)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Where it is in the order. It holds too little of the id to stand for that.
fn position(described: &Value) -> String {
    format!(
        "{}_{:.16}",
        field(described, "startedAt"),
        field(described, "sandboxID")
    )
}

fn unescaped(text: &str) -> String {
    let once = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    once(&once(&text.replace('+', " ")))
}

impl Listing {
    pub fn page(self, mut all: Vec<Value>, place: Arc<Place>) -> Result<Response, Problem> {
        let pairs = self.metadata.iter().flat_map(|it| it.split_terminator('&'));
        let pairs = pairs.map(|it| it.split_once('=').unwrap_or((it, "")));
        let metadata =
            Vec::from_iter(pairs.map(|(name, value)| (unescaped(name), unescaped(value))));
        let after = self
            .started_after
            .map(|it| read_time(&it).ok_or_else(|| malformed("startedAfter is no time")));
        let after = after.transpose()?;
        let is_descending = self.order == Order::Desc;
        all.retain(|it| {
            let has = |(name, value): &(String, String)| {
                it.get("metadata")
                    .and_then(|all| all.get(name))
                    .is_some_and(|it| it == value)
            };
            metadata.iter().all(has)
                && self
                    .state
                    .as_ref()
                    .is_none_or(|states| states.split(',').any(|it| it == "running"))
                && self
                    .template
                    .as_ref()
                    .is_none_or(|name| name == field(it, "templateID"))
                && after.is_none_or(|time| read_time(field(it, "startedAt")) >= Some(time))
                && self.next_token.as_ref().is_none_or(|last| {
                    if is_descending {
                        position(it) < *last
                    } else {
                        position(it) > *last
                    }
                })
        });
        all.sort_by_cached_key(position);
        if is_descending {
            all.reverse();
        }
        let most = self.limit.map_or(PAGE, NonZeroUsize::get);
        let last = all.get(most - 1).filter(|_| all.len() > most).map(position);
        all.truncate(most);
        let mut response = place.reply(all)?;
        if let Some(token) = last.and_then(|it| HeaderValue::try_from(it).ok()) {
            response.headers_mut().insert("x-next-token", token);
        }
        Ok(response)
    }
}

fn own(call: &Call, is_wanted: impl Fn(Labels<'_>) -> bool) -> Vec<Value> {
    let all = call.registry.list(&call.record.client);
    let described =
        |it: &Arc<Sandbox>| Some(describe(it, Labels::of(it).filter(|it| is_wanted(*it))?));
    all.iter().filter_map(described).collect()
}

pub async fn list(call: Call, Options(listing): Options<Listing>) -> Result<Response, Problem> {
    let place = call.admit()?;
    listing.page(own(&call, |_| true), place)
}

/// For a front end to make pages of. With an idempotency key, only what was made with that.
pub async fn all(call: Call, headers: HeaderMap) -> Result<Response, Problem> {
    let key = text(&headers, "idempotency-key");
    let is_wanted = |it: Labels<'_>| key.is_none() || it.repeat().map(|it| it.key) == key;
    call.admit()?.reply(own(&call, is_wanted))
}
