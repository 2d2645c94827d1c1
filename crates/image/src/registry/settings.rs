//! Where to ask for an image: mirrors, cleartext and private authorities, as Docker's files have them.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::{Projects, read_text};
use fumehood_plan::trust;
use fumehood_store::{Doing, Error, Result};
use oci_spec::distribution::Reference;
use rustls::RootCertStore;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::source::{MAX_DOCUMENT_BYTES, fault};

const MIRRORS: &str = "FUMEHOOD_MIRRORS";

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Settings {
    /// Of Docker Hub.
    registry_mirrors: Vec<String>,
    insecure_registries: Vec<String>,
    /// Each with the registry that it stands for.
    #[serde(skip)]
    mirrors: Vec<(String, String)>,
}

pub struct Endpoint {
    pub host: String,
    pub is_tls: bool,
    /// Whether it may lead a pull to a URL in cleartext.
    pub is_insecure: bool,
    /// Another follows, so this one is not waited for.
    pub may_fall_back: bool,
}

/// The default if there is no such file, or nothing in it.
pub fn read_json<T: DeserializeOwned + Default>(file: &Path) -> Result<T> {
    let parsed = match read_text(file, MAX_DOCUMENT_BYTES) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
            ) =>
        {
            Ok(T::default())
        }
        Ok(text) if text.trim_start_matches('\u{feff}').trim().is_empty() => Ok(T::default()),
        // The parser's own message would quote a value, which may be a login.
        text => text.and_then(|it| {
            serde_json::from_str(it.trim_start_matches('\u{feff}')).map_err(|error| {
                let (line, column) = (error.line(), error.column());
                fault(format!("it is not valid at line {line}, column {column}"))
            })
        }),
    };
    parsed.doing(format_args!("read {}", file.display()))
}

fn is_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|_| !host.ends_with(']'))
        .map_or(host, |(name, _)| name);
    name == "localhost"
        || name
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|it: IpAddr| it.is_loopback())
}

impl Settings {
    pub fn read() -> Result<Self> {
        let own = HostEnvironment::read()
            .in_home(".config/docker/daemon.json")
            .filter(|it| it.exists());
        let mut settings: Self = read_json(&own.unwrap_or("/etc/docker/daemon.json".into()))?;
        for entry in std::env::var(MIRRORS)
            .unwrap_or_default()
            .split([',', ' '])
            .filter(|it| !it.is_empty())
        {
            let pair = entry
                .split_once('=')
                .map(|(registry, url)| (registry.into(), url.into()));
            settings.mirrors.push(pair.ok_or_else(|| {
                Error::refused(
                    format!("{MIRRORS} is not valid"),
                    "write REGISTRY=URL, with commas between several",
                )
            })?);
        }
        settings.mirrors.extend(
            settings
                .registry_mirrors
                .iter()
                .map(|url| ("docker.io".into(), url.clone())),
        );
        if settings.mirrors.iter().any(|(_, url)| url.contains('@')) {
            return Err(Error::refused(
                "a mirror's URL holds a login",
                "take that out, and log in to the mirror with `docker login`",
            ));
        }
        Ok(settings)
    }

    /// In the order to try them.
    pub fn endpoints(&self, image: &Reference) -> Vec<Endpoint> {
        let is_insecure =
            |host: &str| is_loopback(host) || self.insecure_registries.iter().any(|it| it == host);
        let at = |host: &str, is_tls: bool| Endpoint {
            host: host.into(),
            is_tls,
            is_insecure: !is_tls || is_insecure(host),
            may_fall_back: true,
        };
        let mirrors = self
            .mirrors
            .iter()
            .filter(|(registry, _)| registry == image.registry());
        let mut all = Vec::from_iter(mirrors.map(|(_, url)| {
            let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
            at(rest.trim_end_matches('/'), scheme != "http")
        }));
        let host = image.resolve_registry();
        all.push(at(host, true));
        all.extend(is_insecure(host).then(|| at(host, false)));
        all.last_mut()
            .into_iter()
            .for_each(|last| last.may_fall_back = false);
        all
    }
}

impl Endpoint {
    /// The host's, and those that Docker or Podman has for this server, as DER.
    pub fn authorities(&self) -> Vec<Vec<u8>> {
        let host = HostEnvironment::read();
        let own = [".docker", ".config/docker", ".config/containers"]
            .into_iter()
            .filter_map(|it| host.in_home(it));
        let folders = own.chain(["/etc/docker", "/etc/containers"].map(PathBuf::from));
        let mut all = trust::of_the_host(&Projects::default()).trusted;
        let files = folders
            .flat_map(|it| std::fs::read_dir(it.join("certs.d").join(&self.host)))
            .flatten()
            .flatten();
        all.extend(trust::in_files(
            files
                .map(|it| it.path())
                .filter(|it| it.extension().is_some_and(|it| it == "crt")),
        ));
        // The client would refuse them all for one that it cannot parse.
        all.retain(|it| RootCertStore::empty().add(it.as_slice().into()).is_ok());
        all
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}://{}",
            if self.is_tls { "https" } else { "http" },
            self.host
        )
    }
}
