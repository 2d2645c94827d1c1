//! The auditor as its caller sees it: projects on disk in, reports out.

#![cfg(test)]

mod answers;
mod asides;
mod baseline;
mod degradation;
mod designs;
mod doubts;
mod firewall;
mod fixes;
mod generated;
mod guards;
mod harmless;
mod host_use;
mod images;
mod import;
mod inline_files;
mod input;
mod launcher_kinds;
mod launchers;
mod misreadings;
mod near_misses;
mod nftables;
mod online;
mod opt_ins;
mod osv_mock;
mod oversights;
mod planted;
mod project;
mod proxies;
mod rating;
mod reports;
mod resolution;
mod root;
mod rules;
mod running;
mod servers;
mod settings;
mod sidecars;
mod steering;
mod text_search;
mod twins;
mod unsaid;
mod whole_programs;
mod windows;
