//! Each step of the set-up is made to fail, by a seccomp filter around fumehood. No switch in the
//! product is involved, so these run the code that users run.

use libc::*;

use crate::lab::{Lab, Ran, as_everyone};

const ANY: c_long = -1;

/// A call, its first argument, and whether a false success is tried as well as an error.
const STEPS: &[(c_long, c_long, bool)] = &[
    (SYS_signalfd4, ANY, false),
    (SYS_socketpair, ANY, false),
    (SYS_timerfd_create, ANY, false),
    (SYS_timerfd_settime, ANY, true),
    (SYS_close_range, ANY, true),
    (SYS_unshare, ANY, true),
    (SYS_unshare, CLONE_NEWNET as c_long, true),
    (SYS_sethostname, ANY, false),
    (SYS_mount, ANY, false),
    (SYS_open_tree, ANY, false),
    (SYS_mount_setattr, ANY, true),
    (SYS_setresgid, ANY, false),
    (SYS_setresuid, ANY, false),
    (SYS_fsopen, ANY, false),
    (SYS_fsconfig, ANY, true),
    (SYS_fsmount, ANY, false),
    (SYS_move_mount, ANY, true),
    (SYS_fchdir, ANY, true),
    (SYS_mknodat, ANY, true),
    (SYS_pivot_root, ANY, true),
    (SYS_umount2, ANY, true),
    (SYS_setsid, ANY, true),
    (SYS_socket, ANY, false),
    (SYS_prlimit64, ANY, false),
    (SYS_prctl, PR_SET_DUMPABLE as c_long, false),
    (SYS_prctl, PR_CAPBSET_DROP as c_long, true),
    (SYS_prctl, PR_SET_NO_NEW_PRIVS as c_long, false),
    (SYS_capset, ANY, true),
    (SYS_landlock_add_rule, ANY, false),
    (SYS_landlock_restrict_self, ANY, true),
    (SYS_seccomp, ANY, true),
];

/// The outer shell leaves a descriptor open for fumehood to close.
fn with_fault(lab: &Lab, call: c_long, first: c_long, errno: c_int, options: &str) -> Ran {
    let first = if first == ANY {
        "any".into()
    } else {
        first.to_string()
    };
    lab.host(&format!(
        "rm -f ran; probe fail {call} {first} {errno} fumehood run --backend namespaces --receipt $RECEIPT --write . {options} -c '>ran' 9</dev/null"
    ))
}

#[test]
fn when_any_step_fails_or_only_claims_success_the_command_does_not_run() {
    as_everyone(|lab| {
        for &(call, first, also_lie) in STEPS {
            for errno in [EIO].into_iter().chain(also_lie.then_some(0)) {
                eprintln!("call {call}, first argument {first}, errno {errno}");
                let ran = with_fault(lab, call, first, errno, "");
                ran.refused_with("control is not confirmed");
                ran.refused_with("\n  fix: ");
                assert_eq!(ran.receipt["outcome"]["kind"], "refused");
                assert!(!lab.home.join("ran").exists());
            }
        }
        // The receipt itself is opened with this call.
        lab.host(&format!(
            "probe fail {SYS_openat2} any {EIO} fumehood run --backend namespaces -- true"
        ))
        .refused_with("control is not confirmed");
        with_fault(lab, SYS_reboot, ANY, EIO, "").ok();
        assert!(lab.home.join("ran").exists());
    });
}

#[test]
fn a_host_without_user_namespaces_is_refused_whatever_is_waived() {
    as_everyone(|lab| {
        let everything = "identity,privileges,filesystem,network,syscalls,processes,environment";
        let line = format!(
            "echo 0 >/proc/sys/user/max_user_namespaces && fumehood run --backend namespaces --waive {everything} -- echo ran"
        );
        // The limit is that of the test's own user namespace.
        lab.host_with(r#"unshare --user --map-root-user sh -c "$1""#, &[&line])
            .refused_with("allow user namespaces");
    });
}

#[test]
fn only_a_waiver_of_the_failed_control_lets_the_run_go_on() {
    as_everyone(|lab| {
        for (call, first, control) in [
            (SYS_seccomp, ANY, "syscalls"),
            (SYS_unshare, CLONE_NEWNET.into(), "network"),
        ] {
            with_fault(lab, call, first, EIO, "--waive memory")
                .refused_with(&format!("--waive {control}"));
            let ran = with_fault(lab, call, first, EIO, &format!("--waive {control}"));
            assert_eq!((ran.ok(), ran.control(control, "state")), ("", "waived"));
            assert_eq!(ran.control("filesystem", "state"), "enforced");
        }
        assert_eq!(
            lab.run("--waive network -- true")
                .control("network", "state"),
            "enforced"
        );
    });
}

#[test]
fn a_kernel_without_landlock_runs_and_does_not_claim_it() {
    as_everyone(|lab| {
        let without = with_fault(lab, SYS_landlock_create_ruleset, ANY, ENOSYS, "");
        assert_eq!(
            (without.ok(), without.control("filesystem", "mechanism")),
            ("", "a mount namespace")
        );
        assert!(
            lab.run("-- true")
                .control("filesystem", "mechanism")
                .contains("Landlock")
        );
    });
}
