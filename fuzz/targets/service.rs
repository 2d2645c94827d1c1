//! What an interpreter prints, JSON as clients write it, and the answers that are graded.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/service/src/compare.rs"]
mod compare;
#[path = "../../crates/service/src/sandboxes/frames.rs"]
mod frames;
#[path = "../../crates/service/src/json.rs"]
mod json;

use compare::Comparison::{Exact, Float, Lines, Tokens};
use frames::{Frames, Item};
use serde_json::Value;

/// What has been told, written as it came.
fn told(bytes: &[u8], piece: usize) -> Vec<u8> {
    let mut frames = Frames::new("m");
    let items = bytes.chunks(piece).chain([&b"\n"[..]]);
    let written = items.flat_map(|it| frames.add(it)).map(|item| match item {
        Item::Text(text) => text,
        Item::Frame { piece, is_last } => [
            &b"\x1em"[..],
            if is_last { b"." } else { b"+" },
            &piece,
            b"\n",
        ]
        .concat(),
    });
    written.flatten().collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for piece in [1, 7, usize::MAX] {
        assert_eq!(told(bytes, piece), [bytes, b"\n"].concat());
    }

    if let Ok(text) = str::from_utf8(bytes) {
        let mended = json::mend_surrogates(text);
        assert!(serde_json::from_str::<Value>(text).is_err() || mended == text);
    }

    // Each comparison accepts all that a stricter one does.
    let mut answers = bytes.split(|byte| *byte == b'|');
    let [printed, expected] = [(); 2].map(|()| answers.next().unwrap_or_default());
    let verdicts = [Exact, Lines, Tokens, Float].map(|it| it.accepts(printed, expected, 1e-6));
    assert!(verdicts.is_sorted());
});
