//! The packages that an agent downloads and runs as MCP servers, whenever it starts.

use std::collections::BTreeMap;

use crate::limits;
use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{Container, Phase, Program};
use crate::shell::interpreter::Context;
use crate::source::Text;
use crate::syntax::json;
use crate::syntax::tree::Node;
use crate::syntax::words::is_listed;

/// They count as steps of the build. The answers are not affected, so this comes after them.
pub fn install(loader: &mut Loader, container: &mut Container, found: &Found) {
    let context = Context {
        phase: Phase::Build,
        user: "user",
        folder: "/",
        environment: &BTreeMap::new(),
    };
    let named = found.data_files.iter().filter(|path| path.contains("mcp"));
    for path in found
        .agent_settings
        .iter()
        .chain(named)
        .take(limits::LAUNCHES)
    {
        let file = loader.read_if(path, |text| text.contains("\"mcpServers\""));
        let Some(root) = file.and_then(|file| json::parse(&file).ok()) else {
            continue;
        };
        for (_, server) in root.entries_of("mcpServers").iter().take(limits::LAUNCHES) {
            let words = command(server);
            if words
                .first()
                .is_some_and(|program| is_listed(&program.value, "npx bunx uvx"))
            {
                container
                    .machine
                    .run(loader, &Program::Exec(words), &context);
            }
        }
    }
}

fn command(server: &Node) -> Vec<Text> {
    let arguments = server.get("args").into_iter().flat_map(Node::items);
    let words = server.get("command").into_iter().chain(arguments);
    words
        .filter_map(|word| Some(Text::new(word.as_str()?, word.span)))
        .collect()
}
