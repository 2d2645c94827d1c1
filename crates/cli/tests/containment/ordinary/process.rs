//! Where a command starts, its stack, its end, and who may trace it.

use std::net::TcpListener;

use super::here;
use crate::landlock::on_each_backend;

#[test]
fn a_command_starts_in_the_folder_that_is_asked_for() {
    on_each_backend(|lab| {
        let line = r#"mkdir -p a/b; p='echo $PWD; pwd -P'; w --cwd a -c "$p"; (cd a; fumehood run --workspace .. --cwd . -c "$p")
            printf 'version = 1\n[files]\nread = ["."]\n[process]\ncwd = "a"\n' >p.toml; (cd /; fumehood run --policy ~/project/p.toml -c "$p")
            cd ..; fumehood run --workspace project --cwd a -c "$p"; fumehood run --workspace project --cwd project/a -c "$p""#;
        assert_eq!(
            here(lab, line).ok(),
            vec![format!("{}/project/a", lab.home.display()); 10].join("\n")
        );
        assert_eq!(
            here(lab, "w --review --cwd a/b -c 'basename $PWD' 2>/dev/null").ok(),
            "b"
        );
        assert_eq!(lab.inside("--cwd /usr/bin", "pwd").ok(), "/usr/bin");
        here(lab, "w --cwd missing -- true").refused_with("missing");
    });
}

#[test]
fn the_stack_has_the_size_that_is_asked_for() {
    on_each_backend(|lab| {
        assert_eq!(lab.inside("--stack 64m", "ulimit -s").ok(), "65536");
        assert_eq!(lab.inside("--stack none", "ulimit -s").ok(), "unlimited");
        assert_eq!(
            lab.host("ulimit -Ss 5000; fumehood run -c 'ulimit -s'")
                .ok(),
            "5000"
        );
        let capped = "ulimit -s 8192; fumehood run --stack 64m -- true";
        if lab.uid != 0 {
            lab.host(capped).refused_with("--stack 8MiB");
        }
        lab.run("--stack 64 -- true").refused_with("give a unit");
    });
}

#[test]
fn a_grace_lets_the_whole_tree_clean_up_and_then_ends() {
    // The shell above dies at once, as it would from any SIGTERM.
    let tidy = r#"sh -c 'trap "sleep 0.2; echo tidied; exit" TERM; echo >ready; while :; do sleep 0.05; done' 2>/dev/null; echo never"#;
    let stubborn = "trap '' TERM; sleep 100";
    let patience = if std::env::var_os("EMULATED").is_some() {
        "10s"
    } else {
        "2s"
    };
    on_each_backend(|lab| {
        let ran = lab.inside(&format!("--timeout {patience} --grace 100s"), tidy);
        ran.ended_by("time", 124);
        assert_eq!(ran.stdout, "tidied\n");
        assert!(ran.receipt["usage"]["wall_ms"].as_u64().unwrap() < 100_000);
        assert_eq!(lab.inside("--timeout 500ms", tidy).stdout, "");
        lab.inside("--timeout 300ms --grace 300ms", stubborn)
            .ended_by("time", 124);
        assert_eq!(lab.inside("--grace 1s", "echo own").ok(), "own");

        let line = format!(
            r#"trap 'fumehood rm -f box' EXIT; fumehood create box --grace 100s >/dev/null 2>&1; fumehood exec box -c 'sleep 100 >/dev/null 2>&1 & echo $! >other'
            fumehood exec box --timeout {patience} -c "$1" 2>/dev/null; echo $?; fumehood exec box -c 'kill -0 $(cat other) && echo spared'"#
        );
        assert_eq!(lab.host_with(&line, &[tidy]).ok(), "tidied\n124\nspared");
    });
}

const TRACER: &str = r#"import ctypes, os, signal, sys, time
libc = ctypes.CDLL(None, use_errno=True)
def reaches(pid):
    seized = libc.ptrace(0x4206, pid, 0, 0) == 0
    span = (ctypes.c_size_t * 2)(8, 1)
    libc.process_vm_readv(pid, span, 1, span, 1, 0)
    return seized or ctypes.get_errno() == 14
