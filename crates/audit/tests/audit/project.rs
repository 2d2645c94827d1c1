//! A project in a temporary folder.

use std::fs;
use std::path::PathBuf;

use fumehood_audit::{Audit, Format, Options};
use serde_json::Value;

pub const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";
pub const ROOT: &str = "become_root";
pub const NETWORK: &str = "reach_any_host";
pub const RESTRICTIONS: &str = "change_restrictions";
pub const CREDENTIALS: &str = "read_host_credentials";
pub const HOST: &str = "run_code_on_host";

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
        Json::from(&Audit::of(&self.root, options).unwrap())
    }

    pub fn json_of_container(&self, description: &str) -> Json {
        Json::from(&Audit::of_container(&self.root, description, &Options::default()).unwrap())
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
    pub fn from(audit: &Audit) -> Self {
        Self(serde_json::from_str(&audit.report().render(Format::Json)).unwrap())
    }

    /// The first container's answer, with the places in its chain.
    pub fn answer(&self, question: &str) -> String {
        let answer = &self.0["answers"][0][question];
        let places = answer["chain"].as_array().unwrap().iter().map(place);
        [answer["answer"].as_str().unwrap().to_owned()]
            .into_iter()
            .chain(places)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn verdict(&self, question: &str) -> &str {
        self.0["answers"][0][question]["answer"].as_str().unwrap()
    }

    pub fn verdicts(&self) -> [&str; 5] {
        [ROOT, NETWORK, RESTRICTIONS, CREDENTIALS, HOST].map(|question| self.verdict(question))
    }

    pub fn mode(&self) -> &str {
        self.0["firewalls"][0]["mode"].as_str().unwrap()
    }

    pub fn allowed(&self) -> Vec<&str> {
        self.0["firewalls"][0]["allowed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|allowed| allowed["host"].as_str().unwrap())
            .collect()
    }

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
