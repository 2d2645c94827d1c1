//! Lists where each file of a local archive is, so that the puller need not parse the archive.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tar::{Archive, Entry, EntryType};

use crate::source::{fault, from_the_root};

/// An archive with more is a bare tree.
const MAX_MEMBERS: usize = 100_000;
/// No layout has a longer path, and a bare tree's paths are not looked up.
const MAX_PATH_BYTES: usize = 255;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub enum Member {
    Bytes { start: u64, length: u64 },
    Link(String),
}

/// Each with its path from the root, in the archive's order.
pub type Members = Vec<(String, Member)>;

/// Writes all that is read from it to the file, if there is one.
struct Copying<R>(R, Option<File>);

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        if let Some(copy) = &mut self.1 {
            copy.write_all(buffer.get(..length).unwrap_or_default())?;
        }
        Ok(length)
    }
}

/// `copy` gets the whole of `plain`, even what follows the last member that is listed.
pub fn list(plain: impl Read, copy: Option<File>) -> io::Result<Members> {
    let has_copy = copy.is_some();
    let mut plain = BufReader::with_capacity(BUFFER_BYTES, Copying(plain, copy));
    let members = read(&mut plain).map_err(|error| match error.raw_os_error() {
        Some(_) => error,
        None => fault("it is no whole tar archive"),
    })?;
    if has_copy {
        io::copy(&mut plain, &mut io::sink())?;
    }
    Ok(members)
}

fn read(plain: impl Read) -> io::Result<Members> {
    let (mut members, mut archive) = (Members::new(), Archive::new(plain));
    let mut entries = archive.entries()?.take(MAX_MEMBERS).peekable();
    entries.peek().ok_or(io::ErrorKind::UnexpectedEof)?;
    for entry in entries {
        members.extend(member(&entry?)?);
    }
    Ok(members)
}

/// `None` if no layout could name it.
fn member(entry: &Entry<'_, impl Read>) -> io::Result<Option<(String, Member)>> {
    let name = |path: &Path| {
        let text = from_the_root(path).into_os_string().into_string().ok();
        text.filter(|it| it.len() <= MAX_PATH_BYTES)
    };
    let (path, target) = (entry.path()?, entry.link_name()?.unwrap_or_default());
    // Docker saves a layer that comes twice as a link.
    let member = match entry.header().entry_type() {
        EntryType::Symlink => {
            name(&from_the_root(&path).with_file_name(&*target)).map(Member::Link)
        }
        EntryType::Link => name(&target).map(Member::Link),
        _ => Some(Member::Bytes {
            start: entry.raw_file_position(),
            length: entry.size(),
        }),
    };
    Ok(name(&path).zip(member))
}

#[cfg(test)]
mod tests {
    use tar::{Builder, Header};

    use super::*;

    #[test]
    fn the_list_has_a_bound_and_no_long_path() {
        let mut archive = Builder::new(Vec::new());
        for path in ["a/".repeat(5 * MAX_PATH_BYTES), "short".into()] {
            let mut header = Header::new_gnu();
            header.set_size(0);
            archive.append_data(&mut header, path, io::empty()).unwrap();
        }
        let (long, short) = archive.get_ref().split_at(archive.get_ref().len() - 512);
        let members = list(Endless(long, short), None).unwrap();
        assert_eq!(members.len(), MAX_MEMBERS - 1);
        assert!(members.iter().all(|(path, _)| path == "/short"));
    }

    /// The first bytes, and then the second for ever.
    struct Endless<'a>(&'a [u8], &'a [u8]);

    impl Read for Endless<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.0.is_empty() {
                self.0 = self.1;
            }
            self.0.read(buffer)
        }
    }
}
