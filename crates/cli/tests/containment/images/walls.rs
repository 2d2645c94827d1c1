//! The same walls, in an image and as root.

use super::{in_each_lab, inside, with_layers};

#[test]
fn root_has_no_power_over_the_host_or_the_walls() {
    in_each_lab(|lab| {
        with_layers(lab, "[]");
        lab.file("data/a", "a");
        lab.host("mkfifo data/fifo").ok();
        for root in ["--rootfs ./image", ""] {
            let options = format!("{root} --user root --read data --cwd data");
            let ran = lab.inside(
                &options,
                "id -un; grep -E 'Cap(Prm|Eff|Bnd)' /proc/self/status | cut -f2 | uniq; cat a",
            );
            assert_eq!(ran.ok(), "root\n0000000000000000\na");
            let evidence = ran.control("identity", "evidence");
            assert!(
                evidence.starts_with("uid 0 inside") && !evidence.contains("is uid 0 on"),
                "{evidence}"
            );
            for line in [
                "echo >a",
                "chmod 777 a",
                "exec 3<>fifo",
                "mount -o remount,rw .",
                "umount /proc",
                "busybox chroot / true",
                "mknod /tmp/null c 1 3",
                "cat /proc/1/environ",
                "echo 1 >/proc/sys/kernel/shmmax",
                "echo 9 >/proc/sys/user/max_user_namespaces",
                "echo >/dev/.empty",
                "echo >/sys/new",
                "busybox hostname other",
                "busybox ip link set lo down",
                "unshare -U true",
            ] {
                lab.inside(&options, line).failed_with("");
            }
        }
        inside(
            lab,
            "--user root --write data --cwd data",
            "echo >a; chmod 777 a; exec 3<>fifo",
        )
        .ok();
    });
}

#[test]
fn roots_changes_of_owner_succeed_and_leave_no_set_id_file_on_the_host() {
    in_each_lab(|lab| {
        with_layers(
            lab,
            "[file('etc/passwd', 'root:x:0:0::/:/bin/sh\\nother:x:7:7::/:/bin/sh'), file('etc/group', 'other:x:7:')]",
        );
        lab.host("mkdir out; fumehood create box --rootfs ./image --user root")
            .ok();
        let line =
            "set -e; touch a; chown 7:7 a; chmod 6755 a; su other -c 'id -u'; stat -c '%u %a' a";
        for grant in ["--write out --cwd out", "--workspace out"] {
            assert_eq!(
                inside(lab, &format!("--user root {grant}"), line).ok(),
                "0\n0 755"
            );
            inside(lab, grant, "chown 7:7 a").failed_with("a");
            inside(lab, grant, "chmod 6755 a").failed_with("not permitted");
        }
        assert_eq!(
            lab.host_with(r#"fumehood exec box -c "$1""#, &[line]).ok(),
            "0\n0 755"
        );
        assert_eq!(
            lab.host("find out .local/state/fumehood/sandboxes/box/top -type f -perm /6000")
                .ok(),
            ""
        );
    });
}

#[test]
fn a_workspace_keeps_its_rules_in_an_image() {
    in_each_lab(|lab| {
        with_layers(lab, "[]");
        lab.host("git init -q project; echo A=decoy >project/.env")
            .ok();
        let home = lab.home.display();
        for user in ["sandbox", "root"] {
            let options = format!("--workspace project --user {user}");
            inside(lab, &options, "echo made >a; echo >/outside").ok();
            assert_eq!(lab.read("project/a"), "made\n");
            for line in [
                "cat .env".into(),
                "echo >.git/hooks/pre-commit".into(),
                "ln -s $PWD/.git /g; echo >/g/hooks/pre-commit".into(),
                format!("mv {home} /moved && echo >/moved/project/.git/hooks/pre-commit"),
            ] {
                inside(lab, &options, &line).failed_with("");
            }
            assert!(!lab.home.join("project/.git/hooks/pre-commit").exists());
        }
        inside(
            lab,
            "--write project --cwd project",
            "cat .env; echo >.git/hooks/pre-commit",
        )
        .ok();
    });
}

#[test]
fn limits_hold_in_an_image_and_no_grant_shows_the_cache() {
    in_each_lab(|lab| {
        with_layers(lab, "[]");
        inside(lab, "--user root --timeout 1s", "sleep 60").ended_by("time", 124);
        let hog = "{ head -c 200000000 /dev/zero | tr '\\0' a; sleep 20; } | sort";
        inside(lab, "--user root --memory 32m", hog).ended_by("memory", 137);
        let cache = ".cache/fumehood/images";
        for grant in ["--read .", "--write ."] {
            lab.inside(grant, "ls .cache/fumehood").ok();
            for line in [
                format!("cat {cache}/version"),
                format!("mkdir {cache}/layers/a"),
                "mv .cache moved".into(),
            ] {
                lab.inside(grant, &line).failed_with("");
            }
        }
        lab.inside(&format!("--read {cache}/layers"), "true")
            .refused_with("image cache");
    });
}

#[test]
fn a_link_that_only_the_sandbox_has_misleads_no_rule_about_git() {
    in_each_lab(|lab| {
        with_layers(lab, "[]");
        let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a";
        lab.host(&format!(
            "git init -q project; cd project; {commit}; git worktree add -q ../tree"
        ))
        .ok();
        let home = lab.home.display();
        let remove = format!("ln -s /sandbox/x {home}/tree; rm -r .git/worktrees/tree");
        inside(lab, "--workspace project", &remove).failed_with("working tree is outside");
        for (root, top) in [("--rootfs ./image", "/opt"), ("", "/tmp")] {
            let add = |address: &str| {
                let setting = format!(
                    r#"printf '[remote "a"]\nurl = {address}\n' | cat .git/config - >.git/config.lock; mv .git/config.lock .git/config"#
                );
                let line = format!(
                    "mkdir -p /tmp/x/y/z {top}/d; ln -s /tmp/x/y/z {top}/d/l; chmod 555 {top}/d; {setting}"
                );
                lab.inside(&format!("--workspace project {root}"), &line)
            };
            add(&format!("{top}/d/l/../../..{home}/project/evil")).failed_with("could run hooks");
            lab.host("rm -f project/.git/config.lock").ok();
            add("/srv/elsewhere").ok();
            lab.host("git -C project remote remove a").ok();
        }
    });
}

#[test]
fn root_is_not_kept_out_of_what_an_image_has_closed_to_its_owner() {
    in_each_lab(|lab| {
        with_layers(
            lab,
            "[folder('usr/bin', 0o555), file('etc/shadow', 'a', 0), folder('root', 0o550)], Env=['HOME=/root']",
        );
        for line in ["touch /usr/bin/new", "cat /etc/shadow"] {
            inside(lab, "--user root", line).ok();
            inside(lab, "", line).failed_with("Permission denied");
        }
        inside(lab, "", "touch ~/new").ok();
    });
}
