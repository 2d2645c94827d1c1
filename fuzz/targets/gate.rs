//! What a sandbox sends to the gate: DNS queries, TLS hellos and packets.
#![no_main]

use fumehood_gate::fuzzing::{answer_query, read_hello, read_packet};
use futures_util::FutureExt;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(reply) = answer_query(bytes) {
        assert_eq!(reply[..2], bytes[..2]);
    }
    // However the bytes are cut up, the same name is found and none is lost.
    let [whole, in_pieces] = [usize::MAX, 7].map(|piece| {
        let (opening, taken) = read_hello(bytes, piece).now_or_never().unwrap().unwrap();
        assert!(bytes.starts_with(&taken));
        opening
    });
    assert_eq!(whole, in_pieces);
    for (is_tcp, start) in [(true, 0), (true, 20), (false, 0), (false, 60)] {
        read_packet(is_tcp, bytes, start);
    }
});
