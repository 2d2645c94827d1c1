//! Stands between the standard streams and the MCP library, which reads no batches, takes any number
//! of calls at once, and goes on serving when a reply cannot be written.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::sync::mpsc;

use super::turns::Turns;
use crate::json::mend_surrogates;

/// The library's own limit.
const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// The TypeScript SDK stops reading at 10 MiB.
const MAX_BATCH_REPLY_BYTES: usize = 9 << 20;
/// Those that are waiting, running or unread.
const MAX_REQUESTS: usize = 64;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INTERNAL_ERROR: i32 = -32603;

/// One line of the client's, with requests that are not all answered.
#[derive(Default)]
struct Asked {
    is_batch: bool,
    unanswered: Vec<Value>,
    replies: Vec<String>,
}

struct Relay {
    asked: Mutex<Vec<Asked>>,
    turns: Turns,
}

/// Returns once the library has hung up, or standard output has failed.
pub async fn relay(library: DuplexStream, turns: Turns) -> io::Result<()> {
    let relay = Relay {
        asked: Mutex::default(),
        turns,
    };
    let (replies, requests) = tokio::io::split(library);
    let (out, mut lines) = mpsc::channel::<String>(1);
    let both_ways = async {
        let out = out;
        tokio::select! {
            () = relay.pass_replies(BufReader::new(replies), &out) => {}
            () = async {
                relay.pass_requests(requests, &out).await;
                std::future::pending().await
            } => {}
        }
        Ok(())
    };
    let write = async {
        let mut stdout = tokio::io::stdout();
        while let Some(line) = lines.recv().await {
            stdout.write_all((line + "\n").as_bytes()).await?;
            stdout.flush().await?;
        }
        Ok(())
    };
    tokio::try_join!(both_ways, write).map(drop)
}

fn error(id: &Value, code: i32, message: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }).to_string()
}

/// Whether the library will answer it.
fn request_id(message: &Value) -> Option<&Value> {
    let id = message
        .get("id")
        .filter(|id| id.is_string() || id.is_i64())?;
    message.get("method").map(|_| id)
}

impl Relay {
    fn asked(&self) -> MutexGuard<'_, Vec<Asked>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn pass_requests(
        &self,
        mut library: impl AsyncWrite + Unpin,
        out: &mpsc::Sender<String>,
    ) {
        let (mut stdin, mut is_overlong) = (BufReader::new(tokio::io::stdin()), false);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut stdin)
                .take(MAX_REQUEST_BYTES)
                .read_until(b'\n', &mut line)
                .await
            else {
                break;
            };
            let was_overlong = is_overlong;
            is_overlong = !line.ends_with(b"\n") && line.len() as u64 == MAX_REQUEST_BYTES;
            if was_overlong || line.trim_ascii().is_empty() {
                continue;
            }
            let parsed = str::from_utf8(&line).ok().and_then(|it| {
                serde_json::from_str(&mend_surrogates(it.trim_start_matches('\u{feff}'))).ok()
            });
            let refusal = |code, why| (String::new(), vec![error(&Value::Null, code, why)]);
            let (passed, replies) = match parsed {
                _ if is_overlong => refusal(INVALID_REQUEST, "a line holds at most 16 MiB"),
                Some(value) => self.take(value),
                None => refusal(PARSE_ERROR, "the line is not JSON"),
            };
            for reply in replies {
                let _ = out.send(reply).await;
            }
            if library.write_all(passed.as_bytes()).await.is_err() {
                break;
            }
        }
        let _ = library.shutdown().await;
    }

    /// Returns the lines for the library, and those for the client.
    fn take(&self, value: Value) -> (String, Vec<String>) {
        let (messages, is_batch) = match value {
            Value::Array(all) if (1..=MAX_REQUESTS).contains(&all.len()) => (all, true),
            Value::Array(_) => {
                let why = format!("a batch holds from 1 to {MAX_REQUESTS} messages");
                return (
                    String::new(),
                    vec![error(&Value::Null, INVALID_REQUEST, &why)],
                );
            }
            one => (vec![one], false),
        };
        let count = |it: &Asked| it.unanswered.len() + it.replies.len();
        let earlier: usize = self.asked().iter().map(count).sum();
        let (mut asked, mut passed, mut cancelled) = (
            Asked {
                is_batch,
                ..Asked::default()
            },
            String::new(),
            Vec::new(),
        );
        for message in messages {
            let is_valid = || {
                <rmcp::model::ClientJsonRpcMessage as serde::Deserialize>::deserialize(&message)
                    .is_ok()
            };
            match request_id(&message) {
                Some(id) if earlier + asked.unanswered.len() >= MAX_REQUESTS => {
                    asked.replies.push(error(
                        id,
                        INTERNAL_ERROR,
                        &format!("{MAX_REQUESTS} requests are unanswered already"),
                    ));
                    continue;
                }
                id if (id.is_some() || (is_batch && !message.is_object())) && !is_valid() => {
                    asked.replies.push(error(
                        id.unwrap_or(&Value::Null),
                        INVALID_REQUEST,
                        "it is no request",
                    ));
                    continue;
                }
                Some(id) => {
                    self.turns.join(id, &message);
                    asked.unanswered.push(id.clone());
                }
                None if message
                    .get("method")
                    .is_some_and(|it| it == "notifications/cancelled") =>
                {
                    cancelled.extend(message.pointer("/params/requestId").cloned());
                }
                None => {}
            }
            passed += &format!("{message}\n");
        }
        self.asked().push(asked);
        cancelled.iter().for_each(|id| drop(self.settle(id, None)));
        (passed, self.finished())
    }

    /// Gives the reply back if nobody is known to wait for it.
    fn settle(&self, id: &Value, reply: Option<String>) -> Option<String> {
        self.turns.leave(id);
        let mut all = self.asked();
        let found = all
            .iter_mut()
            .find_map(|it| Some((it.unanswered.iter().position(|own| own == id)?, it)));
        let Some((place, asked)) = found else {
            return reply;
        };
        asked.unanswered.remove(place);
        let room =
            MAX_BATCH_REPLY_BYTES.saturating_sub(asked.replies.iter().map(String::len).sum());
        asked.replies.extend(
            reply.map(|reply| match asked.is_batch && reply.len() > room {
                true => error(
                    id,
                    INTERNAL_ERROR,
                    "the batch's replies are too large together",
                ),
                false => reply,
            }),
        );
        None
    }

    fn finished(&self) -> Vec<String> {
        let line = |asked: Asked| match asked.is_batch {
            true => format!("[{}]", asked.replies.join(",")),
            false => asked.replies.concat(),
        };
        let mut all = self.asked();
        let finished = all.extract_if(.., |it| it.unanswered.is_empty());
        finished
            .filter(|it| !it.replies.is_empty())
            .map(line)
            .collect()
    }

    async fn pass_replies(&self, library: impl AsyncBufRead + Unpin, out: &mpsc::Sender<String>) {
        #[derive(serde::Deserialize)]
        struct Envelope {
            id: Value,
        }
        let mut lines = library.lines();
        while let Ok(Some(line)) = lines.next_line().await {
            let id = serde_json::from_str::<Envelope>(&line).map(|it| it.id);
            let stray = self.settle(&id.unwrap_or_default(), Some(line));
            for line in stray.into_iter().chain(self.finished()) {
                let _ = out.send(line).await;
            }
        }
    }
}
