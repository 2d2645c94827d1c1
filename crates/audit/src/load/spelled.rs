//! What a sandbox's scripts and programs spell out, for where their logic could not be followed.

use std::collections::HashSet;

use super::discover::Found;
use super::launcher::Launcher;
use crate::catalog::{agents, engines, host_paths};
use crate::loader::Loader;
use crate::model::{
    Container, KEYCHAIN_GRANT, LOGIN_GRANT, Severity, Spelled, Spelling, TOKEN_GRANT,
};
use crate::source::{File, Span, Text};
use crate::syntax::words::contains_any;
use crate::{limits, paths};

/// A list or a function with one of these words over it is about what must not be granted.
const REFUSALS: &str = "deny denied block sensitive forbid exclu ignore mask hide hidden protect dangerous_ dangerouspath dangerousdir dangerousmount disallow unsafe refus reject skip_ usage help";
const MESSAGES: &str = "# // /* * echo print log warn error info die console. fmt.Print fmt.Fprint eprint raise throw assert";
const HOMES: &[&str] = &[
    "~/",
    "$HOME/",
    "${HOME}/",
    "{home}/",
    "${home}/",
    "{HOME}/",
    "${homedir}/",
];
const LONGEST_LINE: usize = 256;

/// How each is written once quotes, commas and spaces are taken out, in lower case.
const GRANTS: &[(&str, Severity, &str)] = &[
    (
        "--privileged privileged:true privileged=true",
        Severity::Medium,
        "makes a container privileged",
    ),
    (
        "docker.sock:/ podman.sock:/ :/var/run/docker.sock docker.sock/var/run/docker.sock",
        Severity::Medium,
        "mounts the host's container engine",
    ),
    (
        "--network=host --networkhost --net=host --nethost network_mode:host network_mode=host networkmode:host",
        Severity::Medium,
        "gives a container the host's network",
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
        "--cap-add=sys_ --cap-addsys_ --cap-add=all --cap-addall",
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

pub fn apply(
    loader: &mut Loader,
    found: &Found,
    launchers: &[Launcher],
    groups: &mut [Vec<Container>],
) {
    let starts = |launcher: &&Launcher| {
        launcher.starts_workplace()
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
        all.extend(unattended_in_script(loader, path));
        all.extend(added_to_path(loader, path));
        if !followed.contains(&path) && !copied.contains(paths::name(path)) {
            all.extend(logins_read(loader, path));
        }
    }
    all.truncate(limits::LAUNCHER_LINES);
    for container in groups.iter_mut().flatten().take(limits::MOUNTS) {
        container.spelled.clone_from(&all);
    }
}

/// A `socat` on the host that starts a program for whoever connects.
fn socat_bridge(launcher: &Launcher) -> Option<Spelled> {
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
    Some(Spelled {
        span: run.span,
        what: Spelling::Bridge(Vec::new()),
    })
}

/// A script may be put in the image in ways that are not followed, or have this behind an option.
fn unattended_in_script(loader: &mut Loader, path: &str) -> Vec<Spelled> {
    let Some(file) = loader.read_if(path, |text| text.contains(" --dangerously-")) else {
        return Vec::new();
    };
    let starts_agent = |(code, _): &(&str, Span)| {
        let before = agents::unattended_option(code).and_then(|option| code.split(option).next());
        before.is_some_and(|before| agents::runs_agent(before) && !before.contains("echo"))
            && !is_about_options(code)
    };
    let what = || Spelling::Grant(Severity::Info, "turns an agent's prompts off".to_owned());
    code_lines(&file)
        .filter(starts_agent)
        .take(4)
        .map(|(_, span)| Spelled { span, what: what() })
        .collect()
}

/// Where a helper script takes a login from the host's keychain, or from an agent's own file.
fn logins_read(loader: &mut Loader, path: &str) -> Vec<Spelled> {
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
    let what = || Spelling::Grant(Severity::Medium, LOGIN_GRANT.to_owned());
    let lines = code_lines(&file).filter(|(code, _)| reads(code));
    lines
        .take(4)
        .map(|(_, span)| Spelled { span, what: what() })
        .collect()
}

/// The folders in the user's home that an installer puts on `PATH`, through a start-up file.
fn added_to_path(loader: &mut Loader, path: &str) -> Vec<Spelled> {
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
        Some(Spelled {
            span,
            what: Spelling::OnPath(paths::join("~", folder)),
        })
    };
    file.lines().filter_map(added).take(4).collect()
}

fn is_about_sandbox(path: &str, text: &str) -> bool {
    ["docker", "podman", "container", "Container"]
        .iter()
        .any(|word| text.contains(word))
        && (text.contains("sandbox") || agents::runs_agent(path) || agents::runs_agent(text))
        || agents::runs_agent(paths::name(path)) && text.contains("--dangerously-")
}

pub fn search(file: &File, is_unfollowed: bool) -> Vec<Spelled> {
    let mut all = Vec::new();
    let mut add = |span, what| all.push(Spelled { span, what });
    let lines: Vec<_> = code_lines(file).collect();
    let find = |words: &[&str]| {
        let has = |(code, _): &&(&str, Span)| words.iter().any(|word| code.contains(word));
        lines
            .iter()
            .filter(has)
            .map(|(_, span)| *span)
            .take(4)
            .collect::<Vec<_>>()
    };
    let allows = lines
        .iter()
        .filter(|(code, _)| extends_allowlist(code))
        .map(|(_, span)| *span);
    let allows: Vec<_> = allows.take(4).collect();
    for (code, span) in &lines {
        if let Some((severity, what)) = grant(code) {
            add(*span, Spelling::Grant(severity, what));
        } else if let Some(path) = mounted_credentials(code) {
            let read_only = [
                ":ro",
                "readonly",
                "read_only",
                "ReadOnly",
                "readOnly",
                "\"ro\"",
                "'ro'",
            ]
            .iter()
            .any(|mark| code.contains(mark));
            add(*span, Spelling::Mount { path, read_only });
        } else if is_unfollowed && starts_unattended(code) {
            add(*span, Spelling::Unattended);
        } else if let Some(name) = workspace_settings(code).filter(|_| !allows.is_empty()) {
            add(*span, Spelling::Allowlist(name.to_owned(), allows.clone()));
        }
    }
    let listens = find(&[
        "createServer(",
        "HTTPServer(",
        "ListenAndServe(",
        "net.Listen(",
        "Bun.serve(",
        "TcpListener::bind(",
        "UnixListener::bind(",
        "start_server(",
    ]);
    let runs = find(&[
        "spawn(",
        "execFile(",
        "spawnSync(",
        "subprocess.run(",
        "subprocess.Popen(",
        "exec.Command(",
        "Command::new(",
    ]);
    if let Some(server) = listens.first().filter(|_| {
        !runs.is_empty()
            && ["proxy", "bridge", "host", "broker", "relay"]
                .iter()
                .any(|word| paths::name(&file.path).contains(word))
    }) {
        add(*server, Spelling::Bridge(runs));
    }
    all
}

/// The lines that are neither comments, messages nor part of a list of refusals.
pub fn code_lines(file: &File) -> impl Iterator<Item = (&str, Span)> {
    // The indentation of the line that starts such a list.
    let mut refusing = None;
    // Tests come last in a Rust file.
    let lines = file
        .lines()
        .take_while(|(line, _)| !line.starts_with("mod tests"));
    lines.filter_map(move |(line, span)| {
        let code = line.trim_start();
        let indentation = line.len() - code.len();
        let is_message =
            MESSAGES.split(' ').any(|start| code.starts_with(start)) && !code.starts_with("*(");
        if code.is_empty() || code.len() > LONGEST_LINE || is_message {
            return None;
        }
        let lower = code.to_ascii_lowercase();
        refusing = refusing.filter(|outer| indentation > *outer);
        if refusing.is_none() && contains_any(&lower, REFUSALS) {
            refusing = Some(indentation);
        }
        refusing
            .is_none()
            .then(|| (code, span.part(indentation..line.len())))
    })
}

/// A line of help, or one that reads the launcher's own options.
fn is_about_options(code: &str) -> bool {
    let words = code
        .split(' ')
        .filter(|word| word.len() > 1 && word.chars().all(|c| c.is_ascii_lowercase()));
    words.count() > 2
        || code.starts_with('-')
            && (code.contains("  ")
                || code
                    .split(' ')
                    .next()
                    .is_some_and(|word| word.ends_with(')')))
        || [
            "add_argument",
            ".option(",
            "==",
            "case ",
            "includes(",
            "grep ",
            "Flags()",
        ]
        .iter()
        .any(|word| code.contains(word))
}

fn grant(code: &str) -> Option<(Severity, String)> {
    let mut bare = code
        .split(" #")
        .next()?
        .split(" //")
        .next()?
        .to_ascii_lowercase();
    bare.retain(|c| !"\"', ".contains(c));
    let (_, severity, what) = GRANTS
        .iter()
        .find(|(forms, ..)| contains_any(&bare, forms))?;
    (!is_about_options(code)).then(|| (*severity, (*what).to_owned()))
}

fn mounted_credentials(code: &str) -> Option<String> {
    let lower = code.to_ascii_lowercase();
    let is_mount = ["-v ", "\"-v\"", "'-v'", "mount", "volume", "bind"]
        .iter()
        .any(|word| lower.contains(word));
    is_mount
        .then(|| paths_in(code).into_iter().next())?
        .filter(|_| !is_about_options(code))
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
    let is_in_workspace = [
        "workspace",
        "project_dir",
        "projectdir",
        "project_path",
        "project_root",
        "pwd",
        "cwd",
    ]
    .iter()
    .any(|word| lower.contains(word));
    let is_settings = |word: &&str| {
        [".json", ".yaml", ".yml", ".toml", ".conf"]
            .iter()
            .any(|ending| word.len() > ending.len() && word.ends_with(ending))
            && ![
                "package",
                "pyproject",
                "Cargo",
                "compose",
                "devcontainer",
                "tsconfig",
                "mcp",
            ]
            .iter()
            .any(|name| word.contains(name))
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
    let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    has(&[
        "domain",
        "allowlist",
        "whitelist",
        "allowed_hosts",
        "allowedhosts",
    ]) && has(&["conf", "settings"])
        && code.contains('=')
        && !has(&["squid", ".conf"])
}

/// The host's credentials that a program names, each at the first line that does.
pub fn credentials(file: &File) -> Vec<Text> {
    let mut seen = HashSet::new();
    let named = code_lines(file).flat_map(|(code, span)| {
        paths_in(code)
            .into_iter()
            .map(move |path| Text::new(path, span))
    });
    named
        .filter(|path| seen.insert(path.value.clone()))
        .take(limits::LAUNCHES)
        .collect()
}

fn paths_in(code: &str) -> Vec<String> {
    let joined = code
        .replace('\'', "\"")
        .replace("\".config\", \"", "\".config/")
        .replace("\" / \"", "/")
        .replace("\").join(\"", "/");
    let lower = joined.to_ascii_lowercase();
    // A name such as `.claude` is as often the project's own folder.
    let is_in_project = ["project", "workspace", "cwd", "repo"]
        .iter()
        .any(|word| lower.contains(word))
        && !lower.contains("home");
    let strings = joined.split(['"', '`']).skip(1).step_by(2);
    let path = |written: &str| {
        let written = written.split(':').next()?;
        let inside = HOMES.iter().find_map(|home| written.strip_prefix(home));
        let inside =
            inside.or(Some(written).filter(|name| name.starts_with('.') && !is_in_project))?;
        let path = paths::join("~", inside);
        (!path.contains(' ') && host_paths::credentials(&path, true)?.1).then_some(path)
    };
    strings.filter_map(path).collect()
}
