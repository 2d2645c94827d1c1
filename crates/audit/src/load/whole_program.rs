//! A launcher whose parts are spread over a program's files: one builds the command line, another
//! lists the mounts, a third holds the default settings. Nothing is traced from file to file.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::code_lines::code_lines;
use super::discover::Found;
use super::launcher::{self, Launcher};
use super::{named_credentials, program, run_args, text_search};
use crate::catalog::{agents, secrets};
use crate::loader::Loader;
use crate::model::{
    Container, Gap, MatchKind, MountSource, Place, Severity, TEMPLATE_GAP, TextMatch,
};
use crate::source::{File, Span, Text};
use crate::syntax::words::{contains_any, is_listed};
use crate::{limits, paths};

/// Words in the path of a file that may say what a container gets.
const SUBJECTS: &str = "mount volume docker podman container sandbox launch run config default \
    setting auth cred agent plan arg spec env secur compose main cli";
/// Folders and files that are no part of the launcher.
const ASIDES: &str = "dist build examples example docs web ui frontend tests spec mock mocks";
/// A file with none of these words grants a container nothing.
const GRANT_SIGNS: &str = "mount Mount olume Binds --dangerously- --privileged unconfined \
    label=disable --internal API_KEY _TOKEN";
/// How a command line or a request for a new container is written.
const STARTS: &[&str] = &["\"run\"", "'run'", "\"create\"", "'create'"];
const OPTIONS: &str = "--rm -it --interactive --tty --volume --mount -v --workdir --userns \
    --cap-drop --security-opt --network --env --name";

/// The files that are worth a look, the likeliest first.
pub fn likely_files(found: &Found) -> Vec<&str> {
    let is_aside = |path: &str| {
        let mut parts = path.split(['/', '.']);
        parts.any(|part| is_listed(part, ASIDES))
    };
    let settings = found
        .data_files
        .iter()
        .filter(|path| path.ends_with(".toml") && contains_any(paths::name(path), "default mount"));
    let paths = found.sources.iter().chain(settings.take(limits::LAUNCHES));
    let mut ranked: Vec<_> = paths
        .filter(|path| !is_aside(path))
        .filter_map(|path| {
            let lower = path.to_ascii_lowercase();
            let rank = |text: &str| SUBJECTS.split(' ').position(|word| text.contains(word));
            let by_name = rank(paths::name(&lower));
            let by_folder = rank(paths::name(paths::parent(&lower)));
            Some((by_name.is_none(), by_name.or(by_folder)?, path.as_str()))
        })
        .collect();
    ranked.sort_unstable();
    ranked.truncate(limits::SEARCHED_SOURCES);
    ranked.into_iter().map(|(.., path)| path).collect()
}

/// Whether the project has an agent's image that no container was found to use.
pub fn has_unused_image(loader: &mut Loader, found: &Found) -> bool {
    let images = found.dockerfiles.iter().chain(&found.templates);
    let unused: Vec<_> = images
        .filter(|path| !loader.claimed.contains(*path))
        .take(limits::LAUNCHES)
        .collect();
    !loader.inline_dockerfiles.is_empty()
        || unused.iter().any(|path| {
            let text = loader.skim(path, limits::SEARCHED_BYTES);
            agents::names_agent(&text) || agents::runs_agent(&text)
        })
}

/// The file that spells out most of a `docker run`, if an agent's image waits for a launcher.
pub fn launcher(loader: &mut Loader, found: &Found) -> Option<Launcher> {
    if found.sources.is_empty() || !has_unused_image(loader, found) {
        return None;
    }
    let mut ranked = Vec::new();
    for path in likely_files(found) {
        let text = loader.skim(path, limits::SEARCHED_BYTES);
        if !STARTS.iter().any(|start| text.contains(start)) {
            continue;
        }
        let is_quoted = |option: &&str| {
            text.contains(&format!("\"{option}\"")) || text.contains(&format!("'{option}'"))
        };
        let options = OPTIONS.split_whitespace().filter(is_quoted).count();
        if options > 2 && contains_any(&format!("{path} {text}"), "docker podman container") {
            ranked.push((path.contains("proxy"), Reverse(options), path));
        }
    }
    let (.., path) = ranked.into_iter().min()?;
    launcher::follow_part(loader, path)
}

