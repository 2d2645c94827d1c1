//! The five answers, and what keeps a report from praising a container.

use fumehood_audit::Format;

use crate::project::{CREDENTIALS, DEVCONTAINER, HOST, Json, NETWORK, Project, RESTRICTIONS, ROOT};

const CLOSED: &str = "iptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\n";

fn service(settings: &str) -> Json {
    let compose =
        format!("services:\n  claude:\n    image: node:99\n    user: node\n    {settings}\n");
    Project::new(&[("compose.yaml", &compose)]).json()
}

fn entrypoint(script: &str) -> Json {
    Project::new(&[
        (
            "compose.yaml",
            "services:\n  claude:\n    build: .\n    cap_add: [NET_ADMIN]\n",
        ),
        (
            "Dockerfile",
            "FROM node:99\nCOPY *.sh /\nENTRYPOINT [\"/start.sh\"]\nCMD [\"claude\"]\n",
        ),
        (
            "start.sh",
            &format!("#!/bin/sh\n{script}\nexec gosu node \"$@\"\n"),
        ),
        (
            "net.sh",
            &format!("set -e\ncurl https://example.org\n{CLOSED}"),
        ),
    ])
    .json()
}

#[test]
fn a_closed_container_gets_five_noes_and_each_grant_changes_its_own() {
    let with = |grant: &str| service(&format!("network_mode: none\n    {grant}"));
    for (grant, expected) in [
        ("", ["no", "no", "no", "no", "no"]),
        ("volumes: ['~/.aws:/a:ro']", ["no", "no", "no", "yes", "no"]),
        ("environment: [GH_TOKEN]", ["no", "no", "no", "yes", "no"]),
        ("volumes: ['~/.npm:/a']", ["no", "no", "no", "no", "yes"]),
        ("volumes: ['.:/work']", ["no", "no", "yes", "no", "yes"]),
        (
            "volumes: ['.:/work:cached']",
            ["no", "no", "yes", "no", "yes"],
        ),
        (
            "volumes: ['./src:/home/node/project']",
            ["no", "no", "no", "no", "yes"],
        ),
        (
            "volumes: ['~/box:/a']",
            ["no", "no", "unknown", "unknown", "unknown"],
        ),
        ("volumes: ['.:/work:ro']", ["no"; 5]),
        (
            "volumes: ['/srv/data:/a']",
            ["no", "no", "no", "unknown", "unknown"],
        ),
        ("volumes: ['/run/docker.sock:/a:ro']", ["yes"; 5]),
        ("privileged: true", ["no"; 5]),
    ] {
        assert_eq!(with(grant).verdicts(), expected, "{grant}");
    }
    assert_eq!(service("").answer(NETWORK), "yes compose.yaml:2");
}

#[test]
fn a_chain_is_followed_from_a_sudo_rule_to_a_writable_script_to_the_firewall() {
    let report = Project::new(&[
        (DEVCONTAINER, "{ \"build\": { \"dockerfile\": \"Dockerfile\" },\n\"capAdd\": [\"NET_ADMIN\"],\n\"postStartCommand\": \"sudo /opt/net.sh\" }"),
        (".devcontainer/Dockerfile", "FROM debian:13\nCOPY net.sh /opt/\nRUN chown dev /opt\nRUN echo 'dev ALL=NOPASSWD: /opt/net.sh' >> /etc/sudoers\nUSER dev\n"),
        (".devcontainer/net.sh", CLOSED),
    ])
    .json();
    let chain =
        format!("yes .devcontainer/Dockerfile:4 .devcontainer/Dockerfile:3 {DEVCONTAINER}:2");
    assert_eq!(report.answer(RESTRICTIONS), chain);
    assert_eq!(report.answer(NETWORK), chain);
    assert!(report.list("good_practices").is_empty());
}

