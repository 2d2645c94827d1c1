//! How much a finding matters.

use serde::Serialize;

/// How much a finding matters, given the rest of its container.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub const NAMES: [&'static str; 5] = ["info", "low", "medium", "high", "critical"];
    const ALL: [Self; 5] = [
        Self::Info,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::Critical,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|severity| severity.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(self as usize).unwrap_or(&"")
    }

    /// One level up, to `High` at most.
    pub(crate) fn raised(self) -> Self {
        Self::ALL
            .get(self as usize + 1)
            .map_or(self, |next| (*next).min(Self::High).max(self))
    }

    pub(crate) fn raised_if(self, worse: bool) -> Self {
        if worse { self.raised() } else { self }
    }
}
