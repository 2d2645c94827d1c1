//! What a container's user may run as root without a password.

use crate::container::{Container, Via, is_root};
use crate::load::Loader;
use crate::shell::{FileSystem, UNKNOWN, Value};
use crate::source::{Span, Text};
use crate::{catalog, paths};

#[derive(Clone, Debug)]
pub struct SudoRule {
    /// `ALL`, or a program with any arguments that the rule fixes.
    pub command: String,
    /// The caller may choose the command's environment.
    pub setenv: bool,
    pub span: Span,
    pub via: Via,
}

impl SudoRule {
    pub fn allows_everything(&self) -> bool {
        self.command == "ALL"
    }

    /// sudoers lets the caller add arguments to a command that is written without any.
    pub fn has_open_arguments(&self) -> bool {
        self.command == self.program() || self.command.ends_with('*')
    }

    pub fn program(&self) -> &str {
        self.command.split(' ').next().unwrap_or("")
    }
}

/// The sudoers lines that the project leaves in a container.
fn lines(files: &FileSystem, loader: &mut Loader) -> Vec<Value> {
    let lines = files.lines(
        |path| path == "/etc/sudoers" || paths::parent(path) == "/etc/sudoers.d",
        &mut loader.sources,
    );
    loader.spend(lines.len());
    lines
}

/// The variables that `env_keep` lets through to a command, each at its sudoers line.
pub fn kept_variables(files: &FileSystem, loader: &mut Loader) -> Vec<Text> {
    let mut kept = Vec::new();
    for line in lines(files, loader) {
        let names = line
            .text
            .split_once("env_keep")
            .map_or("", |(_, names)| names);
        let names = names.split(|c: char| !c.is_alphanumeric() && c != '_');
        kept.extend(
            names
                .filter(|name| !name.is_empty())
                .map(|name| Text::new(name, line.span)),
        );
    }
    loader.spend(kept.len() / 8);
    kept
}

/// The rules that apply to the container's user. `inherited` comes from its image or features.
pub fn rules(
    container: &Container,
    inherited: Option<SudoRule>,
    loader: &mut Loader,
) -> Vec<SudoRule> {
    let user = container.user_name();
    if container.no_new_privileges() || is_root(user) {
        return Vec::new();
    }
    let mut rules = Vec::from_iter(inherited.filter(|_| !removes_inherited_rule(container)));
    for line in lines(&container.machine.files, loader) {
        let Some((who, rest)) = line.text.split_once(char::is_whitespace) else {
            continue;
        };
        let Some((_, commands)) = rest
            .split_once("NOPASSWD")
            .and_then(|(_, after)| after.split_once(':'))
        else {
            continue;
        };
        if !names_user(who, container) {
            continue;
        }
        for command in commands.split(',') {
            let command = command.trim().trim_start_matches("SETENV:").trim();
            let span = loader.sources.narrow(line.span, command).to(line.span);
            let span = if command == "ALL" { line.span } else { span };
            rules.push(SudoRule {
                command: command.to_owned(),
                setenv: rest.contains("SETENV") && !rest.contains("NOSETENV"),
                span,
                via: Via::Project,
            });
        }
    }
    rules
}

fn names_user(who: &str, container: &Container) -> bool {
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
    match who.strip_prefix('%') {
        Some(group) => group == user || joins(group),
        None => who == "ALL" || who == user || unresolved && who != "root",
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

/// Whether a rule's program hands its caller a root shell, or root's access to any file.
pub fn program_gives_root(rule: &SudoRule) -> bool {
    rule.has_open_arguments()
        && (rule.program().ends_with(['*', '/'])
            || catalog::commands::gives_root(paths::name(rule.program())))
}
