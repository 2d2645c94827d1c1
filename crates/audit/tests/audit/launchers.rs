//! `docker run` in scripts, Makefiles and justfiles.

use crate::project::{CREDENTIALS, HOST, Json, NETWORK, Project, RESTRICTIONS, ROOT};

pub const IMAGE: (&str, &str) = (
    "image/Dockerfile",
    "FROM node:99\nRUN npm install -g @openai/codex@1\nUSER node\n",
);

pub fn launched(path: &str, text: &str) -> Json {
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
    assert_eq!(report.of("writable-sandbox-config"), ["high run.sh:3"]);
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
        ("version.sh", "docker run --rm -u 0 box codex --version"),
        (
            "own.sh",
            "docker run --rm -u 0 -v d:/d box chown node /d/.codex",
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

#[test]
fn options_are_kept_however_a_string_or_an_array_grows() {
    for text in [
        "c='docker run -it'\n[ -d /x ] && c=\"$c -v $HOME/.ssh:/keys:ro\"\nc=\"$c box\"\nfor a in \"$@\"; do [ -e /y ] && c=\"$c $a\"; done\nexec $c",
        "c=\"docker run -it \\\n -v $HOME/.ssh:/home/$USER/.ssh:ro\"\n$c box",
        "if [ -d /x ]; then\nOPTIONS=\"$OPTIONS -v $HOME/.ssh:/keys:ro\"; fi\ndocker run -it $OPTIONS box",
        "U=dev; a=(-v \"/srv\":/home/$U/data\n -v ~/.ssh:/keys:ro)\ndocker run -it \"${a[@]}\" box",
    ] {
        let report = launched("run.sh", text);
        assert_eq!(report.of("host-credentials"), ["high run.sh:2"], "{text}");
    }
    let by_host = "[ \"$(uname)\" = Linux ] && NET=host\ndocker run -it --network \"$NET\" box";
    assert_eq!(
        launched("run.sh", by_host).of("host-network"),
        ["high run.sh:1"]
    );
    let above = "d=$(realpath \"$(cat .git)/../..\")\ndocker run -it -v \"$d:$d\" box";
    assert!(launched("run.sh", above).of("broad-mount").is_empty());
}

#[test]
fn a_mount_that_was_not_followed_keeps_the_answers_from_being_no() {
    let start = "a=()\n\"add_$(kind)\"\ndocker run -it --network none \"${a[@]}\" box";
    assert_eq!(launched("run.sh", start).verdicts(), ["no"; 5]);
    let hidden = format!("add_keys() {{ a+=(-v ~/.ssh:/keys); }}\n{start}");
    assert_eq!(
        launched("run.sh", &hidden).answer(CREDENTIALS),
        "unknown run.sh:1"
    );
}

#[test]
fn secrets_count_however_a_launcher_hands_them_over() {
    for text in [
        "f=$(mktemp)\necho \"GH_TOKEN=$GH_TOKEN\" > $f\n(sleep 1; rm $f) &\ndocker run -it --env-file $f box",
        "docker run -d --name b box sleep infinity\ndocker exec -it -e GH_TOKEN b codex",
        "podman run -it \\\n --secret login,type=env box",
        "docker run -it -v login:/l box\ndocker run --rm -v ~/.aws:/from:ro -v login:/to alpine:9 cp -r /from /to",
    ] {
        assert_eq!(
            launched("run.sh", text).answer(CREDENTIALS),
            "yes run.sh:2",
            "{text}"
        );
    }
}

#[test]
fn compose_gets_the_files_and_variables_that_its_launcher_gives() {
    let report = Project::new(&[
        ("run.sh", "here=$(dirname \"$0\")\nexport KEYS=$HOME/.aws\nfiles=(-f \"$here/box.yml\")\n[ -S /run/docker.sock ] && files+=(-f \"$here/engine.yml\")\n[ \"$1\" = --host ] && files+=(-f \"$here/host.yml\")\ndocker compose \"${files[@]}\" run --rm codex"),
        ("box.yml", "services:\n  codex:\n    image: node:99\n    volumes: ['${KEYS:-/dev/null}:/k:ro']\n"),
        ("engine.yml", "services:\n  codex:\n    volumes: ['/run/docker.sock:/s']\n"),
        ("host.yml", "services:\n  codex:\n    network_mode: host\n"),
    ]).json();
    assert_eq!(report.of("host-credentials"), ["high box.yml:4"]);
    assert_eq!(report.answer(HOST), "yes engine.yml:3");
    assert!(report.of("host-network").is_empty());
    assert_eq!(report.of("launcher-option"), ["info host.yml:3"]);
}

#[test]
fn files_that_a_launcher_writes_are_read_where_it_spells_them_out() {
    let built = "t=$(mktemp -d)\ncat > $t/Dockerfile <<'EOF'\nFROM node:99\nEOF\ncat >> $t/Dockerfile <<EOF\nRUN echo 'node ALL=NOPASSWD:ALL' >> /etc/sudoers\nUSER node\nEOF\ndocker build -t box $t\ndocker run -it box codex\n";
    assert_eq!(
        Project::new(&[("run.sh", built)]).json().answer(ROOT),
        "yes run.sh:6"
    );
    let composed = "KEYS=~/.aws\ncat > /tmp/c.yml <<EOF\nservices:\n  codex:\n    image: node:99\n    volumes: ['$KEYS:/k']\nEOF\ndocker compose -f /tmp/c.yml up\n";
    assert_eq!(
        Project::new(&[("run.sh", composed)])
            .json()
            .answer(CREDENTIALS),
        "yes run.sh:6"
    );
}

#[test]
fn a_launcher_that_builds_from_the_current_folder_mounts_its_own_files() {
    let restrictions = |context: &str| {
        let script = format!("docker build -t box {context}\ndocker run -it -v \"$PWD:/work\" box");
        launched("run.sh", &script).verdict(RESTRICTIONS).to_owned()
    };
    assert_eq!(restrictions("image"), "yes");
    assert_eq!(restrictions("\"$(dirname \"$0\")/image\""), "no");
}

#[test]
fn a_launcher_in_another_language_gives_its_options_and_no_answer_of_no() {
    for (path, text) in [
        (
            "run.py",
            "keys = Path.home() / '.ssh'\ncmd = ['docker', 'run', '-v', f'{keys}:/keys:ro']\nparser.add_argument('--privileged')\nif args.full:\n    cmd += ['--privileged']\n",
        ),
        (
            "cli.js",
            "const args = ['run', '--rm'];\nargs.push('-v', `${os.homedir()}/.ssh:/keys:ro`);\n// '--network=host'\nif (options.full) {\n  args.push('--privileged');\n}\nspawn('docker', args);",
        ),
        (
            "main.go",
            "args := []string{\"docker\", \"run\"}\nargs = append(args, \"-v\", filepath.Join(home, \".ssh\")+\":/keys:ro\")\n\nif cfg.Full {\n\targs = append(args, \"--privileged\")\n}\n",
        ),
    ] {
        let report = launched(path, text);
        assert_eq!(report.of("host-credentials"), [format!("high {path}:2")]);
        assert_eq!(report.of("launcher-option"), [format!("info {path}:5")]);
        assert!(
            report.of("privileged").is_empty() && report.of("host-network").is_empty(),
            "{path}"
        );
        assert!(!report.verdicts().contains(&"no"), "{path}");
    }
}

#[test]
fn a_secret_that_may_get_in_by_another_way_is_not_a_no() {
    for (text, expected) in [
        ("docker run -it box codex --key \"$OPENAI_API_KEY\"", "yes"),
        ("docker run -it -e \"$(cat names)\" box", "unknown"),
        (
            "docker build -t box --build-arg GH_TOKEN image\ndocker run -it box",
            "unknown",
        ),
    ] {
        assert_eq!(
            launched("run.sh", text).verdict(CREDENTIALS),
            expected,
            "{text}"
        );
    }
}

#[test]
fn what_a_launcher_takes_from_a_folder_that_it_mounts_is_the_containers_to_write() {
    let report = |first: &str, mode: &str| {
        launched(
            "run.sh",
            &format!("{first}\ndocker run -it -v ~/.box:/state{mode} box"),
        )
    };
    assert_eq!(
        report(". ~/.box/settings", "").answer(HOST),
        "yes run.sh:1 run.sh:2"
    );
    assert_eq!(
        report("image=$(cat ~/.box/image)", "").verdict(RESTRICTIONS),
        "unknown"
    );
    assert_eq!(
        report(". ~/.box/settings", ":ro").verdict(RESTRICTIONS),
        "no"
    );
}

#[test]
fn a_compose_file_that_is_put_together_from_variables_is_read_line_by_line() {
    let script = |more: &str| {
        format!(
            "mounts=\"      - $PWD:/work\"$'\\n'\n[ -f ~/.aws ] && mounts+=\"      - $HOME/.aws:/k\"$'\\n'\ninner=\n{more}\ncat > /tmp/c.yml <<EOF\nservices:\n  codex:\n    image: node:99\n    volumes:\n${{mounts}}    privileged: true\nnetworks:\n  default:\n${{inner}}\nEOF\ndocker compose -f /tmp/c.yml up\n"
        )
    };
    let internal = "inner='    internal: true'$'\\n'";
    let report = Project::new(&[("run.sh", &script(""))]).json();
    assert_eq!(report.of("host-credentials"), ["high run.sh:2"]);
    assert_eq!(report.of("privileged"), ["critical run.sh:10"]);
    let mode = |more: &str| {
        Project::new(&[("run.sh", &script(more))])
            .json()
            .mode()
            .to_owned()
    };
    assert_eq!(mode(internal), "strict");
    assert_eq!(mode(&format!("[ -f /x ] && {internal}")), "none");
}

#[test]
fn a_helper_alone_gives_no_answer_about_the_sandbox() {
    let report = launched("run.sh", "docker run --rm box codex --version");
    assert_eq!(report.verdicts()[1..], ["unknown"; 4]);
}

#[test]
fn an_installed_launchers_paths_and_service_lead_back_to_the_project() {
    let report = Project::new(&[
        ("run.sh", "export HERE=~/.box\ndocker compose -f $HERE/compose.yaml up -d\ndocker compose exec -e AWS_SESSION_TOKEN=$(token) $SERVICE bash"),
        ("compose.yaml", "services:\n  codex:\n    build: ${HERE}\n"),
        ("Dockerfile", "FROM node:99\nRUN echo 'source ~/.box/aliases.sh' >> ~/.bashrc\n"),
        ("aliases.sh", "alias c='codex --yolo'\n"),
    ]).json();
    assert_eq!(report.answer(ROOT), "yes Dockerfile:1");
    assert_eq!(report.answer(CREDENTIALS), "yes run.sh:3");
    assert_eq!(report.of("agent-skips-permissions"), ["high aliases.sh:1"]);
}

#[test]
fn rules_that_a_script_sets_on_the_host_are_listed_as_not_analysed() {
    let report = launched(
        "guard.sh",
        "#!/bin/sh\niptables -I DOCKER-USER -d 10.0.0.0/8 -j DROP\n",
    );
    assert!(report.has_gap("no container was found to use this script"));
}

#[test]
fn a_command_that_is_built_up_for_eval_is_located_line_by_line() {
    let script = "keys=$HOME/.ssh/private/deploy\nline='docker run -it --rm --name some-long-name'\n\
        line+=\" -v \\\"$keys\\\":/keys:ro\"\nline+=' --privileged'\nline+=' box'\neval \"$line\"";
    let report = launched("run.sh", script);
    assert_eq!(report.of("host-credentials"), ["high run.sh:3"]);
    assert_eq!(report.of("privileged"), ["high run.sh:4"]);
}

#[test]
fn steps_that_are_joined_with_ifs_are_separate_commands() {
    let script = "steps=('cd /tmp')\nsteps+=('sudo /firewall.sh || true')\nsteps+=('exec codex')\n\
        start=$(IFS=';'; echo \"${steps[*]}\")\ndocker build -t box .\n\
        docker run -it --cap-add NET_ADMIN box bash -c \"$start\"";
    for rule in ["-P OUTPUT DROP", "-A OUTPUT -p tcp --dport 443 -j DROP"] {
        let project = Project::new(&[
            ("Dockerfile", &format!("{}COPY firewall.sh /\n", IMAGE.1)),
            ("firewall.sh", &format!("#!/bin/sh\niptables {rule}\n")),
            ("run.sh", script),
        ]);
        let ignored = project.json().of("firewall-errors-ignored");
        assert_eq!(ignored, ["high run.sh:2"], "{rule}");
    }
}

#[test]
fn a_folder_of_unknown_name_that_is_mounted_for_work_is_a_repository() {
    for mount in ["\"$(true):/workspace\"", "\"/srv/$(pick):/work/$(pick)\""] {
        let report = launched("run.sh", &format!("docker run -it -v {mount} box"));
        assert_eq!(
            report.of("writable-sandbox-config"),
            ["high run.sh:1"],
            "{mount}"
        );
    }
}

#[test]
fn a_file_that_is_mounted_among_secrets_may_hold_one() {
    let report = launched(
        "run.sh",
        "docker run -it -v ~/robot.json:/secrets/robot.json:ro box",
    );
    assert_eq!(report.of("host-credentials"), ["medium run.sh:1"]);
}

#[test]
fn sourcing_an_empty_path_runs_nothing_from_the_workspace() {
    let report = launched(
        "run.sh",
        "file=\nsource \"$file\"\ndocker run -it -v \"$PWD:/work\" box",
    );
    assert!(report.of("host-command").is_empty());
}

#[test]
fn each_branch_may_start_the_command_line() {
    for other in ["docker run --rm", "sudo podman run"] {
        let script = format!(
            "if [ -t 0 ]; then c=(docker run -it); else c=({other}); fi\n\
             c+=(-v ~/.ssh:/k:ro box)\n\"${{c[@]}}\""
        );
        let report = launched("run.sh", &script);
        assert_eq!(report.of("host-credentials"), ["high run.sh:2"], "{other}");
    }
}

#[test]
fn everyday_ways_to_write_a_mount_are_followed() {
    for (path, text) in [
        (
            "run.sh",
            "docker run -it `# the keys` \\\n-v ~/.ssh:/k:ro box",
        ),
        ("run.sh", "\ndocker run -itv ~/.ssh:/k:ro box"),
        (
            "run.sh",
            "\ndocker run -it --mount \"type=bind,\\\"src=$HOME/.ssh\\\",dst=/k,ro\" box",
        ),
        (
            "run.sh",
            "if ok; then d=(docker); else d=(sudo docker); fi\n\"${d[@]}\" run -it -v ~/.ssh:/k:ro box",
        ),
        (
            "run.sh",
            "add() { local -n list=$1\nlist+=(-v \"$2:/k:ro\"); }\nadd m ~/.ssh\ndocker run -it \"${m[@]}\" box",
        ),
        (
            "run.sh",
            "declare -A m; m[\"$HOME/.ssh\"]=/k\nfor s in \"${!m[@]}\"; do docker run -it -v \"$s:${m[$s]}:ro\" box; done",
        ),
        (
            "Makefile",
            "D = .ssh tmp\nM = $(foreach d,$(D),-v $(HOME)/$(d):/h/$(d):ro)\nrun:\n\tdocker run -it $(M) box",
        ),
        (
            "Makefile",
            "\nM = $(addprefix -v ,$(HOME)/.ssh:/k:ro)\nrun:\n\tdocker run -it $(M) box",
        ),
        (
            "Makefile",
            "\nrun: ; docker run -it -v $(HOME)/.ssh:/k:ro box",
        ),
    ] {
        let report = launched(path, text);
        assert_eq!(
            report.of("host-credentials"),
            [format!("high {path}:2")],
            "{text}"
        );
    }
}

#[test]
fn a_local_variable_hides_a_callers_reference() {
    let script = "inner() { local list=(); list+=(--privileged); }\n\
        outer() { local -n list=$1; inner; list+=(-v ~/.ssh:/k:ro); }\n\
        outer m\ndocker run -it \"${m[@]}\" box";
    let report = launched("run.sh", script);
    assert_eq!(report.of("host-credentials"), ["high run.sh:2"]);
    assert!(report.of("privileged").is_empty());
}

#[test]
fn options_from_a_make_function_that_is_not_followed_are_not_known() {
    let makefile = "run:\n\tdocker run -it $(subst +, ,$(FLAGS)) --rm box";
    assert_eq!(
        launched("Makefile", makefile).verdict(CREDENTIALS),
        "unknown"
    );
}

#[test]
fn nested_loops_in_a_makefile_stop_at_the_limit() {
    let list = "a ".repeat(64);
    let loops = format!("$(foreach x,{list},").repeat(12) + &")".repeat(12);
    let makefile = format!("run:\n\tdocker run -it box\nmore:\n\techo {loops}");
    assert!(launched("Makefile", &makefile).has_gap("expand past the limit"));
}

#[test]
fn arms_outside_a_fish_switch_are_left_out() {
    let script = "case a\n".repeat(2000) + "docker run -it -v ~/.ssh:/k:ro box";
    let report = launched("box.fish", &script);
    assert_eq!(report.of("host-credentials"), ["high box.fish:2001"]);
    assert!(!report.has_gap("not understood"));
}

#[test]
fn a_script_that_is_all_syntax_errors_is_given_up_early() {
    let script = ";; a) :\n".repeat(5000) + "docker run -it box";
    assert!(launched("run.sh", &script).has_gap("past the limit of work for its length"));
}
