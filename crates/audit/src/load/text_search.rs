//! Searches a sandbox's scripts and programs for grants, because their logic cannot always be followed.

use std::collections::HashSet;

use super::code_lines::{code_lines, is_about_options};
use super::discover::Found;
use super::launcher::Launcher;
use super::{helper_scripts, named_credentials, program};
use crate::catalog::{agents, engines};
use crate::loader::Loader;
use crate::model::{
    Container, ENGINE_GRANT, KEYCHAIN_GRANT, MatchKind, NETWORK_GRANT, PRIVILEGED_GRANT,
    PROMPTS_GRANT, Severity, TOKEN_GRANT, TextMatch,
};
use crate::source::{File, Span};
use crate::syntax::words::{contains_any, occurring_in};
use crate::{limits, paths};

/// Each grant's forms, in lower case and without quotes, commas and spaces, then its severity and effect.
const GRANTS: &[(&str, Severity, &str)] = &[
    (
        "--privileged privileged:true privileged=true",
        Severity::Medium,
        PRIVILEGED_GRANT,
    ),
    (
        "docker.sock:/ podman.sock:/ :/var/run/docker.sock docker.sock/var/run/docker.sock",
        Severity::Medium,
        ENGINE_GRANT,
    ),
    (
        "--network=host --networkhost --net=host --nethost network_mode:host network_mode=host networkmode:host",
        Severity::Medium,
        NETWORK_GRANT,
    ),
    (
        "--pid=host --pidhost --ipc=host --ipchost",
        Severity::Low,
        "shares a namespace with the host",
    ),
    (
        "seccomp=unconfined seccomp:unconfined",
        Severity::Low,
        "turns the system call filter off",
    ),
    (
        "apparmor=unconfined apparmor:unconfined label=disable label:disable",
        Severity::Low,
        "turns AppArmor or SELinux off",
    ),
    (
        "--cap-add=sys_admin --cap-addsys_admin --cap-add=sys_ptrace --cap-addsys_ptrace \
         --cap-add=sys_module --cap-addsys_module --cap-add=all --cap-addall",
        Severity::Low,
        "adds a capability",
    ),
    (
        "--device=/dev/ --device/dev/ --gpus=all --gpusall",
        Severity::Low,
        "passes a device of the host in",
    ),
    (".x11-unix:/", Severity::Medium, "mounts the host's display"),
    ("find-generic-password", Severity::Medium, KEYCHAIN_GRANT),
    (
        "(ghauthtoken [ghauthtoken gh[authtoken",
        Severity::Medium,
        TOKEN_GRANT,
    ),
    (
        ":/ssh-agent ssh_auth_sock}:/ ssh_auth_sock:/ ssh-auth.sock:/",
        Severity::Medium,
        "mounts the host's SSH agent",
    ),
];

const HOST_LISTS: &str = "domain allowlist whitelist allowed_hosts allowedhosts";

/// A server that runs commands for the container has one of these words in its file's name.
const BRIDGE_NAMES: &str = "proxy bridge host broker relay";
const LISTENS: &str = "createServer( HTTPServer( ListenAndServe( net.Listen( Bun.serve( \
    TcpListener::bind( UnixListener::bind( start_server(";
const STARTS_PROGRAM: &str = "spawn( execFile( spawnSync( subprocess.run( subprocess.Popen( \
    exec.Command( Command::new(";

