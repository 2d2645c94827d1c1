//! The change to a policy that would allow what was denied.

use std::path::PathBuf;

/// The change to a policy that would allow something.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Remedy {
    Read(PathBuf),
    Write(PathBuf),
    /// The text of a pattern that lifts a rule.
    Hide(String),
    Protect(String),
    AllowHost(String),
    HostPort(u16),
}

impl Remedy {
    /// The table and key of a list in a policy file, and the item to add to it.
    pub(crate) fn item(&self) -> (&'static str, String) {
        match self {
            Self::Read(path) => ("files.read", path.display().to_string()),
            Self::Write(path) => ("files.write", path.display().to_string()),
            Self::Hide(pattern) => ("files.hide", pattern.clone()),
            Self::Protect(pattern) => ("files.protect", pattern.clone()),
            Self::AllowHost(host) => ("network.allow", host.clone()),
            Self::HostPort(port) => ("network.host_ports", port.to_string()),
        }
    }
}
