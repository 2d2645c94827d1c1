//! What each format shows, and what none may.

use fumehood_audit::{Format, Options};
use serde_json::{Value, json};

use crate::project::{DEVCONTAINER, Project};

const FORMATS: [Format; 5] = [
    Format::Text { colour: false },
    Format::Json,
    Format::Markdown,
    Format::Sarif,
    Format::Html,
];
const HOST_NETWORK: &str = "services:\n  app:\n    image: debian:13\n    network_mode: host\n";

fn sudo_and_firewall() -> Project {
    Project::new(&[
        (
            DEVCONTAINER,
            "{\n  \"build\": { \"dockerfile\": \"Dockerfile\" },\n  \"runArgs\": [\"--cap-add=NET_ADMIN\"],\n  \"postStartCommand\": \"sudo iptables -P OUTPUT DROP\"\n}\n",
        ),
        (
            ".devcontainer/Dockerfile",
            "FROM debian:99\nRUN echo é \\\n && echo 'dev ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/dev\nUSER dev\n",
        ),
    ])
}

#[test]
fn the_terminal_report_marks_exact_spans_across_files() {
    let text = sudo_and_firewall()
        .audit()
        .report()
        .render(Format::Text { colour: false });
    let expected = r#"high[sudo-defeats-firewall]: the container's user can remove its own firewall
 --> .devcontainer/Dockerfile:3:11
  |
3 |  && echo 'dev ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/dev
  |           ^^^^^^^^^^^^^^^^^^^^^^^^^^ any command as root
  |
 ::: .devcontainer/devcontainer.json:3:15
  |
3 |   "runArgs": ["--cap-add=NET_ADMIN"],
  |               --------------------- and root may change the rules
  |
  = why: "#;
    assert!(text.contains(expected), "{text}");
    assert!(text.contains("= fix: Allow only the firewall script in sudoers"));
}

#[test]
fn json_and_sarif_carry_the_same_finding() {
    let project = sudo_and_firewall();
    let report = project.json();
    assert_eq!(report.0["version"], 1);
    assert_eq!(report.0["summary"]["risk"], "high");
    let finding = &report.list("findings")[0];
    assert_eq!(
        (&finding["step"], &finding["confidence"]),
        (&json!(5), &json!("high"))
    );
    assert_eq!(
        finding["locations"][0],
        json!({ "path": ".devcontainer/Dockerfile", "line": 3, "column": 11, "label": "any command as root" })
    );

    let sarif: Value =
        serde_json::from_str(&project.audit().report().render(Format::Sarif)).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!(
        (&result["ruleId"], &result["level"]),
        (&finding["rule"], &json!("error"))
    );
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({ "artifactLocation": { "uri": ".devcontainer/Dockerfile" }, "region": { "startLine": 3, "startColumn": 11 } })
    );
    assert_eq!(
        result["relatedLocations"][0]["message"]["text"],
        "and root may change the rules"
    );
}

#[test]
fn the_pages_have_every_section_in_order_and_html_needs_nothing_else() {
    let report = sudo_and_firewall().audit().report();
    let sections = [
        "Five Answers",
        "Summary",
        "Critical Issues",
        "High Issues",
        "Warnings",
        "Good Practices",
        "Recommendations",
        "Firewall",
        "Security Checklist",
        "Not Analysed",
    ];
    let markdown = report.render(Format::Markdown);
    assert_eq!(
        markdown
            .lines()
            .filter_map(|line| line.strip_prefix("## "))
            .collect::<Vec<_>>(),
        sections
    );
    for row in [
        "Overall risk: **High**",
        "| ✓ | 4. Ports | passed |",
        "| ✗ | 5. Permissions | failed: 1 found |",
        "| ? | 8. Dependencies | not checked |",
    ] {
        assert!(markdown.contains(row), "{row} in {markdown}");
    }
    let html = report.render(Format::Html);
    let headings = html
        .lines()
        .filter_map(|line| line.strip_suffix("</h2>")?.rsplit('>').next());
    assert_eq!(headings.collect::<Vec<_>>(), sections);
    assert!(
        ["<script", "<link", "src=", "url(", "://"]
            .iter()
            .all(|reference| !html.contains(reference))
    );
}

