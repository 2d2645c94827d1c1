//! What a container's firewall lets out, from the commands that would set it up.

mod iptables;
mod replay;
mod rerun;
mod traffic;

use serde::Serialize;

pub use traffic::Destination;

use crate::catalog::commands::changes_firewall;
use crate::container::Container;
use crate::load::Loader;
use crate::shell::{Content, Context, Event, Machine, Phase, Program};
use crate::source::{Span, Text};
use crate::{limits, paths};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Outbound traffic is refused unless a rule allows it.
    Strict,
    /// Rules are set, but outbound traffic is allowed by default.
    Permissive,
    #[default]
    None,
    NotAnalysed,
}

#[derive(Debug, Default)]
pub struct Firewall {
    pub mode: Mode,
    /// The rule that closes the firewall, or that leaves it open.
    pub decided_at: Option<Span>,
    /// When it is closed, first and last.
    pub phases: Vec<Phase>,
    /// How many events of the trace come before it is first closed.
    pub closed_after: usize,
    pub allowed: Vec<Allowed>,
    /// Rules that accept outbound traffic to more than the allowlist.
    pub openings: Vec<Opening>,
    pub covers_ipv6: bool,
    pub failures: Vec<Failure>,
    /// Where a failure to close it is ignored.
    pub shrugged: Option<Span>,
    /// The scripts that set it up and the files that they read.
    pub inputs: Vec<Input>,
    /// Ways for the user to loosen it by running its script again.
    pub levers: Vec<rerun::Lever>,
    /// A firewall script that nothing runs in the started container.
    pub unused_script: Option<Span>,
    /// The service that sets the rules, if this one only shares its network stack.
    pub kept_by: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Allowed {
    pub host: Text,
    /// All the address ranges that this host publishes, rather than its own addresses.
    pub ranges: bool,
}

#[derive(Clone, Debug)]
pub struct Opening {
    pub destination: Destination,
    /// Empty for every port.
    pub ports: Vec<String>,
    pub protocol: Option<String>,
    pub span: Span,
}

/// A way for the script to end with the firewall still open.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub span: Span,
    pub flushed_at: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A network call can abort it.
    Aborts,
    /// A condition skips the closing, and the script still succeeds.
    Skips,
}

#[derive(Debug)]
pub struct Input {
    pub path: String,
    pub span: Span,
    pub named_at: Span,
    pub executed: bool,
}

pub fn analyse(loader: &mut Loader, container: &Container) -> Firewall {
    let mut firewall = replay::replay(loader, &container.machine, container);
    firewall.levers = rerun::levers(loader, container, &firewall);
    firewall.covers_ipv6 |= container.disables_ipv6;
    if firewall.mode != Mode::None {
        return firewall;
    }
    if container.base.is_none() {
        // What kept the container from being resolved is already listed.
        firewall.mode = Mode::NotAnalysed;
    } else if let Some(span) = unfollowed_firewall(container) {
        loader.gap(
            2,
            span,
            "this may set up a firewall, in a way that could not be followed",
        );
        firewall.mode = Mode::NotAnalysed;
    } else if let Some((path, span)) = unused_script(loader, container) {
        // Its holes are worth knowing before someone switches it on.
        let mut trial = Machine {
            files: container.machine.files.clone(),
            ..Machine::default()
        };
        trial.files.put("/firewall.sh", Content::Project(path));
        let context = Context {
            phase: Phase::Entrypoint,
            user: "root",
            folder: &container.workspace_folder,
            environment: &container.environment(true),
        };
        trial.run(
            loader,
            &Program::Exec(vec![Text::new("/firewall.sh", span)]),
            &context,
        );
        let tried = replay::replay(loader, &trial, container);
        if tried.mode != Mode::None {
            let covers_ipv6 = tried.covers_ipv6 || container.disables_ipv6;
            let decided_at = tried.decided_at.filter(|_| tried.mode == Mode::Strict);
            firewall = Firewall {
                unused_script: Some(span),
                covers_ipv6,
                decided_at,
                allowed: tried.allowed,
                openings: tried.openings,
                failures: tried.failures,
                ..firewall
            };
        }
    }
    firewall
}

fn unfollowed_firewall(container: &Container) -> Option<Span> {
    let is_telling = |name: &str| {
        ["firewall", "iptables", "egress"]
            .iter()
            .any(|word| name.contains(word))
    };
    let feature = container
        .features
        .iter()
        .find(|feature| is_telling(&feature.id.value))
        .map(|feature| feature.id.span);
    let in_trace = container
        .machine
        .trace
        .events
        .iter()
        .find_map(|event| match event {
            Event::Open(opened)
                if opened.executed && !opened.followed && opened.phase.is_live() =>
            {
                let sets_rules = opened.file.as_ref().map_or(
                    container.net_admin().is_some() && !opened.name().contains("env"),
                    |file| file.text.contains("iptables") || file.text.contains("nft "),
                );
                (sets_rules || is_telling(opened.name())).then_some(opened.span)
            }
            Event::Run(run)
                if run.phase == Phase::HOST
                    && (changes_firewall(&run.name)
                        || run.name == "docker" && run.words().any(is_telling)) =>
            {
                Some(run.span)
            }
            _ => None,
        });
    // A line in a shell's start-up file, a service or a cron table may run the script.
    let in_files = container
        .machine
        .files
        .entries()
        .filter(|(path, _)| !path.starts_with("/etc/sudoers"))
        .find_map(|(_, content)| match content {
            Content::Written(chunks) => chunks
                .iter()
                .find(|chunk| chunk.text.contains("firewall.sh") && !chunk.text.contains("alias "))
                .map(|chunk| chunk.span),
            Content::Project(_) => None,
        });
    feature.or(in_trace).or(in_files)
}

/// A script that sets rules, beside the configuration or copied into the image.
fn unused_script(loader: &mut Loader, container: &Container) -> Option<(String, Span)> {
    let copied = container
        .machine
        .files
        .entries()
        .filter_map(|(_, content)| match content {
            Content::Project(path) if paths::name(path).contains("firewall") => Some(path),
            _ => None,
        });
    let was_run = |path: &str| {
        container.machine.trace.opened().any(|opened| {
            opened.phase.is_live()
                && opened.executed
                && opened.file.as_ref().is_some_and(|file| file.path == path)
        })
    };
    copied
        .chain(&container.machine.stand_ins)
        .filter(|path| !was_run(path))
        .find_map(|path| {
            let file = loader
                .sources
                .read(path, limits::FILE_BYTES)
                .ok()
                .filter(|file| file.text.contains("iptables") || file.text.contains("nft "))?;
            Some((path.clone(), file.lines().next()?.1))
        })
}
