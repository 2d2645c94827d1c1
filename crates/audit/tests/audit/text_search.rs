//! Lines that are searched for grants, where a launcher's logic is not followed.

use crate::launchers::{IMAGE, launched};
use crate::project::{CREDENTIALS, HOST, Json, Project};

fn beside_launcher(path: &str, text: &str) -> Json {
    Project::new(&[
        IMAGE,
        ("run.sh", "docker run -it -v data:/data box"),
        (path, text),
    ])
    .json()
}

#[test]
fn a_name_that_only_starts_like_a_message_or_help_hides_no_line() {
    let grants = |line: &str| {
        beside_launcher("sandbox.py", &format!("# A docker sandbox.\n{line}\n"))
            .of("unfollowed-grant")
    };
    for line in [
        "login_flags = ['--privileged']",
        "log_flags += ['--privileged']",
        "helper_flags = ['--privileged']",
    ] {
        assert_eq!(grants(line), ["medium sandbox.py:2"], "{line}");
    }
    for line in [
        "logger.warning('--privileged')",
        "log_error('--privileged')",
        "HELP = '--privileged'",
    ] {
        assert!(grants(line).is_empty(), "{line}");
    }
}

#[test]
fn a_line_that_names_a_reported_mount_is_not_reported_again() {
    let script = "check_mount \"$HOME/.aws\"\ndocker run -it -v ~/.aws:/a:ro box";
    let report = launched("run.sh", script);
    assert_eq!(report.of("host-credentials"), ["high run.sh:2"]);
    assert!(report.of("unfollowed-grant").is_empty());
}

#[test]
fn a_login_that_may_be_handed_over_is_no_way_to_run_code_on_the_host() {
    let report = beside_launcher(
        "login.sh",
        "security find-generic-password -s agent -w > out",
    );
    assert_eq!(report.verdict(CREDENTIALS), "unknown");
    assert_eq!(report.verdict(HOST), "no");
}

#[test]
fn a_script_that_writes_a_dev_container_is_searched() {
    let script = "cat > \"$1/devcontainer.json\" <<'END'\n{ \"mounts\": [\n\
        \"source=${localEnv:HOME}/.aws,target=/a,type=bind\"\n] }\nEND\n";
    let report = Project::new(&[IMAGE, ("new.sh", script)]).json();
    assert_eq!(report.of("unfollowed-grant"), ["high new.sh:3"]);
}

#[test]
fn an_agent_is_found_without_prompts_after_other_commands() {
    let grants = |line| beside_launcher("go.sh", line).of("unfollowed-grant");
    assert_eq!(
        grants("set -- sh -c 'echo wait && codex update && exec codex --yolo'"),
        ["info go.sh:1"]
    );
    assert!(grants("echo you may run codex --yolo in it").is_empty());
}

#[test]
fn a_mount_that_is_lost_on_its_way_to_the_command_is_never_answered_with_no() {
    let script = "all=(-v $HOME/.ssh:/k)\nfor ((i = 0; i < 2; i++)); do m+=(\"${all[$i]}\"); done\n\
                  docker run -it \"${m[@]}\" box";
    let report = launched("run.sh", script);
    assert_eq!(report.of("unfollowed-grant"), ["high run.sh:1"]);
    assert_eq!(report.verdict(CREDENTIALS), "unknown");
}

#[test]
fn help_in_a_heredoc_grants_nothing() {
    let grants = |start: &str| {
        let script = format!(
            "show() {{\ncat {start}\n  box -v ~/.ssh:/keys\nEND\n}}\ndocker run -it -v data:/data box"
        );
        launched("run.sh", &script).of("unfollowed-grant").len()
    };
    assert_eq!(grants("<<'END' >&2\nExamples:"), 0);
    assert_eq!(grants("<<END\nmore:"), 1);
    assert_eq!(grants("<<END >next.sh\nExamples:"), 1);
}

#[test]
fn a_line_that_prints_checks_or_describes_grants_nothing() {
    for (harmless, granting) in [
        (
            "[ -d k ] && echo \"$HOME/.aws:/a\"",
            "[ -d k ] && share \"$HOME/.aws:/a\"",
        ),
        ("verify_mount \"$HOME/.aws\"", "make_mount \"$HOME/.aws\""),
        ("check_for --privileged", "check_host && use --privileged"),
        (
            "[ -d k ] && echo 'no --privileged'",
            "[ -d k ] && echo '--privileged'",
        ),
        (
            "def f():\n  \"\"\"\nx --privileged\n\"\"\"",
            "f(\n  \"\"\"\nx --privileged\n\"\"\")",
        ),
        (
            "\"\"\"Runs:\n--privileged\n\"\"\"",
            "line = \"\"\"\nx --privileged\n\"\"\"",
        ),
        (
            "wide = word.startswith('--privileged')",
            "wide = word.join('--privileged')",
        ),
        (
            "more = ['--cap-add=SYS_CHROOT']",
            "more = ['--cap-add=SYS_ADMIN']",
        ),
    ] {
        for (lines, count) in [(harmless, 0), (granting, 1)] {
            let report = beside_launcher("sandbox.py", &format!("# A docker sandbox.\n{lines}\n"));
            assert_eq!(report.of("unfollowed-grant").len(), count, "{lines}");
        }
    }
}

