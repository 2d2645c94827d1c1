//! Plain risks in less usual forms, each beside a harmless twin.

use crate::project::{CREDENTIALS, DEVCONTAINER, HOST, Json, Project, ROOT};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";

fn launched(step: &str, script: &str) -> Json {
    let dockerfile = format!("{IMAGE}{step}\nUSER node\n");
    Project::new(&[("Dockerfile", &dockerfile), ("run.sh", script)]).json()
}

fn proxied(service: &str, rules: &str) -> Json {
    let compose = format!(
        "services:\n  worker:\n    networks: [inner]\n{service}  gate:\n    image: ubuntu/squid:6\n    \
         networks: [inner, outer]\n    volumes: ['./gate.conf:/etc/squid/squid.conf:ro']\n\
         networks:\n  inner: {{internal: true}}\n  outer: {{}}\n"
    );
    Project::new(&[("compose.yaml", &compose), ("gate.conf", rules)]).json()
}

#[test]
fn an_unknown_agent_that_does_not_ask_has_its_proxy_judged() {
    let service = "    image: acme/helper:1\n    command: [helper, --yolo]\n";
    let open = |rules| proxied(service, rules).of("proxy-allows-everything");
    assert_eq!(open("http_access allow all\n"), ["high gate.conf:1"]);
    assert!(open("http_access deny all\n").is_empty());
}

#[test]
fn a_name_for_the_host_needs_a_route() {
    let service = "    image: acme/codex:1\n    extra_hosts: ['laptop:host-gateway']\n";
    let inner = proxied(service, "http_access allow all\n");
    assert!(inner.of("host-gateway").is_empty());
    let routed = launched("", "docker run -it --add-host laptop:host-gateway box");
    assert_eq!(routed.of("host-gateway"), ["low run.sh:1"]);
}

#[test]
fn a_firewall_script_needs_root() {
    let not_run = |sudo: &str, guard: &str| {
        let config = format!(
            r#"{{"image": "mcr.microsoft.com/devcontainers/base:2", "capAdd": ["NET_ADMIN"],
            "remoteUser": "vscode", "postStartCommand": "{sudo}sh .devcontainer/firewall.sh"}}"#
        );
        let script = format!("{guard}iptables -P OUTPUT DROP\n");
        Project::new(&[
            (DEVCONTAINER, &config),
            (".devcontainer/firewall.sh", &script),
        ])
        .json()
        .of("firewall-not-run")
    };
    let guard = "if [ $(id -u) != 0 ]; then exit; fi\n";
    assert_eq!(not_run("", guard), [format!("high {DEVCONTAINER}:2")]);
    assert_eq!(not_run("", ""), ["high .devcontainer/firewall.sh:1"]);
    assert!(not_run("sudo ", guard).is_empty());
}

#[test]
fn a_subfolder_without_a_repository_is_a_note() {
    let compose = "services:\n  codex:\n    build: .\n    volumes: ['./play:/workspace']\n";
    for (file, severity) in [
        ("play/notes.txt", "info"),
        ("play/.git/HEAD", "high"),
        ("play/shop/.git/HEAD", "high"),
    ] {
        let report =
            Project::new(&[("Dockerfile", IMAGE), ("compose.yaml", compose), (file, "")]).json();
        assert_eq!(
            report.of("writable-sandbox-config"),
            [format!("{severity} compose.yaml:4")]
        );
    }
}

#[test]
fn a_list_that_the_user_has_to_declare_is_empty() {
    let forwarded = |first: &str| {
        let script = format!(
            "{first}\nflags=()\nif declare -p SHARED >/dev/null; then\n\
             for name in \"${{SHARED[@]}}\"; do flags+=(-e \"$name\"); done\nfi\n\
             docker run -it \"${{flags[@]}}\" box"
        );
        launched("", &script).of("forwarded-secret").len()
    };
    assert_eq!(forwarded(""), 0);
    assert_eq!(forwarded("SHARED=(NPM_TOKEN)"), 1);
}

#[test]
fn an_agent_may_be_started_with_no_dockerfile() {
    let nix = |option: &str| {
        let text = format!(
            "{{\n  script = ''\n    podman run -it \"''${{more[@]}}\" {option} -v \"$PWD:/src\" opencode\n  '';\n}}\n"
        );
        Project::new(&[("shell.nix", &text)])
            .json()
            .of("host-network")
            .len()
    };
    assert_eq!(nix("--network host"), 1);
    assert_eq!(nix("--network none"), 0);
}

#[test]
fn a_cron_job_of_roots_may_run_the_users_file() {
    for (job, verdict) in [
        (
            "echo '0 * * * * root /srv/own/tidy' > /etc/cron.d/tidy",
            "unknown",
        ),
        ("echo '@hourly sh /srv/own/tidy' | crontab -", "unknown"),
        (
            "echo '0 * * * * node /srv/own/tidy' > /etc/cron.d/tidy",
            "no",
        ),
        (
            "echo '0 * * * * root /usr/bin/tidy' > /etc/cron.d/tidy",
            "no",
        ),
    ] {
        let step = format!("RUN chown -R node /srv/own && {job}");
        assert_eq!(
            launched(&step, "docker run -it box").verdict(ROOT),
            verdict,
            "{job}"
        );
    }
}

#[test]
fn a_variable_from_an_unknown_file_may_be_a_secret() {
    for (script, verdict) in [
        ("docker run -it -e V=\"$(cat \"$1\")\" box", "unknown"),
        (
            "v=$(< /opt/pass); docker run -it --env \"V=$v\" box",
            "unknown",
        ),
        (
            "export V=$(cat /opt/pass); docker run -it -e V box",
            "unknown",
        ),
        ("docker run -it -e V=$(date) box", "no"),
    ] {
        assert_eq!(
            launched("", script).verdict(CREDENTIALS),
            verdict,
            "{script}"
        );
    }
}

#[test]
fn socat_on_the_host_may_run_programs_for_the_container() {
    for (far_end, verdict) in [("EXEC:./answer", "unknown"), ("OPEN:/dev/null", "no")] {
        let script = format!("socat TCP-LISTEN:7010,fork {far_end} &\ndocker run -it box");
        assert_eq!(launched("", &script).verdict(HOST), verdict, "{far_end}");
    }
}

#[test]
fn a_list_that_a_template_leaves_out_does_not_open_squid() {
    let rules = "{{LISTS}}\nhttp_access allow chosen\nhttp_access deny all\n";
    let json = proxied("    image: acme/codex:1\n", rules);
    assert!(json.of("proxy-allows-everything").is_empty());
    assert_eq!(json.mode(), "not_analysed");
}

#[test]
fn a_squid_directive_may_go_on_over_several_lines() {
    let service = "    image: acme/codex:1\n";
    let rules = "acl ok dstdomain -n \\\n  .example.org \\\n  .fastly.net\nhttp_access allow \\\n  ok\nhttp_access deny all\n";
    let report = proxied(service, rules);
    assert_eq!(report.allowed().len(), 2);
    assert_eq!(report.of("firewall-shared-hosting"), ["medium gate.conf:3"]);
    assert!(report.of("proxy-allows-everything").is_empty());
}

#[test]
fn an_option_that_only_one_branch_sets_keeps_its_line() {
    let script = "echo\nif [ -f /a ]; then a=(--add-host=h:host-gateway); else a=(); fi\ndocker run -it \"${a[@]}\" box";
    assert_eq!(launched("", script).of("host-gateway"), ["low run.sh:2"]);
}
