//! What version 0.1.0 promised. Later versions may add to it, and take nothing away.
//!
//! That version's binary wrote the files in `stored`. Never write them again with a later one.

#![cfg(test)]

mod command_line;
mod library;
mod routes;
mod stored;
