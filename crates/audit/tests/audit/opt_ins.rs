//! What a launcher grants only on request is a note, and no part of the audited container.

use crate::launchers::launched;
use crate::project::CREDENTIALS;

const ASKS: &str = "wide=false; case $1 in --wide) wide=true;; esac";

#[test]
fn a_command_that_only_an_option_reaches_does_not_get_every_other_option() {
    let script = "case $1 in --engine) engine=true;; --keep) keep=true;; esac\n\
        options=(-v \"$PWD:/work\")\n\
        if [ \"$engine\" = true ]; then options+=(-v /run/docker.sock:/run/docker.sock); fi\n\
        if [ \"$keep\" = true ]; then docker create \"${options[@]}\" box sleep 1\n\
        else docker run -it \"${options[@]}\" box; fi";
    let report = launched("run.sh", script);
    assert!(report.of("docker-socket").is_empty());
    assert_eq!(report.of("launcher-option"), ["info run.sh:3"]);
    assert_eq!(report.list("answers").len(), 1);
}

#[test]
fn another_container_that_only_an_option_starts_is_still_audited() {
    let script = format!(
        "{ASKS}\nif $wide; then docker run -d -v /run/docker.sock:/run/docker.sock gate; fi\n\
         docker run -it -v \"$PWD:/work\" box"
    );
    let report = launched("run.sh", &script);
    assert_eq!(report.of("docker-socket"), ["critical run.sh:2"]);
}

#[test]
fn an_account_that_is_named_like_an_agent_does_not_make_a_mount_a_default() {
    let script = format!(
        "{ASKS}\nif $wide; then more=(-v ~/.aws:/home/claude/.aws:ro); fi\n\
         docker run -it \"${{more[@]}}\" box"
    );
    let report = launched("run.sh", &script);
    assert!(report.of("host-credentials").is_empty());
    assert_eq!(report.of("launcher-option"), ["info run.sh:2"]);
    assert_ne!(report.verdict(CREDENTIALS), "yes");
}

#[test]
fn an_option_counts_though_the_same_helper_adds_the_default_mounts() {
    let script = format!(
        "{ASKS}\nshare() {{ options+=(-v \"$1:$2\"); }}\nshare /srv/data /data\n\
         if $wide; then share /run/docker.sock /run/docker.sock; share ~/.kube /k; fi\n\
         docker run -it \"${{options[@]}}\" box"
    );
    let report = launched("run.sh", &script);
    assert_eq!(report.of("launcher-option"), ["info run.sh:2"; 2]);
    assert!(report.of("unfollowed-grant").is_empty());
}

#[test]
fn the_command_for_work_is_audited_if_only_a_login_runs_without_options() {
    let script = format!(
        "{ASKS}\nstate=(-v state:/state)\n\
         if $wide; then docker run -it \"${{state[@]}}\" -v \"$PWD:/work\" box\n\
         else docker run -it \"${{state[@]}}\" box codex login; fi"
    );
    let report = launched("run.sh", &script);
    assert_eq!(report.of("writable-sandbox-config"), ["high run.sh:3"]);
}
