//! A Compose service's capabilities, devices, namespaces and limits.

use crate::load::compose_model::{Model, Service};
use crate::load::run_args;
use crate::loader::Loader;
use crate::model::{Container, Grant, Via};
use crate::source::Text;
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::tree::{Node, is_true};

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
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
