//! The Docker backend, on the engine whose client `FUMEHOOD_DOCKER` names, or else on `docker`'s.

mod container;
mod engine;
mod qinglong;
mod refusals;
mod shared;
mod within;

use std::cell::Cell;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::lab::{Lab, cannot_run};
use engine::{ENGINE, Engine};

thread_local!(static CHOSEN: Cell<Option<&'static Engine>> = const { Cell::new(None) });

/// In every lab that `test` opens, `fumehood run` uses a container.
fn with_engine(test: impl Fn()) {
    match &*ENGINE {
        Some(engine) => {
            CHOSEN.set(Some(engine));
            test();
            CHOSEN.set(None);
        }
        None => cannot_run("there is no container engine"),
    }
}

fn with_cgroups(test: impl Fn()) {
    with_engine(|| {
        if engine().has_cgroups {
            test();
        } else {
            cannot_run("a rootless engine has no limits with cgroup v1");
        }
    });
}

fn without_root(test: impl Fn()) {
    with_engine(|| {
        if needs_root() {
            cannot_run("fumehood must run as the lab's user, and rootful Podman needs root");
        } else {
            test();
        }
    });
}

fn in_a_container(test: impl Fn(&Lab)) {
    with_engine(|| crate::lab::as_ordinary(&test));
}

fn engine() -> &'static Engine {
    CHOSEN.get().unwrap()
}

fn image() -> &'static str {
    &engine().image
}

pub fn is_chosen() -> bool {
    CHOSEN.get().is_some()
}

/// Only root can use rootful Podman, so a lab's user starts fumehood and the client as root.
fn needs_root() -> bool {
    CHOSEN
        .get()
        .is_some_and(|it| it.is_podman && !it.is_rootless)
}

/// Runs `program` as `uid`, with what it takes to use the engine if this test does.
pub fn command_as(uid: u32, program: &str) -> Command {
    if needs_root() {
        let mut command = Command::new("/usr/bin/setpriv");
        let kept = ["inh", "ambient"].map(|set| format!("--{set}-caps=+setuid,+setgid,+kill"));
        command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        command.arg("--clear-groups").args(kept).arg(program);
        return command;
    }
    let mut command = Command::new(program);
    command
        .uid(uid)
        .gid(CHOSEN.get().and_then(|it| it.group).unwrap_or(uid));
    command
}

/// The first lines of a script that uses the engine.
fn script_head() -> &'static str {
    if needs_root() {
        "#!/bin/bash\n[ $UID = 0 ] || exec setpriv --reuid=0 --regid=0 --keep-groups --inh-caps=-all \"$0\" \"$@\""
    } else {
        "#!/bin/bash"
    }
}

pub fn equip(lab: &Lab) {
    let Some(engine) = CHOSEN.get() else {
        return;
    };
    fs::rename(lab.bin().join("fumehood"), lab.bin().join("plain-fumehood")).unwrap();
    let waivers = if engine.has_cgroups {
        ""
    } else {
        "--waive memory --waive tasks --waive cpu"
    };
    let wrapper = format!(
        r#"shift; export FUMEHOOD_DOCKER={}/docker; exec plain-fumehood run --image {} {waivers} "$@""#,
        lab.bin().display(),
        engine.image
    );
    lab.file("../bin/fumehood", &format!("{}\n{wrapper}", script_head()));
    replace_client(lab, r#"exec "$docker" "$@""#);
}

/// Puts a script in front of the real client, which it finds in `$docker`.
fn replace_client(lab: &Lab, script: &str) {
    lab.file(
        "../bin/docker",
        &format!("{}\n{}{script}", script_head(), engine().preamble),
    );
}
