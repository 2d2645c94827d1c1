//! `create`, `exec`, `stop`, forks, `ls` and `rm`.

use serde_json::{Value, json};

use super::{on_each_backend, with_namespaces};
use crate::lab::{Lab, UNTIL_NOTICED, eventually};
use crate::landlock::either;
use crate::terminal::Screen;

fn supervisor(lab: &Lab, name: &str) -> String {
    let peer = r#"import os, socket, struct, sys
os.chdir(sys.argv[1]); client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); client.connect("socket")
print(struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])"#;
    let line = format!(r#"python3 -c "$1" .local/state/fumehood/sandboxes/{name}"#);
    lab.host_with(&line, &[peer]).ok().into()
}

/// How many processes of the host have a word among their arguments.
fn running(word: &str) -> usize {
    let has_it = |entry: &std::fs::DirEntry| {
        let words = std::fs::read(entry.path().join("cmdline")).unwrap_or_default();
        words.split(|it| *it == 0).any(|it| it == word.as_bytes())
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(has_it)
        .count()
}

#[test]
fn files_and_background_processes_stay_and_each_command_has_its_own_end() {
    on_each_backend(|lab| {
        let nap = format!("200.{}", lab.name());
        lab.host("fumehood create box --timeout 100s --env KEPT=yes")
            .ok();
        let first = format!(
            "echo a >a; echo b >~/b; echo c >${{TMPDIR:-/tmp}}/c; sleep {nap} & echo $! >pid"
        );
        lab.host_with(r#"fumehood exec box -c "$1""#, &[&first])
            .ok();
        let read = "fumehood exec box --receipt $RECEIPT --env ONE=1 -c 'cat a ~/b ${TMPDIR:-/tmp}/c; kill -0 $(cat pid) && echo $KEPT$ONE'";
        let ran = lab.host(read);
        assert_eq!(
            (ran.ok(), ran.control("filesystem", "state")),
            ("a\nb\nc\nyes1", "enforced")
        );
        assert_eq!(
            lab.host("echo in | fumehood exec box --cwd .. -c 'cat; ls -d work; exit 7'; echo $?")
                .ok(),
            "in\nwork\n7"
        );
        lab.host("fumehood exec box --receipt $RECEIPT --timeout 300ms -- sleep 60")
            .ended_by("time", 124);
        lab.host("fumehood exec box --receipt $RECEIPT --output 1k -- yes")
            .ended_by("output", 137);
        assert_eq!(lab.host("fumehood exec box -- absent").code, 127);
        let at_once = "fumehood exec box -c 'until [ -e go ]; do sleep 0.05; done; echo waited' & fumehood exec box touch go; wait";
        assert_eq!((lab.host(at_once).ok(), running(&nap)), ("waited", 1));
        let signalled = r#"exec 3< <(exec fumehood exec box -c 'trap "echo term; exit" TERM; echo; while :; do sleep 0.1; done'); read <&3; kill $!; cat <&3"#;
        assert_eq!(lab.host(signalled).ok(), "term");

        let log = lab
            .host("fumehood exec box --detach -c 'sleep 0.2; echo late; exit 3'")
            .ok()
            .to_owned();
        eventually("the receipt", || {
            lab.read(&log.replace(".log", ".json"))
                .contains(r#""code": 3"#)
        });
        assert_eq!(lab.read(&log), "late\n");

        lab.host("fumehood stop box").ok();
        assert_eq!(running(&nap), 0);
        let ran = lab.host("fumehood exec box --receipt $RECEIPT -c 'cat a ~/b; echo $KEPT'");
        assert_eq!(
            (ran.ok(), ran.control("network", "state")),
            ("a\nb\nyes", "enforced")
        );
        assert_eq!(
            lab.host("fumehood rm box && find .local/state/fumehood -mindepth 2")
                .ok(),
            ""
        );
    });
}

#[test]
fn a_killed_supervisor_takes_its_tree_along_and_the_next_command_has_every_wall() {
    on_each_backend(|lab| {
        let nap = format!("200.{}", lab.name());
        lab.file("secret", "decoy");
        lab.host(&format!(
            "fumehood create box && fumehood exec box -c 'echo kept >a; setsid sleep {nap} &'"
        ))
        .ok();
        eventually("its start", || running(&nap) == 1);
        lab.host(&format!("kill -KILL {}", supervisor(lab, "box")))
            .ok();
        let ran = lab.host(r#"fumehood exec box -c "cat a $PWD/secret""#);
        assert_eq!((&*ran.stdout, ran.code, running(&nap)), ("kept\n", 1, 0));
        let twin = r#"fumehood create twin --read secret && fumehood exec twin cat $PWD/secret"#;
        assert_eq!(lab.host(twin).ok(), "decoy");
    });
}

#[test]
fn an_idle_sandbox_is_never_woken() {
    on_each_backend(|lab| {
        lab.host("fumehood create box && fumehood exec box true")
            .ok();
        let pid = supervisor(lab, "box");
        let switches = format!(
            "for pid in {pid} $(cat /proc/{pid}/task/*/children); do grep -h ctxt /proc/$pid/task/*/status; done"
        );
        eventually("its rest", || {
            let both = lab.host(&format!("{switches}; echo; sleep 0.5; {switches}"));
            both.ok()
                .split_once("\n\n")
                .is_some_and(|(before, after)| before == after)
        });
    });
}

#[test]
fn the_disk_limit_covers_all_commands_and_leaves_room_to_clean_up() {
    on_each_backend(|lab| {
        let write = |name: &str, file: &str, seconds| {
            lab.host(&format!(
                "fumehood exec {name} --receipt $RECEIPT -c 'head -c 6M /dev/zero >{file}; sleep {seconds}'"
            ))
        };
        lab.host("fumehood create box --disk 10m && fumehood create twin --disk 20m")
            .ok();
        for (name, file) in [("twin", "a"), ("twin", "~/b"), ("box", "a")] {
            write(name, file, 1).ok();
        }
        write("box", "~/b", UNTIL_NOTICED).ended_by("disk", 137);
        lab.host("fumehood exec box -c 'sleep 0.3; rm a; sleep 0.3'")
            .ok();
        lab.host("fumehood stop box; fumehood exec box -c '(sleep 0.2; head -c 9M /dev/zero >c; sleep 60) &'").ok();
        eventually("its stop", || {
            lab.host("fumehood ls").ok().contains("box   stopped")
        });
        assert!(
            lab.host("fumehood exec box true")
                .stderr
                .contains("the disk limit had stopped box")
        );
    });
}

#[test]
fn a_caller_that_has_heard_of_a_limit_starts_the_sandbox_again() {
    on_each_backend(|lab| {
        // The first command's unread output keeps the supervisor for a moment.
        let play = format!(
            "fumehood create box --disk 2m --output 1g; mkfifo unread; exec 3<>unread
            fumehood exec box -c 'touch up; exec yes' >unread 2>&1 3<&- &
            fumehood exec box -c 'until [ -e up ]; do sleep 0.1; done; sleep 0.5; head -c 9M /dev/zero >f; sleep {UNTIL_NOTICED}'
            echo $?; fumehood exec box -c 'rm f; echo again'"
        );
        assert_eq!(lab.host(&play).ok(), "137\nagain");
    });
}

#[test]
fn the_disk_limit_covers_closed_folders() {
    on_each_backend(|lab| {
        let fill = |name: &str, limit: &str, seconds| {
            lab.host(&format!(
                "fumehood create {name} --disk {limit} && fumehood exec {name} --receipt $RECEIPT -c 'mkdir a; exec >a/file; chmod 0 a; head -c 9M /dev/zero; sleep {seconds}'"
            ))
        };
        fill("twin", "10m", 1).ok();
        fill("box", "2m", UNTIL_NOTICED).ended_by("disk", 137);
        lab.host("fumehood exec box -c 'sleep 0.3; chmod 700 a; rm a/file'")
            .ok();
    });
}

#[test]
fn the_memory_limit_covers_all_commands_together() {
    on_each_backend(|lab| {
        let hold = |seconds| {
            format!(
                r#"python3 -c 'import time; held = b"x" * 40_000_000; open("held", "w"); time.sleep({seconds})'"#
            )
        };
        let (first, second) = (hold(200), hold(2));
        for (name, limit) in [("twin", "200m"), ("box", "80m")] {
            let start = format!(
                "fumehood create {name} --memory {limit}; fumehood exec {name} -d -- {first}"
            );
            lab.host(&format!(
                "{start}; fumehood exec {name} -c 'until [ -e held ]; do sleep 0.1; done'"
            ))
            .ok();
        }
        lab.host(&format!("fumehood exec twin -- {second}")).ok();
        lab.host(&format!("fumehood exec box --receipt $RECEIPT -- {second}"))
            .ended_by("memory", 137);
    });
}

#[test]
fn a_fork_goes_its_own_way_and_either_can_be_removed_first() {
    on_each_backend(|lab| {
        let play = r#"set -e; x() { fumehood exec $1 -c "$2"; }; fumehood create a --env KEPT=yes
            x a 'mkdir -p d/e closed; echo 1 >d/e/f; echo gone >g; ln -s d/e/f link; echo in >closed/i; chmod 0 closed/i closed'
            fumehood stop a; fumehood create b --from a; x b 'echo 2 >>d/e/f; rm g; mv d moved'
            fumehood create c --from b; x a 'echo 3 >>link'; x a 'cat d/e/f g' | xargs; fumehood rm a
            x b 'echo 4 >>moved/e/f; cat moved/e/f' | xargs; fumehood rm b
            x c 'chmod 700 closed closed/i; cat moved/e/f closed/i; ls; echo $KEPT' | xargs
            fumehood rm c; ls .local/state/fumehood/layers"#;
        assert_eq!(
            lab.host(play).ok(),
            "1 3 gone\n1 2 4\n1 2 in closed link moved yes"
        );
        lab.host("fumehood create a && fumehood create b --from a --memory 1g --read .")
            .failed_with("leave out");
    });
}

#[test]
fn native_only_a_fork_of_a_fork_50_deep_has_what_each_wrote() {
    with_namespaces(|lab| {
        let play = r#"set -e; fumehood create 0
            for n in $(seq 50); do
                fumehood exec $((n - 1)) -c "echo $n >>all; touch own$n"; fumehood stop $((n - 1))
                fumehood create $n --from $((n - 1)); fumehood rm $((n - 1))
            done
            fumehood exec 50 -c 'wc -l <all; ls own* | wc -l'"#;
        assert_eq!(lab.host(play).ok(), "50\n50");
    });
}

#[test]
fn the_list_has_each_sandboxs_state_and_a_name_is_checked() {
    on_each_backend(|lab| {
        assert_eq!(lab.host("fumehood ls --json; ls -A").ok(), "[]");
        lab.host("mkdir p; fumehood create a --review --workspace p && fumehood exec a -c 'head -c 2M /dev/zero >f'").ok();
        lab.host("fumehood create b && fumehood stop b").ok();
        let listed: Value = serde_json::from_str(lab.host("fumehood ls --json").ok()).unwrap();
        let row = |place: usize| {
            ["name", "state", "project", "pending_changes", "backend"]
                .map(|it| listed[place][it].clone())
        };
        let backend = either("namespaces", "landlock");
        assert_eq!(
            json!([row(0), row(1)]),
            json!([
                ["a", "running", lab.home.join("p"), 1, backend],
                ["b", "stopped", null, null, backend]
            ])
        );
        assert!(listed[0]["disk_bytes"].as_u64() > Some(2 << 20));
        lab.host("fumehood create a").failed_with("already");
        lab.host("fumehood create ../a")
            .failed_with("cannot be a sandbox's name");
        lab.host("fumehood exec c true")
            .refused_with("no sandbox is named c");
        lab.host("fumehood create c --backend docker")
            .failed_with("docker backend has no");
        lab.host("fumehood diff b").failed_with("not under review");
        lab.host("fumehood rm a").failed_with("a has 1 change");
        assert_eq!(lab.host("fumehood exec a ls").ok(), "f");
    });
}

#[test]
fn a_command_has_a_terminal_of_its_own_with_resize_and_job_control() {
    on_each_backend(|lab| {
        lab.host("fumehood create box").ok();
        let mut screen = Screen::open(lab);
        screen.press(
            "fumehood exec box --env 'PS1=in> ' -- dash -i; echo end $?\n",
            "in> ",
        );
        screen.resize(30, 100);
        screen.press(
            "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; echo si''zed >/dev/tty\n",
            "sized",
        );
        screen.press("sh -c 'echo be\"\"gun; exec sleep 60'\n", "begun");
        screen.press("\x1a", "Stopped");
        screen.press("kill -KILL %1; seq 20000; exit 4\n", "20000\r\n");
        screen.expect("end 4");
    });
}
