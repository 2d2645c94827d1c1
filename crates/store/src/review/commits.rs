//! Brings a sandbox's commits back as data.
//!
//! The sandbox's own git packs them, inside the walls. The host's git checks that pack in a repository of
//! the store's, and only `apply` gives it to the project.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_sys::folders;

use super::branch::Move;
use super::changes::Review;
use super::git::{Git, OLDER_STASH, is_id};
use super::report::Commit;
use super::state::Tips;
use crate::error::{Doing, Result};
use crate::json;
use crate::sandbox::{Busy, Stored};
use crate::tree::Tree;

/// While this exists the project may hold the draft of a pack.
const GIVING: &str = "giving";
/// The index is the last, since git finds a pack by it.
const PACK_FILES: [&str; 3] = ["pack", "rev", "idx"];
const MAX_COMMITS: usize = 10_000;
/// At the end of a reference whose plain name is taken.
const MAX_MARKS: usize = 8;
const LINK: &[u8] = b"120000";
const SUBMODULE: &[u8] = b"160000";

/// Runs a command in the sandbox, with this input, and with its output going to this file.
pub type Export<'a> = &'a mut dyn FnMut(&[&str], File, File) -> Result<()>;

fn in_quarantine(stored: &Stored, name: &str) -> PathBuf {
    stored.folder.join("commits").join(name)
}

