//! Shell commands, and what is piped or substituted into them.

use std::collections::HashMap;

use tree_sitter::Node;

use crate::Language;
use crate::paths::{self, Access};
use crate::rule::{self, Hit, Rule, Table, is_listed};
use crate::syntax::{Parsed, children};

/// How deep `sh -c` is followed.
const MAX_NESTING: usize = 3;
/// Nested substitutions would otherwise be copied once for each level.
const MAX_WORD_BYTES: usize = 4096;

const DOWNLOADERS: &str = "curl wget fetch";
/// These run the command that follows their options. Each has those that take a word as their value.
const WRAPPERS: &[(&str, &str)] = &[
    ("sudo", "-u -g -D -p -R --user --group --chdir --prompt"),
    ("doas", "-u -C"),
    ("env", "-u -C --unset --chdir"),
    ("exec", "-a"),
    ("timeout", "-s --signal"),
    ("time", "-f -o --format --output"),
    ("xargs", "-a -d -E -I --arg-file --delimiter"),
    ("stdbuf", "-i -o -e --input --output --error"),
    ("command nohup setsid nice ionice taskset busybox", ""),
];
/// These change each path that they are given, and these the last one.
const WRITERS: &str = "rm rmdir unlink shred truncate tee touch mkdir chmod chown chgrp chattr mv";
const COPIERS: &str = "cp install ln rsync";
const RISKY: Table = &[
    (
        rule::PROCESS,
        "sudo doas su nohup setsid crontab at systemd-run",
    ),
    (rule::DYNAMIC_CODE, "eval"),
    (
        rule::NETWORK,
        "curl wget nc ncat netcat socat ssh scp sftp ftp telnet",
    ),
    (
        rule::DESTRUCTIVE,
        "shred wipefs mkfs* unlink truncate blkdiscard",
    ),
];

struct Search<'a> {
    parsed: &'a Parsed<'a>,
    variables: HashMap<&'a str, String>,
    nesting: usize,
    hits: Vec<Hit>,
}

/// Searches a string that a shell will run, and marks what it finds at `node`.
pub fn search_within(node: Node<'_>, line: &str, nesting: usize) -> Vec<Hit> {
    let parsed = (nesting < MAX_NESTING)
        .then(|| Parsed::new(line, Language::Shell))
        .flatten();
    let hits = parsed
        .map(|parsed| search(&parsed, nesting + 1))
        .unwrap_or_default();
    Vec::from_iter(hits.into_iter().map(|hit| Hit {
        start: node.start_byte(),
        ..hit
    }))
}

pub fn search(parsed: &Parsed<'_>, nesting: usize) -> Vec<Hit> {
    let mut search = Search {
        parsed,
        variables: HashMap::new(),
        nesting,
        hits: Vec::new(),
    };
    parsed.walk(false, |node, output_is_run| {
        search.visit(node, output_is_run)
    });
    search.hits
}

fn runs_code(name: &str) -> bool {
    Language::run_by(name).is_some() || is_listed("eval source . perl ruby", name)
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// The command and its arguments, without its wrappers.
fn unwrapped<'w, 't>(mut words: &'w [(Node<'t>, String)]) -> &'w [(Node<'t>, String)] {
    // It only asks whether the command exists.
    if matches!(words, [(_, first), (_, second), ..] if first == "command" && second == "-v") {
        return &[];
    }
    let mut valued = "";
    while let [(_, word), rest @ ..] = words {
        let wrapper = (WRAPPERS.iter()).find(|(names, _)| is_listed(names, base_name(word)));
        let is_option = word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        words = match wrapper {
            Some((_, options)) => {
                valued = options;
                rest
            }
            None if takes_the_next_word(word, valued) => rest.get(1..).unwrap_or_default(),
            None if is_option || word.contains('=') => rest,
            None => break,
        };
    }
    words
}

