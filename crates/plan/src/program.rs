//! Turns a command or a script into the words to execute.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fumehood_policy::{Policy, Size, shell_word};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::paths::trace;
use crate::planted::{self, Planted, Projects};
use crate::refusal::Refusal;
use crate::rules::Rules;
use crate::view::{NewFile, View};

const MAX_SCRIPT_BYTES: u64 = 256 << 20;

const INTERPRETERS: &[(&str, &[&str])] = &[
    ("python3", &["py", "pyz"]),
    ("node", &["js", "mjs", "cjs"]),
    ("bash", &["bash"]),
    ("sh", &["sh"]),
    ("ruby", &["rb"]),
    ("perl", &["pl"]),
    ("php", &["php"]),
    ("lua", &["lua"]),
    ("Rscript", &["r"]),
    ("java", &["java"]),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Program {
    /// A name on the sandbox's `PATH`, or a path as the sandbox sees it.
    Command(OsString),
    /// A host file, which is copied in.
    Script(OsString),
}

impl Program {
    /// The words that come before its arguments.
    pub fn resolve(
        &self,
        policy: &Policy,
        disk: Option<u64>,
        view: &mut View,
    ) -> Result<Vec<OsString>, Refusal> {
        match self {
            Self::Command(name) => Ok(vec![name.clone()]),
            Self::Script(path) => copy_in(&Projects::of(policy), Path::new(path), disk, view),
        }
    }

    /// Whether to show the first of those words. A script's `#!` line cannot choose another project's.
    pub fn may_show(&self, first: &Path, projects: &Projects<'_>) -> bool {
        let Self::Script(script) = self else {
            return true;
        };
        let real = |path: &Path| path.canonicalize().ok();
        let folder = first.parent().filter(|it| it.is_absolute()).and_then(real);
        let project = folder.as_deref().and_then(|it| projects.of_programs(it));
        project
            .is_none_or(|project| real(script.as_ref()).is_some_and(|it| it.starts_with(project)))
    }
}

fn copy_in(
    projects: &Projects<'_>,
    path: &Path,
    disk: Option<u64>,
    view: &mut View,
) -> Result<Vec<OsString>, Refusal> {
    let shown = path.to_string_lossy();
    let most = disk.unwrap_or(u64::MAX).min(MAX_SCRIPT_BYTES);
    let mut contents = Vec::new();
    if let Err(error) = planted::open(projects, path, OFlags::RDONLY, Mode::empty())
        .and_then(|file| file.take(most + 1).read_to_end(&mut contents))
    {
        let refusal = Refusal::request(format!("cannot read the script {shown}: {error}"));
        return Err(match error.kind() {
            io::ErrorKind::NotFound if shown.contains(' ') => refusal.fix(format!(
                "check the path; to run a shell's line, write: fumehood run -c {}",
                shell_word(&shown)
            )),
            io::ErrorKind::NotFound => refusal.fix(format!(
                "check the path; to run a command, write: fumehood run -- {}",
                shell_word(&shown)
            )),
            _ => refusal,
        });
    }
    if contents.len() as u64 > most {
        let problem = format!(
            "{shown} is larger than {}, the most that can be copied in",
            Size::Bytes(most)
        );
        return Err(Refusal::request(problem).fix("grant it with --read, and run it after --"));
    }
    let mut words = interpreter(path, &contents).ok_or_else(|| {
        Refusal::request(format!(
            "cannot tell what runs {shown}: it has no #! line and no known extension"
        ))
        .fix("add a first line such as #!/usr/bin/env python3, and save it as UTF-8")
    })?;
    let inside = view
        .work()
        .join(path.file_name().unwrap_or(OsStr::new("script")));
    words.push(inside.clone().into());
    view.files.push(NewFile {
        path: inside,
        contents,
        mode: 0o755,
    });
    Ok(words)
}

/// The script is copied in, so a link in its place would be a way round the caller's own patterns.
pub fn refuse_a_link_to_the_hidden(script: &Path, rules: &Rules) -> Result<(), Refusal> {
    let traced = std::path::absolute(script).and_then(|script| trace(&script));
    match traced.map(|(real, mut links)| (real, links.pop())) {
        Ok((real, Some((link, _)))) if rules.hides(&real).is_some() => {
            Err(Planted { link, real }
                .refusal(format_args!("read the script {}", script.display())))
        }
        _ => Ok(()),
    }
}

/// The words that go before a script's path. The kernel would take a byte-order mark for an
/// unknown format, and a carriage return for part of the interpreter's name.
fn interpreter(path: &Path, contents: &[u8]) -> Option<Vec<OsString>> {
    if contents.starts_with(b"\x7fELF") {
        return Some(Vec::new());
    }
    let text = contents
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(contents);
    let first_line = text.split(|byte| *byte == b'\n').next()?;
    if let Some(line) = first_line
        .strip_prefix(b"#!")
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
    {
        let words = line
            .splitn(2, u8::is_ascii_whitespace)
            .map(<[u8]>::trim_ascii);
        let mut words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
        // Looking the name up here lets its toolchain be found.
        if let [env, name] = words.as_slice()
            && Path::new(env).ends_with("env")
            && name.as_bytes().first().is_some_and(u8::is_ascii_alphabetic)
            && !name.as_bytes().iter().any(|byte| b" \t=".contains(byte))
        {
            words.remove(0);
        }
        return Some(words);
    }
    let extension = path.extension()?.to_str()?.to_lowercase();
    let known = INTERPRETERS
        .iter()
        .find(|(_, extensions)| extensions.contains(&extension.as_str()));
    known.map(|(name, _)| vec![name.into()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpreter_is_the_same_however_the_script_was_saved() {
        for (name, contents, expected) in [
            ("a", "#!/bin/sh -eu\n", Some("/bin/sh|-eu")),
            (
                "a.sh",
                "\u{feff}#! /usr/bin/env python3\r\n",
                Some("python3"),
            ),
            (
                "a",
                "#!/usr/bin/env -S node --x\n",
                Some("/usr/bin/env|-S node --x"),
            ),
            ("A.PY", "print(1)", Some("python3")),
            ("a.py", "#!\n", Some("python3")),
            ("a.out", "\x7fELF", Some("")),
            ("a.txt", "", None),
        ] {
            let words = interpreter(Path::new(name), contents.as_bytes());
            assert_eq!(
                words.map(|words| words.join(OsStr::new("|"))),
                expected.map(OsString::from)
            );
        }
    }
}
