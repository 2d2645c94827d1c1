//! The operating system's own files: all of /usr, and what programs need of this host's own part of /etc.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use crate::names::{HOSTNAME, USER};
use crate::view::{NewFile, Origin, View};

const TREES: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    // Where Debian's Ruby, TeX and Ghostscript keep what is installed.
    "/var/lib/gems",
    "/var/lib/texmf",
    "/var/lib/ghostscript",
];

/// Entries of /etc that hold no secrets, each with the parts of it to show, or none for all of it.
/// A final `*` matches any ending.
const ETC: &[(&str, &[&str])] = &[
    // Finding programs and libraries.
    ("alternatives", &[]),
    ("ld.so.cache", &[]),
    ("ld-musl-*", &[]),
    // Facts and tables.
    ("localtime", &[]),
    ("os-release", &[]),
    ("protocols", &[]),
    ("services", &[]),
    ("terminfo", &[]),
    ("fonts", &[]),
    // Certificate authorities, without the private keys beside them.
    ("ssl", &["certs", "cert.pem", "openssl.cnf"]),
    (
        "pki",
        &["ca-trust", "tls/certs", "tls/cert.pem", "tls/openssl.cnf"],
    ),
    ("ca-certificates", &["extracted"]),
    ("crypto-policies", &[]),
    // Runtimes that cannot start without their part of /etc.
    ("java*", &[]),
    ("maven", &["m2.conf", "logging"]),
    ("R", &["Renviron", "ldpaths", "Makeconf"]),
    ("matplotlibrc", &[]),
];

const HARMLESS_SETTINGS: &[&str] = &[
    "passwd",
    "group",
    "mime.types",
    "bash.bashrc",
    "inputrc",
    "shells",
    "timezone",
    "debian_version",
    "lsb-release",
    "dpkg/dpkg.cfg",
    "dpkg/dpkg.cfg.d",
];

/// Where package managers installed under /usr keep their tokens.
const CREDENTIALS: &[&str] = &[
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/usr/local/pip.conf",
    "/usr/local/cargo/credentials",
    "/usr/local/cargo/credentials.toml",
    "/usr/local/cargo/config.toml",
];

fn listed(name: &str) -> Option<&'static (&'static str, &'static [&'static str])> {
    ETC.iter()
        .find(|(pattern, _)| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == *pattern,
        })
}

/// Listed entries whose packaged copy will do, which spares a mount.
pub const REPLACEABLE: &[&str] = &[
    "protocols",
    "services",
    "terminfo",
    "maven",
    "R",
    "matplotlibrc",
];

/// Whether the list alone decides about an entry of /etc.
pub fn is_always_shown(name: &str) -> bool {
    let is_generated = ["passwd", "group", "hosts", "nsswitch.conf", "resolv.conf"].contains(&name);
    is_generated || (listed(name).is_some() && !REPLACEABLE.contains(&name))
}

pub fn expose(view: &mut View) {
    for tree in TREES {
        view.follow(Path::new(tree), Origin::System);
    }
    let is_real = !Path::new("/etc").is_symlink();
    for entry in fs::read_dir("/etc").into_iter().flatten().flatten() {
        let name = entry.file_name();
        match name.to_str().and_then(listed) {
            Some((_, [])) if is_real && entry.file_type().is_ok_and(|kind| !kind.is_symlink()) => {
                view.add_entry(entry.path(), Origin::System)
            }
            Some((_, [])) => view.follow(&entry.path(), Origin::System),
            Some((_, parts)) => {
                for part in *parts {
                    view.follow(&entry.path().join(part), Origin::System);
                }
            }
            None => {}
        }
    }
    for path in CREDENTIALS {
        view.blank(path.into());
    }
    view.files.push(NewFile::new(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files\n",
    ));
}

pub fn hosts_file() -> NewFile {
    NewFile::new(
        "/etc/hosts",
        format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n"),
    )
}

/// Without mounts, a file that is not shown is still there, and many programs take a settings file
/// that they cannot open for a fault. Returns the variables that turn the rest of those off.
pub fn expose_in_place(
    view: &mut View,
    resolves_through_gate: bool,
) -> [(&'static str, OsString); 5] {
    // Its addresses would go round the gate, which could then not tell the name.
    let hosts = (!resolves_through_gate).then_some(&"hosts");
    for name in HARMLESS_SETTINGS.iter().chain(hosts) {
        view.follow(&Path::new("/etc").join(name), Origin::System);
    }
    [
        ("TMPDIR", view.scratch.join("tmp").into()),
        ("TMUX_TMPDIR", view.scratch.join("tmp").into()),
        ("TMPPREFIX", view.scratch.join("tmp/zsh").into()),
        // It would otherwise choose /dev/shm, and then not find its files there.
        ("JOBLIB_TEMP_FOLDER", view.scratch.join("shm").into()),
        ("GIT_CONFIG_NOSYSTEM", "1".into()),
    ]
}

/// Java heeds neither `TMPDIR` nor `HOME`.
pub fn options_for_java(view: &View) -> OsString {
    let quote = if view.scratch.to_string_lossy().contains([' ', '\'']) {
        "\""
    } else {
        ""
    };
    let scratch = view.scratch.display();
    format!("-Djava.io.tmpdir={quote}{scratch}/tmp{quote} -Duser.home={quote}{scratch}/home{quote} -XX:+PerfDisableSharedMem").into()
}

/// The command's own line of each.
pub fn account_lines(uid: u32, gid: u32, home: &Path) -> [NewFile; 2] {
    let (home, name) = (home.display(), if uid == 0 { "root" } else { USER });
    [
        NewFile::new(
            "/etc/passwd",
            format!("{name}:x:{uid}:{gid}::{home}:/bin/sh\n"),
        ),
        NewFile::new("/etc/group", format!("{name}:x:{gid}:\n")),
    ]
}

/// The accounts of a sandbox. Files of every host user but the command's appear as nobody's.
pub fn account_files(uid: u32, gid: u32, home: &Path) -> [NewFile; 2] {
    let [mut passwd, mut group] = account_lines(uid, gid, home);
    let others = [
        (
            &mut passwd,
            "root:x:0:0::/root:/bin/false\n",
            "nobody:x:65534:65534::/:/bin/false\n",
        ),
        (&mut group, "root:x:0:\n", "nogroup:x:65534:\n"),
    ];
    for (file, root, nobody) in others {
        let root = if uid == 0 { "" } else { root };
        file.contents = [root.as_bytes(), &file.contents, nobody.as_bytes()].concat();
    }
    [passwd, group]
}