#[test]
fn an_entrypoint_that_goes_on_after_the_firewall_fails_is_told_from_one_that_stops() {
    for script in [
        "/net.sh",
        "sh /net.sh | tee /log",
        "if true; then /net.sh; fi",
        "set -e\nif ! /net.sh; then echo failed; fi",
    ] {
        let report = entrypoint(script);
        assert_eq!(report.of("firewall-errors-ignored").len(), 1, "{script}");
        assert_eq!(report.verdict(NETWORK), "unknown", "{script}");
    }
    for script in [
        "set -e\n/net.sh",
        "/net.sh || exit 1",
        "/net.sh\n[ $? = 0 ] || exit 1",
        "if ! /net.sh; then exit 1; fi",
    ] {
        let report = entrypoint(script);
        assert_eq!(report.verdicts(), ["no"; 5], "{script}");
        assert!(
            report.of("firewall-errors-ignored").is_empty() && report.of("root-user").is_empty(),
            "{script}"
        );
    }
}

#[test]
fn a_check_for_what_the_user_supplies_does_not_hide_the_rest_of_a_script() {
    for check in [
        "if [ -z \"$KEY\" ]; then exit 1; fi",
        "[ -n \"$KEY\" ] || exit 1",
    ] {
        assert_eq!(
            entrypoint(&format!("set -e\n{check}\n/net.sh")).mode(),
            "strict",
            "{check}"
        );
    }
}

#[test]
fn an_open_port_is_not_strict_and_is_not_praised() {
    let report = entrypoint("set -e\n/net.sh\niptables -A OUTPUT -p tcp --dport 443 -j ACCEPT");
    assert_eq!(
        (report.mode(), report.answer(NETWORK).as_str()),
        ("permissive", "yes start.sh:4")
    );
    assert!(!report.0["good_practices"].to_string().contains("outbound"));
}

#[test]
fn what_was_not_read_is_unknown_and_gets_no_rating() {
    let broken = Project::new(&[("compose.yaml", "services: [")]).json();
    assert_eq!(
        (broken.verdicts(), &broken.0["summary"]["risk"]),
        (["unknown"; 5], &"unknown".into())
    );

    let image = Project::new(&[("Dockerfile", "FROM someone/base:1\nUSER dev\n")]).json();
    assert_eq!(image.verdicts(), ["unknown"; 5]);
    assert!(image.list("good_practices").is_empty());

    let borrowed = service("network_mode: none\n    volumes_from: [other]");
    assert_eq!(
        [borrowed.verdict(CREDENTIALS), borrowed.verdict(HOST)],
        ["unknown"; 2]
    );
}

#[test]
fn a_firewall_script_with_windows_line_endings_closes_nothing() {
    let config =
        r#"{ "image": "debian:13", "capAdd": ["NET_ADMIN"], "postStartCommand": "bash net.sh" }"#;
    let report = Project::new(&[
        (DEVCONTAINER, config),
        ("net.sh", &CLOSED.replace('\n', "\r\n")),
    ])
    .json();
    assert_eq!(
        (report.mode(), report.answer(NETWORK).as_str()),
        ("none", "yes net.sh:1")
    );
}

#[test]
fn an_agents_own_settings_and_aliases_are_weighed_by_the_answers() {
    let audit = |settings: &str, file: (&str, &str)| {
        let compose = format!("services:\n  claude:\n    build: .\n    {settings}\n");
        let dockerfile = "FROM node:99\nCOPY bashrc /etc/bash.bashrc\nUSER node\n";
        Project::new(&[("compose.yaml", &compose), ("Dockerfile", dockerfile), file])
            .json()
            .of("agent-skips-permissions")
    };
    for file @ (path, _) in [
        (
            "bashrc",
            "# no --yolo here\nalias c='claude --dangerously-skip-permissions'\n",
        ),
        (
            ".claude/settings.json",
            "{ \"permissions\": {\n\"defaultMode\": \"bypassPermissions\" } }",
        ),
        (
            ".claude/settings.json",
            "{ \"permissions\": { \"allow\": [\"Read\",\n\"Bash(*)\"] } }",
        ),
        (
            ".codex/config.toml",
            "model = \"m\"\napproval_policy = \"never\"\n",
        ),
        (
            "opencode.json",
            "{ \"permission\": {\n\"bash\": \"allow\" } }",
        ),
    ] {
        assert_eq!(audit("", file), [format!("medium {path}:2")]);
        assert_eq!(
            audit("environment: [GH_TOKEN]", file),
            [format!("high {path}:2")]
        );
        assert_eq!(
            audit("network_mode: none", file),
            [format!("info {path}:2")]
        );
    }
    let narrow =
        r#"{ "permissions": { "allow": ["Bash(npm test:*)"], "deny": ["Bash(sudo:*)"] } }"#;
    assert!(audit("", (".claude/settings.json", narrow)).is_empty());
}