/// What all of a program's files say about the container that it starts.
#[derive(Default)]
struct Parts {
    mounts: Vec<Text>,
    named: Vec<Text>,
    text_matches: Vec<TextMatch>,
    secrets: Vec<Text>,
    agent: Option<Span>,
    project_mount: Option<Span>,
    guards_git: bool,
    internal_network: Option<Span>,
}

pub fn apply(
    loader: &mut Loader,
    found: &Found,
    launchers: &[Launcher],
    groups: &mut [Vec<Container>],
) {
    let is_programs = |container: &&mut Container| match &container.launch {
        Some(launch) => {
            let is_its = |launcher: &Launcher| launcher.is_program && launcher.path == launch.path;
            !launch.is_one_off && launchers.iter().any(is_its)
        }
        // A template's service that is handed a list of mounts is the one to work in.
        None => {
            container.gaps.iter().any(|gap| gap.reason == TEMPLATE_GAP)
                && container
                    .mounts
                    .iter()
                    .any(|mount| mount.target.starts_with("/${"))
        }
    };
    let started: Vec<_> = groups
        .iter_mut()
        .flatten()
        .filter(is_programs)
        .take(limits::LAUNCHES)
        .collect();
    if started.is_empty() {
        return;
    }
    let mut parts = Parts::default();
    for path in likely_files(found) {
        if let Some(file) = loader.read_if(path, |text| contains_any(text, GRANT_SIGNS)) {
            let is_followed = launchers.iter().any(|launcher| launcher.path == path);
            parts.add(&file, is_followed);
        }
    }
    parts.mounts.truncate(limits::LAUNCHER_LINES);
    parts.text_matches.truncate(limits::LAUNCHER_LINES);
    for container in started {
        parts.give(loader, container);
    }
}

impl Parts {
    fn add(&mut self, file: &File, is_followed: bool) {
        let is_about_mounts = contains_any(&file.text, "mount Mount olume Binds");
        if is_about_mounts && contains_any(&file.text, "~/ home Home HOME .sock") {
            self.named.extend(named_credentials::find(file));
            if !is_followed {
                self.mounts.extend(program::mounts(file));
            }
        }
        self.text_matches.extend(text_search::search(file, true));
        self.guards_git |= file.text.contains(".git/hooks");
        let mut in_list_of_variables = false;
        for (code, span) in code_lines(file) {
            let lower = code.to_ascii_lowercase();
            let is_item = code.starts_with(['"', '\'']);
            if !is_item {
                in_list_of_variables = contains_any(&lower, "env passthrough forward");
            }
            let strings = || code.split(['"', '\'']).skip(1).step_by(2);
            if in_list_of_variables && (is_item || code.contains(['[', '{'])) {
                let names = strings()
                    .filter(|name| is_secret_variable(name) && !is_given_value(code, name));
                self.secrets.extend(names.map(|name| Text::new(name, span)));
            }
            if self.agent.is_none()
                && strings().any(|text| agents::is_program(text.trim_start_matches('.')))
            {
                self.agent = Some(span);
            }
            if is_about_mounts && self.project_mount.is_none() && mounts_project(&lower) {
                self.project_mount = Some(span);
            }
            if code.contains("\"--internal\"") {
                self.internal_network.get_or_insert(span);
            }
        }
    }

