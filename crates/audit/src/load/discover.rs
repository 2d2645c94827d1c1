//! Finds the files to audit. `.gitignore` is not obeyed: an ignored file still runs.

use std::collections::VecDeque;
use std::fs;

use super::compose_model::DEFAULT_NAMES;
use crate::catalog::agents;
use crate::syntax::template::{self, is_template};
use crate::syntax::words::{contains_any, is_listed};
use crate::syntax::{json, yaml};

use super::lockfile;
use crate::loader::Loader;
use crate::model::{Container, Place};
use crate::{limits, paths};

/// Other people's code, and build output.
const SKIPPED: &str = ".git node_modules vendor target .venv venv site-packages __pycache__ \
    .tox .terraform .next .cache .pnpm-store";

#[derive(Default)]
pub struct Found {
    /// The project was searched, rather than one file named.
    pub is_whole: bool,
    pub devcontainers: Vec<String>,
    pub compose_files: Vec<String>,
    /// Files that the user is to copy, such as `compose.yml.dist`.
    samples: Vec<String>,
    pub dockerfiles: Vec<String>,
    /// Dockerfiles that a launcher fills in.
    pub templates: Vec<String>,
    pub firewall_scripts: Vec<String>,
    /// Files that may start containers from the host.
    pub launchers: Vec<String>,
    /// The same, in languages other than shell.
    pub programs: Vec<String>,
    /// Other programs, task files and documents, for an agent's image that nothing else starts.
    pub last_resorts: Vec<String>,
    /// Every program's source file, other than tests.
    pub sources: Vec<String>,
    /// Files that are named like a proxy's configuration or allowlist.
    pub proxy_files: Vec<String>,
    /// Other YAML, TOML and JSON files near the top, where a launcher may keep its settings.
    pub data_files: Vec<String>,
    pub agent_settings: Vec<String>,
    pub env_files: Vec<String>,
    pub lockfiles: Vec<String>,
}

/// Tests and pipelines start containers too, but nobody works in those.
pub fn is_for_users(folder: &str, name: &str) -> bool {
    let is_for_tests = |part: &str| {
        part.split(['.', '-', '_']).any(|word| {
            matches!(
                word,
                "test" | "tests" | "e2e" | "ci" | "github" | "gitlab" | "fixtures" | "smoke"
            )
        })
    };
    !folder.split('/').chain([name]).any(is_for_tests)
}

fn is_sample(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(stem, ending)| {
        (["dist", "example", "sample"].contains(&ending) || is_template(name))
            && (stem == "devcontainer.json"
                || stem.contains("compose") && (stem.ends_with(".yml") || stem.ends_with(".yaml")))
    })
}

impl Found {
    /// Shallow files come first, and links to folders are not followed.
    pub fn in_project(loader: &mut Loader, exclude: &[String]) -> Self {
        let exclude: Vec<_> = exclude
            .iter()
            .map(|pattern| paths::join("", pattern))
            .collect();
        let (mut found, mut seen) = (
            Self {
                is_whole: true,
                ..Self::default()
            },
            0,
        );
        let mut folders = VecDeque::from([String::new()]);
        while let Some(folder) = folders.pop_front() {
            let entries = match fs::read_dir(loader.sources.root().join(&folder)) {
                Ok(entries) => entries,
                Err(error) => {
                    loader.gap_at(
                        1,
                        Place::Path(folder),
                        format!("this folder cannot be read: {error}"),
                    );
                    continue;
                }
            };
            let named = |entry: fs::DirEntry| {
                Some((
                    entry.file_name().into_string().ok()?,
                    entry.file_type().ok()?.is_dir(),
                ))
            };
            let mut entries: Vec<_> = entries
                .flatten()
                .take(limits::FOLDER_ENTRIES + 1)
                .filter_map(named)
                .collect();
            seen += entries.len();
            if seen > limits::FOLDER_ENTRIES {
                loader.gap_at(
                    1,
                    Place::Path(folder),
                    format!(
                        "the search stopped here, at the limit of {} files",
                        limits::FOLDER_ENTRIES
                    ),
                );
                break;
            }
            entries.sort();
            for (name, is_folder) in entries {
                if exclude
                    .iter()
                    .any(|pattern| paths::glob_matches(pattern, &paths::join(&folder, &name)))
                {
                    loader.gap_at(
                        1,
                        Place::Path(paths::join(&folder, &name)),
                        "this was excluded",
                    );
                } else if !is_folder {
                    if !found.add(&folder, &name) && is_for_users(&folder, &name) {
                        found.add_possible_launcher(&folder, &name);
                    }
                } else if !is_listed(name.as_str(), SKIPPED)
                    || paths::name(&folder) == ".devcontainer"
                {
                    folders.push_back(paths::join(&folder, &name));
                }
            }
        }
        if found.compose_files.is_empty() && found.devcontainers.is_empty() {
            found.add_samples(loader);
        }
        found.add_compose_templates(loader);
        // A base file claims the files that extend it.
        found
            .compose_files
            .sort_by_key(|path| !DEFAULT_NAMES.contains(&paths::name(path)));
        found
    }

