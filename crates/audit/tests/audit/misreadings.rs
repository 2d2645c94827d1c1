//! Lines that look like something that they are not, each beside the real thing.

use crate::project::{Json, NETWORK, Project, RESTRICTIONS, ROOT};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";
const RUN: &str = "docker run -it -v \"$PWD:/work\" box";

fn with_files(step: &str, files: &[(&str, &str)]) -> Json {
    let dockerfile = format!("{IMAGE}{step}\nUSER node\n");
    Project::new(&[&[("Dockerfile", dockerfile.as_str())], files].concat()).json()
}

fn launched(script: &str) -> Json {
    with_files("", &[("run.sh", script)])
}

fn says(report: &Json, rule: &str, part: &str) -> bool {
    let mut findings = report.findings(rule);
    findings.any(|finding| finding["message"].as_str().unwrap().contains(part))
}

#[test]
fn a_password_put_straight_in_the_file_may_give_root() {
    let root = |step| with_files(step, &[("run.sh", RUN)]).answer(ROOT);
    for step in [
        "RUN sed -i 's/^node:!/node:decoyhash/' /etc/shadow",
        "RUN echo 'admin:decoyhash:1::::::' >> /etc/shadow",
        "RUN sed -i 's/^root:x:/root::/' /etc/passwd",
    ] {
        assert_eq!(root(step), "unknown Dockerfile:3", "{step}");
    }
    assert!(root("RUN echo 'admin:!:1::::::' >> /etc/shadow").starts_with("no "));
}

#[test]
fn a_document_does_not_say_that_the_workspace_is_the_sandboxes_own() {
    let commands = format!("docker build -t box .\n{RUN}\n");
    assert_eq!(launched(&commands).verdict(RESTRICTIONS), "yes");
    let shown = with_files("", &[("README.md", &format!("```\n{commands}```\n"))]);
    assert_eq!(shown.verdict(RESTRICTIONS), "unknown");
}

#[test]
fn neither_an_image_nor_a_documents_line_is_a_script_of_a_start() {
    let runs = |report: Json| says(&report, "host-command", "from the workspace");
    assert!(runs(launched(&format!("tools/prepare\n{RUN}\n"))));
    assert!(!runs(launched(&format!("{RUN}\nacme/box:2\n"))));
    let readme = format!("```\n{RUN}\ntools/prepare\n```\n");
    assert!(!runs(with_files("", &[("README.md", &readme)])));
}

#[test]
fn a_profile_named_run_starts_nothing() {
    let compose = "services:\n  box:\n    build: .\n    volumes: ['${TREE:-.}:/work']\n";
    let script = "here=$PWD\ncd \"$(dirname \"$0\")\"\ndocker compose --profile run build\n\
                  export TREE=$here\ndocker compose --profile run run box\n";
    let edits = |report: Json| says(&report, "writable-sandbox-config", "compose.yaml");
    assert!(edits(with_files("", &[("compose.yaml", compose)])));
    let files = [("compose.yaml", compose), ("run.sh", script)];
    assert!(!edits(with_files("", &files)));
}

#[test]
fn a_replaced_option_is_not_the_image() {
    let report = launched(
        "flags=(-v /srv/a:/a:ro -it)\nslot=$(pick)\nflags[slot]=/srv/a:/a\n\
         docker run \"${flags[@]}\" box\n",
    );
    assert!(report.of("unofficial-image").is_empty());
    assert!(report.has_gap("run.sh:3 this replaces an item"));
}

#[test]
fn each_branch_keeps_the_option_of_its_mount() {
    let report = launched(
        "flags=(-it --rm)\nshare() { flags+=(-v \"$1\"); }\n\
         if probe; then share \"$HOME/.aws:/a\"; else share \"$HOME/.kube:/k\"; fi\n\
         docker run \"${flags[@]}\" box\n",
    );
    assert!(report.of("unofficial-image").is_empty());
    assert!(says(&report, "host-credentials", "AWS"));
    assert!(says(&report, "host-credentials", "Kubernetes"));
}

#[test]
fn a_socket_or_a_log_beside_a_login_is_not_the_login() {
    let holds = |path: &str, what| {
        let report = launched(&format!("docker run -it -v \"$HOME/{path}:/mnt/x\" box"));
        says(&report, "host-credentials", what)
    };
    assert!(holds(".docker/config.json", "registry credentials"));
    assert!(!holds(".docker/run/docker.sock", "registry credentials"));
    assert!(holds(".claude", "login"));
    assert!(!holds(".claude/debug", "login"));
    assert!(holds(".claude/debug", "transcripts"));
}

