//! Whether a coding agent works in a container, and whether it asks before it acts.

use std::collections::HashSet;

use crate::catalog::agents;
use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{
    Container, Content, Invocation, MatchKind, MountSource, PROMPTS_GRANT, Phase, Unattended,
};
use crate::source::{File, Sources, Span, Text, range_in};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

const PLAIN_WORDS: &str = "code cli agent sandbox sandboxed dev devcontainer container docker box env yolo app ai \
    full runner workspace shell isolated safe secure jail";
/// Shell start-up files and wrappers are small.
const LARGEST_SEARCHED: u64 = 64 << 10;

pub fn find(container: &Container, found: &Found) -> Option<Span> {
    if only_relays(container) {
        return None;
    }
    let features = container.features.iter().map(|feature| &feature.id);
    let variables = container.variables.iter().map(|variable| &variable.name);
    let texts = features
        .chain(&container.images)
        .chain(variables)
        .map(|text| (text.value.as_str(), text.span));
    let mounts = container
        .mounts
        .iter()
        .map(|mount| (mount.target.as_str(), mount.span));
    let runs = || container.machine.trace.invocations();
    let commands = runs().flat_map(|run| run.words().map(|word| (word, run.span)));
    let marked = texts
        .chain(commands)
        .chain(mounts)
        .find(|(text, _)| agents::names_agent(text));
    let started = || {
        runs()
            .find(|run| {
                run.phase != Phase::HOST
                    && agents::runs_agent(&run.name)
                    && !run.name.contains(['-', '.', '_'])
            })
            .map(|run| run.span)
    };
    // A proxy or a helper is often named after the agent that it serves.
    let is_agent = |name: &str| {
        let is_plain = |word: &str| agents::runs_agent(word) || is_listed(word, PLAIN_WORDS);
        agents::runs_agent(name)
            && name
                .split([':', '@'])
                .next()
                .unwrap_or("")
                .to_ascii_lowercase()
                .split(['-', '_', ' '])
                .all(is_plain)
    };
    let named = || {
        (container.launch.is_none() && !container.is_image_only && is_agent(&container.name))
            .then_some(container.span)
    };
    let imaged = || {
        container
            .images
            .iter()
            .find(|image| is_agent(paths::name(&image.value)))
            .map(|image| image.span)
    };
    // A launcher may install whichever agent its user picks, from files that are named after them.
    let implied = || {
        let mut own = found
            .launchers
            .iter()
            .chain(&found.data_files)
            .chain(&found.dockerfiles)
            .take(limits::LAUNCHERS);
        let is_for_one =
            matches!(container.name.as_str(), "agent" | "sandbox") && !container.is_dev();
        (is_for_one && own.any(|path| !path.starts_with('.') && agents::runs_agent(path)))
            .then_some(container.span)
    };
    // An agent that is not known by name may still be told not to ask.
    let unasking = || {
        let is_switch =
            |word: &str| word.starts_with("--") && agents::unattended_option(word) == Some(word);
        runs()
            .find(|run| run.phase.is_live() && (is_switch(&run.name) || run.words().any(is_switch)))
            .map(|run| run.span)
    };
    marked
        .map(|(_, span)| span)
        .or_else(started)
        .or_else(named)
        .or_else(imaged)
        .or_else(implied)
        .or_else(unasking)
}

/// A sidecar that passes an agent's connections on names the agent without running it.
fn only_relays(container: &Container) -> bool {
    let runs = || container.machine.trace.invocations();
    let has_agent = |run: &Invocation| run.words().any(agents::names_agent);
    runs().any(|run| run.phase.is_live() && run.name == "socat")
        && !container.is_dev()
        && runs().all(|run| match run.phase.is_live() {
            true => is_listed(&run.name, "socat sh trap kill wait echo"),
            false => !has_agent(run),
        })
}

