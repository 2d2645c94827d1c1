//! A folder in which no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::Errno;

const NO_LINKS: ResolveFlags = ResolveFlags::NO_SYMLINKS;

pub struct Tree {
    top: OwnedFd,
    /// Whether what has been closed to its owner may be opened up for a moment.
    is_in_store: bool,
}

pub fn kind_of(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

/// How overlayfs marks a deletion.
pub fn is_whiteout(stat: &Statx) -> bool {
    kind_of(stat).is_char_device() && (stat.stx_rdev_major, stat.stx_rdev_minor) == (0, 0)
}

fn status_of(file: &OwnedFd) -> rustix::io::Result<Statx> {
    rustix::fs::statx(
        file,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::BASIC_STATS | StatxFlags::BTIME,
    )
}

fn set_mode(file: &OwnedFd, mode: u16) -> rustix::io::Result<()> {
    rustix::fs::chmod(
        format!("/proc/self/fd/{}", file.as_raw_fd()),
        Mode::from(u32::from(mode)),
    )
}

impl Tree {
    pub fn in_store(real: &Path) -> io::Result<Self> {
        Ok(Self {
            is_in_store: true,
            ..Self::of_project(real)?
        })
    }

    pub fn of_project(real: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self {
            top: rustix::fs::openat2(CWD, real, flags, Mode::empty(), NO_LINKS)?,
            is_in_store: false,
        })
    }

    fn open_as_it_is(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let path = if path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            path
        };
        rustix::fs::openat2(
            &self.top,
            path,
            flags,
            Mode::empty(),
            NO_LINKS | ResolveFlags::BENEATH,
        )
    }

    /// `act` runs while the way to the file is open.
    fn with<T>(
        &self,
        path: &Path,
        flags: OFlags,
        act: impl Fn(OwnedFd) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        match self.open_as_it_is(path, flags).and_then(&act) {
            Err(Errno::ACCESS) if self.is_in_store => {}
            done => return done,
        }
        let mut opened_up = Vec::new();
        for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
            let handle = match step.as_os_str().is_empty() {
                true => rustix::io::dup(&self.top),
                false => self.open_as_it_is(step, OFlags::PATH),
            };
            let Ok((stat, handle)) = handle.and_then(|it| Ok((status_of(&it)?, it))) else {
                break;
            };
            let (mode, needed) = (
                stat.stx_mode & 0o7777,
                if kind_of(&stat).is_dir() {
                    0o500
                } else {
                    0o400
                },
            );
            if mode & needed != needed && set_mode(&handle, mode | needed).is_ok() {
                opened_up.push((handle, mode));
            }
        }
        let done = self.open_as_it_is(path, flags).and_then(act);
        for (handle, mode) in opened_up.iter().rev() {
            set_mode(handle, *mode)?;
        }
        done
    }

    /// `None` if it is absent, or if a link or a file is on the way.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Statx>> {
        match self.with(path, OFlags::PATH, |handle| status_of(&handle)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    /// A regular file, for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let file = self.with(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, Ok)?;
        let is_file = kind_of(&status_of(&file)?).is_file();
        is_file
            .then(|| file.into())
            .ok_or_else(|| io::Error::other("it is not a regular file"))
    }

    /// `None` if it is longer than `most`.
    pub fn read(&self, path: &Path, most: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.open(path)?.take(most + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() as u64 <= most).then_some(bytes))
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let target = self.with(path, OFlags::PATH, |link| {
            rustix::fs::readlinkat(link, "", Vec::new())
        })?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Each entry with its status. One that goes meanwhile is left out.
    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, Statx)>> {
        let list = |folder: OwnedFd| {
            let (mut entries, mut folder) = (Vec::new(), Dir::new(folder)?);
            while let Some(entry) = folder.read() {
                let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
                if name == "." || name == ".." {
                    continue;
                }
                let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
                match rustix::fs::statx(folder.fd()?, &name, AtFlags::SYMLINK_NOFOLLOW, wanted) {
                    Ok(stat) => entries.push((name, stat)),
                    Err(Errno::NOENT) => {}
                    Err(errno) => return Err(errno),
                }
            }
            Ok(entries)
        };
        Ok(self.with(path, OFlags::RDONLY | OFlags::DIRECTORY, list)?)
    }

    /// Whether overlayfs shows nothing of the layers beneath this folder.
    pub fn is_opaque(&self, path: &Path) -> io::Result<bool> {
        let ask = |folder| {
            let mut value = [0];
            match rustix::fs::fgetxattr(folder, OPAQUE, &mut value) {
                Err(Errno::NODATA | Errno::OPNOTSUPP | Errno::RANGE) => Ok(false),
                read => read.map(|_| value == *b"y"),
            }
        };
        Ok(self.with(path, OFlags::RDONLY | OFlags::DIRECTORY, ask)?)
    }

    /// The folder that holds a path, and its name there.
    pub fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((
            self.open_as_it_is(folder, OFlags::RDONLY | OFlags::DIRECTORY)?,
            name,
        ))
    }
}

const OPAQUE: &str = "user.overlay.opaque";

pub fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::lsetxattr(
        folder,
        OPAQUE,
        b"y",
        rustix::fs::XattrFlags::empty(),
    )?)
}

pub fn make_whiteout(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(
        CWD,
        path,
        FileType::CharacterDevice,
        Mode::empty(),
        0,
    )?)
}
