//! What namespaces give for nothing, and the guard must stand in for without them.

use std::net::UdpSocket;

use super::here;
use crate::lab::{Lab, as_root};
use crate::landlock::{either, on_each_backend};

/// Asserts that a Python program prints the same inside as outside.
fn is_as_outside(lab: &Lab, program: &str) {
    lab.file("program.py", program);
    let (inside, outside) = (lab.run("program.py"), lab.host("python3 program.py"));
    assert_eq!((inside.ok(), inside.stderr.as_str()), (outside.ok(), ""));
    assert!(!outside.ok().is_empty());
}

#[test]
fn loopback_udp_behaves_as_outside() {
    let program = r#"import os, select, signal, socket, struct, threading, time
def new(family=socket.AF_INET, bound=None):
    made = socket.socket(family, socket.SOCK_DGRAM)
    bound and made.bind((bound, 0))
    return made
def error(call):
    try: call()
    except OSError as raised: return type(raised).__name__, raised.errno
server, client = new(bound="0.0.0.0"), new()
address = ("127.0.0.1", server.getsockname()[1])
for datagram in b"first", b"", b"long" * 9, b"last": client.sendto(datagram, address)
print(server.recv(99), server.recvfrom(99)[0], server.recvfrom(99, socket.MSG_PEEK)[0], server.recvmsg(4)[:3])
datagram, source = server.recvfrom(99)
print(datagram, source == ("127.0.0.1", client.getsockname()[1]))
client.connect(address); os.write(client.fileno(), b"a"); client.sendmsg([b"b", b"c"])
print(server.recvfrom(9)[0], server.recvfrom(9)[0], client.getpeername() == address, client.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE))
threading.Timer(0.1, server.sendto, [b"late", source]).start()
print(client.recvfrom(9) == (b"late", address), select.select([client], [], [], 0)[0])
print(error(lambda: new().bind(address)), error(lambda: new().send(b"a")), error(lambda: client.recvfrom(9, socket.MSG_DONTWAIT)))
client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 50000))
print(error(lambda: client.recvfrom(9)))
def ring(*_): raise TimeoutError
signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.1)
print(error(lambda: server.recvfrom(9)))
server.close(); new().bind(address)
both = new(socket.AF_INET6); both.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0); both.bind(("::", 0))
new().sendto(b"4", ("127.0.0.1", both.getsockname()[1])); new(socket.AF_INET6).sendto(b"6", ("::1", both.getsockname()[1]))
print([both.recvfrom(9)[1][0] for _ in "46"])
"#;
    on_each_backend(|lab| is_as_outside(lab, program));
}

#[test]
fn a_port_of_loopback_is_not_the_hosts_in_either_direction() {
    on_each_backend(|lab| {
        let decoy = UdpSocket::bind("127.0.0.1:0").unwrap();
        decoy.set_nonblocking(true).unwrap();
        let port = decoy.local_addr().unwrap().port();
        let program = format!(
            "import os, socket\ns = socket.socket(type=socket.SOCK_DGRAM); a = ('127.0.0.1', {port})\ns.sendto(b'a', a)
moved = socket.socket(fileno=os.dup(s.fileno()), type=socket.SOCK_DGRAM, family=socket.AF_INET)
try: moved.sendto(b'a', a)\nexcept OSError: pass
socket.socket(type=socket.SOCK_DGRAM).bind(a)"
        );
        lab.file("program.py", &program);
        lab.run("program.py").ok();
        assert!(decoy.recv(&mut [0]).is_err());
        lab.host("python3 program.py").failed_with("already in use");
        assert!(decoy.recv(&mut [0]).is_ok());
    });
}

const SEGMENTS: &str = r#"import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_ssize_t
"#;

#[test]
fn shared_memory_and_nameless_files_behave_as_outside() {
    let program = r#"key = os.getpid() + 0x66000000
made = libc.shmget(key, 4096, 0o3600); place = libc.shmat(made, 0, 0)
print(libc.shmget(key, 4096, 0o3600), ctypes.get_errno(), libc.shmget(key, 0, 0) == made, libc.shmget(key, 9999, 0), libc.shmget(key + 1, 0, 0))
if not os.fork(): ctypes.memmove(libc.shmat(made, 0, 0), b"shared", 6); os._exit(0)
os.wait(); status = (ctypes.c_uint32 * 28)()
print(ctypes.string_at(place), libc.shmctl(made, 2, status), status[0] == key, status[22])
print(libc.shmctl(made, 0, 0), libc.shmget(key, 0, 0), ctypes.string_at(place))
name = b"/decoy-%d" % key
os.write(libc.shm_open(name, os.O_CREAT | os.O_RDWR, 0o600), b"posix")
print(os.read(libc.shm_open(name, os.O_RDONLY, 0), 9), libc.shm_unlink(name), libc.tmpfile() != 0)
"#;
    on_each_backend(|lab| is_as_outside(lab, &[SEGMENTS, program].concat()));
}

