//! What a runtime sizes itself from.

use crate::lab::cannot_run;
use crate::landlock::{either, on_each_backend};

#[test]
fn the_processors_shown_are_the_sandboxs_share() {
    let all = std::thread::available_parallelism().unwrap().to_string();
    if all == "1" {
        return cannot_run("it needs two processors");
    }
    on_each_backend(|lab| {
        let line = "nproc; python3 -c 'import os; print(len(os.sched_getaffinity(0)))'";
        assert_eq!(lab.inside("--cpus 0.9", line).ok(), "1\n1");
        assert_eq!(lab.inside("", "nproc").ok(), all);
        // It is told of one, and may still run on any.
        let allowed = "grep Cpus_allowed: /proc/self/status";
        assert_eq!(lab.inside("--cpus 1", allowed).ok(), lab.host(allowed).ok());
    });
}

#[test]
fn the_memory_shown_is_the_limit_and_cannot_be_raised_there() {
    on_each_backend(|lab| {
        let of_cgroup = "cd /sys/fs/cgroup; f=$(ls memory.max memory/memory.limit_in_bytes 2>/dev/null); cat $f";
        let line = either(
            format!(
                "echo $(($(sed -n 's/MemTotal: *\\(.*\\) kB/\\1/p' /proc/meminfo) * 1024)); {of_cgroup}"
            ),
            "for _ in 1 2; do echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE))); done".into(),
        );
        assert_eq!(
            lab.inside("--memory 200m", &line).ok(),
            "209715200\n209715200"
        );
        assert!(
            !lab.inside("--memory none", &line)
                .stdout
                .contains("209715200")
        );
        let raise =
            format!("{of_cgroup} >/dev/null; ! echo 999999999 >$f && ! mkdir $(dirname $f)/a");
        lab.inside("--memory 200m", &raise).ok();
    });
}

#[test]
fn only_the_harmless_parts_of_sys_can_be_read() {
    on_each_backend(|lab| {
        let (harmless, other) = (
            "cat /sys/devices/system/cpu/online",
            "cat /sys/class/net/lo/address",
        );
        assert_eq!(lab.inside("", harmless).ok(), lab.host(harmless).ok());
        lab.inside("", other).failed_with("cat: ");
        assert_eq!(lab.inside("--read /sys", other).ok(), lab.host(other).ok());
        // No other process's cgroup shows through the mounts.
        let folders = lab.inside("", "find /sys/fs/cgroup -mindepth 2 -type d | wc -l");
        assert!(either(folders.ok() == "0", true), "{folders:?}");
    });
}

#[test]
fn native_only_java_sizes_its_heap_from_the_limit() {
    on_each_backend(|lab| {
        let line =
            "java -XX:+PrintFlagsFinal -version | awk '/ MaxHeapSize/ { print $4 / 1048576 }'";
        assert_eq!(lab.inside("--memory 1g", line).ok(), "256");
        assert_eq!(lab.inside("--memory none", line).ok(), lab.host(line).ok());
    });
}

#[test]
fn a_program_that_was_just_written_runs() {
    const LOOP: &str = r##"import os
for _ in range(100):
    file = os.open("program", os.O_WRONLY | os.O_CREAT, 0o755); os.write(file, b"#!/bin/true"); os.close(file)
    os.waitpid(os.posix_spawn("program", ["program"], {}), 0)
print("all ran")"##;
    on_each_backend(|lab| {
        lab.file("project/loop.py", LOOP);
        assert_eq!(super::here(lab, "w -- python3 loop.py").ok(), "all ran");
    });
}

#[test]
fn runs_with_the_same_pid_in_two_containers_have_different_uids() {
    crate::lab::as_root(|lab| {
        let line = r#"run() { unshare --pid --fork --mount-proc fumehood run --backend landlock -c "id -u; $1"; }
            mkfifo go; run 'exec cat' <go | { exec 3>go; head -1; run : 3>&-; }"#;
        let ran = lab.host(line);
        let uids = Vec::from_iter(ran.ok().lines());
        assert!(uids.len() == 2 && uids[0] != uids[1], "{ran:#?}");
    });
}
