//! Launchers that are spread over the files of a program.

use crate::project::{CREDENTIALS, Json, NETWORK, Project};

const IMAGE: &str = "FROM node:99\nRUN npm install -g @openai/codex@1\nUSER node\n";
const COMMAND_LINE: &str = r#"fn line(job: &Job) -> Vec<String> {
    let mut words = vec!["run".into(), "--rm".into(), "-it".into()];
    words.push("--name".into());
    words.push(job.name.clone());
    words
}
"#;

fn program(files: &[(&str, &str)]) -> Json {
    let base = [
        ("Dockerfile", IMAGE),
        ("tool/src/podman/args.rs", COMMAND_LINE),
    ];
    Project::new(&[&base, files].concat()).json()
}

#[test]
fn mounts_are_gathered_from_records_lists_and_default_settings() {
    let record = "fn mounts() {\n    add(Mount { host: home.join(\".aws\"), container: inner.join(\".aws\") });\n}\n";
    let list = "var StockMounts = []string{\n\t\"~/.kube:/home/node/.kube:ro\",\n}\n";
    let settings = "[[mount]]\nhost = \"~/.gnupg\"\ncontainer = \"/home/node/.gnupg\"\n";
    for (path, text) in [
        ("tool/src/state/mounts.rs", record),
        ("tool/settings/config.go", list),
        ("assets/defaults.toml", settings),
    ] {
        let json = program(&[(path, text)]);
        assert_eq!(json.of("host-credentials"), [format!("high {path}:2")]);
        assert_eq!(json.verdict(CREDENTIALS), "yes");
    }
}

#[test]
fn refusals_and_tests_of_a_program_grant_nothing() {
    let refused = "var deniedMounts = []string{\n\t\"~/.ssh\",\n}\n";
    let tested = "var mounts = []string{\"~/.ssh:/root/.ssh\"}\n";
    let json = program(&[("tool/config.go", refused), ("tool/mounts_test.go", tested)]);
    assert!(json.of("host-credentials").is_empty());
    assert!(!json.verdicts().contains(&"no"));
}

#[test]
fn a_value_may_be_added_by_the_next_call() {
    let text = "fn start() {\n    a.push(\"run\");\n    a.push(\"-v\".into());\n    \
                a.push(\"/etc:/host\".into());\n    Command::new(\"docker\");\n}\n";
    let json = Project::new(&[("Dockerfile", IMAGE), ("main.rs", text)]).json();
    assert_eq!(json.of("broad-mount"), ["high main.rs:3"]);
}

#[test]
fn other_files_show_secrets_and_the_project_being_passed_in() {
    let text = "const PASSED_ENV: &[&str] = &[\n    \"GITLAB_TOKEN\",\n    \"TERM\",\n];\n\
                fn plan() -> Mount {\n    Mount { host: job.workdir, container: inside }\n}\n";
    let grants = |more: &str| {
        program(&[("tool/src/plan.rs", &format!("{text}{more}"))]).of("unfollowed-grant")
    };
    assert_eq!(
        grants(""),
        ["medium tool/src/plan.rs:2", "medium tool/src/plan.rs:6"]
    );
    assert_eq!(
        grants("const KEPT: &str = \".git/hooks\";\n"),
        ["medium tool/src/plan.rs:2"]
    );
}

#[test]
fn a_network_that_a_program_picks_is_open_unless_it_creates_an_internal_one() {
    let line = COMMAND_LINE.replace("--name", "--network");
    let open = |other: &str| {
        program(&[
            ("tool/src/podman/args.rs", &line),
            ("tool/src/podman/net.rs", other),
        ])
        .of("no-firewall")
    };
    assert_eq!(open(""), ["medium tool/src/podman/args.rs:2"]);
    assert!(open("fn make() { podman([\"network\", \"--internal\"]); }\n").is_empty());
}

fn python(lines: &str) -> Json {
    let text =
        format!("{lines}\nsubprocess.run([\"docker\", \"run\", \"-v\", \"d:/d\", *extra])\n");
    Project::new(&[("Dockerfile", IMAGE), ("cli.py", &text)]).json()
}

#[test]
fn a_secret_that_a_format_string_looks_up_is_forwarded_and_not_written_down() {
    for value in [
        "os.environ['FORGE_TOKEN']",
        "os.getenv('FORGE_TOKEN')",
        "file.read_text().strip()",
    ] {
        let json = python(&format!("extra = [\"-e\", f\"FORGE_TOKEN={{{value}}}\"]"));
        assert!(json.of("hardcoded-secret").is_empty(), "{value}");
        let messages: Vec<_> = json
            .findings("forwarded-secret")
            .map(|it| it["message"].to_string())
            .collect();
        assert!(
            matches!(messages.as_slice(), [only] if only.contains("`FORGE_TOKEN`")),
            "{messages:?}"
        );
    }
}

#[test]
fn a_helper_may_be_told_that_a_mount_is_read_only() {
    let json = python(
        "def share(source, target, read_only):\n    extra.extend([\"-v\", f\"{source}:{target}{mode}\"])\n\
         share(Path.home() / \".npm\", \"/one\", True)\nshare(Path.home() / \".yarn\", \"/two\", False)",
    );
    assert_eq!(json.of("host-path"), ["high cli.py:4", "info cli.py:3"]);
}

#[test]
fn a_program_is_read_beside_an_unrelated_compose_file() {
    let text = "await docker.createContainer({ Tty: true, Binds: [`${homedir()}/.aws:/a:ro`] });\n";
    let json = Project::new(&[
        ("Dockerfile", IMAGE),
        ("compose.yaml", "services:\n  cache:\n    image: redis:9\n"),
        ("apps/tool/src/lib/start.ts", text),
    ])
    .json();
    assert_eq!(
        json.of("host-credentials"),
        ["high apps/tool/src/lib/start.ts:1"]
    );
}

#[test]
fn a_program_reaches_any_host_if_none_of_its_files_could_limit_that() {
    let reaches = |other: &str| {
        program(&[("tool/src/other.rs", other)])
            .verdict(NETWORK)
            .to_owned()
    };
    assert_eq!(reaches("fn retry() { log(\"a network error\"); }"), "yes");
    assert_eq!(reaches("const MORE: &str = \"--network=none\";"), "unknown");
    assert_eq!(reaches("fn close() { run(\"iptables\"); }"), "unknown");
    let by_script = program(&[("assets/start.sh", "iptables -P OUTPUT DROP")]);
    assert_eq!(by_script.verdict(NETWORK), "unknown");
}
