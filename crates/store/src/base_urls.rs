//! Keeps an agent's key from the host of an earlier start, once the caller has set another URL for its API.

use std::collections::BTreeMap;

use fumehood_policy::{Policy, Secret};
use sha2::{Digest, Sha256};

/// By a key's name.
pub type ByKey = BTreeMap<String, String>;

/// A digest of the URL that each of `variables` holds. The URL may have a password in it.
pub fn digests(variables: &ByKey) -> ByKey {
    let digests = variables.iter().filter_map(|(key, variable)| {
        let url = std::env::var_os(variable).filter(|it| !it.is_empty())?;
        let digest = Sha256::digest(url.as_encoded_bytes());
        Some((key.clone(), format!("{digest:x}")))
    });
    digests.collect()
}

/// With another URL the caller has most likely set another key. The error is the problem and its fix.
pub fn check(policy: &Policy, variables: &ByKey, earlier: &ByKey) -> Result<(), [String; 2]> {
    let now = digests(variables);
    let mut moved =
        (policy.network.secrets.iter()).filter(|it| now.get(&it.name) != earlier.get(&it.name));
    let first = moved.find_map(|secret| Some((secret, variables.get(&secret.name)?)));
    first.map_or(Ok(()), |(Secret { name, endpoint }, variable)| {
        Err([
            format!("{variable} has changed since the last session, so {name} may not be meant for {endpoint}"),
            format!("name its host with `fumehood agent --secret {name}@HOST`"),
        ])
    })
}
