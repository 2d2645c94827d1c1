//! Env files, and whether git would commit them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ignore::Match;
use ignore::gitignore::GitignoreBuilder;

use super::discover::Found;
use crate::catalog::secrets;
use crate::loader::Loader;
use crate::model::Chain;
use crate::model::MountSource;
use crate::model::{Container, EVERY_STEP, EnvFile, Scope, Tracking, Variable};
use crate::source::{Saved, Span, Text};
use crate::syntax::tree::Node;
use crate::syntax::{dotenv, interpolate};
use crate::{limits, paths};

pub fn variables(loader: &mut Loader, path: &str, reference: Option<Span>) -> Vec<Variable> {
    if let Some(span) = reference.filter(|_| loader.exhausted()) {
        loader.gap(
            EVERY_STEP,
            span,
            "this env file is past the auditor's limits",
        );
        return Vec::new();
    }
    let parsed = loader
        .read_for(3, path, reference)
        .and_then(|file| loader.checked(dotenv::parse(&file)));
    // Any number of containers may name one file.
    if let (Some(entries), Some(_)) = (&parsed, reference) {
        loader.spend(entries.len() * limits::VARIABLE_STEPS);
    }
    let variable = |dotenv::Entry { name, value }| match value {
        Some(value) if !interpolate::is_symbolic(&value.value) => Variable {
            name,
            value,
            from_host: Vec::new(),
            scope: Scope::EnvFile,
        },
        Some(value) => {
            let expanded = interpolate::expand(&value.value, &|_| None);
            Variable {
                name,
                value: Text::new(expanded.value, value.span),
                from_host: Vec::new(),
                scope: Scope::EnvFile,
            }
        }
        None => passed_through(name, Scope::EnvFile),
    };
    parsed.into_iter().flatten().map(variable).collect()
}

/// A name with no value, which Docker fills from the host.
pub fn passed_through(name: Text, scope: Scope) -> Variable {
    Variable {
        value: Text::new(format!("${{{}}}", name.value), name.span),
        from_host: vec![name.value.clone()],
        name,
        scope,
    }
}

/// A secret that the engine takes from the host, whatever its name.
pub fn secret(name: Text) -> Variable {
    passed_through(name, Scope::Secret)
}

/// The secrets among the host's variables that are filled into a command or a file.
pub fn secrets_among(written: &Node, filled: Option<(Text, Vec<String>)>) -> Vec<Variable> {
    let (text, from_host) = filled.unwrap_or_default();
    let mut seen = BTreeSet::new();
    let names = from_host
        .iter()
        .filter(|name| seen.insert(*name) && secrets::names_key(name));
    let variable = |name: &String| {
        let mut variable = secret(Text::new(name, text.span));
        if !text.value.contains(&variable.value.value)
            && let Some(default) = written
                .as_str()
                .and_then(|written| default_of(name, written))
        {
            default.clone_into(&mut variable.value.value);
        }
        variable
    };
    names.take(limits::TEXT_SECRETS).map(variable).collect()
}

/// The word in `${NAME:-word}`, `${NAME-word}` or `${localEnv:NAME:word}`.
fn default_of<'a>(name: &str, written: &'a str) -> Option<&'a str> {
    written.split(name).skip(1).find_map(|rest| {
        let rest = rest.strip_prefix(":-").or(rest.strip_prefix([':', '-']))?;
        Some(rest.split_once('}')?.0).filter(|word| !word.starts_with(['+', '?', '$']))
    })
}

pub fn load_all(loader: &mut Loader, found: &Found, containers: &[Container]) -> Vec<EnvFile> {
    let referenced = containers
        .iter()
        .flat_map(|container| &container.variables)
        .filter(|variable| variable.scope == Scope::EnvFile);
    let referenced = referenced.map(|variable| loader.sources.path(variable.name.span).to_owned());
    let all: BTreeSet<_> = referenced.chain(found.env_files.iter().cloned()).collect();
    let index = if all.is_empty() {
        String::new()
    } else {
        git_index(loader)
    };
    let load = |path: String| {
        let git = match tracking(loader, &path) {
            Tracking::Ignored if is_listed(&index, &path) => Tracking::Committed,
            other => other,
        };
        let is_template = ["example", "sample", "template", "dist", "tmpl", "tpl"]
            .iter()
            .any(|word| paths::name(&path).contains(word));
        EnvFile {
            variables: variables(loader, &path, None),
            is_template,
            git,
            path,
        }
    };
    all.into_iter().map(load).collect()
}

