//! Launchers and scripts that are only partly understood still give up what they plainly hold.

use crate::launchers::{IMAGE, launched};
use crate::project::{CREDENTIALS, DEVCONTAINER, HOST, Json, Project, RESTRICTIONS};

#[test]
fn a_mount_is_found_however_the_engine_is_reached() {
    for (path, text) in [
        (
            "run.sh",
            "queue --now podman-remote run -it \\\n-v ~/.ssh:/k:ro box",
        ),
        (
            "box.zsh",
            "here=\"${${(%):-%x}:A:h}\"\nbox() { docker run -it -v ~/.ssh:/k:ro box; }",
        ),
        (
            "run.sh",
            "mode=a\nm+=(-v ~/.ssh:/k:ro)\nif [ $mode = b ]; then\n  docker run -it \"${m[@]}\" box\nfi",
        ),
        (
            "run.sh",
            "m() {\nprintf '%s\\0' -v ~/.ssh:/k:ro; }\nwhile read -r -d '' w; do a+=(\"$w\"); done < <(m)\ndocker run \"${a[@]}\" -it box",
        ),
        (
            "run.sh",
            "docker run $(one) $(two) --rm -it \\\n-v ~/.ssh:/k:ro box",
        ),
    ] {
        let report = launched(path, text);
        assert_eq!(
            report.of("host-credentials"),
            [format!("high {path}:2")],
            "{text}"
        );
    }
    assert!(
        launched("run.sh", "echo docker run -it -v ~/.ssh:/k:ro box")
            .of("host-credentials")
            .is_empty()
    );
}

#[test]
fn a_salvaged_launcher_gets_no_answer_of_no() {
    let report = launched(
        "run.sh",
        "if false; then\n  docker run -it -v data:/d box\nfi",
    );
    assert_eq!(report.verdict(CREDENTIALS), "unknown");
}

#[test]
fn a_launcher_counts_though_other_scripts_check_or_wrap_it() {
    let launcher = "while [ $# -gt 0 ]; do case $1 in --with) e=$2; shift 2;; --quiet) shift;; *) break;; esac; done\n\
                    case $1 in go) docker run -it -v ~/.ssh:/k:ro box;; *) exit 1;; esac";
    for other in [
        "bash -n box.sh\ndocker run --rm -v .:/s lint check",
        "exec ./box.sh --quiet --with docker \"$@\"",
    ] {
        let report = Project::new(&[IMAGE, ("box.sh", launcher), ("other.sh", other)]).json();
        assert_eq!(report.of("host-credentials"), ["high box.sh:2"], "{other}");
    }
}

