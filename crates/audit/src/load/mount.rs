//! Mounts in Docker's two string forms.

use crate::catalog::host_paths;
use crate::loader::Loader;
use crate::model::{HOST_CHOSEN, HOST_PROJECT, Mount, MountSource, Via};
use crate::paths;
use crate::source::{Span, Text};
use crate::syntax::interpolate::SSH_AGENT;
use crate::syntax::words::contains_any;

/// How the folder on the host is written, in devcontainer.json and after it is read.
pub const WORKSPACE: &str = "${localWorkspaceFolder}";
/// Stands for an operand of a launcher.
pub const OPERAND: &str = "${ARGUMENT}";

/// `folder` is the project folder that a relative source starts from.
pub fn source(written: &str, folder: &str, span: Span) -> MountSource {
    let mut path = written.replace('\\', "/");
    // `${localEnv:HOME}${localEnv:USERPROFILE}` is the idiom for "whichever is set".
    for home in [
        "${HOME}${USERPROFILE}",
        "${USERPROFILE}${HOME}",
        "${HOME}",
        "${USERPROFILE}",
        "$HOME",
        "${HOST_HOME}",
        "${USER_HOME}",
        "${LOCAL_HOME}",
    ] {
        if let Some(rest) = path.strip_prefix(home) {
            path = format!("~{rest}");
        }
    }
    for (variable, usual) in [
        ("${XDG_CONFIG_HOME}/", "~/.config/"),
        ("${XDG_DATA_HOME}/", "~/.local/share/"),
        ("${XDG_CACHE_HOME}/", "~/.cache/"),
    ] {
        if let Some(rest) = path.strip_prefix(variable) {
            path = format!("{usual}{rest}");
        }
    }
    if let Some(rest) = [HOST_CHOSEN, OPERAND]
        .iter()
        .find_map(|chosen| paths::below(&path, chosen))
    {
        return match paths::join("", rest) {
            top if top.is_empty() => MountSource::Chosen,
            inside => MountSource::Project(inside),
        };
    }
    if let Some(rest) = paths::below(&path, HOST_PROJECT) {
        return MountSource::Project(paths::join("", rest));
    }
    if let Some(rest) = [WORKSPACE, "${PWD}", "${LOCAL_WORKSPACE_FOLDER}"]
        .iter()
        .find_map(|here| path.strip_prefix(here))
    {
        return MountSource::Project(paths::join(folder, rest.trim_start_matches('/')));
    }
    let is_lone_variable = path.starts_with("${")
        && path
            .replace("}${", "")
            .split_once('}')
            .is_some_and(|(_, rest)| rest.is_empty());
    if path.starts_with('.') {
        MountSource::Project(paths::join(folder, &path))
    } else if path.contains('/') || path == "~" || is_lone_variable && path != "${devcontainerId}" {
        MountSource::Host(without_user(&paths::join("", &path)))
    } else {
        MountSource::Volume {
            shared: (!path.is_empty() && !path.contains("${")).then_some(span),
            name: path,
        }
    }
}

/// Writes anyone's home folder as `~`.
fn without_user(path: &str) -> String {
    let homes = ["/home/", "/Users/", "C:/Users/", "/mnt/c/Users/"];
    let in_home = homes
        .iter()
        .find_map(|homes| path.strip_prefix(homes))
        .map(|rest| rest.split_once('/').map_or("", |(_, inside)| inside));
    in_home
        .or(paths::below(path, "/root"))
        .map_or(path.to_owned(), |inside| paths::join("~", inside))
}

