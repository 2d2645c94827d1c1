//! Files that look like secrets by name and are not: certificates, and fixtures that git tracks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::git::{Repository, read_file};

/// A larger file stays hidden.
const MAX_EXAMINED_BYTES: u64 = 4 << 20;
const MAX_INDEX_BYTES: u64 = 1 << 30;

/// Takes the exempt files out of `masked`, and returns whether git may track one that is left.
///
/// A file counts as tracked if an index holds the hash of its contents. Its name there would prove
/// nothing, since an earlier run could have added that.
pub fn apply(
    masked: &mut BTreeMap<PathBuf, (usize, Metadata)>,
    is_default: impl Fn(usize) -> bool,
    repositories: &BTreeSet<Repository>,
) -> bool {
    let mut exempt = BTreeSet::new();
    // Each with its file, and whether it is a hash or only a name.
    let mut needles: Vec<(Vec<u8>, &Path, bool)> = Vec::new();
    for (path, (label, _)) in masked
        .iter()
        .filter(|(_, (_, metadata))| metadata.is_file())
    {
        needles.extend(
            path.file_name()
                .map(|name| ([name.as_bytes(), b"\0"].concat(), path.as_path(), false)),
        );
        match is_default(*label)
            .then(|| read_file(path, MAX_EXAMINED_BYTES))
            .flatten()
        {
            Some(contents)
                if path
                    .extension()
                    .is_some_and(|ending| ending == "pem" || ending == "key")
                    && is_public_pem(&contents) =>
            {
                exempt.insert(path.clone());
            }
            Some(contents) => {
                needles.extend(blob_hashes(&contents).map(|hash| (hash, path.as_path(), true)))
            }
            None => {}
        }
    }
    let mut named = BTreeSet::new();
    if !needles.is_empty()
        && let Ok(searcher) = AhoCorasick::new(needles.iter().map(|(needle, ..)| needle))
    {
        for index in repositories.iter().flat_map(indexes) {
            let mut found = vec![false; needles.len()];
            for hit in searcher.find_overlapping_iter(&index) {
                if let Some(found) = found.get_mut(hit.pattern().as_usize()) {
                    *found = true;
                }
            }
            for ((_, path, is_hash), _) in needles.iter().zip(found).filter(|(_, found)| *found) {
                if *is_hash { &mut exempt } else { &mut named }.insert(path.to_path_buf());
            }
        }
    }
    masked.retain(|path, _| !exempt.contains(path));
    !named.is_subset(&exempt)
}

fn indexes(repository: &Repository) -> impl Iterator<Item = Vec<u8>> {
    let entries = fs::read_dir(&repository.folder)
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter(|entry| {
            entry.file_name() == "index"
                || entry.file_name().as_bytes().starts_with(b"sharedindex.")
        })
        .filter_map(|entry| read_file(&entry.path(), MAX_INDEX_BYTES))
}

/// In both of git's formats, and as git would store it with either kind of line ending.
fn blob_hashes(contents: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    let with_line_feeds = str::from_utf8(contents)
        .ok()
        .filter(|text| text.contains("\r\n"))
        .map(|text| text.replace("\r\n", "\n").into_bytes());
    [contents.to_vec()]
        .into_iter()
        .chain(with_line_feeds)
        .flat_map(|contents| {
            let blob = [format!("blob {}\0", contents.len()).into_bytes(), contents].concat();
            [Sha1::digest(&blob).to_vec(), Sha256::digest(&blob).to_vec()]
        })
}

fn is_public_pem(contents: &[u8]) -> bool {
    let text = String::from_utf8_lossy(contents);
    let is_public = |block: &str| {
        [
            "CERTIFICATE",
            "TRUSTED CERTIFICATE",
            "X509 CRL",
            "PUBLIC KEY",
            "RSA PUBLIC KEY",
            "DH PARAMETERS",
        ]
        .iter()
        .any(|kind| block.starts_with(kind))
    };
    let mut blocks = text.split("-----BEGIN ").skip(1).peekable();
    blocks.peek().is_some() && blocks.all(is_public)
}
