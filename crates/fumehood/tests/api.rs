use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use fumehood::{Command, Control, Outcome, Policy, Stdio};

fn shell(line: &str) -> Command {
    Command::new("sh").args(["-c", line]).clone()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn runs_from_many_threads_each_get_their_own_output() {
    let start = |number: i32| {
        tokio::task::spawn_blocking(move || {
            shell(&format!("echo {number}; echo e >&2; exit {number}")).output()
        })
    };
    for (code, run) in (0..).zip((0..8).map(start).collect::<Vec<_>>()) {
        let output = run.await.unwrap().unwrap();
        assert_eq!(output.receipt.outcome, Outcome::Exited { code });
        assert_eq!(
            (output.stdout, output.stderr),
            (format!("{code}\n").into(), b"e\n".into())
        );
    }
}

#[test]
fn a_run_outlives_the_thread_that_started_it_and_streams_both_ways() {
    let start = || {
        Command::new("cat")
            .stdin(Stdio::Piped)
            .stdout(Stdio::Piped)
            .spawn()
            .unwrap()
    };
    let mut child = std::thread::spawn(start).join().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for word in ["one", "two"] {
        writeln!(child.stdin.as_ref().unwrap(), "{word}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), word);
    }
    assert!(child.wait().unwrap().outcome.success());
}

#[test]
fn killing_gives_a_receipt_and_dropping_ends_the_run() {
    let sleeper = || {
        let mut child = shell("echo; sleep 30; echo late")
            .stdin(Stdio::Null)
            .stdout(Stdio::Piped)
            .spawn()
            .unwrap();
        let mut stdout = child.stdout.take().unwrap();
        stdout.read_exact(&mut [0]).unwrap();
        (child, stdout)
    };
    let (child, _stdout) = sleeper();
    child.kill().unwrap();
    assert_eq!(
        child.wait().unwrap().outcome,
        Outcome::Signaled { signal: 9 }
    );
    let (child, stdout) = sleeper();
    drop(child);
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "");
}

#[test]
fn a_policy_grants_limits_and_refuses() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("data");
    std::fs::write(&file, "granted").unwrap();
    let cat = |policy| {
        Command::new("cat")
            .arg(&file)
            .policy(policy)
            .output()
            .unwrap()
    };
    assert_eq!(cat(Policy::clean().read(&file)).stdout, b"granted");
    assert_eq!(
        cat(Policy::clean()).receipt.outcome,
        Outcome::Exited { code: 1 }
    );
    for bad in [
        Policy::clean().read(folder.path().join("missing")),
        Policy::clean().timeout(Duration::ZERO),
    ] {
        assert!(matches!(cat(bad).receipt.outcome, Outcome::Refused { .. }));
    }
}

#[test]
fn collected_output_is_bounded_even_if_the_policy_is_not() {
    let output = shell("head -c 70000000 /dev/zero").output().unwrap();
    assert_eq!(
        output.receipt.outcome,
        Outcome::Limit {
            limit: Control::Output
        }
    );
    assert_eq!(output.stdout.len(), 64 << 20);
}
