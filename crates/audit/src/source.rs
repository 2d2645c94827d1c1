//! The project's files, and positions in them. Nothing outside the project is ever opened.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::paths;

/// A range of bytes in the text of a file.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn touches(self, other: Self) -> bool {
        self.file == other.file && self.start <= other.end && other.start <= self.end
    }

    /// `range`, counted from the start of this span.
    pub fn part(self, range: Range<usize>) -> Self {
        Self {
            file: self.file,
            start: self.start + range.start,
            end: self.start + range.end,
        }
    }

    /// From the start of this span to the end of a later one.
    pub fn to(self, last: Self) -> Self {
        if last.file == self.file && last.end > self.end {
            Self {
                end: last.end,
                ..self
            }
        } else {
            self
        }
    }
}

/// A string and where it was written.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub value: String,
    pub span: Span,
}

impl Text {
    pub fn new(value: impl Into<String>, span: Span) -> Self {
        Self {
            value: value.into(),
            span,
        }
    }
}

#[derive(Debug)]
pub struct File {
    pub path: String,
    /// Without a byte-order mark, and with `\n` for every `\r\n`.
    pub text: String,
    pub span: Span,
    pub saved: Saved,
    line_starts: Vec<usize>,
}

/// How a file is saved, where that stops some programs from reading it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved {
    Plain,
    ByteOrderMark,
    CarriageReturns,
    Utf16,
}

impl Saved {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Self::Utf16,
            _ if bytes.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\r') => {
                Self::CarriageReturns
            }
            [0xEF, 0xBB, 0xBF, ..] => Self::ByteOrderMark,
            _ => Self::Plain,
        }
    }
}

impl File {
    /// The line that holds `offset`: its number from 1, and its range without the line break.
    pub fn line_at(&self, offset: usize) -> (usize, Range<usize>) {
        let number = self.line_starts.partition_point(|start| *start <= offset);
        let start = self
            .line_starts
            .get(number.saturating_sub(1))
            .copied()
            .unwrap_or(0);
        let end = self
            .line_starts
            .get(number)
            .map_or(self.text.len(), |next| next - 1);
        (number, start..end)
    }

    /// The file with everything but `spans` blanked, so that a parser reads heredocs in place.
    pub fn only(&self, spans: &[Span]) -> Self {
        let mut text = String::with_capacity(self.text.len());
        let end = self.span.part(self.text.len()..self.text.len());
        for span in spans.iter().chain([&end]) {
            let before = self.text.get(text.len()..span.start).unwrap_or("").bytes();
            text.extend(before.map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
            text.push_str(self.text.get(text.len()..span.end).unwrap_or(""));
        }
        Self {
            path: self.path.clone(),
            text,
            span: self.span,
            saved: self.saved,
            line_starts: self.line_starts.clone(),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = (&str, Span)> {
        let starts = self.line_starts.iter();
        self.text
            .split('\n')
            .zip(starts)
            .map(|(line, start)| (line, self.span.part(*start..start + line.len())))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("does not exist")]
    Missing,
    #[error("is outside the project")]
    Outside,
    #[error("is not a regular file")]
    NotAFile,
    #[error("is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Io(error),
        }
    }
}

pub struct Sources {
    root: PathBuf,
    files: Vec<Rc<File>>,
    by_path: HashMap<String, Rc<File>>,
}

impl Sources {
    /// `root` must be canonical.
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            files: Vec::new(),
            by_path: HashMap::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where `path` really is, provided that no `..` or link leads out of the project.
    pub fn locate(&self, path: &str) -> Result<PathBuf, ReadError> {
        if paths::leaves_project(path) {
            return Err(ReadError::Outside);
        }
        // The root has no link in it, so only the rest of the path is looked at.
        let mut plain = self.root.clone();
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            plain.push(part);
            if part == ".." || fs::symlink_metadata(&plain)?.is_symlink() {
                let real = self.root.join(path).canonicalize()?;
                let is_inside = real.starts_with(&self.root);
                return is_inside.then_some(real).ok_or(ReadError::Outside);
            }
        }
        Ok(plain)
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.locate(path).is_ok_and(|real| real.is_dir())
    }

    pub fn exists(&self, path: &str) -> bool {
        self.by_path.contains_key(path) || self.locate(path).is_ok()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self
            .locate(folder)
            .ok()
            .and_then(|real| fs::read_dir(real).ok());
        let mut names: Vec<_> = entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort();
        names
    }

    pub fn read(&mut self, path: &str, limit: u64) -> Result<Rc<File>, ReadError> {
        if let Some(file) = self.by_path.get(path) {
            return Ok(file.clone());
        }
        let bytes = self.peek(path, limit)?;
        Ok(self.add(path, &bytes))
    }

    /// A file's bytes, without making it one of the audited files.
    pub fn peek(&self, path: &str, limit: u64) -> Result<Vec<u8>, ReadError> {
        let real = self.locate(path)?;
        let metadata = fs::metadata(&real)?;
        if !metadata.is_file() {
            return Err(ReadError::NotAFile);
        }
        if metadata.len() > limit {
            return Err(ReadError::TooLarge(limit));
        }
        Ok(fs::read(real)?)
    }

    pub fn add(&mut self, path: &str, bytes: &[u8]) -> Rc<File> {
        let text = decode(bytes);
        let span = Span {
            file: self.files.len(),
            start: 0,
            end: text.len(),
        };
        let line_starts = std::iter::once(0)
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        let file = Rc::new(File {
            path: path.to_owned(),
            text,
            span,
            saved: Saved::of(bytes),
            line_starts,
        });
        self.files.push(file.clone());
        self.by_path.insert(path.to_owned(), file.clone());
        file
    }

    pub fn files(&self) -> impl Iterator<Item = &Rc<File>> {
        self.files.iter()
    }

    pub fn file(&self, span: Span) -> Option<&Rc<File>> {
        self.files.get(span.file)
    }

    pub fn path(&self, span: Span) -> &str {
        self.file(span).map_or("", |file| &file.path)
    }

    pub fn text(&self, span: Span) -> &str {
        self.file(span)
            .and_then(|file| file.text.get(span.start..span.end))
            .unwrap_or("")
    }

    /// The first place in `span` where `needle` is written.
    pub fn find(&self, span: Span, needle: &str) -> Option<Span> {
        self.text(span)
            .find(needle)
            .map(|at| span.part(at..at + needle.len()))
    }

    pub fn narrow(&self, span: Span, needle: &str) -> Span {
        self.find(span, needle).unwrap_or(span)
    }
}

pub fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !text.contains('\r') {
        return text.into_owned();
    }
    text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
}

/// Where `part`, a slice of `whole`, lies in it.
pub fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().saturating_sub(whole.as_ptr().addr());
    start..start + part.len()
}

/// Spells out whatever could move a cursor, colour a terminal or reorder text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => safe.push_str("    "),
            UNKNOWN => safe.push_str("..."),
            '\u{61C}'
            | '\u{200B}'..='\u{200F}'
            | '\u{2028}'..='\u{202E}'
            | '\u{2066}'..='\u{2069}' => safe.extend(character.escape_unicode()),
            _ if character.is_control() => safe.extend(character.escape_unicode()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Stands in a value's text for a stretch that is only known at run time.
pub const UNKNOWN: char = '\u{FFFC}';
