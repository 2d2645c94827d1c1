//! A `docker run` command in a file of another language, such as Nix, a Taskfile or a
//! program's string, as the nearest shell command.

use super::code::Code;
use crate::limits;
use crate::source::{File, range_in};

const COMMANDS: &[&str] = &["docker run ", "podman run "];
const CONTINUATIONS: [char; 3] = ['\\', '`', '^'];
const LONGEST_WORD: usize = 256;

pub fn commands(file: &File) -> Vec<Code> {
    let (mut commands, mut lines) = (Vec::new(), file.lines());
    while let Some((line, span)) = lines.next().filter(|_| commands.len() < limits::LAUNCHES) {
        let Some(at) = COMMANDS
            .iter()
            .find_map(|command| line.find(command))
            .filter(|_| !is_remark(line))
        else {
            continue;
        };
        let mut code = Code::verbatim("", file.span);
        let mut next = line.get(at..).map(|rest| (rest, span.part(at..line.len())));
        while let Some((line, span)) = next.take() {
            let words = line.split_whitespace().take(limits::LAUNCHER_LINES);
            for word in words.take_while(|word| !matches!(*word, "&&" | "||" | "|" | ">" | ";")) {
                let plain = plain(word);
                // A shell array holds options, and must not be taken for the image.
                if !plain.is_empty() && !word.contains("[@]") {
                    let place = span.part(range_in(line, word));
                    code.push_at(&format!("\"{plain}\""), place);
                    code.push_at(" ", place);
                }
            }
            next = line
                .trim_end()
                .ends_with(CONTINUATIONS)
                .then(|| lines.next())
                .flatten();
        }
        commands.push(code);
    }
    commands
}

fn is_remark(line: &str) -> bool {
    let line = line.trim_start().to_ascii_lowercase();
    [
        "#", "//", "rem ", "::", "echo", "write-", "print", "console.",
    ]
    .iter()
    .any(|start| line.starts_with(start))
}

/// A word as the inside of a shell's double quotes, with each placeholder as a variable.
fn plain(word: &str) -> String {
    if word.len() > LONGEST_WORD {
        return "${_long}".to_owned();
    }
    let word = word
        .trim_end_matches([',', ';'])
        .trim_end_matches(CONTINUATIONS)
        .replace("\\\"", "")
        .replace(['"', '\'', '`'], "");
    let word = word
        .replace('\\', "/")
        .replace("$env:", "$")
        .replace("$(pwd)", "$PWD")
        .replace("{{", "{")
        .replace("}}", "}")
        .replace("#{", "{")
        .replace("${", "{");
    // Windows writes a variable between two percent signs.
    let word = word.replacen('%', "{", 1).replacen('%', "}", 1);
    let mut pieces = word.split('{');
    let literal = |text: &str| text.replace(['(', ')', '[', ']', '}'], "");
    let first = literal(pieces.next().unwrap_or(""));
    let mut plain = first
        .strip_prefix('~')
        .map_or(first.clone(), |rest| format!("${{HOME}}{rest}"));
    for piece in pieces {
        let (inside, rest) = piece.split_once('}').unwrap_or((piece, ""));
        plain.extend([format!("${{{}}}", variable(inside)), literal(rest)]);
    }
    plain
}

fn variable(placeholder: &str) -> String {
    let mut names = placeholder.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = names.rfind(|name| !name.is_empty()).unwrap_or("");
    match name.to_ascii_lowercase().as_str() {
        "home" | "homedir" | "userprofile" => "HOME".to_owned(),
        "pwd" | "cwd" | "cd" | "getcwd" | "user_working_dir" => "PWD".to_owned(),
        _ if name.starts_with(|c: char| c.is_ascii_uppercase()) => name.to_owned(),
        _ => format!("_{name}"),
    }
}
