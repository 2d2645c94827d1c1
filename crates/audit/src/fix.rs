//! Mechanical fixes. Only the bytes of a fix change, and a file is replaced whole or not at all.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use similar::{ChangeTag, TextDiff};

use crate::error::Error;
use crate::rules::finding::Edit;
use crate::source::{ReadError, Sources, decode, printable};

const GITIGNORE: &str = ".gitignore";

pub struct Change {
    pub path: String,
    target: PathBuf,
    /// `None` for a file that is yet to be made.
    before: Option<String>,
    after: String,
}

pub fn plan<'a>(
    sources: &Sources,
    edits: impl Iterator<Item = &'a Edit>,
) -> Result<Vec<Change>, Error> {
    let (mut replacements, mut ignored): (BTreeMap<_, BTreeMap<_, _>>, Vec<_>) = Default::default();
    for edit in edits {
        match edit {
            Edit::Replace(text) => drop(
                replacements
                    .entry(sources.path(text.span))
                    .or_default()
                    .insert(text.span, text.value.as_str()),
            ),
            Edit::GitIgnore(path) => ignored.push(path),
        }
    }
    let mut changes = Vec::new();
    for (path, replacements) in replacements {
        let (target, before) = open(sources, path)?;
        let before = before.unwrap_or_default();
        let audited = replacements
            .keys()
            .next()
            .and_then(|span| sources.file(*span));
        if audited.is_none_or(|file| file.text != decode(before.as_bytes())) {
            return Err(failed(path, "it changed during the audit"));
        }
        // Spans count neither a byte-order mark nor the `\r` of a line break.
        let mark = if before.starts_with('\u{FEFF}') { 3 } else { 0 };
        let returns: Vec<_> = before
            .match_indices("\r\n")
            .enumerate()
            .map(|(count, (at, _))| at - mark - count)
            .collect();
        let real = |offset: usize| mark + offset + returns.partition_point(|at| *at < offset);
        let (mut after, mut copied) = (String::new(), 0);
        for (span, replacement) in replacements {
            after.push_str(
                before
                    .get(copied..real(span.start))
                    .ok_or_else(|| failed(path, "two fixes overlap"))?,
            );
            after.push_str(replacement);
            copied = real(span.end);
        }
        after.push_str(before.get(copied..).unwrap_or(""));
        changes.push(Change {
            path: path.to_owned(),
            target,
            before: Some(before),
            after,
        });
    }
    ignored.retain(|path| !path.contains(char::is_control));
    if !ignored.is_empty() {
        changes.push(ignore_in_git(sources, &ignored)?);
    }
    Ok(changes)
}

fn ignore_in_git(sources: &Sources, paths: &[&String]) -> Result<Change, Error> {
    let (target, before) = open(sources, GITIGNORE)?;
    let mut after = before.clone().unwrap_or_default();
    let line_break = if after.contains("\r\n") { "\r\n" } else { "\n" };
    if !after.is_empty() && !after.ends_with('\n') {
        after.push_str(line_break);
    }
    for path in paths {
        after.push('/');
        for character in path.chars() {
            after.extend("*?[\\ ".contains(character).then_some('\\'));
            after.push(character);
        }
        after.push_str(line_break);
    }
    Ok(Change {
        path: GITIGNORE.to_owned(),
        target,
        before,
        after,
    })
}

fn failed(path: &str, reason: impl ToString) -> Error {
    Error::Fix {
        path: printable(path),
        reason: reason.to_string(),
    }
}

fn open(sources: &Sources, path: &str) -> Result<(PathBuf, Option<String>), Error> {
    let new = sources.root().join(path);
    match sources.locate(path) {
        Ok(target) if !target.is_file() => Err(failed(path, "it is not a regular file")),
        Ok(target) => fs::read_to_string(&target)
            .map(|text| (target, Some(text)))
            .map_err(|error| failed(path, error)),
        Err(ReadError::Missing) if !new.is_symlink() => Ok((new, None)),
        Err(error) => Err(failed(path, format!("it {error}"))),
    }
}

impl Change {
    /// A unified diff, with secrets hidden.
    pub fn diff(&self, redact: impl Fn(&str) -> String) -> String {
        let (before, after) = (
            decode(self.before.as_deref().unwrap_or("").as_bytes()),
            decode(self.after.as_bytes()),
        );
        let path = printable(&self.path);
        let mut text = format!("--- a/{path}\n+++ b/{path}\n");
        // Without context lines, only lines with a port or a path are shown.
        for hunk in TextDiff::from_lines(&before, &after)
            .unified_diff()
            .context_radius(0)
            .iter_hunks()
        {
            text.push_str(&format!("{}\n", hunk.header()));
            for change in hunk.iter_changes() {
                let sign = if change.tag() == ChangeTag::Delete {
                    '-'
                } else {
                    '+'
                };
                text.push_str(&format!(
                    "{sign}{}\n",
                    redact(change.value().trim_end_matches('\n'))
                ));
            }
        }
        text
    }

    pub fn apply(&self) -> Result<(), Error> {
        self.write().map_err(|error| failed(&self.path, error))
    }

    fn write(&self) -> io::Result<()> {
        if self.before.is_none() {
            return fs::File::create_new(&self.target)?.write_all(self.after.as_bytes());
        }
        let original = fs::metadata(&self.target)?;
        let mut draft =
            tempfile::NamedTempFile::new_in(self.target.parent().unwrap_or(&self.target))?;
        draft.write_all(self.after.as_bytes())?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away; for anyone else it stays their own.
            fchown(draft.as_file(), Some(original.uid()), Some(original.gid())).ok();
        }
        draft.as_file().set_permissions(original.permissions())?;
        draft.as_file().sync_all()?;
        draft
            .persist(&self.target)
            .map(drop)
            .map_err(|error| error.error)
    }
}
