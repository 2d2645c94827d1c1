//! Whose a sandbox is, in the form that is stored.

use std::io;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// `SALT:DIGEST`, of a client's key. The salt is the sandbox's own, so no table of guesses at tokens can be
/// made ahead. An older lease has the key itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Owner(String);

fn salted(salt: &str, key: &str) -> String {
    format!(
        "{salt}:{}",
        hex::encode(Sha256::digest(format!("{salt}:{key}")))
    )
}

impl Owner {
    pub fn of(key: &str) -> io::Result<Self> {
        Ok(Self(salted(&fumehood_sys::random::name()?, key)))
    }

    pub fn has(&self, key: &str) -> bool {
        let stored = match self.0.split_once(':') {
            Some((salt, _)) => salted(salt, key),
            None => key.into(),
        };
        stored.as_bytes().ct_eq(self.0.as_bytes()).into()
    }

    /// The same owner with a salt, if it had none.
    pub fn renewed(&self) -> io::Result<Option<Self>> {
        (!self.0.contains(':'))
            .then(|| Self::of(&self.0))
            .transpose()
    }
}
