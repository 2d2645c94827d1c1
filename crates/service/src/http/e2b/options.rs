//! What a client asks of a new sandbox. What cannot be done is refused, and never passed over.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use fumehood_policy::{Cpus, Limit, LimitChanges, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::home::HOME;
use super::labels::{self, Map, Repeat};
use super::surface::unsupported;
use crate::http::problem::Problem;
use crate::sandboxes::{Expiry, Fault, Registry, Wish};

/// Unless the server has an image of one of these names, they stand for the host's programs.
const DEFAULT_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// The fields that a request's own type does not name.
pub type Others = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    metadata: Option<Map>,
    env_vars: Option<Map>,
    cpu_count: Option<NonZeroU32>,
    #[serde(rename = "memoryMB")]
    memory: Option<NonZeroU32>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    network: Option<Others>,
    #[serde(flatten)]
    others: Others,
}

/// So many seconds from now.
pub fn end_after(registry: &Registry, seconds: Option<u32>) -> SystemTime {
    let usual = DEFAULT_TIMEOUT.min(registry.settings.idle_timeout.unwrap_or(Duration::MAX));
    SystemTime::now() + seconds.map_or(usual, |it| Duration::from_secs(it.into()))
}

/// Whether a sandbox here is as the option says, with nothing done about it.
fn is_so_already(name: &str, value: &Value) -> bool {
    match name {
        _ if value.is_null() => true,
        "secure" => true,
        "autoPause" | "allowPublicTraffic" | "exposeLocalhostPorts" => *value == false,
        "autoResume" => *value == json!({ "enabled": false }),
        "volumeMounts" | "allowOut" | "denyOut" | "dnsServers" | "httpsPorts" => {
            *value == json!([])
        }
        "rules" => *value == json!({}),
        _ => false,
    }
}

pub fn refuse_any(others: &Others) -> Result<(), Problem> {
    match others
        .iter()
        .find(|(name, value)| !is_so_already(name, value))
    {
        Some((name, _)) => Err(unsupported(format_args!(
            "the option {:?}",
            format!("{name:.100}")
        ))),
        None => Ok(()),
    }
}

impl NewSandbox {
    pub fn into_wish(
        self,
        registry: &Registry,
        repeat: Option<Repeat<'_>>,
    ) -> Result<Wish, Problem> {
        let mut network = self.network.unwrap_or_default();
        let denies_all = network.get("denyOut") == Some(&json!(["0.0.0.0/0"]));
        network.retain(|name, _| !(denies_all && name == "denyOut"));
        refuse_any(&self.others).and(refuse_any(&network))?;
        let is_offline = denies_all || self.allows_internet == Some(false);
        let has_hosts = registry.engine.sandboxes.policy.network.names_hosts();
        if self.allows_internet == Some(true) && !is_offline && !has_hosts {
            return Err(unsupported(
                "allow_internet_access on this server, whose policy allows no host",
            ));
        }
        let is_image = registry.settings.images.contains_key(&self.template)
            || !DEFAULT_TEMPLATES.contains(&&*self.template);
        let labels = labels::new(&self.template, self.metadata.unwrap_or_default(), repeat);
        Ok(Wish {
            from: None,
            image: is_image.then_some(self.template),
            env: self.env_vars.unwrap_or_default(),
            limits: LimitChanges {
                cpus: self.cpu_count.map(|it| Limit(Some(Cpus(it.get().into())))),
                memory: self
                    .memory
                    .map(|it| Limit(Some(Size::mebibytes(it.get().into())))),
                ..LimitChanges::default()
            },
            expiry: Some(Expiry::At(end_after(registry, self.timeout))),
            home: Some(HOME.into()),
            is_offline,
            labels: labels.map_err(Fault::from)?,
        })
    }
}
