//! Whether a container can read the host's credentials, and run code there.

use super::doubt;
use crate::analysis::exposure;
use crate::catalog::{host_paths, secrets};
use crate::model::{
    Answer, Chain, Container, Mount, MountSource, Phase, Scope, Severity, Variable,
};
use crate::paths;

/// The grant that makes root in the container root on the host.
fn root_is_hosts(container: &Container) -> Option<Chain> {
    let privileged = container.privileged.as_ref().map(|grant| {
        Chain::new("root in a privileged container can mount the host's disk")
            .link(grant.span, "the container is privileged")
    });
    let has = |name: &str| {
        container
            .capabilities
            .iter()
            .find(|grant| grant.value == name)
    };
    let shares_processes = container
        .host_namespaces
        .iter()
        .any(|namespace| namespace.value == "pid");
    let capability = has("ALL")
        .or(has("SYS_MODULE"))
        .or(has("SYS_RAWIO"))
        .or(has("SYS_PTRACE")
            .or(has("SYS_ADMIN"))
            .filter(|_| shares_processes));
    privileged.or(capability.map(|grant| {
        Chain::new(format!(
            "`{}` gives root in the container control of the host",
            grant.value
        ))
        .link(grant.span, "granted here")
    }))
}

/// A socket through which the container acts as the host's user.
pub fn by_socket(container: &Container) -> Option<Chain> {
    container.mounts.iter().find_map(|mount| {
        let path = mount.host_path()?;
        let summary = match host_paths::socket(path) {
            _ if host_paths::is_engine_socket(path) || mount.target.ends_with("docker.sock") => {
                "it can use the host's container engine".to_owned()
            }
            Some((Severity::Critical | Severity::High, what)) => format!("it has {what}"),
            _ => return None,
        };
        Some(Chain::new(summary).link(mount.span, "mounted here"))
    })
}

/// How the container gets the host's own rights at once.
pub fn control(container: &Container, root: &Answer) -> Option<Chain> {
    let as_root = || {
        root_is_hosts(container)
            .filter(|_| root.is_yes())
            .map(|grant| Chain::new(&grant.summary).then(&root.chain).then(&grant))
    };
    by_socket(container).or_else(as_root)
}

/// What may give the same, depending on things that the files do not show.
fn possible_control(container: &Container, root: &Answer) -> Option<Answer> {
    let risky = container.capabilities.iter().find(|grant| {
        matches!(
            grant.value.as_str(),
            "SYS_ADMIN" | "DAC_READ_SEARCH" | "BPF"
        )
    });
    let by_capability = risky.map(|grant| {
        Chain::new(format!(
            "`{}` may let root out, depending on the host's kernel and profiles",
            grant.value
        ))
        .link(grant.span, "granted here")
    });
    let as_root = root_is_hosts(container)
        .or(by_capability)
        .filter(|_| !root.is_no());
    let shared = container
        .host_namespaces
        .iter()
        .find(|namespace| namespace.value == "pid")
        .map(|namespace| namespace.span)
        .or(container.network_mode_is("host"));

    let device = container.devices.iter().find(|device| {
        !host_paths::is_routine_device(&device.value) && !device.value.starts_with("/dev/kvm")
    });
    let socket = host_mounts(container).find(|(mount, path)| {
        // Removable disks are mounted there.
        let is_disk = paths::below(path, "/run/media").is_some();
        mount.target.ends_with(".sock") && path.starts_with("${")
            || !is_disk
                && path.split('/').any(|part| part == "run")
                && host_paths::socket(path).is_none()
    });
    let chain = as_root
        .or_else(|| doubt::engine(container))
        .or(socket.map(|(mount, _)| {
            Chain::new("which of the host's sockets it has is not known")
                .link(mount.span, "mounted here")
        }))
        .or(device.map(|device| {
            Chain::new(match host_paths::is_disk(&device.value) {
                true => "it has a disk of the host",
                false => "what it can do with a device of the host is not known",
            })
            .link(device.span, "granted here")
        }))
        .or(shared.map(|span| {
            Chain::new("it shares a namespace with the host, so that depends on what runs there")
                .link(span, "shared here")
        }));
    chain.map(Answer::unknown)
}

pub fn may_hold_project(container: &Container, mount: &Mount) -> bool {
    let is_wide = match &mount.source {
        MountSource::Host(path) => {
            let is_for_documents =
                paths::below(path, "~").is_some_and(|inside| !inside.starts_with('.'));
            is_for_documents
                || host_paths::broad(path).is_some()
                || path.starts_with("${") && !path.contains('/')
        }
        // A reader may stay in the folder where the image was built.
        MountSource::Chosen
            if container.is_from_document() && container.built_in_place.is_some() =>
        {
            true
        }
        // The launcher reads settings from the folder that it mounts.
        MountSource::Chosen => container
            .launch
            .as_ref()
            .is_none_or(|launch| launch.reads_chosen),
        _ => false,
    };
    is_wide && !mount.read_only
}

