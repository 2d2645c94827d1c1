//! `docker run` in scripts, Makefiles and justfiles.

use crate::project::{HOST, Json, NETWORK, Project, ROOT};

const IMAGE: (&str, &str) = (
    "image/Dockerfile",
    "FROM node:99\nRUN npm install -g @openai/codex@1\nUSER node\n",
);

fn launched(path: &str, text: &str) -> Json {
    Project::new(&[IMAGE, (path, text)]).json()
}

#[test]
fn options_are_located_where_they_are_written_however_they_are_collected() {
    for (path, text) in [
        ("run.sh", "docker run -it \\\n -v ~/.ssh:/keys:ro \\\n box"),
        (
            "bin/box",
            "#!/bin/bash\n[ -d ~/.ssh ] && a+=(-v \"$HOME/.ssh:/keys:ro\")\nexec podman run -it ${a[@]+\"${a[@]}\"} box \"$@\"",
        ),
        (
            "run.sh",
            "o=\"-it\"\nif [ -d /x ]; then o=\"$o -v $HOME/.ssh:/keys:ro\"\nelse o=\"$o -v /x:/x\"; fi\ndocker run $o box",
        ),
        (
            "run.sh",
            "engine=$(detect)\n$engine run --rm -it --mount type=bind,src=$HOME/.ssh,dst=/keys,ro box",
        ),
        (
            "run.sh",
            "case $1 in build) exit;; start)\n docker run -dit --volume=${HOME}/.ssh:/keys:ro box;; *) exit 2;; esac",
        ),
        (
            "rc.zsh",
            "box() {\n docker run -it -v ~/.ssh:/keys:ro box; }",
        ),
        (
            "rc.sh",
            "true\nalias box='docker run -it -v ~/.ssh:/keys:ro box'",
        ),
        (
            "install.sh",
            "cat > ~/bin/box <<'EOF'\ndocker run -it -v ~/.ssh:/keys:ro box\nEOF",
        ),
        (
            "Makefile",
            "ENGINE ?= docker\nOPTIONS := -v $(HOME)/.ssh:/keys:ro\nOPTIONS += -it\nrun: build\n\t@$(ENGINE) run $(OPTIONS) \\\n\t box",
        ),
        (
            "Makefile",
            "define run\ndocker run -it -v $$HOME/.ssh:/keys:ro $(1)\nendef\nshell:\n\t$(call run,box)",
        ),
        (
            "justfile",
            "keys := home_directory() / \".ssh\"\noptions := \"-v \" + keys + \":/keys:ro\"\n\nrun image=\"box\" *rest:\n    @docker run -it {{options}} {{ image }} {{rest}}",
        ),
        (
            "README.md",
            "```sh\n$ docker run -it -v ~/.ssh:/keys:ro -v <project>:/work box\n```",
        ),
    ] {
        let report = launched(path, text);

        assert_eq!(
            report.of("host-credentials"),
            [format!("high {path}:2")],
            "{text}"
        );
        assert_eq!(report.verdicts()[..2], ["no", "yes"], "{text}");
    }
}

#[test]
fn an_image_is_traced_to_the_dockerfiles_that_build_it() {
    let report = Project::new(&[
        ("build.sh", "cd \"$(dirname \"$0\")\"\ndocker build -t base -f a/Base .\ndocker build -t top:1 --build-arg WHO=dev b"),
        ("a/Base", "FROM debian:13\nRUN echo 'dev ALL=NOPASSWD:ALL' >> /etc/sudoers\n"),
        ("b/Dockerfile", "FROM base:latest\nARG WHO\nUSER $WHO\n"),
        ("run.sh", "docker run -it top:1"),
    ])
    .json();
    assert_eq!(report.answer(ROOT), "yes a/Base:2");
    assert!(report.of("unpinned-image").is_empty());
}

