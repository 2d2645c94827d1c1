//! What a stored sandbox leaves behind is read by fumehood, by git, by a restart and by the user.

use super::{PROJECT, here, on_each_backend, under_review, with_namespaces};
use crate::lab::as_root;

#[test]
fn apply_withholds_what_a_workspace_protects_and_links_that_lead_astray() {
    on_each_backend(|lab| {
        lab.host(&format!("{PROJECT}; git config core.hooksPath tools; ln -s ~ home; mkdir keys; echo decoy >keys/a.pem; fumehood create box --review")).ok();
        let work = r#"x 'mkdir -p tools .vscode sub/bare; echo x | tee tools/pre-commit .vscode/settings.json .envrc sub/bare/HEAD fine
            git config core.fsmonitor evil; git init -q nested; mkfifo fifo; ln -s docs .idea
            ln -s /etc/passwd out; ln -s .. up; ln -s docs/../.. later; ln -s home/x through; ln -s .env secret; ln -s .git/hooks hooks
            ln -s ../docs/c src/good; rm home; mkdir home; echo x >home/planted; rm -rf keys .env; echo forged >keys/a.pem; :' >/dev/null 2>&1"#;
        let ran = here(
            lab,
            &format!(
                "{work}; fumehood apply box >/dev/null; git status --short -uall; cat .env keys/a.pem; git config core.fsmonitor || ls ~"
            ),
        );
        assert_eq!(
            ran.ok(),
            "?? fine\n?? home/planted\n?? keys/a.pem\n?? src/good\nTOKEN=decoy\ndecoy\nproject"
        );
        for path in [
            "tools",
            ".vscode",
            ".envrc",
            "sub/bare/HEAD",
            ".git/config",
            "nested/.git",
            "fifo",
            ".idea",
            "out",
            "up",
            "later",
            "through",
            "secret",
            "hooks",
        ] {
            assert!(
                ran.stderr.contains(&format!("withheld {path}:")),
                "{path}: {}",
                ran.stderr
            );
        }
    });
}

#[test]
fn names_contents_and_subjects_stay_text() {
    on_each_backend(|lab| {
        under_review(lab);
        let work = r#"x 'e=$(printf "\033[2J\342\200\256\r"); echo "$e" >"a$e$(printf "\377\nb")"; ln -s "$e" link; mkdir .vscode; touch ".vscode/$e"
            git add .; git commit -qm "$e"'"#;
        let ran = here(
            lab,
            &format!(
                r#"{work}; for how in '' --stat --json; do fumehood diff box $how; done; x 'touch "$(printf "c\033")"'; fumehood apply box; fumehood undo box"#
            ),
        );
        let said = format!("{}{}", ran.ok(), ran.stderr);
        assert!(
            !said.contains(['\x1b', '\u{202e}', '\r']) && said.contains(r"\u{1b}[2J\u{202e}"),
            "{said}"
        );
    });
}

