//! What a command finds in an image.

use super::{in_each_lab, inside, layout, with_layers};
use crate::lab::{UNTIL_NOTICED, as_ordinary};
use crate::landlock::without_namespaces;

#[test]
fn the_images_environment_folder_and_command_apply_and_the_receipt_names_it() {
    in_each_lab(|lab| {
        let process = r#"Env=["A=b", "PATH=/bin:/opt"], WorkingDir="/new/app", User="me",
            Entrypoint=["sh", "-c"], Cmd=["echo $A $PATH $PWD $HOME"]"#;
        let digest = with_layers(
            lab,
            &format!("[file('etc/passwd', 'me:x:7:7::/home/me:/bin/sh')], {process}"),
        );
        let ran = lab.run("--rootfs ./image");
        assert_eq!(ran.ok(), "b /bin:/opt /new/app /home/me");
        assert!(
            ran.stderr.starts_with("fumehood: pulling") && ran.receipt["image"]["digest"] == digest,
            "{ran:#?}"
        );
        assert!(
            ran.control("filesystem", "evidence")
                .contains("overlay of the image")
        );

        let ran = lab.run("--rootfs ./image --env A=c --cwd /tmp -- sh -c 'echo $A $PWD; whoami; cut -d: -f1 /etc/passwd; ls /usr'");
        assert_eq!(
            (ran.stdout.as_str(), ran.stderr.as_str()),
            (
                "c /tmp\nsandbox\nme\nsandbox\n",
                "ls: /usr: No such file or directory\n"
            )
        );
        lab.file("script.sh", "echo copied in");
        lab.file(
            "policy/p.toml",
            "version = 1\nrootfs = '../image'\n[process]\nuser = 'root'\n",
        );
        assert_eq!(
            lab.run("--policy policy/p.toml script.sh").ok(),
            "copied in"
        );
        assert_eq!(lab.run("--policy policy/p.toml -- id -u").ok(), "0");
        lab.run("--policy strict").refused_with("nothing to run");
        lab.run("--rootfs image -- true")
            .refused_with("write ./image");
    });
}

#[test]
fn a_lone_static_program_runs_and_an_empty_image_is_a_root() {
    in_each_lab(|lab| {
        layout(
            lab,
            "image",
            "image([program('busybox', '/bin/busybox')], Cmd=['/busybox', 'ls', '/'])",
        );
        assert_eq!(
            lab.run("--rootfs ./image").ok(),
            "busybox\ndev\netc\nproc\nsandbox\nsys\ntmp\nvar"
        );
        layout(lab, "empty", "image()");
        lab.run("--rootfs ./empty -- true")
            .failed_with("no such command");
    });
}

#[test]
fn the_root_is_writable_private_bounded_and_gone_after_the_run() {
    in_each_lab(|lab| {
        with_layers(lab, "[file('opt/d/a', 'first'), file('tmp/kept', 'kept')]");
        let change = "echo more >>/opt/d/a; mv /opt/d /opt/e; mkdir /opt/d; rm /bin/wc; cat /opt/e/a /tmp/kept; ls /opt/d";
        for _ in 0..2 {
            assert_eq!(inside(lab, "", change).ok(), "firstmore\nkept");
        }
        // Before Linux 6.6 the limit is sampled, and would miss a command that ends at once.
        let fill = |seconds| format!("head -c 3000000 /dev/zero >/opt/large && sleep {seconds}");
        inside(lab, "--disk 2m", &fill(UNTIL_NOTICED)).failed_with("");
        inside(lab, "--disk 8m", &fill(1)).ok();
        assert_eq!(
            lab.host("ls -A .local/state/fumehood/sandboxes 2>/dev/null; :")
                .ok(),
            ""
        );
    });
}

