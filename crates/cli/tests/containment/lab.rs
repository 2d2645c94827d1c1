//! A throwaway host folder, and ways to run things in it with and without a sandbox.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Has no account, as in many containers.
pub const ORDINARY_UID: u32 = 54321;
/// Only a hang takes this long, even under emulation.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let chosen = std::env::var("PATIENCE_SECONDS").map(|seconds| seconds.parse().unwrap());
    Duration::from_secs(chosen.unwrap_or(240))
});

pub static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    include_str!("probe.c").hash(&mut hasher);
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("probe-{:x}", hasher.finish()));
    if !built.exists() {
        let draft = built.with_extension(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/containment/probe.c");
        let cc = Command::new("cc")
            .args(["-O1", "-static", "-pthread", source, "-o"])
            .arg(&draft)
            .status();
        assert!(cc.unwrap().success());
        fs::rename(draft, &built).unwrap();
    }
    built
});

/// Says that a test cannot run here, which in CI is a failure.
pub fn cannot_run(why: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "this test must run in CI: {why}"
    );
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Written past the test runner's capture, so that it is seen.
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("NOT RUN {test}: {why}\n").as_bytes(),
    )
    .unwrap();
}

pub fn as_root(test: impl Fn(&Lab)) {
    if rustix::process::geteuid().is_root() {
        test(&Lab::new(0));
    } else {
        cannot_run("its part for root needs root");
    }
}

pub fn as_ordinary(test: impl Fn(&Lab)) {
    let own = rustix::process::geteuid();
    test(&Lab::new(if own.is_root() {
        ORDINARY_UID
    } else {
        own.as_raw()
    }));
}

pub fn as_everyone(test: impl Fn(&Lab)) {
    // An engine makes the same container whoever asks.
    let is_in_container = crate::docker::is_chosen();
    // Under emulation there is time for both users only where the kernel treats them most differently.
    let is_emulated = std::env::var_os("EMULATED").is_some();
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let needs_both = ["limits", "identity", "files", "syscalls", "warm"]
        .iter()
        .any(|it| name.starts_with(it));
    if !is_in_container && (!is_emulated || needs_both) {
        as_root(&test);
    }
    as_ordinary(&test);
}

/// The seconds that a command waits for a polled limit to end it. Room that another test frees can hide its writes for a while.
pub const UNTIL_NOTICED: u32 = 25;

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < *PATIENCE / 4, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Holds `bin`, with fumehood and the probe, and `home`, where commands start.
pub struct Lab {
    folder: tempfile::TempDir,
    pub uid: u32,
    pub home: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// Null unless the run was given `--receipt $RECEIPT`.
    pub receipt: Value,
}

impl Lab {
    fn new(uid: u32) -> Self {
        eprintln!("as uid {uid}");
        // /tmp is often a tmpfs, which older kernels cannot id-map.
        let folder = tempfile::Builder::new()
            .prefix("fumehood-lab")
            .tempdir_in("/var/tmp")
            .unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let lab = Self {
            home: folder.path().join("home"),
            folder,
            uid,
        };
        for name in ["bin", "home", "records"] {
            fs::create_dir(lab.folder.path().join(name)).unwrap();
            if rustix::process::geteuid().is_root() {
                chown(lab.folder.path().join(name), Some(uid), Some(uid)).unwrap();
            }
        }
        for (name, built) in [
            ("fumehood", Path::new(env!("CARGO_BIN_EXE_fumehood"))),
            ("probe", &PROBE),
        ] {
            let place = lab.folder.path().join("bin").join(name);
            let reachable = built
                .ancestors()
                .all(|path| fs::metadata(path).unwrap().permissions().mode() & 1 == 1);
            if reachable {
                std::os::unix::fs::symlink(built, place).unwrap();
            } else {
                // A copy made by this process could still be open in another test's fork.
                assert!(
                    Command::new("cp")
                        .arg(built)
                        .arg(place)
                        .status()
                        .unwrap()
                        .success()
                );
            }
        }
        crate::docker::equip(&lab);
        crate::landlock::equip(&lab);
        crate::warm::equip(&lab);
        lab
    }

