//! Tells a kernel's own messages from what its cell prints on the same stream.
//!
//! A frame is the byte 0x1e, the kernel's mark, `+` if more follows or else `.`, a piece of a message, and
//! a newline. It is written at once, so a child's output can come between frames but not inside one.

use memchr::{memchr, memmem};

const MAX_FRAME_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Item {
    Text(Vec<u8>),
    Frame { piece: Vec<u8>, is_last: bool },
}

pub struct Frames {
    start: Vec<u8>,
    /// What may be the beginning of a frame.
    held: Vec<u8>,
}

impl Frames {
    pub fn new(mark: &str) -> Self {
        Self {
            start: [b"\x1e", mark.as_bytes()].concat(),
            held: Vec::new(),
        }
    }

    pub fn add(&mut self, bytes: &[u8]) -> Vec<Item> {
        let all = [&std::mem::take(&mut self.held), bytes].concat();
        let (mut rest, mut items) = (all.as_slice(), Vec::new());
        while !rest.is_empty() {
            let tail = rest.len().saturating_sub(self.start.len());
            let may_start =
                |at: &usize| rest.get(*at..).is_some_and(|it| self.start.starts_with(it));
            let at = memmem::find(rest, &self.start).or_else(|| (tail..rest.len()).find(may_start));
            let (text, frame) = rest.split_at(at.unwrap_or(rest.len()));
            items.extend((!text.is_empty()).then(|| Item::Text(text.into())));
            let Some(end) = memchr(b'\n', frame) else {
                match frame.len() > MAX_FRAME_BYTES {
                    true => items.push(Item::Text(frame.into())),
                    false => self.held = frame.into(),
                }
                break;
            };
            let line;
            (line, rest) = frame.split_at(end + 1);
            items.push(match line.get(self.start.len()..end) {
                Some([sign @ (b'+' | b'.'), piece @ ..]) => Item::Frame {
                    piece: piece.into(),
                    is_last: *sign == b'.',
                },
                _ => Item::Text(line.into()),
            });
        }
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_and_text_are_the_same_wherever_the_stream_is_cut() {
        let stream = b"a\x1emark+one\nb\x1e\x1emar\n\x1emark.two\n\x1emark?\n\x1emark.\nc";
        for size in 1..=stream.len() {
            let (mut frames, mut text, mut pieces) = (Frames::new("mark"), Vec::new(), Vec::new());
            for item in stream.chunks(size).flat_map(|bytes| frames.add(bytes)) {
                match item {
                    Item::Text(bytes) => text.extend(bytes),
                    Item::Frame { piece, is_last } => pieces.push((piece, is_last)),
                }
            }
            assert_eq!(text, b"ab\x1e\x1emar\n\x1emark?\nc", "{size}");
            let wanted = [
                (b"one".to_vec(), false),
                (b"two".to_vec(), true),
                (vec![], true),
            ];
            assert_eq!(pieces, wanted, "{size}");
        }
    }

    #[test]
    fn a_frame_that_never_ends_is_not_held() {
        let endless = [b"\x1emark+".as_slice(), &[b'x'; MAX_FRAME_BYTES]].concat();
        assert_eq!(Frames::new("mark").add(&endless), [Item::Text(endless)]);
    }
}
