//! The built-in filter.

use fumehood_sys::seccomp::{Instruction, SIGNATURE_CALL, SIGNATURE_ERRNO};
use syscalls::Sysno;

use super::allowlist::{ALLOWED, CHANGE_IDS, FILE_CONTROLS, FORBIDDEN, TRACING};
use super::compile::{Action, Relation, Rule, Table, Test, compile};

pub fn rule_for(table: &mut Table, call: Sysno) -> &mut Rule {
    table
        .entry(call.id().cast_unsigned())
        .or_insert(Rule::always(UNLISTED))
}

pub const UNLISTED: Action = Action::Errno(libc::ENOSYS);
const FORBID: Action = Action::Errno(libc::EPERM);

const NAMESPACE_FLAGS: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Calls that give a file a mode: which argument holds it, and which holds open flags.
const SET_MODE: &[(Sysno, u8, Option<u8>)] = &[
    (Sysno::openat, 3, Some(2)),
    (Sysno::mknodat, 2, None),
    (Sysno::fchmod, 1, None),
    (Sysno::fchmodat, 2, None),
    (Sysno::fchmodat2, 2, None),
    #[cfg(target_arch = "x86_64")]
    (Sysno::open, 2, Some(1)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (Sysno::mknod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chmod, 1, None),
];

/// What about a run changes its filter.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Files are on the host, where a set-user-ID one would lend its owner's rights to anyone.
    pub writes_to_host: bool,
    /// The kernel still refuses them for init, which is not dumpable, and for the host's processes.
    pub allows_ptrace: bool,
    /// The command is uid 0, and there is no other id.
    pub is_root: bool,
}

/// Unlisted calls get ENOSYS, so that libraries fall back as on an older kernel. `clone3` and
/// `openat2` are among them, because a filter cannot read flags that are passed in memory.
pub fn built_in(options: Options) -> Vec<Instruction> {
    compile(&table(options), UNLISTED)
}

pub fn table(options: Options) -> Table {
    let allowed = ALLOWED
        .iter()
        .map(|call| (*call, Rule::always(Action::Allow)));
    let forbidden = FORBIDDEN.iter().map(|call| (*call, Rule::always(FORBID)));
    let modes = SET_MODE.iter().filter(|_| options.writes_to_host);
    // Root's packages ask for those bits, and the guard makes the call without them.
    let answer = if options.is_root {
        Action::Notify
    } else {
        FORBID
    };
    let modes = modes.map(|&(call, mode, flags)| (call, no_set_id(mode, flags, answer)));
    let mut table = Table::new();
    // A later rule for a call replaces an earlier one.
    for (call, rule) in allowed.chain(forbidden).chain(by_argument()).chain(modes) {
        table.insert(call.id().cast_unsigned(), rule);
    }
    for call in TRACING.iter().filter(|_| options.allows_ptrace) {
        *rule_for(&mut table, *call) = Rule::always(Action::Allow);
    }
    if options.is_root {
        pretend_to_change_ids(&mut table);
    }
    table.insert(SIGNATURE_CALL, Rule::always(Action::Errno(SIGNATURE_ERRNO)));
    table
}

fn is(argument: u8, value: i32) -> Test {
    Test::is(argument, value.cast_unsigned())
}

fn has_any(argument: u8, flags: i32) -> Test {
    Test::has_any(argument, flags.cast_unsigned())
}

