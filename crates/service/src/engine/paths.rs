//! The paths that a request names, all of which are beneath the working folder.

use std::collections::BTreeMap;

use crate::task::{Data, Error};

const MAX_FILES: usize = 10_000;
const MAX_PATTERNS: usize = 1000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// The path with no `.` or doubled slash in it.
pub fn relative(path: &str) -> Result<String, Error> {
    let names = Vec::from_iter(
        path.split('/')
            .take(MAX_PATH_BYTES)
            .filter(|name| !["", "."].contains(name)),
    );
    let fault = if path.len() > MAX_PATH_BYTES || names.iter().any(|it| it.len() > MAX_NAME_BYTES) {
        "is too long"
    } else if path.starts_with('/') || names.contains(&"..") {
        "leads out of the working folder: give a relative path with no \"..\""
    } else if path.contains('\0') {
        "holds a NUL"
    } else if names.is_empty() {
        "names no file"
    } else {
        return Ok(names.join("/"));
    };
    let shown: String = path.chars().take(100).collect();
    Err(Error::Invalid(format!("the path {shown:?} {fault}")))
}

pub fn files(
    given: impl IntoIterator<Item = (String, Data)>,
) -> Result<BTreeMap<String, Data>, Error> {
    let mut files = BTreeMap::new();
    for (path, contents) in given {
        let path = relative(&path)?;
        if files.contains_key(&path) {
            return Err(Error::Invalid(format!(
                "two files, or a file and the code, are both {path:?}"
            )));
        }
        files.insert(path, contents);
        if files.len() > MAX_FILES {
            return Err(Error::Invalid(format!(
                "a request has at most {MAX_FILES} files"
            )));
        }
    }
    for path in files.keys() {
        let folder = format!("{path}/");
        if files
            .range(folder.clone()..)
            .next()
            .is_some_and(|(next, _)| next.starts_with(&folder))
        {
            return Err(Error::Invalid(format!(
                "{path:?} is both a file and a folder"
            )));
        }
    }
    Ok(files)
}

pub fn patterns(given: &[String]) -> Result<Vec<String>, Error> {
    if given.len() > MAX_PATTERNS {
        return Err(Error::Invalid(format!(
            "a request may name at most {MAX_PATTERNS} things to fetch"
        )));
    }
    let pattern = |text: &String| {
        relative(if [".", "./"].contains(&text.as_str()) {
            "*"
        } else {
            text
        })
    };
    given.iter().map(pattern).collect()
}
