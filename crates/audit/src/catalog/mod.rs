//! Facts about the world outside a project: images, features, hosts, programs and secrets.

pub mod agents;
pub mod command_passwords;
pub mod commands;
pub mod engines;
pub mod features;
pub mod host_paths;
pub mod hosts;
pub mod images;
pub mod secrets;
pub mod servers;
