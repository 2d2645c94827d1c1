//! What the package managers recorded of the files that they put in /etc.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use sha2::Digest;

const DPKG: &str = "/var/lib/dpkg/status";
/// Debian's packages install through this what they generate from a template. Some fill in the host's own
/// answers first, so it counts only for those that are known not to.
const UCF: &str = "/var/lib/ucf/hashfile";
const FROM_UCF: &[&str] = &["/etc/php/", "/etc/R/", "/etc/papersize", "/etc/texmf/"];
const APK: &str = "/lib/apk/db/installed";
const PACMAN: &str = "/var/lib/pacman/local";
const RPM: &[&str] = &["/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages.db"];

/// One of these changes whenever a package is installed or removed.
pub fn databases() -> impl Iterator<Item = &'static str> {
    [DPKG, APK, PACMAN].into_iter().chain(RPM.iter().copied())
}

/// Digests, as they were written, by the path from /etc.
pub struct Recorded(HashMap<PathBuf, String>);

type Lines = Vec<(String, String)>;

impl Recorded {
    pub fn read() -> Self {
        let text =
            |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into();
        let of_pacman = fs::read_dir(PACMAN).into_iter().flatten().flatten();
        let of_pacman =
            of_pacman.map(|package| (pacman as fn(&str) -> Lines, package.path().join("files")));
        let others = [(dpkg as fn(&str) -> Lines, DPKG), (ucf, UCF), (apk, APK)];
        let files = others
            .map(|(parse, path)| (parse, path.into()))
            .into_iter()
            .chain(of_pacman);
        let lines = files.flat_map(|(parse, path): (_, PathBuf)| {
            let text: String = text(&path);
            parse(&text)
        });
        Self::of(lines.chain(digests_first(&ask_rpm())))
    }

    pub fn of(lines: impl IntoIterator<Item = (String, String)>) -> Self {
        let in_etc = |(path, digest): (String, String)| {
            Some((
                path.trim_start_matches('/').strip_prefix("etc/")?.into(),
                digest,
            ))
        };
        Self(lines.into_iter().filter_map(in_etc).collect())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    pub fn matches(&self, path: &Path, contents: &[u8]) -> bool {
        let base64 = |digest: &[u8]| base64::engine::general_purpose::STANDARD.encode(digest);
        self.0.get(path).is_some_and(|recorded| {
            *recorded
                == match (recorded.split_at_checked(2), recorded.len()) {
                    (Some(("Q1", _)), _) => format!("Q1{}", base64(&sha1::Sha1::digest(contents))),
                    (Some(("Q2", _)), _) => {
                        format!("Q2{}", base64(&sha2::Sha256::digest(contents)))
                    }
                    (_, 32) => format!("{:x}", md5::Md5::digest(contents)),
                    _ => format!("{:x}", sha2::Sha256::digest(contents)),
                }
        })
    }
}

fn dpkg(status: &str) -> Lines {
    let lists = status.split("\nConffiles:\n").skip(1);
    let lines = lists.flat_map(|list| list.lines().map_while(|line| line.strip_prefix(' ')));
    let pair = |line: &str| {
        let (path, digest) = line.trim_end_matches(" obsolete").rsplit_once(' ')?;
        Some((path.into(), digest.into()))
    };
    lines.filter_map(pair).collect()
}

fn ucf(text: &str) -> Lines {
    let mut lines = digests_first(text);
    lines.retain(|(path, _)| FROM_UCF.iter().any(|it| path.starts_with(it)));
    lines
}

fn digests_first(text: &str) -> Lines {
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs
        .map(|(digest, path)| (path.trim_start().into(), digest.into()))
        .collect()
}

fn apk(installed: &str) -> Lines {
    let (mut folder, mut name, mut lines) = ("", "", Vec::new());
    for (field, value) in installed.lines().filter_map(|line| line.split_once(':')) {
        match field {
            "F" => folder = value,
            "R" => name = value,
            "Z" if folder.starts_with("etc") => {
                lines.push((format!("{folder}/{name}"), value.into()))
            }
            _ => {}
        }
    }
    lines
}

fn pacman(files: &str) -> Lines {
    let (_, list) = files.split_once("%BACKUP%\n").unwrap_or_default();
    let pairs = list.lines().map_while(|line| line.split_once('\t'));
    pairs
        .map(|(path, digest)| (path.into(), digest.into()))
        .collect()
}

/// Its database has no format that is meant for others to read.
fn ask_rpm() -> String {
    let ask = || {
        let mut rpm = Command::new("/usr/bin/rpm");
        rpm.args(["-qa", "--nodigest", "--nosignature", "--qf"])
            .arg("[%{FILEDIGESTS} %{FILENAMES}\\n]");
        // Macros in the user's home can run programs.
        rpm.env_clear().env("HOME", "/").current_dir("/");
        rpm.stdin(Stdio::null()).output().ok()
    };
    let output = RPM
        .iter()
        .any(|it| Path::new(it).exists())
        .then(ask)
        .flatten();
    String::from_utf8_lossy(&output.map(|it| it.stdout).unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_managers_record_tells_a_changed_file_from_its_default() {
        let md5 = "900150983cd24fb0d6963f7d28e17f72";
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        for lines in [
            dpkg(&format!(
                "Package: a\nConffiles:\n /etc/a/b c {md5} obsolete\nDescription: a\n /etc/x {md5}\n"
            )),
            digests_first(&format!("{md5}  /etc/a/b c\n")),
            digests_first(&format!(" /etc/a\n{sha256} /etc/a/b c\n{sha256} /usr/x\n")),
            apk(
                "P:a\nF:etc/a\nR:b c\na:0:0:644\nZ:Q1qZk+NkcGgWq6PiVxeFDCbJzQ2J0=\nF:usr\nR:x\nZ:Q1\n",
            ),
            pacman(&format!("%FILES%\netc/x\n\n%BACKUP%\netc/a/b c\t{md5}\n\n")),
        ] {
            let (recorded, path) = (Recorded::of(lines), Path::new("a/b c"));
            assert!(recorded.matches(path, b"abc") && !recorded.matches(path, b"abc\ntoken"));
            assert!(!recorded.has("x".as_ref()) && !recorded.matches("a".as_ref(), b""));
        }
    }
}
