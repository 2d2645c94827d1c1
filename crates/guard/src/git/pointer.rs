//! The files that tie a working tree to its git folder.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{harmless, lifetime};
use crate::event::IRREPLACEABLE;
use crate::judge::Judge;
use crate::replace::replace;
use crate::resolve::Entry;
use fumehood_plan::paths::trace;
use fumehood_plan::rules::git::layout::{Kind, Place, Slot};
use fumehood_plan::rules::git::{MAX_POINTER_BYTES, Repository, pointer_in, read_file};

/// Where `written` leads from `base`, if that can never change: not through a link, and not back out
/// of a folder that could become one.
pub fn fixed_path(base: &Path, written: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(written));
    let is_plain = !written.iter().any(u8::is_ascii_control)
        && written.trim_ascii() == written
        && !path
            .iter()
            .skip_while(|name| *name == ".." || *name == ".")
            .any(|name| name == "..");
    let (real, links) = trace(&base.join(path)).ok()?;
    (is_plain && links.is_empty()).then_some(real)
}

/// Judges a new `.git`, with which the folder around it becomes a working tree of `common`.
pub fn may_be_tree(judge: &Judge, mark: &Path, common: Option<&Path>) -> Result<(), String> {
    let tree = mark.parent().unwrap_or(mark);
    let Some(git) = &judge.rules.git else {
        return Ok(());
    };
    // In a git folder, the layout has decided already.
    if judge.is_ruled(tree) && git.place(tree).is_none() {
        return Err("the folder around it is protected".into());
    }
    for program in git.programs_of(common) {
        let is_free = fixed_path(tree, program.as_os_str().as_bytes()).is_some_and(|real| {
            real.starts_with(tree)
                && real
                    .symlink_metadata()
                    .is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound)
        });
        if !is_free {
            return Err(format!(
                "git's settings name {}, and git would run the one in that folder",
                program.display()
            ));
        }
    }
    Ok(())
}

pub fn judge_git_file(judge: &Judge, mark: &Path, exists: bool, new: &[u8]) -> Result<(), String> {
    let tree = mark.parent().unwrap_or(mark);
    let written = new
        .strip_prefix(b"gitdir: ")
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    let target = written.and_then(|written| fixed_path(tree, written));
    let place = target.and_then(|target| {
        // Git writes a submodule's pointer before it makes the folder.
        let place = judge.rules.git.as_ref()?.place(&target.join("HEAD"))?;
        let is_git_folder = place.kind != Kind::Main && place.folder == target;
        is_git_folder.then_some(place)
    });
    let Place {
        folder: target,
        kind,
        ..
    } = place
        .ok_or("it may name only the git folder of a submodule or a worktree in the workspace")?;
    if exists {
        let is_same = Repository::of_tree(tree).is_some_and(|old| old.folder == target);
        return is_same
            .then_some(())
            .ok_or("it would give the working tree another repository".into());
    }
    // A new worktree's `commondir` is written later, and can only ever lead two folders up.
    let common = target
        .ancestors()
        .nth(if kind == Kind::Worktree { 2 } else { 0 })
        .unwrap_or(&target);
    may_be_tree(judge, mark, Some(common))?;
    // What its settings name is protected only if the plan has read them.
    let is_read = judge
        .rules
        .git
        .as_ref()
        .is_some_and(|git| git.has_read(common));
    let entries = Repository::in_folder(common.into(), None).own_entries();
    match entries
        .iter()
        .find(|entry| !is_read && !harmless::is_listed(entry))
    {
        Some(entry) => Err(format!(
            "git would then obey {} in that folder",
            entry.key()
        )),
        None if is_inside_its_project(tree, &target) => Ok(()),
        None => Ok(lifetime::pin(judge, common)?),
    }
}

/// Then the project's folder cannot be replaced while the working tree is there.
fn is_inside_its_project(tree: &Path, git_folder: &Path) -> bool {
    let outermost = git_folder
        .ancestors()
        .filter(|it| it.ends_with(".git"))
        .last();
    (outermost.and_then(Path::parent)).is_some_and(|project| tree.starts_with(project))
}

/// Returns what to store in a new `gitdir`. `git worktree repair` writes wherever that leads, so the
/// working tree gets its `.git` now, which keeps a link from taking its place.
pub fn tie(judge: &Judge, place: &Place, new: &[u8]) -> Result<Vec<u8>, String> {
    let refusal =
        "it may name only a new working tree in a write grant or the sandbox's own folders";
    let mark = fixed_path(&place.folder, new.strip_suffix(b"\n").unwrap_or(new));
    let mark = mark.filter(|mark| mark.ends_with(".git")).ok_or(refusal)?;
    let line = |start: &[u8], path: &Path| [start, path.as_os_str().as_bytes(), b"\n"].concat();
    if !judge.is_in_write_grant(&mark) {
        return Ok(line(b"", &judge.in_scratch(&mark).ok_or(refusal)?));
    }
    let is_mark = |at: Place| at.slot == Slot::Mark && mark.symlink_metadata().is_err();
    let at = judge.rules.git.as_ref().and_then(|git| git.place(&mark));
    at.is_some_and(is_mark).then_some(()).ok_or(refusal)?;
    let back = line(b"gitdir: ", &place.folder);
    judge_git_file(judge, &mark, false, &back)?;
    let put = |entry| replace(&entry, None, |file| file.write_all(&back));
    Entry::at(&mark).and_then(put).map_err(|_| refusal)?;
    lifetime::note_new(judge, &mark);
    Ok(new.into())
}

/// Call it before a working tree loses its `.git`, so that no `gitdir` is left to lead there.
pub fn untie(judge: &Judge, mark: &Path) -> rustix::io::Result<()> {
    let tree = mark.parent();
    match tree.and_then(Repository::of_tree) {
        Some(it) if tree_named_in(judge, &it.folder).as_deref() == tree => {
            rustix::fs::unlink(it.folder.join("gitdir"))
        }
        _ => Ok(()),
    }
}

/// As it is written, if a link on the way is one that the host does not have.
pub fn tree_named_in(judge: &Judge, worktree: &Path) -> Option<PathBuf> {
    let mark = pointer_in(&worktree.join("gitdir"), b"")?;
    let (written, is_private) = (mark.parent()?, |(link, _): &(PathBuf, _)| {
        judge.is_private(link)
    });
    let traced = trace(written)
        .ok()
        .filter(|(_, links)| !links.iter().any(is_private));
    Some(traced.map_or(written.into(), |(real, _)| real))
}

/// Why a `.git` file must stay, if it must. While it does, its folder cannot be moved or replaced.
pub fn keeps(judge: &Judge, mark: &Path, is_new: bool) -> Option<&'static str> {
    let tree = mark.parent()?;
    let repository = Repository::of_tree(tree);
    let is_root = (judge.rules.git.as_ref()).is_some_and(|git| git.root_of(tree) == Some(tree));
    match repository {
        _ if mark.is_file() && read_file(mark, MAX_POINTER_BYTES).is_err() => {
            Some("it cannot be read")
        }
        Some(it) if it.folder == it.common && it.named_tree().is_some() => {
            Some("the submodule's settings name this folder, and a link could be put in its place")
        }
        Some(it) if it.folder != it.common && !is_root => None,
        _ if is_new => None,
        _ => Some(IRREPLACEABLE),
    }
}
