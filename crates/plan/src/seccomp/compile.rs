//! Compiles rules to classic BPF.
//!
//! When a filter is installed the kernel runs it once for every call number, so a linear list
//! makes start-up quadratic. This one is a binary search over ranges of numbers with one answer.
//! The kernel also compiles each instruction, so returns and loads are shared.

use fumehood_sys::seccomp::Instruction;
use std::collections::BTreeMap;

#[cfg(target_arch = "x86_64")]
pub(super) const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub(super) const AUDIT_ARCH: u32 = 0xc000_00b7;

// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const AND: u32 = libc::BPF_ALU | libc::BPF_AND | libc::BPF_K;
const JUMP: u32 = libc::BPF_JMP | libc::BPF_JA;
const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    Errno(i32),
    KillProcess,
    KillThread,
    Trap,
    Log,
    /// Waits for the guard's answer.
    Notify,
}

impl Action {
    pub fn code(self) -> u32 {
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Errno(errno) => libc::SECCOMP_RET_ERRNO | (errno.cast_unsigned() & 0xffff),
            Self::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
            Self::KillThread => libc::SECCOMP_RET_KILL_THREAD,
            Self::Trap => libc::SECCOMP_RET_TRAP,
            Self::Log => libc::SECCOMP_RET_LOG,
            Self::Notify => libc::SECCOMP_RET_USER_NOTIF,
        }
    }

    /// Of several filters' answers, the kernel takes the one for which this is least.
    pub fn leniency(self) -> i32 {
        (self.code() & libc::SECCOMP_RET_ACTION_FULL).cast_signed()
    }

    pub fn lets_through(self) -> bool {
        matches!(self, Self::Allow | Self::Log)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    AtLeast,
    Below,
}

/// Compares one masked half of an argument. The kernel drops the high half of an `int`, so a
/// built-in rule that looked at it could be stepped round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Test {
    pub argument: u8,
    pub high_half: bool,
    pub mask: u32,
    pub relation: Relation,
    pub value: u32,
}

impl Test {
    pub const fn is(argument: u8, value: u32) -> Self {
        Self {
            argument,
            high_half: false,
            mask: u32::MAX,
            relation: Relation::Equal,
            value,
        }
    }

    /// Where in `seccomp_data` it looks, and through which mask.
    fn subject(&self) -> (u32, u32) {
        let offset = ARGUMENTS + 8 * u32::from(self.argument) + 4 * u32::from(self.high_half);
        (offset, self.mask)
    }

    fn passes(&self, arguments: [u64; 6]) -> bool {
        let whole = arguments
            .get(usize::from(self.argument))
            .copied()
            .unwrap_or(0);
        let half = (whole >> if self.high_half { 32 } else { 0 }) as u32 & self.mask;
        match self.relation {
            Relation::Equal => half == self.value,
            Relation::Unequal => half != self.value,
            Relation::AtLeast => half >= self.value,
            Relation::Below => half < self.value,
        }
    }

    pub const fn has_any(argument: u8, mask: u32) -> Self {
        Self {
            mask,
            relation: Relation::Unequal,
            ..Self::is(argument, 0)
        }
    }
}

/// An action for calls that pass every test.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Case {
    pub tests: Vec<Test>,
    pub action: Action,
}

/// The first case that matches decides.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub cases: Vec<Case>,
    pub otherwise: Action,
}

impl Rule {
    pub const fn always(otherwise: Action) -> Self {
        Self {
            cases: Vec::new(),
            otherwise,
        }
    }

    pub fn action_for(&self, arguments: [u64; 6]) -> Action {
        let passes = |case: &&Case| case.tests.iter().all(|test| test.passes(arguments));
        self.cases
            .iter()
            .find(passes)
            .map_or(self.otherwise, |case| case.action)
    }

    pub fn when(mut self, tests: &[Test], action: Action) -> Self {
        self.cases.push(Case {
            tests: tests.to_vec(),
            action,
        });
        self
    }
}

/// Rules by call number.
pub type Table = BTreeMap<u32, Rule>;

/// Numbers outside `table`, those of the x32 ABI among them, get `unknown`. A call through another
/// architecture's entry, where the numbers mean other things, kills the process.
pub fn compile(table: &Table, unknown: Action) -> Vec<Instruction> {
    let unknown = Rule::always(unknown);
    let mut ranges: Vec<(u32, &Rule)> = vec![(0, &unknown)];
    for (&number, rule) in table {
        ranges.pop_if(|(start, _)| *start == number);
        if ranges.last().is_none_or(|(_, last)| *last != rule) {
            ranges.push((number, rule));
        }
        ranges.extend(number.checked_add(1).map(|next| (next, &unknown)));
    }
    let mut program = Backwards::default();
    let found = program.search(&ranges);
    let own = program.prefix(statement(LOAD, NUMBER), found);
    let foreign = Target::Return(Action::KillProcess);
    let checked = program.branch(IF_EQUAL, AUDIT_ARCH, [own, foreign]);
    program.prefix(statement(LOAD, ARCH), checked);
    program.code.into_iter().rev().collect()
}

