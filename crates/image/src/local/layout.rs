//! An OCI layout or a `docker save`, in a folder or an archive. Any other archive is one layer.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fumehood_sys::channel::Fd;
use fumehood_sys::files;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::Deserialize;

use crate::digest::Digest;
use crate::manifest::{self, ambiguous, is_named};
use crate::source::{Blob, Description, Source, fault, from_the_root, parse};
use crate::unpack::{Member, Members, Task};
use crate::unpacker::Unpackers;

const INDEX: &str = "index.json";
const DOCKERS_INDEX: &str = "manifest.json";
const BUFFER_BYTES: usize = 256 << 10;

enum Files {
    Folder(OwnedFd),
    Archive(File, HashMap<PathBuf, Member>),
}

pub struct Layout {
    files: Files,
    named: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

pub fn index_in(folder: &Path) -> Option<PathBuf> {
    let has = |name| folder.join(name).exists();
    let of_docker = has(DOCKERS_INDEX) && !has("bin") && !has("usr");
    (has("oci-layout")
        .then_some(INDEX)
        .or(of_docker.then_some(DOCKERS_INDEX)))
    .map(|name| folder.join(name))
}

/// Has an unpacker list it. A compressed one gives way to a plain copy, which is a nameless file in the cache.
fn listed(archive: File, unpackers: Unpackers<'_>) -> io::Result<Files> {
    let mut magic = [0; 5];
    let is_plain = archive.read_exact_at(&mut magic, 257).is_ok() && magic == *b"ustar";
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let new_file = || rustix::fs::open(unpackers.cache.folder("partial"), flags, Mode::RUSR);
    let plain = (!is_plain).then(new_file).transpose()?;
    let task = Task::List {
        copy: plain.as_ref().map(Fd::copy_of).transpose()?,
    };
    let feed = |mut to| match io::copy(
        &mut BufReader::with_capacity(BUFFER_BYTES, &archive),
        &mut to,
    ) {
        // It reads no further than the last member that it lists.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        copied => copied.map(drop),
    };
    let ((), members): ((), Members) =
        unpackers.in_a_draft(|draft| unpackers.ask(draft, task, feed))?;
    let members = members.into_iter().map(|(path, it)| (path.into(), it));
    Ok(Files::Archive(
        plain.map_or(archive, File::from),
        members.collect(),
    ))
}

fn regular(file: OwnedFd) -> io::Result<File> {
    let file = File::from(file);
    file.metadata()?
        .is_file()
        .then_some(file)
        .ok_or_else(|| fault("it is not a regular file"))
}

impl Layout {
    pub fn open(real: &Path, named: Option<String>, unpackers: Unpackers<'_>) -> io::Result<Self> {
        if real.is_dir() {
            return Ok(Self {
                files: Files::Folder(files::open_without_links(CWD, real)?),
                named,
            });
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = regular(rustix::fs::openat2(
            CWD,
            real,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )?)?;
        Ok(Self {
            files: listed(file, unpackers)?,
            named,
        })
    }

    fn has(&self, name: &str) -> bool {
        match &self.files {
            Files::Folder(folder) => files::open(folder, name, OFlags::PATH).is_ok(),
            Files::Archive(_, members) => members.contains_key(&from_the_root(name)),
        }
    }

    /// A file, and where the blob starts in it and how long it is. A blob with no name is the whole archive.
    fn locate(&self, blob: &Blob) -> io::Result<(File, u64, u64)> {
        let path = match &blob.digest {
            Some(digest) => Path::new("/blobs")
                .join(digest.algorithm())
                .join(digest.hex()),
            None => from_the_root(&blob.name),
        };
        let whole = |file: File| file.metadata().map(|it| (file, 0, it.len()));
        match &self.files {
            Files::Folder(folder) => {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let opened =
                    rustix::fs::openat2(folder, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
                whole(regular(opened.map_err(|error| {
                    fault(format!("{}: {error}", path.display()))
                })?)?)
            }
            Files::Archive(file, _) if blob.name == "." => whole(file.try_clone()?),
            Files::Archive(file, members) => {
                let found = match members.get(&path) {
                    Some(Member::Link(target)) => members.get(Path::new(target)),
                    found => found,
                };
                match found {
                    Some(Member::Bytes { start, length }) => {
                        Ok((file.try_clone()?, *start, *length))
                    }
                    _ => Err(fault(format!("the archive lacks {}", path.display()))),
                }
            }
        }
    }

    fn member(&self, name: &str) -> io::Result<Blob> {
        let blob = Blob {
            name: name.into(),
            digest: None,
            size: None,
        };
        Ok(Blob {
            size: Some(self.locate(&blob)?.2),
            ..blob
        })
    }

    /// It has no manifest, and so the digest of its configuration names it, as in Docker.
    fn describe_saved(&self) -> io::Result<Description> {
        let all: Vec<Saved> = parse(DOCKERS_INDEX, &self.read(&self.member(DOCKERS_INDEX)?)?)?;
        let is_meant = |it: &&Saved| {
            (self.named.as_ref())
                .is_none_or(|named| it.repo_tags.iter().flatten().any(|it| is_named(it, named)))
        };
        let [saved] = Vec::from_iter(all.iter().filter(is_meant))[..] else {
            return Err(ambiguous(
                all.iter()
                    .flat_map(|it| &it.repo_tags)
                    .flatten()
                    .map(String::as_str),
            ));
        };
        let config = self.read(&self.member(&saved.config)?)?;
        let layers = saved.layers.iter().flatten().map(|name| self.member(name));
        Ok(Description {
            digest: Some(Digest::of(&config)),
            config: Some(config),
            layers: layers.collect::<io::Result<_>>()?,
        })
    }
}

impl Source for Layout {
    fn describe(&self) -> io::Result<Description> {
        if self.has("oci-layout") {
            let index = self.read(&self.member(INDEX)?)?;
            manifest::describe(self, (index, None), self.named.as_deref(), |blob| {
                self.read(blob)
            })
        } else if self.has(DOCKERS_INDEX) && !self.has("bin") && !self.has("usr") {
            self.describe_saved()
        } else {
            Ok(Description {
                digest: None,
                config: None,
                layers: vec![self.member(".")?],
            })
        }
    }

    fn copy(&self, blob: &Blob, to: &mut dyn Write) -> io::Result<()> {
        let ((file, start, length), mut buffer) = (self.locate(blob)?, vec![0; BUFFER_BYTES]);
        for done in (0..length).step_by(buffer.len()) {
            let wanted = (length - done).min(buffer.len() as u64) as usize;
            let piece = buffer.get_mut(..wanted).unwrap_or_default();
            file.read_exact_at(piece, start.saturating_add(done))
                .map_err(|error| fault(format!("the archive is cut short: {error}")))?;
            to.write_all(piece)?;
        }
        Ok(())
    }
}
