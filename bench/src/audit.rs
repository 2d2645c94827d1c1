//! What an audit of a typical project costs.

use std::fs;
use std::io;
use std::path::Path;

use crate::race::{command, race};

const DEVCONTAINER: &str = r#"{
  // An agent behind a firewall, with a database and a cache.
  "dockerComposeFile": "compose.yaml",
  "service": "app",
  "workspaceFolder": "/workspace",
  "features": { "ghcr.io/devcontainers/features/github-cli:1": {} },
  "postCreateCommand": "npm ci",
  "postStartCommand": "sudo /usr/local/bin/firewall.sh",
}
"#;

const COMPOSE: &str = r#"services:
  app:
    build: .
    cap_add: [NET_ADMIN]
    env_file: .env
    volumes: ["..:/workspace"]
    ports: ["3000:3000"]
  db:
    image: postgres:17
    env_file: .env
    ports: ["5432:5432"]
  cache:
    image: redis:latest
"#;

const DOCKERFILE: &str = r#"ARG NODE=22
FROM node:$NODE
RUN apt-get update \
 && apt-get install -y dnsutils ipset iptables sudo \
 && curl -fsSL https://example.org/install.sh | sh
RUN npm install -g @anthropic-ai/claude-code
COPY firewall.sh /usr/local/bin/
RUN echo 'node ALL=(root) NOPASSWD: /usr/local/bin/firewall.sh' > /etc/sudoers.d/node
USER node
"#;

const FIREWALL: &str = r#"#!/bin/bash
set -euo pipefail
allow() {
  addresses=$(dig +short "$1")
  if [ -z "$addresses" ]; then echo "cannot resolve $1"; exit 1; fi
  while read -r address; do ipset add allowed "$address"; done <<< "$addresses"
}
iptables -F
ipset create allowed hash:net
iptables -A OUTPUT -p udp --dport 53 -j ACCEPT
iptables -A OUTPUT -m set --match-set allowed dst -j ACCEPT
"#;

const LAUNCHER: &str = r#"#!/bin/bash
set -eu
options=(--rm -it --network inner -v "$PWD:/workspace" -e HTTPS_PROXY=http://proxy:3128)
while [ $# -gt 0 ]; do
  case $1 in
    --ssh) options+=(-v "$HOME/.ssh:/home/node/.ssh:ro") ;;
    *) break ;;
  esac
  shift
done
docker build -t box "$(dirname "$0")"
docker network create --internal inner
docker run -d --name proxy -v "$(dirname "$0")/squid.conf:/etc/squid/squid.conf:ro" ubuntu/squid:6
docker network connect inner proxy
exec docker run "${options[@]}" box claude "$@"
"#;

/// The configuration, with 30 allowed hosts, among 1,000 source files.
fn write_project(root: &Path) -> io::Result<()> {
    let hosts: String = (0..30)
        .map(|number| format!("allow host{number}.example.org\n"))
        .collect();
    let firewall = format!("{FIREWALL}{hosts}iptables -P OUTPUT DROP\n");
    let configuration = root.join(".devcontainer");
    fs::create_dir(&configuration)?;
    for (name, text) in [
        ("devcontainer.json", DEVCONTAINER),
        ("compose.yaml", COMPOSE),
        ("Dockerfile", DOCKERFILE),
        ("firewall.sh", &firewall),
        (".env", "POSTGRES_PASSWORD=postgres\n"),
    ] {
        fs::write(configuration.join(name), text)?;
    }
    write_sources(root)
}

/// The same image, started by a script behind a proxy with 30 allowed hosts.
fn write_launcher(root: &Path) -> io::Result<()> {
    let hosts: String = (0..30)
        .map(|number| format!("acl listed dstdomain host{number}.example.org\n"))
        .collect();
    fs::write(
        root.join("squid.conf"),
        hosts + "http_access allow listed\nhttp_access deny all\n",
    )?;
    fs::write(root.join("Dockerfile"), DOCKERFILE)?;
    fs::write(root.join("run.sh"), LAUNCHER)?;
    write_sources(root)
}

fn write_sources(root: &Path) -> io::Result<()> {
    fs::write(root.join(".gitignore"), "node_modules/\n*.log\n.env\n")?;
    for number in 0..1000 {
        let folder = root.join(format!("src/part{}", number / 10));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{number}.js")), "")?;
    }
    Ok(())
}

pub fn typical_project(fumehood: &Path) -> io::Result<()> {
    let project = tempfile::tempdir()?;
    write_project(project.path())?;
    let mut entrants = vec![
        (
            "compose-lint, Compose file only",
            command(
                "compose-lint",
                &["--fail-on", "critical", ".devcontainer/compose.yaml"],
            ),
        ),
        (
            "fumehood audit",
            command(fumehood, &["audit", "--fail-on", "critical"]),
        ),
    ];
    for (_, entrant) in &mut entrants {
        entrant
            .current_dir(&project)
            .stderr(std::process::Stdio::null());
    }
    race("Audit: a dev container with a firewall", 30, entrants)?;

    let project = tempfile::tempdir()?;
    write_launcher(project.path())?;
    let mut audit = command(fumehood, &["audit", "--fail-on", "critical"]);
    audit.current_dir(&project);
    race(
        "Audit: a launcher with a proxy",
        30,
        vec![("fumehood audit", audit)],
    )
}
