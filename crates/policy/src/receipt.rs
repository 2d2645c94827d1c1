//! What was observed of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::backend::{Backend, variant_named};
use crate::remedy::Remedy;
use crate::scan::Scan;
use crate::units::ValueError;

/// One thing that a sandbox holds in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Control {
    Identity,
    Privileges,
    Filesystem,
    Network,
    Syscalls,
    Processes,
    Environment,
    Memory,
    Tasks,
    Cpu,
    Disk,
    Time,
    Output,
}

impl Control {
    /// Every control, in the order of a receipt.
    pub const ALL: &[Self] = &[
        Self::Identity,
        Self::Privileges,
        Self::Filesystem,
        Self::Network,
        Self::Syscalls,
        Self::Processes,
        Self::Environment,
        Self::Memory,
        Self::Tasks,
        Self::Cpu,
        Self::Disk,
        Self::Time,
        Self::Output,
    ];
}

impl FromStr for Control {
    type Err = ValueError;

    fn from_str(name: &str) -> Result<Self, ValueError> {
        variant_named(name)
    }
}

impl fmt::Display for Control {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// How firmly a control held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// By the kernel.
    Enforced,
    /// fumehood watches and kills, so a brief overshoot is possible.
    Supervised,
    /// It could not be confirmed, and the policy let the run go on.
    Waived,
    /// The policy asked for none.
    Off,
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What was observed of one control. The texts are for people, and their wording may change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ControlReport {
    pub state: State,
    pub mechanism: String,
    /// What was read back or probed in this run.
    pub evidence: String,
    /// What the control does not count or stop on this host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub misses: Vec<String>,
}

impl ControlReport {
    #[doc(hidden)]
    pub fn new(state: State, mechanism: impl Into<String>, evidence: impl Into<String>) -> Self {
        Self {
            state,
            mechanism: mechanism.into(),
            evidence: evidence.into(),
            misses: Vec::new(),
        }
    }

    #[doc(hidden)]
    pub fn missing<'a>(mut self, misses: impl IntoIterator<Item = &'a str>) -> Self {
        self.misses.extend(misses.into_iter().map(String::from));
        self
    }
}

/// How a run ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The command exited by itself.
    Exited { code: i32 },
    /// A signal ended the command.
    Signaled { signal: i32 },
    /// A limit ended the run.
    Limit { limit: Control },
    /// The command never started.
    Refused { reason: String },
}

impl Outcome {
    /// The exit status of `fumehood run` for this outcome.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Exited { code } => u8::try_from(*code).unwrap_or(u8::MAX),
            Self::Signaled { signal } => u8::try_from(*signal).map_or(u8::MAX, |n| n | 128),
            Self::Limit {
                limit: Control::Time | Control::Cpu,
            } => 124,
            Self::Limit { .. } => 137,
            Self::Refused { .. } => 125,
        }
    }

    /// Whether the command exited with status 0.
    pub fn success(&self) -> bool {
        *self == Self::Exited { code: 0 }
    }
}

/// What the whole process tree used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
}

/// Something that the command tried and was refused. `target` is the command's own text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Denial {
    pub operation: String,
    pub target: String,
    pub rule: String,
    pub count: u64,
    /// The narrowest change that would allow it.
    pub fix: String,
    /// What the rule prevents, where that is not plain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

impl Denial {
    /// The target of a write that the disk limit refused.
    #[doc(hidden)]
    pub const SCRATCH: &str = "the scratch";

    #[doc(hidden)]
    pub fn new(
        operation: impl Into<String>,
        target: impl Into<String>,
        rule: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            operation: operation.into(),
            target: target.into(),
            rule: rule.into(),
            count: 1,
            fix: fix.into(),
            why: None,
            remedy: None,
        }
    }

    /// A connection to a port of loopback at which the sandbox has no server.
    #[doc(hidden)]
    pub fn of_host_port(port: u16) -> Self {
        let rule = "nothing listens there inside the sandbox";
        Self {
            remedy: Some(Remedy::HostPort(port)),
            why: Some("a server on the host may trust whoever can reach it".into()),
            ..Self::new(
                "connect",
                format!("localhost:{port}"),
                rule,
                format!("--host-port {port}"),
            )
        }
    }
}

/// What passed between the command and one host and port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Traffic {
    /// The name or address that the command asked for; `localhost` for a host port.
    pub host: String,
    pub port: u16,
    pub connections: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// The image that a container or a root was made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Image {
    /// As it was asked for.
    pub reference: String,
    /// For a container, the engine's ID of the image. For a root, the digest that the reference led to.
    pub digest: String,
}

impl Image {
    #[doc(hidden)]
    pub fn new(reference: String, digest: String) -> Self {
        Self { reference, digest }
    }
}

/// The record of one run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Receipt {
    /// The version of this format.
    pub version: u32,
    pub backend: Backend,
    /// Present in the service, whose log has the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// Present under the Docker backend, and with a `rootfs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Whether the command was a fork of a Python that had already made its imports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warm: bool,
    pub outcome: Outcome,
    /// Present if some of what the command printed could not be passed on, as to a full disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_error: Option<String>,
    pub usage: Usage,
    /// Every control, unless the run was refused.
    pub controls: BTreeMap<Control, ControlReport>,
    pub denials: Vec<Denial>,
    /// What may not be as the caller meant, such as a pattern that nearly matches a file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The hosts that were reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Traffic>,
    /// Present if the policy asked for a scan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan: Option<Scan>,
}

impl Receipt {
    #[doc(hidden)]
    pub fn new(backend: Backend, outcome: Outcome) -> Self {
        Self {
            version: 1,
            backend,
            request_id: None,
            image: None,
            warm: false,
            outcome,
            output_error: None,
            usage: Usage::default(),
            controls: BTreeMap::new(),
            denials: Vec::new(),
            warnings: Vec::new(),
            hosts: Vec::new(),
            scan: None,
        }
    }

    #[doc(hidden)]
    pub fn refused(backend: Backend, reason: impl fmt::Display) -> Self {
        let reason = reason.to_string();
        Self::new(backend, Outcome::Refused { reason })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_version_1_receipt_opens_whole() {
        let stored = serde_json::json!({
            "version": 1, "backend": "namespaces",
            "outcome": { "kind": "limit", "limit": "memory" },
            "usage": { "wall_ms": 41, "cpu_ms": 38, "peak_memory_bytes": 268435456 },
            "controls": { "network": { "state": "enforced", "mechanism": "m", "evidence": "e" } },
            "denials": [{ "operation": "write", "target": "t", "rule": "r", "count": 1, "fix": "f" }]
        });
        let receipt: Receipt = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(receipt.outcome.exit_code(), 137);
        assert_eq!(serde_json::to_value(receipt).unwrap(), stored);
    }
}
