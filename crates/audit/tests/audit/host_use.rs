//! What the host does with files that the container can write, and what its paths hold.

use crate::launchers::{IMAGE, launched};
use crate::project::{HOST, NETWORK, Project, RESTRICTIONS, ROOT};
use crate::twins;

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

#[test]
fn a_compose_file_that_a_launcher_takes_from_the_workspace_gives_the_host() {
    let report = |folder: &str| {
        let script = format!(
            "a=(-f \"$(dirname \"$0\")/compose.yaml\")\nmore={folder}/.box/mounts.yaml\n\
             [ -f $more ] && a+=(-f $more)\nWORK=$PWD docker compose \"${{a[@]}}\" run codex"
        );
        let compose = "services:\n  codex:\n    image: node:99\n    volumes: ['${WORK}:/work']\n";
        Project::new(&[("run.sh", &script), ("compose.yaml", compose)]).json()
    };
    assert_eq!(report("$PWD").of("host-command"), ["high run.sh:4"]);
    assert_eq!(report("$PWD").verdict(RESTRICTIONS), "yes");
    assert!(report("$HOME").of("host-command").is_empty());
}

#[test]
fn a_debugging_port_of_the_host_is_reported_wherever_it_is_named() {
    for step in [
        "ENV BROWSER_URL=http://host.docker.internal:PORT",
        "RUN echo 'socat TCP-LISTEN:1 TCP:host.containers.internal:PORT' > /usr/local/bin/relay",
        "RUN codex mcp add browser -- mcp --url=http://host.docker.internal:PORT/json",
    ] {
        let report = |port| twins::dev(&step.replace("PORT", port), "", "");
        let (open, closed) = (report("9222"), report("11434"));
        assert_eq!(open.of("host-gateway"), ["high .devcontainer/Dockerfile:5"]);
        assert!(closed.of("host-gateway").is_empty());
        assert_eq!(
            [open.verdict(HOST), closed.verdict(HOST)],
            ["unknown", "no"]
        );
    }
}

/// An agent beside a sidecar that has a route out.
fn with_sidecar(command: &str, network: &str) -> crate::project::Json {
    let compose = format!(
        "services:\n  box: {{build: ., user: node, networks: [in], environment: ['HTTPS_PROXY=http://side:1']}}\n  \
         side: {{image: 'debian:99', networks: [in, default], command: '{command}'}}\n\
         networks: {{in: {network}}}\n"
    );
    Project::new(&[("Dockerfile", twins::IMAGE), ("compose.yaml", &compose)]).json()
}

#[test]
fn a_sidecars_relay_to_the_host_pierces_an_internal_network() {
    let report = |to| {
        with_sidecar(
            &format!("socat TCP-LISTEN:7 TCP:{to}:7"),
            "{internal: true}",
        )
    };
    let (open, closed) = (report("host.docker.internal"), report("db"));
    assert_eq!(open.of("host-gateway"), ["medium compose.yaml:3"]);
    assert!(closed.of("host-gateway").is_empty());
    assert_eq!(
        [open.verdict(HOST), closed.verdict(HOST)],
        ["unknown", "no"]
    );
}

#[test]
fn a_network_that_is_made_elsewhere_may_enforce_a_proxy() {
    let verdict = |network| {
        with_sidecar("tinyproxy", network)
            .verdict(NETWORK)
            .to_owned()
    };
    assert_eq!(["{external: true}", "{}"].map(verdict), ["unknown", "yes"]);
}

#[test]
fn root_may_tidy_up_after_the_agents_user() {
    let verdict = |last: &str| {
        let script =
            format!("docker run -it -v w:/w box sh -c 'su node -c \"codex --yolo\"; {last}'");
        let files = [
            ("Dockerfile", twins::IMAGE),
            ("build.sh", "docker build -t box ."),
            ("run.sh", &script),
        ];
        Project::new(&files).json().verdict(ROOT).to_owned()
    };
    assert_eq!(
        ["rm -f /run/login", "exec codex"].map(verdict),
        ["no", "yes"]
    );
}

#[test]
fn root_can_lift_a_firewall_that_is_set_up_later() {
    let verdict = |user: &str| {
        let dockerfile = format!("{}COPY init-firewall.sh /opt/\n", twins::IMAGE);
        let compose = format!("services:\n  box: {{build: ., user: {user}, cap_add: [NET_ADMIN]}}");
        let files = [
            ("Dockerfile", &*dockerfile),
            ("compose.yaml", &compose),
            ("init-firewall.sh", twins::RULES),
        ];
        Project::new(&files).json().verdict(RESTRICTIONS).to_owned()
    };
    assert_eq!(["root", "node"].map(verdict), ["unknown", "no"]);
}

#[test]
fn an_env_file_in_a_writable_folder_of_the_home_steers_the_next_start() {
    let findings = |mode: &str| {
        let script = format!("docker run -it --env-file $HOME/.box/env -v $HOME/.box:/b{mode} box");
        launched("run.sh", &script).of("writable-sandbox-config")
    };
    assert_eq!(findings(""), ["medium run.sh:1"]);
    assert!(findings(":ro").is_empty());
}

#[test]
fn root_hands_over_the_hosts_files_only_in_a_bind_mount() {
    let findings = |source: &str| {
        let script = format!(
            "docker run -it -v {source}:/w box sh -c 'chown -R node /w; exec gosu node codex'"
        );
        let files = [
            ("Dockerfile", twins::IMAGE),
            ("build.sh", "docker build -t box ."),
            ("run.sh", &script),
        ];
        Project::new(&files).json().of("risky-command")
    };
    assert_eq!(findings("$PWD"), ["low run.sh:1"]);
    assert!(findings("work").is_empty());
}

#[test]
fn a_relay_that_names_an_agent_is_no_place_of_work() {
    let findings = |command: &str| {
        let service =
            format!("image: 'debian:99', environment: [OPENCODE_PORT=1], command: '{command}'");
        let compose = format!("services:\n  side: {{{service}}}");
        Project::new(&[("compose.yaml", &compose)])
            .json()
            .of("no-firewall")
    };
    assert!(findings("socat TCP-LISTEN:1 TCP:opencode:1").is_empty());
    assert_eq!(findings("opencode serve").len(), 1);
}
