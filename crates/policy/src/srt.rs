//! Turns the settings of srt, Anthropic's sandbox runtime, into a policy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::file::PathResolver;
use crate::pattern::Pattern;
use crate::policy::Policy;

#[derive(Deserialize)]
#[serde(expecting = "an object with `network` and `filesystem`")]
struct Settings {
    network: Option<Network>,
    filesystem: Option<Filesystem>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    allow_unix_sockets: Vec<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Filesystem {
    deny_read: Vec<String>,
    allow_read: Vec<String>,
    allow_write: Vec<String>,
    deny_write: Vec<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// A policy, and each thing that did not carry over to it.
pub struct Imported {
    pub policy: Policy,
    pub notes: Vec<String>,
}

struct Importer<'a> {
    imported: Imported,
    current: &'a Path,
    resolve: PathResolver<'a>,
}

/// Relative paths start at `current`. A denial that cannot carry over is an error, since leaving it
/// out would allow more than the settings did.
pub fn import(text: &str, current: &Path, resolve: PathResolver<'_>) -> Result<Imported, String> {
    let settings: Settings = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error.to_string())?;
    if settings.network.is_none() && settings.filesystem.is_none() {
        return Err(
            "it has neither `network` nor `filesystem`, so it is not srt's settings".into(),
        );
    }
    let imported = Imported {
        policy: Policy::agent(),
        notes: Vec::new(),
    };
    let mut importer = Importer {
        imported,
        current,
        resolve,
    };
    importer.files(settings.filesystem.unwrap_or_default())?;
    importer.network(settings.network.unwrap_or_default())?;
    importer.leave_out("", settings.others);
    Ok(importer.imported)
}

