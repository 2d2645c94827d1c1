//! Compares and merges texts.

use std::time::Duration;

use fumehood_policy::printable;
use similar::{ChangeTag, TextDiff};

/// After this a patch is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(500);
/// Merging takes time by the square of the lines that differ.
const MAX_MERGED_CHANGES: usize = 5_000;

#[derive(Default)]
pub struct Patch {
    pub hunks: String,
    pub insertions: usize,
    pub deletions: usize,
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}

/// With a line feed for each carriage return and line feed.
pub fn with_line_feeds(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|it| *it == b'\n');
    let parts = lines.flat_map(|line| match line.strip_suffix(b"\r\n") {
        Some(start) => [start, b"\n"],
        None => [line, b""],
    });
    Vec::from_iter(parts).concat()
}

/// With an escape for each byte that is not UTF-8.
fn as_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn between(old: &[u8], new: &[u8]) -> Patch {
    // Lines are compared as bytes, since two that differ can be shown alike.
    let [old, new] = [old, new].map(|it| Vec::from_iter(it.split_inclusive(|it| *it == b'\n')));
    let (diff, mut patch) = (
        TextDiff::configure()
            .timeout(PATIENCE)
            .diff_slices(&old, &new),
        Patch::default(),
    );
    for hunk in diff.unified_diff().iter_hunks() {
        patch.hunks += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            patch.insertions += usize::from(change.tag() == ChangeTag::Insert);
            patch.deletions += usize::from(change.tag() == ChangeTag::Delete);
            let line = as_text(change.value());
            let shown =
                Vec::from_iter(line.trim_end_matches('\n').split('\t').map(printable)).join("\t");
            let end = if line.ends_with('\n') {
                ""
            } else {
                "\n\\ No newline at end of file"
            };
            patch.hunks += &format!("{}{shown}{end}\n", change.tag());
        }
    }
    patch
}

/// Whether at least half of the lines are the same.
pub fn are_alike(old: &[u8], new: &[u8]) -> bool {
    let lines = |bytes: &[u8]| bytes.split_inclusive(|it| *it == b'\n').count();
    let patch = between(old, new);
    is_text(old)
        && is_text(new)
        && 2 * (patch.insertions + patch.deletions) <= lines(old) + lines(new)
}

/// How many lines were added from `base` to `middle`, if `last` has all of those edits too.
pub fn builds_on(base: &[u8], middle: &[u8], last: &[u8]) -> Option<usize> {
    let size = |patch: &Patch| patch.insertions + patch.deletions;
    [base, middle, last]
        .into_iter()
        .all(is_text)
        .then_some(())?;
    let (first, second) = (between(base, middle), between(middle, last));
    (size(&first) + size(&second) == size(&between(base, last))).then_some(first.insertions)
}

/// `None` if the two sets of edits overlap.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let is_small = |side| {
        let patch = between(base, side);
        is_text(side) && patch.insertions + patch.deletions <= MAX_MERGED_CHANGES
    };
    (is_text(base) && is_small(ours) && is_small(theirs))
        .then(|| diffy::merge_bytes(base, ours, theirs).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_nothing_that_a_terminal_would_act_on() {
        let patch = between(b"a\n", "a\r\n\t\x1b[2J\u{202e}".as_bytes());
        let wanted =
            "@@ -1 +1,2 @@\n-a\n+a\\r\n+\t\\u{1b}[2J\\u{202e}\n\\ No newline at end of file\n";
        assert_eq!(
            (&*patch.hunks, patch.insertions, patch.deletions),
            (wanted, 2, 1)
        );
        assert_eq!(between(b"\xfe\n", b"\xff\n").insertions, 1);
        assert_eq!(between(b"\\xff\n", b"\xff\n").insertions, 1);
    }

    #[test]
    fn a_text_builds_on_another_only_if_it_has_all_of_its_edits() {
        let of =
            |middle: &str, last: &str| builds_on(b"1\n2\n", middle.as_bytes(), last.as_bytes());
        assert_eq!(of("1\n2\na\n", "1\n2\na\nb\n"), Some(1));
        assert_eq!(of("1\n", "b\n1\n"), Some(0));
        assert_eq!(of("1\n2\na\n", "1\n2\nb\n"), None);
        assert_eq!(of("1\na\n", "1\n2\na\n"), None);
        assert_eq!(of("1\na\n", "1\nb\n"), None);
    }

    #[test]
    fn only_edits_that_are_apart_merge() {
        let base = b"1\n2\n3\n4\n";
        assert_eq!(
            merge(base, b"a\n2\n3\n4\n", b"1\n2\n3\nb\n").unwrap(),
            b"a\n2\n3\nb\n"
        );
        assert_eq!(merge(base, b"a\n2\n3\n4\n", b"b\n2\n3\n4\n"), None);
    }
}
