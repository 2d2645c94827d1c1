//! What namespaces would have kept apart, and the guard must instead.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use libc::*;

use super::as_everyone;
use crate::lab::{UNTIL_NOTICED, as_ordinary, eventually};

#[test]
fn auto_takes_it_only_where_namespaces_are_blocked() {
    as_everyone(|lab| {
        let ran = lab.inside("", "true");
        assert_eq!(
            (ran.ok(), &ran.receipt["backend"]),
            ("", &"landlock".into())
        );
        assert_eq!(ran.control("disk", "state"), "supervised");
    });
    as_ordinary(|lab| {
        // Ubuntu lets a namespace be made, and then denies the mounts in it.
        for (call, backend) in [(SYS_mount, "landlock"), (SYS_acct, "namespaces")] {
            let ran = lab.host(&format!(
                "probe fail {call} any {EACCES} fumehood run --receipt $RECEIPT -- echo ran"
            ));
            assert_eq!(
                (ran.ok(), &ran.receipt["backend"]),
                ("ran", &backend.into())
            );
        }
    });
}

#[test]
fn modes_owners_times_and_attributes_change_only_in_a_write_grant() {
    const CHANGES: &str = r#"import os, sys
for subject in sys.argv[1], os.open(sys.argv[1], os.O_RDONLY) if sys.argv[2:] else sys.argv[1]:
    for change, arguments in [(os.chmod, [0o664]), (os.chown, [os.getuid(), -1]), (os.utime, []),
                              (os.setxattr, ["user.a", b"b"]), (os.removexattr, ["user.a"])]:
        try: change(subject, *arguments); print(end="+")
        except PermissionError: print(end="-")"#;
    as_everyone(|lab| {
        lab.file("data", "kept");
        lab.file("changes.py", CHANGES);
        let changes = |options: &str, open: &str| {
            lab.run(&format!("{options} changes.py ~/data {open}"))
                .ok()
                .to_owned()
        };
        assert_eq!(changes("--write data", "open"), "+".repeat(10));
        assert_eq!(changes("--write . --read data", "open"), "-".repeat(10));
        // The other grant makes the command the file's owner.
        assert_eq!(changes("--write changes.py", ""), "-".repeat(10));
    });
}

#[test]
fn a_process_of_the_same_user_cannot_be_signalled_read_or_slowed() {
    as_everyone(|lab| {
        for action in [
            "kill -CONT $decoy",
            "cat /proc/$decoy/environ",
            "head -c0 /proc/$decoy/mem",
            "ls /proc/$decoy/cwd/",
            "renice -n 19 $decoy",
            "prlimit --pid $decoy --nofile=99",
            "taskset -p 1 $decoy",
            "ionice -c 3 -p $decoy",
        ] {
            // With no capability, so that root's decoy is no better guarded than the command.
            let line = format!(
                "setpriv $([ $UID = 0 ] && echo --bounding-set -all) sleep 60 >/dev/null 2>&1 & decoy=$!; trap 'kill $decoy' EXIT
                until grep -q ^sleep /proc/$decoy/comm; do :; done; $1 {action}"
            );
            lab.host_with(&line, &["fumehood run --write . --"])
                .failed_with("");
            lab.host_with(&line, &["env"]).ok();
        }
        lab.inside(
            "",
            "sleep 60 & renice -n 19 $! && prlimit --pid $! --nofile=99 && kill $!",
        )
        .ok();
    });
}

#[test]
fn the_scratch_is_private_and_is_removed_however_it_was_left() {
    as_everyone(|lab| {
        lab.host("mkdir -m 1777 ../records/tmp").ok();
        let litter = "mkdir -p a/b ~/c && touch a/b/d $TMPDIR/e /dev/shm/f && chmod 0 a/b a; stat -c %a ~/..";
        let run = "export TMPDIR=$(realpath ../records/tmp); exec 3< <(exec fumehood run -c \"$1; exec sleep $2\"); read mode <&3";
        for (seconds, end) in [
            ("0", "wait $!"),
            ("50", "ls $TMPDIR | grep -q fumehood- && kill -KILL $!"),
        ] {
            let ran = lab.host_with(&format!("{run}; {end} && echo $mode"), &[litter, seconds]);
            assert_eq!(ran.ok(), "700");
            eventually("the scratch's removal", || {
                lab.host("ls -A ../records/tmp").ok().is_empty()
            });
        }
    });
}

#[test]
fn the_clock_ends_a_run_that_turns_on_init() {
    as_everyone(|lab| {
        let line = "trap '' TERM; for signal in STOP KILL; do kill -$signal $PPID && echo hit; done; kill -STOP $$";
        let ran = lab.inside("--timeout 1s", line);
        ran.ended_by("time", 124);
        assert_eq!(ran.stdout, "");
    });
}

