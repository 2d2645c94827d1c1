//! What is not read in full keeps an answer from being "no".

use crate::project::{CREDENTIALS, HOST, Json, NETWORK, Project, RESTRICTIONS, ROOT};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";

fn started(step: &str, entrypoint: &str) -> Json {
    let dockerfile = format!("{IMAGE}{step}\nCOPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n");
    Project::new(&[
        ("Dockerfile", &dockerfile),
        ("start.sh", entrypoint),
        ("run.sh", "docker run -it --cap-add NET_ADMIN box"),
    ])
    .json()
}

fn composed(rest: &str, others: &[(&str, &str)]) -> Json {
    let compose = format!("services:\n  codex:\n    build: .\n    user: node\n{rest}");
    let own = [("Dockerfile", IMAGE), ("compose.yaml", &compose)];
    Project::new(&[&own, others].concat()).json()
}

#[test]
fn a_change_to_who_may_become_root_counts() {
    for (step, verdict) in [
        ("chmod 4755 /opt/helper", "unknown"),
        ("chmod u+s /usr/bin/newuidmap", "no"),
        ("install -m 4755 /bin/bash /opt/shell", "yes"),
        ("install -m 755 /bin/bash /opt/shell", "no"),
        ("usermod -p $(openssl passwd abc) root", "unknown"),
        ("usermod -p '*' node", "no"),
        ("sed -i '/NOPASSWD/s/^# //' /etc/sudoers", "unknown"),
        (
            "echo 'auth sufficient pam_permit.so' > /etc/pam.d/su",
            "unknown",
        ),
        ("ansible-playbook site.yml", "unknown"),
        (
            "adduser node sudo && echo 'Defaults !authenticate' >> /etc/sudoers",
            "yes",
        ),
        ("echo 'Defaults !authenticate' >> /etc/sudoers", "no"),
    ] {
        let report = started(&format!("RUN {step}"), "exec gosu node codex");
        assert_eq!(report.verdict(ROOT), verdict, "{step}");
    }
}

#[test]
fn a_server_that_root_starts_may_serve_the_user() {
    let report = |step, server| started(step, &format!("{server} &\nexec gosu node codex"));
    assert_eq!(report("", "ttyd -W bash").verdict(ROOT), "unknown");
    assert_eq!(report("", "gosu node ttyd -W bash").verdict(ROOT), "no");
    assert_eq!(
        report("RUN adduser node docker", "dockerd").verdict(ROOT),
        "yes"
    );
}

#[test]
fn a_built_in_command_is_not_searched_for() {
    let report = started(
        "ENV PATH=/home/node/bin:$PATH",
        "echo up\nexec /sbin/gosu node codex",
    );
    assert_eq!(report.verdict(ROOT), "no");
}

#[test]
fn an_ambient_capability_outlasts_the_change_of_user() {
    let report = |kept| {
        started(
            "",
            &format!("set -e\niptables -P OUTPUT DROP\nexec setpriv --reuid node {kept} codex"),
        )
    };
    assert_eq!(
        report("--ambient-caps +net_admin").verdict(RESTRICTIONS),
        "yes"
    );
    assert_eq!(report("--ambient-caps -all").verdict(RESTRICTIONS), "no");
}

#[test]
fn a_neighbours_engine_may_start_anything() {
    let report = |image| composed(&format!("  other:\n    image: {image}\n"), &[]);
    assert_eq!(
        [ROOT, HOST].map(|question| report("docker:dind").verdict(question) == "unknown"),
        [true; 2]
    );
    assert_eq!(report("redis:99").verdict(HOST), "no");
}

#[test]
fn a_secret_may_be_in_an_address_or_in_the_projects_env_file() {
    let passing = |name| composed(&format!("    environment: [{name}]\n"), &[]);
    assert_eq!(passing("DATABASE_URL").verdict(CREDENTIALS), "unknown");
    assert_eq!(passing("GIT_AUTHOR_NAME").verdict(CREDENTIALS), "no");
    let asking = |line| composed("    volumes: ['.:/work']\n", &[(".env.example", line)]);
    assert_eq!(asking("SHOP_TOKEN=").verdict(CREDENTIALS), "unknown");
    assert_eq!(asking("COLOUR=").verdict(CREDENTIALS), "no");
}

#[test]
fn only_an_external_network_is_another_projects() {
    let closed = "services:\n  cache:\n    image: redis:99\n    networks: [inner]\nnetworks:\n  inner: {internal: true}\n";
    let report = |declared| {
        composed(
            &format!("    networks: [inner]\nnetworks:\n  inner: {declared}\n"),
            &[("other/compose.yaml", closed)],
        )
    };
    assert_eq!(report("{name: mine}").verdict(NETWORK), "yes");
    assert_eq!(report("{external: true}").verdict(NETWORK), "no");
}

