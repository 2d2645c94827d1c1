//! A pack after its index, and the same bytes as a reverse index and as a reftable.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/guard/src/git/pack.rs"]
mod pack;
#[path = "../../crates/guard/src/git/reftable.rs"]
mod reftable;

use std::io::Cursor;

use gix_index::hash::Kind;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (index, rest) = bytes.split_at(memchr::memmem::find(bytes, b"PACK").unwrap_or(0));
    for kind in [Kind::Sha1, Kind::Sha256] {
        let _ = pack::checksum_of_pair(kind, index, &mut Cursor::new(rest));
        let _ = pack::verify(kind, index, Cursor::new(rest));
        let _ = pack::verify_reverse(kind, index, rest);
    }
    reftable::may_hold_a_forbidden_name(bytes);
    let planted = [rest, b"\0\x69refs/replace/\0", index].concat();
    assert!(reftable::may_hold_a_forbidden_name(&planted));
});
