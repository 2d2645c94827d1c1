//! What every front end asks of an engine, and what it gets back. Both cross the queue as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use fumehood_policy::{LimitChanges, Limits, Outcome, Receipt};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::compare::Comparison;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Source {
    Code {
        language: String,
        code: Data,
        /// The code's file, if it is not to have the language's usual name.
        name: Option<String>,
    },
    Command(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Task {
    pub source: Source,
    pub args: Vec<String>,
    pub stdin: Data,
    pub files: BTreeMap<String, Data>,
    pub fetch: Vec<String>,
    pub limits: LimitChanges,
    pub compile_limits: LimitChanges,
    /// Whether a limit above the ceiling is taken to mean the ceiling, and not refused.
    pub is_lenient: bool,
    /// A range that the language's version must be in.
    pub version: Option<String>,
    // A job that version 0.1.0 queued has none of these.
    #[serde(default)]
    pub request_id: String,
    #[serde(default)]
    pub client: Client,
    #[serde(default)]
    pub dialect: Dialect,
    pub cwd: Option<String>,
    pub grading: Option<Grading>,
    /// For Python to run before the code.
    #[serde(skip)]
    pub prelude: Option<&'static str>,
    /// Lets the command be fumehood itself. Nothing that arrives from outside can set it.
    #[serde(skip)]
    pub shows_fumehood: bool,
}

impl Task {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            args: Vec::new(),
            stdin: Data::default(),
            files: BTreeMap::new(),
            fetch: Vec::new(),
            limits: LimitChanges::default(),
            compile_limits: LimitChanges::default(),
            is_lenient: false,
            version: None,
            request_id: String::new(),
            client: Client::default(),
            dialect: Dialect::Native,
            cwd: None,
            grading: None,
            prelude: None,
            shows_fumehood: false,
        }
    }
}

/// The holder of a token. The name is empty where there is just one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Client {
    pub name: String,
    /// Stands for its token, as the owner of sandboxes. It is empty if a request had no valid one.
    #[serde(skip)]
    pub key: String,
    pub share: u32,
    /// The sum of its own and every other client's.
    #[serde(default)]
    pub all_shares: u32,
    /// Its own ceilings, which can only lower the server's.
    pub limits: LimitChanges,
    pub compile_limits: LimitChanges,
}

impl Client {
    pub fn has_ceilings(&self) -> bool {
        [self.limits, self.compile_limits].map(Limits::from) != [Limits::default(); 2]
    }
}

/// Whose names for files and languages, and whose compiler options, a task expects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Native,
    Graded,
    Piston,
    Fusion,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grading {
    pub cases: Vec<Case>,
    pub compare: Comparison,
    pub tolerance: f64,
    pub checker: Option<Checker>,
    pub stop_at_first_failure: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub stdin: Data,
    /// Without it or a checker, any output is accepted.
    pub expected: Option<Data>,
    /// In place of the request's.
    #[schemars(skip_serializing_if = "always")]
    pub limits: LimitChanges,
}

/// Keeps a default of eight nulls out of the schema.
fn always<T>(_: &T) -> bool {
    true
}

/// It is given the paths of the input and of the expected answer, and the program's output as its
/// standard input. It exits with 42 to accept, or 43 to reject.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checker {
    pub language: String,
    pub code: String,
    #[serde(default)]
    pub files: BTreeMap<String, Data>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Accepted,
    WrongAnswer,
    TimeLimit,
    MemoryLimit,
    OutputLimit,
    RuntimeError,
    #[default]
    Skipped,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// How one case went.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Graded {
    pub verdict: Verdict,
    /// `None` if it was skipped.
    pub stage: Option<Stage>,
    pub is_truncated: bool,
    /// What the checker said.
    pub feedback: Option<String>,
}

/// A piece of what a program printed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chunk {
    pub is_error: bool,
    pub text: String,
}

/// One sandbox's part in a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stage {
    /// In the order in which it was read.
    pub output: Vec<Chunk>,
    pub receipt: Receipt,
}

impl Stage {
    pub fn stdout(&self) -> String {
        self.text(|chunk| !chunk.is_error)
    }

    pub fn stderr(&self) -> String {
        self.text(|chunk| chunk.is_error)
    }

    /// Standard output and error, which it no longer has. One that came in one piece is not copied.
    pub fn take_output(&mut self) -> [String; 2] {
        let (errors, output): (Vec<_>, Vec<_>) = self.output.drain(..).partition(|it| it.is_error);
        [output, errors].map(|chunks| chunks.into_iter().map(|chunk| chunk.text).collect())
    }

