//! The files and commands of a task, for a sandbox that has other work in it too.

use std::collections::BTreeMap;

use fumehood_policy::Limits;

use super::ceilings::Allowance;
use super::paths;
use super::program::Program;
use super::python::{self, Buffering};
use super::sandboxes::Sandboxes;
use crate::task::{Data, Error, Source, Task};

/// Paths are from the working folder.
pub struct Recipe {
    pub files: Vec<(String, Data)>,
    /// What is to be removed afterwards, if it is not empty.
    pub own_path: String,
    /// Where the compiler runs, and where the words that are marked start.
    pub folder: String,
    pub compile: Option<Vec<String>>,
    pub words: Vec<(String, bool)>,
    pub variables: BTreeMap<String, String>,
    pub fetch: Vec<String>,
}

impl Recipe {
    /// The code takes the place of no file. A script lies among the others, which it can import, with a name
    /// that starts with `own_name`. What is compiled has a folder of that name, with copies of the request's files.
    pub fn new(
        sandboxes: &Sandboxes,
        task: Task,
        own_name: &str,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (mut source, given) = (task.source, paths::files(task.files)?);
        let mut own_path = String::new();
        if let Source::Code { language, name, .. } = &mut source {
            let (_, language) = sandboxes.languages.find(language, task.dialect)?;
            own_path = own_name.into();
            if language.is_named_freely() {
                own_path += &format!("_{}", language.file.replace('/', "_"));
                *name = Some(own_path.clone());
            }
        }
        let folder = if own_path == own_name { own_name } else { "" };
        let beside = Vec::from_iter(
            given
                .iter()
                .filter(|_| !folder.is_empty())
                .map(|(path, it)| (path.clone(), it.clone())),
        );
        let program = Program::new(sandboxes, source, task.args, given, task.dialect)?;
        let mut step = program.step(Allowance::by_the_clock(limits));
        let unbuffered = python::for_descendants(&sandboxes.policy, Buffering::Never);
        (step.variables)
            .extend(unbuffered.map(|(name, value)| (name.into(), value.to_string_lossy().into())));
        let marks = program
            .own_files(&limits)
            .into_iter()
            .chain(std::iter::repeat(false));
        let (words, variables) = (step.words.into_iter().zip(marks).collect(), step.variables);
        let compile = program.compiler(&limits);
        let placed = |(path, data)| match folder.is_empty() {
            true => (path, data),
            false => (format!("{folder}/{path}"), data),
        };
        Ok(Self {
            files: program
                .files
                .into_iter()
                .map(placed)
                .chain(beside)
                .collect(),
            own_path,
            folder: folder.into(),
            compile,
            words,
            variables,
            fetch: paths::patterns(&task.fetch)?,
        })
    }
}
