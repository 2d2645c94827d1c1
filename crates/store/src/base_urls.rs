//! Keeps an agent's key from the host of an earlier start, once the caller has set another URL for its API.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;

use fumehood_policy::{Policy, Secret};
use fumehood_sys::random;
use sha2::{Digest, Sha256};

/// By a key's name.
pub type ByKey = BTreeMap<String, String>;

fn url_in(variable: &str) -> Option<OsString> {
    std::env::var_os(variable).filter(|it| !it.is_empty())
}

/// `salt` ends with a colon. In an older record it is empty.
fn digest(salt: &str, url: &OsStr) -> String {
    let digest = Sha256::new_with_prefix(salt).chain_update(url.as_encoded_bytes());
    format!("{salt}{:x}", digest.finalize())
}

fn salt_of(digest: &str) -> &str {
    digest.trim_end_matches(|it| it != ':')
}

/// A salted digest of the URL that each of `variables` holds, since that may have a password in it.
/// It keeps the salts of `earlier`, so that the same URLs give the same record.
pub fn digests(variables: &ByKey, earlier: &ByKey) -> io::Result<ByKey> {
    let new_salt = random::name()? + ":";
    let digests = variables.iter().filter_map(|(key, variable)| {
        let salt = (earlier.get(key).map(|it| salt_of(it))).filter(|it| !it.is_empty());
        Some((
            key.clone(),
            digest(salt.unwrap_or(&new_salt), &url_in(variable)?),
        ))
    });
    Ok(digests.collect())
}

fn has_changed(variable: &str, earlier: Option<&String>) -> bool {
    let salt = earlier.map_or("", |it| salt_of(it));
    url_in(variable).map(|url| digest(salt, &url)).as_ref() != earlier
}

/// With another URL the caller has most likely set another key. The error is the problem and its fix.
pub fn check(policy: &Policy, variables: &ByKey, earlier: &ByKey) -> Result<(), [String; 2]> {
    let first = policy.network.secrets.iter().find_map(|secret| {
        let variable = variables.get(&secret.name)?;
        has_changed(variable, earlier.get(&secret.name)).then_some((secret, variable))
    });
    first.map_or(Ok(()), |(Secret { name, endpoint }, variable)| {
        Err([
            format!("{variable} has changed since the last session, so {name} may not be meant for {endpoint}"),
            format!("name its host with `fumehood agent --secret {name}@HOST`"),
        ])
    })
}
