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
/// OSV's own limit over HTTP/1.1.
const LARGEST_REPLY: u64 = 32 << 20;
const MOST_PAGES: usize = 20;
/// The pause before each retry of one request.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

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

    /// Adds the ids of the advisories for each release to `ids`. A batch that fails does not stop
    /// the others, and what has arrived is kept.
    pub fn affecting(
        &self,
        releases: &[Release],
        ids: &mut BTreeMap<Release, Vec<String>>,
    ) -> Result<(), Error> {
        let mut pending: Vec<_> = releases.iter().map(|release| (release, None)).collect();
        let mut failures = Vec::new();
        for _ in 0..MOST_PAGES {
            for batch in std::mem::take(&mut pending).chunks(BATCH) {
                let pages = match self.pages(batch) {
                    Ok(pages) => pages,
                    Err(error) if failures.len() >= 2 => return Err(error),
                    Err(error) => {
                        failures.push(error);
                        continue;
                    }
                };
                for ((release, _), page) in batch.iter().zip(pages) {
                    page.vulns.into_iter().for_each(|advisory| {
                        ids.entry((*release).clone()).or_default().push(advisory.id)
                    });
                    // A page may be empty and still have a next one.
                    pending.extend(
                        page.next_page_token
                            .filter(|token| !token.is_empty())
                            .map(|token| (*release, Some(token))),
                    );
                }
            }
        }
        failures.extend((!pending.is_empty()).then_some(Error::Reply("has pages without end")));
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    fn pages(&self, batch: &[(&Release, Option<String>)]) -> Result<Vec<Page>, Error> {
        let queries: Vec<_> = batch
            .iter()
            .map(|(release, token)| query(release, token))
            .collect();
        let (url, body) = (
            format!("{}/v1/querybatch", self.endpoint),
            json!({ "queries": queries }),
        );
        let Batch { results } = retried(|| {
            self.agent
                .post(&url)
                .send_json(&body)?
                .body_mut()
                .with_config()
                .limit(LARGEST_REPLY)
                .read_json()
        })?;
        match results.len() == batch.len() {
            true => Ok(results),
            false => Err(Error::Reply("does not answer every query")),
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
        let url = format!("{}/v1/vulns/{id}", self.endpoint);
        Ok(retried(|| {
            self.agent.get(&url).call()?.body_mut().read_json()
        })?)
    }
}

/// Tries again after an overloaded server or a broken connection, but not after a refusal.
fn retried<T>(request: impl Fn() -> Result<T, ureq::Error>) -> Result<T, ureq::Error> {
    for pause in PAUSES {
        match request() {
            Err(ureq::Error::StatusCode(408 | 429 | 500 | 502..=504) | ureq::Error::Io(_)) => {
                std::thread::sleep(pause)
            }
            settled => return settled,
        }
    }
    request()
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
