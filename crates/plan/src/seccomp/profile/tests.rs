use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::format::{MAX_INSTRUCTIONS, name_of, number_of};
use super::*;
use crate::seccomp::compile::AUDIT_ARCH;
use crate::seccomp::compile::tests::interpret;
use crate::seccomp::{Action, Instruction, Options, UNLISTED, built_in, rules};

/// In the order of libseccomp's `scmp_compare`, which counts from 1.
const OPERATORS: [&str; 7] = ["NE", "LT", "LE", "EQ", "GE", "GT", "MASKED_EQ"];
const CALLS: &[&str] = &["read", "kill", "mmap", "socket", "ioctl", "clone", "ptrace"];
const EDGES: &[u64] = &[
    0,
    1,
    2,
    10,
    0xffff_ffff,
    1 << 32,
    (1 << 32) + 2,
    2 << 32,
    u64::MAX,
];

fn action_code(action: &Value, errno: &Value) -> u32 {
    match action.as_str().unwrap() {
        "SCMP_ACT_ALLOW" => 0x7fff_0000,
        "SCMP_ACT_LOG" => 0x7ffc_0000,
        "SCMP_ACT_ERRNO" => 0x5_0000 | errno.as_u64().unwrap_or(1) as u32,
        "SCMP_ACT_TRAP" => 0x3_0000,
        "SCMP_ACT_KILL" => 0,
        "SCMP_ACT_KILL_PROCESS" => 0x8000_0000,
        other => panic!("{other}"),
    }
}

/// Compiles a profile with libseccomp, which is handed the rules as runc hands them over.
fn by_libseccomp(profile: &Value) -> Vec<Instruction> {
    static ORACLE: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let oracle = std::env::current_exe()
            .unwrap()
            .with_file_name("seccomp-oracle");
        let fresh = oracle.with_extension(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/seccomp/profile/oracle.c");
        let built = Command::new("cc")
            .args([source, "-lseccomp", "-o"])
            .arg(&fresh)
            .status();
        assert!(
            built.is_ok_and(|status| status.success()),
            "this test needs cc and libseccomp-dev"
        );
        std::fs::rename(fresh, &oracle).unwrap();
        oracle
    });
    let default = action_code(&profile["defaultAction"], &profile["defaultErrnoRet"]);
    let mut input = format!("{default}\n");
    for rule in profile["syscalls"].as_array().unwrap() {
        let action = action_code(&rule["action"], &rule["errnoRet"]);
        let comparisons = rule["args"].as_array().unwrap();
        for name in rule["names"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|_| action != default)
        {
            input += &format!("{} {action} {}", name.as_str().unwrap(), comparisons.len());
            for each in comparisons {
                let operator = OPERATORS
                    .iter()
                    .position(|op| each["op"] == format!("SCMP_CMP_{op}"));
                let (index, value, second) = (&each["index"], &each["value"], &each["valueTwo"]);
                input += &format!(" {index} {} {value} {second}", operator.unwrap() + 1);
            }
            input += "\n";
        }
    }
    let mut oracle = Command::new(&*ORACLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    oracle
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = oracle.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "libseccomp refused: {}",
        output.status
    );
    let instruction = |&[a, b, if_true, if_false, c, d, e, f]: &[u8; 8]| Instruction {
        code: u16::from_ne_bytes([a, b]),
        if_true,
        if_false,
        operand: u32::from_ne_bytes([c, d, e, f]),
    };
    output
        .stdout
        .as_chunks()
        .0
        .iter()
        .map(instruction)
        .collect()
}

fn parse(profile: &Value) -> Result<Profile, String> {
    Profile::parse("test".into(), &profile.to_string())
}

fn answer(program: &[Instruction], call: &str, arguments: [u64; 6]) -> u32 {
    interpret(program, AUDIT_ARCH, number_of(call).unwrap(), arguments).0
}

