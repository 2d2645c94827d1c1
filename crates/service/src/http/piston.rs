//! Piston's `/api/v2/execute`.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use fumehood_policy::{Control, Limit, LimitChanges, Outcome, ValueError};
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::server::Shared;
use crate::task::{Data, Error, Source, Stage, Task};

/// Times are in milliseconds and memory in bytes. 0 and -1 mean the server's limit.
#[derive(Deserialize, JsonSchema)]
pub struct PistonRequest {
    language: String,
    /// A semver range, or "*".
    version: String,
    /// The first is the main one.
    files: Vec<PistonFile>,
    stdin: Option<String>,
    args: Option<Vec<String>>,
    compile_timeout: Option<f64>,
    compile_cpu_time: Option<f64>,
    compile_memory_limit: Option<f64>,
    run_timeout: Option<f64>,
    run_cpu_time: Option<f64>,
    run_memory_limit: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct PistonFile {
    name: Option<String>,
    content: String,
    encoding: Option<Encoding>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Utf8,
    Base64,
    Hex,
}

#[derive(Serialize, JsonSchema)]
pub struct PistonReply {
    language: String,
    version: String,
    /// The compiler's stage again, if it failed.
    run: PistonStage,
    #[serde(skip_serializing_if = "Option::is_none")]
    compile: Option<PistonStage>,
}

#[derive(Serialize, JsonSchema)]
struct PistonStage {
    stdout: String,
    stderr: String,
    output: String,
    code: Option<i32>,
    signal: Option<String>,
    message: Option<String>,
    status: Option<&'static str>,
    cpu_time: u64,
    wall_time: u64,
    memory: u64,
}

pub async fn execute(State(server): Shared, body: Body) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<PistonRequest>(body).await?;
    let mut done = server.run(request.into_task()?, None).await?;
    let runtime = done
        .runtime
        .take()
        .ok_or_else(|| Error::Failed("no version was found".into()))?;
    let reply = PistonReply {
        language: runtime.language,
        version: runtime.version,
        run: done.last().into(),
        compile: done.compile().map(Into::into),
    };
    server.intake.reply(reply, place)
}

impl PistonRequest {
    fn into_task(self) -> Result<Task, Error> {
        let mut given = self.files.into_iter().map(PistonFile::decode);
        let (name, code) = given
            .next()
            .ok_or_else(|| Error::Invalid("files must hold at least one file".into()))??;
        let mut files = BTreeMap::new();
        for (file, number) in given.zip(1..) {
            let (name, contents) = file?;
            if files
                .insert(
                    name.unwrap_or_else(|| format!("file{number}.code")),
                    contents,
                )
                .is_some()
            {
                return Err(Error::Invalid(format!(
                    "files[{number}] has an earlier file's name"
                )));
            }
        }
        let mut stdin = self.stdin.unwrap_or_default();
        if !stdin.ends_with('\n') {
            stdin.push('\n');
        }
        Ok(Task {
            args: self.args.unwrap_or_default(),
            stdin: stdin.into(),
            files,
            limits: limits(self.run_timeout, self.run_cpu_time, self.run_memory_limit)?,
            compile_limits: limits(
                self.compile_timeout,
                self.compile_cpu_time,
                self.compile_memory_limit,
            )?,
            version: Some(self.version),
            ..Task::new(Source::Code {
                language: self.language,
                code,
                name,
            })
        })
    }
}

impl PistonFile {
    fn decode(self) -> Result<(Option<String>, Data), Error> {
        let contents = match self.encoding {
            None | Some(Encoding::Utf8) => Ok(self.content.into()),
            Some(Encoding::Base64) => Data::from_base64(&self.content),
            Some(Encoding::Hex) => hex::decode(self.content)
                .map(Data)
                .map_err(|error| error.to_string()),
        };
        let contents =
            contents.map_err(|error| Error::Invalid(format!("a file's content: {error}")))?;
        Ok((self.name.filter(|name| !name.is_empty()), contents))
    }
}

fn limits(
    timeout: Option<f64>,
    cpu_time: Option<f64>,
    memory: Option<f64>,
) -> Result<LimitChanges, Error> {
    Ok(LimitChanges {
        timeout: limit(timeout.map(|millis| millis / 1000.0))?,
        cpu_time: limit(cpu_time.map(|millis| millis / 1000.0))?,
        memory: limit(memory.map(f64::floor))?,
        ..LimitChanges::default()
    })
}

/// A number of seconds or bytes, of which only a positive one asks for anything.
pub fn limit<T: std::str::FromStr<Err = ValueError>>(
    number: Option<f64>,
) -> Result<Option<Limit<T>>, Error> {
    let asked = number
        .filter(|number| *number > 0.0)
        .map(|number| number.to_string().parse());
    asked
        .transpose()
        .map_err(|error: ValueError| Error::Invalid(error.to_string()))
}

impl From<&Stage> for PistonStage {
    fn from(stage: &Stage) -> Self {
        let (stdout, stderr, usage) = (stage.stdout(), stage.stderr(), stage.receipt.usage);
        let named = |signal| {
            Some(
                Signal::try_from(signal)
                    .map_or_else(|_| format!("SIG{signal}"), |it| it.to_string()),
            )
        };
        let (code, signal, status, message) = match &stage.receipt.outcome {
            Outcome::Exited { code: 0 } => (Some(0), None, None, None),
            Outcome::Exited { code } => (
                Some(*code),
                None,
                Some("RE"),
                Some(format!("it exited with status {code}")),
            ),
            Outcome::Signaled { signal } => (
                None,
                named(*signal),
                Some("SG"),
                Some(format!("signal {signal} ended it")),
            ),
            Outcome::Limit { limit } => {
                let status = match limit {
                    Control::Time | Control::Cpu => "TO",
                    Control::Output if stderr.len() > stdout.len() => "EL",
                    Control::Output => "OL",
                    _ => "SG",
                };
                (
                    None,
                    named(Signal::SIGKILL as i32),
                    Some(status),
                    Some(format!("the {limit} limit ended it")),
                )
            }
            Outcome::Refused { reason } => (None, None, Some("XX"), Some(reason.clone())),
            _ => (None, None, Some("XX"), None),
        };
        Self {
            output: stage.text(|_| true),
            stdout,
            stderr,
            code,
            signal,
            message,
            status,
            cpu_time: usage.cpu_ms,
            wall_time: usage.wall_ms,
            memory: usage.peak_memory_bytes,
        }
    }
}