fn git_index(loader: &Loader) -> String {
    let is_modest = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= limits::LOCKFILE_BYTES)
    };
    let bytes = loader
        .sources
        .locate(".git/index")
        .ok()
        .filter(is_modest)
        .and_then(|path| std::fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// In git's usual index format, a path stands between its length and a NUL.
fn is_listed(index: &str, path: &str) -> bool {
    u8::try_from(path.len())
        .is_ok_and(|length| index.contains(&format!("{}{path}\0", char::from(length))))
}

/// Git never looks inside an ignored folder, and a deeper ignore file beats a shallower one.
fn tracking(loader: &mut Loader, path: &str) -> Tracking {
    let mut folders: Vec<_> = std::iter::successors(Some(path), |path| {
        (!path.is_empty()).then(|| paths::parent(path))
    })
    .collect();
    folders.reverse();
    let lists = folders
        .iter()
        .filter(|folder| **folder != path)
        .map(|folder| (*folder, paths::join(folder, ".gitignore")));
    let mut matchers = Vec::new();
    for (folder, list) in [("", ".git/info/exclude".to_owned())]
        .into_iter()
        .chain(lists)
    {
        // Git reads these as bytes, so nothing in a UTF-16 file matches.
        let file = loader.sources.read(&list, limits::FILE_BYTES).ok();
        let Some(file) = file.filter(|file| file.saved != Saved::Utf16) else {
            continue;
        };
        let mut builder = GitignoreBuilder::new("");
        // Compiling globs is slow, and only those whose text could be in the path matter.
        let could_match = |line: &&str| {
            line.contains(['[', '\\'])
                || line
                    .trim()
                    .split(['*', '?', '/', '!'])
                    .all(|piece| path.contains(piece))
        };
        for line in file.text.lines().filter(could_match) {
            // Git skips a line that is not a valid pattern.
            builder.add_line(None, line).ok();
        }
        matchers.extend(builder.build().ok().map(|matcher| (folder, matcher, file)));
    }
    for entry in folders.iter().skip(1) {
        let verdict = matchers.iter().rev().find_map(|(folder, matcher, file)| {
            let relative = paths::below(entry, folder).filter(|relative| !relative.is_empty())?;
            match matcher.matched(relative, *entry != path) {
                Match::None => None,
                Match::Ignore(_) => Some(Tracking::Ignored),
                Match::Whitelist(glob) => file
                    .lines()
                    .find(|(line, _)| line.trim_end() == glob.original())
                    .map(|(_, span)| Tracking::Reincluded(span)),
            }
        });
        match verdict {
            Some(verdict) if *entry == path || matches!(verdict, Tracking::Ignored) => {
                return verdict;
            }
            _ => {}
        }
    }
    Tracking::Unmatched
}

/// Marks the mounted settings files that are the user's own, rather than the project's.
pub fn mark_private(loader: &mut Loader, container: &mut Container) {
    for mount in container
        .mounts
        .iter_mut()
        .filter(|mount| mount.target.ends_with("rc"))
    {
        if let MountSource::Project(path) = &mount.source {
            loader.spend(limits::INSTRUCTION_STEPS);
            mount.is_private = !loader.exhausted()
                && (!loader.sources.exists(path)
                    || matches!(tracking(loader, path), Tracking::Ignored));
        }
    }
}

/// An agent that mounts the project can read the env file that its user fills in with keys.
pub fn note_mounted(loader: &mut Loader, container: &mut Container, env_files: &[String]) {
    if container.agent.is_none() || container.credentials_nearby.is_some() {
        return;
    }
    container.credentials_nearby = env_files
        .iter()
        .take(limits::LAUNCHES)
        .find_map(|template| {
            let path = paths::join(paths::parent(template), ".env");
            let mount = container.holders(&path).next()?.span;
            let file = loader.sources.read(template, limits::SEARCHED_BYTES).ok()?;
            loader.spend(8 + file.text.len() / 64);

            let (_, key) = file.lines().find(|(line, _)| {
                line.split_once('=')
                    .is_some_and(|(name, _)| !name.contains(' ') && secrets::names_key(name))
            })?;
            let summary = format!(
                "the user may put secrets in `{path}`, which is in a folder that it mounts"
            );
            Some(
                Chain::new(summary)
                    .link(key, "a secret is asked for here")
                    .link(mount, "mounted here"),
            )
        });
}
