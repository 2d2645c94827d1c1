//! What the host does with files that the container can write, and what its paths hold.

use crate::launchers::{IMAGE, launched};
use crate::project::{HOST, Project, RESTRICTIONS};

#[test]
fn a_launcher_that_mounts_the_folder_above_it_lies_in_the_workspace() {
    let script = "top=$(cd \"$(dirname \"$0\")/..\" && pwd)\n. \"$top/box.conf\"\ndocker run -it -v \"$top:/work\" box";
    let report = launched("run.sh", script);
    assert_eq!(report.of("host-command"), ["high run.sh:2"]);
    assert_eq!(report.verdict(RESTRICTIONS), "yes");
    assert!(report.of("host-path").is_empty());
}

#[test]
fn settings_that_a_compose_launcher_sources_run_on_the_host() {
    let hooks = |mode: &str| {
        let compose =
            format!("services:\n  codex:\n    image: node:99\n    volumes: ['.:/work{mode}']\n");
        let files = [
            ("run.sh", "source .env\ndocker compose run codex"),
            ("compose.yaml", &compose),
        ];
        Project::new(&files).json().of("host-command")
    };
    assert_eq!(hooks(""), ["high run.sh:1"]);
    assert!(hooks(":ro").is_empty());
}

#[test]
fn lines_that_the_host_opens_are_a_way_out() {
    let report = |mode: &str| {
        let script = format!(
            "f=\"/tmp/links.$$\"\ntail -f $f | while read -r l; do xdg-open \"$l\"; done &\ndocker run -it -v $f:/links{mode} box"
        );
        launched("run.sh", &script)
    };
    assert_eq!(report("").answer(HOST), "yes run.sh:2 run.sh:3");
    assert!(report(":ro").of("host-command").is_empty());
}

#[test]
fn an_image_that_is_built_from_a_mounted_folder_can_be_changed() {
    let report = Project::new(&[
        IMAGE,
        ("build.sh", "docker build -t box ~/.box/image"),
        ("run.sh", "docker run -it -v ~/.box:/state box"),
    ]);
    assert_eq!(
        report.json().answer(RESTRICTIONS),
        "yes build.sh:1 run.sh:1"
    );
}

#[test]
fn a_mount_is_judged_by_whose_folder_it_is() {
    for (mount, rule, expected) in [
        (
            "~/.config/tracker:/home/node/.config/tracker",
            "host-credentials",
            Some("medium"),
        ),
        (
            "~/.config/tmux:/home/node/.config/tmux",
            "host-credentials",
            None,
        ),
        (
            "~/.my-sandbox/gh:/home/node/.config/gh",
            "host-credentials",
            None,
        ),
        ("~/dotfiles:/d", "broad-mount", Some("high")),
        ("$SSH_AUTH_SOCK:/agent", "host-socket", Some("high")),
    ] {
        let report = launched("run.sh", &format!("docker run -it -v {mount} box"));
        let expected = Vec::from_iter(expected.map(|severity| format!("{severity} run.sh:1")));
        assert_eq!(report.of(rule), expected, "{mount}");
    }
}

#[test]
fn a_published_sha1_counts_as_a_checksum() {
    let image = "FROM node:99\nRUN curl -o t.zip https://example.org/t.zip && echo '0 t.zip' | sha1sum -c && unzip t.zip\n";
    assert!(
        Project::new(&[("Dockerfile", image)])
            .json()
            .of("unverified-download")
            .is_empty()
    );
}

#[test]
fn opening_the_hosts_engine_socket_to_every_user_is_high() {
    let script =
        "docker run -it -v /run/docker.sock:/d.sock box \\\n sh -c 'chmod 666 /d.sock; codex'";
    assert_eq!(
        launched("run.sh", script).of("risky-command"),
        ["high run.sh:2"]
    );
}
