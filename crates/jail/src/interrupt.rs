//! Lets Ctrl-C stop the script that called fumehood, as it would if the command ran outside.
//!
//! A shell stops only if it has had SIGINT itself, and its child has died of that signal too.

use std::sync::atomic::{AtomicBool, Ordering};

use fumehood_policy::Outcome;
use fumehood_sys::signal::{self, Signals};
use rustix::process::Signal;

/// The caller's terminal has signalled this process and its group.
static WAS_SIGNALLED: AtomicBool = AtomicBool::new(false);
/// The caller's terminal was raw, so the key went to the sandbox's own. Nothing has been typed since.
static WAS_RELAYED: AtomicBool = AtomicBool::new(false);

pub fn next_signal(signals: &Signals) -> Option<Signal> {
    let (signal, is_the_kernels) = signals.next_with_origin()?;
    WAS_SIGNALLED.fetch_or(signal == Signal::INT && is_the_kernels, Ordering::Relaxed);
    Some(signal)
}

pub(crate) fn note_keys(has_interrupt: bool) {
    WAS_RELAYED.store(has_interrupt, Ordering::Relaxed);
}

/// Ends this process if Ctrl-C has ended the command. Call it last.
pub fn follow(outcome: &Outcome) {
    let signal = Signal::INT;
    if *outcome
        != (Outcome::Signaled {
            signal: signal.as_raw(),
        })
    {
        return;
    }
    if WAS_RELAYED.load(Ordering::Relaxed) {
        let _ = rustix::process::kill_current_process_group(signal);
    } else if WAS_SIGNALLED.load(Ordering::Relaxed) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    } else {
        return;
    }
    signal::unblock(&[signal]);
}
