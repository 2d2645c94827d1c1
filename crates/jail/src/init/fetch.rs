//! Finds the files that a job asked to have back.
//!
//! Each name is opened from its folder's descriptor without following a link. In init the command's
//! whole tree has ended by then, so nothing moves, and only a regular file is handed out.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use glob::{MatchOptions, Pattern};
use rustix::fs::{AtFlags, CWD, Dir, FileType, OFlags};

use crate::protocol::Fetched;
use fumehood_sys::channel::Fd;
use fumehood_sys::files;

const MAX_FETCHED: usize = 1000;
const MAX_VISITED: usize = 100_000;
const MAX_DEPTH: usize = 32;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW);

struct Search<'a> {
    wanted: Vec<(&'a str, Option<Pattern>)>,
    send: &'a dyn Fn(Fetched) -> io::Result<()>,
    fetched: usize,
    visited: usize,
}

pub fn send(
    wanted: &[String],
    work: &Path,
    send: &dyn Fn(Fetched) -> io::Result<()>,
) -> io::Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut search = Search {
        wanted: Vec::from_iter((wanted.iter()).map(|text| (text.as_str(), text.parse().ok()))),
        send,
        fetched: 0,
        visited: 0,
    };
    match files::open(CWD, work, FOLDER) {
        Ok(folder) => search.walk(folder, "", 0, false)?,
        Err(error) => search.report(".", Err(error))?,
    }
    if search.is_over_its_limits() {
        let why = format!("it stops at {MAX_FETCHED} files fetched or {MAX_VISITED} looked at");
        search.report("the rest of the search", Err(io::Error::other(why)))?;
    }
    Ok(())
}

impl Search<'_> {
    fn is_over_its_limits(&self) -> bool {
        self.fetched > MAX_FETCHED || self.visited > MAX_VISITED
    }

    fn wants(&self, path: &str) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        self.wanted.iter().any(|(text, pattern)| {
            *text == path || (pattern.as_ref()).is_some_and(|it| it.matches_with(path, options))
        })
    }

    fn may_want_beneath(&self, folder: &str) -> bool {
        self.wanted.iter().any(|(text, _)| {
            let fixed = text.split(['*', '?', '[']).next().unwrap_or_default();
            let is_open_ended = fixed.len() < text.len() && folder.starts_with(fixed);
            text.starts_with(folder) || (is_open_ended && text.contains('/'))
        })
    }

    fn walk(&mut self, folder: OwnedFd, above: &str, depth: usize, whole: bool) -> io::Result<()> {
        for entry in Dir::new(folder.try_clone()?)? {
            let entry = entry?;
            let name = entry.file_name();
            if [c".", c".."].contains(&name) {
                continue;
            }
            self.visited += 1;
            let path = format!("{above}{}", name.to_string_lossy());
            let is_wanted = whole || self.wants(&path);
            let beneath = format!("{path}/");
            let kind = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map(|stat| FileType::from_raw_mode(stat.st_mode));
            let refuse = |why: &str| Err(io::Error::other(why));
            let found = match kind {
                _ if self.is_over_its_limits() => break,
                Ok(FileType::RegularFile) if !is_wanted => continue,
                _ if !is_wanted && !self.may_want_beneath(&beneath) => continue,
                _ if name.to_str().is_err() => refuse("its name is not UTF-8"),
                Ok(FileType::Directory) if depth == MAX_DEPTH => refuse("it is nested too deeply"),
                Ok(FileType::Directory) => match files::open(&folder, name, FOLDER) {
                    Ok(inner) => {
                        self.walk(inner, &beneath, depth + 1, is_wanted)?;
                        continue;
                    }
                    Err(error) => Err(error),
                },
                Ok(FileType::RegularFile) => {
                    files::open(&folder, name, OFlags::NOFOLLOW | OFlags::NONBLOCK)
                }
                Ok(FileType::Symlink) => refuse("it is a symbolic link"),
                Ok(_) => refuse("it is not a regular file"),
                Err(errno) => Err(errno.into()),
            };
            self.fetched += 1;
            if !self.is_over_its_limits() {
                self.report(&path, found)?;
            }
        }
        Ok(())
    }

    fn report(&self, path: &str, found: io::Result<OwnedFd>) -> io::Result<()> {
        (self.send)(Fetched {
            path: path.into(),
            file: found.map(Fd).map_err(|error| error.to_string()),
        })
    }
}
