//! The program that reads and writes a sandbox's files for the server.
//!
//! It is an ordinary command of that sandbox. So whatever a path or a link says, it reaches only what the
//! sandbox's own code could, and what it writes counts against the same limits.

use std::cell::RefCell;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufWriter, Read, Seek, StdinLock, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, OFlags, fallocate};
use serde::Serialize;

use super::fault::{Fault, Kind, Result};
use super::file_protocol::{Entry, EntryKind, Fetched, MAX_ENTRIES, MAX_FETCHED_BYTES, Request};
use super::watch::Watch;

/// The first argument, with which fumehood is this program.
pub const FILE_HELPER: &str = "--file-helper";

struct Helper {
    input: StdinLock<'static>,
    output: BufWriter<File>,
}

/// Serves the one request on standard input.
pub fn help_with_files() -> io::Result<()> {
    // A file that is too large is then an error, and can be cleaned up.
    fumehood_sys::signal::ignore(rustix::process::Signal::XFSZ);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut helper = Helper {
        input: io::stdin().lock(),
        output: BufWriter::with_capacity(64 << 10, output),
    };
    let mut line = String::new();
    helper.input.read_line(&mut line)?;
    if let Err(fault) = helper.serve(serde_json::from_str(&line)?) {
        serde_json::to_writer(&mut helper.output, &Result::<()>::Err(fault))?;
        helper.output.write_all(b"\n")?;
    }
    helper.output.flush()
}

fn fault(doing: &str, path: &str) -> impl Fn(io::Error) -> Fault + use<> {
    use io::ErrorKind::*;
    let start = format!(
        "cannot {doing} {:?}",
        path.chars().take(300).collect::<String>()
    );
    move |error| {
        let kind = match error.kind() {
            NotFound => Kind::NotFound,
            AlreadyExists | DirectoryNotEmpty => Kind::AlreadyExists,
            PermissionDenied | ReadOnlyFilesystem | ResourceBusy => Kind::PermissionDenied,
            IsADirectory => Kind::IsADirectory,
            NotADirectory => Kind::NotADirectory,
            FileTooLarge | StorageFull | QuotaExceeded => Kind::TooLarge,
            _ => Kind::Invalid,
        };
        kind.because(format!("{start}: {error}"))
    }
}

fn absolute(path: &str) -> io::Result<PathBuf> {
    let in_home = (path.strip_prefix("~/").or((path == "~").then_some("")))
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let whole = std::env::current_dir()?.join(in_home.unwrap_or(path.into()));
    Ok(whole.components().collect())
}

/// [`absolute`] drops the ending that says so.
fn names_a_folder(path: &str) -> bool {
    path.ends_with('/') || path.ends_with("/.")
}

fn entry_of(path: &Path, found: &Metadata) -> Entry {
    let link = found
        .is_symlink()
        .then(|| fs::read_link(path).ok())
        .flatten();
    let target = link.as_ref().and_then(|_| path.metadata().ok());
    let found = target.as_ref().unwrap_or(found);
    Entry {
        path: path.to_string_lossy().into(),
        kind: match (found.is_file(), found.is_dir()) {
            (true, _) => EntryKind::File,
            (_, true) => EntryKind::Directory,
            _ => EntryKind::Other,
        },
        size: found.len(),
        mode: found.mode() & 0o7777,
        modified_ms: (found.mtime().saturating_mul(1000))
            .saturating_add(found.mtime_nsec() / 1_000_000),
        link: link.map(|it| it.to_string_lossy().into()),
    }
}

fn entry(path: &Path) -> io::Result<Entry> {
    Ok(entry_of(path, &path.symlink_metadata()?))
}

/// It does not wait for a FIFO's other end, and takes no device.
fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<(File, Metadata)> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = options.custom_flags(flags).open(path)?;
    match file.metadata()? {
        found if found.is_file() => Ok((file, found)),
        found if found.is_dir() => Err(rustix::io::Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), fs::create_dir_all) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(rustix::io::Errno::NOTDIR.into())
        }
        made => made,
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    make_parent(path).and_then(|()| fs::create_dir(path))
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata()?.is_dir() {
        true if std::env::current_dir()?.starts_with(path.canonicalize()?) => {
            Err(io::Error::other("the working folder must stay"))
        }
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    }
}

/// Frees what it has copied as it goes, so that the disk limit does not count it twice.
fn pour(mut from: File, mut to: File) -> io::Result<()> {
    const STEP: u64 = 256 << 10;
    from.rewind()?;
    let mut done = 0;
    while io::copy(&mut (&from).take(STEP), &mut to)? == STEP {
        let _ = fallocate(
            &from,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            done,
            STEP,
        );
        done += STEP;
    }
    Ok(())
}

