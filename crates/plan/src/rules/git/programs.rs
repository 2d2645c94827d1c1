//! The paths that git's settings would have it run or read.

use std::path::{Path, PathBuf};

use super::config::Entry;
use super::settings::path_in;
use crate::environment::HostEnvironment;

/// Settings whose value is a path.
const PATHS: &[&str] = &[
    "core.hookspath",
    "core.attributesfile",
    "core.excludesfile",
    "commit.template",
    "format.signaturefile",
    "gpg.*.allowedsignersfile",
    "http.cookiefile",
    "http.*.cookiefile",
    "init.templatedir",
    "trace2.eventtarget",
    "trace2.normaltarget",
    "trace2.perftarget",
];

/// Settings whose value is a program or a line for the shell, as git-config(1) lists them.
const COMMANDS: &[&str] = &[
    "browser.*.cmd",
    "browser.*.path",
    "core.alternaterefscommand",
    "core.askpass",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "credential.*.helper",
    "diff.external",
    "diff.*.command",
    "diff.*.textconv",
    "difftool.*.cmd",
    "difftool.*.path",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "gc.recentobjectshook",
    "gpg.program",
    "gpg.*.defaultkeycommand",
    "gpg.*.program",
    "guitool.*.cmd",
    "hook.*.command",
    "imap.tunnel",
    "instaweb.httpd",
    "interactive.difffilter",
    "man.*.cmd",
    "man.*.path",
    "merge.*.driver",
    "mergetool.*.cmd",
    "mergetool.*.path",
    "pager.*",
    "remote.*.receivepack",
    "remote.*.uploadpack",
    "sendemail.cccmd",
    "sendemail.headercmd",
    "sendemail.sendmailcmd",
    "sendemail.smtpserver",
    "sendemail.tocmd",
    "sendemail.*.cccmd",
    "sendemail.*.headercmd",
    "sendemail.*.sendmailcmd",
    "sendemail.*.smtpserver",
    "sendemail.*.tocmd",
    "sequence.editor",
    "tar.*.command",
    "trailer.*.cmd",
    "trailer.*.command",
    "uploadpack.packobjectshook",
];

/// Settings that are a line for the shell if they start with `!`.
const MARKED_COMMANDS: &[&str] = &["alias.*", "alias.*.command", "submodule.*.update"];

/// Programs whose first argument is a script.
const INTERPRETERS: &[&str] = &[
    ".", "ash", "awk", "bash", "bun", "dash", "deno", "fish", "gawk", "ksh", "lua", "node", "perl",
    "php", "pwsh", "python", "rscript", "ruby", "sh", "source", "tclsh", "tsx", "zsh",
];
/// Words after which a command starts.
const PREFIXES: &[&str] = &[
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "npx", "run",
    "then", "time", "until", "uv", "poetry", "while", "xargs",
];
const SCRIPT_ENDINGS: &[&str] = &[
    "awk", "bash", "cjs", "jar", "jq", "js", "lua", "mjs", "php", "pl", "py", "rb", "sed", "sh",
    "ts", "zsh",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Named {
    /// Git starts programs at the top of the working tree, so a relative path is from there.
    Path(PathBuf),
    /// A word that could be a script. It counts unless it is a folder.
    Script(PathBuf),
    /// A name to look for on `PATH`.
    Program(PathBuf),
    /// Any other argument. It counts if it is an executable file.
    Argument(PathBuf),
}

pub fn named_by(entry: &Entry, host: &HostEnvironment) -> Vec<Named> {
    let line = entry.value.strip_prefix(b"!");
    if entry.is_among(PATHS) {
        Vec::from_iter(path_in(&entry.value, host).map(Named::Path))
    } else if entry.is_among(COMMANDS) || (line.is_some() && entry.is_among(MARKED_COMMANDS)) {
        let line = line.unwrap_or(&entry.value);
        let mut named = in_line(&String::from_utf8_lossy(line), host);
        // Some settings take the whole value for the program's path, spaces and all.
        named.extend(path_in(line, host).map(Named::Argument));
        if entry.name == "helper" {
            let name = String::from_utf8_lossy(line);
            let name = name
                .split_whitespace()
                .next()
                .filter(|name| !name.contains('/'));
            named.extend(name.map(|name| Named::Program(format!("git-credential-{name}").into())));
        }
        named
    } else {
        Vec::new()
    }
}

/// No shell line can be understood without running it, so this takes every word that could be a
/// program or a script, in quoted lines too.
fn in_line(line: &str, host: &HostEnvironment) -> Vec<Named> {
    // A path that is built from a variable or a command's output usually starts at the top.
    let line = line.replace("${HOME}", "~").replace("$HOME", "~");
    let mut named = Vec::new();
    for command in line.split([';', '|', '&', '(', ')', '`', '\n']) {
        let unquoted = command.replace(['"', '\'', '<'], " ");
        let plain = Vec::from_iter(unquoted.split_whitespace().map(String::from));
        for words in [Some(plain), shlex::split(command)].into_iter().flatten() {
            in_command(&words, line.contains(['$', '`']), host, &mut named);
        }
    }
    named.sort();
    named.dedup();
    named
}

fn in_command(
    words: &[String],
    has_expansion: bool,
    host: &HostEnvironment,
    named: &mut Vec<Named>,
) {
    let (mut is_program, mut is_script, mut previous) = (true, false, "");
    for word in words {
        let follows = std::mem::replace(&mut previous, word);
        if is_program && PREFIXES.contains(&word.as_str()) {
            named.push(Named::Program(word.into()));
            continue;
        }
        // The argument of a shell's `-c` is a line of its own.
        if is_script && word == "-c" {
            (is_program, is_script) = (true, false);
        }
        let (is_option, text) = match word.split_once('=') {
            Some((_, value)) => (true, value),
            None if word.starts_with('-') => continue,
            None => (false, word.as_str()),
        };
        let text = match text.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            Some((_, rest)) => rest.trim_start_matches("../"),
            None => text,
        };
        let Some(path) = path_in(text.as_bytes(), host) else {
            continue;
        };
        let has_ending = (path.extension().and_then(|ending| ending.to_str()))
            .is_some_and(|ending| SCRIPT_ENDINGS.contains(&ending));
        let is_file = has_ending || ["-f", "-F"].contains(&follows) && is_script;
        if has_expansion
            && let Ok(relative) = path.strip_prefix("/")
            && !path.exists()
        {
            named.push(Named::Script(relative.into()));
        }
        if is_script && follows == "-m" {
            let module = Path::new(text.split('.').next().unwrap_or(text));
            named.extend([module.into(), module.with_extension("py")].map(Named::Path));
        } else if is_program && !is_option && !word.contains('/') {
            named.push(Named::Program(path.clone()));
        } else if is_file || (!is_option && (is_program || is_script)) {
            named.push(Named::Script(path.clone()));
        } else {
            named.push(Named::Argument(path.clone()));
        }
        if !is_option {
            is_script = is_program && is_interpreter(&path);
            is_program = false;
        }
    }
}

fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or(program.as_os_str());
    let name = name.to_string_lossy().to_lowercase();
    let unversioned = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    INTERPRETERS.contains(&unversioned) || name == "."
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(key: &str, value: &str) -> Vec<Named> {
        let host = HostEnvironment {
            home: Some("/home/a".into()),
            search_path: Vec::new(),
        };
        named_by(&Entry::new(key, value.as_bytes()).unwrap(), &host)
    }

    #[test]
    fn the_script_is_found_however_the_line_starts_it() {
        for (key, value, script) in [
            ("filter.x.clean", "./tools/clean %f", "./tools/clean"),
            ("filter.x.clean", "python3.12 -u clean", "clean"),
            ("filter.x.process", "uv run python -m tools.clean", "tools"),
            ("filter.x.smudge", "sed -f fix.sed", "fix.sed"),
            (
                "diff.x.textconv",
                "\"my tools/show\" --all",
                "my tools/show",
            ),
            ("core.pager", "cat | LESS=R tools/page", "tools/page"),
            ("core.editor", "sh -c 'tools/edit \"$1\"' -", "tools/edit"),
            (
                "merge.x.driver",
                "$(git rev-parse --show-toplevel)/bin/merge %A",
                "bin/merge",
            ),
            (
                "credential.https://a.example.helper",
                "!$HOME/bin/pass get",
                "/home/a/bin/pass",
            ),
            ("alias.t", "!f() { \"$PWD/run\" \"$@\"; }; f", "run"),
            ("core.hooksPath", "~/hooks", "/home/a/hooks"),
        ] {
            let found = named(key, value);
            let kinds = [Named::Path, Named::Script];
            assert!(
                kinds
                    .iter()
                    .any(|kind| found.contains(&kind(script.into()))),
                "{value}: {found:?}"
            );
        }
        assert!(
            named("filter.x.clean", "nbstripout -t").contains(&Named::Program("nbstripout".into()))
        );
    }

    #[test]
    fn other_words_are_not_taken_for_scripts() {
        assert_eq!(named("alias.a", "add tools/x.sh"), []);
        assert_eq!(named("user.name", "./x.sh"), []);
        let found = named(
            "alias.up",
            "!git add . src && git rebase origin/main && make test",
        );
        assert!(
            !found
                .iter()
                .any(|it| matches!(it, Named::Path(_) | Named::Script(_))),
            "{found:?}"
        );
    }
}
