//! The sandbox's own git settings: who the user is, and what decides which files look changed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{MAX_SETTINGS_BYTES, Setting, read_file};
use crate::plan::environment::HostEnvironment;
use crate::plan::view::NewFile;
use crate::rules::Rules;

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

const LARGE_FILE_STORAGE: &str = "[filter \"lfs\"]\nprocess = git-lfs filter-process\nclean = git-lfs clean -- %f\nrequired = true\n";
/// A mask has its file's size and time, and so looks unchanged to a git that compares only those.
const TRUST_SIZE_AND_TIME: &str = "[core]\ncheckStat = minimal\ntrustctime = false\n";

pub fn files_for_sandbox(
    settings: &[Setting],
    rules: &Rules,
    tracks_a_hidden_file: bool,
    host: &HostEnvironment,
    home: &Path,
) -> Vec<NewFile> {
    let mut config = String::new();
    for setting in settings
        .iter()
        .filter(|setting| COPIED.contains(&setting.key.as_str()))
    {
        // The repository's own would be read again inside, but for those in a file outside it.
        if let Some((section, name)) = setting.key.split_once('.') {
            let value = setting
                .value
                .to_string_lossy()
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n");
            config += &format!("[{section}]\n{name} = \"{value}\"\n");
        }
    }
    if settings
        .iter()
        .any(|setting| setting.key.starts_with("filter.lfs."))
    {
        config += LARGE_FILE_STORAGE;
    }
    if tracks_a_hidden_file {
        config += TRUST_SIZE_AND_TIME;
    }

    // A repository's settings could name any file on the host, so only the user's own count.
    let users_file = |key: &str, usual: &str| {
        let setting = settings
            .iter()
            .rfind(|setting| setting.is_the_users && setting.key == key);
        let path = match setting {
            Some(setting) => setting.path_from(Path::new("/"), host),
            None => host
                .path("XDG_CONFIG_HOME")
                .or_else(|| host.in_home(".config"))
                .map(|config| config.join("git").join(usual)),
        };
        path.and_then(|path| read_file(&path, MAX_SETTINGS_BYTES))
            .unwrap_or_default()
    };
    let mut ignored = users_file("core.excludesfile", "ignore");
    // `git add .` would stop at a file that it cannot read.
    for path in rules
        .masked
        .keys()
        .filter_map(|path| path.strip_prefix(&rules.project).ok())
    {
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
