//! A result as a model should see it: short, with what was denied and with pictures as pictures.

use fumehood_policy::{Outcome, Receipt, printable};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::sandboxes::{CellEnd, CellResult};
use crate::task::{Data, Done, Verdict};

pub const IMAGES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
/// As JSON. The TypeScript SDK stops reading a line at 10 MiB.
const MAX_RESULT_BYTES: usize = 8 << 20;
const MAX_CASES: usize = 100;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_FILES: usize = 20;
pub const MAX_BINARY_BYTES: usize = 3 << 20;
const MAX_DENIALS: usize = 10;

/// Keeps both ends, since an error comes last.
pub fn shorten(text: &str) -> String {
    let head = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES / 2));
    match (text.get(..head), text.get(tail..)) {
        (Some(start), Some(end)) if head < tail => {
            format!("{start}\n[{} bytes left out]\n{end}", tail - head)
        }
        _ => text.into(),
    }
}

/// Each on a new line.
fn denials(receipt: &Receipt) -> String {
    let lines = receipt.denials.iter().take(MAX_DENIALS).map(|denial| {
        let line = format!(
            "Denied: {} {} ({}). Only the user can allow it: {}",
            denial.operation, denial.target, denial.rule, denial.fix
        );
        format!("\n{}", printable(&line))
    });
    lines.collect()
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
        let more = match done.cases.len() - first.len() {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        text = format!(
            "Verdict: {verdict}. By case: {}{more}.\nThe rest is of the first that failed, or the last. {text}",
            first.join(", ")
        );
    }
    text += &denials(receipt);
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

pub fn file(path: &str, data: &Data) -> Vec<ContentBlock> {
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
/// An attachment that has no room is named instead.
fn assemble(
    is_success: bool,
    verdict: &str,
    streams: impl IntoIterator<Item = (&'static str, String)>,
    attachments: impl Iterator<Item = (String, Vec<ContentBlock>)>,
) -> CallToolResult {
    let mut blocks = vec![ContentBlock::text(shorten(verdict))];
    for (name, text) in streams {
        blocks.extend(
            (!text.is_empty()).then(|| ContentBlock::text(format!("{name}:\n{}", shorten(&text)))),
        );
    }
    let mut room = MAX_RESULT_BYTES.saturating_sub(json_bytes(&blocks));
    for (name, own) in attachments.take(MAX_FILES) {
        match room.checked_sub(json_bytes(&own)) {
            Some(left) => {
                room = left;
                blocks.extend(own);
            }
            None => blocks.push(ContentBlock::text(format!(
                "{name} is not returned: the result is full"
            ))),
        }
    }
    if is_success {
        CallToolResult::success(blocks)
    } else {
        CallToolResult::error(blocks)
    }
}

pub fn run(done: &Done) -> CallToolResult {
    let last = done.last();
    assemble(
        last.receipt.outcome.success() && done.verdict().is_none_or(|it| it == Verdict::Accepted),
        &ending(done),
        [("stdout", last.stdout()), ("stderr", last.stderr())],
        (done.files.iter())
            .map(|(path, data)| (format!("file {}", printable(path)), file(path, data))),
    )
}

fn shown(result: &CellResult) -> ContentBlock {
    let image = ["image/png", "image/jpeg", "image/gif", "image/webp"]
        .into_iter()
        .find_map(|kind| {
            let data = Data::from_base64(&result.text(kind)?).ok()?;
            let kind = image_type(&data.0)?;
            Some(match data.0.len() {
                size if size > MAX_BINARY_BYTES => {
                    ContentBlock::text(format!("an image is too large to return: {size} bytes"))
                }
                _ => ContentBlock::image(data.to_base64(), kind),
            })
        });
    image.unwrap_or_else(|| {
        let text = ["text/markdown", "text/plain", "text/html"]
            .into_iter()
            .find_map(|it| result.text(it));
        let name = if result.is_main { "value" } else { "shown" };
        ContentBlock::text(format!("{name}:\n{}", shorten(&text.unwrap_or_default())))
    })
}

pub fn cell(
    end: &CellEnd,
    [stdout, stderr]: [String; 2],
    results: &[CellResult],
) -> CallToolResult {
    let mut verdict = format!(
        "Cell {} {}.",
        end.count,
        if end.error.is_some() {
            "failed"
        } else {
            "finished"
        }
    );
    if end.is_state_lost {
        verdict += " The variables of earlier cells are gone, and the files stay.";
    }
    verdict += &denials(&end.receipt);
    let left_out = results.len().saturating_sub(MAX_FILES);
    if left_out > 0 {
        verdict += &format!("\nNot returned: the first {left_out} things that it showed");
    }
    let error = end
        .error
        .as_ref()
        .map(|it| format!("{}: {}\n{}", it.name, it.value, it.traceback));
    assemble(
        error.is_none(),
        &verdict,
        [
            ("stdout", stdout),
            ("stderr", stderr),
            ("error", error.unwrap_or_default()),
        ],
        results
            .iter()
            .skip(left_out)
            .map(|it| ("something that it showed".into(), vec![shown(it)])),
    )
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
