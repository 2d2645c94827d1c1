//! A result as a model should see it: short, with what was denied and with pictures as pictures.

use fumehood_policy::{Outcome, printable};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::task::{Data, Done, Verdict};

pub const IMAGES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
/// As JSON. The TypeScript SDK stops reading a line at 10 MiB.
const MAX_RESULT_BYTES: usize = 8 << 20;
const MAX_CASES: usize = 100;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_FILES: usize = 20;
const MAX_BINARY_BYTES: usize = 3 << 20;
const MAX_DENIALS: usize = 10;

/// Keeps both ends, since an error comes last.
fn shorten(text: &str) -> String {
    let head = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES / 2));
    match (text.get(..head), text.get(tail..)) {
        (Some(start), Some(end)) if head < tail => {
            format!("{start}\n[{} bytes left out]\n{end}", tail - head)
        }
        _ => text.into(),
    }
}

fn ending(done: &Done) -> String {
    let receipt = &done.last().receipt;
    let who = if done.run().is_some() {
        "It"
    } else {
        "The compiler"
    };
    let mut text = match &receipt.outcome {
        Outcome::Exited { code } => format!("{who} exited with status {code}."),
        Outcome::Signaled { signal } => format!("{who} was ended by signal {signal}."),
        Outcome::Limit { limit } => format!("{who} was ended by the {limit} limit."),
        Outcome::Refused { reason } => format!("{who} was not run: {reason}"),
        other => format!("{other:?}"),
    };
    if let Some(verdict) = done.verdict() {
        let first = Vec::from_iter(
            done.cases
                .iter()
                .take(MAX_CASES)
                .map(|it| it.verdict.to_string()),
        );
        text = format!(
            "Verdict: {verdict}. By case: {}.\nThe rest is of the first that failed, or the last. {text}",
            first.join(", ")
        );
    }
    for denial in receipt.denials.iter().take(MAX_DENIALS) {
        let line = format!(
            "Denied: {} {} ({}). Only the user can allow it: {}",
            denial.operation, denial.target, denial.rule, denial.fix
        );
        text += &format!("\n{}", printable(&line));
    }
    for (path, why) in done.skipped.iter().take(MAX_FILES) {
        text += &format!("\nNot returned: {}: {why}", printable(path));
    }
    if let more @ 1.. = done.files.len().saturating_sub(MAX_FILES) {
        text += &format!("\nNot returned: {more} more files");
    }
    text
}

/// By its contents, since a model's API refuses an image that is not of the type given.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => Some("image/webp"),
        _ => None,
    }
}

fn json_bytes(blocks: &[ContentBlock]) -> usize {
    serde_json::to_vec(blocks).map_or(usize::MAX, |json| json.len())
}

fn file(path: &str, data: &Data) -> Vec<ContentBlock> {
    let title = format!("file {}", printable(path));
    let contents = match (data.as_text(), image_type(&data.0)) {
        (Some(text), _) => return vec![ContentBlock::text(format!("{title}:\n{}", shorten(text)))],
        _ if data.0.len() > MAX_BINARY_BYTES => {
            return vec![ContentBlock::text(format!(
                "{title} is too large to return: {} bytes",
                data.0.len()
            ))];
        }
        (None, Some(kind)) => ContentBlock::image(data.to_base64(), kind),
        (None, None) => {
            let name =
                percent_encoding::utf8_percent_encode(path, percent_encoding::NON_ALPHANUMERIC);
            ContentBlock::resource(ResourceContents::blob(
                data.to_base64(),
                format!("fumehood:{name}"),
            ))
        }
    };
    vec![ContentBlock::text(title), contents]
}

/// Each stream is a block of its own, so that a program cannot pass its output off as the verdict.
pub fn run(done: &Done) -> CallToolResult {
    let last = done.last();
    let mut blocks = vec![ContentBlock::text(shorten(&ending(done)))];
    for (name, text) in [("stdout", last.stdout()), ("stderr", last.stderr())] {
        blocks.extend(
            (!text.is_empty()).then(|| ContentBlock::text(format!("{name}:\n{}", shorten(&text)))),
        );
    }
    let mut room = MAX_RESULT_BYTES.saturating_sub(json_bytes(&blocks));
    for (path, data) in done.files.iter().take(MAX_FILES) {
        let own = file(path, data);
        match room.checked_sub(json_bytes(&own)) {
            Some(left) => {
                room = left;
                blocks.extend(own);
            }
            None => blocks.push(ContentBlock::text(format!(
                "file {} is not returned: the result is full",
                printable(path)
            ))),
        }
    }
    if last.receipt.outcome.success() && done.verdict().is_none_or(|it| it == Verdict::Accepted) {
        CallToolResult::success(blocks)
    } else {
        CallToolResult::error(blocks)
    }
}

pub fn audit(done: &Done) -> CallToolResult {
    match done.last().receipt.outcome {
        // Findings are an answer, and no failure of the tool.
        Outcome::Exited { code: 0 | 1 } => {
            CallToolResult::success(vec![ContentBlock::text(shorten(&done.last().stdout()))])
        }
        _ => run(done),
    }
}
