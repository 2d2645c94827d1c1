//! What the server and the file helper say to each other.
//!
//! The helper's input is one line with a [`Request`]. Each line of its output is a `Result`, and a file's
//! bytes follow the line that gives their number. Going in, a file is pieces, each after its length as four
//! bytes, and then a length of zero. So an upload that was cut short cannot pass for a whole one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MAX_ENTRIES: usize = 100_000;
pub const MAX_FETCHED_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives an entry, and then as many bytes as that says.
    Read(String),
    /// Takes a file for each, and gives its entry. With `marks_programs`, a script or an ELF file can be run.
    Write {
        paths: Vec<String>,
        marks_programs: bool,
    },
    Stat(String),
    List {
        path: String,
        depth: u32,
    },
    MakeFolder(String),
    Move {
        from: String,
        to: String,
    },
    Remove(String),
    /// Gives the folder's entry once it is watched, and then each [`Change`].
    Watch {
        path: String,
        is_recursive: bool,
    },
    /// Gives each [`Fetched`] that the patterns match in the working folder, but for this path.
    Fetch {
        patterns: Vec<String>,
        but: String,
    },
}

/// A link has that of what it leads to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Directory,
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Absolute, as the sandbox sees it.
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// In milliseconds since 1970.
    pub modified_ms: i64,
    /// What it says, if it is a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ChangeKind {
    Created,
    Written,
    Removed,
    /// It has another name now.
    Renamed,
    /// Its mode, owner or times.
    Attributes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    /// From the folder that is watched.
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Serialize, Deserialize)]
pub struct Fetched {
    pub path: String,
    /// How many bytes follow, or why none do.
    pub size: Result<u64, String>,
}
