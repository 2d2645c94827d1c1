//! What a server keeps beside a sandbox, so that it has the sandbox again after a restart.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fumehood_policy::LimitChanges;
use fumehood_runtime::stored::{self, Stored, json};
use serde::{Deserialize, Serialize};

use super::owner::Owner;

const LEASE: &str = "served.json";
const LOCK: &str = "served.lock";
const NAME_START: &str = "served-";
const NAME_DIGITS: usize = 16;
const PLACE_DIGITS: usize = 8;
const SECRET_DIGITS: usize = 32;

/// In hexadecimal.
pub fn random(digits: usize) -> io::Result<String> {
    let mut bytes = vec![0; digits / 2];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}

fn is_random(text: &str, digits: usize) -> bool {
    text.len() == digits
        && text
            .bytes()
            .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

/// Where a sandbox is, and then a secret. It can be a credential, so it has no `Debug` or `Display`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id(String);

impl Id {
    pub fn new_place() -> io::Result<String> {
        random(PLACE_DIGITS)
    }

    pub(super) fn at(place: &str) -> io::Result<Self> {
        Ok(Self(format!("{place}{}", random(SECRET_DIGITS)?)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        is_random(text, PLACE_DIGITS + SECRET_DIGITS).then(|| Self(text.into()))
    }

    /// It names the server that made the sandbox.
    pub fn place(&self) -> &str {
        self.0.get(..PLACE_DIGITS).unwrap_or_default()
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    /// After so long with no request.
    Idle(Duration),
    At(SystemTime),
}

/// Which kind of server takes a sandbox over.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Server,
    Worker,
    /// None does: it ends with the process that made it.
    Private,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Lease {
    pub id: Id,
    pub holder: Holder,
    /// The token that made it, and that token's name.
    pub owner: Owner,
    pub client: String,
    /// The server's name for its image.
    pub image: Option<String>,
    pub env: BTreeMap<String, String>,
    pub limits: LimitChanges,
    pub expiry: Expiry,
    /// A path for its working folder, which is then its home too.
    #[serde(default)]
    pub home: Option<PathBuf>,
    /// Whether it goes without the network that the server's policy allows.
    #[serde(default)]
    pub is_offline: bool,
    /// A front end's own notes.
    pub labels: BTreeMap<String, String>,
}

/// A name in the store, which paths and `fumehood ls` show. It says nothing of the id.
pub fn new_name() -> io::Result<String> {
    Ok(format!("{NAME_START}{}", random(NAME_DIGITS)?))
}

pub fn is_served(name: &str) -> bool {
    (name.strip_prefix(NAME_START)).is_some_and(|rest| is_random(rest, NAME_DIGITS))
}

/// Says that a server has the sandbox, until the result is dropped. It fails if another has.
pub fn hold(stored: &Stored) -> io::Result<File> {
    let lock = File::create(stored.folder.join(LOCK))?;
    lock.try_lock()?;
    Ok(lock)
}

impl Lease {
    pub fn read(stored: &Stored) -> stored::Result<Option<Self>> {
        json::read(&stored.folder.join(LEASE))
    }

    pub fn save(&self, stored: &Stored) -> stored::Result<()> {
        json::write(&stored.folder.join(LEASE), self, false)
    }
}
