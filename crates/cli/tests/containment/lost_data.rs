//! Output that cannot be written, options that name one file, and torn logs.

use serde_json::Value;

use crate::lab::{Lab, as_everyone, as_ordinary};

const NO_SPACE: &str = "No space left";
const HELLO: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#;

/// Runs its arguments with standard output on a pipe whose reader has already left.
const WITHOUT_A_READER: &str = r#"python3 -c 'import os, sys
reader, writer = os.pipe(); os.close(reader); os.dup2(writer, 1); os.execvp(sys.argv[1], sys.argv[1:])'"#;

fn events(log: &str) -> Vec<String> {
    let event = |line: &str| match serde_json::from_str::<Value>(line) {
        Ok(entry) => entry["event"].as_str().unwrap().to_owned(),
        Err(_) => line.chars().take(4).collect(),
    };
    log.lines().map(event).collect()
}

#[test]
pub fn output_that_cannot_be_relayed_fails_the_run() {
    as_everyone(|lab| {
        lab.file("read-only", "");
        for (words, error) in [
            ("-- echo hi >/dev/full", NO_SPACE),
            ("-- head -c 9M /dev/zero >/dev/full", NO_SPACE),
            ("-- echo hi >&-", "Bad file descriptor"),
            ("-- echo hi 1<read-only", "Bad file descriptor"),
        ] {
            lab.run(words).refused_with(error);
        }
        let ran = lab.run("-c 'echo hi >&2' 2>/dev/full");
        assert_eq!(
            (ran.code, &ran.receipt["outcome"]["code"]),
            (125, &0.into())
        );
        let error = ran.receipt["output_error"].as_str().unwrap();
        assert!(error.contains("standard error") && error.contains(NO_SPACE));
        lab.host("ulimit -Sf 1024; fumehood run -- head -c 1025K /dev/zero >big")
            .refused_with("File too large");

        for words in ["-- true >/dev/full 2>&1", "-- true >&-", "-- echo hi >out"] {
            let ran = lab.run(words);
            assert_eq!((ran.ok(), &ran.receipt["output_error"]), ("", &Value::Null));
        }
        let unread = lab.host(&format!("{WITHOUT_A_READER} fumehood run -- echo hi"));
        assert_eq!((unread.ok(), unread.stderr.as_str()), ("", ""));
    });
}

#[test]
pub fn output_that_is_given_up_on_after_the_command_ended_fails_the_run() {
    as_ordinary(|lab| {
        // This much fits in the two pipes together, but not in the one that nobody reads.
        let line = "mkfifo stuck
            fumehood run --write . -c \"trap '' TERM; head -c 100K /dev/zero; >done\" 1<>stuck &
            until [ -e done ]; do sleep .05; done
            while kill $! 2>/dev/null; do sleep 1.5; done; wait $!";
        lab.host(line).refused_with("was not read");
    });
}

