//! Judges a move, which gives a new path to everything in a folder at once.

use std::fs;
use std::path::Path;

use rustix::fs::{FileType, Stat};
use rustix::io::{Errno, Result};

use crate::event::Operation;
use crate::judge::{Judge, Verdict};
use crate::walk::any_beneath;

impl Judge {
    /// Judges the move of what has `stat`, with all that is in it, from one path to another.
    pub fn enforce_for_move(&self, stat: &Stat, from: &Verdict, to: &Verdict) -> Result<()> {
        self.enforce(Operation::Remove, from)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => self.enforce_for_link(to),
            FileType::Directory if self.above_grants.contains(&(stat.st_dev, stat.st_ino)) => {
                Err(Errno::BUSY)
            }
            FileType::Directory if self.forbids_link_at(&to.path) && may_hold_link(&from.path) => {
                Err(self.deny_link(&to.path))
            }
            FileType::Directory => match to.label.or(to.leads_to).or(from.leads_to) {
                Some(label) => Err(self.deny(Operation::Write, &to.path, label)),
                None => self.enforce_for_tree(&from.path, &to.path),
            },
            _ => self.enforce(Operation::Write, to),
        }
    }

    fn enforce_for_tree(&self, from: &Path, to: &Path) -> Result<()> {
        let matcher = &self.rules.protected;
        if let Some(label) = self.rules.hidden_beneath(from) {
            return Err(self.deny(Operation::Remove, from, label));
        }
        let mut pending = vec![(
            [from.to_owned(), to.to_owned()],
            [matcher.at(from), matcher.at(to)],
            true,
        )];
        while let Some(([old, new], positions, is_folder)) = pending.pop() {
            for ((operation, path), position) in
                [(Operation::Remove, &old), (Operation::Write, &new)]
                    .into_iter()
                    .zip(&positions)
            {
                // A folder that a rule names stays put even while it is empty, as another run may be about to fill it.
                let is_moved_by_name = old == from || !is_folder;
                let named = matcher
                    .label_named_beneath(position)
                    .filter(|_| is_moved_by_name);
                if let Some(label) = matcher.label(position).or(named) {
                    return Err(self.deny(operation, path, label));
                }
            }
            let Some(beneath) = positions
                .iter()
                .find_map(|position| matcher.label_beneath(position))
                .filter(|_| is_folder)
            else {
                continue;
            };
            let unlisted = |_| self.deny(Operation::Remove, &old, beneath);
            for entry in fs::read_dir(&old).map_err(unlisted)? {
                let (kind, name) = entry
                    .and_then(|entry| Ok((entry.file_type()?, entry.file_name())))
                    .map_err(unlisted)?;
                let step = |position| {
                    if kind.is_file() {
                        matcher.step_to_file(position, &name)
                    } else {
                        matcher.step(position, &name)
                    }
                };
                let [at_old, at_new] = &positions;
                pending.push((
                    [old.join(&name), new.join(&name)],
                    [step(at_old), step(at_new)],
                    kind.is_dir(),
                ));
            }
        }
        Ok(())
    }
}

/// A folder that cannot be listed may.
fn may_hold_link(top: &Path) -> bool {
    any_beneath(top, |_, kind| kind.is_symlink()).unwrap_or(true)
}