    /// Keeps the first `most` bytes of each stream. Returns whether there were more.
    pub fn truncate(&mut self, most: usize) -> bool {
        let [mut stdout, mut stderr] = self.take_output();
        let is_longer = stdout.len().max(stderr.len()) > most;
        for text in [&mut stdout, &mut stderr] {
            text.truncate(text.floor_char_boundary(most));
            text.shrink_to_fit();
        }
        self.output = [(false, stdout), (true, stderr)]
            .map(|(is_error, text)| Chunk { is_error, text })
            .into();
        is_longer
    }

    pub fn text(&self, is_wanted: impl Fn(&Chunk) -> bool) -> String {
        let wanted = self.output.iter().filter(|chunk| is_wanted(chunk));
        wanted.map(|chunk| chunk.text.as_str()).collect()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Stages {
    Ran {
        compile: Option<Box<Stage>>,
        run: Stage,
    },
    NotCompiled(Stage),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Done {
    pub stages: Stages,
    pub files: BTreeMap<String, Data>,
    pub skipped: BTreeMap<String, String>,
    /// Present if the task named a version.
    pub runtime: Option<Runtime>,
    /// If there are any, `stages` has the first that failed, or else the last.
    #[serde(default)]
    pub cases: Vec<Graded>,
    /// From when it got its slot.
    pub took: Option<Duration>,
}

impl Done {
    pub fn new(stages: Stages) -> Self {
        Self {
            stages,
            files: BTreeMap::new(),
            skipped: BTreeMap::new(),
            runtime: None,
            cases: Vec::new(),
            took: None,
        }
    }

    pub fn mark_receipts(&mut self, request_id: &str) {
        let (compile, last) = match &mut self.stages {
            Stages::Ran { compile, run } => (compile.as_deref_mut(), run),
            Stages::NotCompiled(stage) => (None, stage),
        };
        let cases = self.cases.iter_mut().flat_map(|case| &mut case.stage);
        for stage in cases.chain(compile).chain([last]) {
            stage.receipt.request_id = Some(request_id.into());
        }
    }

    /// The first verdict that is not `accepted`, if there is one.
    pub fn verdict(&self) -> Option<Verdict> {
        let verdicts = || self.cases.iter().map(|case| case.verdict);
        verdicts()
            .find(|it| *it != Verdict::Accepted)
            .or(verdicts().next())
    }

    /// How it ended, in a word for a metric or a log.
    pub fn outcome(&self) -> String {
        match &self.last().receipt.outcome {
            Outcome::Exited { code: 0 } => "success".into(),
            Outcome::Limit { limit } => format!("{limit}_limit"),
            Outcome::Refused { .. } => "refused".into(),
            _ => "failure".into(),
        }
    }

    pub fn compile(&self) -> Option<&Stage> {
        match &self.stages {
            Stages::Ran { compile, .. } => compile.as_deref(),
            Stages::NotCompiled(stage) => Some(stage),
        }
    }

    pub fn run(&self) -> Option<&Stage> {
        match &self.stages {
            Stages::Ran { run, .. } => Some(run),
            Stages::NotCompiled(_) => None,
        }
    }

    pub fn last(&self) -> &Stage {
        let (Stages::Ran { run: stage, .. } | Stages::NotCompiled(stage)) = &self.stages;
        stage
    }
}

/// A language that is installed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    pub language: String,
    pub version: String,
    pub aliases: Vec<String>,
}

/// Why there is no receipt.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The request is at fault, and would fail again.
    #[error("{0}")]
    Invalid(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

/// Bytes. In JSON they are a string if they are text, and otherwise `{"base64": ...}`.
#[derive(Debug, Clone, Default)]
pub struct Data(pub Vec<u8>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a string, or {\"base64\": \"...\"}"
)]
enum Written<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl Data {
    pub fn from_base64(text: &str) -> Result<Self, String> {
        // Encoders for mail, and the `base64` command, break their lines.
        let joined: String = text.split_ascii_whitespace().collect();
        let decoded = STANDARD_PAD_INDIFFERENT.decode(joined);
        decoded
            .map(Self)
            .map_err(|error| format!("it is not base64: {error}"))
    }

    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.0)
    }

    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.0)
            .ok()
            .filter(|text| !text.contains('\0'))
    }
}

impl From<String> for Data {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let binary = || Written::Binary {
            base64: self.to_base64(),
        };
        let written = self
            .as_text()
            .map_or_else(binary, |text| Written::Text(text.into()));
        written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(text.into_owned().into()),
            Written::Binary { base64 } => Self::from_base64(&base64).map_err(de::Error::custom),
        }
    }
}

impl JsonSchema for Data {
    fn schema_name() -> Cow<'static, str> {
        "Data".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Written::json_schema(generator)
    }
}