impl Review<'_> {
    fn known_ids(&self) -> BTreeSet<String> {
        let first = self.state.first_tips.iter().flat_map(Tips::values);
        first
            .chain(self.state.given_tips.values())
            .cloned()
            .collect()
    }

    /// Those that lead to commits which the project may lack.
    pub fn new_tips(&self) -> Tips {
        let (known, mut tips) = (self.known_ids(), self.tips());
        let Some(first) = &self.state.first_tips else {
            return Tips::new();
        };
        // The project may have it as the newest stash, which a newer one is about to replace.
        let lacks_its_name = |name: &String, id: &String| {
            name.starts_with(OLDER_STASH)
                && !self.state.given_tips.contains_key(name)
                && !first.values().any(|it| it == id)
        };
        tips.retain(|name, id| !known.contains(id) || lacks_its_name(name, id));
        tips
    }

    /// Those whose commits have been fetched and checked.
    pub fn fetched_tips(&self) -> Result<Tips> {
        Ok(json::read(&in_quarantine(self.stored, "tips.json"))?.unwrap_or_default())
    }

    /// The commits that lead to `tips` and not to `known`.
    fn log(
        &mut self,
        tips: impl Iterator<Item = String>,
        known: impl Iterator<Item = String>,
    ) -> Result<Vec<Commit>> {
        let git = self.quarantine().doing("open the sandbox's commits")?;
        let range = String::from_iter(
            tips.chain(known.map(|id| format!("^{id}")))
                .map(|it| it + "\n"),
        );
        let most = format!("--max-count={}", MAX_COMMITS + 1);
        let words = [
            "log",
            "--stdin",
            "--ignore-missing",
            &most,
            "-z",
            "-m",
            "--root",
            "--raw",
            "--no-abbrev",
            "--no-renames",
            "--format=%H %s",
        ];
        let printed = git
            .feed(&words, range.as_bytes())
            .doing("list the sandbox's commits")?;
        let (mut commits, mut fields) = (Vec::<Commit>::new(), printed.split(|it| *it == 0));
        let mut touched = Vec::new();
        while let Some(field) = fields.next().map(<[u8]>::trim_ascii_start) {
            if let Some(raw) = field.strip_prefix(b":") {
                let path = Path::new(OsStr::from_bytes(fields.next().unwrap_or_default()));
                touched.push((
                    commits.len().saturating_sub(1),
                    path,
                    self.objects_to(&git, path, raw)?,
                ));
            } else if let Some((id, subject)) = String::from_utf8_lossy(field).split_once(' ')
                // A merge is listed once for each parent.
                && commits.last().is_none_or(|last| last.id != id)
            {
                let subject = subject.chars().take(200).collect();
                commits.push(Commit {
                    id: id.into(),
                    subject,
                    paths: Vec::new(),
                    withheld: Vec::new(),
                });
            }
        }
        if commits.len() > MAX_COMMITS {
            return Err(io::Error::other(format!("there are over {MAX_COMMITS}")))
                .doing("list the sandbox's commits");
        }
        let ignored = self.is_ignored(&Vec::from_iter(
            touched.iter().map(|(_, path, _)| (*path, false)),
        ));
        for ((place, path, is_barred), is_ignored) in touched.into_iter().zip(ignored) {
            if let Some(commit) = commits.get_mut(place) {
                commit.paths.push(path.to_string_lossy().into());
                commit
                    .withheld
                    .extend((is_barred || is_ignored).then(|| path.to_string_lossy().into()));
            }
        }
        // A merge, as a stash is, lists a path once for each parent.
        for paths in commits
            .iter_mut()
            .flat_map(|it| [&mut it.paths, &mut it.withheld])
        {
            paths.sort();
            paths.dedup();
        }
        Ok(commits)
    }

    /// `raw` has the two modes, the two objects and the status.
    fn objects_to(&self, git: &Git, path: &Path, raw: &[u8]) -> Result<bool> {
        let (judge, words) = (self.judge()?, Vec::from_iter(raw.split(|it| *it == b' ')));
        let of_kind = match words[..] {
            [_, LINK, _, id, ..] => {
                let target = git.run(&[
                    OsStr::new("cat-file"),
                    "blob".as_ref(),
                    OsStr::from_bytes(id),
                ]);
                let target = target.doing("read a link in a commit")?;
                judge
                    .objection_to_link(path, OsStr::from_bytes(&target).as_ref(), |it| {
                        self.is_new_link(it)
                    })
                    .is_some()
            }
            [_, mode, ..] => mode == SUBMODULE,
            _ => true,
        };
        Ok(of_kind || judge.objection(path).is_some())
    }

    /// Of those that have been fetched.
    pub fn new_commits(&mut self) -> Result<Vec<Commit>> {
        let (known, mut tips) = (self.known_ids(), self.fetched_tips()?);
        tips.retain(|_, id| !known.contains(id));
        match tips.is_empty() {
            true => Ok(Vec::new()),
            false => self.log(tips.into_values(), known.into_iter()),
        }
    }

    /// The move of the user's branch to the sandbox's of the same name, or why there can be none.
    pub fn plan_move(&mut self, tips: &Tips) -> Result<Option<std::result::Result<Move, String>>> {
        let git = Git::of_project(self.project).doing("open the project's repository")?;
        let branch = git
            .line(&["symbolic-ref", "-q", "HEAD"])
            .unwrap_or_default();
        let from = git
            .line(&["rev-parse", "-q", "--verify", "HEAD"])
            .unwrap_or_default();
        let Some(to) = branch
            .strip_prefix("refs/heads/")
            .and_then(|name| tips.get(name))
        else {
            return Ok(None);
        };
        let quarantine = self.quarantine().doing("open the sandbox's commits")?;
        let leads_to = |first, second| {
            quarantine
                .run(&["merge-base", "--is-ancestor", first, second])
                .is_ok()
        };
        if leads_to(to, &from) {
            return Ok(None);
        }
        let is_at_work = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
            .iter()
            .any(|it| self.project.join(".git").join(it).exists());
        let obstacle = if from.is_empty() {
            Some("it has no commit yet".into())
        } else if !leads_to(&from, to) {
            Some("the two have diverged".into())
        } else if is_at_work {
            Some("git is in the middle of a merge".into())
        } else {
            let commits = self.log([to.clone()].into_iter(), [from.clone()].into_iter())?;
            let path = commits.into_iter().flat_map(|it| it.withheld).next();
            path.map(|path| format!("a commit touches {path}, which is withheld or ignored"))
        };
        Ok(Some(obstacle.map_or(
            Ok(Move {
                branch,
                from,
                to: to.clone(),
            }),
            Err,
        )))
    }
}

