//! The flags, the exit statuses, and the files that the commands read and write.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::stored;

const POLICY: &str = "--policy strict --backend auto --backend namespaces --backend landlock \
    --backend docker --image i --runtime r --seccomp f --read p --write p --workspace p --hide g \
    --protect g --keep-cache --scan --env A=b --waive identity,network --allow-host example.com \
    --network none --network open --host-port 1,2 --publish 1,2 --memory 75% --tasks 9 --cpus 0.5 \
    --cpu-time 500ms --timeout 5 --disk 256MiB --file-size 1MB --output none";
const JOBS: &str = "--jobs 1 --languages f --preload a,b --cold";
const QUEUE: &str = "--queue u --queue-creds f --queue-ca f --queue-cert f --queue-key f";
const SERVE: &str =
    "--listen 127.0.0.1:1 --token-file f --no-token --server-name n --backlog 1 --exit-with-stdin";
const AUDIT: &str = "--format text --format json --format markdown --format sarif --format html \
    --fail-on info --fail-on low --fail-on medium --fail-on high --fail-on critical --production \
    --pedantic --no-ignores --exclude g --online --osv-url u --fix --diff --explain r";

/// Runs a shell line in a copy of the project. Returns its status and its output.
fn shell(line: &str) -> (i32, String) {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let bin = Path::new(env!("CARGO_BIN_EXE_fumehood")).parent().unwrap();
    let line = format!(r#"cp -r "$0" project && cd project || exit; {line}"#);
    let output = Command::new("timeout")
        .args(["-s", "KILL", "240", "sh", "-c", &line])
        .arg(stored::path("project"))
        .current_dir(&folder)
        .env_clear()
        .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
        .env("HOME", folder.path())
        .env("STORED", stored::path("stored"))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    eprintln!("{line}\n{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8_lossy(&output.stdout);
    (output.status.code().unwrap(), printed.into())
}

#[test]
fn every_flag_is_still_taken() {
    for (command, flags) in [
        (
            "run",
            vec!["-c l --receipt f --report f --explain --log f", POLICY],
        ),
        ("policy show", vec![POLICY]),
        ("policy learn", vec!["-c l", POLICY]),
        ("serve", vec![SERVE, QUEUE, JOBS, POLICY]),
        ("worker", vec![QUEUE, JOBS, POLICY]),
        ("mcp", vec![JOBS, POLICY]),
        ("audit", vec![AUDIT]),
        ("scan", vec!["--json"]),
        ("doctor", vec!["--json"]),
    ] {
        // Words are read in order, so a mistake is found before the request for help.
        let status = |flag: &str| {
            let words = format!("{command} {flag} --help");
            let mut fumehood = Command::new(env!("CARGO_BIN_EXE_fumehood"));
            fumehood.args(words.split(' ')).output().unwrap().status
        };
        for flag in flags.join(" ").replace(" --", "\n--").lines() {
            assert!(status(flag).success(), "{command} {flag}");
        }
        assert!(!status("--no-such-flag").success(), "{command}");
    }
    for name in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert_eq!(shell(&format!("fumehood completions {name}")).0, 0);
    }
}

#[test]
fn every_command_keeps_its_status_and_its_output() {
    for (expected, name, line) in stored::rows(include_str!("commands.txt")) {
        let (status, printed) = shell(line);
        assert_eq!(status, expected, "{line}");
        if let Some(name) = name {
            stored::assert_kept(name, &printed);
        }
    }
}

#[test]
fn stored_policies_open_with_every_setting() {
    let names = stored::rows(include_str!("commands.txt")).filter_map(|(_, name, _)| name);
    let policies = Vec::from_iter(names.filter(|name| name.ends_with(".toml")));
    assert_eq!(policies.len(), 8);
    for name in policies {
        let (status, shown) = shell(&format!(r#"fumehood policy show "$STORED/{name}""#));
        assert_eq!(status, 0, "{name}");
        stored::assert_kept(name, &shown);
    }
}

#[test]
fn a_stored_log_is_added_to() {
    let line = r#"cat "$STORED/denied.log.jsonl" >l && fumehood run --log l -- true && cat l"#;
    let (status, log) = shell(line);
    let added = log.strip_prefix(&stored::read("denied.log.jsonl"));
    assert_eq!((status, added.unwrap().lines().count()), (0, 2));
}
