//! Git's index: the list of what a working tree tracks.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use gix_index::hash::Kind;
use gix_index::{Entry, State};
use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::file::{MAX_INDEX_BYTES, read_file};
use super::repository::Repository;

const MAX_READ_BYTES: u64 = 256 << 20;
/// Version 4 stores paths so tightly that they could outgrow any memory.
const MAX_PATH_BYTES: usize = 256 << 20;
const HEADER_BYTES: usize = 12;
/// Times, device, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const LENGTH_MASK: u16 = 0xfff;
const HAS_MORE_FLAGS: u16 = 0x4000;

/// None of these holds an entry or says where entries are.
const KEPT_EXTENSIONS: [&[u8; 4]; 3] = [b"REUC", b"link", b"sdir"];
/// Git believes these. Forged, they would put a file in the user's commit, or keep one out of `git status`.
const CACHES: [&[u8; 4]; 3] = [b"TREE", b"UNTR", b"FSMN"];
const MAX_EXTENSIONS: usize = 16;
const MALFORMED: &str = "it is not in a form that git writes";

/// Every part of these repositories' indexes that can be read. A split index has several. An earlier
/// run could have left any number, so those past a total size are left out.
pub fn parts<'a>(
    repositories: impl Iterator<Item = &'a Repository>,
) -> impl Iterator<Item = State> {
    let mut room = MAX_READ_BYTES;
    let with_trees = repositories.filter(|repository| repository.tree.is_some());
    let files = with_trees.flat_map(|repository| {
        let (hash, files) = (repository.hash(), fs::read_dir(&repository.folder));
        files
            .into_iter()
            .flatten()
            .flatten()
            .map(move |file| (file, hash))
    });
    files.filter_map(move |(file, hash)| {
        let name = file.file_name();
        (name == "index" || name.as_bytes().starts_with(b"sharedindex.")).then_some(())?;
        let bytes = read_file(&file.path(), room).ok()?;
        room -= bytes.len() as u64;
        read(&bytes, hash)
    })
}

/// What one index tracks. One that cannot be read tracks nothing.
pub struct Tracked(Option<State>);

impl Tracked {
    pub fn in_index(bytes: &[u8], has_sha256: bool) -> Self {
        Self(read(
            bytes,
            if has_sha256 { Kind::Sha256 } else { Kind::Sha1 },
        ))
    }

    /// A file's object and mode.
    pub fn get(&self, path: &[u8]) -> Option<(String, u32)> {
        let entry = self.0.as_ref()?.entry_by_path(path.into())?;
        Some((entry.id.to_string(), entry.mode.bits()))
    }

    /// Each file, with the low bits of the size and the time that it had when git last read it.
    pub fn stamps(&self) -> impl Iterator<Item = (&[u8], (u32, u32, u32))> {
        self.0.iter().flat_map(|state| {
            state.entries().iter().map(|entry| {
                let stat = entry.stat;
                (
                    &**entry.path(state),
                    (stat.size, stat.mtime.secs, stat.mtime.nsecs),
                )
            })
        })
    }

    /// Whether it has a file at the path, or beneath it.
    pub fn holds(&self, path: &[u8]) -> bool {
        let folder = [path, b"/"].concat();
        let is_beneath = |state: &State| state.prefixed_entries(folder[..].into()).is_some();
        self.get(path).is_some() || self.0.as_ref().is_some_and(is_beneath)
    }
}

pub fn read(bytes: &[u8], hash: Kind) -> Option<State> {
    decode(bytes.get(..end_of_entries(bytes, hash)?)?, hash)
}

/// Reads an index that a command wrote. Git checks a path when it adds one, but trusts those that it
/// finds there, and would read or write a file wherever one leads.
pub fn read_strictly(bytes: &[u8], hash: Kind) -> Result<State, String> {
    let (entries, extensions) = split(bytes, hash)?;
    if let Some((name, _)) = (extensions.iter())
        .find(|(name, _)| ![KEPT_EXTENSIONS, CACHES].as_flattened().contains(&name))
    {
        return Err(match name {
            b"EOIE" | b"IEOT" => "it has a table of offsets: unset index.threads, index.recordOffsetTable and index.recordEndOfIndexEntries".into(),
            _ => format!("it has the extension {}", name.escape_ascii()),
        });
    }
    // Git looks for this extension from the end, and it can lead to other entries than these.
    let has_a_way_round = |whole: &[u8]| {
        let starts = [Kind::Sha1, hash].map(|it| hash.len_in_bytes() + it.len_in_bytes() + 12);
        let mut places = starts
            .iter()
            .filter_map(|it| whole.get(whole.len().checked_sub(*it)?..));
        places.any(|it| it.starts_with(b"EOIE"))
    };
    if has_a_way_round(bytes)
        || has_a_way_round(&unsealed_without_caches(entries, &extensions, hash))
    {
        return Err(MALFORMED.into());
    }
    let state = decode(entries, hash).ok_or(MALFORMED)?;
    for entry in state.entries() {
        let path = entry.path(&state);
        if entry.mode.is_sparse() {
            return Err(
                "it is sparse, so its paths cannot be judged: set index.sparse to false".into(),
            );
        }
        let leaves =
            |name: &[u8]| matches!(name, b"" | b"." | b"..") || name.eq_ignore_ascii_case(b".git");
        // An entry of a split index that replaces a shared one has no path of its own.
        if !path.is_empty() && path.split(|byte| *byte == b'/').any(leaves) {
            return Err(format!(
                "it tracks {path}, which is not in the working tree"
            ));
        }
    }
    Ok(state)
}

