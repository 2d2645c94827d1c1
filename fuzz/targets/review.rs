//! A sandbox's version of a file. A patch shows every change, as text, and a merge loses no side.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/store/src/review/patch.rs"]
mod patch;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut versions = bytes.split(|byte| *byte == b'|');
    let [base, ours, theirs] = [(); 3].map(|()| versions.next().unwrap_or_default());
    let hunks = patch::between(base, theirs).hunks;
    assert_eq!(hunks.is_empty(), base == theirs);
    assert!(!hunks.contains(|it: char| it.is_control() && !"\t\n".contains(it)));
    patch::merge(base, ours, theirs);
    for (one, other) in [(base, theirs), (theirs, base), (theirs, theirs)] {
        assert!(patch::merge(base, one, other).is_none_or(|it| it == theirs));
    }
});
