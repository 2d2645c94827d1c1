//! The ways in which launchers collect their options, in shell and in other languages.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::launchers::{IMAGE, launched};
use crate::project::{CREDENTIALS, DEVCONTAINER, HOST, NETWORK, Project, ROOT};
use crate::twins;

const FISH: &str = r#"function box -d 'Start it' -a name
    set -l more -v (pwd):/work \
        # The keys.
        -v "$HOME/.aws:/aws:ro"
    if test -d ~/.ssh; and not set -q NO_KEYS
        set -a more -v $HOME/.ssh:/keys:ro
    else if set -q _flag_root
        set more $more --privileged
    end
    switch (uname)
        case Darwin 'Free*'
            true; or return 1
        case '*'
            for folder in .kube
                set -a more -v ~/$folder:/k:ro
            end
    end
    docker run -it $more box codex --yolo $argv[1] $argv
end
"#;

/// Each mounts `~/.ssh`, which is written on its second line.
const PROGRAMS: &[(&str, &str)] = &[
    (
        "run.py",
        "cmd = ['docker', 'run']\nSHARED = ['.vimrc', '.ssh']\nfor name in SHARED:\n    cmd += ['-v', f'{Path.home() / name}:/h/{name}:ro']\n",
    ),
    (
        "run.py",
        "specs = []\nspecs.append('%s/.ssh:/k:ro' % os.environ['HOME'])\nflags = [a for spec in specs for a in ('-v', spec)]\ncall(['docker', 'run', *flags])\n",
    ),
    (
        "run.py",
        "import os\nos.system(f'docker run -it -v {home}/.ssh:/k:ro box')\n",
    ),
    (
        "cli.js",
        "function share(from, to) { args.push('-v', `${from}:${to}:ro`); }\nshare(path.join(os.homedir(), '.ssh'), '/k');\nshare('/srv', '/srv');\nspawn('docker', ['run', ...args]);\n",
    ),
    (
        "index.ts",
        "docker.createContainer({ HostConfig: { Binds: [\n  `${home}/.ssh:/k:ro`,\n] } });\n",
    ),
    (
        "main.go",
        "keys := filepath.Join(home, \".ssh\")\nargs = append(args, \"-v\", fmt.Sprintf(\"%s:%s:ro\", keys, \"/k\"))\nexec.Command(\"docker\", \"run\")\n",
    ),
    (
        "main.go",
        "all := []Mount{\n\t{Source: filepath.Join(home, \".ssh\"), Target: \"/k\", ReadOnly: true},\n}\nexec.Command(\"docker\", \"run\")\n",
    ),
    (
        "main.rs",
        "let keys = home.join(\".ssh\");\nc.arg(\"-v\").arg(format!(\"{}:/k:ro\", keys.display()));\nCommand::new(\"docker\").arg(\"run\");\n#[cfg(test)]\nlet t = [\"-v\", \"~/.aws:/a\"];\n",
    ),
    (
        "box",
        "#!/usr/bin/env ruby\nkeys = ['.ssh']\nkeys.each do |key|\n  args += ['-v', \"#{Dir.home}/#{key}:/k:ro\"]\nend\nexec('docker', 'run', *args)\n",
    ),
];

