//! Which calls seccomp hands to the guard.

use fumehood_plan::Traps;
use syscalls::Sysno;

use crate::git::{DRAFT_CALLS, DRAFT_DESCRIPTOR};
use crate::host::Host;
use crate::request::{Request, WRITE_FLAGS};
use crate::sizes::Sizes;
use crate::tracers;
use fumehood_plan::seccomp::{
    self, Action, Instruction, Options, Rule, SIGNATURE_CALL, Table, Test, UNLISTED, compile,
    rule_for,
};

/// The types of request by which file systems change a file, or make a folder, through a descriptor
/// that is open only for reading: ext4 and its kin in two, FAT, XFS, F2FS, Btrfs and bcachefs.
const FILE_SYSTEM_IOCTL_TYPES: [u32; 7] = [0x6600, 0x7600, 0x7200, 0x5800, 0xf500, 0x9400, 0xbc00];
/// Of those: two that clone into a descriptor that is open for writing, and four that only read the
/// flags, in two forms, the generation and the extents.
const HARMLESS_IOCTLS: [u32; 6] = [
    0x4004_9409,
    0x4020_940d,
    0x8008_6601,
    0x801c_581f,
    0x8008_7601,
    0xc020_660b,
];

pub fn for_guard() -> Vec<Instruction> {
    let mut table = seccomp::table(Options::default());
    for call in [
        Sysno::openat2,
        Sysno::process_vm_readv,
        Sysno::process_vm_writev,
        Sysno::pidfd_getfd,
    ] {
        *rule_for(&mut table, call) = Rule::always(Action::Allow);
    }
    compile(&table, UNLISTED)
}

pub fn for_command(
    options: Options,
    traps: Traps,
    sizes: Sizes,
    host: Option<&Host>,
) -> Vec<Instruction> {
    let mut table = seccomp::table(options);
    for (_, rule) in table
        .iter_mut()
        .filter(|(number, _)| traps.explains && **number != SIGNATURE_CALL)
    {
        let actions = rule
            .cases
            .iter_mut()
            .map(|case| &mut case.action)
            .chain([&mut rule.otherwise]);
        actions
            .filter(|action| !matches!(action, Action::Allow | Action::Errno(0)))
            .for_each(|action| *action = Action::Notify);
    }
    trap_files(&mut table, traps);
    if options.is_root {
        seccomp::pretend_to_change_ids(&mut table);
    }
    if traps.tracers {
        *rule_for(&mut table, Sysno::ptrace) = tracers::rule();
    }
    for call in sizes.calls() {
        *rule_for(&mut table, call) = Rule::always(Action::Notify);
    }
    if traps.writes {
        *rule_for(&mut table, Sysno::inotify_add_watch) = Rule::always(Action::Notify);
    }
    host.into_iter().for_each(|host| host.trap(&mut table));
    compile(
        &table,
        if traps.explains {
            Action::Notify
        } else {
            UNLISTED
        },
    )
}

fn trap_files(table: &mut Table, traps: Traps) {
    if !traps.writes && !traps.renames {
        return;
    }
    // The calls to trap are those that the guard can decode, so the two cannot drift apart.
    for (&number, rule) in table.iter_mut() {
        let Some(call) = Sysno::new(number as usize) else {
            continue;
        };
        match (
            Request::decode(call, [0; 6]),
            Request::open_flags_argument(call),
        ) {
            (None, _) => {}
            (Some(request), _) if !traps.writes && !matches!(request, Request::Rename { .. }) => {}
            (_, Some(flags)) if !traps.explains => {
                let trapped = rule
                    .clone()
                    .when(&[Test::has_any(flags, libc::O_PATH as u32)], Action::Allow);
                *rule = trapped.when(&[Test::has_any(flags, WRITE_FLAGS.bits())], Action::Notify);
                if traps.hides {
                    rule.otherwise = Action::Notify;
                }
            }
            (Some(Request::Look(..)), _) if !traps.explains && !traps.masks => {}
            // A filter cannot tell a folder, on which the set-group-ID bit is harmless.
            (Some(Request::Change(..)), _) => *rule = Rule::always(Action::Notify),
            (Some(_), _) => rule.otherwise = Action::Notify,
        }
    }

    for call in DRAFT_CALLS.iter().filter(|_| traps.drafts) {
        let rule = rule_for(table, *call);
        *rule = (rule.clone()).when(&[Test::is(0, *DRAFT_DESCRIPTOR as u32)], Action::Notify);
    }

    let unsupported = Action::Errno(libc::EOPNOTSUPP);
    let request = |value| Test::is(1, value);
    let of_type = |value| Test {
        mask: 0xff00,
        ..request(value)
    };
    let cases = (HARMLESS_IOCTLS
        .map(|value| (request(value), Action::Allow))
        .into_iter())
    .chain(FILE_SYSTEM_IOCTL_TYPES.map(|value| (of_type(value), unsupported)));
    let ioctl = rule_for(table, Sysno::ioctl);
    *ioctl = cases.fold(ioctl.clone(), |rule, (test, action)| {
        rule.when(&[test], action)
    });
    // A process that closed its memory could write nothing.
    let hides_memory = [Test::is(0, libc::PR_SET_DUMPABLE as u32), Test::is(1, 0)];
    *rule_for(table, Sysno::prctl) =
        Rule::always(Action::Allow).when(&hides_memory, Action::Errno(0));
    // Should the guard die, the command could otherwise answer its own calls.
    let listens = Test::has_any(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
    *rule_for(table, Sysno::seccomp) =
        Rule::always(Action::Allow).when(&[listens], Action::Errno(libc::EBUSY));
    // The guard would not be bound by the command's own Landlock rules, so it offers none.
    *rule_for(table, Sysno::landlock_create_ruleset) = Rule::always(unsupported);
}
