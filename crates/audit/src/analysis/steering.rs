//! The paths whose content decides what a started container's commands do. Whoever can write one
//! has the rights of that command: root's, those from before the firewall, or a neighbour's.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::trial::STRANGER;
use crate::catalog::commands::{changes_firewall, is_among, is_inert, lets_anyone_write};
use crate::model::{
    Container, Event, FileSystem, Hook, Invocation, Machine, Phase, Steer, TEMPORARY, Value,
    is_root,
};
use crate::source::{Sources, Span, Text};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// These run what the current folder holds.
pub const BUILDERS: &str = "npm npx yarn pnpm bun make just task rake cargo go bundle uv poetry \
    mvn gradle composer pytest pre-commit direnv mise";
/// These only pass on what they read.
const FILTERS: &str = "cat tee grep egrep sed awk jq yq cut tr sort uniq head tail wc cmp diff \
    readlink realpath dirname basename";
/// These handle a file without running it. What a shell runs is judged where it is opened.
const HANDLERS: &str = "chown chgrp chmod setfacl cp mv ln rm rmdir touch install find tar rsync \
    mount mountpoint useradd usermod adduser ssh-keygen sh bash source";
/// Variables that name code, each with the programs that load it, or with none for every program.
const LOADED: &[(&str, &str)] = &[
    ("BASH_ENV", ""),
    ("LD_PRELOAD", ""),
    ("LD_LIBRARY_PATH", ""),
    ("PYTHONPATH", "python pip"),
    ("NODE_OPTIONS", "node npm npx"),
    ("NODE_PATH", "node npm npx"),
    ("HOME", "python pip npm npx git curl wget zsh"),
];

/// Of a path or a list of paths.
const LONGEST: usize = 1024;

/// Who can write a path is settled near its top, and a look at a deep one costs too much.
fn top(path: &str) -> &str {
    let deepest = path.match_indices('/').nth(limits::REFERENCE_DEPTH);
    let end = deepest.map_or(path.len(), |(at, _)| at).min(LONGEST);
    path.get(..path.floor_char_boundary(end)).unwrap_or(path)
}

/// Whether the user's files are usually in this place.
pub fn is_open(path: &str) -> bool {
    path.starts_with("/home/") || path.starts_with("/tmp/") && !path.starts_with(TEMPORARY)
}

pub fn is_mounted(container: &Container, path: &str) -> bool {
    container.writable_mount_at(path).is_some()
}

pub fn is_users(container: &Container, path: &str) -> bool {
    let (files, path) = (&container.machine.files, top(path));
    match container.mount_at(path) {
        Some(mount) => !mount.read_only,
        None => {
            path.starts_with("/home/") || files.writable_by(path, container.user_name()).is_some()
        }
    }
}

/// Whether a program does no more than handle files or text.
pub fn is_plain(program: &str) -> bool {
    is_inert(program) || is_among(program, FILTERS) || is_among(program, HANDLERS) || program == "."
}

/// The first of the chosen commands that the container's user may be able to steer.
pub fn by_user(
    container: &Container,
    steers: &[Steer],
    chosen: impl Fn(&Steer) -> bool,
) -> Option<Span> {
    let is_steered = |steer: &&Steer| match steer.script_is_known {
        Some(is_known) => is_open(&steer.path) && !is_known || is_mounted(container, &steer.path),
        None => is_users(container, &steer.path),
    };
    let mut steers = steers.iter().filter(|steer| chosen(steer));
    steers.find(is_steered).map(|steer| steer.span)
}

