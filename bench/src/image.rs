//! What an image costs: to start in, and to pull from a registry on loopback.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::clean_room::bubblewrap;
use crate::processes::{descendants, mebibytes_of};
use crate::race::{command, race, race_after, succeed};

/// Busybox, and then 500 MB of this machine's files in three layers of unequal size. `$1` is its name.
const BUILD: &str = r#"mkdir context; cd context; cp /bin/busybox .
find /usr/include /usr/lib /usr/share -xdev -type f -size -20M -printf '%s %p\n' |
  awk '{ sum += $1; sub(/^[0-9]+ /, ""); print >(sum < 75e6 ? "a" : sum < 200e6 ? "b" : sum < 500e6 ? "c" : "/dev/null") }'
printf 'FROM scratch\nCOPY busybox /bin/true\n' >Dockerfile
for part in a b c; do tar cf $part.tar -T $part 2>/dev/null; echo "ADD $part.tar /data/" >>Dockerfile; done
DOCKER_BUILDKIT=0 docker build -q -t "$1" . && docker push -q "$1"; cd ..; rm -r context"#;

pub fn start_and_pull(fumehood: &Path) -> io::Result<()> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let settings = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: blobs}}}}\nhttp: {{addr: '{address}'}}"
    );
    std::fs::write(folder.path().join("registry.yml"), settings)?;
    let mut registry = command("docker-registry", &["serve", "registry.yml"]);
    let mut registry = registry
        .current_dir(&folder)
        .stderr(Stdio::null())
        .spawn()?;
    while TcpStream::connect(address).is_err() && registry.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    let name = format!("{address}/bench");
    let compared = compare(fumehood, folder.path(), &name);
    let _ = command("docker", &["rmi", &name])
        .stderr(Stdio::null())
        .status();
    registry.kill().and(registry.wait()).and(compared)
}

fn compare(fumehood: &Path, folder: &Path, name: &str) -> io::Result<()> {
    let own = |words: &[&str]| {
        let mut command = command(fumehood, words);
        command
            .env("XDG_CACHE_HOME", folder.join("cache"))
            .stderr(Stdio::null());
        command
    };
    succeed(command("sh", &["-ec", BUILD, "sh", name]).current_dir(folder))?;
    let run = || own(&["run", "--rootfs", name, "--", "true"]);
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        ("fumehood", own(&["run", "--", "true"])),
        ("fumehood --rootfs", run()),
    ];
    race("Start-up in a cached image: true", 300, entrants)?;
    let docker = command("docker", &["run", "--rm", "--network=none", name, "true"]);
    race(
        "The same, beside a container",
        15,
        vec![("docker run", docker), ("fumehood --rootfs", run())],
    )?;

    let empty = || {
        command("docker", &["rmi", name])
            .stderr(Stdio::null())
            .status()?;
        succeed(&mut own(&["image", "prune", "--all"])).and(succeed(&mut command("sync", &[])))
    };
    let entrants = vec![
        ("docker pull", command("docker", &["pull", name])),
        ("fumehood image pull", own(&["image", "pull", name])),
    ];
    race_after("A cold pull of 500 MB", 3, empty, entrants)?;
    empty()?;
    println!(
        "  its processes' memory, at most     {:.1} MiB",
        peak_memory(own(&["image", "pull", name]))?
    );
    Ok(())
}

/// Pages that they share count once.
fn peak_memory(mut command: Command) -> io::Result<f64> {
    let (mut child, mut peak) = (command.spawn()?, 0.0f64);
    let pid = child.id().to_string();
    while child.try_wait()?.is_none() {
        let all = descendants(&pid).into_iter().chain([pid.clone()]);
        peak = peak.max(all.flat_map(|pid| mebibytes_of(&pid, "Pss:")).sum());
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(peak)
}
