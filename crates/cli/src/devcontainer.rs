//! `fumehood policy import devcontainer.json`

use std::path::Path;

use fumehood_audit::{Audit, Options};
use fumehood_policy::printable;

pub fn is_named_so(file: &Path) -> bool {
    file.file_name()
        .is_some_and(|name| name.to_string_lossy().contains("devcontainer"))
}

pub fn import(file: &Path) -> Result<String, String> {
    let policy = Audit::of(file, &Options::default()).and_then(|audit| audit.policy());
    policy.map_err(|error| {
        format!(
            "cannot import {}: {error}",
            printable(&file.to_string_lossy())
        )
    })
}
