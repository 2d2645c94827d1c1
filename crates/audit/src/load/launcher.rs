//! Follows the scripts, Makefiles and justfiles that drive a container engine from the host.

use std::collections::{BTreeMap, HashSet};

use super::discover::{Found, LauncherKind as Kind, launcher_kind};
use super::engine_call;
use super::{image_builds, launcher_code, program, salvage, unreached};
use crate::catalog::engines::{self, Verb};
use crate::loader::Loader;
use crate::model::{
    EVERY_STEP, Gap, HOST_CHOSEN, HOST_PROJECT, Machine, PROGRAM_GAP, Phase, Place, Program,
};
use crate::shell::interpreter::Context;
use crate::source::{File, Span, Text};
use crate::syntax::code::Code;
use crate::syntax::embedded;
use crate::{limits, paths};

const STARTING_OPTIONS: &str = "--docker --podman --container --sandbox --run --start --up --yolo";

/// What one launcher would run.
pub struct Launcher {
    pub path: String,
    /// It is written in a language whose control flow is not followed.
    pub is_program: bool,
    pub by_default: Machine,
    /// With any option or variable that its user may give.
    pub with_options: Machine,
    /// What was not followed, and may hold options of its containers.
    pub gaps: Vec<Gap>,
    /// Where a make variable of a start may get another value than the one that was taken.
    pub guessed: Option<Span>,
}

impl Launcher {
    /// A container without a mount is only for building or trying the image.
    pub fn starts_workplace(&self) -> bool {
        let machines = [&self.by_default, &self.with_options].into_iter();
        let mut words = machines
            .flat_map(|machine| engine_call::all(machine, Verb::Run))
            .flat_map(|(_, words)| words);
        words.any(|word| {
            ["-v", "--volume", "--mount"]
                .iter()
                .any(|option| word.text.starts_with(option) && word.text != "--version")
        })
    }

    pub fn starts_containers(&self) -> bool {
        [&self.by_default, &self.with_options]
            .iter()
            .any(|machine| starts_container(machine))
    }
}

pub fn starts_container(machine: &Machine) -> bool {
    engine_call::all(machine, Verb::Run).next().is_some()
}

/// Follows each launcher, and records the images that they build.
pub fn follow_all(loader: &mut Loader, found: &Found) -> Vec<Launcher> {
    if let Some(extra) = found.launchers.get(limits::LAUNCHERS) {
        loader.gap_at(
            1,
            Place::Path(extra.clone()),
            format!(
                "the search for launchers stopped here, at the limit of {} scripts",
                limits::LAUNCHERS
            ),
        );
    }
    // A link to a launcher is the same launcher.
    let is_link = |path: &&String| {
        let real = loader.sources.locate(path).ok();
        let real = real
            .as_ref()
            .and_then(|real| real.strip_prefix(loader.sources.root()).ok()?.to_str());
        real.is_some_and(|real| real != *path && found.launchers.iter().any(|other| other == real))
    };
    let paths = found.launchers.iter().take(limits::LAUNCHERS);
    let paths: Vec<_> = paths.filter(|path| !is_link(path)).collect();
    let launchers: Vec<_> = paths
        .iter()
        .filter_map(|path| follow(loader, path))
        .collect();
    // A file that another launcher reads has been followed there, with its variables. But a check or
    // an installer runs a launcher too, without getting as far as its container.
    let started: Vec<HashSet<_>> = launchers
        .iter()
        .map(|launcher| {
            engine_call::all(&launcher.by_default, Verb::Run)
                .map(|(run, _)| loader.sources.path(run.span))
                .collect()
        })
        .collect();
    let is_library = |launcher: &Launcher| {
        let is_for_work = launcher.starts_workplace();
        let others = launchers.iter().zip(&started).filter(|(other, files)| {
            other.path != launcher.path && (!is_for_work || files.contains(launcher.path.as_str()))
        });
        let mut opened = others.flat_map(|(other, _)| other.by_default.trace.opened());
        opened.any(|opened| {
            opened.followed
                && opened
                    .file
                    .as_ref()
                    .is_some_and(|file| file.path == launcher.path)
        })
    };
    let libraries: Vec<_> = launchers.iter().map(is_library).collect();
    let keeps_all = !launchers
        .iter()
        .zip(&libraries)
        .any(|(launcher, is_library)| !is_library && launcher.starts_containers());
    let kept = launchers
        .into_iter()
        .zip(libraries)
        .filter(|(_, is_library)| keeps_all || !is_library);
    kept.map(|(launcher, _)| launcher).collect()
}