/// Does nothing if there is nothing new.
pub fn fetch(busy: &Busy, export: Export<'_>) -> Result<()> {
    let review = Review::open_part(&busy.stored, ".git")?;
    let (mut tips, new) = (review.tips(), review.new_tips());
    tips.retain(|name, id| new.contains_key(name) || review.state.given_tips.get(name) == Some(id));
    if new.is_empty() || review.fetched_tips()? == tips {
        return Ok(());
    }
    let at = |name| in_quarantine(&busy.stored, name);
    let _ = folders::remove(&at(""));
    let git = review
        .quarantine()
        .doing("make room for the sandbox's commits")?;
    // The user may have deleted a branch since, and git may have pruned it.
    let first = review.state.first_tips.iter().flat_map(Tips::values);
    let first = String::from_iter(first.map(|id| format!("{id}\n")));
    let present = git.feed(
        &["cat-file", "--batch-check=%(objectname)"],
        first.as_bytes(),
    );
    let present =
        String::from_utf8_lossy(&present.doing("list the project's commits")?).into_owned();
    let had = || {
        present
            .lines()
            .filter(|it| is_id(it))
            .map(|id| format!("^{id}\n"))
    };
    let range = String::from_iter(tips.values().map(|id| format!("{id}\n")).chain(had()));
    let files = fs::write(at("range"), range)
        .and_then(|()| Ok((File::open(at("range"))?, File::create(at("pack"))?)));
    let (input, output) = files.doing("make room for the sandbox's commits")?;
    export(
        &["git", "pack-objects", "--revs", "--stdout", "--quiet"],
        input,
        output,
    )?;
    let check = || {
        take_pack(&git, &at("pack"))?;
        // Each must be a commit, with all that it leads to.
        let commits = tips.values().map(|id| format!("{id}^{{commit}}\n"));
        git.feed(
            &["rev-list", "--objects", "--quiet", "--stdin"],
            String::from_iter(commits.chain(had())).as_bytes(),
        )
    };
    check().doing("take the sandbox's commits")?;
    json::write(&at("tips.json"), &tips, false)
}

fn take_pack(git: &Git, pack: &Path) -> io::Result<()> {
    git.feed(&["index-pack", "--strict", "--stdin"], File::open(pack)?)
        .map(drop)
}

/// With a file named `HEAD`, and the right branches beside that, a folder would be a repository to git.
fn reference_for(stored: &Stored, branch: &str) -> String {
    let parts = branch.split('/').map(|part| {
        let mark = if part.eq_ignore_ascii_case("HEAD") {
            "+"
        } else {
            ""
        };
        format!("/{mark}{part}")
    });
    format!("refs/fumehood/{}{}", stored.name, String::from_iter(parts))
}

/// The commits of `tips` by their references. Git cannot have both `fix` and `fix/typo`, and an earlier
/// reference may be all that keeps its commits, so the later one is spelt with `+`. Also returns a
/// warning for each that holds a commit which this sandbox has not `given`.
pub fn references(
    stored: &Stored,
    project: &Path,
    tips: &Tips,
    given: &Tips,
) -> io::Result<(Tips, Vec<String>)> {
    let mut references = Tips::new();
    if tips.is_empty() {
        return Ok((references, Vec::new()));
    }
    let own = format!("refs/fumehood/{}", stored.name);
    let listed = Git::of_project(project)?.line(&[
        "for-each-ref",
        "--format=%(refname) %(objectname)",
        &own,
    ])?;
    let listed = || listed.lines().filter_map(|it| it.split_once(' '));
    let mut taken = BTreeSet::from_iter(listed().map(|(name, _)| PathBuf::from(name)));
    for (branch, id) in tips {
        let is_free = |name: &String| {
            let path = Path::new(name);
            let next = taken.range::<Path, _>((Excluded(path), Unbounded)).next();
            !references.contains_key(name)
                && !next.is_some_and(|it| it.starts_with(path))
                && !path.ancestors().skip(1).any(|it| taken.contains(it))
        };
        let flat = (1..=MAX_MARKS).map(|marks| branch.replace('/', "+") + &"+".repeat(marks));
        let spellings = [branch.clone()].into_iter().chain(flat);
        let name = (spellings.map(|it| reference_for(stored, &it)).find(is_free))
            .ok_or_else(|| io::Error::other(format!("{own} has no free name for {branch}")))?;
        taken.insert(name.clone().into());
        references.insert(name, id.clone());
    }
    let replaced = listed().filter(|(name, id)| {
        references.get(*name).is_some_and(|new| new != id) && !given.values().any(|it| it == id)
    });
    let replaced = Vec::from_iter(replaced.map(|(name, id)| {
        format!(
            "{name} was an earlier sandbox's, at {id:.12}: now only its reflog keeps that commit"
        )
    }));
    Ok((references, replaced))
}