    fn add_possible_launcher(&mut self, folder: &str, name: &str) {
        let depth = folder.split('/').count();
        let is_near = depth <= limits::LAUNCHER_DEPTH;
        if is_near
            && [".yaml", ".yml", ".toml", ".json"]
                .iter()
                .any(|ending| name.ends_with(ending))
        {
            self.data_files.push(paths::join(folder, name));
        }
        let kind = launcher_kind(name);
        if kind == Some(LauncherKind::Program) && self.sources.len() < limits::LISTED_SOURCES {
            self.sources.push(paths::join(folder, name));
        }
        let list = match kind {
            None | Some(LauncherKind::Readme) => return,
            Some(LauncherKind::Program)
                if is_near && is_named_like_launcher(&name.to_ascii_lowercase()) =>
            {
                &mut self.programs
            }
            Some(kind)
                if kind.is_foreign()
                    && depth <= 2 * limits::LAUNCHER_DEPTH
                    && self.last_resorts.len() < limits::LAST_RESORTS =>
            {
                &mut self.last_resorts
            }
            Some(kind) if kind.is_foreign() => return,
            Some(_) if is_near => &mut self.launchers,
            Some(_) => return,
        };
        list.push(paths::join(folder, name));
    }

    /// A Compose file or a devcontainer.json under a name of its own, or one that is to be copied.
    fn add_samples(&mut self, loader: &mut Loader) {
        let is_yaml = |path: &&String| {
            path.ends_with("ml") && !path.ends_with(".toml") && !path.starts_with('.')
        };
        let others = self.data_files.iter().filter(is_yaml);
        for path in self.samples.iter().chain(others).take(limits::PROGRAMS) {
            let text = loader.skim(path, limits::SEARCHED_BYTES);
            let has_services = text.lines().any(|line| line.trim_end() == "services:")
                && (text.contains(" image:") || text.contains(" build:"))
                && (self.samples.contains(path) || agents::runs_agent(&text));
            if text.contains("{{") || text.contains("{%") {
                continue;
            }
            // A sample need not be valid until it is filled in.
            let is_json = path.contains("devcontainer.json");
            let Some(file) = (is_json || has_services)
                .then(|| loader.sources.read(path, limits::SEARCHED_BYTES).ok())
                .flatten()
            else {
                continue;
            };
            if is_json && json::parse(&file).is_ok() {
                self.devcontainers.push(path.clone());
            } else if !is_json && yaml::parse(&file).is_ok() {
                self.compose_files.push(path.clone());
            }
        }
    }

    /// The Compose files that a program fills in, if they are for an agent.
    fn add_compose_templates(&mut self, loader: &mut Loader) {
        let templates = self.samples.iter().filter(|path| is_template(path));
        for path in templates.take(limits::LAUNCHES) {
            let Ok(file) = loader.sources.read(path, limits::SEARCHED_BYTES) else {
                continue;
            };
            loader.spend(file.text.len() / 16);
            let is_for_agent = agents::runs_agent(&file.text) || file.text.contains("sandbox");
            if is_for_agent
                && !path.contains("devcontainer.json")
                && template::fill(&file).is_some_and(|code| yaml::parse_code(&code).is_ok())
            {
                self.compose_files.push(path.clone());
            }
        }
    }

    /// One file that the user named, which may be called anything.
    pub fn only(path: &str) -> Self {
        let mut found = Self::default();
        if !found.add(paths::parent(path), paths::name(path)) || !found.agent_settings.is_empty() {
            match path.rsplit('.').next() {
                Some("json" | "jsonc") => found.devcontainers.push(path.to_owned()),
                Some("yml" | "yaml") => found.compose_files.push(path.to_owned()),
                _ if launcher_kind(paths::name(path)).is_some() => {
                    found.launchers.push(path.to_owned())
                }
                _ => {}
            }
        }
        found
    }

