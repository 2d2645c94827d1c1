//! Files that look like secrets by name and are not: certificates, harmless settings, and fixtures
//! that git tracks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::git::{Repository, index, read_file};
use super::harmless::{self, Kind};

/// A larger file stays hidden.
const MAX_EXAMINED_BYTES: u64 = 4 << 20;

/// Takes the exempt files out of `masked`, and returns whether git may track one that is left. Also returns
/// the settings files that are exempt only for being harmless.
///
/// A file counts as tracked if an index holds the hash of its contents. Its name there would prove
/// nothing, since an earlier run could have added that.
pub fn apply<'a>(
    masked: &mut BTreeMap<PathBuf, (usize, Metadata)>,
    default_pattern: impl Fn(usize) -> Option<&'a str>,
    relabelled: &BTreeSet<PathBuf>,
    repositories: &BTreeSet<Repository>,
) -> (bool, Vec<PathBuf>) {
    let (mut exempt, mut settings) = (BTreeSet::new(), BTreeSet::new());
    let mut by_hash: HashMap<Vec<u8>, Vec<&Path>> = HashMap::new();
    let mut by_name: HashMap<&[u8], Vec<&Path>> = HashMap::new();
    for (path, (label, _)) in masked
        .iter()
        .filter(|(_, (_, metadata))| metadata.is_file())
    {
        let pattern = default_pattern(*label);
        let contents = pattern.and_then(|_| read_file(path, MAX_EXAMINED_BYTES).ok());
        let may_be_pem =
            (path.extension()).is_some_and(|ending| ending == "pem" || ending == "key");
        // What is harmless depends on the pattern, which a link could otherwise choose.
        let has_own_label = !path.ancestors().any(|it| relabelled.contains(it));
        let judged = pattern.filter(|_| has_own_label).zip(contents.as_deref());
        let kind =
            judged.and_then(|(pattern, contents)| harmless::kind_of(path, pattern, contents));
        settings.extend((kind == Some(Kind::Settings)).then(|| path.clone()));
        if kind == Some(Kind::Other)
            || (may_be_pem && contents.as_deref().is_some_and(is_public_pem))
        {
            exempt.insert(path.clone());
            continue;
        }
        let name = path.file_name().unwrap_or_default().as_bytes();
        by_name.entry(name).or_default().push(path);
        for hash in contents.iter().flat_map(|contents| blob_hashes(contents)) {
            by_hash.entry(hash).or_default().push(path);
        }
    }
    let mut named = BTreeSet::new();
    let needed = repositories.iter().filter(|_| !by_name.is_empty());
    for index in index::parts(Vec::from_iter(needed).into_iter()) {
        for entry in index.entries() {
            let name = entry.path(&index).rsplit(|byte| *byte == b'/').next();
            let with_name = name.and_then(|name| by_name.remove(name));
            named.extend(with_name.into_iter().flatten().map(Path::to_owned));
            let with_hash = by_hash.remove(entry.id.as_bytes());
            exempt.extend(with_hash.into_iter().flatten().map(Path::to_owned));
        }
    }
    let spared = Vec::from_iter(settings.difference(&exempt).cloned());
    exempt.extend(settings);
    masked.retain(|path, _| !exempt.contains(path));
    (!named.is_subset(&exempt), spared)
}

/// In both of git's formats, and as git would store it with either kind of line ending.
pub fn blob_hashes(contents: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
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
