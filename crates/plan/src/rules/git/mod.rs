//! What git would read, write or run, learnt from its files without running it.

mod carried;
pub mod config;
mod file;
mod folders;
mod found;
pub mod index;
pub mod layout;
mod mirror;
mod programs;
mod repository;
mod settings;
pub mod stale;

pub use file::{MAX_INDEX_BYTES, MAX_SETTINGS_BYTES, read_file, read_open};
pub use folders::{Folders, Labels, Reach, is_git_folder, is_in_git_folder};
pub use found::Found;
pub use index::Tracked;
pub use mirror::{files_for_sandbox, holds_no_secret, required_filters_warning};
pub use repository::{MAX_POINTER_BYTES, Repository, hash_of, is_sparse, last_value, pointer_in};
