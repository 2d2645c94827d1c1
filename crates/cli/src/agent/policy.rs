//! The policy of an agent's sandbox: what it had, what the caller adds, and what the profile needs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use fumehood_plan::planted::Projects;
use fumehood_policy::{Policy, shell_word};

use super::profile::Profile;

/// A project's policy could otherwise bring a key inside, and allow a host of its own choice.
/// `of_the_file` are those that it passes whole.
pub fn vet(policy: &Policy, of_the_file: &[&str]) -> Result<(), String> {
    let file = policy.file.as_ref().and_then(|it| it.canonicalize().ok());
    match (of_the_file.first()).zip(file.filter(|it| Projects::of(policy).hold(it))) {
        Some((name, file)) => Err(format!(
            "{} is in a project, so it cannot bring {name} inside\n  fix: take that out of its `env`",
            file.display()
        )),
        None => Ok(()),
    }
}

/// By a key's name, the variable in which a caller sets another URL for its API.
pub fn url_variables(profile: &Profile) -> BTreeMap<String, String> {
    let keys = profile.secrets.iter();
    (keys.filter_map(|key| Some((key.name.clone(), key.base_url.clone()?)))).collect()
}

/// The profile's keys whose real values enter the sandbox.
pub fn passed_whole<'a>(policy: &Policy, profile: &'a Profile) -> Vec<&'a str> {
    let names = profile.secrets.iter().map(|it| it.name.as_str());
    names
        .filter(|name| policy.env.get(*name) == Some(&None))
        .collect()
}

/// Call it before the caller's options are applied, which may undo any of it.
pub fn add_profile(policy: &mut Policy, profile: &Profile) -> Result<(), String> {
    (policy
        .network
        .allow(profile.hosts.iter().map(String::as_str)))
    .map_err(|error| format!("the profile's hosts: {error}"))?;
    for (name, value) in &profile.env {
        policy
            .env
            .entry(name.clone())
            .or_insert(Some(value.clone()));
    }
    policy
        .network
        .publish
        .retain(|it| Some(it.inside) != profile.callback_port);
    Ok(())
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|it| !it.is_empty())
}

/// The agent can log in instead, as if it had never had them. A key that the caller placed by hand stays.
pub fn drop_unset_secrets(policy: &mut Policy, profile: &Profile) {
    let unset = profile.secrets.iter().filter(|it| !is_set(&it.name));
    for secret in unset.filter_map(|it| it.secret().ok()) {
        policy.network.secrets.remove(&secret);
    }
}

/// Those that the caller has set, and has not placed otherwise.
pub fn add_secrets(policy: &mut Policy, profile: &Profile) -> Result<(), String> {
    let is_placed = |name: &String| {
        policy.env.contains_key(name) || policy.network.secrets.iter().any(|it| it.name == *name)
    };
    let keys = Vec::from_iter(
        profile
            .secrets
            .iter()
            .filter(|it| is_set(&it.name) && !is_placed(&it.name)),
    );
    for key in keys {
        if let Some(variable) = key.base_url.as_ref().filter(|it| is_set(it)) {
            let (name, host) = (&key.name, &key.host);
            return Err(format!(
                "{variable} is set, so {name} may not be meant for {host}\n  fix: name its host with --secret {name}@HOST --env {}, or unset one of them",
                shell_word(variable)
            ));
        }
        policy.network.secrets.insert(key.secret()?);
    }
    Ok(())
}

/// The user's instruction files that exist, and are not a part of the project.
pub fn instructions(profile: &Profile, home: &Path, project: &Path) -> Vec<PathBuf> {
    let is_wanted = |path: &PathBuf| {
        path.canonicalize()
            .is_ok_and(|real| !real.starts_with(project))
    };
    profile
        .instructions
        .iter()
        .map(|it| home.join(it))
        .filter(is_wanted)
        .collect()
}

/// Where the host has the agent, and the word that starts it. An image is shown the host's only if that is
/// compiled, and must otherwise have its own.
pub fn program(
    profile: &Profile,
    policy: &Policy,
    installed: Option<PathBuf>,
) -> Result<(PathBuf, PathBuf), String> {
    let name = PathBuf::from(&profile.program);
    if policy.rootfs.is_none() {
        let missing = || {
            format!(
                "{} is not on PATH\n  fix: install it outside the sandbox",
                profile.program
            )
        };
        return Ok((installed.ok_or_else(missing)?, name));
    }
    let is_compiled = |real: &PathBuf| {
        let mut start = [0; 4];
        File::open(real)
            .and_then(|mut it| it.read_exact(&mut start))
            .is_ok()
            && start == *b"\x7fELF"
    };
    let real = installed.and_then(|it| Projects::of(policy).resolve(&it).ok()?.ok());
    Ok((name.clone(), real.filter(is_compiled).unwrap_or(name)))
}

pub fn finish(policy: &mut Policy, shown: &[PathBuf]) -> Result<(), String> {
    policy.read.extend_from_slice(shown);
    drop_repeats(policy);
    policy.check().map_err(|error| error.to_string())
}

/// The same options may be given at every start. Of equal patterns, the last is the one that decides.
fn drop_repeats(policy: &mut Policy) {
    fn keep_last<T: PartialEq + Clone>(list: &mut Vec<T>) {
        let all = list.clone();
        let mut later = all.iter();
        list.retain(|item| later.next().is_some() && !later.as_slice().contains(item));
    }
    for paths in [&mut policy.read, &mut policy.write] {
        paths.sort();
        paths.dedup();
    }
    [&mut policy.hide, &mut policy.mask, &mut policy.protect]
        .into_iter()
        .for_each(keep_last);
}
