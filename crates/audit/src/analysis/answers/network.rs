//! Whether a container can reach any host on the network.

use super::{doubt, host};
use crate::analysis::planted;

use crate::catalog::commands::{changes_firewall, is_among};
use crate::model::{
    Answer, Chain, Container, Destination, Invocation, Mode, Phase, Policy, Value, is_same_account,
};
use crate::paths;
use crate::source::UNKNOWN;

pub fn reaches_any_host(container: &Container, root: &Answer, lifted: Option<&Chain>) -> Answer {
    let firewall = &container.firewall;
    if let Some(chain) = direct_route(container) {
        return doubt::about_settings(container, &[])
            .filter(|_| !doubt::spares_network(container))
            .or_else(|| made_elsewhere(container).map(Answer::unknown))
            .unwrap_or_else(|| Answer::yes(chain));
    }
    let through = |summary: &str, chain: &Chain| {
        Chain::new(format!("{summary}: {}", chain.summary)).then(chain)
    };
    let lifted = || {
        lifted
            .filter(|_| !container.is_isolated() || !container.egress.proxies.is_empty())
            .map(|chain| through("after a change to its rules", chain))
    };
    let escaped =
        || host::control(container, root).map(|chain| through("by way of the host", &chain));
    let opening = |is_dns| open_rule(container, is_dns).filter(|_| !container.is_isolated());
    if let Some(chain) = opening(false)
        .or_else(|| open_proxy(container))
        .or_else(lifted)
        .or_else(escaped)
        .or_else(|| opening(true))
    {
        return Answer::yes(chain);
    }
    if let Some(span) = container.network_mode_is("none") {
        return doubt::about_settings(container, &[]).unwrap_or_else(|| {
            Answer::no(Chain::new("the container has no network").link(span, "set here"))
        });
    }
    if let Some(doubt) = doubt::about_settings(container, &[2]) {
        return doubt;
    }
    let network = container.networks.first().map(|network| network.name.span);
    let mut chain = match container.is_isolated() {
        true => {
            Chain::new("its networks have no route out").link(network, "this network is internal")
        }
        false => Chain::new("the firewall refuses what its allowlist does not name")
            .link(firewall.decided_at, "the rest is refused here"),
    };
    if !container.is_isolated()
        && let Some(doubt) = firewall_doubt(container, root)
    {
        return Answer::unknown(doubt);
    }
    for proxy in container
        .egress
        .proxies
        .iter()
        .filter(|proxy| !proxy.is_name_server())
    {
        let (&Policy::Allowlist(span), false) = (&proxy.rules.policy, proxy.rules.is_contested)
        else {
            return Answer::unknown(
                Chain::new(format!("what {} allows was not read", proxy.program))
                    .link(proxy.span, "started here"),
            );
        };
        chain.summary = format!(
            "the only way out is {}, which has an allowlist",
            proxy.program
        );
        chain = chain.link(span, "the proxy refuses other hosts");
    }
    Answer::no(chain)
}

/// A container that is given a proxy, on networks that its maker may have made internal.
fn made_elsewhere(container: &Container) -> Option<Chain> {
    let mut open = container.networks.iter().filter(|it| !it.internal);
    let first = open.clone().next()?.name.span;
    let summary = "its network is made elsewhere, and only an internal one would enforce the proxy";
    (container.egress.proxy_variable.is_some() && open.all(|it| it.external))
        .then(|| Chain::new(summary).link(first, "this network is external"))
}

fn direct_route(container: &Container) -> Option<Chain> {
    let firewall = &container.firewall;
    let because = |summary: &str, span, says: &str| Chain::new(summary).link(span, says);
    container.has_direct_route().then(|| match firewall.mode {
        _ if firewall.unrunnable.is_some() => because(
            "the firewall's script cannot run as it is saved",
            firewall.unrunnable,
            "this script",
        ),
        _ if firewall.barred.is_some() => because(
            "the firewall's script needs sudo, which cannot work",
            firewall.barred,
            "this forbids it",
        ),
        Mode::Strict => because(
            "the firewall cannot be set up without `NET_ADMIN`",
            firewall.decided_at,
            "this would fail",
        ),
        Mode::Permissive => because(
            "the firewall accepts what it does not name",
            firewall.decided_at,
            "traffic is left open here",
        ),
        _ if container.egress.proxy_variable.is_some() => because(
            "nothing forces traffic through the proxy",
            container.egress.proxy_variable,
            "a program can ignore this",
        ),
        _ if firewall.unused_script.is_some() => because(
            "nothing runs the firewall's script",
            firewall.unused_script,
            "this script",
        ),
        _ => because(
            "no firewall or internal network limits it",
            Some(
                container
                    .network_mode
                    .as_ref()
                    .map_or(container.span, |mode| mode.span),
            ),
            "the container",
        ),
    })
}

