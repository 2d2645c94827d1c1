//! Finds and reads policies.

use std::path::{Path, PathBuf};
use std::{fs, io};

use fumehood_plan::planted::{self, Projects, read_text};
use fumehood_policy::{MAX_POLICY_BYTES, PRESETS, Policy, closest};

/// A built-in name always means the built-in policy, so no file in a project can stand in for one.
pub fn load_policy(name_or_file: &Path) -> Result<Policy, String> {
    let as_name = name_or_file
        .to_str()
        .filter(|name| !name.contains(['/', '.']));
    let policy = match as_name {
        Some(name) if PRESETS.contains(&name) || !name_or_file.exists() => {
            Policy::preset(name).map_err(|error| error.to_string())
        }
        _ => load_file(name_or_file),
    }?;
    crate::qinglong::add_layout(policy)
}

fn load_file(path: &Path) -> Result<Policy, String> {
    let unreadable =
        |error: io::Error| format!("cannot read the policy {}: {error}", path.display());
    let text = read_text(path, MAX_POLICY_BYTES).map_err(unreadable)?;
    let file = planted::absolute(path).map_err(unreadable)?;
    let folder = file.parent().unwrap_or(&file);
    let policy = Policy::from_toml(&text, &|written| resolve_path(folder, Path::new(written)))
        .map_err(|error| format!("{}:{error}", path.display()))?;
    let policy = Policy {
        file: Some(file),
        ..policy
    };
    if !policy.network.secrets.is_empty() {
        check_may_place_secrets(&policy)?;
    }
    Ok(policy)
}

/// For a policy whose file has a secret. Call it again once grants have been added.
pub fn check_may_place_secrets(policy: &Policy) -> Result<(), String> {
    // Its own folder is no project for having it.
    let mut grants = policy.clone();
    let file = grants.file.take().and_then(|it| it.canonicalize().ok());
    // No grant lets a run write there.
    let settings =
        std::env::home_dir().and_then(|it| Some(it.canonicalize().ok()?.join(".config/fumehood")));
    let is_own = |file: &Path| settings.is_some_and(|it| file.starts_with(it));
    match file.filter(|it| !is_own(it) && Projects::of(&grants).hold(it)) {
        Some(file) => Err(format!(
            "{} is in a project, so it cannot choose where a secret goes: give --secret on the command line, or keep a copy of the policy, and no link to it, in ~/.config/fumehood",
            file.display()
        )),
        None => Ok(()),
    }
}

/// An existing path, with `~` for the home folder, and a relative one taken from `base`.
pub fn resolve_path(base: &Path, written: &Path) -> Result<PathBuf, String> {
    if written.as_os_str().is_empty() {
        return Err("an empty path names nothing: write \".\" for this folder".into());
    }
    let path = match written.strip_prefix("~") {
        Ok(rest) => std::env::home_dir()
            .ok_or("there is no home folder for \"~\" to stand for")?
            .join(rest),
        Err(_) => base.join(written),
    };
    let path: PathBuf = planted::absolute(&path)
        .map_err(|error| error.to_string())?
        .components()
        .collect();
    match fs::metadata(&path) {
        Ok(_) => Ok(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(match similar_path(&path) {
            Some(meant) => format!(
                "{} does not exist: did you mean {}?",
                path.display(),
                meant.display()
            ),
            None => format!(
                "{} does not exist: create it first, or leave it out",
                path.display()
            ),
        }),
        Err(error) => Err(format!("cannot reach {}: {error}", path.display())),
    }
}

/// `path`, with its first missing part replaced by the likeliest name beside it.
fn similar_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
    let mut rest = path.strip_prefix(existing).ok()?.iter();
    let entries = fs::read_dir(existing).ok()?.flatten().take(10_000);
    let names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    let meant = closest(rest.next()?.to_str()?, names.iter().map(String::as_str))?;
    let mut similar = existing.join(meant);
    similar.extend(rest);
    Some(similar).filter(|similar| similar.exists())
}