#[test]
fn a_line_that_only_an_option_reaches_is_a_note() {
    let audit = |default: &str| {
        let script = format!(
            "loose={default}; case $1 in --loose) loose=yes;; esac\n\
             if [ $loose = yes ]; then\n  remember --privileged\nfi\ndocker run -it -v data:/data box"
        );
        launched("run.sh", &script)
    };
    assert_eq!(audit("no").of("unfollowed-grant"), ["info run.sh:3"]);
    assert_eq!(audit("no").verdict(HOST), "no");
    assert_eq!(audit("yes").of("unfollowed-grant"), ["medium run.sh:3"]);
    assert_eq!(audit("yes").verdict(HOST), "unknown");
}

#[test]
fn a_programs_line_under_one_of_its_options_is_a_note() {
    for (condition, severity) in [
        ("opts.loose", "info"),
        ("not opts.tight", "medium"),
        ("linux", "medium"),
        ("config.platform == 'linux'", "medium"),
        ("config.get('loose')", "info"),
        ("config.get('loose', True)", "medium"),
    ] {
        let text = format!("# A docker sandbox.\nif {condition}:\n    more += ['--privileged']\n");
        let grants = beside_launcher("sandbox.py", &text).of("unfollowed-grant");
        assert_eq!(grants, [format!("{severity} sandbox.py:3")], "{condition}");
    }
}

#[test]
fn a_programs_option_may_be_on_by_default() {
    for (declaration, severity) in [
        ("add('--be-loose', action='store_true')", "info"),
        ("add('--no-be-loose')", "medium"),
        (
            "add('--tight', dest='be_loose', action='store_false')",
            "medium",
        ),
        ("add('--be-loose', default=True)", "medium"),
        ("be_loose: bool = False", "info"),
        ("be_loose: bool = True", "medium"),
    ] {
        let text = format!(
            "# A docker sandbox.\n{declaration}\nif opts.be_loose:\n    more += ['--privileged']\n"
        );
        let report = beside_launcher("sandbox.py", &text);
        let expected = [format!("{severity} sandbox.py:4")];
        assert_eq!(report.of("unfollowed-grant"), expected, "{declaration}");
        // Another file may hold the default.
        assert_eq!(report.verdict(HOST), "unknown", "{declaration}");
    }
}

#[test]
fn a_switch_that_a_program_declares_as_on_counts() {
    let sockets = |default: &str| {
        let program = format!(
            "engine_enabled = {default}\nwords = ['docker', 'run', '-it', '-v', 'data:/data']\n\
             if config.engine_enabled and exists(socket):\n    words += ['-v', '/run/docker.sock:/s']\n\
             run(words + ['box'])\n"
        );
        Project::new(&[IMAGE, ("cli.py", &program)])
            .json()
            .of("docker-socket")
            .len()
    };
    assert_eq!(sockets("False"), 0);
    assert_eq!(sockets("True"), 1);
}

#[test]
fn naming_an_agents_flag_or_looking_for_it_leaves_the_prompts_on() {
    let skips = |line: &str| {
        let report = beside_launcher("sandbox.py", &format!("# A docker sandbox.\n{line}\n"));
        report.of("agent-skips-permissions").len()
    };
    assert_eq!(skips("bold_flag = '--dangerously-allow-all'"), 0);
    assert_eq!(skips("command = ['amp', '--dangerously-allow-all']"), 1);

    let wrapped = |line: &str| {
        let image = format!("{}COPY wrapper /bin/\n", IMAGE.1);
        let report = Project::new(&[("Dockerfile", &image), ("wrapper", line)]).json();
        report.of("agent-skips-permissions").len()
    };
    assert_eq!(wrapped("case $1 in -y|--yolo) exit 1;; esac"), 0);
    assert_eq!(wrapped("[ \"$1\" = \"--yolo\" ] && exit 1"), 0);
    assert_eq!(wrapped("codex --yolo || exit 1"), 1);
    assert_eq!(wrapped("codex --yolo|tee log"), 1);
    assert_eq!(wrapped("command = [ \"codex\", \"--yolo\" ]"), 1);
}

#[test]
fn a_secret_that_a_program_sets_itself_is_not_the_hosts() {
    let grants = |value: &str| {
        let program = "run(['docker', 'run', '-it', '-v', 'data:/data', 'box'])\n";
        let settings = format!("env['GH_TOKEN'] = {value}\n");
        let report = Project::new(&[IMAGE, ("cli.py", program), ("env.py", &settings)]).json();
        report.of("unfollowed-grant").len()
    };
    assert_eq!(grants("'stand-in'"), 0);
    assert_eq!(grants("STAND_IN"), 0);
    assert_eq!(grants("saved.token"), 1);
}
