//! Finds which entries of /etc are as their packages installed them.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::packages::Recorded;
use crate::paths::trace;
use crate::rules::git::read_file;
use crate::rules::looks_like_a_key;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 5000;
const MAX_DEPTH: usize = 16;

/// They set up the machine and its services, which is of no use in a sandbox, and each entry costs
/// time. A final `*` matches any ending.
const FOR_THE_MACHINE: &[&str] = &[
    "NetworkManager",
    "PackageKit",
    "X11",
    "acpi",
    "adduser.conf",
    "alsa",
    "apache2",
    "apparmor*",
    "apport",
    "appstream.conf",
    "apt",
    "avahi",
    "bash_completion*",
    "binfmt.d",
    "bluetooth",
    "brltty*",
    "cloud",
    "console-setup",
    "containerd",
    "cron*",
    "cups*",
    "dbus-1",
    "debconf.conf",
    "default",
    "deluser.conf",
    "dhcp*",
    "dnf",
    "dpkg",
    "e2scrub.conf",
    "environment.d",
    "ethertypes",
    "fuse.conf",
    "fwupd",
    "gdm*",
    "grub*",
    "init*d",
    "initramfs-tools",
    "issue*",
    "kernel*",
    "ld.so.conf*",
    "libaudit.conf",
    "libnl*",
    "lighttpd",
    "logcheck",
    "logrotate*",
    "lvm",
    "modprobe.d",
    "modules*",
    "netplan",
    "network*",
    "nftables*",
    "pam*",
    "polkit-1",
    "ppp",
    "pulse",
    "qemu-if*",
    "rc*.d",
    "rmt",
    "rsyslog*",
    "sane.d",
    "security",
    "selinux",
    "sensors*",
    "skel",
    "speech-dispatcher",
    "sudo*",
    "sysconfig",
    "sysctl*",
    "systemd",
    "tmpfiles.d",
    "ucf.conf",
    "udev",
    "ufw",
    "update-*",
    "vdpau*",
    "xdg",
    "yum*",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    /// All the files in it are defaults.
    Folder,
    /// It holds other files too.
    MixedFolder,
    /// To a default or into /usr, by this real path.
    Link(PathBuf),
}

/// Its path from /etc, its kind, and when it last changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry(pub PathBuf, pub Kind, pub i64);

pub fn stamp(metadata: &Metadata) -> i64 {
    (metadata.ctime().wrapping_mul(1_000_000_000)).wrapping_add(metadata.ctime_nsec())
}

/// Each folder comes before what is in it. A file comes with the contents that were judged.
pub type Found = Vec<(Entry, Vec<u8>)>;

pub fn search(etc: &Path, recorded: &Recorded, is_wanted: impl Fn(&str) -> bool) -> Found {
    let is_for_the_machine = |name: &str| {
        FOR_THE_MACHINE.iter().any(|it| match it.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == *it,
        })
    };
    let names = recorded
        .paths()
        .filter_map(|path| path.iter().next()?.to_str());
    let mut search = Search {
        etc,
        recorded,
        found: Vec::new(),
    };
    for name in BTreeSet::from_iter(names) {
        if !is_for_the_machine(name) && is_wanted(name) && search.found.len() < MAX_ENTRIES {
            search.visit(name.as_ref());
        }
    }
    search.found
}

struct Search<'a> {
    etc: &'a Path,
    recorded: &'a Recorded,
    found: Found,
}

