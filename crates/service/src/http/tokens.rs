//! The bearer tokens, and whose each one is. No message quotes a token.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fumehood_plan::planted::read_text;
use fumehood_policy::{LimitChanges, Limits, Policy};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::task::Client;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_CLIENTS: usize = 1000;
const MAX_SHARE: u32 = 1000;
const MAX_NAME_BYTES: usize = 64;

pub enum TokenSource {
    None,
    Given(String),
    /// A file with one token.
    File(PathBuf),
    /// A TOML file with a table for each client.
    Table(PathBuf),
}

/// Empty if no token is needed. Each client has its key.
pub struct Tokens(Vec<(String, Client)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    share: Option<u32>,
    #[serde(default)]
    limits: LimitChanges,
    #[serde(default)]
    compile_limits: LimitChanges,
}

impl TokenSource {
    pub(crate) fn load(&self) -> Result<Tokens, String> {
        let only = |text: &str| {
            let token = one_word(text)?;
            Ok(vec![(token.clone(), with_key(Client::default(), &token))])
        };
        let from = |path: &Path, most, parse: &dyn Fn(&str) -> Result<_, String>| {
            let text = read_text(path, most).map_err(|error| error.to_string());
            (text.and_then(|text| parse(&text)))
                .map_err(|error| format!("{}: {error}", path.display()))
        };
        let clients = match self {
            Self::None => Ok(Vec::new()),
            Self::Given(text) => only(text),
            Self::File(path) => from(path, 4096, &only),
            Self::Table(path) => from(path, MAX_FILE_BYTES, &table),
        };
        let mut clients: Vec<(String, Client)> = clients?;
        let all_shares = clients.iter().map(|(_, it)| it.share).sum();
        clients
            .iter_mut()
            .for_each(|(_, it)| it.all_shares = all_shares);
        Ok(Tokens(clients))
    }
}

impl Tokens {
    pub fn clients(&self) -> impl Iterator<Item = &Client> + Clone {
        self.0.iter().map(|(_, client)| client)
    }

    /// Of those who may own a sandbox.
    pub fn keys(&self) -> BTreeSet<String> {
        let offered = self
            .0
            .iter()
            .map(|(token, _)| Some(token.as_str()))
            .chain([None]);
        offered
            .filter_map(|token| Some(self.holder(token)?.key))
            .collect()
    }

    pub fn holder(&self, offered: Option<&str>) -> Option<Client> {
        if self.0.is_empty() {
            return Some(with_key(Client::default(), ""));
        }
        let offered = offered?.trim().as_bytes();
        let is_offered = |(token, _): &&(String, Client)| token.as_bytes().ct_eq(offered).into();
        self.0
            .iter()
            .find(is_offered)
            .map(|(_, client)| client.clone())
    }
}

/// The key is sent to workers, so it must not give the token away.
fn with_key(client: Client, token: &str) -> Client {
    let key = hex::encode(Sha256::digest(format!("fumehood's owner {token}")));
    Client { key, ..client }
}

fn one_word(text: &str) -> Result<String, String> {
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("the token must be one word of ASCII".into());
    }
    Ok(token.into())
}

fn table(text: &str) -> Result<Vec<(String, Client)>, String> {
    let line = |at: usize| text.get(..at).unwrap_or_default().matches('\n').count() + 1;
    let tables: BTreeMap<String, toml::Spanned<toml::Value>> =
        toml::from_str(text).map_err(|error| {
            format!(
                "line {}: {}",
                line(error.span().map_or(0, |it| it.start)),
                error.message()
            )
        })?;
    // A file that an editor has just emptied must not open the server to all.
    if !(1..=MAX_CLIENTS).contains(&tables.len()) {
        return Err(format!(
            "it must have from 1 to {MAX_CLIENTS} clients, each as [NAME] and token = \"...\""
        ));
    }
    let (mut clients, mut owners) = (BTreeMap::new(), BTreeMap::new());
    for (name, value) in tables {
        let start = value.span().start;
        let at = |problem| format!("line {}: {problem}", line(start));
        let (token, client) = client(name, value.into_inner()).map_err(at)?;
        let same_owner = owners.insert(client.key.clone(), client.name.clone());
        if let Some(other) = same_owner.or(clients.insert(token, client).map(|it| it.name)) {
            return Err(at(format!("{other} has the same token")));
        }
    }
    Ok(clients.into_iter().collect())
}

fn client(name: String, mut value: toml::Value) -> Result<(String, Client), String> {
    let Some(toml::Value::String(token)) = value.as_table_mut().and_then(|it| it.remove("token"))
    else {
        return Err("a client is a [NAME] with token = \"...\" beneath it".into());
    };
    let first_token = match value.as_table_mut().and_then(|it| it.remove("first_token")) {
        Some(first) => one_word(first.as_str().unwrap_or_default())?,
        None => one_word(&token)?,
    };
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_.@ ".contains(letter);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(format!(
            "a client's name is up to {MAX_NAME_BYTES} letters, digits, spaces and -_.@"
        ));
    }
    let Entry {
        share,
        limits,
        compile_limits,
    } = value
        .try_into()
        .map_err(|error| format!("{name}: {}", error.message()))?;
    let share = share.unwrap_or(1);
    if !(1..=MAX_SHARE).contains(&share) {
        return Err(format!("{name}: a share is from 1 to {MAX_SHARE}"));
    }
    for changes in [limits, compile_limits] {
        let policy = Policy {
            limits: Limits::from(changes),
            ..Policy::clean()
        };
        policy.check().map_err(|error| format!("{name}: {error}"))?;
    }
    let client = Client {
        name,
        share,
        limits,
        compile_limits,
        ..Client::default()
    };
    Ok((one_word(&token)?, with_key(client, &first_token)))
}