/// An index with the shared one that it may be split from.
pub struct Whole {
    own: State,
    shared: Option<Shared>,
}

struct Shared {
    state: State,
    /// Places in it, in the order of the entries that the index has in their stead.
    replaced: Vec<usize>,
    is_overruled: Vec<bool>,
}

impl Whole {
    /// `own` is what was read from `bytes`.
    pub fn of(own: State, bytes: &[u8], repository: &Repository) -> Option<Self> {
        let hash = repository.hash();
        let (_, extensions) = split(bytes, hash).ok()?;
        let Some((_, link)) = extensions.iter().rfind(|(name, _)| name == b"link") else {
            return Some(Self { own, shared: None });
        };
        let (id, mut bitmaps) = link.get(8..)?.split_at_checked(hash.len_in_bytes())?;
        let id = gix_index::hash::oid::try_from_bytes(id).ok()?;
        if id.is_null() {
            return Some(Self { own, shared: None });
        }
        let file = repository.folder.join(format!("sharedindex.{id}"));
        let state = read(&read_file(&file, MAX_INDEX_BYTES).ok()?, hash)?;
        let mut is_overruled = vec![false; state.entries().len()];
        // The first bitmap is of those that are deleted.
        let mut replaced = Vec::new();
        for _ in 0..if bitmaps.is_empty() { 0 } else { 2 } {
            let bitmap;
            (bitmap, bitmaps) = gix_bitmap::ewah::decode(bitmaps).ok()?;
            replaced.clear();
            bitmap.for_each_set_bit(|place| {
                *is_overruled.get_mut(place)? = true;
                replaced.push(place);
                Some(())
            })?;
        }
        let shared = Some(Shared {
            state,
            replaced,
            is_overruled,
        });
        Some(Self { own, shared })
    }

    /// With their paths. A later one overrules an earlier of the same path and stage.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        let kept = self.shared.iter().flat_map(|shared| {
            let all = shared.state.entries().iter().zip(&shared.is_overruled);
            all.filter(|(_, is_overruled)| !**is_overruled)
                .map(|(entry, _)| (&**entry.path(&shared.state), entry))
        });
        let own = self.own.entries().iter().enumerate().map(|(at, entry)| {
            let inherited = self.shared.as_ref().and_then(|shared| {
                Some(
                    shared
                        .state
                        .entries()
                        .get(*shared.replaced.get(at)?)?
                        .path(&shared.state),
                )
            });
            (&**inherited.unwrap_or(entry.path(&self.own)), entry)
        });
        kept.chain(own)
    }
}

/// An extension's name, and all of its bytes.
type Extension<'a> = ([u8; 4], &'a [u8]);

/// Returns all up to the end of the entries, and then the extensions.
fn split(bytes: &[u8], hash: Kind) -> Result<(&[u8], Vec<Extension<'_>>), &'static str> {
    let end = end_of_entries(bytes, hash).ok_or(MALFORMED)?;
    let (entries, mut rest) = bytes.split_at_checked(end).ok_or(MALFORMED)?;
    let mut extensions = Vec::new();
    while rest.len() != hash.len_in_bytes() {
        let head = rest
            .first_chunk::<8>()
            .filter(|_| extensions.len() < MAX_EXTENSIONS);
        let &[a, b, c, d, size @ ..] = head.ok_or(MALFORMED)?;
        let whole;
        (whole, rest) = rest
            .split_at_checked(8 + u32::from_be_bytes(size) as usize)
            .ok_or(MALFORMED)?;
        extensions.push(([a, b, c, d], whole));
    }
    Ok((entries, extensions))
}

/// With zeroes for its checksum.
fn unsealed_without_caches(entries: &[u8], extensions: &[Extension<'_>], hash: Kind) -> Vec<u8> {
    let kept = extensions
        .iter()
        .filter(|(name, _)| !CACHES.contains(&name));
    let null = hash.null();
    let parts = [entries].into_iter().chain(kept.map(|(_, whole)| *whole));
    Vec::from_iter(parts.chain([null.as_bytes()])).concat()
}

/// The same index, for which git must work out again what it had cached.
pub fn without_caches(bytes: &[u8], hash: Kind) -> Result<Vec<u8>, &'static str> {
    let (entries, extensions) = split(bytes, hash)?;
    let mut whole = unsealed_without_caches(entries, &extensions, hash);
    if whole.len() == bytes.len() {
        return Ok(bytes.into());
    }
    whole.truncate(whole.len() - hash.len_in_bytes());
    let checksum = match hash {
        Kind::Sha1 => Sha1::digest(&whole).to_vec(),
        _ => Sha256::digest(&whole).to_vec(),
    };
    whole.extend(checksum);
    Ok(whole)
}

/// The extensions are left out, since the library recurses into some without a limit.
fn decode(entries: &[u8], hash: Kind) -> Option<State> {
    let whole = [entries, hash.null().as_bytes()].concat();
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_INDEX_BYTES as usize),
        ..Default::default()
    };
    let decoded = State::from_bytes(&whole, filetime::FileTime::zero(), hash, options);
    Some(decoded.ok()?.0)
}

