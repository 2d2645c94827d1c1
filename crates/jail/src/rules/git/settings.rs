//! Asks the host's git for its settings, which it alone reads exactly. Listing them runs nothing.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{MAX_SETTINGS_BYTES, Repository};
use crate::plan::environment::HostEnvironment;
use crate::plan::is_executable;
use crate::plan::view::{Route, View};
use crate::refusal::Refusal;
use crate::sys::files;

/// A settings file could be a FIFO.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Setting {
    /// From the user's or the system's files, as opposed to a repository's.
    pub is_the_users: bool,
    pub file: Option<PathBuf>,
    pub key: String,
    pub value: OsString,
}

/// The first git on `PATH` that a run with these grants could not have put there.
pub fn program(view: &View, host: &HostEnvironment) -> Option<PathBuf> {
    host.search_path
        .iter()
        .map(|folder| folder.join("git"))
        .find(|git| {
            is_executable(git)
                && Route::to(git)
                    .is_ok_and(|route| !route.stops().any(|stop| view.is_writable(stop)))
        })
}

pub fn settings(git: &Path, repository: Option<&Repository>) -> Result<Vec<Setting>, Refusal> {
    let mut command = Command::new(git);
    command
        .args([
            "config",
            "--list",
            "--null",
            "--show-scope",
            "--show-origin",
        ])
        .current_dir("/");
    command
        .env_remove("GIT_CONFIG")
        .env_remove("GIT_COMMON_DIR")
        .env_remove("GIT_WORK_TREE");
    // Named outright, a repository is read whoever owns it.
    command.env(
        "GIT_DIR",
        repository.map_or(Path::new("/dev/null"), |repository| &repository.folder),
    );
    let spawned = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    let listing = spawned.and_then(output_of).map_err(|error| {
        let place = repository
            .map_or(Path::new("~"), |repository| &repository.folder)
            .display();
        Refusal::request(format!(
            "could not read git's settings in {place}, to protect what they name: {error}"
        ))
        .fix("run `git config --list` there, and mend what it reports")
    })?;
    let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
    let setting = |[scope, origin, entry]: &[&[u8]; 3]| {
        let mut halves = entry.splitn(2, |byte| *byte == b'\n');
        Setting {
            is_the_users: !matches!(*scope, b"local" | b"worktree"),
            file: origin
                .strip_prefix(b"file:")
                .map(|file| OsStr::from_bytes(file).into()),
            key: String::from_utf8_lossy(halves.next().unwrap_or_default()).into(),
            value: OsStr::from_bytes(halves.next().unwrap_or(b"true")).into(),
        }
    };
    Ok(fields.as_chunks().0.iter().map(setting).collect())
}

fn output_of(mut child: Child) -> io::Result<Vec<u8>> {
    let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
    while (bytes.len() as u64) < MAX_SETTINGS_BYTES
        && files::wait_readable([Some(stdout.as_fd())], Some(PATIENCE))? == [true]
    {
        match stdout.read(&mut chunk)? {
            0 if child.wait()?.success() => return Ok(bytes),
            0 => return Err(io::Error::other("git failed")),
            length => bytes.extend(chunk.iter().take(length)),
        }
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other("git did not finish"))
}

impl Setting {
    pub fn path_from(&self, base: &Path, host: &HostEnvironment) -> Option<PathBuf> {
        match Path::new(&self.value).strip_prefix("~") {
            Ok(rest) => Some(host.home.as_ref()?.join(rest)),
            Err(_) => (!self.value.is_empty()).then(|| base.join(&self.value)),
        }
    }
}

/// The files that the settings came from, and those that they would have git read or run.
pub fn paths_in(settings: &[Setting], tree: &Path, host: &HostEnvironment) -> Vec<PathBuf> {
    let named = settings
        .iter()
        .filter_map(|setting| match setting.key.as_str() {
            "core.hookspath" | "init.templatedir" => setting.path_from(tree, host),
            "core.fsmonitor" if setting.value.as_bytes().contains(&b'/') => {
                setting.path_from(tree, host)
            }
            key if key == "include.path"
                || (key.starts_with("includeif.") && key.ends_with(".path")) =>
            {
                setting.path_from(setting.file.as_ref()?.parent()?, host)
            }
            _ => None,
        });
    let users_files = settings
        .iter()
        .filter(|setting| setting.is_the_users)
        .filter_map(|setting| setting.file.clone());
    let mut paths: Vec<PathBuf> = named.chain(users_files).collect();
    paths.dedup();
    paths
}
