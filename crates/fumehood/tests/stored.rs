//! Sandboxes that outlast their caller.

#![cfg(test)]

use std::path::Path;
use std::{env, fs};

use fumehood::{ChangeKind, Exec, Outcome, Policy, Stdio, StoreError, StoredSandbox};

const NAME: &str = "a_sandbox_is_made_forked_reviewed_and_removed";

/// The store's place comes from the environment, so the test runs again with one of its own.
#[test]
fn a_sandbox_is_made_forked_reviewed_and_removed() {
    let Some(top) = env::var_os("TEST_FOLDER") else {
        let top = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut again = std::process::Command::new(env::current_exe().unwrap());
        again.args(["--exact", NAME]).env("TEST_FOLDER", top.path());
        let ran = again
            .env("XDG_STATE_HOME", top.path().join("state"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains("1 passed"), "{said}");
    };
    let played = std::panic::catch_unwind(|| play(&Path::new(&top).join("project")));
    let left = StoredSandbox::names().unwrap();
    left.iter()
        .for_each(|name| StoredSandbox::open(name).unwrap().discard().unwrap());
    assert!(played.is_ok() && left.is_empty());
}

fn shell(line: &str) -> Exec {
    Exec::new("sh").args(["-c", line]).clone()
}

fn play(project: &Path) {
    fs::create_dir(project).unwrap();
    fs::write(project.join("a"), "first\n").unwrap();
    let read = || fs::read_to_string(project.join("a")).unwrap();
    drop(StoredSandbox::create_for_review("one", &Policy::agent().workspace(project)).unwrap());
    let one = StoredSandbox::open("one").unwrap();
    assert!(one.is_running() && one.project() == Some(project));
    assert!(
        one.status(&shell("echo second >a"))
            .unwrap()
            .outcome
            .success()
    );
    let waiting = one.spawn(shell("cat").stdin(Stdio::Piped)).unwrap();
    waiting.kill().unwrap();
    assert_eq!(
        waiting.wait().unwrap().outcome,
        Outcome::Signaled { signal: 9 }
    );

    one.stop().unwrap();
    let two = one.fork("two").unwrap();
    assert_eq!(
        two.output(&shell("cat a; echo other >a")).unwrap().stdout,
        b"second\n"
    );
    let changes = one.diff(&[]).unwrap().changes;
    assert_eq!(
        (changes.len(), changes[0].kind, &*changes[0].patch),
        (1, ChangeKind::Modified, "@@ -1 +1 @@\n-first\n+second\n")
    );
    assert_eq!(
        (one.apply(&[]).unwrap().paths, read()),
        (vec!["a".into()], "second\n".into())
    );
    assert!(
        matches!(two.apply(&[]), Err(StoreError::Conflicts(paths)) if paths == [Path::new("a")])
    );
    assert_eq!(
        (one.undo().unwrap().restored.len(), read()),
        (1, "first\n".into())
    );
    assert_eq!(
        (
            two.apply_by_force(&["a".as_ref()]).unwrap().unseen.len(),
            read()
        ),
        (1, "other\n".into())
    );

    assert!(matches!(one.remove(), Err(StoreError::Refused(_))));
    one.discard().and(two.remove()).unwrap();
    assert!(matches!(
        StoredSandbox::open("one"),
        Err(StoreError::Missing(_))
    ));
}
