//! The OpenAPI document, whose schemas come from the types that the routes read and write.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::call::BYTES;
use super::fusion::{FusionReply, FusionRequest};
use super::lasting::cells::{CellLine, CellReply, CellRequest, ContextReply};
use super::lasting::processes::{ProcessLine, ProcessReply, ProcessRequest, SignalRequest};
use super::lasting::sandboxes::{SandboxReply, SandboxRequest};
use super::lines::{CONTENT_TYPE as LINES, Event};
use super::piston::{Package, PistonReply, PistonRequest, PistonRuntime};
use super::problem::Problem;
use super::{lasting, metrics};
use crate::request::{Reply, Request};
use crate::sandboxes::Entry;
use crate::task::Runtime;

const JSON: &str = "application/json";

const PROBLEMS: &[(&str, &str)] = &[
    (
        "400",
        "The request is malformed, or asks for more than the server allows",
    ),
    ("401", "The token is missing or wrong"),
    ("403", "The Host or Origin is foreign"),
    ("408", "The body took too long"),
    ("413", "The body is too large"),
    ("429", "The queue is full"),
    ("500", "A sandbox could not be run"),
    ("503", "The service is stopping, or no worker answered"),
    ("504", "On /run_code, in place of 429, 500 and 503"),
];

const PROBLEMS_OF_SANDBOXES: &[(&str, &str)] = &[
    (
        "403",
        "The Host or Origin is foreign, or the sandbox may not do that to the file",
    ),
    (
        "404",
        "The caller has no such sandbox, or that has no such file, context or process",
    ),
    (
        "409",
        "The file is of another kind, or the process or the sandbox has stopped",
    ),
    ("410", "The sandbox's worker is lost"),
    ("413", "The body, the file or the answer is too large"),
    ("429", "The server or the sandbox is full"),
];

struct Document {
    schemas: SchemaGenerator,
    paths: BTreeMap<String, BTreeMap<&'static str, Operation>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    summary: &'static str,
    operation_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parameters: Vec<Value>,
    #[serde(skip_serializing_if = "Value::is_null")]
    request_body: Value,
    responses: BTreeMap<&'static str, Value>,
}

struct Draft<'a>(&'a mut SchemaGenerator, &'a mut Operation);

fn content<T: JsonSchema>(schemas: &mut SchemaGenerator, kind: &str) -> Value {
    match kind {
        BYTES => json!({ kind: { "schema": { "type": "string", "format": "binary" } } }),
        _ => json!({ kind: { "schema": schemas.subschema_for::<T>() } }),
    }
}

impl Draft<'_> {
    fn takes<T: JsonSchema>(self, kind: &str) -> Self {
        self.1.request_body =
            json!({ "required": kind == JSON, "content": content::<T>(self.0, kind) });
        self
    }

    fn option<T: JsonSchema>(self, name: &str, meaning: &str) -> Self {
        let schema = self.0.subschema_for::<T>();
        (self.1.parameters)
            .push(json!({ "name": name, "in": "query", "description": meaning, "schema": schema }));
        self
    }

    fn gives<T: JsonSchema>(self, status: &'static str, kind: &str) {
        let response =
            json!({ "description": self.1.summary, "content": content::<T>(self.0, kind) });
        self.1.responses.insert(status, response);
    }

    fn gives_nothing(self) {
        self.1
            .responses
            .insert("204", json!({ "description": "It is done" }));
    }
}

