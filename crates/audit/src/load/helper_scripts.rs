//! What a project's installers and other scripts do for a sandbox, found by searching their text.

use super::code_lines::{code_lines, is_about_options};
use super::named_credentials::HOMES;
use crate::catalog::agents;
use crate::loader::Loader;
use crate::model::{LOGIN_GRANT, MatchKind, PROMPTS_GRANT, Severity, TextMatch};
use crate::paths;
use crate::source::Span;
use crate::syntax::words::contains_any;

/// A script may be put in the image in ways that are not followed, or have this behind an option.
pub fn prompts_turned_off(loader: &mut Loader, path: &str) -> Vec<TextMatch> {
    let Some(file) = loader.read_if(path, |text| agents::unattended_option(text).is_some()) else {
        return Vec::new();
    };
    let starts_agent = |command: &str| {
        let Some(option) = agents::unattended_option(command) else {
            return false;
        };
        let before = command.split(option).next().unwrap_or("");
        let mut words = before.split_whitespace().skip_while(|word| *word == "exec");
        // A launcher may have a `--yolo` of its own, so that has to follow the agent's name.
        let is_agents = words.next().is_some_and(agents::is_program)
            || option.starts_with("--dangerously-") && agents::runs_agent(before);
        is_agents && !before.contains("echo") && !is_about_options(command)
    };
    let what = || MatchKind::Grant(Severity::Info, PROMPTS_GRANT.to_owned());
    code_lines(&file)
        .filter(|(code, _)| code.split("&&").any(starts_agent))
        .take(4)
        .map(|(_, span)| TextMatch::new(span, what()))
        .collect()
}

/// Where a helper script takes a login from the host's keychain, or from an agent's own file.
pub fn logins_read(loader: &mut Loader, path: &str) -> Vec<TextMatch> {
    const FILES: &[&str] = &[
        ".claude/.credentials.json",
        ".codex/auth.json",
        ".gemini/oauth_creds.json",
    ];
    let reads = |code: &str| {
        let copied = code
            .strip_prefix("cp ")
            .and_then(|rest| rest.split(' ').find(|word| !word.starts_with('-')));
        let in_home = copied.and_then(|word| {
            HOMES
                .iter()
                .find_map(|home| word.trim_matches('"').strip_prefix(home))
        });
        code.contains("security find-generic-password")
            || in_home.is_some_and(|file| FILES.contains(&file))
    };
    let is_wanted = |text: &str| text.lines().any(|line| reads(line.trim_start()));
    let Some(file) = loader.read_if(path, is_wanted) else {
        return Vec::new();
    };
    let what = || MatchKind::Grant(Severity::Medium, LOGIN_GRANT.to_owned());
    let lines = code_lines(&file).filter(|(code, _)| reads(code));
    lines
        .take(4)
        .map(|(_, span)| TextMatch::new(span, what()))
        .collect()
}

/// The folders in the user's home that an installer puts on `PATH`, through a start-up file.
pub fn added_to_path(loader: &mut Loader, path: &str) -> Vec<TextMatch> {
    let is_installer = contains_any(paths::name(path), "install setup");
    let file = is_installer.then(|| loader.read_if(path, |text| text.contains("PATH=")));
    let Some(file) = file.flatten() else {
        return Vec::new();
    };
    let added = |(line, span): (&str, Span)| {
        let (_, value) = line
            .split_once("PATH=")
            .filter(|_| line.contains(">>") && !line.trim_start().starts_with('#'))?;
        let value = value.split(">>").next()?;
        let inside = HOMES.iter().find_map(|home| value.split_once(home))?.1;
        let folder = inside.split([':', '"', '\'', '\\', ' ']).next()?;
        Some(TextMatch::new(
            span,
            MatchKind::OnPath(paths::join("~", folder)),
        ))
    };
    file.lines().filter_map(added).take(4).collect()
}
