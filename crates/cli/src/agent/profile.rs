//! What an agent needs, as data: built in, or the user's own.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::{Projects, read_text};
use fumehood_policy::{MAX_POLICY_BYTES, Secret, closest, toml_problem};
use serde::Deserialize;

const VERSION: u32 = 1;
const BUILT_IN: [(&str, &str); 5] = [
    ("aider", include_str!("../../agents/aider.toml")),
    ("claude", include_str!("../../agents/claude.toml")),
    ("codex", include_str!("../../agents/codex.toml")),
    ("gemini", include_str!("../../agents/gemini.toml")),
    ("opencode", include_str!("../../agents/opencode.toml")),
];

/// Every path is from the home folder.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    version: u32,
    pub program: String,
    pub arguments: Vec<String>,
    pub hosts: Vec<String>,
    pub callback_port: Option<NonZeroU16>,
    pub instructions: Vec<PathBuf>,
    pub left_out: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<Key>,
    pub settings: Vec<Settings>,
    pub seeds: Vec<Seed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub name: String,
    pub host: String,
    /// The variable with which the user sends this key elsewhere.
    pub base_url: Option<String>,
}

impl Key {
    pub fn secret(&self) -> Result<Secret, String> {
        (format!("{}@{}", self.name, self.host).parse())
            .map_err(|error| format!("the profile's secrets: {error}"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub file: PathBuf,
    pub keep: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    pub file: PathBuf,
    pub contents: String,
    pub with_secret: Option<String>,
}

/// The user's own comes first. A profile chooses where keys go, so none is taken from a project.
pub fn text_of(name: &str, host: &HostEnvironment) -> Result<String, String> {
    let is_plain = !name.is_empty()
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    let folder = host.in_home(".config/fumehood/agents").unwrap_or_default();
    let file = folder.join(format!("{name}.toml"));
    if is_plain && let Ok(real) = file.canonicalize() {
        if !real.starts_with(&folder) && Projects::default().hold(&real) {
            return Err(format!(
                "{} leads into a project, which a sandbox could have written\n  fix: make it a copy",
                file.display()
            ));
        }
        return read_text(&real, MAX_POLICY_BYTES)
            .map_err(|error| format!("cannot read {}: {error}", file.display()));
    }
    let own = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let own = own.filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    let names = Vec::from_iter(
        BUILT_IN
            .iter()
            .map(|(name, _)| (*name).to_owned())
            .chain(own),
    );
    match (
        BUILT_IN.iter().find(|(it, _)| *it == name),
        closest(name, names.iter().map(String::as_str)),
    ) {
        (Some((_, text)), _) => Ok((*text).into()),
        (None, Some(meant)) => Err(format!(
            "no agent is named {name:?}: did you mean {meant:?}?"
        )),
        (None, None) => Err(format!(
            "no agent is named {name:?}: use {}, or put a profile in {}",
            names.join(", "),
            folder.display()
        )),
    }
}

impl Profile {
    pub fn parse(text: &str) -> Result<Self, String> {
        let profile: Self = toml::from_str(text).map_err(|error| toml_problem(text, &error))?;
        if profile.version != VERSION {
            return Err(format!("this fumehood reads only `version = {VERSION}`"));
        }
        if profile.program.is_empty() || profile.program.contains('/') {
            return Err("`program` must be the name of a program on PATH".into());
        }
        let (settings, seeds) = (
            profile.settings.iter().map(|it| &it.file),
            profile.seeds.iter().map(|it| &it.file),
        );
        let mut paths = (profile.instructions.iter().chain(&profile.left_out))
            .chain(settings)
            .chain(seeds);
        let is_plain = |path: &Path| {
            path.file_name().is_some()
                && path
                    .components()
                    .all(|it| matches!(it, Component::Normal(name) if name != "~"))
        };
        match paths.find(|path| !is_plain(path)) {
            Some(path) => Err(format!(
                "{} must be a plain path from the home folder, such as .config/a",
                path.display()
            )),
            None => Ok(profile),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_profile_loads_and_names_valid_hosts() {
        for (name, text) in BUILT_IN {
            let profile = Profile::parse(text).unwrap();
            assert_eq!(profile.program, name);
            let hosts = profile
                .hosts
                .iter()
                .chain(profile.secrets.iter().map(|it| &it.host));
            fumehood_policy::Network::default()
                .allow(hosts.map(String::as_str))
                .unwrap();
        }
        assert!(Profile::parse("version = 1\nprogram = 'a'\ninstructions = ['../a']").is_err());
    }
}