#[test]
fn no_segment_outlives_its_run_or_passes_the_memory_limit() {
    on_each_backend(|lab| {
        // No other test makes one of this size.
        let size = 4096 * 300 + lab.uid % 100 + 1;
        let count = format!("awk '$4 == {size}' /proc/sysvipc/shm | wc -l");
        let program = format!("{SEGMENTS}print(libc.shmget(0, {size}, 0o1600) >= 0)");
        let line = format!(
            r#"fumehood run -- python3 -c "$1"; for _ in $(seq 100); do [ $({count}) = 0 ] && break; sleep 0.1; done; {count}"#
        );
        assert_eq!(lab.host_with(&line, &[&program]).ok(), "True\n0");
        let greedy = "for _ in range(8): place = libc.shmat(libc.shmget(0, 40 << 20, 0o1600), 0, 0); assert place != -1; ctypes.memset(place, 1, 40 << 20); libc.shmdt(ctypes.c_void_p(place))";
        lab.file("greedy.py", &[SEGMENTS, greedy].concat());
        lab.run("--memory 1g greedy.py").ok();
        // With namespaces and no cgroup, the receipt lists a detached segment as a miss.
        let ran = lab.run("--memory 100m greedy.py");
        let misses = ran.receipt["controls"]["memory"]["misses"].to_string();
        assert!(
            ran.code != 0
                || (ran.receipt["backend"] == "namespaces" && misses.contains("shared memory")),
            "{ran:?}"
        );
    });
}

#[test]
fn the_doctor_offers_a_profile_where_apparmor_restricts_namespaces() {
    as_root(|lab| {
        let doctor = |value| {
            let line = format!(
                "mount -t tmpfs none /proc/sys/kernel; echo {value} >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
                setpriv --reuid 54321 --regid 54321 --clear-groups fumehood doctor"
            );
            lab.host_with(r#"unshare -m sh -c "$1""#, &[&line])
        };
        let advice = "doctor --apparmor | sudo tee /etc/apparmor.d/fumehood";
        assert!(doctor(1).ok().contains(advice) && !doctor(0).ok().contains(advice));
        let ran = lab.host("cp ../bin/fumehood 'a {b}'; './a {b}' doctor --apparmor");
        let attached = format!(
            "profile fumehood \"{}/a \\{{b\\}}\" flags=(unconfined) {{\n  userns,",
            lab.home.display()
        );
        assert!(ran.ok().contains(&attached), "{ran:?}");
    });
}

#[test]
fn every_process_can_be_listed_but_init_shows_no_address() {
    on_each_backend(|lab| {
        // The 28th field is where the stack starts.
        let line = r#"echo A=decoy >.env; w -c 'set -e; for name in status statm comm; do cat /proc/$PPID/$name >/dev/null; done
            cut -d " " -f 28 /proc/$PPID/stat /proc/$$/stat | sed "s/^[1-9].*/address/"
            cat /proc/$PPID/maps /proc/$PPID/environ 2>/dev/null | wc -c'"#;
        assert_eq!(here(lab, line).ok(), "0\naddress\n0");
    });
}

#[test]
fn an_archive_of_anothers_files_unpacks_and_gives_nothing_away() {
    on_each_backend(|lab| {
        let line = "echo a >a; tar --owner=1234 --group=1234 -cf a.tar a; rm a; w -- tar xf a.tar; stat -c %u a";
        assert_eq!(here(lab, line).ok(), lab.uid.to_string());
        let given = here(lab, "w -c 'id -u; chown 1234 a'");
        if given.stdout.trim() != "0" {
            given.failed_with(either("Invalid argument", "not permitted"));
        }
        here(lab, "w --protect a -- chown 1234 a").failed_with("denied write");
    });
}

#[test]
fn a_missing_file_in_the_sandboxs_own_home_is_no_denial() {
    on_each_backend(|lab| {
        let line = "w --explain -c 'mkdir ~/a/b 2>/dev/null; mkdir -p ~/a/b; echo >${TMPPREFIX:-/tmp/zsh}1'";
        let ran = here(lab, &format!("echo A=decoy >.env; {line}"));
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
    });
}
