//! A launcher in a language other than shell. Its control flow is not followed: the options that
//! it spells out are collected into one `docker run`, for the shell interpreter.

use std::collections::HashSet;

use super::discover::Found;
use super::program_value::Values;
use crate::catalog::{agents, engines};
use crate::loader::Loader;
use crate::source::{File, Span, Text};
use crate::syntax::code::Code;
use crate::syntax::tokens::{self, Kind, Token};
use crate::syntax::words::contains_any;
use crate::syntax::words::is_listed;
use crate::{limits, paths};

const VALUED: &str = "-v --volume --mount -e --env --env-file --network --net --cap-add \
    --cap-drop --security-opt --device --user --pid --memory --pids-limit \
    --add-host --userns --publish";
/// The fields of a record that describes a mount, in lower case and without `_`.
const SOURCE_KEYS: &[&str] = &["source", "src", "host", "hostpath", "hostdir"];
const TARGET_KEYS: &str = "target dst dest destination container containerpath containerdir guest \
    guestpath";
const READ_ONLY_PARAMETERS: &[&str] = &["ro", "readonly", "readOnly", "read_only"];
/// What programs call the record of their options.
const SETTINGS: &str = "args cfg cli conf config flags options opts settings";
const LONGEST_RECORD: usize = 48;

struct Setting {
    option: String,
    /// As the inside of a shell's double quotes.
    value: String,
    span: Span,
    /// It is under a condition that asks for an option of the launcher.
    is_optional: bool,
}

impl Setting {
    fn is_mount(&self) -> bool {
        matches!(self.option.as_str(), "-v" | "--volume" | "--mount")
    }
}

/// `None` if the file does not start a container, or if it `needs_mount` and gives none.
pub fn as_script(file: &File, needs_mount: bool) -> Option<Code> {
    let tokens = tokens::parse(file);
    let run = tokens.iter().find(|token| match token.kind {
        Kind::String => {
            matches!(token.text, "run" | "create") || engines::launch_in(token.text) == Some(0)
        }
        _ => {
            matches!(token.text, "ContainerCreate" | "createContainer")
                || token.is("containers") && file.text.contains("import docker")
        }
    })?;
    let values = Values::new(&tokens);
    let settings = settings(&values);
    let mut code = Code::verbatim("", file.span);
    for dockerfile in dockerfiles_in_home(&values) {
        let folder = paths::parent(&dockerfile.value);
        code.push_at(&format!("docker build \"{folder}\"\n"), dockerfile.span);
    }
    code.push_at("command=()\n", run.span);
    for Setting {
        option,
        value,
        span,
        is_optional,
    } in &settings
    {
        let condition = if *is_optional {
            "[ -n \"$ASKED\" ] && "
        } else {
            ""
        };
        let (list, value) = match value.as_str() {
            "" if option != "--privileged" => ("command+=(agent ", String::new()),
            "" => ("options+=(", String::new()),
            value => ("options+=(", format!("\"{value}\"")),
        };
        for piece in [condition, list, option, " ", &value, ")\n"] {
            code.push_at(piece, *span);
        }
    }
    code.push_at(
        "docker run -it \"${options[@]}\" \"$IMAGE\" \"${command[@]}\"",
        run.span,
    );
    (!needs_mount || settings.iter().any(Setting::is_mount)).then_some(code)
}

/// The `-v` options for known paths, in a file that need not start the container itself.
pub fn mounts(file: &File) -> Vec<Text> {
    let tokens = tokens::parse(file);
    let settings = settings(&Values::new(&tokens)).into_iter();
    let mounts = settings.filter(|setting| {
        setting.is_mount() && setting.option != "--mount" && !setting.is_optional
    });
    mounts
        .filter(|mount| mount.value.starts_with("${HOME}") || mount.value.contains("docker.sock:"))
        .map(|mount| Text::new(mount.value, mount.span))
        .collect()
}

