//! Hiding and protecting, inside a grant.

use crate::lab::{Lab, as_everyone, as_ordinary};

fn attempts(lab: &Lab, folder: &str, options: &str) -> Vec<String> {
    let program = lab.file("attempts.py", include_str!("attempts.py"));
    let program = program.display();
    let line = format!(
        "mkdir {folder} && cd {folder} && python3 {program} prepare && fumehood run {options} {program} try"
    );
    lab.host(&line).ok().lines().map(Into::into).collect()
}

#[test]
pub fn no_route_leads_to_a_protected_or_hidden_file() {
    as_everyone(|lab| {
        let (open, ruled) = (
            attempts(lab, "open", "--write ."),
            attempts(lab, "ruled", "--workspace ."),
        );
        assert!(
            open.len() > 60 && open.iter().all(|line| line.ends_with(": ok")),
            "{open:#?}"
        );
        assert!(
            ruled.len() == open.len() && ruled.iter().all(|line| line.ends_with(": EACCES")),
            "{ruled:#?}"
        );
    });
}

#[test]
pub fn what_is_allowed_comes_out_as_it_would_without_the_guard() {
    as_everyone(|lab| {
        lab.file("parity.py", include_str!("parity.py"));
        let run = |folder: &str, options: &str| {
            lab.host(&format!(
                "mkdir {folder} && cd {folder} && fumehood run {options} ../parity.py"
            ))
        };
        let (plain, guarded) = (run("plain", "--write ."), run("guarded", "--workspace ."));
        assert!(
            plain.ok().contains("b'through'") && plain.ok().contains("b'mine'"),
            "{plain:#?}"
        );
        assert_eq!(
            plain.ok().lines().collect::<Vec<_>>(),
            guarded.ok().lines().collect::<Vec<_>>()
        );
        assert_eq!(guarded.stderr, "");
    });
}

#[test]
pub fn racing_threads_cannot_swap_a_path_a_link_or_a_descriptor() {
    as_everyone(|lab| {
        for race in ["path", "link", "descriptor"] {
            let line = format!("probe race {race}");
            lab.host("rm -f .mcp.json; : >.envrc; chmod 644 .envrc")
                .ok();
            lab.run(&format!("--workspace . -- {line}"))
                .failed_with("never won");
            lab.host("test ! -e .mcp.json -a ! -x .envrc").ok();
            lab.run(&format!("--write . -- {line}")).ok();
        }
    });
}

#[test]
pub fn the_workspace_cannot_be_moved_out_from_under_its_rules() {
    as_ordinary(|lab| {
        // Its mount point is then in the scratch, which has a second path.
        let run = |options: &str| {
            let line = r#"top=$(mktemp -d -p /tmp); mkdir $top/project; cd $top/project
                fumehood run $1 . -c "mv /sandbox$top /sandbox/tmp/moved; touch .mcp.json"; code=$?; rm -r $top; exit $code"#;
            lab.host_with(line, &[options])
        };
        run("--write").ok();
        run("--workspace").failed_with("Permission denied");
    });
}

#[test]
pub fn patterns_are_the_callers_to_add_and_to_lift() {
    as_everyone(|lab| {
        for name in [
            "data/a.csv",
            "data/open/b.csv",
            "src/c.csv",
            ".env",
            "private/d",
        ] {
            lab.file(name, "seen");
        }
        let sees =
            |options: &str, path: &str| lab.run(&format!("{options} -- cat {path}")).code == 0;
        assert!(
            sees("--read .", ".env")
                && !sees("--workspace .", ".env")
                && !sees("--policy agent --read .", ".env")
        );
        assert!(
            sees("--workspace . --hide '!.env'", ".env")
                && sees("--workspace . --read .env", ".env")
        );
        assert!(
            !sees("--read . --hide '*.csv'", "src/c.csv")
                && sees("--read . --hide 'data/*.csv'", "src/c.csv")
        );
        let all_but = "--read . --hide data --hide '!data/open'";
        assert!(!sees(all_but, "data/a.csv") && sees(all_but, "data/open/b.csv"));
        lab.host("ln -s private way").ok();
        assert!(
            !sees("--read private --hide $PWD/way/d", "$PWD/private/d")
                && sees("--read private", "$PWD/private/d")
        );
        lab.inside("--read . --hide private", "ls private")
            .failed_with("Permission denied");

        lab.inside(
            "--write . --protect 'src/**/*.lock'",
            "mkdir src/a; >src/a/b.lock",
        )
        .failed_with("Permission denied");
        lab.inside(
            "--write . --protect 'src/**/*.lock'",
            ">b.lock; >src/b.txt; >.mcp.json",
        )
        .ok();
        lab.inside(
            "--workspace . --protect '!.vscode'",
            "mkdir .vscode; >.vscode/a",
        )
        .ok();
        lab.file(
            "policy.toml",
            "version = 1\n[files]\nworkspace = '.'\nprotect = ['!.zed']\n",
        );
        lab.inside("--policy policy.toml", "mkdir .zed").ok();
        lab.inside("--policy policy.toml", "echo >>policy.toml")
            .failed_with("the policy file in use");
        lab.inside("--workspace .", "echo >>policy.toml").ok();
        lab.run("--read . --hide '*.{a,b}' -- true")
            .refused_with("braces");
    });
}

