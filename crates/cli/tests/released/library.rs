//! A program that names every item of the released Rust API. Its types are spelt out on purpose.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::io::{self, Read, Write};
use std::num::NonZeroU16;
use std::process::{ChildStderr, ChildStdin, ChildStdout};
use std::time::Duration;

use fumehood::{
    Backend, Child, Command, Control, ControlReport, Denial, Finding, Image, Outcome, Output,
    Policy, PolicyError, Receipt, Scan, State, Stdio, Traffic, Unscanned, Usage,
};
use serde_json::{Value, json};

use crate::stored;

const MINUTE: Duration = Duration::from_secs(60);

fn receipt(name: &str) -> Receipt {
    serde_json::from_str(&stored::read(&format!("{name}.receipt.json"))).unwrap()
}

#[test]
fn the_types_keep_their_traits() {
    fn is_shared<T: Debug + Clone + Send + Sync + 'static>() {}
    fn is_data<T: Debug + Clone + Eq + Send + Sync>() {}
    fn is_name<T: Debug + Display + Copy + Eq>(_: T) {}
    fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
    fn is_sent<T: Debug + Send + Sync>() {}
    is_shared::<(Command, Policy, Output, Stdio)>();
    is_data::<(Receipt, ControlReport, Denial, Image, Outcome, Traffic)>();
    is_data::<(Scan, Finding, Unscanned, Usage, Stdio)>();
    is_name(State::Off);
    is_error::<PolicyError>();
    is_sent::<Child>();

    let controls = [
        (Control::Identity, "identity"),
        (Control::Privileges, "privileges"),
        (Control::Filesystem, "filesystem"),
        (Control::Network, "network"),
        (Control::Syscalls, "syscalls"),
        (Control::Processes, "processes"),
        (Control::Environment, "environment"),
        (Control::Memory, "memory"),
        (Control::Tasks, "tasks"),
        (Control::Cpu, "cpu"),
        (Control::Disk, "disk"),
        (Control::Time, "time"),
        (Control::Output, "output"),
    ];
    let all = BTreeSet::from_iter(Control::ALL);
    for (control, name) in controls {
        is_name(control);
        assert!(all.contains(&control) && name.parse().ok() == Some(control));
    }
    let backends = [
        Backend::Auto,
        Backend::Namespaces,
        Backend::Landlock,
        Backend::Docker,
    ];
    assert_eq!(
        json!(backends),
        json!(["auto", "namespaces", "landlock", "docker"])
    );
    assert_eq!("auto".parse().ok(), Some(Backend::default()));
    let states = [
        State::Enforced,
        State::Supervised,
        State::Waived,
        State::Off,
    ];
    assert_eq!(
        json!(states),
        json!(["enforced", "supervised", "waived", "off"])
    );
}

#[test]
fn a_policy_is_built_and_a_command_run_under_it() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::strict()
        .backend(Backend::Auto)
        .seccomp(stored::path("project/profile.json"))
        .read("/usr/share")
        .env("WORD", "hello")
        .explain(false)
        .waive(Control::Cpu)
        .memory(128 << 20)
        .tasks(16)
        .cpus(None)
        .cpu_time(MINUTE)
        .timeout(Some(MINUTE))
        .disk(1 << 20)
        .file_size(None)
        .output(1024);
    let mut command = Command::new("sh");
    command
        .arg("-c")
        .args(["echo $WORD; echo e >&2; exit 3"])
        .policy(policy);
    let Output {
        receipt,
        stdout,
        stderr,
        ..
    } = command.output()?;
    assert_eq!((&*stdout, &*stderr), (&b"hello\n"[..], &b"e\n"[..]));
    assert_eq!(receipt.outcome, Outcome::Exited { code: 3 });

    // A container cannot hide files, so this is refused before anything is started or reached.
    let port = NonZeroU16::MAX;
    let impossible = Policy::agent()
        .backend(Backend::Docker)
        .image("absent")
        .workspace("/absent")
        .write("/absent")
        .hide("*.db")?
        .protect("Makefile")?
        .allow_host("example.com")?
        .deny_host("no.example.com")?
        .open_network()
        .host_port(port)
        .publish(port)
        .cpus(0.5);
    let refused: Receipt = Command::new("true").policy(impossible).status()?;
    assert!(matches!(refused.outcome, Outcome::Refused { reason } if !reason.is_empty()));

    let faulty: Result<Policy, PolicyError> = Policy::load("absent.toml");
    assert!(faulty.is_err() && Policy::clean().allow_host("a b").is_err());
    for policy in [
        Policy::default(),
        Policy::load(stored::path("stored/strict.toml"))?,
    ] {
        let mut script = Command::script(stored::path("project/job.py"));
        assert!(
            script
                .policy(policy)
                .stdout(Stdio::Inherit)
                .status()?
                .outcome
                .success()
        );
    }
    Ok(())
}

