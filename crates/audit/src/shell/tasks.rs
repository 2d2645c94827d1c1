//! Task runners in hooks. A script in package.json is followed; other runners' files are not.

use super::interpreter::Interpreter;
use crate::model::{Phase, Value};
use crate::paths;
use crate::syntax::json;

impl Interpreter<'_> {
    pub fn run_task(&mut self, runner: &str, arguments: &[Value]) {
        if !matches!(self.phase, Phase::Hook(_)) {
            return;
        }
        let words: Vec<_> = arguments.iter().map(|word| word.text.as_str()).collect();
        let followed = match (runner, words.as_slice()) {
            (_, ["--version"]) => true,
            ("npm" | "pnpm" | "yarn", ["run" | "run-script", task, ..]) => {
                self.package_script(task)
            }
            // These take a script's name where they take their own commands.
            ("pnpm" | "yarn", [task, ..]) => {
                self.package_script(task);
                true
            }
            _ => !matches!(runner, "make" | "just" | "task" | "rake"),
        };
        if !followed {
            self.loader.gap(
                self.phase.step(),
                self.span,
                format!("the commands that `{runner}` runs were not followed"),
            );
        }
    }

    /// Returns whether the script was found.
    fn package_script(&mut self, task: &str) -> bool {
        let path = paths::join(&self.process.folder, "package.json");
        let manifest = self.open(&path).0.and_then(|file| json::parse(&file).ok());
        let Some(script) = manifest.and_then(|manifest| manifest.at(&["scripts", task])?.text())
        else {
            return false;
        };
        let name = format!("{path} {task}");
        if !self.running.contains(&name) {
            self.running.push(name);
            self.subshell(|this| this.run_value(&Value::known(script.value, script.span)));
            self.running.pop();
        }
        true
    }
}