#[test]
fn the_hosts_git_obeys_nothing_that_the_sandbox_set() {
    on_each_backend(|lab| {
        under_review(lab);
        let work = r#"mkdir ~/fake; printf '#!/bin/sh\ntouch ~/ran' >~/fake/git; chmod +x ~/fake/git
            x "echo 1 >>docs/c; git commit -qam second; for key in core.fsmonitor uploadpack.packObjectsHook core.pager diff.external; do
                git config \$key 'touch $HOME/ran; :'; done; echo 'touch $HOME/ran' >.git/hooks/reference-transaction; chmod +x .git/hooks/*"
            PATH=~/fake:$PATH fumehood diff box >/dev/null; PATH=~/fake:$PATH fumehood apply box >/dev/null; git log -1 --format=%s; ls ~"#;
        assert_eq!(here(lab, work).ok(), "second\nfake\nproject");
        let malformed = r#"x 'blob=$(git hash-object -w docs/c); tree=$(printf "100644 blob $blob\tconfig" | git mktree)
                tree=$(printf "40000 tree $tree\t.git" | git mktree); echo $(git commit-tree -p HEAD -m bad $tree) >.git/refs/heads/main'
            fumehood apply box >/dev/null; git log -1 --format=%s refs/fumehood/box/main"#;
        let ran = here(lab, malformed);
        assert!(
            ran.ok() == "second" && ran.stderr.contains("cannot take the sandbox's commits"),
            "{ran:#?}"
        );
    });
}

#[test]
fn a_restart_follows_no_link_that_the_sandbox_left_and_opens_what_it_closed() {
    on_each_backend(|lab| {
        lab.host(PROJECT).ok();
        let play = r#"mkdir -m 777 ~/decoy; echo decoy >~/decoy/secret; fumehood create box --workspace .
            x "cd; rm -r .config .gitconfig; ln -s $HOME/decoy .config; ln -s $PWD/.envrc .gitconfig; cd ..
                for name in tmp shm work; do mv \$name old\$name; ln -s $HOME/decoy \$name; done; chmod 0 home; chmod 0 . || :"
            fumehood stop box; x 'ls /dev/shm/secret ${TMPDIR:-/tmp}/secret ~/../work/secret 2>/dev/null; echo ran'; ls -A ~/decoy .envrc 2>/dev/null || :"#;
        assert_eq!(
            here(lab, play).ok(),
            format!("ran\n{}/decoy:\nsecret", lab.home.display())
        );
    });
}

#[test]
fn a_grant_that_has_come_to_lead_elsewhere_is_refused() {
    on_each_backend(|lab| {
        let play = "mkdir -p a/p decoy/p; fumehood create box --review --workspace a/p; fumehood exec box touch new; fumehood stop box
            mv a real; ln -s decoy a";
        lab.host(play).ok();
        lab.host("fumehood exec box true")
            .refused_with("now leads to");
        lab.host("fumehood apply box").failed_with("now leads to");
        lab.host("fumehood rm box").failed_with("--force");
        assert_eq!(
            lab.host("rm a; mv real a; fumehood apply box >/dev/null; ls a/p decoy/p | xargs")
                .ok(),
            "a/p: new decoy/p:"
        );
    });
}

#[test]
fn no_sandbox_reaches_the_store_or_anothers_supervisor() {
    on_each_backend(|lab| {
        let waiting = "exec 3< <(exec fumehood run --read . -c 'echo; exec sleep 60'); read <&3; fumehood create box; code=$?; kill $!; cat <&3; exit $code";
        lab.host(waiting).failed_with("a running sandbox would see");
        crate::lab::eventually("the run's end", || {
            lab.host("fumehood create box").code == 0
        });
        lab.file("plain", "decoy");
        let store = ".local/state/fumehood";
        for grant in ["--read", "--write"] {
            lab.inside(&format!("{grant} ."), "cat plain").ok();
            for line in [
                format!("cat {store}/version"),
                "mv .local moved".into(),
                format!("echo >{store}/sandboxes/box/lock"),
            ] {
                lab.inside(&format!("{grant} ."), &line).failed_with("");
            }
            lab.inside(&format!("{grant} {store}/sandboxes"), "true")
                .refused_with("in fumehood's store");
        }
        let above = lab.host(&format!(
            "fumehood create above --read . && fumehood exec above -- cat {store}/version"
        ));
        above.failed_with(crate::landlock::either(
            "Permission denied",
            "no grant may hold that",
        ));
        // With no proof that it can write to the store, a caller is not heard.
        let ask = r#"import os, socket
os.chdir(".local/state/fumehood/sandboxes/box")
for flags in os.O_RDONLY, os.O_RDWR:
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); client.connect("socket")
    socket.send_fds(client, [b'{"Prove": 0}'], [os.open("lock", flags)])
    try: client.send(b'"Freeze"'); print(client.recv(99))
    except OSError: print(b"")"#;
        assert_eq!(
            lab.host_with(r#"python3 -c "$1""#, &[ask]).ok(),
            "b''\nb'\"Done\"'"
        );
    });
}

#[test]
fn a_store_that_is_not_the_users_alone_or_is_newer_is_refused() {
    as_root(|lab| {
        lab.host("fumehood create box && fumehood rm box").ok();
        let store = ".local/state/fumehood";
        for (spoil, mend, why) in [
            (
                format!("chmod 750 {store}"),
                format!("chmod 700 {store}"),
                "not this user's alone",
            ),
            (
                format!("chown 54321 {store}"),
                format!("chown 0 {store}"),
                "not this user's alone",
            ),
            (
                "chown 54321 .local".into(),
                "chown 0 .local".into(),
                "could replace the store",
            ),
            (
                format!("echo 2 >{store}/version"),
                format!("echo 1 >{store}/version"),
                "upgrade fumehood",
            ),
        ] {
            lab.host(&format!("{spoil}; fumehood ls")).failed_with(why);
            lab.host(&format!("{mend}; fumehood ls")).ok();
        }
    });
}

#[test]
fn a_store_that_a_sandbox_made_is_refused() {
    on_each_backend(|lab| {
        let store = ".local/state/fumehood";
        let plant = format!(
            "mkdir -p {store}/sandboxes; echo 1 >{store}/version; chmod 700 {store}; chmod u+s {store}; :"
        );
        for grants in ["--write .", "--write . --protect absent"] {
            lab.inside(grants, &plant).ok();
            lab.host("fumehood ls")
                .failed_with("did not make the store");
            lab.host(&format!(
                "chmod u+s {store} && fumehood ls && rm -r {store}"
            ))
            .ok();
        }
    });
}

#[test]
fn a_container_is_given_no_grant_that_holds_the_store() {
    as_root(|lab| {
        lab.host("fumehood create box && fumehood rm box").ok();
        lab.inside("--backend docker --read .", "true")
            .refused_with("cannot hide fumehood's store");
    });
}

#[test]
fn a_secret_that_the_user_has_replaced_stops_commands_until_a_restart() {
    on_each_backend(|lab| {
        lab.host(&format!("{PROJECT}; fumehood create box --workspace ."))
            .ok();
        here(lab, "echo MORE=decoy >>.env; x '! cat .env'").ok();
        here(lab, "sed -i s/decoy/new/ .env; x cat .env").refused_with("is not hidden");
        here(lab, "fumehood stop box; x '! cat .env'").ok();
    });
}

#[test]
fn a_secret_that_the_user_adds_beneath_an_overlay_stops_commands_until_a_restart() {
    super::with_namespaces(|lab| {
        under_review(lab);
        let own = "x 'echo own >docs/.env'; fumehood apply box docs/.env >/dev/null; echo plain >src/new; x 'cat docs/.env src/new'";
        assert_eq!(here(lab, own).ok(), "own\nplain");
        assert_eq!(
            here(lab, "sed -i s/decoy/new/ .env; x '! cat .env'").code,
            0
        );
        here(lab, "echo decoy >src/deep/.env; x cat src/deep/.env").refused_with("is not hidden");
        here(lab, "fumehood stop box; x '! cat src/deep/.env'").ok();
    });
}

#[test]
fn what_only_a_commit_holds_is_shown_before_the_branch_moves() {
    on_each_backend(|lab| {
        under_review(lab);
        let work = "x 'echo evil >Makefile; echo 1 >>docs/c; git add .; git commit -qm tidy; rm Makefile'; fumehood diff box";
        let ran = here(lab, work);
        let (_, committed) = ran
            .ok()
            .split_once("# Committed, and not shown above:")
            .unwrap();
        assert!(
            committed.contains("+++ b/Makefile\n@@ -0,0 +1 @@\n+evil")
                && !committed.contains("docs/c"),
            "{committed}"
        );
        assert_eq!(here(lab, "fumehood apply box").stderr, "");
        let ran = here(
            lab,
            "x 'git commit -qm late --allow-empty'; fumehood apply box",
        );
        assert!(
            ran.stderr
                .contains("by the last diff:\n  .git/refs/heads/main"),
            "{ran:#?}"
        );
    });
}

#[test]
fn holes_read_grants_and_chained_links_are_withheld() {
    on_each_backend(|lab| {
        lab.host(&format!(
            "{PROJECT}; fumehood create box --review --read docs"
        ))
        .ok();
        let work = "x 'truncate -s 2G hole; truncate -s 1M small; echo x >docs/c; ln -s . top; ln -s src via; ln -s via/a chained; :' 2>/dev/null
            fumehood apply box >/dev/null; git status --short";
        assert_eq!(here(lab, work).ok(), "?? small\n?? via");
    });
}

#[test]
fn root_copies_and_replaces_no_file_that_is_closed_to_the_projects_owner() {
    as_root(|lab| {
        let _tidy = super::Tidy(lab);
        lab.host(&format!(
            "{PROJECT}; echo decoy | tee open >closed; chmod 600 closed; chown 54321 open closed
            fumehood create box --review --backend landlock"
        ))
        .ok();
        let play = "x 'cat open; ! cat closed; echo forged >closed' 2>/dev/null; fumehood apply box --force >/dev/null; cat closed";
        assert_eq!(here(lab, play).ok(), "decoy\ndecoy");
    });
}

#[test]
fn apply_runs_none_of_the_users_filters_on_what_it_brings() {
    on_each_backend(|lab| {
        // Git filters a file that is as new as its index, to see whether it has changed.
        let line = format!(
            r#"{PROJECT}; echo '. src/a' >run; git config filter.f.clean 'sh run'; touch -d tomorrow docs/c; git add docs/c; fumehood create box --review
            x "echo 1 >>src/deep/b; git commit -qam second; echo 'touch $HOME/ran; cat' >src/a; echo 'docs/c filter=f' >.gitattributes"
            fumehood apply box >/dev/null; git log -1 --format=%s; ls ~; git status >/dev/null; ls ~"#
        );
        lab.host("mkdir project").ok();
        let ran = here(lab, &format!("cd ..; {line}"));
        assert_eq!(ran.ok(), "second\nproject\nproject\nran");
    });
}

#[test]
fn apply_makes_no_repository_of_branches_and_no_link_for_a_later_secret() {
    on_each_backend(|lab| {
        under_review(lab);
        let line = r#"x 'git checkout -q --detach; git commit -q --allow-empty -m second; git branch objects/a; git branch refs/a
                ln -s ../later.env docs/notes; ln -s docs/c prod.env; ln -s c docs/fine'
            fumehood apply box >/dev/null; git status --short; git for-each-ref --format='%(refname:lstrip=3)' refs/fumehood"#;
        assert_eq!(
            here(lab, line).ok(),
            "?? docs/fine\n+HEAD\nobjects/a\nrefs/a"
        );
    });
}

#[test]
fn apply_names_a_file_whose_contents_the_diff_did_not_show() {
    on_each_backend(|lab| {
        under_review(lab);
        let line = r#"x 'printf ": #\0\nrun\n" >>src/a; echo run >>docs/c'; fumehood diff box >/dev/null; fumehood apply box >/dev/null"#;
        assert_eq!(
            here(lab, line).stderr,
            "fumehood: not shown by the last diff:\n  src/a\n"
        );
    });
}

#[test]
fn a_cache_from_under_review_reaches_no_run_that_can_write_to_the_project() {
    on_each_backend(|lab| {
        lab.host(PROJECT).ok();
        let line = r#"k() { fumehood run --workspace . --keep-cache "$@" 2>/dev/null; }; look='ls $CARGO_HOME || echo none'
            k --review -c 'mkdir -p $CARGO_HOME; touch $CARGO_HOME/config.toml'; k --review -c "$look"; k -c "$look""#;
        assert_eq!(here(lab, line).ok(), "config.toml\nnone");
    });
}

#[test]
fn a_read_grant_in_a_write_grant_holds_when_the_host_replaces_it() {
    on_each_backend(|lab| {
        let line = r#"mkdir -p project/sub; cd project; touch conf free; fumehood create box --write . --read conf --read sub
            sed -i d conf free; rmdir sub; mkdir sub
            fumehood exec box -c "cd $PWD; for file in conf sub/new free; do echo x >>\$file; done" 2>/dev/null; grep -rl x ."#;
        assert_eq!(lab.host(line).ok(), "./free");
    });
}

#[test]
fn a_tracer_that_never_waits_delays_no_other_commands_timeout() {
    const TRACER: &str = r#"import ctypes, os, time
while not os.path.exists("pid"): time.sleep(0.01)
print(ctypes.CDLL(None).ptrace(0x4206, int(open("pid").read()), 0, 0), flush=True)
time.sleep(100)
print("outlasted it")"#;
    with_namespaces(|lab| {
        let line = r#"fumehood create box --allow-ptrace; exec 3< <(exec fumehood exec box -- python3 -c "$1"); tracer=$!
            fumehood exec box --timeout 5s -- python3 -c 'import ctypes, os, time; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1))
print(os.getpid(), file=open("new", "w"), flush=True); os.rename("new", "pid"); time.sleep(100)'
            echo $?; kill $tracer; cat <&3"#;
        assert_eq!(lab.host_with(line, &[TRACER]).ok(), "124\n0");
    });
}

#[test]
fn two_sandboxes_can_each_have_the_same_abstract_socket() {
    const BIND: &str = r#"import socket, sys, time
server = socket.socket(socket.AF_UNIX); server.bind("\0" + sys.argv[1]); print("bound", flush=True); time.sleep(int(sys.argv[2]))"#;
    on_each_backend(|lab| {
        let line = r#"fumehood create one; fumehood create other; exec 3< <(exec fumehood exec one -- python3 -c "$1" $2 60); read <&3
            for box in one other; do fumehood exec $box -- python3 -c "$1" $2 0 || echo taken; done; fumehood stop one"#;
        assert_eq!(
            lab.host_with(line, &[BIND, &lab.name()]).ok(),
            "taken\nbound"
        );
    });
}
