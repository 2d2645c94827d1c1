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
fn a_file_that_is_named_for_tests_counts_if_a_start_uses_it() {
    let rig = format!("services:\n  rig: {{image: 'alpine:9', {ENGINE}}}");
    let with = |other| sockets(&[("compose.yaml", SANDBOX), ("ci/compose.yaml", &rig), other]);
    assert_eq!(with(("up.sh", "docker compose up")), ["info"]);
    let included = format!("include: [ci/compose.yaml]\n{SANDBOX}");
    let settings =
        r#"{"dockerComposeFile": ["compose.yaml", "ci/compose.yaml"], "service": "box"}"#;
    for start in [
        ("up.sh", "docker compose -f ci/compose.yaml up"),
        ("compose.yaml", &included),
        (".devcontainer.json", settings),
    ] {
        assert_eq!(with(start), ["critical"], "{}", start.0);
    }
}

#[test]
fn an_agent_is_set_aside_only_in_a_folder_of_tests() {
    let bot = format!("services:\n  bot: {{build: ../image, {ENGINE}}}");
    let at = |path| sockets(&[("compose.yaml", SANDBOX), (path, &bot)]);
    assert_eq!(at("tests/compose.yaml"), ["info"]);
    assert_eq!(at("github-bot/compose.yaml"), ["critical"]);
    assert_eq!(at("ci/compose.yaml"), ["critical"]);
}

#[test]
fn an_overlay_or_a_profile_counts_if_the_usual_start_asks_for_it() {
    let overlay = format!("services:\n  box: {{{ENGINE}}}");
    let profiled = format!("{SANDBOX}  rig: {{image: 'alpine:9', profiles: [more], {ENGINE}}}");
    let cases: [(&[_], _, _); 2] = [
        (
            &[("compose.yaml", SANDBOX), ("compose.more.yaml", &overlay)],
            "-f compose.yaml -f compose.more.yaml",
            "COMPOSE_FILE=compose.yaml:compose.more.yaml",
        ),
        (
            &[("compose.yaml", &profiled)],
            "--profile more",
            "COMPOSE_PROFILES=more",
        ),
    ];
    for (files, option, variable) in cases {
        let start = format!("docker compose {option} up");
        for (path, text, severity) in [
            (".env", variable.to_owned(), "critical"),
            (".env.example", variable.to_owned(), "critical"),
            (".env.example", format!("# {variable}"), "info"),
            ("README.md", start.clone(), "critical"),
            ("README.md", format!("docker compose up\n{start}"), "info"),
            ("cli.py", format!("system('{start}')"), "critical"),
            (
                "package.json",
                format!(r#"{{"scripts": {{"start": "{start}"}}}}"#),
                "critical",
            ),
            (
                "up.sh",
                format!("docker compose up\n{variable} docker compose up"),
                "critical",
            ),
        ] {
            assert_eq!(
                sockets(&[files, &[(path, &text)]].concat()),
                [severity],
                "{text}"
            );
        }
    }
}

#[test]
fn a_profile_counts_if_its_sidecar_starts_with_the_sandbox() {
    let rig = |profiles| format!("  rig: {{image: 'alpine:9', profiles: [{profiles}], {ENGINE}}}");
    let compose = format!("{SANDBOX}{}", rig("more"));
    let starting = |services: &str| {
        let settings = format!(
            r#"{{"dockerComposeFile": "compose.yaml", "service": "box", "runServices": [{services}]}}"#
        );
        sockets(&[
            ("compose.yaml", &compose),
            (".devcontainer.json", &settings),
        ])
    };
    assert_eq!(starting(r#""box""#), ["info"]);
    assert_eq!(starting(r#""box", "rig""#), ["critical"]);

    let second = [
        ("a.sh", "docker compose up"),
        ("b.sh", "docker compose --profile more up"),
    ];
    assert_eq!(
        sockets(&[("compose.yaml", &compose), second[0], second[1]]),
        ["critical"]
    );
    let together = compose.replace("build:", "profiles: [more], build:");
    assert_eq!(sockets(&[("compose.yaml", &together)]), ["critical"]);
    let always = format!("{SANDBOX}{}", rig("more, ''"));
    assert_eq!(sockets(&[("compose.yaml", &always)]), ["critical"]);
}

#[test]
fn a_helper_is_a_note_only_out_of_the_agents_reach() {
    let is_note = |rest: &str| {
        let script = format!("docker run --rm -v ~/.aws:/a {rest}\ndocker run -it -v w:/w box");
        severities(&launched("run.sh", &script), "host-credentials") == ["info"]
    };
    assert!(is_note("alpine:9 scan all"));
    for rest in [
        "box scan all",
        "node:99 npx @openai/codex@1 exec mend",
        "-v \"$PWD:/w\" node:99 npm install",
        "-p 80:80 alpine:9 serve all",
    ] {
        assert!(!is_note(rest), "{rest}");
    }
}

#[test]
fn a_helper_with_the_engine_is_a_note_only_in_a_task_of_its_own() {
    let helper = "docker run --rm -v /run/docker.sock:/run/docker.sock alpine:9 scan all";
    let sandbox = "docker run -it -v w:/w box";
    let tasks = format!("scan:\n\t{helper}\nwork:\n\t{sandbox}\n");
    assert_eq!(sockets(&[("Makefile", &tasks)]), ["info"]);
    assert_eq!(
        sockets(&[("run.sh", &format!("{helper}\n{sandbox}"))]),
        ["critical"]
    );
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
