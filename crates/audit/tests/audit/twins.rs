//! Sandboxes that hold, and a check of an edit that opens one against a twin that does not.

use crate::project::{DEVCONTAINER, Json, Project};

pub const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";
pub const RULES: &str = "#!/bin/sh\nset -e\niptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\n";

/// In each row, `<open|closed>` marks where the twins differ.
pub fn check(question: &str, audit: impl Fn(&str) -> Json, rows: &[(&str, &str)]) {
    for (verdict, row) in rows {
        let (before, rest) = row.rsplit_once('<').unwrap();
        let (open, rest) = rest.split_once('|').unwrap();
        let (closed, after) = rest.split_once('>').unwrap();
        for (part, verdict) in [(open, *verdict), (closed, "no")] {
            let edit = format!("{before}{part}{after}");
            assert_eq!(audit(&edit).verdict(question), verdict, "{edit}");
        }
    }
}

pub fn dev(step: &str, rule: &str, setting: &str) -> Json {
    let dockerfile = format!(
        "{IMAGE}COPY firewall.sh /usr/local/bin/\n\
         RUN echo 'node ALL=NOPASSWD: /usr/local/bin/firewall.sh' > /etc/sudoers.d/own\n\
         {step}\nUSER node\n"
    );
    let config = format!(
        r#"{{"build": {{"dockerfile": "Dockerfile"}}, "workspaceMount": "source=w,target=/w",
        "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo /usr/local/bin/firewall.sh", {setting}}}"#
    );
    Project::new(&[
        (DEVCONTAINER, &config),
        (".devcontainer/Dockerfile", &dockerfile),
        (".devcontainer/firewall.sh", &format!("{RULES}{rule}\n")),
    ])
    .json()
}

pub fn composed(settings: &str, script: &str) -> Json {
    let compose = format!(
        "services:\n  box: {{build: ., user: node, networks: [in], {settings}}}\n\
         networks: {{in: {{internal: true}}}}\n"
    );
    Project::new(&[
        ("Dockerfile", IMAGE),
        ("compose.yaml", &compose),
        ("up.sh", script),
    ])
    .json()
}

/// `RUN` stands for the start of a `docker run` that grants nothing.
pub fn launched(name: &str, script: &str) -> Json {
    let run = "docker run -it -u node --network none -v w:/w";
    Project::new(&[
        ("Dockerfile", IMAGE),
        ("build.sh", "docker build -t box ."),
        (name, &script.replace("RUN", run)),
    ])
    .json()
}

/// Its entrypoint sets a firewall up as root, and then changes user.
pub fn guarded(command: &str, last_steps: &str, file: (&str, &str)) -> Json {
    let dockerfile = format!("{IMAGE}COPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n");
    let compose =
        format!("services:\n  box: {{build: ., cap_add: [NET_ADMIN], command: {command}}}");
    Project::new(&[
        ("Dockerfile", &dockerfile),
        ("compose.yaml", &compose),
        (
            "start.sh",
            &format!("{RULES}{last_steps}\nexec gosu node \"$@\"\n"),
        ),
        file,
    ])
    .json()
}
