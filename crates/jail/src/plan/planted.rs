//! A link that an earlier run may have left, to lead a later run's grant somewhere else.

use std::path::Path;

use fumehood_policy::{Policy, shell_word};

use super::view::trace;
use crate::refusal::Refusal;

/// Refuses a grant that leaves, by a link, a folder in which sandboxes are likely to have written.
/// Naming the real path as well shows that the caller knows where it leads.
pub fn refuse_a_way_out(granted: &Path, policy: &Policy) -> Result<(), Refusal> {
    let Ok((real, links)) = std::path::absolute(granted).and_then(|path| trace(&path)) else {
        return Ok(());
    };
    let alike = if policy.write.iter().any(|it| it == granted) {
        &policy.write
    } else {
        &policy.read
    };
    if links.is_empty() || alike.contains(&real) {
        return Ok(());
    }
    // Nobody grants a whole home, and links out of one are common.
    let home = std::env::home_dir()
        .and_then(|home| home.canonicalize().ok())
        .unwrap_or("/".into());
    let beside_policy = policy.file.as_deref().and_then(Path::parent);
    let projects = [Path::new(".")]
        .into_iter()
        .chain(beside_policy)
        .flat_map(Path::canonicalize);
    let writable = policy
        .write
        .iter()
        .chain(&policy.workspace)
        .flat_map(|path| path.canonicalize());
    let folders = projects
        .filter(|folder| !home.starts_with(folder))
        .chain(writable);
    let mut left = folders.filter(|folder| !real.starts_with(folder));
    let Some((link, _)) =
        left.find_map(|folder| links.iter().find(|(link, _)| link.starts_with(&folder)))
    else {
        return Ok(());
    };
    let problem = format!(
        "cannot grant {}: the link {}, which an earlier run could have made, leads out to {}",
        granted.display(),
        link.display(),
        real.display()
    );
    let fix = format!(
        "if that is meant, grant {} as well",
        shell_word(&real.to_string_lossy())
    );
    Err(Refusal::request(problem).fix(fix))
}
