use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::seccomp::{Options, built_in};

/// Only libseccomp emits this.
const IF_ABOVE: u32 = libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K;

/// Runs a program as the kernel would, and counts its steps.
pub fn interpret(
    program: &[Instruction],
    arch: u32,
    number: u32,
    arguments: [u64; 6],
) -> (u32, usize) {
    let mut data = vec![number, arch, 0, 0];
    data.extend(
        arguments
            .iter()
            .flat_map(|word| [*word as u32, (word >> 32) as u32]),
    );
    let (mut next, mut register) = (0, 0);
    for steps in 1.. {
        let Instruction {
            code,
            if_true,
            if_false,
            operand,
        } = program[next];
        let branch = |holds| usize::from(if holds { if_true } else { if_false });
        next += 1;
        match u32::from(code) {
            LOAD => register = data[operand as usize / 4],
            AND => register &= operand,
            JUMP => next += operand as usize,
            IF_EQUAL => next += branch(register == operand),
            IF_AT_LEAST => next += branch(register >= operand),
            IF_ABOVE => next += branch(register > operand),
            RETURN => return (operand, steps),
            other => panic!("unknown opcode {other}"),
        }
    }
    unreachable!()
}

fn rules() -> impl Strategy<Value = Rule> {
    let action = || {
        (0..3).prop_map(|errno| {
            if errno == 0 {
                Action::Allow
            } else {
                Action::Errno(errno)
            }
        })
    };
    let test = (
        // Often the same one, so that tests share a load.
        prop_oneof![Just(0), 0u8..6],
        prop_oneof![Just(u32::MAX), 0u32..4],
        0u32..3,
        any::<bool>(),
    )
        .prop_map(|(argument, mask, value, equal)| Test {
            mask,
            relation: if equal {
                Relation::Equal
            } else {
                Relation::Unequal
            },
            ..Test::is(argument, value)
        });
    let case = (vec(test, 0..3), action()).prop_map(|(tests, action)| Case { tests, action });
    (prop_oneof![Just(Vec::new()), vec(case, 0..3)], action())
        .prop_map(|(cases, otherwise)| Rule { cases, otherwise })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_program_answers_as_its_table_does(
        table in btree_map(0u32..300, rules(), 0..250),
        low_halves in proptest::array::uniform6(0u64..4),
        high_half in any::<u32>(),
    ) {
        let program = compile(&table, Action::Errno(1));
        let arguments = low_halves.map(|low| low | u64::from(high_half) << 32);
        let passes = |test: &Test| {
            (arguments[usize::from(test.argument)] as u32 & test.mask == test.value) == (test.relation == Relation::Equal)
        };
        for number in (0..302).chain([1 << 30, u32::MAX]) {
            let expected = table.get(&number).map_or(Action::Errno(1), |rule| {
                let case = rule.cases.iter().find(|case| case.tests.iter().all(passes));
                case.map_or(rule.otherwise, |case| case.action)
            });
            prop_assert_eq!(interpret(&program, AUDIT_ARCH, number, arguments).0, expected.code());
        }
    }
}

#[test]
fn the_built_in_filter_is_shallow_and_closed_to_other_abis() {
    let program = built_in(Options::default());
    let read = libc::SYS_read as u32;
    let (action, steps) = interpret(&program, AUDIT_ARCH, read, [0; 6]);
    assert_eq!(action, Action::Allow.code());
    assert!(steps <= 13, "{steps} steps");
    let x32 = interpret(&program, AUDIT_ARCH, read | 1 << 30, [0; 6]).0;
    assert_eq!(x32, Action::Errno(libc::ENOSYS).code());
    let i386 = interpret(&program, 0x4000_0003, read, [0; 6]).0;
    assert_eq!(i386, Action::KillProcess.code());
}
