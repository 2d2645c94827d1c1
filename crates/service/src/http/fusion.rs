//! SandboxFusion's `/run_code`.
//!
//! Training frameworks score any error but HTTP 504 as a wrong answer. So a limit above the
//! server's is lowered to it, and whatever may work later is a 504.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use fumehood_policy::{Control, LimitChanges, Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::piston::limit;
use super::problem::Problem;
use super::record::Recorded;
use super::server::Shared;
use crate::engine::relative;
use crate::task::{Data, Dialect, Done, Error, Source, Stage, Task};

pub const ROUTE: &str = "/run_code";
/// Of one file's path. Each puts another copy in the reply.
const MOST_SPELLINGS: usize = 2;

/// Times are in seconds.
#[derive(Deserialize, JsonSchema)]
pub struct FusionRequest {
    code: String,
    language: String,
    stdin: Option<String>,
    #[serde(default = "usual_timeout")]
    compile_timeout: f64,
    #[serde(default = "usual_timeout")]
    run_timeout: f64,
    #[serde(rename = "memory_limit_MB")]
    memory_limit: Option<f64>,
    /// In base64.
    #[serde(default)]
    files: BTreeMap<String, Option<String>>,
    #[serde(default)]
    fetch_files: Vec<String>,
}

fn usual_timeout() -> f64 {
    10.0
}

#[derive(Serialize, JsonSchema)]
pub struct FusionReply {
    status: Verdict,
    message: String,
    compile_result: Option<FusionStage>,
    run_result: Option<FusionStage>,
    executor_pod_name: Option<String>,
    files: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
enum Verdict {
    Success,
    Failed,
    SandboxError,
}

#[derive(Serialize, JsonSchema)]
struct FusionStage {
    status: Ending,
    execution_time: f64,
    return_code: Option<i32>,
    stdout: String,
    stderr: String,
}

#[derive(Serialize, JsonSchema)]
enum Ending {
    Finished,
    Error,
    TimeLimitExceeded,
}

pub async fn run_code(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let answer = async {
        let (request, place) = server
            .intake
            .read::<FusionRequest>(body, &record.client)
            .await?;
        let asked_for = request.fetch_files.clone();
        let reply = match async { server.run(request.into_task()?, None, &record).await }.await {
            Err(Error::Invalid(message)) => FusionReply::bare(Verdict::SandboxError, message),
            done => FusionReply::of(&done?, &asked_for),
        };
        place.reply(reply)
    };
    answer.await.map_err(in_its_words)
}

/// Whatever may work later is a 504.
pub fn in_its_words(problem: Problem) -> Problem {
    if problem.status == StatusCode::TOO_MANY_REQUESTS || problem.status.is_server_error() {
        return Problem::new(StatusCode::GATEWAY_TIMEOUT, problem.message);
    }
    problem
}

impl FusionRequest {
    fn into_task(self) -> Result<Task, Error> {
        let decode = |(path, base64): (String, Option<String>)| {
            let base64 = base64.filter(|_| !path.contains("IGNORE_THIS_FILE"))?;
            let contents = Data::from_base64(&base64)
                .map_err(|error| Error::Invalid(format!("a file: {error}")));
            Some(contents.map(|contents| (path, contents)))
        };
        let memory = self
            .memory_limit
            .map(|mebibytes| (mebibytes * f64::from(1 << 20)).floor());
        Ok(Task {
            stdin: self.stdin.unwrap_or_default().into(),
            files: self
                .files
                .into_iter()
                .filter_map(decode)
                .collect::<Result<_, _>>()?,
            fetch: self.fetch_files,
            limits: LimitChanges {
                timeout: limit(Some(self.run_timeout))?,
                memory: limit(memory)?,
                ..LimitChanges::default()
            },
            compile_limits: LimitChanges {
                timeout: limit(Some(self.compile_timeout))?,
                ..LimitChanges::default()
            },
            is_lenient: true,
            dialect: Dialect::Fusion,
            ..Task::new(Source::Code {
                language: self.language,
                code: self.code.into(),
                name: None,
            })
        })
    }
}

impl FusionReply {
    fn bare(status: Verdict, message: String) -> Self {
        Self {
            status,
            message,
            compile_result: None,
            run_result: None,
            executor_pod_name: None,
            files: BTreeMap::new(),
        }
    }

    fn of(done: &Done, asked_for: &[String]) -> Self {
        let (status, message) = match &done.last().receipt.outcome {
            Outcome::Exited { code: 0 } => (Verdict::Success, String::new()),
            Outcome::Refused { reason } => (Verdict::SandboxError, reason.clone()),
            Outcome::Limit { limit } if ![Control::Time, Control::Cpu].contains(limit) => {
                (Verdict::Failed, format!("the {limit} limit ended the run"))
            }
            _ => (Verdict::Failed, String::new()),
        };
        // A client looks a file up as it spelt it.
        let mut spellings = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, asked) in asked_for
            .iter()
            .filter_map(|it| Some((relative(it).ok()?, it)))
        {
            spellings.entry(path).or_default().insert(asked);
        }
        let mut files = BTreeMap::new();
        for (path, data) in &done.files {
            let names = spellings.remove(path).unwrap_or([path].into());
            let names = names.into_iter().take(MOST_SPELLINGS);
            files.extend(names.map(|name| (name.clone(), data.to_base64())));
        }
        Self {
            compile_result: done.compile().map(Into::into),
            run_result: done.run().map(Into::into),
            files,
            ..Self::bare(status, message)
        }
    }
}

impl From<&Stage> for FusionStage {
    fn from(stage: &Stage) -> Self {
        let (status, return_code) = match &stage.receipt.outcome {
            Outcome::Exited { code } => (Ending::Finished, Some(*code)),
            Outcome::Signaled { signal } => (Ending::Finished, Some(-signal)),
            Outcome::Limit {
                limit: Control::Time | Control::Cpu,
            } => (Ending::TimeLimitExceeded, None),
            Outcome::Limit { .. } => (Ending::Finished, Some(-9)),
            _ => (Ending::Error, None),
        };
        Self {
            status,
            execution_time: stage.receipt.usage.wall_ms as f64 / 1000.0,
            return_code,
            stdout: stage.stdout(),
            stderr: stage.stderr(),
        }
    }
}
