//! One command for a sandbox that exists already.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};
use std::time::Duration;

use fumehood_plan::Plan;
use fumehood_plan::refusal::Refusal;
use fumehood_policy::Size;
use fumehood_sys::channel::Fd;
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Exec {
    /// The program, and its arguments.
    pub words: Vec<OsString>,
    /// A relative one starts at the sandbox's own.
    pub directory: Option<OsString>,
    /// Changes to the sandbox's environment. `None` removes a variable.
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub timeout: Option<Duration>,
    /// For a sandbox's only command: how long it may go on while none of its threads wants a processor.
    pub idle_timeout: Option<Duration>,
    /// For the same: it is sent this at a time limit, a moment before the kill.
    pub stop_signal: Option<i32>,
    /// In bytes, if the policy has none.
    pub output_limit: Option<u64>,
    /// In place of both. `u64::MAX` is none.
    pub own_output_limit: Option<u64>,
    /// It is one of a server's clients, and so gets only a part of the server's limit on descriptors.
    #[serde(default)]
    pub is_served: bool,
    pub files: Option<JobFiles>,
    /// Files, folders and patterns to bring back from the working folder, if the sandbox ends with it.
    pub fetch: Vec<String>,
}

/// Files for the working folder. Init writes them out, so they have the command's owner and count
/// against its limits.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobFiles {
    entries: Vec<Entry>,
    /// A memory file with each one's bytes in turn.
    contents: Fd,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    path: String,
    bytes: u64,
    is_program: bool,
}

impl JobFiles {
    pub fn pack<'a>(files: impl Iterator<Item = (&'a str, &'a [u8])>) -> io::Result<Self> {
        let mut packed = File::from(rustix::fs::memfd_create("files", MemfdFlags::CLOEXEC)?);
        let mut entries = Vec::new();
        for (path, contents) in files {
            packed.write_all(contents)?;
            entries.push(Entry {
                path: path.into(),
                bytes: contents.len() as u64,
                is_program: contents.starts_with(b"#!") || contents.starts_with(b"\x7fELF"),
            });
        }
        packed.rewind()?;
        Ok(Self {
            entries,
            contents: Fd(packed.into()),
        })
    }

    /// Call it inside the walls.
    pub(crate) fn unpack(self, plan: &Plan) -> Result<(), Refusal> {
        let mut packed = File::from(self.contents.0);
        self.entries.iter().try_for_each(|entry| {
            let failed =
                |error| Refusal::request(format!("cannot copy in {}: {error}", entry.path));
            entry.write(&mut packed, plan).map_err(failed)
        })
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
