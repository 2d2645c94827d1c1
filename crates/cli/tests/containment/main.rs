//! Real programs against real walls, as root and as an ordinary user.
//!
//! Each denial has a twin that succeeds without the rule. Every hostile program is bounded and
//! aims at a decoy that its test made, so it is harmless if a wall fails.

#![cfg(test)]

mod behaviour;
mod docker;
mod egress;
mod everywhere;
mod explain;
mod files;
mod git;
mod identity;
mod images;
mod lab;
mod landlock;
mod limits;
mod lost_data;
mod network;
mod ordinary;
mod planted;
mod profiles;
mod refusals;
mod report;
mod rules;
mod scan;
mod sequences;
mod skills;
mod software;
mod stored;
mod syscalls;
mod terminal;
mod tree_state;
mod warm;
mod workspace;
