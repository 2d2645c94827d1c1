//! Bounded floods. Root usually has cgroups and an ordinary user does not, which covers both ways.

use crate::lab::{Lab, UNTIL_NOTICED, as_everyone};
use crate::landlock::either;

#[test]
pub fn memory_is_limited_however_it_is_held() {
    as_everyone(|lab| {
        for flood in [
            "memory",
            "memory-in-children",
            "memory-in-file",
            "memory-in-thread",
        ] {
            lab.run(&format!("--memory 24m -- probe {flood} 64"))
                .ended_by("memory", 137);
            let roomy = lab.run(&format!("--memory 200m -- probe {flood} 64"));
            roomy.ok();
            let peak = roomy.receipt["usage"]["peak_memory_bytes"]
                .as_u64()
                .unwrap()
                >> 20;
            assert!((32..200).contains(&peak), "{roomy:#?}");
        }
        // Without namespaces the scratch is in memory only if the host's temporary folder is.
        let in_scratch = |memory, seconds| {
            let line = format!("head -c 64M /dev/zero >big; sleep {seconds}");
            lab.host(&format!(
                "{} fumehood run --receipt $RECEIPT --memory {memory} -c '{line}'",
                either("", "TMPDIR=/dev/shm")
            ))
        };
        in_scratch("24m", UNTIL_NOTICED).ended_by("memory", 137);
        in_scratch("200m", 2).ok();
    });
}

/// The flood must end a run with 24 MiB, and fit in one with plenty.
fn assert_counted(lab: &Lab, setting: &str, words: &str) {
    let run = |memory| {
        lab.host(&format!(
            "{setting} fumehood run --receipt $RECEIPT --memory {memory} {words}"
        ))
    };
    eprintln!("{words}");
    run("24m").ended_by("memory", 137);
    run("1g").ok();
}

#[test]
pub fn memory_that_no_process_is_charged_with_is_limited() {
    as_everyone(|lab| {
        // These may be judged by the host's total, which other tests move, so they are large.
        for line in [
            "probe memory-non-dumpable 200",
            "probe memory-in-mapped-file 200",
            "probe memory-in-shared-mapping 200",
            "probe memory-in-own-table 200",
        ] {
            assert_counted(lab, "", &format!("-- {line}"));
        }
    });
}

#[test]
pub fn an_unreadable_program_or_an_unlinked_mapping_hides_no_memory() {
    as_everyone(|lab| {
        let in_memory = either("", "TMPDIR=/dev/shm");
        assert_counted(lab, in_memory, "-- probe memory-in-unlinked-file 200");
        // A program that cannot be read starts out non-dumpable, with no call that could be refused.
        let line = "cat >closed && chmod 111 closed && exec ./closed memory-in-file 200";
        assert_counted(lab, "", &format!("-c '{line}' <../bin/probe"));
    });
}

#[test]
pub fn socket_buffers_count_as_memory() {
    as_everyone(|lab| {
        let trial = lab.run("-- true");
        let has_cgroup = !trial.control("memory", "mechanism").contains("no cgroup");
        for kind in ["tcp", "unaccepted", "netlink"]
            .into_iter()
            .chain(either(Some("udp"), None))
            .chain(has_cgroup.then_some("unix"))
        {
            assert_counted(lab, "", &format!("-- probe memory-in-sockets 64 {kind}"));
        }
    });
}

#[test]
pub fn the_receipt_says_how_memory_is_limited_and_what_that_misses() {
    as_everyone(|lab| {
        let ran = lab.run("-- true");
        let mechanism = ran.control("memory", "mechanism");
        // No kernel keeps all socket buffers within a cgroup's limit.
        assert_eq!(ran.control("memory", "state"), "supervised");
        let misses = ran.receipt["controls"]["memory"]["misses"].to_string();
        assert!(misses.contains("socket"), "{ran:#?}");
        assert_eq!(
            misses.contains("pipes"),
            !mechanism.starts_with("cgroup v"),
            "{ran:#?}"
        );
        // The emulated hosts say what they offer, so that a fallback there cannot pass unseen.
        if let Ok(expected) = std::env::var("EXPECT_CGROUP_FOR_ROOT")
            && lab.uid == 0
        {
            assert!(mechanism.starts_with(&expected), "{ran:#?}");
        }
        assert_eq!(
            lab.run("--memory none -- true").control("memory", "state"),
            "off"
        );
    });
}

#[test]
fn the_doctor_and_the_report_say_what_a_limit_misses() {
    as_everyone(|lab| {
        let ran = lab.run("--report report -- true");
        let missed = ran.receipt["controls"]["memory"]["misses"][0]
            .as_str()
            .unwrap();
        assert!(lab.read("report").contains(missed));
        let described = lab.host("fumehood doctor");
        assert!(described.ok().contains(&format!("misses {missed}")));
    });
}