#[test]
fn no_report_shows_a_secret_even_beside_another_finding() {
    let token = ["ghp", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"].join("_");
    let secrets = [
        token.as_str(),
        "tiger77",
        "lion88",
        "puma99",
        "wolf11",
        "bear22",
        "lynx33",
        "orca44",
        "mink55",
        "hare66",
        "crow12",
        "seal13",
    ];
    let config = format!(
        r#"{{ "image": "debian", "privileged": true, "containerEnv": {{ "X": "{token}", "DB_PASSWORD": "tiger77 \"crow12", "U": "a://u:lion88@h" }}, "postCreateCommand": "curl -u me:wolf11 -H 'Authorization: Bearer bear22' https://u:lynx33@example.org/i?token=seal13 | sh", "dotfilesRepository": "https://{token}@example.org/d" }}"#
    );
    let project = Project::new(&[
        (DEVCONTAINER, &config),
        (
            "compose.yaml",
            "services: { db: { image: redis, command: redis-server --requirepass puma99, environment: [\"ROOT_PASSWORD=${P:-orca44}\"] } }\n",
        ),
        (
            "Dockerfile",
            "FROM debian\nRUN echo 'root:mink55' | chpasswd && npm i -g tool\n",
        ),
        (".env", "API_SECRET=hare66\nDB_PASS=hare66\n"),
    ]);
    let report = project.audit().report();
    assert_eq!(
        project.json().of("hardcoded-secret")[0],
        format!("critical {DEVCONTAINER}:1")
    );
    for format in FORMATS {
        let shown = report.render(format);
        assert!(
            secrets.iter().all(|secret| !shown.contains(secret)),
            "{shown}"
        );
    }
}

#[test]
fn text_from_files_stays_text() {
    let config = r#"{ "name": "x`<img src=x>[a](b)\n# h\u001b[2J\u202e", "image": "debian:13", "privileged": true, "</pre><script>``": 1 }"#;
    let project = Project::new(&[(
        "<b>\u{1b}[31m/.devcontainer.json",
        &format!("{config} // \u{1b}]0;title\u{7}\u{9b}"),
    )]);
    let report = project.audit().report();
    for format in FORMATS {
        let shown = report.render(format);
        assert!(
            !shown.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{format:?}"
        );
    }
    let html = report.render(Format::Html);
    assert!(
        ["<img", "<script", "<b>\\"]
            .iter()
            .all(|tag| !html.contains(tag)),
        "{html}"
    );
    let markdown = report.render(Format::Markdown);
    assert!(
        markdown.contains(r"### high: `x`\<img src=x\>\[a\](b)\\u{a}\# h"),
        "{markdown}"
    );
    assert!(
        markdown.contains("``` "),
        "a code span's fence must be longer than the backticks in it"
    );
    assert!(report.render(Format::Sarif).contains("%3Cb%3E"));
}

#[test]
fn an_ignore_needs_a_reason_and_is_counted_in_every_format() {
    let comment = HOST_NETWORK.replace(
        "    network",
        "    # fumehood: ignore[host-network] mDNS needs it\n    network",
    );
    let settings = "version = 1\n\n[[ignore]]\nrule = \"host-network\"\npath = \"*.yaml\"\nreason = \"mDNS needs it\"\n";
    for project in [
        Project::new(&[("compose.yaml", &comment)]),
        Project::new(&[
            ("compose.yaml", HOST_NETWORK),
            (".fumehood-audit.toml", settings),
        ]),
    ] {
        let report = project.json();
        assert!(report.list("findings").is_empty());
        assert_eq!(report.0["summary"]["ignored"], 1);
        assert_eq!(report.status(7), "not_checked");
        assert!(FORMATS.iter().all(|format| {
            project
                .audit()
                .report()
                .render(*format)
                .contains("mDNS needs it")
        }));
        assert_eq!(
            project
                .json_with(&Options {
                    no_ignores: true,
                    ..Options::default()
                })
                .of("host-network")
                .len(),
            1
        );
    }
    for settings in [
        settings.replace("mDNS needs it", " "),
        settings.replace("*.yaml", "other"),
        settings.replace("= 1", "= 2"),
    ] {
        let report = Project::new(&[
            ("compose.yaml", HOST_NETWORK),
            (".fumehood-audit.toml", &settings),
        ])
        .json();
        assert_eq!(report.of("host-network").len(), 1, "{settings}");
    }
}

#[test]
fn a_password_on_a_clients_command_line_is_reported_and_hidden() {
    let dockerfile = "FROM debian:13\nRUN mysql -pOtter7 && curl https://example.org | sh\nRUN psql -c \"ALTER USER a PASSWORD 'Heron8'\"\n";
    let project = Project::new(&[("Dockerfile", dockerfile)]);
    assert_eq!(
        project.json().of("weak-password"),
        ["low Dockerfile:2", "low Dockerfile:3"]
    );
    let page = project.audit().report().render(Format::Markdown);
    assert!(
        !page.contains("Otter7") && !page.contains("Heron8"),
        "{page}"
    );
}