#[test]
fn a_child_is_spoken_to_and_killed() -> io::Result<()> {
    let mut command = Command::new("cat");
    command
        .stdin(Stdio::Piped)
        .stdout(Stdio::Piped)
        .stderr(Stdio::Null);
    let mut child: Child = command.spawn()?;
    let streams: (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut input), Some(mut output), None) = streams else {
        panic!("{streams:?}");
    };
    let mut echoed = [0; 2];
    input.write_all(b"hi")?;
    output.read_exact(&mut echoed)?;
    assert!(echoed == *b"hi" && child.id() != std::process::id());
    child.kill()?;
    assert_eq!(child.wait()?.outcome, Outcome::Signaled { signal: 9 });
    assert_eq!(command.spawn()?.wait_with_output()?.stdout, b"");
    Ok(())
}

#[test]
fn stored_receipts_open_whole() {
    for (name, status) in [
        ("exited", 0_u8),
        ("signaled", 138),
        ("limit", 124),
        ("refused", 125),
        ("denied", 2),
        ("scanned", 0),
        ("landlock", 0),
        ("docker", 0),
        ("hosts", 0),
    ] {
        let written: Value =
            serde_json::from_str(&stored::read(&format!("{name}.receipt.json"))).unwrap();
        let opened = receipt(name);
        assert_eq!(
            (opened.version, opened.outcome.exit_code()),
            (1_u32, status)
        );
        assert_eq!(json!(opened), written, "{name}");
    }
}

#[test]
fn every_field_of_a_receipt_can_be_read() {
    let Receipt {
        backend,
        warm,
        outcome,
        usage,
        controls,
        ..
    } = receipt("limit");
    let limit = Outcome::Limit {
        limit: Control::Time,
    };
    assert_eq!(
        (backend, warm, outcome),
        (Backend::Namespaces, false, limit)
    );
    let used: [u64; 3] = [usage.wall_ms, usage.cpu_ms, usage.peak_memory_bytes];
    assert!(usage != Usage::default() && used[0] > 0);
    let controls: BTreeMap<Control, ControlReport> = controls;
    let ControlReport {
        state,
        mechanism,
        evidence,
        ..
    } = controls[&Control::Time].clone();
    assert_eq!(state, State::Supervised);

    let Denial {
        operation,
        target,
        rule,
        count,
        fix,
        why,
        ..
    } = receipt("denied").denials.remove(0);
    let why: Option<String> = why;
    assert_eq!((&*operation, count, why.is_some()), ("write", 1_u64, true));
    let Traffic {
        host,
        port,
        connections,
        sent_bytes,
        received_bytes,
        ..
    } = receipt("hosts").hosts.remove(0);
    assert_eq!((port, connections), (8642_u16, 1_u64));
    assert!(sent_bytes.min(received_bytes) > 0_u64);
    let Image {
        reference, digest, ..
    } = receipt("docker").image.unwrap();

    let Scan {
        mut findings,
        not_scanned,
        ..
    } = receipt("scanned").scan.unwrap();
    let unscanned = |it: Unscanned| -> [String; 2] { [it.path, it.reason] };
    assert_eq!(not_scanned.into_iter().flat_map(unscanned).count(), 0);
    let found: Finding = findings.remove(0);
    assert_eq!((found.line, found.column), (3_usize, 1_usize));
    let texts: [String; 13] = [
        mechanism,
        evidence,
        target,
        rule,
        fix,
        host,
        reference,
        digest,
        found.rule,
        found.path,
        found.subject,
        found.reason,
        found.suggestion,
    ];
    assert!(texts.iter().all(|text| !text.is_empty()), "{texts:?}");
}