impl Search<'_> {
    /// Returns whether it can be opened whole.
    fn visit(&mut self, path: &Path) -> bool {
        let whole = self.etc.join(path);
        let Ok(metadata) = whole.symlink_metadata() else {
            return false;
        };
        let entry = |kind| Entry(path.into(), kind, stamp(&metadata));
        if metadata.is_symlink() {
            let real = trace(&whole).map(|(real, _)| real).unwrap_or_default();
            let within = real.strip_prefix(self.etc);
            if real.starts_with("/usr") || within.is_ok_and(|it| self.default_at(it).is_some()) {
                self.found.push((entry(Kind::Link(real)), Vec::new()));
            }
            // What it leads to is judged by itself.
            return true;
        }
        if !metadata.is_dir() {
            let found = self
                .default_at(path)
                .map(|contents| (entry(Kind::File), contents));
            return found.map(|found| self.found.push(found)).is_some();
        }
        let is_open = metadata.mode() & 0o005 == 0o005 && path.iter().count() < MAX_DEPTH;
        let (Some(Ok(entries)), start) = (is_open.then(|| fs::read_dir(&whole)), self.found.len())
        else {
            return false;
        };
        let mut is_whole = true;
        for inner in entries {
            is_whole &= self.found.len() < MAX_ENTRIES
                && inner.is_ok_and(|inner| {
                    inner
                        .file_name()
                        .to_str()
                        .is_some_and(|name| self.visit(&path.join(name)))
                });
        }
        // An empty one is kept too, so that a file that is added to it is noticed.
        if is_whole || self.found.len() > start {
            let kind = if is_whole {
                Kind::Folder
            } else {
                Kind::MixedFolder
            };
            self.found.insert(start, (entry(kind), Vec::new()));
        }
        is_whole
    }

    fn default_at(&self, path: &Path) -> Option<Vec<u8>> {
        let whole = Some(self.etc.join(path)).filter(|_| self.recorded.has(path))?;
        whole
            .symlink_metadata()
            .ok()
            .filter(|it| it.is_file() && it.mode() & 0o004 != 0)?;
        let contents = read_file(&whole, MAX_FILE_BYTES).ok()?;
        // A company's own package may ship a key.
        (self.recorded.matches(path, &contents) && !looks_like_a_key(&contents)).then_some(contents)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use md5::Digest;

    use super::*;

    #[test]
    fn only_what_is_packaged_unchanged_and_public_is_found() {
        let top = tempfile::tempdir().unwrap();
        let etc = top.path().canonicalize().unwrap();
        let key = "-----BEGIN PRIVATE KEY-----\ndecoy";
        let mut lines = Vec::new();
        for (name, packaged, now) in [
            ("types", Some("a"), "a"),
            ("edited", Some("a"), "a\ntoken = decoy"),
            ("own", None, "decoy"),
            ("private", Some("a"), "a"),
            ("shipped", Some(key), key),
            ("app/d/a.ini", Some("a"), "a"),
            ("mixed/a.ini", Some("a"), "a"),
            ("mixed/local.ini", None, "decoy"),
            ("shut/a.ini", Some("a"), "a"),
            ("systemd/a.conf", Some("a"), "a"),
        ] {
            fs::create_dir_all(etc.join(name).parent().unwrap()).unwrap();
            fs::write(etc.join(name), now).unwrap();
            lines.extend(packaged.map(|it| {
                (
                    format!("/etc/{name}"),
                    format!("{:x}", md5::Md5::digest(it)),
                )
            }));
        }
        for (name, mode) in [("private", 0o640), ("shut", 0o750)] {
            fs::set_permissions(etc.join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        symlink("../types", etc.join("app/good")).unwrap();
        symlink("../own", etc.join("app/bad")).unwrap();
        let found = search(&etc, &Recorded::of(lines), |_| true);
        let mut found = Vec::from_iter(
            found
                .iter()
                .map(|(Entry(path, kind, _), _)| (path.to_str().unwrap(), kind.clone())),
        );
        found.sort_by_key(|(path, _)| *path);
        let expected = [
            ("app", Kind::Folder),
            ("app/d", Kind::Folder),
            ("app/d/a.ini", Kind::File),
            ("app/good", Kind::Link(etc.join("types"))),
            ("mixed", Kind::MixedFolder),
            ("mixed/a.ini", Kind::File),
            ("types", Kind::File),
        ];
        assert_eq!(found, expected);
    }
}
