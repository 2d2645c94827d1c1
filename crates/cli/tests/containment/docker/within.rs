//! fumehood inside a container with Docker's default settings, where there are no namespaces to be had.

use super::{engine, image, with_engine};
use crate::lab::{Lab, Ran, as_root, cannot_run};

/// Runs a shell line in the lab's home, in a container that has the lab and this machine's /usr.
pub fn in_default_container(lab: &Lab, user: &str, line: &str) -> Ran {
    let run = r#"docker run --rm --network none --user $1 -v /usr:/usr:ro -v $PWD:$PWD -w $PWD \
        -v "$(realpath ../bin/plain-fumehood)":/bin/fumehood:ro -e PATH=/usr/bin:/bin $2 timeout -s KILL 200 bash -c "$3""#;
    lab.host_with(run, &[user, image(), line])
}

#[test]
fn the_walls_hold_for_root_and_for_another_user() {
    const CHECKS: &str = r#"mkdir project; echo decoy | tee secret >project/.env; cd project
        python3 -m http.server -b 127.0.0.1 -d .. 8000 2>/dev/null >&2 &
        until curl -so /dev/null localhost:8000; do sleep 0.1; done
        try() { for options in "" "$2"; do fumehood run --workspace . $options -c "$1" >/dev/null 2>&1; printf "$? "; done; }
        ! unshare --user true 2>/dev/null && fumehood doctor | head -1
        try 'cat ../secret' '--read ../secret'
        try 'cat .env' '--hide !.env'
        try 'touch .envrc' '--protect !.envrc'
        try 'chmod 600 ../secret' '--write ../secret'
        try 'curl -f localhost:8000/secret' '--host-port 8000'
        try 'python3 -c "import time; held = b\"x\" * 99_000_000; time.sleep(1)"' '--memory 32m'
        fumehood run -- grep CapEff /proc/self/status
        fumehood run -c '(setsid sleep 59 &); sleep 0.2'; ! grep -as '^sleep.59' /proc/*/cmdline && ls -A /tmp"#;
    for user in ["0:0", "4321:4321"] {
        with_engine(|| {
            if engine().is_podman {
                return cannot_run("Podman's default settings allow namespaces");
            }
            as_root(|lab| {
                lab.host(&format!("chown {user} .")).ok();
                assert_eq!(
                    in_default_container(lab, user, CHECKS).ok(),
                    "backend: landlock\n1 0 1 0 1 0 1 0 7 0 0 137 CapEff:\t0000000000000000"
                );
            });
        });
    }
}

#[test]
fn only_what_can_be_read_can_be_watched() {
    const WATCH: &str = r#"import ctypes, os, select, sys
libc = ctypes.CDLL(None); most = int(open("/proc/sys/fs/inotify/max_user_instances").read())
kept, other = libc.inotify_init1(os.O_NONBLOCK), libc.inotify_init1(os.O_CLOEXEC)
for _ in range(min(most, 2000) + 1): os.close(libc.inotify_init1(0))
print(*(int(libc.inotify_add_watch(os.dup(kept), it.encode(), 0x100) > 0) for it in sys.argv[1:]), end=" ")
open("made", "w"); print(b"made" in os.read(kept, 999), select.select([other], [], [], 0)[0], end=" ")
print(os.get_blocking(kept), os.get_inheritable(kept), os.get_inheritable(other))"#;
    const CHECKS: &str = r#"cd project; ln -s ../outside link
        for by in "fumehood run --workspace . --" ""; do rm -f made; $by python3 watch.py . ../outside link; done"#;
    with_engine(|| {
        if engine().is_podman {
            return cannot_run("Podman's default settings allow namespaces");
        }
        as_root(|lab| {
            lab.file("project/watch.py", WATCH);
            lab.host("mkdir outside; chown -R 4321 .").ok();
            assert_eq!(
                in_default_container(lab, "4321:4321", CHECKS).ok(),
                "1 0 0 True [] False True False\n1 1 1 True [] False True False"
            );
        });
    });
}

#[test]
fn the_binary_needs_no_library_of_its_image() {
    with_engine(|| {
        as_root(|lab| {
            let line = r#"mkdir -p root/bin && mkdir -m 1777 root/tmp && cp /bin/busybox root/bin/sh && cp -L ../bin/plain-fumehood root/bin/fumehood
                image=$(tar -C root -c . | docker import -) && trap 'docker rmi $image >/dev/null' EXIT
                docker run --rm --network none $image fumehood run -c 'echo >a && ! (echo >/a) 2>/dev/null && echo ran'"#;
            assert_eq!(lab.host(line).ok(), "ran");
        });
    });
}

#[test]
fn the_walls_hold_on_a_musl_system_with_and_without_namespaces() {
    // As on Alpine, /bin and /lib are folders of their own, and there is no glibc.
    const SYSTEM: &str = r#"set -e; mkdir -p root/{bin,etc,lib,usr/bin,home/project}; mkdir -m 1777 root/tmp
        cp /bin/busybox root/bin; for name in sh cat ls head; do ln -s busybox root/bin/$name; done
        cp -L /lib/ld-musl-* root/lib; cp -L ../bin/plain-fumehood root/bin/fumehood
        echo 'root:x:0:0::/root:/bin/sh' >root/etc/passwd; echo decoy | tee root/home/secret >root/home/project/.env
        chown -R 4321 root/home
        printf '#include <pwd.h>\n#include <stdio.h>\n#include <unistd.h>\nint main() { puts(getpwuid(getuid()) ? "known" : "unknown"); }' |
            musl-gcc -xc - -o root/usr/bin/me
        image=$(tar -C root -c . | docker import -); trap 'docker rmi $image >/dev/null' EXIT
        for options in '' '--security-opt seccomp=unconfined --security-opt systempaths=unconfined'; do
            docker run --rm --network none --user 4321:4321 -w /home/project $options $image sh -c "$1"
        done"#;
    const CHECKS: &str = r#"try() { for options in "" "$2"; do fumehood run --workspace . $options -c "$1" >/dev/null 2>&1; printf "$? "; done; }
        fumehood doctor | head -1; try 'cat ../secret' '--read ../secret'; try 'cat .env' '--hide !.env'; fumehood run -- me"#;
    with_engine(|| {
        if engine().is_podman || engine().is_rootless {
            return cannot_run("it needs the default settings of a rootful Docker");
        }
        as_root(|lab| {
            assert_eq!(
                lab.host_with(SYSTEM, &[CHECKS]).ok(),
                "backend: landlock\n1 0 1 0 known\nbackend: namespaces\n1 0 1 0 known"
            );
        });
    });
}

#[test]
fn the_service_runs_warm_jobs_with_no_privilege() {
    const ASK: &str = r#"fumehood serve --jobs 1 2>/dev/null & until curl -so /dev/null localhost:8642/healthz; do sleep 0.1; done
        echo decoy >secret
        for path in /usr/bin/env $PWD/secret; do
            curl -s localhost:8642/v1/run -d "{\"language\": \"python\", \"code\": \"open('$path')\"}" | grep -o '"backend":"[a-z]*"\|"code":[0-9]\|"warm":true\|"tasks":{"state":"[a-z]*"'
        done | xargs
        kill $!; wait $! && ls -A /tmp"#;
    for (user, tasks) in [("0:0", "enforced"), ("4321:4321", "supervised")] {
        with_engine(|| {
            as_root(|lab| {
                lab.host(&format!("chown {user} .")).ok();
                let seen =
                    |code| format!("backend:landlock warm:true code:{code} tasks:{{state:{tasks}");
                assert_eq!(
                    in_default_container(lab, user, ASK).ok(),
                    format!("{} {}", seen(0), seen(1))
                );
            });
        });
    }
}