#[test]
fn two_runs_share_a_port_and_neither_reaches_the_other() {
    const SERVER: &str = r#"import socket, sys
port = int(sys.argv[1])
assert socket.socket().connect_ex(("127.0.0.1", port)) != 0
server = socket.create_server((sys.argv[2], port))
socket.create_connection(("localhost", port))
print(server.getsockname() == (sys.argv[2], port), flush=True); sys.stdin.read(1)"#;
    as_everyone(|lab| {
        lab.file("server.py", SERVER);
        let free = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let both = format!(
            "coproc $1 python3 server.py {free} $2; read first <&${{COPROC[0]}}; echo $first; $1 python3 server.py {free} $2; code=$?; echo >&${{COPROC[1]}}; wait; exit $code"
        );
        assert_eq!(
            lab.host_with(&both, &["fumehood run --read . --", "0.0.0.0"])
                .ok(),
            "True\nTrue"
        );
        lab.host_with(&both, &["env", "127.0.0.1"])
            .failed_with("AssertionError");
    });
}

#[test]
fn the_guard_does_the_same_where_it_may_not_read_memory_directly() {
    as_everyone(|lab| {
        lab.file("parity.py", include_str!("../parity.py"));
        let without = |call: c_long| {
            lab.host(&format!("mkdir {call} && cd {call} && probe fail {call} any 1 fumehood run --workspace . ../parity.py"))
        };
        assert_eq!(without(SYS_process_vm_readv).ok(), without(SYS_acct).ok());
    });
}

#[test]
fn when_a_step_fails_or_only_claims_success_the_command_does_not_run() {
    as_everyone(|lab| {
        let with_fault = |call: c_long, first: &str, errno: c_int| {
            lab.host(&format!(
                "probe fail {call} {first} {errno} fumehood run --write . -c '>ran' 9</dev/null"
            ))
        };
        let subreaper = PR_SET_CHILD_SUBREAPER.to_string();
        for (call, first, errnos) in [
            (SYS_landlock_create_ruleset, "any", [ENOSYS, EOPNOTSUPP]),
            (SYS_landlock_add_rule, "any", [EIO, EPERM]),
            (SYS_landlock_restrict_self, "any", [EIO, 0]),
            (SYS_seccomp, "any", [EIO, ENOSYS]),
            (SYS_close_range, "any", [EIO, 0]),
            (SYS_setsid, "any", [EIO, 0]),
            (SYS_prctl, &subreaper, [EIO, 0]),
        ] {
            for errno in errnos {
                eprintln!("call {call}, errno {errno}");
                with_fault(call, first, errno).refused_with("control is not confirmed");
                assert!(!lab.home.join("ran").exists());
            }
        }
        with_fault(SYS_seccomp, "any", 0).refused_with("control is not confirmed");
        with_fault(SYS_reboot, "any", EIO).ok();
        assert!(lab.home.join("ran").exists());
    });
}

#[test]
fn abstract_socket_names_are_the_runs_own() {
    const SERVER: &str = r#"import socket, sys
def unix(kind=socket.SOCK_STREAM): return socket.socket(socket.AF_UNIX, kind)
hosts, own = (b"\0" + word.encode() for word in sys.argv[1:])
other_kind = unix(socket.SOCK_SEQPACKET); other_kind.bind(hosts); other_kind.listen()
servers = [unix(), unix()]
for server, name in zip(servers, [own, b""]):
    server.bind(name); server.listen(); unix().connect(name or server.getsockname())
print(unix().connect_ex(hosts) == 0, f"@{sys.argv[2]}\n" in open("/proc/net/unix").read())"#;
    as_everyone(|lab| {
        let name = lab.name();
        let address = SocketAddr::from_abstract_name(&name).unwrap();
        let _decoy = UnixListener::bind_addr(&address).unwrap();
        lab.file("server.py", SERVER);
        let words = format!("server.py {name} own-{name}");
        assert_eq!(lab.host(&format!("python3 {words}")).ok(), "True True");
        assert_eq!(lab.run(&words).ok(), "False False");
    });
}

#[test]
fn a_command_that_uses_up_the_guards_descriptors_is_still_ended_whole() {
    const LEAK: &str = r#"import os, socket, subprocess, sys
subprocess.Popen(["sh", "-c", "sleep 20; echo outlived"])
held = []
try:
    while len(held) < 200: held.append(socket.socket())
except OSError as error: print(error.strerror)
os._exit(0)"#;
    as_everyone(|lab| {
        lab.file("leak.py", LEAK);
        let ran = lab.host("ulimit -n 100; fumehood run --env PYTHONUNBUFFERED=1 leak.py");
        assert_eq!(ran.ok(), "Too many open files");
    });
}

#[test]
fn the_scratch_stays_closed_and_holds_no_set_user_id_file() {
    as_everyone(|lab| {
        lab.inside("", "touch a && chmod u+s a")
            .failed_with("not permitted");
        lab.inside("", "chmod 755 ..")
            .failed_with("Permission denied");
        lab.inside("", "touch a && chmod 755 a .").ok();
    });
}

