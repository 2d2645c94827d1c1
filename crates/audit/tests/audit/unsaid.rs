//! Risks that show only beside another line or file, each with a harmless twin.

use crate::project::{HOST, Json, Project, RESTRICTIONS};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";

fn launched(steps: &str, script: &str, more: &[(&str, &str)]) -> Json {
    let dockerfile = format!("{IMAGE}{steps}");
    let base = [("Dockerfile", dockerfile.as_str()), ("run.sh", script)];
    Project::new(&[&base, more].concat()).json()
}

fn run(options: &str) -> Json {
    launched(
        "USER node\n",
        &format!("docker run -it {options} box\n"),
        &[],
    )
}

fn composed(rest: &str) -> Json {
    let compose = format!("services:\n  codex:\n    image: node:99\n{rest}");
    Project::new(&[("compose.yaml", &compose)]).json()
}

fn filtered(rules: &str, more: &[(&str, &str)]) -> Json {
    let steps = "COPY boot.sh /boot.sh\nENTRYPOINT [\"/boot.sh\"]\n";
    let files = [&[("boot.sh", rules)], more].concat();
    launched(steps, "docker run -it --cap-add NET_ADMIN box\n", &files)
}

#[test]
fn a_jump_that_is_added_unless_it_exists_counts() {
    let rules = "#!/bin/sh\niptables -N OUT\nif ! iptables -C OUTPUT -j OUT; then\n  \
                 iptables -I OUTPUT -j OUT\nfi\niptables -A OUT -j REJECT\n";
    assert_eq!(filtered(rules, &[]).mode(), "strict");
    assert_eq!(
        filtered(&rules.replace("REJECT", "ACCEPT"), &[]).mode(),
        "permissive"
    );
}

#[test]
fn the_projects_list_stands_in_for_one_that_is_made_at_run_time() {
    let rules = "#!/bin/sh\niptables -P OUTPUT DROP\nfor h in $(cat /run/hosts); do\n  \
                 iptables -A OUTPUT -d \"$h\" -j ACCEPT\ndone\n";
    let list = [("lists/allow.txt", "example.org\nworkers.dev\n")];
    let shared = |rules| filtered(rules, &list).of("firewall-shared-hosting");
    assert_eq!(shared(rules), ["low lists/allow.txt:2"]);
    assert!(shared("#!/bin/sh\niptables -P OUTPUT DROP\n").is_empty());
}

#[test]
fn a_network_that_may_be_taken_away_is_otherwise_open() {
    let script =
        "net=()\n[ -e /etc/offline ] && net=(--network none)\ndocker run -it \"${net[@]}\" box\n";
    assert_eq!(
        launched("", script, &[]).of("no-firewall"),
        ["medium run.sh:3"]
    );
    assert!(run("--network none").of("no-firewall").is_empty());
}

#[test]
fn sudo_of_an_account_that_logs_in_is_reported() {
    let sudo = |command: &str| {
        let steps =
            format!("RUN echo 'dev ALL=(ALL) NOPASSWD: ALL' >> /etc/sudoers\nCMD {command}\n");
        launched(&steps, "docker run -it box\n", &[]).of("passwordless-sudo")
    };
    assert_eq!(sudo("/usr/sbin/sshd -D"), ["medium Dockerfile:3"]);
    assert!(sudo("sleep 9").is_empty());
}

#[test]
fn a_narrow_way_to_root_is_reported_beside_a_wide_one() {
    let steps = "RUN echo 'node ALL=(ALL) NOPASSWD:ALL' >> /etc/sudoers\n\
                 RUN echo 'node ALL=(ALL) NOPASSWD: /usr/bin/tee' >> /etc/sudoers\nUSER node\n";
    let json = launched(steps, "docker run -it box\n", &[]);
    assert_eq!(json.of("sudo-escalation"), ["high Dockerfile:4"]);
}

#[test]
fn a_mounted_folder_that_the_installer_puts_on_path_runs_on_the_host() {
    let installer = [(
        "install.sh",
        "echo 'export PATH=\"$HOME/.box/tools:$PATH\"' >> ~/.zshrc\n",
    )];
    let json = |mode: &str| {
        launched(
            "",
            &format!("docker run -it -v ~/.box/tools:/tools{mode} box\n"),
            &installer,
        )
    };
    assert_eq!(json("").of("host-path"), ["high run.sh:1"]);
    assert_eq!(json("").verdict(HOST), "yes");
    assert_eq!(json(":ro").of("host-path"), ["info run.sh:1"]);
}

#[test]
fn a_mounts_source_is_judged_by_its_variables_name() {
    let mounted = |name: &str| composed(&format!("    volumes: ['${{{name}}}:/mnt/x']\n"));
    assert_eq!(
        mounted("HOST_SSH_DIR").of("host-credentials"),
        ["medium compose.yaml:4"]
    );
    assert_eq!(
        mounted("DOCKER_SOCKET").of("docker-socket"),
        ["critical compose.yaml:4"]
    );
    assert!(
        mounted("SANDBOX_CLAUDE_DIR")
            .of("host-credentials")
            .is_empty()
    );
}