    fn add(&mut self, folder: &str, name: &str) -> bool {
        let lower = name.to_ascii_lowercase();
        let (stem, ending) = lower.rsplit_once('.').unwrap_or((&lower, ""));
        let is_dockerfile = |word: &str| matches!(word, "dockerfile" | "containerfile");
        if is_sample(&lower) {
            self.samples.push(paths::join(folder, name));
            return true;
        }
        let is_template = is_template(&lower);
        let is_about_one = is_template
            || is_listed(
                ending,
                "dockerignore md txt bak orig py go rs js ts rb sh json yml yaml html svg png snap",
            );
        let is_variant = paths::name(folder) == ".devcontainer"
            && (stem.starts_with("devcontainer-") || stem.starts_with("devcontainer."))
            && !["lock", "feature", "template", "schema"]
                .iter()
                .any(|word| stem.contains(word));
        let list = match ending {
            "json" if matches!(stem, "devcontainer" | ".devcontainer") || is_variant => {
                &mut self.devcontainers
            }
            "yml" | "yaml"
                if !folder.starts_with(".github")
                    && (stem.starts_with("docker-compose")
                        || stem.starts_with("podman-compose")
                        || stem.starts_with("container-compose")
                        || stem.split(['.', '-', '_']).next() == Some("compose")
                        || stem.ends_with(".compose")
                        || stem.ends_with("-compose")) =>
            {
                &mut self.compose_files
            }
            "sh" if ["firewall", "iptables", "nftables"]
                .iter()
                .any(|word| stem.contains(word))
                && !stem.contains("test") =>
            {
                &mut self.firewall_scripts
            }
            _ if is_dockerfile(ending)
                || lower
                    .split(['.', '-', '_'])
                    .next()
                    .is_some_and(is_dockerfile)
                    && !is_about_one =>
            {
                &mut self.dockerfiles
            }
            _ if is_template && stem.split(['.', '-', '_']).any(is_dockerfile) => {
                &mut self.templates
            }
            _ if agents::is_settings_file(folder, &lower)
                && (folder.split('/').count() <= limits::LAUNCHER_DEPTH
                    || paths::below(folder, ".devcontainer").is_some()) =>
            {
                &mut self.agent_settings
            }
            _ if [
                "squid",
                "tinyproxy",
                "dnsmasq",
                "allow",
                "whitelist",
                "domains",
            ]
            .iter()
            .any(|word| stem.contains(word))
                && [
                    "conf", "txt", "acl", "list", "lst", "template", "tmpl", "default", "example",
                ]
                .contains(&ending) =>
            {
                &mut self.proxy_files
            }
            _ if matches!(
                lower.as_str(),
                "allowlist" | "whitelist" | "allowed-domains"
            ) =>
            {
                &mut self.proxy_files
            }
            _ if ending == "env" || lower.starts_with(".env.") => &mut self.env_files,
            _ if lockfile::is_lockfile(name) => &mut self.lockfiles,
            _ => return false,
        };
        list.push(paths::join(folder, name));
        true
    }

    /// The firewall scripts and allowlists in the folder of a container's configuration.
    pub fn scripts_beside<'a>(
        &'a self,
        container: &'a Container,
    ) -> impl Iterator<Item = &'a String> {
        let own = container
            .configuration
            .last()
            .filter(|_| container.launch.is_some());
        let folder = container
            .devcontainer
            .as_ref()
            .or(own)
            .map(|path| paths::parent(path));
        let is_beside = |script: &str, folder: &str| {
            paths::parent(script) == folder
                || !folder.is_empty() && paths::below(script, folder).is_some()
        };
        self.firewall_scripts
            .iter()
            .chain(&self.proxy_files)
            .filter(move |script| folder.is_some_and(|folder| is_beside(script, folder)))
    }

    pub fn has_configuration(&self) -> bool {
        !(self.devcontainers.is_empty()
            && self.compose_files.is_empty()
            && self.dockerfiles.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LauncherKind {
    Shell,
    Fish,
    PowerShell,
    Batch,
    Make,
    Just,
    Readme,
    Program,
    /// Any other file that spells out a `docker run` command.
    Embedded,
}

impl LauncherKind {
    /// Such a file is read only in part, so it is tried only if no shell script starts the container.
    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Program | Self::Embedded) || self.is_for_windows()
    }

    pub fn is_for_windows(self) -> bool {
        matches!(self, Self::PowerShell | Self::Batch)
    }
}

/// `None` if the name shows that the file is no launcher. A name without an ending may be one.
pub fn launcher_kind(name: &str) -> Option<LauncherKind> {
    let lower = name.to_ascii_lowercase();
    let (stem, ending) = lower.rsplit_once('.').unwrap_or((&lower, ""));
    Some(match (stem, ending) {
        ("makefile" | "gnumakefile", "") | (_, "mk") => LauncherKind::Make,
        ("justfile", "") | (_, "just" | "justfile") => LauncherKind::Just,
        ("readme", "md") => LauncherKind::Readme,
        (
            "license" | "licence" | "notice" | "authors" | "changelog" | "codeowners" | "readme",
            "",
        ) => return None,
        (_, "" | "sh" | "bash" | "zsh" | "command" | "bashrc" | "zshrc" | "aliases" | "envrc") => {
            LauncherKind::Shell
        }
        // Such a file is sourced from a shell's start-up file.
        ("", _) if ending.starts_with("bash_") || ending.starts_with("zsh_") => LauncherKind::Shell,
        (_, "fish") => LauncherKind::Fish,
        (_, "ps1" | "psm1") => LauncherKind::PowerShell,
        (_, "bat" | "cmd") => LauncherKind::Batch,
        (_, "py" | "js" | "mjs" | "cjs" | "ts" | "go" | "rs" | "rb") => LauncherKind::Program,
        ("taskfile" | "mise" | ".mise" | "package" | "pixi", "yml" | "yaml" | "toml" | "json")
        | (_, "nix" | "md") => LauncherKind::Embedded,
        _ => return None,
    })
}

pub fn is_named_like_launcher(name: &str) -> bool {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    const WORDS: &str = "docker podman container box launch run cli main index agent engine start jail \
        mount compose volume proxy bridge broker runtime";
    contains_any(stem, WORDS) || agents::runs_agent(stem)
}
