//! What of the host a container's mounts and variables hand to it. Answers and rules share this.

use crate::catalog::{agents, host_paths, secrets};
use crate::model::{
    Chain, Container, Content, MatchKind, Mount, MountSource, Scope, TEMPORARY, Use, Variable,
};
use crate::source::Span;
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// The credentials in a mount, and whether that is certain. A folder that is not known by its path
/// is judged by where it is mounted, unless it only keeps an agent's own login.
pub fn credentials(mount: &Mount) -> Option<(&'static str, bool)> {
    let by_target = || {
        let what = host_paths::credentials_in_container(&mount.target)?;
        let is_template = matches!(mount.source, MountSource::Project(_))
            && mount.target.ends_with("rc")
            && !mount.is_private;
        (!what.starts_with("an agent") && !is_template)
            .then_some((what, !mount.is_private || !mount.target.ends_with("rc")))
    };
    match &mount.source {
        _ if mount.key_named_at.is_some() => Some(("a key or token", true)),
        MountSource::Host(path)
            if host_paths::is_impersonal(path) || host_paths::socket(path).is_some() =>
        {
            None
        }
        MountSource::Host(path) if path.starts_with("${") && !path.contains('/') => {
            // A variable of a program that was not traced may well name a volume.
            let is_certain = !path.starts_with("${_");
            let by_name = || host_paths::credentials_by_name(path).map(|what| (what, false));
            host_paths::credentials_in_container(&mount.target)
                .map(|what| (what, is_certain))
                .or_else(by_name)
        }
        MountSource::Host(path) if host_paths::is_history(path) => {
            Some(("secrets that were typed in a shell", false))
        }
        MountSource::Host(path) => {
            let by_target =
                || by_target().filter(|_| mount.read_only || !host_paths::is_sandboxes_own(path));
            let of_tool = || {
                host_paths::is_tools_settings(path, &mount.target)
                    .then_some(("a tool's login", false))
            };
            let by_name = || {
                let name = paths::name(path);
                let is_telling = secrets::names_env_file(name) || name.contains("credentials");
                (is_telling && path.starts_with('/') && !path.starts_with(TEMPORARY)
                    || is_among_secrets(mount))
                .then_some(("secrets", false))
            };
            host_paths::credentials(path, mount.read_only)
                .or_else(by_target)
                .or_else(of_tool)
                .or_else(by_name)
        }
        MountSource::Project(path) => by_target().or_else(|| {
            let is_secret = is_among_secrets(mount)
                || secrets::names_secret_file(paths::name(path)) && !path.ends_with("password");
            is_secret.then_some(("secrets", false))
        }),
        _ => None,
    }
}

/// A password there is usually the project's own, for its database.
fn is_among_secrets(mount: &Mount) -> bool {
    let mut parts = mount.target.split('/');
    parts.any(|part| part == "secrets") && !secrets::names_password(paths::name(&mount.target))
}

/// The host's secrets that are passed as variables, each with its name on the host.
pub fn forwarded(container: &Container) -> impl Iterator<Item = (&Variable, &str)> {
    let at_run_time = container
        .variables
        .iter()
        .filter(|variable| !matches!(variable.scope, Scope::BuildArgument | Scope::Image));
    at_run_time.filter_map(|variable| {
        let own = &variable.name.value;
        let name = variable
            .from_host
            .iter()
            .find(|name| secrets::names_secret(name))
            .or(variable
                .from_host
                .first()
                .filter(|_| secrets::names_secret(own) || variable.scope == Scope::Secret))?;
        // A program's own variable, written with a leading `_`, has no name on the host.
        let name = if name.starts_with('_') { own } else { name };
        // A default shows that this is the project's own password, unless a provider issues it.
        (is_symbolic(&variable.value.value)
            || variable.value.value.is_empty()
            || agents::is_models_key(name)
            || secrets::is_providers(name))
        .then_some((variable, name.as_str()))
    })
}