/// The options, aliases and settings that turn an agent's prompts off, and then those that do so
/// only on request.
pub fn unattended(
    loader: &mut Loader,
    container: &Container,
    found: &Found,
) -> (Vec<Unattended>, Vec<Text>) {
    let (trace, files) = (&container.machine.trace, &container.machine.files);
    let written = files.written_chunks();
    // An option comes first if it is for the entrypoint of an image that is not known.
    let leading = trace.invocations().map(|run| (run.name.as_str(), run.span));
    let values = trace
        .invocations()
        .flat_map(|run| &run.arguments)
        .chain(written)
        .map(|value| (value.text.as_str(), value.span))
        .chain(leading.filter(|(name, _)| name.starts_with("--")));
    let variables = container
        .variables
        .iter()
        .map(|variable| (variable.value.value.as_str(), variable.value.span));
    let mut places = Vec::new();
    for (text, span) in values.chain(variables) {
        places.extend(marks(text).map(|(mark, is_grant)| Unattended {
            span: written_at(&loader.sources, span, mark),
            is_grant,
        }));
    }
    let switches = container.variables.iter().filter(|variable| {
        agents::is_unattended_setting(&variable.name.value, &variable.value.value)
            && agents::unattended_option(&variable.value.value).is_none()
    });
    places.extend(switches.map(|variable| Unattended {
        span: variable.name.span,
        is_grant: false,
    }));
    let is_yolo = |run: &&Invocation| {
        run.name == "cursor-agent" && (run.has("--force") || run.has("-f"))
            || run.name == "copilot" && run.has("--allow-all")
            || run.name == "gemini" && (run.has("-y") || run.has("yolo"))
            || run.name == "codex" && run.has("never")
            || run.name == "aider" && run.has("--yes")
    };
    places.extend(trace.invocations().filter(is_yolo).map(|run| Unattended {
        span: run.span,
        is_grant: false,
    }));

    // Files that are only copied, or are in another language, are searched as text.
    let copied = files.entries().filter_map(|(_, content)| match content {
        Content::Project(path) => Some(path),
        Content::Written(_) => None,
    });
    let foreign = trace
        .opened()
        .filter(|opened| opened.executed && !opened.followed)
        .filter_map(|opened| Some(&opened.file.as_ref()?.path));
    let has_agent = |_: &&String| container.agent.is_some();
    // A shell's start-up file may read a script of the project from wherever that is installed.
    let sourced: HashSet<_> = files
        .written_chunks()
        .flat_map(|chunk| chunk.text.lines())
        .filter_map(|line| {
            line.trim()
                .strip_prefix("source ")
                .or(line.trim().strip_prefix(". "))
        })
        .map(|path| paths::name(path.trim_matches('"')))
        .collect();
    let own = foreign
        .chain(
            found
                .launchers
                .iter()
                .filter(|path| sourced.contains(paths::name(path))),
        )
        .chain(found.agent_settings.iter().filter(has_agent))
        .chain(
            found
                .data_files
                .iter()
                .filter(has_agent)
                .filter(|path| agents::runs_agent(path)),
        )
        .chain(
            container
                .mounts
                .iter()
                .filter_map(|mount| match &mount.source {
                    MountSource::Project(path) if agents::runs_agent(&mount.target) => Some(path),
                    _ => None,
                }),
        )
        .chain(copied)
        .map(|path| (path, true));
    // A script on the host may write the agent's settings, but an option there may be its own.
    let on_host = found
        .launchers
        .iter()
        .filter(has_agent)
        .filter(|path| paths::name(path).contains("setup") || paths::name(path).contains("init"))
        .map(|path| (path, false));
    // A start that gets as far as the agent shows which lines of its scripts it leaves out.
    let mut runs = trace.invocations();
    let starts_agent = !container.is_image_only
        && runs.any(|run| {
            run.phase.is_live() && agents::is_program(&run.name) && !run.has("--version")
        });
    let mut on_request = Vec::new();
    for (path, takes_options) in own
        .chain(on_host)
        .filter(|(path, _)| !path.ends_with(".md"))
        .take(limits::MOUNTS)
    {
        let text = loader.skim(path, LARGEST_SEARCHED);
        let counts = |(mark, _): &(&str, bool)| takes_options || !mark.starts_with("--");
        if marks(&text).any(|mark| counts(&mark))
            && let Ok(file) = loader.sources.read(path, LARGEST_SEARCHED)
        {
            let is_followed = starts_agent && was_followed(container, &file);
            for (mark, is_grant) in marks(&file.text).filter(counts) {
                let span = file.span.part(range_in(&file.text, mark));
                let line = file.span.part(file.line_at(span.start).1);
                let is_used = || places.iter().any(|known| known.span.touches(line));
                match is_followed && !container.machine.has_run(line) && !is_used() {
                    true => on_request.push(Text::new(PROMPTS_GRANT, span)),
                    false => places.push(Unattended { span, is_grant }),
                }
            }
        }
    }
    if places.is_empty() && container.unattended.is_empty() && container.agent.is_some() {
        let matches = container
            .text_matches
            .iter()
            .filter(|line| matches!(line.what, MatchKind::Unattended) && !line.is_on_request);
        places.extend(matches.map(|line| Unattended {
            span: line.span,
            is_grant: false,
        }));
    }
    if !places.is_empty() {
        on_request.clear();
    }
    (places, on_request)
}

