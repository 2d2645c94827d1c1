//! Turns a program's two streams into text as they come, without breaking a character in two.

use encoding_rs::{Decoder, UTF_8};

use tokio::sync::mpsc;

use crate::task::Chunk;

/// Receives a program's output as it comes. The output limit bounds what can pile up in it.
pub type Live = mpsc::UnboundedSender<Chunk>;

pub struct Decoders {
    stdout: Decoder,
    stderr: Decoder,
}

pub struct Printed {
    decoders: Decoders,
    chunks: Vec<Chunk>,
    live: Option<Live>,
}

impl Decoders {
    pub fn new() -> Self {
        Self {
            stdout: UTF_8.new_decoder_without_bom_handling(),
            stderr: UTF_8.new_decoder_without_bom_handling(),
        }
    }

    /// `None` if that completes no character.
    pub fn decode(&mut self, is_error: bool, bytes: &[u8], is_last: bool) -> Option<Chunk> {
        let decoder = if is_error {
            &mut self.stderr
        } else {
            &mut self.stdout
        };
        let mut text = String::with_capacity(
            decoder
                .max_utf8_buffer_length(bytes.len())
                .unwrap_or_default(),
        );
        let _ = decoder.decode_to_string(bytes, &mut text, is_last);
        text.shrink_to_fit();
        (!text.is_empty()).then_some(Chunk { is_error, text })
    }
}

impl Printed {
    pub fn new(live: Option<Live>) -> Self {
        Self {
            decoders: Decoders::new(),
            chunks: Vec::new(),
            live,
        }
    }

    pub fn add(&mut self, is_error: bool, bytes: &[u8], is_last: bool) {
        let Some(chunk) = self.decoders.decode(is_error, bytes, is_last) else {
            return;
        };
        let _ = self.live.as_ref().map(|live| live.send(chunk.clone()));
        match self.chunks.last_mut() {
            Some(last) if last.is_error == is_error => last.text += &chunk.text,
            _ => self.chunks.push(chunk),
        }
    }

    pub fn finish(mut self) -> Vec<Chunk> {
        self.add(false, &[], true);
        self.add(true, &[], true);
        self.chunks
    }
}
