//! What the rules of a workspace cost.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::race::{command, race, race_after, succeed};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Source-like files of about 2 KiB, fifty to a folder.
pub fn fill(folder: &Path, files: usize) -> io::Result<()> {
    let text = "fn example(argument: usize) -> usize { argument + 1 }\n".repeat(40);
    for number in 0..files {
        let place = folder.join(format!("group{}/part{}", number / 1000, number / 50));
        fs::create_dir_all(&place)?;
        fs::write(place.join(format!("file{number}.rs")), &text)?;
    }
    Ok(())
}

/// A repository with one secret, on a disk: /tmp may be in memory.
pub fn project() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    fs::write(folder.path().join(".env"), "TOKEN=decoy\n")?;
    succeed(command("git", &["init", "-q"]).current_dir(&folder))?;
    Ok(folder)
}

fn both_ways(fumehood: &Path, folder: &Path, line: &str) -> Vec<(&'static str, Command)> {
    let (mut bare, mut inside) = (
        command("sh", &["-c", line]),
        command(fumehood, &["run", "--workspace", "."]),
    );
    bare.current_dir(folder);
    inside.current_dir(folder).args(["-c", line]);
    vec![("no sandbox", bare), ("fumehood --workspace", inside)]
}

pub fn files(fumehood: &Path) -> io::Result<()> {
    let project = project()?;
    let folder = project.path();
    fill(&folder.join("src"), 20_000)?;
    let grep = "! grep -r absent src";
    let mut entrants = both_ways(fumehood, folder, grep);
    for (name, hidden) in [
        ("landlock, nothing hidden", "!.env"),
        ("landlock, one file hidden", ".env"),
    ] {
        let mut inside = command(
            fumehood,
            &[
                "run",
                "--backend",
                "landlock",
                "--workspace",
                ".",
                "--hide",
                hidden,
                "-c",
                grep,
            ],
        );
        inside.current_dir(folder);
        entrants.push((name, inside));
    }
    race("grep through 20,000 files", 21, entrants)?;

    // The guard judges and copies each new index.
    let track = "git add src && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm first";
    succeed(command("sh", &["-c", track]).current_dir(folder))?;
    let stage = "echo >>src/group0/part0/file0.rs && git add src/group0/part0/file0.rs";
    race(
        "git add of one file among 20,000",
        21,
        both_ways(fumehood, folder, stage),
    )?;

    let pack = "tar cf files.tar src/group[0-9] && rm -r src";
    succeed(command("sh", &["-c", pack]).current_dir(folder))?;
    // ext4 searches past recently freed inodes, so removing the last round's would slow the next.
    let unpack = "cd $(mktemp -d -p .) && tar xf ../files.tar --no-same-owner";
    let set_aside = "for old in tmp.*; do [ -d $old ] && mkdir -p node_modules && mv $old node_modules; done; sync -f .";
    let prepare = || succeed(command("sh", &["-c", set_aside]).current_dir(folder));
    race_after(
        "Unpacking 10,000 files",
        9,
        prepare,
        both_ways(fumehood, folder, unpack),
    )
}

pub fn start_up(fumehood: &Path) -> io::Result<()> {
    for (sources, dependencies) in [(5_000, 50_000), (50_000, 500_000)] {
        let project = project()?;
        fill(&project.path().join("src"), sources)?;
        fill(&project.path().join("node_modules"), dependencies)?;
        succeed(command("sync", &["-f"]).arg(project.path()))?;
        let mut inside = command(fumehood, &["run", "--workspace", ".", "--", "true"]);
        inside.current_dir(&project);
        let entrants = vec![
            ("fumehood", command(fumehood, &["run", "--", "true"])),
            ("fumehood --workspace", inside),
        ];
        race(
            &format!("Start-up with {sources} source files and {dependencies} in node_modules"),
            50,
            entrants,
        )?;
    }
    Ok(())
}

/// Builds a copy of this repository's policy crate, with its dependencies.
pub fn build(fumehood: &Path) -> io::Result<()> {
    let project = project()?;
    let folder = project.path();
    let copy = r#"git -C "$0" archive HEAD | tar x && cargo vendor --locked .vendor 2>/dev/null >>.cargo/config.toml"#;
    succeed(command("sh", &["-c", copy, PROJECT]).current_dir(folder))?;
    let build = "env -u CARGO_TARGET_DIR cargo build -q --offline -p fumehood-policy";
    let clean = || succeed(command("rm", &["-rf", "target"]).current_dir(folder));
    race_after(
        "A clean build with cargo",
        3,
        clean,
        both_ways(fumehood, folder, build),
    )
}
