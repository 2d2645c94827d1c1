//! Turns a layer's entries into files, and its whiteouts into those of overlayfs.
//!
//! The layer's folder is this process's root, so no path or link leads out of it. No owner, device,
//! set-id bit or attribute is taken from the archive.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use tar::{Archive, Entry, EntryType};

use crate::source::fault;

pub const MAX_LAYER_BYTES: u64 = 64 << 30;
const MAX_LAYER_FILES: u64 = 2_000_000;
pub const MAX_CLOSED: usize = 100;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const MAX_PATH_BYTES: usize = 4096;
const MAX_SHOWN: usize = 200;

#[derive(Default)]
pub struct Tally {
    pub bytes: u64,
    pub files: u64,
    pub is_opaque: bool,
    pub closed: BTreeSet<(usize, String)>,
}

struct Unpacker {
    tally: Tally,
    /// Their times are set last, since filling a folder changes its time.
    folders: Vec<(PathBuf, Timestamps)>,
    buffer: Vec<u8>,
}

pub fn unpack(input: impl Read) -> io::Result<Tally> {
    let mut unpacker = Unpacker {
        tally: Tally::default(),
        folders: Vec::new(),
        buffer: vec![0; 256 << 10],
    };
    for entry in Archive::new(input).entries()? {
        let mut entry = entry?;
        unpacker.add(&mut entry).map_err(|error| {
            let name = String::from_iter(
                String::from_utf8_lossy(&entry.path_bytes())
                    .chars()
                    .take(MAX_SHOWN),
            );
            io::Error::new(error.kind(), format!("{name}: {error}"))
        })?;
    }
    for (folder, times) in &unpacker.folders {
        // A later entry may have replaced it.
        let _ = rustix::fs::utimensat(CWD, folder, times, AtFlags::SYMLINK_NOFOLLOW);
    }
    Ok(unpacker.tally)
}

fn from_the_root(name: &[u8]) -> io::Result<PathBuf> {
    if name.len() >= MAX_PATH_BYTES {
        return Err(fault("its name is too long"));
    }
    let mut path = PathBuf::from("/");
    for part in Path::new(OsStr::from_bytes(name)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => return Err(fault("it leads out of the image")),
            _ => {}
        }
    }
    Ok(path)
}

