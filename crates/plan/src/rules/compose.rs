//! Turns a policy's patterns, and what a look at the grants finds, into [`Rules`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use fumehood_policy::agent::{self, Group};
use fumehood_policy::{Anchor, Matcher, Pattern, Policy, Tier};

use super::git::{self, Found};
use super::survey::Survey;
use super::table::{Effect, Label, Rules, Source};
use super::{exempt, near_miss};
use crate::environment::HostEnvironment;
use crate::paths::trace;
use crate::refusal::Refusal;
use crate::view::{NewFile, Origin, View};
use crate::{own_files, storage};

/// Each is a mount.
const MAX_HIDDEN: usize = 10_000;

struct Composer<'a> {
    view: &'a View,
    host: &'a HostEnvironment,
    project: PathBuf,
    labels: Vec<Label>,
    survey: Survey<'a>,
    warnings: Vec<String>,
    /// Whether the patterns that are being added mask.
    opens: bool,
}

/// Also returns the files that let git inside act as it does outside.
pub fn compose(
    policy: &Policy,
    view: &View,
    host: &HostEnvironment,
    project: PathBuf,
) -> Result<(Rules, Vec<NewFile>), Refusal> {
    let has_defaults = policy.has_agent_patterns();
    let mut launchers = own_files::in_write_grants(view, host, has_defaults);
    if view.has_writable_grant() {
        let settings = host
            .in_home(".config/fumehood")
            .filter(|it| has_defaults || it.exists());
        let trusted = storage::places_for_defaults().chain(settings);
        launchers
            .extend(trusted.filter(|it| trace(it).is_ok_and(|(real, _)| view.is_writable(&real))));
    }
    let has_patterns = policy.conceals() || !policy.protect.is_empty();
    let mut stores = Vec::from_iter(
        view.grants()
            .next()
            .map(|_| storage::real_stores(host))
            .into_iter()
            .flatten(),
    );
    stores.retain(|store| view.is_granted(store) && (has_defaults || store.exists()));
    let has_own_files = policy.log.is_some() || !launchers.is_empty() || !stores.is_empty();
    if !has_defaults && !has_patterns && !has_own_files {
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
        .any(|(path, bind)| bind.is_dir() && ignores_case(path));
    let mut composer = Composer {
        view,
        host,
        project,
        labels: Vec::new(),
        warnings: Vec::new(),
        opens: false,
        survey: Survey::new(view, Matcher::new(ignores_case)),
    };
    composer.survey.unreadable = composer.label(
        Effect::Hide,
        Source::Caller,
        "a folder that cannot be listed or searched",
        "it could hold what should be hidden",
    );
    composer.add_policy(policy);
    composer.add_own_files(policy, &launchers);
    composer.add_stores(&stores);
    // What is protected there is withheld later instead.
    if let Some(copy) = view.private_copy() {
        composer.survey.protect.add(Tier::Chosen, copy, None, None);
    }
    let patterns = policy.hide.iter().chain(&policy.mask);
    let may_reach_the_system = patterns
        .into_iter()
        .any(|it| it.anchor != Anchor::EveryGrant);
    let roots = (view.binds.iter())
        .filter(|(_, bind)| bind.origin != Origin::System || may_reach_the_system);
    composer.survey.walk(roots.map(|(path, _)| path.clone()));
    let git = has_defaults.then(|| composer.add_git()).transpose()?;
    composer.finish(git)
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
            opens: self.opens,
        });
        if self.opens {
            self.survey.opening.insert(self.labels.len() - 1);
        }
        self.labels.len() - 1
    }

    /// The granted folders that are not inside another, and that an effect matters in.
    fn outermost_grants(&self, effect: Effect) -> Vec<PathBuf> {
        let mut grants = (self.view)
            .outermost_grants(|origin| effect == Effect::Hide || origin == Origin::Write);
        // Packages have files with the names of secrets and of settings.
        grants.retain(|it| Some(it) != self.view.kept_cache.as_ref());
        grants
    }

    fn add_pattern(
        &mut self,
        source: Source,
        effect: Effect,
        pattern: &Pattern,
        why: &'static str,
    ) {
        let tier = if source == Source::Caller {
            Tier::Chosen
        } else {
            Tier::Default
        };
        let subject = format!("\"{}\"", pattern.to_string().trim_start_matches("**/"));
        let label = (!pattern.lifts).then(|| self.label(effect, source, subject, why));
        let bases = match pattern.anchor {
            Anchor::EveryGrant => self.outermost_grants(effect),
            Anchor::Project => vec![self.project.clone()],
            Anchor::Home => Vec::from_iter(self.host.home.clone()),
            Anchor::Root => vec!["/".into()],
        };
        if tier == Tier::Chosen {
            self.warnings
                .extend(near_miss::find(pattern, &bases, &self.project));
        }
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

    fn add_groups(&mut self, source: Source, effect: Effect, groups: &[Group]) {
        for Group { why, patterns } in groups {
            for pattern in patterns.iter().filter_map(|text| text.parse().ok()) {
                self.add_pattern(source, effect, &pattern, why);
            }
        }
    }

    /// A mask comes after what hides, and so beats it.
    fn add_policy(&mut self, policy: &Policy) {
        let wants_secrets = |patterns: &[Pattern]| {
            let last = patterns.iter().rfind(|it| it.names_the_secrets());
            last.map(|it| !it.lifts)
        };
        let has_defaults = policy.has_agent_patterns();
        if wants_secrets(&policy.hide).unwrap_or(has_defaults) {
            let source = if has_defaults {
                Source::Agent
            } else {
                Source::Secrets
            };
            self.add_groups(source, Effect::Hide, agent::HIDDEN);
        }
        if has_defaults {
            self.add_groups(Source::Agent, Effect::Protect, agent::PROTECTED);
            self.survey.sockets = Some(self.label(
                Effect::Hide,
                Source::Agent,
                "sockets",
                "it leads to a program outside the sandbox",
            ));
        }
        self.opens = true;
        if wants_secrets(&policy.mask) == Some(true) {
            self.add_groups(Source::Secrets, Effect::Hide, agent::HIDDEN);
        }
        self.spare_what_is_granted_by_name(has_defaults);
        for (effect, patterns, opens) in [
            (Effect::Hide, &policy.hide, false),
            (Effect::Hide, &policy.mask, true),
            (Effect::Protect, &policy.protect, false),
        ] {
            self.opens = opens;
            for pattern in patterns {
                if effect == Effect::Protect || !pattern.names_the_secrets() {
                    self.add_pattern(Source::Caller, effect, pattern, "");
                }
            }
        }
    }

    fn spare_what_is_granted_by_name(&mut self, has_defaults: bool) {
        // Whoever grants the very path that a default covers means it.
        for (path, bind) in self.view.grants() {
            for effect in [Effect::Hide]
                .into_iter()
                .chain((has_defaults && bind.origin == Origin::Write).then_some(Effect::Protect))
            {
                let matcher = self.survey.matcher(effect);
                let is_covered = match effect {
                    Effect::Hide => matcher.label_at(path).is_some(),
                    Effect::Protect if git::is_git_folder(path) => false,
                    Effect::Protect => {
                        matcher.label_at(path).is_some() || git::is_in_git_folder(path)
                    }
                };
                if is_covered && *path != self.project {
                    matcher.add(Tier::Found, path, None, None);
                }
            }
        }
    }

    fn add_own_files(&mut self, policy: &Policy, launchers: &[PathBuf]) {
        for file in launchers {
            let label = self.label(
                Effect::Protect,
                Source::Own,
                "fumehood and what starts it, with its cache and settings",
                "it runs outside the sandbox",
            );
            self.survey
                .cover(Effect::Protect, Tier::Chosen, file, label);
        }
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

    fn add_stores(&mut self, stores: &[PathBuf]) {
        for effect in [Effect::Hide, Effect::Protect] {
            for store in stores {
                let why =
                    "it holds other sandboxes, and the policies and images that they start with";
                let label = self.label(effect, Source::Own, "fumehood's store", why);
                self.survey.cover(effect, Tier::Chosen, store, label);
            }
        }
    }

    fn add_git(&mut self) -> Result<Found, Refusal> {
        let mut label = |subject| {
            self.label(
                Effect::Protect,
                Source::Agent,
                subject,
                agent::GIT_WOULD_RUN,
            )
        };
        let labels = git::Labels {
            folder: label("a git folder"),
            hooks: label("\".git/hooks\""),
            named: label("what git's settings name"),
        };
        let marks = &self.survey.git_marks;
        let mut found = Found::in_grants(self.view, self.host, &self.project, marks, labels)?;
        found.folders.roots = self.outermost_grants(Effect::Protect);
        found.folders.ignores_case = self.survey.protect.ignores_case();
        for (path, label) in &found.protected {
            self.survey
                .cover(Effect::Protect, Tier::Found, path, *label);
        }
        self.survey.walk([]);
        Ok(found)
    }

    fn finish(mut self, git: Option<Found>) -> Result<(Rules, Vec<NewFile>), Refusal> {
        let default_pattern = |label: usize| {
            let label = self.labels.get(label)?;
            matches!(label.source, Source::Agent | Source::Secrets)
                .then_some(label.subject.as_str())
        };
        let none = BTreeSet::new();
        let repositories = git.as_ref().map_or(&none, |git| &git.repositories);
        let (indexed, spared) = exempt::apply(
            &mut self.survey.masked,
            default_pattern,
            &self.survey.relabelled,
            repositories,
        );
        for path in spared {
            let why = "a package manager would obey it outside the sandbox";
            let label = self.label(
                Effect::Protect,
                Source::Agent,
                "a settings file that is not hidden",
                why,
            );
            self.survey
                .cover(Effect::Protect, Tier::Found, &path, label);
        }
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
            secret_names: self.survey.hide,
            masked,
            hidden,
            carriers: self.survey.carriers,
            linked: self.survey.linked,
            listed: self.survey.listed,
            warnings: self.warnings,
            project: self.project,
            ..Rules::default()
        };
        if rules.protected.ignores_case() {
            rules.expect_other_spellings();
        }
        let Some(git) = git else {
            return Ok((rules, Vec::new()));
        };
        let (files, left_out) = git::files_for_sandbox(
            &git.of_user,
            &git.of_project,
            (rules.masked.keys()).filter_map(|path| path.strip_prefix(&rules.project).ok()),
            indexed,
            self.host,
            self.view,
        );
        let tracking = git.repositories.iter().filter(|_| indexed);
        let stale = tracking.filter_map(|it| git::stale::warning(it, &rules.masked));
        rules.git_warnings = left_out.into_iter().chain(stale).collect();
        rules.git = Some(git.folders);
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
