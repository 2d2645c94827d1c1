//! Who the command is, and what it inherits.

use std::os::unix::fs::MetadataExt;

use crate::lab::{ORDINARY_UID, as_everyone, as_ordinary, as_root};
use crate::landlock::either;

const HOST_UID: &str = "read inside outside count </proc/self/uid_map; echo $outside";

#[test]
pub fn the_command_is_never_root_and_the_receipt_says_who_it_is() {
    as_root(|lab| {
        assert_eq!(lab.host("id -u").ok(), "0");
        assert_eq!(lab.inside("", "id -u; id -G").ok(), "1000\n1000");
        let ran = lab.inside("", HOST_UID);
        assert!(ran.ok().parse::<u32>().unwrap() > 65534);
        assert!(ran.control("identity", "mechanism").contains("dedicated"));
        assert!(ran.control("identity", "evidence").contains(ran.ok()));
    });
    as_ordinary(|lab| {
        let ran = lab.inside("", HOST_UID);
        assert_eq!(ran.ok(), lab.uid.to_string());
        assert_eq!(ran.control("identity", "mechanism"), "the caller's own uid");
    });
}

#[test]
pub fn strict_takes_a_subordinate_uid_where_the_host_offers_one() {
    as_root(|lab| {
        // The offer is made in a mount namespace of the test's own.
        let offered = |ranges: &str, options: &str| {
            lab.file("ranges", ranges);
            lab.file(
                "passwd",
                &format!("tester:x:{ORDINARY_UID}:{ORDINARY_UID}::/:/bin/sh\n"),
            );
            let line = format!(
                "mount --bind ranges /etc/subuid && mount --bind ranges /etc/subgid && mount --bind passwd /etc/passwd \
                 && chmod 777 $(dirname $RECEIPT) && setpriv --reuid {ORDINARY_UID} --regid {ORDINARY_UID} --clear-groups \
                 fumehood run --receipt $RECEIPT --policy strict {options} -c '{HOST_UID} >/dev/stdout'"
            );
            lab.host_with(r#"unshare --mount bash -c "$1""#, &[&line])
        };
        let ran = offered("tester:700000:100\n", "");
        assert_eq!(ran.ok(), "700099");
        assert!(
            ran.control("identity", "mechanism")
                .contains("subordinate uid of the caller")
        );
        for (ranges, options, why) in [
            ("other:700000:100\n", "", "offers no"),
            ("tester:700000:100\n", "--write .", "granted files"),
        ] {
            let ran = offered(ranges, options);
            assert_eq!(ran.ok(), ORDINARY_UID.to_string());
            assert!(
                ran.control("identity", "mechanism").contains(why),
                "{ran:#?}"
            );
        }
    });
}

#[test]
pub fn files_written_to_a_grant_get_its_owner() {
    let owner = |lab: &crate::lab::Lab, name| lab.home.join(name).metadata().unwrap().uid();
    as_everyone(|lab| {
        lab.host("mkdir -m 700 own").ok();
        lab.inside(
            "--write own",
            "mkdir $0own/a && echo >$0own/a/b"
                .replace("$0", &format!("{}/", lab.home.display()))
                .as_str(),
        )
        .ok();
        assert_eq!(owner(lab, "own/a/b"), lab.uid);
    });
    as_root(|lab| {
        lab.host("mkdir -m 700 theirs && chown 4321:4322 theirs && cd theirs && fumehood run --write . -- touch new").ok();
        assert_eq!(owner(lab, "theirs/new"), 4321);
    });
}

#[test]
pub fn a_grant_that_cannot_be_id_mapped_needs_a_waiver() {
    as_root(|lab| {
        let on_ramfs = |options| {
            let line = format!(
                "mkdir -p ram && mount -t ramfs none ram && cd ram && fumehood run --receipt $RECEIPT --write . {options} -- touch new && ls"
            );
            lab.host_with(r#"unshare --mount bash -c "$1""#, &[&line])
        };
        on_ramfs("").refused_with("--waive identity");
        let ran = on_ramfs("--waive identity");
        assert_eq!(
            (ran.ok(), ran.control("identity", "state")),
            ("new", "waived")
        );
        assert!(ran.stderr.contains("ran without the identity control"));
    });
}

#[test]
pub fn no_set_user_id_file_can_be_left_on_the_host() {
    as_everyone(|lab| {
        for line in [
            "touch a && chmod u+s a",
            "python3 -c 'import os; os.open(\"b\", os.O_CREAT, 0o2755)'",
        ] {
            lab.inside("--write .", line).failed_with("not permitted");
            lab.host(line).ok();
            lab.host("rm -f a b").ok();
        }
        lab.inside("--write .", "touch c && chmod 755 c").ok();
    });
}

#[test]
pub fn there_are_no_capabilities_and_none_can_be_gained() {
    as_everyone(|lab| {
        let status = "grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status | cut -f2 | xargs";
        let ran = lab.inside("", status);
        // An ordinary user cannot empty the bounding set, from which no_new_privs lets nothing come.
        let has_bounds = either(false, lab.uid != 0);
        assert!(ran.ok().starts_with("0000000000000000 ") && ran.ok().ends_with(" 1"));
        assert_eq!(ran.ok().ends_with(" 0000000000000000 1"), !has_bounds);
        assert!(lab.host(status).ok().ends_with("f 0"));
    });
}

#[test]
pub fn no_descriptor_is_inherited() {
    as_everyone(|lab| {
        lab.file("secret", "decoy");
        assert_eq!(
            lab.host("bash -c 'cat <&7; cat <&900' 7<secret 900<secret")
                .ok(),
            "decoydecoy"
        );
        assert_eq!(
            lab.run("-- bash -c 'cat <&7; cat <&900; ls /proc/$$/fd; :' 7<secret 900<secret")
                .ok(),
            "0\n1\n2"
        );
    });
}

#[test]
pub fn the_environment_holds_only_what_was_asked_for_even_in_init() {
    as_everyone(|lab| {
        let look = "env; cd /proc/$PPID; cat ../$$/environ environ cmdline mem 2>&1; :";
        let with = |options| {
            lab.host_with(
                &format!(r#"TOKEN=decoy fumehood run {options} -c "$1""#),
                &[look],
            )
        };
        let seen = with("");
        assert!(
            !seen.ok().contains("decoy")
                && !seen.ok().contains("fumehood run")
                && !seen.ok().contains("RECEIPT"),
            "{seen:#?}"
        );
        assert!(seen.ok().contains("cat: environ: Permission denied"));
        assert!(with("--env TOKEN").ok().contains("TOKEN=decoy"));
        assert!(with("--env A=b=c").ok().contains("A=b=c"));
    });
}

#[test]
pub fn host_processes_and_their_shared_memory_are_out_of_reach() {
    as_everyone(|lab| {
        let reach = |wrapper: &str, target: &str| {
            lab.host(&format!(
                "sleep 60 >/dev/null 2>&1 & decoy=$!; segment=$(ipcmk -M 4096 | tr -dc 0-9); trap 'kill $decoy; ipcrm -m $segment' EXIT; {wrapper} sh -c \"{target}\""
            ))
        };
        for target in [
            "kill -0 $decoy",
            "cat /proc/$decoy/environ",
            "perl -e 'exit !shmread $segment, \\$_, 0, 1'",
        ] {
            reach("", target).ok();
            reach("fumehood run --", target).failed_with("");
        }
    });
}