impl Unpacker {
    fn count(&mut self, files: u64, bytes: u64) -> io::Result<()> {
        self.tally.files += files;
        self.tally.bytes = self.tally.bytes.saturating_add(bytes);
        if self.tally.files > MAX_LAYER_FILES || self.tally.bytes > MAX_LAYER_BYTES {
            return Err(fault(format!(
                "a layer has at most {MAX_LAYER_FILES} files and {} GiB",
                MAX_LAYER_BYTES >> 30
            )));
        }
        Ok(())
    }

    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        self.count(1, entry.size())?;
        let path = from_the_root(&entry.path_bytes())?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(());
        };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => {
                self.make_folders(folder)?;
                self.tally.is_opaque |= folder.parent().is_none();
                make_opaque(folder)
            }
            // The rest are aufs's own records.
            _ if path.iter().any(|it| it.as_bytes().starts_with(b".wh..wh.")) => Ok(()),
            Some(b"" | b"." | b"..") => Err(fault("it is a whiteout of no name")),
            Some(hidden) => self.white_out(folder, OsStr::from_bytes(hidden)),
            None => self.create(entry, &path),
        }
    }

    /// It hides what lower layers have there, and nothing of this one.
    fn white_out(&mut self, folder: &Path, name: &OsStr) -> io::Result<()> {
        self.make_folders(folder)?;
        let path = folder.join(name);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => make_opaque(&path),
            Ok(_) => Ok(()),
            Err(_) => {
                rustix::fs::mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0)?;
                // Without this, overlayfs would list the whiteout if no other layer has the folder.
                Ok(rustix::fs::setxattr(
                    folder,
                    "user.overlay.origin",
                    b"",
                    XattrFlags::empty(),
                )?)
            }
        }
    }

    fn make_folders(&mut self, folder: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(folder.ancestors().take_while(|it| !it.is_dir()));
        self.count(missing.len() as u64, 0)?;
        for folder in missing.into_iter().rev() {
            match folder.symlink_metadata() {
                Ok(found) if !found.file_type().is_char_device() => {
                    return Err(fault("what is on its way is no folder"));
                }
                _ => make_folder(folder, Mode::from(0o755))?,
            }
        }
        Ok(())
    }

    /// Calls `make`, and once more after making room.
    fn at<T>(&mut self, path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match make() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))?
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                self.make_folders(path.parent().unwrap_or(path))?
            }
            made => return made,
        }
        make()
    }

    fn create(&mut self, entry: &mut Entry<'_, impl Read>, path: &Path) -> io::Result<()> {
        let is_sparse = |it: tar::PaxExtension<'_>| it.key_bytes().starts_with(b"GNU.sparse.");
        let kind = match entry.header().entry_type() {
            // The oldest format has no kind for a folder.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            EntryType::Regular
                if (entry.pax_extensions()?).is_some_and(|it| it.flatten().any(is_sparse)) =>
            {
                return Err(fault(
                    "it is a sparse file in PAX form: archive it without --sparse",
                ));
            }
            kind => kind,
        };
        let header = entry.header();
        let mode = Mode::from(header.mode()? & 0o1777);
        let time = Timespec {
            tv_sec: header.mtime().unwrap_or(0).cast_signed(),
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let needed = if kind.is_dir() {
            Mode::RWXU
        } else {
            Mode::RUSR
        };
        if let Some(text) = path
            .to_str()
            .filter(|it| !mode.contains(needed) && it.len() <= MAX_SHOWN)
        {
            let closed = &mut self.tally.closed;
            closed.insert((path.iter().count(), text.into()));
            (closed.len() > MAX_CLOSED).then(|| closed.pop_last());
        }
        match kind {
            EntryType::Directory => {
                self.folders.push((path.into(), times));
                return self.at(path, || make_folder(path, mode));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = self.at(path, || {
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(mode.bits())
                        .open(path)
                })?;
                self.fill(&mut file, entry)?;
                return Ok(rustix::fs::futimens(file, &times)?);
            }
            EntryType::Link => {
                let target = from_the_root(&target)?;
                if target.symlink_metadata().is_err() {
                    return Err(fault(
                        "it is a hard link to a file that is not in its layer",
                    ));
                }
                if target != path {
                    self.at(path, || fs::hard_link(&target, path))?;
                }
                return Ok(());
            }
            EntryType::Symlink => self.at(path, || {
                std::os::unix::fs::symlink(OsStr::from_bytes(&target), path)
            })?,
            EntryType::Fifo => self.at(path, || {
                Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, mode, 0)?)
            })?,
            EntryType::Char | EntryType::Block | EntryType::XGlobalHeader => return Ok(()),
            _ => return Err(fault("it is of a kind that no image has")),
        }
        Ok(rustix::fs::utimensat(
            CWD,
            path,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    fn fill(&mut self, file: &mut File, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let mut left = entry.size();
        while left > 0 {
            let length = left.min(self.buffer.len() as u64);
            let piece = self.buffer.get_mut(..length as usize).unwrap_or_default();
            entry.read_exact(piece)?;
            file.write_all(piece)?;
            left -= length;
        }
        Ok(())
    }
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::setxattr(
        folder,
        "user.overlay.opaque",
        b"y",
        XattrFlags::empty(),
    )?)
}

fn make_folder(path: &Path, mode: Mode) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => Ok(rustix::fs::chmod(path, mode)?),
        // What it replaces had hidden the lower layers' folder.
        Ok(_) => {
            fs::remove_file(path)?;
            rustix::fs::mkdir(path, mode)?;
            make_opaque(path)
        }
        Err(_) => Ok(rustix::fs::mkdir(path, mode)?),
    }
}
