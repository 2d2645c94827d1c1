//! The OpenAPI document, whose schemas come from the types that the routes read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::fusion::{FusionReply, FusionRequest};
use super::metrics;
use super::native::Event;
use super::piston::{Package, PistonReply, PistonRequest, PistonRuntime};
use super::problem::Problem;
use crate::request::{Reply, Request};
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

struct Document(SchemaGenerator);

impl Document {
    fn content<T: JsonSchema>(&mut self, kind: &str) -> Value {
        json!({ kind: { "schema": self.0.subschema_for::<T>() } })
    }

    fn operation<Out: JsonSchema>(&mut self, summary: &str, kind: &str) -> Value {
        let problem = self.content::<Problem>(JSON);
        let describe = |(status, why): &(&str, &str)| {
            (
                status.to_string(),
                json!({ "description": why, "content": problem }),
            )
        };
        let mut responses = serde_json::Map::from_iter(PROBLEMS.iter().map(describe));
        responses.insert(
            "200".into(),
            json!({ "description": summary, "content": self.content::<Out>(kind) }),
        );
        json!({ "summary": summary, "responses": responses })
    }

    fn get<Out: JsonSchema>(&mut self, summary: &str, kind: &str) -> Value {
        json!({ "get": self.operation::<Out>(summary, kind) })
    }

    fn post<In: JsonSchema, Out: JsonSchema>(&mut self, summary: &str, kind: &str) -> Value {
        let mut operation = self.operation::<Out>(summary, kind);
        let body = json!({ "required": true, "content": self.content::<In>(JSON) });
        operation
            .as_object_mut()
            .map(|fields| fields.insert("requestBody".into(), body));
        json!({ "post": operation })
    }
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut it = Document(settings.into_generator());
    let paths = json!({
        "/v1/run": it.post::<Request, Reply>("Run code or a command in a fresh sandbox", JSON),
        "/v1/run/stream": it.post::<Request, Event>("The same, with output as it comes", "application/x-ndjson"),
        "/v1/languages": it.get::<Vec<Runtime>>("The languages that are installed", JSON),
        "/api/v2/runtimes": it.get::<Vec<PistonRuntime>>("The same, for Piston's clients", JSON),
        "/api/v2/packages": it.get::<Vec<Package>>("The same, as Piston's packages", JSON),
        "/api/v2/execute": it.post::<PistonRequest, PistonReply>("Run code, for Piston's clients", JSON),
        "/run_code": it.post::<FusionRequest, FusionReply>("Run code, for SandboxFusion's clients", JSON),
        "/v1/ping": it.get::<String>("Answers pong, for SandboxFusion's clients", JSON),
        "/readyz": it.get::<String>("Whether a job could run now. It needs no token", "text/plain"),
        "/healthz": it.get::<String>("Whether jobs are being taken. It needs no token", "text/plain"),
        "/metrics": it.get::<String>("Counts and times, for Prometheus", metrics::CONTENT_TYPE),
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "fumehood", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "security": [{}, { "token": [] }],
        "components": {
            "schemas": it.0.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}
