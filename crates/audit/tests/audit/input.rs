//! Broken, oversized and hostile input.

use std::os::unix::fs::symlink;

use fumehood_audit::{Audit, Error, Format, Options};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::project::{DEVCONTAINER, Project};
use crate::rules;

const PRIVILEGED: &str = "services:\n  app:\n    image: debian:13\n    privileged: true\n";

fn with_hook(script: &str) -> Project {
    Project::new(&[
        (
            DEVCONTAINER,
            r#"{ "image": "debian:13", "postStartCommand": "bash hook.sh" }"#,
        ),
        ("hook.sh", script),
    ])
}

#[test]
fn a_broken_file_gets_its_position_and_the_rest_is_audited() {
    for (path, text, line) in [
        (
            DEVCONTAINER,
            "{\n  \"image\": \"a\"\n  \"name\": \"b\"\n}",
            2,
        ),
        (
            "other/compose.yaml",
            "services:\n  app:\n    image: a\n   user: b\n",
            4,
        ),
        (
            "other/compose.yaml",
            "services:\n  app:\n    image: a\n    image: b\n",
            4,
        ),
        ("other/compose.yaml", "services:\n  - app\n", 2),
        ("Dockerfile", "FROM debian:13\nRUN true\n  && false\n", 3),
        ("Dockerfile", "FROM debian:13\nRUN <<EOF\ntrue\n", 2),
        ("hook.sh", "true\nif true; then\n  true\n", 2),
        (".env", "A=1\nB=\"open\n", 2),
        (".fumehood-audit.toml", "version = 1\nignores = []\n", 2),
    ] {
        let project = with_hook("true");
        project.write("compose.yaml", PRIVILEGED);
        project.write(path, text);
        let report = project.json();
        assert!(
            report.errors()[0].starts_with(&format!("{path}:{line} ")),
            "{:?}",
            report.errors()
        );
        assert_eq!(report.of("privileged"), ["high compose.yaml:4"]);
        assert!(project.audit().is_incomplete());
        assert!(
            report
                .list("checklist")
                .iter()
                .all(|step| step["status"] != "passed")
        );
    }
}

