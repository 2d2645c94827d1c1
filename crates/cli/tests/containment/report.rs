//! `--report FILE`, read back by a Markdown parser.

use pulldown_cmark::{Event, Options, Parser, Tag};

use crate::lab::as_ordinary;

/// The headings, after checking that nothing became a link, an image or HTML.
fn headings(report: &str) -> Vec<String> {
    let events = Vec::from_iter(Parser::new_ext(report, Options::all()));
    let heading = |pair: &[Event<'_>]| match pair {
        [Event::Start(Tag::Heading { .. }), Event::Text(text)] => Some(text.to_string()),
        [
            Event::Html(_)
            | Event::InlineHtml(_)
            | Event::Start(Tag::Link { .. } | Tag::Image { .. }),
            _,
        ] => panic!("{pair:?} in {report}"),
        _ => None,
    };
    events.windows(2).filter_map(heading).collect()
}

#[test]
pub fn a_report_has_the_outcome_the_evidence_and_both_ends_of_the_output() {
    as_ordinary(|lab| {
        let ran = lab.inside("--report r.md", "seq 100000; echo oops >&2; exit 3");
        assert!(ran.stdout.contains("\n50000\n"));
        let report = lab.read("r.md");
        let usage = &ran.receipt["usage"];
        for expected in [
            "exited with status 3.",
            &format!(
                "- Time: {} ms\n- CPU time: {} ms",
                usage["wall_ms"], usage["cpu_ms"]
            ),
            "**network**: enforced",
            ran.control("network", "evidence"),
            "## Standard output\n\n    1\n    2\n",
            &format!("\n\n{} bytes are left out", ran.stdout.len() - (16 << 10)),
            "    100000\n",
            "## Standard error\n\n    oops\n",
        ] {
            assert!(report.contains(expected), "no {expected:?} in {report}");
        }
        assert!(!report.contains("\n    50000\n"));

        lab.run("--report r.md -- echo unseen >/dev/null").ok();
        assert!(lab.read("r.md").contains("output\n\n    unseen\n"));
        lab.run("--report r.md --read absent -- true")
            .refused_with("absent");
        assert!(lab.read("r.md").contains("absent does not exist"));
    });
}

#[test]
pub fn output_and_file_names_stay_text() {
    as_ordinary(|lab| {
        let forgery = "`\n```\n~~~\r## Forged\n\n## Controls\n===\n<b>a</b> `` [a](b) ![a](b)\x1b[2J\u{2028}# `";
        assert_eq!(headings("## Forged\n"), ["Forged"]);
        // As a file that the sandbox does not show, it is in a denial too.
        lab.file(forgery, "");
        let line =
            r#"fumehood run --report r.md -c 'printf %s "$0"; printf %s "$0" >&2; false' "$1""#;
        lab.host_with(line, &[forgery]).failed_with("denied read");
        let report = lab.read("r.md");
        let own = [
            "fumehood run",
            "Outcome",
            "Controls",
            "Denials",
            "Standard output",
            "Standard error",
        ];
        assert_eq!(headings(&report), own);
        let raw_headings = report.lines().filter(|line| line.starts_with('#'));
        assert_eq!(raw_headings.count(), own.len());
        assert_eq!(report.matches("## Forged").count(), 4);
        assert!(!report.contains(['\r', '\x1b', '\u{2028}']));
    });
}
