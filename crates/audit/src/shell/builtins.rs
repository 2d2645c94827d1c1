//! Simple commands: assignments, functions and the shell's own commands.

use super::interpreter::{Flow, Interpreter, Jump, Status};
use crate::model::{Event, Value};
use crate::source::{Span, UNKNOWN};
use crate::syntax::dotenv;
use crate::syntax::shell::ast::{Assignment, Command, Word};

impl Interpreter<'_> {
    pub fn simple(&mut self, assignments: &[Assignment], words: &[Word], span: Span) -> Flow {
        self.span = span;
        self.machine.reached.insert(span);
        let first = self.machine.trace.events.len();
        let arguments = self.expand_all(words);
        if arguments
            .first()
            .is_some_and(|name| matches!(name.text.as_str(), "source" | "." | "eval"))
        {
            self.take_settings(first);
        }
        let (outer, events) = (self.shadowed.len(), self.machine.trace.events.len());
        assignments
            .iter()
            .for_each(|assignment| self.assign(assignment, !words.is_empty()));
        if arguments.is_empty() {
            let ran_something = self.machine.trace.events.len() > events + assignments.len();
            return Ok(if ran_something {
                Status::Likely
            } else {
                Status::Success
            });
        }
        let flow = self.call(&arguments, span);
        self.unshadow(outer);
        flow
    }

    /// Takes the settings in the files that were read since the event `first`. Filters such as `grep`
    /// are not followed, so a variable may also stay as it is.
    fn take_settings(&mut self, first: usize) {
        let events = self.machine.trace.events.iter().skip(first);
        let files: Vec<_> = events
            .filter_map(|event| match event {
                Event::Open(opened) if !opened.executed => opened.file.clone(),
                _ => None,
            })
            .collect();
        if files.is_empty() {
            return;
        }
        let before = self.process.variables.clone();
        for entry in files.iter().flat_map(|file| dotenv::parse(file)).flatten() {
            self.spend(1);
            if let Some(value) = entry.value {
                let value = match value.value.contains(['$', '`']) {
                    true => Value::unknown(value.span),
                    false => Value::known(value.value, value.span),
                };
                self.set(&entry.name.value, vec![value]);
            }
        }
        self.merge_variables(&before);
    }

    pub fn export(&mut self, words: &[Word], span: Span) -> Flow {
        self.span = span;
        let first = self.machine.trace.events.len();
        let arguments = self.expand_all(words);
        self.take_settings(first);
        for word in &arguments {
            match word.text.split_once('=') {
                Some((name, value)) if !name.contains(UNKNOWN) => {
                    self.set(name, vec![word.slice(value)])
                }
                _ => self.process.unseen_variables |= !word.is_known(),
            }
        }
        // As a command, it shows in the trace where its words came from.
        self.descend(|this| this.launch(&Value::known("export", span), &arguments, span))
    }

    pub fn call(&mut self, words: &[Value], span: Span) -> Flow {
        let Some((name, arguments)) = words.split_first() else {
            return Ok(Status::Success);
        };
        self.span = span;
        if let Some(body) = self.process.functions.get(&name.text).cloned() {
            return self.call_function(&name.text, &body, arguments);
        }
        let status = || match arguments.first() {
            Some(code) => Status::of(code.is_known().then_some(code.text == "0")),
            None => Status::Likely,
        };
        match name.text.as_str() {
            "true" | ":" => {}
            "false" => return Ok(Status::Failure),
            "test" => return Ok(Status::of(self.test(arguments))),
            "break" => return Err((Jump::Break, Status::Success)),
            "continue" => return Err((Jump::Continue, Status::Success)),
            "return" => return Err((Jump::Return, status())),
            "exit" => {
                self.emit(Event::Exit {
                    success: matches!(status(), Status::Success | Status::Likely),
                    span,
                });
                return Err((Jump::Exit, status()));
            }
            "echo" => self.echo(arguments),
            "printf" => self.printf(arguments),
            "set" => self.set_options(arguments),
            "cd" | "pushd" => {
                self.process.folder = arguments
                    .last()
                    .map_or(self.home(), |folder| self.absolute(folder));
                return Ok(Status::Likely);
            }
            "shift" => {
                let count = arguments.first().and_then(|count| count.text.parse().ok());
                let rest = self.process.variables.get("@").map(|all| {
                    all.iter()
                        .skip(if self.has_open_arguments() {
                            0
                        } else {
                            count.unwrap_or(1)
                        })
                        .cloned()
                        .collect()
                });
                self.set("@", rest.unwrap_or_default());
            }
            "getopts" if self.phase.is_launch() => return Ok(self.getopts(arguments)),
            "alias" if self.phase.is_launch() => self.alias(arguments),
            "mapfile" | "readarray" if self.phase.is_launch() => self.read_lines(arguments),
            "read" | "mapfile" | "readarray" => {
                if let Some(status) = self.read_known(arguments) {
                    return Ok(status);
                }
                let line = self.unknown_line();
                self.spend(self.input.iter().map(Value::weight).sum());
                for name in arguments.iter().filter(|name| !name.text.starts_with('-')) {
                    self.set(&name.text, vec![line.clone()]);
                }
                return Ok(Status::Unknown);
            }
            "trap" => self.trap(arguments),
            _ => return self.descend(|this| this.launch(name, arguments, span)),
        }
        Ok(Status::Success)
    }

    pub fn call_function(&mut self, name: &str, body: &Command, arguments: &[Value]) -> Flow {
        // A script that another one starts may have a function of the same name, such as `main`.
        let identity = format!("{name} {body:p}");
        if self.running.contains(&identity) {
            return Ok(Status::Unknown);
        }
        let (outer, jumped) = (self.shadowed.len(), self.jumped.len());
        self.shadow("@");
        self.set("@", arguments.to_vec());
        self.running.push(identity);
        let mut flow = self.execute(body);
        let uncertain = self.land(jumped, &[Jump::Return], &mut flow);
        self.running.pop();
        self.unshadow(outer);

        match flow {
            Ok(Status::Success | Status::Likely)
            | Err((Jump::Return, Status::Success | Status::Likely))
                if uncertain =>
            {
                Ok(Status::Likely)
            }
            Ok(status) | Err((Jump::Return, status)) => {
                Ok(if uncertain { Status::Unknown } else { status })
            }
            Err(jump) => Err(jump),
        }
    }

    /// `\n` is taken as a line break, as `sh` does; it only ever matters when it is meant as one.
    fn echo(&mut self, arguments: &[Value]) {
        let words = arguments
            .iter()
            .skip_while(|word| matches!(word.text.as_str(), "-e" | "-n" | "-ne" | "-en"));
        let line = Value::joined(words, " ", self.span);
        self.output
            .push(line.with_text(&(line.text.replace("\\n", "\n").replace("\\t", "\t") + "\n")));
    }

    fn printf(&mut self, arguments: &[Value]) {
        match arguments {
            [option, name, rest @ ..] if option.text == "-v" => {
                let rest = rest
                    .split_first()
                    .filter(|(first, _)| first.text == "--")
                    .map_or(rest, |(_, rest)| rest);
                let ((), output) = self.capture(|this| this.print_formatted(rest));
                self.set(&name.text, vec![Value::joined(&output, "", self.span)]);
            }
            [option, rest @ ..] if option.text == "--" => self.print_formatted(rest),
            _ => self.print_formatted(arguments),
        }
    }

    fn print_formatted(&mut self, arguments: &[Value]) {
        let Some((format, mut rest)) = arguments.split_first() else {
            return;
        };
        let template = format
            .text
            .replace("\\n", "\n")
            .replace("%s\\0", "%s\n")
            .replace("\\t", "\t")
            .replace("%%", "\0")
            .replace("%q", "%s");
        while !self.exhausted() {
            let mut line = Value::known(
                "",
                rest.first()
                    .filter(|_| template.starts_with("%s"))
                    .unwrap_or(format)
                    .span,
            );
            let unused = rest.len();
            for (index, piece) in template.split("%s").enumerate() {
                if index > 0
                    && let Some((argument, later)) = rest.split_first()
                {
                    line.push(argument);
                    rest = later;
                }
                line.push(&format.with_text(&piece.replace('\0', "%")));
            }
            self.spend(line.weight());
            self.output.push(line);
            if rest.is_empty() || rest.len() == unused {
                break;
            }
        }
    }

    pub fn set_options(&mut self, arguments: &[Value]) {
        for (index, argument) in arguments.iter().enumerate() {
            let Some((sign @ ("-" | "+"), letters)) = argument.text.split_at_checked(1) else {
                continue;
            };
            if letters == "-" {
                return self.set("@", arguments.iter().skip(index + 1).cloned().collect());
            }
            let named = arguments
                .get(index + 1)
                .is_some_and(|option| option.text == "errexit");
            if named || letters.contains('e') && !letters.starts_with('-') {
                self.process.errexit = sign == "-";
            }
        }
    }

    fn trap(&mut self, arguments: &[Value]) {
        let Some((handler, signals)) = arguments.split_first() else {
            return;
        };
        if !signals
            .iter()
            .any(|signal| matches!(signal.text.as_str(), "EXIT" | "ERR" | "0"))
        {
            return;
        }
        let first = self.machine.trace.events.len();
        if handler.text != "-" {
            // The handler runs at a time that is not known, so what variables hold now says nothing.
            let files = self.machine.files.clone();
            self.spend(files.size());
            self.subshell(|this| {
                for (name, values) in this.process.variables.clone().iter() {
                    if matches!(values.as_slice(), [flag] if matches!(flag.text.as_str(), "" | "0" | "1" | "true" | "false" | "yes" | "no")) {
                        this.set(name, vec![Value::unknown(handler.span)]);
                    }
                }
                this.run_value(handler)
            });
            self.machine.files = files;
        }
        let events = self.machine.trace.events.split_off(first);
        self.emit(Event::Trap(events));
    }
}