/// The files that describe the container and that it can write, each with the mount that lets it.
pub fn writable_configuration(container: &Container) -> Vec<(String, Span)> {
    let proxied = container
        .egress
        .proxies
        .iter()
        .flat_map(|proxy| &proxy.rules.files);
    let mut writable: Vec<(String, Span)> = Vec::new();
    for path in container.configuration.iter().chain(proxied) {
        // A configuration at the top of a project is a template, to be installed in `.devcontainer`.
        let is_template = container
            .devcontainer
            .as_ref()
            .is_some_and(|own| *own == paths::join(&container.workspace, "devcontainer.json"));
        let installed = if is_template {
            paths::join(&container.workspace, ".devcontainer")
        } else {
            path.clone()
        };
        let is_new = writable.iter().all(|(known, _)| *known != installed);
        writable.extend(
            container
                .can_write(&installed)
                .filter(|_| is_new)
                .map(|span| (installed, span)),
        );
    }
    writable
}

/// Git's hooks and settings that the container can write, each with the mount that lets it.
pub fn writable_git(container: &Container) -> Vec<(String, Span)> {
    let own = |path: &str| {
        let candidates = [paths::join(&container.workspace, path), path.to_owned()];
        candidates
            .into_iter()
            .find_map(|path| container.can_write(&path).map(|span| (path, span)))
    };
    let found: Vec<_> = [".git/hooks", ".git/config"]
        .into_iter()
        .filter_map(own)
        .collect();
    // A folder inside the project that is mounted as the workspace holds repositories of its own.
    let is_workspace = |mount: &&Mount| {
        const USUAL: &str = "workspace workspaces work workdir project projects repo code";
        const FOR_RESULTS: &str = "out output outputs reports results artifacts logs tmp temp";
        let is_named_at_run_time = paths::name(&mount.target).starts_with("${");
        let is_top = is_listed(paths::name(&mount.target), USUAL)
            || is_named_at_run_time && is_listed(paths::name(paths::parent(&mount.target)), USUAL)
            || container.agent.is_some()
                && mount.target == container.working_folder
                && !host_paths::is_home(&mount.target);
        let is_elsewhere = matches!(&mount.source, MountSource::Project(path) if !path.is_empty())
            || matches!(mount.source, MountSource::Host(_));
        !mount.read_only
            && is_elsewhere
            && (is_top
                || paths::parent(&mount.target) == "/workspace"
                    && !paths::name(&mount.target).starts_with('.')
                    && !is_listed(paths::name(&mount.target), FOR_RESULTS))
    };
    match container.mounts.iter().find(is_workspace).filter(|mount| {
        found.is_empty()
            && (!container.is_dev()
                || matches!(mount.source, MountSource::Host(_))
                    && container.can_write(&container.workspace).is_none())
    }) {
        Some(mount) => vec![(".git/hooks".to_owned(), mount.span)],
        None => found,
    }
}

/// Whether the mount here holds neither a repository nor, like any other, a file of the sandbox.
pub fn is_plain_subfolder(container: &Container, span: Span) -> bool {
    container
        .mounts
        .iter()
        .any(|mount| mount.span == span && mount.lacks_repository)
        && writable_configuration(container).is_empty()
}

/// A file in the user's home that the launcher reads, or runs, and that the container can write.
pub fn launcher_input(container: &Container, executed: bool) -> Option<Chain> {
    let mut inputs = container
        .launch
        .as_ref()?
        .reads_in_home
        .iter()
        .filter(|(_, runs)| *runs == executed);
    inputs.find_map(|(file, _)| {
        let mount = writable_on_host(container, &file.value)?;
        let verb = if executed { "runs" } else { "reads" };
        let summary = format!(
            "the launcher {verb} `{}`, on the host, at every start",
            file.value
        );
        Some(
            Chain::new(summary)
                .link(file.span, "used here")
                .link(mount, "and the container can write it"),
        )
    })
}