impl Document {
    fn add(&mut self, method: &'static str, path: &str, summary: &'static str) -> Draft<'_> {
        let problem = content::<Problem>(&mut self.schemas, JSON);
        let own = PROBLEMS_OF_SANDBOXES
            .iter()
            .filter(|_| path.starts_with(lasting::ALL));
        let describe = |&(status, why): &(_, &str)| {
            (status, json!({ "description": why, "content": problem }))
        };
        let parameter = |word: &str| {
            let name = word.strip_prefix('{')?.strip_suffix('}')?;
            Some(
                json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }),
            )
        };
        let operation = self
            .paths
            .entry(path.into())
            .or_default()
            .entry(method)
            .or_insert(Operation {
                summary,
                operation_id: method.to_owned() + &path.replace(['{', '}'], "").replace('/', "_"),
                parameters: path.split('/').filter_map(parameter).collect(),
                responses: PROBLEMS.iter().chain(own).map(describe).collect(),
                ..Operation::default()
            });
        Draft(&mut self.schemas, operation)
    }

    fn get<Out: JsonSchema>(&mut self, path: &str, summary: &'static str, kind: &str) {
        self.add("get", path, summary).gives::<Out>("200", kind);
    }

    fn post<In: JsonSchema, Out: JsonSchema>(
        &mut self,
        path: &str,
        summary: &'static str,
        kind: &str,
    ) {
        self.add("post", path, summary)
            .takes::<In>(JSON)
            .gives::<Out>("200", kind);
    }

    fn add_jobs(&mut self) {
        self.post::<Request, Reply>("/v1/run", "Run code or a command in a fresh sandbox", JSON);
        self.post::<Request, Event<Reply>>(
            "/v1/run/stream",
            "The same, with output as it comes",
            LINES,
        );
        self.get::<Vec<Runtime>>("/v1/languages", "The languages that are installed", JSON);
        self.get::<Vec<PistonRuntime>>("/api/v2/runtimes", "The same, for Piston's clients", JSON);
        self.get::<Vec<Package>>("/api/v2/packages", "The same, as Piston's packages", JSON);
        self.post::<PistonRequest, PistonReply>(
            "/api/v2/execute",
            "Run code, for Piston's clients",
            JSON,
        );
        self.post::<FusionRequest, FusionReply>(
            "/run_code",
            "Run code, for SandboxFusion's clients",
            JSON,
        );
        self.get::<String>(
            "/v1/ping",
            "Answers pong, for SandboxFusion's clients",
            JSON,
        );
        self.get::<String>(
            "/readyz",
            "Whether a job could run now. It needs no token",
            "text/plain",
        );
        self.get::<String>(
            "/healthz",
            "Whether jobs are being taken. It needs no token",
            "text/plain",
        );
        self.get::<String>(
            "/metrics",
            "Counts and times, for Prometheus",
            metrics::CONTENT_TYPE,
        );
    }

    fn add_sandboxes(&mut self) {
        let at = |rest: &str| format!("{}/{{id}}{rest}", lasting::ALL);
        let create = self
            .add("post", lasting::ALL, "Make or fork a sandbox that lasts")
            .takes::<SandboxRequest>(JSON);
        create
            .1
            .request_body
            .as_object_mut()
            .map(|it| it.remove("required"));
        create.gives::<SandboxReply>("201", JSON);
        self.get::<Vec<SandboxReply>>(lasting::ALL, "The caller's sandboxes, oldest first", JSON);
        self.get::<SandboxReply>(&at(""), "One sandbox", JSON);
        self.add("delete", &at(""), "Delete it, with its processes and files")
            .gives_nothing();
        self.post::<Request, Reply>(&at("/run"), "Run code or a command in it", JSON);
        self.post::<Request, Event<Reply>>(
            &at("/run/stream"),
            "The same, with output as it comes",
            LINES,
        );

        self.post::<CellRequest, CellReply>(&at("/cell"), "Run a cell", JSON);
        self.post::<CellRequest, CellLine>(
            &at("/cell/stream"),
            "The same, with output as it comes",
            LINES,
        );
        self.get::<Vec<ContextReply>>(&at("/contexts"), "The contexts of its cells", JSON);
        self.add(
            "delete",
            &at("/contexts/{context}"),
            "End a context, with its variables",
        )
        .gives_nothing();

        (self.add("get", &at("/files"), "List a folder"))
            .option::<String>("path", "The working folder by default")
            .option::<NonZeroU32>("depth", "How many levels, 1 by default")
            .gives::<Vec<Entry>>("200", JSON);
        let file = at("/files/{path}");
        self.get::<()>(&file, "Read a file", BYTES);
        self.add("put", &file, "Write a file, and make its folders")
            .takes::<()>(BYTES)
            .gives::<Entry>("200", JSON);
        self.add(
            "delete",
            &file,
            "Remove a file, or a folder with all that is in it",
        )
        .gives_nothing();

        let start = self.add(
            "post",
            &at("/processes"),
            "Start a command in the background",
        );
        start
            .takes::<ProcessRequest>(JSON)
            .gives::<ProcessReply>("201", JSON);
        self.post::<ProcessRequest, ProcessLine>(
            &at("/processes/stream"),
            "The same, and follow it",
            LINES,
        );
        self.get::<Vec<ProcessReply>>(
            &at("/processes"),
            "Those that run, and the last that ended",
            JSON,
        );
        self.get::<ProcessReply>(&at("/processes/{process}"), "One process", JSON);
        self.get::<ProcessLine>(
            &at("/processes/{process}/output"),
            "Follow it to its end",
            LINES,
        );
        (self
            .add(
                "post",
                &at("/processes/{process}/input"),
                "Write to its standard input",
            )
            .takes::<()>(BYTES))
        .option::<bool>("close", "Whether to close that afterwards")
        .gives_nothing();
        let signal = self.add(
            "post",
            &at("/processes/{process}/signal"),
            "Send it a signal",
        );
        signal.takes::<SignalRequest>(JSON).gives_nothing();
    }
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut it = Document {
        schemas: settings.into_generator(),
        paths: BTreeMap::new(),
    };
    it.add_jobs();
    it.add_sandboxes();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "fumehood", "version": env!("CARGO_PKG_VERSION") },
        "paths": it.paths,
        "security": [{}, { "token": [] }],
        "components": {
            "schemas": it.schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}
