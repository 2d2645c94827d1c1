//! The sandbox's own git settings: who the user is, and what decides which files look changed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::config::{self, Entry};
use super::file::{MAX_SETTINGS_BYTES, read_file};
use super::settings::{Settings, path_in, users_file};
use crate::environment::HostEnvironment;
use crate::view::NewFile;

/// None of these is a secret or names a program.
const COPIED: &[&str] = &[
    "user.name",
    "user.email",
    "author.name",
    "author.email",
    "committer.name",
    "committer.email",
    "core.autocrlf",
    "core.eol",
    "core.safecrlf",
    "core.quotepath",
    "init.defaultbranch",
    "pull.rebase",
    "pull.ff",
    "merge.conflictstyle",
    "rebase.autostash",
    "rebase.autosquash",
    "status.showuntrackedfiles",
    "diff.ignoresubmodules",
];

/// What installers and images put in the system's file, beside those.
const NO_SECRETS: &[&str] = &[
    "advice.*",
    "color.*",
    "core.filemode",
    "core.hookspath",
    "core.symlinks",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.required",
    "filter.*.smudge",
    "http.sslbackend",
    "http.sslcainfo",
    "http.sslcapath",
    "push.default",
    "safe.directory",
];

const LARGE_FILE_STORAGE: &str = "[filter \"lfs\"]\nprocess = git-lfs filter-process\nclean = git-lfs clean -- %f\nrequired = true\n";
/// A mask has its file's size and time, and so looks unchanged to a git that compares only those.
const TRUST_SIZE_AND_TIME: &str = "[core]\ncheckStat = minimal\ntrustctime = false\n";

/// Whether a settings file can be shown as it is.
pub fn holds_no_secret(file: &Path) -> bool {
    let is_harmless = |entry: &Entry| {
        let is_helpers_name = entry.is_among(&["credential.helper", "credential.*.helper"])
            && !entry.key().contains('@')
            && !entry.value.iter().any(u8::is_ascii_whitespace);
        entry.is_among(COPIED) || entry.is_among(NO_SECRETS) || is_helpers_name
    };
    let entries = read_file(file, MAX_SETTINGS_BYTES).map(|text| config::parse(&text));
    entries.is_ok_and(|entries| entries.is_ok_and(|entries| entries.iter().all(is_harmless)))
}

/// `hidden` are the hidden paths, from the project.
pub fn files_for_sandbox<'a>(
    of_user: &Settings,
    of_project: &Settings,
    hidden: impl Iterator<Item = &'a Path>,
    tracks_a_hidden_file: bool,
    host: &HostEnvironment,
    home: &Path,
) -> Vec<NewFile> {
    // The repository's own would be read again inside, but for those in a file outside it.
    let entries = || of_user.active().chain(of_project.active());
    let mut config = String::new();
    for entry in entries().filter(|entry| entry.is_among(COPIED)) {
        let value = String::from_utf8_lossy(&entry.value)
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n");
        config += &format!("[{}]\n{} = \"{value}\"\n", entry.section, entry.name);
    }
    if entries().any(|entry| entry.key().starts_with("filter.lfs.")) {
        config += LARGE_FILE_STORAGE;
    }
    if tracks_a_hidden_file {
        config += TRUST_SIZE_AND_TIME;
    }

    // A repository's settings could name any file on the host, so only the user's own count.
    let users_file = |key: &str, usual: &str| {
        let path = match of_user.active().rfind(|entry| entry.is_among(&[key])) {
            Some(entry) => path_in(&entry.value, host).filter(|path| path.is_absolute()),
            None => users_file(host, usual),
        };
        path.and_then(|path| read_file(&path, MAX_SETTINGS_BYTES).ok())
            .unwrap_or_default()
    };
    let mut ignored = users_file("core.excludesfile", "ignore");
    // `git add .` would stop at a file that it cannot read.
    for path in hidden {
        ignored.extend(b"\n/");
        for &byte in path.as_os_str().as_bytes() {
            match byte {
                b'\n' | b'\r' => ignored.push(b'?'),
                b'\\' | b'*' | b'?' | b'[' | b' ' => ignored.extend([b'\\', byte]),
                _ => ignored.push(byte),
            }
        }
    }
    let folder = home.join(".config/git");
    vec![
        NewFile::new(home.join(".gitconfig"), config),
        NewFile::new(folder.join("ignore"), ignored),
        NewFile::new(
            folder.join("attributes"),
            users_file("core.attributesfile", "attributes"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_shown_only_if_every_setting_is_known_to_be_no_secret() {
        for (text, expected) in [
            (
                "[safe]\ndirectory = *\n[filter \"lfs\"]\nrequired = true",
                true,
            ),
            ("[credential \"https://a.example\"]\nhelper = store", true),
            ("[credential]\nhelper = !echo password=decoy", false),
            ("[user]\nname = A\n[http]\nextraheader = decoy", false),
            ("[user", false),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            assert_eq!(holds_no_secret(file.path()), expected, "{text}");
        }
    }
}