/// A folder that the project puts on the host's `PATH`, and that the container can write.
pub fn on_hosts_path(container: &Container) -> Option<Chain> {
    container.text_matches.iter().find_map(|line| {
        let MatchKind::OnPath(folder) = &line.what else {
            return None;
        };
        let mount =
            writable_on_host(container, folder).filter(|_| !host_paths::is_run_by_host(folder))?;
        let summary = format!(
            "the container can plant programs in `{folder}`, which is on the host's `PATH`"
        );
        Some(
            Chain::new(summary)
                .link(mount, "mounted writable")
                .link(line.span, "put on `PATH` here"),
        )
    })
}

/// The mount through which the container can change this path of the host.
fn writable_on_host(container: &Container, path: &str) -> Option<Span> {
    let holds = |mount: &&Mount| match &mount.source {
        MountSource::Host(folder) => !mount.read_only && paths::below(path, folder).is_some(),
        _ => false,
    };
    container.mounts.iter().find(holds).map(|mount| mount.span)
}

/// The same, for a path in the folder that the launcher's user chooses.
fn writable_in_chosen(container: &Container, path: &str) -> Option<Span> {
    let mount = container
        .mounts
        .iter()
        .find(|mount| matches!(mount.source, MountSource::Chosen) && !mount.read_only)?;
    let inside = paths::join(&mount.target, path);
    let covers = |other: &Mount| {
        other.target.len() > mount.target.len() && paths::below(&inside, &other.target).is_some()
    };
    (!container.mounts.iter().any(covers)).then_some(mount.span)
}

/// A list in the workspace that the launcher adds to what a confined container may reach.
pub fn launchers_allowlist(container: &Container) -> Option<Chain> {
    used_by_host(container, Use::Allows).filter(|_| !container.has_direct_route())
}

/// A path that the host uses in this way, and that the container can write.
pub fn used_by_host(container: &Container, kind: Use) -> Option<Chain> {
    let mut uses = container.host_uses.iter().filter(|used| used.kind == kind);
    uses.find_map(|used| {
        let path = &used.path.value;
        let in_chosen = || writable_in_chosen(container, path).filter(|_| used.is_chosen);
        let mount = if path.starts_with(['~', '/']) {
            writable_on_host(container, path)
        } else {
            container.can_write(path).or_else(in_chosen)
        }?;
        Some(
            Chain::new(describe(kind, path)?)
                .link(used.path.span, "used here")
                .link(used.named_at, "named here")
                .link(mount, "and the container can write it"),
        )
    })
}

fn describe(kind: Use, path: &str) -> Option<String> {
    let takes =
        |what| format!("the launcher takes {what} from `{path}`, which the container can write");
    Some(match kind {
        Use::Runs => {
            format!("the launcher runs `{path}` from the workspace, on the host, at every start")
        }
        Use::Opens => {
            format!("the launcher opens or runs, on the host, what is written to `{path}`")
        }
        Use::Reads => takes("settings for the next start"),
        Use::Allows => takes("hosts to allow"),
        Use::Composes => takes("a Compose file, and so any mount or privilege,"),
        Use::Builds => format!("an image is built from `{path}`, which the container can edit"),
        Use::Serves => return None,
    })
}

/// A launcher that runs a file from a folder that it mounts.
pub fn launcher_hook(container: &Container) -> Option<Chain> {
    let used = || {
        [Use::Runs, Use::Opens, Use::Composes]
            .into_iter()
            .find_map(|kind| used_by_host(container, kind))
    };
    if let Some(chain) = launcher_input(container, true).or_else(used) {
        return Some(chain);
    }
    let script = container.launch.as_ref()?.runs_from_chosen.first()?;
    let mount = container
        .mounts
        .iter()
        .find(|mount| matches!(mount.source, MountSource::Chosen) && !mount.read_only)?;
    let summary = format!(
        "the launcher runs `{}` from the workspace, on the host, at every start",
        script.value
    );
    Some(
        Chain::new(summary)
            .link(script.span, "run here")
            .link(mount.span, "and the container can write it"),
    )
}