/// In the order of the trace, and without repeats.
pub fn find(container: &Container, machine: &Machine, sources: &Sources) -> Vec<Steer> {
    let environment = container.environment(false);
    let starts_as_root = container
        .container_user
        .as_ref()
        .is_none_or(|user| is_root(&user.value));
    let installed = installed_files(container, &machine.files);
    let mut links = HashMap::new();
    let (mut steers, mut seen) = (Vec::new(), HashSet::new());
    let (mut assigned, mut last_read) = (Vec::new(), None);
    let events = machine.trace.events.iter().enumerate();
    let events = events.flat_map(|(index, event)| {
        let own = match event {
            Event::Trap(handler) => handler.as_slice(),
            _ => std::slice::from_ref(event),
        };
        own.iter().map(move |event| (index, event))
    });
    for (index, event) in events {
        if let Event::Run(run) = event {
            links.extend(link(run));
        }
        let mut script_is_known = None;
        let (paths, span, phase, as_root) = match event {
            Event::Open(file) => {
                if file.executed {
                    script_is_known = Some(file.followed);
                } else if !installed.contains(file.path.as_str()) {
                    let held = file.file.as_ref();
                    last_read = held.map(|held| (top(&file.path), held.span));
                    continue;
                }
                (vec![file.path.clone()], file.span, file.phase, file.as_root)
            }
            Event::Assign { name, value } => {
                let is_loaded = |(own, _): &(&str, &str)| own == name && name != "HOME";
                if name == "PATH" || LOADED.iter().any(is_loaded) {
                    assigned = listed(&value.text).collect();
                }
                continue;
            }
            Event::SwitchUser {
                user,
                phase,
                logs_in,
                named_in,
                ..
            } => {
                // Root finds `gosu` by its name, like any other program.
                let searches = starts_as_root && is_by_name(sources.text(user.span));
                let mut paths: Vec<_> = assigned.iter().filter(|_| searches).cloned().collect();
                paths.extend(named_in.clone());
                let is_roots = paths.iter().any(|path| is_users(container, path));
                if !is_roots {
                    paths = Vec::from_iter(logs_in.then(|| home(&user.value)));
                }
                (paths, user.span, *phase, is_roots || is_root(&user.value))
            }
            Event::Run(run) if run.phase.is_live() => {
                // A variable holds for the next command at least.
                let mut paths = std::mem::take(&mut assigned);
                paths.extend(named(container, run));
                paths.extend(read(run, last_read));
                // sudo does not pass the container's variables on.
                if run.as_root == starts_as_root {
                    paths.extend(loaded(run, &environment));
                }
                (paths, run.span, run.phase, run.as_root)
            }
            Event::Run(_) => {
                (assigned, last_read) = (Vec::new(), None);
                continue;
            }
            _ => continue,
        };
        let recurs = matches!(phase, Phase::Entrypoint | Phase::Hook(Hook::PostStart));
        let linked = paths.iter().filter_map(|path| links.get(path));
        for path in paths.iter().chain(linked).filter(|_| phase.is_live()) {
            let path = top(path).to_owned();
            if seen.insert((path.clone(), as_root, recurs, script_is_known)) {
                steers.push(Steer {
                    path,
                    span,
                    index,
                    as_root,
                    recurs,
                    script_is_known,
                });
            }
        }
    }
    steers
}

pub fn is_by_name(command: &str) -> bool {
    /// A shell runs these without a search.
    const BUILT_IN: &str =
        ": . [ [[ cd echo export printf pwd read set source test trap true umask wait";
    let mut words = command
        .split_whitespace()
        .map(|word| word.trim_matches(['"', '\'']));
    words
        .find(|word| *word != "exec")
        .is_some_and(|program| !program.contains(['/', '$', '=']) && !is_listed(program, BUILT_IN))
}

/// The path of a link that `ln` makes, and where it leads.
fn link(run: &Invocation) -> Option<(String, String)> {
    let mut operands = run.operands().filter(|_| run.name == "ln");
    let (source, path) = (operands.next()?, operands.next()?);
    let path = paths::join(top(&run.folder), &path.text);
    let source = paths::join(paths::parent(&path), &source.text);
    Some((path, source))
}

fn home(user: &str) -> String {
    let folder = match is_root(user) {
        true => "/root".to_owned(),
        false => paths::join("/home", user),
    };
    paths::join(&folder, ".profile")
}

/// The paths in a variable, up to the first of the system's folders, which hides those after it.
fn listed(value: &str) -> impl Iterator<Item = String> {
    let value = value
        .get(..value.floor_char_boundary(LONGEST))
        .unwrap_or(value);
    let parts = value.split([':', ' ', '=']).take(limits::NESTING);
    parts
        .take_while(|part| !matches!(*part, "/usr/bin" | "/bin"))
        .filter(|part| part.starts_with('/'))
        .map(str::to_owned)
}

/// Whether what is put at this path may become a setting or a program of the system.
fn is_systems(container: &Container, path: &str) -> bool {
    !is_users(container, path)
        && ["/tmp", "/var/log", "/dev"]
            .iter()
            .all(|folder| paths::below(path, folder).is_none())
}

/// The unread files whose text is written to such a path.
fn installed_files<'a>(container: &Container, files: &'a FileSystem) -> HashSet<&'a str> {
    let chunks = files.written_chunks_at(|path| is_systems(container, path));
    chunks.flat_map(Value::unread_files).collect()
}

fn logs_in(run: &Invocation) -> bool {
    let mut options = run.words().take_while(|word| word.starts_with('-'));
    is_among(&run.name, "sh bash zsh")
        && options.any(|word| word == "--login" || !word.starts_with("--") && word.contains('l'))
}

