//! Compose files and Dockerfiles that are templates, lie inside other files, or are only guessed at.

use crate::project::{Project, ROOT};

const AGENT: &str = "RUN npm install -g @openai/codex@1\n";
const SUDO: &str = "RUN echo 'node ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/node\nUSER node\n";

#[test]
fn a_compose_template_is_read_with_every_branch() {
    let go = "services:\n  codex:\n    image: {{ .Image }}\n{{- if .Nested }}\n    privileged: true\n{{- end }}\n";
    let jinja = "services:\n  codex:\n    image: {{ image }}\n{% if nested %}\n    privileged: true\n{% endif %}\n";
    let plain = "services:\n  codex:\n    image: node:99\n{{EXTRA}}\n    privileged: true\n";
    for (path, text) in [
        ("compose.yml.tmpl", go),
        ("compose.yaml.j2", jinja),
        ("compose.yaml", plain),
    ] {
        let json = Project::new(&[(path, text)]).json();
        assert!(
            json.of("privileged")
                .concat()
                .ends_with(&format!(" {path}:5"))
        );
        assert!(json.errors().is_empty() && json.has_gap("every branch"));
        assert!(!json.verdicts().contains(&"no"));
    }
}

#[test]
fn a_compose_file_that_an_installer_writes_is_read() {
    let script = "#!/bin/sh\ncat > \"$1/stack.yml\" <<END\nservices:\n  $NAME:\n    image: acme/codex:1\n\
                  $MORE\n    network_mode: host\nEND\n";
    let json = Project::new(&[("install.sh", script)]).json();
    assert_eq!(json.of("host-network"), ["high install.sh:7"]);
    assert!(!json.verdicts().contains(&"no"));
    let other = script.replace("acme/codex", "redis");
    let json = Project::new(&[("install.sh", &other), ("Dockerfile", "FROM node:99\n")]).json();
    assert!(json.of("host-network").is_empty());
}

#[test]
fn a_dockerfile_in_a_programs_string_is_read() {
    let text = format!("package main\n\nconst recipe = `FROM node:99\n{AGENT}{SUDO}`\n");
    let json = Project::new(&[("docker.go", &text)]).json();
    assert_eq!(json.of("passwordless-sudo"), ["medium docker.go:5"]);
}

#[test]
fn a_fragment_or_an_example_does_not_stand_in_for_the_image() {
    let json = Project::new(&[
        (
            "box",
            "#!/bin/sh\ndocker run -it -v \"$PWD:/work\" my-box\n",
        ),
        ("a.Dockerfile", "RUN true\n"),
        ("examples/Dockerfile", "FROM node:99\nUSER node\n"),
        (
            "images/usual/Dockerfile",
            &format!("FROM node:99\n{AGENT}{SUDO}"),
        ),
    ])
    .json();
    assert!(json.errors().is_empty());
    assert_eq!(json.verdict(ROOT), "yes");
}

#[test]
fn a_base_image_is_traced_to_its_dockerfile_and_what_that_copies() {
    let base = format!(
        "FROM node:99\n{AGENT}{SUDO}COPY bin/boot.sh /boot.sh\nENTRYPOINT [\"/boot.sh\"]\n"
    );
    let json = Project::new(&[
        ("compose.yaml", "services:\n  codex:\n    build: .\n"),
        ("Dockerfile", "FROM box-base\n"),
        ("base/Dockerfile", &base),
        (
            "bin/boot.sh",
            "#!/bin/sh\ncurl https://example.org/x | sh\n",
        ),
    ])
    .json();
    assert_eq!(json.verdict(ROOT), "yes");
    assert_eq!(json.of("download-piped-to-shell"), ["medium bin/boot.sh:2"]);
}

#[test]
fn each_agents_stage_is_read() {
    let piped = |host: &str| {
        let text = format!(
            "FROM node:99 AS one\nRUN curl https://{host}/install.sh | sh\nFROM node:99 AS two\n{AGENT}"
        );
        Project::new(&[("Dockerfile", &text)])
            .json()
            .of("download-piped-to-shell")
    };
    assert_eq!(piped("claude.ai"), ["medium Dockerfile:2"]);
    assert!(piped("example.org").is_empty());
}

#[test]
fn a_justfile_may_create_an_apple_container() {
    let just = "up:\n    container create --name box --cap-add SYS_ADMIN box\n";
    let json = Project::new(&[("justfile", just), ("Dockerfile", "FROM node:99\n")]).json();
    assert_eq!(json.of("added-capability"), ["high justfile:2"]);
}

#[test]
fn a_heredoc_may_have_any_name_and_stand_in_for_an_image_of_unknown_name() {
    let script = "read -r -d '' RECIPE <<'__END__'\nFROM node:99\nRUN npm install -g @openai/codex@1\n__END__\n\
        IMAGE=codexbox:$(digest)\ndocker run -it -v \"$PWD:/work\" \"$IMAGE\"";
    let report = Project::new(&[("run.sh", script)]).json();
    assert_eq!(report.of("root-user"), ["medium run.sh:2"]);
}
