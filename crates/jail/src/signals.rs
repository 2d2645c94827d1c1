//! The signals that a supervisor heeds.

use fumehood_sys::signal::{self, Signals};
use rustix::process::Signal;

/// Passed on to the command, unless the caller had them ignored.
const FORWARDED: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// If SIGCHLD is ignored, the kernel reaps children before they can be waited for.
pub fn expect_children() {
    signal::restore_default(Signal::CHILD);
}

pub fn take() -> std::io::Result<Signals> {
    expect_children();
    signal::block(&[Signal::PIPE, Signal::XFSZ, Signal::TTIN, Signal::TTOU]);
    let heeded = FORWARDED
        .into_iter()
        .chain([Signal::TSTP])
        .filter(|signal| !signal::is_ignored(*signal));
    Signals::take(
        &heeded
            .chain([Signal::WINCH, Signal::CONT])
            .collect::<Vec<_>>(),
    )
}

/// For a process that starts a service's jobs, which must not depend on what `nohup` or a shell's `&` left ignored.
pub fn restore_defaults() {
    let of_terminal = [Signal::TSTP, Signal::TTIN, Signal::TTOU];
    FORWARDED
        .into_iter()
        .chain(of_terminal)
        .for_each(signal::restore_default);
}
