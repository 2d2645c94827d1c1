//! What a container's user may run as root without a password.

use std::collections::HashMap;

use super::steering;
use crate::loader::Loader;
use crate::model::{Container, Event, SudoRule, Value, is_root};
use crate::shell::sudoers;
use crate::source::{Span, Text, UNKNOWN};
use crate::{limits, paths};

/// The rules that apply to the container's user, and a line that may allow more than they show.
/// `inherited` comes from its image or features.
pub fn rules(
    container: &Container,
    inherited: Option<SudoRule>,
    loader: &mut Loader,
) -> (Vec<SudoRule>, Option<Span>) {
    let user = container.user_name();
    if container.forbids_set_user_id() || is_root(user) {
        return (Vec::new(), None);
    }
    let mut rules = Vec::from_iter(inherited.filter(|_| !removes_inherited_rule(container)));
    let lines = joined(sudoers::lines(&container.machine.files, loader));
    let waiver = lines
        .iter()
        .find(|line| line.text.starts_with("Defaults") && line.text.contains("!authenticate"));
    let asks_nothing = waiver.is_some();
    // The stock sudoers file allows its group everything.
    if let Some(line) = waiver.filter(|line| {
        !line.text.starts_with("Defaults!")
            && ["%sudo", "%wheel"]
                .iter()
                .any(|group| names_user(group, container))
    }) {
        rules.push(SudoRule {
            command: "ALL".to_owned(),
            span: line.span,
            ..SudoRule::default()
        });
    }
    let (mut aliases, mut unread, mut of_others) = (HashMap::new(), None, HashMap::new());
    let mut longest_alias = 0;
    for line in &lines {
        let Some((who, name, commands)) = parts(&line.text) else {
            unread = unread.or((!is_harmless(&line.text, container)).then_some(line.span));
            continue;
        };
        if who.ends_with("_Alias") {
            aliases.insert(name, commands.trim());
            longest_alias = longest_alias.max(commands.len());
            continue;
        }
        let members = aliases.get(who).copied().unwrap_or(who);
        loader.spend(
            members.len() / 16
                + commands.len() * (longest_alias / 256)
                + container.machine.trace.events.len() / 64,
        );
        let mut members = members.split(',').take(16).map(str::trim);
        if loader.exhausted() || !members.clone().any(|who| names_user(who, container)) {
            // Only a plain name is sure to be someone else: there are many ways to join a group.
            let is_free = asks_nothing || commands.contains("NOPASSWD");
            unread = unread.or((is_free && !members.all(is_plain_name)).then_some(line.span));
            of_others.extend((is_free && !is_root(who)).then_some((who, line.span)));
            continue;
        }
        // An account and a tag hold for the commands after them too.
        let (mut rule, mut is_free) = (SudoRule::default(), asks_nothing);
        let (first, commands) = run_as(commands);
        for (index, (accounts, mut command)) in commands.split(',').map(run_as).enumerate() {
            if let Some(accounts) = accounts.or(first.filter(|_| index == 0)) {
                let mut each = accounts.split([',', ':']).map(str::trim);
                let is_other = |account| {
                    aliases
                        .get(account)
                        .unwrap_or(&account)
                        .split(',')
                        .take(16)
                        .map(str::trim)
                        .all(|account| !matches!(account, "ALL" | "root" | "#0"))
                };
                rule.other_user = each.all(is_other).then(|| accounts.to_owned());
            }
            while let Some((tag, rest)) = command.split_once(':').filter(|(tag, _)| {
                tag.trim()
                    .chars()
                    .all(|c| c.is_ascii_uppercase() || c == '_')
            }) {
                match tag.trim() {
                    "NOPASSWD" | "PASSWD" => is_free = tag.trim() == "NOPASSWD",
                    "SETENV" | "NOSETENV" => rule.setenv = tag.trim() == "SETENV",
                    _ => {}
                }
                command = rest.trim();
            }
            // An option such as `CWD=*` comes before the tags.
            unread = unread.or(command.contains("NOPASSWD").then_some(line.span));
            let listed = aliases
                .get(command)
                .copied()
                .unwrap_or(command)
                .split(',')
                .map(str::trim);
            for command in listed
                .filter(|command| is_free && !command.starts_with('!'))
                .take(limits::SUDO_RULES.saturating_sub(rules.len()))
            {
                let span = if command == "ALL" {
                    line.span
                } else {
                    loader.sources.narrow(line.span, command)
                };
                rules.push(SudoRule {
                    command: command.to_owned(),
                    span,
                    ..rule.clone()
                });
            }
        }
    }
    if let Some(last) = rules.get(limits::SUDO_RULES - 1) {
        loader.gap(
            5,
            last.span,
            format!(
                "the sudo rules after this one are past the limit of {}",
                limits::SUDO_RULES
            ),
        );
    }
    // The user may act as an account that has rules of its own.
    let mut accounts = rules.iter().filter_map(|rule| rule.other_user.as_deref());
    let relayed = accounts.find_map(|account| of_others.get(account).copied());
    (rules, unread.or(relayed))
}

