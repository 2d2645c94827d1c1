//! What an advisory look at source code found.

use serde::{Deserialize, Serialize};

/// Whether to look at the code before it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ScanMode {
    Off,
    /// Report what is found, and run it.
    Warn,
    /// Run it only if all of it was scanned and nothing was found.
    Refuse,
}

/// The result of a scan. A clean one proves nothing: the sandbox is the boundary.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Scan {
    pub findings: Vec<Finding>,
    pub not_scanned: Vec<Unscanned>,
}

/// Something in the code that is worth a look. Lines and columns count from 1.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    pub rule: String,
    pub path: String,
    pub line: usize,
    pub column: usize,
    /// The call, command or path, with aliases resolved. It is the code's own text.
    pub subject: String,
    pub reason: String,
    pub suggestion: String,
}

/// Code that was not looked at, or not whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Unscanned {
    pub path: String,
    pub reason: String,
}

impl Scan {
    #[doc(hidden)]
    pub const CAVEAT: &str =
        "A scan is advice, and a clean one proves nothing: the sandbox is the boundary.";

    #[doc(hidden)]
    pub fn skip(&mut self, path: &str, reason: impl ToString) {
        self.not_scanned.push(Unscanned {
            path: path.into(),
            reason: reason.to_string(),
        });
    }
}
