//! The MCP front end. Every tool runs inside the operator's policy, which no argument can name.

mod lasting;
mod render;
mod stdio;
mod turns;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::engine::Engine;
use crate::request::Request;
use crate::sandboxes::{Fault, Registry};
use crate::stop::Stop;
use crate::task::{Data, Error, Source, Task};
use lasting::Lasting;
use turns::Turns;

const SAVE_FIGURES: &str = include_str!("figures.py");
const PIPE_BYTES: usize = 64 << 10;

/// Give `path`, or else `files`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct AuditRequest {
    /// A project's folder that the sandbox may read, or one file of it.
    path: Option<String>,
    /// The project's files by relative path, such as ".devcontainer/devcontainer.json".
    files: BTreeMap<String, Data>,
    /// Judge more strictly, as for a deployment.
    production: bool,
}

struct Tools {
    engine: Arc<Engine>,
    lasting: Lasting,
    turns: Turns,
}

pub async fn serve(registry: Arc<Registry>, stop: Stop) -> Result<(), String> {
    let (library, its_end) = tokio::io::duplex(PIPE_BYTES);
    let turns = Turns::default();
    let talk = async {
        let tools = Tools {
            engine: registry.engine.clone(),
            lasting: Lasting::new(registry),
            turns: turns.clone(),
        };
        let session = tools.serve(its_end).await;
        let session = session.map_err(|error| format!("no MCP client spoke: {error}"))?;
        session
            .waiting()
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    };
    let relay = async {
        match stdio::relay(library, turns.clone()).await {
            // The client has left.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(None),
            relayed => {
                relayed.map_err(|error| Some(format!("cannot write standard output: {error}")))
            }
        }
    };
    tokio::select! {
        ended = async { tokio::try_join!(relay, async { Ok(talk.await) }) } => match ended {
            Ok(((), talked)) => talked,
            Err(failure) => failure.map_or(Ok(()), Err),
        },
        () = stop.asked() => Ok(()),
    }
}

/// Not every client follows `$ref`.
fn schema<T: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    schema.as_object().cloned().unwrap_or_default()
}

fn parse<T: DeserializeOwned>(arguments: Option<JsonObject>) -> Result<T, Error> {
    serde_path_to_error::deserialize(serde_json::Value::Object(arguments.unwrap_or_default()))
        .map_err(|error| Error::Invalid(error.to_string()))
}

impl Tools {
    fn describe_run(&self) -> String {
        let policy = &self.engine.sandboxes.policy;
        let languages = Vec::from_iter(
            self.engine
                .sandboxes
                .languages
                .installed()
                .map(|(name, _)| name),
        )
        .join(", ");
        let mut text = format!(
            "Runs code or a command in a fresh sandbox, and returns its output. Nothing is kept from one call to \
             the next. Languages: {languages}. Images saved in the working folder, and matplotlib figures, \
             are returned."
        );
        if policy.workspace.is_some() {
            text += " To start in the workspace, set cwd to \".\".";
        }
        text + &self.describe_walls()
    }

    fn describe_cell(&self) -> String {
        let text = "Runs a cell of Python or JavaScript in an interpreter that keeps its variables and files from \
                    one call to the next. Returns the output, the value of the last expression, and charts as \
                    images. Top-level await works, and in Python a line that starts with ! is a shell command.";
        text.to_owned() + &self.describe_walls()
    }

    fn describe_walls(&self) -> String {
        let (policy, mut text) = (&self.engine.sandboxes.policy, String::new());
        if !policy.network.needs_gate() {
            text += " There is no network.";
        }
        let writable = policy
            .workspace
            .iter()
            .chain(&policy.write)
            .map(|path| ("read and change", path));
        for (right, path) in writable.chain(policy.read.iter().map(|path| ("read", path))) {
            text += &format!(" It may {right} {}.", path.display());
        }
        text
    }

    async fn run(&self, request: Request) -> Result<CallToolResult, Error> {
        let mut task = request.into_task()?;
        if task.grading.is_none() {
            task.fetch.extend(
                render::IMAGES
                    .iter()
                    .flat_map(|it| [format!("*.{it}"), format!("*.{}", it.to_uppercase())]),
            );
        }
        if let Source::Code { language, code, .. } = &task.source
            && self.engine.is_python(language)
            && (task.files.values().chain([code]).filter_map(Data::as_text)).any(|text| {
                ["plot", "pylab", "seaborn", ".hist("]
                    .iter()
                    .any(|it| text.contains(it))
            })
        {
            task.prelude = Some(SAVE_FIGURES);
        }
        let given = task.files.clone();
        let mut done = self.engine.run(task, None).await?;
        done.files
            .retain(|path, data| given.get(path).is_none_or(|before| before.0 != data.0));
        Ok(render::run(&done))
    }