#[derive(Clone, Copy)]
enum Target {
    Return(Action),
    /// Counted from the program's end.
    At(usize),
}

/// A program that is written from its end, so that each jump's target exists already.
#[derive(Default)]
struct Backwards {
    code: Vec<Instruction>,
    /// Where each return is.
    returns: Vec<(Action, usize)>,
}

impl Backwards {
    fn search(&mut self, ranges: &[(u32, &Rule)]) -> Target {
        match ranges.split_at(ranges.len() / 2) {
            (_, []) => Target::Return(Action::KillProcess),
            ([], [(_, rule), ..]) => self.decide(rule),
            (lower, upper @ [(boundary, _), ..]) => {
                let halves = [self.search(upper), self.search(lower)];
                self.branch(IF_AT_LEAST, *boundary, halves)
            }
        }
    }

    fn decide(&mut self, rule: &Rule) -> Target {
        let mut next_case = Target::Return(rule.otherwise);
        for (number, case) in rule.cases.iter().enumerate().rev() {
            let earlier = number.checked_sub(1).and_then(|it| rule.cases.get(it));
            let mut next = Target::Return(case.action);
            for (place, test) in case.tests.iter().enumerate().rev() {
                // A case's first test is reached from any test of the case before.
                let before = match place {
                    0 => earlier.map(|case| case.tests.as_slice()),
                    _ => case.tests.get(place - 1..place),
                };
                let is_loaded =
                    before.is_some_and(|all| all.iter().all(|it| it.subject() == test.subject()));
                next = self.test(test, is_loaded, [next, next_case]);
            }
            next_case = next;
        }
        next_case
    }

    fn test(&mut self, test: &Test, is_loaded: bool, [passed, failed]: [Target; 2]) -> Target {
        let (comparison, targets) = match test.relation {
            Relation::Equal => (IF_EQUAL, [passed, failed]),
            Relation::Unequal => (IF_EQUAL, [failed, passed]),
            Relation::AtLeast => (IF_AT_LEAST, [passed, failed]),
            Relation::Below => (IF_AT_LEAST, [failed, passed]),
        };
        let mut start = self.branch(comparison, test.value, targets);
        if is_loaded {
            return start;
        }
        let (offset, mask) = test.subject();
        if mask != u32::MAX {
            start = self.prefix(statement(AND, mask), start);
        }
        self.prefix(statement(LOAD, offset), start)
    }

    fn branch(&mut self, comparison: u32, operand: u32, targets: [Target; 2]) -> Target {
        // Reaching the second may put one instruction before the first.
        let places = targets.map(|target| self.bring_within(u8::MAX - 1, target));
        let [if_true, if_false] = places.map(|place| self.distance_to(place) as u8);
        Target::At(self.push(branch(comparison, operand, if_true, if_false)))
    }

    /// Writes an instruction that goes on to `next`.
    fn prefix(&mut self, instruction: Instruction, next: Target) -> Target {
        self.bring_within(0, next);
        Target::At(self.push(instruction))
    }

    /// Returns the place of `target`, or of a new instruction that leads to it.
    fn bring_within(&mut self, reach: u8, target: Target) -> usize {
        let is_near = |place: usize| self.distance_to(place) <= reach.into();
        match target {
            Target::At(place) if is_near(place) => place,
            Target::At(place) => self.push(statement(JUMP, self.distance_to(place) as u32)),
            Target::Return(action) => {
                let written = self.returns.iter().rfind(|(it, _)| *it == action);
                if let Some(&(_, place)) = written.filter(|(_, place)| is_near(*place)) {
                    return place;
                }
                let place = self.push(statement(RETURN, action.code()));
                self.returns.push((action, place));
                place
            }
        }
    }

    /// From the instruction that is written next.
    fn distance_to(&self, place: usize) -> usize {
        self.code.len() - place - 1
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.code.push(instruction);
        self.code.len() - 1
    }
}

const fn statement(code: u32, operand: u32) -> Instruction {
    branch(code, operand, 0, 0)
}

const fn branch(code: u32, operand: u32, if_true: u8, if_false: u8) -> Instruction {
    Instruction {
        code: code as u16,
        if_true,
        if_false,
        operand,
    }
}

#[cfg(test)]
pub(super) mod tests;
