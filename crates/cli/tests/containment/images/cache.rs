//! Keeping and removing images.

use std::process::Stdio;
use std::time::Duration;

use super::{count, in_each_lab, inside, layout, with_layers};
use crate::lab::{as_ordinary, as_root};

const MANY_FILES: &str = "[file(f'd/{it}', 'x' * 4000) for it in range(3000)]";

#[test]
fn layers_are_shared_and_none_that_is_in_use_is_removed() {
    in_each_lab(|lab| {
        let digest = with_layers(lab, "[folder('closed', 0), file('closed/a', '', 0)]");
        layout(lab, "other", "image(busybox(), [file('b')])");
        assert!(
            lab.host("fumehood image pull ./image ./other")
                .ok()
                .starts_with(&digest)
        );
        assert_eq!(count(lab, "layers"), 3);

        let elsewhere = "export XDG_STATE_HOME=~/elsewhere;";
        lab.host(&format!("{elsewhere} fumehood create a --rootfs ./image; fumehood stop a; fumehood create b --from a; fumehood rm a")).ok();
        let listed: serde_json::Value =
            serde_json::from_str(lab.host("fumehood image ls --json").ok()).unwrap();
        assert!(
            listed[0]["digest"] == digest && listed[0]["sandboxes"][0] == "b",
            "{listed}"
        );
        lab.host("fumehood image rm ./image")
            .failed_with("in use by the sandbox b");
        let running =
            "exec 3< <(exec fumehood run --rootfs ./other -c 'echo; exec sleep 60'); read <&3";
        let ran = lab.host(&format!("{running}; fumehood image prune --all; fumehood image rm ./other; code=$?; kill $!; cat <&3; exit $code"));
        ran.failed_with("a running sandbox");
        assert_eq!(count(lab, "layers"), 3);

        crate::lab::eventually("its end", || {
            lab.host("fumehood image rm ./other").code == 0
        });
        assert_eq!(count(lab, "layers"), 2);
        lab.host(&format!(
            "{elsewhere} fumehood exec b -- true && fumehood rm b && fumehood image prune"
        ))
        .ok();
        assert!(
            lab.host("fumehood image ls")
                .ok()
                .contains(digest.get(7..19).unwrap())
        );
        lab.host(&format!("fumehood image rm {}", digest.get(7..19).unwrap()))
            .ok();
        assert_eq!(
            ["layers", "images", "names", "partial"].map(|it| count(lab, it)),
            [0; 4]
        );
        lab.host("fumehood image rm ./image")
            .failed_with("no one image is named");
    });
}

#[test]
fn a_killed_pull_and_pulls_at_once_leave_no_half_image() {
    as_ordinary(|lab| {
        with_layers(lab, MANY_FILES);
        let is_whole = || assert_eq!(inside(lab, "", "cat /d/* | wc -c").ok(), "12000000");
        for milliseconds in [0, 20, 100] {
            lab.host("fumehood image prune --all").ok();
            let mut command = lab.command("fumehood");
            let mut pull = command
                .args(["image", "pull", "./image"])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            crate::lab::eventually("a start", || {
                count(lab, "partial") + count(lab, "images") > 0
            });
            std::thread::sleep(Duration::from_millis(milliseconds));
            pull.kill().and(pull.wait()).unwrap();
            is_whole();
        }
        let pulls = "fumehood image prune -a; for _ in 1 2 3 4; do fumehood image pull ./image >>digests & done; wait; uniq -c digests";
        assert!(lab.host(pulls).ok().contains("4 sha256:"));
        is_whole();
        assert_eq!((count(lab, "layers"), count(lab, "partial")), (2, 0));
    });
}

#[test]
fn a_full_disk_leaves_no_half_image() {
    as_root(|lab| {
        with_layers(lab, MANY_FILES);
        let line = "mkdir .cache; mount -t tmpfs -o size=8m,mode=700 small .cache; fumehood image pull ./image; code=$?
            fumehood image ls --json; find .cache/fumehood/images/partial -mindepth 1 -type d
            mount -o remount,size=64m .cache; fumehood image pull ./image | cut -c-6; exit $code";
        let ran = lab.host_with(r#"unshare --mount sh -c "$1""#, &[line]);
        ran.failed_with("No space left");
        assert_eq!(ran.stdout, "[]\nsha256\n");
    });
}

#[test]
fn a_cache_that_is_newer_or_that_a_sandbox_could_have_made_is_refused() {
    as_ordinary(|lab| {
        with_layers(lab, "[]");
        inside(lab, "", "true").ok();
        for (spoil, mend, why) in [
            ("echo 2 >version", "echo 1 >version", "has format 2"),
            ("chmod u-s .", "chmod u+s .", "did not make"),
        ] {
            lab.host(&format!("cd .cache/fumehood/images; {spoil}"))
                .ok();
            inside(lab, "", "true").refused_with(why);
            lab.host(&format!("cd .cache/fumehood/images; {mend}")).ok();
            assert_eq!(inside(lab, "", "true").stderr, "");
        }
    });
}
