//! Turns a Compose service's merged settings into a container.

use std::collections::{BTreeMap, BTreeSet};

use super::build::{self, Build};
use super::compose_model::{Model, Service, Setting};
use super::{env_file, mount, own_image, port, run_args};
use crate::loader::Loader;
use crate::model::{
    Container, Content, Doubt, EVERY_STEP, Grant, Hook, Mount, MountSource, Network, Port, Program,
    Recipe, Scope, Value, Variable, Via, is_root,
};
use crate::paths;
use crate::source::{Span, Text};
use crate::syntax::dockerfile::{unquote, words};
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::tree::{Node, is_true};

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    let last = |key| {
        service
            .last(key)
            .and_then(|setting| model.text(&setting.node))
    };
    image(loader, container, service, model);
    container.container_user = last("user").or(container.container_user.take());
    container.engine_name = last("container_name").map(|name| name.value);
    container.has_read_only_root = last("read_only").is_some_and(|flag| is_true(&flag.value));
    let files = service
        .settings
        .iter()
        .map(|setting| loader.sources.path(setting.key.span).to_owned());
    container
        .configuration
        .extend(files.collect::<BTreeSet<_>>());
    container.working_folder = last("working_dir")
        .map_or(std::mem::take(&mut container.working_folder), |folder| {
            folder.value
        });
    if let Some(entrypoint) = service.last("entrypoint") {
        (container.entrypoint, container.command) = (Some(program(&entrypoint.node, model)), None);
    }
    container.command = service
        .last("command")
        .map(|command| program(&command.node, model))
        .or(container.command.take());
    for hook in service.items("post_start") {
        match hook.get("command") {
            Some(command) if !hook.get("privileged").is_some_and(Node::is_true) => container
                .hooks
                .push((Hook::PostStart, program(command, model))),
            _ => loader.gap(
                EVERY_STEP,
                hook.span,
                "a privileged `post_start` command is not followed",
            ),
        }
    }
    // A context or a synced path may be any folder, and a shared process shows its variables.
    let contexts = service
        .items("build")
        .filter_map(|build| build.get("additional_contexts"));
    let watched = service
        .items("develop")
        .filter_map(|develop| develop.get("watch"))
        .flat_map(Node::items);
    let synced = watched.filter_map(|rule| rule.get("path")).filter(|path| {
        path.as_str()
            .is_some_and(|path| path.starts_with(['~', '/', '$']))
    });
    for node in contexts.chain(synced).chain(service.items("pid")) {
        container.doubt(
            Doubt::Credentials,
            node.span,
            "what this gives the container was not read",
        );
    }
    privileges(loader, container, service, model);
    environment(loader, container, service, model);
    for setting in service.all("volumes") {
        container.mounts.extend(
            setting
                .node
                .items()
                .iter()
                .map(|item| volume(item, &setting.folder, model)),
        );
    }
    if let Some(setting) = service
        .last("use_api_socket")
        .filter(|setting| setting.node.is_true())
    {
        container
            .mounts
            .push(mount::docker_socket(setting.key.span, &Via::Project));
    }
    for setting in service.all("secrets") {
        container.mounts.extend(
            setting
                .node
                .items()
                .iter()
                .filter_map(|item| secret(item, &setting.folder, model)),
        );
    }
    let secrets_in = |node: &Node| env_file::secrets_among(node, model.interpolate(node));
    for (key, declarations) in [("secrets", &model.secrets), ("configs", &model.configs)] {
        let names: BTreeSet<_> = service.items(key).filter_map(source_name).collect();
        for node in names
            .iter()
            .filter_map(|name| model.declared(declarations, name))
        {
            let variable = node.get("environment").and_then(|name| model.text(name));
            container.variables.extend(variable.map(env_file::secret));
            container
                .variables
                .extend(node.get("content").into_iter().flat_map(secrets_in));
        }
    }
    let line = |node: &Node| {
        let words = node.items().iter().filter_map(|word| model.text(word));
        Text::new(
            words.map(|word| word.value + " ").collect::<String>(),
            node.span,
        )
    };
    let check = service
        .items("healthcheck")
        .filter_map(|check| check.get("test"))
        .last();
    container.health_check = check.map(line).or(container.health_check.take());
    let hooks = || service.items("post_start").chain(service.items("pre_stop"));
    let as_root =
        hooks().filter(|hook| hook.get("user").and_then(Node::as_str).is_some_and(is_root));
    container.root_hooks = as_root
        .filter_map(|hook| hook.get("command"))
        .map(line)
        .collect();
    let hooks = hooks()
        .filter_map(|hook| hook.get("command"))
        .chain(check)
        .flat_map(Node::items);
    let words = service
        .items("command")
        .chain(service.items("entrypoint"))
        .chain(hooks);
    container.variables.extend(words.flat_map(secrets_in));
    // The last config for a place is the one that counts.
    let mut configs = BTreeMap::new();
    for setting in service.all("configs") {
        for item in setting.node.items() {
            if let Some(name) = source_name(item) {
                let target = item.get("target").and_then(Node::as_str).unwrap_or(name);
                configs.insert(target, (name, &setting.folder));
            }
        }
    }
    for (target, (name, folder)) in configs {
        config(container, name, target, folder, model);
    }
    container.host_aliases = service
        .all("extra_hosts")
        .flat_map(|setting| {
            setting
                .node
                .items()
                .iter()
                .chain(setting.node.entries().iter().map(|(_, address)| address))
        })
        .filter_map(|item| model.text(item))
        .collect();
    if let Some(setting) = service.last("volumes_from") {
        loader.gap(
            6,
            setting.key.span,
            "the mounts of another container are not followed",
        );
    }
    container.ports = service
        .items("ports")
        .map(|item| published(loader, item, model))
        .collect();
    container.network_mode =
        last("network_mode").filter(|mode| !run_args::is_own_network(&mode.value));
    if let Some(mode) =
        last("network_mode").filter(|mode| mode.value.contains("allow_host_loopback=true"))
    {
        container
            .host_aliases
            .push(Text::new("host-gateway", mode.span));
    }
    container.networks = match last("network_mode") {
        None => networks(service, model),
        Some(mode) => {
            Vec::from_iter(run_args::is_own_network(&mode.value).then(|| run_args::network(mode)))
        }
    };
    for (name, value) in service
        .all("sysctls")
        .flat_map(|setting| pairs(&setting.node, model))
    {
        container.set_sysctl(
            &name.value,
            &value.map(|(value, _)| value.value).unwrap_or_default(),
        );
    }
}

