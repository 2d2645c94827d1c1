//! A job's arguments and files, on their way into a sandbox that was made before they were known.
//!
//! They travel in a memory file: a line of JSON, and then each file's bytes. Init writes them out,
//! so they have the command's owner and count against its limits.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};

use fumehood_policy::Size;
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::refusal::Refusal;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Parcel {
    /// They follow the program's name.
    pub arguments: Vec<String>,
    /// Files, folders and patterns to bring back from the working folder.
    pub fetch: Vec<String>,
    files: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    path: String,
    bytes: u64,
    is_program: bool,
}

impl Parcel {
    pub fn pack<'a>(
        arguments: &[String],
        fetch: &[String],
        files: impl Iterator<Item = (&'a str, &'a [u8])> + Clone,
    ) -> io::Result<OwnedFd> {
        let entries = files.clone().map(|(path, contents)| Entry {
            path: path.into(),
            bytes: contents.len() as u64,
            is_program: contents.starts_with(b"#!") || contents.starts_with(b"\x7fELF"),
        });
        let mut head = serde_json::to_vec(&Self {
            arguments: arguments.into(),
            fetch: fetch.into(),
            files: entries.collect(),
        })?;
        head.push(b'\n');
        let mut packed = File::from(rustix::fs::memfd_create("parcel", MemfdFlags::CLOEXEC)?);
        packed.write_all(&head)?;
        for (_, contents) in files {
            packed.write_all(contents)?;
        }
        packed.rewind()?;
        Ok(packed.into())
    }

    /// Call it before the command starts, while the working folder can hold no link.
    pub(crate) fn unpack(packed: OwnedFd, plan: &Plan) -> Result<Self, Refusal> {
        let (mut packed, mut head) = (io::BufReader::new(File::from(packed)), Vec::new());
        let parcel: Self = (packed.read_until(b'\n', &mut head))
            .and_then(|_| Ok(serde_json::from_slice(&head)?))
            .map_err(|error| Refusal::request(format!("the job did not arrive: {error}")))?;
        for entry in &parcel.files {
            entry.write(&mut packed, plan).map_err(|error| {
                Refusal::request(format!("cannot copy in {}: {error}", entry.path))
            })?;
        }
        Ok(parcel)
    }
}

impl Entry {
    fn write(&self, packed: &mut impl Read, plan: &Plan) -> io::Result<()> {
        let stays_inside = |part| matches!(part, Component::Normal(_));
        if !Path::new(&self.path).components().all(stays_inside) {
            return Err(io::Error::other("it leads out of the working folder"));
        }
        if let Some(most) = plan.ceilings.file_size.filter(|most| self.bytes > *most) {
            let most = Size::Bytes(most);
            return Err(io::Error::other(format!("the file_size limit is {most}")));
        }
        let place = plan.view.work().join(&self.path);
        if self.path.contains('/') {
            place.parent().map_or(Ok(()), fs::create_dir_all)?;
        }
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if self.is_program { 0o755 } else { 0o644 })
            .open(place)?;
        io::copy(&mut packed.take(self.bytes), &mut file).map(drop)
    }
}
