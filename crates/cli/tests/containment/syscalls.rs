//! Raw system calls from native code.

use crate::lab::{Lab, as_everyone, as_root, cannot_run};

fn assert_denied(lab: &Lab, action: &str, error: &str) {
    if lab.host(&format!("probe {action}")).code != 0 {
        return cannot_run(&format!(
            "this host refuses {action} even without a sandbox"
        ));
    }
    lab.run(&format!("-- probe {action}")).failed_with(error);
}

#[test]
pub fn what_any_user_may_do_outside_is_refused_inside() {
    as_everyone(|lab| {
        for action in [
            "ptrace",
            "read-memory",
            "unshare",
            "clone",
            "keyring",
            "io_uring",
        ] {
            assert_denied(lab, action, "Operation not permitted");
        }
        assert_denied(lab, "clone3", "not implemented");
        assert_denied(lab, "uevent-socket", "not supported");
    });
}

#[test]
pub fn what_root_may_do_outside_is_refused_inside() {
    as_root(|lab| {
        for action in ["bpf", "mount", "type", "type-high-bits"] {
            assert_denied(lab, action, "Operation not permitted");
        }
        assert_denied(lab, "packet-socket", "not supported");
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
pub fn the_32_bit_entry_kills_its_caller() {
    as_everyone(|lab| {
        assert_denied(lab, "i386", "");
        assert_eq!(
            lab.run("-- probe i386").receipt["outcome"]["signal"],
            libc::SIGSYS
        );
    });
}

#[test]
pub fn the_hosts_core_handler_stays_off() {
    as_everyone(|lab| {
        let line = "ulimit -c 0 && while read a b c d soft rest; do [ $b != core ] || echo $soft; done </proc/self/limits";
        assert_eq!((lab.inside("", line).ok(), lab.host(line).ok()), ("1", "0"));
    });
}

#[test]
pub fn a_callers_own_limit_on_core_dumps_does_not_turn_the_handler_on() {
    as_everyone(|lab| {
        let may_raise = lab.host("ulimit -c 0; ulimit -Hc 1").code == 0;
        let ran = lab.host(
            "ulimit -c 0; fumehood run --receipt $RECEIPT -- awk '/core/ { print $5 }' /proc/self/limits",
        );
        assert_eq!(ran.ok(), if may_raise { "1" } else { "0" });
        // Where it cannot be kept off, the receipt must say so.
        let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        let starts = pattern.starts_with('@') || (pattern.starts_with('|') && !may_raise);
        let misses = ran.receipt["controls"]["privileges"]["misses"].to_string();
        assert_eq!(misses.contains("core handler"), starts, "{ran:#?}");
    });
}

#[test]
pub fn no_lease_can_hold_up_the_hosts_opens() {
    as_everyone(|lab| {
        lab.file("decoy", "");
        let line = r#"python3 -c 'import fcntl; fcntl.fcntl(open("decoy"), fcntl.F_SETLEASE, fcntl.F_RDLCK)'"#;
        lab.inside("--read .", line).failed_with("Invalid argument");
        lab.host(line).ok();
        // F_SETDELEG is a lease by another name, and the next commands could be as well.
        // F_SET_RW_HINT would leave a mark on a read-only file.
        for command in [1040, 1041, 18, 39, 1036] {
            assert_denied(lab, &format!("fcntl {command}"), "Invalid argument");
        }
        for command in [libc::F_GETOWN, libc::F_OFD_SETLKW, libc::F_GET_SEALS] {
            lab.run(&format!("-- probe fcntl {command}")).ok();
        }
    });
}
