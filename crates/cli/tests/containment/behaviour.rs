//! A sandboxed command behaves like any other, and leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, as_everyone, as_ordinary, as_root, eventually};
use crate::landlock::either;

/// Starts a line that prints once when it is ready, and returns with its output still open.
fn start(lab: &Lab, line: &str) -> (Child, impl BufRead + use<>) {
    let mut child = lab
        .command("fumehood")
        .args(["run", "--write", ".", "-c", line])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

fn is_running(marker: &str) -> bool {
    let commands = std::fs::read_dir("/proc").unwrap().flatten();
    let mut commands =
        commands.filter_map(|process| std::fs::read_to_string(process.path().join("cmdline")).ok());
    commands.any(|command| command == format!("sleep\0{marker}\0"))
}

#[test]
pub fn exit_statuses_pass_through_and_a_quiet_run_says_nothing() {
    as_everyone(|lab| {
        let ran = lab.inside("", "echo out; echo err >/dev/stderr; exit 42");
        assert_eq!(
            (ran.code, ran.stdout.as_str(), ran.stderr.as_str()),
            (42, "out\n", "err\n")
        );
        assert_eq!(
            ran.receipt["outcome"],
            serde_json::json!({ "kind": "exited", "code": 42 })
        );
        assert_eq!(ran.receipt["controls"].as_object().unwrap().len(), 13);
        let ran = lab.inside("", "kill -SEGV $$");
        assert_eq!(
            (ran.code, &ran.receipt["outcome"]["signal"]),
            (139, &11.into())
        );
        assert_eq!(lab.run("-- no-such-program").code, 127);
        assert_eq!(lab.run("-- /etc/passwd").code, 126);
    });
}

#[test]
pub fn scripts_are_copied_in_with_their_arguments() {
    as_everyone(|lab| {
        lab.file(
            "my scripts/a.py",
            "import sys; print(sys.argv[1:]); open(sys.argv[0], 'w')",
        );
        assert_eq!(
            lab.run("'my scripts/a.py' --memory -- 'b c'").ok(),
            "['--memory', '--', 'b c']"
        );
        assert_ne!(lab.read("my scripts/a.py"), "");
        lab.file("saved", "\u{feff}#!/usr/bin/env python3\r\nprint(1)\r\n");
        assert_eq!(lab.run("saved").ok(), "1");
        lab.run("ls").refused_with("fumehood run -- ls");
        lab.run("-- python3 saved").failed_with("--read .");
        assert_eq!(lab.run("--read . -- python3 saved").ok(), "1");
    });
}

#[test]
pub fn pipes_stream_whole_and_in_order() {
    as_everyone(|lab| {
        let sum = lab.host("seq 300000 | cksum");
        assert_eq!(
            lab.host("seq 300000 | fumehood run -- cat /dev/stdin | cksum")
                .ok(),
            sum.ok()
        );
        assert_eq!(
            lab.host("fumehood run -c 'for n in 1 2 3; do echo $n; echo e >&2; done' 2>&1 | xargs")
                .ok(),
            "1 e 2 e 3 e"
        );
        assert_eq!(
            lab.host("fumehood run -- yes | head -1; echo ${PIPESTATUS[0]}")
                .ok(),
            "y\n141"
        );
    });
}

#[test]
pub fn input_that_the_command_does_not_read_is_left_for_the_next() {
    as_everyone(|lab| {
        lab.file("lines", "a\nb\nc\n");
        let readers = "{ fumehood run -- true; fumehood run -c 'read line; echo $line'; cat; }";
        assert_eq!(lab.host(&format!("{readers} <lines")).ok(), "a\nb\nc");
        assert_eq!(lab.host(&format!("cat lines | {readers}")).ok(), "a\nb\nc");
        assert_eq!(lab.run("-- stat -L -c %s /dev/stdin <lines").ok(), "6");
    });
}

#[test]
pub fn signals_reach_the_command() {
    as_everyone(|lab| {
        for (signal, line, code) in [
            (Signal::TERM, "trap 'exit 7' TERM; echo; sleep 30 & wait", 7),
            (Signal::HUP, "echo; exec sleep 30", 129),
            (
                Signal::INT,
                "exec python3 -c 'import os, time\ntry: print(flush=True); time.sleep(30)\nexcept KeyboardInterrupt: os._exit(8)'",
                8,
            ),
        ] {
            let (mut child, _output) = start(lab, line);
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().code(), Some(code));
        }
    });
}