fn by_argument() -> [(Sysno, Rule); 9] {
    let allow = || Rule::always(Action::Allow);
    let harmless_unshare = libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SYSVSEM;
    // The 32-bit personality, an old version in `uname`, and the fixed layout that sanitizers want.
    let harmless_personality = 0x8 | libc::UNAME26 | libc::ADDR_NO_RANDOMIZE;
    // Typing into a terminal, pasting into it, redirecting the console, loading a line discipline.
    let terminal_attacks = [
        libc::TIOCSTI,
        libc::TIOCLINUX,
        libc::TIOCCONS,
        libc::TIOCSETD,
    ];
    // At any limit but init's, a crash would start the host's core handler. Programs that turn
    // dumps off check the result, so they are told that it worked.
    let (ignore, is_core) = (Action::Errno(0), |argument| {
        Test::is(argument, libc::RLIMIT_CORE as _)
    });
    let sets = |high_half| Test {
        high_half,
        ..Test::has_any(2, u32::MAX)
    };
    // Either of the two requests that lock a user's encrypted folders.
    let removes_key = Test {
        mask: 0xfffe,
        ..Test::is(1, 0x6618)
    };
    [
        (Sysno::setrlimit, allow().when(&[is_core(0)], ignore)),
        (
            Sysno::prlimit64,
            allow()
                .when(&[is_core(1), sets(false)], ignore)
                .when(&[is_core(1), sets(true)], ignore),
        ),
        (Sysno::fcntl, file_controls()),
        (
            Sysno::clone,
            allow().when(&[has_any(0, NAMESPACE_FLAGS)], FORBID),
        ),
        (
            Sysno::unshare,
            allow().when(&[has_any(0, !harmless_unshare)], FORBID),
        ),
        (
            Sysno::personality,
            allow()
                .when(&[is(0, -1)], Action::Allow)
                .when(&[has_any(0, !harmless_personality)], FORBID),
        ),
        (
            Sysno::ioctl,
            (terminal_attacks.into_iter())
                .fold(allow().when(&[removes_key], FORBID), |rule, request| {
                    rule.when(&[Test::is(1, request as u32)], FORBID)
                }),
        ),
        (Sysno::socket, sockets()),
        (
            Sysno::socketpair,
            Rule::always(Action::Errno(libc::EOPNOTSUPP))
                .when(&[is(0, libc::AF_UNIX)], Action::Allow),
        ),
    ]
}

/// Any other command gets EINVAL, as on a kernel that does not know it.
fn file_controls() -> Rule {
    let bound = |relation, value| Test {
        relation,
        ..Test::is(1, value)
    };
    // The gaps are refused, so that the guard can still add cases for what is allowed.
    let starts = FILE_CONTROLS.iter().skip(1).map(|next| Some(*next.start()));
    let gaps = FILE_CONTROLS.iter().zip(starts.chain([None]));
    gaps.fold(Rule::always(Action::Allow), |rule, (allowed, next)| {
        let mut tests = vec![bound(Relation::AtLeast, allowed.end() + 1)];
        tests.extend(next.map(|next| bound(Relation::Below, next)));
        rule.when(&tests, Action::Errno(libc::EINVAL))
    })
}

/// Other families and protocols load kernel modules, and vsock crosses network namespaces.
fn sockets() -> Rule {
    let mut rule = Rule::always(Action::Errno(libc::EAFNOSUPPORT))
        .when(&[is(0, libc::AF_UNIX)], Action::Allow)
        // `getifaddrs` asks the kernel through this.
        .when(
            &[is(0, libc::AF_NETLINK), is(2, libc::NETLINK_ROUTE)],
            Action::Allow,
        );
    for family in [libc::AF_INET, libc::AF_INET6] {
        for (kind, protocol) in [
            (libc::SOCK_STREAM, libc::IPPROTO_TCP),
            (libc::SOCK_DGRAM, libc::IPPROTO_UDP),
        ] {
            let kind = Test {
                mask: 0xf,
                ..is(1, kind)
            };
            rule = rule
                .when(&[is(0, family), kind, is(2, 0)], Action::Allow)
                .when(&[is(0, family), kind, is(2, protocol)], Action::Allow);
        }
        rule = rule.when(&[is(0, family)], Action::Errno(libc::EPROTONOSUPPORT));
    }
    rule
}

fn no_set_id(mode: u8, flags: Option<u8>, answer: Action) -> Rule {
    // An open that creates nothing leaves junk in its mode argument.
    let creates = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
    let mut tests = Vec::from_iter(flags.map(|flags| has_any(flags, creates)));
    tests.push(Test::has_any(mode, libc::S_ISUID | libc::S_ISGID));
    Rule::always(Action::Allow).when(&tests, answer)
}

/// Package managers and archivers take a failure of these for a fault. They succeed, and do nothing.
pub fn pretend_to_change_ids(table: &mut Table) {
    for call in CHANGE_IDS {
        *rule_for(table, *call) = Rule::always(Action::Errno(0));
    }
}

pub fn clear_set_id(call: Sysno, arguments: &mut [u64; 6]) {
    let place = SET_MODE.iter().find(|(it, ..)| *it == call);
    if let Some(mode) = place.and_then(|(_, mode, _)| arguments.get_mut(usize::from(*mode))) {
        *mode &= !u64::from(libc::S_ISUID | libc::S_ISGID);
    }
}
