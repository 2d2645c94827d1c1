//! Compiles rules to classic BPF.
//!
//! When a filter is installed the kernel runs it once for every call number, so a linear list
//! makes start-up quadratic. This one is a binary search over ranges of numbers with one answer.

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
    let mut program = vec![
        statement(LOAD, ARCH),
        branch(IF_EQUAL, AUDIT_ARCH, 1, 0),
        statement(RETURN, Action::KillProcess.code()),
        statement(LOAD, NUMBER),
    ];
    program.extend(search(&ranges));
    program
}

fn search(ranges: &[(u32, &Rule)]) -> Vec<Instruction> {
    match ranges.split_at(ranges.len() / 2) {
        (_, []) => Vec::new(),
        ([], [(_, rule), ..]) => decide(rule),
        (lower, upper @ [(boundary, _), ..]) => {
            let mut code = skip_when(true, IF_AT_LEAST, *boundary, search(lower));
            code.extend(search(upper));
            code
        }
    }
}

fn decide(rule: &Rule) -> Vec<Instruction> {
    let mut code = Vec::new();
    for case in &rule.cases {
        let matched = vec![statement(RETURN, case.action.code())];
        code.extend(case.tests.iter().rfold(matched, |rest, test| {
            let offset = ARGUMENTS + 8 * u32::from(test.argument) + 4 * u32::from(test.high_half);
            let (fails_if, comparison) = match test.relation {
                Relation::Equal => (false, IF_EQUAL),
                Relation::Unequal => (true, IF_EQUAL),
                Relation::AtLeast => (false, IF_AT_LEAST),
                Relation::Below => (true, IF_AT_LEAST),
            };
            let mut code = vec![statement(LOAD, offset)];
            code.extend((test.mask != u32::MAX).then(|| statement(AND, test.mask)));
            code.extend(skip_when(fails_if, comparison, test.value, rest));
            code
        }));
    }
    code.push(statement(RETURN, rule.otherwise.code()));
    code
}

/// `block`, behind a comparison that jumps over it when its result is `result`.
fn skip_when(
    result: bool,
    comparison: u32,
    operand: u32,
    block: Vec<Instruction>,
) -> Vec<Instruction> {
    let ordered = |skip, stay| if result { (skip, stay) } else { (stay, skip) };
    let mut code = match u8::try_from(block.len()) {
        Ok(length) => {
            let (if_true, if_false) = ordered(length, 0);
            vec![branch(comparison, operand, if_true, if_false)]
        }
        Err(_) => {
            let (if_true, if_false) = ordered(0, 1);
            let length = u32::try_from(block.len()).unwrap_or(u32::MAX);
            vec![
                branch(comparison, operand, if_true, if_false),
                statement(JUMP, length),
            ]
        }
    };
    code.extend(block);
    code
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
