//! `--seccomp FILE`.

use serde_json::{Value, json};

use crate::lab::{Lab, as_everyone};

const SECCOMP: &str = "--seccomp profile.json";

pub fn write_profile(lab: &Lab, default: &str, rules: Value) {
    let profile = json!({ "defaultAction": format!("SCMP_ACT_{default}"), "syscalls": rules });
    lab.file("profile.json", &profile.to_string());
}

pub fn rule(action: &str, names: &[&str]) -> Value {
    json!({ "names": names, "action": format!("SCMP_ACT_{action}") })
}

#[test]
pub fn a_denylist_binds_the_whole_tree_down_to_a_calls_arguments() {
    as_everyone(|lab| {
        let mut internet = rule("ERRNO", &["socket"]);
        internet["errnoRet"] = libc::EACCES.into();
        internet["args"] = json!([{ "index": 0, "value": libc::AF_INET, "op": "SCMP_CMP_EQ" }]);
        let folders = rule("ERRNO", &["mkdir", "mkdirat", "mkdri"]);
        write_profile(lab, "ALLOW", json!([folders, internet]));
        let socket = |family| format!("perl -e 'socket(S, {family}, 1, 0) or die $!'");
        for (line, error) in [
            ("sh -c 'mkdir a'", "not permitted"),
            (&socket(libc::AF_INET), "Permission denied"),
        ] {
            lab.inside(SECCOMP, line).failed_with(error);
            lab.inside("", line).ok();
        }
        let ran = lab.inside(SECCOMP, &socket(libc::AF_UNIX));
        assert_eq!(
            (ran.ok(), ran.control("syscalls", "state")),
            ("", "enforced")
        );
        let mechanism = ran.control("syscalls", "mechanism");
        let (known, unknown) = mechanism.split_once("no call named").unwrap();
        assert!(known.contains("profile.json") && unknown.ends_with(" mkdri)"));
    });
}

#[test]
pub fn a_profile_cannot_allow_what_the_built_in_filter_forbids() {
    as_everyone(|lab| {
        let wanted = rule("LOG", &["process_vm_readv", "unshare", "add_key"]);
        write_profile(lab, "ALLOW", json!([wanted]));
        for action in ["read-memory", "unshare", "keyring"] {
            lab.host(&format!("probe {action}")).ok();
            lab.run(&format!("{SECCOMP} -- probe {action}"))
                .failed_with("not permitted");
        }
    });
}

#[test]
pub fn an_allowlist_from_a_policy_file_allows_only_what_it_names() {
    as_everyone(|lab| {
        lab.file("p.toml", "version = 1\nseccomp = 'profile.json'");
        let mut needed = Vec::from_iter(
            "execve exit_group brk mmap mprotect munmap openat read pread64 close fstat newfstatat arch_prctl write"
                .split(' '),
        );
        write_profile(lab, "ERRNO", json!([rule("ALLOW", &needed)]));
        lab.run("--policy p.toml -- uname")
            .failed_with("allow futex");
        needed.push("futex");
        write_profile(lab, "ERRNO", json!([rule("ALLOW", &needed)]));
        lab.run("--policy p.toml -- uname")
            .failed_with("not permitted");
        needed.push("uname");
        write_profile(lab, "ERRNO", json!([rule("ALLOW", &needed)]));
        assert_eq!(lab.run("--policy p.toml -- uname").ok(), "Linux");
    });
}

#[test]
pub fn a_profile_that_stops_the_command_from_starting_is_told_which_call() {
    as_everyone(|lab| {
        let denying = |action, call| {
            write_profile(lab, "ALLOW", json!([rule(action, &[call])]));
            lab.run(&format!("{SECCOMP} -- uname"))
        };
        denying("ERRNO", "execve").refused_with("denies execve");
        denying("ERRNO", "mmap").failed_with("allow mmap");
        denying("KILL_PROCESS", "brk").failed_with("allow brk");
        let killed = denying("KILL_PROCESS", "uname");
        killed.failed_with("SCMP_ACT_ERRNO");
        assert_eq!(killed.code, 128 + libc::SIGSYS);
        denying("ERRNO", "brk").ok();
        // Docker takes each of these for no filter at all.
        for empty in ["", "{}"] {
            lab.file("profile.json", empty);
            lab.run(&format!("{SECCOMP} -- uname"))
                .refused_with("cannot use the seccomp profile");
        }
    });
}
