//! Joins the caller's terminal to the sandbox's own, which is all that the command can touch.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::pty::OpenptFlags;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios,
};

use super::output::Screen;
use super::pipes::{Blocking, spawn_relay};
use crate::interrupt;
use fumehood_sys::channel::Fd;
use fumehood_sys::files;

/// No signal tells a running job that it has been brought to the foreground, or a master that its terminal's
/// modes have changed.
const CHECK_INTERVAL: Duration = Duration::from_millis(40);
/// Each line of a paste waits until the command has read the one before.
const FIRST_PAUSE: Duration = Duration::from_micros(200);

/// What a command that shares the caller's terminal may turn off there, as to ask for a password.
const LOCAL_MODES: LocalModes = (LocalModes::ECHO.union(LocalModes::ICANON))
    .union(LocalModes::ISIG)
    .union(LocalModes::IEXTEN);
const INPUT_MODES: InputModes = InputModes::ICRNL.union(InputModes::IXON);

/// Ctrl-Z, once a program has asked for kitty's keyboard protocol or xterm's.
const SUSPEND_KEYS: [&[u8]; 2] = [b"\x1b[122;5", b"\x1b[27;5;122~"];

/// Restores the caller's terminal when dropped.
pub struct Terminal(Arc<Shared>);

struct Shared {
    host: BorrowedFd<'static>,
    master: OwnedFd,
    /// The command has the screen and the keyboard to itself, so the caller's terminal goes raw.
    /// Otherwise a pager may be sharing it, and it changes only while the command has asked for that.
    interactive: bool,
    /// The modes that the caller's terminal has while no other program is using it.
    usual_modes: LocalModes,
    mode: Mutex<Mode>,
    suspend_typed: AtomicBool,
}

enum Mode {
    Untouched,
    Changed {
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
        let first_modes =
            rustix::termios::tcgetattr(stdin()).map_or(LocalModes::ECHO, |it| it.local_modes);
        let shared = Shared {
            host,
            master,
            interactive,
            usual_modes: LocalModes::ICANON | (first_modes & LocalModes::ECHO),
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
            // The caller's terminal still edits and echoes the input, and translates the output.
            (settings.local_modes).set(LocalModes::EXTPROC, stdin().is_terminal());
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
            && let Mode::Changed { saved } = std::mem::replace(&mut *mode, Mode::Released)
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

fn has_the_same_modes(one: &Termios, other: &Termios) -> bool {
    (one.local_modes, one.input_modes) == (other.local_modes, other.input_modes)
}

impl Shared {
    /// The caller's settings as the command needs them. `None` if it needs no change.
    fn wanted(&self, mut settings: Termios) -> Option<Termios> {
        if self.interactive {
            settings.make_raw();
            return Some(settings);
        }
        let (before, inside) = (
            settings.clone(),
            rustix::termios::tcgetattr(&self.master).ok()?,
        );
        settings.local_modes -= LOCAL_MODES - inside.local_modes;
        settings.input_modes -= INPUT_MODES - inside.input_modes;
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        (!has_the_same_modes(&before, &settings)).then_some(settings)
    }

    /// Whether what is typed now is for the command. If so, it sets the caller's terminal for that.
    fn may_read(&self) -> bool {
        let Ok(mut mode) = self.mode.lock() else {
            return false;
        };
        let Ok(current) = rustix::termios::tcgetattr(stdin()) else {
            return false;
        };
        let is_plain = current.local_modes.contains(self.usual_modes);
        let saved = match &*mode {
            Mode::Released => return false,
            _ if !in_foreground() => return false,
            Mode::Changed { .. } if self.interactive => return true,
            Mode::Changed { saved } => saved.clone(),
            // Another program of the pipeline is a pager, or is asking for a password.
            Mode::Untouched if !self.interactive && !is_plain => return false,
            Mode::Untouched => current.clone(),
        };
        let wanted = self.wanted(saved.clone());
        let settings = wanted.as_ref().unwrap_or(&saved);
        let is_set = has_the_same_modes(settings, &current) && !self.interactive;
        let is_set =
            is_set || rustix::termios::tcsetattr(stdin(), OptionalActions::Now, settings).is_ok();
        *mode = wanted.map_or(Mode::Untouched, |_| Mode::Changed { saved });
        is_set
    }

    /// A terminal that does not edit its input keeps no line ends, and knows Ctrl-D only if that is all it holds.
    fn has_unread_line(&self) -> bool {
        let takes_lines = |it: Termios| {
            it.local_modes
                .contains(LocalModes::EXTPROC | LocalModes::ICANON)
        };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        rustix::termios::tcgetattr(&self.master).is_ok_and(takes_lines)
            && rustix::pty::ioctl_tiocgptpeer(&self.master, flags).is_ok_and(files::is_readable)
    }

    fn relay_keys(&self) -> io::Result<()> {
        let (mut keys, mut pause) = ([0; 4096], FIRST_PAUSE);
        loop {
            let [typed] = files::wait_readable([Some(stdin())], Some(CHECK_INTERVAL))?;
            if !self.may_read() || (typed && self.has_unread_line()) {
                std::thread::sleep(pause);
                pause = CHECK_INTERVAL.min(2 * pause);
            } else if typed {
                pause = FIRST_PAUSE;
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
                interrupt::note_keys(keys.contains(&codes[SpecialCodeIndex::VINTR]));
                Blocking(&self.master).write_all(keys)?;
            }
        }
    }
}
