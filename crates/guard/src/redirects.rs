//! Paths of the host that stand for the scratch's, where there are no mounts.
//!
//! Only the calls that come to the guard are led there. So these are names that programs make and open
//! for writing, and do not read or examine.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fumehood_plan::Plan;
use fumehood_policy::Backend;

/// A start of a path, what takes its place in the scratch, and the length of the rest if that is fixed.
type Start = (&'static str, &'static str, Option<usize>);

const STARTS: [Start; 4] = [
    ("/dev/shm/", "shm/", None),
    // PostgreSQL's socket and its lock.
    ("/tmp/.s.PGSQL.", "tmp/.s.PGSQL.", None),
    // `tmpfile` in musl, and in glibc where no nameless file can be made, as on an older overlayfs.
    ("/tmp/tmpfile_", "tmp/tmpfile_", Some(6)),
    ("/tmp/tmpf", "tmp/tmpf", Some(6)),
];

#[derive(Default)]
pub struct Redirects {
    scratch: Vec<u8>,
    starts: Vec<Start>,
    /// The shared temporary folders that are not granted.
    shared: Vec<&'static str>,
}

impl Redirects {
    pub fn of(plan: &Plan) -> Self {
        let is_needed = |start: &&str| {
            plan.backend == Backend::Landlock && !plan.view.is_granted(Path::new(start))
        };
        Self {
            scratch: plan.view.scratch.as_os_str().as_bytes().into(),
            starts: STARTS.into_iter().filter(|it| is_needed(&it.0)).collect(),
            shared: ["/tmp", "/var/tmp", "/dev/shm"]
                .into_iter()
                .filter(is_needed)
                .collect(),
        }
    }

    pub fn apply(&self, path: &[u8]) -> Option<Vec<u8>> {
        // The scratch itself may be in one of them.
        let mut starts = self
            .starts
            .iter()
            .filter(|_| !path.starts_with(&self.scratch));
        starts.find_map(|(start, own, length)| {
            let rest = path
                .strip_prefix(start.as_bytes())
                .filter(|it| length.is_none_or(|length| it.len() == length))?;
            Some([&self.scratch, &b"/"[..], own.as_bytes(), rest].concat())
        })
    }

    /// `tmpfile` makes its nameless file in /tmp, whatever `TMPDIR` says.
    pub fn for_nameless_file(&self, folder: &[u8]) -> Option<Vec<u8>> {
        let folder = folder.strip_suffix(b"/").unwrap_or(folder);
        (self.shared.iter().any(|it| it.as_bytes() == folder))
            .then(|| [&self.scratch, &b"/tmp"[..]].concat())
    }
}