#[test]
fn a_host_path_is_judged_by_what_it_is_and_whether_it_is_writable() {
    for (mount, rule, expected) in [
        ("~/.gitconfig:/a", "host-path", Some("high")),
        ("~/.cache/uv:/a", "host-path", Some("high")),
        ("/srv/data:/a", "host-path", Some("low")),
        ("/srv/data:/a:ro", "host-path", Some("info")),
        ("/etc/localtime:/a:ro", "host-path", None),
        ("~/.zsh_history:/a", "host-credentials", Some("medium")),
        (
            "./keys:/home/node/.ssh:ro",
            "host-credentials",
            Some("high"),
        ),
    ] {
        let expected =
            Vec::from_iter(expected.map(|severity| format!("{severity} compose.yaml:5")));
        assert_eq!(
            service(&format!("volumes: ['{mount}']")).of(rule),
            expected,
            "{mount}"
        );
    }
}

#[test]
fn the_repositorys_top_and_the_projects_own_volume_are_no_alarm() {
    let compose = "services:\n  claude:\n    image: node:99\n    volumes: ['..:/work', 'login:/root/.claude']\nvolumes:\n  login: { name: sandbox-login }\n";
    let project = Project::new(&[
        ("sandbox/compose.yaml", compose),
        ("other/compose.yaml", compose),
    ]);
    let audit = |folder: &str| {
        Json::from(
            &fumehood_audit::Audit::of(&project.root.join(folder), &Default::default()).unwrap(),
        )
    };
    assert_eq!(audit("sandbox").of("broad-mount").len(), 1);
    project.write(".git/HEAD", "");
    assert!(audit("sandbox").of("broad-mount").is_empty());
    assert!(audit("sandbox").of("shared-credential-volume").is_empty());
    assert_eq!(audit("other").of("shared-credential-volume").len(), 1);
}

#[test]
fn every_format_opens_with_the_answers() {
    let project = Project::new(&[(
        "compose.yaml",
        "services:\n  app:\n    image: debian:13\n    privileged: true\n",
    )]);
    let report = project.audit().report();
    for format in [
        Format::Text { colour: false },
        Format::Json,
        Format::Markdown,
        Format::Sarif,
        Format::Html,
    ] {
        let text = report.render(format).replace('_', " ");
        let (answer, finding) = (
            text.find("become root").unwrap(),
            text.find("so root in it is root").unwrap(),
        );
        assert!(answer < finding, "{format:?}");
    }
}

#[test]
fn a_dev_container_images_sudo_rule_counts_however_it_is_started() {
    let compose = "services:\n  claude:\n    image: mcr.microsoft.com/devcontainers/base:2\n    user: vscode\n";
    assert_eq!(
        Project::new(&[("compose.yaml", compose)])
            .json()
            .answer(ROOT),
        "yes compose.yaml:3"
    );
}

#[test]
fn a_key_that_compose_takes_from_the_host_is_the_hosts_credential() {
    let start = "services:\n  claude:\n    image: node:99\n";
    for (rest, dotenv) in [
        (
            "    environment: ['GH_TOKEN=${GH_TOKEN}']\n",
            "GH_TOKEN=your-token\n",
        ),
        (
            "    environment: ['GH_TOKEN=${GH_TOKEN}']\n",
            "GH_TOKEN=q8Zt1mW4xR7pL2vB\n",
        ),
        (
            "    environment: ['OPENAI_API_KEY=${OPENAI_API_KEY:-unset}']\n",
            "",
        ),
        (
            "    secrets: [login]\nsecrets:\n  login: { environment: LOGIN }\n",
            "",
        ),
    ] {
        let report = Project::new(&[
            ("compose.yaml", &format!("{start}{rest}")),
            (".env", dotenv),
        ])
        .json();
        assert_eq!(report.verdict(CREDENTIALS), "yes", "{rest} {dotenv}");
    }
}

