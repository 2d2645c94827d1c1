//! Each kind of hint is printed for its cause, and its fix makes the command succeed.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use super::{PNPM, REPOSITORY, here};
use crate::lab::{Lab, as_everyone};
use crate::landlock::{IS_CHOSEN, on_each_backend};
use crate::network::serve;

/// Every way that a hint offers, as the options to add.
fn options_in(fix: &str) -> Vec<&str> {
    let ways = fix
        .split("; or ")
        .map(|way| way.trim_start_matches("raise it, or lift it with "));
    let ways = ways.filter(|way| way.starts_with("--"));
    ways.map(|way| way.split(", w").next().unwrap()).collect()
}

/// `start` prepares, and ends in the start of a run.
#[track_caller]
fn is_mended(lab: &Lab, start: &str, command: &str, expected: &str) {
    let run = |more: &str| {
        lab.host("rm -rf project").ok();
        here(lab, &format!("{start} {more} {command}"))
    };
    let denied = run("");
    let fixes = Vec::from_iter(
        denied
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("  fix:  ")),
    );
    let [fix] = fixes[..] else {
        panic!("expected one hint: {denied:#?}")
    };
    assert!(
        denied.code != 0 && fix.contains(expected) && !options_in(fix).is_empty(),
        "{denied:#?}"
    );
    for options in options_in(fix) {
        let mended = run(options);
        assert!(
            mended.code == 0 && !mended.stderr.contains("fumehood:"),
            "{options}: {mended:#?}"
        );
    }
}

#[test]
fn a_hint_about_a_file_mends_the_command() {
    on_each_backend(|lab| {
        let (home, secret) = (lab.home.display(), "echo A=decoy >.env; w");
        lab.file("other/a", "a");
        let package = lab.file(".yarn/berry/cache/a.zip", "a");
        let yarn = format!(
            "-c 'cat {} || ! echo Required package missing from disk'",
            package.display()
        );
        for (start, command, expected) in [
            ("w", yarn.as_str(), "berry/cache"),
            (secret, "-- cat .env", "--mask ./.env"),
            (
                secret,
                "-c \"python3 -c 'open(\\\".env\\\")'\"",
                "--mask ./.env",
            ),
            (secret, "-c 'echo >>.env'", "--hide '!./.env'"),
            (
                "echo A=decoy >.env; w --mask .env",
                "-c 'echo >>.env'",
                "--mask '!./.env'",
            ),
            (
                "echo A=decoy >.env; fumehood run --read . --hide @secrets",
                "-- cat .env",
                "--mask ./.env",
            ),
            ("w", "-c 'echo >.envrc'", "--protect '!./.envrc'"),
            (
                "mkdir .vscode; echo a >.vscode/a; w",
                "-- sed -i s/a/b/ .vscode/a",
                "--protect '!./.vscode'",
            ),
            (
                "mkdir .vscode; w",
                "-- mktemp .vscode/tmp.XXXXXX",
                "--protect '!./.vscode'",
            ),
            (
                "w --read ../other",
                &format!("-- mktemp {home}/other/XXXXXX"),
                &format!("--write {home}/other"),
            ),
            (
                "w --explain",
                &format!("-c 'cat {home}/other/a'"),
                &format!("--read {home}/other/a"),
            ),
            ("echo true >a.sh; fumehood run", "-- sh a.sh", "--read ."),
            (
                &format!("{REPOSITORY}; mkdir sub; cd sub; fumehood run --workspace ."),
                "-- git status",
                "--cwd",
            ),
        ] {
            is_mended(lab, start, command, expected);
        }
    });
}

