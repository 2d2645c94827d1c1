//! A secret that only the gate holds. A policy has its name and its host, and never its value.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use crate::units::ValueError;

/// How a provider's keys start, and how many characters follow, by a part of the variable's name.
const SHAPES: &[(&str, &str, usize)] = &[
    ("CLAUDE_CODE_OAUTH", "sk-ant-oat01-", 95),
    ("ANTHROPIC", "sk-ant-api03-", 95),
    ("OPENAI", "sk-proj-", 64),
    ("CODEX", "sk-proj-", 64),
    ("OPENROUTER", "sk-or-v1-", 64),
    ("DEEPSEEK", "sk-", 32),
    ("GEMINI", "AIza", 35),
    ("GOOGLE", "AIza", 35),
    ("GITHUB", "ghp_", 36),
    ("GH_", "ghp_", 36),
    ("GITLAB", "glpat-", 20),
    ("HF_", "hf_", 34),
    ("NPM", "npm_", 36),
    ("PYPI", "pypi-", 85),
];

/// Written as `NAME@HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Secret {
    pub name: String,
    pub endpoint: Endpoint,
}

impl Secret {
    /// What the variable holds inside. It comes from the name alone, so it outlasts a restart and a new key.
    pub fn stand_in(&self) -> String {
        let shape = SHAPES.iter().find(|(part, ..)| self.name.contains(part));
        let (_, start, length) = shape.copied().unwrap_or(("", "", 40));
        // FNV-1a, since the standard library's hash may change.
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let digits = format!(
            "{:016x}",
            self.name.bytes().fold(0xcbf2_9ce4_8422_2325, step)
        );
        let rest = "standin0".chars().chain(digits.chars().cycle());
        start.chars().chain(rest.take(length)).collect()
    }
}

impl FromStr for Secret {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let is_name = |name: &str| {
            name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
                && name
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        // The text is not repeated, since it may be the value.
        let (name, host) = (text
            .trim()
            .split_once('@')
            .filter(|(name, _)| is_name(name)))
        .ok_or_else(|| {
            ValueError("write NAME@HOST, where NAME is a variable that holds the value".into())
        })?;
        Ok(Self {
            name: name.into(),
            endpoint: Endpoint::parse(host, 443)?,
        })
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.name, self.endpoint.text(443))
    }
}

impl TryFrom<String> for Secret {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        secret.to_string()
    }
}
