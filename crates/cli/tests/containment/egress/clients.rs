//! Real clients, none of which is told of a proxy. Each fails when its host is not allowed.

use std::path::Path;
use std::process::Command;
use std::sync::Once;

use super::internet::{Internet, connected, connected_as_everyone};
use super::python;
use crate::lab::{Lab, as_ordinary, as_root};

const PIP_INSTALL: &str = "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip -q --disable-pip-version-check --retries 0 \
    install --no-compile --target . --index-url https://index.site.test/simple tiny && python3 -m tiny";

fn stock_the_mirror(internet: &Internet) {
    static STOCKED: Once = Once::new();
    STOCKED.call_once(|| {
        let mut bash = Command::new("bash");
        bash.args(["-c", include_str!("mirror.sh")])
            .env_clear()
            .env("PATH", "/usr/bin:/bin");
        assert!(
            bash.current_dir(&internet.folder)
                .status()
                .unwrap()
                .success()
        );
    });
}

#[track_caller]
fn needs(
    host: &str,
    (lab, internet): (&Lab, &Internet),
    options: &str,
    line: &str,
    expected: &str,
) {
    stock_the_mirror(internet);
    let options = format!("{options} --allow-host index.site.test");
    let with = internet.inside(lab, &format!("{options},{host}"), line);
    assert_eq!(with.ok(), expected);
    assert!(!with.stderr.contains("denied"), "{with:#?}");
    let name = host.split(':').next().unwrap();
    internet
        .inside(lab, &options, line)
        .failed_with(&format!("--allow-host {name}"));
}

fn ordinary(test: impl Fn((&Lab, &Internet)) + Sync) {
    connected(|internet| as_ordinary(|lab| test((lab, internet))));
}

#[test]
pub fn native_only_pip_installs() {
    ordinary(|place| needs("files.site.test", place, "", PIP_INSTALL, "from pip"));
}

#[test]
pub fn native_only_learn_finds_the_hosts_of_an_install_and_the_log_has_them() {
    ordinary(|(lab, internet)| {
        stock_the_mirror(internet);
        lab.file("policy.toml", "version = 1\n");
        let learn = format!(
            r#"{} fumehood policy learn --policy policy.toml -c "$1" >next && mv next policy.toml"#,
            internet.trust()
        );
        for denied in ["index.site.test", "files.site.test"] {
            assert_ne!(
                internet
                    .inside(lab, "--policy policy.toml --explain --log log", PIP_INSTALL)
                    .code,
                0
            );
            let is_logged =
                |line: &str| line.contains(r#""event":"denial""#) && line.contains(denied);
            assert!(
                lab.read("log").lines().any(is_logged),
                "{}",
                lab.read("log")
            );
            lab.host_with(&learn, &[PIP_INSTALL]).ok();
        }
        assert_eq!(
            internet
                .inside(lab, "--policy policy.toml", PIP_INSTALL)
                .ok(),
            "from pip"
        );
        assert!(
            lab.read("policy.toml").contains("read = []"),
            "{}",
            lab.read("policy.toml")
        );
    });
}

#[test]
pub fn native_only_npm_installs() {
    let line = "npm install --silent --no-audit --no-update-notifier --fetch-retries 0 --replace-registry-host never \
                --registry https://index.site.test/npm/ tiny && node -e 'require(\"tiny\")'";
    ordinary(|place| needs("files.site.test", place, "", line, "from npm"));
}

#[test]
pub fn native_only_cargo_fetches() {
    let toolchain = Path::new(env!("CARGO"))
        .ancestors()
        .nth(2)
        .unwrap()
        .display();
    let options =
        format!("--read {toolchain} --env PATH={toolchain}/bin:/usr/bin --env CARGO_NET_RETRY=0");
    let line = "export CARGO_REGISTRIES_OWN_INDEX=sparse+https://index.site.test/crates/
        cargo -q init --vcs none --name user && echo 'tiny = { version = \"1\", registry = \"own\" }' >>Cargo.toml &&
        cargo -q fetch && cat ~/.cargo/registry/src/*/tiny-1.0.0/src/lib.rs";
    // The toolchain may be in root's home.
    connected(|internet| {
        as_root(|lab| {
            needs(
                "files.site.test",
                (lab, internet),
                &options,
                line,
                "from cargo",
            )
        })
    });
}

#[test]
pub fn native_only_git_clones_over_https_and_ssh() {
    connected_as_everyone(|lab, internet| {
        let https = "git clone -q https://git.site.test/repository.git && cat repository/file";
        needs("git.site.test", (lab, internet), "", https, "from git");
        let key = internet.folder.join("id").display().to_string();
        let ssh = format!(
            "install -m 600 {key} id && GIT_SSH_COMMAND='ssh -i id -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=$HOME/known_hosts' \
             git clone -q git@git.site.test:repository.git && cat repository/file"
        );
        needs(
            "git.site.test:22",
            (lab, internet),
            &format!("--read {key}"),
            &ssh,
            "from git",
        );
    });
}

#[test]
pub fn native_only_node_and_python_fetch() {
    let node =
        "node -e 'fetch(\"https://a.site.test\").then(reply => reply.text()).then(console.log)'";
    let urllib = python(
        r#"import urllib.request as u; print(u.urlopen("https://a.site.test").read().decode())"#,
    );
    ordinary(|place| {
        for line in [node, &urllib] {
            needs("a.site.test", place, "", line, "page");
        }
    });
}

#[test]
pub fn native_only_static_go_and_musl_programs_connect() {
    ordinary(|place @ (lab, _)| {
        lab.file("fetch.go", include_str!("fetch.go"));
        lab.file("greet.c", include_str!("greet.c"));
        lab.host(
            "CGO_ENABLED=0 GOPROXY=off go build fetch.go && musl-gcc -static greet.c -o greet",
        )
        .ok();
        needs(
            "a.site.test",
            place,
            "--read .",
            "./fetch https://a.site.test",
            "page",
        );
        needs(
            "a.site.test:7000",
            place,
            "--read .",
            "./greet a.site.test 7000",
            "greeting",
        );
    });
}