pub fn apply(
    loader: &mut Loader,
    found: &Found,
    launchers: &[Launcher],
    groups: &mut [Vec<Container>],
) {
    let starts = |launcher: &&Launcher| {
        launcher.starts_containers()
            || launcher
                .by_default
                .trace
                .invocations()
                .any(engines::starts_services)
    };
    let followed: Vec<_> = launchers
        .iter()
        .filter(starts)
        .map(|launcher| &launcher.path)
        .filter(|path| !path.ends_with(".md"))
        .collect();
    let copied: HashSet<_> = groups
        .iter()
        .flatten()
        .take(limits::LAUNCHES)
        .flat_map(|container| container.machine.files.entries())
        .map(|(path, _)| paths::name(path).to_owned())
        .collect();
    let programs = found
        .programs
        .iter()
        .take(limits::PROGRAMS)
        .filter(|path| !followed.contains(path) && !copied.contains(paths::name(path)));
    let mut all: Vec<_> = launchers.iter().filter_map(socat_bridge).collect();
    for path in followed
        .iter()
        .copied()
        .take(limits::LAUNCHES)
        .chain(programs)
    {
        let is_followed = followed.contains(&path);
        if let Some(file) = loader.read_if(path, |text| is_followed || is_about_sandbox(path, text))
        {
            all.extend(search(&file, !is_followed));
        }
    }
    for path in found.launchers.iter().take(limits::PROGRAMS) {
        all.extend(helper_scripts::prompts_turned_off(loader, path));
        all.extend(helper_scripts::added_to_path(loader, path));
        if !followed.contains(&path) && !copied.contains(paths::name(path)) {
            all.extend(helper_scripts::logins_read(loader, path));
            let writes_dev_container =
                |text: &str| text.contains("devcontainer.json") && text.contains("{localEnv:");
            if let Some(file) = loader.read_if(path, writes_dev_container) {
                all.extend(search(&file, false));
            }
        }
    }
    all.truncate(limits::LAUNCHER_LINES);
    let scripts = || launchers.iter().filter(|launcher| !launcher.is_program);
    for line in &mut all {
        line.is_left_out = scripts().any(|script| script.with_options.has_run(line.span))
            && !scripts().any(|script| script.by_default.has_run(line.span));
        line.is_on_request |= line.is_left_out;
    }
    for container in groups.iter_mut().flatten().take(limits::MOUNTS) {
        container.text_matches.clone_from(&all);
    }
}

/// A `socat` on the host that starts a program for whoever connects.
fn socat_bridge(launcher: &Launcher) -> Option<TextMatch> {
    let mut runs = launcher.by_default.trace.invocations();
    let run = runs.find(|run| {
        let has = |kinds: &[&str]| {
            let mut addresses = run.words().filter_map(|word| word.split_once(':'));
            addresses.any(|(kind, _)| {
                kinds
                    .iter()
                    .any(|end| kind.to_ascii_uppercase().ends_with(end))
            })
        };
        run.name == "socat" && has(&["LISTEN", "-L"]) && has(&["EXEC", "SYSTEM", "SHELL"])
    })?;
    Some(TextMatch::new(run.span, MatchKind::Bridge(Vec::new())))
}

fn is_about_sandbox(path: &str, text: &str) -> bool {
    contains_any(text, "docker podman container Container")
        && (text.contains("sandbox") || agents::runs_agent(path) || agents::runs_agent(text))
        || agents::runs_agent(paths::name(path)) && text.contains("--dangerously-")
}

