//! Which of the user's git settings a sandbox gets.

use super::config::Entry;
use super::settings::path_in;
use crate::environment::HostEnvironment;
use crate::rules::doubt::may_hold_a_credential;
use crate::view::View;

/// Who the user is, whatever that looks like. Git fails if a required filter has lost its command.
const ALWAYS: &[&str] = &[
    "user.name",
    "user.email",
    "author.*",
    "committer.*",
    "filter.*.required",
];

/// They change what git does, and are not meant for a credential.
const CARRIED: &[&str] = &[
    "add.*",
    "advice.*",
    "alias.*",
    "am.*",
    "apply.*",
    "blame.*",
    "branch.*",
    "checkout.*",
    "clean.*",
    "clone.*",
    "color.*",
    "color.*.*",
    "column.*",
    "commit.cleanup",
    "commit.status",
    "commit.verbose",
    "core.abbrev",
    "core.autocrlf",
    "core.bigfilethreshold",
    "core.checkstat",
    "core.commentchar",
    "core.commentstring",
    "core.commitgraph",
    "core.compression",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.longpaths",
    "core.precomposeunicode",
    "core.preloadindex",
    "core.quotepath",
    "core.safecrlf",
    "core.symlinks",
    "core.trustctime",
    "core.whitespace",
    "diff.*",
    "diff.*.*",
    "fetch.*",
    "filter.*.*",
    "format.*",
    "fsck.*",
    "gc.*",
    "grep.*",
    "help.*",
    "http.postbuffer",
    "http.version",
    "http.lowspeedlimit",
    "http.lowspeedtime",
    "http.sslverify",
    "i18n.*",
    "init.defaultbranch",
    "init.defaultobjectformat",
    "lfs.*",
    "log.*",
    "merge.*",
    "merge.*.*",
    "notes.*",
    "pack.*",
    "pretty.*",
    "protocol.*",
    "protocol.*.*",
    "pull.*",
    "push.*",
    "rebase.*",
    "receive.*",
    "remote.pushdefault",
    "rerere.*",
    "revert.*",
    "stash.*",
    "status.*",
    "submodule.*",
    "tag.sort",
    "trailer.*",
    "trailer.*.*",
    "transfer.*",
    "url.*.insteadof",
    "url.*.pushinsteadof",
    "user.useconfigonly",
    "versionsort.*",
    "worktree.*",
];

/// They name a file, and are carried if the sandbox has that.
const PATHS: &[&str] = &[
    "commit.template",
    "core.hookspath",
    "init.templatedir",
    "blame.ignorerevsfile",
    "diff.orderfile",
    "mailmap.file",
];

/// No key is inside.
const SIGNING: &[&str] = &[
    "commit.gpgsign",
    "tag.gpgsign",
    "tag.forcesignannotated",
    "push.gpgsign",
];

/// They are for logging in, for a terminal, for speed or for this machine, or their files are copied. Git without
/// them does the same, or says why it cannot.
const UNNEEDED: &[&str] = &[
    "core.askpass",
    "core.attributesfile",
    "core.editor",
    "core.excludesfile",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "core.untrackedcache",
    "credential.*",
    "credential.*.*",
    "delta.*",
    "delta.*.*",
    "diff.guitool",
    "diff.tool",
    "difftool.*",
    "difftool.*.*",
    "feature.*",
    "github.*",
    "gpg.*",
    "gpg.*.*",
    "gui.*",
    "http.*",
    "http.*.*",
    "hub.*",
    "index.*",
    "interactive.*",
    "maintenance.*",
    "merge.guitool",
    "merge.tool",
    "mergetool.*",
    "mergetool.*.*",
    "pager.*",
    "safe.*",
    "sendemail.*",
    "sequence.editor",
    "ssh.*",
    "user.signingkey",
    "web.*",
];

pub enum Fate {
    /// With this value.
    Carried(Vec<u8>),
    Unneeded,
    LeftOut,
}

pub fn is_carried_as_it_is(entry: &Entry) -> bool {
    let parts = [
        entry.subsection.as_deref().unwrap_or_default(),
        &String::from_utf8_lossy(&entry.value),
    ];
    entry.is_among(ALWAYS)
        || (entry.is_among(CARRIED) && !parts.into_iter().any(may_hold_a_credential))
}

pub fn is_off(entry: &Entry) -> bool {
    ["false", "no", "off", "0", ""]
        .iter()
        .any(|it| entry.value.eq_ignore_ascii_case(it.as_bytes()))
}

pub fn fate(entry: &Entry, host: &HostEnvironment, view: &View) -> Fate {
    if entry.is_among(SIGNING) {
        return if is_off(entry) {
            Fate::Unneeded
        } else {
            Fate::LeftOut
        };
    }
    if entry.is_among(PATHS) {
        let path = path_in(&entry.value, host).unwrap_or_default();
        return match path.canonicalize() {
            _ if path.is_relative() => Fate::Carried(entry.value.clone()),
            Ok(real) if view.shows(&real) => {
                Fate::Carried(real.into_os_string().into_encoded_bytes())
            }
            Ok(_) => Fate::LeftOut,
            Err(_) => Fate::Unneeded,
        };
    }
    if is_carried_as_it_is(entry) && !entry.is_among(&["diff.tool", "merge.tool"]) {
        Fate::Carried(entry.value.clone())
    } else if entry.is_among(UNNEEDED) {
        Fate::Unneeded
    } else {
        Fate::LeftOut
    }
}
