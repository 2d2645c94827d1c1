//! A sandbox that lasts, on each native backend.

#![cfg(test)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use fumehood::{
    Backend, Control, CreateError, Exec, Outcome, Policy, Process, Sandbox, State, Stdio,
};

const KILLED: Outcome = Outcome::Signaled { signal: 9 };
/// Two bounded daemons: one in a session of its own whose parent has gone, and one that stays a child.
const DAEMONS: &str = "(setsid sleep 100 & echo $! >>$0); sleep 100 & echo $! >>$0; echo started";

fn on_each_backend(policy: Policy, test: impl Fn(&Sandbox)) {
    for backend in [Backend::Namespaces, Backend::Landlock] {
        test(&Sandbox::create(&policy.clone().backend(backend)).unwrap());
    }
}

fn shell(line: &str) -> Exec {
    Exec::new("sh").args(["-c", line]).clone()
}

fn printed(sandbox: &Sandbox, exec: &Exec) -> String {
    let output = sandbox.output(exec).unwrap();
    assert!(output.receipt.outcome.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Returns once it has printed a line.
fn started(sandbox: &Sandbox, exec: &mut Exec) -> Process {
    let mut process = sandbox
        .spawn(exec.stdin(Stdio::Piped).stdout(Stdio::Piped))
        .unwrap();
    BufReader::new(process.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    process
}

fn with_daemons(list: &str, then: &str) -> Exec {
    shell(&format!("{DAEMONS}; {then}")).arg(list).clone()
}

fn living(sandbox: &Sandbox, list: &str) -> String {
    let count = "for pid in $(cat $0); do kill -0 $pid 2>/dev/null && echo; done | wc -l";
    printed(sandbox, shell(count).arg(list))
}

#[test]
fn commands_share_files_and_have_their_own_folder_environment_status_and_receipt() {
    on_each_backend(
        Policy::clean().env("KEPT", "1").env("GONE", "1"),
        |sandbox| {
            printed(
                sandbox,
                &shell(
                    "mkdir sub; printf '#!/bin/sh\\necho found' >sub/tool; chmod +x sub/tool; umask 77; >x",
                ),
            );
            let line = "echo ${PWD##*/} $KEPT $GONE $NEW $(ls)";
            assert_eq!(
                printed(
                    sandbox,
                    shell(line)
                        .current_dir("sub")
                        .env("NEW", "é")
                        .env_remove("GONE")
                ),
                "sub 1 é tool"
            );
            assert_eq!(printed(sandbox, &shell(line)), "work 1 1 sub x");
            assert_ne!(printed(sandbox, &shell("umask")), "0077");
            assert_eq!(
                printed(
                    sandbox,
                    Exec::new("tool").current_dir("sub").env("PATH", ".")
                ),
                "found"
            );
            assert_eq!(
                printed(sandbox, shell("echo $#").args(vec!["word"; 50_000])),
                "49999"
            );

            let output = sandbox
                .output(&shell("echo a; echo b >&2; exit 3"))
                .unwrap();
            assert_eq!(
                (&*output.stdout, &*output.stderr),
                (&b"a\n"[..], &b"b\n"[..])
            );
            assert_eq!(output.receipt.outcome, Outcome::Exited { code: 3 });
            assert_eq!(output.receipt.controls.len(), Control::ALL.len());
            assert_eq!(
                output.receipt.controls[&Control::Network].state,
                State::Enforced
            );

            let missing = sandbox.status(&Exec::new("no-such-program")).unwrap();
            assert_eq!(
                (missing.outcome, &*missing.denials[0].operation),
                (Outcome::Exited { code: 127 }, "execute")
            );
            for exec in [
                Exec::new("true").current_dir("absent"),
                Exec::new("true").arg("\0"),
                Exec::new("true").env("A=B", ""),
            ] {
                assert!(matches!(
                    sandbox.status(exec).unwrap().outcome,
                    Outcome::Refused { .. }
                ));
            }
            assert_eq!(
                printed(sandbox, &shell("exec ls /proc/self/fd")),
                "0\n1\n2\n3"
            );
        },
    );
}

#[test]
fn commands_run_at_once_from_many_threads() {
    on_each_backend(Policy::clean(), |sandbox| {
        let mut waiting = started(sandbox, &mut shell("echo; read word; echo $word"));
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || {
                    for turn in 0..10 {
                        let word = format!("{thread}-{turn}");
                        assert_eq!(printed(sandbox, Exec::new("echo").arg(&word)), word);
                    }
                });
            }
        });
        writeln!(waiting.stdin.as_mut().unwrap(), "last").unwrap();
        assert_eq!(waiting.wait_with_output().unwrap().stdout, b"last\n");
    });
}