fn beside_proxy(service: &str, script: &str) -> Json {
    let compose = format!(
        "services:\n  box:\n    build: .\n{service}  gate:\n    image: ubuntu/squid:6\n    \
         networks: [inner, outer]\n    volumes: ['./gate.conf:/etc/squid/squid.conf:ro']\n\
         networks:\n  inner: {{internal: true}}\n  outer: {{}}\n"
    );
    let rules = "acl ok dstdomain api.openai.com\nhttp_access allow ok\nhttp_access deny all\n";
    let files = [
        ("compose.yaml", compose.as_str()),
        ("gate.conf", rules),
        ("run.sh", script),
    ];
    with_files("", &files)
}

#[test]
fn a_proxy_for_another_network_is_not_bypassed() {
    let bypassed = |service| beside_proxy(service, "").of("proxy-not-enforced").len();
    assert_eq!(bypassed("    networks: [outer]\n"), 1);
    let beside_confined = "    networks: [outer]\n  cell:\n    build: .\n    networks: [inner]\n";
    assert_eq!(bypassed(beside_confined), 0);
    assert_eq!(bypassed("    networks: [inner, outer]\n"), 1);
    let pointed = "    networks: [outer]\n    environment: ['HTTPS_PROXY=http://gate:3128']\n";
    assert_eq!(bypassed(pointed), 1);
}

#[test]
fn a_login_from_the_keychain_opens_no_network() {
    let network = |line: &str| {
        let script = format!("{line}\ndocker compose run box\n");
        let report = beside_proxy("    networks: [inner]\n", &script);
        report.verdict(NETWORK).to_owned()
    };
    assert_eq!(
        network("security find-generic-password -s decoy -w > key"),
        "no"
    );
    assert_eq!(network("extra=--network=host"), "unknown");
}

#[test]
fn a_hook_of_the_engine_may_run_the_firewall() {
    let report = |command: &str| {
        let script = format!("podman {command} -it -v \"$PWD:/work\" box");
        let files = [
            ("run.sh", script.as_str()),
            ("firewall.sh", "iptables -P OUTPUT DROP\n"),
        ];
        with_files("COPY firewall.sh /opt/", &files)
    };
    assert_eq!(report("run").of("firewall-not-run").len(), 1);
    for command in [
        "run --hooks-dir /srv/h",
        "--hooks-dir=/srv/h run",
        "run --annotation egress=on",
    ] {
        let report = report(command);
        assert!(report.of("firewall-not-run").is_empty(), "{command}");
        assert_eq!(report.mode(), "not_analysed", "{command}");
    }
}

#[test]
fn root_that_only_updates_the_agent_is_not_the_user() {
    let is_root = |command: &str| {
        let report = launched(&format!(
            "docker run -d --name one -v \"$PWD:/work\" box\n\
             docker exec -it -u root one sh -c '{command}'\ndocker exec -it one bash\n"
        ));
        !report.of("root-user").is_empty()
    };
    assert!(!is_root(
        "npm update -g @openai/codex && cp /tmp/codex /usr/bin"
    ));
    assert!(is_root("npm update -g @openai/codex && codex"));
}

#[test]
fn an_entrypoint_that_stops_only_on_request_ignores_its_firewall() {
    let ignored = |strict: &str| {
        let entry = "#!/bin/sh\nif ! /opt/firewall.sh; then\n  echo failed\n  \
                     if [ \"$STRICT\" = 1 ]; then exit 1; fi\nfi\nexec \"$@\"\n";
        let dockerfile = format!(
            "{IMAGE}COPY firewall.sh entry.sh /opt/\nENV STRICT={strict}\n\
             ENTRYPOINT [\"/opt/entry.sh\"]\n"
        );
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("entry.sh", entry),
            (
                "firewall.sh",
                "#!/bin/sh\nset -e\niptables -P OUTPUT DROP\n",
            ),
            ("run.sh", "docker run -it --cap-add NET_ADMIN box"),
        ])
        .json()
        .of("firewall-errors-ignored")
    };
    assert_eq!(ignored("0"), ["high entry.sh:2"]);
    assert!(ignored("1").is_empty());
}