#[test]
fn shell_idioms_lead_to_the_mount() {
    for collect in [
        "set -- box; [ -d /x ] && set -- -v ~/.ssh:/k \"$@\"; a=(\"$@\")",
        "declare -A m=([\"$HOME/.ssh\"]=/k); for s in \"${!m[@]}\"; do a+=(-v \"$s:${m[$s]}\"); done",
        "d=(x .ssh); a=(-v \"$HOME/${d[1]}:/k\")",
        "while read -r d; do a+=(-v \"$HOME/$d:/k\"); done <<EOF\n# keys\n.ssh\nEOF",
        "m() { echo -v; echo ~/.ssh:/k; }; while IFS= read -r w; do a+=(\"$w\"); done < <(m)",
        "IFS=: read -r from to <<< .ssh:/k; a=(-v \"$HOME/$from:$to\")",
        "read -ra a <<< \"-v $HOME/.ssh:/k\"",
        "printf -v d %s/.ssh \"$HOME\"; a=(-v \"$d:/k\")",
        "h=$(getent passwd \"$USER\" | cut -d: -f6); a=(-v \"$(cygpath -w \"$h\")/.ssh:/k\")",
        "for d in ~/.{vimrc,ssh}; do a+=(-v \"$d:/k\"); done",
        "m() { d=$1; shift 2; a+=(-v \"$d:/k\" \"$@\"); }; m ~/.ssh unused",
        "a=(-v \"$XDG_CONFIG_HOME/gh:/k\")",
    ] {
        let report = launched(
            "run.sh",
            &format!("{collect}\ndocker run -it \"${{a[@]}}\" box"),
        );
        assert_eq!(report.verdict(CREDENTIALS), "yes", "{collect}");
    }
}

#[test]
fn a_container_is_found_behind_functions_and_other_programs() {
    let start = "docker run -it -v ~/.ssh:/k box";
    for (path, text) in [
        ("run.sh", format!("tmux new-session '{start}'")),
        ("run.sh", format!("op run -- {start}")),
        (
            "run.sh",
            format!("do_run() {{ {start}; }}\ndocker run --rm box true\n\"do_$1\""),
        ),
        (
            "install.sh",
            format!("cat > ~/.boxrc <<'EOF'\nbox() {{ {start}; }}\nEOF"),
        ),
        (
            "box.zsh",
            "a=(-v ~/.ssh:/k)\ndocker run -it $a box".to_owned(),
        ),
    ] {
        assert_eq!(launched(path, &text).verdict(CREDENTIALS), "yes", "{text}");
    }
}

#[test]
fn each_path_that_a_loop_mounts_is_reported() {
    let script = "for d in .ssh .aws; do a+=(-v ~/$d:/$d:ro); done\ndocker run -it \"${a[@]}\" box";
    assert_eq!(launched("run.sh", script).of("host-credentials").len(), 2);
}

#[test]
fn buildah_builds_an_image() {
    let report = Project::new(&[
        ("build.sh", "buildah bud -t top -f a/Recipe a"),
        ("a/Recipe", "FROM debian:13\nUSER nobody\n"),
        ("run.sh", "podman run -it top"),
    ]);
    assert_eq!(report.json().answer(ROOT), "no a/Recipe:2");
}

#[test]
fn a_fish_script_is_followed() {
    let report = launched("box.fish", FISH);
    assert_eq!(
        report.of("host-credentials"),
        ["high box.fish:4", "high box.fish:6", "high box.fish:15"]
    );
    assert_eq!(report.of("agent-skips-permissions"), ["high box.fish:18"]);
    assert_eq!(report.of("launcher-option"), ["info box.fish:8"]);
    assert!(!report.has_gap("not understood"));
}

#[test]
fn a_programs_values_are_traced_through_lists_calls_and_formats() {
    for (path, text) in PROGRAMS {
        let report = launched(path, text);
        assert_eq!(
            report.of("host-credentials"),
            [format!("high {path}:2")],
            "{text}"
        );
        assert!(!report.verdicts().contains(&"no"), "{text}");
    }
}

