//! What seccomp refuses, or hands to the guard, where there are no namespaces.

use syscalls::Sysno;

use super::processes::{AIMED, SIGNALLING};
use super::segments;
use super::sockets::{RESOLVER_NUMBERS, calls_on_datagrams};
use crate::{reach, watches};
use fumehood_plan::seccomp::rule_for;
use fumehood_plan::seccomp::{Action, Relation, Rule, Table, Test};

const FORBID: Action = Action::Errno(libc::EPERM);
const UNSUPPORTED: Action = Action::Errno(libc::EOPNOTSUPP);
const KERNELS_O_LARGEFILE: i32 = if cfg!(target_arch = "x86_64") {
    0o100_000
} else {
    0o400_000
};
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`, which name a process to signal through a pointer.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];

/// Their objects are shared with the whole host, and nothing but a mode guards them.
const SHARED_IPC: &[Sysno] = &[
    Sysno::semop,
    Sysno::semtimedop,
    Sysno::semctl,
    Sysno::msgsnd,
    Sysno::msgrcv,
    Sysno::msgctl,
    Sysno::mq_unlink,
];
/// The calls that would make one. The guard refuses them, and says why.
pub const MAKING_SHARED_IPC: [Sysno; 3] = [Sysno::semget, Sysno::msgget, Sysno::mq_open];

fn add(table: &mut Table, call: Sysno, tests: &[Test], action: Action) {
    let rule = rule_for(table, call);
    *rule = rule.clone().when(tests, action);
}

fn is(argument: u8, value: i32) -> Test {
    Test::is(argument, value.cast_unsigned())
}

pub fn trap(table: &mut Table, landlock_scopes_signals: bool) {
    for call in SHARED_IPC {
        *rule_for(table, *call) = Rule::always(FORBID);
    }
    for call in segments::CALLS.into_iter().chain(MAKING_SHARED_IPC) {
        *rule_for(table, call) = Rule::always(Action::Notify);
    }
    for call in watches::CALLS {
        *rule_for(table, *call) = Rule::always(Action::Notify);
    }
    // What `shm_open` passes in order to read, in glibc and in musl.
    let reads_shared_memory = |argument| Test {
        mask: !(libc::O_NONBLOCK | KERNELS_O_LARGEFILE).cast_unsigned(),
        ..is(argument, libc::O_NOFOLLOW | libc::O_CLOEXEC)
    };
    add(
        table,
        Sysno::openat,
        &[reads_shared_memory(2)],
        Action::Notify,
    );
    #[cfg(target_arch = "x86_64")]
    add(
        table,
        Sysno::open,
        &[reads_shared_memory(1)],
        Action::Notify,
    );
    add(
        table,
        Sysno::ioctl,
        &[Test::is(1, reach::OPEN_OTHER_SIDE)],
        Action::Notify,
    );
    trap_sockets(table);
    for &(call, kind) in AIMED {
        if let Some(process) = kind {
            let is_wider = Test {
                relation: Relation::Unequal,
                ..Test::is(0, process)
            };
            add(table, call, &[is_wider], FORBID);
        }
        // 0 is the caller itself.
        add(
            table,
            call,
            &[Test::has_any(kind.is_some().into(), u32::MAX)],
            Action::Notify,
        );
    }
    if !landlock_scopes_signals {
        trap_signals(table);
    }
}

fn trap_signals(table: &mut Table) {
    for call in SIGNALLING {
        *rule_for(table, *call) = Rule::always(Action::Notify);
    }
    // Another thread could swap the descriptor. Callers fall back on `kill`.
    *rule_for(table, Sysno::pidfd_send_signal) = Rule::always(Action::Errno(libc::ENOSYS));
    add(
        table,
        Sysno::fcntl,
        &[is(1, libc::F_SETOWN)],
        Action::Notify,
    );
    add(table, Sysno::fcntl, &[Test::is(1, F_SETOWN_EX)], FORBID);
    for request in OWNER_IOCTLS {
        add(table, Sysno::ioctl, &[Test::is(1, request)], FORBID);
    }
    // A member of init's group could signal init through it.
    add(
        table,
        Sysno::setpgid,
        &[is(1, rustix::process::getpid().as_raw_pid())],
        FORBID,
    );
}

fn trap_sockets(table: &mut Table) {
    let socket = rule_for(table, Sysno::socket);
    for case in socket
        .cases
        .iter_mut()
        .filter(|case| case.action == Action::Allow)
    {
        case.action = Action::Notify;
    }
    // A datagram can name its destination in each call.
    let of_type = |kind| {
        [
            is(0, libc::AF_UNIX),
            Test {
                mask: 0xf,
                ..is(1, kind)
            },
        ]
    };
    *rule_for(table, Sysno::socketpair) = Rule::always(UNSUPPORTED)
        .when(&of_type(libc::SOCK_STREAM), Action::Allow)
        .when(&of_type(libc::SOCK_SEQPACKET), Action::Allow)
        .when(&of_type(libc::SOCK_DGRAM), Action::Notify);
    for call in [
        Sysno::bind,
        Sysno::connect,
        Sysno::listen,
        Sysno::getsockname,
    ] {
        *rule_for(table, call) = Rule::always(Action::Notify);
    }
    // With this flag, sending connects.
    for (call, flags) in [
        (Sysno::sendto, 3),
        (Sysno::sendmsg, 2),
        (Sysno::sendmmsg, 3),
    ] {
        add(
            table,
            call,
            &[Test::has_any(flags, libc::MSG_FASTOPEN.cast_unsigned())],
            UNSUPPORTED,
        );
    }
    for (level, option, action) in [
        // glibc's resolver insists on these, which its stand-in socket does not have.
        (libc::IPPROTO_IP, libc::IP_RECVERR, Action::Errno(0)),
        (libc::IPPROTO_IPV6, libc::IPV6_RECVERR, Action::Errno(0)),
        // These can route a packet for loopback through another host.
        (libc::IPPROTO_IP, libc::IP_OPTIONS, FORBID),
        (libc::IPPROTO_IPV6, libc::IPV6_RTHDR, FORBID),
        (libc::IPPROTO_IPV6, libc::IPV6_2292RTHDR, FORBID),
        (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS, FORBID),
        (libc::SOL_SOCKET, libc::SO_BINDTODEVICE, FORBID),
        (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, FORBID),
        // Joining a group has the host announce it on its own network, even for a TCP socket.
        (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP, FORBID),
        (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP, FORBID),
        (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP, FORBID),
        (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP, FORBID),
        (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, FORBID),
        (libc::IPPROTO_IPV6, libc::IPV6_JOIN_ANYCAST, FORBID),
        (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP, FORBID),
        (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP, FORBID),
        (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT, UNSUPPORTED),
    ] {
        add(
            table,
            Sysno::setsockopt,
            &[is(1, level), is(2, option)],
            action,
        );
    }
    // Last, since the guard lets through a call on any other kind of socket.
    let is_for_datagrams = Test {
        mask: !(RESOLVER_NUMBERS.len() as u32 - 1),
        ..is(0, RESOLVER_NUMBERS.start)
    };
    for call in calls_on_datagrams() {
        add(table, call, &[is_for_datagrams], Action::Notify);
    }
}
