//! Resolving several files into the container that would run.

use crate::project::{DEVCONTAINER, Json, Project};

fn devcontainer(keys: &str, others: &[(&str, &str)]) -> Json {
    let config = format!(r#"{{ "image": "debian:13", {keys} }}"#);
    Project::new(&[&[(DEVCONTAINER, config.as_str())], others].concat()).json()
}

#[test]
fn every_hook_in_every_form_is_followed_into_the_scripts_it_calls() {
    let scripts = [
        ("outer.sh", "cd \"$(dirname \"$0\")/lib\"\n. ./inner.sh\n"),
        (
            "lib/inner.sh",
            "true\ncurl -s https://example.org/i | sudo -E bash -\n",
        ),
    ];
    for hook in [
        "initializeCommand",
        "onCreateCommand",
        "updateContentCommand",
        "postCreateCommand",
        "postStartCommand",
        "postAttachCommand",
    ] {
        for form in [
            r#""bash outer.sh""#,
            r#"["bash", "outer.sh"]"#,
            r#"{ "a": "true", "b": ["./outer.sh"] }"#,
        ] {
            let report = devcontainer(&format!(r#""{hook}": {form}"#), &scripts);
            let severity = if hook == "initializeCommand" {
                "critical"
            } else {
                "medium"
            };
            assert_eq!(
                report.of("download-piped-to-shell"),
                [format!("{severity} lib/inner.sh:2")],
                "{hook} {form}"
            );
            assert_eq!(
                report.findings("download-piped-to-shell").next().unwrap()["step"],
                9
            );
        }
    }
}

#[test]
fn downloads_count_as_code_only_when_they_are_run() {
    let count = |line: &str| {
        Project::new(&[("Dockerfile", &format!("FROM debian:13\nRUN {line}\n"))])
            .json()
            .of("download-piped-to-shell")
            .len()
    };
    for line in [
        "curl $URL | sh",
        "bash <(curl -s x.org/i)",
        "eval \"$(wget -O - x.org/i)\"",
        "curl x.org/i | python3 -",
        "su dev -c 'curl x.org/i | A=1 sh -s -- -y'",
        "[\"sh\", \"-c\", \"curl x.org/i | sh\"]",
    ] {
        assert_eq!(count(line), 1, "{line}");
    }
    for line in [
        "curl x.org/i | tar x",
        "curl x.org/i | python3 -m json.tool",
        "echo 'curl x.org/i | sh'",
        "V=$(curl x.org/v); sh -c \"make V=$V\"",
        "false && curl x.org/i | sh",
    ] {
        assert_eq!(count(line), 0, "{line}");
    }
}

#[test]
fn run_args_are_read_in_every_spelling() {
    for arguments in [
        r#""-p", "80:80""#,
        r#""-p80:80""#,
        r#""-p=80:80""#,
        r#""--publish=0.0.0.0:80:80/tcp""#,
        r#""--init", "--publish", "[::]:80:80""#,
        r#""-P""#,
    ] {
        assert_eq!(
            devcontainer(&format!(r#""runArgs": [{arguments}]"#), &[])
                .of("public-port")
                .len(),
            1,
            "{arguments}"
        );
    }
    assert!(
        devcontainer(r#""runArgs": ["--privileged=false"]"#, &[])
            .of("privileged")
            .is_empty()
    );
}

#[test]
fn the_last_of_two_equal_json_keys_wins() {
    let report = devcontainer("\"privileged\": false,\n\"privileged\": true", &[]);
    assert_eq!(report.of("privileged"), [format!("high {DEVCONTAINER}:2")]);
    assert_eq!(
        report.of("ineffective-key"),
        [format!("low {DEVCONTAINER}:1")]
    );
}

#[test]
fn a_local_features_metadata_and_install_script_belong_to_step_ten() {
    let feature = [
        (
            ".devcontainer/tool/devcontainer-feature.json",
            r#"{ "id": "tool", "privileged": true, "options": { "remote": { "default": "false" } } }"#,
        ),
        (
            ".devcontainer/tool/install.sh",
            "#!/bin/sh\nif [ \"$REMOTE\" = true ]; then curl https://example.org/i | sh; fi\n",
        ),
    ];
    let report = devcontainer(r#""features": { "./tool": { "remote": true } }"#, &feature);
    for rule in ["privileged", "download-piped-to-shell"] {
        assert_eq!(report.findings(rule).next().unwrap()["step"], 10);
    }
    assert!(
        devcontainer(r#""features": { "./tool": {} }"#, &feature)
            .of("download-piped-to-shell")
            .is_empty()
    );
}

#[test]
fn secrets_in_the_environment_belong_to_step_twelve() {
    let report = devcontainer(
        r#""containerEnv": { "A_TOKEN": "q7Lm2Zx9Rt4Vb8Nc1Kd6" }, "remoteEnv": { "B_TOKEN": "w3Pe8Ys5Uh1Jn7Gf4Ca9" }"#,
        &[],
    );
    assert_eq!(
        report
            .findings("hardcoded-secret")
            .map(|finding| &finding["step"])
            .collect::<Vec<_>>(),
        [12, 12]
    );
}

#[test]
fn compose_follows_include_extends_reset_and_its_env_file() {
    let report = Project::new(&[
        ("compose.yaml", "include: [more/stack.yaml]\nservices:\n  app:\n    extends: { file: base.yaml, service: base }\n    cap_add: !reset []\n    ports: [\"${ADDRESS:-127.0.0.1}:80:80\"]\n"),
        ("base.yaml", "services:\n  base:\n    image: debian:13\n    cap_add: [SYS_ADMIN]\n    privileged: true\n"),
        ("more/stack.yaml", "services:\n  db:\n    image: mysql:99\n    profiles: [db]\n    ports:\n      - { target: 3306, published: 3306 }\n      - { target: 3306, published: 3307, host_ip: \"::1\" }\n"),
        (".env", "ADDRESS=0.0.0.0\n"),
    ])
    .json();
    assert_eq!(report.of("privileged"), ["high base.yaml:5"]);
    assert!(report.of("added-capability").is_empty());
    assert_eq!(report.of("public-port"), ["low compose.yaml:6"]);
    assert_eq!(report.of("public-database"), ["medium more/stack.yaml:6"]);
}

#[test]
fn only_stages_that_the_target_needs_are_audited() {
    let dockerfile = "FROM node:10 AS unused\nFROM node:12 AS tools\nUSER root\nFROM debian:99\nCOPY --from=tools /a /a\nUSER dev\n";
    let report = Project::new(&[("Dockerfile", dockerfile)]).json();
    assert_eq!(report.of("end-of-life-image"), ["low Dockerfile:2"]);
    assert!(report.of("root-user").is_empty());
}

#[test]
fn configurations_that_coexist_are_each_audited_and_share_findings() {
    let config = r#"{ "build": { "dockerfile": "../Dockerfile" } }"#;
    let report = Project::new(&[
        (".devcontainer/a/devcontainer.json", config),
        (".devcontainer/b/devcontainer.json", config),
        (".devcontainer/Dockerfile", "FROM debian\n"),
    ])
    .json();
    assert_eq!(report.0["summary"]["containers"], 2);
    assert_eq!(
        report.of("unpinned-image"),
        ["low .devcontainer/Dockerfile:1"]
    );
}

#[test]
fn a_credential_mount_is_worse_with_open_egress() {
    let mount = r#""mounts": ["src=${localEnv:HOME}/.ssh,dst=/k,type=bind,ro"]"#;
    assert_eq!(
        devcontainer(mount, &[]).of("host-credentials"),
        [format!("high {DEVCONTAINER}:1")]
    );
    let offline = format!(r#"{mount}, "runArgs": ["--network=none"]"#);
    assert_eq!(
        devcontainer(&offline, &[]).of("host-credentials"),
        [format!("medium {DEVCONTAINER}:1")]
    );
}

#[test]
fn an_unknown_images_user_is_not_a_pass() {
    let report = Project::new(&[(DEVCONTAINER, r#"{ "image": "someone/tools:1" }"#)]).json();
    assert!(report.of("root-user").is_empty());
    assert_eq!(report.status(5), "not_checked");
}

#[test]
fn a_compose_secret_from_the_hosts_keys_is_a_credential_mount() {
    let compose = "services:\n  app: { image: debian:13, secrets: [key] }\nsecrets:\n  key: { file: ~/.ssh/id_ed25519 }\n  unused: { file: ~/.netrc }\n";
    assert_eq!(
        Project::new(&[("compose.yaml", compose)])
            .json()
            .of("host-credentials"),
        ["high compose.yaml:4"]
    );
}

#[test]
fn a_hook_is_followed_into_package_json_and_not_silently_past_make() {
    let report = |hook| {
        Project::new(&[
            (
                ".devcontainer.json",
                &format!(r#"{{ "image": "debian:13", "postCreateCommand": "{hook}" }}"#),
            ),
            (
                "package.json",
                "{ \"scripts\": {\n\"setup\": \"curl https://example.org | sh; npm run setup\" } }",
            ),
        ])
        .json()
    };
    for hook in ["npm run setup", "yarn setup"] {
        assert_eq!(
            report(hook).of("download-piped-to-shell"),
            ["medium package.json:2"]
        );
    }
    assert_eq!(report("npm ci").status(9), "passed");
    assert_eq!(report("make setup").status(9), "not_checked");
}

#[test]
fn a_services_post_start_command_is_followed() {
    let compose = "services:\n  app:\n    image: debian:13\n    post_start:\n      - command: sh -c 'curl https://example.org | sh'\n";
    let config = r#"{ "dockerComposeFile": "compose.yaml", "service": "app" }"#;
    let report = Project::new(&[("compose.yaml", compose), (".devcontainer.json", config)]).json();
    assert_eq!(
        report.of("download-piped-to-shell"),
        ["medium compose.yaml:5"]
    );
}

#[test]
fn a_heredocs_name_may_follow_a_space() {
    let dockerfile = "FROM debian:13\nRUN cat > /a << 'END'\nexport A=1\nEND\nRUN echo $(( 1 << 4 ))\nRUN << END\ncurl https://example.org | sh\nEND\n";
    let report = Project::new(&[("Dockerfile", dockerfile)]).json();
    assert_eq!(
        report.of("download-piped-to-shell"),
        ["medium Dockerfile:7"]
    );
}

#[test]
fn empty_settings_and_an_empty_lockfile_are_not_broken() {
    let report = Project::new(&[
        (
            ".devcontainer/devcontainer.json",
            r#"{ "image": "debian:13", "features": { "ghcr.io/a/b/c:1": {} } }"#,
        ),
        (".devcontainer/devcontainer-lock.json", ""),
        (".vscode/settings.json", "// nothing yet\n"),
    ])
    .json();
    assert_eq!(report.errors(), [""; 0]);
}

#[test]
fn a_download_that_is_made_executable_needs_a_checksum() {
    let found = |then| {
        let dockerfile =
            format!("FROM debian:13\nRUN curl -o /bin/tool https://example.org/tool && {then}\n");
        Project::new(&[("Dockerfile", &dockerfile)])
            .json()
            .of("unverified-download")
    };
    assert_eq!(found("chmod +x /bin/tool"), ["low Dockerfile:2"]);
    assert!(found("chmod 644 /bin/tool").is_empty());
    assert!(found("chmod 755 /bin/tool && sha256sum -c /sums").is_empty());
}

#[test]
fn the_host_is_reached_through_its_start_up_files_and_its_engines_port() {
    let report = |mode, engine| {
        let compose = format!(
            "services:\n  app:\n    image: debian:13\n    volumes: ['~/.zshrc:/z:{mode}']\n    environment: ['DOCKER_HOST=tcp://{engine}:2375']\n"
        );
        Project::new(&[("compose.yaml", &compose)]).json()
    };
    let (open, closed) = (report("rw", "host.docker.internal"), report("ro", "dind"));
    assert_eq!(open.of("broad-mount"), ["medium compose.yaml:4"]);
    assert_eq!(open.of("docker-socket"), ["critical compose.yaml:5"]);
    assert!(closed.of("broad-mount").is_empty() && closed.of("docker-socket").is_empty());
}

#[test]
fn a_floating_package_is_shown_with_its_line_and_its_version() {
    let dockerfile = "FROM node:99\nARG VERSION=latest\nRUN npm install -g \\\n  tool@$VERSION\n";
    let report = Project::new(&[("Dockerfile", dockerfile)]).json();
    let places = report
        .findings("unpinned-package")
        .flat_map(|finding| finding["locations"].as_array().unwrap());
    assert_eq!(
        places.map(|place| &place["line"]).collect::<Vec<_>>(),
        [3, 4, 2]
    );
}