impl Importer<'_> {
    fn note(&mut self, note: impl Into<String>) {
        self.imported.notes.push(note.into());
    }

    fn leave_out(&mut self, table: &str, settings: BTreeMap<String, Value>) {
        for (key, _) in settings.into_iter().filter(|(_, value)| *value != false) {
            let instead = match key.as_str() {
                "allowLocalBinding" => {
                    "a command can always listen inside; `publish` offers a port to the host"
                }
                "allowAllUnixSockets" => "name each one in `sockets`",
                "httpProxyPort" | "socksProxyPort" => "the gate uses the host's HTTPS_PROXY",
                "allowGitConfig" => "add \"!./.git/config\" to `protect`",
                _ => "fumehood has no such setting",
            };
            self.note(format!("{table}{key}: {instead}"));
        }
    }

    fn existing(&mut self, key: &str, entries: &[String]) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in entries {
            match (self.resolve)(entry.trim_end_matches("/**")) {
                Ok(path) if path.parent().is_none() => {
                    self.note(format!("{key} {entry:?}: / cannot be granted"))
                }
                Ok(path) if path == Path::new("/tmp") => {
                    self.note(format!("{key} {entry:?}: the sandbox has its own"))
                }
                Ok(path) => paths.push(path),
                Err(_) if entry.contains(['*', '?', '[']) => self.note(format!(
                    "{key} {entry:?}: a grant is one path, not a pattern"
                )),
                Err(why) => self.note(format!("{key} {entry:?}: {why}")),
            }
        }
        paths
    }

    fn pattern(&self, key: &str, entry: &str) -> Result<Pattern, String> {
        let (mut base, mut rest) = (self.current, entry.trim_start_matches("./"));
        while let Some(after) = rest.strip_prefix("../").or((rest == "..").then_some("")) {
            (base, rest) = (base.parent().unwrap_or(base), after);
        }
        let text = if entry.starts_with(['/', '~']) {
            entry.into()
        } else {
            format!("{}/{rest}", Pattern::escape(base))
        };
        text.parse().map_err(|error| format!("{key}: {error}"))
    }

    fn files(&mut self, files: Filesystem) -> Result<(), String> {
        self.note("srt reads everything by default; fumehood shows only the system, the toolchains and what `read` and `write` grant");
        let read = self.existing("filesystem.allowRead", &files.allow_read);
        let write = self.existing("filesystem.allowWrite", &files.allow_write);
        let home = (self.resolve)("~").ok();
        for entry in &files.deny_read {
            let path = (self.resolve)(entry).ok();
            let holds = |inner: &PathBuf| path.as_ref().is_some_and(|path| inner.starts_with(path));
            // Hiding such a folder would take the grants and toolchains in it away.
            if write.iter().any(holds) || home.iter().any(holds) {
                self.note(format!("filesystem.denyRead {entry:?}: only what is granted in it can be read, its `write` grants included"));
                continue;
            }
            self.imported
                .policy
                .hide
                .push(self.pattern("filesystem.denyRead", entry)?);
            for allowed in read.iter().filter(|allowed| holds(allowed)) {
                let lift = format!("!{}", Pattern::escape(allowed));
                self.imported.policy.hide.extend(lift.parse::<Pattern>());
            }
        }
        for entry in &files.deny_write {
            self.imported
                .policy
                .protect
                .push(self.pattern("filesystem.denyWrite", entry)?);
        }
        // The nearest grant decides, and in srt a readable path inside a writable one is writable.
        let is_writable = |path: &PathBuf| write.iter().any(|folder| path.starts_with(folder));
        self.imported.policy.read = read.into_iter().filter(|path| !is_writable(path)).collect();
        self.imported.policy.write = write;
        self.leave_out("filesystem.", files.others);
        Ok(())
    }

    fn network(&mut self, network: Network) -> Result<(), String> {
        let (everything, denied): (Vec<&str>, Vec<&str>) = network
            .denied_domains
            .iter()
            .map(String::as_str)
            .partition(|entry| *entry == "*");
        (self.imported.policy.network.deny(denied))
            .map_err(|error| format!("network.deniedDomains: {error}"))?;
        for entry in network
            .allowed_domains
            .iter()
            .filter(|_| everything.is_empty())
        {
            if let Err(error) = self.imported.policy.network.allow([entry.as_str()]) {
                self.note(format!("network.allowedDomains: {error}"));
            }
        }
        if !self.imported.policy.network.allow.is_empty() {
            self.note("srt allows a domain on every port; here it has 80 and 443, so add others as HOST:PORT");
        }
        self.imported.policy.network.sockets =
            self.existing("network.allowUnixSockets", &network.allow_unix_sockets);
        self.leave_out("network.", network.others);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn imported(settings: Value) -> Result<Imported, String> {
        let resolve = |path: &str| match path {
            "~" => Ok("/home/u".into()),
            _ if path.contains(['*', '?']) || path == "absent" => {
                Err("it does not exist".to_owned())
            }
            _ => Ok(Path::new("/home/u/[app]").join(path).components().collect()),
        };
        import(
            &format!("\u{feff}{settings}"),
            Path::new("/home/u/[app]"),
            &resolve,
        )
    }

    fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        items.into_iter().map(|item| item.to_string()).collect()
    }

    #[test]
    fn rules_carry_over_and_the_rest_is_listed() {
        let Imported { policy, notes } = imported(json!({
            "network": { "allowedDomains": ["*.Example.com", "localhost"], "deniedDomains": ["bad.example.com"], "allowLocalBinding": true },
            "filesystem": {
                "allowWrite": [".", "/tmp", "absent", "out/*.txt"], "denyWrite": ["**/.env", "../other"],
                "denyRead": ["/home", "secrets", "~/.ssh"], "allowRead": ["secrets/public", "/data"],
            },
            "enableWeakerNestedSandbox": false, "ignoreViolations": {},
        }))
        .unwrap();
        assert_eq!(
            [texts(&policy.network.allow), texts(&policy.network.deny)],
            [["*.example.com"], ["bad.example.com"]]
        );
        assert_eq!(
            (policy.read, policy.write),
            (vec!["/data".into()], vec!["/home/u/[app]".into()])
        );
        assert_eq!(
            texts(&policy.hide),
            [
                "/home/u/[[]app[]]/secrets",
                "!/home/u/[[]app[]]/secrets/public",
                "~/.ssh"
            ]
        );
        assert_eq!(
            texts(&policy.protect),
            ["/home/u/[[]app[]]/**/.env", "/home/u/other"]
        );
        let listed = [
            "by default",
            "/tmp",
            "absent",
            "*.txt",
            "\"/home\"",
            "localhost",
            "every port",
            "allowLocalBinding",
            "ignoreViolations",
        ];
        assert!(
            notes.len() == listed.len()
                && notes
                    .iter()
                    .zip(listed)
                    .all(|(note, part)| note.contains(part)),
            "{notes:#?}"
        );
    }

    #[test]
    fn nothing_is_allowed_that_the_settings_denied() {
        let all_denied =
            json!({ "network": { "allowedDomains": ["a.example"], "deniedDomains": ["*"] } });
        assert!(
            imported(all_denied)
                .unwrap()
                .policy
                .network
                .allow
                .is_empty()
        );
        for settings in [
            json!({ "filesystem": { "denyRead": ["*.{key,pem}"] } }),
            json!({ "network": { "deniedDomains": ["a b"] } }),
            json!({ "permissions": {} }),
            json!([]),
        ] {
            assert!(imported(settings).is_err());
        }
    }
}
