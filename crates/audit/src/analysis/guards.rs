//! Restrictions that a project puts inside the container, where its user may get at them.

use crate::catalog::host_paths;
use crate::loader::Loader;
use crate::model::{Container, Content, Guard, MountSource};
use crate::source::Span;
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// Programs that sandboxes replace with a script that refuses some of their uses.
const WRAPPED: &str = "git gh glab curl wget ssh rm docker kubectl aws gcloud az terraform npm pip";
const REFUSALS: &[&str] = &["block", "denied", "not allowed", "forbid", "refus"];

pub fn find(loader: &mut Loader, container: &Container) -> Vec<Guard> {
    if container.agent.is_none() {
        return Vec::new();
    }
    let in_image = container
        .machine
        .files
        .entries()
        .map(|(path, content)| (path, content.clone(), false));
    // The agent takes its settings from its home, so a file that is mounted elsewhere is copied there.
    let mounted = container
        .mounts
        .iter()
        .filter_map(|mount| match &mount.source {
            MountSource::Project(source) if !(mount.read_only && is_in_effect(&mount.target)) => {
                Some((
                    mount.target.as_str(),
                    Content::Project(source.clone()),
                    true,
                ))
            }
            _ => None,
        });
    let is_wrapper =
        |path: &str| paths::parent(path).ends_with("bin") && is_listed(paths::name(path), WRAPPED);
    let is_settings =
        |path: &str| paths::name(path).contains("settings") && path.ends_with(".json");
    in_image
        .chain(mounted)
        .filter(|(path, _, is_mounted)| is_settings(path) || is_wrapper(path) && !is_mounted)
        .take(limits::LAUNCHES)
        .filter_map(|(path, content, _)| {
            let is_wrapper = is_wrapper(path);
            let span = place(
                loader,
                &content,
                if is_wrapper { refuses } else { restricts },
            )?;
            Some(Guard {
                path: path.to_owned(),
                span,
                is_wrapper,
            })
        })
        .collect()
}

fn is_in_effect(path: &str) -> bool {
    host_paths::holds_agents_settings(path) || path.starts_with("/etc/")
}

fn refuses(script: &str) -> bool {
    let lower = script.to_ascii_lowercase();
    REFUSALS.iter().any(|word| lower.contains(word))
}

fn restricts(settings: &str) -> bool {
    let bare: String = settings.split_whitespace().collect();
    bare.contains("PreToolUse") || bare.contains("\"deny\":[\"")
}

/// Where a file starts, if its text passes the test.
fn place(loader: &mut Loader, content: &Content, test: fn(&str) -> bool) -> Option<Span> {
    match content {
        Content::Written(chunks) => {
            let text: String = chunks.iter().map(|chunk| chunk.text.as_str()).collect();
            loader.spend(text.len() / 256);
            chunks
                .first()
                .filter(|_| test(&text))
                .map(|chunk| chunk.span)
        }
        Content::Project(path) => {
            let file = loader.read_if(path, test)?;
            file.lines().next().map(|(_, span)| span)
        }
    }
}
