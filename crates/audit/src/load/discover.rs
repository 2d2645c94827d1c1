//! Finds the files to audit. `.gitignore` is not obeyed: an ignored file still runs.

use std::collections::VecDeque;
use std::fs;

use super::compose_model::DEFAULT_NAMES;
use super::lockfile;
use crate::loader::Loader;
use crate::model::{Container, Place};
use crate::{limits, paths};

/// Other people's code, and build output.
const SKIPPED: &[&str] = &[
    ".git",
    "node_modules",
    "vendor",
    "target",
    ".venv",
    "venv",
    "site-packages",
    "__pycache__",
    ".tox",
    ".terraform",
    ".next",
    ".cache",
    ".pnpm-store",
];

#[derive(Default)]
pub struct Found {
    pub devcontainers: Vec<String>,
    pub compose_files: Vec<String>,
    pub dockerfiles: Vec<String>,
    pub firewall_scripts: Vec<String>,
    pub env_files: Vec<String>,
    pub lockfiles: Vec<String>,
}

impl Found {
    /// Shallow files come first, and links to folders are not followed.
    pub fn in_project(loader: &mut Loader, exclude: &[String]) -> Self {
        let exclude: Vec<_> = exclude
            .iter()
            .map(|pattern| paths::join("", pattern))
            .collect();
        let (mut found, mut seen) = (Self::default(), 0);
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
                    found.add(&folder, &name);
                } else if !SKIPPED.contains(&name.as_str())
                    || paths::name(&folder) == ".devcontainer"
                {
                    folders.push_back(paths::join(&folder, &name));
                }
            }
        }
        // A base file claims the files that extend it.
        found
            .compose_files
            .sort_by_key(|path| !DEFAULT_NAMES.contains(&paths::name(path)));
        found
    }

    /// One file that the user named, which may be called anything.
    pub fn only(path: &str) -> Self {
        let mut found = Self::default();
        if !found.add(paths::parent(path), paths::name(path)) {
            match path.rsplit('.').next() {
                Some("json" | "jsonc") => found.devcontainers.push(path.to_owned()),
                Some("yml" | "yaml") => found.compose_files.push(path.to_owned()),
                _ => {}
            }
        }
        found
    }

    fn add(&mut self, folder: &str, name: &str) -> bool {
        let lower = name.to_ascii_lowercase();
        let (stem, ending) = lower.rsplit_once('.').unwrap_or((&lower, ""));
        let is_dockerfile = |word: &str| matches!(word, "dockerfile" | "containerfile");
        let is_about_one = [
            "dockerignore",
            "md",
            "txt",
            "j2",
            "jinja",
            "tmpl",
            "tpl",
            "template",
            "in",
            "bak",
            "orig",
            "py",
            "go",
            "rs",
            "js",
            "ts",
            "rb",
            "sh",
            "json",
            "yml",
            "yaml",
            "html",
            "svg",
            "png",
            "snap",
        ]
        .contains(&ending);
        let list = match ending {
            "json" if matches!(stem, "devcontainer" | ".devcontainer") => &mut self.devcontainers,
            "yml" | "yaml"
                if !folder.starts_with(".github")
                    && (stem.starts_with("docker-compose")
                        || stem.split(['.', '-', '_']).next() == Some("compose")
                        || stem.ends_with(".compose")
                        || stem.ends_with("docker-compose")) =>
            {
                &mut self.compose_files
            }
            "sh" if stem.contains("firewall") && !stem.contains("test") => {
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
            _ if ending == "env" || lower.starts_with(".env.") => &mut self.env_files,
            _ if lockfile::is_lockfile(name) => &mut self.lockfiles,
            _ => return false,
        };
        list.push(paths::join(folder, name));
        true
    }

    /// The firewall scripts in the folder of a dev container's configuration.
    pub fn scripts_beside<'a>(
        &'a self,
        container: &'a Container,
    ) -> impl Iterator<Item = &'a String> {
        let folder = container.devcontainer.as_deref().map(paths::parent);
        let is_beside = |script: &str, folder: &str| {
            paths::parent(script) == folder
                || !folder.is_empty() && paths::below(script, folder).is_some()
        };
        self.firewall_scripts
            .iter()
            .filter(move |script| folder.is_some_and(|folder| is_beside(script, folder)))
    }

    pub fn has_configuration(&self) -> bool {
        !(self.devcontainers.is_empty()
            && self.compose_files.is_empty()
            && self.dockerfiles.is_empty())
    }
}