pub fn follow(loader: &mut Loader, path: &str) -> Option<Launcher> {
    let mut kind = launcher_kind(paths::name(path))?;
    let text = loader.skim(path, limits::FILE_BYTES);
    let first_line = text.lines().next().unwrap_or("");
    let is_shell = first_line.starts_with("#!")
        && first_line
            .split(['/', ' '])
            .any(|word| ["sh", "bash", "zsh", "dash"].contains(&word));
    if kind == Kind::Shell
        && first_line.starts_with("#!")
        && ["python", "node", "uv ", "ruby", "bun", "deno"]
            .iter()
            .any(|name| first_line.contains(name))
    {
        kind = Kind::Program;
    }
    if kind == Kind::Shell && first_line.starts_with("#!") && first_line.contains("fish") {
        kind = Kind::Fish;
    }
    if is_shell && (text.contains("-P OUTPUT DROP") || text.contains("DOCKER-USER")) {
        loader.rule_scripts.push(path.to_owned());
    }
    let includes = kind == Kind::Make && text.contains("include ")
        || kind == Kind::Shell
            && ["source ", "\n. ", " . \""]
                .iter()
                .any(|word| text.contains(word))
            && (text.contains("run") || text.contains("lib/"));
    if kind == Kind::Shell && !is_shell && !paths::name(path).contains('.')
        || !engines::mentions_engine(&text) && !includes
    {
        return None;
    }
    let file = loader.sources.read(path, limits::FILE_BYTES).ok()?;
    let (mut launcher, gaps) = loader.aside(|loader| {
        let mut guessed = None;
        let scripts = launcher_code::scripts(loader, &file, kind, &mut guessed);
        let mut by_default = run(loader, &file, kind, &scripts, Given::Nothing);
        let has_options = matches!(
            kind,
            Kind::Shell | Kind::Fish | Kind::Program | Kind::PowerShell | Kind::Batch
        ) && (starts_container(&by_default)
            || text.contains("compose")
            || text.contains(" run")
            || text.contains("\"run\"")
            || text.contains("'run'"));
        let with_options = if has_options {
            run(loader, &file, kind, &scripts, Given::Anything)
        } else {
            Machine::default()
        };
        if kind == Kind::Shell && !starts_container(&by_default) && starts_container(&with_options)
        {
            by_default = with_starting_option(loader, &file, &scripts).unwrap_or(by_default);
        }
        // A command that the rewritten script does not reach is still read as it is spelled.
        if kind.is_for_windows()
            && !starts_container(&by_default)
            && !starts_container(&with_options)
        {
            by_default = run(
                loader,
                &file,
                kind,
                &embedded::commands(&file),
                Given::Nothing,
            );
        }
        let is_lost = kind == Kind::Shell
            && !starts_container(&by_default)
            && !starts_container(&with_options)
            && !by_default.trace.invocations().any(engines::starts_services);
        if let Some(span) = unreached::launch(&file).filter(|_| is_lost) {
            let script = salvage::script(loader, &file);
            let salvaged = run(loader, &file, kind, &[script], Given::Nothing);
            if starts_container(&salvaged) {
                by_default = salvaged;
                loader.gap(EVERY_STEP, span, salvage::GAP);
            }
        }
        if let Some(span) = unreached::option(&file, [&by_default, &with_options])
            .filter(|_| matches!(kind, Kind::Shell | Kind::Make))
        {
            loader.gap(
                6,
                span,
                "this option may reach a container, in a way that could not be followed",
            );
        }
        Launcher {
            path: path.to_owned(),
            is_program: kind == Kind::Program,
            by_default,
            with_options,
            gaps: Vec::new(),
            guessed,
        }
    });
    let may_hide_options = |gap: &&Gap| match gap.place {
        Place::Span(span) => {
            matches!(gap.step, EVERY_STEP | 6)
                || gap.reason.contains("limit")
                || [
                    " -v ",
                    "--volume",
                    "--mount",
                    "--env",
                    "--cap-add",
                    "--privileged",
                ]
                .iter()
                .any(|option| loader.sources.text(span).contains(option))
        }
        _ => false,
    };
    let hiding = gaps.iter().filter(may_hide_options).take(limits::LAUNCHES);
    launcher.gaps = hiding
        .map(|gap| Gap {
            step: if gap.step == 6 { 6 } else { EVERY_STEP },
            ..gap.clone()
        })
        .collect();
    if launcher.starts_containers() {
        gaps.into_iter().for_each(|gap| loader.record(gap));
    } else if let Some(span) =
        unreached::launch(&file).filter(|_| kind != Kind::Readme && !kind.is_foreign())
    {
        loader.gap(
            1,
            span,
            "this starts a container, in a way that could not be followed",
        );
    }
    loader.take_recent();
    let machines = [&launcher.by_default, &launcher.with_options];
    image_builds::record(loader, &launcher.path, machines);
    launcher.gaps.extend(loader.take_recent());
    Some(launcher)
}

