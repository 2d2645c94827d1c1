use fumehood_audit::Options;

use crate::osv_mock::Osv;
use crate::project::Project;

const DOCKERFILE: (&str, &str) = ("Dockerfile", "FROM debian:13\n");

fn online(url: &str) -> Options {
    Options {
        osv_url: Some(url.to_owned()),
        ..Options::default()
    }
}

#[test]
fn every_kind_of_lockfile_is_read_and_own_packages_stay_private() {
    let osv = Osv::start();
    let lockfiles = [
        (
            "package-lock.json",
            "{ \"packages\": { \"\": { \"version\": \"3.0.0\" },\n\"node_modules/a/node_modules/flawed\": { \"version\": \"1.0.0\" } } }",
        ),
        (
            "npm-shrinkwrap.json",
            "{ \"dependencies\": { \"own\": { \"version\": \"file:own\", \"dependencies\": {\n\"flawed\": { \"version\": \"1.0.0\" } } } } }",
        ),
        (
            "pnpm-lock.yaml",
            "packages:\n  flawed@1.0.0(peer@2.0.0): {}\n",
        ),
        (
            "yarn.lock",
            "# yarn lockfile v1\n\"flawed@^1.0.0\", flawed@1:\n  version \"1.0.0\"\n",
        ),
        (
            "bun.lock",
            "{ \"packages\": {\n\"flawed\": [\"flawed@1.0.0\", \"\"], } }",
        ),
        (
            "Cargo.lock",
            "[[package]]\nname = \"flawed\"\nversion = \"1.0.0\"\nsource = \"registry+x\"\n[[package]]\nname = \"own\"\nversion = \"0.1.0\"\n",
        ),
        (
            "poetry.lock",
            "[[package]]\nname = \"flawed\"\nversion = \"1.0.0\"\n",
        ),
        (
            "uv.lock",
            "[[package]]\nname = \"flawed\"\nversion = \"1.0.0\"\nsource = { registry = \"x\" }\n[[package]]\nname = \"own\"\nversion = \"1\"\nsource = { editable = \".\" }\n",
        ),
        (
            "Pipfile.lock",
            "{ \"default\": {\n\"flawed\": { \"version\": \"==1.0.0\" } } }",
        ),
        (
            "requirements-dev.txt",
            "# pinned\nflawed[extra]==1.0.0 \\\n  --hash=sha256:00\n",
        ),
        (
            "requirements.txt",
            "-r requirements-absent.txt\nflawed===1.0.0\n",
        ),
        (
            "poetry.lock",
            "[[package]]\nname = \"flawed\"\nversion = \"1.0.0\"\nsource = { type = \"legacy\" }\n",
        ),
        (
            "yarn.lock",
            "\n\"own@npm:flawed@^1\":\n  version \"1.0.0\"\n",
        ),
        (
            "yarn.lock",
            "\n\"flawed@npm:^1, flawed@npm:1\":\n  version: 1.0.0\n",
        ),
        (
            "package-lock.json",
            "{ \"dependencies\": {\n\"own\": { \"version\": \"npm:flawed@1.0.0\" } } }",
        ),
    ];
    for lockfile in lockfiles {
        let report = Project::new(&[DOCKERFILE, lockfile]).json_with(&online(&osv.url));
        assert_eq!(
            report.of("vulnerable-dependency"),
            [format!("high {}:2", lockfile.0)]
        );
        assert_eq!(osv.asked(), ["flawed 1.0.0"], "{}", lockfile.0);
    }
}

#[test]
fn a_finding_has_the_advisories_of_every_page_and_the_fixed_version() {
    let many: String = (0..1500)
        .map(|number| format!("a{number}==1.0\n"))
        .collect();
    let osv = Osv::start();
    let report = Project::new(&[
        DOCKERFILE,
        ("requirements.txt", &(many + "flawed==1.0.0\n")),
    ])
    .json_with(&online(&osv.url));
    let finding = report.findings("vulnerable-dependency").next().unwrap();
    assert_eq!(
        finding["message"],
        "`flawed` 1.0.0 is affected by TEST-2: Runs its input"
    );
    assert_eq!(finding["locations"][0]["label"], "also TEST-1");
    assert_eq!(finding["fix"], "Update `flawed`; TEST-2 is fixed in 1.0.1.");
    assert_eq!(osv.asked().len(), 1501);
}

#[test]
fn dependencies_pass_only_when_the_server_has_answered() {
    let osv = Osv::start();
    let project = Project::new(&[DOCKERFILE, ("requirements.txt", "sound==2.0\n")]);
    assert_eq!(project.json_with(&online(&osv.url)).status(8), "passed");

    let including = Project::new(&[DOCKERFILE, ("requirements.txt", "-r base.txt\n")]);
    assert!(including.json_with(&online(&osv.url)).has_gap("other file"));

    let offline = project.json();
    assert!(offline.has_gap("were not checked"));
    assert_eq!(offline.status(8), "not_checked");

    let refused = project.json_with(&online(&format!("{}/elsewhere", osv.url)));
    assert!(refused.errors()[0].contains("404"));
    assert_eq!(refused.status(8), "not_checked");
}

#[test]
fn a_busy_server_is_asked_again_and_one_failure_loses_no_other_result() {
    let osv = Osv::start();
    let requirements = "TEST-V3==1\nTEST-V4==1\nTEST-DOWN==1\nTEST-GONE==1\n";
    let report = Project::new(&[DOCKERFILE, ("requirements.txt", requirements)])
        .json_with(&online(&osv.url));
    assert_eq!(
        report.of("vulnerable-dependency"),
        [
            "critical requirements.txt:1",
            "high requirements.txt:2",
            "medium requirements.txt:3"
        ]
    );
    assert!(report.errors()[0].contains("503"));
}

#[test]
fn a_name_from_a_private_registry_is_not_sent() {
    let osv = Osv::start();
    let locked =
        |source: &str| format!("[[package]]\nname = \"own\"\nversion = \"1\"\nsource = {source}\n");
    for (path, text) in [
        ("Cargo.lock", locked("\"sparse+https://crates.io.corp.example/\"")),
        ("uv.lock", locked("{ registry = \"https://corp.example\" }")),
        ("poetry.lock", locked("{ type = \"legacy\", url = \"https://corp.example\" }")),
        ("package-lock.json", r#"{ "packages": { "node_modules/own": { "version": "1", "resolved": "https://corp.example/o" } } }"#.to_owned()),
        ("yarn.lock", "own@1:\n  version \"1\"\n  resolved \"https://corp.example/o\"\n".to_owned()),
        ("pnpm-lock.yaml", "packages:\n  own@1: { resolution: { tarball: 'https://corp.example/o' } }\n".to_owned()),
        ("requirements.txt", "own==1\n--extra-index-url https://corp.example\n".to_owned()),
    ] {
        let report = Project::new(&[DOCKERFILE, (path, &text)]).json_with(&online(&osv.url));
        assert!(osv.asked().is_empty() && report.has_gap("were not sent"), "{path}");
    }
}
