//! What scripts on the host do that was not followed, and that may widen a container's reach.

use super::engine_call;
use super::launcher::Launcher;
use crate::catalog::commands::is_among;
use crate::catalog::engines::{self, Verb};
use crate::catalog::host_paths;
use crate::model::{Container, Content, Doubt, Invocation, Machine, Origin, Value};
use crate::source::{Span, UNKNOWN};

pub fn apply(launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    for launcher in launchers {
        let machine = &launcher.by_default;
        let first = |test: fn(&Invocation) -> bool| {
            machine
                .trace
                .invocations()
                .find(|run| test(run))
                .map(|run| run.span)
        };
        // One script may start the container that another works with.
        let for_all = [
            (
                Doubt::HostCode,
                first(acts_on_output).or_else(|| saved_output(machine)),
                "the host takes in what a container prints or writes, and may run it",
            ),
            (
                Doubt::Credentials,
                first(feeds_credentials),
                "a script on the host feeds credentials to a container",
            ),
            (
                Doubt::Privileges,
                first(binds_volume),
                "a volume is a folder of the host, and was not followed",
            ),
            (
                Doubt::Network,
                optional_isolation(machine),
                "whether a network is internal depends on a condition",
            ),
        ];
        let for_own = [(
            Doubt::Start,
            launcher.guessed.or_else(|| unseen_options(machine)),
            "this sets options of the container that are only known at run time",
        )];
        for container in groups.iter_mut().flatten() {
            let is_own = container
                .launch
                .as_ref()
                .is_some_and(|launch| launch.path == launcher.path);
            for (about, span, reason) in for_all.iter().chain(for_own.iter().filter(|_| is_own)) {
                if let Some(span) = span {
                    container.doubt(*about, *span, reason);
                }
            }
        }
    }
}

fn acts_on_output(run: &Invocation) -> bool {
    /// These only show or filter what they are given.
    const VIEWERS: &str = "cat tee less more head tail grep egrep sed awk jq yq cut tr sort uniq wc \
        column bat glow pbcopy xclip ts docker podman sleep kill";
    engines::copies_out(run)
        || !is_among(&run.name, VIEWERS)
            && run
                .arguments
                .iter()
                .chain(&run.input)
                .any(Value::is_from_container)
}

/// Output that goes to a file, unless that is only for reading.
fn saved_output(machine: &Machine) -> Option<Span> {
    machine.files.entries().find_map(|(path, content)| {
        let is_log = is_among(path.rsplit('.').next()?, "log txt md json jsonl out");
        match content {
            Content::Written(chunks) if !is_log => {
                Some(chunks.iter().find(|chunk| chunk.is_from_container())?.span)
            }
            _ => None,
        }
    })
}

fn feeds_credentials(run: &Invocation) -> bool {
    let mut origins = run.input.iter().flat_map(|chunk| &chunk.origins);
    engines::call(run).is_some()
        && origins.any(|origin| matches!(&**origin, Origin::Unreadable(path) if host_paths::credentials_in_container(path).is_some()))
}

pub fn binds_volume(run: &Invocation) -> bool {
    run.has("volume")
        && run
            .words()
            .any(|word| word.contains("device=") && !word.ends_with("tmpfs"))
}

fn optional_isolation(machine: &Machine) -> Option<Span> {
    let words = engine_call::all(machine, Verb::CreateNetwork).flat_map(|(_, words)| words);
    let mut flags = words
        .filter(|word| word.text == "--internal")
        .flat_map(|word| &word.places);
    flags.find_map(|(_, span)| machine.conditional.get(span).copied())
}

/// Code that was not read may set a variable that stands alone among a container's options.
fn unseen_options(machine: &Machine) -> Option<Span> {
    let is_lone = |pair: &[Value]| {
        matches!(pair, [before, word] if !engines::takes_value(&before.text)
        && word.text.len() == UNKNOWN.len_utf8() && word.host_variables().any(|name| name != "@"))
    };
    engine_call::all(machine, Verb::Run).find(|(_, words)| words.windows(2).any(is_lone))?;
    let evaluates = |run: &&Invocation| {
        is_among(&run.name, "eval source")
            && run
                .words()
                .any(|word| word.starts_with("/dev/fd/") || word.starts_with(UNKNOWN))
    };
    machine
        .trace
        .invocations()
        .find(evaluates)
        .map(|run| run.span)
}
