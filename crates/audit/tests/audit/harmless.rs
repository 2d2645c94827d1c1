//! What looks like a risk and is none, each beside a twin that is one.

use crate::project::{DEVCONTAINER, Json, Project};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";

fn launched(script: &str) -> Json {
    Project::new(&[
        ("Dockerfile", &format!("{IMAGE}USER node\n")),
        ("run.sh", script),
    ])
    .json()
}

#[test]
fn a_firewall_script_that_nothing_copies_has_no_holes() {
    let audit = |step: &str, network: &str| {
        let settings =
            format!(r#"{{"build": {{"dockerfile": "Dockerfile"}}, "runArgs": [{network}]}}"#);
        Project::new(&[
            (DEVCONTAINER, &settings),
            (
                ".devcontainer/Dockerfile",
                &format!("{IMAGE}{step}\nUSER node\n"),
            ),
            (
                ".devcontainer/firewall.sh",
                "iptables -A OUTPUT -p tcp --dport 22 -j ACCEPT\niptables -P OUTPUT DROP\n",
            ),
        ])
        .json()
    };
    let offline = audit("", r#""--network=none""#);
    assert_eq!(
        offline.of("firewall-not-run"),
        ["info .devcontainer/firewall.sh:1"]
    );
    let open = audit("", "");
    assert_eq!(open.of("firewall-not-run").len(), 1);
    for report in [offline, open] {
        assert!(report.of("firewall-open-port").is_empty());
        assert!(report.of("firewall-no-ipv6").is_empty());
    }
    assert_eq!(
        audit("COPY firewall.sh /", "")
            .of("firewall-open-port")
            .len(),
        1
    );
}

#[test]
fn a_name_server_for_another_account_is_no_way_out() {
    let notes = |rule: &str| {
        let script = format!(
            "iptables -A OUTPUT -p udp --dport 53 {rule} -j ACCEPT\niptables -P OUTPUT DROP\n"
        );
        Project::new(&[
            (DEVCONTAINER, r#"{"build": {"dockerfile": "Dockerfile"}, "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo sh /rules.sh"}"#),
            (".devcontainer/Dockerfile", &format!("{IMAGE}COPY rules.sh /\nUSER node\n")),
            (".devcontainer/rules.sh", &script),
        ])
        .json()
        .of("firewall-open-dns")
    };
    assert!(notes("-d 192.0.2.53 -m owner --uid-owner 0").is_empty());
    assert_eq!(notes("-d 192.0.2.53 -m owner --uid-owner node").len(), 1);
    assert_eq!(notes("-d 192.0.2.53").len(), 1);
    assert!(notes("-d 127.0.0.1").is_empty());
}

#[test]
fn a_service_that_prepares_a_volume_and_ends_may_be_root() {
    let root = |end: &str| {
        let compose = format!(
            "services:\n  seed:\n    image: node:99\n    user: root\n    \
             command: [sh, -c, 'npm install -g @openai/codex@1 && chown -R 1000 /tools{end}']\n"
        );
        Project::new(&[("compose.yaml", &compose)])
            .json()
            .of("root-user")
    };
    assert!(root("").is_empty());
    for end in ["; codex", "; sleep infinity", "; bash"] {
        assert_eq!(root(end).len(), 1, "{end}");
    }
}

#[test]
fn making_an_empty_path_on_the_host_is_not_reported() {
    let notes = |command: &str| {
        let settings = format!(r#"{{"image": "node:99", "initializeCommand": "{command}"}}"#);
        Project::new(&[(DEVCONTAINER, &settings)])
            .json()
            .of("host-command")
    };
    assert!(notes("mkdir -p ~/.box && [ -e ~/.box/a ] || touch ~/.box/a").is_empty());
    assert_eq!(notes("mkdir -p ~/.box && docker pull node").len(), 1);
    assert_eq!(notes("touch ~/.zshrc && echo hello >> ~/.zshrc").len(), 1);
}

#[test]
fn a_folder_of_transcripts_is_no_login() {
    let logins = |folder: &str| {
        launched(&format!(
            "docker run -it -v \"$PWD/state:/home/node/{folder}\" box"
        ))
        .of("login-in-project")
    };
    assert!(logins(".codex/sessions").is_empty());
    assert_eq!(logins(".codex").len(), 1);
}

#[test]
fn a_repository_that_git_locates_can_be_mounted_read_only() {
    let writable = |mode: &str| {
        let script = format!(
            "g=$(git rev-parse --absolute-git-dir)\ndocker run -it -v \"$PWD:$PWD\" -v \"$g:$g{mode}\" box"
        );
        launched(&script).of("writable-sandbox-config")
    };
    assert!(writable(":ro").is_empty());
    assert_eq!(writable("").len(), 1);
}

#[test]
fn a_time_in_milliseconds_is_no_secret() {
    let secrets =
        |name: &str| launched(&format!("docker run -it -e {name} box")).of("forwarded-secret");
    assert!(secrets("API_KEY_TTL_MS").is_empty());
    assert_eq!(secrets("SHOP_API_KEY").len(), 1);
}

#[test]
fn a_probe_of_a_mount_reads_nothing() {
    let found = |command: &str| {
        let script = format!("docker run --rm -v ~/.aws:/a:ro alpine:9 {command}");
        launched(&script).of("host-credentials").len()
    };
    assert_eq!(found("ls /a"), 0);
    assert_eq!(found("test"), 1);
    assert_eq!(found("upload /a"), 1);
}

#[test]
fn a_backup_of_a_login_is_not_for_the_container() {
    let found = |command: &str| {
        let script = format!("{command}\ndocker run -it -v ~/.box:/state box");
        launched(&script).of("host-credentials").len()
    };
    assert_eq!(found("cp ~/.claude.json ~/.claude.json.bak"), 0);
    assert_eq!(found("cp ~/.claude.json ~/.box/"), 1);
    assert_eq!(found("cp ~/.claude.json ~/.box/backup/"), 1);
    assert_eq!(found("cp ~/.claude.json ~/.box-backups/"), 0);
    assert_eq!(found("ln -s ~/.claude.json ~/.box/"), 1);
}

#[test]
fn an_agents_notes_and_settings_are_not_its_login() {
    let verdict = |name: &str| {
        let report = launched(&format!("docker run -it -v ~/.claude/{name}:/c box"));
        report.verdict("read_host_credentials").to_owned()
    };
    for name in ["NOTES.md", "line.sh", "settings.local.json"] {
        assert_eq!(verdict(name), "unknown", "{name}");
    }
    assert_eq!(verdict(".credentials.json"), "yes");
}

#[test]
fn a_secret_in_a_string_of_options_is_only_in_its_own_word() {
    let script = "more=\"-e GH_TOKEN=$GH_TOKEN\"\nmore=\"$more -e MODE=quiet\"\n\
                  more=\"$more -e SAME=$NPM_TOKEN\"\ndocker run -it $more box";
    let found = launched(script).of("forwarded-secret");
    assert_eq!(found, ["high run.sh:1", "high run.sh:3"]);
}

#[test]
fn a_link_to_a_launcher_is_no_second_launcher() {
    let script = "docker run -it -v ~/.aws:/a box";
    let project = Project::new(&[("Dockerfile", IMAGE), ("run.sh", script)]);
    std::os::unix::fs::symlink("run.sh", project.root.join("alias.sh")).unwrap();
    assert_eq!(project.json().list("answers").len(), 1);
    project.write("copy.sh", script);
    assert_eq!(project.json().list("answers").len(), 2);
}

#[test]
fn a_sidecar_is_not_meant_to_run_the_firewall_beside_its_launcher() {
    let script = "docker run -d --name web nginx:9\ndocker run -it -v w:/w box";
    let rules = ("firewall.sh", "iptables -P OUTPUT DROP\n");
    let report = Project::new(&[("Dockerfile", IMAGE), ("run.sh", script), rules]).json();
    assert_eq!(report.of("firewall-not-run"), ["high run.sh:2"]);
}

fn built(step: &str, file: (&str, &str)) -> Json {
    let image = format!("{IMAGE}{step}\nUSER node\n");
    let script = "docker run -it -v w:/w box";
    Project::new(&[("Dockerfile", &image), ("run.sh", script), file]).json()
}

#[test]
fn a_builds_scratch_folders_and_a_probe_turn_no_protection_off() {
    for (harmless, risky) in [
        (
            "chmod -R 777 /home/node /scratch",
            "chmod -R 777 /home/node /usr/local",
        ),
        (
            "curl -k -o /dev/null https://x.org",
            "curl -k -o /tmp/i https://x.org",
        ),
        (
            "curl -k -o /dev/null https://x.org",
            "curl -k -o /dev/null -d @k https://x.org",
        ),
    ] {
        for (command, count) in [(harmless, 0), (risky, 1)] {
            let report = built(&format!("RUN {command}"), ("a", ""));
            assert_eq!(report.of("risky-command").len(), count, "{command}");
        }
    }
}

#[test]
fn a_projects_own_answers_for_an_agent_are_no_secret() {
    let found = |file| {
        built("COPY .claude.json /home/node/", file)
            .of("secret-in-image")
            .len()
    };
    assert_eq!(found((".claude.json", r#"{"theme": "dark"}"#)), 0);
    assert_eq!(found((".claude.json", r#"{"oauthAccount": {}}"#)), 1);
    assert_eq!(found(("other", "")), 1);
}

#[test]
fn known_hosts_are_no_keys_even_if_they_are_writable() {
    let found = |name: &str| {
        launched(&format!("docker run -it -v ~/.ssh/{name}:/k box"))
            .of("host-credentials")
            .len()
    };
    assert_eq!(found("known_hosts"), 0);
    assert_eq!(found("id_ed25519"), 1);
}

#[test]
fn a_proxys_way_out_is_not_meant_to_be_internal() {
    let found = |name: &str| {
        let compose = format!(
            "services:\n  gate: {{image: 'nginx:9', networks: [{name}]}}\nnetworks: {{{name}: {{}}}}"
        );
        Project::new(&[("compose.yaml", &compose)])
            .json()
            .of("network-not-internal")
            .len()
    };
    assert_eq!(found("sandbox-egress"), 0);
    assert_eq!(found("sandbox-net"), 1);
}

#[test]
fn prompts_that_an_entrypoint_turns_off_for_a_switch_are_a_note() {
    let audit = |default: &str| {
        let script = format!(
            "#!/bin/sh\nif [ \"${{BOLD:-{default}}}\" = 1 ]; then\n  exec codex --yolo\nfi\nexec codex\n"
        );
        let report = built(
            "COPY start.sh /\nENTRYPOINT [\"/start.sh\"]",
            ("start.sh", &script),
        );
        [
            "agent-skips-permissions",
            "launcher-option",
            "unfollowed-grant",
        ]
        .map(|rule| report.of(rule).len())
    };
    assert_eq!(audit("0"), [0, 1, 0]);
    assert_eq!(audit("1"), [1, 0, 0]);
}

#[test]
fn an_mcp_server_without_a_version_is_unpinned() {
    let found = |package: &str| {
        let servers = format!(
            r#"{{"mcpServers": {{"notes": {{"command": "npx", "args": ["-y", "{package}"]}}}}}}"#
        );
        built("", (".mcp.json", &servers)).of("unpinned-package")
    };
    assert_eq!(found("notes-server"), ["low .mcp.json:1"]);
    assert!(found("notes-server@1.2.3").is_empty());
}