fn draft(stored: &Stored, extension: &str) -> PathBuf {
    format!(".git/objects/.fumehood-new-{}.{extension}", stored.name).into()
}

/// Git leaves its own temporary files behind when it fails, so it is given names that can be found again.
fn give_pack(stored: &Stored, project: &Path, git: &Git) -> io::Result<()> {
    let (tree, pack) = (Tree::of_project(project)?, in_quarantine(stored, "pack"));
    let Ok((packs, _)) = tree.parent(".git/objects/pack/any".as_ref()) else {
        // The objects are behind a link, which only git may follow.
        return take_pack(git, &pack);
    };
    let named = project.join(draft(stored, "pack"));
    let words = [
        OsStr::new("index-pack"),
        "--strict".as_ref(),
        "--stdin".as_ref(),
        named.as_os_str(),
    ];
    let printed = String::from_utf8_lossy(&git.feed(&words, File::open(pack)?)?).into_owned();
    let id = printed.split_whitespace().nth(1).filter(|it| is_id(it));
    let id = id.ok_or(io::ErrorKind::InvalidData)?;
    for extension in PACK_FILES {
        let path = draft(stored, extension);
        let (folder, name) = tree.parent(&path)?;
        match rustix::fs::renameat(folder, name, &packs, format!("pack-{id}.{extension}")) {
            // An older git writes none.
            Err(rustix::io::Errno::NOENT) if extension == "rev" => {}
            renamed => renamed?,
        }
    }
    Ok(())
}

pub fn has_drafts(stored: &Stored) -> bool {
    stored.folder.join(GIVING).exists()
}

pub fn remove_drafts(stored: &Stored) {
    let project = stored.record.project.as_deref();
    if let Some(tree) = project.and_then(|it| Tree::of_project(it).ok()) {
        for path in PACK_FILES.map(|it| draft(stored, it)) {
            if let Ok((folder, name)) = tree.parent(&path) {
                let _ = rustix::fs::unlinkat(folder, name, rustix::fs::AtFlags::empty());
            }
        }
    }
    let _ = fs::remove_file(stored.folder.join(GIVING));
}

/// An earlier run in the project may have left a way from one of these references to the user's branch.
fn check_references(project: &Path, git: &Git, references: &Tips) -> io::Result<()> {
    let current = git.line(&["symbolic-ref", "-q", "HEAD"]).ok();
    for reference in references.keys() {
        if current.as_ref() == Some(reference) {
            return Err(io::Error::other(format!(
                "your branch leads to {reference}"
            )));
        }
        // Git follows a link in the file system even with `--no-deref`.
        let own = Path::new(reference)
            .ancestors()
            .filter(|it| it.starts_with("refs/fumehood"));
        let mut paths = own.flat_map(|it| [".git", ".git/logs"].map(|top| Path::new(top).join(it)));
        if let Some(link) = paths.find(|it| project.join(it).is_symlink()) {
            return Err(io::Error::other(format!("{} is a link", link.display())));
        }
    }
    Ok(())
}

/// Adds the fetched commits to the project, under these [`references`].
pub fn give(stored: &Stored, project: &Path, references: &Tips) -> io::Result<()> {
    let git = Git::of_project(project)?;
    check_references(project, &git, references)?;
    File::create(stored.folder.join(GIVING))?;
    let given = give_pack(stored, project, &git);
    remove_drafts(stored);
    given?;
    let update = |(reference, id)| format!("update {reference}\0{id}\0\0");
    let updates = String::from_iter(references.iter().map(update));
    // An earlier sandbox may have had the same name, and the log keeps its commits.
    git.feed(
        &[
            "update-ref",
            "--no-deref",
            "--create-reflog",
            "--stdin",
            "-z",
        ],
        updates.as_bytes(),
    )
    .map(drop)
}