#[test]
pub fn a_fork_flood_stops_at_the_task_limit_and_is_explained() {
    as_everyone(|lab| {
        let ran = lab.run("--tasks 10 -- probe forks 40");
        assert_eq!(lab.run("--tasks 50 -- probe forks 40").ok(), "40");
        if either(false, ran.control("tasks", "state") == "supervised") {
            return ran.ended_by("tasks", 137);
        }
        assert_eq!(ran.stdout, "9\n");
        ran.failed_with("--tasks 20");
        assert_eq!(lab.run("-- probe forks 300").stdout, "255\n");
    });
}

#[test]
pub fn cpu_time_is_counted_over_the_whole_tree() {
    as_everyone(|lab| {
        lab.run("--cpu-time 700ms -- probe spin-in-children 1600")
            .ended_by("cpu", 124);
        let ran = lab.run("--cpu-time 20s -- probe spin-in-children 1600");
        ran.ok();
        assert!(
            ran.receipt["usage"]["cpu_ms"].as_u64().unwrap() >= 1000,
            "{ran:#?}"
        );
    });
}

#[test]
pub fn a_cpu_share_stretches_the_work() {
    as_everyone(|lab| {
        // A busy machine can only add to the time, so this bound cannot fail by chance.
        let ran = lab.run("--cpus 0.2 -- probe spin 500");
        ran.ok();
        assert!(
            ran.receipt["usage"]["wall_ms"].as_u64().unwrap() >= 1400,
            "{ran:#?}"
        );
    });
}

#[test]
pub fn the_clock_ends_a_run_that_ignores_signals_or_stops_itself() {
    as_everyone(|lab| {
        for line in [
            "trap '' TERM INT; sleep 30",
            "kill -STOP $$",
            "kill -STOP 1; kill -KILL 1; sleep 30",
        ] {
            // Were there no sandbox, process 1 would be the host's.
            let line = format!("[ $PPID = 1 ] && [ $$ -le 4 ] || exit; {line}");
            lab.inside("--timeout 1s", &line).ended_by("time", 124);
        }
        assert_eq!(
            lab.inside("--timeout 60s", "sleep 1.2; echo done").ok(),
            "done"
        );
    });
}

#[test]
pub fn the_clock_runs_while_nobody_reads_the_output() {
    as_everyone(|lab| {
        let line = "mkfifo stuck; fumehood run --receipt $RECEIPT --timeout 1s -c 'head -c 9M /dev/zero' 1<>stuck";
        lab.host(line).ended_by("time", 124);
    });
}

#[test]
pub fn the_scratch_and_each_file_have_a_size() {
    as_everyone(|lab| {
        let fill = "for file in a ~/b ${TMPDIR:-/tmp}/c /dev/shm/d; do head -c 1M /dev/zero >$file || exit; done";
        let is_full = either("No space left", "the disk limit ended the run");
        let waiting = |line, seconds| format!("{line} && sleep {seconds}");
        let full = lab.inside("--disk 3m", &waiting(fill, UNTIL_NOTICED));
        full.failed_with(is_full);
        full.failed_with("--disk 6MiB");
        lab.inside("--disk 5m", &waiting(fill, 1)).ok();
        let many = "seq 5000 | xargs touch";
        lab.inside("--disk 1m", &waiting(many, UNTIL_NOTICED))
            .failed_with(is_full);
        lab.inside("--disk 10m", &waiting(many, 1)).ok();

        let write = |size| {
            lab.run(&format!(
                "--write . --file-size {size} -- dd if=/dev/zero of=big bs=1M count=2"
            ))
        };
        write("1m").ended_by("disk", 137);
        assert_eq!(lab.read("big").len(), 1 << 20);
        write("2m").ok();
        let stretch = r#"python3 -c 'import os; open("a", "w"); os.truncate("a", 2 << 20)'"#;
        lab.inside("--file-size 1m", stretch)
            .failed_with("File too large");
    });
}

#[test]
pub fn output_is_cut_at_its_limit_and_the_outcome_says_so() {
    as_everyone(|lab| {
        let flooded = lab.inside("--output 1k", "yes | head -c 20M");
        flooded.ended_by("output", 137);
        assert_eq!(flooded.stdout.len(), 1024);
        lab.inside(
            "--output 1k",
            "head -c 600 /dev/zero; head -c 600 /dev/zero >&2",
        )
        .ended_by("output", 137);
        assert_eq!(
            lab.inside("--output 1k", "head -c 1024 /dev/zero")
                .ok()
                .len(),
            1024
        );
    });
}
