//! Rules out most names at one look, where a folder has a hundred patterns to try.

use std::ffi::OsStr;

use super::syntax::Part;

/// A bit for the first two bytes of each pattern, or else its last two.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sieve {
    bits: [u64; 16],
    passes_all: bool,
}

fn place(pair: &[u8; 2], is_end: bool) -> (usize, u64) {
    let key = u32::from(u16::from_le_bytes(*pair)) << 1 | u32::from(is_end);
    let bit = key.wrapping_mul(0x9e37_79b9) >> 22;
    (bit as usize / 64, 1 << (bit % 64))
}

impl Sieve {
    pub fn add(&mut self, part: &Part) {
        let (start, end) = match part {
            Part::Name(name) => (name.as_encoded_bytes(), &[][..]),
            Part::Wild { start, end, .. } => (start.as_bytes(), end.as_bytes()),
            Part::AnyDepth => (&[][..], &[][..]),
        };
        let found = (start.first_chunk().map(|pair| place(pair, false)))
            .or(end.last_chunk().map(|pair| place(pair, true)));
        match found.and_then(|(word, bit)| Some((self.bits.get_mut(word)?, bit))) {
            Some((word, bit)) => *word |= bit,
            None => self.passes_all = true,
        }
    }

    pub fn passes(&self, name: &OsStr) -> bool {
        let has = |pair: Option<&[u8; 2]>, is_end| {
            pair.map(|pair| place(pair, is_end))
                .is_some_and(|(word, bit)| self.bits.get(word).is_some_and(|word| word & bit != 0))
        };
        let name = name.as_encoded_bytes();
        self.passes_all || has(name.first_chunk(), false) || has(name.last_chunk(), true)
    }
}