fn image(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    let builds = || {
        service
            .all("build")
            .filter(|setting| !setting.node.items().is_empty())
    };
    let Some(first) = builds().next() else {
        match service
            .last("image")
            .and_then(|setting| model.text(&setting.node))
        {
            Some(image) => {
                let file = loader.sources.path(image.span).to_owned();
                own_image::apply(loader, container, image, &file);
            }
            None => loader.gap(
                EVERY_STEP,
                service.name.span,
                "this service has no image and no build",
            ),
        }
        return;
    };
    let option = |key: &str| {
        builds().rev().find_map(|setting| {
            let short_form = (key == "context" && !setting.node.is_map()).then_some(&*setting.node);
            Some((
                model.text(setting.node.get(key).or(short_form)?)?,
                &setting.folder,
            ))
        })
    };
    let context = option("context").map_or(first.folder.clone(), |(context, folder)| {
        paths::join(folder, &context.value)
    });
    let arguments: Vec<_> = builds()
        .filter_map(|setting| setting.node.get("args"))
        .flat_map(|node| variables(node, Scope::BuildArgument, model))
        .collect();
    let dockerfile =
        option("dockerfile").map_or(Text::new("Dockerfile", first.key.span), |(name, _)| name);
    let file = match option("dockerfile_inline") {
        Some((inline, _)) => {
            loader.gap(
                EVERY_STEP,
                inline.span,
                "a Dockerfile written inside a Compose file is not followed",
            );
            None
        }
        None => {
            let (named, podmans) = (
                paths::join(&context, &dockerfile.value),
                paths::join(&context, "Containerfile"),
            );
            let is_podmans = !loader.sources.exists(&named) && loader.sources.exists(&podmans);
            // A launcher may set the path to where it is installed, which leaves the file's name to go by.
            let by_name = loader
                .dockerfiles
                .iter()
                .filter(|path| {
                    (is_symbolic(&named) || named.starts_with('/'))
                        && paths::name(path) == paths::name(&named)
                })
                .min_by_key(|path| paths::parent(path) != first.folder)
                .cloned();
            loader.read(
                &by_name.unwrap_or(if is_podmans { podmans } else { named }),
                Some(dockerfile.span),
            )
        }
    };
    let target = option("target").map(|(target, _)| target);
    if let (Some(file), Some(image)) = (
        &file,
        service
            .last("image")
            .and_then(|setting| model.text(&setting.node)),
    ) {
        let recipe = Recipe {
            dockerfile: Text::new(&file.path, dockerfile.span),
            context: context.clone(),
            target: target.clone(),
            arguments: arguments.clone(),
            ..Recipe::default()
        };
        loader
            .recipes
            .insert(build::image_key(&image.value).to_owned(), recipe);
    }
    build::apply(
        loader,
        container,
        Build {
            file,
            context,
            target,
            arguments,
        },
    );
}

