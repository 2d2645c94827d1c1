//! What is particular to a container.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{engine, image, in_a_container, replace_client, with_cgroups, with_engine};
use crate::lab::{as_ordinary, as_root, eventually};

#[test]
fn the_receipt_has_every_control_and_the_images_digest() {
    with_cgroups(|| {
        as_ordinary(|lab| {
            let line = "id -u; cksum; echo err >&2; exit 42";
            let ran = lab.host_with(
                r#"seq 99999 | fumehood run --receipt $RECEIPT --policy strict --cpus 1 -c "$1""#,
                &[line],
            );
            let sum = lab.host("seq 99999 | cksum").stdout;
            assert_eq!(
                (ran.code, ran.stdout.as_str(), ran.stderr.as_str()),
                (42, format!("65534\n{sum}").as_str(), "err\n")
            );
            let id = lab.host(&format!(
                "docker image inspect -f '{{{{.Id}}}}' {}",
                image()
            ));
            assert_eq!(ran.receipt["backend"], "docker");
            assert_eq!(
                ran.receipt["image"]["digest"],
                format!("sha256:{}", id.ok().trim_start_matches("sha256:"))
            );
            let controls = ran.receipt["controls"].as_object().unwrap();
            assert_eq!(controls.len(), 13);
            for (name, report) in controls {
                let is_watched = ["memory", "cpu", "time", "output"].contains(&name.as_str());
                let state = if is_watched { "supervised" } else { "enforced" };
                assert_eq!(report["state"], state, "{name}");
            }
            assert_eq!(lab.run("-- no-such-program").code, 127);
        })
    });
}

#[test]
fn a_process_option_applies_or_is_refused() {
    in_a_container(|lab| {
        let folder = lab.file("data/a", "").with_file_name("");
        let line = "pwd; ulimit -s";
        let ran = lab.inside("--read data --cwd data --stack 32m", line);
        assert_eq!(
            ran.ok(),
            format!("{}\n32768", folder.components().as_path().display())
        );
        assert_ne!(lab.inside("--read data", line).ok(), ran.ok());
        for option in ["--grace 5s", "--allow-ptrace", "--stack none", "--mask a"] {
            let flag = option.split(' ').next().unwrap();
            lab.inside(&format!("--read data {option}"), line)
                .refused_with(flag);
        }
    });
}

#[test]
fn the_container_is_removed_however_the_run_ends() {
    in_a_container(|lab| {
        for words in ["-- true", "-- absent"] {
            let line = format!("fumehood run {words} & wait; docker ps -aqf name=fumehood-$!-");
            assert_eq!(lab.host(&line).ok(), "");
        }
        // With no signal, the clock ends it.
        for (signal, timeout, code) in [
            (None, "2s", Some(124)),
            (Some(Signal::INT), "60s", Some(130)),
            (Some(Signal::KILL), "60s", None),
        ] {
            let mut command = lab.command("fumehood");
            let line = "trap '' TERM; echo; exec sleep 50";
            command.args(["run", "--timeout", timeout, "-c", line]);
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .process_group(0);
            let mut child = command.spawn().unwrap();
            let mut output = BufReader::new(child.stdout.take().unwrap());
            output.read_line(&mut String::new()).unwrap();
            let list = format!("docker ps -aqf name=fumehood-{}-", child.id());
            if let Some(signal) = signal {
                assert_ne!(lab.host(&list).ok(), "");
                kill_process_group(Pid::from_child(&child), signal).unwrap();
            }
            assert_eq!(child.wait().unwrap().code(), code);
            eventually("the container's removal", || {
                let gone = lab.host(&list).ok().is_empty();
                assert!(gone || signal == Some(Signal::KILL));
                gone
            });
        }
    });
}

#[test]
fn only_a_bounded_scratch_and_write_grants_are_writable() {
    in_a_container(|lab| {
        let writable = "for folder in / /usr /etc /run /var/tmp /dev /tmp /dev/shm .; do \
                        touch $folder/new 2>/dev/null && printf '%s ' $folder; done; :";
        assert_eq!(lab.inside("--read .", writable).ok(), "/tmp /dev/shm");
        assert_eq!(lab.inside("--write .", writable).ok(), "/tmp /dev/shm .");
        assert_eq!(lab.home.join("new").metadata().unwrap().uid(), lab.uid);

        let fill = "ls -A /tmp; for file in /tmp/a /dev/shm/b; do head -c 2M /dev/zero >$file && echo fits; done";
        lab.inside("--disk 1m", fill).failed_with("No space left");
        assert_eq!(lab.inside("--disk 1m", fill).stdout, "");
        assert_eq!(lab.inside("--disk 64m", fill).ok(), "fits\nfits");
        lab.run("--file-size 1m -- dd if=/dev/zero of=big bs=1M count=2")
            .ended_by("disk", 137);
    });
}

