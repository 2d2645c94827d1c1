//! The audit log: JSON Lines that any number of runs can append to at once.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use fumehood_jail::Job;
use fumehood_plan::Program;
use fumehood_policy::{Denial, Receipt, printable_json};
use serde_json::{Value, json};

use crate::record::{cannot_write, open_to_append};

pub struct Log {
    path: PathBuf,
    file: File,
    run: String,
    /// A fault during the run, kept until there is someone to tell.
    failure: Mutex<Option<String>>,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self, String> {
        let opened =
            open_to_append(path, 0o600).and_then(|file| Ok((file, std::path::absolute(path)?)));
        let (file, path) = opened.map_err(|error| cannot_write(path, &error))?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let run = format!("{:x}-{:x}", since_epoch.as_nanos(), std::process::id());
        Ok(Self {
            path,
            file,
            run,
            failure: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn start(&self, job: &Job) -> Result<(), String> {
        let (Program::Command(program) | Program::Script(program)) = &job.program;
        let words: Vec<_> = [program]
            .into_iter()
            .chain(&job.arguments)
            .map(|word| word.to_string_lossy())
            .collect();
        let workspace = job
            .policy
            .workspace
            .as_ref()
            .map(|folder| folder.to_string_lossy());
        self.append(
            "start",
            json!({ "command": words, "policy": job.policy.preset, "workspace": workspace }),
        )
    }

    pub fn denial(&self, denial: &Denial) {
        if let (Err(error), Ok(mut failure)) = (
            self.append("denial", json!({ "denial": denial })),
            self.failure.lock(),
        ) {
            *failure = Some(error);
        }
    }

    pub fn end(&self, receipt: &Receipt) -> Result<(), String> {
        self.append("end", json!({ "receipt": receipt }))?;
        self.failure
            .lock()
            .ok()
            .and_then(|mut failure| failure.take())
            .map_or(Ok(()), Err)
    }

    fn append(&self, event: &str, mut entry: Value) -> Result<(), String> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        if let Some(fields) = entry.as_object_mut() {
            let common = [
                ("version", json!(1)),
                ("time", json!(time)),
                ("run", json!(self.run)),
                ("event", json!(event)),
            ];
            fields.extend(common.map(|(name, value)| (name.to_owned(), value)));
        }
        let line = printable_json(&entry.to_string()) + "\n";
        let write = || -> io::Result<()> {
            // A long line can take several writes, which another run's must not come between.
            self.file.lock()?;
            let start = if self.may_end_mid_line() { "\n" } else { "" };
            let written = (&self.file).write_all([start, &line].concat().as_bytes());
            self.file.unlock().and(written)
        };
        write().map_err(|error| cannot_write(&self.path, &error))
    }

    /// A full disk or a kill can tear any run's line at any time. A log that may be written but
    /// not read is taken to be torn, since an empty line loses nothing.
    fn may_end_mid_line(&self) -> bool {
        let file = self.file.metadata().ok().filter(Metadata::is_file);
        let Some(end) = file.and_then(|file| file.len().checked_sub(1)) else {
            return false;
        };
        let mut last = [0];
        let reader = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        let read = reader.and_then(|reader| reader.read_exact_at(&mut last, end));
        read.is_err() || last != *b"\n"
    }
}