    /// The auditor runs sandboxed too, so it reads no more than the model's own code could.
    async fn audit(&self, request: AuditRequest) -> Result<CallToolResult, Error> {
        let own = std::env::current_exe().map_err(|error| Error::Failed(error.to_string()))?;
        let project = self.engine.sandboxes.policy.workspace.as_ref().or(self
            .engine
            .sandboxes
            .policy
            .read
            .first());
        let path = match (request.path, project.filter(|_| request.files.is_empty())) {
            (path, Some(project)) => project
                .join(path.unwrap_or_default())
                .to_string_lossy()
                .into(),
            (path, None) => path.unwrap_or(".".into()),
        };
        let mut words = vec![own.to_string_lossy().into(), "audit".into()];
        words.extend(request.production.then(|| "--production".into()));
        words.extend(["--".into(), path]);
        let task = Task {
            files: request.files,
            shows_fumehood: true,
            ..Task::new(Source::Command(words))
        };
        Ok(render::audit(&self.engine.run(task, None).await?))
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("fumehood", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let policy = &self.engine.sandboxes.policy;
        let (writes, reaches_out) = (
            policy.workspace.is_some() || !policy.write.is_empty(),
            policy.network.needs_gate(),
        );
        let audit = "Checks a dev container, Compose file or Dockerfile for ways out of the sandbox that it \
                     is meant to be, without running it.";
        let read = "Reads a file of the interpreter's sandbox. An image comes back as one.";
        let write = "Writes a file in the interpreter's sandbox, and makes its folders.";
        let list = "Lists a folder of the interpreter's sandbox.";
        let delete =
            "Deletes a file of the interpreter's sandbox, or a folder with all that is in it.";
        let reads = || ToolAnnotations::new().read_only(true).open_world(false);
        let changes = || ToolAnnotations::new().read_only(false).destructive(writes);
        let mut tools = vec![
            Tool::new("run", self.describe_run(), schema::<Request>()).with_annotations(
                ToolAnnotations::new()
                    .read_only(!writes && !reaches_out)
                    .open_world(reaches_out),
            ),
            Tool::new("audit", audit, schema::<AuditRequest>()).with_annotations(reads()),
            Tool::new(
                "cell",
                self.describe_cell(),
                schema::<lasting::CellRequest>(),
            )
            .with_annotations(changes().open_world(reaches_out)),
            Tool::new("read_file", read, schema::<lasting::PathRequest>())
                .with_annotations(reads()),
            Tool::new("write_file", write, schema::<lasting::WriteRequest>())
                .with_annotations(changes().open_world(false)),
            Tool::new("list_files", list, schema::<lasting::ListRequest>())
                .with_annotations(reads()),
            Tool::new("delete_file", delete, schema::<lasting::PathRequest>())
                .with_annotations(changes().open_world(false)),
        ];
        if !self.lasting.registry.is_open() {
            tools.truncate(2);
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = async {
            self.turns.wait(&context.id.clone().into_json_value()).await;
            let arguments = call.arguments;
            Ok::<_, Fault>(Some(match call.name.as_ref() {
                "run" => self.run(parse(arguments)?).await?,
                "audit" => self.audit(parse(arguments)?).await?,
                "cell" => self.lasting.cell(parse(arguments)?).await?,
                "read_file" => self.lasting.read(parse(arguments)?).await?,
                "write_file" => self.lasting.write(parse(arguments)?).await?,
                "list_files" => self.lasting.list(parse(arguments)?).await?,
                "delete_file" => self.lasting.delete(parse(arguments)?).await?,
                _ => return Ok(None),
            }))
        };
        match context.ct.run_until_cancelled(answer).await {
            Some(Ok(Some(result))) => Ok(result.into()),
            // The model is shown this one, and can mend its call.
            Some(Err(error)) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(error.to_string())]).into())
            }
            Some(Ok(None)) => Err(ErrorData::invalid_params("there is no such tool", None)),
            None => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}
