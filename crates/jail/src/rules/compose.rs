//! Turns a policy's patterns, and what a look at the grants finds, into [`Rules`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use fumehood_policy::agent::{self, Group};
use fumehood_policy::{Anchor, Matcher, Pattern, Policy, Tier};

use super::git::{self, Repository};
use super::survey::Survey;
use super::{Effect, Label, Rules, Source, exempt};
use crate::plan::environment::HostEnvironment;
use crate::plan::view::{NewFile, Origin, View};
use crate::refusal::Refusal;

/// Each is a mount.
const MAX_HIDDEN: usize = 10_000;

struct Composer<'a> {
    view: &'a View,
    host: &'a HostEnvironment,
    project: PathBuf,
    labels: Vec<Label>,
    survey: Survey<'a>,
    repositories: BTreeSet<Repository>,
    of_project: Vec<git::Setting>,
}

/// Also returns the files that let git inside act as it does outside.
pub fn compose(
    policy: &Policy,
    view: &View,
    host: &HostEnvironment,
    project: PathBuf,
) -> Result<(Rules, Vec<NewFile>), Refusal> {
    let has_defaults = policy.has_agent_patterns();
    if !has_defaults && policy.hide.is_empty() && policy.protect.is_empty() && policy.log.is_none()
    {
        return Ok((
            Rules {
                project,
                ..Rules::default()
            },
            Vec::new(),
        ));
    }
    let ignores_case = view
        .grants()
        .any(|(path, bind)| bind.metadata.is_dir() && ignores_case(path));
    let mut composer = Composer {
        view,
        host,
        project,
        labels: Vec::new(),
        survey: Survey::new(view, Matcher::new(ignores_case)),
        repositories: BTreeSet::new(),
        of_project: Vec::new(),
    };
    composer.survey.unreadable = composer.label(
        Effect::Hide,
        Source::Caller,
        "a folder that cannot be listed",
        "it could hold what should be hidden",
    );
    if has_defaults {
        composer.add_defaults();
    }
    for (effect, patterns) in [
        (Effect::Hide, &policy.hide),
        (Effect::Protect, &policy.protect),
    ] {
        for pattern in patterns {
            composer.add_pattern(Tier::Chosen, effect, pattern, "");
        }
    }
    composer.add_own_files(policy);
    composer.survey.walk(view.binds.keys().cloned());
    if has_defaults {
        composer.add_git()?;
    }
    composer.finish(has_defaults)
}