#[test]
fn the_scratch_is_the_users_and_holds_only_so_many_files() {
    in_a_container(|lab| {
        let fill = "seq -f /tmp/%g 5000 | xargs touch";
        for grant in ["", "--write ."] {
            lab.inside(&format!("--disk 1m {grant}"), fill)
                .failed_with("No space left");
            lab.inside(&format!("--disk 64m {grant}"), fill).ok();
            let is_owner = lab.inside(grant, "[ -O /tmp ]").code == 0;
            assert!(is_owner || !engine().gives_the_scratch_away);
        }
    });
}

#[test]
fn terminals_and_shared_memory_work_and_no_input_is_the_clients() {
    in_a_container(|lab| {
        let program = "import multiprocessing, os, sys; os.openpty(); multiprocessing.Lock(); print(sys.stdin.buffer.read())";
        for options in ["", "--read .", "--read . --disk none"] {
            // Those are the keys that detach a client.
            let line = format!(
                r#"{{ for byte in 020 021; do sleep 1; printf "\\$byte"; done; }} | fumehood run {options} -- python3 -c "$1""#
            );
            assert_eq!(lab.host_with(&line, &[program]).ok(), r"b'\x10\x11'");
        }
    });
}

#[test]
fn a_clients_warning_is_not_the_commands_output() {
    in_a_container(|lab| {
        replace_client(lab, r#"echo chatter >&2; exec "$docker" "$@""#);
        let ran = lab.inside("", "echo own >&2");
        assert!(
            ran.stderr.contains("own\n") && !ran.stderr.contains("chatter"),
            "{ran:#?}"
        );
    });
}

#[test]
fn a_signal_reaches_the_commands_whole_group() {
    in_a_container(|lab| {
        let line = r#"trap : TERM; sh -c 'trap "exit 7" TERM; echo; sleep 30 & wait'"#;
        let mut command = lab.command("fumehood");
        let command = command.args(["run", "-c", line]).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(7));
    });
}

#[test]
fn the_receipt_has_the_uid_that_the_command_has_on_this_machine() {
    in_a_container(|lab| {
        let ran = lab.inside("--write .", "touch new; id -u");
        let is_shown_as_root = engine().is_rootless && !engine().is_podman;
        let inside = if is_shown_as_root { 0 } else { lab.uid };
        assert_eq!(ran.ok(), inside.to_string());
        let outside = format!("on this machine, its uid is {}", lab.uid);
        assert!(
            ran.control("identity", "evidence").ends_with(&outside),
            "{ran:#?}"
        );
        assert_eq!(lab.home.join("new").metadata().unwrap().uid(), lab.uid);
    });
}

#[test]
fn a_path_cannot_add_a_mount_option_and_a_word_stays_a_word() {
    in_a_container(|lab| {
        let awkward = "-a\",readonly=false,\"b 'é'\n$(exit) \\n";
        lab.file(&format!("./{awkward}/file"), "decoy");
        let line = r#"fumehood run --read "./$1" --env "A=$1" -- sh -c 'printf "%s|" "$0" "$A"; cat "$1/file"; touch "$1/new"' "$1" "$PWD/$1""#;
        let ran = lab.host_with(line, &[awkward]);
        ran.failed_with("Read-only");
        assert_eq!(ran.stdout, format!("{awkward}|{awkward}|decoy"));
    });
}

#[test]
fn neither_the_callers_variables_nor_the_clients_proxies_get_in() {
    // Docker takes a proxy from its configuration, and Podman from its variables.
    const PROXY: &str = "ftp_proxy=http://user:decoy@127.0.0.1:1";
    in_a_container(|lab| {
        lab.file(
            ".docker/config.json",
            r#"{"proxies": {"default": {"httpProxy": "http://user:decoy@127.0.0.1:1"}}}"#,
        );
        let plain = lab.host(&format!(
            "{PROXY} docker run --rm --network none {} env",
            image()
        ));
        assert!(plain.ok().contains("decoy"));
        let with = |options| {
            let look = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; :";
            let line = format!(r#"{PROXY} TOKEN=decoy fumehood run {options} -c "$1""#);
            lab.host_with(&line, &[look])
        };
        assert!(!with("").ok().contains("decoy"));
        assert!(with("--env TOKEN").ok().contains("TOKEN=decoy"));
    });
}

#[test]
fn a_hosts_abstract_socket_is_unreachable() {
    use std::os::linux::net::SocketAddrExt;
    in_a_container(|lab| {
        let name = lab.home.display().to_string();
        let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
        let _server = UnixListener::bind_addr(&address).unwrap();
        let connect = format!(
            r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("\0{name}")'"#
        );
        lab.host(&connect).ok();
        lab.inside("", &connect).failed_with("refused");
    });
}

#[test]
fn for_root_the_command_is_a_grants_owner_but_root_only_by_waiver() {
    with_engine(|| {
        as_root(|lab| {
            let line = "mkdir theirs && chown 4321:0 theirs && cd theirs && fumehood run --write . -c 'touch new; id -u; id -G'";
            assert_eq!(lab.host(line).ok(), "4321\n65534");
            lab.run("--write . -- id -u")
                .refused_with("--waive identity");
            let ran = lab.run("--write . --waive identity -- id -u");
            assert_eq!(
                (ran.ok(), ran.control("identity", "state")),
                ("0", "waived")
            );
        });
    });
}
