//! An image beneath a sandbox that lasts, a review, an agent and the service.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{in_each_lab, with_layers};

#[test]
fn what_is_installed_once_is_kept_and_forked_and_each_fork_goes_its_own_way() {
    in_each_lab(|lab| {
        with_layers(lab, "[file('opt/old/a', 'image'), file('opt/gone')]");
        let line = "set -e; x() { fumehood exec $1 -c \"$2\"; }
            fumehood create base --rootfs ./image --user root
            x base 'mv /opt/old /opt/new; rm /opt/gone; echo installed >/opt/tool'
            fumehood create running --from base; fumehood stop base; fumehood create stopped --from base
            x running 'echo one >>/opt/tool'; x stopped 'echo two >>/opt/tool'; fumehood stop running
            for name in base running stopped; do x $name 'echo $(ls /opt) $(cat /opt/new/a /opt/tool)'; done
            fumehood run --rootfs ./image -- ls /opt";
        let expected = "new tool imageinstalled\nnew tool imageinstalled one\nnew tool imageinstalled two\ngone\nold";
        assert_eq!(lab.host(line).ok(), expected);
    });
}

#[test]
fn a_sandbox_keeps_its_image_whatever_becomes_of_the_name_or_the_cache() {
    in_each_lab(|lab| {
        let show = "fumehood stop box; fumehood exec box -- cat /a";
        with_layers(lab, "[file('a', 'first')]");
        lab.host("fumehood create box --rootfs ./image").ok();
        with_layers(lab, "[file('a', 'second')]");
        assert_eq!(
            lab.host(&format!(
                "fumehood image pull ./image >/dev/null; fumehood image prune -a >/dev/null; {show}"
            ))
            .ok(),
            "first"
        );
        lab.host(&format!("fumehood stop box; rm -rf .cache; {show}"))
            .refused_with("is now another");
        with_layers(lab, "[file('a', 'first')]");
        assert_eq!(lab.host(show).ok(), "first");
        lab.host("fumehood image prune").ok();
        assert_eq!(super::count(lab, "layers"), 2);
    });
}

#[test]
fn a_restart_follows_no_link_that_the_sandbox_left_in_its_root() {
    in_each_lab(|lab| {
        with_layers(lab, "[]");
        let decoy = lab.file("decoy/secret", "decoy").with_file_name("");
        let granted = lab.file("data/a", "granted");
        let plant = format!(
            "mv /var /moved; ln -s {0} /var; rm -r /etc; ln -s {0} /etc",
            decoy.display()
        );
        let line = format!(
            "set -e; fumehood create box --rootfs ./image --read {0}; fumehood exec box -c '{plant}'
            fumehood stop box; fumehood exec box -- cat {0} /etc/hosts",
            granted.display()
        );
        assert!(lab.host(&line).ok().starts_with("granted127.0.0.1"));
        assert_eq!(lab.host("ls decoy").ok(), "secret");
    });
}

#[test]
fn a_review_and_an_agent_work_in_an_image_that_has_no_git() {
    in_each_lab(|lab| {
        with_layers(
            lab,
            "[file('bin/helper', '#!/bin/sh\\neval \"$1\"', 0o755)]",
        );
        lab.file(
            ".config/fumehood/agents/helper.toml",
            "version = 1\nprogram = 'helper'",
        );
        lab.host("git init -q project; cd project; echo old >a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm a").ok();
        for start in [
            "run --review --rootfs ../image -c",
            "agent helper --rootfs ../image --",
        ] {
            let ran = lab.host(&format!(
                "cd project; git checkout -q a; fumehood {start} 'echo new >a; ls /bin/busybox'"
            ));
            assert!(
                ran.ok() == "/bin/busybox" && lab.read("project/a") == "old\n",
                "{ran:#?}"
            );
            lab.host(
                ran.stderr
                    .lines()
                    .find(|it| it.contains("fumehood apply"))
                    .unwrap(),
            )
            .ok();
            assert_eq!(lab.read("project/a"), "new\n");
        }
        // The host's own is shown, if it is compiled.
        lab.host("cp /bin/busybox ../bin/helper").ok();
        lab.host("cd project; fumehood agent helper")
            .failed_with("helper: applet not found");
    });
}

#[test]
fn each_job_of_a_server_has_a_fresh_copy_of_its_image() {
    in_each_lab(|lab| {
        let digest = with_layers(lab, "[file('a', 'image')]");
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port().to_string();
        drop(socket);
        let mut command = lab.command("fumehood");
        command.args([
            "serve",
            "--rootfs",
            "./image",
            "--exit-with-stdin",
            "--listen",
            &port,
        ]);
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(server.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        assert!(said.any(|line| line.contains(&port)));
        let request = r#"{"command": ["sh", "-c", "cat /a; echo changed >/a"]}"#;
        for _ in 0..3 {
            let reply = lab.host_with(
                &format!(r#"curl -sS 127.0.0.1:{port}/v1/run -d "$1""#),
                &[request],
            );
            let reply: serde_json::Value = serde_json::from_str(reply.ok()).unwrap();
            assert!(
                reply["stdout"] == "image" && reply["receipt"]["image"]["digest"] == digest,
                "{reply}"
            );
        }
        lab.host("fumehood image rm ./image")
            .failed_with("a running sandbox or server");
        assert!(server.wait().unwrap().success());
    });
}
