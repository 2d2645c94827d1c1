//! The fumehood policy nearest to a dev container. The files are untrusted, so whatever would
//! reach beyond the project is only a comment.

use std::collections::{BTreeMap, BTreeSet};

use super::redact::Redactor;
use crate::analysis::exposure;
use crate::catalog::{host_paths, hosts, secrets};
use crate::model::{
    Allowed, Container, Mount, MountSource, Project, Scope, Variable, is_host_name,
};
use crate::paths;
use crate::source::{ReadError, printable};

struct Writer<'a> {
    redactor: Redactor<'a>,
    lines: Vec<String>,
}

/// A setting, and why it is commented out if it is.
type Entry = (String, Option<String>);

fn quoted(text: &str) -> String {
    // A JSON string is a TOML string too, once its control characters are spelt out.
    serde_json::Value::from(printable(text)).to_string()
}

impl Writer<'_> {
    fn comment(&mut self, text: &str) {
        self.lines.push(format!("# {}", self.redactor.text(text)));
    }

    fn entries(&mut self, entries: impl IntoIterator<Item = Entry>, indent: &str, end: &str) {
        for (setting, refusal) in entries.into_iter().collect::<BTreeSet<_>>() {
            self.lines.push(match refusal {
                Some(reason) => format!(
                    "{indent}# {}{end}  # {}",
                    self.redactor.text(&setting),
                    self.redactor.text(&reason)
                ),
                None => format!("{indent}{setting}{end}"),
            });
        }
    }

    fn list(&mut self, key: &str, entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.lines.push(format!("{key} = ["));
            self.entries(
                entries
                    .into_iter()
                    .map(|(item, refusal)| (quoted(&item), refusal)),
                "  ",
                ",",
            );
            self.lines.push("]".to_owned());
        }
    }
}

pub fn render(project: &Project, container: &Container) -> String {
    let mut writer = Writer {
        redactor: Redactor::new(project),
        lines: Vec::new(),
    };
    writer.comment(&format!(
        "From {}. Save this at the top of the project, and read it before you use it.",
        container.devcontainer.as_deref().unwrap_or("")
    ));
    for note in left_out(container) {
        writer.comment(&format!("Not carried over: {note}"));
    }
    writer
        .lines
        .extend(["version = 1", "extends = \"agent\"", "", "[files]"].map(str::to_owned));
    files(&mut writer, project, container);
    writer.lines.extend(["", "[network]"].map(str::to_owned));
    if container.has_open_egress() {
        writer
            .comment("The container can reach any host. A policy allows only those that it lists.");
    }
    for opening in container.firewall.openings.iter().take(8) {
        let ports = if opening.ports.is_empty() {
            "every port".to_owned()
        } else {
            format!("port {}", opening.ports.join(", "))
        };
        writer.comment(&format!(
            "Not carried over: {ports} of {}.",
            if opening.is_tunnel() {
                "any address"
            } else {
                "other addresses"
            }
        ));
    }
    writer.list("allow", container.allowed().flat_map(allowed).collect());
    environment(&mut writer, container);
    let memory = container
        .memory_limit
        .as_deref()
        .and_then(megabytes)
        .map(|size| format!("memory = \"{size}m\""));
    let tasks = container
        .task_limit
        .as_ref()
        .and_then(|limit| limit.parse::<u16>().ok())
        .filter(|tasks| *tasks > 0);
    writer.lines.extend(["", "[limits]"].map(str::to_owned));
    writer.lines.extend(
        memory
            .into_iter()
            .chain(tasks.map(|tasks| format!("tasks = {tasks}"))),
    );
    writer.lines.join("\n") + "\n"
}

fn left_out(container: &Container) -> Vec<String> {
    let mut notes = Vec::from_iter(container.base.iter().map(|base| {
        format!(
            "the image `{}` and its build. The host's tools are used.",
            base.value
        )
    }));
    let grants = container
        .capabilities
        .iter()
        .chain(&container.security_options)
        .map(|grant| grant.value.as_str());
    let privileges: Vec<_> = container
        .privileged
        .iter()
        .map(|_| "privileged")
        .chain(grants)
        .chain(container.devices.iter().map(|device| device.value.as_str()))
        .collect();
    notes.extend(
        (!privileges.is_empty())
            .then(|| format!("{}. A sandbox has no privileges.", privileges.join(", "))),
    );
    notes.extend(
        container
            .network_mode_is("host")
            .map(|_| "the host's network.".to_owned()),
    );
    notes.extend(
        (!container.hooks.is_empty() || !container.features.is_empty())
            .then(|| "hooks and features. A policy runs nothing.".to_owned()),
    );
    notes.extend((!container.ports.is_empty()).then(|| "published ports.".to_owned()));
    notes
}

