//! The names of contents.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use ring::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

/// Holds only what is safe in a file's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Hashed::new((), None).with(bytes).digest()
    }

    pub fn matches(&self, bytes: &[u8]) -> bool {
        Hashed::new((), Some(self)).with(bytes).digest() == *self
    }

    pub fn algorithm(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

    pub fn hex(&self) -> &str {
        self.0.rsplit(':').next().unwrap_or_default()
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        format!("sha{}:{hex}", hex.len() * 4).parse().ok()
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = |hex: &str| {
            hex.bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text
            .split_once(':')
            .map(|(name, hex)| (name, hex.len(), is_hex(hex)))
        {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text.into())),
            _ => Err("a digest is no SHA-256 or SHA-512 in lower case"),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Hashes and counts what passes through it.
pub struct Hashed<T> {
    pub inner: T,
    pub bytes: u64,
    context: Context,
}

impl<T> Hashed<T> {
    /// It uses the algorithm of `like`, or else SHA-256.
    pub fn new(inner: T, like: Option<&Digest>) -> Self {
        let is_long = like.is_some_and(|it| it.algorithm() == "sha512");
        Self {
            inner,
            bytes: 0,
            context: Context::new(if is_long { &SHA512 } else { &SHA256 }),
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    fn with(mut self, bytes: &[u8]) -> Self {
        self.add(bytes);
        self
    }

    pub fn digest(&self) -> Digest {
        let bytes = self.context.clone().finish();
        let hex = String::from_iter(bytes.as_ref().iter().map(|it| format!("{it:02x}")));
        Digest(format!("sha{}:{hex}", hex.len() * 4))
    }
}

impl<T: Read> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.add(buffer.get(..length).unwrap_or_default());
        Ok(length)
    }
}

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.inner.write(bytes)?;
        self.add(bytes.get(..length).unwrap_or_default());
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
