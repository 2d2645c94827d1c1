//! What goes into an image, and what its agent is told.

use crate::project::Project;

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\n";

#[test]
fn a_copy_of_the_whole_context_takes_its_env_file() {
    let report = |other| {
        let dockerfile = format!("{IMAGE}COPY . /src\n");
        Project::new(&[
            ("Dockerfile", &dockerfile),
            (".env.example", "A="),
            (other, ".env"),
        ])
        .json()
    };
    assert_eq!(
        report(".gitignore").of("secret-in-image"),
        ["medium Dockerfile:3"]
    );
    assert!(report(".dockerignore").of("secret-in-image").is_empty());
}

#[test]
fn the_context_may_be_a_folder_above_the_dockerfile() {
    let dockerfile = format!("{IMAGE}COPY common/rules /etc/sudoers.d/rules\nUSER node\n");
    let report = Project::new(&[
        ("images/box/Dockerfile", &dockerfile),
        ("images/common/rules", "node ALL=(ALL) NOPASSWD: ALL"),
    ])
    .json();
    assert_eq!(report.verdict(crate::project::ROOT), "yes");
}

#[test]
fn prompts_are_turned_off_by_variables_and_short_options() {
    let count = |line| {
        let dockerfile = format!("{IMAGE}{line}\n");
        let report = Project::new(&[
            ("Dockerfile", &dockerfile),
            ("run.sh", "docker run -it box"),
        ])
        .json();
        report.of("agent-skips-permissions").len()
    };
    assert_eq!(count("ENV GOOSE_MODE=auto"), 1);
    assert_eq!(count("ENV GOOSE_MODE=approve"), 0);
    assert_eq!(count("CMD [\"cursor-agent\", \"-f\"]"), 1);
}

#[test]
fn an_agents_prompt_files_hold_no_login() {
    let report = Project::new(&[
        ("Dockerfile", IMAGE),
        ("run.sh", "docker run -it -v ~/.claude/commands:/c box"),
    ])
    .json();
    assert!(report.of("host-credentials").is_empty());
    assert_eq!(report.of("host-path"), ["high run.sh:1"]);
}

#[test]
fn a_launchers_volume_is_shared_even_if_it_has_the_launchers_name() {
    let count = |work| {
        let mut project = Project::new(&[]);
        project.root = project.outside.path().join("hutch");
        project.write("Dockerfile", IMAGE);
        project.write(
            "run.sh",
            format!("docker run -it {work} -v hutch-login:/root/.codex box"),
        );
        project.json().of("shared-credential-volume").len()
    };
    assert_eq!((count("-v \"$PWD:/work\""), count("")), (1, 0));
}

#[test]
fn a_key_that_calls_itself_a_placeholder_is_none() {
    let count = |middle: &str| {
        let dockerfile = format!(
            "{IMAGE}ENV KEY=sk-ant-api03-{middle}-{}\n",
            "k3Vq9Zt1Lm".repeat(4)
        );
        Project::new(&[("Dockerfile", &dockerfile)])
            .json()
            .of("hardcoded-secret")
            .len()
    };
    assert_eq!((count("w7Hd"), count("placeholder")), (1, 0));
}

#[test]
fn settings_in_roots_home_show_an_unknown_images_user() {
    let count = |home: &str| {
        let compose = format!(
            "services:\n  box:\n    image: corp/box:1\n    volumes: ['state:{home}/.codex']\n"
        );
        Project::new(&[("compose.yaml", &compose)])
            .json()
            .of("root-user")
            .len()
    };
    assert_eq!((count("/root"), count("/home/dev")), (1, 0));
}

#[test]
fn a_published_image_that_is_named_like_its_launcher_or_an_agent_is_the_projects_own() {
    let image = "FROM node:99\nRUN npm install -g @openai/codex@1\nUSER root\n";
    let is_own = |name: &str| {
        let script = format!("docker run -it -v \"$PWD:/work\" {name}");
        let report = Project::new(&[("Dockerfile", image), ("hut.sh", &script)]).json();
        report.has_gap("`Dockerfile` was audited in its place")
    };
    assert!(is_own("example.com/me/hut"));
    assert!(is_own("example.com/me/codexbox"));
    assert!(!is_own("example.com/me/linter"));
}