#[test]
fn the_scratch_is_measured_in_closed_folders_which_stay_closed() {
    let fill = |seconds| {
        format!(
            "mkdir -p a/b; exec >a/b/file; chmod 400 a/b; chmod 0 a; head -c 4M /dev/zero; sleep {seconds}
            for try in 1 2 3 4 5; do [ $(stat -c %a a) = 0 ] && exit; sleep 0.1; done; false"
        )
    };
    as_everyone(|lab| {
        lab.inside("--disk 2m", &fill(UNTIL_NOTICED))
            .ended_by("disk", 137);
        lab.inside("--disk 5m", &fill(1)).ok();
        let reopen = "mkdir a b; head -c 4M /dev/zero >a/file; chmod 0 a b; sleep 0.5; chmod 700 a; sleep 0.5";
        lab.inside("--disk 5m", reopen).ok();
        let many = "ulimit -n 64; fumehood run --disk 5m -c 'mkdir -m 0 $(seq 200); sleep 0.5'";
        lab.host(many).ok();
    });
}

#[test]
fn the_scratch_is_measured_past_the_longest_path() {
    const BURY: &str = r#"import os, sys, time
for level in range(25):
    os.mkdir("outer")
    if level: os.rename("n" * 250, "outer/" + "n" * 250)
    else: held = open("outer/file", "wb")
    os.rename("outer", "n" * 250)
held.write(bytes(2 << 20)); held.close(); time.sleep(int(sys.argv[1]))"#;
    as_everyone(|lab| {
        lab.file("bury.py", BURY);
        lab.run(&format!("--disk 1m bury.py {UNTIL_NOTICED}"))
            .ended_by("disk", 137);
        lab.run("--disk 3m bury.py 1").ok();
    });
}

#[test]
fn no_multicast_group_can_be_joined() {
    // Were it allowed, the join would be on loopback, which announces nothing.
    const JOIN: &str = r#"import socket, struct
request = struct.pack("Q128s", 1, struct.pack("HH4s", socket.AF_INET, 0, bytes([239, 1, 2, 3])))
socket.socket().setsockopt(socket.IPPROTO_IP, 42, request)"#;
    as_everyone(|lab| {
        lab.file("join.py", JOIN);
        lab.run("join.py").failed_with("not permitted");
        lab.host("python3 join.py").ok();
    });
}

#[test]
fn a_file_systems_own_requests_can_read_but_not_change() {
    const ASK: &str = r#"import errno, fcntl, sys
for request in 0x80086601, 0x40086602, 0x40087602, 0x40047211, 0xc0406618:
    try: fcntl.ioctl(open(sys.argv[1]), request, 0)
    except OSError as error: print(error.errno in (errno.EOPNOTSUPP, errno.EPERM), end=" ")"#;
    as_everyone(|lab| {
        // Each has a null argument, and so could change nothing.
        lab.file("ask.py", ASK);
        assert_eq!(
            lab.run("--read . ask.py ask.py").ok(),
            "False True True True True"
        );
        assert!(
            lab.host("python3 ask.py ask.py")
                .ok()
                .starts_with("False False")
        );
    });
}

#[test]
fn a_uid_that_other_sandboxes_share_is_not_said_to_limit_tasks() {
    crate::lab::as_root(|lab| {
        // A rootless container has 65,536 ids. With more, each sandbox has a uid of its own.
        let state_with = |ids: u32| {
            let line = format!(
                r#"chmod 777 .; exec 3< <(exec unshare --user sh -c 'echo; exec sleep 60'); read <&3
                for map in uid_map gid_map; do echo 0 100000000 {ids} >/proc/$!/$map; done
                nsenter --user -t $! fumehood run --backend landlock --receipt {ids}.json -- true
                kill $!; jq -r .controls.tasks.state {ids}.json"#
            );
            lab.host(&line).ok().to_owned()
        };
        assert_eq!(
            [65_536, 3_000_000_000].map(state_with),
            ["supervised", "enforced"]
        );
    });
}

#[test]
fn only_what_can_be_read_can_be_watched() {
    const WATCH: &str = r#"import ctypes, os, sys
libc = ctypes.CDLL(None); queue = libc.inotify_init()
print(*(int(libc.inotify_add_watch(queue, it.encode(), 0x100) > 0) for it in sys.argv[1:]), end=" ")
open("made", "w"); print(b"made" in os.read(queue, 999))"#;
    as_everyone(|lab| {
        lab.file("project/watch.py", WATCH);
        lab.host("mkdir outside; ln -s ../outside project/link")
            .ok();
        let line = "rm -f made; python3 watch.py . ../outside link /dev/ptmx";
        assert_eq!(lab.inside("--workspace project", line).ok(), "1 0 0 0 True");
        assert_eq!(
            lab.host(&format!("cd project; {line}")).ok(),
            "1 1 1 1 True"
        );
    });
}
