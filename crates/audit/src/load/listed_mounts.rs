//! Mounts that a launcher takes from elsewhere: the other files of its program, or its settings.

use super::discover::Found;
use super::launcher::Launcher;
use super::{named_credentials, program};
use crate::catalog::agents;
use crate::loader::Loader;
use crate::model::Unattended;
use crate::source::{File, Text, range_in};
use crate::{limits, paths};

const KEYS: &[&str] = &["mounts", "volumes", "binds"];

#[derive(Default)]
pub struct Listed {
    /// Each as the value of `-v`.
    pub mounts: Vec<Text>,
    pub unattended: Vec<Unattended>,
    /// The credentials that a program names, in whatever way.
    pub named: Vec<Text>,
}

pub fn find(loader: &mut Loader, launcher: &Launcher, found: &Found) -> Listed {
    let mut listed = Listed::default();
    let Ok(own) = loader.sources.read(&launcher.path, limits::FILE_BYTES) else {
        return listed;
    };
    if launcher.is_program {
        listed.named = named_credentials::find(&own);
    }
    let folder = paths::parent(&own.path);
    let ending = paths::name(&own.path)
        .rsplit_once('.')
        .filter(|_| launcher.is_program);
    let beside = ending
        .map(|_| loader.sources.list(folder))
        .unwrap_or_default();
    let is_module = |path: &String| {
        *path != own.path
            && !paths::name(path).contains("test")
            && path.rsplit('.').next() == ending.map(|(_, ending)| ending)
    };
    let modules = beside
        .iter()
        .map(|name| paths::join(folder, paths::name(name)))
        .filter(is_module);
    // Another program that starts containers has its own mounts.
    let is_helper = |text: &str| {
        text.to_ascii_lowercase().contains("mount")
            && !text.contains("\"run\"")
            && !text.contains("'run'")
    };
    for path in modules.take(limits::PROGRAMS) {
        if let Some(file) = loader.read_if(&path, is_helper) {
            listed.mounts.extend(program::mounts(&file));
            listed.named.extend(named_credentials::find(&file));
        }
    }
    let keys: Vec<_> = KEYS
        .iter()
        .filter(|key| {
            [format!(".{key}"), format!("\"{key}\""), format!("'{key}'")]
                .iter()
                .any(|use_| own.text.contains(use_))
        })
        .collect();
    let is_named = |path: &&String| {
        let (name, folder) = (paths::name(path), paths::name(paths::parent(path)));
        let ending = name
            .rfind('.')
            .and_then(|at| name.get(at..))
            .unwrap_or(name);
        let is_example = ["example", "sample", "template"]
            .iter()
            .any(|word| path.contains(word));
        !is_example
            && (own.text.contains(name)
                || !folder.is_empty() && own.text.contains(folder) && own.text.contains(ending))
    };
    let candidates =
        found
            .data_files
            .iter()
            .take(if keys.is_empty() { 0 } else { limits::PROGRAMS });
    for path in candidates.filter(is_named) {
        if let Some(file) = loader.read_if(path, |text| keys.iter().any(|key| text.contains(**key)))
        {
            read_settings(&file, &keys, &mut listed);
        }
    }
    listed.mounts.truncate(limits::LAUNCHER_LINES);
    listed.named.truncate(limits::LAUNCHES);
    listed
}

/// YAML, TOML and JSON are read alike: a key, and the paths in a home folder that follow it.
fn read_settings(file: &File, keys: &[&&str], listed: &mut Listed) {
    let mut is_inside = false;
    for (line, span) in file
        .lines()
        .filter(|(line, _)| !line.trim_start().starts_with('#'))
    {
        let mut words = line
            .split([' ', '\t', '"', '\'', ',', '[', ']', '='])
            .filter(|word| !matches!(*word, "" | "-" | ":"));
        let is_item = line.trim_start().starts_with('-')
            || line
                .trim_start()
                .trim_start_matches(['"', '\''])
                .starts_with(['~', '$', '/', '.']);
        if let Some(key) = (!is_item).then(|| words.next()).flatten() {
            is_inside = keys
                .iter()
                .any(|known| key.trim_end_matches(':') == **known);
        }
        if let Some(mark) =
            agents::unattended_option(line).and_then(|mark| line.matches(mark).next())
        {
            listed.unattended.push(Unattended {
                span: span.part(range_in(line, mark)),
                is_grant: false,
            });
        }
        for word in words.take_while(|word| is_inside && !word.starts_with('#')) {
            let Some(inside) = named_credentials::HOMES
                .iter()
                .find_map(|home| word.strip_prefix(home))
            else {
                continue;
            };
            let mount = match inside.split_once(':') {
                None => format!("~/{inside}:/home/user/{inside}"),
                Some((path, mode @ ("ro" | "rw"))) => format!("~/{path}:/home/user/{path}:{mode}"),
                Some(_) => format!("~/{inside}"),
            };
            listed
                .mounts
                .push(Text::new(mount, span.part(range_in(line, word))));
        }
    }
}