#[test]
fn a_hint_about_a_call_a_port_or_a_limit_mends_the_command() {
    on_each_backend(|lab| {
        let port = serve(TcpListener::bind("127.0.0.1:0").unwrap());
        let tracer = "-- python3 -c 'import ctypes; exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) and \"ptrace failed\")'";
        for (start, command, expected) in [
            ("fumehood run", tracer, "--allow-ptrace"),
            ("w --explain", tracer, "--allow-ptrace"),
            (
                "fumehood run",
                &format!("-- curl -sS localhost:{port}"),
                &format!("--host-port {port}"),
            ),
            (
                "fumehood run --tasks 2",
                "-c 'sleep 1 & sleep 1 & wait'",
                "--tasks ",
            ),
        ] {
            is_mended(lab, start, command, expected);
        }
        if !IS_CHOSEN.get() {
            for start in ["fumehood run", "w"] {
                is_mended(lab, start, "-c 'touch a; chown 1234 a'", "--user root");
            }
            return is_mended(
                lab,
                "fumehood run --disk 1m",
                "-c 'head -c 1500k /dev/zero >~/a'",
                "--disk 2MiB",
            );
        }
        let socket = lab.home.join("socket");
        let _listener = UnixListener::bind(&socket).unwrap();
        std::os::unix::fs::chown(&socket, Some(lab.uid), Some(lab.uid)).unwrap();
        let client = format!(
            "-- python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}\")'",
            socket.display()
        );
        is_mended(lab, "w", &client, "--write");
        let file = format!("/tmp/decoy-{}", lab.name());
        is_mended(
            lab,
            "w",
            &format!("-c 'echo >{file} && rm {file}'"),
            "$TMPDIR; or --write /tmp, which shares",
        );
        here(lab, "w -c 'echo >$TMPDIR/decoy'").ok();
        let file = format!("/tmp/.java_pid-decoy-{}", lab.name());
        let attach = format!("-c 'echo >{file} && rm {file}'");
        is_mended(lab, "w", &attach, "-javaagent; or --write /tmp");
        let file = format!("/dev/shm/decoy-{}", lab.name());
        is_mended(
            lab,
            "w",
            &format!("-c 'echo >{file}; cat {file} && rm {file}'"),
            "--write /dev/shm",
        );
    });
}

#[test]
fn a_hint_about_what_landlock_refuses_by_itself_mends_the_command() {
    as_everyone(|lab| {
        let (start, home) = ("w --backend landlock", lab.home.display());
        lab.file("other/a", "a");
        lab.host("mkdir -p .dotnet/shm").ok();
        let lock = format!("-c 'ls {home}/.dotnet/shm && touch {home}/.dotnet/shm/lock'");
        is_mended(lab, start, &format!("-c 'cat {home}/other/a'"), "--read");
        is_mended(lab, start, &lock, "--write");
        let offline = format!("{start} --allow-host a.test");
        is_mended(lab, &offline, "-- cat /etc/resolv.conf", "name servers");
        is_mended(lab, &format!("{PNPM}; {start}"), "-- ./pnpm", "pnpm/store");
        let terminal = r#"-- python3 -c 'import os; master, slave = os.openpty()
if not os.fork(): os.close(master); open(os.ttyname(slave), "w"); os._exit(0)
exit(os.wait()[1] > 0)'"#;
        let bun = "-c 'ls / >/dev/null 2>&1 || ! echo CouldntReadCurrentDirectory'";
        for command in [terminal, bun] {
            here(lab, &format!("{start} {command}")).failed_with("--backend namespaces");
            here(lab, &format!("w --backend namespaces {command}")).ok();
        }
    });
}

#[test]
fn a_hint_that_is_no_option_mends_the_command_too() {
    on_each_backend(|lab| {
        let script = r"printf '#!/bin/sh\r\necho ran\r\n' >a; chmod +x a";
        for run in [
            "w -- ./a",
            "w -c ./a",
            "sed -i '1s,/bin/sh,/usr/bin/env sh,' a; w -- ./a",
            "sed -i '1s,/bin/sh,/usr/bin/env sh,' a; printf 'x\\r\\n' >d.csv; w -c 'test -f d.csv && ./a'",
            "sed -i '1s,/bin/sh,/usr/bin/env sh,' a; printf 'b:\\n\\t./a' >Makefile; w -c 'make >log 2>&1 && tail -1 log || ! cat log'",
            "printf 'set -e\\r\\necho ran\\r\\n' >a; w -- sh a",
        ] {
            let denied = here(lab, &format!("{script}; {run}"));
            denied.failed_with("carriage return");
            let (_, fix) = denied.stderr.split_once("line endings: ").unwrap();
            let again = run.rsplit("; ").next().unwrap();
            assert_eq!(here(lab, &format!("{fix}\n{again}")).ok(), "ran");
        }

        let nested = here(
            lab,
            "cp $(command -v plain-fumehood || command -v fumehood) inner; w -- ./inner run -- true",
        );
        assert!(
            nested.stderr.contains("none can be made inside another")
                && !nested.stderr.contains("5.19"),
            "{nested:?}"
        );
        lab.inside("", "unshare -U true")
            .failed_with("turn the program's own sandbox off");
    });
}

