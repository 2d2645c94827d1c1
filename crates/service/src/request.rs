//! fumehood's own request and reply, which HTTP and MCP share.

use std::collections::BTreeMap;

use fumehood_policy::{LimitChanges, Receipt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::compare::{Comparison, USUAL_TOLERANCE};
use crate::task::{
    Case, Checker, Data, Dialect, Done, Error, Graded, Grading, Source, Stage, Stages, Task,
    Verdict,
};

const MAX_CASES: usize = 1000;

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
    /// Where the program starts, if not in the working folder. "." is the workspace, if there is one.
    pub cwd: Option<String>,
    /// Runs the program once for each, in a fresh sandbox, and gives each a verdict.
    pub cases: Option<Vec<Case>>,
    /// How a case's output must match what it expects.
    pub compare: Option<Comparison>,
    /// For `float`: the absolute or relative error that is allowed, 1e-6 by default.
    pub tolerance: Option<f64>,
    /// A program that judges each case's output, in place of `compare`.
    pub checker: Option<Checker>,
    /// Skips the cases after the first that is not accepted.
    pub stop_at_first_failure: Option<bool>,
}

impl Request {
    fn take_grading(&mut self) -> Result<Option<Grading>, Error> {
        let has_options = self.compare.is_some()
            || self.checker.is_some()
            || self.stop_at_first_failure.is_some();
        let problem = match self.cases.take() {
            _ if self.tolerance.is_some() && self.compare != Some(Comparison::Float) => {
                "`tolerance` needs \"compare\": \"float\"".into()
            }
            _ if self.tolerance.is_some_and(|it| it < 0.0) => "`tolerance` is negative".into(),
            None if has_options => {
                "`compare`, `checker` and `stop_at_first_failure` need `cases`".into()
            }
            None => return Ok(None),
            Some(cases) if !(1..=MAX_CASES).contains(&cases.len()) => {
                format!("`cases` holds from 1 to {MAX_CASES}")
            }
            Some(_)
                if self.stdin.as_ref().is_some_and(|it| !it.0.is_empty())
                    || !self.fetch.is_empty() =>
            {
                "with `cases`, each has its own `stdin`, and there is no `fetch`".into()
            }
            Some(_) if self.compare.is_some() && self.checker.is_some() => {
                "give `compare` or `checker`, and not both".into()
            }
            Some(cases) => {
                return Ok(Some(Grading {
                    cases,
                    compare: self.compare.unwrap_or_default(),
                    tolerance: self.tolerance.unwrap_or(USUAL_TOLERANCE),
                    checker: self.checker.take(),
                    stop_at_first_failure: self.stop_at_first_failure.unwrap_or_default(),
                }));
            }
        };
        Err(Error::Invalid(problem))
    }

    pub fn into_task(mut self) -> Result<Task, Error> {
        let grading = self.take_grading()?;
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
            cwd: self.cwd,
            dialect: grading
                .as_ref()
                .map_or(Dialect::Native, |_| Dialect::Graded),
            grading,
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
    /// One for each of the request's. The output and the receipt above are then those of the first
    /// that failed, or else of the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseReply>,
}

#[derive(Serialize, JsonSchema)]
pub struct CaseReply {
    verdict: Verdict,
    stdout: String,
    stderr: String,
    /// Null if it was skipped.
    receipt: Option<Receipt>,
    /// Whether it printed more than the reply has room for. All of that was judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    /// What the checker said.
    #[serde(skip_serializing_if = "Option::is_none")]
    feedback: Option<String>,
}

impl From<Graded> for CaseReply {
    fn from(case: Graded) -> Self {
        Self {
            verdict: case.verdict,
            stdout: case.stage.as_ref().map(Stage::stdout).unwrap_or_default(),
            stderr: case.stage.as_ref().map(Stage::stderr).unwrap_or_default(),
            receipt: case.stage.map(|stage| stage.receipt),
            truncated: case.is_truncated,
            feedback: case.feedback,
        }
    }
}

impl From<Stage> for Output {
    fn from(mut stage: Stage) -> Self {
        let [stdout, stderr] = stage.take_output();
        Self {
            stdout,
            stderr,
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
            cases: done.cases.into_iter().map(Into::into).collect(),
            stage,
            output: last.into(),
            files: done.files,
            skipped: done.skipped,
            compile: compile.map(|compile| (*compile).into()),
        }
    }
}
