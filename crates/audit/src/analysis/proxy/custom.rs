//! A proxy whose rules are code, or are in a format of its own. What it allows stays unknown, but
//! its files are searched for what they plainly say.

use crate::catalog::hosts;
use crate::loader::Loader;
use crate::model::{Allowed, Container, Content, MountSource, ProxyRules, is_host_name};
use crate::source::{File, Span, Text, range_in};
use crate::{limits, paths};

const ENDINGS: &str =
    "py js mjs ts go lua json yaml yml toml txt conf cfg acl list action Corefile";

pub fn read(loader: &mut Loader, container: &Container) -> ProxyRules {
    let mut rules = ProxyRules::default();
    for (inside, path) in files(loader, container) {
        let Ok(file) = loader.sources.read(&path, limits::SEARCHED_BYTES) else {
            continue;
        };
        loader.spend(8 + file.text.len() / 16);
        if paths::name(&path) == "Corefile" {
            rules.resolves_any = forwarded_root(&file);
        }
        let lower = file.text.to_ascii_lowercase();
        if loader.exhausted()
            || !speaks_of_allowing(&lower)
                && !names_list(paths::name(&path))
                && !lower.contains("mitmproxy")
        {
            continue;
        }
        lists(&file, &mut rules);
        if lower.contains("mitmproxy") && path.ends_with(".py") {
            addon(&file, &mut rules);
        }
        if lower.contains("sni") {
            original_destination(&file, &mut rules);
        }
        rules.inputs.push(inside);
        rules.files.push(path);
    }
    rules
}

/// The project's files in the container: each one's path there, and in the project.
fn files(loader: &mut Loader, container: &Container) -> Vec<(Text, String)> {
    let mounted = container
        .mounts
        .iter()
        .filter_map(|mount| match &mount.source {
            MountSource::Project(path) => Some((mount.target.as_str(), path, mount.span)),
            _ => None,
        });
    let copied = container
        .machine
        .files
        .entries()
        .filter_map(|(inside, content)| match content {
            Content::Project(path) => Some((inside, path, container.span)),
            Content::Written(_) => None,
        });
    let mut all = Vec::new();
    for (inside, path, span) in mounted.chain(copied).take(limits::PROGRAMS) {
        let names = loader.sources.list(path);
        loader.spend(8 + names.len());
        all.push((Text::new(inside, span), path.clone()));
        all.extend(names.iter().map(|name| {
            (
                Text::new(paths::join(inside, name), span),
                paths::join(path, name),
            )
        }));
    }
    all.retain(|(_, path)| {
        let name = paths::name(path);
        let is_about_others = ["test", "lock", "package", "compose", "devcontainer"]
            .iter()
            .any(|word| name.contains(word));
        !is_about_others
            && ENDINGS
                .split(' ')
                .any(|ending| name.rsplit('.').next() == Some(ending))
    });
    all.truncate(limits::PROGRAMS);
    all
}

fn names_list(name: &str) -> bool {
    speaks_of_allowing(name)
        || ["policy", "domains", "hosts"]
            .iter()
            .any(|word| name.contains(word))
}

fn speaks_of_allowing(text: &str) -> bool {
    text.contains("allow") || text.contains("whitelist")
}