impl Composer<'_> {
    fn label(
        &mut self,
        effect: Effect,
        source: Source,
        subject: impl Into<String>,
        why: &'static str,
    ) -> usize {
        self.labels.push(Label {
            effect,
            source,
            subject: subject.into(),
            why,
        });
        self.labels.len() - 1
    }

    /// The granted folders that are not inside another, and that an effect matters in.
    fn outermost_grants(&self, effect: Effect) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = Vec::new();
        for (path, bind) in self.view.grants() {
            let matters = effect == Effect::Hide || bind.origin == Origin::Write;
            if matters
                && bind.metadata.is_dir()
                && folders.last().is_none_or(|last| !path.starts_with(last))
            {
                folders.push(path.clone());
            }
        }
        folders
    }

    fn add_pattern(&mut self, tier: Tier, effect: Effect, pattern: &Pattern, why: &'static str) {
        let source = if tier == Tier::Chosen {
            Source::Caller
        } else {
            Source::Agent
        };
        let subject = format!("\"{}\"", pattern.to_string().trim_start_matches("**/"));
        let label = (!pattern.lifts).then(|| self.label(effect, source, subject, why));
        let bases = match pattern.anchor {
            Anchor::EveryGrant => self.outermost_grants(effect),
            Anchor::Project => vec![self.project.clone()],
            Anchor::Home => Vec::from_iter(self.host.home.clone()),
            Anchor::Root => vec!["/".into()],
        };
        for base in bases {
            self.survey
                .matcher(effect)
                .add(tier, &base, Some(pattern), label);
            // The path as it was typed may pass through links that no grant holds.
            if pattern.anchor != Anchor::EveryGrant {
                self.survey
                    .follow_links_to(&base.join(pattern.plain_start()));
            }
        }
    }

    fn add_defaults(&mut self) {
        for (effect, groups) in [
            (Effect::Hide, agent::HIDDEN),
            (Effect::Protect, agent::PROTECTED),
        ] {
            for Group { why, patterns } in groups {
                for pattern in patterns.iter().filter_map(|text| text.parse().ok()) {
                    self.add_pattern(Tier::Default, effect, &pattern, why);
                }
            }
        }
        // The walk does not enter dependencies, so it would miss a repository among them.
        let Group { why, patterns } = agent::PROTECTED_IN_GIT_FOLDER;
        for pattern in patterns
            .iter()
            .filter_map(|name| format!("**/.git/{name}").parse().ok())
        {
            self.add_pattern(Tier::Default, Effect::Protect, &pattern, why);
        }
        self.survey.sockets = Some(self.label(
            Effect::Hide,
            Source::Agent,
            "sockets",
            "it leads to a program outside the sandbox",
        ));
        // Whoever grants the very path that a default covers means it.
        for (path, bind) in self.view.grants() {
            for effect in [Effect::Hide]
                .into_iter()
                .chain((bind.origin == Origin::Write).then_some(Effect::Protect))
            {
                let matcher = self.survey.matcher(effect);
                if matcher.label_at(path).is_some() && *path != self.project {
                    matcher.add(Tier::Found, path, None, None);
                }
            }
        }
    }

    fn add_own_files(&mut self, policy: &Policy) {
        if let Some(file) = policy.file.as_ref().filter(|_| policy.has_agent_patterns()) {
            let label = self.label(
                Effect::Protect,
                Source::Agent,
                "the policy file in use",
                "the next run would obey it",
            );
            self.survey.cover(Effect::Protect, Tier::Found, file, label);
        }
        if let Some(log) = &policy.log {
            let label = self.label(
                Effect::Hide,
                Source::Own,
                "the audit log",
                "it is the record of what the command did",
            );
            self.survey.cover(Effect::Hide, Tier::Chosen, log, label);
        }
    }

    fn add_git(&mut self) -> Result<(), Refusal> {
        let program = git::program(self.view, self.host);
        let own = Repository::around(&self.project.join(".git"));
        if let Some(program) = &program {
            self.of_project = git::settings(program, own.as_ref())?;
        }
        let named = self.label(
            Effect::Protect,
            Source::Agent,
            "what git's settings name",
            agent::GIT_WOULD_RUN,
        );
        let mut paths = git::paths_in(&self.of_project, &self.project, self.host);
        // A git folder comes before those inside it, whose rules must beat its own.
        self.repositories = self
            .survey
            .git_marks
            .iter()
            .filter_map(|mark| Repository::around(mark))
            .collect();
        for repository in self.repositories.clone() {
            for folder in BTreeSet::from([&repository.common, &repository.folder]) {
                self.add_git_folder(folder, repository.is_only_for_git(folder));
            }
            if let Some(program) = &program
                && Some(&repository) != own.as_ref()
                && repository.may_name_paths()
            {
                let settings = git::settings(program, Some(&repository))?;
                paths.extend(git::paths_in(
                    &settings,
                    repository.tree.as_ref().unwrap_or(&repository.folder),
                    self.host,
                ));
            }
        }
        for path in paths {
            self.survey
                .cover(Effect::Protect, Tier::Found, &path, named);
        }
        self.survey.walk([]);
        Ok(())
    }

    fn add_git_folder(&mut self, folder: &Path, is_only_for_git: bool) {
        let Group { why, patterns } = agent::PROTECTED_IN_GIT_FOLDER;
        if folder.ends_with(".git")
            && self
                .survey
                .matcher(Effect::Protect)
                .label_at(&folder.join("config"))
                .is_some()
        {
            return;
        }
        if is_only_for_git && let Ok(everything) = "./*".parse() {
            self.survey
                .matcher(Effect::Protect)
                .add(Tier::Found, folder, Some(&everything), None);
        }
        for name in patterns {
            let label = self.label(
                Effect::Protect,
                Source::Agent,
                format!("\"{name}\" in a git folder"),
                why,
            );
            self.survey
                .cover(Effect::Protect, Tier::Found, &folder.join(name), label);
        }
    }

    fn finish(mut self, has_defaults: bool) -> Result<(Rules, Vec<NewFile>), Refusal> {
        let is_default = |label: usize| {
            self.labels
                .get(label)
                .is_some_and(|label| label.source == Source::Agent)
        };
        let indexed = exempt::apply(&mut self.survey.masked, is_default, &self.repositories);
        self.survey.mask_other_names();
        let (mut masked, mut hidden) = (
            BTreeMap::<PathBuf, fs::Metadata>::new(),
            self.survey.links_to_hidden,
        );
        for (path, (label, metadata)) in self.survey.masked {
            if masked
                .last_key_value()
                .is_none_or(|(last, _)| !path.starts_with(last))
            {
                hidden.insert(path.clone(), label);
                masked.insert(path, metadata);
            }
        }
        if masked.len() > MAX_HIDDEN {
            let problem = format!(
                "the patterns hide {} paths, and the most is {MAX_HIDDEN}",
                masked.len()
            );
            return Err(Refusal::request(problem)
                .fix("hide the folders that hold them, or lift a pattern with --hide '!PATTERN'"));
        }
        let mut rules = Rules {
            labels: self.labels,
            protected: self.survey.protect,
            masked,
            hidden,
            linked: self.survey.linked,
            project: self.project,
            ..Rules::default()
        };
        if rules.protected.ignores_case() {
            rules.expect_other_spellings();
        }
        let files = if has_defaults {
            git::files_for_sandbox(
                &self.of_project,
                &rules,
                indexed,
                self.host,
                &self.view.home(),
            )
        } else {
            Vec::new()
        };
        Ok((rules, files))
    }
}

/// Whether a folder answers to a name that it does not list, as those shared from a Mac do.
fn ignores_case(folder: &Path) -> bool {
    let names = |folder: &Path| -> BTreeSet<String> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    };
    let verdict = |folder: &Path| {
        let names = names(folder);
        let mut others = names
            .iter()
            .flat_map(|name| [name.to_ascii_uppercase(), name.to_ascii_lowercase()]);
        others
            .find(|other| !names.contains(other))
            .map(|other| folder.join(other).symlink_metadata().is_ok())
    };
    folder.ancestors().find_map(verdict).unwrap_or(false)
}
