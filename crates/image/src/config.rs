//! What an image's configuration says about how to run it.

use std::io;

use fumehood_policy::Startup;
use serde::Deserialize;

use crate::digest::Digest;
use crate::manifest::ARCHITECTURE;
use crate::source::{fault, from_the_root, parse};

#[derive(Default, Deserialize)]
pub struct Config {
    os: Option<String>,
    architecture: Option<String>,
    config: Option<Process>,
    /// Required, so that no other document passes for a configuration and takes its digest.
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    user: Option<String>,
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

#[derive(Default, Deserialize)]
struct Layers {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    pub fn parse(bytes: &[u8], layers: usize) -> io::Result<Self> {
        let config: Self = parse("its configuration", bytes)?;
        let given = |field: &'_ Option<String>, own: &str| {
            field
                .clone()
                .filter(|it| !it.is_empty())
                .unwrap_or(own.into())
        };
        let platform = format!(
            "{}/{}",
            given(&config.os, "linux"),
            given(&config.architecture, ARCHITECTURE)
        );
        if platform != format!("linux/{ARCHITECTURE}") {
            return Err(fault(format!(
                "it is not for linux/{ARCHITECTURE}, but for {platform}"
            )));
        }
        match config.diff_ids().len() {
            listed if listed == layers => Ok(config),
            listed => Err(fault(format!(
                "it has {layers} layers, and its configuration lists {listed}"
            ))),
        }
    }

    /// The digests of its layers, uncompressed.
    pub fn diff_ids(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    /// `accounts` is its /etc/passwd.
    pub fn startup(self, accounts: &str) -> Startup {
        let process = self.config.unwrap_or_default();
        let assignments = process
            .env
            .iter()
            .flatten()
            .filter_map(|it| it.split_once('='));
        let env = Vec::from_iter(
            assignments
                .filter(|(name, _)| !name.is_empty())
                .map(|(name, value)| (name.to_owned(), value.to_owned())),
        );
        let user = process.user.as_deref().and_then(|it| it.split(':').next());
        let user = user.filter(|it| !it.is_empty()).unwrap_or("0");
        let of_account =
            accounts
                .lines()
                .find_map(|line| match Vec::from_iter(line.split(':'))[..] {
                    [name, _, uid, _, _, home, ..] if name == user || uid == user => Some(home),
                    _ => None,
                });
        let of_variable = env
            .iter()
            .rfind(|(name, _)| name == "HOME")
            .map(|(_, home)| home.as_str());
        // It becomes a part of a line in /etc/passwd.
        let is_usable = |home: &&str| home.starts_with('/') && !home.contains([':', '\n', '\0']);
        Startup {
            home: of_variable
                .or(of_account)
                .filter(is_usable)
                .map(from_the_root)
                .filter(|it| it.parent().is_some()),
            directory: from_the_root(process.working_dir.unwrap_or_default()),
            command: process
                .entrypoint
                .into_iter()
                .chain(process.cmd)
                .flatten()
                .collect(),
            env,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_starts_as_under_docker() {
        let accounts = "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n";
        let startup = |process: &str| {
            Config::parse(
                format!(r#"{{"config": {process}, "rootfs": {{}}}}"#).as_bytes(),
                0,
            )
            .unwrap()
            .startup(accounts)
        };
        assert!(Config::parse(br#"{"manifests": []}"#, 0).is_err());
        let plain = startup(r#"{"Env": null, "Cmd": null, "User": "", "WorkingDir": ""}"#);
        assert_eq!(
            (plain.home.unwrap(), plain.directory),
            ("/root".into(), "/".into())
        );
        let full = startup(
            r#"{"User": "node:staff", "Entrypoint": ["a"], "Cmd": ["b"], "WorkingDir": "../x/./y/..", "Env": ["A=b=c", "B"]}"#,
        );
        assert_eq!(
            (full.home.unwrap(), full.directory),
            ("/home/node".into(), "/x".into())
        );
        assert_eq!(
            (full.command, full.env),
            (
                vec!["a".into(), "b".into()],
                vec![("A".into(), "b=c".into())]
            )
        );
        assert_eq!(startup(r#"{"Env": ["HOME=/a\nb"]}"#).home, None);
    }
}
