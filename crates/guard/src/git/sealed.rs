//! The files of a repository that git believes without checking: objects, the caches about them, and
//! tables of references. With one forged, git would show one history and check out another.
//!
//! None can be opened for writing. One that arrives by a link or a rename is copied, and the copy is
//! verified and takes its place.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;
use fumehood_policy::Denial;
use gix_index::hash::{Kind, ObjectId};
use rustix::fs::Stat;
use rustix::io::Result;

use super::{pack, reftable};
use crate::event::Operation;
use crate::judge::{Judge, Verdict};
use crate::replace::{errno, replace};
use crate::resolve::Entry;
use fumehood_plan::rules::git::layout::{Place, Sealed};
use fumehood_plan::rules::git::{MAX_INDEX_BYTES, Repository, read_file, read_open};

pub const IN_PLACE: &str = "git believes this file, so it must be verified before it changes: use git to write it, or rename a new file over it";
/// Git finishes one pack before it names the next.
const MAX_WAITING: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("it is a masked file's blank lines, which git could write over the real file")]
struct OfAMask;

/// A file's arrival at its place.
pub struct Arrival<'a> {
    pub judge: &'a Judge,
    pub entry: &'a Entry,
    pub verdict: &'a Verdict,
    pub place: &'a Place,
}

impl Arrival<'_> {
    pub fn of(&self, what: Sealed, source: &File) -> Result<()> {
        let path = &self.verdict.path;
        let like = rustix::fs::fstat(source)?;
        match what {
            // Git makes a cache again when it next tidies up outside.
            Sealed::Cache => remove_if_there(path),
            Sealed::Object | Sealed::LargeFile | Sealed::Table => self.copy(what, source, &like),
            Sealed::Pack => {
                if self.entry.stat().is_ok() {
                    drop_what_depends_on(what, path)?;
                }
                self.copy(what, source, &like)?;
                self.publish_the_waiting(&like)
            }
            // Left alone, either could be paired with a pack that the user's git brings later.
            Sealed::PackIndex | Sealed::ReverseIndex => {
                let bytes = read_open(source, MAX_INDEX_BYTES).map_err(|why| self.deny(&why))?;
                // In a shared repository, git sets the mode of this one before it names the index.
                if what == Sealed::ReverseIndex && self.entry.stat().is_err() {
                    replace(self.entry, Some(&like), |_| Ok(()))?;
                }
                let mut made = self.judge.made.borrow_mut();
                made.waiting.retain(|(other, _)| other != path);
                made.waiting.truncate(MAX_WAITING - 1);
                made.waiting.push_front((path.clone(), bytes));
                drop(made);
                self.publish_the_waiting(&like)
            }
        }
    }

    fn deny(&self, why: &io::Error) -> rustix::io::Errno {
        // Lifting the rule would get the blank lines committed.
        if why.get_ref().is_some_and(|it| it.is::<OfAMask>()) {
            let fix =
                "leave that file out; if git takes it for changed, run `git status` outside first";
            let path = self.verdict.path.to_string_lossy();
            self.judge
                .refuse(Denial::new("write", path, why.to_string(), fix));
            return rustix::io::Errno::ACCESS;
        }
        let why = format!("git would believe it, but {why}");
        (self.judge).deny_in_git_folder(Operation::Write, &self.verdict.path, why)
    }

    fn hash(&self) -> Kind {
        Repository::in_folder(self.place.folder.clone(), None).hash()
    }

    fn beside(&self, ending: &str) -> PathBuf {
        self.verdict.path.with_extension(ending)
    }

    fn copy(&self, what: Sealed, source: &File, like: &Stat) -> Result<()> {
        let mut refusal = None;
        let placed = replace(self.entry, Some(like), |copy| {
            io::copy(&mut { source }, copy)?;
            copy.rewind()?;
            (self.verify(what, copy)).inspect_err(|why| refusal = Some(self.deny(why)))?;
            // Git has synced its own file, and may be about to remove those that this one replaces.
            match what {
                Sealed::Object | Sealed::LargeFile => Ok(()),
                _ => copy.sync_all(),
            }
        });
        refusal.map_or_else(|| self.judge.outcome(self.verdict, placed), Err)
    }

    fn verify(&self, what: Sealed, file: &File) -> io::Result<()> {
        let name = self.entry.name.to_string_lossy();
        let must_be = |name: &str, (hash, _): (ObjectId, u64)| {
            (name.eq_ignore_ascii_case(&hash.to_string()).then_some(())).ok_or_else(|| {
                io::Error::other("it does not have the contents that its name stands for")
            })
        };
        match what {
            Sealed::Object => {
                let folder = self.verdict.path.parent().and_then(Path::file_name);
                let name = folder.unwrap_or_default().to_string_lossy() + name;
                let kind = Kind::from_hex_len(name.len()).unwrap_or(Kind::Sha1);
                let inflated = ZlibDecoder::new(BufReader::new(file));
                let hashed = pack::hash(kind, &[], inflated)?;
                // A stash makes its commit from an index that is not judged.
                if self.judge.is_blob_of_a_mask(hashed.0.as_bytes()) {
                    return Err(io::Error::other(OfAMask));
                }
                must_be(&name, hashed)
            }
            Sealed::LargeFile => must_be(&name, pack::hash(Kind::Sha256, &[], file)?),
            Sealed::Pack => {
                // Git reads a pack only through an index that has its checksum.
                pack::verify_checksum(self.hash(), file)?;
                let index = if_there(read_file(&self.beside("idx"), MAX_INDEX_BYTES))?;
                index.map_or(Ok(()), |index| self.verify_pack(&index, file))
            }
            _ if reftable::may_hold_a_forbidden_name(&read_open(file, MAX_INDEX_BYTES)?) => {
                Err(io::Error::other(
                    "it has a replacement or a stash for the next commit, which you would not be shown",
                ))
            }
            _ => Ok(()),
        }
    }

    fn verify_pack(&self, index: &[u8], mut pack: &File) -> io::Result<()> {
        let checksum = pack::checksum_of_pair(self.hash(), index, &mut pack)?;
        // A repack names its result twice.
        if !self.judge.made.borrow().verified_packs.contains(&checksum) {
            pack::verify(self.hash(), index, pack)?;
            self.judge.made.borrow_mut().verified_packs.insert(checksum);
        }
        Ok(())
    }

    /// Puts a pack's indexes in place, if the pack has come and they are true of it.
    fn publish_the_waiting(&self, like: &Stat) -> Result<()> {
        let [pack, index, reverse] = ["pack", "idx", "rev"].map(|ending| self.beside(ending));
        let is_waiting = (self.judge.made.borrow().waiting.iter()).any(|(path, _)| *path == index);
        if !pack.exists() || !(is_waiting || index.exists()) {
            return Ok(());
        }
        let [new_index, new_reverse] = [&index, &reverse].map(|wanted| {
            let waiting = &mut self.judge.made.borrow_mut().waiting;
            let at = waiting.iter().position(|(path, _)| path == wanted)?;
            waiting.remove(at).map(|(_, bytes)| bytes)
        });
        let verify = || {
            let old = |path, new: &Option<_>| match new {
                Some(_) => Ok(None),
                None => if_there(read_file(path, MAX_INDEX_BYTES)),
            };
            let (old_index, old_reverse) = (old(&index, &new_index)?, old(&reverse, &new_reverse)?);
            let listed = new_index
                .as_ref()
                .or(old_index.as_ref())
                .map_or(&[][..], |it| it);
            self.verify_pack(listed, &File::open(&pack)?)?;
            (new_reverse.as_ref().or(old_reverse.as_ref())).map_or(Ok(()), |reverse| {
                pack::verify_reverse(self.hash(), listed, reverse)
            })
        };
        verify().map_err(|why| self.deny(&why))?;
        for (path, bytes) in [(reverse, new_reverse), (index, new_index)] {
            let Some(bytes) = bytes else { continue };
            let fill = |file: &mut File| file.write_all(&bytes).and_then(|()| file.sync_all());
            (self.judge).outcome(self.verdict, replace(&Entry::at(&path)?, Some(like), fill))?;
        }
        Ok(())
    }
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn remove_if_there(path: &Path) -> Result<()> {
    if_there(std::fs::remove_file(path))
        .map(drop)
        .map_err(errno)
}

/// These files know a pack only by its name, which another could take.
pub fn drop_what_depends_on(what: Sealed, path: &Path) -> Result<()> {
    let dependents = match what {
        Sealed::Pack => vec![
            path.with_extension("bitmap"),
            path.with_file_name("multi-pack-index"),
            path.with_file_name("multi-pack-index.d/multi-pack-index-chain"),
        ],
        Sealed::PackIndex => vec![path.with_extension("rev")],
        _ => Vec::new(),
    };
    dependents.iter().try_for_each(|it| remove_if_there(it))
}
