//! One word and one sentence for a container's way out. "Strict" needs evidence.

use crate::model::{Container, Mode, Policy};
use crate::source::UNKNOWN;

pub fn describe(container: &Container) -> (Mode, String) {
    let (firewall, network) = (&container.firewall, &container.answers.network);
    let open = if firewall.mode == Mode::Permissive {
        Mode::Permissive
    } else {
        Mode::None
    };
    let proxies = || {
        container
            .egress
            .proxies
            .iter()
            .filter(|proxy| !proxy.is_name_server())
    };
    let tunnels = || {
        firewall
            .openings
            .iter()
            .filter(|opening| opening.is_tunnel() && !container.is_isolated())
    };
    let unread = container.gaps.iter().find(|gap| gap.step == 2);
    let (mode, note) = match () {
        () if container.has_direct_route() => (open, why_open(container).to_owned()),
        () if proxies().any(|proxy| matches!(proxy.rules.policy, Policy::Open(_))) => (
            Mode::Permissive,
            "Its proxy passes on requests for any host.".to_owned(),
        ),
        () if tunnels().next().is_some() => {
            let mut ports: Vec<_> = tunnels()
                .map(|opening| match opening.ports.as_slice() {
                    [] => "a whole protocol".to_owned(),
                    ports => format!("port {}", ports.join(", ").replace(UNKNOWN, "...")),
                })
                .take(8)
                .collect();
            ports.dedup();
            (
                Mode::Permissive,
                format!(
                    "Outbound traffic is refused by default, but any address is allowed on {}.",
                    ports.join(" and ")
                ),
            )
        }

        () if firewall.mode == Mode::NotAnalysed && !container.is_isolated() => (
            Mode::NotAnalysed,
            "There may be a firewall, of a design that was not followed.".to_owned(),
        ),
        () => match (unread, proxies().next()) {
            (Some(gap), _) => (
                Mode::NotAnalysed,
                format!(
                    "Outbound traffic is refused by default, but {}.",
                    gap.reason
                ),
            ),
            (None, Some(proxy)) => (
                Mode::Strict,
                format!(
                    "The only way out is {}, which has an allowlist.",
                    proxy.program
                ),
            ),
            _ if container.is_isolated() => (
                Mode::Strict,
                "Docker gives this container no route out.".to_owned(),
            ),
            _ => (
                Mode::Strict,
                "Outbound traffic is refused unless a rule allows it.".to_owned(),
            ),
        },
    };
    let is_lifted = mode == Mode::Strict && network.is_yes();
    let note = if is_lifted {
        format!(
            "{note} But it can reach any host {}.",
            network.chain.summary
        )
    } else {
        note
    };
    match &firewall.kept_by {
        Some(keeper) => (
            mode,
            format!("{note} It shares the network stack of `{keeper}`, which sets the rules."),
        ),
        None => (mode, note),
    }
}

fn why_open(container: &Container) -> &'static str {
    match container.firewall.mode {
        _ if container.firewall.barred.is_some() => "The script cannot get root.",
        _ if container.firewall.unrunnable.is_some() => "The script cannot run as it is saved.",
        Mode::Strict => "The script cannot work without `NET_ADMIN`.",
        Mode::None if container.firewall.unused_script.is_some() => {
            "A script exists, but nothing runs it."
        }
        _ if container.egress.proxy_variable.is_some() => {
            "There is a proxy, but nothing forces traffic through it."
        }
        _ => "Outbound traffic is allowed to any address.",
    }
}
