//! What is said before and after an agent's session.

use fumehood_policy::{Policy, printable, shell_word};
use fumehood_runtime::stored::{self, Stored};

use super::policy::passed_whole;
use super::profile::Profile;
use crate::print;
use crate::say;

const MAX_PATHS_SHOWN: usize = 10;

fn line(label: &str, items: impl IntoIterator<Item = String>) -> String {
    match Vec::from_iter(items).join("; ") {
        text if text.is_empty() => text,
        text => format!("  {:<9} {}\n", format!("{label}:"), printable(&text)),
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    Some(Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", "))
        .filter(|it| !it.is_empty())
}

pub fn at_the_start(
    stored: &Stored,
    policy: &Policy,
    profile: &Profile,
    is_new: bool,
    left_out: Vec<String>,
) {
    let (network, project) = (
        &policy.network,
        stored.record.project.clone().unwrap_or_default(),
    );
    let files = match stored.record.copied {
        Some(_) => format!("a private copy of {}", project.display()),
        None => format!("{}, in place", project.display()),
    };
    let grants = [("reads", &policy.read), ("writes", &policy.write)];
    let grants = grants.into_iter().filter_map(|(verb, paths)| {
        Some(format!(
            "{verb} {}",
            list(paths.iter().map(|it| it.display()))?
        ))
    });
    let ports = network
        .host_ports
        .iter()
        .map(|port| format!("localhost:{port}"));
    let hosts = (network.open.then(|| "every public host".into()).into_iter())
        .chain(network.allow.iter().map(ToString::to_string))
        .chain(network.secrets.iter().map(|it| it.endpoint.text(443)))
        .chain(network.urls.iter().map(ToString::to_string))
        .chain(ports);
    let secrets = network
        .secrets
        .iter()
        .map(|it| format!("{} for {}", it.name, it.endpoint.text(443)));
    let mut keys =
        Vec::from_iter(list(secrets).map(|it| format!("{it}, of which it sees only stand-ins")));
    keys.extend(
        list(passed_whole(policy, profile))
            .map(|it| format!("{it}, which any code inside can read")),
    );
    if keys.is_empty() {
        keys.push(
            "none. If it logs in, that token lives inside, where any code can read it".into(),
        );
    }
    let text = [
        format!(
            "fumehood: {} the sandbox {}\n",
            if is_new { "made" } else { "resumed" },
            stored.name
        ),
        line("files", [files].into_iter().chain(grants)),
        line(
            "network",
            [list(std::collections::BTreeSet::from_iter(hosts)).unwrap_or("none".into())],
        ),
        line("keys", keys),
        line("left out", left_out.into_iter().filter(|_| is_new)),
    ];
    print::err(text.concat());
}

pub fn at_the_end(stored: &Stored, warnings: &mut Vec<String>) -> stored::Result<()> {
    let name = shell_word(&stored.name);
    let text = match stored::pending(stored, warnings)? {
        None => "fumehood: its changes are in the project\n".into(),
        Some(0) => "fumehood: it has changed nothing that the project does not have\n".into(),
        Some(_) => {
            let diff = stored::diff(stored, &[])?;
            let paths = diff
                .changes
                .iter()
                .take(MAX_PATHS_SHOWN)
                .map(|it| it.path.display().to_string());
            let more = (diff.changes.len() > MAX_PATHS_SHOWN).then(|| "and more".into());
            let (changes, commits) = (
                say::count(diff.changes.len(), "change"),
                say::count(diff.commits.len(), "commit"),
            );
            let paths = line("changed", list(paths.chain(more)));
            format!(
                "fumehood: it has {changes} and {commits} for you to review\n{paths}  fumehood diff {name}\n  fumehood apply {name}\n"
            )
        }
    };
    print::err(text);
    Ok(())
}
