//! fumehood's own request and reply, which HTTP and MCP share.

use std::collections::BTreeMap;

use fumehood_policy::{LimitChanges, Receipt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::task::{Data, Done, Error, Source, Stage, Stages, Task};

/// Give `language` and `code`, or else `command`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "language": "python", "code": "print(6 * 7)" }))]
pub struct Request {
    /// Such as python, javascript, bash, c, cpp, rust, go or java.
    pub language: Option<String>,
    /// The whole program.
    pub code: Option<String>,
    /// A program on the PATH or among the files, and its arguments. No shell reads them.
    pub command: Option<Vec<String>>,
    /// Arguments for the program.
    pub args: Vec<String>,
    /// Its standard input.
    pub stdin: Option<Data>,
    /// Files to put in the working folder, by relative path.
    pub files: BTreeMap<String, Data>,
    /// Files, folders or patterns such as "*.png" to bring back from the working folder.
    pub fetch: Vec<String>,
    /// Limits on the program. None may be above the server's.
    pub limits: Option<LimitChanges>,
    /// Limits on its compiler.
    pub compile_limits: Option<LimitChanges>,
}

impl Request {
    pub fn into_task(self) -> Result<Task, Error> {
        let source = match (self.language, self.code, self.command) {
            (Some(language), Some(code), None) => Source::Code {
                language,
                code: code.into(),
                name: None,
            },
            (None, None, Some(command)) => Source::Command(command),
            _ => {
                return Err(Error::Invalid(
                    "give `language` and `code`, or else `command`".into(),
                ));
            }
        };
        Ok(Task {
            args: self.args,
            stdin: self.stdin.unwrap_or_default(),
            files: self.files,
            fetch: self.fetch,
            limits: self.limits.unwrap_or_default(),
            compile_limits: self.compile_limits.unwrap_or_default(),
            ..Task::new(source)
        })
    }
}

/// What one sandbox printed, with U+FFFD for what is not UTF-8, and its receipt.
#[derive(Serialize, JsonSchema)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub receipt: Receipt,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StageName {
    Compile,
    Run,
}

#[derive(Serialize, JsonSchema)]
pub struct Reply {
    /// `compile` if the compiler failed. The output and the receipt are then its own.
    pub stage: StageName,
    #[serde(flatten)]
    pub output: Output,
    pub files: BTreeMap<String, Data>,
    /// What `fetch` matched but could not bring back, with the reason.
    pub skipped: BTreeMap<String, String>,
    /// The compiler's part, if it succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compile: Option<Output>,
}

impl From<Stage> for Output {
    fn from(stage: Stage) -> Self {
        Self {
            stdout: stage.stdout(),
            stderr: stage.stderr(),
            receipt: stage.receipt,
        }
    }
}

impl From<Done> for Reply {
    fn from(done: Done) -> Self {
        let (stage, last, compile) = match done.stages {
            Stages::Ran { compile, run } => (StageName::Run, run, compile),
            Stages::NotCompiled(compile) => (StageName::Compile, compile, None),
        };
        Self {
            stage,
            output: last.into(),
            files: done.files,
            skipped: done.skipped,
            compile: compile.map(|compile| (*compile).into()),
        }
    }
}
