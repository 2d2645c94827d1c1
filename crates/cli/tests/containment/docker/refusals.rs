//! A script in front of the real client drops a setting, or lies about one.

use serde_json::json;

use super::{engine, image, in_a_container, replace_client, with_cgroups};
use crate::lab::{Lab, Ran, as_ordinary};
use crate::profiles::{rule, write_profile};

/// Drops the options that start with `dropped`, and passes what the engine says through `lie`.
fn with_fault(lab: &Lab, dropped: &str, lie: &str, options: &str) -> Ran {
    let script = format!(
        r#"for word; do [[ $word == {dropped}* ]] || words+=("$word"); done
[ "$2" = inspect ] || exec $docker "${{words[@]}}"
$docker "$@" | sed '{lie}'"#
    );
    replace_client(lab, &script);
    lab.run(&format!("--cpus 1 {options} -- echo ran"))
}

#[test]
fn a_setting_that_the_engine_drops_stops_the_run_unless_it_is_waived() {
    in_a_container(|lab| {
        let has_shm_size = !engine().is_podman;
        for (dropped, control) in [
            ("--user", "identity"),
            ("--cap-drop", "privileges"),
            ("--security-opt=no-new", "privileges"),
            ("--security-opt=seccomp", "syscalls"),
            ("--read-only", "filesystem"),
            ("--tmpfs", "disk"),
            (
                if has_shm_size {
                    "--shm-size"
                } else {
                    "--mount=type=volume"
                },
                "disk",
            ),
            ("--ulimit", "privileges"),
        ] {
            with_fault(lab, dropped, "", "")
                .refused_with(&format!("the {control} control is not confirmed"));
        }
        for (lie, control) in [
            (r#"/PidMode/s/: ".*"/: "host"/"#, "processes"),
            ("s/nosuid,//", "disk"),
        ] {
            with_fault(lab, "--nothing", lie, "").refused_with(&format!("the {control} control"));
        }
        with_fault(lab, "--mount=type=bind", "", "--read .").refused_with("dropped a grant");
        let networked = r#"/NetworkMode/s/none/bridge/"#;
        with_fault(lab, "--nothing", networked, "").refused_with("the network control");
        assert_eq!(with_fault(lab, "--nothing", "", "").ok(), "ran");
        let waived = with_fault(lab, "--pids-limit", "", "--waive tasks");
        assert_eq!(
            (waived.ok(), waived.control("tasks", "state")),
            ("ran", "waived")
        );
    });
}

#[test]
fn a_limit_that_the_engine_drops_or_only_claims_stops_the_run() {
    with_cgroups(|| {
        as_ordinary(|lab| {
            let limits = "--memory 64m --tasks 9";
            for (dropped, control, keys, claimed) in [
                ("--memory", "memory", r"Memory\(Swap\)\?", 64 << 20),
                ("--pids-limit", "tasks", "PidsLimit", 10),
                ("--cpus", "cpu", "NanoCpus", 1_000_000_000),
            ] {
                let unconfirmed = format!("the {control} control is not confirmed");
                with_fault(lab, dropped, "", limits)
                    .refused_with(&format!("{unconfirmed}: the engine says"));
                let lie = format!(r#"/"{keys}":/s/: .*,/: {claimed},/"#);
                with_fault(lab, dropped, &lie, limits)
                    .refused_with(&format!("{unconfirmed}: inside"));
                assert_eq!(with_fault(lab, "--nothing", &lie, limits).ok(), "ran");

                // Under a runtime with a kernel of its own, the limits are read from outside.
                let lie = format!(r#"{lie}; /Runtime":/s/: ".*"/: "runsc"/"#);
                with_fault(lab, dropped, &lie, limits)
                    .refused_with(&format!("{unconfirmed}: on this machine"));
                let held = with_fault(lab, "--nothing", &lie, limits);
                assert!(
                    held.ok() == "ran"
                        && held
                            .control(control, "evidence")
                            .contains("on this machine")
                );
            }
        });
    });
}

#[test]
fn limits_need_an_engine_that_has_cgroups() {
    in_a_container(|lab| {
        // The lab's `fumehood` waives them if there are none.
        let ran = lab.run("-- echo ran");
        let state = if engine().has_cgroups {
            "enforced"
        } else {
            "waived"
        };
        assert_eq!((ran.ok(), ran.control("tasks", "state")), ("ran", state));
        if !engine().has_cgroups {
            let plain =
                "FUMEHOOD_DOCKER=$(type -P docker) plain-fumehood run --image $1 -- echo ran";
            lab.host_with(plain, &[image()])
                .refused_with("a rootless engine needs cgroup v2");
        }
    });
}

#[test]
fn what_makes_up_for_an_engines_habits_is_read_back() {
    in_a_container(|lab| {
        let faults: &[_] = match (engine().is_podman, engine().is_rootless) {
            (true, true) => &[
                ("--read-only-tmpfs", "is mounted writable"),
                ("--userns", "on this machine, its uid is"),
            ],
            (true, false) => &[("--read-only-tmpfs", "is mounted writable")],
            (false, true) => &[("--tmpfs=/dev:", "could fill /dev")],
            (false, false) => &[],
        };
        for (dropped, cause) in faults {
            with_fault(lab, dropped, "", "--read .").refused_with(cause);
        }
        assert_eq!(with_fault(lab, "--nothing", "", "--read .").ok(), "ran");
        let unbounded = r#""$docker" "${@/nr_inodes=4096/nr_inodes=8192}""#;
        let hidden = format!(
            r#"[ "$2" = inspect ] || exec {unbounded}; "$docker" "$@" | sed s/inodes=8192/inodes=4096/"#
        );
        replace_client(lab, &hidden);
        lab.run("--disk 1m -- echo ran")
            .refused_with("nr_inodes=4096");
    });
}

#[test]
fn what_an_engine_mounts_unasked_is_masked_or_stops_the_run() {
    in_a_container(|lab| {
        lab.file("keys/key", "decoy");
        let with_mount_at = |target: &str| {
            let home = lab.home.display();
            lab.file("mounts.conf", &format!("{home}/keys:{target}\n"));
            let client = if engine().is_podman {
                format!(r#"exec "$docker" --default-mounts-file={home}/mounts.conf "$@""#)
            } else {
                format!(
                    r#"[ "$1" != create ] || set -- create -v {home}/keys:{target}:ro "${{@:2}}"; exec "$docker" "$@""#
                )
            };
            replace_client(lab, &client);
            lab.run(&format!("-- cat {target}/key"))
        };
        with_mount_at("/keys").refused_with("which no grant asks for");
        if engine().is_podman {
            with_mount_at("/run/secrets").failed_with("No such file");
            let plain = format!(
                "docker run --rm --network none {} cat /run/secrets/key",
                image()
            );
            assert_eq!(lab.host(&plain).ok(), "decoy");
        }
    });
}

#[test]
fn a_setting_that_the_engine_only_claims_stops_the_run() {
    in_a_container(|lab| {
        let all_dropped = r#"/CapDrop/s/null/["ALL"]/; /BoundingCaps/,/]/{/CAP_/d}"#;
        with_fault(lab, "--cap-drop", all_dropped, "").refused_with("inside, CapBnd is");
        let read_only = "/ReadonlyRootfs/s/false/true/";
        with_fault(lab, "--read-only", read_only, "").refused_with("/ is mounted writable");
    });
}

#[test]
fn a_grant_that_is_swapped_for_a_link_before_the_start_stops_the_run() {
    in_a_container(|lab| {
        lab.host("mkdir granted decoy").ok();
        assert_eq!(lab.run("--read granted -- echo ran").ok(), "ran");
        let swap = r#"[[ " $* " != *" start "* ]] || { mv granted aside; ln -s decoy granted; }; exec $docker "$@""#;
        replace_client(lab, swap);
        lab.run("--read granted -- echo ran")
            .refused_with("changed while the container");
    });
}

#[test]
fn what_is_missing_or_cannot_be_enforced_is_named() {
    in_a_container(|lab| {
        let _socket = std::os::unix::net::UnixListener::bind(lab.home.join("socket")).unwrap();
        write_profile(lab, "ALLOW", json!([rule("ERRNO", &["openat"])]));
        for (options, cause) in [
            ("--image fumehood-absent", "never pulls"),
            ("--runtime absent", "untime"),
            ("--backend namespaces", "has no image"),
            ("--write socket", "not a file or a folder"),
            ("--seccomp profile.json", "denies openat"),
            ("--workspace .", "cannot enforce a workspace"),
            ("--read . --hide .env", "cannot enforce --hide"),
            ("--write . --protect .git", "cannot enforce --protect"),
            ("--write . --log audit.jsonl", "cannot hide the log"),
            ("--allow-host example.test", "cannot enforce network rules"),
        ] {
            lab.run(&format!("{options} -- echo ran"))
                .refused_with(cause);
        }
        assert_eq!(lab.run("--runtime runc -- echo ran").ok(), "ran");
        lab.host("DOCKER_HOST=unix://$PWD/absent CONTAINER_HOST=unix://$PWD/absent fumehood run -- echo ran")
            .refused_with("cannot reach the container engine");
        let no_client = format!(
            "FUMEHOOD_DOCKER=$PWD/absent plain-fumehood run --image {} -- true",
            image()
        );
        lab.host(&no_client).refused_with("no `docker` command");
    });
}

#[test]
fn a_profile_may_forbid_forking_and_one_that_stops_the_start_is_told_which_call() {
    in_a_container(|lab| {
        let denying = |calls: &[&str], words: &str| {
            write_profile(lab, "ALLOW", json!([rule("ERRNO", calls)]));
            lab.run(&format!("--seccomp profile.json {words}"))
        };
        let forks = ["clone", "fork", "vfork"];
        assert_eq!(denying(&forks, "-- probe forks 1").stdout, "0\n");
        assert_eq!(denying(&["uname"], "-- probe forks 1").ok(), "1");
        denying(&["mprotect"], "-- true").refused_with("allow mprotect");
    });
}
