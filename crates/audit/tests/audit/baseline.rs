//! Baselines, fingerprints, and SARIF as code scanning reads it.

use fumehood_audit::{Audit, Format, Options, Severity};
use serde_json::Value;

use crate::project::{Json, Project};

const ONE: &str = "services:\n  a:\n    image: debian:99\n    privileged: true\n";

fn worst_after(baseline: &str, compose: &str) -> Option<Severity> {
    let project = Project::new(&[("compose.yaml", compose), ("known.json", baseline)]);
    project
        .audit()
        .with_baseline(&project.root.join("known.json"))
        .unwrap()
        .worst()
}

#[test]
fn only_new_findings_count_wherever_the_old_ones_move() {
    let mut report = Project::new(&[("compose.yaml", ONE)]).json().0;
    let current = report.to_string();
    report["findings"][0]
        .as_object_mut()
        .unwrap()
        .remove("fingerprint")
        .unwrap();
    for baseline in [format!("\u{FEFF}{current}\r\n"), report.to_string()] {
        assert_eq!(
            worst_after(
                &baseline,
                &format!("# moved\n\n{}", ONE.replace("  ", "    "))
            ),
            None
        );
        assert_eq!(
            worst_after(&baseline, &format!("{ONE}    ipc: host\n")),
            Some(Severity::Medium)
        );
        assert_eq!(
            worst_after(
                &baseline,
                &format!("{ONE}  b:\n    image: debian:99\n    privileged: true\n")
            ),
            Some(Severity::High)
        );
        assert_eq!(
            worst_after(
                &baseline.replace("\"severity\":\"high\"", "\"severity\":\"low\""),
                ONE
            ),
            Some(Severity::High)
        );
    }
}

#[test]
fn a_second_finding_just_like_a_known_one_is_new() {
    let step = "RUN curl https://example.org/i | sh\n";
    let project = Project::new(&[("Dockerfile", &format!("FROM debian:99\nUSER dev\n{step}"))]);
    project.write("known.json", project.json().0.to_string());
    project.write(
        "Dockerfile",
        format!("FROM debian:99\nUSER dev\n{step}{step}"),
    );
    let report = Json::from(
        &project
            .audit()
            .with_baseline(&project.root.join("known.json"))
            .unwrap(),
    );
    assert_eq!(report.0["summary"]["new"], 1);
}

#[test]
fn a_file_that_is_no_report_is_refused_with_the_reason() {
    for (text, reason) in [
        ("", "not JSON"),
        ("{\"version\": \"2.1.0\"}", "version 1 report"),
        ("{\"version\": 1}", "findings"),
    ] {
        let project = Project::new(&[("compose.yaml", ONE), ("known.json", text)]);
        let error = project
            .audit()
            .with_baseline(&project.root.join("known.json"))
            .err()
            .unwrap();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn sarif_has_repository_paths_severities_and_fingerprints_and_no_ignored_result() {
    let compose = format!("{ONE}    ipc: host  # fumehood: ignore[host-namespace] shared memory\n");
    let project = Project::new(&[(".git/HEAD", ""), ("svc/compose.yaml", &compose)]);
    let audit = Audit::of(&project.root.join("svc"), &Options::default()).unwrap();
    let sarif: Value = serde_json::from_str(&audit.report().render(Format::Sarif)).unwrap();
    let run = &sarif["runs"][0];
    let [result] = run["results"].as_array().unwrap().as_slice() else {
        panic!("{run}")
    };
    assert_eq!(
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "svc/compose.yaml"
    );
    assert_eq!(
        result["partialFingerprints"]["primaryLocationLineHash"],
        Json::from(&audit).list("findings")[0]["fingerprint"]
    );
    let rules = run["tool"]["driver"]["rules"].as_array().unwrap();
    let rule = rules
        .iter()
        .find(|rule| rule["id"] == "privileged")
        .unwrap();
    assert_eq!(rule["properties"]["security-severity"], "8.0");
    assert_eq!(run["properties"]["ignored"][0]["ruleId"], "host-namespace");
}