#[test]
fn a_program_that_names_an_agent_is_read_beside_a_dev_container() {
    let program = "run(['docker', 'run', '-v', '~/.codex:/c', 'box',\n '--yolo'])\n";
    let report = Project::new(&[
        IMAGE,
        (DEVCONTAINER, r#"{ "image": "debian:99" }"#),
        ("cli.py", program),
    ])
    .json();
    assert_eq!(report.of("host-credentials"), ["high cli.py:1"]);
    assert_eq!(report.of("agent-skips-permissions"), ["high cli.py:2"]);
}

#[test]
fn mounts_are_taken_from_the_modules_and_settings_that_a_launcher_uses() {
    let report = Project::new(&[
        IMAGE,
        ("cli.py", "s = load('box.toml')\nfor m in s['mounts']:\n    a += ['-v', m]\nrun(['docker', 'run', *a])\n"),
        ("box.toml", "hidden = ['~/.gnupg']\nmounts = [\n  '~/.aws:ro',\n  # '~/.kube',\n]\nother = ['~/.azure']\n"),
        ("unused.toml", "mounts = ['~/.netrc']\n"),
        ("shares.py", "def mounts():\n    return ['-v', f'{home}/.ssh:/k:ro']\n"),
    ]).json();
    assert_eq!(
        report.of("host-credentials"),
        ["high box.toml:3", "high shares.py:2"]
    );
}

#[test]
fn a_path_that_a_program_only_copies_or_computes_is_not_a_mount() {
    let program = "copy(src=home / '.ssh', dst='/k')\nd = state_for(home, '.aws')\nrun(['docker', 'run', '-v', f'{d}:/d'])\n";
    let report = launched("cli.py", program);
    assert!(
        report
            .findings("host-credentials")
            .all(|finding| finding["confidence"] == "medium")
    );
    assert_eq!(report.verdict(CREDENTIALS), "unknown");
}

#[test]
fn a_variable_that_is_only_named_like_a_home_folder_is_not_the_users_whole_home() {
    let broad = |value: &str| {
        let program =
            format!("home_dir = {value}\nrun(['docker', 'run', '-v', f'{{home_dir}}:/h'])\n");
        launched("cli.py", &program).of("broad-mount")
    };
    assert!(broad("state()").is_empty());
    assert_eq!(broad("Path.home()"), ["critical cli.py:2"]);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_launcher_never_panics(which in 0..2 * PROGRAMS.len(), damage in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, "[\"'`$\\\\{}()\\[\\]|;,.:=#%é\n -]{0,4}"), 1..6)) {
        let (path, text) = PROGRAMS.get(which).unwrap_or(&("box.fish", FISH));
        let mut text = (*text).to_owned();
        for (at, removed, inserted) in &damage {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + removed), inserted);
        }
        launched(path, &text);
    }
}

#[test]
fn a_launcher_that_would_take_long_to_follow_is_cut_short_and_not_passed() {
    let start = "x = ['docker', 'run', '-v', '/a:/a']\n";
    let long_string = format!(
        "{start}a = ['-{}']\n{}",
        "y".repeat(100_000),
        "binds: a\n".repeat(10_000)
    );
    let helpers: String = (0..3000)
        .map(|index| format!("_f{index}() {{ :; }}\n"))
        .collect();
    for (path, text) in [
        ("run.py", long_string),
        ("run.py", format!("{start}{}", "a=(>".repeat(20_000))),
        (
            "run.sh",
            format!("docker run box {}\n{helpers}", "a ".repeat(5000)),
        ),
        (
            "run.sh",
            format!("{}docker run -it box", "op -- ".repeat(300)),
        ),
    ] {
        let report = launched(path, &text);
        assert_ne!(report.verdict(CREDENTIALS), "no");
    }
}

#[test]
fn control_characters_in_a_launchers_paths_are_spelled_out() {
    for (path, text) in [
        (
            "run.py",
            "call(['docker', 'run', '-v', '~/.ssh/\x1b[2J:/a'])",
        ),
        (
            "run.fish",
            "docker run -it -v \"$HOME/.ssh/\x1b[2J:/a\" box",
        ),
    ] {
        let report = launched(path, text);
        assert_eq!(report.verdict(CREDENTIALS), "yes");
        assert!(!report.0.to_string().contains("\\u001b"));
    }
}

#[test]
fn podman_gives_an_added_capability_to_the_user_itself() {
    let report = |engine: &str| {
        let dockerfile = format!(
            "{}COPY start.sh /\nUSER node\nENTRYPOINT [\"/start.sh\"]\n",
            twins::IMAGE
        );
        let start = twins::RULES.replace("\nip", "\nsudo ip") + "exec codex\n";
        let launcher = format!("{engine} build -t box .\n{engine} run -it --cap-add NET_ADMIN box");
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("start.sh", &start),
            ("run.sh", &launcher),
        ])
        .json()
    };
    assert_eq!(report("podman").of("firewall-editable"), ["high run.sh:2"]);
    assert_eq!(report("podman").verdict(NETWORK), "yes");
    assert!(report("docker").of("firewall-editable").is_empty());
}

