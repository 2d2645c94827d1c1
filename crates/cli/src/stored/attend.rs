//! Stands between the caller's terminal and a command in a stored sandbox.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use fumehood_jail::exec::Exec;
use fumehood_jail::interrupt;
use fumehood_jail::streams::{Streams, Terminal};
use fumehood_policy::{Policy, Receipt};
use fumehood_runtime::stored::Connection;
use fumehood_sys::{files, signal};
use rustix::process::Signal;

/// A full-screen program restores the screen just before it stops, and another process relays that.
const LAST_OUTPUT: Duration = Duration::from_millis(30);

/// A command under the policy's limits.
pub fn exec_of(words: Vec<OsString>, policy: &Policy) -> Exec {
    let ceilings = fumehood_plan::Ceilings::of(policy);
    // The sandbox may have been started from another terminal, or from none.
    let of_terminal = ["TERM", "COLORTERM"]
        .into_iter()
        .filter(|name| !policy.env.contains_key(*name));
    Exec {
        words,
        variables: of_terminal
            .map(|name| (name.into(), std::env::var_os(name)))
            .collect(),
        timeout: ceilings.timeout,
        own_output_limit: Some(ceilings.output.unwrap_or(u64::MAX)),
        ..Exec::default()
    }
}

/// Passes signals and keys on until the command has ended.
pub fn attend(connection: &Connection, exec: Exec) -> io::Result<Receipt> {
    let signals = fumehood_jail::signals::take()?;
    let attached =
        Terminal::is_wanted().then(|| connection.open_terminal().and_then(Terminal::attach));
    let (terminal, screen) = attached.transpose()?.unzip();
    connection.spawn(
        exec,
        Streams {
            screen,
            ..Streams::of_this_process()?
        },
    )?;
    let (resume, mut is_stopped) = (|| connection.signal(Signal::CONT.as_raw()), false);
    loop {
        let [has_reply, _] =
            files::wait_readable([Some(connection.as_fd()), Some(signals.as_fd())], None)?;
        if has_reply {
            match connection.next()? {
                Ok(receipt) => return Ok(receipt),
                // A command cannot suspend its caller unless the user has asked.
                Err(_) if terminal.iter().any(Terminal::take_suspend_typed) => {
                    is_stopped = true;
                    std::thread::sleep(LAST_OUTPUT);
                    rustix::process::kill_current_process_group(Signal::TSTP)?;
                }
                Err(signal) if signal == Signal::TSTP.as_raw() => resume(),
                Err(_) => {}
            }
            continue;
        }
        match interrupt::next_signal(&signals) {
            Some(Signal::WINCH) => terminal.iter().for_each(Terminal::resize),
            Some(Signal::CONT) => terminal.iter().for_each(Terminal::reclaim),
            Some(Signal::TSTP) => {
                terminal.iter().for_each(Terminal::release);
                signal::suspend();
                terminal.iter().for_each(Terminal::reclaim);
                std::mem::take(&mut is_stopped).then(resume);
            }
            Some(other) => connection.signal(other.as_raw()),
            None => {}
        }
    }
}
