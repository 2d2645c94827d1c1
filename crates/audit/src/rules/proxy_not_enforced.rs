use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Network, Project, Proxy, Severity};

pub const RULE: Rule = Rule {
    id: "proxy-not-enforced",
    step: 2,
    title: "Nothing forces traffic through the proxy",
    why: "`HTTPS_PROXY` is a request, and a name server only answers those who ask. A program \
        that ignores them connects directly.",
    when: "",
    fix: "Put the container on `internal: true` networks only, or drop all outbound traffic \
        but the proxy's.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let (egress, is_open) = (
        &container.egress,
        container.has_direct_route() && container.is_workplace(),
    );
    let filter = egress
        .proxies
        .iter()
        .filter(|proxy| {
            egress.proxy_variable.is_some() || !serves_others(findings.project, container, proxy)
        })
        .find(|proxy| !proxy.is_name_server() || !proxy.rules.allowed.is_empty());
    let Some(span) = egress
        .proxy_variable
        .or(filter.map(|proxy| proxy.span))
        .filter(|_| is_open)
    else {
        return;
    };
    let route = container.networks.iter().find(|network| !network.internal);
    findings
        .add(
            Severity::Medium.raised_if(container.agent.is_some()),
            span,
            "a program can bypass the proxy by connecting directly",
        )
        .also(filter.map(|proxy| proxy.span), "the proxy")
        .also(
            route.map_or(container.span, |network| network.name.span),
            "this has a route out",
        );
}

/// Whether the proxy is another container's way out of internal networks that this one is not on.
fn serves_others(project: &Project, container: &Container, proxy: &Proxy) -> bool {
    let is_apart = |network: &Network| {
        let mut own = container.networks.iter();
        own.all(|own| own.name.value != network.name.value)
    };
    project.containers.iter().any(|other| {
        other.group == container.group
            && other.is_isolated()
            && other.networks.iter().all(is_apart)
            && other
                .egress
                .proxies
                .iter()
                .any(|its| its.service == proxy.service)
    })
}
