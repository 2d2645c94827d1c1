//! `fumehood scan` and `run --scan`.

use crate::lab::as_ordinary;

#[test]
fn a_scan_reports_as_text_or_json_and_runs_nothing() {
    as_ordinary(|lab| {
        lab.file("risky.py", "import os as o\no.system('touch ran')");
        lab.file("plain.js", "console.log('eval(1)')");
        let text = lab.host("fumehood scan risky.py plain.js");
        assert!(
            text.code == 1
                && text
                    .stdout
                    .starts_with("risky.py:2:1: process: `os.system` starts"),
            "{text:#?}"
        );
        let json: serde_json::Value =
            serde_json::from_str(&lab.host("fumehood scan --json risky.py").stdout).unwrap();
        assert_eq!(json["findings"][0]["line"], 2);
        assert!(
            lab.host("fumehood scan plain.js")
                .ok()
                .contains("proves nothing")
        );
        assert_eq!(lab.host("fumehood scan missing.py").code, 2);
        assert!(!lab.home.join("ran").exists());
    });
}

#[test]
fn findings_go_into_the_receipt_and_the_report_and_the_code_still_runs() {
    as_ordinary(|lab| {
        lab.file("risky.py", "print(eval('1'))");
        for subject in [
            "risky.py",
            "--read . -- python3 -u risky.py",
            "-- python3 -c \"$(cat risky.py)\"",
            "-c 'eval echo 1'",
        ] {
            let ran = lab.run(&format!("--scan --report report.md {subject}"));
            assert_eq!(
                (ran.ok(), &ran.receipt["scan"]["findings"][0]["rule"]),
                ("1", &"dynamic-code".into())
            );
            assert!(
                ran.stderr.contains("proves nothing")
                    && lab.read("report.md").contains("`eval` runs code")
            );
        }
        assert!(lab.run("risky.py").receipt["scan"].is_null());
    });
}

#[test]
fn a_policy_can_refuse_what_does_not_scan_whole_and_clean() {
    as_ordinary(|lab| {
        lab.file("p.toml", "version = 1\nscan = 'refuse'");
        lab.file("plain.py", "print(1)");
        lab.file("risky.py", "print(eval('1'))");
        lab.file("other.pl", "print 1");
        assert_eq!(lab.run("--policy p.toml plain.py").ok(), "1");
        for (script, why) in [("risky.py", "dynamic-code"), ("other.pl", "not scanned")] {
            lab.run(&format!("--policy p.toml --scan {script}"))
                .refused_with(why);
            assert_eq!(lab.run(&format!("--scan {script}")).ok(), "1");
        }
    });
}

#[test]
fn what_is_scanned_is_what_would_run() {
    as_ordinary(|lab| {
        lab.file("p.toml", "version = 1\nscan = 'refuse'");
        lab.file("plain.py", "print(1)");
        lab.file("risky.py", "print(eval('1'))");
        lab.file("disguised.py", "#!/usr/bin/env node\nexec('print(1)')");
        let run =
            |options: &str, words: &str| lab.run(&format!("--read . {options} -- python3 {words}"));
        for (words, why) in [
            ("risky.py -c pass", "dynamic-code"),
            ("disguised.py", "dynamic-code"),
            ("-m risky plain.py", "not scanned"),
            ("-m risky -c pass", "not scanned"),
        ] {
            run("--policy p.toml", words).refused_with(why);
            assert_eq!(run("", words).ok(), "1");
        }
        assert_eq!(run("--policy p.toml", "-u plain.py -c 'eval(1)'").ok(), "1");
    });
}

#[test]
fn an_options_value_and_a_uv_script_do_not_keep_code_from_the_scan() {
    as_ordinary(|lab| {
        lab.file("p.toml", "version = 1\nscan = 'refuse'");
        lab.file("plain.py", "print(1)");
        lab.file(
            "risky.py",
            "#!/usr/bin/env -S uv run --script\nprint(eval('1'))",
        );
        let run = |words: &str| lab.run(&format!("--policy p.toml --read . -- {words}"));
        assert_eq!(run("bash -euo pipefail -c 'echo 1'").ok(), "1");
        assert_eq!(run("python3 -X utf8 -W ignore plain.py").ok(), "1");
        run("python3 -X -W risky.py plain.py").refused_with("dynamic-code");
        assert!(
            lab.host("fumehood scan risky.py")
                .stdout
                .contains("dynamic-code")
        );
    });
}
