//! Joins the caller's terminal to the sandbox's own, which is all that the command can touch.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

use super::output::Screen;
use super::pipes::{Blocking, spawn_relay};
use crate::interrupt;
use fumehood_sys::channel::Fd;
use fumehood_sys::files;

/// No signal tells a running job that it has been brought to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// Ctrl-Z, once a program has asked for kitty's keyboard protocol or xterm's.
const SUSPEND_KEYS: [&[u8]; 2] = [b"\x1b[122;5", b"\x1b[27;5;122~"];

/// Restores the caller's terminal when dropped.
pub struct Terminal(Arc<Shared>);

struct Shared {
    host: BorrowedFd<'static>,
    master: OwnedFd,
    /// The command has the screen and the keyboard to itself, so the caller's terminal goes raw.
    /// Otherwise a pager may be sharing it, and it is left as it is.
    interactive: bool,
    mode: Mutex<Mode>,
    suspend_typed: AtomicBool,
}

enum Mode {
    Untouched,
    Raw {
        saved: Termios,
    },
    /// Suspended or finished: the keyboard is the shell's.
    Released,
}

impl Terminal {
    pub fn is_wanted() -> bool {
        [stdin(), stdout(), stderr()]
            .iter()
            .any(IsTerminal::is_terminal)
    }

    pub fn attach(master: OwnedFd) -> io::Result<(Self, Screen)> {
        let host = [stdout(), stderr()]
            .into_iter()
            .find(IsTerminal::is_terminal)
            .unwrap_or(stdin());
        let interactive = stdin().is_terminal() && stdout().is_terminal();
        let shared = Shared {
            host,
            master,
            interactive,
            mode: Mutex::new(Mode::Untouched),
            suspend_typed: false.into(),
        };
        // In the background, the settings are those of whatever is in the foreground.
        let model = if interactive && in_foreground() {
            host
        } else {
            std::os::fd::AsFd::as_fd(&shared.master)
        };
        let mut settings = rustix::termios::tcgetattr(model)?;
        if !interactive {
            // The caller's terminal is still doing these.
            settings.local_modes -= LocalModes::ECHO;
            settings.output_modes -= OutputModes::OPOST;
        }
        rustix::termios::tcsetattr(&shared.master, OptionalActions::Now, &settings)?;
        let screen = Screen {
            master: Fd::copy_of(&shared.master)?,
            host: Fd::copy_of(host)?,
            is_error: !stdout().is_terminal() && stderr().is_terminal(),
        };

        let terminal = Self(Arc::new(shared));
        terminal.resize();
        if stdin().is_terminal() {
            terminal.0.may_read();
            let shared = Arc::clone(&terminal.0);
            spawn_relay(move || shared.relay_keys())?;
        }
        Ok((terminal, screen))
    }

    pub fn resize(&self) {
        let _ = rustix::termios::tcgetwinsize(self.0.host)
            .and_then(|size| rustix::termios::tcsetwinsize(&self.0.master, size));
    }

    /// Whether the suspend key was pressed since this was last asked.
    pub fn take_suspend_typed(&self) -> bool {
        self.0.suspend_typed.swap(false, Ordering::Relaxed)
    }

    pub fn release(&self) {
        if let Ok(mut mode) = self.0.mode.lock()
            && let Mode::Raw { saved } = std::mem::replace(&mut *mode, Mode::Released)
        {
            let _ = rustix::termios::tcsetattr(stdin(), OptionalActions::Now, &saved);
        }
    }

    pub fn reclaim(&self) {
        if let Ok(mut mode) = self.0.mode.lock()
            && matches!(*mode, Mode::Released)
        {
            *mode = Mode::Untouched;
        }
        self.0.may_read();
        self.resize();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}

/// A terminal that is not this process's controlling one has no background.
fn in_foreground() -> bool {
    rustix::termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
}

impl Shared {
    /// Whether what is typed now is for the command. Goes raw when that first becomes so.
    fn may_read(&self) -> bool {
        let Ok(mut mode) = self.mode.lock() else {
            return false;
        };
        match *mode {
            Mode::Released => false,
            _ if !in_foreground() => false,
            Mode::Raw { .. } => true,
            Mode::Untouched => rustix::termios::tcgetattr(stdin()).is_ok_and(|saved| {
                if !self.interactive {
                    return saved.local_modes.contains(LocalModes::ICANON);
                }
                let mut raw = saved.clone();
                raw.make_raw();
                *mode = Mode::Raw { saved };
                rustix::termios::tcsetattr(stdin(), OptionalActions::Now, &raw).is_ok()
            }),
        }
    }

    fn relay_keys(&self) -> io::Result<()> {
        let mut keys = [0; 4096];
        loop {
            let [typed] = files::wait_readable([Some(stdin())], Some(FOREGROUND_CHECK))?;
            if !self.may_read() {
                std::thread::sleep(FOREGROUND_CHECK);
            } else if typed {
                let length = match rustix::io::read(stdin(), &mut keys) {
                    Err(rustix::io::Errno::AGAIN) => continue,
                    read => read?,
                };
                let codes = rustix::termios::tcgetattr(&self.master)?.special_codes;
                let end_of_file = [codes[SpecialCodeIndex::VEOF]];
                let keys = match keys.get(..length) {
                    Some(keys @ [_, ..]) => keys,
                    // A raw terminal reads as empty only when it has hung up.
                    _ if self.interactive => return Ok(()),
                    _ => &end_of_file,
                };
                self.suspend_typed.fetch_or(
                    keys.contains(&codes[SpecialCodeIndex::VSUSP])
                        || SUSPEND_KEYS
                            .iter()
                            .any(|key| keys.windows(key.len()).any(|it| it == *key)),
                    Ordering::Relaxed,
                );
                if keys.contains(&codes[SpecialCodeIndex::VINTR]) {
                    interrupt::note_relayed();
                }
                Blocking(&self.master).write_all(keys)?;
            }
        }
    }
}
