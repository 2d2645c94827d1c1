//! Follows indexes to the manifest for this machine. Docker's formats have the same shape as OCI's.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::digest::Digest;
use crate::source::{Blob, Description, Source, check_size, fault, parse};

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};
const MAX_NESTING: usize = 8;
const NAMES: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    /// A configuration's.
    rootfs: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    size: Option<u64>,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Descriptor {
    fn blob(&self) -> Blob {
        Blob {
            name: self.digest.to_string(),
            digest: Some(self.digest.clone()),
            size: self.size,
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        NAMES
            .iter()
            .filter_map(|key| Some(self.annotations.as_ref()?.get(*key)?.as_str()))
    }
}

/// `named` is the one that the user chose, of several images in one archive.
pub fn is_named(name: &str, named: &str) -> bool {
    let short = name
        .trim_start_matches("docker.io/")
        .trim_start_matches("library/");
    [name, short]
        .iter()
        .any(|it| *it == named || it.strip_suffix(":latest") == Some(named))
}

pub fn ambiguous<'a>(names: impl Iterator<Item = &'a str>) -> io::Error {
    let names = Vec::from_iter(names.take(20)).join(", ");
    fault(format!(
        "choose one of its images, as in PATH#NAME: it has {names}"
    ))
}

fn choose<'a>(entries: &'a [Descriptor], named: Option<&str>) -> io::Result<&'a Descriptor> {
    let is_native = |it: &Platform| it.os == "linux" && it.architecture == ARCHITECTURE;
    let native = Vec::from_iter(
        entries
            .iter()
            .filter(|it| it.platform.as_ref().is_none_or(is_native)),
    );
    if native.is_empty() {
        let platforms = entries.iter().flat_map(|it| &it.platform).take(20);
        let platforms =
            Vec::from_iter(platforms.map(|it| format!("{}/{}", it.os, it.architecture)));
        return Err(fault(format!(
            "it is not for linux/{ARCHITECTURE}, but for: {}",
            platforms.join(", ")
        )));
    }
    let is_meant =
        |it: &&&Descriptor| named.is_none_or(|named| it.names().any(|it| is_named(it, named)));
    let meant = Vec::from_iter(native.iter().filter(is_meant).copied());
    let with_names = meant.iter().filter(|it| it.names().next().is_some());
    let is_clear = BTreeSet::from_iter(with_names.map(|it| &it.digest)).len() <= 1;
    // A later variant may need instructions that this processor lacks.
    let rank = |it: &&Descriptor| it.platform.as_ref().map(|it| it.variant.clone());
    let with_platform = meant.iter().copied().filter(|it| it.platform.is_some());
    let best = with_platform.min_by_key(rank).or(meant.first().copied());
    best.filter(|_| is_clear)
        .ok_or_else(|| ambiguous(native.iter().filter_map(|it| it.names().next())))
}

/// `top` is an index or a manifest, and `fetch` gives another, verified. Without `digest`, the image takes
/// that of the entry which is chosen from `top`.
pub fn describe(
    source: &impl Source,
    (mut top, mut digest): (Vec<u8>, Option<Digest>),
    mut named: Option<&str>,
    fetch: impl Fn(&Blob) -> io::Result<Vec<u8>>,
) -> io::Result<Description> {
    for _ in 0..MAX_NESTING {
        match parse("its manifest", &top)? {
            Document {
                manifests: Some(entries),
                config: None,
                layers: None,
                rootfs: None,
            } => {
                let chosen = choose(&entries, named.take())?;
                check_size(chosen.size.unwrap_or(0))?;
                digest.get_or_insert(chosen.digest.clone());
                top = fetch(&chosen.blob())?;
            }
            Document {
                manifests: None,
                config: Some(config),
                layers,
                rootfs: None,
            } => {
                let layers = layers.iter().flatten().map(Descriptor::blob).collect();
                return Ok(Description {
                    // Named after its top layer, it could take the place of a bare tree of files.
                    digest: Some(digest.unwrap_or_else(|| Digest::of(&top))),
                    config: Some(source.read(&config.blob())?),
                    layers,
                });
            }
            // With the fields of two kinds, one digest would be two images to two readers.
            _ => {
                return Err(fault(
                    "its manifest is not plainly an image's or an index, or is of Docker's first, retired format",
                ));
            }
        }
    }
    Err(fault(format!(
        "its indexes nest more than {MAX_NESTING} deep"
    )))
}
