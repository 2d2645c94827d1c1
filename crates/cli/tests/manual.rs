//! Completions and the manual page.

#![cfg(test)]

use std::process::Command;

fn bash(line: &str) -> String {
    let mut shell = Command::new("bash");
    let output = shell
        .args(["-c", line, env!("CARGO_BIN_EXE_fumehood")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn bash_completes_commands_and_their_options() {
    let complete = |words: &str| {
        bash(&format!(
            r#"eval "$($0 completions bash)"; COMP_WORDS=(fumehood {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _fumehood fumehood "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; printf %s "${{COMPREPLY[*]}}""#
        ))
    };
    assert_eq!(complete("au"), "audit");
    assert_eq!(complete("run --works"), "--workspace");
}

#[test]
fn the_manual_page_has_every_command() {
    let page = bash("$0 man");
    for title in ["RUN", "AUDIT", "POLICY LEARN", "SERVE", "WORKER", "MCP"] {
        assert!(
            page.contains(&format!(".SH \"FUMEHOOD {title}\"")),
            "{title}"
        );
    }
    assert!(page.contains(".TH fumehood 1") && page.contains(r"\-\-allow\-host"));
}