/// `-Eu` does, and `-unode` has its value already.
fn takes_the_next_word(option: &str, valued: &str) -> bool {
    match option.strip_prefix('-') {
        Some(flags) if !flags.starts_with('-') => flags
            .split_once(|flag| is_listed(valued, &format!("-{flag}")))
            .is_some_and(|(_, value)| value.is_empty()),
        _ => is_listed(valued, option),
    }
}

impl<'a> Search<'a> {
    fn word(&self, node: Node<'_>) -> String {
        let text = self.parsed.text(node);
        let word = text
            .get(..text.floor_char_boundary(MAX_WORD_BYTES))
            .unwrap_or(text)
            .replace(['"', '\'', '\\'], "");
        let variable = word
            .strip_prefix('$')
            .map(|name| name.trim_matches(['{', '}']));
        variable
            .and_then(|name| self.variables.get(name))
            .cloned()
            .unwrap_or(word)
    }

    fn words<'t>(&self, command: Node<'t>) -> Vec<(Node<'t>, String)> {
        let command = command
            .child_by_field_name("body")
            .filter(|_| command.kind() == "redirected_statement")
            .unwrap_or(command);
        let name = command
            .child_by_field_name("name")
            .filter(|_| command.kind() == "command");
        let arguments =
            Vec::from_iter(command.children_by_field_name("argument", &mut command.walk()));
        Vec::from_iter(
            name.into_iter()
                .chain(arguments)
                .map(|node| (node, self.word(node))),
        )
    }

    fn add(&mut self, rule: &'static Rule, node: Node<'_>, subject: &str) {
        self.hits.push(rule.at(node, subject));
    }

    /// Returns whether what is printed inside `node` is run as code.
    fn visit(&mut self, node: Node<'_>, output_is_run: bool) -> bool {
        match node.kind() {
            "command" => return self.command(node, output_is_run),
            "pipeline" => self.pipeline(node),
            "variable_assignment" => {
                if let Some((name, value)) = self
                    .parsed
                    .field(node, "name")
                    .zip(node.child_by_field_name("value"))
                {
                    if ["LD_PRELOAD", "LD_AUDIT"].contains(&name) {
                        self.add(rule::NATIVE_CODE, node, name);
                    }
                    self.variables.insert(name, self.word(value));
                }
            }
            "file_redirect" => {
                let target = node
                    .child_by_field_name("destination")
                    .map(|target| self.word(target))
                    .unwrap_or_default();
                let is_input = self
                    .parsed
                    .text(node)
                    .trim_start_matches(char::is_numeric)
                    .starts_with('<');
                let access = if is_input {
                    Access::Read
                } else {
                    Access::Write
                };
                if is_listed("/dev/tcp/* /dev/udp/*", &target) {
                    self.add(rule::NETWORK, node, &target);
                } else if let Some(rule) = paths::rule_for(&target, access) {
                    self.add(rule, node, &target);
                }
            }
            _ => {}
        }
        output_is_run
    }

    fn pipeline(&mut self, node: Node<'_>) {
        let mut downloader = None;
        for stage in children(node) {
            let words = self.words(stage);
            let Some(((_, name), arguments)) = unwrapped(&words).split_first() else {
                continue;
            };
            // Given a script or a program, an interpreter takes its input for data.
            let mut own = arguments
                .iter()
                .map(|(_, word)| word.as_str())
                .take_while(|word| !["-", "-s", "--"].contains(word));
            let reads_code = runs_code(name) && own.all(|word| word.starts_with('-'));
            match &downloader {
                Some(from) if reads_code => {
                    return self.add(
                        rule::DOWNLOAD_AND_RUN,
                        node,
                        &format!("{from} | {}", base_name(name)),
                    );
                }
                None if is_listed(DOWNLOADERS, base_name(name)) => {
                    downloader = Some(base_name(name).to_owned())
                }
                _ => {}
            }
        }
    }

    fn paths(&mut self, command: &str, arguments: &[(Node<'_>, String)]) {
        let edits = command == "sed" && arguments.iter().any(|(_, word)| word.starts_with("-i"));
        // The programs of sed and awk often start with a slash.
        let program = (arguments.iter())
            .find(|(_, word)| is_listed("sed awk", command) && !word.starts_with('-'))
            .map(|(place, _)| *place);
        for (number, (place, word)) in (1..).zip(arguments) {
            let is_written = edits
                || is_listed(WRITERS, command)
                || (is_listed(COPIERS, command) && number == arguments.len())
                || word.starts_with("of=");
            let access = if is_written {
                Access::Write
            } else {
                Access::Read
            };
            let value = word.split_once(['=', '@']).map_or("", |(_, value)| value);
            let rule = paths::rule_for(word, access)
                .or_else(|| paths::rule_for(value, access))
                .filter(|rule| program != Some(*place) || rule.name == rule::CREDENTIAL_PATH.name)
                // A word with a space in it is more often a message than a path.
                .filter(|_| !word.contains(char::is_whitespace));
            self.hits.extend(rule.map(|rule| rule.at(*place, word)));
        }
    }

    fn command(&mut self, node: Node<'_>, output_is_run: bool) -> bool {
        let words = self.words(node);
        let inner = unwrapped(&words);
        let through_the_name = if inner.is_empty() {
            1
        } else {
            words.len() - inner.len() + 1
        };
        for (place, word) in words.iter().take(through_the_name) {
            self.hits.extend(
                rule::look_up(RISKY, base_name(word)).map(|rule| rule.at(*place, base_name(word))),
            );
        }
        let Some(((place, name), arguments)) = inner.split_first() else {
            return false;
        };
        let name = base_name(name);
        let has = |test: fn(&str) -> bool| arguments.iter().any(|(_, word)| test(word));
        let rule = match name {
            "rm" if has(|word| {
                word == "--recursive"
                    || (word.starts_with('-')
                        && !word.starts_with("--")
                        && word.contains(['r', 'R']))
            }) =>
            {
                Some(rule::DESTRUCTIVE)
            }
            "dd" if has(|word| word.starts_with("of=") && word != "of=/dev/null") => {
                Some(rule::DESTRUCTIVE)
            }
            "find"
                if has(|word| {
                    word == "-delete" || is_listed("rm unlink shred", base_name(word))
                }) =>
            {
                Some(rule::DESTRUCTIVE)
            }
            "rm" if words.iter().any(|(_, word)| word == "xargs") => Some(rule::DESTRUCTIVE),
            "rsync" if has(|word| word.starts_with("--delete")) => Some(rule::DESTRUCTIVE),
            "git"
                if has(|word| word == "clean")
                    && has(|word| word.starts_with('-') && word.contains('f')) =>
            {
                Some(rule::DESTRUCTIVE)
            }
            "source" | "."
                if arguments
                    .first()
                    .is_some_and(|(_, word)| word.contains('$')) =>
            {
                Some(rule::DYNAMIC_IMPORT)
            }
            _ if output_is_run && is_listed(DOWNLOADERS, name) => Some(rule::DOWNLOAD_AND_RUN),
            _ => None,
        };
        self.hits.extend(rule.map(|rule| rule.at(*place, name)));
        if !is_listed("echo printf", name) {
            self.paths(name, arguments);
        }
        let code = match Language::run_by(name) {
            Some(language) => {
                let mut rest = arguments
                    .iter()
                    .skip_while(|(_, word)| !language.takes_code_after(word));
                rest.nth(1).map(|(code, _)| (language, code))
            }
            None if name == "trap" => {
                let code = arguments.iter().find(|(_, word)| word != "--");
                code.map(|(code, _)| (Language::Shell, code))
            }
            None => None,
        };
        match code {
            Some((Language::Shell, code)) => {
                let text = self.parsed.text(*code);
                let unquoted = text.get(1..text.len().saturating_sub(1));
                let line = unquoted
                    .filter(|_| text.starts_with(['"', '\'']))
                    .unwrap_or(text);
                self.hits.extend(search_within(*code, line, self.nesting));
            }
            Some(_) => self.add(rule::PROCESS, *place, name),
            None => {}
        }
        runs_code(name)
    }
}