/// `None` unless each path ends where its entry says. Git goes by the stated length, and the library
/// by the terminator, so they would disagree about anything else.
fn end_of_entries(bytes: &[u8], hash: Kind) -> Option<usize> {
    let &[b'D', b'I', b'R', b'C', 0, 0, 0, version @ 2..=4, count @ ..] =
        bytes.first_chunk::<HEADER_BYTES>()?
    else {
        return None;
    };
    let (mut end, mut previous_length) = (HEADER_BYTES, 0usize);
    let mut room = MAX_PATH_BYTES;
    for _ in 0..u32::from_be_bytes(count) {
        let start = end;
        end += STAT_BYTES + hash.len_in_bytes();
        let flags = u16::from_be_bytes(*bytes.get(end..)?.first_chunk()?);
        end += if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // In version 4 a path starts with the one before it, less a number of bytes.
        let mut shared = 0;
        if version == 4 {
            let (dropped, width) = match *bytes.get(end..)? {
                [only @ ..0x80, ..] => (usize::from(only), 1),
                [high, low @ ..0x80, ..] => {
                    ((usize::from(high & 0x7f) + 1) << 7 | usize::from(low), 2)
                }
                _ => return None,
            };
            shared = previous_length.checked_sub(dropped)?;
            end += width;
        }
        let own = bytes.get(end..)?.iter().position(|byte| *byte == 0)?;
        previous_length = shared + own;
        room = room.checked_sub(previous_length)?;
        if previous_length != usize::from(flags & LENGTH_MASK) {
            return None;
        }
        end += own + 1;
        if version != 4 {
            end = start + (end - start).next_multiple_of(8);
        }
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn index(path: &[u8], stated_length: usize, extension: &[u8]) -> Vec<u8> {
        let mut entry = [0; 60].to_vec();
        entry.splice(24..28, 0o100_644u32.to_be_bytes());
        entry.extend((stated_length as u16).to_be_bytes().iter().chain(path));
        entry.resize((entry.len() + 1).next_multiple_of(8), 0);
        [b"DIRC\0\0\0\x02\0\0\0\x01", &entry[..], extension, &[0; 20]].concat()
    }

    #[test]
    fn only_paths_inside_the_working_tree_pass() {
        let passes = |path: &str| {
            read_strictly(&index(path.as_bytes(), path.len(), b""), Kind::Sha1).is_ok()
        };
        assert!(
            ["a", "a/b c/日本", "..a/.github/x.git"]
                .into_iter()
                .all(passes)
        );
        assert!(
            !["../a", "/a", "a/../../b", ".git/x", "a/.GIT", "a//b"]
                .into_iter()
                .any(passes)
        );
    }

    #[test]
    fn what_git_could_read_otherwise_is_refused() {
        let read = |bytes: Vec<u8>| read_strictly(&bytes, Kind::Sha1).map(drop);
        assert_eq!(read(index(b"..a", 3, b"TREE\0\0\0\x01x")), Ok(()));
        assert!(read(index(b"..a", 2, b"")).is_err());
        assert!(read(index(b"a", 1, b"IEOT\0\0\0\x01x")).is_err());
        assert!(read(index(b"a", 1, b"TREE\0\0\0\x09x")).is_err());
        let holding = |name: &[u8]| [b"REUC\0\0\0\x20", name, b"\0\0\0\x18", &[0; 24]].concat();
        assert_eq!(read(index(b"a", 1, &holding(b"else"))), Ok(()));
        for after in [&b""[..], b"TREE\0\0\0\x01x"] {
            assert!(read(index(b"a", 1, &[&holding(b"EOIE"), after].concat())).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_damaged_index_is_refused_or_stays_in_the_tree(
            damage in prop::collection::vec((0..100usize, prop::sample::select(vec![0u8, 1, 3, 4, b'.', b'/', 0x40, 0xff])), 1..6)
        ) {
            let mut bytes = index(b"a./b", 4, b"");
            for (place, byte) in damage {
                bytes[place] = byte;
            }
            if let Ok(state) = read_strictly(&bytes, Kind::Sha1) {
                prop_assert!(state.entries().iter().all(|entry| !entry.path(&state).starts_with(b"../")));
            }
        }
    }
}
