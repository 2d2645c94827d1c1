//! PowerShell's statements as bash. Commands that cannot lead to a container are left out.

use std::collections::HashSet;

use super::tokens::{self, Token, atoms, variable};
use super::values::{self, NOT_KNOWN, starts_command};
use crate::source::{File, Span, range_in};
use crate::syntax::code::Code;

struct Writer<'a> {
    file: &'a File,
    code: Code,
    /// The variables that hold arrays.
    lists: HashSet<String>,
    functions: HashSet<String>,
    /// The place of the last word, which the syntax around it takes too.
    place: Span,
}

pub fn to_bash(file: &File) -> Code {
    let mut writer = Writer {
        file,
        code: Code::verbatim("", file.span),
        lists: HashSet::new(),
        functions: HashSet::new(),
        place: file.span.part(0..0),
    };
    writer.block(&tokens::read(&file.text), None);
    writer.code
}

/// The statements of a block. A line that starts with `else` or a brace continues the one before.
fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let continues =
        |next: &Token<'_>| next.ends_statement() || next.is_any("{ | else elseif catch finally");
    let all = tokens.chunk_by(move |last, next| !last.ends_statement() || continues(next));
    all.filter_map(|statement| {
        statement.get(
            ..=statement
                .iter()
                .rposition(|token| !token.ends_statement())?,
        )
    })
}