/// The Dockerfiles in a home folder that a program builds from, other than those that it writes.
fn dockerfiles_in_home(values: &Values<'_>) -> Vec<Text> {
    let tokens = values.tokens;
    let is_string = |token: &Token<'_>| token.kind == Kind::String;
    if !tokens
        .iter()
        .any(|token| is_string(token) && token.text == "build")
    {
        return Vec::new();
    }
    let is_dockerfile = |(_, token): &(usize, &Token<'_>)| {
        let name = paths::name(token.text);
        is_string(token) && (name.starts_with("Dockerfile") || name.starts_with("Containerfile"))
    };
    let in_home = |(at, token): (usize, &Token<'_>)| {
        let first = at.saturating_sub(LONGEST_RECORD);
        let start = (first..=at).rfind(|at| {
            tokens.get(*at).is_some_and(|token| token.starts_line)
                || ["=", "[", "return"]
                    .iter()
                    .any(|mark| values.bindings.has(at.saturating_sub(1), mark))
        })?;
        let mut near = tokens
            .iter()
            .skip(start)
            .take(at - start + LONGEST_RECORD / 3);
        let is_written = near.any(|token| {
            token.text.contains("write")
                || token.text.contains("Write")
                || is_string(token) && token.text == "w"
        });
        let (path, _) = values.each(|| values.value(start, 0)).into_iter().next()?;
        let is_whole = path.ends_with(paths::name(token.text)) && !path.contains("${_");
        (path.starts_with("${HOME}/") && is_whole && !is_written)
            .then(|| Text::new(path, token.span))
    };
    let named = tokens.iter().enumerate().filter(is_dockerfile);
    named.take(limits::LAUNCHES).filter_map(in_home).collect()
}

fn settings(values: &Values<'_>) -> Vec<Setting> {
    let tokens = values.tokens;
    let defaults = on_by_default(tokens);
    let asks = |line: &[Token<'_>]| {
        asks_for_option(line) && !(has_switch(line) && is_met_by_default(line, &defaults))
    };
    let (optional, mut all) = (optional(tokens, asks), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        if all.len() >= limits::MOUNTS {
            break;
        }
        let found = match token.kind {
            Kind::String if is_declared(tokens, at) => continue,
            Kind::String if token.text.starts_with('-') || engines::mentions_launch(token.text) => {
                options(values, at, token.text)
            }
            Kind::String if is_mount_string(token.text) => {
                let mounts = values.each(|| values.value(at, 0)).into_iter();
                mounts
                    .filter(|(value, _)| value.starts_with("${HOME}/"))
                    .filter(|(value, _)| all.iter().all(|known: &Setting| known.value != *value))
                    .map(|value| ("-v", value))
                    .collect()
            }
            Kind::Mark => continue,
            _ => record(values, at)
                .unwrap_or_default()
                .into_iter()
                .map(|value| ("-v", value))
                .collect(),
        };
        for (option, (mut value, item)) in found {
            let is_read_only = |item| {
                READ_ONLY_PARAMETERS
                    .iter()
                    .any(|name| values.bindings.passes_true(name, at, item))
            };
            if option == "-v" && item.is_some_and(is_read_only) {
                value += ":ro";
            }
            let is_optional = [Some(at), item]
                .iter()
                .flatten()
                .any(|at| optional.get(*at) == Some(&true));
            let is_users = matches!(option, "--cap-add" | "--device") && value.starts_with('$');
            let is_value = !value.is_empty()
                && !value.starts_with('-')
                && (option != "-v" || value.contains([':', '$']));
            if is_value && !is_users || !is_listed(option, VALUED) {
                let span = item.and_then(|item| tokens.get(item)).unwrap_or(token).span;
                all.push(Setting {
                    option: option.to_owned(),
                    value,
                    span,
                    is_optional,
                });
            }
        }
    }
    all.truncate(limits::MOUNTS);
    all
}

/// Whether a string has the form `source:/target`, as in a list of default mounts.
fn is_mount_string(text: &str) -> bool {
    text.starts_with(['~', '$', '{'])
        && text.contains(":/")
        && !text.contains("://")
        && !text.contains(' ')
}

