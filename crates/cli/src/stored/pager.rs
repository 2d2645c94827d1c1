//! Shows a long text a page at a time. The pager runs outside the walls, so `PATH` is not asked for it.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use fumehood_plan::executable::{SYSTEM_FOLDERS, find_in_system};

use crate::print;

fn start() -> Option<Child> {
    let chosen = std::env::var("PAGER").unwrap_or("less".into());
    let mut words = chosen.split_whitespace();
    let name = words.next()?;
    let program = match name.contains('/') {
        true => Some(PathBuf::from(name)).filter(|it| it.is_absolute()),
        false => find_in_system(name),
    };
    let mut pager = Command::new(program?);
    pager
        .args(words)
        .env("PATH", SYSTEM_FOLDERS)
        .current_dir("/")
        .stdin(Stdio::piped());
    // As git has it: leave at once if all fits, show colours, and keep the screen.
    pager.envs(
        std::env::var_os("LESS")
            .is_none()
            .then_some(("LESS", "FRX")),
    );
    pager.spawn().ok()
}

pub fn show(text: &str) {
    let Some(mut pager) = io::stdout().is_terminal().then(start).flatten() else {
        return print::out(text);
    };
    // Ctrl-C is for the pager, which is left the terminal until it ends.
    fumehood_sys::signal::ignore(rustix::process::Signal::INT);
    let _ = pager
        .stdin
        .take()
        .map(|mut input| input.write_all(text.as_bytes()));
    let _ = pager.wait();
}
