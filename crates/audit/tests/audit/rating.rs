//! The rating is never milder than the five answers.

use fumehood_audit::Severity;

use crate::project::{CREDENTIALS, DEVCONTAINER, HOST, Project};
use crate::rules::{files, fixtures};

#[test]
fn a_way_onto_the_host_is_medium_and_in_a_sandbox_high() {
    for (more, worst) in [
        ("", Severity::Medium),
        (
            r#", "postCreateCommand": "npm i -g @openai/codex@1""#,
            Severity::High,
        ),
    ] {
        let text = format!(r#"{{ "image": "debian:99", "remoteUser": "nobody"{more} }}"#);
        let project = Project::new(&[(DEVCONTAINER, &text)]);
        assert_eq!(project.json().verdict(HOST), "yes");
        assert_eq!(project.audit().worst(), Some(worst));
    }
}

#[test]
fn a_mild_finding_for_the_cause_is_raised_and_not_repeated() {
    let script = "docker run -it --network none -u 9 \\\n -e OPENAI_API_KEY node:99 codex";
    let report = Project::new(&[("run.sh", script)]).json();
    assert_eq!(report.verdict(CREDENTIALS), "yes");
    assert_eq!(report.of("forwarded-secret"), ["medium run.sh:2"]);
    assert!(report.of("unreported-access").is_empty());
}

#[test]
fn no_fixture_is_low_if_it_reaches_the_host_or_its_credentials() {
    for (id, fixture) in fixtures() {
        for marks in [" *-!", " *+"] {
            let project = Project::new(&[]);
            for (path, text) in files(&fixture, marks).0 {
                project.write(&path, text);
            }
            let report = project.json();
            let mut answers = report.list("answers").iter();
            if answers.any(|of| of[HOST]["answer"] == "yes" || of[CREDENTIALS]["answer"] == "yes") {
                let risk = &report.0["summary"]["risk"];
                assert!(risk == "medium" || risk == "high", "{id} is {risk}");
            }
        }
    }
}

#[test]
fn an_agents_image_that_nothing_starts_is_not_rated_low() {
    let image = "FROM node:99\nRUN npm i -g @openai/codex@1\nUSER node\n";
    let report = Project::new(&[("Dockerfile", image)]).json();
    assert_eq!(report.0["summary"]["risk"], "unknown");
}

#[test]
fn a_firewalls_holes_are_reported_before_anything_starts_it() {
    let script = "iptables -A OUTPUT -p tcp --dport 22 -j ACCEPT\niptables -P OUTPUT DROP\n";
    let image = "FROM node:99\nRUN npm i -g @openai/codex@1\nCOPY firewall.sh /\n";
    let started = format!("{image}ENTRYPOINT [\"/firewall.sh\"]\n");
    let report = Project::new(&[("Dockerfile", &started), ("firewall.sh", script)]).json();
    assert_eq!(report.of("firewall-open-port"), ["high firewall.sh:1"]);

    let unused = format!("{image}RUN echo 'node ALL=NOPASSWD:ALL' >> /etc/sudoers\nUSER node\n");
    let run = ("run.sh", "docker run -it --cap-add NET_ADMIN box");
    let report = Project::new(&[("Dockerfile", &unused), ("firewall.sh", script), run]).json();
    assert_eq!(report.of("sudo-defeats-firewall"), ["medium Dockerfile:4"]);
}

#[test]
fn a_mild_finding_stays_mild_if_another_on_its_line_reports_the_cause() {
    let script = "for folder in ~/notes ~/.claude/hooks; do\n  options+=(-v \"$folder:/m$folder\")\ndone\n\
                  docker run -it \"${options[@]}\" box";
    let report = crate::launchers::launched("run.sh", script);
    assert_eq!(report.of("host-path"), ["high run.sh:2", "low run.sh:2"]);
}