/// Where the value starts that follows the option at `at`: in the same list, or in the next call
/// that adds to it.
fn next_item(values: &Values<'_>, at: usize) -> Option<usize> {
    let has = |at, pattern| values.bindings.has(at, pattern);
    let is_converted = [". into ( )", ". to_string ( )", ". to_owned ( )"]
        .into_iter()
        .any(|call| has(at + 1, call));
    let after = at + if is_converted { 5 } else { 1 };
    if has(after, ",") {
        return Some(after + 1);
    }
    let adds = |at: &usize| {
        [". arg (", ". push (", ". append (", "push ! ("]
            .into_iter()
            .any(|call| has(*at, call))
    };
    let call = (after + 1..after + 4).find(adds)?;
    has(after, ")").then_some(call + 3)
}

/// For each token, whether it is in a block that asks for an option of the launcher.
fn optional(tokens: &[Token<'_>], asks: impl Fn(&[Token<'_>]) -> bool) -> Vec<bool> {
    // The open blocks, each with its indentation.
    let mut blocks: Vec<(usize, bool)> = Vec::new();
    let mut all = Vec::new();
    for line in tokens.chunk_by(|_, next| !next.starts_line) {
        let own = line.first().map_or(0, |first| first.indentation);
        while blocks
            .pop_if(|(indentation, _)| *indentation >= own)
            .is_some()
        {}
        let is_optional = blocks.last().is_some_and(|(_, is_optional)| *is_optional) || asks(line);
        blocks.push((own, is_optional));
        all.extend(line.iter().map(|_| is_optional));
    }
    all
}

