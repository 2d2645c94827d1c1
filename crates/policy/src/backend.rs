//! The kinds of walls.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::ValueError;

/// Which kind of walls to build.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// The strongest one that works on this host.
    #[default]
    Auto,
    /// Linux namespaces, seccomp and Landlock.
    Namespaces,
    /// Landlock, seccomp and a guard, where namespaces are blocked.
    Landlock,
    /// A disposable container, through the `docker` command.
    Docker,
}

impl FromStr for Backend {
    type Err = ValueError;

    fn from_str(name: &str) -> Result<Self, ValueError> {
        variant_named(name)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Reads an enum by the name that it has in files.
pub(crate) fn variant_named<'de, T: Deserialize<'de>>(name: &str) -> Result<T, ValueError> {
    let name = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name);
    T::deserialize(name).map_err(|error| ValueError(error.to_string().replace("variant", "name")))
}
