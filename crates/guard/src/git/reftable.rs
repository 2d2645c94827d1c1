//! Looks for a replacement or a hidden stash among the references of a reftable.
//!
//! A table's indexes can send git to any byte, so every byte is tried as the start of a record. A
//! record shares the start of its name with the one before, so what matched is carried forward.

const FORBIDDEN: [&[u8]; 2] = [b"refs/replace/", b"MERGE_AUTOSTASH"];
/// A branch's name in another script is a run of bytes that each ask for one more.
const MAX_NUMBER_BYTES: usize = 4096;
const HASH_BYTES: [usize; 2] = [20, 32];

/// Git lets a number overflow, so only its last ten bytes count.
fn number(rest: &mut &[u8]) -> Option<usize> {
    let length = rest.iter().position(|byte| *byte < 0x80)? + 1;
    let bytes = rest
        .split_off(..length)?
        .iter()
        .skip(length.saturating_sub(10));
    Some(bytes.fold(usize::MAX, |sum, byte| {
        sum.wrapping_add(1) << 7 | usize::from(byte & 0x7f)
    }))
}

struct Record {
    /// How much of the wanted name its own starts with.
    matched: usize,
    /// It sets a reference of that name, or leads to one.
    is_wanted: bool,
    /// How many bytes may be left after it.
    ends: [Option<usize>; 2],
}

/// `matched` is that of the record before.
fn record(mut rest: &[u8], wanted: &[u8], matched: usize) -> Option<Record> {
    let (shared, length_and_kind) = (number(&mut rest)?, number(&mut rest)?);
    let suffix = rest.split_off(..length_and_kind >> 3)?;
    let matched = match wanted.get(shared..).filter(|_| shared <= matched) {
        Some(left) => shared + left.iter().zip(suffix).take_while(|(a, b)| a == b).count(),
        None => matched,
    };
    // The time of the update.
    number(&mut rest)?;
    let kind = length_and_kind & 7;
    let lengths = match kind {
        hashes @ 0..=2 => HASH_BYTES.map(|bytes| bytes * hashes),
        _ => [number(&mut rest)?; 2],
    };
    Some(Record {
        matched,
        is_wanted: (matched == wanted.len() && kind != 0) || (kind > 2 && rest.starts_with(wanted)),
        ends: lengths.map(|length| rest.len().checked_sub(length)),
    })
}

pub fn may_hold_a_forbidden_name(table: &[u8]) -> bool {
    (table.split(|byte| *byte < 0x80)).any(|run| run.len() > MAX_NUMBER_BYTES)
        || FORBIDDEN.iter().any(|name| may_hold(table, name))
}

fn may_hold(table: &[u8], wanted: &[u8]) -> bool {
    // By the number of bytes that are left.
    let mut matched = vec![0_u8; table.len() + 1];
    (0..table.len()).any(|start| {
        let rest = table.get(start..).unwrap_or_default();
        let before = matched.get(rest.len()).copied().unwrap_or_default();
        let Some(record) = record(rest, wanted, before.into()) else {
            return false;
        };
        for left in record.ends.into_iter().flatten() {
            if let Some(next) = matched.get_mut(left) {
                *next = (record.matched as u8).max(*next);
            }
        }
        record.is_wanted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(records: &[(u8, &str)]) -> Vec<u8> {
        let record = |(shared, suffix): &(u8, &str)| {
            let header = [*shared, (suffix.len() as u8) << 3 | 1];
            [&header, suffix.as_bytes(), &[0], &[0xab; 20]].concat()
        };
        records.iter().flat_map(record).collect()
    }

    #[test]
    fn a_name_is_found_however_it_is_pieced_together() {
        for (records, is_found) in [
            (&[(0, "refs/replace/a")][..], true),
            (&[(0, "refs/remotes/o"), (7, "place/a")], true),
            (&[(0, "refs/r"), (6, "e"), (7, "pla"), (10, "ce/")], true),
            (&[(0, "refs/replacx"), (12, "y"), (11, "e/a")], true),
            (&[(0, "refs/heads/a"), (7, "place/a")], false),
            (&[(0, "refs/remotes/o"), (13, "replace/a")], false),
            (&[(0, "refs/replaced")], false),
            (&[(0, "MERGE_A"), (7, "UTOSTASH")], true),
        ] {
            assert_eq!(
                may_hold_a_forbidden_name(&table(records)),
                is_found,
                "{records:?}"
            );
        }
    }

    #[test]
    fn a_symbolic_reference_counts_by_its_target_and_a_deletion_not_at_all() {
        assert!(may_hold_a_forbidden_name(b"\0\x23HEAD\0\x0erefs/replace/a"));
        assert!(!may_hold_a_forbidden_name(b"\0\x23HEAD\0\x0crefs/heads/a"));
        assert!(!may_hold_a_forbidden_name(b"\0\x78MERGE_AUTOSTASH\0"));
    }
}