#[test]
fn every_subcommand_fails_if_it_cannot_print_but_not_if_its_reader_left() {
    as_ordinary(|lab| {
        lab.file("clean.py", "print(1)\n");
        lab.file("p.toml", "version = 1\n");
        lab.file("srt.json", r#"{"filesystem": {}}"#);
        lab.file("Dockerfile", "FROM scratch\nUSER 1000\n");
        lab.file("hello", &format!("{HELLO}\n"));
        for (words, status) in [
            ("--help", 2),
            ("--version", 2),
            ("help audit", 2),
            ("run --help", 125),
            ("policy show", 1),
            ("policy check p.toml", 1),
            ("policy import srt.json", 1),
            ("policy learn -- true", 125),
            ("doctor", 1),
            ("doctor --json", 1),
            ("scan clean.py", 2),
            ("scan --json clean.py", 2),
            ("audit Dockerfile", 2),
            ("audit --format json Dockerfile", 2),
            ("audit --explain privileged", 2),
            ("man", 1),
            ("completions bash", 1),
            ("mcp --cold <hello", 2),
        ] {
            let printed = lab.host(&format!("fumehood {words}"));
            assert!(!printed.ok().is_empty(), "{words}");
            for (target, error) in [(">/dev/full", NO_SPACE), (">&-", "Bad file descriptor")] {
                let ran = lab.host(&format!("fumehood {words} {target}"));
                assert!(
                    ran.code == status && ran.stderr.contains(error),
                    "{words}: {ran:#?}"
                );
            }
            let unread = lab.host(&format!("{WITHOUT_A_READER} fumehood {words}"));
            assert_eq!((unread.code, unread.stderr), (0, printed.stderr), "{words}");
        }
        let learnt = lab.host("fumehood policy learn -- echo hi 2>/dev/full");
        assert_eq!(learnt.code, 125);
    });
}

#[test]
fn an_mcp_server_ends_when_a_later_reply_cannot_be_written() {
    as_ordinary(|lab| {
        let ready = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        let list = r#"{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#;
        lab.file("talk", &format!("{HELLO}\n{ready}\n{list}\n"));
        // The first reply fits in 64 KiB and the second does not.
        let talk = |room| {
            lab.host(&format!(
                "head -c 63K /dev/zero >out; trap '' XFSZ; ulimit -Sf {room}
                 (cat talk; until [ $(wc -c <out) -gt 65535 ]; do sleep .05; done) | fumehood mcp --cold >>out"
            ))
        };
        talk(64).failed_with("File too large");
        talk(1024).ok();
    });
}

fn assert_refused_untouched(lab: &Lab, words: &str) {
    let listing = "find . -printf '%p %y %s %T@\n' | sort";
    let before = lab.host(listing).stdout;
    let ran = lab.host(&format!("PATH=$PWD/bin:$PATH fumehood run {words}"));
    assert_eq!(lab.host(listing).stdout, before, "{words}: {ran:#?}");
    ran.refused_with("name the same file");
}

#[test]
fn a_record_may_not_be_a_file_that_is_named_for_something_else() {
    as_ordinary(|lab| {
        lab.file("job.py", "print('ran')\n");
        lab.file("bin/tool", "#!/bin/sh\necho ran\n");
        lab.file("profile.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
        lab.file("data", "kept\n");
        let policy = lab.host("fumehood policy show --read data --seccomp profile.json");
        lab.file("p.toml", policy.ok());
        lab.host("ln job.py hard.py; ln -s job.py soft.py; ln -s . here")
            .ok();
        for (file, rest) in [
            ("job.py", "job.py"),
            ("./bin/../job.py", "~/job.py"),
            ("hard.py", "job.py"),
            ("job.py", "soft.py"),
            ("here/job.py", "job.py"),
            ("/proc/self/cwd/job.py", "job.py"),
            ("/dev/fd/3", "job.py 3>>job.py"),
            ("bin/tool", "-- tool"),
            ("bin/tool", "--read . -- bin/tool"),
            ("bin/tool", "--workspace bin -- ./tool"),
            ("p.toml", "--policy p.toml job.py"),
            ("profile.json", "--seccomp profile.json job.py"),
            ("profile.json", "--policy p.toml job.py"),
            ("data", "--policy p.toml job.py"),
            ("data", "--read '~/data' job.py"),
            ("data", "--write data job.py"),
        ] {
            for option in ["--receipt", "--report", "--log"] {
                assert_refused_untouched(lab, &format!("{option} {file} {rest}"));
                // Another mistake, which gets a receipt, must not hide this one.
                assert_refused_untouched(lab, &format!("{option} {file} --read absent {rest}"));
            }
            let own =
                format!("PATH=$PWD/bin:$PATH fumehood run --receipt r --report m --log l {rest}");
            assert_eq!(lab.host(&own).ok(), "ran");
        }
        for words in [
            "--receipt job.py --read . -- python3 job.py",
            "--report data job.py data",
            "--receipt data job.py <data",
            "--log data job.py <data",
            "--receipt data job.py >>data",
            "--log data job.py 1<>data",
        ] {
            assert_refused_untouched(lab, words);
        }
        for words in [
            "policy show p.toml >>p.toml",
            "scan job.py >>job.py",
            "audit job.py >>job.py",
        ] {
            lab.host(&format!("fumehood {words}"))
                .failed_with("name the same file");
        }
        assert_eq!(lab.read("job.py"), "print('ran')\n");
        // A built-in policy is no file, and a word is none until the file exists.
        lab.host("fumehood run --receipt strict --policy strict -- echo strict")
            .ok();
    });
}

#[test]
fn two_records_may_share_a_stream_but_not_a_file() {
    as_ordinary(|lab| {
        lab.file("old", "kept\n");
        lab.host("ln old hard; ln -s . here; ln -s new dangling")
            .ok();
        for (first, second) in [
            ("old", "old"),
            ("old", "hard"),
            ("new", "./new"),
            ("new", "here/new"),
            ("new", "dangling"),
            ("old", "/dev/fd/3 3>>old"),
        ] {
            for (one, other) in [("log", "receipt"), ("receipt", "report"), ("report", "log")] {
                assert_refused_untouched(
                    lab,
                    &format!("--{one} {first} --{other} {second} -- true"),
                );
            }
        }
        lab.host("fumehood run --receipt old --log absent/log -- true")
            .refused_with("cannot write");
        assert_eq!(lab.read("old"), "kept\n");

        lab.host("fumehood run --receipt /dev/null --report /dev/null --log /dev/null -- true")
            .ok();
        lab.host("fumehood run --log /dev/stderr --report /dev/stderr -c 'echo said >&2' 2>all")
            .ok();
        let all = lab.read("all");
        assert_eq!(events(&all)[..3], ["start", "said", "end"]);
        assert!(all.contains("\n# "), "{all}");
        lab.host("fumehood run --log both -c 'echo said >&2' 2>>both")
            .ok();
        assert_eq!(events(&lab.read("both")), ["start", "said", "end"]);
    });
}

#[test]
fn a_torn_log_line_spoils_no_later_entry() {
    as_ordinary(|lab| {
        let run = "fumehood run --log log -- true";
        lab.file("log", "torn");
        lab.host(&format!("{run} && {run}")).ok();
        assert_eq!(
            events(&lab.read("log")),
            ["torn", "start", "end", "start", "end"]
        );

        // Another run's line is torn while this one is running.
        let line = "rm log; mkfifo in; fumehood run --log log -- cat <in & exec 3>in
            until [ -s log ]; do sleep .05; done; printf torn >>log; exec 3>&-; wait $!";
        lab.host(line).ok();
        assert_eq!(events(&lab.read("log")), ["start", "torn", "end"]);

        lab.host(&format!(
            "printf torn >log; chmod 200 log; {run} && chmod 600 log"
        ))
        .ok();
        assert_eq!(events(&lab.read("log")), ["torn", "start", "", "end"]);
    });
}
