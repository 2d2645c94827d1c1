//! A registry's credentials, from Docker's `config.json` or a helper that it names.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::executable::{SYSTEM_FOLDERS, find_in_system, is_executable};
use fumehood_store::{Error, Result};
use serde::Deserialize;

use super::settings::read_json;

const HELPERS: &str = "FUMEHOOD_CREDENTIAL_HELPERS";
const HUB: &str = "index.docker.io";

#[derive(Clone, PartialEq)]
pub enum Login {
    Anonymous,
    /// A user and a password.
    Basic(String, String),
    Bearer(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    auths: Option<BTreeMap<String, Entry>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Secret")]
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

/// Keys are often URLs, and Docker Hub has several names.
fn host_of(key: &str) -> &str {
    match key
        .rsplit("://")
        .next()
        .and_then(|it| it.split('/').next())
        .unwrap_or(key)
    {
        "docker.io" | "registry-1.docker.io" => HUB,
        host => host,
    }
}

fn entry_for<T>(map: Option<BTreeMap<String, T>>, host: &str) -> Option<T> {
    map?.into_iter()
        .find(|(key, _)| host_of(key) == host_of(host))
        .map(|(_, it)| it)
}

pub fn find(host: &str, warnings: &mut Vec<String>) -> Result<Login> {
    let environment = HostEnvironment::read();
    let folder = std::env::var_os("DOCKER_CONFIG")
        .filter(|it| !it.is_empty())
        .map(Into::into);
    let Some(file) = folder
        .or(environment.in_home(".docker"))
        .map(|it| it.join("config.json"))
    else {
        return Ok(Login::Anonymous);
    };
    let config: Config = read_json(&file)?;
    let helper = entry_for(config.cred_helpers, host)
        .or(config.creds_store)
        .filter(|it| !it.is_empty());
    let helped = helper.and_then(|name| {
        // A public image needs none.
        let warn =
            |error| warnings.push(format!("docker-credential-{name} was not asked: {error}"));
        ask(&environment, &name, host).map_err(warn).ok()?
    });
    warnings.dedup();
    let Some(entry) = helped.or(entry_for(config.auths, host)) else {
        return Ok(Login::Anonymous);
    };
    entry.into_login().ok_or_else(|| {
        Error::refused(
            format!(
                "the `auth` for {host} in {} is no Base64 of USER:PASSWORD",
                file.display()
            ),
            "log in again",
        )
    })
}

impl Entry {
    fn into_login(self) -> Option<Login> {
        let given = |field: Option<String>| field.filter(|it| !it.is_empty());
        if let Some(token) = given(self.registrytoken) {
            return Some(Login::Bearer(token));
        }
        let (user, password) = match given(self.auth) {
            Some(pair) => {
                let pair = String::from_utf8(STANDARD.decode(pair.trim()).ok()?).ok()?;
                pair.trim_end_matches(['\r', '\n'])
                    .split_once(':')
                    .map(|(user, password)| (user.into(), password.into()))?
            }
            None => (
                self.username.unwrap_or_default(),
                self.password.unwrap_or_default(),
            ),
        };
        Some(match given(self.identitytoken).unwrap_or(password) {
            password if password.is_empty() => Login::Anonymous,
            password => Login::Basic(user, password),
        })
    }
}

/// It runs outside the walls, so `PATH`, which often leads into a project, is not asked.
fn ask(environment: &HostEnvironment, name: &str, host: &str) -> io::Result<Option<Entry>> {
    let file = format!("docker-credential-{name}");
    let chosen = environment
        .path(HELPERS)
        .map(|it| it.join(&file))
        .filter(|it| is_executable(it));
    let program = chosen
        .or_else(|| find_in_system(&file))
        .filter(|_| !name.contains('/'));
    let program = program.ok_or_else(|| {
        io::Error::other(format!(
            "it is in no system folder, so set {HELPERS} to the one that has it"
        ))
    })?;
    let mut command = Command::new(program);
    command
        .arg("get")
        .current_dir("/")
        .env("PATH", SYSTEM_FOLDERS);
    let mut helper = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let server = if host_of(host) == HUB {
        "https://index.docker.io/v1/"
    } else {
        host
    };
    let _ = helper
        .stdin
        .take()
        .map(|mut it| it.write_all(server.as_bytes()));
    // It fails when it has nothing for this server.
    Ok(serde_json::from_slice(&helper.wait_with_output()?.stdout).ok())
}