child = os.fork() or time.sleep(60)
above = [int(task) for task in os.listdir(f"/proc/{os.getppid()}/task")]
print(reaches(child), any(map(reaches, above)), int(sys.argv[1]) > 100 and reaches(int(sys.argv[1])))
os.kill(child, signal.SIGKILL)"#;

#[test]
fn ptrace_reaches_the_commands_own_processes_and_no_other() {
    on_each_backend(|lab| {
        let trace = |words: &str| {
            let line = format!(
                r#"sleep 60 >/dev/null & trap "kill $!" EXIT; {words} -- python3 -c "$1" $!"#
            );
            lab.host_with(&line, &[TRACER])
        };
        let ran = trace("fumehood run --receipt $RECEIPT --allow-ptrace");
        assert_eq!(ran.ok(), "True False False");
        assert!(
            ran.control("syscalls", "evidence")
                .contains("allows ptrace")
        );
        assert_eq!(trace("fumehood run").ok(), "False False False");
        lab.host("fumehood create box --allow-ptrace").ok();
        let lasting = trace("fumehood exec box");
        lab.host("fumehood rm -f box").ok();
        assert_eq!(lasting.ok(), "True False False");
    });
}

#[test]
fn a_port_can_be_published_under_another_number() {
    let server = "import socket
server = socket.create_server(('127.0.0.1', 80))
own = socket.create_connection(('127.0.0.1', 80)); server.accept()
print(server.getsockname()[1], flush=True)
server.accept()[0].sendall(b'page')";
    on_each_backend(|lab| {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let line = format!(
            r#"fumehood run --timeout 100 --publish {port}:80 -- python3 -c "$1" | {{ read -r seen; echo $seen; cat </dev/tcp/127.0.0.1/{port}; }}"#
        );
        assert_eq!(lab.host_with(&line, &[server]).ok(), "80\npage");
        if !crate::landlock::IS_CHOSEN.get() {
            lab.host_with(r#"fumehood run -- python3 -c "$1""#, &[server])
                .failed_with("PermissionError");
        }
        lab.run("--publish 8001:80 --publish 8002:80 -- true")
            .refused_with("name each port once");
    });
}

/// No ring is formed even if the rule fails, since the inner tracer's target traces nobody.
#[test]
fn a_traced_process_cannot_make_another_stop_at_its_exit() {
    let program = r#"import ctypes, os, signal, time
libc = ctypes.CDLL(None)
def try_it():
    child = os.fork() or time.sleep(5) or os._exit(0)
    print(libc.ptrace(0x4206, child, 0, 0x40), flush=True)
    os._exit(0)
os.waitpid(os.fork() or try_it(), 0)
os.waitpid(os.fork() or libc.ptrace(0, 0, 0, 0) or try_it(), 0)"#;
    on_each_backend(|lab| {
        lab.file("program.py", program);
        assert_eq!(lab.run("--allow-ptrace program.py").ok(), "0\n-1");
        assert_eq!(lab.host("python3 program.py").ok(), "0\n0");
    });
}

#[test]
fn a_sandbox_leaves_half_of_its_users_inotify_instances() {
    crate::lab::as_root(|lab| {
        // It has a uid of its own, since other tests and programs need theirs.
        let count = "python3 -c 'import ctypes; print(sum(ctypes.CDLL(None).inotify_init() > 0 for _ in range(900)))'";
        let uid = 3_000_000 + std::process::id();
        let user = format!(
            "chmod 755 .; cd /; setpriv --reuid {uid} --regid {uid} --clear-groups env HOME=/none"
        );
        let most = lab
            .host("cat /proc/sys/fs/inotify/max_user_instances")
            .ok()
            .parse::<u32>()
            .unwrap();
        for (start, expected) in [
            ("", most),
            ("fumehood run --backend namespaces --", most.div_ceil(2)),
        ] {
            assert_eq!(
                lab.host(&format!("{user} {start} {count}")).ok(),
                expected.min(900).to_string()
            );
        }
    });
}
