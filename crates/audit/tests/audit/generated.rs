//! Scripts that are not where the container finds them until a launcher writes or installs them.

use crate::launchers::{IMAGE, launched};
use crate::project::{Json, NETWORK, Project};

const RULES: &str =
    "#!/bin/sh\niptables -A OUTPUT -p tcp --dport 22 -j ACCEPT\niptables -P OUTPUT DROP\n";

#[test]
fn a_script_that_a_launcher_writes_into_the_workspace_is_followed() {
    let holes = |path: &str| {
        let script = format!(
            "cat > {path} <<'END'\n{RULES}END\n\
             docker run -d --name b --cap-add NET_ADMIN -v \"$PWD:/work\" box\n\
             docker exec -u root b sh /work/box/rules.sh"
        );
        launched("run.sh", &script).of("firewall-open-port")
    };
    assert_eq!(holes("box/rules.sh"), ["high run.sh:3"]);
    assert!(holes("/opt/box/rules.sh").is_empty());
}

#[test]
fn a_script_that_a_launcher_writes_into_a_builds_context_is_copied() {
    let holes = |name: &str| {
        let script = format!(
            "d=$(mktemp -d)\ncat > $d/{name} <<'END'\n{RULES}END\n\
             cat > $d/Dockerfile <<'END'\n{}USER root\nCOPY start.sh /\nENTRYPOINT [\"/start.sh\"]\nEND\n\
             docker build -t box $d\ndocker run -it --cap-add NET_ADMIN -v w:/w box",
            IMAGE.1
        );
        Project::new(&[("run.sh", &script)])
            .json()
            .of("firewall-open-port")
    };
    assert_eq!(holes("start.sh"), ["high run.sh:4"]);
    assert!(holes("other.sh").is_empty());
}

#[test]
fn a_templates_script_stands_for_the_installed_one() {
    let mode = |name: &str| {
        let config = r#"{"image": "node:99", "capAdd": ["NET_ADMIN"],
            "postStartCommand": "sh .devcontainer/firewall.sh"}"#;
        let files = [("kit/devcontainer.json", config), (name, RULES)];
        Project::new(&files).json().verdict(NETWORK).to_owned()
    };
    assert_eq!(mode("kit/scripts/firewall.sh"), "yes");
    assert_eq!(mode("other/firewall.sh"), "unknown");
}

fn with_unread_firewall(step: &str, after: &str) -> Json {
    let script = format!(
        "set -e\ndocker run -d --name b --cap-add NET_ADMIN -v w:/w box\n\
         docker exec b sudo /opt/firewall.sh {after}\ndocker exec -it b codex"
    );
    let image = IMAGE.1.replace("USER", &format!("{step}\nUSER"));
    Project::new(&[(IMAGE.0, &image), ("run.sh", &script)]).json()
}

#[test]
fn an_ignored_failure_shows_though_the_firewalls_script_was_not_read() {
    let ignored = |after| with_unread_firewall("", after).of("firewall-errors-ignored");
    assert_eq!(ignored("|| print_message 'no rules'"), ["high run.sh:3"]);
    assert!(ignored("|| print_and_exit 'no rules'").is_empty());
    assert!(ignored("").is_empty());
}

#[test]
fn sudo_for_everything_defeats_a_firewall_that_was_not_read() {
    let defeats = |command: &str| {
        let step = format!("RUN echo 'node ALL=NOPASSWD: {command}' > /etc/sudoers.d/node");
        with_unread_firewall(&step, "")
            .of("sudo-defeats-firewall")
            .len()
    };
    assert_eq!(defeats("ALL"), 1);
    assert_eq!(defeats("/opt/firewall.sh"), 0);
}

#[test]
fn a_firewall_that_was_not_read_is_gone_after_a_restart_too() {
    let lost = |hook: &str| {
        let config = format!(
            r#"{{"image": "node:99", "capAdd": ["NET_ADMIN"], "{hook}": "/opt/firewall.sh"}}"#
        );
        let report = Project::new(&[(".devcontainer.json", &config)]).json();
        report.of("firewall-not-run").len()
    };
    assert_eq!(lost("postCreateCommand"), 1);
    assert_eq!(lost("postStartCommand"), 0);
}

#[test]
fn the_script_of_the_agent_that_is_chosen_at_run_time_is_followed() {
    let mounts = |name: &str| {
        let script = ". \"$(dirname \"$0\")/kinds/$(pick).sh\"\ndocker run -it $more -v w:/w box";
        let files = [
            IMAGE,
            ("run.sh", script),
            (name, "more=\"-v $HOME/.codex:/c\""),
        ];
        Project::new(&files).json().of("host-credentials").len()
    };
    assert_eq!(mounts("kinds/codex.sh"), 1);
    assert_eq!(mounts("kinds/unused.sh"), 0);
}
