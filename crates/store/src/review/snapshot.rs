//! Takes a private copy, and keeps what must stay still while the user goes on working.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_plan::review::Judge;
use fumehood_plan::rules::git::Repository;

use super::git;
use super::ignores;
use super::manifest::Manifest;
use super::owner::Owner;
use super::state::{INDEX, State};
use crate::copy::{self, Progress};
use crate::error::{Doing, Result};
use crate::json::Name;
use crate::sandbox::Stored;
use crate::tree::{self, Tree, kind_of};

/// What git rewrites as the user commits. Objects are only added, or repacked under new names.
const MOVING: [&str; 7] = [
    "HEAD",
    "ORIG_HEAD",
    "config",
    "index",
    "packed-refs",
    "refs",
    "reftable",
];

/// `first_layer` is the folder that will lie just above the project, unless the copy is to be a plain one.
pub fn take(
    stored: &Stored,
    project: &Path,
    first_layer: Option<&Path>,
    progress: Progress<'_>,
) -> Result<()> {
    let host = Tree::of_project(project).doing("open the project")?;
    fs::create_dir(stored.review()).doing("make the sandbox's folders")?;
    let git_folder = host.stat(Path::new(".git")).doing("examine .git")?;
    let has_repository = git_folder.is_some_and(|it| kind_of(&it).is_dir());
    let copy = match (first_layer, stored.plain_copy()) {
        (Some(layer), _) if has_repository => {
            hold_git_still(&host, layer).map(|()| layer.to_owned())?
        }
        (_, Some(copy)) => copy_whole(stored, &host, project, &copy, progress).map(|()| copy)?,
        _ => PathBuf::new(),
    };
    let mut state = State::default();
    if has_repository {
        let (index, kept) = (copy.join(".git/index"), stored.review().join(INDEX));
        let keep = || match first_layer {
            Some(_) => fs::hard_link(&index, kept),
            None => fs::copy(&index, kept).map(drop),
        };
        let is_file = index.symlink_metadata().is_ok_and(|it| it.is_file());
        is_file.then(keep).transpose().doing("keep git's index")?;
        let copy = Tree::in_store(&copy).doing("open the private copy")?;
        state.first_tips = Some(git::tips_in(&copy).doing("read the project's branches")?);
    }
    let around = project
        .ancestors()
        .find_map(|top| Some((top, Repository::of_tree(top)?)));
    if let Some((top, repository)) = around {
        state.has_sha256 = repository.has_sha256();
        if !has_repository {
            // It is outside the copy, so it gives bases and takes no commits.
            let _ = fs::copy(repository.folder.join("index"), stored.review().join(INDEX));
        }
        let within = project
            .strip_prefix(top)
            .unwrap_or(project)
            .as_os_str()
            .as_bytes();
        // One that tracks nothing here, such as a home folder's, may ignore everything.
        let is_its_own = within.is_empty() || state.tracked(stored).holds(within);
        state.repository = is_its_own.then(|| (Name(top.into()), Name(repository.common)));
        let _ = (!is_its_own).then(|| fs::remove_file(stored.review().join(INDEX)));
    }
    let git_folder = state.repository.as_ref().map(|(_, it)| &*it.0);
    let rules = ignores::at_the_top(state.top(project).0, git_folder);
    state.ignores.insert(PathBuf::new(), rules);
    state.save(stored, false)
}

fn hold_git_still(host: &Tree, layer: &Path) -> Result<()> {
    let (within, folder) = (Path::new(".git"), layer.join(".git"));
    fs::create_dir(&folder).doing("copy .git")?;
    let stashes = Path::new(git::STASHES);
    let moves = |path: &Path, _: &_| {
        let name = path
            .iter()
            .nth(1)
            .and_then(|it| it.to_str())
            .unwrap_or_default();
        MOVING.contains(&name) || name.starts_with("sharedindex.") || stashes.starts_with(path)
    };
    copy::tree(host, within, layer, moves, &mut |_, _| {})?;
    let cover = |path: PathBuf| match path.symlink_metadata() {
        Ok(found) if found.is_dir() => tree::make_opaque(&path),
        Ok(_) => io::Result::Ok(()),
        Err(_) => tree::make_whiteout(&path),
    };
    // A link that was copied in the place of either folder must not be followed.
    let is_folder = |name| {
        let _ = fs::create_dir(folder.join(name));
        (folder.join(name).symlink_metadata()).is_ok_and(|it| it.is_dir())
    };
    let log = (is_folder("logs") && is_folder("logs/refs")).then(|| layer.join(stashes));
    // The user's own git may be at work, or be about to be.
    MOVING
        .into_iter()
        .chain(["index.lock"])
        .map(|name| folder.join(name))
        .chain(log)
        .try_for_each(cover)
        .doing("copy .git")
}

fn copy_whole(
    stored: &Stored,
    host: &Tree,
    project: &Path,
    copy: &Path,
    progress: Progress<'_>,
) -> Result<()> {
    let (judge, mut manifest) = (Judge::new(&stored.policy()?, project)?, Manifest::default());
    fs::create_dir(copy).doing("make the private copy")?;
    let owner = Owner::of(host).doing("examine the project")?;
    let is_wanted = |path: &Path, stat: &_| {
        let kind = kind_of(stat);
        let is_wanted = !judge.hides(path)
            && owner.may_read(project, path, stat)
            && (kind.is_file() || kind.is_dir() || kind.is_symlink());
        if is_wanted {
            manifest.add(path, stat);
        }
        is_wanted
    };
    copy::tree(host, Path::new(""), copy, is_wanted, progress)?;
    manifest.save(stored, None)
}