#[test]
pub fn a_daemon_dies_with_the_run_however_that_ends() {
    as_everyone(|lab| {
        let marker = format!("59.{}", lab.name());
        let daemon = format!(
            "(setsid sleep {marker} &); until grep -aqs ^sleep.{marker} /proc/*/cmdline; do :; done; echo"
        );
        lab.inside("", &daemon).ok();
        assert!(!is_running(&marker));
        for signal in [Signal::TERM, Signal::KILL] {
            let (mut child, _output) = start(lab, &format!("{daemon}; sleep 30"));
            assert!(is_running(&marker));
            kill_process(Pid::from_child(&child), signal).unwrap();
            child.wait().unwrap();
            eventually("the daemon's death", || !is_running(&marker));
        }
    });
}

#[test]
pub fn no_cgroup_or_mount_stays_and_a_killed_runs_cgroup_is_swept() {
    as_root(|lab| {
        let cgroups = |child: &Child| {
            lab.host(&format!(
                "find /sys/fs/cgroup -name 'fumehood-{}-*'",
                child.id()
            ))
            .stdout
        };
        for signal in [Signal::TERM, Signal::KILL] {
            let (mut child, _output) = start(lab, "echo; exec sleep 30");
            if cgroups(&child).is_empty() {
                crate::lab::cannot_run("root can make no cgroup here");
            }
            assert!(
                !std::fs::read_to_string("/proc/self/mountinfo")
                    .unwrap()
                    .contains(lab.home.to_str().unwrap())
            );
            kill_process(Pid::from_child(&child), signal).unwrap();
            child.wait().unwrap();
            eventually("the cgroups' removal", || {
                assert!(signal == Signal::KILL || cgroups(&child).is_empty());
                lab.run("-- true").ok();
                cgroups(&child).is_empty()
            });
        }
    });
}

#[test]
pub fn doctor_runs_a_sandbox_and_names_what_is_missing() {
    as_everyone(|lab| {
        let report: serde_json::Value =
            serde_json::from_str(lab.host("fumehood doctor --json").ok()).unwrap();
        assert_eq!(
            (&report["ready"], &report["controls"]["syscalls"]["state"]),
            (&true.into(), &"enforced".into())
        );
        let ran = lab.host(&format!(
            "probe fail {} any 38 fumehood doctor",
            libc::SYS_seccomp
        ));
        assert!(
            ran.code == 1
                && ran
                    .stdout
                    .contains(either("syscalls     MISSING", "Not ready: the filesystem")),
            "{ran:#?}"
        );
    });
}

#[test]
fn a_policy_file_is_used_only_when_named_and_only_when_sound() {
    as_ordinary(|lab| {
        lab.file("project/data/a", "granted");
        lab.file(
            "project/p.toml",
            "version = 1\nextends = 'strict'\n[files]\nread = ['data']\n",
        );
        lab.file("strict", "version = 1\n[files]\nread = ['project']\n");
        let cat = "-- cat ~/project/data/a";
        assert_eq!(
            lab.run(&format!("--policy project/p.toml {cat}")).ok(),
            "granted"
        );
        lab.run(&format!("--policy strict {cat}"))
            .failed_with("No such file");
        assert!(
            lab.host("fumehood policy show project/p.toml --tasks 7 | tee shown.toml")
                .ok()
                .contains("tasks = 7")
        );
        assert_eq!(
            lab.host("fumehood policy check shown.toml").ok(),
            "shown.toml: ok"
        );

        lab.file(
            "project/bad.toml",
            "version = 1\n[files]\nread = ['dtaa']\n",
        );
        let message = format!(
            "bad.toml:3:9: {0}/project/dtaa does not exist: did you mean {0}/project/data?",
            lab.home.display()
        );
        lab.run("--policy project/bad.toml -- echo ran")
            .refused_with(&message);
        lab.host("fumehood policy check project/bad.toml")
            .failed_with(&message);
        for (options, text) in [
            ("--memory lots", "not a size"),
            ("--policy stirct", "\"strict\"?"),
            ("--read /", "its own"),
            ("--read ''", "--read"),
            ("--receipt /no/r", "cannot write"),
        ] {
            lab.run(&format!("{options} -- echo ran"))
                .refused_with(text);
        }
    });
}