/// Compose splits a string into words itself; no shell is involved.
fn program(node: &Node, model: &Model) -> Program {
    let items = node.items().iter().filter_map(|item| model.text(item));
    if node.is_list() {
        return Program::Exec(items.collect());
    }
    let split = |line: Text| {
        words(&line.value)
            .into_iter()
            .map(|word| Text::new(unquote(word), line.span))
            .collect::<Vec<_>>()
    };
    Program::Exec(items.flat_map(split).collect())
}

fn privileges(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    let texts = |key| {
        service
            .items(key)
            .filter_map(|item| model.text(item.get("source").unwrap_or(item)))
    };
    if let Some(setting) = service.last("privileged")
        && let Some(value) = model.text(&setting.node)
    {
        container.privileged = is_true(&value.value)
            .then(|| Grant::new("", setting.key.span.to(value.span), &Via::Project));
        if is_symbolic(&value.value) {
            loader.gap(
                5,
                value.span,
                "whether this service is privileged depends on the host's environment",
            );
        }
    }
    texts("cap_add")
        .for_each(|name| container.add_capability(&name.value, name.span, &Via::Project));
    texts("security_opt").for_each(|option| {
        container.add_security_option(&option.value, option.span, &Via::Project)
    });
    container.drops_all_capabilities =
        texts("cap_drop").any(|name| name.value.eq_ignore_ascii_case("all"));
    container.devices = texts("devices")
        .chain(texts("device_cgroup_rules"))
        .collect();
    let reserved = service
        .items("deploy")
        .filter_map(|deploy| deploy.at(&["resources", "reservations", "devices"]));
    let gpus = reserved.flat_map(Node::items).chain(service.items("gpus"));
    container
        .devices
        .extend(gpus.map(|node| Text::new(run_args::GPUS, node.span)));
    for (key, namespace) in [
        ("pid", "pid"),
        ("ipc", "ipc"),
        ("uts", "uts"),
        ("userns_mode", "userns"),
        ("cgroup", "cgroupns"),
    ] {
        let on_host = texts(key).last().filter(|mode| mode.value == "host");
        container
            .host_namespaces
            .extend(on_host.map(|mode| Text::new(namespace, mode.span)));
    }
    let limit = |key, nested| {
        let deployed = service
            .items("deploy")
            .filter_map(|deploy| model.text(deploy.at(&["resources", "limits", nested])?));
        deployed
            .last()
            .or(texts(key).last())
            .map(|limit| limit.value)
            .filter(|limit| limit != "-1")
    };
    container.memory_limit = limit("mem_limit", "memory");
    container.task_limit = limit("pids_limit", "pids");
}

type Interpolated = (Text, Vec<String>);

/// A mapping, or a list of `name=value`.
fn pairs(node: &Node, model: &Model) -> Vec<(Text, Option<Interpolated>)> {
    let located = |node: &Node, (mut value, from_host): Interpolated| {
        value.span = model
            .definition(node.as_str().unwrap_or(""), &value.value)
            .unwrap_or(value.span);
        (value, from_host)
    };
    if node.is_map() {
        let kept = node
            .entries()
            .iter()
            .filter(|(_, value)| !value.replaces || value.as_str().is_some());
        return kept
            .map(|(name, value)| {
                (
                    name.clone(),
                    model.interpolate(value).map(|text| located(value, text)),
                )
            })
            .collect();
    }
    let split = |item: &Node| {
        let (whole, from_host) = model.interpolate(item)?;
        Some(match whole.value.split_once('=') {
            Some((name, value)) => (
                Text::new(name, whole.span),
                Some(located(item, (Text::new(value, whole.span), from_host))),
            ),
            None => (whole, None),
        })
    };
    node.items().iter().filter_map(split).collect()
}

fn variables(node: &Node, scope: Scope, model: &Model) -> Vec<Variable> {
    let variable = |(name, value)| match value {
        Some((value, from_host)) => Variable {
            name,
            value,
            from_host,
            scope,
        },
        None => env_file::passed_through(name, scope),
    };
    pairs(node, model).into_iter().map(variable).collect()
}

fn environment(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    for setting in service.all("env_file") {
        for item in setting.node.items() {
            let Some(name) = model.text(item.get("path").unwrap_or(item)) else {
                continue;
            };
            let path = paths::join(&setting.folder, &name.value);
            container.env_files.push(Text::new(&path, name.span));
            if item.get("required").is_none_or(Node::is_true) || loader.sources.exists(&path) {
                container
                    .variables
                    .extend(env_file::variables(loader, &path, Some(name.span)));
            }
        }
    }
    let mut merged = BTreeMap::new();
    for setting in service.all("environment") {
        for (name, _) in setting
            .node
            .entries()
            .iter()
            .filter(|(_, value)| value.replaces)
        {
            merged.remove(&name.value);
        }
        merged.extend(
            variables(&setting.node, Scope::Service, model)
                .into_iter()
                .map(|variable| (variable.name.value.clone(), variable)),
        );
    }
    container.variables.extend(merged.into_values());
}