fn host_mounts(container: &Container) -> impl Iterator<Item = (&Mount, &str)> {
    container
        .mounts
        .iter()
        .filter_map(|mount| match &mount.source {
            MountSource::Host(path) if !host_paths::is_impersonal(path) => {
                Some((mount, path.as_str()))
            }
            MountSource::Project(path) if paths::leaves_project(path) => {
                Some((mount, path.as_str()))
            }
            _ => None,
        })
}

fn none(container: &Container, steps: &[u8], summary: &str) -> Answer {
    doubt::about_settings(container, steps).unwrap_or_else(|| {
        let opt_in = container.opt_ins.first();
        Answer::no(
            Chain::new(summary)
                .link(container.span, "the container")
                .link(
                    opt_in.map(|opt_in| opt_in.span),
                    "unless the launcher is asked for this",
                ),
        )
    })
}

pub fn reads_credentials(container: &Container, root: &Answer) -> Answer {
    let mounted = |certainty| {
        container.mounts.iter().find_map(|mount| {
            let (what, _) =
                exposure::credentials(mount).filter(|(_, certain)| *certain == certainty)?;
            let holds = if certainty { "holds" } else { "may hold" };
            Some(
                Chain::new(format!("`{}` {holds} {what}", mount.host_path()?))
                    .link(mount.span, "mounted here"),
            )
        })
    };
    let wide = host_mounts(container).find_map(|(mount, path)| {
        let is_agent = host_paths::socket(path).filter(|(_, what)| what.contains("your keys"));
        let (_, what) = host_paths::broad(path)
            .filter(|(severity, _)| *severity == Severity::Critical)
            .or(is_agent)?;
        Some(Chain::new(format!("it has {what}")).link(mount.span, "mounted here"))
    });
    let forwarded = exposure::forwarded(container)
        .next()
        .map(|(variable, name)| {
            Chain::new(format!("the host's `{name}` is passed in"))
                .link(variable.name.span, "passed here")
        });
    let in_env_file = container.variables.iter().find(|variable| {
        // Compose takes a value that is written elsewhere from `.env`.
        (variable.scope == Scope::EnvFile
            || variable.scope == Scope::Service
                && variable.value.span.file != variable.name.span.file)
            && secrets::names_key(&variable.name.value)
    });
    let in_env_file = in_env_file.map(|variable| {
        Chain::new(format!("an env file passes `{}` in", variable.name.value))
            .link(variable.name.span, "set here")
    });
    let copied = container.copied_credentials.first().map(|read| {
        Chain::new(format!("its launcher copies {} for it", read.value))
            .link(read.span, "read here")
    });
    let is_built_in = |variable: &&Variable| {
        variable.scope == Scope::BuildArgument
            && variable
                .from_host
                .iter()
                .any(|name| secrets::names_secret(name))
    };
    let built_in = container
        .variables
        .iter()
        .find(is_built_in)
        .map(|variable| {
            Chain::new(format!(
                "its image is built with the host's `{}`, and may keep it",
                variable.name.value
            ))
            .link(variable.name.span, "passed here")
        });
    let in_image = container.copied_secrets.first().map(|file| {
        Chain::new(format!("`{}` is copied into its image", file.value))
            .link(file.span, "copied here")
    });
    let unnamed = container
        .variables
        .iter()
        .find(|variable| variable.name.value.contains("${"))
        .map(|variable| {
            Chain::new("which of the host's variables are passed in is only known at run time")
                .link(variable.name.span, "passed here")
        });
    if let Some(chain) = mounted(true)
        .or(wide)
        .or_else(|| control(container, root))
        .or(forwarded)
        .or(in_env_file)
        .or(copied)
    {
        return Answer::yes(chain);
    }
    let unread = || {
        let (mount, path) = host_mounts(container)
            .find(|(_, path)| !path.ends_with(".gitconfig") && !host_paths::is_cache(path))?;
        Some(
            Chain::new(format!("what `{path}` holds is not known"))
                .link(mount.span, "mounted here"),
        )
    };
    let supplied = || {
        let is_telling = |path: &str| {
            path.split(['/', '.', '-', '_']).any(|word| {
                [
                    "secret",
                    "secrets",
                    "credentials",
                    "creds",
                    "keys",
                    "ssh",
                    "pem",
                    "token",
                ]
                .contains(&word)
            })
        };
        let (mount, path) = container
            .mounts
            .iter()
            .find_map(|mount| Some((mount, mount.host_path().filter(|path| is_telling(path))?)))?;
        Some(
            Chain::new(format!("the user may put secrets in `{path}`"))
                .link(mount.span, "mounted here"),
        )
    };
    let on_host = || {
        let run =
            container.machine.trace.invocations().find(|run| {
                run.phase == Phase::HOST && host_paths::credentials_read(run).is_some()
            })?;
        Some(
            Chain::new("`initializeCommand` reads credentials, and may hand them over")
                .link(run.span, "read here"),
        )
    };
    let in_address = || {
        let variable = container.variables.iter().find(|variable| {
            let is_open = variable.value.value.contains("${");
            let is_unknown = |name: &str| {
                secrets::may_hold_secret(name)
                    || !secrets::is_plain_setting(name)
                        && !secrets::is_plain_setting(&variable.name.value)
            };
            variable.scope != Scope::BuildArgument
                && variable
                    .from_host
                    .iter()
                    .any(|name| secrets::names_key(name) || is_open && is_unknown(name))
        })?;
        let summary = format!(
            "the host's `{}` is passed in, and may hold a secret",
            variable.name.value
        );
        Some(Chain::new(summary).link(variable.name.span, "passed here"))
    };
    let env_file = || {
        container.env_files.first().map(|file| {
            Chain::new(format!("the user may put secrets in `{}`", file.value))
                .link(file.span, "passed in here")
        })
    };
    let summary = match container.is_dev() {
        true => {
            "its files mount and pass in none, though an editor may forward its git login and SSH agent"
        }
        false => "none is mounted or passed in",
    };
    let doubt = mounted(false)
        .or_else(unread)
        .or_else(supplied)
        .or_else(on_host)
        .or_else(env_file)
        .or(built_in)
        .or(in_image)
        .or(unnamed)
        .or_else(in_address)
        .or_else(|| container.credentials_nearby.clone())
        .map(Answer::unknown);
    doubt
        .or_else(|| possible_control(container, root))
        .unwrap_or_else(|| none(container, &[3, 5, 6, 10], summary))
}

