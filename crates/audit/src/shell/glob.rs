//! File name patterns, for the scripts that run or read every file of a folder.

use super::interpreter::{Interpreter, Status};
use crate::model::{Content, HOST_CHOSEN, Value};
use crate::syntax::shell::ast::{Part, Word};
use crate::{limits, paths};

impl Interpreter<'_> {
    /// The items of a `for` loop.
    pub fn loop_items(&mut self, words: &[Word]) -> Vec<Value> {
        let is_pattern = |part: &Part| matches!(part, Part::Literal(text) if text.contains('*'));
        let mut items = Vec::new();
        for word in words {
            for field in self.expand_all(std::slice::from_ref(word)) {
                match word.parts.iter().any(is_pattern) {
                    true => items.extend(self.glob(&field)),
                    false => items.push(field),
                }
            }
        }
        items
    }

    /// The known files that match, or else the pattern itself, as a shell leaves it.
    pub fn glob(&mut self, pattern: &Value) -> Vec<Value> {
        let path = self.absolute(pattern);
        // The folder that a launcher's user chooses need not have this project's files.
        if !path.contains('*') || paths::below(&path, HOST_CHOSEN).is_some() {
            return vec![pattern.clone()];
        }
        let mut matches = vec!["/".to_owned()];
        for part in path.split('/').take(limits::NESTING) {
            let mut next = Vec::new();
            for folder in &matches {
                let names = match part.contains('*') {
                    true => self.names_in(folder, part),
                    false => vec![part.to_owned()],
                };
                next.extend(names.iter().map(|name| paths::join(folder, name)));
            }
            next.truncate(limits::GLOB_MATCHES);
            matches = next;
        }
        self.spend(8 * matches.len());
        matches.retain(|path| self.holds(path));
        if matches.is_empty() {
            return vec![pattern.clone()];
        }
        matches.iter().map(|path| pattern.with_text(path)).collect()
    }

    pub fn holds(&self, path: &str) -> bool {
        self.machine.files.holds(path, &self.loader.sources)
    }

    fn names_in(&mut self, folder: &str, pattern: &str) -> Vec<String> {
        if self.exhausted() || pattern.len() > 256 {
            return Vec::new();
        }
        let (files, sources) = (&self.machine.files, &self.loader.sources);
        let mut names: Vec<_> = files
            .entries()
            .filter(|(path, _)| paths::parent(path) == folder)
            .map(|(path, _)| paths::name(path).to_owned())
            .collect();
        if let Some(Content::Project(path)) = files.get(folder, sources) {
            names.extend(sources.list(&path));
        }
        self.spend(8 + names.len() + self.machine.files.size() / 16);
        names.retain(|name| !name.starts_with('.') && paths::glob_matches(pattern, name));
        names.sort();
        names.dedup();
        names
    }

    /// `run-parts`, which runs each file of a folder.
    pub fn run_parts(&mut self, folder: &Value) -> Status {
        for script in self.glob(&folder.with_text(&format!("{}/*", folder.text))) {
            self.subshell(|this| this.descend(|this| this.call(&[script], this.span)));
        }
        Status::Likely
    }
}
