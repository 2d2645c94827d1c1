//! Which paths are worth a look.

use crate::rule::{self, Rule, is_listed};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

const CREDENTIAL_NAMES: &str = ".ssh .aws .azure .gnupg .kube .docker .netrc .npmrc .pypirc .pgpass .git-credentials \
    .env .env.local .env.production .bash_history .zsh_history id_rsa id_dsa id_ecdsa id_ed25519";
const CREDENTIAL_PARTS: &[&str] = &[
    "/etc/shadow",
    ".config/gh",
    ".config/gcloud",
    ".cargo/credentials",
    "/run/secrets",
    "docker.sock",
];

/// Folders that describe the machine and its users.
const PRIVATE: &str = "etc proc sys dev root boot run var";
/// Folders that any program reads, and few should change.
const INSTALLED: &str = "usr bin sbin lib lib32 lib64 opt";
/// What ordinary programs read and write.
const OPEN: &str = "dev/null dev/zero dev/full dev/random dev/urandom dev/stdin dev/stdout dev/stderr dev/tty \
    dev/fd dev/shm proc/self/fd var/tmp";
/// What ordinary programs read.
const PUBLIC: &str = "etc/os-release etc/localtime etc/timezone etc/mime.types etc/ssl/certs proc/cpuinfo proc/meminfo";

pub fn names_credential(path: &str) -> bool {
    path.split(['/', '=', '@'])
        .any(|name| is_listed(CREDENTIAL_NAMES, name))
        || CREDENTIAL_PARTS.iter().any(|part| path.contains(part))
        || (path.starts_with("/proc/") && path.ends_with("/environ"))
}

fn is_the_systems(path: &str, access: Access) -> bool {
    // Enough of those lead to the root from anywhere.
    if !path.starts_with('/') && !path.starts_with("../../../") {
        return false;
    }
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    let is_in = |folders: &str| {
        let mut folders = folders.split_whitespace();
        folders.any(|folder| names.starts_with(&Vec::from_iter(folder.split('/'))))
    };
    match access {
        _ if !path.starts_with('/') => is_in("etc proc"),
        _ if is_in(OPEN) => false,
        Access::Read => is_in(PRIVATE) && !is_in(PUBLIC),
        Access::Write => is_in(PRIVATE) || is_in(INSTALLED),
    }
}

pub fn rule_for(path: &str, access: Access) -> Option<&'static Rule> {
    if names_credential(path) {
        Some(rule::CREDENTIAL_PATH)
    } else {
        is_the_systems(path, access).then_some(rule::SYSTEM_PATH)
    }
}