fn files(writer: &mut Writer<'_>, project: &Project, container: &Container) {
    let (mut read, mut write, mut protect) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_read_only = false;
    for mount in &container.mounts {
        let Some(path) = mount.host_path() else {
            continue;
        };
        let inside = paths::below(path, &container.workspace)
            .filter(|_| matches!(mount.source, MountSource::Project(_)));
        let leads_out = matches!(project.sources.locate(path), Err(ReadError::Outside));
        match inside.filter(|_| !leads_out) {
            Some("") => is_read_only |= mount.read_only,
            Some(_) if !mount.read_only => {}
            Some(inside) => {
                let is_plain = inside
                    .chars()
                    .all(|c| c.is_alphanumeric() || "/._-".contains(c));
                protect.push((
                    format!("./{inside}"),
                    (!is_plain).then(|| "its name would be read as a pattern".to_owned()),
                ));
            }
            None if mount.read_only => read.push((path.to_owned(), Some(refusal(mount, path)))),
            None => write.push((path.to_owned(), Some(refusal(mount, path)))),
        }
    }
    writer.lines.push("workspace = \".\"".to_owned());
    protect.extend(is_read_only.then(|| ("./*".to_owned(), None)));
    writer.list("protect", protect);
    writer.list("read", read);
    writer.list("write", write);
}

fn refusal(mount: &Mount, path: &str) -> String {
    match (exposure::credentials(mount), host_paths::socket(path)) {
        _ if host_paths::is_engine_socket(path) => {
            "a socket that gives root on the host".to_owned()
        }
        (_, Some((_, what))) => format!("a socket that gives {what}"),
        (Some((what, _)), _) => format!("credentials: {what}"),
        _ => "outside the project".to_owned(),
    }
}

fn allowed(allowed: &Allowed) -> Vec<Entry> {
    let host = allowed.host.value.as_str();
    let is_local = [
        ".internal",
        ".local",
        ".localhost",
        ".lan",
        ".localdomain",
        ".host",
    ]
    .iter()
    .any(|ending| host.ends_with(ending));
    let is_wide = allowed.subdomains || host.starts_with("*.");
    let refusal = match () {
        () if !is_host_name(host)
            || host.len() > 253
            || host
                .split('.')
                .any(|label| label.len() > 63 || label.ends_with('-')) =>
        {
            Some("an address or a pattern, not a public name")
        }
        () if is_local => Some("a name for the host or its network"),
        () if is_wide
            && (host.trim_start_matches("*.").matches('.').count() == 0
                || hosts::shared_below(host.trim_start_matches("*.")).is_some()) =>
        {
            Some("anyone can have a name under it")
        }
        () => None,
    };
    let below = allowed.subdomains.then(|| format!("*.{host}"));
    let github = (allowed.ranges && host == "api.github.com").then(|| "github.com".to_owned());
    let names = [host.to_owned()].into_iter().chain(below).chain(github);
    names
        .map(|name| (name, refusal.map(str::to_owned)))
        .collect()
}

fn environment(writer: &mut Writer<'_>, container: &Container) {
    let is_own = |variable: &&Variable| {
        !matches!(
            variable.scope,
            Scope::BuildArgument | Scope::FeatureOption | Scope::Image | Scope::EnvFile
        )
    };
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let variables = container
        .variables
        .iter()
        .filter(is_own)
        .filter(|variable| is_name(&variable.name.value));
    let variables: BTreeMap<_, _> = variables
        .map(|variable| (variable.name.value.as_str(), variable))
        .collect();
    let (mut pass, mut set) = (Vec::new(), Vec::new());
    for (name, variable) in variables {
        let value = &variable.value.value;
        let is_secret = secrets::names_secret(name)
            || variable
                .from_host
                .iter()
                .any(|name| secrets::names_secret(name));
        if let Some(from_host) = variable.from_host.first() {
            let is_harmless =
                from_host == name && ["TZ", "LANG", "LC_ALL", "TERM", "COLORTERM"].contains(&name);
            let reason = if is_secret {
                "a credential of the host"
            } else {
                "a variable of the host"
            };
            pass.push((from_host.clone(), (!is_harmless).then(|| reason.to_owned())));
        } else if is_secret || writer.redactor.text(value) != *value {
            set.push((
                format!("{name} = \"\""),
                Some("its value is a credential, or cannot be printed".to_owned()),
            ));
        } else {
            let steers = ["LD_", "FUMEHOOD", "GIT_", "DOCKER_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
                || name.to_ascii_uppercase().ends_with("PROXY")
                || matches!(name, "PATH" | "HOME" | "BASH_ENV" | "ENV");
            let refusal = (steers || value.contains(['/', '$']))
                .then(|| "it names a path or address, or changes what programs load".to_owned());
            set.push((format!("{name} = {}", quoted(value)), refusal));
        }
    }
    writer.lines.extend(["", "[env]"].map(str::to_owned));
    writer.list("pass", pass);
    writer.lines.extend(["", "[env.set]"].map(str::to_owned));
    writer.entries(set, "", "");
}

/// Docker's sizes, such as `512m` and `1.5gb`.
fn megabytes(size: &str) -> Option<u64> {
    let size = size.to_ascii_lowercase();
    let number = size.trim_end_matches(char::is_alphabetic);
    let scale = match size.strip_prefix(number)?.chars().next() {
        Some('g') => 1024.0,
        Some('m') => 1.0,
        Some('k') => 1.0 / 1024.0,
        _ => 1.0 / 1_048_576.0,
    };
    let megabytes = number.parse::<f64>().ok()? * scale;
    (4.0..1e9).contains(&megabytes).then_some(megabytes as u64)
}
