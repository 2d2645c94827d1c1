//! Finds the file that a pattern was probably meant for, and does not match.

use std::fs;
use std::path::{Path, PathBuf};

use fumehood_policy::{Matcher, Pattern, Position, Tier};
use unicode_normalization::UnicodeNormalization;

/// The search gives up after this many entries, since it is only advice.
const MAX_ENTRIES: usize = 200_000;

/// `bases` are where the pattern starts.
pub fn find(pattern: &Pattern, bases: &[PathBuf], project: &Path) -> Option<String> {
    in_another_syntax(pattern, project).or_else(|| misspelt(pattern, bases))
}

/// As other flags, or `.gitignore`, would take it.
fn in_another_syntax(pattern: &Pattern, project: &Path) -> Option<String> {
    let text = pattern.to_string();
    let (mark, body) = text.split_at(usize::from(pattern.lifts));
    let is_in_project = |name: &str| project.join(name).symlink_metadata().is_ok();
    let advice = |why: &str, fix: String| Some(format!("the pattern {text:?} {why}: write {fix}"));
    if body.to_lowercase().starts_with("@sec")
        && !pattern.names_the_secrets()
        && !is_in_project(body)
    {
        return advice("is taken for a file's name", format!("\"{mark}@secrets\""));
    }
    if let Some(within) = body.strip_prefix('/')
        && let Some(first) = within.split('/').next().filter(|it| !it.is_empty())
        && is_in_project(first)
        && !Path::new("/").join(pattern.plain_start()).exists()
    {
        return advice(
            "starts at the host's root, not at the project",
            format!("\"{mark}.{body}\""),
        );
    }
    if body.contains(',')
        && !body.contains('{')
        && !is_in_project(body)
        && body
            .split(',')
            .any(|it| !it.is_empty() && is_in_project(it))
    {
        return advice(
            "is one name with a comma in it",
            "one pattern for each name".into(),
        );
    }
    None
}

fn misspelt(pattern: &Pattern, bases: &[PathBuf]) -> Option<String> {
    let text = pattern.to_string();
    let (mark, body) = text.split_at(usize::from(pattern.lifts));
    let trimmed = Vec::from_iter(body.split('/').map(str::trim)).join("/");
    let spellings = [
        (trimmed, "it has a space at the end or the start of a name"),
        (
            escape_brackets(body),
            "square brackets stand for one of the characters in them",
        ),
        (
            body.nfc().collect(),
            "its accents are encoded otherwise than in the file's name",
        ),
        (
            body.nfd().collect(),
            "its accents are encoded otherwise than in the file's name",
        ),
        (
            body.trim_matches(['"', '\'']).into(),
            "the quotes are a part of it",
        ),
    ];
    let differing = spellings.into_iter().filter(|(other, _)| other != body);
    let mut others = Vec::from_iter(
        differing.filter_map(|(other, why)| Some((other.parse().ok()?, why, false))),
    );
    // For a pattern that can match anywhere, this would cost every run a second walk.
    if pattern.anchor != fumehood_policy::Anchor::EveryGrant && !body.contains("**") {
        others.extend(
            body.parse()
                .ok()
                .map(|same| (same, "the letters' case differs", true)),
        );
    }
    let own = matcher(pattern, bases, false);
    others
        .into_iter()
        .find_map(|(other, why, ignores_case): (Pattern, _, _)| {
            let meant = first_match(&matcher(&other, bases, ignores_case), bases, |path| {
                own.label_at(path).is_none()
            })?;
            let fix = if ignores_case {
                Pattern::escape(&meant)
            } else {
                other.to_string()
            };
            Some(format!(
                "the pattern {text:?} does not match {}, since {why}: write {:?}",
                meant.display(),
                format!("{mark}{fix}")
            ))
        })
}

fn escape_brackets(text: &str) -> String {
    let escape = |it: char| {
        if "[]".contains(it) {
            format!("[{it}]")
        } else {
            it.into()
        }
    };
    text.chars().map(escape).collect()
}

fn matcher(pattern: &Pattern, bases: &[PathBuf], ignores_case: bool) -> Matcher {
    let mut matcher = Matcher::new(ignores_case);
    for base in bases {
        matcher.add(Tier::Chosen, base, Some(pattern), Some(0));
    }
    matcher
}

fn first_match(
    matcher: &Matcher,
    bases: &[PathBuf],
    is_wanted: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let mut folders = Vec::<(PathBuf, Position)>::from_iter(
        bases.iter().map(|base| (base.clone(), matcher.at(base))),
    );
    let mut budget = MAX_ENTRIES;
    while let Some((folder, above)) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            budget = budget.checked_sub(1)?;
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let step = if is_folder {
                Matcher::step
            } else {
                Matcher::step_to_file
            };
            let position = step(matcher, &above, &entry.file_name());
            if matcher.label(&position).is_some() {
                if is_wanted(&entry.path()) {
                    return Some(entry.path());
                }
            } else if is_folder && matcher.label_beneath(&position).is_some() {
                folders.push((entry.path(), position));
            }
        }
    }
    None
}
