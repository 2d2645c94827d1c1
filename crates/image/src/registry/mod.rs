//! Images in a registry.

mod client;
mod credentials;
mod retry;
mod settings;

use std::io::{self, Write};

use fumehood_store::{Doing, Error, Result};
use oci_spec::distribution::Reference;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, RANGE};

use self::client::Client;
use self::retry::{Failure, patiently};
use self::settings::{Endpoint, Settings};
use crate::digest::Digest;
use crate::manifest;
use crate::source::{Blob, Description, Source, verified};

const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub fn parse(reference: &str) -> Result<Reference> {
    reference.parse().map_err(|error| {
        Error::refused(
            format!("{reference:?} names no image: {error}"),
            "write [REGISTRY/]NAME[:TAG], or start a path with ./",
        )
    })
}

/// What [`parse`] would make of a usual reference.
pub fn expand(reference: &str) -> String {
    let start = match reference.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => "",
        Some(_) => "docker.io/",
        None => "docker.io/library/",
    };
    let has_version = reference
        .rsplit('/')
        .next()
        .is_some_and(|it| it.contains(':'));
    format!(
        "{start}{reference}{}",
        if has_version { "" } else { ":latest" }
    )
}

/// One server that has the image: its registry, or a mirror.
pub struct Registry {
    client: Client,
    image: Reference,
    /// The manifest or index that the reference leads to.
    top: Vec<u8>,
}

impl Registry {
    pub fn find(reference: &str, pinned: Option<&str>, warnings: &mut Vec<String>) -> Result<Self> {
        let image = parse(reference)?;
        let image = pinned.map_or(image.clone(), |it| image.clone_with_digest(it.into()));
        let mut failures: Vec<(Endpoint, Failure)> = Vec::new();
        for endpoint in Settings::read()?.endpoints(&image) {
            // A server that has answered over TLS is not asked again in cleartext.
            if failures
                .last()
                .is_some_and(|(last, it)| last.host == endpoint.host && !it.is_of_transport)
            {
                continue;
            }
            let login = credentials::find(&endpoint.host, warnings)?;
            let client =
                Client::new(endpoint, login, image.repository()).doing("start a client")?;
            let (image, top) = (image.clone(), Vec::new());
            let registry = Self { client, image, top };
            let version = registry.image.digest().or(registry.image.tag());
            let may_wait = !registry.client.endpoint.may_fall_back;
            match patiently(may_wait, || registry.manifest(version.unwrap_or("latest"))) {
                Ok(top) => return Ok(Self { top, ..registry }),
                Err(failure) => failures.push((registry.client.endpoint, failure)),
            }
        }
        let said = failures
            .iter()
            .map(|(at, it)| format!("{at}: {}", it.problem));
        let problem = format!(
            "cannot pull {reference} from {}",
            Vec::from_iter(said).join("; nor from ")
        );
        let fix = failures.iter().rev().find_map(|(_, it)| it.fix);
        Err(Error::refused(
            problem,
            fix.unwrap_or("check the network, and HTTPS_PROXY"),
        ))
    }

    /// A mirror is told which registry it is asked in place of.
    fn path(&self, kind: &str, name: &str) -> String {
        let path = format!("{}/{kind}/{name}", self.image.repository());
        match self.client.endpoint.host == self.image.resolve_registry() {
            true => path,
            false => format!("{path}?ns={}", self.image.registry()),
        }
    }

    fn manifest(&self, version: &str) -> std::result::Result<Vec<u8>, Failure> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MEDIA_TYPES))]);
        let response = (self.client).get(&self.path("manifests", version), &headers)?;
        self.client.read(response)
    }

    /// Goes on from `done` bytes.
    fn download(
        &self,
        digest: &str,
        done: &mut u64,
        to: &mut dyn Write,
    ) -> std::result::Result<(), Failure> {
        let rest = format!("bytes={done}-").parse().ok().filter(|_| *done > 0);
        let headers = HeaderMap::from_iter(rest.map(|range| (RANGE, range)));
        let response = self.client.get(&self.path("blobs", digest), &headers)?;
        let mut position = match response.status() {
            StatusCode::PARTIAL_CONTENT => *done,
            _ => 0,
        };
        self.client.read_pieces(response, |piece| {
            let new = piece
                .get(done.saturating_sub(position) as usize..)
                .unwrap_or_default();
            to.write_all(new)?;
            (position, *done) = (position + piece.len() as u64, *done + new.len() as u64);
            Ok(())
        })
    }
}

impl Source for Registry {
    fn describe(&self) -> io::Result<Description> {
        let asked = self
            .image
            .digest()
            .map(str::parse::<Digest>)
            .transpose()
            .map_err(io::Error::other)?;
        let top = verified(asked.as_ref(), self.top.clone())?;
        let digest = asked.unwrap_or_else(|| Digest::of(&top));
        manifest::describe(self, (top, Some(digest)), None, |blob| {
            let bytes = patiently(true, || self.manifest(&blob.name))?;
            verified(blob.digest.as_ref(), bytes)
        })
    }

    fn server(&self) -> Option<&str> {
        Some(&self.client.endpoint.host)
    }

    fn offers(&self, blob: &Blob) -> bool {
        let first_byte = HeaderMap::from_iter([(RANGE, HeaderValue::from_static("bytes=0-0"))]);
        (self
            .client
            .get(&self.path("blobs", &blob.name), &first_byte))
        .is_ok()
    }

    fn copy(&self, blob: &Blob, to: &mut dyn Write) -> io::Result<()> {
        let mut done = 0;
        Ok(patiently(true, || {
            self.download(&blob.name, &mut done, to)
        })?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_spelling_of_a_usual_reference_is_the_parsers() {
        let pinned = format!("a/b@sha256:{}", "0".repeat(64));
        for reference in [
            "debian",
            "python:3.12",
            "me/app",
            "ghcr.io/a/b/c:1",
            "localhost/a",
            "localhost:5000/a",
            &pinned,
        ] {
            assert_eq!(expand(reference), parse(reference).unwrap().whole());
        }
    }
}