/// Secrets that are meant for a neighbour alone, in files that an agent's own mounts hold too.
pub fn neighbours_secrets(container: &Container, group: &[Container]) -> Vec<Chain> {
    if container.agent.is_none() || !container.is_workplace() {
        return Vec::new();
    }
    let others = group.iter().filter(|other| !other.is_workplace());
    let secrets = others
        .take(limits::LAUNCHES)
        .flat_map(|other| other.mounts.iter().map(move |mount| (other, mount)))
        .filter(|(_, mount)| credentials(mount).is_some())
        .take(limits::LAUNCHES);
    secrets
        .filter_map(|(other, mount)| {
            let MountSource::Project(path) = &mount.source else {
                return None;
            };
            let own = container
                .can_write(path)
                .filter(|_| container.mounts.iter().all(|own| own.span != mount.span))?;
            Some(
                Chain::new(format!(
                    "`{path}` is a secret of `{}`, and lies in a folder that the agent mounts",
                    other.name
                ))
                .link(mount.span, "meant for the neighbour")
                .link(own, "and this holds it too"),
            )
        })
        .collect()
}

/// Settings in the workspace that seem to add to the allowlist of a confined container.
pub fn likely_allowlist(container: &Container) -> Option<Chain> {
    let (_, mount) = writable_git(container)
        .into_iter()
        .next()
        .filter(|_| container.agent.is_some() && !container.has_direct_route())?;
    container.text_matches.iter().find_map(|line| {
        let MatchKind::Allowlist(name, uses) = &line.what else {
            return None;
        };
        let chain = Chain::new(format!(
            "the launcher seems to take hosts to allow from `{name}`, in the workspace"
        ))
        .link(line.span, "named here");
        let chain = uses.iter().fold(chain, |chain, span| {
            chain.link(*span, "hosts are taken from settings here")
        });
        Some(chain.link(mount, "and the container can write it"))
    })
}

/// A server on the host that starts programs, and that seems to be there for the container.
pub fn host_bridge(container: &Container) -> Option<Chain> {
    let summary =
        "a server on the host starts programs, and what the container may ask of it was not read";
    container.agent?;
    container.text_matches.iter().find_map(|line| {
        let MatchKind::Bridge(runs) = &line.what else {
            return None;
        };
        let chain = Chain::new(summary).link(line.span, "it listens here");
        Some(runs.iter().fold(chain, |chain, span| {
            chain.link(*span, "and starts a program here")
        }))
    })
}

/// A file of the project that the image is made from, and that the container can write.
pub fn writable_build_input(container: &Container) -> Option<Chain> {
    let (path, mount) = container
        .machine
        .files
        .entries()
        .take(limits::MOUNTS)
        .find_map(|(_, content)| match content {
            Content::Project(path) => Some((path, container.can_write(path)?)),
            Content::Written(_) => None,
        })?;
    let path = if path.is_empty() { "." } else { path };
    Some(
        Chain::new(format!(
            "it can edit `{path}`, which goes into the next image"
        ))
        .link(mount, "the project is mounted writable"),
    )
}

/// An agent's own settings, where they are kept on the host and the agent can write them.
pub fn own_settings(container: &Container) -> impl Iterator<Item = &Mount> {
    // A home folder holds the settings too, which matters if the project puts its guards there.
    let has_hooks = || {
        let mut scripts = container
            .machine
            .trace
            .opened()
            .filter_map(|opened| opened.file.as_ref());
        scripts.any(|file| file.text.contains("PreToolUse"))
    };
    container.mounts.iter().filter(move |mount| {
        container.agent.is_some()
            && !mount.read_only
            && mount
                .host_path()
                .is_some_and(|path| !host_paths::is_impersonal(path))
            && (host_paths::holds_agents_settings(&mount.target)
                || host_paths::is_home(&mount.target) && has_hooks())
    })
}
