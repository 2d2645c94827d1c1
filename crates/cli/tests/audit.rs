//! `fumehood audit`: arguments, output streams and exit statuses.

#![cfg(test)]

#[path = "audit/engine.rs"]
mod engine;

use std::fs;
use std::path::Path;
use std::process::Command;

const MEDIUM: &str = "services:\n  app:\n    image: debian:99\n    ipc: host\n";
const HIGH: &str = "services:\n  db:\n    image: redis:8\n    ports: [\"6379:6379\"]\n";

fn project(compose: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("compose.yaml"), compose).unwrap();
    folder
}

/// The exit status, standard output and standard error.
fn audit(folder: impl AsRef<Path>, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fumehood"));
    let output = command
        .arg("audit")
        .args(arguments)
        .current_dir(&folder)
        .env("MODE", "host")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

#[test]
fn the_status_follows_fail_on() {
    assert_eq!(audit(project(HIGH), &[]).0, 1);
    assert_eq!(audit(project(HIGH), &["--fail-on", "critical"]).0, 0);
    assert_eq!(audit(project(MEDIUM), &[]).0, 0);
    assert_eq!(
        audit(project(MEDIUM), &["compose.yaml", "--fail-on", "medium"]).0,
        1
    );
    assert_eq!(audit(project(MEDIUM), &["--production"]).0, 1);
}

#[test]
fn what_cannot_be_audited_exits_with_two() {
    let (status, report, _) = audit(project("services:\n  a: [\n"), &[]);
    assert_eq!(status, 2);
    assert!(report.contains("error: compose.yaml:"), "{report}");

    let (status, report, message) = audit(tempfile::tempdir().unwrap(), &["--format", "json"]);
    assert_eq!((status, report.as_str()), (2, ""));
    assert!(message.contains("nothing to audit"));
    assert_eq!(audit(project(HIGH), &["missing"]).0, 2);
}

#[test]
fn each_format_goes_to_standard_output_without_colour() {
    for (format, start) in [
        (
            "text",
            "Code in `db` (`compose.yaml:2`) can:\n  become root",
        ),
        ("json", "{\n  \"version\": 1"),
        ("markdown", "# Container audit"),
        ("sarif", "{\n  \"$schema\""),
        ("html", "<!doctype html>"),
    ] {
        let (_, report, message) = audit(project(HIGH), &["--format", format]);
        assert!(
            report.starts_with(start) && message.is_empty() && !report.contains('\u{1b}'),
            "{report}"
        );
    }
}

#[test]
fn diff_previews_and_fix_applies() {
    let folder = project(HIGH);
    let (status, diff, _) = audit(&folder, &["--fix", "--diff"]);
    assert_eq!(status, 1);
    assert!(
        diff.ends_with("+    ports: [\"127.0.0.1:6379:6379\"]\n"),
        "{diff}"
    );
    let (status, _, message) = audit(&folder, &["--fix"]);
    assert_eq!(
        (status, message.as_str()),
        (0, "fumehood: fixed compose.yaml\n")
    );
    assert_eq!(
        audit(&folder, &["--diff"]),
        (0, String::new(), String::new())
    );
}

#[test]
fn explain_prints_a_page_or_lists_the_rules() {
    let (status, page, _) = audit(project(HIGH), &["--explain", "host-network"]);
    assert_eq!(status, 0);
    assert!(page.starts_with("host-network (step 7, Network)"));
    let (status, _, message) = audit(project(HIGH), &["--explain", "nonsense"]);
    assert_eq!(status, 2);
    assert!(message.contains("host-network"));
}

#[test]
fn the_auditors_own_environment_is_not_read() {
    let compose = "services:\n  app:\n    image: debian:99\n    network_mode: ${MODE:-none}\n";
    assert_eq!(audit(project(compose), &[]).0, 0);
    assert_eq!(audit(project(&compose.replace("none", "host")), &[]).0, 1);
}

#[test]
fn a_baseline_passes_what_it_has_and_fails_the_rest() {
    let folder = project(HIGH);
    let known = audit(&folder, &["--format", "json"]).1;
    fs::write(folder.path().join("known.json"), known).unwrap();
    let check = |compose: String| {
        fs::write(folder.path().join("compose.yaml"), compose).unwrap();
        audit(&folder, &["--baseline", "known.json"])
    };
    let (status, report, _) = check(format!("# moved\n{HIGH}"));
    assert!(
        status == 0 && !report.contains("public-database"),
        "{report}"
    );
    let (status, report, _) = check(format!("{HIGH}    privileged: true\n"));
    assert!(
        status == 1 && report.contains("baseline: 1 new"),
        "{report}"
    );
    assert_eq!(audit(&folder, &["--baseline", "compose.yaml"]).0, 2);
}

#[test]
fn an_imported_dev_container_is_a_valid_policy() {
    let folder = tempfile::tempdir().unwrap();
    let config = r#"{ "image": "debian:13", // with comments
      "runArgs": ["--cap-add=NET_ADMIN", "-m", "1g", "-v", "${localEnv:HOME}/.aws:/a", "-v", "./docs:/d:ro"],
      "workspaceMount": "source=${localWorkspaceFolder},target=/w,type=bind,readonly",
      "containerEnv": { "MODE": "test" },
      "postStartCommand": "iptables -P OUTPUT DROP; iptables -A OUTPUT -d a.example.org -j ACCEPT" }"#;
    fs::write(folder.path().join(".devcontainer.json"), config).unwrap();
    let line = "$0 policy import .devcontainer.json > policy.toml && $0 policy show policy.toml";
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", line, env!("CARGO_BIN_EXE_fumehood")])
        .current_dir(&folder)
        .output()
        .unwrap();
    let policy = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(
        ["a.example.org", "MODE", "docs"]
            .iter()
            .all(|part| policy.contains(part)),
        "{policy}"
    );
    assert!(!policy.contains("/.aws\""), "{policy}");
}