#[test]
fn a_folder_with_nothing_to_audit_is_an_error() {
    let project = Project::new(&[("README.md", "")]);
    assert!(matches!(
        Audit::of(&project.root, &Options::default()),
        Err(Error::NothingToAudit(_))
    ));
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let aliases: String = (1..30)
        .map(|level| format!("x{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    for (path, text, limit) in [
        (
            "compose.yaml",
            format!("x0: &a0 [1]\n{aliases}"),
            "aliases expand past the limit of 4 MiB",
        ),
        (
            "compose.yaml",
            format!("x: {}{}", "[".repeat(100), "]".repeat(100)),
            "limit of 64 levels",
        ),
        (
            DEVCONTAINER,
            format!("{{\"x\": {}{}}}", "[".repeat(100), "]".repeat(100)),
            "limit of 64 levels",
        ),
        (
            DEVCONTAINER,
            format!("{{\"x\": {}", "[".repeat(100_000)),
            "limit of 64 levels",
        ),
        (
            "Dockerfile",
            "#".repeat(2 << 20),
            "larger than the limit of 1 MiB",
        ),
        (
            "compose.yaml",
            format!(
                "{PRIVILEGED}    volumes:\n{}",
                (0..300)
                    .map(|number| format!("      - /v{number}\n"))
                    .collect::<String>()
            ),
            "limit of 256",
        ),
        (
            "compose.yaml",
            "include: [compose.yaml]\n".to_owned(),
            "cycle",
        ),
        (
            "compose.yaml",
            "services:\n  a: { extends: b }\n  b: { extends: a }\n".to_owned(),
            "cycle",
        ),
    ] {
        let errors = Project::new(&[(path, &text)]).json().errors();
        assert!(errors[0].contains(limit), "{errors:?}");
    }
}

#[test]
fn scripts_that_would_never_end_are_cut_short_and_not_passed() {
    let doubling: String = (1..40)
        .map(|level| format!("f{level}() {{ f{0}; f{0}; }}\n", level - 1))
        .collect();
    for script in [
        doubling + "f39",
        format!("{}true{}", "$(".repeat(5000), ")".repeat(5000)),
        "x='eval $x'; eval $x".to_owned(),
        format!("a=(1 2)\n{}", "a+=(\"${a[@]}\")\n".repeat(60)),
    ] {
        assert_ne!(
            with_hook(&script).json().status(9),
            "passed",
            "{script:.40}"
        );
    }
    assert_eq!(
        with_hook("f() { f; }\nf\nwhile true; do bash hook.sh; done")
            .json()
            .status(9),
        "passed"
    );
}

#[test]
fn shell_code_past_a_limit_is_refused_by_name_and_gets_no_rating() {
    for (code, limit) in [
        (format!("echo {}", "$(".repeat(20_000)), "512 open brackets"),
        (
            format!("echo {}{}", "$(".repeat(20_000), ")".repeat(20_000)),
            "512 open brackets",
        ),
        ("sudo ".repeat(150_000), "10000 words"),
    ] {
        let report = Project::new(&[(
            "Dockerfile",
            &format!("FROM debian:99\nUSER dev\nRUN {code}\n"),
        )])
        .json();
        assert!(report.has_gap(limit), "{code:.20}");
        assert_eq!(report.0["summary"]["risk"], "unknown");
    }
}

#[test]
fn git_cannot_read_an_ignore_file_in_utf16() {
    let project = Project::new(&[
        ("compose.yaml", PRIVILEGED),
        (".env", "A=1\n"),
        (".gitignore", ".env\n"),
    ]);
    assert!(project.json().of("env-file-not-ignored").is_empty());
    project.write(
        ".gitignore",
        "\u{FEFF}.env\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    assert_eq!(project.json().of("env-file-not-ignored"), ["info .env:1"]);
}

#[test]
fn a_long_command_chain_is_not_deep_nesting() {
    let report = with_hook(&format!(
        "{}curl https://example.org/i | sh",
        "echo a > /tmp/a &&\n".repeat(500)
    ))
    .json();
    assert_eq!(report.of("download-piped-to-shell"), ["medium hook.sh:501"]);
}

#[test]
fn no_reference_or_link_leads_out_of_the_project() {
    let audit = |reference: &str| {
        let project = Project::new(&[
            (
                DEVCONTAINER,
                &format!(r#"{{ "dockerComposeFile": "{reference}", "service": "app" }}"#),
            ),
            ("inside.yaml", PRIVILEGED),
        ]);
        project.write("../outside.yaml", PRIVILEGED);
        symlink("inside.yaml", project.root.join("in.yaml")).unwrap();
        symlink(
            project.outside.path().join("outside.yaml"),
            project.root.join("out.yaml"),
        )
        .unwrap();
        symlink("..", project.root.join("up")).unwrap();
        project.json()
    };
    assert_eq!(audit("../in.yaml").of("privileged").len(), 1);
    for reference in ["../../outside.yaml", "../out.yaml", "../up/outside.yaml"] {
        let report = audit(reference);
        assert!(report.of("privileged").is_empty(), "{reference}");
        assert!(report.has_gap("is outside the project"), "{reference}");
        assert_eq!(report.status(5), "not_checked");
    }
}

#[test]
fn nothing_in_the_project_is_run() {
    let project = Project::new(&[]);
    let marker = project.outside.path().join("ran");
    project.write(DEVCONTAINER, format!(r#"{{ "image": "debian:13", "initializeCommand": "touch {0}; echo $(touch {0}) > {0}" }}"#, marker.display()));
    assert_eq!(project.json().of("host-command").len(), 1);
    assert!(!marker.exists());
}

#[test]
fn a_fifo_is_refused_without_being_opened() {
    let project = Project::new(&[]);
    assert!(
        std::process::Command::new("mkfifo")
            .arg(project.root.join("Dockerfile"))
            .status()
            .unwrap()
            .success()
    );
    assert!(project.json().errors()[0].contains("not a regular file"));
}

#[test]
fn utf16_reads_like_utf8() {
    let project = Project::new(&[]);
    project.write(
        "compose.yaml",
        format!("\u{FEFF}{PRIVILEGED}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    assert_eq!(project.json().of("privileged"), ["high compose.yaml:4"]);
}

#[test]
fn carriage_returns_alone_end_lines_only_where_nothing_else_does() {
    let audit = |script| with_hook(script).json().of("download-piped-to-shell");
    assert_eq!(audit("# note\rcurl x.org/i | sh\r"), ["medium hook.sh:2"]);
    assert!(audit("# note\rcurl x.org/i | sh\n").is_empty());
}

#[test]
fn an_excluded_folder_is_skipped_and_listed() {
    let project = Project::new(&[
        ("compose.yaml", PRIVILEGED),
        ("templates/compose.yaml", "{{ body }}: ["),
    ]);
    assert_eq!(project.json().errors().len(), 1);
    let report = project.json_with(&Options {
        exclude: vec!["./templates/".to_owned()],
        ..Options::default()
    });
    assert!(report.errors().is_empty());
    assert!(report.has_gap("excluded"));
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_project_never_panics_or_leaks_an_escape(fixture: prop::sample::Index, damage in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[\"'`$\\\\{}()<>|&*:=é\u{1b}\n -]{0,4}"), 1..4)) {
        let (files, _) = rules::files(&fixture.get(&rules::fixtures()).1, " *-!");
        let project = Project::new(&[]);
        for (path, mut text) in files {
            for (at, removed, inserted) in &damage {
                let start = text.floor_char_boundary(at.index(text.len()));
                text.replace_range(start..text.floor_char_boundary(start + removed), inserted);
            }
            project.write(&path, text);
        }
        // A damaged launcher may start nothing, which leaves nothing to audit.
        project.write("other/Dockerfile", "FROM scratch\n");
        let audit = project.audit();
        for format in [Format::Text { colour: false }, Format::Json, Format::Markdown, Format::Sarif, Format::Html] {
            let has_escape = audit.report().render(format).contains('\u{1b}');
            prop_assert!(!has_escape);
        }
        prop_assert!(audit.diff().is_ok());
    }
}

#[test]
fn a_config_counts_once_however_often_it_is_used() {
    let compose = format!(
        "configs: {{c: {{content: '{}'}}}}\nservices:\n  codex: {{image: 'node:99', configs: [{}]}}",
        "${A_TOKEN}".repeat(2000),
        "c,".repeat(2000)
    );
    let report = Project::new(&[("compose.yaml", &compose)]).json();
    assert!(report.errors().is_empty());
    assert_eq!(report.of("forwarded-secret").len(), 1);
}

#[test]
fn what_a_service_shares_is_paid_for_at_each_use() {
    let long = "x".repeat(200_000);
    for (key, item, declared) in [
        ("env_file", "many.env", String::new()),
        ("cap_drop", "$LONG", String::new()),
        (
            "volumes",
            "v:/v",
            format!("volumes: {{v: {{labels: [{}]}}}}", "a,".repeat(2000)),
        ),
        ("secrets", "s", format!("secrets: {{s: {{name: {long}}}}}")),
    ] {
        for (uses, is_refused) in [(1, false), (2000, true)] {
            let items = format!("{item}, ").repeat(uses);
            let compose =
                format!("services:\n  a: {{image: 'node:99', {key}: [{items}]}}\n{declared}");
            let errors = Project::new(&[
                ("compose.yaml", &compose),
                (".env", &format!("LONG={long}")),
                ("many.env", &"A=1\n".repeat(1000)),
            ])
            .json()
            .errors();
            assert_eq!(
                errors.iter().any(|error| error.contains("limits")),
                is_refused,
                "{key}"
            );
        }
    }
}
