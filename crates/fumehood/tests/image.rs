//! A root that comes from an image.

#![cfg(test)]

use std::path::Path;
use std::{env, fs};

use fumehood::{Command, Exec, Outcome, Policy, Sandbox};

/// The cache's place comes from the environment, so the test runs again with one of its own.
#[test]
fn a_command_and_a_sandbox_pull_their_image() {
    let Some(top) = env::var_os("TEST_FOLDER") else {
        let top = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut again = std::process::Command::new(env::current_exe().unwrap());
        again.envs(["XDG_CACHE_HOME", "XDG_STATE_HOME"].map(|it| (it, top.path().join(it))));
        let ran = again.env("TEST_FOLDER", top.path()).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains("1 passed"), "{said}");
    };
    let tree = Path::new(&top).join("tree");
    let policy = Policy::clean().rootfs(tree.to_str().unwrap()).as_root();
    let run = || {
        Command::new("/busybox")
            .args(["id", "-u"])
            .policy(policy.clone())
            .output()
            .unwrap()
    };
    assert!(matches!(run().receipt.outcome, Outcome::Refused { .. }));

    fs::create_dir(&tree).unwrap();
    fs::copy("/bin/busybox", tree.join("busybox")).unwrap();
    let output = run();
    assert_eq!(output.stdout, b"0\n");

    fs::write(tree.join("a"), "image").unwrap();
    let sandbox = Sandbox::create(&policy).unwrap();
    sandbox
        .status(Exec::new("/busybox").args(["mv", "/a", "/b"]))
        .unwrap();
    let moved = sandbox
        .output(Exec::new("/busybox").args(["cat", "/b"]))
        .unwrap();
    assert_eq!(moved.stdout, b"image");
    assert_ne!(
        moved.receipt.image.unwrap().digest,
        output.receipt.image.unwrap().digest
    );
}