/// Profiles with rules that cannot overlap, since libseccomp does not say which would win: each
/// call has one rule, or several that ask for different values of its first argument.
fn profiles(most_comparisons: usize) -> impl Strategy<Value = Value> {
    let action = || {
        let names = select(&[
            "ALLOW",
            "ALLOW",
            "ERRNO",
            "ERRNO",
            "LOG",
            "TRAP",
            "KILL",
            "KILL_PROCESS",
        ]);
        (names.prop_map(|name| format!("SCMP_ACT_{name}")), 1..3)
    };
    let comparison = |index: u8, op: &str, value: u64, second: u64| json!({ "index": index, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": second });
    let any = btree_map(
        0u8..6,
        (select(&OPERATORS), select(EDGES), select(EDGES)),
        0..=most_comparisons,
    )
    .prop_map(move |all| {
        vec![Vec::from_iter(
            all.into_iter()
                .map(|(i, (op, a, b))| comparison(i, op, a, b)),
        )]
    });
    let exact = btree_set(select(EDGES), 1..3).prop_map(move |values| {
        Vec::from_iter(
            values
                .into_iter()
                .map(|value| vec![comparison(0, "EQ", value, 0)]),
        )
    });
    let calls = btree_map(
        select(CALLS),
        (prop_oneof![3 => any, 1 => exact], vec(action(), 2)),
        0..5,
    );
    (action(), calls).prop_map(|((default, errno), calls)| {
        let rules = calls.into_iter().flat_map(|(name, (rules, actions))| {
            rules.into_iter().zip(actions).map(move |(args, (action, errno))| {
                json!({ "names": [name], "action": action, "errnoRet": errno, "args": args })
            })
        });
        json!({ "defaultAction": default, "defaultErrnoRet": errno, "syscalls": Vec::from_iter(rules) })
    })
}

fn arguments() -> impl Strategy<Value = Vec<[u64; 6]>> {
    let of_built_in_rules = select(&[6, 16, 17, 0x40, 0o4755, 0x5412, 0x1000_0000, 0x80001]);
    let near_an_edge =
        (select(EDGES), -1i64..=1).prop_map(|(edge, by)| edge.wrapping_add_signed(by));
    let argument = prop_oneof![2 => near_an_edge, 1 => of_built_in_rules];
    vec(proptest::array::uniform6(argument), 100)
}

/// Checks what libseccomp makes of the exported profile against two filters stacked by the kernel.
fn assert_export_stacks(profile: Option<&Profile>, calls: &[&str], samples: &[[u64; 6]]) {
    let options = Options {
        is_root: false,
        writes_to_host: true,
        allows_ptrace: false,
    };
    let merged = by_libseccomp(&for_container(options, profile).unwrap());
    assert!(
        merged.len() <= MAX_INSTRUCTIONS,
        "{} instructions",
        merged.len()
    );
    let (built_in, table) = (built_in(options), rules::table(options));
    for (call, &arguments) in calls
        .iter()
        .flat_map(|call| samples.iter().map(move |each| (call, each)))
    {
        let as_the_kernel_reads = std::array::from_fn(|index| {
            let rule = table.get(&number_of(call).unwrap());
            let is_int = rule.is_some_and(|rule| export::reads_as_int(rule, index as u8));
            arguments[index] & if is_int { 0xffff_ffff } else { u64::MAX }
        });
        let newest_first = profile
            .map(Profile::program)
            .into_iter()
            .chain([&built_in[..]]);
        let answers = newest_first.map(|program| answer(program, call, as_the_kernel_reads));
        let expected = answers.min_by_key(|code| (code & 0xffff_0000).cast_signed());
        assert_eq!(
            Some(answer(&merged, call, arguments)),
            expected,
            "{call}{arguments:x?}"
        );
    }
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn the_compiler_answers_as_libseccomp_does(profile in profiles(3), samples in arguments()) {
        let (ours, theirs) = (parse(&profile).unwrap(), by_libseccomp(&profile));
        for call in CALLS {
            for &arguments in &samples {
                let [ours, theirs] = [ours.program(), &theirs].map(|program| answer(program, call, arguments));
                prop_assert_eq!(ours, theirs, "{}{:x?}", call, arguments);
            }
        }
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn a_container_gets_the_built_in_filter_and_the_profile_stacked(profile in profiles(1), samples in arguments()) {
        let profile = parse(&profile).unwrap();
        // A comparison of a whole argument, crossed with the built-in rules, can be too much.
        prop_assume!(for_container(Options::default(), Some(&profile)).is_ok());
        assert_export_stacks(Some(&profile), CALLS, &samples);
    }
}

proptest! {
    #![proptest_config(config(3))]

    #[test]
    fn a_container_gets_the_built_in_filter(samples in arguments()) {
        // libseccomp may not know the calls that are newer than this one.
        let calls = Vec::from_iter((0..=libc::SYS_faccessat2 as u32).filter_map(name_of));
        assert_export_stacks(None, &calls, &samples);
    }
}

fn kill_is_denied(rule: &str, arguments: [u64; 6]) -> bool {
    let text = format!(
        "\u{feff}{{\"defaultAction\": \"SCMP_ACT_ALLOW\",\r\n\"syscalls\": [{{\"name\": \"kill\", \"action\": \"SCMP_ACT_ERRNO\", {rule}}}]}}"
    );
    let profile = Profile::parse("test".into(), &text).unwrap();
    answer(profile.program(), "kill", arguments) == Action::Errno(libc::EPERM).code()
}

#[test]
fn a_rule_applies_when_every_include_holds_and_no_exclude_does() {
    for (rule, applies) in [
        (
            r#""args": null, "includes": {}, "excludes": {"caps": []}"#,
            true,
        ),
        (
            r#""includes": {"arches": ["amd64", "arm64"], "minKernel": "4.8"}"#,
            true,
        ),
        (
            r#""includes": {"arches": ["amd64", "arm64"], "minKernel": "99.0"}"#,
            false,
        ),
        (r#""includes": {"arches": ["s390"]}"#, false),
        (r#""includes": {"caps": ["CAP_KILL"]}"#, false),
        (
            r#""excludes": {"caps": ["CAP_KILL"], "arches": ["s390"]}"#,
            true,
        ),
        (
            r#""excludes": {"caps": ["CAP_KILL"], "minKernel": "4.8"}"#,
            false,
        ),
    ] {
        assert_eq!(kill_is_denied(rule, [0; 6]), applies, "{rule}");
    }
}

#[test]
fn a_repeated_index_makes_comparisons_alternatives() {
    let rule = |second: u8| {
        format!(
            r#""args": [{{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}}, {{"index": {second}, "value": 2, "op": "SCMP_CMP_EQ"}}]"#
        )
    };
    assert!(kill_is_denied(&rule(0), [2; 6]));
    assert!(!kill_is_denied(&rule(0), [3; 6]));
    assert!(!kill_is_denied(&rule(1), [2; 6]));
    assert!(kill_is_denied(&rule(1), [1, 2, 0, 0, 0, 0]));
}

#[test]
fn an_allowlist_leaves_enosys_to_the_calls_that_libraries_fall_back_from() {
    let profile = parse(&json!({ "defaultAction": "SCMP_ACT_ERRNO" })).unwrap();
    assert_eq!(answer(profile.program(), "clone3", [0; 6]), UNLISTED.code());
    assert_eq!(
        answer(profile.program(), "clone", [0; 6]),
        Action::Errno(libc::EPERM).code()
    );
}

#[test]
fn a_faulty_profile_is_refused_with_the_cause() {
    let with = |rule: Value| json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule] });
    let compare = |index| json!({ "index": index, "value": 1, "op": "SCMP_CMP_GT" });
    let trap = |names: &[&str], args: Vec<Value>| {
        with(json!({ "names": names, "action": "SCMP_ACT_TRAP", "args": args }))
    };
    for (profile, cause) in [
        (json!({}), "missing field `defaultAction`"),
        (
            json!({ "defaultAction": "SCMP_ACT_ALLOW", "sycalls": [] }),
            "unknown field `sycalls`",
        ),
        (
            json!({ "defaultAction": "SCMP_ACT_NOTIFY" }),
            "`SCMP_ACT_NOTIFY`",
        ),
        (
            json!({ "defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 5000 }),
            "no error number",
        ),
        (trap(&[], Vec::new()), "rule 1: it has no \"names\""),
        (
            trap(&["kill"], vec![compare(6)]),
            "rule 1: a call has no argument 6",
        ),
        (
            trap(CALLS, (0..6).map(compare).collect()),
            "4096 instructions",
        ),
    ] {
        let error = parse(&profile).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_profile_with_ranges_like_dockers_default_fits_a_container() {
    let allow = |name: &str, op: &str, value: u64| {
        let args =
            [json!({ "index": 0, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": 0 })];
        json!({ "names": [name], "action": "SCMP_ACT_ALLOW", "args": args })
    };
    let mut rules = vec![allow("socket", "LT", 30), allow("socket", "GT", 41)];
    rules.extend([0, 8, 1 << 17, 0xffff_ffff].map(|value| allow("personality", "EQ", value)));
    let profile = parse(&json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules })).unwrap();
    let samples = [0, 1, 8, 35, 42, 0xffff_ffff, u64::MAX].map(|first| [first, 1, 0, 0, 0, 0]);
    assert_export_stacks(Some(&profile), &["socket", "personality"], &samples);
}
