//! The proxies and name servers that a container runs, and what their configuration allows.

mod config;
mod custom;
mod dnsmasq;
mod mitmproxy;
mod pattern;
mod squid;
mod tinyproxy;

use config::Config;

use crate::catalog::images::Reference;
use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{Container, Invocation, Policy, Program, Proxy, ProxyRules, Value};
use crate::source::{Span, Text};

type Read = fn(&mut Config<'_>, &[Value]) -> Policy;

/// Each with its options that name a configuration file, and the usual places of that.
const READ: &[(&str, &[&str], &[&str], Read)] = &[
    (
        "squid",
        &["-f"],
        &["/etc/squid/squid.conf", "/etc/squid.conf"],
        squid::read,
    ),
    (
        "tinyproxy",
        &["-c"],
        &["/etc/tinyproxy/tinyproxy.conf", "/etc/tinyproxy.conf"],
        tinyproxy::read,
    ),
    (
        "dnsmasq",
        &["-C", "--conf-file"],
        &["/etc/dnsmasq.conf"],
        dnsmasq::read,
    ),
];

/// Proxies whose rules are code, or are in a format that is not read.
const UNREAD: &str = "mitmdump mitmproxy mitmweb envoy haproxy privoxy smokescreen sniproxy \
    3proxy gost danted redsocks";

pub fn find(loader: &mut Loader, container: &Container, found: &Found) -> Vec<Proxy> {
    let mut proxies = Vec::new();
    for (program, options, usual, read) in READ {
        let started = started(container, program);
        let named = started
            .and_then(|(_, run)| run?.option(options))
            .map(|path| Text::new(path.text, path.span))
            .or_else(|| started.and_then(|_| passed_on(container, options)));
        let mut config = Config {
            loader,
            container,
            found,
            rules: ProxyRules::default(),
        };
        let Some(span) = started
            .map(|(span, _)| span)
            .or_else(|| config.installed(usual).filter(|_| !container.is_image_only))
        else {
            continue;
        };
        let paths: Vec<_> = match named {
            Some(path) => vec![path],
            None => usual.iter().map(|path| Text::new(*path, span)).collect(),
        };
        let mut lines = config.main(program, &paths);
        // dnsmasq takes any of its settings as an option too.
        let arguments = started
            .and_then(|(_, run)| run)
            .filter(|_| *program == "dnsmasq")
            .into_iter()
            .flat_map(|run| &run.arguments);
        lines.extend(
            arguments.filter_map(|word| Some(word.with_text(word.text.strip_prefix("--")?))),
        );
        let policy = if lines.is_empty() {
            Policy::Unread
        } else {
            read(&mut config, &lines)
        };
        let is_contested = |input: &Text| container.machine.contested.contains_key(&input.value);
        config.rules.is_contested = config.rules.inputs.iter().any(is_contested);
        proxies.push(proxy(
            container,
            program,
            span,
            ProxyRules {
                policy,
                ..config.rules
            },
        ));
    }
    for program in UNREAD.split_whitespace() {
        if let Some((span, run)) = started(container, program) {
            let policy = run
                .and_then(|run| mitmproxy::policy(container, run))
                .unwrap_or_default();
            let is_sidecar = matches!(policy, Policy::Unread) && !container.is_workplace();
            let rules = if is_sidecar {
                custom::read(loader, container)
            } else {
                ProxyRules::default()
            };
            proxies.push(proxy(
                container,
                program,
                span,
                ProxyRules { policy, ..rules },
            ));
        }
    }
    proxies
}

/// An image's own entrypoint hands the container's command to the proxy.
fn passed_on(container: &Container, options: &[&str]) -> Option<Text> {
    let Some(Program::Exec(words)) = &container.command else {
        return None;
    };
    words.first().filter(|first| first.value.starts_with('-'))?;
    let mut rest = words
        .iter()
        .skip_while(|word| !options.contains(&word.value.as_str()));
    rest.nth(1).cloned()
}

/// A neighbour that stands between a container and the network, and runs no known proxy.
pub fn custom(loader: &mut Loader, gateway: &Container) -> Proxy {
    proxy(
        gateway,
        "the proxy",
        gateway.span,
        custom::read(loader, gateway),
    )
}

fn proxy(container: &Container, program: &'static str, span: Span, rules: ProxyRules) -> Proxy {
    let run = started(container, program).and_then(|(_, run)| run);
    Proxy {
        program,
        service: container.name.clone(),
        span,
        user: run.map_or("root", |run| &run.user).to_owned(),
        rules,
    }
}

/// Where the container starts a program, by a command or by its image.
fn started<'a>(container: &'a Container, program: &str) -> Option<(Span, Option<&'a Invocation>)> {
    let starts = |run: &&Invocation| {
        let is_service =
            matches!(run.name.as_str(), "service" | "rc-service" | "systemctl") && run.has(program);
        run.phase.is_live()
            && (is_service
                || run.name == program
                    && !["-k", "-z", "-v", "--test", "--version"]
                        .iter()
                        .any(|option| run.has(option)))
    };
    let by_command = container
        .machine
        .trace
        .invocations()
        .find(starts)
        .map(|run| (run.span, Some(run)));
    let by_image = container.base.as_ref().filter(|base| {
        Reference::parse(&base.value)
            .repository
            .split(['/', '-', '_'])
            .any(|word| word == program)
    });
    by_command.or(by_image.map(|base| (base.span, None)))
}