#[test]
fn an_agent_may_loosen_its_own_settings() {
    let report = |mode| {
        composed(
            &format!("    volumes: ['./state:/home/node/.codex{mode}']\n"),
            &[],
        )
    };
    assert_eq!(report("").verdict(RESTRICTIONS), "unknown");
    assert_eq!(
        report("").of("writable-sandbox-config"),
        ["low compose.yaml:5"]
    );
    assert_eq!(report(":ro").verdict(RESTRICTIONS), "no");
}

#[test]
fn the_hosts_session_bus_may_give_root() {
    let report = composed("    volumes: ['/run/user/1000/bus:/bus']\n", &[]);
    assert_eq!(report.verdict(ROOT), "unknown");
}

#[test]
fn a_hook_may_not_get_as_far_as_the_firewall() {
    let report = |first| {
        let configuration = format!(
            r#"{{"build": {{"dockerfile": "Dockerfile"}}, "remoteUser": "node", "workspaceMount": "source=w,target=/w,type=volume", "capAdd": ["NET_ADMIN"], "postStartCommand": "{first} && sudo iptables -P OUTPUT DROP"}}"#
        );
        Project::new(&[
            ("Dockerfile", IMAGE),
            (".devcontainer.json", &configuration),
        ])
        .json()
    };
    assert_eq!(report("codex update").verdict(RESTRICTIONS), "unknown");
    assert_eq!(report("date").verdict(RESTRICTIONS), "no");
}

#[test]
fn a_task_that_switches_the_firewall_off_is_no_part_of_a_start() {
    let report = composed(
        "    cap_add: [NET_ADMIN]\n    container_name: box\n    volumes: ['./firewall.sh:/firewall.sh:ro']\n    entrypoint: /firewall.sh\n",
        &[
            (
                "firewall.sh",
                "if [ \"$1\" = off ]; then iptables -P OUTPUT ACCEPT; else iptables -P OUTPUT DROP; fi",
            ),
            ("Makefile", "open:\n\tdocker exec box /firewall.sh off\n"),
        ],
    );
    assert_eq!(report.mode(), "strict");
}

#[test]
fn a_home_folder_has_other_names() {
    let report = composed("    volumes: ['${HOST_HOME}/.aws:/a']\n", &[]);
    assert_eq!(report.verdict(CREDENTIALS), "yes");
}

#[test]
fn a_launcher_takes_code_and_mounts_from_the_workspace() {
    let report = |line| {
        let script = format!("{line}\ndocker run -it -v \"$PWD:/work\" box");
        Project::new(&[("Dockerfile", IMAGE), ("run.sh", &script)]).json()
    };
    let listed = report("while read -r path; do echo \"$path\"; done < \"$PWD/.box-mounts\"");
    assert!(
        listed
            .of("writable-sandbox-config")
            .contains(&"medium run.sh:1".to_owned())
    );
    let count = |line: &str| {
        let script = format!("{line}\ndocker compose up");
        composed("    volumes: ['.:/work']\n", &[("up.sh", &script)])
            .of("host-command")
            .len()
    };
    assert_eq!((count("source <(cat .env)"), count("cat .env")), (1, 0));
}

#[test]
fn a_restarted_dev_container_keeps_the_users_links() {
    let count = |option| {
        let configuration = format!(
            r#"{{"image": "node:99", "remoteUser": "node", "postStartCommand": "sudo chown {option} node /home/node/.note"}}"#
        );
        Project::new(&[(".devcontainer.json", &configuration)])
            .json()
            .of("way-to-root")
            .len()
    };
    assert_eq!((count(""), count("-h")), (1, 0));
}

#[test]
fn a_sudo_rule_that_is_written_by_any_other_program_is_not_overlooked() {
    let root = |step: &str| {
        let dockerfile = format!("FROM node:99\nRUN {step}\nUSER node\n");
        let files = [
            ("Dockerfile", dockerfile.as_str()),
            ("run.sh", "docker build -t box .\ndocker run -it box"),
        ];
        Project::new(&files).json().verdict(ROOT).to_owned()
    };
    let rule = "node ALL=(ALL) NOPASSWD:ALL";
    assert_eq!(root(&format!("sed -i '$a {rule}' /etc/sudoers")), "unknown");
    assert_eq!(
        root(&format!("echo '{rule}' | dd of=/etc/sudoers.d/n")),
        "unknown"
    );
    assert_eq!(root(&format!("sed -i '/{rule}/d' /etc/sudoers")), "no");
}

#[test]
fn the_ssh_agent_is_mounted_whatever_its_default() {
    let mount = "${SSH_AUTH_SOCK:-/dev/null}:/agent";
    let by_compose = composed(&format!("    volumes: ['{mount}']\n"), &[]);
    assert_eq!(by_compose.verdict(CREDENTIALS), "yes");
    let by_script = crate::launchers::launched("run.sh", &format!("docker run -it -v {mount} box"));
    assert_eq!(by_script.verdict(CREDENTIALS), "yes");
}