/// A program's file that starts a container, and leaves the mounts to its other files.
pub fn follow_part(loader: &mut Loader, path: &str) -> Option<Launcher> {
    let file = loader.sources.read(path, limits::SEARCHED_BYTES).ok()?;
    loader.spend(file.text.len() / 16);
    let scripts = [program::as_script(&file, false)?];
    loader.take_recent();
    let by_default = run(loader, &file, Kind::Program, &scripts, Given::Nothing);
    let with_options = run(loader, &file, Kind::Program, &scripts, Given::Anything);
    loader.gap(EVERY_STEP, file.span.part(0..0), PROGRAM_GAP);
    Some(Launcher {
        path: path.to_owned(),
        is_program: true,
        by_default,
        with_options,
        gaps: loader.take_recent(),
        guessed: None,
    })
}

/// A script that runs its agent on the host unless it is told otherwise is given that one option.
fn with_starting_option(loader: &mut Loader, file: &File, scripts: &[Code]) -> Option<Machine> {
    let is_taken = |option: &&str| {
        let mut ends = [")", "|", " |", "\""].into_iter();
        ends.any(|end| file.text.contains(&format!("{option}{end}")))
    };
    let options = STARTING_OPTIONS.split(' ').filter(is_taken).take(2);
    options
        .map(|option| run(loader, file, Kind::Shell, scripts, Given::Only(option)))
        .find(starts_container)
}

/// The options and variables that a launcher's user gives it.
#[derive(Clone, Copy, PartialEq)]
enum Given {
    Nothing,
    Only(&'static str),
    Anything,
}

fn run(loader: &mut Loader, file: &File, kind: Kind, scripts: &[Code], given: Given) -> Machine {
    let mut machine = Machine::default();
    machine.files.mount(HOST_PROJECT, Some(""), None);
    machine.files.mount(HOST_CHOSEN, Some(""), None);
    let path = paths::join(HOST_PROJECT, &file.path);
    let variable =
        |name: &str, value: &str| (name.to_owned(), Text::new(value, file.span.part(0..0)));
    let mut environment = BTreeMap::from(["0", "BASH_SOURCE"].map(|name| variable(name, &path)));
    if let Given::Only(option) = given {
        environment.extend([variable("@", option)]);
    }
    let context = Context {
        phase: Phase::Launch {
            options: given == Given::Anything,
        },
        user: "user",
        folder: if matches!(kind, Kind::Make | Kind::Just) {
            paths::parent(&path)
        } else {
            HOST_CHOSEN
        },
        environment: &environment,
    };
    for script in scripts {
        machine.run(loader, &Program::Shell(script.clone()), &context);
    }
    machine
}
