//! The repositories that a run could change, and what their settings lead to.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::folders::{Folders, Labels};
use super::programs::{Named, named_by};
use super::repository::Repository;
use super::settings::{Settings, users_file};
use crate::environment::HostEnvironment;
use crate::executable::is_executable;
use crate::refusal::Refusal;
use crate::view::{Origin, View};

pub struct Found {
    pub repositories: BTreeSet<Repository>,
    pub of_user: Settings,
    pub of_project: Settings,
    /// Paths, which need not exist, with their labels.
    pub protected: BTreeSet<(PathBuf, usize)>,
    pub folders: Folders,
}

impl Found {
    /// `marks` are the entries named `.git` or `HEAD` in the grants.
    pub fn in_grants(
        view: &View,
        host: &HostEnvironment,
        project: &Path,
        marks: &BTreeSet<PathBuf>,
        labels: Labels,
    ) -> Result<Self, Refusal> {
        let mut repositories =
            BTreeSet::from_iter(marks.iter().filter_map(|it| Repository::around(it)));
        // The settings of a repository above a grant can name a path in it.
        let written = view
            .grants()
            .filter(|(_, bind)| bind.origin == Origin::Write);
        let above = written.flat_map(|(path, _)| path.ancestors().skip(1));
        repositories.extend(
            BTreeSet::from_iter(above)
                .into_iter()
                .filter_map(Repository::of_tree),
        );
        let holds_project = |it: &&Repository| {
            it.tree
                .as_ref()
                .is_some_and(|tree| project.starts_with(tree))
        };
        let own = repositories
            .iter()
            .filter(holds_project)
            .max_by_key(|it| &it.tree)
            .cloned();

        let of_user = Settings::of_user(host, own.as_ref())?;
        let mut found = Self {
            protected: BTreeSet::new(),
            of_user: Settings::default(),
            of_project: Settings::default(),
            repositories: BTreeSet::new(),
            folders: Folders {
                labels,
                roots: Vec::new(),
                ignores_case: false,
                otherwise_named: Vec::new(),
                programs: Vec::new(),
                read: BTreeSet::new(),
                remotes: Vec::new(),
            },
        };
        let copied = ["ignore", "attributes"]
            .into_iter()
            .filter_map(|name| users_file(host, name));
        found.protect(copied.chain(of_user.files.iter().cloned()));
        let trees = repositories
            .iter()
            .map(|it| it.tree.as_deref().unwrap_or(&it.folder));
        found.add(
            &of_user,
            None,
            &Vec::from_iter(trees.chain([project])),
            view,
            host,
        );
        for repository in &repositories {
            let settings = match Settings::of_repository(host, repository) {
                // Test data can look like a bare repository, and be broken on purpose.
                Err(_) if repository.tree.is_none() => Settings::default(),
                settings => settings?,
            };
            found.add_repository(repository, &settings, view, host);
            if own.as_ref() == Some(repository) {
                found.of_project = settings;
            }
        }
        found.folders.otherwise_named.sort();
        found.folders.programs.sort();
        found.folders.programs.dedup();
        Ok(Self {
            of_user,
            repositories,
            ..found
        })
    }

    fn protect(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let label = self.folders.labels.named;
        self.protected
            .extend(paths.into_iter().map(|path| (path, label)));
    }

    fn add_repository(
        &mut self,
        repository: &Repository,
        settings: &Settings,
        view: &View,
        host: &HostEnvironment,
    ) {
        let Repository {
            folder,
            common,
            tree,
        } = repository;
        for folder in [common, folder] {
            if !folder.ends_with(".git") && !self.folders.otherwise_named.contains(folder) {
                self.folders.otherwise_named.push(folder.clone());
            }
        }
        self.folders.read.insert(common.clone());
        // A hook may be a link to a script in the working tree.
        self.protected
            .insert((common.join("hooks"), self.folders.labels.hooks));
        // Its own two files are judged by their contents, unless they are kept elsewhere.
        let own = repository.settings_files();
        let is_judged = |file: &&PathBuf| own.contains(file) && !file.is_symlink();
        self.protect(
            settings
                .files
                .iter()
                .filter(|file| !is_judged(file))
                .cloned(),
        );
        // Hooks that a push sets off start in the git folder.
        let bases = Vec::from_iter(tree.iter().chain([common]).map(PathBuf::as_path));
        self.add(settings, Some(common), &bases, view, host);
    }

    /// `bases` are where a relative path may start.
    fn add(
        &mut self,
        settings: &Settings,
        owner: Option<&Path>,
        bases: &[&Path],
        view: &View,
        host: &HostEnvironment,
    ) {
        let owner = owner.map(Path::to_owned);
        for entry in settings.all.iter().map(|setting| &setting.entry) {
            if entry.is_among(&["remote.*.url", "remote.*.pushurl"]) {
                self.folders
                    .remotes
                    .extend(entry.subsection.clone().map(|name| (owner.clone(), name)));
            }
            for named in named_by(entry, host) {
                let (path, counts): (_, fn(&Path) -> bool) = match named {
                    Named::Path(path) => (path, |_| true),
                    Named::Script(path) => (path, |path| !path.is_dir()),
                    Named::Argument(path) => (path, is_executable),
                    Named::Program(name) => {
                        let folders = host.search_path.iter().filter(|it| view.is_writable(it));
                        self.protect(folders.map(|folder| folder.join(&name)));
                        continue;
                    }
                };
                let places = BTreeSet::from_iter(bases.iter().map(|base| base.join(&path)));
                let places = Vec::from_iter(places.into_iter().filter(|place| counts(place)));
                let relative =
                    PathBuf::from_iter(path.components().filter(|it| *it != Component::CurDir));
                if path.is_relative() && !places.is_empty() && !relative.as_os_str().is_empty() {
                    self.folders.programs.push((owner.clone(), relative));
                }
                self.protect(places);
            }
        }
    }
}