/// Where a declared network or volume gets a name that is not prefixed with the project's.
fn shared(declaration: Option<&Node>) -> Option<Span> {
    let named = declaration?
        .get("name")
        .filter(|name| name.as_str().is_some_and(|name| !name.contains('$')));
    external(declaration).or(named).map(|node| node.span)
}

fn external(declaration: Option<&Node>) -> Option<&Node> {
    let node = declaration?.get("external")?;
    (node.is_true() || node.is_map()).then_some(node)
}

fn volume(item: &Node, folder: &str, model: &Model) -> Mount {
    let field = |key| item.get(key).and_then(|node| model.text(node));
    let (source, target, read_only) = match model.text(item) {
        Some(short) => {
            let (source, target, read_only) = mount::split_short(&short.value);
            (Text::new(source, short.span), target.to_owned(), read_only)
        }
        None => (
            field("source").unwrap_or(Text::new("", item.span)),
            field("target").unwrap_or_default().value,
            item.get("read_only").is_some_and(Node::is_true),
        ),
    };
    let declared = model.declared(&model.volumes, &source.value);
    // The local driver turns a named volume into a bind mount.
    let device = declared
        .and_then(|volume| model.text(volume.at(&["driver_opts", "device"])?))
        .filter(|device| !device.value.starts_with(':') && device.value != "tmpfs");
    let source = device.unwrap_or(source);
    let kind = match mount::source(&source.value, folder, source.span) {
        MountSource::Volume { .. } if field("type").is_some_and(|kind| kind.value == "bind") => {
            MountSource::Project(paths::join(folder, &source.value))
        }
        MountSource::Volume { name, .. } => MountSource::Volume {
            name: declared
                .and_then(|volume| model.text(volume.get("name")?))
                .map_or(name, |name| name.value),
            shared: shared(declared),
        },
        path => path,
    };
    mount::new(kind, &target, read_only, source.span)
}

/// The secret or config that a service's item names, in the short or the long form.
fn source_name(item: &Node) -> Option<&str> {
    item.get("source").unwrap_or(item).as_str()
}

/// A secret from a file is a read-only bind mount of it.
fn secret(item: &Node, folder: &str, model: &Model) -> Option<Mount> {
    let name = source_name(item)?;
    let file = model.text(model.declared(&model.secrets, name)?.get("file")?)?;
    Some(mount::new(
        mount::source(&file.value, folder, file.span),
        &format!("/run/secrets/{name}"),
        true,
        file.span,
    ))
}

/// A config is a file of the project, or text in the Compose file itself.
fn config(
    container: &mut Container,
    name: &str,
    target: &str,
    folder: &str,
    model: &Model,
) -> Option<()> {
    let declared = model.declared(&model.configs, name)?;
    match declared
        .get("content")
        .and_then(|content| model.text(content))
    {
        Some(text) => container.machine.files.put(
            &paths::join("/", target),
            Content::Written(vec![Value::known(text.value, text.span)]),
        ),
        None => {
            let file = model.text(declared.get("file")?)?;
            container.mounts.push(mount::new(
                mount::source(&file.value, folder, file.span),
                target,
                true,
                file.span,
            ));
        }
    }
    Some(())
}

fn published(loader: &mut Loader, item: &Node, model: &Model) -> Port {
    if let Some(short) = model.text(item) {
        return port::parse(loader, &short);
    }
    let field = |key| item.get(key).and_then(|node| model.text(node));
    let target = field("target").unwrap_or(Text::new("", item.span));
    let address = field("host_ip").map_or("0.0.0.0".to_owned(), |address| address.value);
    let span = field("published").map_or(target.span, |published| published.span);
    Port {
        to_loopback: None,
        ..port::parse(
            loader,
            &Text::new(format!("{address}::{}", target.value), span),
        )
    }
}

fn networks(service: &Service, model: &Model) -> Vec<Network> {
    let listed = |setting: &Setting| match setting.node.is_map() {
        true => setting
            .node
            .entries()
            .iter()
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>(),
        false => setting
            .node
            .items()
            .iter()
            .filter_map(|item| model.text(item))
            .collect(),
    };
    let mut names: Vec<_> = service.all("networks").flat_map(listed).collect();
    if names.is_empty() {
        names.push(Text::new("default", service.name.span));
    }
    let network = |name: Text| {
        let declared = model.declared(&model.networks, &name.value);
        // An external network is as its maker set it up.
        let internal = declared
            .filter(|_| external(declared).is_none())
            .and_then(|network| model.text(network.get("internal")?))
            .is_some_and(|flag| is_true(&flag.value));
        Network {
            name,
            internal,
            shared: shared(declared),
            external: external(declared).is_some(),
        }
    };
    names.into_iter().map(network).collect()
}