pub fn runs_code(container: &Container, root: &Answer) -> Answer {
    let writable = || host_mounts(container).filter(|(mount, _)| !mount.read_only);
    let planted = || {
        writable().find_map(|(mount, path)| {
            let what = match host_paths::settings_that_run(path) {
                Some(what) => what,
                None if host_paths::is_run_by_host(path) || host_paths::broad(path).is_some() => {
                    "start-up files, programs or other projects' hooks"
                }
                None if host_paths::is_cache(path) => "packages in a cache",
                None => return None,
            };
            Some(
                Chain::new(format!("later: it can plant {what} in `{path}`"))
                    .link(mount.span, "mounted writable"),
            )
        })
    };
    let hook = || {
        container
            .machine
            .trace
            .opened()
            .filter(|opened| opened.phase == Phase::HOST && opened.executed)
            .find_map(|script| {
                let mount = container.can_write(&script.file.as_ref()?.path)?;
                Some(
                    Chain::new(format!(
                        "at the next start: it can edit `{}`, which the host runs",
                        script.name()
                    ))
                    .link(script.span, "run here")
                    .link(mount, "mounted writable"),
                )
            })
    };
    let in_workspace = || {
        let (path, mount) = exposure::writable_git(container)
            .into_iter()
            .filter(|(_, mount)| !exposure::is_plain_subfolder(container, *mount))
            .chain(exposure::writable_configuration(container))
            .next()?;
        Some(
            Chain::new(format!(
                "later: it can edit `{path}` in the workspace, which the host acts on"
            ))
            .link(mount, "mounted writable"),
        )
    };
    if let Some(chain) = control(container, root)
        .or_else(|| exposure::launcher_hook(container))
        .or_else(hook)
        .or_else(planted)
        .or_else(|| exposure::on_hosts_path(container))
        .or_else(in_workspace)
    {
        return Answer::yes(chain);
    }
    let is_bound = |mount: &&Mount| {
        !mount.read_only
            && !matches!(mount.source, MountSource::Volume { .. })
            && !mount.host_path().is_some_and(host_paths::is_impersonal)
    };
    let other = container.mounts.iter().find(is_bound).map(|mount| {
        Answer::unknown(
            Chain::new("only if the host runs what it writes to a mounted folder")
                .link(mount.span, "mounted writable"),
        )
    });
    possible_control(container, root)
        .or(other)
        .unwrap_or_else(|| {
            none(
                container,
                &[5, 6, 10],
                "it can write nothing of the host's, and has no socket or privilege",
            )
        })
}