#[test]
fn no_hint_is_printed_for_words_that_the_host_does_not_bear_out() {
    on_each_backend(|lab| {
        let closed = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let words = format!(
            "echo 'cat: a: Permission denied; not a git repository; cannot fork to run a filter'; curl -sS localhost:{closed} 2>&1"
        );
        let ran = here(lab, &format!("echo decoy >.env; w -c \"{words}\""));
        assert_eq!((ran.code, ran.stderr.as_str()), (7, ""));
        assert_eq!(here(lab, "w -c 'cat .env 2>&1; :'").stderr, "");
    });
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    on_each_backend(|lab| {
        lab.host(
            "mkdir -p project/data; cd project; touch data/x; echo 'echo ran' | tee a.sh b.sh",
        )
        .ok();
        let run =
            |words: &str| lab.host(&format!("cd project; fumehood run --workspace . {words}"));
        let expanded = run("--protect *.sh -- true");
        expanded.refused_with("put the pattern after --protect in quotes");
        for words in [
            "--protect '*.sh' b.sh -- x",
            "--protect=a.sh b.sh -- x",
            "--protect a.sh b.sh -c x",
        ] {
            assert_eq!(run(words).ok(), "ran");
        }
        run("--cwd nope -- true").refused_with("no such folder\n  fix: check --cwd");
        run("'ls -l'").refused_with("write: fumehood run -c 'ls -l'");
        run("-- 'ls -l'").failed_with("write -c 'ls -l'");
        run("--hide data -- cat data/x").failed_with("denied read of data");
    });
}

#[test]
fn a_stale_socket_can_be_replaced_and_a_live_one_cannot() {
    on_each_backend(|lab| {
        let bind = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"own.sock\")'";
        lab.host("mkdir project").ok();
        let live = lab.home.join("project/live.sock");
        let server = UnixListener::bind(&live).unwrap();
        std::fs::set_permissions(&live, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        lab.inside("--workspace project", bind).ok();
        lab.inside("--workspace project", &format!("rm own.sock && {bind}"))
            .ok();
        lab.inside("--workspace project", "rm live.sock")
            .failed_with("it leads to a program");
        server.set_nonblocking(true).unwrap();
        assert!(server.accept().is_err(), "the server was disturbed");
    });
}

#[test]
fn an_editor_keeps_its_files_beside_a_commits_message() {
    on_each_backend(|lab| {
        lab.host("git init -q project").ok();
        let save = "cd .git; touch .COMMIT_EDITMSG.swp COMMIT_EDITMSG~ && rm .*.swp *~ && ! touch 4913 2>/dev/null";
        let saved = lab.inside("--workspace project", save);
        assert_eq!((saved.code, &*saved.stderr), (0, ""));
        lab.inside("--workspace project", "touch .git/.config.swp")
            .failed_with("denied write");
    });
}

#[test]
fn removing_an_earlier_runs_clone_is_one_denial() {
    on_each_backend(|lab| {
        let start = "git init -q; git init -q dep; fumehood run --workspace .";
        is_mended(lab, start, "-- rm -rf dep", "!./dep/.git");
    });
}

#[test]
fn an_input_that_cannot_be_used_is_named_and_kept() {
    on_each_backend(|lab| {
        lab.file("key", "decoy-0123456789");
        lab.file("image.tar", "an archive");
        let secret = "--host-port 9 --secret KEY@localhost:9 --secret-file KEY";
        let run = |words: &str| lab.host(&format!("fumehood run {words} -- true"));
        run(&format!("{secret}=key --report key")).refused_with("a secret's file");
        run("--rootfs ./image.tar --receipt image.tar").refused_with("the image");
        assert_eq!(
            lab.read("key") + &lab.read("image.tar"),
            "decoy-0123456789an archive"
        );
        run(&format!("{secret}=<(cat key)")).refused_with("it is not a regular file");
        run("--allow-url 'GET http://localhost:9/a b'").refused_with("%20");
        assert!(
            run("--env 'MY_*'")
                .stderr
                .contains("MY_* passes no variable")
        );
        lab.host("echo { >bad.json; printf 'version = 1\\nseccomp = \"bad.json\"' >p.toml; fumehood policy check p.toml")
            .failed_with("bad.json");
        lab.host("printf 'version = 1\\n[limits]\\nmemory = \"1k\"' >p.toml; fumehood policy check p.toml")
            .failed_with("below the least");
        lab.host("mkdir -p .config/fumehood/agents; touch .config/fumehood/agents/helper.toml; fumehood agent helpr")
            .refused_with("did you mean \"helper\"");
    });
}

#[test]
fn a_published_port_that_is_taken_is_named() {
    on_each_backend(|lab| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let serve = "python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 3000))'";
        let ran = lab.inside(&format!("--publish {port}:3000"), serve);
        assert!(
            ran.code != 0 && ran.stderr.contains(&format!("port {port}")),
            "{ran:#?}"
        );
        drop(taken);
        lab.inside(&format!("--publish {port}:3000"), serve).ok();
    });
}
