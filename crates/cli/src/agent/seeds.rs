//! The files that an agent's private home starts with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fumehood_plan::planted::read_text;
use fumehood_policy::{MAX_POLICY_BYTES, Policy};
use serde_json::{Map, Value};

use super::profile::{Profile, Settings};

type Table = Map<String, Value>;

pub struct Seeds {
    pub files: BTreeMap<PathBuf, String>,
    /// For the user to read.
    pub left_out: Vec<String>,
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "toml")
}

fn parse(file: &Path, text: &str) -> Option<Table> {
    let text = text.trim_start_matches('\u{feff}');
    match file.extension()?.to_str()? {
        _ if text.trim().is_empty() => Some(Table::new()),
        "toml" => toml::from_str(text).ok(),
        "yml" | "yaml" => serde_saphyr::from_str(text).ok(),
        _ => jsonc_parser::parse_to_serde_value(text, &Default::default()).ok(),
    }
}

/// JSON is YAML too.
fn write(file: &Path, table: &Table) -> Option<String> {
    match is_toml(file) {
        true => toml::to_string(table).ok(),
        false => serde_json::to_string_pretty(table).ok(),
    }
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(inner)), Value::Object(over)) => merge(inner, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// `${NAME}` becomes a secret's stand-in, and `${NAME:20}` its last 20 characters.
fn with_stand_ins(text: &str, policy: &Policy) -> String {
    let expand = |piece: &str| {
        let (inner, rest) = piece.split_once('}')?;
        let (name, length) = inner
            .split_once(':')
            .map_or((inner, None), |(name, length)| (name, length.parse().ok()));
        let whole = policy
            .network
            .secrets
            .iter()
            .find(|it| it.name == name)?
            .stand_in();
        Some(format!(
            "{}{rest}",
            whole.get(whole.len().saturating_sub(length.unwrap_or(usize::MAX))..)?
        ))
    };
    let mut pieces = text.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        text + &expand(piece).unwrap_or_else(|| format!("${{{piece}"))
    })
}

impl Seeds {
    pub fn of(profile: &Profile, policy: &Policy, home: &Path) -> Self {
        let exists = |path: &&PathBuf| home.join(path).exists();
        let mut seeds = Self {
            files: BTreeMap::new(),
            left_out: profile
                .left_out
                .iter()
                .filter(exists)
                .map(|it| format!("~/{}", it.display()))
                .collect(),
        };
        let is_in_use = |name: &String| policy.network.secrets.iter().any(|it| it.name == *name);
        for seed in profile
            .seeds
            .iter()
            .filter(|it| it.with_secret.as_ref().is_none_or(is_in_use))
        {
            (seeds.files.entry(seed.file.clone()))
                .or_insert_with(|| with_stand_ins(&seed.contents, policy));
        }
        for settings in profile.settings.iter().filter(|it| exists(&&it.file)) {
            let shown = settings.file.display();
            seeds
                .left_out
                .extend(match seeds_with(&mut seeds.files, settings, home) {
                    Some(keys) if keys.is_empty() => None,
                    Some(keys) => Some(format!("{} of ~/{shown}", keys.join(", "))),
                    None => Some(format!("~/{shown}, which cannot be read")),
                });
        }
        seeds
    }
}

/// Adds the user's settings that are known to hold no secret. Returns the keys of the others.
fn seeds_with(
    files: &mut BTreeMap<PathBuf, String>,
    Settings { file, keep }: &Settings,
    home: &Path,
) -> Option<Vec<String>> {
    let own = parse(file, &read_text(&home.join(file), MAX_POLICY_BYTES).ok()?)?;
    let (kept, others): (Table, Table) = own.into_iter().partition(|(key, _)| keep.contains(key));
    let mut table = parse(file, files.get(file).map_or("", String::as_str))?;
    merge(&mut table, kept);
    files.insert(file.clone(), write(file, &table)?);
    Some(others.into_iter().map(|(key, _)| key).collect())
}
