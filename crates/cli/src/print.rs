//! Printing that survives a closed pipe, where `println!` would panic.

use std::fmt::Display;
use std::io::Write;

use fumehood_policy::printable;

pub fn out(text: impl Display) {
    let _ = std::io::stdout().write_all(text.to_string().as_bytes());
}

/// `text` must already be safe for a terminal.
pub fn err(text: impl Display) {
    let _ = std::io::stderr().write_all(text.to_string().as_bytes());
}

pub fn error(message: impl Display) {
    err(format_args!(
        "fumehood: {}\n",
        printable(&message.to_string())
    ));
}
