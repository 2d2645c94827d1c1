//! The rights that a service lends to a workplace, by running what it writes or asks for.

use std::collections::HashSet;

use super::{exposure, steering};
use crate::catalog::commands::{changes_firewall, is_among};
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Container, Doubt, Invocation, Mount, MountSource, Phase, is_root};
use crate::paths;
use crate::source::Span;

/// A mount that a service takes code from, and what that code then has.
struct Lender {
    index: usize,
    /// The Compose project that names its volumes, if one does.
    project: Option<usize>,
    source: MountSource,
    span: Span,
    lends: Vec<(Doubt, &'static str)>,
}

pub fn apply(loader: &mut Loader, containers: &mut [Container]) {
    if containers.len() < 2 || !containers.iter().any(Container::is_workplace) {
        return;
    }
    let each = containers.iter().enumerate();
    let lenders: Vec<_> = each
        .flat_map(|(index, other)| lenders(index, other))
        .collect();
    for (index, container) in containers.iter_mut().enumerate() {
        let others = lenders.iter().filter(|lender| lender.index != index);
        for lender in others {
            if !container.is_workplace() || loader.exhausted() {
                break;
            }
            loader.spend(1 + container.mounts.len() / 16);
            let writes = |mount: &Mount| !mount.read_only && overlap(&mount.source, &lender.source);
            // Each Compose project is one way to start, and has volumes of its own.
            let is_apart = project(container)
                .zip(lender.project)
                .is_some_and(|(own, its)| own != its);
            if !is_apart && container.mounts.iter().any(writes) {
                for (about, what) in &lender.lends {
                    let reason = format!("a service that {what} may run what the user writes");
                    container.doubt(*about, lender.span, &reason);
                }
            }
        }
    }
}

/// What may carry a client's traffic out, apart from a known proxy: a database, which can run
/// programs or replicate from any host, or a further program in the background.
pub fn passage(service: &Container) -> Option<Span> {
    const EXPECTED: &str = "squid tinyproxy dnsmasq security_file_certgen update-ca-certificates \
        cron crond logrotate syslogd rsyslogd inotifywait wait unset ulimit sysctl ip";
    let base = service
        .base
        .as_ref()
        .filter(|_| service.has_direct_route())?;
    let is_further = |run: &&Invocation| {
        run.phase.is_live()
            && run.shrugged.is_some()
            && !(steering::is_plain(&run.name)
                || is_among(&run.name, EXPECTED)
                || run.uses_network()
                || changes_firewall(&run.name))
    };
    let database = Reference::parse(&base.value).database().map(|_| base.span);
    database.or_else(|| Some(service.machine.trace.invocations().find(is_further)?.span))
}

fn project(container: &Container) -> Option<usize> {
    container.launch.is_none().then_some(container.group)
}

fn overlap(one: &MountSource, other: &MountSource) -> bool {
    use MountSource::{Host, Project, Volume};
    match (one, other) {
        (Volume { name: one, .. }, Volume { name: other, .. }) => one == other && !one.is_empty(),
        (Project(one), Project(other)) | (Host(one), Host(other)) => paths::overlap(one, other),
        _ => false,
    }
}

fn lenders(index: usize, service: &Container) -> Vec<Lender> {
    let has_credentials = exposure::forwarded(service).next().is_some()
        || service
            .mounts
            .iter()
            .any(|mount| exposure::credentials(mount).is_some());
    let has_route = service.has_direct_route();
    let lender = |mount: &Mount, span, as_root: bool| {
        // Root can leave a set-user-ID program in the mount.
        let all = [
            (as_root && !mount.read_only, Doubt::SetUserId, "is root"),
            (has_route, Doubt::Network, "has a route out"),
            (has_credentials, Doubt::Credentials, "has credentials"),
            (service.privileged.is_some(), Doubt::Start, "is privileged"),
        ];
        let lends = all.into_iter().filter(|(has, ..)| *has);
        Lender {
            index,
            project: project(service),
            source: mount.source.clone(),
            span,
            lends: lends.map(|(_, about, what)| (about, what)).collect(),
        }
    };
    if is_opaque(service) {
        let as_root = service.user().is_none_or(|user| is_root(&user.value));
        let mounts = service.mounts.iter();
        return mounts
            .map(|mount| lender(mount, mount.span, as_root))
            .collect();
    }
    let mut seen = HashSet::new();
    let steers = service.steering.iter();
    steers
        .filter_map(|steer| Some((steer, service.mount_at(&steer.path)?)))
        .filter(|(steer, mount)| seen.insert((&mount.target, steer.as_root)))
        .map(|(steer, mount)| lender(mount, steer.span, steer.as_root))
        .collect()
}

/// Its program comes from an image that was not read, so it may do anything with its mounts.
pub fn is_opaque(service: &Container) -> bool {
    let mut runs = service.machine.trace.invocations();
    let is_foreign = service.base.as_ref().is_none_or(|base| {
        let image = Reference::parse(&base.value);
        !image.is_well_known() && image.database().is_none()
    });
    is_foreign
        && service
            .egress
            .proxies
            .iter()
            .all(|proxy| proxy.service != service.name)
        && !runs.any(|run| run.phase == Phase::Entrypoint)
}
