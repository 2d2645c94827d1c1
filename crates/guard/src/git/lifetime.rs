//! A run may remove a repository that it made, until something outside that repository leads to it.
//! A link could otherwise be put in its place.

use std::path::Path;

use crate::judge::Judge;

pub fn note_new(judge: &Judge, repository: &Path) {
    judge.turns.announce_new_repository();
    let mut made = judge.made.borrow_mut();
    made.repositories.insert(repository.into());
    made.begun.insert(repository.into());
}

/// Keeps the git folders around `path` for good.
pub fn pin(judge: &Judge, path: &Path) -> Result<(), &'static str> {
    let made = &mut judge.made.borrow_mut().repositories;
    let is_own = path.ancestors().any(|folder| made.contains(folder));
    if !is_own && judge.turns.may_another_remove_one() {
        return Err("another run here could remove that repository: try again once it has ended");
    }
    made.retain(|folder| !path.starts_with(folder));
    Ok(())
}
