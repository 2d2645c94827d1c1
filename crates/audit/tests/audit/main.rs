//! The auditor as its caller sees it: projects on disk in, reports out.

#![cfg(test)]

mod firewall;
mod fixes;
mod input;
mod online;
mod osv_mock;
mod project;
mod reports;
mod resolution;
mod rules;
mod structure;
