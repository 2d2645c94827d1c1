//! What every front end asks of an engine, and what it gets back. Both cross the queue as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use fumehood_policy::{LimitChanges, Receipt};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
            shows_fumehood: false,
        }
    }
}

/// A piece of what a program printed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chunk {
    pub is_error: bool,
    pub text: String,
}

/// One sandbox's part in a task.
#[derive(Debug, Serialize, Deserialize)]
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
}

impl Done {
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