/// What a command's own words name.
fn named(container: &Container, run: &Invocation) -> Vec<String> {
    let is = |names| is_among(&run.name, names);
    let mut found = Vec::from_iter(run.program.contains('/').then_some(run.program.as_str()));
    let only_asks = run.has("config") || run.has("--version");
    let uses_folder = is(BUILDERS)
        || is("git")
        || is("python") && (run.has("-m") || run.has("-c") || run.has("-")) && !run.has("-I")
        || is("pip") && run.words().any(|word| matches!(word, "-r" | "-e" | "."));
    found.extend((uses_folder && !only_asks).then_some("."));
    let operands = || run.operands().take(limits::NESTING);
    if is("cp mv ln install rsync tar") {
        let last = || run.operands().last().filter(|_| !is("tar")).cloned();
        let target = run.option(&["-t", "-C"]).or_else(last);
        let target = paths::join(
            top(&run.folder),
            target.as_ref().map_or("", |word| &word.text),
        );
        // `cp` writes through a link, which may lead anywhere.
        let is_free = is("cp") && is_users(container, &target) || is_systems(container, &target);
        if is_free && !run.has("-d") {
            let sources = operands().map(|word| word.text.as_str());
            found.extend(sources.filter(|path| paths::join(top(&run.folder), path) != target));
        }
    } else if is("chown chmod") {
        // A link or the current folder decides what is handed over, unless that is a fixed place.
        let opens = operands()
            .next()
            .is_some_and(|mode| lets_anyone_write(&mode.text));
        // What a start does with `chown` is judged by itself. The user can repeat what sudo allows.
        let repeats =
            run.folder.contains(STRANGER) && run.words().all(|word| !word.starts_with('-'));
        let follows = if is("chmod") { opens } else { repeats };
        let is_fixed = |path: &str| {
            paths::parent(path) == "/home"
                || !path.starts_with("/home/") && !is_mounted(container, path)
                || container.mounts.iter().any(|mount| mount.target == path)
        };
        let is_chosen = |path: &&str| {
            let whole = paths::join(top(&run.folder), path);
            whole.contains(STRANGER) || follows && !is_fixed(&whole)
        };
        let files = operands().skip(1).filter(|word| word.is_known());
        found.extend(files.map(|word| word.text.as_str()).filter(is_chosen));
    } else if is("find") {
        let program = run.option(&["-exec", "-execdir"]);
        let runs = |name: &str| !is_plain(name) || is_among(name, "sh bash");
        if program.is_some_and(|program| runs(paths::name(&program.text))) {
            found.extend(run.words().next());
        }
    } else if !is_plain(&run.name) && !only_asks {
        let words = run.words().take(limits::NESTING);
        let values = words.map(|word| word.split_once('=').map_or(word, |(_, value)| value));
        // An address range or a URL has a slash too.
        found.extend(values.filter(|word| {
            word.starts_with('/')
                || word.contains('/')
                    && !word.contains([':', ' ', '@'])
                    && word.starts_with(|c: char| c == '.' || c.is_ascii_lowercase())
        }));
    }
    found.extend(logs_in(run).then_some("/etc/profile.d/any"));
    let found = found
        .into_iter()
        .map(|path| paths::join(top(&run.folder), path));
    found.chain(logs_in(run).then(|| home(&run.user))).collect()
}

/// The files that its arguments were read from. Text from one that the project holds leaves no
/// mark, so `last_read` is taken to be the source of what is unknown.
fn read(run: &Invocation, last_read: Option<(&str, Span)>) -> Vec<String> {
    // The firewall's lists are judged as restrictions.
    let is_harmless = is_inert(&run.name) || is_among(&run.name, FILTERS);
    if is_harmless || changes_firewall(&run.name) || run.uses_network() {
        return Vec::new();
    }
    let is_shell = is_among(&run.name, "sh bash python node chpasswd crontab");
    let input = run.input.iter().filter(|_| is_shell);
    let values = || run.arguments.iter().chain(input.clone());
    let held = last_read.filter(|(_, file)| {
        values().any(|value| !value.is_known() || value.span.file == file.file)
    });
    let files = values().flat_map(Value::unread_files).take(limits::NESTING);
    files
        .chain(held.map(|(path, _)| path))
        .map(|path| paths::join(top(&run.folder), path))
        .collect()
}

/// What the container's variables make it load.
fn loaded(run: &Invocation, environment: &BTreeMap<String, Text>) -> Vec<String> {
    let applies = |(name, programs): &&(&str, &str)| {
        programs.is_empty()
            || is_among(&run.name, programs) && !run.has("config")
            || *name == "HOME" && logs_in(run)
    };
    let values = LOADED
        .iter()
        .filter(applies)
        .filter_map(|(name, _)| environment.get(*name));
    values.flat_map(|value| listed(&value.value)).collect()
}