#[test]
fn whiteouts_and_opaque_folders_follow_the_specification() {
    in_each_lab(|lab| {
        let lower = "[file(f'd/{it}/old') for it in 'abcdefg'] + [file('d/x'), file('d/y')]";
        let upper = "[file('d/.wh.a'), file('d/b/new'), file('d/b/.wh..wh..opq'), file('d/c/.wh..wh..opq'), file('d/c/new'),
            file('d/.wh.d'), file('d/d/new'), file('d/e/new'), file('d/.wh.e'), file('d/f', 'now a file'), file('d/g/new'),
            file('d/x', 'own'), file('d/.wh.x'), folder('d/y'), file('d/only/.wh.nothing')]";
        with_layers(lab, &format!("{lower}, {upper}"));
        let listed = inside(
            lab,
            "",
            "cd /d; echo $(find * | sort) $(ls -A only) $(cat f x)",
        );
        assert_eq!(
            listed.ok(),
            "b b/new c c/new d d/new e e/new f g g/new g/old only x y now a fileown"
        );

        with_layers(
            lab,
            "[file('old')], [file('.wh..wh..opq'), *busybox(), file('new')]",
        );
        assert_eq!(inside(lab, "", "echo /old* /new*").ok(), "/old* /new");
    });
}

#[test]
fn an_image_of_many_layers_runs_in_each_compression() {
    as_ordinary(|lab| {
        // One layer comes twice.
        let layers = "*[[file(f'n/{it}'), file('top', str(it))] for it in [*range(125), 3]]";
        for (pack, more, expected) in [
            ("gzip", layers, "125 3"),
            ("zstd", "[file('top', 'z')]", "0 z"),
            ("", "[file('top', 'plain')]", "0 plain"),
        ] {
            with_layers(lab, &format!("{more}, pack='{pack}'"));
            let seen = inside(lab, "", "echo $(ls /n 2>/dev/null | wc -l) $(cat /top)");
            assert_eq!(seen.ok(), expected);
        }
    });
}

#[test]
fn an_archive_a_folder_and_one_image_of_several_are_each_a_root() {
    in_each_lab(|lab| {
        let one = |text: &str| format!("manifest(busybox(), [file('a', '{text}')])");
        let foreign = "manifest([file('a')], architecture='s390x')";
        let statements = format!(
            "write(one=index({foreign}, {}), two={}, far=index({foreign}))",
            one("one"),
            one("two")
        );
        let digest = layout(lab, "several", &statements);
        lab.host("tar cf s.tar -C several . && gzip -k s.tar").ok();
        for source in ["./several", "s.tar", "s.tar.gz"] {
            let ran = lab.run(&format!("--rootfs {source}#one -- cat /a"));
            assert!(
                ran.ok() == "one" && ran.receipt["image"]["digest"] == digest,
                "{ran:#?}"
            );
            assert_eq!(
                lab.run(&format!("--rootfs {source}#two -- cat /a")).ok(),
                "two"
            );
            lab.run(&format!("--rootfs {source} -- true"))
                .refused_with("it has one, two, far");
            lab.run(&format!("--rootfs {source}#far -- true"))
                .refused_with("but for: linux/s390x");
        }

        lab.file("decoy", "decoy");
        lab.host("mkdir -p tree/bin; cp /bin/busybox tree/bin/sh; ln tree/bin/sh tree/bin/cat; ln -s ~/decoy tree/out; echo a >tree/a; tar cf t.tar -C tree .").ok();
        for source in ["tree/", "t.tar"] {
            let ran = lab.inside(&format!("--rootfs {source}"), "cat /a /out; echo b >/a");
            assert!(ran.ok() == "a" && lab.read("tree/a") == "a\n", "{ran:#?}");
        }
        lab.file("tree/a", "later");
        assert_eq!(lab.run("--rootfs tree/ -- cat /a").ok(), "later");
        lab.run("--rootfs ~ -- true").refused_with("is no image");
        lab.run("--rootfs ./decoy -- true")
            .refused_with("no whole tar archive");
    });
}

#[test]
fn without_namespaces_an_image_is_refused_before_any_pull() {
    let refused = |options: &str| {
        as_ordinary(|lab| {
            with_layers(lab, "[]");
            let ran = inside(lab, options, "true");
            ran.refused_with("with --image in place of --rootfs");
            lab.host(&format!("fumehood create a --rootfs ./image {options}"))
                .failed_with("with --image in place");
            assert!(!lab.home.join(".cache").exists());
            lab.inside(&format!("--user root {options}"), "true")
                .refused_with("needs a user namespace");
        })
    };
    refused("--backend landlock");
    without_namespaces(|| refused(""));
}
