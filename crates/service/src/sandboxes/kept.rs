//! The end of a process's output, for a client that comes late.

use std::collections::VecDeque;

use super::child::Piece;
use crate::budget::Held;

const KEPT_BYTES: usize = 256 << 10;
/// What a piece takes beside its bytes.
const BYTES_OF_A_PIECE: usize = 64;

pub struct Kept {
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// How many bytes came before the first piece.
    pub skipped: u64,
    /// The most that it has had at once.
    held: Held,
}

impl Kept {
    pub fn new(held: Held) -> Self {
        Self {
            pieces: VecDeque::new(),
            bytes: 0,
            skipped: 0,
            held,
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter()
    }

    /// Drops the oldest pieces until the rest fit, so no process waits or fails for want of room.
    pub fn add(&mut self, piece: &Piece) {
        self.bytes += piece.bytes.len() + BYTES_OF_A_PIECE;
        self.pieces.push_back(piece.clone());
        while !self.find_room()
            && let Some(old) = self.pieces.pop_front()
        {
            self.bytes -= old.bytes.len() + BYTES_OF_A_PIECE;
            self.skipped += old.bytes.len() as u64;
        }
    }

    fn find_room(&mut self) -> bool {
        let more = self.bytes.saturating_sub(self.held.amount());
        self.bytes <= KEPT_BYTES && self.held.grow(more).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[test]
    fn processes_together_keep_no_more_than_their_budget_and_count_what_they_drop() {
        const CAPACITY: usize = 4 * KEPT_BYTES;
        let budget = Budget::new(CAPACITY);
        let piece = Piece {
            is_error: false,
            bytes: vec![0; KEPT_BYTES / 16].into(),
        };
        let size = |kept: &Kept| kept.pieces().map(|it| it.bytes.len()).sum::<usize>();
        let print = |_| {
            let mut kept = Kept::new(budget.account("a").open());
            (0..160).for_each(|_| kept.add(&piece));
            assert_eq!(kept.skipped as usize + size(&kept), 10 * KEPT_BYTES);
            kept
        };
        let all = Vec::from_iter((0..40).map(print));
        assert!((KEPT_BYTES / 2..=KEPT_BYTES).contains(&size(&all[0])));
        assert!(all.iter().map(size).sum::<usize>() <= budget.in_use());
        assert!(budget.in_use() <= CAPACITY);
        drop(all);
        assert_eq!(budget.in_use(), 0);
    }
}
