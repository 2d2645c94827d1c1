//! The files of settings that a launcher's user writes, and that the project does not hold.

use std::rc::Rc;

use super::interpreter::Interpreter;
use crate::catalog::{agents, secrets};
use crate::limits;
use crate::model::{Content, Origin, Phase, Value};
use crate::paths;
use crate::source::UNKNOWN;
use crate::syntax::dotenv;

const EXAMPLE_ENDINGS: &[&str] = &["example", "template", "sample", "dist"];

impl Interpreter<'_> {
    /// What `read` gives if its input is not known.
    pub fn unknown_line(&self) -> Value {
        let mut line = Value::derived(self.input.iter(), self.span);
        let is_users = |path: &str| {
            !["/proc/", "/sys/", "/etc/"]
                .iter()
                .any(|top| path.starts_with(top))
        };
        if self.phase.is_launch() && line.unread_files().any(is_users) {
            line.origins.push(Rc::new(Origin::Setting));
        }
        line
    }

    /// What `=~` captures from a line of settings is a setting too.
    pub fn capture_setting(&mut self, test: &[Value]) {
        if let [line, operator, ..] = test
            && operator.text == "=~"
            && self.phase.is_launch()
        {
            let captured = match line.is_setting() {
                true => line.clone(),
                false => Value::unknown(line.span),
            };
            self.set("BASH_REMATCH", vec![captured]);
        }
    }

    /// Whether a comparison only holds if the user has written such a setting. A user is expected
    /// to write its keys.
    pub fn asks_for_setting(&self, subject: &Value, wanted: &Value) -> bool {
        self.phase == Phase::Launch { options: false }
            && subject.is_setting()
            && !wanted.text.is_empty()
            && !wanted.text.contains(['*', '?', '[', UNKNOWN])
            && !secrets::names_secret(&wanted.text)
    }

    /// A launcher that always sources a file of the user's is run with that file's example.
    pub fn take_example(&mut self, path: &str) {
        let sources = &mut self.loader.sources;
        let Some(Content::Project(own)) = self.machine.files.get(path, sources) else {
            return;
        };
        if !self.phase.is_launch() || self.forks > 0 || sources.exists(&own) {
            return;
        }
        let read = |ending| {
            sources
                .read(&format!("{own}.{ending}"), limits::SEARCHED_BYTES)
                .ok()
        };
        let Some(example) = EXAMPLE_ENDINGS.iter().find_map(read) else {
            return;
        };
        self.spend(example.text.len() / 16 + example.text.lines().count() * limits::VARIABLE_STEPS);
        let is_folder =
            |it: &str| it.starts_with('/') && !it.contains(':') && !it.ends_with(".sock");
        for entry in dotenv::parse(&example).into_iter().flatten() {
            // The user fills a key or a folder in, so it stays the host's.
            if let Some(value) = entry.value
                && !value.value.is_empty()
                && !value.value.contains(['$', '`', '('])
                && !is_folder(&value.value)
                && !secrets::may_hold_secret(&entry.name.value)
                && !secrets::names_secret(&entry.name.value)
            {
                self.set(
                    &entry.name.value,
                    vec![Value::known(value.value, value.span)],
                );
            }
        }
    }

    /// A launcher with a script for each agent sources the one that is chosen at run time. The first
    /// stands for them all.
    pub fn use_agents_script(&mut self, path: &str) {
        let Some(Content::Project(own)) = self.machine.files.get(path, &self.loader.sources) else {
            return;
        };
        let (folder, pattern) = (paths::parent(&own), paths::name(&own).replace(UNKNOWN, "*"));
        if !self.phase.is_launch() || !paths::name(&own).contains(UNKNOWN) || pattern.len() > 64 {
            return;
        }
        let names = self.loader.sources.list(folder);
        self.spend(names.len());
        let is_chosen =
            |name: &&String| agents::runs_agent(name) && paths::glob_matches(&pattern, name);
        if let Some(name) = names.iter().find(is_chosen).filter(|_| !folder.is_empty()) {
            self.machine
                .files
                .put(path, Content::Project(paths::join(folder, name)));
        }
    }
}
