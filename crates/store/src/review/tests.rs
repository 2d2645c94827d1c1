//! `apply` and `undo`, failed at each of their steps. The sandbox's part is played on a plain copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use fumehood_policy::{Backend, Policy};

use super::journal::undo_with;
use super::version::Version;
use super::{fetch, needs_recovery, pending, prepare, recover};
use crate::tree::Tree;
use crate::{Busy, Layout, Store};

const PROJECT: &str = "git init -q -b main; mkdir -p gone/deep becomes_file kept
    for name in edited removed becomes_folder becomes_link gone/deep/a becomes_file/a kept/mode; do echo $name >$name; done
    git add .; git commit -qm first";
const WORK: &str = "echo more >>edited; rm -r removed gone becomes_file becomes_folder becomes_link; chmod +x kept/mode
    mkdir -p becomes_folder/new empty; echo a >becomes_folder/new/a; echo a >becomes_file; ln -s edited becomes_link
    git add .; git commit -qm second";

fn shell(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-ec", line])
        .current_dir(folder)
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    for (name, value) in [("NAME", "a"), ("EMAIL", "a@example.com")] {
        command.envs(["AUTHOR", "COMMITTER"].map(|role| (format!("GIT_{role}_{name}"), value)));
    }
    command
}

/// The files, the last commit's subject, and what git takes for changed.
fn picture(project: &Path) -> (BTreeMap<PathBuf, Version>, String) {
    let (tree, mut files, mut pending) = (
        Tree::of_project(project).unwrap(),
        BTreeMap::new(),
        vec![PathBuf::new()],
    );
    while let Some(folder) = pending.pop() {
        for (name, stat) in tree
            .list(&folder)
            .unwrap()
            .into_iter()
            .filter(|(name, _)| name != ".git")
        {
            let version = Version::of(&tree, &folder.join(&name), &stat).unwrap();
            pending.extend(version.is_folder().then(|| folder.join(&name)));
            files.insert(folder.join(name), version);
        }
    }
    let said = shell(project, "git log -1 --format=%s; git status --porcelain")
        .output()
        .unwrap();
    (files, String::from_utf8(said.stdout).unwrap())
}

fn worked_on(top: &Path) -> (Busy, PathBuf) {
    let (project, root) = (top.join("project"), top.join("store"));
    for folder in [project.clone(), root.join("layers"), root.join("sandboxes")] {
        fs::create_dir_all(folder).unwrap();
    }
    assert!(shell(&project, PROJECT).status().unwrap().success());
    let policy = Policy {
        workspace: Some(project.clone()),
        ..Policy::agent()
    };
    let mut busy = Store { root }.begin(Some("a"), &policy, true).unwrap();
    busy.lay_out(Backend::Landlock, Layout::Plain, &mut |_, _| {})
        .unwrap();
    let copy = busy.stored.plain_copy().unwrap();
    assert!(shell(&copy, WORK).status().unwrap().success());
    let mut export = |words: &[&str], input, output| {
        assert!(
            shell(&copy, &words.join(" "))
                .stdin::<fs::File>(input)
                .stdout::<fs::File>(output)
                .status()?
                .success()
        );
        Ok(())
    };
    fetch(&busy, &mut export).unwrap();
    (busy, project)
}

/// A kill fails every step from there on. A full disk may fail only one.
fn failing(step: usize, is_killed: bool) -> impl FnMut() -> io::Result<()> {
    let mut taken = 0;
    move || {
        taken += 1;
        let fails = taken == step || (is_killed && taken > step);
        if fails {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }
}

#[test]
fn an_apply_or_an_undo_that_fails_at_any_step_leaves_the_first_tree() {
    let top = tempfile::tempdir().unwrap();
    let (busy, project) = worked_on(&top.path().canonicalize().unwrap());
    let (first, second) = (
        picture(&project),
        picture(&busy.stored.plain_copy().unwrap()),
    );
    let apply =
        |pause: &mut dyn FnMut() -> _| prepare(&busy, &[], false).unwrap().execute_with(pause);
    let mut steps = 1..;
    for step in steps.by_ref() {
        if apply(&mut failing(step, true)).is_ok() {
            break;
        }
        assert_eq!(recover(&busy).unwrap().is_some(), step > 1);
        assert_eq!(picture(&project), first, "killed at {step}");
        assert!(apply(&mut failing(step, false)).is_err() && !needs_recovery(&busy.stored));
        assert_eq!(picture(&project), first, "failed at {step}");
    }
    assert!(steps.next() > Some(20));
    for step in 1.. {
        assert_eq!(
            (picture(&project), pending(&busy.stored).unwrap()),
            (second.clone(), 0)
        );
        let has_failed = undo_with(&busy, &mut failing(step, true)).is_err();
        assert_eq!(recover(&busy).unwrap().is_some(), has_failed);
        assert_eq!(picture(&project), first, "undo killed at {step}");
        if !has_failed {
            return assert!(step > 15);
        }
        apply(&mut || Ok(())).unwrap();
    }
}

#[test]
fn the_hosts_git_has_limits() {
    let top = tempfile::tempdir().unwrap();
    let git = super::git::Git::beside(
        &top.path().canonicalize().unwrap(),
        top.path().join("bare"),
        false,
    )
    .unwrap();
    let limits = git
        .line(&["-c", "alias.limits=!cat; cat /proc/$PPID/limits", "limits"])
        .unwrap();
    assert!(
        limits.contains(" 2147483648 ") && limits.contains(" 300 "),
        "{limits}"
    );
}

#[test]
fn records_without_the_later_fields_still_open() {
    let entry =
        r#"{"path":"a","old":null,"old_time":[1,2],"new":null,"old_base":[],"new_base":null}"#;
    let journal = format!(r#"{{"entries":[{entry}],"branch":null}}"#);
    serde_json::from_str::<super::journal::Journal>(&journal).unwrap();
    serde_json::from_str::<super::restored::Restored>(r#"[["/a",[[3,4],[1,2]]]]"#).unwrap();
    let state = r#"{"bases":[],"seen":[],"ignores":[],"has_sha256":false,"given_tips":{}}"#;
    serde_json::from_str::<super::state::State>(state).unwrap();
}
