//! A file that fumehood writes after a run, perhaps in a folder that the command could write to.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_plan::planted;
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::same_file::{is_stream, standard_stream_to};

/// Opened before the run, so that a bad path costs no run, and no link left by one is followed.
pub struct Record {
    path: PathBuf,
    file: File,
    /// The folder and name of a regular file, as opposed to /dev/stderr or a pipe.
    place: Option<(OwnedFd, OsString)>,
}

impl Record {
    pub fn reserve(path: PathBuf) -> Result<Self, String> {
        let (file, place) = open(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, file, place })
    }

    /// Empties the file. If fumehood is killed, an earlier run's record must not pass for this one's.
    pub fn clear(&self) -> Result<(), String> {
        let cleared = self.place.as_ref().map_or(Ok(()), |_| self.file.set_len(0));
        cleared.map_err(|error| cannot_write(&self.path, &error))
    }

    pub fn write(self, text: &str) -> Result<(), String> {
        let write = || {
            let Some((folder, name)) = &self.place else {
                return (&self.file).write_all(text.as_bytes());
            };
            // The command may have replaced the file with a forgery, or its folder with another.
            let mut file = self.file.try_clone()?;
            let current =
                rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| stat.st_ino);
            if current != Ok(file.metadata()?.ino()) {
                let _ = rustix::fs::unlinkat(folder, name, AtFlags::empty());
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                file = rustix::fs::openat(folder, name, flags, Mode::from(0o666))?.into();
            }
            file.set_len(0)?;
            file.write_all(text.as_bytes())?;
            if std::fs::metadata(&self.path)?.ino() != file.metadata()?.ino() {
                return Err(io::Error::other(
                    "the command moved its folder, so do not trust what is there now",
                ));
            }
            Ok(())
        };
        write().map_err(|error| cannot_write(&self.path, &error))
    }
}

pub fn open_to_append(path: &Path, mode: u32) -> io::Result<File> {
    // An earlier run could have aimed a link at another file of the project, too.
    if !is_stream(path) && path.is_symlink() {
        return Err(io::Error::other(
            "it is a symbolic link, which an earlier run could have left: name the file itself",
        ));
    }
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE;
    let file = planted::open(&planted::Projects::default(), path, flags, mode.into())?;
    if is_stream(path) {
        // A second descriptor has its own position, and the stream would write over what it adds.
        let stream = standard_stream_to(&rustix::fs::fstat(&file)?);
        return stream.map_or(Ok(file), |stream| Ok(stream.try_clone_to_owned()?.into()));
    }
    if file.metadata()?.nlink() > 1 {
        return Err(io::Error::other(
            "it is a hard link, which an earlier run could have made to another file: remove it",
        ));
    }
    Ok(file)
}

fn open(path: &Path) -> io::Result<(File, Option<(OwnedFd, OsString)>)> {
    let file = open_to_append(path, 0o666)?;
    if is_stream(path) || !file.metadata()?.is_file() {
        return Ok((file, None));
    }
    let real = path.canonicalize()?;
    let (folder, name) = real
        .parent()
        .zip(real.file_name())
        .ok_or(io::ErrorKind::InvalidFilename)?;
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    Ok((file, Some((folder, name.to_owned()))))
}

pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
