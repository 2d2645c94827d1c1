//! Images in a registry.

mod credentials;
mod realm;
mod retry;
mod settings;

use std::io::{self, Write};
use std::time::Duration;

use fumehood_store::{Doing, Error, Result};
use futures_util::StreamExt;
use oci_client::client::{
    BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol,
};
use oci_client::errors::OciDistributionError;
use oci_client::manifest as media;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use tokio::runtime::Runtime;

use self::retry::{Failure, patiently};
use self::settings::{Endpoint, Settings};
use crate::digest::Digest;
use crate::manifest;
use crate::source::{Blob, Description, Source, check_size, verified};

const PATIENCE: Duration = Duration::from_secs(30);
const USER_AGENT: &str = concat!("fumehood/", env!("CARGO_PKG_VERSION"));
const MEDIA_TYPES: [&str; 4] = [
    media::OCI_IMAGE_INDEX_MEDIA_TYPE,
    media::OCI_IMAGE_MEDIA_TYPE,
    media::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    media::IMAGE_MANIFEST_MEDIA_TYPE,
];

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
    auth: RegistryAuth,
    /// The manifest or index that the reference leads to.
    top: Vec<u8>,
    runtime: Runtime,
}

impl Registry {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    pub fn find(reference: &str, pinned: Option<&str>, warnings: &mut Vec<String>) -> Result<Self> {
        let _ = rustls::crypto::ring::default_provider().install_default();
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
            let auth = credentials::find(&endpoint.host, warnings)?;
            let mut registry = Self::at(&endpoint, image.clone(), auth).doing("start a client")?;
            let asked = patiently(!endpoint.may_fall_back, || {
                registry.guard_the_login(&endpoint, warnings)?;
                registry.ask_for_the_top()
            });
            match asked {
                Ok(top) => {
                    registry.top = top;
                    return Ok(registry);
                }
                Err(failure) => failures.push((endpoint, failure)),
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

    fn at(endpoint: &Endpoint, mut image: Reference, auth: RegistryAuth) -> io::Result<Self> {
        if endpoint.host != image.resolve_registry() {
            image.set_mirror_registry(endpoint.host.clone());
        }
        let certificate = |data| Certificate {
            encoding: CertificateEncoding::Der,
            data,
        };
        let config = ClientConfig {
            protocol: if endpoint.is_tls {
                ClientProtocol::Https
            } else {
                ClientProtocol::Http
            },
            tls_certs_only: endpoint
                .authorities()
                .into_iter()
                .map(certificate)
                .collect(),
            connect_timeout: Some(PATIENCE),
            read_timeout: Some(2 * PATIENCE),
            user_agent: USER_AGENT,
            ..ClientConfig::default()
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = Client::try_from(config).map_err(io::Error::other)?;
        Ok(Self {
            client,
            image,
            auth,
            top: Vec::new(),
            runtime,
        })
    }

    fn guard_the_login(
        &mut self,
        endpoint: &Endpoint,
        warnings: &mut Vec<String>,
    ) -> std::result::Result<(), Failure> {
        if self.auth == RegistryAuth::Anonymous {
            return Ok(());
        }
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .timeout(2 * PATIENCE)
            .connect_timeout(PATIENCE);
        let objection = self.runtime.block_on(realm::objection(endpoint, client));
        if let Some(why) = objection.map_err(OciDistributionError::from)? {
            warnings.push(format!("{endpoint} is not sent your login, since {why}"));
            self.auth = RegistryAuth::Anonymous;
        }
        Ok(())
    }

    fn log_in(&self) -> std::result::Result<(), Failure> {
        self.runtime.block_on(self.client.auth(
            &self.image,
            &self.auth,
            RegistryOperation::Pull,
        ))?;
        Ok(())
    }

    fn ask_for_the_top(&self) -> std::result::Result<Vec<u8>, Failure> {
        self.log_in().and_then(|()| self.manifest(&self.image))
    }

    fn manifest(&self, image: &Reference) -> std::result::Result<Vec<u8>, Failure> {
        let (bytes, _) = self.runtime.block_on(self.client.pull_manifest_raw(
            image,
            &self.auth,
            &MEDIA_TYPES,
        ))?;
        Ok(check_size(bytes.len() as u64).map(|()| bytes.into())?)
    }

    /// Goes on from `done` bytes.
    fn download(
        &self,
        digest: &str,
        done: &mut u64,
        to: &mut dyn Write,
    ) -> std::result::Result<(), Failure> {
        let (mut stream, mut position) = match *done {
            0 => (
                self.runtime
                    .block_on(self.client.pull_blob_stream(&self.image, digest))?,
                0,
            ),
            done => match self.runtime.block_on(self.client.pull_blob_stream_partial(
                &self.image,
                digest,
                done,
                None,
            ))? {
                BlobResponse::Full(stream) => (stream, 0),
                BlobResponse::Partial(stream) => (stream, done),
            },
        };
        while let Some(piece) = self.runtime.block_on(stream.next()) {
            let piece = piece.map_err(Failure::of_stream)?;
            let new = piece
                .get(done.saturating_sub(position) as usize..)
                .unwrap_or_default();
            to.write_all(new)?;
            (position, *done) = (position + piece.len() as u64, *done + new.len() as u64);
        }
        Ok(())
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
            let bytes = patiently(true, || {
                self.manifest(&self.image.clone_with_digest(blob.name.clone()))
            })?;
            verified(blob.digest.as_ref(), bytes)
        })
    }

    fn copy(&self, blob: &Blob, to: &mut dyn Write) -> io::Result<()> {
        let (mut done, mut has_logged_in) = (0, false);
        Ok(patiently(true, || {
            match self.download(&blob.name, &mut done, to) {
                // A token may end sooner than it said.
                Err(failure)
                    if failure.is_unauthorized && !std::mem::replace(&mut has_logged_in, true) =>
                {
                    self.log_in()
                        .and_then(|()| self.download(&blob.name, &mut done, to))
                }
                downloaded => downloaded,
            }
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