#[test]
fn a_templates_placeholder_is_listed_and_the_rest_is_read() {
    let report = Project::new(&[("Dockerfile", "FROM debian:13\n{{MORE}}\nUSER dev\n")]).json();
    assert!(report.errors().is_empty());
    assert_eq!(report.answer(ROOT), "unknown Dockerfile:2");
}

#[test]
fn a_set_that_is_swapped_in_and_a_chosen_name_server_are_read() {
    let report = entrypoint(
        "set -e\n/net.sh\nipset add next api.example.org\nipset swap next live\niptables -A OUTPUT -m set --match-set live dst -j ACCEPT\niptables -A OUTPUT -d 127.0.0.11 -p udp --dport 53 -j ACCEPT",
    );
    assert_eq!(report.allowed(), ["api.example.org"]);
    assert_eq!(report.of("firewall-open-dns"), ["info start.sh:7"]);
}

#[test]
fn two_scripts_may_each_have_a_function_of_one_name() {
    let report = entrypoint(
        "set -e\ncat > /rules.sh <<'EOF'\nmain() { /net.sh; }\nmain\nEOF\nmain() { sh /rules.sh; }\nmain",
    );
    assert_eq!(report.mode(), "strict");
}

#[test]
fn a_dev_containers_relative_mount_starts_at_its_compose_file() {
    let report = Project::new(&[
        (DEVCONTAINER, r#"{ "dockerComposeFile": "compose.yaml", "service": "app", "mounts": ["source=..,target=/w,type=bind"] }"#),
        (".devcontainer/compose.yaml", "services:\n  app:\n    image: debian:13\n"),
    ]).json();
    assert!(report.of("broad-mount").is_empty());
    assert_eq!(report.verdict(RESTRICTIONS), "yes");
}

fn by_sudo(script: &str) -> Json {
    Project::new(&[
        (DEVCONTAINER, r#"{ "build": { "dockerfile": "Dockerfile" }, "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo /firewall.sh" }"#),
        (".devcontainer/Dockerfile", "FROM debian:13\nCOPY firewall.sh /\nRUN echo 'dev ALL=NOPASSWD: /firewall.sh' | install -m 0440 /dev/stdin /etc/sudoers.d/dev\nUSER dev\n"),
        (".devcontainer/firewall.sh", script),
    ]).json()
}

#[test]
fn a_script_that_opens_the_firewall_when_it_is_run_again_is_a_way_out() {
    let opens = "iptables -P OUTPUT ACCEPT";
    for script in [
        format!("{opens}\n{CLOSED}"),
        "iptables -F\niptables -A OUTPUT -j REJECT\n".to_owned(),
    ] {
        let report = by_sudo(&script);
        assert_eq!(
            report.answer(NETWORK),
            "yes .devcontainer/firewall.sh:1 .devcontainer/Dockerfile:3",
            "{script}"
        );
    }
    for first in [
        "iptables -F".to_owned(),
        format!("[ -f /run/done ] && exit 0\n{opens}"),
        format!("if ! iptables -S | grep -q DROP; then {opens}; fi"),
    ] {
        assert!(
            by_sudo(&format!("{first}\n{CLOSED}"))
                .of("firewall-editable")
                .is_empty(),
            "{first}"
        );
    }
}

#[test]
fn a_proxy_that_does_not_start_can_leave_the_firewall_open() {
    let report = by_sudo(&format!("squid\npgrep squid || exit 1\n{CLOSED}"));
    assert_eq!(
        report.of("firewall-fails-open"),
        ["high .devcontainer/firewall.sh:2"]
    );
}
