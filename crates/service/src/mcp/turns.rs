//! Keeps the calls that share a sandbox in the order in which they were sent. The MCP library starts
//! each in a task of its own, so a cell could otherwise run before the file that it reads is written.

use std::collections::VecDeque;

use serde_json::Value;
use tokio::sync::watch;

const SHARING_TOOLS: [&str; 5] = [
    "cell",
    "read_file",
    "write_file",
    "list_files",
    "delete_file",
];

/// The ids of those calls, oldest first.
#[derive(Clone, Default)]
pub struct Turns(watch::Sender<VecDeque<Value>>);

impl Turns {
    /// Any other request is left out.
    pub fn join(&self, id: &Value, request: &Value) {
        let text = |pointer| request.pointer(pointer).and_then(Value::as_str);
        if text("/method") == Some("tools/call")
            && text("/params/name").is_some_and(|name| SHARING_TOOLS.contains(&name))
        {
            self.0.send_modify(|ids| ids.push_back(id.clone()));
        }
    }

    pub fn leave(&self, id: &Value) {
        self.0.send_modify(|ids| ids.retain(|it| it != id));
    }

    pub async fn wait(&self, id: &Value) {
        let is_free = |ids: &VecDeque<Value>| ids.front() == Some(id) || !ids.contains(id);
        let _ = self.0.subscribe().wait_for(is_free).await;
    }
}
