//! The policy nearest to a devcontainer.json.

use std::os::unix::fs::symlink;

use crate::project::{DEVCONTAINER, Project};

#[test]
fn nothing_beyond_the_project_is_granted_and_each_refusal_has_its_reason() {
    let config = r#"{
      "image": "debian:13\n[files]\nwrite = [\"/\"]",
      "runArgs": ["--cap-add=NET_ADMIN", "--memory=2g", "--pids-limit=99", "-v", "/run/docker.sock:/d"],
      "mounts": [
        "source=${localEnv:HOME}/.ssh,target=/a,type=bind,readonly",
        "source=${localWorkspaceFolder}/../other,target=/b,type=bind",
        "source=${localWorkspaceFolder}/link,target=/c,type=bind,readonly",
        "source=${localWorkspaceFolder}/docs,target=/e,type=bind,readonly",
        "source=/x\"]\nwrite = [\"/,target=/f,type=bind"
      ],
      "containerEnv": { "MODE": "a \"b\"", "LD_PRELOAD": "x.so", "DB_PASSWORD": "tiger77", "GH_TOKEN": "${localEnv:GH_TOKEN}", "TZ": "${localEnv:TZ}", "X": "${localEnv:TZ2}" },
      "postStartCommand": "iptables -P OUTPUT DROP; for h in a.org 169.254.169.254 host.docker.internal; do iptables -A OUTPUT -d $h -j ACCEPT; done"
    }"#;
    let project = Project::new(&[(DEVCONTAINER, config)]);
    symlink("..", project.root.join("link")).unwrap();
    let text = project.audit().policy().unwrap();
    let expected = toml::toml! {
        version = 1
        extends = "agent"
        files = { workspace = ".", protect = ["./docs"], read = [], write = [] }
        network = { allow = ["a.org"] }
        env = { pass = ["TZ"], set = { MODE = "a \"b\"" } }
        limits = { memory = "2048m", tasks = 99 }
    };
    assert_eq!(text.parse::<toml::Table>().unwrap(), expected, "{text}");
    for line in [
        "# \"/run/docker.sock\",  # a socket that gives root on the host",
        "# \"~/.ssh\",  # credentials: SSH keys",
        "# \"../other\",  # outside the project",
        "# \"link\",  # outside the project",
        "# \"GH_TOKEN\",  # a credential of the host",
    ] {
        assert!(text.contains(line), "{line} in {text}");
    }
    assert!(!text.contains("tiger77"));
}

#[test]
fn a_broken_file_gives_its_fault_and_no_policy() {
    let error = Project::new(&[(DEVCONTAINER, "{\n\"image\" 1 }")])
        .audit()
        .policy()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with(&format!("{DEVCONTAINER}:2: ")),
        "{error}"
    );
}
