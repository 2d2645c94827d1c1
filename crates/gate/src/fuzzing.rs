//! Ways in to what reads a sandbox's bytes, for the targets in `fuzz`.

use std::io::{self, Write};

use crate::namespace::tap;
use crate::{OWN_V4, hello, stub};

pub fn answer_query(query: &[u8]) -> Option<Vec<u8>> {
    let (id, question) = stub::parse(query)?;
    stub::reply(id, question, Ok(None))
}

/// Returns the name that was found, and the bytes that were taken.
pub async fn read_hello(bytes: &[u8], piece: usize) -> io::Result<(String, Vec<u8>)> {
    let mut pieces = bytes.chunks(piece);
    let receive = async |into: &mut Vec<u8>| into.write(pieces.next().unwrap_or_default());
    let (opening, taken) = hello::read(receive, 443).await?;
    Ok((format!("{opening:?}"), taken))
}

pub fn read_packet(is_tcp: bool, bytes: &[u8], start: usize) {
    tap::parse(is_tcp, (OWN_V4.into(), OWN_V4.into()), bytes, start);
}
