//! Containers that a default start of an agent's sandbox leaves out give only notes.

use fumehood_audit::{Audit, Options};

use crate::launchers::{IMAGE, launched};
use crate::project::{Json, Project};

const SANDBOX: &str = "services:\n  box: {build: image, volumes: ['w:/w']}\n";
const SERVER: &str = "services:\n  box: {image: 'nginx:9'}\n";
const ENGINE: &str = "volumes: ['/run/docker.sock:/run/docker.sock']";

fn sockets(files: &[(&str, &str)]) -> Vec<String> {
    let report = Project::new(&[&[IMAGE], files].concat()).json();
    severities(&report, "docker-socket")
}

fn severities(report: &Json, rule: &str) -> Vec<String> {
    let found = report.findings(rule);
    found
        .map(|it| it["severity"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_compose_file_for_tests_is_a_note_beside_a_sandbox() {
    let other = format!("services:\n  rig: {{image: 'alpine:9', {ENGINE}}}");
    let beside = |own, path| sockets(&[("compose.yaml", own), (path, &other)]);
    assert_eq!(beside(SANDBOX, "tests/compose.yaml"), ["info"]);
    assert_eq!(beside(SANDBOX, "tools/compose.yaml"), ["critical"]);
    assert_eq!(beside(SERVER, "tests/compose.yaml"), ["critical"]);
}

#[test]
fn an_overlay_that_nothing_adds_is_a_note_and_keeps_its_answers() {
    let overlay = format!("services:\n  box: {{{ENGINE}}}");
    let with = |base, path, script| {
        sockets(&[("compose.yaml", base), (path, &overlay), ("up.sh", script)])
    };
    let name = "compose.engine.yaml";
    assert_eq!(with(SANDBOX, name, ""), ["info"]);
    assert_eq!(with(SERVER, name, ""), ["critical"]);
    assert_eq!(with(SANDBOX, "compose.linux.yaml", ""), ["critical"]);
    let script = "docker compose -f compose.yaml -f compose.engine.yaml up";
    assert_eq!(with(SANDBOX, name, script), ["critical"]);

    let project = Project::new(&[IMAGE, ("compose.yaml", SANDBOX), (name, &overlay)]);
    let report = project.json();
    let answers = &report.list("answers")[1];
    assert_eq!(answers["container"], "box, only with compose.engine.yaml");
    assert_eq!(answers["run_code_on_host"]["answer"], "yes");
    let alone = Audit::of(&project.root.join(name), &Options::default()).unwrap();
    assert_eq!(
        severities(&Json::from(&alone), "docker-socket"),
        ["critical"]
    );
}

#[test]
fn the_holes_of_an_overlays_firewall_count_in_full() {
    let overlay = "services:\n  box: {user: root, cap_add: [NET_ADMIN], \
                   command: 'sh -c \"iptables -P OUTPUT DROP\"'}";
    let files = [
        IMAGE,
        ("compose.yaml", SANDBOX),
        ("compose.tight.yaml", overlay),
    ];
    let report = Project::new(&files).json();
    assert_eq!(severities(&report, "root-defeats-firewall"), ["high"]);
    assert_eq!(severities(&report, "root-user"), ["info"]);
}

#[test]
fn a_sidecar_behind_a_profile_is_a_note_until_something_turns_it_on() {
    let compose = format!("{SANDBOX}  rig: {{image: 'alpine:9', profiles: [more], {ENGINE}}}");
    let with = |other| sockets(&[("compose.yaml", &compose), other]);
    assert_eq!(with(("up.sh", "docker compose up")), ["info"]);
    assert_eq!(
        with(("up.sh", "docker compose --profile more up")),
        ["critical"]
    );
    assert_eq!(with(("up.sh", "docker compose up rig")), ["critical"]);
    assert_eq!(with((".env", "COMPOSE_PROFILES=more")), ["critical"]);

    let agent = format!("{SANDBOX}  wide: {{build: image, profiles: [more], {ENGINE}}}");
    assert_eq!(sockets(&[("compose.yaml", &agent)]), ["critical"]);
}

#[test]
fn a_helper_with_one_fixed_command_is_a_note_unless_it_has_the_agent() {
    let with = |image: &str| {
        let script = format!(
            "docker run --rm -v /run/docker.sock:/run/docker.sock {image} scan all\n\
             docker run -it -v w:/w box"
        );
        sockets(&[("run.sh", &script)])
    };
    assert_eq!(with("alpine:9"), ["info"]);
    assert_eq!(with("box"), ["critical"]);
}

#[test]
fn what_a_careful_sandbox_mounts_is_reported_only_on_request() {
    let pedantic = Options {
        pedantic: true,
        ..Options::default()
    };
    for (routine, other) in [
        ("~/.gitconfig:/g:ro", "~/.gitconfig:/g"),
        ("~/.gate/allowlist.txt:/a:ro", "~/.gate/people.txt:/a:ro"),
        ("$(mktemp -d):/t", "/tmp/shared:/t"),
        ("~/.cache/codex-box/uv:/c", "~/.cache/uv:/c"),
        ("~/.config/app/state:/s", "~/.config/other/state:/s"),
        (
            "/srv/desk/.local:/home/node/.local",
            "/srv/desk/data:/home/node/.local",
        ),
    ] {
        let script = |mount| format!("docker run -it -v {mount} box");
        assert!(
            launched("run.sh", &script(routine))
                .of("host-path")
                .is_empty(),
            "{routine}"
        );
        assert_eq!(
            launched("run.sh", &script(other)).of("host-path").len(),
            1,
            "{other}"
        );
        let project = Project::new(&[IMAGE, ("run.sh", &script(routine))]);
        assert_eq!(
            project.json_with(&pedantic).of("host-path").len(),
            1,
            "{routine}"
        );
    }
}
