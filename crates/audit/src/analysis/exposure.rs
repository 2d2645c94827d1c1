//! What of the host a container's mounts and variables hand to it. Answers and rules share this.

use crate::catalog::{agents, host_paths, secrets};
use crate::model::{Chain, Container, Mount, MountSource, Scope, Use, Variable};
use crate::paths;
use crate::source::Span;
use crate::syntax::interpolate::is_symbolic;

/// The credentials in a mount, and whether that is certain. A folder that is not known by its path
/// is judged by where it is mounted, unless it only keeps an agent's own login.
pub fn credentials(mount: &Mount) -> Option<(&'static str, bool)> {
    let by_target = || {
        let what = host_paths::credentials_in_container(&mount.target)?;
        let is_template =
            matches!(mount.source, MountSource::Project(_)) && mount.target.ends_with("rc");
        (!what.starts_with("an agent") && !is_template).then_some((what, true))
    };
    match &mount.source {
        MountSource::Host(path)
            if host_paths::is_impersonal(path) || host_paths::socket(path).is_some() =>
        {
            None
        }
        MountSource::Host(path) if path.starts_with("${") && !path.contains('/') => {
            // A variable of a program that was not traced may well name a volume.
            let is_certain = !path.starts_with("${_");
            host_paths::credentials_in_container(&mount.target).map(|what| (what, is_certain))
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
            host_paths::credentials(path, mount.read_only)
                .or_else(by_target)
                .or_else(of_tool)
        }
        MountSource::Project(path) => by_target().or_else(|| {
            let is_secret = mount.target.starts_with("/run/secrets")
                && !secrets::names_password(paths::name(&mount.target))
                || secrets::names_secret_file(paths::name(path)) && !path.ends_with("password");
            is_secret.then_some(("secrets", false))
        }),
        _ => None,
    }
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
        // A default shows that this is the project's own password, which the host may override.
        (is_symbolic(&variable.value.value)
            || variable.value.value.is_empty()
            || agents::is_models_key(name))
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
        const USUAL: &[&str] = &[
            "workspace",
            "workspaces",
            "work",
            "workdir",
            "project",
            "projects",
            "repo",
            "code",
        ];
        let is_top = USUAL.contains(&paths::name(&mount.target))
            || container.agent.is_some()
                && mount.target == container.working_folder
                && !host_paths::is_home(&mount.target);
        let is_elsewhere = matches!(&mount.source, MountSource::Project(path) if !path.is_empty())
            || matches!(mount.source, MountSource::Host(_));
        !mount.read_only
            && is_elsewhere
            && (is_top
                || paths::parent(&mount.target) == "/workspace"
                    && !paths::name(&mount.target).starts_with('.'))
    };
    match container
        .mounts
        .iter()
        .find(is_workspace)
        .filter(|_| found.is_empty() && !container.is_dev())
    {
        Some(mount) => vec![(".git/hooks".to_owned(), mount.span)],
        None => found,
    }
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

/// The mount through which the container can change this path of the host.
fn writable_on_host(container: &Container, path: &str) -> Option<Span> {
    let holds = |mount: &&Mount| match &mount.source {
        MountSource::Host(folder) => !mount.read_only && paths::below(path, folder).is_some(),
        _ => false,
    };
    container.mounts.iter().find(holds).map(|mount| mount.span)
}

/// A path that the host uses in this way, and that the container can write.
pub fn used_by_host(container: &Container, kind: Use) -> Option<Chain> {
    let mut uses = container.host_uses.iter().filter(|used| used.kind == kind);
    uses.find_map(|used| {
        let path = &used.path.value;
        let mount = if path.starts_with(['~', '/']) {
            writable_on_host(container, path)
        } else {
            container.can_write(path)
        }?;
        let summary = match kind {
            Use::Runs => format!(
                "the launcher runs `{path}` from the workspace, on the host, at every start"
            ),
            Use::Opens => {
                format!("the launcher opens or runs, on the host, what is written to `{path}`")
            }
            Use::Builds => format!("an image is built from `{path}`, which the container can edit"),
        };
        Some(
            Chain::new(summary)
                .link(used.path.span, "used here")
                .link(mount, "and the container can write it"),
        )
    })
}

/// A launcher that runs a file from a folder that it mounts.
pub fn launcher_hook(container: &Container) -> Option<Chain> {
    let used = || {
        [Use::Runs, Use::Opens]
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
