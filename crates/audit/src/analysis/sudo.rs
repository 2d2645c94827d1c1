//! What a container's user may run as root without a password.

use crate::loader::Loader;
use crate::model::{Container, SudoRule, Via, is_root};
use crate::paths;
use crate::shell::sudoers;
use crate::source::UNKNOWN;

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
    for line in sudoers::lines(&container.machine.files, loader) {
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
