//! The two calls of OSV's API that the auditor uses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use ureq::tls::TlsConfig;

use crate::catalog::hosts;
use crate::model::{Advisory, Release};

const BATCH: usize = 1000;
const MOST_PAGES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error("the server's reply {0}")]
    Reply(&'static str),
}

#[derive(Deserialize)]
struct Batch {
    results: Vec<Page>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    vulns: Vec<Advisory>,
    next_page_token: Option<String>,
}

pub struct Client {
    agent: ureq::Agent,
    endpoint: String,
}

impl Client {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which public package names do not need"
    )]
    pub fn new(endpoint: &str) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let mut config = ureq::Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(Duration::from_secs(30)));
        // A proxy's loopback is not this machine's.
        if matches!(hosts::of_url(endpoint), "127.0.0.1" | "localhost") {
            config = config.proxy(None);
        }
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }

    /// The ids of the advisories for each release that has any.
    pub fn affecting(&self, releases: &[Release]) -> Result<BTreeMap<Release, Vec<String>>, Error> {
        let mut ids: BTreeMap<Release, Vec<String>> = BTreeMap::new();
        let mut pending: Vec<_> = releases.iter().map(|release| (release, None)).collect();
        for _ in 0..MOST_PAGES {
            for batch in std::mem::take(&mut pending).chunks(BATCH) {
                let queries: Vec<_> = batch
                    .iter()
                    .map(|(release, token)| query(release, token))
                    .collect();
                let mut reply = self
                    .agent
                    .post(format!("{}/v1/querybatch", self.endpoint))
                    .send_json(json!({ "queries": queries }))?;
                let Batch { results } = reply.body_mut().read_json()?;
                if results.len() != batch.len() {
                    return Err(Error::Reply("does not answer every query"));
                }
                for ((release, _), page) in batch.iter().zip(results) {
                    page.vulns.into_iter().for_each(|advisory| {
                        ids.entry((*release).clone()).or_default().push(advisory.id)
                    });
                    pending.extend(
                        page.next_page_token
                            .filter(|token| !token.is_empty())
                            .map(|token| (*release, Some(token))),
                    );
                }
            }
        }
        if pending.is_empty() {
            Ok(ids)
        } else {
            Err(Error::Reply("has pages without end"))
        }
    }

    pub fn advisory(&self, id: &str) -> Result<Advisory, Error> {
        if !id.starts_with(char::is_alphanumeric)
            || !id
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_:.".contains(c))
        {
            return Err(Error::Reply("holds an invalid id"));
        }
        Ok(self
            .agent
            .get(format!("{}/v1/vulns/{id}", self.endpoint))
            .call()?
            .body_mut()
            .read_json()?)
    }
}

fn query(release: &Release, token: &Option<String>) -> serde_json::Value {
    let mut query = serde_json::Map::new();
    query.insert(
        "package".to_owned(),
        json!({ "name": release.name, "ecosystem": release.ecosystem }),
    );
    query.insert("version".to_owned(), json!(release.version));
    query.extend(
        token
            .iter()
            .map(|token| ("page_token".to_owned(), json!(token))),
    );
    query.into()
}
