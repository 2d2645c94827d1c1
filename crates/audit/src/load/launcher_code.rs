//! A launcher in any language, as the shell scripts that stand for it.

use std::rc::Rc;

use super::discover::LauncherKind as Kind;
use super::program;
use crate::catalog::engines;
use crate::loader::Loader;
use crate::model::{EVERY_STEP, PROGRAM_GAP};
use crate::source::{File, Span};
use crate::syntax::code::Code;
use crate::syntax::just::Justfile;
use crate::syntax::make::Makefile;
use crate::syntax::{batch, embedded, fish, markdown, powershell};
use crate::{limits, paths};

/// The files that a Makefile includes. An env file is the user's own, whatever the project holds.
fn included(loader: &mut Loader, pattern: &str) -> Vec<Rc<File>> {
    let (folder, pattern) = (paths::parent(pattern), paths::name(pattern));
    let names = match pattern.contains('*') && pattern.len() < 256 && !loader.exhausted() {
        true => loader.sources.list(folder),
        false => vec![pattern.to_owned()],
    };
    loader.spend(names.len());
    let chosen = names.iter().filter(|name| {
        !name.contains(".env") && (*name == pattern || paths::glob_matches(pattern, name))
    });
    chosen
        .take(limits::GLOB_MATCHES)
        .filter_map(|name| {
            loader
                .sources
                .read(&paths::join(folder, name), limits::FILE_BYTES)
                .ok()
        })
        .collect()
}

pub fn scripts(
    loader: &mut Loader,
    file: &Rc<File>,
    kind: Kind,
    guessed: &mut Option<Span>,
) -> Vec<Code> {
    let (scripts, steps) = match kind {
        Kind::Shell => return vec![Code::verbatim(&file.text, file.span)],
        Kind::Fish => {
            loader.spend(file.text.len() / 4);
            loader.gap(
                6,
                file.span.part(0..0),
                "this fish script was followed as the nearest bash, without fish's own commands",
            );
            return vec![fish::to_bash(file)];
        }
        Kind::PowerShell | Kind::Batch => {
            loader.spend(file.text.len() / 4);
            loader.gap(EVERY_STEP, file.span.part(0..0), PROGRAM_GAP);
            return vec![match kind {
                Kind::Batch => batch::to_bash(file),
                _ => powershell::to_bash(file),
            }];
        }
        Kind::Readme => (markdown::code_blocks(file), 0),
        Kind::Embedded => {
            loader.gap(EVERY_STEP, file.span.part(0..0), PROGRAM_GAP);
            (embedded::commands(file), file.text.len() / 16)
        }
        Kind::Program => {
            loader.spend(file.text.len() / 16);
            loader.gap(EVERY_STEP, file.span.part(0..0), PROGRAM_GAP);
            // A command in one string may have a form that the program's tokens do not show.
            let has_mount =
                |command: &Code| command.text.contains("\"-v\"") && command.text.contains(":/");
            return match program::as_script(file, true) {
                Some(script) => vec![script],
                None => embedded::commands(file)
                    .into_iter()
                    .filter(has_mount)
                    .collect(),
            };
        }
        Kind::Make => {
            let folder = paths::parent(&file.path);
            let mut include = |pattern: &str| included(loader, &paths::join(folder, pattern));
            let mut makefile = Makefile::parse(file, &mut include);
            let (scripts, guesses): (Vec<_>, Vec<_>) = makefile.scripts().into_iter().unzip();
            let mut pairs = scripts.iter().zip(guesses);
            *guessed =
                pairs.find_map(|(script, guess)| guess.filter(|_| script.text.contains(" run ")));
            (scripts, makefile.steps)
        }
        Kind::Just => {
            let mut justfile = Justfile::new(file);
            (justfile.scripts(), justfile.steps)
        }
    };
    loader.spend(steps);
    if steps > limits::SCRIPT_STEPS {
        loader.gap(
            1,
            file.span.part(0..0),
            "this file's variables expand past the limit",
        );
    }
    scripts
        .into_iter()
        .filter(|script| engines::mentions_engine(&script.text))
        .collect()
}
