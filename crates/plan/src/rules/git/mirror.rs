//! The sandbox's own git settings: those of the user's that hold no credential.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_policy::shell_word;

use super::carried::{Fate, fate, is_carried_as_it_is, is_off};
use super::config::{self, Entry};
use super::file::{MAX_SETTINGS_BYTES, read_file};
use super::settings::{Setting, Settings, path_in, users_file};
use crate::environment::HostEnvironment;
use crate::view::{NewFile, View};

const MAX_NAMED: usize = 8;

/// What installers and images put in the system's file, beside those.
const NO_SECRETS: &[&str] = &[
    "core.hookspath",
    "http.sslbackend",
    "http.sslcainfo",
    "http.sslcapath",
    "safe.directory",
];

/// A mask has its file's size and time, and so looks unchanged to a git that compares only those.
const TRUST_SIZE_AND_TIME: &str = "[core]\ncheckStat = minimal\ntrustctime = false\n";

/// Whether a settings file can be shown as it is.
pub fn holds_no_secret(file: &Path) -> bool {
    let is_harmless = |entry: &Entry| {
        let is_helpers_name = entry.is_among(&["credential.helper", "credential.*.helper"])
            && !entry.key().contains('@')
            && !entry.value.iter().any(u8::is_ascii_whitespace);
        is_carried_as_it_is(entry) || entry.is_among(NO_SECRETS) || is_helpers_name
    };
    let entries = read_file(file, MAX_SETTINGS_BYTES).map(|text| config::parse(&text));
    entries.is_ok_and(|entries| entries.is_ok_and(|entries| entries.iter().all(is_harmless)))
}

fn write_setting(entry: &Entry, value: &[u8]) -> String {
    let quoted = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    };
    let subsection =
        (entry.subsection.as_deref()).map_or_else(String::new, |it| format!(" \"{}\"", quoted(it)));
    let value = quoted(&String::from_utf8_lossy(value));
    format!(
        "[{}{subsection}]\n{} = \"{value}\"\n",
        entry.section, entry.name
    )
}

/// Returns the text, and a warning about what was left out.
fn carry_over(of_user: &Settings, host: &HostEnvironment, view: &View) -> (String, Option<String>) {
    let (mut config, mut left_out) = (String::new(), BTreeSet::new());
    for entry in of_user.active() {
        match fate(entry, host, view) {
            Fate::Carried(value) => config += &write_setting(entry, &value),
            Fate::Unneeded => {}
            // The credential may be in the subsection.
            Fate::LeftOut => {
                let middle = entry.subsection.as_ref().map_or("", |_| ".*");
                left_out.insert(format!("{}{middle}.{}", entry.section, entry.name));
            }
        }
    }
    let names = Vec::from_iter(left_out.iter().map(String::as_str).take(MAX_NAMED)).join(", ");
    let more = if left_out.len() > MAX_NAMED {
        " and more"
    } else {
        ""
    };
    let warning = format!(
        "git ran without your {names}{more}: a setting is left out if it is unknown, may hold a credential, \
         or needs a key or a file that the sandbox does not have"
    );
    (config, (!left_out.is_empty()).then_some(warning))
}

fn granted_file(host: &HostEnvironment, view: &View) -> Option<PathBuf> {
    let real = host.in_home(".gitconfig")?.canonicalize().ok();
    real.filter(|it| view.is_granted(it))
}

/// Git reads a granted file after the copy. So the files that it names have no effect unless they are
/// granted too, and this returns a warning about those.
fn overridden(
    granted: &Path,
    of_user: &Settings,
    host: &HostEnvironment,
    view: &View,
) -> Option<String> {
    let (mut own, mut missing) = (BTreeSet::new(), BTreeSet::new());
    for Setting { entry, file, .. } in of_user.all.iter().filter(|it| it.is_active) {
        if **file != *granted {
            missing.extend(own.contains(&entry.key()).then(|| file.to_path_buf()));
            continue;
        }
        own.insert(entry.key());
        if entry.is_among(&["core.excludesfile", "core.attributesfile"]) {
            missing.extend(path_in(&entry.value, host));
        }
    }
    missing.retain(|it| it.canonicalize().is_ok_and(|real| !view.shows(&real)));
    let option = |path: &PathBuf| format!(" --read {}", shell_word(&path.to_string_lossy()));
    let options = String::from_iter(missing.iter().take(MAX_NAMED).map(option));
    (!options.is_empty())
        .then(|| format!("git ran without files that your .gitconfig names: add{options}"))
}

/// For a sandbox that gets no copy of the settings, where git would skip these without a word.
pub fn required_filters_warning(host: &HostEnvironment, view: &View) -> Option<String> {
    let of_user = Settings::of_user(host, None).ok()?;
    let granted = granted_file(host, view);
    let is_missed = |it: &&Setting| {
        it.is_active
            && !is_off(&it.entry)
            && it.entry.is_among(&["filter.*.required"])
            && Some(&*it.file) != granted.as_deref()
    };
    let missed = of_user.all.iter().filter(is_missed);
    let names = BTreeSet::from_iter(missed.filter_map(|it| it.entry.subsection.as_deref()));
    let names = Vec::from_iter(names.into_iter().take(MAX_NAMED)).join(", ");
    (!names.is_empty()).then(|| {
        format!("git ran without your settings, and so without your required filters ({names}): --workspace carries them over")
    })
}

/// `hidden` are the hidden paths, from the project. Also returns a warning about settings that were left out.
pub fn files_for_sandbox<'a>(
    of_user: &Settings,
    of_project: &Settings,
    hidden: impl Iterator<Item = &'a Path>,
    tracks_a_hidden_file: bool,
    host: &HostEnvironment,
    view: &View,
) -> (Vec<NewFile>, Option<String>) {
    let (mut config, warning) = carry_over(of_user, host, view);
    // The repository's own are read again inside, but for those in a file outside it.
    let is_included_from_outside =
        |setting: &&Setting| setting.is_active && !view.shows(&setting.file);
    for Setting { entry, .. } in of_project.all.iter().filter(is_included_from_outside) {
        if let Fate::Carried(value) = fate(entry, host, view) {
            config += &write_setting(entry, &value);
        }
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
    let folder = view.home().join(".config/git");
    // A granted ~/.gitconfig takes that name.
    let granted = granted_file(host, view);
    let (place, warning) = match &granted {
        Some(real) => (folder.join("config"), overridden(real, of_user, host, view)),
        None => (view.home().join(".gitconfig"), warning),
    };
    let files = vec![
        NewFile::new(place, config),
        NewFile::new(folder.join("ignore"), ignored),
        NewFile::new(
            folder.join("attributes"),
            users_file("core.attributesfile", "attributes"),
        ),
    ];
    (files, warning)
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
