//! What a server sends back through the gate. Wherever it is cut, no secret gets through.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/gate/src/http/scrub.rs"]
mod scrub;
#[path = "../../crates/gate/src/http/websocket.rs"]
mod websocket;

use std::sync::LazyLock;

use futures_util::FutureExt;
use scrub::{Needles, Scrubber};

/// The second starts as the first ends, and the first ends as it starts.
const DECOYS: [&str; 2] = ["key-0123456789/abcdef-key", "key-0\"1\\2 3456789xyz"];
static NEEDLES: LazyLock<Needles> =
    LazyLock::new(|| Needles::new(DECOYS.into_iter().zip(["STAND", "IN"])).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, rest @ ..] = bytes else { return };
    // Two bytes stand for the secrets, which the fuzzer would be slow to guess.
    let spelt = |byte| match byte {
        &byte @ (0xfe | 0xff) => DECOYS[usize::from(byte - 0xfe)].as_bytes(),
        _ => std::slice::from_ref(byte),
    };
    let sent = Vec::from_iter(rest.iter().flat_map(spelt).copied());
    let (mut scrubber, mut passed) = (Scrubber::default(), Vec::new());
    for piece in sent.chunks(usize::from(*size) + 1) {
        passed.extend(scrubber.push(&NEEDLES, piece.to_vec().into()));
    }
    passed.extend(scrubber.finish(&NEEDLES));
    assert_eq!(passed.len(), sent.len());
    for decoy in DECOYS {
        assert_eq!(memchr::memmem::find(&passed, decoy.as_bytes()), None);
    }

    let ended = websocket::pass_on(&sent[..], Vec::new(), &NEEDLES).now_or_never();
    assert!(ended.unwrap().is_err());
});
