//! What is kept in the lease of a sandbox that was made through these routes.

use std::collections::BTreeMap;
use std::io;

use crate::sandboxes::{Sandbox, random};

/// Only a sandbox that has this can be reached here.
const ACCESS_TOKEN: &str = "e2b.token";
const TEMPLATE: &str = "e2b.template";
const IDEMPOTENCY_KEY: &str = "e2b.key";
const REQUEST_DIGEST: &str = "e2b.digest";
/// Every name that a client chooses comes after this, so none can pass for one above.
const METADATA: &str = "e2b.metadata.";

pub type Map = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub struct Labels<'a> {
    pub access_token: &'a str,
    all: &'a Map,
}

/// Lets a repeat of a request find what the first one made.
pub struct Repeat<'a> {
    pub key: &'a str,
    pub digest: &'a str,
}

/// With a new access token.
pub fn new(template: &str, metadata: Map, repeat: Option<Repeat<'_>>) -> io::Result<Map> {
    let token = random(32)?;
    let repeat = repeat.map(|it| [(IDEMPOTENCY_KEY, it.key), (REQUEST_DIGEST, it.digest)]);
    let own = [(ACCESS_TOKEN, &*token), (TEMPLATE, template)].into_iter();
    let own = (own.chain(repeat.into_iter().flatten())).map(|(name, it)| (name.into(), it.into()));
    let chosen = (metadata.into_iter()).map(|(name, value)| (format!("{METADATA}{name}"), value));
    Ok(own.chain(chosen).collect())
}

impl<'a> Labels<'a> {
    /// `None` if it was made some other way.
    pub fn of(sandbox: &'a Sandbox) -> Option<Self> {
        let all = &sandbox.lease.labels;
        let access_token = all.get(ACCESS_TOKEN)?;
        Some(Self { access_token, all })
    }

    pub fn template(self) -> &'a str {
        self.all.get(TEMPLATE).map_or("", String::as_str)
    }

    pub fn metadata(self) -> Map {
        let all = self.all.iter();
        all.filter_map(|(name, value)| Some((name.strip_prefix(METADATA)?.into(), value.clone())))
            .collect()
    }

    pub fn repeat(self) -> Option<Repeat<'a>> {
        Some(Repeat {
            key: self.all.get(IDEMPOTENCY_KEY)?,
            digest: self.all.get(REQUEST_DIGEST)?,
        })
    }
}