pub fn new(source: MountSource, target: &str, read_only: bool, span: Span) -> Mount {
    let is_variable = |path: &str| {
        path.trim_start_matches('/')
            .strip_prefix("${")
            .is_some_and(|rest| {
                rest.split_once('}')
                    .is_some_and(|(_, after)| after.is_empty())
            })
    };
    let is_for_work = ["work", "project", "app", "src", "code", "repo", "${"]
        .iter()
        .any(|word| target.contains(word));
    let source = match source {
        // A script may find the agent's socket in many ways, and mounts it under a telling name.
        MountSource::Host(path)
            if is_variable(&path)
                && host_paths::socket(&path).is_none()
                && contains_any(paths::name(target), "ssh-agent ssh_agent ssh-auth") =>
        {
            MountSource::Host(format!("${{{SSH_AGENT}}}"))
        }
        MountSource::Host(path)
            if is_variable(&path)
                && (is_for_work
                    || ["PROJECT", "WORKSPACE", "REPO"]
                        .iter()
                        .any(|word| path.contains(word)))
                && !target.contains("/.")
                && !path.contains("SOCK")
                && host_paths::credentials_by_name(&path).is_none()
                && !path.contains("HOME") =>
        {
            MountSource::Chosen
        }
        other => other,
    };
    Mount {
        source,
        target: paths::join("/", target),
        read_only,
        is_private: false,
        lacks_repository: false,
        key_named_at: None,
        span,
        via: Via::Project,
    }
}

/// `source:target:options`, as its source, target and whether it is read-only.
pub fn split_short(written: &str) -> (&str, &str, bool) {
    let drive = if written
        .get(1..3)
        .is_some_and(|after| after == ":\\" || after == ":/")
        && written.starts_with(|c: char| c.is_ascii_alphabetic())
        && written.matches(':').count() > 1
    {
        2
    } else {
        0
    };
    let colon = written
        .get(drive..)
        .and_then(|rest| rest.find(':'))
        .map(|at| at + drive);
    let Some((source, rest)) = colon.and_then(|at| written.split_at_checked(at)) else {
        return ("", written, false);
    };
    let (target, options) = rest
        .trim_start_matches(':')
        .split_once(':')
        .unwrap_or((rest.trim_start_matches(':'), ""));
    (
        source,
        target,
        options
            .split(',')
            .any(|option| matches!(option, "ro" | "O")),
    )
}

/// `type=bind,source=...,target=...`
pub fn parse_long(written: &Text, folder: &str) -> Mount {
    let fields: Vec<_> = written
        .value
        .split(',')
        .map(|field| field.trim().trim_matches('"'))
        .map(|field| {
            field
                .trim_start_matches("volume-opt=")
                .split_once('=')
                .unwrap_or((field, "true"))
        })
        .collect();
    let field = |names: &[&str]| {
        fields
            .iter()
            .rfind(|(name, _)| names.contains(&name.to_ascii_lowercase().as_str()))
            .map_or("", |(_, value)| value)
    };
    let read_only = matches!(field(&["readonly", "ro"]), "true" | "1");
    // The local driver turns a volume with a device into a bind mount.
    let device = Some(field(&["device"])).filter(|path| path.starts_with(['/', '$']));
    new(
        source(
            device.unwrap_or(field(&["source", "src"])),
            folder,
            written.span,
        ),
        field(&["target", "dst", "destination"]),
        read_only,
        written.span,
    )
}

/// Of several mounts at one target, the last wins.
pub fn keep_last(mounts: &mut Vec<Mount>) {
    let mut targets = std::collections::HashSet::new();
    mounts.reverse();
    mounts.retain(|mount| targets.insert(mount.target.clone()));
    mounts.reverse();
}

pub fn docker_socket(span: Span, via: &Via) -> Mount {
    const SOCKET: &str = "/var/run/docker.sock";
    Mount {
        via: via.clone(),
        ..new(MountSource::Host(SOCKET.to_owned()), SOCKET, false, span)
    }
}

pub fn mark_lacking_repository(loader: &mut Loader, mounts: &mut [Mount]) {
    for mount in mounts {
        let MountSource::Project(path) = &mount.source else {
            continue;
        };
        // A variable's default stands for any folder that the user names.
        if path.is_empty()
            || paths::leaves_project(path)
            || paths::below(path, ".git").is_some()
            || loader.exhausted()
            || loader.sources.text(mount.span).contains(":-")
            || !loader.sources.is_folder(path)
        {
            continue;
        }
        let names = loader.sources.list(path);
        loader.spend(8 + names.len());
        let is_repository =
            |name: &String| name == ".git" || loader.sources.exists(&format!("{path}/{name}/.git"));
        mount.lacks_repository = !names.iter().any(is_repository);
    }
}
