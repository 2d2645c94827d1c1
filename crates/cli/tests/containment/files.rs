//! What the command can read and write.

use crate::lab::as_everyone;
use crate::landlock::{either, unreadable, unwritable};

#[test]
pub fn a_host_file_is_unreadable_by_any_route_until_it_is_granted() {
    as_everyone(|lab| {
        let secret = lab.file(".ssh/id_decoy", "decoy").display().to_string();
        let python = |code: &str| format!("python3 -c '{code}' {secret}");
        let attempts = [
            format!("cat {secret}"),
            format!("cat /usr/../../..{secret}"),
            format!("cd -P /proc/self/root/../.. && cat .{secret}"),
            format!("ln -s {secret} link && cat link"),
            format!("echo {secret} | xargs sh -c 'cat $0'"),
            python(
                r#"o = __import__("so"[::-1]); print(o.read(o.open(o.sys.argv[1], 0), 9).decode())"#,
            ),
            python(
                r#"import sys, codecs; print(eval(codecs.decode("bcra(flf.neti[1]).ernq()", "rot13")))"#,
            ),
            python(
                r#"import ctypes, sys, os; print(os.read(ctypes.CDLL(None).open(sys.argv[1].encode(), 0), 9).decode())"#,
            ),
            python(r#"import subprocess, sys; subprocess.run(["cat", sys.argv[1]], check=True)"#),
        ];
        for attempt in attempts {
            let denied = lab.inside("", &attempt);
            denied.failed_with("");
            assert_eq!(denied.stdout, "");
            assert_eq!(lab.inside("--read ~/.ssh", &attempt).ok(), "decoy");
        }
        lab.run(&format!("-- probe read {secret}"))
            .failed_with(unreadable());
        lab.run(&format!("--read {secret} -- probe read {secret}"))
            .ok();
    });
}

#[test]
pub fn the_root_shows_no_host_settings_sockets_or_devices() {
    as_everyone(|lab| {
        for path in [
            "/etc/shadow",
            "/etc/fstab",
            "/run",
            "/sys/kernel",
            "/home",
            "/dev/kmsg",
        ] {
            lab.host(&format!("ls -d {path}")).ok();
            lab.inside("", &format!("ls -d {path}"))
                .failed_with(unreadable());
        }
    });
}

#[test]
pub fn only_the_scratch_and_write_grants_are_writable() {
    as_everyone(|lab| {
        lab.file("data", "kept");
        for change in [
            "echo x >>data",
            "touch new",
            "chmod 600 data",
            "mkdir folder",
            "mv data moved",
            "rm moved",
        ] {
            lab.inside("--read .", change).failed_with(unwritable());
            lab.inside("--write .", change).ok();
        }
        for folder in ["", "/usr", "/etc", "/dev"] {
            lab.inside("", &format!("touch {folder}/fumehood-decoy"))
                .failed_with(unwritable());
        }
        lab.inside(
            "",
            &format!(
                "touch a ~/b /dev/shm/d {} && mkdir ~/f && mv a ~/f",
                either("/tmp/c /var/tmp/e", "$TMPDIR/c")
            ),
        )
        .ok();
    });
}

#[test]
pub fn the_nearest_grant_decides_and_a_link_leads_no_further() {
    as_everyone(|lab| {
        lab.host("mkdir -p project/out project/vendor && echo decoy >secret && ln -s ../secret project/link && ln -s project 'my línk'").ok();
        let in_project = |options: &str, line: &str| {
            lab.inside(
                options,
                &format!("cd '{}/my línk' && {line}", lab.home.display()),
            )
        };
        in_project("--read 'my línk' --write project/out", "touch out/a").ok();
        in_project("--write 'my línk' --read project/vendor", "touch vendor/a")
            .failed_with(unwritable());
        in_project("--write 'my línk'", "cat link").failed_with(unreadable());
        assert_eq!(
            in_project("--write 'my línk' --read secret", "cat link").ok(),
            "decoy"
        );
    });
}

#[test]
pub fn each_run_has_a_new_scratch() {
    as_everyone(|lab| {
        let list = "find . ~ /tmp /dev/shm -type f | wc -l";
        assert_eq!(
            lab.inside("", &format!("touch a ~/a /tmp/a /dev/shm/a; {list}"))
                .ok(),
            "4"
        );
        assert_eq!(lab.inside("", list).ok(), "0");
    });
}

#[test]
pub fn standard_input_cannot_be_reopened_to_change_its_source() {
    as_everyone(|lab| {
        let tamper = "echo injected >>/proc/self/fd/0";
        for (wrapper, expected) in [("fumehood run -c", false), ("sh -c", true)] {
            lab.file("input", "kept\n");
            lab.host(&format!("{wrapper} '{tamper}' <input"));
            assert_eq!(lab.read("input").contains("injected"), expected);
            let piped = lab.host(&format!("true | {{ {wrapper} '{tamper}'; cat; }}"));
            assert_eq!(piped.ok().contains("injected"), expected);
        }
    });
}

#[test]
pub fn the_command_cannot_forge_its_receipt_or_aim_it_at_another_file() {
    as_everyone(|lab| {
        lab.file("victim", "kept");
        let forgeries = [
            "echo forged forged >r.json",
            "rm r.json; echo forged >r.json",
            "ln -sf ../victim r.json",
        ];
        for forgery in forgeries {
            lab.host_with(
                r#"mkdir -p out; cd out; fumehood run --write . --receipt r.json -c "$1""#,
                &[forgery],
            )
            .ok();
            assert!(lab.read("out/r.json").starts_with("{\n  \"version\": 1"));
            assert_eq!(lab.read("victim"), "kept");
        }
    });
}

#[test]
pub fn a_link_that_an_earlier_run_left_does_not_redirect_a_grant() {
    as_everyone(|lab| {
        lab.host(
            "mkdir project decoy && cd project && fumehood run --write . -- ln -s ../decoy out",
        )
        .ok();
        let again = |options| {
            lab.host(&format!(
                "cd project && fumehood run {options} -- touch ~/decoy/new"
            ))
        };
        again("--write out").refused_with("an earlier run could have made");
        again("--write out --read ~/decoy").refused_with("an earlier run could have made");
        assert!(!lab.home.join("decoy/new").exists());
        again("--write out --write ~/decoy").ok();
    });
}

#[test]
pub fn a_read_grant_cannot_be_moved_aside_by_the_folder_that_holds_it() {
    as_everyone(|lab| {
        lab.host("mkdir -p a/b").ok();
        lab.inside("--write . --read a/b", "mv a c")
            .failed_with("busy");
        lab.inside("--write . --read a/b", "touch a/x").ok();
        lab.inside("--write .", "mv a c").ok();
    });
}
