//! The commands that the skills show work as they are printed.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::lab::as_ordinary;

fn commands_in(skill: &str) -> Vec<String> {
    let events = Vec::from_iter(Parser::new(skill));
    let blocks = events.windows(2).filter_map(|pair| match pair {
        [
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))),
            Event::Text(text),
        ] => Some(text.to_string()),
        _ => None,
    });
    let commands = Vec::from_iter(blocks);
    assert_eq!(commands[0], "fumehood doctor\n");
    commands
}

#[test]
fn running_code_ends_with_a_receipt() {
    as_ordinary(|lab| {
        lab.host("mkdir project").ok();
        lab.file("project/untrusted.py", "print(eval('6 * 7'))");
        lab.file(
            "project/Makefile",
            "test:\n\t@echo ran >>log; touch .envrc; rm -f .envrc",
        );
        let commands = commands_in(include_str!(
            "../../../../skills/run-untrusted-code/SKILL.md"
        ));
        let printed = Vec::from_iter(commands.iter().map(|command| {
            lab.host(&format!("set -e; cd project; {command}"))
                .ok()
                .to_owned()
        }));
        assert_eq!(printed[1], "42");
        assert_eq!(lab.read("project/log"), "ran\nran\n");
        let receipt: serde_json::Value = serde_json::from_str(printed.last().unwrap()).unwrap();
        assert_eq!(receipt["denials"][0]["target"], ".envrc");
    });
}

#[test]
fn auditing_finds_a_leak() {
    as_ordinary(|lab| {
        lab.file(
            ".devcontainer/devcontainer.json",
            r#"{"image": "debian", "privileged": true}"#,
        );
        let commands = commands_in(include_str!(
            "../../../../skills/audit-dev-container/SKILL.md"
        ));
        let ran = Vec::from_iter(commands.iter().map(|command| lab.host(command)));
        assert_eq!(Vec::from_iter(ran.iter().map(|ran| ran.code)), [0, 1, 1]);
        let report: serde_json::Value = serde_json::from_str(&ran[1].stdout).unwrap();
        assert!(report["findings"][0]["fix"].is_string() && report["not_analysed"].is_array());
    });
}
