//! A project in a temporary folder.

use std::fs;
use std::path::PathBuf;

use fumehood_audit::{Audit, Format, Options};
use serde_json::Value;

pub const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";

pub struct Project {
    /// Holds `root`, so that a test can put things beside the project.
    pub outside: tempfile::TempDir,
    pub root: PathBuf,
}

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let outside = tempfile::tempdir().unwrap();
        let project = Self {
            root: outside.path().join("app"),
            outside,
        };
        fs::create_dir(&project.root).unwrap();
        files
            .iter()
            .for_each(|(path, text)| project.write(path, text));
        project
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn audit(&self) -> Audit {
        Audit::of(&self.root, &Options::default()).unwrap()
    }

    pub fn json(&self) -> Json {
        self.json_with(&Options::default())
    }

    pub fn json_with(&self, options: &Options) -> Json {
        Json(
            serde_json::from_str(
                &Audit::of(&self.root, options)
                    .unwrap()
                    .report()
                    .render(Format::Json),
            )
            .unwrap(),
        )
    }
}

pub struct Json(pub Value);

fn place(location: &Value) -> String {
    format!(
        "{}:{}",
        location["path"].as_str().unwrap_or(""),
        location["line"]
    )
}

impl Json {
    pub fn list(&self, key: &str) -> &[Value] {
        self.0[key].as_array().unwrap()
    }

    pub fn findings<'a>(&'a self, rule: &'a str) -> impl Iterator<Item = &'a Value> {
        self.list("findings")
            .iter()
            .filter(move |finding| finding["rule"] == rule)
    }

    /// A rule's findings, each as `severity path:line`.
    pub fn of(&self, rule: &str) -> Vec<String> {
        self.findings(rule)
            .map(|finding| {
                format!(
                    "{} {}",
                    finding["severity"].as_str().unwrap(),
                    place(&finding["locations"][0])
                )
            })
            .collect()
    }

    fn unanalysed(&self, error: bool) -> Vec<String> {
        let gaps = self
            .list("not_analysed")
            .iter()
            .filter(|gap| gap["error"] == error);
        gaps.map(|gap| format!("{} {}", place(gap), gap["reason"].as_str().unwrap()))
            .collect()
    }

    pub fn errors(&self) -> Vec<String> {
        self.unanalysed(true)
    }

    pub fn has_gap(&self, part: &str) -> bool {
        self.unanalysed(false).iter().any(|gap| gap.contains(part))
    }

    pub fn status(&self, step: usize) -> &Value {
        &self.0["checklist"][step - 1]["status"]
    }
}