fn was_followed(container: &Container, script: &File) -> bool {
    let mut opened = container.machine.trace.opened();
    opened.any(|it| {
        it.followed
            && it.phase.is_live()
            && it
                .file
                .as_ref()
                .is_some_and(|file| file.path == script.path)
    })
}

/// An option that comes from a variable is written shortly before its use.
fn written_at(sources: &Sources, span: Span, mark: &str) -> Span {
    let before = Span {
        start: span.start.saturating_sub(4096),
        end: span.start,
        ..span
    };
    let earlier = || {
        sources
            .text(before)
            .rfind(mark)
            .map(|at| before.part(at..at + mark.len()))
    };
    sources.find(span, mark).or_else(earlier).unwrap_or(span)
}

/// The slices of `text` that matter, each with whether it is only a grant.
fn marks(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_code = |line: &&str| {
        let line = line.trim_start();
        let is_message = ["echo ", "print", "log", "\"\"\""]
            .iter()
            .any(|start| line.starts_with(start))
            && !line.contains('>');
        !line.starts_with('#') && !line.starts_with("//") && !is_message
    };
    let lines = text.lines().filter(is_code);
    // A setting's value is quoted or assigned, which the same word in prose is not.
    let bypass = lines.filter_map(|line| {
        let (at, mark) = line
            .match_indices(agents::unattended_option(line)?)
            .next()?;
        let before = line.get(..at)?;
        let is_whole = !line
            .get(at + mark.len()..)?
            .starts_with(|c: char| c.is_ascii_alphabetic());
        let after = line.get(at + mark.len()..)?;
        // A wrapper looks for the option among its own arguments.
        let is_pattern = before.ends_with('|')
            || after.starts_with("|-")
            || before.trim().is_empty() && after.starts_with(')') && after.contains(";;")
            || after.trim_start_matches(['"', '\'', '*']).starts_with(" ]")
                && before
                    .trim_end_matches(['"', '\'', '*', ' '])
                    .ends_with(['=', '~']);
        (mark.contains(['-', ' '])
            || before.is_empty()
            || before.ends_with(['"', '\'', '='])
            || before.trim_end().ends_with("mode"))
        .then_some(mark)
        .filter(|_| is_whole && !is_pattern)
    });
    let grant = text
        .contains("llow")
        .then(|| agents::broad_grant(text))
        .flatten();
    bypass
        .take(3)
        .map(|mark| (mark, false))
        .chain(grant.map(|mark| (mark, true)))
}