impl Helper {
    fn say(&mut self, value: impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.output, &Result::Ok(value))?;
        self.output.write_all(b"\n")
    }

    fn serve(&mut self, request: Request) -> Result<()> {
        let mut at =
            |doing, path: &str, act: &mut dyn FnMut(&mut Self, &Path) -> io::Result<()>| {
                (absolute(path).and_then(|it| act(self, &it))).map_err(fault(doing, path))
            };
        match request {
            Request::Read(path) => at("read", &path, &mut Self::read),
            Request::Write {
                paths,
                marks_programs,
            } => (paths.iter()).try_for_each(|typed| {
                at(
                    "write",
                    typed,
                    &mut |it, path| match names_a_folder(typed) {
                        true => Err(rustix::io::Errno::ISDIR.into()),
                        false => it.write(path, marks_programs),
                    },
                )
            }),
            Request::Stat(path) => at("examine", &path, &mut |it, path| it.say(entry(path)?)),
            Request::List { path, depth } => {
                at("list", &path, &mut |it, path| it.list(path, depth))
            }
            Request::MakeFolder(path) => at("make", &path, &mut |it, path| {
                make_folder(path).and_then(|()| it.say(entry(path)?))
            }),
            Request::Move { from, to } => at("move", &from, &mut |it, from| {
                let to = absolute(&to)?;
                from.symlink_metadata()?;
                make_parent(&to).and_then(|()| fs::rename(from, &to))?;
                it.say(entry(&to)?)
            }),
            Request::Remove(path) => at("remove", &path, &mut |it, path| {
                let was = entry(path)?;
                remove(path).and_then(|()| it.say(was))
            }),
            Request::Watch { path, is_recursive } => at("watch", &path, &mut |it, path| {
                let watch = Watch::begin(path, is_recursive)?;
                it.say(entry(path)?).and_then(|()| it.output.flush())?;
                watch.follow(|change| it.say(change).and_then(|()| it.output.flush()))
            }),
            Request::Fetch { patterns, but } => at("search", ".", &mut |it, path| {
                it.fetch(path, &patterns, &but)
            }),
        }
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        let (file, found) = open(path, File::options().read(true))?;
        let (mut entry, mut whole) = (entry_of(path, &found), Vec::new());
        // A file of /proc or /sys does not tell its size.
        if entry.size <= 4096 {
            entry.size = (&file).take(MAX_FETCHED_BYTES).read_to_end(&mut whole)? as u64;
        }
        let rest = entry.size - whole.len() as u64;
        self.say(entry)?;
        self.output.write_all(&whole)?;
        if io::copy(&mut file.take(rest), &mut self.output).ok() != Some(rest) {
            // A message now would pass for the file's last bytes.
            self.output = BufWriter::new(File::options().write(true).open("/dev/null")?);
        }
        Ok(())
    }

    fn receive(&mut self, file: &mut File) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            self.input.read_exact(&mut length)?;
            let length @ 1.. = u64::from(u32::from_be_bytes(length)) else {
                return Ok(());
            };
            io::copy(&mut (&mut self.input).take(length), file)?;
        }
    }

    /// The upload has no name until it is whole. So one that is cut short leaves the path as it was.
    fn write(&mut self, path: &Path, marks_programs: bool) -> io::Result<()> {
        make_parent(path)?;
        match open(path, File::options().write(true)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let name = std::env::temp_dir().join(super::lease::new_name()?);
        let mut draft = File::create_new(&name)?;
        fs::remove_file(name)?;
        self.receive(&mut draft)?;
        let mut start = [0; 4];
        draft.read_at(&mut start, 0)?;
        // Two uploads to one file must not be mixed.
        let turn = File::open(std::env::temp_dir())?;
        turn.lock()?;
        pour(
            draft,
            open(
                path,
                File::options().write(true).create(true).truncate(true),
            )?
            .0,
        )?;
        if marks_programs && (start.starts_with(b"#!") || start == *b"\x7fELF") {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        self.say(entry(path)?)
    }

    /// No link beneath it is followed.
    fn list(&mut self, top: &Path, depth: u32) -> io::Result<()> {
        let (mut pending, mut count) = (vec![(top.to_owned(), 1)], 0);
        while let Some((folder, level)) = pending.pop() {
            let entries = match fs::read_dir(&folder) {
                Err(_) if level > 1 => continue,
                entries => entries?.flatten(),
            };
            for (path, found) in entries.filter_map(|it| Some((it.path(), it.metadata().ok()?))) {
                count += 1;
                if count > MAX_ENTRIES {
                    let why = format!("it has over {MAX_ENTRIES} entries");
                    return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
                }
                self.say(entry_of(&path, &found))?;
                pending.extend((found.is_dir() && level < depth).then_some((path, level + 1)));
            }
        }
        Ok(())
    }

    fn fetch(&mut self, work: &Path, patterns: &[String], but: &str) -> io::Result<()> {
        let state = RefCell::new((self, MAX_FETCHED_BYTES));
        fumehood_jail::fetch_files(patterns, work, &|fumehood_jail::Fetched { path, file }| {
            let (helper, room) = &mut *state.borrow_mut();
            if Path::new(&path).starts_with(but) {
                return Ok(());
            }
            let mut bytes = Vec::new();
            let size = file.and_then(|file| {
                match File::from(file.0).take(*room + 1).read_to_end(&mut bytes) {
                    Ok(size) if size as u64 <= *room => Ok(size as u64),
                    Ok(_) => Err("the reply has no room for it".into()),
                    Err(error) => Err(error.to_string()),
                }
            });
            bytes.truncate(size.as_ref().map_or(0, |_| usize::MAX));
            *room -= bytes.len() as u64;
            helper.say(Fetched { path, size })?;
            helper.output.write_all(&bytes)
        })
    }
}
