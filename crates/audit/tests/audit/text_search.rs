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
