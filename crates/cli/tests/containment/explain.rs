//! What is said about a denial: the summary, the receipt, the log and the proposed policy.

use serde_json::Value;

use crate::lab::{Ran, as_everyone, as_ordinary};
use crate::landlock::either;

fn denials(ran: &Ran) -> Vec<String> {
    let listed = ran.receipt["denials"].as_array().unwrap().iter();
    listed
        .map(|denial| {
            format!(
                "{} {}",
                denial["operation"].as_str().unwrap(),
                denial["target"].as_str().unwrap()
            )
        })
        .collect()
}

fn entries(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
pub fn a_denied_write_is_counted_and_its_fix_allows_just_that() {
    as_everyone(|lab| {
        lab.host("git init -q").ok();
        let line = "for n in 1 2 3; do cp /dev/null .git/hooks/pre-commit 2>/dev/null || failed=1; done; exit $failed";
        let ran = lab.inside("--workspace .", line);
        let fix = "--protect '!./.git/hooks/pre-commit'";
        let expected = format!(
            "fumehood: denied write to .git/hooks/pre-commit (3 times)\n  rule: protect \".git/hooks\", from the agent policy\n  \
             why:  git would run it, or what it names, outside the sandbox\n  fix:  {fix}\n"
        );
        assert_eq!(
            (&ran.stderr, &ran.receipt["denials"][0]["fix"]),
            (&expected, &fix.into())
        );
        let ran = lab.inside(
            &format!("--workspace . {fix}"),
            "touch .git/hooks/pre-commit && ! mkdir .git/hooks/other",
        );
        assert_eq!(denials(&ran), ["write .git/hooks/other"]);
        assert_eq!(
            lab.inside(
                "--workspace .",
                "mkdir -p .git/hooks; rm -f .envrc; echo >a"
            )
            .stderr,
            ""
        );
    });
}

#[test]
pub fn explain_adds_reads_and_calls_but_not_an_interpreters_probing() {
    as_everyone(|lab| {
        for name in ["project/.env", "data/table.csv", ".ssh/id_rsa"] {
            lab.file(name, "x");
        }
        lab.host("cp $(which probe) project").ok();
        let line = "cat .env ../data/table.csv ../.ssh/id_rsa ../nowhere; ./probe keyring";
        let options = "--workspace project";
        assert_eq!(denials(&lab.inside(options, line)), ["read .env"]);
        let ran = lab.inside(&format!("{options} --explain"), line);
        let home = lab.home.to_str().unwrap();
        assert_eq!(
            Vec::from_iter(
                denials(&ran)
                    .iter()
                    .map(|denial| denial.replace(home, ".."))
            ),
            [
                "read .env",
                "read ../data/table.csv",
                "read ../.ssh/id_rsa",
                "call add_key"
            ]
        );
        let fixes = [0, 1, 2].map(|place| ran.receipt["denials"][place]["fix"].as_str().unwrap());
        assert_eq!(
            fixes.map(|fix| fix.contains("credential")),
            [true, false, true]
        );
        lab.inside(
            &format!("--workspace project {}", fixes[1]),
            "cat ../data/table.csv",
        )
        .ok();

        // Without namespaces, a login shell complains that it cannot open /etc/profile.
        let quiet = &format!(
            "python3 -c 'import asyncio, ssl, getpass; getpass.getuser()'; perl -e 1; bash {} ls; git --version",
            either("-lc", "-c")
        );
        assert_eq!(
            lab.inside("--workspace project --explain", quiet).stderr,
            ""
        );
    });
}

#[test]
pub fn the_log_takes_concurrent_runs_and_floods_and_is_out_of_reach() {
    as_everyone(|lab| {
        lab.file(
            "flood.pl",
            "open F, '>', qq(.claude/$_) for 1..1500; mkdir qq(.claude/\\e[2J\\n\\xc2\\x9b)",
        );
        lab.host("mkdir .claude; for n in 1 2 3; do fumehood run --workspace . --log audit.jsonl -- perl flood.pl 2>/dev/null & done; wait").ok();
        let logged = entries(&lab.read("audit.jsonl"));
        let count = |event: &str| {
            logged
                .iter()
                .filter(|entry| entry["event"] == event)
                .count()
        };
        assert_eq!([count("start"), count("end")], [3, 3]);
        assert!(
            (3000..=3003).contains(&count("denial")),
            "{}",
            count("denial")
        );

        let line = r#"mkdir "$(printf '.claude/\033[2J\n\302\233')"; ! cat own.log && ! rm own.log && ! (echo forged >>own.log)"#;
        let ran = lab.inside(
            "--write . --protect .claude --log own.log",
            &format!("{{ {line}; }} 2>/dev/null"),
        );
        ran.ok();
        let text = lab.read("own.log");
        assert!(
            ![&text, &ran.stderr]
                .iter()
                .any(|text| text.contains(['\x1b', '\u{9b}']))
        );
        assert_eq!(
            entries(&text)[1]["denial"]["target"],
            ".claude/\x1b[2J\n\u{9b}"
        );
        lab.inside(
            "--write .",
            "cat own.log && rm own.log && ln -s victim own.log",
        )
        .ok();
        lab.run("--log own.log -- true")
            .refused_with("symbolic link");
    });
}

#[test]
pub fn learn_proposes_a_policy_that_works_and_leaves_credentials_off() {
    as_ordinary(|lab| {
        for name in ["project/.env", "data/table.csv", ".ssh/id_rsa"] {
            lab.file(name, name);
        }
        let line =
            "echo 'write = [\"/\"]'; cat ../data/table.csv .env ../.ssh/id_rsa; touch .envrc";
        let learnt = lab.host_with(
            r#"fumehood policy learn --workspace project -c "$1" >learnt.toml"#,
            &[line],
        );
        assert!(learnt.code == 0 && !lab.home.join("project/.envrc").exists());
        let proposal = lab.read("learnt.toml");
        assert!(
            proposal.contains("looks like a credential") && proposal.contains("# \"!./.envrc\","),
            "{proposal}"
        );
        assert_eq!(
            lab.inside("--policy learnt.toml", line).stdout,
            "write = [\"/\"]\ndata/table.csv"
        );
        lab.host("fumehood policy learn --read data -c \"touch $PWD/data/new\" >writing.toml")
            .ok();
        let proposal = lab.read("writing.toml");
        assert!(
            proposal.contains("Denied write") && proposal.contains("Left off"),
            "{proposal}"
        );
    });
}

#[test]
pub fn imported_srt_settings_hold_when_run() {
    as_ordinary(|lab| {
        for name in [
            "project/private/a",
            "project/private/open/b",
            "project/fixed",
        ] {
            lab.file(name, name);
        }
        let files = r#""allowWrite": ["."], "denyWrite": ["fixed"], "denyRead": ["private"], "allowRead": ["private/open"]"#;
        lab.file(
            "srt.json",
            &format!(r#"{{"filesystem": {{{files}}}, "allowPty": true}}"#),
        );
        let imported = lab.host("cd project && fumehood policy import ../srt.json >../policy.toml");
        assert!(
            imported.code == 0 && imported.stderr.contains("not carried over: allowPty"),
            "{imported:#?}"
        );
        let works = |line: &str| {
            lab.inside(
                "--policy policy.toml",
                &format!("cd {}/project && {line}", lab.home.display()),
            )
            .code
                == 0
        };
        assert_eq!(
            [">new", ">fixed", "cat private/open/b", "cat private/a"].map(works),
            [true, false, true, false]
        );
    });
}