pub fn search(file: &File, is_unfollowed: bool) -> Vec<TextMatch> {
    let mut all = Vec::new();
    let mut add = |span, what| all.push(TextMatch::new(span, what));
    let lines: Vec<_> = code_lines(file).collect();
    let find = |words: &str| {
        let has = |(code, _): &&(&str, Span)| contains_any(code, words);
        lines
            .iter()
            .filter(has)
            .map(|(_, span)| *span)
            .take(4)
            .collect::<Vec<_>>()
    };
    let whole = bare(&file.text);
    let grants: Vec<_> = GRANTS
        .iter()
        .map(|(forms, severity, what)| (occurring_in(&whole, forms), *severity, *what))
        .filter(|(forms, ..)| !forms.is_empty())
        .collect();
    let names_hosts = contains_any(&whole, HOST_LISTS);
    let allows = lines
        .iter()
        .filter(|(code, _)| names_hosts && extends_allowlist(code))
        .map(|(_, span)| *span);
    let allows: Vec<_> = allows.take(4).collect();
    for (code, span) in &lines {
        if let Some((severity, what)) = grant(code, &grants) {
            add(*span, MatchKind::Grant(severity, what));
        } else if let Some(path) = mounted_credentials(code) {
            let read_only =
                contains_any(code, ":ro readonly read_only ReadOnly readOnly \"ro\" 'ro'");
            add(*span, MatchKind::Mount { path, read_only });
        } else if is_unfollowed && starts_unattended(code) {
            let what = match names_flag(code) {
                true => MatchKind::Grant(Severity::Info, PROMPTS_GRANT.to_owned()),
                false => MatchKind::Unattended,
            };
            add(*span, what);
        } else if !allows.is_empty()
            && let Some(name) = workspace_settings(code)
        {
            add(*span, MatchKind::Allowlist(name.to_owned(), allows.clone()));
        }
    }
    if contains_any(paths::name(&file.path), BRIDGE_NAMES) {
        let runs = find(STARTS_PROGRAM);
        if let Some(server) = find(LISTENS).first().filter(|_| !runs.is_empty()) {
            add(*server, MatchKind::Bridge(runs));
        }
    }
    if is_unfollowed && !all.is_empty() {
        let requested = program::lines_on_request(file);
        for line in &mut all {
            line.is_on_request = requested.contains(&file.line_at(line.span.start).0);
        }
    }
    all
}

/// Text as the forms of the grants are written.
fn bare(text: &str) -> String {
    let mut bare = text.to_ascii_lowercase();
    bare.retain(|c| !matches!(c, '"' | '\'' | ',' | ' '));
    bare
}

fn grant(code: &str, grants: &[(String, Severity, &str)]) -> Option<(Severity, String)> {
    grants.first()?;
    let line = bare(code.split(" #").next()?.split(" //").next()?);
    let (_, severity, what) = grants
        .iter()
        .find(|(forms, ..)| contains_any(&line, forms))?;
    (!is_about_options(code)).then(|| (*severity, (*what).to_owned()))
}

fn mounted_credentials(code: &str) -> Option<String> {
    let is_mount = code.contains("-v ")
        || contains_any(
            &code.to_ascii_lowercase(),
            "\"-v\" '-v' mount volume bind :/",
        );
    is_mount
        .then(|| named_credentials::paths_in(code).into_iter().next())?
        .filter(|_| !is_about_options(code))
}

/// Whether a line only says what an agent's flag is called, and leaves its use to other code.
fn names_flag(code: &str) -> bool {
    let name = code.split(['=', ':']).next().unwrap_or("");
    name.trim_end().to_ascii_lowercase().ends_with("flag")
}

fn starts_unattended(code: &str) -> bool {
    let mut strings = code.split(['"', '\'', '`']).skip(1).step_by(2);
    strings.any(|text| {
        text.starts_with("--dangerously-") && agents::unattended_option(text) == Some(text)
    }) && !is_about_options(code)
}

/// A file of settings that is named from the workspace, such as `"$PWD/box.yaml"`.
fn workspace_settings(code: &str) -> Option<&str> {
    let lower = code.to_ascii_lowercase();
    let is_in_workspace = contains_any(
        &lower,
        "workspace project_dir projectdir project_path project_root pwd cwd",
    );
    let is_settings = |word: &&str| {
        [".json", ".yaml", ".yml", ".toml", ".conf"]
            .iter()
            .any(|ending| word.len() > ending.len() && word.ends_with(ending))
            && !contains_any(
                word,
                "package pyproject Cargo compose devcontainer tsconfig mcp",
            )
            && !agents::runs_agent(paths::parent(word))
    };
    let words = code.split(|c: char| c.is_whitespace() || "\"'`(),".contains(c));
    words
        .filter(|_| is_in_workspace)
        .find(is_settings)
        .map(paths::name)
}

/// A line that takes hosts to allow from settings.
fn extends_allowlist(code: &str) -> bool {
    let lower = code.to_ascii_lowercase();
    contains_any(&lower, HOST_LISTS)
        && contains_any(&lower, "conf settings")
        && code.contains('=')
        && !contains_any(&lower, "squid .conf")
}
