//! Piston's `/api/v2/execute`.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use fumehood_policy::{Control, Limit, LimitChanges, Outcome, ValueError};
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::record::Recorded;
use super::server::Shared;
use crate::task::{Data, Dialect, Error, Runtime, Source, Stage, Task};

/// Times are in milliseconds and memory in bytes. 0 and -1 mean the server's limit.
#[derive(Deserialize, JsonSchema)]
pub struct PistonRequest {
    language: String,
    /// A semver range, or "*".
    version: String,
    /// The first that is not encoded is the main one.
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
    /// `base64` or `hex`. Any other is taken for `utf8`.
    encoding: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct PistonRuntime {
    language: String,
    version: String,
    aliases: Vec<String>,
    /// The package, if it has another name than the language.
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct Package {
    language: String,
    language_version: String,
    installed: bool,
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

/// To Piston, `sh` is Bash.
fn as_piston_names(
    Runtime {
        mut language,
        version,
        mut aliases,
    }: Runtime,
) -> PistonRuntime {
    let runtime = match language.as_str() {
        "c" | "c++" => Some("gcc"),
        "javascript" => Some("node"),
        _ => None,
    };
    match language.as_str() {
        "bash" => aliases.push("sh".into()),
        "sh" if aliases.iter().any(|it| it == "dash") => language = "dash".into(),
        _ => {}
    }
    PistonRuntime {
        language,
        version,
        aliases,
        runtime,
    }
}

pub async fn runtimes(
    State(server): Shared,
    Extension(record): Recorded,
) -> Result<Json<Vec<PistonRuntime>>, Problem> {
    let all = server.runtimes(&record.client).await?;
    Ok(Json(all.into_iter().map(as_piston_names).collect()))
}

pub async fn packages(server: Shared, record: Recorded) -> Result<Json<Vec<Package>>, Problem> {
    let Json(all) = runtimes(server, record).await?;
    let by_name = BTreeMap::from_iter(
        all.into_iter()
            .map(|it| (it.runtime.map_or(it.language, String::from), it.version)),
    );
    let package = |(language, language_version)| Package {
        language,
        language_version,
        installed: true,
    };
    Ok(Json(by_name.into_iter().map(package).collect()))
}

pub async fn execute(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let (request, place) = server
        .intake
        .read::<PistonRequest>(body, &record.client)
        .await?;
    let mut done = server.run(request.into_task()?, None, &record).await?;
    let runtime = done
        .runtime
        .take()
        .ok_or_else(|| Error::Failed("no version was found".into()))?;
    let version = runtime.version.clone();
    let reply = PistonReply {
        language: as_piston_names(runtime).language,
        version,
        run: done.last().into(),
        compile: done.compile().map(Into::into),
    };
    place.reply(reply)
}

impl PistonRequest {
    fn into_task(self) -> Result<Task, Error> {
        // Piston refuses a request whose files are all encoded. Version 0.1.0 ran the first.
        let main = self
            .files
            .iter()
            .position(PistonFile::is_text)
            .unwrap_or_default();
        let (mut files, mut name) = (BTreeMap::new(), String::new());
        for (number, file) in self.files.into_iter().enumerate() {
            let (path, contents) = file.decode(number)?;
            if number == main {
                name.clone_from(&path);
            }
            // A later file replaces an earlier one of the same name.
            files.insert(path, contents);
        }
        let code = files.remove(&name);
        let code = code.ok_or_else(|| {
            Error::Invalid("files must include at least one utf8 encoded file".into())
        })?;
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
            dialect: Dialect::Piston,
            ..Task::new(Source::Code {
                language: self.language,
                code,
                name: Some(name),
            })
        })
    }
}

impl PistonFile {
    fn is_text(&self) -> bool {
        !matches!(self.encoding.as_deref(), Some("base64" | "hex"))
    }

    fn decode(self, number: usize) -> Result<(String, Data), Error> {
        let contents = match self.encoding.as_deref() {
            Some("base64") => Data::from_base64(&self.content),
            Some("hex") => hex::decode(self.content)
                .map(Data)
                .map_err(|error| error.to_string()),
            _ => Ok(self.content.into()),
        };
        let contents =
            contents.map_err(|error| Error::Invalid(format!("a file's content: {error}")))?;
        let name = self.name.filter(|name| !name.is_empty());
        Ok((
            name.unwrap_or_else(|| format!("file{number}.code")),
            contents,
        ))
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
                Some(format!("Exited with error status {code}")),
            ),
            Outcome::Signaled { signal } => (
                None,
                named(*signal),
                Some("SG"),
                Some(format!("Caught fatal signal {signal}")),
            ),
            Outcome::Limit { limit } => {
                let (status, message) = match limit {
                    Control::Time => ("TO", "Time limit exceeded (wall clock)".into()),
                    Control::Cpu => ("TO", "Time limit exceeded".into()),
                    Control::Output if stderr.len() > stdout.len() => {
                        ("EL", "stderr length exceeded".into())
                    }
                    Control::Output => ("OL", "stdout length exceeded".into()),
                    _ => ("SG", format!("the {limit} limit ended it")),
                };
                (
                    None,
                    named(Signal::SIGKILL as i32),
                    Some(status),
                    Some(message),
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