#[test]
fn a_published_image_of_the_project_is_read_from_its_dockerfile_but_not_trusted() {
    let report = launched("run.sh", "docker run -it registry.example/me/codex-box:1");
    assert!(report.has_gap("`image/Dockerfile` was audited in its place"));
    assert_eq!(report.verdicts()[..2], ["unknown", "yes"]);
}

#[test]
fn a_restriction_that_may_be_left_out_is_not_counted_on() {
    let network = |options: &str| {
        launched("run.sh", &format!("{options}\ndocker run -it $o box"))
            .verdict(NETWORK)
            .to_owned()
    };
    assert_eq!(network("o='--network none'"), "no");
    assert_eq!(
        network("o=; if probe; [ -e /x ]; then o='--network none'; fi"),
        "unknown"
    );
    assert_eq!(
        network("o=; [ \"$1\" = --offline ] && o='--network none'"),
        "yes"
    );
    assert_eq!(
        network("o=; [ -n \"$OFFLINE\" ] && o='--network none'"),
        "yes"
    );
    assert_eq!(network("o=\"--network none $(more_options)\""), "unknown");
    assert_eq!(network("o=--network=slirp4netns:port_handler=x"), "yes");
}

#[test]
fn networks_and_commands_of_the_same_launcher_are_followed() {
    let start = "docker network create --internal inner\ndocker run -d --name box --network inner box sleep infinity\n";
    assert_eq!(launched("run.sh", start).verdicts(), ["no"; 5]);
    assert_eq!(
        launched(
            "run.sh",
            &format!("{start}docker network connect bridge box")
        )
        .verdict(NETWORK),
        "yes"
    );
    assert_eq!(
        launched(
            "run.sh",
            &format!("{start}docker exec -it -u root box codex")
        )
        .answer(ROOT),
        "yes run.sh:3"
    );
}

#[test]
fn the_chosen_folder_is_the_workspace_and_what_the_launcher_runs_from_it_is_the_hosts() {
    let report = launched(
        "run.sh",
        "cd \"$1\"\n[ -f .boxrc ] && . ./.boxrc\ndocker run -it -v \"$PWD:/work\" box",
    );
    assert_eq!(report.answer(HOST), "yes run.sh:2 run.sh:3");
    assert_eq!(report.of("writable-sandbox-config"), ["medium run.sh:3"]);
}

#[test]
fn credentials_that_a_launcher_copies_count() {
    let report = launched(
        "run.sh",
        "t=$(mktemp -d)\ncp ~/.codex/auth.json $t\ndocker run -it -v $t:/seed:ro box",
    );
    assert_eq!(report.of("host-credentials"), ["high run.sh:2"]);
}

#[test]
fn helpers_tests_and_messages_are_not_sandboxes() {
    for (path, text) in [
        (
            "fix.sh",
            "docker run --rm -u 0 -v data:/d box chown -R node /d",
        ),
        ("tests/run.sh", "docker run -it -u 0 box"),
        ("help.sh", "echo 'docker run -it -u 0 box'"),
    ] {
        let report = launched(path, text);
        assert!(
            report.of("root-user").is_empty() && report.of("no-firewall").is_empty(),
            "{text}"
        );
    }
}

#[test]
fn variables_that_expand_without_end_are_cut_short() {
    let doubling = |line: fn(usize) -> String| (1..60).map(line).collect::<String>();
    for (path, text) in [
        (
            "Makefile",
            doubling(|n| format!("V{n} = $(V{0}) $(V{0})\n", n - 1)) + "a:\n\tdocker run $(V59)",
        ),
        (
            "Makefile",
            "include Makefile Makefile Makefile\na:\n\tdocker run box".to_owned(),
        ),
        (
            "justfile",
            doubling(|n| format!("v{n} := v{0} + v{0}\n", n - 1)) + "a:\n  docker run {{v59}}",
        ),
    ] {
        assert!(
            launched(path, &text).has_gap("past the limit"),
            "{text:.30}"
        );
    }
}