#[test]
fn a_kill_a_deadline_or_a_flood_ends_that_commands_descendants_and_no_others() {
    on_each_backend(Policy::clean().output(1 << 20), |sandbox| {
        let other = started(sandbox, &mut with_daemons("other", "cat"));
        let killed = started(sandbox, &mut with_daemons("killed", "cat"));
        assert_eq!(living(sandbox, "killed"), "2");
        killed.kill().unwrap();
        assert_eq!(killed.wait_with_output().unwrap().receipt.outcome, KILLED);

        let late = sandbox
            .output(with_daemons("late", "sleep 100").timeout(Duration::from_secs(2)))
            .unwrap();
        assert_eq!(
            (late.receipt.outcome, &*late.stdout),
            (
                Outcome::Limit {
                    limit: Control::Time
                },
                &b"started\n"[..]
            )
        );
        let flood = sandbox
            .output(&with_daemons(
                "flood",
                "head -c 2000000 /dev/zero; sleep 100",
            ))
            .unwrap();
        assert_eq!(
            (flood.receipt.outcome, flood.stdout.len()),
            (
                Outcome::Limit {
                    limit: Control::Output
                },
                1 << 20
            )
        );

        let counts = ["killed", "late", "flood", "other"].map(|list| living(sandbox, list));
        assert_eq!(counts, ["0", "0", "0", "2"]);
        assert!(other.wait().unwrap().outcome.success());
    });
}

#[test]
fn a_command_cannot_outlive_its_deadline_by_signalling_what_follows_it() {
    on_each_backend(Policy::clean(), |sandbox| {
        for signal in ["KILL", "STOP"] {
            let mut exec = with_daemons(signal, &format!("kill -{signal} $PPID; sleep 100"));
            let receipt = sandbox
                .output(exec.timeout(Duration::from_secs(2)))
                .unwrap()
                .receipt;
            assert!(
                [
                    KILLED,
                    Outcome::Limit {
                        limit: Control::Time
                    }
                ]
                .contains(&receipt.outcome),
                "{receipt:?}"
            );
            assert_eq!(living(sandbox, signal), "0");
        }
    });
}

#[test]
fn descendants_outlive_a_normal_exit_and_end_with_the_sandbox() {
    for backend in [Backend::Namespaces, Backend::Landlock] {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let sandbox =
            Sandbox::create(&Policy::clean().backend(backend).workspace(folder.path())).unwrap();
        // It holds a lock while it lives, and prints after its command has ended.
        let daemon = "exec 9>lock; flock 9; mkfifo go; (read _ <go; echo late; echo >done; sleep 100) & echo early";
        assert_eq!(printed(&sandbox, &shell(daemon)), "early");
        printed(
            &sandbox,
            shell("echo >go; until test -e done; do sleep 0.01; done")
                .timeout(Duration::from_secs(60)),
        );
        let lock = std::fs::File::open(folder.path().join("lock")).unwrap();
        assert!(lock.try_lock().is_err());
        let running = started(&sandbox, &mut shell("echo; sleep 100"));
        drop(sandbox);
        lock.try_lock().unwrap();
        assert_eq!(running.wait().unwrap().outcome, KILLED);
    }
}

#[test]
fn a_denial_goes_to_the_command_that_met_it() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    on_each_backend(Policy::agent().workspace(folder.path()), |sandbox| {
        let innocent = started(sandbox, &mut shell("echo; cat; echo >plain"));
        let denied = sandbox
            .output(&shell("sh -c 'echo >.envrc'; true"))
            .unwrap()
            .receipt
            .denials;
        assert_eq!(
            Vec::from_iter(denied.iter().map(|denial| &*denial.target)),
            [".envrc"]
        );
        let innocent = innocent.wait().unwrap();
        assert!(innocent.outcome.success() && innocent.denials.is_empty());
    });
}

#[test]
fn a_receipt_lists_the_traffic_of_its_own_time() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        server
            .incoming()
            .for_each(|client| drop(client.unwrap().write_all(b"hello")))
    });
    on_each_backend(
        Policy::clean().host_port(port.try_into().unwrap()),
        |sandbox| {
            let connections = |line: &str| {
                let output = sandbox
                    .output(Exec::new("bash").args(["-c", line]))
                    .unwrap();
                Vec::from_iter(
                    output
                        .receipt
                        .hosts
                        .iter()
                        .map(|row| (row.connections, row.received_bytes)),
                )
            };
            let fetch = format!("cat </dev/tcp/127.0.0.1/{port}");
            assert_eq!(
                [&*fetch, "true", &fetch].map(connections),
                [vec![(1, 5)], vec![], vec![(1, 5)]]
            );
        },
    );
}

#[test]
fn a_limit_on_the_whole_sandbox_ends_every_command() {
    on_each_backend(Policy::clean().memory(64 << 20), |sandbox| {
        let other = started(sandbox, &mut shell("echo; sleep 100"));
        let flood = "big=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 5";
        let limit = Outcome::Limit {
            limit: Control::Memory,
        };
        assert_eq!(
            sandbox.output(&shell(flood)).unwrap().receipt.outcome,
            limit
        );
        assert_eq!(other.wait().unwrap().outcome, limit);
        let Outcome::Refused { reason } = sandbox.status(&Exec::new("true")).unwrap().outcome
        else {
            panic!("it still runs commands");
        };
        assert_eq!(reason, "the memory limit has ended the sandbox");
    });
}

#[test]
fn a_policy_that_cannot_be_met_gives_no_sandbox() {
    for (policy, cause) in [
        (Policy::clean().read("/no/such/path"), "cannot grant"),
        (Policy::clean().timeout(Duration::ZERO), "not valid"),
        (Policy::clean().image("any"), "docker backend"),
    ] {
        assert!(
            matches!(Sandbox::create(&policy), Err(CreateError::Refused(reason)) if reason.contains(cause))
        );
    }
}