fn open_rule(container: &Container, is_dns: bool) -> Option<Chain> {
    let mut exempt = container.firewall.exempt_users.iter();
    let own = exempt.find(|account| is_same_account(container.user_name(), &account.value));
    let for_user = own.map(|account| {
        Chain::new("the firewall exempts the container's own user").link(account.span, "this rule")
    });
    let opening = container
        .firewall
        .openings
        .iter()
        .find(|opening| opening.is_tunnel() && opening.is_dns() == is_dns);
    for_user.or(opening.map(|opening| {
        let what = if opening.ports.is_empty() {
            "a whole protocol".to_owned()
        } else {
            format!("port {}", opening.ports.join(", ").replace(UNKNOWN, "..."))
        };
        Chain::new(format!("the firewall allows {what} to any address"))
            .link(opening.span, "this rule")
    }))
}

fn open_proxy(container: &Container) -> Option<Chain> {
    let mut proxies = container
        .egress
        .proxies
        .iter()
        .filter(|proxy| !proxy.is_name_server());
    proxies.find_map(|proxy| match &proxy.rules.policy {
        Policy::Open(rule) => Some(
            Chain::new(format!("{} passes on requests for any host", proxy.program))
                .link(proxy.span, "the proxy")
                .link(rule.span, &rule.value),
        ),
        _ => None,
    })
}

/// What could leave a container without the firewall that its files describe.
fn firewall_doubt(container: &Container, root: &Answer) -> Option<Chain> {
    let firewall = &container.firewall;
    let failure = firewall
        .shrugged
        .or(firewall.failures.first().map(|failure| failure.span));
    let mut openings = firewall.openings.iter();
    let ping = openings
        .find(|opening| matches!(opening.destination, Destination::Any))
        .map(|opening| opening.span);
    Some(match () {
        () if firewall.mode != Mode::Strict => {
            Chain::new("there may be a firewall, of a design that was not followed")
                .link(container.span, "the container")
        }
        () if !root.is_no() && container.net_admin().is_some() => Chain::new(format!(
            "root could remove the firewall, and {}",
            root.chain.summary
        ))
        .then(&root.chain),
        () if firewall.unprivileged.is_some() => {
            Chain::new("its firewall is set up without root, which is likely to fail")
                .link(firewall.unprivileged, "this rule")
        }
        () if root.is_no()
            && container.is_dev()
            && !sudo_admits_hook(container)
            && container.execs.is_empty()
            && firewall.kept_by.is_none()
            && !firewall.phases.contains(&Phase::Entrypoint) =>
        {
            Chain::new("a hook sets its firewall up with sudo, which the user may not use")
                .link(firewall.decided_at, "this rule")
        }
        () if failure.is_some() => Chain::new(
            "not while the firewall is up, but the container runs without it if its script fails",
        )
        .link(failure, "it can fail or be skipped here"),
        () if !firewall.recurs() => {
            Chain::new("not until the container is restarted, which removes the firewall")
                .link(firewall.decided_at, "only a create hook runs this")
        }
        () if !firewall.covers_ipv6 => Chain::new(
            "not over IPv4, but IPv6 is open if the engine gives the container an address",
        )
        .link(firewall.decided_at, "this closes IPv4 only"),
        () if ping.is_some() => {
            Chain::new("only by ICMP, which can carry data").link(ping, "this rule")
        }
        () => return planted::step_before_firewall(container).or_else(|| edited_script(container)),
    })
}

/// Whether a sudo rule names any program that root runs on the way to the firewall.
fn sudo_admits_hook(container: &Container) -> bool {
    let runs = container.machine.trace.invocations();
    let mut runs = runs.filter(|run| run.as_root && run.phase.is_live());
    !container.sudo.is_empty()
        && runs.any(|run| {
            let mut rules = container.sudo.iter();
            rules.any(|rule| paths::glob_matches(paths::name(rule.program()), &run.name))
        })
}

/// The firewall's files were read in one form. An edit in place, or a condition, may give another.
fn edited_script(container: &Container) -> Option<Chain> {
    let mut inputs = container.firewall.inputs.iter();
    let edit = inputs.find_map(|input| container.machine.contested.get(&input.path));
    let is_tool = |word: &Value| changes_firewall(paths::name(&word.text));
    let replaces_tool = |run: &&Invocation| {
        is_among(&run.name, "ln cp mv")
            && run
                .operands()
                .last()
                .is_some_and(|target| is_tool(target) && target.text.contains("bin/"))
            && run
                .operands()
                .next()
                .is_some_and(|source| !is_tool(source) && !source.text.contains("tables"))
    };
    let replaced = || {
        Some(
            container
                .machine
                .trace
                .invocations()
                .find(replaces_tool)?
                .span,
        )
    };
    let span = edit.copied().or_else(replaced)?;
    Some(Chain::new("an edit to the firewall's files was not followed").link(span, "this command"))
}
