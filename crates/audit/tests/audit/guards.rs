//! Restrictions of a project's own making, and mounts whose meaning is written elsewhere.

use crate::project::{CREDENTIALS, Json, Project, RESTRICTIONS};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @anthropic-ai/claude-code@1\n";

fn audit(steps: &str, script: &str, more: &[(&str, &str)]) -> Json {
    let dockerfile = format!("{IMAGE}{steps}\nUSER node\n");
    let script = format!("docker build -t box .\n{script}");
    let own = [("Dockerfile", dockerfile.as_str()), ("run.sh", &script)];
    Project::new(&[&own, more].concat()).json()
}

#[test]
fn a_guard_inside_the_container_is_a_restriction() {
    let files = [
        ("wrap.sh", "[ \"$1\" = push ] && echo blocked && exit 1\n"),
        ("rules.json", r#"{"permissions": {"deny": ["WebFetch"]}}"#),
    ];
    let sudo = "RUN echo 'node ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/node";
    let wrapper = "COPY wrap.sh /usr/local/bin/git";
    let managed = "COPY rules.json /etc/claude-code/managed-settings.json";
    for (steps, expected) in [
        (String::new(), "no"),
        (wrapper.to_owned(), "unknown"),
        (format!("{wrapper}\n{sudo}"), "yes"),
        (
            "COPY rules.json /home/node/.claude/settings.json".to_owned(),
            "unknown",
        ),
        (managed.to_owned(), "no"),
        (format!("{managed}\n{sudo}"), "unknown"),
    ] {
        let report = audit(&steps, "docker run -it box", &files);
        assert_eq!(report.verdict(RESTRICTIONS), expected, "{steps}");
    }
}

#[test]
fn a_filter_for_the_engine_is_reported_with_what_it_leaves_out() {
    let filter = |source: &str| {
        let script = "docker run -it -v /var/run/docker.sock:/real.sock box";
        audit("COPY gate.py /", script, &[("gate.py", source)])
    };
    let narrow = filter("# A proxy.\nCHECKED = '/containers/create'\n");
    assert_eq!(
        narrow.of("docker-socket"),
        ["critical run.sh:2", "high gate.py:2"]
    );
    assert!(narrow.has_gap("this filter for the container engine"));
    let wide = filter(
        "# A proxy.\nCHECKED = ['/containers/create', 'Binds', '/exec', '/volumes', '/archive']\n",
    );
    assert_eq!(wide.of("docker-socket")[1], "medium gate.py:2");
    assert_eq!(
        filter("post('/containers/create')\n")
            .of("docker-socket")
            .len(),
        1
    );
}

#[test]
fn an_env_file_holds_what_its_example_or_the_readme_says() {
    let script = "docker run -it -v /srv/team.env:/run/team.env:ro box";
    for says in [
        (
            "README.md",
            "Write `/srv/team.env`:\n\n    FORGE_TOKEN=...\n",
        ),
        ("team.env.example", "FORGE_TOKEN=\n"),
    ] {
        let report = audit("", script, &[says]);
        assert_eq!(report.of("host-credentials"), ["high run.sh:2"]);
        assert_eq!(report.verdict(CREDENTIALS), "yes");
    }
    let unsaid = audit("", script, &[("README.md", "Put LOG_LEVEL in team.env.\n")]);
    assert_eq!(unsaid.verdict(CREDENTIALS), "unknown");
}

#[test]
fn an_array_that_may_be_empty_keeps_its_items_whole() {
    let script =
        "more=(-e 'NOTE=two words')\ndocker run -it ${more[@]+\"${more[@]}\"} -v ~/.aws:/a:ro box";
    assert_eq!(
        audit("", script, &[]).of("host-credentials"),
        ["high run.sh:3"]
    );
}

#[test]
fn a_mount_in_a_branch_that_was_not_taken_is_judged_by_its_path() {
    let script = "kind=a\nif [ $kind = b ]; then\n  more=(-v \"$HOME/.codex:/c\")\nfi\ndocker run -it -v \"$PWD:/w\" \"${more[@]}\" box";
    let report = audit("", script, &[]);
    assert_eq!(report.of("unfollowed-grant"), ["high run.sh:4"]);
    let message = report.findings("unfollowed-grant").next().unwrap()["message"]
        .as_str()
        .unwrap();
    assert!(
        message.contains("an agent's login") && message.contains("can plant"),
        "{message}"
    );
}

#[test]
fn a_shared_volume_of_programs_is_reported() {
    let shared = |mount: &str| {
        let script = format!("docker run -it -v {mount} box");
        audit("ENV PATH=$PATH:/opt/kit/bin", &script, &[]).of("shared-credential-volume")
    };
    assert_eq!(shared("kit:/opt/kit"), ["medium run.sh:2"]);
    assert_eq!(shared("store:/nix"), ["medium run.sh:2"]);
    assert_eq!(shared("talk:/home/node/.claude/projects"), ["low run.sh:2"]);
    assert!(shared("kit:/opt/kit:ro").is_empty());
    assert!(shared("kit:/opt/notes").is_empty());
}

#[test]
fn a_network_that_may_be_left_out_is_no_firewall() {
    let script = "more=()\nif docker inspect side; then more+=(--network side); fi\ndocker run -it \"${more[@]}\" box";
    assert_eq!(
        audit("", script, &[]).of("no-firewall"),
        ["medium run.sh:4"]
    );
}
