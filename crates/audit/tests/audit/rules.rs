//! Every rule against its fixture in `tests/rules`.
//!
//! A fixture's first line is the expected severity and any option. `=== PATH` starts a file. The
//! first character of each other line says which project has it:
//!
//! | | failing | passing | the finding is here |
//! |---|---|---|---|
//! | space | yes | yes | |
//! | `*` | yes | yes | yes |
//! | `-` | yes | | |
//! | `!` | yes | | yes |
//! | `+` | | yes | |

use std::fs;
use std::path::Path;

use fumehood_audit::{Options, explain, rules_manual};

use crate::osv_mock::Osv;
use crate::project::Project;

fn rule_ids() -> Vec<&'static str> {
    explain("").unwrap_err()
}

fn crate_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files made of the lines marked with one of `marks`, and the marked place.
pub fn files(fixture: &str, marks: &str) -> (Vec<(String, String)>, String) {
    let (mut files, mut place) = (Vec::new(), String::new());
    for section in fixture.split("\n=== ").skip(1) {
        let (path, body) = section.split_once('\n').unwrap();
        let lines: Vec<_> = body
            .lines()
            .map(|line| line.split_at(1))
            .filter(|(mark, _)| marks.contains(mark))
            .collect();
        if let Some(index) = lines.iter().position(|(mark, _)| "*!".contains(mark)) {
            place = format!("{path}:{}", index + 1);
        }
        files.push((
            path.to_owned(),
            lines.iter().map(|(_, line)| format!("{line}\n")).collect(),
        ));
    }
    (files, place)
}

pub fn fixtures() -> Vec<(&'static str, String)> {
    let read = |id| {
        fs::read_to_string(crate_folder().join(format!("tests/rules/{id}.txt")))
            .unwrap_or_else(|_| panic!("{id} has no fixture"))
    };
    rule_ids().into_iter().map(|id| (id, read(id))).collect()
}

fn project(files: &[(String, String)], save: impl Fn(&str) -> String) -> Project {
    let project = Project::new(&[]);
    files
        .iter()
        .for_each(|(path, text)| project.write(path, save(text)));
    project
}

#[test]
fn each_rule_fails_and_passes_its_fixture_however_it_is_saved() {
    let osv = Osv::start();
    let mut wrong = Vec::new();
    for (id, fixture) in fixtures() {
        let header = fixture.lines().next().unwrap();
        let options = Options {
            pedantic: header.ends_with("--pedantic"),
            osv_url: header.ends_with("--online").then(|| osv.url.clone()),
            ..Options::default()
        };
        let (failing, place) = files(&fixture, " *-!");
        let expected = format!("{} {place}", header.split(' ').next().unwrap());
        for (files, expected) in [
            (failing, vec![expected]),
            (files(&fixture, " *+").0, Vec::new()),
        ] {
            let audit = |project: Project| match header.ends_with("--container") {
                true => {
                    project.json_of_container(&project.read("inspect.json").replace('\u{FEFF}', ""))
                }
                false => project.json_with(&options),
            };
            let clean = audit(project(&files, |text| {
                text.replace(
                    '\n',
                    if header.ends_with("--crlf") {
                        "\r\n"
                    } else {
                        "\n"
                    },
                )
            }));
            if clean.of(id) != expected || !clean.errors().is_empty() {
                wrong.push(format!(
                    "{id}: expected {expected:?}, found {:?} and errors {:?}",
                    clean.of(id),
                    clean.errors()
                ));
            }
            let from_windows = audit(project(&files, |text| {
                format!("\u{FEFF}{}", text.trim_end().replace('\n', "\r\n"))
            }));
            // A shell cannot run such a firewall script, and the report says so.
            if from_windows.of("firewall-cannot-run").is_empty() {
                assert_eq!(
                    from_windows.0, clean.0,
                    "{id} with a byte-order mark and CRLF"
                );
            } else {
                assert!(
                    files
                        .iter()
                        .any(|(path, text)| path.ends_with(".sh") && text.contains("iptables")),
                    "{id}"
                );
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_rule_has_its_own_file_and_page() {
    for id in rule_ids() {
        assert!(
            crate_folder()
                .join(format!("src/rules/{}.rs", id.replace('-', "_")))
                .is_file(),
            "{id}"
        );
        assert!(explain(id).unwrap().contains("Fix: "), "{id}");
    }
    assert_eq!(
        fs::read_dir(crate_folder().join("src/rules"))
            .unwrap()
            .filter(|file| fs::read_to_string(file.as_ref().unwrap().path())
                .unwrap()
                .contains("pub const RULE"))
            .count(),
        rule_ids().len(),
        "a rule is not registered"
    );
}

#[test]
fn the_manual_is_current() {
    let path = crate_folder().join("../../docs/audit-rules.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, rules_manual()).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == rules_manual(),
        "run this test with UPDATE_DOCS=1"
    );
}

#[test]
fn production_is_stricter_and_blanket_advice_needs_pedantic() {
    let project = Project::new(&[("compose.yaml", "services:\n  app:\n    image: debian\n")]);
    let plain = project.json();
    assert_eq!(plain.of("unpinned-image"), ["low compose.yaml:3"]);
    assert_eq!(plain.list("findings").len(), 1);
    let production = project.json_with(&Options {
        production: true,
        ..Options::default()
    });
    assert_eq!(production.of("unpinned-image"), ["medium compose.yaml:3"]);
    assert_eq!(
        production.of("no-resource-limits"),
        ["medium compose.yaml:2"]
    );
    assert!(production.of("missing-hardening").is_empty());
}
