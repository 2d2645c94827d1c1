//! The project's own ignore rules. The sandbox's are never read.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use fumehood_plan::rules::git::{MAX_SETTINGS_BYTES, read_file};
use ignore::gitignore::{self, Gitignore, GitignoreBuilder};

use crate::tree::Tree;

const NAME: &str = ".gitignore";

/// The user's, the repository's and the top folder's, of which a later one wins.
pub fn at_the_top(top: &Path, git_folder: Option<&Path>) -> String {
    let text = |bytes: Vec<u8>| {
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned()
            + "\n"
    };
    let users =
        gitignore::gitconfig_excludes_path().and_then(|it| read_file(&it, MAX_SETTINGS_BYTES).ok());
    let read = |folder, path: &str| {
        Tree::of_project(folder)
            .ok()?
            .read(path.as_ref(), MAX_SETTINGS_BYTES)
            .ok()?
    };
    [
        users,
        git_folder.and_then(|it| read(it, "info/exclude")),
        read(top, NAME),
    ]
    .into_iter()
    .flatten()
    .map(text)
    .collect()
}

pub struct Ignores<'a> {
    host: &'a Tree,
    texts: &'a mut BTreeMap<PathBuf, String>,
    /// For each folder: whether it is ignored, and its own rules.
    folders: HashMap<PathBuf, (bool, Option<Gitignore>)>,
}

impl<'a> Ignores<'a> {
    pub fn new(host: &'a Tree, texts: &'a mut BTreeMap<PathBuf, String>) -> Self {
        Self {
            host,
            texts,
            folders: HashMap::new(),
        }
    }

    /// The folders above it must have been learnt.
    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let above = path
            .ancestors()
            .skip(1)
            .filter_map(|it| Some((it, self.folders.get(it)?)));
        for (folder, (is_ignored, rules)) in above {
            let within = path.strip_prefix(folder).unwrap_or(path);
            match rules.as_ref().map(|rules| rules.matched(within, is_folder)) {
                _ if *is_ignored => return true,
                Some(found) if !found.is_none() => return found.is_ignore(),
                _ => {}
            }
        }
        false
    }

    fn learn(&mut self, folder: &Path) {
        if self.folders.contains_key(folder) {
            return;
        }
        folder
            .parent()
            .into_iter()
            .for_each(|parent| self.learn(parent));
        let is_ignored = self.matches(folder, true);
        let read = || {
            let bytes = self
                .host
                .read(&folder.join(NAME), MAX_SETTINGS_BYTES)
                .ok()
                .flatten();
            String::from_utf8_lossy(&bytes.unwrap_or_default())
                .trim_start_matches('\u{feff}')
                .to_owned()
        };
        let text = (!is_ignored).then(|| self.texts.entry(folder.into()).or_insert_with(read));
        let rules = text.filter(|text| !text.is_empty()).and_then(|text| {
            let mut rules = GitignoreBuilder::new("");
            // Git passes over a pattern that makes no sense, too.
            text.lines().for_each(|line| _ = rules.add_line(None, line));
            rules.build().ok()
        });
        self.folders.insert(folder.into(), (is_ignored, rules));
    }

    pub fn cover(&mut self, path: &Path, is_folder: bool) -> bool {
        path.parent()
            .into_iter()
            .for_each(|parent| self.learn(parent));
        self.matches(path, is_folder)
    }
}
