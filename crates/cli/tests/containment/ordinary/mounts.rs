//! What mounts give the namespaces backend, the guard gives the other.

use super::here;
use crate::lab::as_root;
use crate::landlock::{on_each_backend, without_namespaces};

/// Runs `first` and `then` in one sandbox, and between them `meanwhile` on the host.
fn around(options: &str, [first, meanwhile, then]: [&str; 3]) -> String {
    format!(
        "rm -f ../in ../out; mkfifo ../in ../out
        w {options} -c '{first}; echo; read _; {then}' <../in >../out &
        exec 3>../in 4<../out; read -t 60 -u 4; {meanwhile}; echo >&3; cat <&4; wait"
    )
}

#[test]
fn a_secret_stays_hidden_when_the_host_renames_it() {
    on_each_backend(|lab| {
        for (meanwhile, moved) in [
            ("mv conf other", "other/.env"),
            ("mv conf/.env off", "off"),
            ("mv conf/.ssh keys", "keys/a"),
        ] {
            let read = format!("cat {moved} || cat 0<>{moved} || echo denied");
            for (options, expected) in [("", "denied"), ("--hide '!*'", "decoy")] {
                lab.host("rm -rf project");
                let line = around(options, [":", meanwhile, &read]);
                let secrets = "mkdir -p conf/.ssh; echo decoy | tee conf/.env >conf/.ssh/a";
                assert_eq!(
                    here(lab, &format!("{secrets}; {line}")).ok(),
                    expected,
                    "{meanwhile}"
                );
            }
        }
    });
}

#[test]
fn a_secret_stays_hidden_when_the_host_removes_it() {
    const HOLD: &str = r#"import os, sys
held = os.open(".env", os.O_PATH)
print(flush=True)
sys.stdin.readline()
try: print(open(f"/proc/self/fd/{held}").read())
except OSError: print("denied")"#;
    on_each_backend(|lab| {
        lab.file("project/hold.py", HOLD);
        for (options, expected) in [("", "denied"), ("--hide '!*'", "decoy")] {
            let line = around(options, ["exec python3 hold.py", "rm .env", ":"]);
            assert_eq!(
                here(lab, &format!("echo decoy >.env; {line}")).ok(),
                expected
            );
        }
    });
}

#[test]
fn a_read_grant_stays_read_only_when_the_host_renames_it() {
    on_each_backend(|lab| {
        for (options, expected) in [("--read data", "old"), ("", "new")] {
            lab.host("rm -rf project");
            let line = around(
                options,
                [":", "mv data other", "echo new >other/a; cat other/a"],
            );
            assert_eq!(
                here(lab, &format!("mkdir data; echo old >data/a; {line}")).ok(),
                expected
            );
        }
    });
}

#[test]
fn a_second_mount_of_a_grant_shows_no_secret() {
    let test = || {
        as_root(|lab| {
            let line = r#"echo decoy >.env; mkdir -p ../alias
                for options in "" "--hide !.env --read ../alias"; do
                    unshare -m sh -c "mount --bind . ../alias; fumehood run --workspace . $options -- cat $HOME/alias/.env" || echo denied
                done"#;
            assert_eq!(here(lab, line).ok(), "denied\ndecoy");
        })
    };
    test();
    without_namespaces(test);
}

#[test]
fn a_device_opens_only_if_it_is_granted_by_name() {
    let test = || {
        as_root(|lab| {
            let line = "touch .env; mknod -m 666 null c 1 3
                for options in '' '--write null'; do w $options -c 'cat null && echo read; echo >null && echo written; echo end'; done";
            assert_eq!(here(lab, line).ok(), "end\nread\nwritten\nend");
        })
    };
    test();
    without_namespaces(test);
}

#[test]
fn no_hard_link_joins_two_grants() {
    on_each_backend(|lab| {
        let line = "mkdir ../other; touch a; w --write ../other -c 'ln a b; ln a ../other/c; ln a ~/d; ln a e; mv e ../other; stat -c %h a'";
        assert_eq!(here(lab, line).ok(), "2");
    });
}

#[test]
fn a_file_that_is_linked_from_a_cache_is_copied_into_the_scratch() {
    on_each_backend(|lab| {
        for way in ["mv d/a ~/a; echo new >>~/a", "mv d ~; echo new >>~/d/a"] {
            for (by, expected) in [("w", "old"), ("sh", "old\nnew")] {
                let line = format!(
                    "rm -rf d ~/a ~/d; mkdir d; echo old >../cache; ln ../cache d/a; {by} -c '{way}'; cat ../cache"
                );
                assert_eq!(here(lab, &line).ok(), expected, "{way}");
            }
        }
    });
}

#[test]
fn a_rule_follows_a_file_that_an_overlay_copies_up() {
    without_namespaces(|| {
        as_root(|lab| {
            let line = around("", [":", "mv .env off", "cat off a; :"]);
            lab.file("steps", &format!("mount -t tmpfs none layers; cd layers; mkdir lower upper work both; echo decoy >lower/.env; echo plain >lower/a
                sleep 0.05; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none both; cd both
                w() {{ fumehood run --workspace . \"$@\"; }}; {line}"));
            assert_eq!(
                lab.host("mkdir layers; unshare -m bash -e steps").ok(),
                "plain"
            );
        })
    });
}

#[test]
fn a_socket_that_an_earlier_start_left_refuses_connections() {
    on_each_backend(|lab| {
        let line = r#"fumehood create s >&2; with() { fumehood exec s -- python3 -c "import socket; print(socket.socket(socket.AF_UNIX).$1('a'))"; }
            with bind; fumehood stop s >&2; with connect_ex; fumehood rm --force s >&2"#;
        assert_eq!(
            here(lab, line).ok(),
            format!("None\n{}", libc::ECONNREFUSED)
        );
    });
}

#[test]
fn the_top_of_a_grant_cannot_be_removed_or_replaced() {
    on_each_backend(|lab| {
        let line = "mkdir -p data/out plain new
            w --read data --write data/out -c 'rmdir data/out; mv data/out gone; mv -T new data/out; rmdir plain; echo * data/*'";
        assert_eq!(here(lab, line).ok(), "data new data/out");
    });
}

#[test]
fn the_top_of_a_private_copy_cannot_be_removed_or_replaced() {
    on_each_backend(|lab| {
        let line = r#"touch a; fumehood create s --review --workspace . >&2
            fumehood exec s -c 'top=$PWD; cd ..; mv $top $top.old; rm -rf $top; :'
            fumehood diff s --stat; fumehood rm --force s"#;
        assert!(here(lab, line).ok().contains(" a"));
    });
}

#[test]
fn a_grant_of_the_temporary_folder_changes_no_scratch() {
    without_namespaces(|| {
        crate::lab::as_everyone(|lab| {
            let line = r#"mkdir -p tmp other/fumehood-{0123456789abcdef,notes}; export TMPDIR=$PWD/tmp
                fumehood run --write . -c 'own=$(dirname $HOME); chmod 777 $own; mv $own moved; mv tmp moved
                    for folder in other/*; do touch $folder/a; done; stat -c %a $own'
                find . -type f -o -name moved"#;
            assert_eq!(here(lab, line).ok(), "700\n./other/fumehood-notes/a");
        })
    });
}