#[test]
fn only_parts_of_an_agents_folder_hold_its_login() {
    let reported = |part: &str| {
        run(&format!("-v ~/.claude/{part}:/mnt/x:ro"))
            .of("host-credentials")
            .len()
    };
    assert_eq!(
        ["docs", "status.sh", "box-state.json", ".credentials.json"].map(reported),
        [0, 0, 0, 1]
    );
}

#[test]
fn copies_of_logins_and_history_are_reported() {
    let copied =
        "docker run -d --name box -v \"$PWD:/work\" box\ndocker cp ~/.bash_history box:/tmp\n";
    assert_eq!(
        launched("", copied, &[]).of("host-credentials"),
        ["high run.sh:2"]
    );
    let asked =
        "if [ \"$1\" = --login ]; then\n  cp ~/.codex/auth.json /tmp/x\nfi\ndocker run -it box\n";
    assert_eq!(
        launched("", asked, &[]).of("launcher-option"),
        ["info run.sh:2"]
    );
    let helper = [(
        "seed.sh",
        "key=$(security find-generic-password -w -s tool)\n",
    )];
    let json = launched("", "docker run -it box\n", &helper);
    assert_eq!(json.of("unfollowed-grant"), ["medium seed.sh:1"]);
    let json = launched("COPY .env* /app/\n", "docker run -it box\n", &[]);
    assert_eq!(json.of("secret-in-image"), ["medium Dockerfile:3"]);
}

#[test]
fn a_port_on_request_is_a_note_and_one_on_loopback_is_not_public() {
    let script = "p=()\n[ \"$1\" = --web ] && p=(-p 80:80)\ndocker run -it \"${p[@]}\" box\n";
    assert_eq!(
        launched("", script, &[]).of("launcher-option"),
        ["info run.sh:2"]
    );
    assert!(
        run("-p \"127.0.0.1:$(cat ports)\"")
            .of("public-port")
            .is_empty()
    );
}

#[test]
fn a_compose_file_for_any_workspace_shares_its_volumes() {
    let shared = |source: &str| {
        let volumes = format!(
            "    volumes:\n      - {source}:/workspace\n      - login:/root/.codex\n      - jars:/root/.m2\n"
        );
        composed(&volumes).of("shared-credential-volume")
    };
    assert_eq!(
        shared("${WORK:-.}"),
        ["medium compose.yaml:6", "info compose.yaml:7"]
    );
    assert!(shared(".").is_empty());
}

#[test]
fn a_filter_before_the_hosts_engine_matters_if_it_allows_changes() {
    let sockets = |post: &str| {
        composed(&format!(
            "    environment: [DOCKER_HOST=tcp://gate:2375]\n  gate:\n    image: acme/socket-proxy:1\n    \
             environment: [POST={post}]\n    volumes: ['/var/run/docker.sock:/var/run/docker.sock']\n"
        ))
        .of("docker-socket")
    };
    assert_eq!(
        sockets("1"),
        ["critical compose.yaml:8", "high compose.yaml:4"]
    );
    assert_eq!(sockets("0"), ["critical compose.yaml:8"]);
}

#[test]
fn a_nested_engine_without_certificates_asks_for_no_login() {
    let open = |folder: &str| {
        let engine = format!(
            "  engine:\n    image: docker:99-dind\n    privileged: true\n    environment: [DOCKER_TLS_CERTDIR={folder}]\n"
        );
        composed(&engine).of("unauthenticated-service")
    };
    assert_eq!(open(""), ["high compose.yaml:7"]);
    assert!(open("/certs").is_empty());
}

#[test]
fn a_mesh_vpns_network_stack_is_a_shared_network() {
    let joined = |image: &str| {
        composed(&format!(
            "    network_mode: service:vpn\n  vpn:\n    image: {image}\n"
        ))
        .of("shared-network")
    };
    assert_eq!(joined("tailscale/tailscale:v1"), ["medium compose.yaml:4"]);
    assert!(joined("debian:13").is_empty());
}

#[test]
fn gits_ownership_check_can_be_turned_off_by_variables() {
    let risky = |value: &str| {
        run(&format!(
            "-e GIT_CONFIG_KEY_0=safe.directory -e 'GIT_CONFIG_VALUE_0={value}'"
        ))
        .of("risky-command")
    };
    assert_eq!(risky("*"), ["low run.sh:1"]);
    assert!(risky("/work").is_empty());
}

#[test]
fn guards_in_a_mounted_home_can_be_rewritten() {
    let steps = "COPY boot.sh /boot.sh\nUSER node\nENTRYPOINT [\"/boot.sh\"]\n";
    let json = |boot| {
        launched(
            steps,
            "docker run -it -v ~/.box:/home/node box\n",
            &[("boot.sh", boot)],
        )
    };
    assert_eq!(
        json("#!/bin/sh\nadd-hook PreToolUse guard\n").verdict(RESTRICTIONS),
        "unknown"
    );
    assert_eq!(json("#!/bin/sh\ntrue\n").verdict(RESTRICTIONS), "no");
}