#[test]
fn a_file_that_a_shell_sources_at_its_start_may_be_a_launcher() {
    let script = "box() { docker run -it -v ~/.ssh:/keys box codex; }";
    let findings = |name| twins::launched(name, script).of("host-credentials");
    assert_eq!(findings(".bash_box"), ["high .bash_box:1"]);
    assert!(findings(".box_notes").is_empty());
}

#[test]
fn a_folder_for_results_is_not_taken_for_a_repository() {
    let verdict = |name: &str| {
        let script = format!("RUN -v ~/a:/workspace/{name} box codex");
        twins::launched("run.sh", &script).verdict(HOST).to_owned()
    };
    assert_eq!(["output", "app"].map(verdict), ["unknown", "yes"]);
}

#[test]
fn a_socket_is_known_by_where_it_is_mounted() {
    let audit = |options: &str| launched("run.sh", &format!("docker run -it {options} box"));
    let agents = |target: &str| {
        audit(&format!("-v $(locate):{target}"))
            .of("host-socket")
            .len()
    };
    assert_eq!(agents("/run/ssh-agent.sock"), 1);
    assert_eq!(agents("/run/log.sock"), 0);

    let engines = |mount: &str| {
        let options = format!("-v {mount} -e DOCKER_HOST=unix:///run/e.sock");
        audit(&options).of("docker-socket")
    };
    assert_eq!(engines("/tmp/sieve.sock:/run/e.sock"), ["high run.sh:1"]);
    assert!(engines("inner:/run").is_empty());
}

#[test]
fn an_option_for_an_unknown_entrypoint_shows_an_agent() {
    let skips = |option: &str| {
        let script = format!("docker run -it -v w:/w example.org/tools/thing {option}");
        let report = Project::new(&[("run.sh", &script)]).json();
        report.of("agent-skips-permissions").len()
    };
    assert_eq!(skips("--dangerously-skip-permissions"), 1);
    assert_eq!(skips("--verbose"), 0);
}

#[test]
fn an_unconfined_selinux_type_is_like_no_label() {
    let found = |kind: &str| {
        let script = format!("podman run -it --security-opt label=type:{kind} box");
        launched("run.sh", &script).of("apparmor-disabled").len()
    };
    assert_eq!(found("spc_t"), 1);
    assert_eq!(found("container_t"), 0);
}

#[test]
fn a_published_image_is_the_projects_if_its_label_says_so() {
    let verdict = |source: &str, home: &str| {
        let image = format!(
            "FROM node:99\nLABEL org.opencontainers.image.source=https://example.org/{source}\n\
             RUN npm i -g @openai/codex@1\nCMD [\"/usr/sbin/sshd\", \"-D\"]\n"
        );
        let compose = format!(
            "services:\n  codex: {{image: example.org/me/codex-desk, volumes: ['keys:{home}/.ssh']}}"
        );
        let report = Project::new(&[("Dockerfile", &image), ("compose.yaml", &compose)]).json();
        report.verdict(ROOT).to_owned()
    };
    assert_eq!(verdict("me/codex-desk", "/root"), "yes");
    assert_eq!(verdict("me/other", "/root"), "unknown");
    // Whoever logs in with the key is not root.
    assert_eq!(verdict("me/codex-desk", "/home/node"), "unknown");
}

#[test]
fn compose_shares_its_volumes_between_the_folders_that_a_launcher_mounts() {
    let shared = |option: &str| {
        let compose = "services:\n  box: {build: image, volumes: ['login:/home/node/.codex']}";
        let script = format!("docker compose {option} run -v \"$1:/src\" box");
        let report = Project::new(&[IMAGE, ("compose.yaml", compose), ("run.sh", &script)]).json();
        report.of("shared-credential-volume").len()
    };
    assert_eq!(shared(""), 1);
    assert_eq!(shared("--project-name \"$2\""), 0);
}