#[test]
pub fn what_only_looks_like_a_secret_stays_readable() {
    as_ordinary(|lab| {
        let block = |kind: &str| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
        lab.file("ca.pem", &block("CERTIFICATE"));
        lab.file("both.pem", &(block("CERTIFICATE") + &block("PRIVATE KEY")));
        for name in [
            ".env.example",
            "tests/fixture.key",
            "tests/edited.key",
            ".env",
            "node_modules/a/b.key",
        ] {
            lab.file(name, name);
        }
        lab.host("git init -q && git add tests && echo real >tests/edited.key")
            .ok();
        let readable = || {
            let line = "for f in *.pem .env* tests/* node_modules/*/*; do cat $f >/dev/null 2>&1 && echo $f; done; true";
            lab.inside("--workspace .", line).ok().replace('\n', " ")
        };
        let expected = "ca.pem .env.example tests/fixture.key node_modules/a/b.key";
        assert_eq!(readable(), expected);
        // A secret's name in the index gains the next run nothing, even if a run with no rules put it there.
        let track = "git update-index --add --cacheinfo 100644,$(git hash-object -w ca.pem),.env";
        lab.inside("--workspace .", track)
            .failed_with("track a hidden file");
        lab.inside("--write .", track).ok();
        assert_eq!(readable(), expected);
        assert_eq!(
            lab.inside(
                "--workspace .",
                "echo own >new.key; cat new.key; rm new.key"
            )
            .ok(),
            "own"
        );
    });
}

#[test]
pub fn a_host_socket_or_a_closed_folder_in_the_workspace_is_hidden() {
    as_ordinary(|lab| {
        lab.file("closed/.env", "secret");
        let socket = lab.home.join("daemon");
        let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        std::fs::set_permissions(&socket, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        let connect = "curl -sS --max-time 1 --unix-socket daemon http://daemon/";
        lab.inside("--workspace . --write daemon", connect)
            .failed_with("timed out");
        lab.inside("--workspace .", connect).failed_with("connect");
        for (options, opens) in [("--workspace .", false), ("--write .", true)] {
            lab.host("chmod 0 closed").ok();
            assert_eq!(
                lab.inside(options, "chmod 700 closed; cat closed/.env")
                    .stdout
                    == "secret",
                opens
            );
        }
    });
}

#[test]
pub fn enforcing_leaves_nothing_on_the_host() {
    as_everyone(|lab| {
        lab.file(".env", "secret");
        let listing = "find . -printf '%p %m %s %T@\\n' | sort";
        let before = lab.host(listing).stdout;
        let during = lab.host(&format!("exec 3< <(exec fumehood run --workspace . -c 'touch .mcp.json; echo; exec sleep 60'); read <&3; {listing}; kill -KILL $!"));
        assert_eq!(
            (&during.stdout, &lab.host(listing).stdout),
            (&before, &before)
        );
    });
}

#[test]
pub fn a_guard_that_cannot_work_stops_the_run() {
    as_everyone(|lab| {
        let run = |call: i64| {
            lab.host(&format!(
                "probe fail {call} any 1 fumehood run --workspace . -c 'echo ran'"
            ))
        };
        run(libc::SYS_process_vm_readv).refused_with("the guard");
        assert_eq!(run(libc::SYS_acct).ok(), "ran");
    });
}
