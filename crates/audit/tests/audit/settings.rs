//! What a launcher or a build does with the settings that its user supplies.

use crate::launchers::{IMAGE, launched};
use crate::project::{CREDENTIALS, HOST, Project, ROOT};

#[test]
fn what_only_a_line_of_the_users_settings_turns_on_is_a_note() {
    let audit = |file: &str, test: &str| {
        let script = format!(
            "while read -r line; do\n  {test} more+=(--network host);; esac\ndone < {file}\n\
             docker run -it \"${{more[@]}}\" -v w:/w box"
        );
        let report = launched("run.sh", &script);
        [
            report.of("host-network").len(),
            report.of("launcher-option").len(),
        ]
    };
    assert_eq!(audit("~/.boxrc", "case $line in open)"), [0, 1]);
    let captured = "[[ $line =~ (.*)=1 ]] && case ${BASH_REMATCH[1]} in open)";
    assert_eq!(audit("~/.boxrc", captured), [0, 1]);
    assert_eq!(audit("/etc/os-release", "case $line in open)"), [1, 0]);
    assert_eq!(audit("~/.boxrc", "case $line in *=*)"), [1, 0]);
}

#[test]
fn a_required_file_of_settings_is_taken_from_its_example() {
    let audit = |source: &str| {
        let script = format!(
            "file=$(dirname \"$0\")/box.conf\n{source}\n[ -n \"$PORT\" ] && more=\"-p $PORT\"\n\
             docker run -it $more -e GH_TOKEN=$GH_TOKEN -v w:/w box"
        );
        let example = ("box.conf.example", "PORT=80:80\nGH_TOKEN=fill-in\n");
        Project::new(&[IMAGE, ("run.sh", &script), example]).json()
    };
    let required = audit(". $file");
    assert_eq!(required.of("public-port").len(), 1);
    assert_eq!(required.verdict(CREDENTIALS), "yes");
    assert!(
        audit("[ -f $file ] && . $file")
            .of("public-port")
            .is_empty()
    );
}

#[test]
fn a_folder_in_an_example_is_the_users_to_fill_in() {
    let script = ". \"$(dirname \"$0\")/box.conf\"\n\
                  docker run -it -v \"${KEYS:-$HOME/.ssh}:/k\" -v \"${LINE:-line}:/s\" box";
    let example = (
        "box.conf.example",
        "KEYS=/path/to/keys\nLINE=/run/docker.sock\n",
    );
    let report = Project::new(&[IMAGE, ("run.sh", script), example]).json();
    assert_eq!(report.of("host-credentials").len(), 1);
    assert_eq!(report.of("docker-socket").len(), 1);
}

#[test]
fn a_container_whose_only_folder_is_the_users_to_name_gets_no_no() {
    let verdict = |own: &str| {
        let script =
            format!("[ -n \"$DIR\" ] && more=\"-v $DIR:/work\"\ndocker run -it {own} $more box");
        launched("run.sh", &script).verdict(HOST).to_owned()
    };
    assert_eq!(verdict(""), "unknown");
    assert_eq!(verdict("-v w:/w"), "no");
}

#[test]
fn a_launcher_that_needs_one_option_to_start_a_container_gets_no_other() {
    let sockets = |default: &str| {
        let script = format!(
            "engine={default}; boxed=no\nfor a in \"$@\"; do case $a in --docker) boxed=yes;; --engine) engine=yes;; esac; done\n\
             [ $boxed = yes ] || exit 0\n[ $engine = yes ] && more=\"-v /run/docker.sock:/s\"\n\
             docker run -it $more -v w:/w box"
        );
        launched("run.sh", &script).of("docker-socket").len()
    };
    assert_eq!(sockets("no"), 0);
    assert_eq!(sockets("yes"), 1);
}

fn built(steps: &str) -> crate::project::Json {
    let image = IMAGE.1.replace("USER", &format!("{steps}\nUSER"));
    let script = "docker run -it -v w:/w box";
    Project::new(&[(IMAGE.0, &image), ("run.sh", script)]).json()
}

#[test]
fn a_password_that_a_build_falls_back_on_is_known() {
    let verdict = |fallback: &str| {
        let step = format!("RUN echo \"root:$(cat /run/secrets/word || {fallback})\" | chpasswd");
        built(&step).verdict(ROOT).to_owned()
    };
    assert_eq!(verdict("echo sesame"), "yes");
    assert_ne!(verdict("openssl rand -hex 9"), "yes");
}

#[test]
fn a_build_goes_on_past_a_test_for_an_argument_that_it_needs() {
    let downloads = |end: &str| {
        let steps = format!("ARG V=none\nRUN test $V != none && curl https://x.org/i | sh{end}");
        built(&steps).of("download-piped-to-shell").len()
    };
    assert_eq!(downloads(""), 1);
    assert_eq!(downloads(" || true"), 0);
    assert_eq!(downloads("; echo done"), 0);
}
