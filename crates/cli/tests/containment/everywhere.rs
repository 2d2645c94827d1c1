//! Every test runs on every backend and in a template's fork, unless it is listed here with the reason.

use std::process::Command;

/// The starts of tests' names, and why they are left out.
type Exceptions = &'static [(&'static str, &'static str)];

const ANYWHERE: Exceptions = &[
    (
        "scan:: skills:: behaviour::a_policy_file egress::rules::a_mistaken_flag",
        "it is settled before any wall is built",
    ),
    (
        "lost_data::every_subcommand lost_data::an_mcp_server lost_data::a_record lost_data::two_records lost_data::a_torn",
        "it is about fumehood's own files and streams",
    ),
    (
        "stored:: egress::stored::",
        "it tries each native backend itself, and no other has a store",
    ),
    (
        "images:: egress::pulls::",
        "only `run` and stored sandboxes with namespaces mount an image",
    ),
    (
        "ordinary:: egress::rules::without_mounts",
        "it tries each native backend itself",
    ),
    ("limits::the_doctor", "it tries the backends itself"),
    (
        "refusals::",
        "it breaks the steps of the namespaces backend; each of the others has its own",
    ),
    (
        "identity::a_grant_that_cannot_be_id_mapped",
        "only `run` with namespaces asks for this waiver",
    ),
];

const WITHOUT_NAMESPACES: Exceptions = &[
    (
        "files::the_root_shows software::a_nix_profile network::no_interface",
        "the host's root and interfaces can be seen, but not used",
    ),
    (
        "files::each_run_has",
        "it counts the mounts of the scratch: see landlock::host::the_scratch_is_private",
    ),
    (
        "identity::the_command_is_never_root identity::strict_takes",
        "no uid is mapped",
    ),
    (
        "limits::the_clock_ends",
        "it cannot signal every process: see landlock::host::the_clock_ends",
    ),
    (
        "rules::a_guard_that_cannot_work",
        "this guard has another way to read memory",
    ),
];

const IN_A_CONTAINER: Exceptions = &[
    ("egress::", "no network can be allowed"),
    (
        "explain:: git:: planted:: rules:: sequences:: tree_state:: workspace::",
        "it uses a workspace, a pattern or an explanation, which the backend refuses",
    ),
    ("software::", "programs come from the image"),
    ("terminal::", "the command gets no terminal"),
    (
        "behaviour::doctor behaviour::no_cgroup",
        "the engine makes the cgroups and mounts",
    ),
    (
        "behaviour::exit_statuses syscalls::the_32_bit",
        "the engine gives a signal as an exit status",
    ),
    (
        "behaviour::pipes behaviour::input_that lost_data::output_that_is_given_up",
        "the engine relays each stream by itself, and reads ahead",
    ),
    (
        "files::each_run_has syscalls::a_callers_own_limit",
        "the tests' image has no find or awk",
    ),
    (
        "files::only_the_scratch files::the_root_shows network::no_interface limits::the_scratch_and_each",
        "the root is the image's: see docker::container::only_a_bounded_scratch",
    ),
    (
        "identity::the_command_is_never_root identity::strict_takes identity::the_environment",
        "the engine sets the user and the variables: see docker::container",
    ),
    ("limits::the_clock_ends", "it cannot signal every process"),
    (
        "limits::the_receipt_says",
        "it expects the native receipt's words",
    ),
    (
        "network::host_unix_sockets",
        "no socket can be granted for its twin",
    ),
    (
        "profiles::an_allowlist profiles::a_profile_that_stops",
        "the runtime needs more calls, and the run is refused for those",
    ),
];

const WHEN_WARM: Exceptions = &[
    (
        "explain:: git:: planted:: profiles:: rules:: sequences:: tree_state:: workspace::",
        "a job with a write grant, the guard or a profile runs cold",
    ),
    (
        "behaviour:: terminal:: report:: lost_data::output files::the_command_cannot_forge limits::the_clock_runs_while egress::rules::a_flood",
        "it is about the streams, signals and records of `run`, which python/tests hold for a job",
    ),
    (
        "software:: egress::clients::",
        "it starts another program, which keeps nothing of the fork but its walls",
    ),
    (
        "egress::connections::native_only_a_thousand egress::connections::nothing_passes egress::connections::without_network egress::connections::the_gate_is",
        "it is about the gate, which is the same for a cold run",
    ),
    (
        "egress::requests:: egress::secrets:: egress::whereabouts::",
        "a job whose requests the gate reads runs cold",
    ),
    (
        "egress::ports::a_policy_can",
        "a socket counts as a write grant, so the job runs cold",
    ),
    (
        "egress::ports::a_published",
        "the service publishes no port",
    ),
    (
        "files::a_link_that_an_earlier",
        "the server refuses the grant as it starts",
    ),
    (
        "limits::an_unreadable_program",
        "it needs a program on standard input",
    ),
];

#[test]
fn a_test_runs_everywhere_or_says_why_not() {
    let mut list = Command::new(std::env::current_exe().unwrap());
    let listed = String::from_utf8(list.arg("--list").output().unwrap().stdout).unwrap();
    let tests = Vec::from_iter(
        listed
            .lines()
            .filter_map(|line| line.strip_suffix(": test")),
    );
    let places: [(&str, &[Exceptions]); 4] = [
        ("landlock::", &[WITHOUT_NAMESPACES]),
        ("docker::", &[IN_A_CONTAINER]),
        ("warm::namespaces::", &[WHEN_WARM]),
        ("warm::landlock::", &[WHEN_WARM, WITHOUT_NAMESPACES]),
    ];
    let is_general = |test: &&str| {
        !test.starts_with("everywhere::")
            && places.iter().all(|(place, _)| !test.starts_with(place))
    };
    let mut faults = Vec::new();
    for (place, own) in places {
        let runs_there = |test: &str| {
            let name = test.rsplit("::").next();
            tests
                .iter()
                .any(|it| it.starts_with(place) && it.rsplit("::").next() == name)
        };
        let missing = Vec::from_iter(
            tests
                .iter()
                .copied()
                .filter(is_general)
                .filter(|it| !runs_there(it)),
        );
        let starts = Vec::from_iter(
            ANYWHERE
                .iter()
                .chain(own.iter().copied().flatten())
                .flat_map(|(starts, _)| starts.split(' ')),
        );
        let unexplained = missing
            .iter()
            .filter(|test| !starts.iter().any(|start| test.starts_with(start)));
        faults.extend(unexplained.map(|test| format!("{test} is not in {place}")));
        let stale = starts
            .iter()
            .filter(|start| !missing.iter().any(|test| test.starts_with(*start)));
        let stale = stale.filter(|start| cfg!(target_arch = "x86_64") || !start.contains("32_bit"));
        faults.extend(stale.map(|start| format!("{start} needs no exception from {place}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