fn has_switch(line: &[Token<'_>]) -> bool {
    line.iter().any(|token| {
        token.kind == Kind::Name && token.text.to_ascii_lowercase().ends_with("enabled")
    })
}

fn is_true(token: &Token<'_>) -> bool {
    token.is("true") || token.is("True")
}

/// An option's name, the same as a flag, a key and a field.
fn option_name(text: &str) -> String {
    let name = text.strip_prefix("--no-").unwrap_or(text);
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

/// The options that a program declares as on, or that have a flag to turn them off.
fn on_by_default(tokens: &[Token<'_>]) -> HashSet<String> {
    let mut names = HashSet::new();
    for line in tokens.chunk_by(|_, next| !next.starts_line) {
        let declares = |token: &Token<'_>| token.is("default") || token.text.starts_with("Bool");
        let has_true = line.iter().any(is_true);
        let is_declared = has_true && line.iter().any(declares)
            || line.iter().any(|token| token.text == "store_false");
        let flags = line.iter().filter(|token| {
            token.kind == Kind::String && (is_declared || token.text.starts_with("--no-"))
        });
        let field = match line {
            [name, mark, ..] if has_true && (mark.is(":") || mark.is("=")) => Some(name),
            _ => None,
        };
        names.extend(flags.chain(field).map(|token| option_name(token.text)));
    }
    names
}

/// Whether a condition asks for such an option, or for one that it takes to be on if it is not set.
fn is_met_by_default(line: &[Token<'_>], defaults: &HashSet<String>) -> bool {
    line.iter().zip(line.iter().skip(1)).any(|(before, token)| {
        let is_key = token.kind == Kind::String && (before.is("(") || before.is("["));
        (before.is(".") || is_key) && defaults.contains(&option_name(token.text))
            || (before.is(",") || before.is("?")) && is_true(token)
    })
}

/// Whether a line is a condition, other than that a file or a variable is there, or that an option
/// is not given.
fn asks_for_option(line: &[Token<'_>]) -> bool {
    const SIGNS: &[&str] = &[
        "exist", "is_dir", "isdir", "is_file", "isfile", "stat", "env", "key", "token",
    ];
    let names = line.iter().filter(|token| token.kind == Kind::Name);
    let mut names = names.map(|token| token.text.to_ascii_lowercase());
    let is_negated = line
        .iter()
        .skip(1)
        .find(|token| !token.is("("))
        .is_some_and(|token| token.is("not") || token.is("!"));
    names.any(|name| matches!(name.as_str(), "if" | "elif" | "case"))
        && !is_negated
        && (has_switch(line) || !names.any(|name| SIGNS.iter().any(|sign| name.contains(sign))))
}

/// The numbers of the lines under a condition that plainly asks for an option or a setting.
pub fn lines_on_request(file: &File) -> HashSet<usize> {
    let tokens = tokens::parse(file);
    let defaults = on_by_default(&tokens);
    let asks = |line: &[Token<'_>]| {
        let names_settings =
            |token: &Token<'_>| token.kind == Kind::Name && is_listed(token.text, SETTINGS);
        let is_negative = |token: &Token<'_>| {
            is_listed(token.text, "! not nil None null false False")
                || contains_any(&token.text.to_ascii_lowercase(), "disable skip platform")
        };
        line.iter().any(names_settings)
            && !line.iter().any(is_negative)
            && asks_for_option(line)
            && !is_met_by_default(line, &defaults)
    };
    let under = tokens.iter().zip(optional(&tokens, asks));
    under
        .filter(|(token, is_under)| *is_under && token.starts_line)
        .map(|(token, _)| file.line_at(token.span.start).0)
        .collect()
}

/// Whether a string declares an option of the launcher itself.
fn is_declared(tokens: &[Token<'_>], at: usize) -> bool {
    let before = tokens.get(at.saturating_sub(4)..at).unwrap_or_default();
    before.iter().any(|token| {
        ["add_argument", "option", "Option", "on"]
            .iter()
            .any(|name| token.is(name))
    })
}

/// A value, and the token of the list's item or the call's argument that it is for.
type Choice = (String, Option<usize>);

/// The options in a string: one whose value is the next item, or several with their values.
fn options<'a>(values: &Values<'_>, at: usize, text: &'a str) -> Vec<(&'a str, Choice)> {
    if is_listed(text, VALUED) {
        let all = next_item(values, at).map(|next| values.each(|| values.value(next, 0)));
        return all
            .into_iter()
            .flatten()
            .map(|value| (text, value))
            .collect();
    }
    let (mut found, mut words) = (
        Vec::new(),
        text.split_whitespace().take(limits::LAUNCHER_LINES),
    );
    while let Some(word) = words.next() {
        let (option, value) = match word.split_once('=') {
            Some((option, value)) if is_listed(option, VALUED) => (option, value),
            None if is_listed(word, VALUED) => (word, words.next().unwrap_or("")),
            // An agent's option in a longer string is more often in a message than in a command.
            _ if word == "--privileged" || agents::unattended_option(word) == Some(text) => {
                found.push((word, Choice::default()));
                continue;
            }
            _ => continue,
        };
        let all = values.each(|| values.string(value.trim_matches('\''), at, 0));
        found.extend(all.into_iter().map(|value| (option, value)));
    }
    found
}

/// The mounts in `Binds: [...]`, or in a record such as `{ Source: a, Target: b }`.
fn record(values: &Values<'_>, at: usize) -> Option<Vec<Choice>> {
    let has = |at, pattern| values.bindings.has(at, pattern);
    let key = |at: usize| {
        let token = values
            .tokens
            .get(at)
            .filter(|_| has(at + 1, ":") || has(at + 1, "="))
            .filter(|_| values.bindings.spend(1))?;
        Some(token.text.to_ascii_lowercase().replace('_', ""))
    };
    let first = key(at)?;
    if first == "bind" {
        return bound(values, at);
    }
    if first == "binds" {
        let items = values.bindings.list(at + 2).into_iter();
        let each = |item| {
            values
                .each(|| values.value(item, 0))
                .into_iter()
                .map(move |(value, chosen)| (value, chosen.or(Some(item))))
        };
        return Some(items.flat_map(each).collect());
    }
    // A program may hold its default settings as TOML, where a field is a line.
    let is_field = values.tokens.get(at)?.starts_line
        && values.tokens.get(at + 2)?.kind == Kind::String
        || ["{", "(", ","]
            .iter()
            .any(|mark| has(at.saturating_sub(1), mark));
    if !SOURCE_KEYS.contains(&first.as_str()) || !is_field {
        return None;
    }
    let fields = (at + 1..at + LONGEST_RECORD).take_while(|at| !has(*at, "}"));
    let fields: Vec<_> = fields
        .filter_map(|at| Some((key(at)?, at + 2)))
        .take_while(|(key, _)| *key != first)
        .collect();
    let (_, target) = fields
        .iter()
        .find(|(key, _)| is_listed(key.as_str(), TARGET_KEYS))?;
    let is_read_only = fields.iter().any(|(key, value)| {
        let value = values.tokens.get(*value).map_or("", |value| value.text);
        matches!(key.as_str(), "readonly" | "ro") && !value.eq_ignore_ascii_case("false")
            || value == "ro"
    });
    let mode = if is_read_only { ":ro" } else { "" };
    let mut all = values.each(|| {
        format!(
            "{}:{}{mode}",
            values.value(at + 2, 0),
            values.value(*target, 0)
        )
    });
    // Copies and links have a source and a target too, so the file has to speak of mounts.
    let before = values.tokens.get(at.saturating_sub(limits::MOUNTS)..at)?;
    let mut before = before
        .iter()
        .take_while(|token| values.bindings.spend(1 + token.text.len() / 16));
    let is_mount = before.any(|token| {
        ["mount", "volume", "bind"]
            .iter()
            .any(|word| token.text.to_ascii_lowercase().contains(word))
    });
    let has_target = |value: &str| {
        value.contains(":/") || value.starts_with("${HOME}/") && value.contains(":${")
    };
    all.retain(|(value, _)| is_mount && has_target(value));
    Some(all)
}

/// The mount in `source: {"bind": target, "mode": "ro"}`, as Docker's Python library takes it.
fn bound(values: &Values<'_>, at: usize) -> Option<Vec<Choice>> {
    let has = |at, pattern| values.bindings.has(at, pattern);
    let end = at
        .checked_sub(2)
        .filter(|end| has(*end, ": {") || has(*end, "= {"))?;
    // The key starts after the bracket or comma that is not its own.
    let mut depth = 0;
    let last = end.saturating_sub(usize::from(has(end, "=")));
    let before = (last.saturating_sub(LONGEST_RECORD)..last).rfind(|at| {
        depth += i32::from(has(*at, ")")) - i32::from(has(*at, "("));
        depth == 0 && ["{", ",", "["].iter().any(|mark| has(*at, mark))
    })?;
    let mut record = values
        .tokens
        .iter()
        .skip(at)
        .take(LONGEST_RECORD)
        .take_while(|token| !token.is("}"));
    let mode = if record.any(|token| token.text == "ro") {
        ":ro"
    } else {
        ""
    };
    Some(values.each(|| {
        format!(
            "{}:{}{mode}",
            values.value(before + 1, 0),
            values.value(at + 2, 0)
        )
    }))
}

/// Whether all of a program was searched, and nothing in it or beside it could limit the network.
pub fn ignores_network(loader: &mut Loader, path: &str, found: &Found) -> bool {
    const SIGNS: &str =
        "--net --pod --dns _proxy firewall iptables nftables net_admin egress offline";
    // In a sentence the word is followed by another, and in code it is a name or a value.
    let is_prose = |rest: &str| {
        rest.strip_prefix(' ')
            .is_some_and(|next| next.starts_with(char::is_alphabetic))
    };
    let is_silent = |path: &str| {
        let text = loader.skim(path, limits::FILE_BYTES).to_ascii_lowercase();
        loader.spend(text.len() / 64);
        // A file that is too large to search has no text either.
        (!text.is_empty() || loader.sources.peek(path, 0).is_ok())
            && !contains_any(&text, SIGNS)
            && text.split("network").skip(1).all(is_prose)
    };
    let others = found
        .sources
        .iter()
        .chain(&found.launchers)
        .map(String::as_str);
    let others = others.filter(|other| *other != path);
    found.firewall_scripts.is_empty()
        && found.proxy_files.is_empty()
        && found.sources.len() + found.launchers.len() <= limits::SEARCHED_SOURCES
        && std::iter::once(path).chain(others).all(is_silent)
}