/// Whom a rule or an alias is for, its host or name, and what follows the `=`.
fn parts(line: &str) -> Option<(&str, &str, &str)> {
    let (left, right) = line
        .split_once('=')
        .filter(|_| !line.starts_with("Defaults"))?;
    let (who, name) = left.trim_end().rsplit_once(char::is_whitespace)?;
    Some((who.trim(), name, right.split(" #").next()?))
}

/// Whether a line that is no rule leaves the rules as they are.
fn is_harmless(line: &str, container: &Container) -> bool {
    let loosens = |word| {
        matches!(
            word,
            "!env_reset" | "setenv" | "exempt_group" | "!secure_path"
        )
    };
    // A search path or a file of variables may lie with the user. A log there gives it nothing.
    let mut paths = line
        .split([' ', '\t', ',', '=', ':', '"'])
        .filter(|word| word.starts_with('/') && !line.contains("log"))
        .take(limits::NESTING)
        .take_while(|path| *path != "/bin");
    line.starts_with("Defaults")
        && !line.split([' ', '\t', ',', '=']).any(loosens)
        && !paths.any(|path| steering::is_users(container, path))
        || line.ends_with("includedir /etc/sudoers.d")
}

fn is_plain_name(who: &str) -> bool {
    who.chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c))
}

/// The accounts with a rule for everything, where a root entrypoint serves logins or changes user.
pub fn other_accounts(container: &Container, loader: &mut Loader) -> Vec<Text> {
    let admits_others = |event: &Event| match event {
        Event::SwitchUser { user, phase, .. } => phase.is_live() && !is_root(&user.value),
        Event::Run(run) => run.phase.is_live() && run.name == "sshd",
        _ => false,
    };
    if container.forbids_set_user_id()
        || !is_root(container.user_name())
        || !container.machine.trace.events.iter().any(admits_others)
    {
        return Vec::new();
    }
    let account = |line: &Value| {
        let (who, rule) = line.text.split_once(char::is_whitespace)?;
        let is_everything = rule.replace(' ', "").trim_end().ends_with("NOPASSWD:ALL");
        (is_everything && !is_root(who) && !who.starts_with('#')).then(|| Text::new(who, line.span))
    };
    let lines = joined(sudoers::lines(&container.machine.files, loader));
    lines
        .iter()
        .filter_map(account)
        .take(limits::SUDO_RULES)
        .collect()
}

/// Joins the lines that end with a backslash to the next.
fn joined(lines: Vec<Value>) -> Vec<Value> {
    let whole = |parts: &[Value]| {
        let joined = Value::joined(parts, " ", Span::default());
        joined.with_text(&joined.text.replace("\\ ", " "))
    };
    lines
        .chunk_by(|line, _| line.text.ends_with('\\'))
        .map(whole)
        .collect()
}

/// The accounts in a leading `(...)`, and the rest.
fn run_as(text: &str) -> (Option<&str>, &str) {
    let split = text
        .trim()
        .strip_prefix('(')
        .and_then(|rest| rest.split_once(')'));
    split.map_or((None, text.trim()), |(accounts, rest)| {
        (Some(accounts), rest.trim())
    })
}

pub fn names_user(who: &str, container: &Container) -> bool {
    let user = container.user_name();
    let unresolved = who.contains(UNKNOWN) || user.contains('$') || user.parse::<u32>().is_ok();
    let joins = |group: &str| {
        let mut changes = container.machine.trace.invocations().filter(|run| {
            matches!(
                run.name.as_str(),
                "usermod" | "useradd" | "adduser" | "gpasswd" | "addgroup"
            )
        });
        changes.any(|run| {
            run.words()
                .flat_map(|word| word.split([',', '=']))
                .any(|word| word == group)
        })
    };
    // A user that is not given a number has the first free one.
    let is_own_id = |id: &str| {
        id.strip_prefix('#').is_some_and(|id| {
            let runs = container
                .machine
                .trace
                .invocations()
                .filter(|run| matches!(run.name.as_str(), "useradd" | "adduser" | "usermod"))
                .take(limits::LAUNCHES)
                .filter(|run| run.has(user));
            let given = runs.filter_map(|run| run.option(&["-u", "--uid"])).last();
            given.map_or(id == "1000", |given| given.text == id)
        })
    };
    match who.strip_prefix('%') {
        Some(group) => group == user || is_own_id(group) || joins(group),
        None => who == "ALL" || who == user || is_own_id(who) || unresolved && who != "root",
    }
}

/// The inherited rule is in `/etc/sudoers.d/USER`, which a build may delete or overwrite.
fn removes_inherited_rule(container: &Container) -> bool {
    let path = format!("/etc/sudoers.d/{}", container.user_name());
    let overwritten = container.machine.files.was_replaced(&path);
    overwritten
        || container
            .machine
            .trace
            .invocations()
            .any(|run| match run.name.as_str() {
                "rm" | "truncate" => run.words().any(|word| {
                    paths::glob_matches(word, &path)
                        || paths::below(&path, word).is_some() && word.starts_with("/etc")
                        || word == "/usr/bin/sudo"
                }),
                "sed" => run.has(&path),
                "apt-get" | "apt" | "apk" => {
                    run.has("sudo") && ["remove", "purge", "del"].iter().any(|verb| run.has(verb))
                }
                _ => false,
            })
}
