//! Scrubs what a server sends over a WebSocket. It goes by messages, since one may come in many frames.

use std::io;

use hyper::body::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::scrub::{Needles, Scrubber};

const LAST: u8 = 0x80;
const CONTROL: u8 = 0x08;
/// A longer frame is passed on as several.
const MAX_PIECE_BYTES: u64 = 1 << 20;

async fn send(to: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        medium @ ..0x1_0000 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    to.write_all(&[&[first][..], &length, payload].concat())
        .await?;
    to.flush().await
}

/// Ends with an error, at the latest when the server hangs up.
pub async fn pass_on(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    needles: &Needles,
) -> io::Result<()> {
    let mut scrubber = Scrubber::default();
    loop {
        let [first, second] = from.read_u16().await?.to_be_bytes();
        let (mut opcode, is_control) = (first & 0x0f, first & CONTROL != 0);
        let mut left = match second {
            // Compression and masks would hide a secret, and neither was agreed.
            _ if first & 0x70 != 0 => return Err(io::ErrorKind::InvalidData.into()),
            short @ ..126 => short.into(),
            126 if !is_control => from.read_u16().await?.into(),
            127 if !is_control => from.read_u64().await?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        loop {
            let mut piece = vec![0; left.min(MAX_PIECE_BYTES) as usize];
            left -= from.read_exact(&mut piece).await? as u64;
            let last = if left == 0 { first & LAST } else { 0 };
            let payload: Bytes = match (is_control, last) {
                (true, _) => needles.scrub(piece.into()),
                (_, 0) => scrubber.push(needles, piece.into()),
                _ => [
                    scrubber.push(needles, piece.into()),
                    scrubber.finish(needles),
                ]
                .concat()
                .into(),
            };
            send(&mut to, last | std::mem::take(&mut opcode), &payload).await?;
            if left == 0 {
                break;
            }
        }
    }
}
