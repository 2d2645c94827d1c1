use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::project::{DEVCONTAINER, Project};

const COMPOSE: &str = "\u{FEFF}# Café\r\nservices:\r\n  db:\r\n    image: redis:8   # cache\r\n    ports:\r\n      - 6379:6379  # for tools\r\n      - '0.0.0.0:6380:6379'\r\n      - 6381\r\n";

#[test]
fn a_fix_changes_only_its_own_bytes_and_only_once() {
    let project = Project::new(&[("compose.yaml", COMPOSE)]);
    let path = project.root.join("compose.yaml");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    assert_eq!(project.audit().fix().unwrap(), ["compose.yaml"]);
    let expected = COMPOSE
        .replace("- 6379", "- 127.0.0.1:6379")
        .replace("0.0.0.0", "127.0.0.1")
        .replace("6381", "127.0.0.1::6381");
    assert_eq!(project.read("compose.yaml"), expected);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert!(project.json().of("public-database").is_empty());
    assert!(project.audit().fix().unwrap().is_empty());
    assert_eq!(fs::read_dir(&project.root).unwrap().count(), 1);
}

#[test]
fn a_diff_previews_without_writing_or_showing_secrets() {
    let config =
        r#"{ "image": "debian:13", "runArgs": ["-p80:80", "-e", "DB_PASSWORD=hunter2"], } // note"#;
    let project = Project::new(&[(DEVCONTAINER, config)]);
    let diff = project.audit().diff().unwrap();
    assert!(diff.ends_with("+{ \"image\": \"debian:13\", \"runArgs\": [\"-p127.0.0.1:80:80\", \"-e\", \"DB_PASSWORD=[hidden]\"], } // note\n"), "{diff}");
    assert!(!diff.contains("hunter2"));
    assert_eq!(project.read(DEVCONTAINER), config);
}

#[test]
fn an_env_file_is_added_to_gitignore() {
    for (before, after) in [
        (None, "/a\\ b/.env\n"),
        (
            Some("# Build\r\n/out"),
            "# Build\r\n/out\r\n/a\\ b/.env\r\n",
        ),
    ] {
        let project = Project::new(&[
            ("Dockerfile", "FROM debian:13\n"),
            ("a b/.env", "DB_PASSWORD=hunter2\n"),
        ]);
        before
            .into_iter()
            .for_each(|text| project.write(".gitignore", text));
        project.audit().fix().unwrap();
        assert_eq!(project.read(".gitignore"), after);
        assert!(project.audit().fix().unwrap().is_empty());
    }
}

#[test]
fn what_may_be_meant_is_left_alone() {
    let compose = "services:\n  web:\n    image: nginx:1\n    ports: [\"80:80\"]\n  db:\n    image: redis:8\n    ports:\n      - \"${PORT:-1}:6379\"\n      - 2:6379 # fumehood: ignore[public-database] on a closed network\n";
    let project = Project::new(&[("compose.yaml", compose)]);
    assert_eq!(project.json().list("findings").len(), 2);
    assert!(project.audit().fix().unwrap().is_empty());
}

#[test]
fn a_file_that_changed_or_is_not_utf8_is_kept() {
    let project = Project::new(&[("compose.yaml", COMPOSE)]);
    let audit = project.audit();
    project.write("compose.yaml", "# edited meanwhile\n");
    assert!(
        audit
            .fix()
            .unwrap_err()
            .to_string()
            .contains("changed during the audit")
    );
    assert_eq!(project.read("compose.yaml"), "# edited meanwhile\n");

    let latin1 = [COMPOSE.as_bytes(), b"# caf\xe9\n"].concat();
    project.write("compose.yaml", &latin1);
    assert!(project.audit().fix().is_err());
    assert_eq!(fs::read(project.root.join("compose.yaml")).unwrap(), latin1);
}

#[test]
fn a_fix_writes_through_a_link_only_inside_the_project() {
    for (target, fixed) in [
        ("ignores", true),
        ("../ignores", false),
        ("../missing", false),
    ] {
        let project = Project::new(&[
            ("Dockerfile", "FROM debian:13\n"),
            (".env", "DB_PASSWORD=hunter2\n"),
            ("ignores", ""),
            ("../ignores", ""),
        ]);
        symlink(target, project.root.join(".gitignore")).unwrap();
        assert_eq!(project.audit().fix().is_ok(), fixed);
        assert_eq!(project.read("ignores"), if fixed { "/.env\n" } else { "" });
        assert_eq!(project.read("../ignores"), "");
        assert!(
            project.root.join(".gitignore").is_symlink()
                && !project.root.join("../missing").exists()
        );
    }
}

#[test]
fn ignoring_a_file_that_git_already_tracks_does_not_clear_it() {
    let project = Project::new(&[
        ("Dockerfile", "FROM debian:13\n"),
        (".env", "DB_PASSWORD=hunter2\n"),
        ("a/.env", "DB_PASSWORD=hunter2\n"),
    ]);
    for arguments in [["init", "-q"], ["add", "a"]] {
        assert!(
            std::process::Command::new("git")
                .args(arguments)
                .current_dir(&project.root)
                .status()
                .unwrap()
                .success()
        );
    }
    project.audit().fix().unwrap();
    assert_eq!(project.json().of("env-file-not-ignored"), ["low a/.env:1"]);
    assert!(project.audit().fix().unwrap().is_empty());
}
