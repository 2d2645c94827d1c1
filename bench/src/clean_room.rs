//! What the default sandbox costs.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::processes::mebibytes_of;
use crate::race::{command, race};

/// bubblewrap's smallest useful sandbox. It sets no filter and no limits.
pub fn bubblewrap(words: &[&str]) -> Command {
    let mut bwrap = command("bwrap", &["--unshare-all", "--ro-bind", "/usr", "/usr"]);
    for name in ["bin", "lib", "lib64"] {
        bwrap.args(["--symlink", &format!("usr/{name}"), &format!("/{name}")]);
    }
    bwrap
        .args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"])
        .args(words);
    bwrap
}

pub fn start_up(fumehood: &Path) -> io::Result<()> {
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        ("no sandbox", command("true", &[])),
        ("fumehood", command(fumehood, &["run", "--", "true"])),
        (
            "fumehood --policy strict",
            command(fumehood, &["run", "--policy", "strict", "--", "true"]),
        ),
        (
            "fumehood --backend landlock",
            command(fumehood, &["run", "--backend", "landlock", "--", "true"]),
        ),
    ];
    race("Start-up: true", 500, entrants)
}

pub fn cpu_bound(fumehood: &Path) -> io::Result<()> {
    let work = "BEGIN { for (i = 0; i < 20000000; i++) sum += i % 7 }";
    let entrants = vec![
        ("no sandbox", command("awk", &[work])),
        ("fumehood", command(fumehood, &["run", "--", "awk", work])),
    ];
    race("CPU-bound work: a loop in awk", 21, entrants)
}

pub fn resident_memory(fumehood: &Path) -> io::Result<()> {
    let waiting = ["sh", "-c", "echo; exec cat"];
    let mut ours = command(fumehood, &["run", "--"]);
    ours.args(waiting);
    println!(
        "\nResident memory of the supervisor and init: proportional, and with shared pages counted twice"
    );
    let mut peer = None;
    for (name, mut sandbox) in [("bubblewrap", bubblewrap(&waiting)), ("fumehood", ours)] {
        let mut child = sandbox
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        child
            .stdout
            .as_mut()
            .map(|stdout| stdout.read_exact(&mut [0]))
            .transpose()?;
        let outer = child.id().to_string();
        let inner = std::fs::read_to_string(format!("/proc/{outer}/task/{outer}/children"))?;
        let both =
            |key| Ok::<_, io::Error>(mebibytes_of(&outer, key)? + mebibytes_of(inner.trim(), key)?);
        let (mebibytes, twice) = (both("Pss:")?, both("Rss:")?);
        child.wait()?;
        println!(
            "  {name:<34} {:>6.2}x   {mebibytes:.1} MiB   {twice:.1} MiB",
            mebibytes / *peer.get_or_insert(mebibytes)
        );
    }
    Ok(())
}
