//! The Docker backend, on this machine's engine, with an image made from this machine's programs.

mod container;
mod qinglong;
mod refusals;
mod shared;
mod within;

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::lab::{Lab, PROBE, cannot_run};

const PROGRAMS: &str = "bash cat chmod cksum curl cut dd echo env grep head id ipcs kill ln ls mkdir mv \
                        perl python3 rm seq setsid sleep tail touch uname xargs yes";

struct Engine {
    image: String,
    client: String,
    group: u32,
    /// Removes the image when its input closes, as this process ends.
    _janitor: Child,
}

static ENGINE: LazyLock<Option<Engine>> = LazyLock::new(|| {
    let group = fs::metadata("/var/run/docker.sock").ok()?.gid();
    let found = Command::new("sh")
        .args(["-c", "docker version >/dev/null && command -v docker"])
        .output();
    let found = found.ok().filter(|found| found.status.success())?;
    let image = format!("fumehood-test-{}", std::process::id());
    let janitor = Command::new("sh")
        .args(["-c", r#"read -r _; docker rmi "$0""#, &image])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let folder = tempfile::tempdir().unwrap();
    let probe = folder.path().join("probe");
    std::os::unix::fs::symlink(&*PROBE, &probe).unwrap();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../scripts/import-test-image"
    );
    let imported = Command::new(script)
        .arg(&image)
        .args(PROGRAMS.split_whitespace())
        .arg(probe)
        .status();
    assert!(imported.unwrap().success());
    Some(Engine {
        image,
        client: String::from_utf8(found.stdout).unwrap().trim().into(),
        group,
        _janitor: janitor.unwrap(),
    })
});

thread_local!(static CHOSEN: Cell<Option<&'static Engine>> = const { Cell::new(None) });

/// In every lab that `test` opens, `fumehood run` uses a container.
fn with_engine(test: impl Fn()) {
    match &*ENGINE {
        Some(engine) => {
            CHOSEN.set(Some(engine));
            test();
            CHOSEN.set(None);
        }
        None => cannot_run("there is no Docker engine"),
    }
}

fn in_a_container(test: impl Fn(&Lab)) {
    with_engine(|| crate::lab::as_ordinary(&test));
}

fn image() -> &'static str {
    &CHOSEN.get().unwrap().image
}

/// The group that may use the engine, if this test does.
pub fn socket_group() -> Option<u32> {
    CHOSEN.get().map(|engine| engine.group)
}

pub fn equip(lab: &Lab) {
    let Some(Engine { image, .. }) = CHOSEN.get() else {
        return;
    };
    fs::rename(lab.bin().join("fumehood"), lab.bin().join("plain-fumehood")).unwrap();
    let wrapper = format!(
        r#"shift; export FUMEHOOD_DOCKER={}/docker; exec plain-fumehood run --image {image} "$@""#,
        lab.bin().display()
    );
    lab.file("../bin/fumehood", &format!("#!/bin/sh\n{wrapper}"));
    replace_client(lab, r#"exec $docker "$@""#);
}

/// Puts a script in front of the real client, which it finds in `$docker`.
fn replace_client(lab: &Lab, script: &str) {
    let client = &CHOSEN.get().unwrap().client;
    lab.file(
        "../bin/docker",
        &format!("#!/bin/bash\ndocker={client}\n{script}"),
    );
}
