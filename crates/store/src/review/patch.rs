//! Compares and merges texts.

use std::ops::Range;
use std::time::Duration;

use fumehood_policy::printable;
use similar::{ChangeTag, DiffOp, DiffTag, TextDiff};

/// After this a patch is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(500);
/// Merging takes time by the square of the lines that differ.
const MAX_MERGED_CHANGES: usize = 5_000;

#[derive(Default)]
pub struct Patch {
    pub hunks: String,
    pub insertions: usize,
    pub deletions: usize,
    pub has_escapes: bool,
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

/// They are compared as bytes, since two that differ can be shown alike.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|it| *it == b'\n').collect()
}

pub fn between(old: &[u8], new: &[u8]) -> Patch {
    let [old, new] = [old, new].map(lines);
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
            patch.has_escapes |= !change.value().starts_with(shown.as_bytes());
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
    let patch = between(old, new);
    is_text(old)
        && is_text(new)
        && 2 * (patch.insertions + patch.deletions) <= lines(old).len() + lines(new).len()
}

/// The steps from one text's lines to another's. `None` if either is not text, or too many lines differ.
fn steps(old: &[u8], new: &[u8]) -> Option<Vec<DiffOp>> {
    (is_text(old) && is_text(new)).then_some(())?;
    let [old, new] = [old, new].map(lines);
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_slices(&old, &new);
    (size(diff.ops()) <= MAX_MERGED_CHANGES).then(|| diff.ops().into())
}

fn size(steps: &[DiffOp]) -> usize {
    let edits = steps.iter().filter(|it| it.tag() != DiffTag::Equal);
    edits
        .map(|it| it.old_range().len() + it.new_range().len())
        .sum()
}

/// A text whose edits of its base a later text has too.
pub struct Foundation {
    /// Whether it adds lines, and each run of them still follows the line that it followed. Otherwise the
    /// later text may only happen to hold the same lines elsewhere, or to lack the same ones.
    pub is_evident: bool,
}

/// `None` unless `last` has all of the edits from `base` to `middle`.
pub fn builds_on(base: &[u8], middle: &[u8], last: &[u8]) -> Option<Foundation> {
    let (first, second) = (steps(base, middle)?, steps(middle, last)?);
    (size(&first) + size(&second) == size(&steps(base, last)?)).then_some(())?;
    let is_in_place = |added: Range<usize>| {
        let at = second.partition_point(|it| it.old_range().end <= added.start);
        second.get(at).is_some_and(|kept| {
            let (old, new) = (kept.old_range(), kept.new_range());
            let follows = old.start < added.start || (added.start, new.start) == (0, 0);
            kept.tag() == DiffTag::Equal && follows && added.end <= old.end
        })
    };
    let edits = first.iter().filter(|it| it.tag() != DiffTag::Equal);
    let mut added = edits
        .map(DiffOp::new_range)
        .filter(|it| !it.is_empty())
        .peekable();
    Some(Foundation {
        is_evident: added.peek().is_some() && added.all(is_in_place),
    })
}

/// `None` if the two sets of edits overlap.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    steps(base, ours).and_then(|_| steps(base, theirs))?;
    diffy::merge_bytes(base, ours, theirs).ok()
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
        assert!(patch.has_escapes && between(b"", b"\xff").has_escapes);
        assert!(!between(b"", b"\t\\r\n").has_escapes);
        assert_eq!(between(b"\xfe\n", b"\xff\n").insertions, 1);
        assert_eq!(between(b"\\xff\n", b"\xff\n").insertions, 1);
    }

    #[test]
    fn a_text_builds_on_another_only_if_it_has_all_of_its_edits() {
        let of = |middle: &str, last: &str| {
            builds_on(b"1\n2\n", middle.as_bytes(), last.as_bytes()).map(|it| it.is_evident)
        };
        assert_eq!(of("1\n2\na\n", "1\n2\na\nb\n"), Some(true));
        assert_eq!(of("a\n1\n2\n", "a\nb\n1\n"), Some(true));
        assert_eq!(of("1\n", "b\n1\n"), Some(false));
        assert_eq!(of("1\n2\na\n", "1\n2\nb\na\n"), Some(false));
        assert_eq!(of("a\n1\n2\n", "b\na\n1\n2\n"), Some(false));
        assert_eq!(of("1\na\nb\n2\n", "1\na\nc\nb\n2\n"), Some(false));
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