fn is_function_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Writer<'_> {
    fn put(&mut self, text: &str) {
        self.code.push_at(text, self.place);
    }

    fn move_to(&mut self, tokens: &[Token<'_>]) {
        if let Some((first, last)) = tokens.first().zip(tokens.last()) {
            let range = |token: &Token<'_>| range_in(&self.file.text, token.text);
            self.place = self.file.span.part(range(first).start..range(last).end);
        }
    }

    fn word(&mut self, value: &str, tokens: &[Token<'_>]) {
        self.move_to(tokens);
        self.put(&format!("\"{value}\""));
        self.put(" ");
    }

    /// `target` is the variable that gets the block's value.
    fn block(&mut self, tokens: &[Token<'_>], target: Option<&str>) {
        self.put(":\n");
        for statement in statements(tokens) {
            self.move_to(statement.get(..1).unwrap_or_default());
            self.statement(statement, target);
            self.put("\n");
        }
    }

    fn statement(&mut self, tokens: &[Token<'_>], target: Option<&str>) {
        let Some((first, rest)) = tokens.split_first() else {
            return;
        };
        let group = |bracket| {
            rest.iter()
                .find(|token| token.is(bracket))
                .map_or(&[][..], |token| &token.inner)
        };
        match first.text.to_ascii_lowercase().as_str() {
            "if" => self.branches(tokens, target),
            "switch" => self.switch(group("("), group("{"), target),
            "param" => self.parameters(group("("), false),
            "function" => self.function(rest, group("("), group("{")),
            "foreach" => {
                if let [name, _, items @ ..] = group("(") {
                    self.for_each(
                        &variable(name.text).unwrap_or_else(|| "__".to_owned()),
                        items,
                        group("{"),
                    );
                }
            }
            "while" | "for" | "do" => {
                self.put(&format!("while [ -n \"{NOT_KNOWN}\" ]; do "));
                self.block(group("{"), None);
                self.put("done");
            }
            "try" => self.block(group("{"), target),
            "throw" => self.put("exit 1"),
            "exit" if rest.first().is_none_or(|status| status.is("0")) => self.put("exit 0"),
            "exit" => self.put("exit 1"),
            "continue" => self.put("continue"),
            "return" => {
                self.simple(rest, target);
                self.put("\nreturn");
            }
            _ => match (variable(first.text), rest) {
                (Some(name), [operator, value @ ..]) if operator.is_any("= +=") => {
                    self.assign(&name, operator.is("+="), value);
                }
                _ => self.simple(tokens, target),
            },
        }
    }

    /// A command, a pipeline, a method's call or a value.
    fn simple(&mut self, tokens: &[Token<'_>], target: Option<&str>) {
        let mut stages = tokens.split(|token| token.is("|"));
        let tokens = stages.next().unwrap_or_default();
        let Some((first, rest)) = tokens.split_first() else {
            return;
        };
        let method = first
            .text
            .split_once('.')
            .and_then(|(name, method)| Some((variable(name)?, method)));
        match (target, stages.next(), method, rest) {
            (Some(name), ..) => self.set(name, false, tokens),
            (_, Some([each, body]), ..) if each.is_any("ForEach-Object %") => {
                self.for_each("__", tokens, &body.inner)
            }
            (.., Some((name, method)), [call])
                if call.is("(") && method.to_ascii_lowercase().starts_with("add") =>
            {
                self.lists.insert(name.clone());
                self.set(&name, true, &call.inner);
            }
            _ if starts_command(first) => self.command(tokens),
            // What a function yields is kept for its caller.
            _ => self.set("_yielded", false, tokens),
        }
    }

    fn assign(&mut self, name: &str, appends: bool, value: &[Token<'_>]) {
        match value.first() {
            Some(first) if first.is_any("if switch try") && !appends => {
                self.statement(value, Some(name))
            }
            _ => self.set(name, appends, value),
        }
    }

    fn set(&mut self, name: &str, appends: bool, value: &[Token<'_>]) {
        let operator = if appends { "+=" } else { "=" };
        let command = value.first().filter(|first| starts_command(first));
        if command.is_some_and(|first| self.functions.contains(&first.text.to_ascii_lowercase())) {
            self.put(&format!("_yielded=\"{NOT_KNOWN}\"\n"));
            self.command(value);
            self.put(&format!("\n{name}{operator}(\"${{_yielded[@]}}\")"));
            self.lists.insert(name.to_owned());
            return;
        } else if command.is_some_and(|first| first.is_any("& docker podman")) {
            self.command(value);
            self.put("\n");
        }
        let is_new_list = value
            .iter()
            .any(|token| token.text.contains("Collections."));
        if command.is_none() && self.is_list(value)
            || appends && self.lists.contains(name)
            || is_new_list
        {
            self.lists.insert(name.to_owned());
            self.put(&format!("{name}{operator}("));
            if !is_new_list {
                self.items(value);
            }
            self.put(")");
        } else {
            self.put(&format!("{name}{operator}"));
            self.word(&values::expression(value), value);
        }
    }

    fn is_list(&self, tokens: &[Token<'_>]) -> bool {
        // The commas after an operator such as `-replace` are its own.
        let mut operands = tokens
            .iter()
            .take_while(|token| !token.text.starts_with('-'));
        operands.any(|token| token.is_any(", @") || self.list_in(token).is_some())
    }

    fn list_in(&self, token: &Token<'_>) -> Option<String> {
        variable(token.text).filter(|name| self.lists.contains(name) || name == "_args")
    }

    fn items(&mut self, tokens: &[Token<'_>]) {
        for item in tokens.split(|token| token.ends_statement() || token.is_any(", +")) {
            match item {
                [] => {}
                [first, ..] if starts_command(first) => self.word(&values::expression(item), item),
                _ => self.argument(item, values::expression),
            }
        }
    }

    fn argument(&mut self, tokens: &[Token<'_>], value: fn(&[Token<'_>]) -> String) {
        match tokens {
            [at, group] if at.is("@") && group.is("(") => self.items(&group.inner),
            [only] if only.is_any("$args @args") => self.word("$@", tokens),
            [only] if only.text.starts_with('@') || self.list_in(only).is_some() => {
                let items = variable(only.text).map(|name| format!("${{{name}[@]}}"));
                self.word(items.as_deref().unwrap_or(NOT_KNOWN), tokens);
            }
            _ => self.word(&value(tokens), tokens),
        }
    }

    fn command(&mut self, tokens: &[Token<'_>]) {
        let tokens = tokens
            .split(|token| token.is("|"))
            .next()
            .unwrap_or_default();
        let is_redirection = |atom: &[Token<'_>]| {
            atom.first().is_some_and(|first| {
                first
                    .text
                    .trim_start_matches(['1', '2', '*'])
                    .starts_with('>')
            })
        };
        let mut words = atoms(tokens)
            .take_while(|atom| !is_redirection(atom))
            .skip_while(|atom| matches!(atom, [only] if only.is_any("& wsl wsl.exe")));
        let Some(program) = words.next() else {
            return;
        };
        let name = values::atom(program);
        let lower = name.to_ascii_lowercase();
        let arguments = tokens.get(1..).unwrap_or_default();
        match lower.trim_end_matches(".exe") {
            function if self.functions.contains(function) => self.call(function, arguments),
            "set-location" | "push-location" | "cd" => self.call("cd", arguments),
            "copy-item" => self.call("cp", arguments),
            "invoke-expression" | "iex" => self.call("eval", arguments),
            other if other.contains('-') && other != "docker-compose" => {}
            other => {
                self.word(if name.contains('$') { &name } else { other }, program);
                words.for_each(|word| self.argument(word, values::atom));
            }
        }
    }

    /// A function's named arguments become variables, and the others stay in order.
    fn call(&mut self, name: &str, arguments: &[Token<'_>]) {
        let (mut operands, mut words) = (Vec::new(), atoms(arguments).peekable());
        let option =
            |atom: &[Token<'_>]| variable(&format!("${}", atom.first()?.text.strip_prefix('-')?));
        while let Some(word) = words.next() {
            match option(word) {
                Some(parameter) if self.functions.contains(name) => {
                    match words.next_if(|next| option(next).is_none()) {
                        Some(value) => {
                            self.put(&format!("{parameter}=("));
                            self.argument(value, values::atom);
                            self.put(")\n");
                        }
                        None => self.put(&format!("{parameter}=true\n")),
                    }
                }
                Some(_) => {}
                None => operands.push(word),
            }
        }
        self.put(&format!("{name} "));
        for word in operands {
            self.argument(word, values::atom);
        }
    }

    fn function(&mut self, head: &[Token<'_>], parameters: &[Token<'_>], body: &[Token<'_>]) {
        let name = head.first().map(|name| name.text.to_ascii_lowercase());
        let Some(name) = name.filter(|name| is_function_name(name)) else {
            return;
        };
        self.put(&format!("{name}() {{\n"));
        self.functions.insert(name);
        let declared = body.iter().position(|token| token.is("param"));
        let (parameters, body) = match declared.and_then(|at| body.get(at + 1..)) {
            Some([list, body @ ..]) => (list.inner.as_slice(), body),
            _ => (parameters, body),
        };
        self.parameters(parameters, true);
        self.block(body, None);
        self.put("}");
    }

    fn parameters(&mut self, list: &[Token<'_>], of_function: bool) {
        for (index, parameter) in list.split(|token| token.is(",")).enumerate() {
            let mut sides = parameter.splitn(2, |token| token.is("="));
            let declared = sides.next().unwrap_or_default();
            let Some(name) = declared.iter().rev().find_map(|token| variable(token.text)) else {
                continue;
            };
            let is_folder = ["path", "dir", "folder", "project", "workspace"]
                .iter()
                .any(|word| name.contains(word));
            let is_switch = declared
                .iter()
                .any(|token| token.text.to_ascii_lowercase().contains("[switch]"));
            if of_function {
                self.put(&format!(
                    "if [ -n \"${{{0}}}\" ]; then {name}=\"${{{0}}}\"; fi\n",
                    index + 1
                ));
            }
            match sides.next().filter(|_| !is_switch) {
                Some(default) if of_function => {
                    self.put(&format!("if [ -z \"${{{name}}}\" ]; then "));
                    self.set(&name, false, default);
                    self.put("\nfi");
                }
                Some(default) => self.set(&name, false, default),
                None if is_folder && !is_switch && !of_function => {
                    self.put(&format!("{name}=\"$1\""))
                }
                // Left unset, it is empty by default, and anything once the user gives options.
                None => {}
            }
            self.put("\n");
        }
    }

    fn branches(&mut self, tokens: &[Token<'_>], target: Option<&str>) {
        let mut keyword = "if";
        for token in tokens {
            if token.is("(") {
                self.move_to(&token.inner);
                self.put(&format!(
                    "{keyword} {}; then ",
                    values::condition(&token.inner)
                ));
                keyword = "elif";
            } else if token.is("else") {
                self.put("else ");
            } else if token.is("{") {
                self.block(&token.inner, target);
            }
        }
        self.put("fi");
    }

    fn switch(&mut self, subject: &[Token<'_>], cases: &[Token<'_>], target: Option<&str>) {
        self.put(&format!("case \"{}\" in\n", values::expression(subject)));
        let mut tokens = cases.iter().filter(|token| !token.ends_statement());
        while let Some((label, body)) = tokens.next().zip(tokens.next()) {
            match label.is_any("default {") {
                true => self.put("*) "),
                false => self.put(&format!(
                    "\"{}\") ",
                    values::atom(std::slice::from_ref(label))
                )),
            }
            // In a switch, `break` ends the case, and in bash it would end a loop or the script.
            let ends = body.inner.iter().position(|token| token.is("break"));
            self.block(
                body.inner
                    .get(..ends.unwrap_or(body.inner.len()))
                    .unwrap_or_default(),
                target,
            );
            self.put(";;\n");
        }
        self.put("esac");
    }

    fn for_each(&mut self, name: &str, items: &[Token<'_>], body: &[Token<'_>]) {
        self.put(&format!("for {name} in "));
        self.items(items);
        self.put("; do ");
        self.block(body, None);
        self.put("done");
    }
}