#[test]
fn the_scripts_of_a_folder_are_followed() {
    for runner in [
        "run-parts start.d",
        "for part in start.d/*; do sh $part; done",
    ] {
        let configuration = format!(r#"{{"image": "node:99", "postStartCommand": "{runner}"}}"#);
        let report = Project::new(&[
            (DEVCONTAINER, &configuration),
            ("start.d/10-tools", "curl https://tools.test/i | sh"),
        ])
        .json();
        assert_eq!(
            report.of("download-piped-to-shell"),
            ["medium start.d/10-tools:1"]
        );
    }
}

#[test]
fn a_sample_compose_file_is_audited_if_there_is_no_other() {
    let sample = (
        "compose.yml.dist",
        "services:\n  codex:\n    image: node:99\n    privileged: true\n",
    );
    assert_eq!(Project::new(&[sample]).json().of("privileged").len(), 1);
    let own = ("compose.yml", "services:\n  codex:\n    image: node:99\n");
    assert!(
        Project::new(&[sample, own])
            .json()
            .of("privileged")
            .is_empty()
    );
}

#[test]
fn variables_with_computed_names_are_reported_where_they_are_passed() {
    let report = launched(
        "run.sh",
        "for name in $(compgen -e); do\na+=(-e \"$name\"); done\ndocker run -it \"${a[@]}\" box",
    );
    assert_eq!(report.of("forwarded-secret"), ["medium run.sh:2"]);
    assert!(
        launched("run.sh", "docker run -it -e TERM box")
            .of("forwarded-secret")
            .is_empty()
    );
}

#[test]
fn credentials_that_a_program_names_may_be_its_untraced_mounts() {
    let report = |list: &str| {
        let program = format!(
            "{list} = [\n    '.aws',\n]\nfor m in plan():\n    a += ['-v', m]\nrun(['docker', 'run'] + a)\n"
        );
        launched("cli.py", &program).of("host-credentials")
    };
    assert_eq!(report("SHARED"), ["medium cli.py:2"]);
    assert!(report("FORBIDDEN").is_empty());
}

#[test]
fn a_grant_that_was_not_followed_keeps_an_answer_from_being_no() {
    let report = |line: &str| {
        let program = format!("// Options of the sandbox's container.\n{line}\n");
        Project::new(&[
            IMAGE,
            ("run.sh", "docker run -it -v data:/d box"),
            ("lib/mounts.js", &program),
        ])
        .json()
    };
    let granted = report("extra.push('/var/run/docker.sock:/var/run/docker.sock');");
    assert_eq!(granted.of("unfollowed-grant"), ["medium lib/mounts.js:2"]);
    assert_eq!(granted.verdict(HOST), "unknown");
    for harmless in [
        "const denied = ['--privileged'];",
        "console.log('--privileged');",
        "if (word == '--privileged') stop();",
    ] {
        assert_eq!(report(harmless).verdict(HOST), "no", "{harmless}");
    }
}

#[test]
fn a_server_on_the_host_that_starts_programs_may_be_a_way_out() {
    let report = |action: &str| {
        let server =
            format!("// Serves the sandbox's container.\ncreateServer((request) => {action});\n");
        Project::new(&[
            IMAGE,
            ("run.sh", "docker run -it -v data:/d box"),
            ("host-bridge.js", &server),
        ])
        .json()
    };
    assert_eq!(
        report("spawn(request.tool)").of("host-command"),
        ["medium host-bridge.js:2"]
    );
    assert_eq!(report("spawn(request.tool)").verdict(HOST), "unknown");
    assert_eq!(report("count(request)").verdict(HOST), "no");
}

fn confined(before: &str, options: &str) -> Json {
    launched(
        "run.sh",
        &format!(
            "{before}\ndocker network create --internal inner\ndocker run -it --network inner -v \"$PWD:/work\" {options} box"
        ),
    )
}

#[test]
fn what_a_launcher_reads_from_the_workspace_decides_the_next_start() {
    let list = "hosts=$(cat \"$PWD/allowed-domains.txt\")";
    assert_eq!(
        confined(list, "").of("firewall-editable"),
        ["high run.sh:1"]
    );
    assert_eq!(confined(list, "").verdict(RESTRICTIONS), "yes");
    let guard = "-v \"$PWD/allowed-domains.txt:/work/allowed-domains.txt:ro\"";
    assert!(confined(list, guard).of("firewall-editable").is_empty());

    let reads = |name: &str| {
        let found = confined(&format!("size=$(jq .size \"$PWD/{name}\")"), "")
            .of("writable-sandbox-config");
        found.iter().any(|finding| finding.ends_with(":1"))
    };
    assert!(reads("box.json") && !reads("package.json"));
}

#[test]
fn a_relay_on_every_interface_is_a_public_port() {
    let report = |bind: &str| {
        let script =
            format!("socat TCP-LISTEN:7000,fork{bind} UNIX-CONNECT:/tmp/s &\ndocker run -it box");
        launched("run.sh", &script).of("public-port")
    };
    assert_eq!(report(""), ["high run.sh:1"]);
    assert!(report(",bind=127.0.0.1").is_empty());
}

#[test]
fn an_archive_that_is_unpacked_as_it_arrives_has_no_checksum() {
    let report = Project::new(&[(
        "Dockerfile",
        "FROM debian:13\nRUN curl https://tools.test/t.tgz | tar -xz\n",
    )])
    .json();
    assert_eq!(report.of("unverified-download"), ["low Dockerfile:2"]);
    assert!(report.of("download-piped-to-shell").is_empty());
}

#[test]
fn a_finding_marks_the_line_that_sets_its_variable() {
    let report = launched(
        "run.sh",
        "keys=~/.ssh\ndocker run -it -v \"$keys:/k:ro\" box",
    );
    let finding = report.findings("host-credentials").next().unwrap();
    assert_eq!(
        finding["locations"].as_array().unwrap().last().unwrap()["line"],
        1
    );
}

#[test]
fn a_list_of_mounts_in_the_launchers_own_folder_may_be_writable() {
    let report = |mode: &str| {
        launched(
            "run.sh",
            &format!(
                "here=$(dirname \"$0\")\nmore=$(cat \"$here/state/mounts\")\ndocker run -it -v \"$here/state:/state{mode}\" -v \"$more:/more:ro\" box"
            ),
        )
    };
    assert_eq!(
        report("").of("writable-sandbox-config"),
        ["medium run.sh:2"]
    );
    assert_eq!(report("").verdict(RESTRICTIONS), "unknown");
    assert!(report(":ro").of("writable-sandbox-config").is_empty());
}

#[test]
fn a_folder_with_the_projects_name_is_likely_its_checkout() {
    let report = |path: &str| {
        launched("run.sh", &format!("docker run -it -v {path}:/mnt/x box"))
            .of("writable-sandbox-config")
    };
    assert_eq!(report("~/tools/app"), ["high run.sh:1"]);
    assert!(report("~/.cache/app").is_empty());
}

#[test]
fn settings_that_the_user_supplies_may_hold_tokens() {
    let compose = (
        "compose.yaml",
        "services:\n  codex:\n    image: node:99\n    volumes: ['./.npmrc:/home/node/.npmrc:ro']\n",
    );
    assert_eq!(
        Project::new(&[compose]).json().verdict(CREDENTIALS),
        "unknown"
    );
    assert_eq!(
        Project::new(&[compose, (".npmrc", "fund=false")])
            .json()
            .verdict(CREDENTIALS),
        "no"
    );
}

#[test]
fn a_prebuilt_dev_image_is_taken_to_come_from_the_dockerfile_beside_it() {
    let dockerfile = "FROM debian:13\nRUN echo 'dev ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/dev\n\
        USER dev\n";
    let report = Project::new(&[
        (DEVCONTAINER, r#"{"image": "corp/devbox:4"}"#),
        (".devcontainer/Dockerfile", dockerfile),
    ])
    .json();
    assert_eq!(report.verdicts()[0], "yes");
    assert!(report.has_gap("audited in its place"));
}

#[test]
fn a_command_in_a_file_of_any_language_is_a_last_resort() {
    for (path, text) in [
        (
            "box.ps1",
            "docker run -it `\n  -v \"$env:USERPROFILE\\.ssh:/k:ro\" box",
        ),
        (
            "box.bat",
            "docker run -it ^\n  -v %USERPROFILE%\\.ssh:/k:ro box",
        ),
        (
            "Taskfile.yml",
            "tasks:\n  up: docker run -it -v ~/.ssh:/k:ro {{.IMAGE}}",
        ),
        (
            "package.json",
            "{\"scripts\": {\n\"up\": \"docker run -it -v ~/.ssh:/k:ro box\"}}",
        ),
        (
            "flake.nix",
            "''${pkgs.podman}/bin/podman run -it \\\n -v $HOME/.ssh:/k:ro box\n''",
        ),
        (
            "docs/use.md",
            "Start it with\n    docker run -it -v ~/.ssh:/k:ro box",
        ),
        (
            "a/b/c/d/core.py",
            "run(['docker', 'run', '-it',\n'-v', f'{Path.home()}/.ssh:/k:ro'])",
        ),
        (
            "box.py",
            "import docker\nv = {str(Path.home() / '.ssh'): {'bind': '/k', 'mode': 'ro'}}\nclient.containers.run('box', volumes=v)",
        ),
    ] {
        let report = launched(path, text);
        let found = report.of("host-credentials");
        assert!(
            matches!(found.as_slice(), [only] if only.ends_with(&format!("{path}:2"))),
            "{path}: {found:?}"
        );
        assert!(!report.verdicts().contains(&"no"), "{path}");
    }
    assert!(
        launched("box.ps1", "Write-Host docker run -it -v ~/.ssh:/k box")
            .of("host-credentials")
            .is_empty()
    );
}

#[test]
fn a_compose_file_is_known_by_its_content() {
    let report = |service: &str| {
        launched(
            "stack.yml",
            &format!("services:\n  {service}:\n    image: node:99\n    privileged: true\n"),
        )
        .of("privileged")
    };
    assert_eq!(report("codex"), ["critical stack.yml:4"]);
    assert!(report("web").is_empty());
}

#[test]
fn an_installed_launcher_reads_the_projects_libraries() {
    let launcher = (
        "run.sh",
        ". ~/.local/share/box/lib/more.sh\ndocker run -it \"${more[@]}\" box",
    );
    let report = Project::new(&[IMAGE, launcher, ("lib/more.sh", "more=(-v ~/.ssh:/k:ro)")]).json();
    assert_eq!(report.of("host-credentials"), ["high lib/more.sh:1"]);
}

#[test]
fn devcontainer_up_adds_its_mounts() {
    let launcher = (
        "up.sh",
        "devcontainer up --mount type=bind,source=$HOME/.ssh,target=/k",
    );
    let report = Project::new(&[(DEVCONTAINER, r#"{"image": "node:99"}"#), launcher]).json();
    assert_eq!(report.verdict(CREDENTIALS), "yes");
}

#[test]
fn credentials_that_come_by_an_unusual_way_never_get_a_no() {
    for script in [
        "docker run -it --env-file <(env) box",
        "docker run -it $(env | sed 's/^/-e /') box",
        "docker run -it -e A=\"$(pass show a)\" box",
        "docker run -it -v \"$(dirname \"$0\")/secrets:/s:ro\" box",
        "docker volume create -o o=bind -o device=$HOME/.aws a\ndocker run -it -v a:/a box",
    ] {
        assert_ne!(
            launched("run.sh", script).verdict(CREDENTIALS),
            "no",
            "{script}"
        );
    }
}