    fn give(&self, loader: &mut Loader, container: &mut Container) {
        let is_new = |mount: &&Text| container.mounts.iter().all(|own| own.span != mount.span);
        let room = limits::MOUNTS.saturating_sub(container.mounts.len());
        let mounts: Vec<_> = self.mounts.iter().filter(is_new).take(room).collect();
        run_args::add_mounts(loader, container, mounts.into_iter());
        self.give_named(container);

        let mut lines = self.text_matches.clone();
        let mut passed: HashSet<_> = container
            .variables
            .iter()
            .map(|variable| variable.name.value.as_str())
            .collect();
        let secrets = self
            .secrets
            .iter()
            .filter(|name| passed.insert(&name.value));
        lines.extend(secrets.take(limits::LAUNCHES).map(|name| {
            TextMatch::new(
                name.span,
                MatchKind::Grant(
                    Severity::Low.raised_if(!agents::is_models_key(&name.value)),
                    format!("passes the host's `{}` in", name.value),
                ),
            )
        }));
        let has_project = container
            .mounts
            .iter()
            .any(|mount| matches!(mount.source, MountSource::Chosen));
        if let Some(span) = self
            .project_mount
            .filter(|_| !has_project && !self.guards_git)
        {
            let what = "mounts the user's project, whose `.git/hooks` the host runs";
            lines.push(TextMatch::new(
                span,
                MatchKind::Grant(Severity::Medium, what.to_owned()),
            ));
        }
        let known: HashSet<_> = container
            .text_matches
            .iter()
            .map(|line| line.span)
            .collect();
        container
            .text_matches
            .extend(lines.into_iter().filter(|line| !known.contains(&line.span)));

        let mut words = container
            .machine
            .trace
            .invocations()
            .flat_map(|run| run.words());
        if !words.any(agents::names_agent) {
            container.agent = container.agent.or(self.agent);
        }
        let has_own_network =
            !container.networks.is_empty() || container.gaps.iter().any(|gap| gap.step == 2);
        if let Some(span) = self.internal_network.filter(|_| has_own_network) {
            let gap = Gap {
                step: 2,
                place: Place::Span(span),
                reason: "the container may be on the internal network that is created here"
                    .to_owned(),
                broken: false,
            };
            loader.record(gap.clone());
            container.gaps.push(gap);
        }
    }

    /// The credentials that the program names, and that no mount was traced to.
    fn give_named(&self, container: &mut Container) {
        let is_untraced = |path: &str| path.contains("${");
        let untraced = container
            .mounts
            .iter()
            .find(|mount| is_untraced(mount.host_path().unwrap_or(&mount.target)));
        let Some(place) = untraced
            .map(|mount| mount.span)
            .or(container.mounts.is_empty().then_some(container.span))
        else {
            return;
        };
        let mounted: Vec<_> = container
            .mounts
            .iter()
            .filter_map(|mount| mount.host_path())
            .collect();
        let named = &mut container.named_credentials;

        named.retain(|(path, _)| {
            !mounted
                .iter()
                .any(|known| paths::overlap(known, &path.value))
        });
        for path in &self.named {
            let known = named.iter().map(|(path, _)| path.value.as_str());
            if named.len() < limits::LAUNCHES
                && !known
                    .chain(mounted.iter().copied())
                    .any(|known| paths::overlap(known, &path.value))
            {
                named.push((path.clone(), place));
            }
        }
    }
}

fn is_secret_variable(name: &str) -> bool {
    name.contains('_')
        && name
            .chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        && secrets::names_secret(name)
}

/// Whether a variable is set to a string or a constant of the program's, and so not to the host's value.
fn is_given_value(code: &str, name: &str) -> bool {
    let after = code.split_once(name).map_or("", |(_, after)| after);
    let value = after
        .trim_start_matches(['"', '\'', ']', ' '])
        .strip_prefix([':', '=']);
    value
        .map(|value| value.trim_matches([' ', ',', ';']))
        .is_some_and(|value| {
            let is_constant = value.chars().all(|c| c.is_ascii_uppercase() || c == '_');
            value.starts_with(['"', '\'']) && !value.contains(['$', '{'])
                || is_constant && !value.is_empty() && !value.contains(name)
        })
}

/// Whether a line in lower case gives the user's folder as the source of a mount.
fn mounts_project(line: &str) -> bool {
    let source = [
        "host:",
        "source:",
        "hostpath:",
        "host_path:",
        "src:",
        "source=",
        "\"-v\",",
        "'-v',",
    ]
    .into_iter()
    .find_map(|key| Some(line.split_once(key)?.1));
    source.is_some_and(|source| {
        contains_any(source, "workdir work_dir workspace project cwd")
            && !contains_any(source, ":ro join")
    })
}
