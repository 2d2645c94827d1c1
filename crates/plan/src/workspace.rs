//! What a workspace brings with it: git's folder where that is elsewhere, and lasting caches.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::environment::HostEnvironment;
use crate::planted::Projects;
use crate::refusal::Refusal;
use crate::rules::git::Repository;
use crate::view::{Origin, View};

const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("GOMODCACHE", "go"),
];
const GIT_IDENTITY: &[&str] = &[
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
];

/// Returns the workspace's real path.
pub fn grant(
    view: &mut View,
    projects: &Projects<'_>,
    workspace: &Path,
) -> Result<PathBuf, Refusal> {
    let real = Some(view.grant_named(projects, workspace, true, &[])?).filter(|real| real.is_dir());
    let real = real.ok_or_else(|| {
        Refusal::request(format!(
            "the workspace {} is not a folder",
            workspace.display()
        ))
        .fix("grant a single file with --write")
    })?;
    if let Some(folder) = Repository::kept_outside(&real) {
        view.grant(&folder, true)?;
    }
    Ok(real)
}

/// Shows the workspace only through a private copy, if there are mounts. Returns its real path, and a warning.
pub fn copy(
    view: &mut View,
    projects: &Projects<'_>,
    workspace: &Path,
    has_mounts: bool,
) -> Result<(PathBuf, Option<String>), Refusal> {
    let mut unshown = View::default();
    let real = if has_mounts { &mut *view } else { &mut unshown }.grant_named(
        projects,
        workspace,
        false,
        &[],
    )?;
    let overlaps = |path: &Path| path.starts_with(&real) || real.starts_with(path);
    if let Some((path, _)) =
        (view.grants()).find(|(path, bind)| bind.origin == Origin::Write && overlaps(path))
    {
        let problem = format!(
            "the write grant {} would change the project without review",
            path.display()
        );
        return Err(Refusal::request(problem).fix("drop that grant, or --review"));
    }
    if has_mounts {
        view.make_private(&real);
    }
    let elsewhere = Repository::kept_outside(&real).map(|folder| view.grant(&folder, false));
    let warning = elsewhere.transpose()?.map(|folder| {
        format!(
            "git cannot commit, since its folder {} is outside the private copy",
            folder.display()
        )
    });
    Ok((real, warning))
}

pub fn git_identity() -> impl Iterator<Item = (&'static str, OsString)> {
    GIT_IDENTITY
        .iter()
        .filter_map(|name| Some((*name, std::env::var_os(name)?)))
}

/// Makes and grants a folder for this workspace alone, and returns the variables that lead there.
pub fn keep_cache(
    view: &mut View,
    host: &HostEnvironment,
    workspace: Option<&Path>,
    is_under_review: bool,
) -> Result<Vec<(&'static str, OsString)>, Refusal> {
    let workspace = workspace.ok_or_else(|| {
        Refusal::request("caches are kept for a workspace, and there is none").fix("--workspace .")
    })?;
    let caches = host
        .path("XDG_CACHE_HOME")
        .or_else(|| host.in_home(".cache"));
    let caches = caches.ok_or_else(|| {
        Refusal::request("there is no folder to keep caches in").fix("set XDG_CACHE_HOME")
    })?;
    let name: String = Sha256::digest(workspace.as_os_str().as_bytes())
        .iter()
        .take(16)
        .map(|byte| format!("{byte:02x}"))
        .collect();
    // A cache holds programs and settings. From under review, none may reach a run that can write to the project.
    let ending = if is_under_review { "-review" } else { "" };
    let folder = caches.join("fumehood/workspaces").join(name + ending);
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    made.map_err(|error| {
        Refusal::request(format!("cannot make {}: {error}", folder.display()))
            .fix("set XDG_CACHE_HOME")
    })?;
    view.grant_named(&Projects::default(), &folder, true, &[])?;
    view.kept_cache = folder.canonicalize().ok();
    Ok(CACHES
        .iter()
        .map(|(variable, name)| (*variable, folder.join(name).into()))
        .collect())
}
