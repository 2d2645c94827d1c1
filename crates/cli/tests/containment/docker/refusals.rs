//! A script in front of the real client drops a setting, or lies about one.

use serde_json::json;

use super::{image, in_a_container, replace_client};
use crate::lab::{Lab, Ran};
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
        for (dropped, control) in [
            ("--user", "identity"),
            ("--cap-drop", "privileges"),
            ("--security-opt=no-new", "privileges"),
            ("--security-opt=seccomp", "syscalls"),
            ("--read-only", "filesystem"),
            ("--memory", "memory"),
            ("--pids-limit", "tasks"),
            ("--cpus", "cpu"),
            ("--tmpfs", "disk"),
            ("--shm-size", "disk"),
            ("--ulimit", "privileges"),
        ] {
            with_fault(lab, dropped, "", "")
                .refused_with(&format!("the {control} control is not confirmed"));
        }
        for (lie, control) in [
            (r#"/PidMode/s/""/"host"/"#, "processes"),
            ("s/nosuid,//", "disk"),
        ] {
            with_fault(lab, "--nothing", lie, "").refused_with(&format!("the {control} control"));
        }
        with_fault(lab, "--mount", "", "--read .").refused_with("dropped a grant");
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
fn a_setting_that_the_engine_only_claims_stops_the_run() {
    in_a_container(|lab| {
        let all_dropped = r#"/CapDrop/s/null/["ALL"]/"#;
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
        lab.host("DOCKER_HOST=unix://$PWD/absent fumehood run -- echo ran")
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
