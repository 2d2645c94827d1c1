//! Judges what a fetch would do to the user's references. A fetch is how the user learns what a remote
//! really has, so no refspec may put other commits under its name, or keep its own away.

use std::collections::HashSet;

use fumehood_plan::rules::git::config::Entry;

fn all(entries: &[Entry]) -> HashSet<(&str, &[u8])> {
    let fetches = entries.iter().filter(|it| it.is_among(&["remote.*.fetch"]));
    fetches
        .map(|it| (it.subsection.as_deref().unwrap_or_default(), &*it.written))
        .collect()
}

/// The rest of a name in `refs/remotes`, if it is not in the folder of one of the `others`. Any other folder
/// will do, since git renames a remote before it rewrites the refspec.
fn in_own_folder<'a>(destination: &'a str, remote: &str, others: &[&str]) -> Option<&'a str> {
    let name = destination.strip_prefix("refs/remotes/")?;
    let beneath = |folder: &str| name.strip_prefix(folder)?.strip_prefix('/');
    let (folder, rest) = name.split_once('/')?;
    let is_anothers = folder.contains('*') || others.iter().any(|it| beneath(it).is_some());
    beneath(remote).or((!is_anothers).then_some(rest))
}

#[derive(PartialEq)]
enum Fetches {
    Branches,
    /// Tags, notes or pull requests.
    Others,
}

/// `None` if it may store commits under a name that is not theirs, or hold some back.
fn fetches(remote: &str, refspec: &[u8], remotes: &[&str]) -> Option<Fetches> {
    let refspec = str::from_utf8(refspec)
        .ok()
        .filter(|it| !it.contains(['\\', '"']))?;
    let (source, destination) = refspec.trim_start_matches('+').split_once(':')?;
    let own = in_own_folder(destination, remote, remotes);
    match source.strip_prefix("refs/")?.split_once('/')? {
        // Without the plus, git would keep a branch that this run had moved.
        ("heads", branch) => {
            (own? == branch && refspec.starts_with('+')).then_some(Fetches::Branches)
        }
        ("tags" | "notes", _) => (destination == source).then_some(Fetches::Others),
        ("pull" | "merge-requests", _) => (["pr", "pull", "mr", "merge-requests"]
            .contains(&own?.split_once('/')?.0))
        .then_some(Fetches::Others),
        _ => None,
    }
}

/// `had_remote` says whether a remote was there when the run began.
pub fn judge(
    old: &[Entry],
    new: &[Entry],
    had_remote: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let (before, after) = (all(old), all(new));
    let addresses = new.iter().filter(|it| it.is_among(&["remote.*.url"]));
    let remotes = Vec::from_iter(addresses.filter_map(|it| it.subsection.as_deref()));
    let mut added = after.difference(&before);
    if let Some((remote, _)) = added.find(|(remote, it)| fetches(remote, it, &remotes).is_none()) {
        return Err(format!(
            "it sets remote.{remote}.fetch, and a fetch would then store commits under another's name, or leave some out"
        ));
    }
    let may_go = |(remote, refspec): &&(&str, &[u8])| {
        let every_branch = format!("+refs/heads/*:refs/remotes/{remote}/*");
        !had_remote(remote)
            || after.contains(&(remote, every_branch.as_bytes()))
            || fetches(remote, refspec, &remotes) == Some(Fetches::Others)
    };
    match before.difference(&after).find(|it| !may_go(it)) {
        Some((remote, _)) => Err(format!(
            "it narrows remote.{remote}.fetch, and a fetch would then leave branches as this run set them; `git remote set-branches --add` only widens it"
        )),
        None => Ok(()),
    }
}
