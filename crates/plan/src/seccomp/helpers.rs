//! The filters of fumehood's own processes outside a sandbox.

use fumehood_sys::seccomp::{Instruction, SIGNATURE_CALL};
use syscalls::Sysno;

use super::allowlist::{FORBIDDEN, OF_AN_UNPACKER, OF_THE_GATE};
use super::compile::{Action, Rule, Table, Test, compile};
use super::rules::{Options, UNLISTED, table};

fn number(call: &Sysno) -> u32 {
    call.id().cast_unsigned()
}

fn part_of(mut whole: Table, calls: &[Sysno]) -> Table {
    let numbers = calls.iter().map(number).chain([SIGNATURE_CALL]);
    numbers.filter_map(|it| whole.remove_entry(&it)).collect()
}

/// It can carry bytes and look names up. It can start no program, signal nobody and write no file.
pub fn for_gate() -> Vec<Instruction> {
    let kept = [OF_THE_GATE, FORBIDDEN, &[Sysno::socket, Sysno::unshare]];
    let mut table = part_of(table(Options::default()), &kept.concat());
    let refuse = Action::Errno(libc::EPERM);
    // A Unix socket could reach the host's services. `clone` is only for threads.
    if let Some(socket) = table.get_mut(&number(&Sysno::socket)) {
        let is_unix = Test::is(0, libc::AF_UNIX as u32);
        socket.cases.retain(|case| case.tests != [is_unix]);
    }
    let is_thread = Test::has_any(0, libc::CLONE_THREAD as u32);
    table.insert(
        number(&Sysno::clone),
        Rule::always(refuse).when(&[is_thread], Action::Allow),
    );
    let writes = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
    let open = |flags| Rule::always(Action::Allow).when(&[Test::has_any(flags, writes)], refuse);
    table.insert(number(&Sysno::openat), open(2));
    #[cfg(target_arch = "x86_64")]
    table.insert(number(&Sysno::open), open(1));
    compile(&table, UNLISTED)
}

/// It can make files, but none with a set-id bit, and do nothing else.
pub fn for_unpacker() -> Vec<Instruction> {
    let whole = table(Options {
        writes_to_host: true,
        ..Options::default()
    });
    compile(&part_of(whole, OF_AN_UNPACKER), UNLISTED)
}

/// A command's, but its forks can enter a sandbox's namespaces.
pub fn for_template() -> Vec<Instruction> {
    let mut table = table(Options::default());
    table.insert(number(&Sysno::setns), Rule::always(Action::Allow));
    compile(&table, UNLISTED)
}