/// The entries that follow a word for allowing, up to the next word for refusing.
fn lists(file: &File, rules: &mut ProxyRules) {
    let name = paths::name(&file.path);
    let (mut allows, mut is_about_hosts) = (names_list(name), false);
    for (line, span) in file.lines() {
        let code = line.split('#').next().unwrap_or(line);
        if code.len() > 1024 {
            continue;
        }
        let lower = code.to_ascii_lowercase();
        if ["deny", "denied", "block", "blacklist", "disallow"]
            .iter()
            .any(|word| lower.contains(word))
        {
            // A default says nothing of the list that follows it.
            allows &= lower.contains("default");
            continue;
        }
        allows |= speaks_of_allowing(&lower);
        if !allows || code.trim_start().starts_with("//") || rules.allowed.len() >= limits::MOUNTS {
            continue;
        }
        // `*` is as often for methods, headers or origins, on a line that says so or below one.
        if code.contains(char::is_alphabetic) && code.contains([':', '=']) {
            is_about_hosts = ["host", "domain"].iter().any(|word| lower.contains(word));
        }
        let mut words = code
            .split(|c: char| c.is_whitespace() || "\"',:=[]{}".contains(c))
            .filter(|word| !matches!(*word, "" | "-"));
        let is_entry = match (words.next(), words.next(), words.next()) {
            (Some(_), None, _) => true,
            (Some(key), Some(_), None) => ["host", "domain", "allow"]
                .iter()
                .any(|word| key.contains(word)),
            _ => false,
        };
        for word in code.split(|c: char| c.is_whitespace() || "\"',:=[]{}".contains(c)) {
            let (host, span) = (
                word.trim_start_matches(['*', '.']),
                span.part(range_in(line, word)),
            );
            let subdomains = host.len() < word.len();
            if is_entry
                && (word == "0.0.0.0/0"
                    || word == "*" && is_about_hosts && code.contains(['"', '\'']))
            {
                rules.widest.get_or_insert_with(|| Text::new(word, span));
            } else if is_host_name(host)
                && (hosts::purpose(host).is_some() || hosts::is_code_host(host))
                && (is_entry || code.contains(['"', '\'']))
                && !code.contains("import ")
            {
                rules.allowed.push(Allowed {
                    host: Text::new(host.to_ascii_lowercase(), span),
                    ranges: false,
                    subdomains,
                });
            }
        }
    }
}

/// mitmproxy's `pretty_host` is the `Host` header, whatever address the request goes to.
fn addon(file: &File, rules: &mut ProxyRules) {
    let code = || {
        file.lines()
            .filter(|(line, _)| !line.trim_start().starts_with('#'))
    };
    let knows_destination = code().any(|(line, _)| {
        line.contains("server_conn.address")
            || line.match_indices("request.host").any(|(at, mark)| {
                line.get(at + mark.len()..)
                    .is_some_and(|rest| !rest.starts_with('_'))
            })
    });
    let decides = |(line, _): &(&str, _)| {
        line.contains("pretty_host") && !line.contains("log") && !line.contains("f\"")
    };
    let has = |hook: &str| code().find(|(line, _)| line.contains(hook));
    if let Some((_, span)) = has("def request(").filter(|_| {
        file.text.contains("403") && {
            has("def tcp_")
                .or(has("def http_connect("))
                .or(has("def next_layer("))
                .or(has("def server_connect("))
                .is_none()
        }
    }) {
        rules.weaknesses.push(Text::new(
            "has a hook for HTTP requests only, so other protocols pass unless `rawtcp` is off",
            span,
        ));
    }
    if !knows_destination {
        rules
            .by_claimed_name
            .extend(code().filter(decides).map(|(_, span)| span).take(4));
    }
}

/// A transparent proxy that checks the name in a handshake, and connects to the client's own address.
fn original_destination(file: &File, rules: &mut ProxyRules) {
    let resolves = [
        "getaddrinfo",
        "gethostbyname",
        "LookupIP",
        "LookupHost",
        "dns.lookup",
    ]
    .iter()
    .any(|call| file.text.contains(call));
    let is_use = |(line, _): &(&str, _)| {
        line.split_once('=').is_some_and(|(_, value)| {
            value
                .to_ascii_lowercase()
                .replace('_', "")
                .contains("originaldst(")
        })
    };
    rules.by_claimed_name.extend(
        file.lines()
            .filter(is_use)
            .map(|(_, span)| span)
            .take(if resolves { 0 } else { 4 }),
    );
}

/// CoreDNS's line that passes on every name of the root zone.
fn forwarded_root(file: &File) -> Option<Span> {
    let zone = file
        .lines()
        .skip_while(|(line, _)| !line.starts_with(".:") && !line.starts_with(". "));
    let zone: Vec<_> = zone
        .take_while(|(line, _)| !line.starts_with('}'))
        .map(|(line, span)| (line.trim_start(), span))
        .collect();
    let filters = zone.iter().any(|(line, _)| {
        ["acl", "template", "view"]
            .iter()
            .any(|plugin| line.starts_with(plugin))
    });
    zone.iter()
        .find(|(line, _)| line.starts_with("forward . ") && !filters)
        .map(|(_, span)| *span)
}