    /// Digits that no other lab has, for tests that share a server or the list of processes.
    pub fn name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.home.hash(&mut hasher);
        hasher.finish().to_string()
    }

    pub fn bin(&self) -> PathBuf {
        self.folder.path().join("bin")
    }

    /// Creates a file as the lab's user. One that starts with `#!` is executable.
    pub fn file(&self, name: &str, contents: &str) -> PathBuf {
        let write = r#"mkdir -p "$(dirname "$1")" && printf %s "$2" >"$1" && case $2 in '#!'*) chmod +x "$1"; esac"#;
        assert!(
            self.command("sh")
                .args(["-c", write, "sh", name, contents])
                .status()
                .unwrap()
                .success()
        );
        self.home.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.join(name)).unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = if self.uid == rustix::process::geteuid().as_raw() {
            Command::new(program)
        } else {
            crate::docker::command_as(self.uid, program)
        };
        let bin = self.folder.path().join("bin");
        command
            .env_clear()
            .current_dir(&self.home)
            .stdin(Stdio::null());
        command.env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", bin.display()));
        command
            .env("HOME", &self.home)
            .env("RECEIPT", self.receipt_path());
        command
    }

    fn receipt_path(&self) -> PathBuf {
        self.folder.path().join("records/receipt.json")
    }

    /// Runs a line on the host, where `$1` and on are `arguments`.
    pub fn host_with(&self, line: &str, arguments: &[&str]) -> Ran {
        let _ = fs::remove_file(self.receipt_path());
        let mut command = self.command("timeout");
        command.args([
            "-s",
            "KILL",
            &PATIENCE.as_secs().to_string(),
            "bash",
            "-c",
            line,
            "bash",
        ]);
        let output = command.args(arguments).output().unwrap();
        let receipt = fs::read(self.receipt_path())
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let signal =
            || 128 + std::os::unix::process::ExitStatusExt::signal(&output.status).unwrap();
        Ran {
            code: output.status.code().unwrap_or_else(signal),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            receipt: receipt.unwrap_or_default(),
        }
    }

    pub fn host(&self, line: &str) -> Ran {
        self.host_with(line, &[])
    }

    /// `fumehood run`, followed by shell words.
    pub fn run(&self, words: &str) -> Ran {
        self.host(&format!("fumehood run --receipt $RECEIPT {words}"))
    }

    /// Runs a shell line in a sandbox.
    pub fn inside(&self, options: &str, line: &str) -> Ran {
        self.host_with(
            &format!(r#"fumehood run --receipt $RECEIPT {options} -c "$1""#),
            &[line],
        )
    }
}

impl Ran {
    /// The output of a success.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout.trim_end()
    }

    /// The command ran, and failed with a message that holds `text`.
    #[track_caller]
    pub fn failed_with(&self, text: &str) {
        assert!(
            self.code != 0 && self.code != 125 && self.stderr.contains(text),
            "expected {text:?}: {self:#?}"
        );
    }

    #[track_caller]
    pub fn refused_with(&self, text: &str) {
        assert!(
            self.code == 125 && self.stdout.is_empty() && self.stderr.contains(text),
            "expected {text:?}: {self:#?}"
        );
    }

    #[track_caller]
    pub fn ended_by(&self, limit: &str, code: i32) {
        let outcome = serde_json::json!({ "kind": "limit", "limit": limit });
        assert!(
            self.receipt["outcome"] == outcome && self.code == code,
            "{self:#?}"
        );
        assert!(
            self.stderr
                .contains(&format!("the {limit} limit ended the run")),
            "{self:#?}"
        );
    }

    pub fn control(&self, name: &str, field: &str) -> &str {
        self.receipt["controls"][name][field]
            .as_str()
            .unwrap_or_default()
    }
}
