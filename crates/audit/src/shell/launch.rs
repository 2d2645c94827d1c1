//! Starting programs: shells, interpreters and the project's scripts.

use std::rc::Rc;

use super::interpreter::{Flow, Interpreter, Jump, Status};
use super::wrappers::{WRAPPERS, is_like_su};
use crate::model::{
    Content, Event, Invocation, Machine, Opened, Phase, RemoteCode, Value, is_root, option,
};
use crate::paths;
use crate::source::{Span, Text, UNKNOWN};
use crate::syntax::code::Code;

const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "ash", "ksh"];
const INTERPRETERS: &[&str] = &[
    "python", "node", "perl", "ruby", "php", "pwsh", "deno", "bun", "tsx", "fish",
];
const SCRIPT_ENDINGS: &[&str] = &[
    ".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl", ".ps1",
];
const SEARCH_PATH: &[&str] = &[
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/bin",
    "/sbin",
];

/// How a script file is started.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// By its own first line.
    Direct,
    Shell,
    Sourced,
    /// By an interpreter of another language.
    Foreign,
}

impl Interpreter<'_> {
    pub fn launch(&mut self, program: &Value, arguments: &[Value], span: Span) -> Flow {
        let name = paths::name(&program.text);
        let has = |flag: &str| arguments.iter().any(|argument| argument.text == flag);
        if name == "command" && (has("-v") || has("-V")) {
            self.output
                .push(arguments.last().cloned().unwrap_or_default());
            return Ok(Status::Unknown);
        }
        if is_like_su(name, arguments) {
            return Ok(self.subshell(|this| this.switch_and_run(name, arguments)));
        }
        if let Some((_, valued, operands)) = WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name)
        {
            let outer = self.replacing;
            self.replacing |= name == "exec";
            let status = self.subshell(|this| this.unwrap(name, valued, *operands, arguments));
            self.replacing = outer;
            // A script is not followed into itself, so the rest of this run stands for the next.
            let ends = name == "exec" && self.phase.is_live() && !arguments.is_empty();
            return match ends && !self.starts_itself(arguments) {
                true => {
                    self.emit(Event::Exit {
                        success: true,
                        span,
                    });
                    Err((Jump::Exit, status))
                }
                false => Ok(status),
            };
        }
        let is_ignored = self.goes_on && !self.process.errexit && !self.tested && !self.replacing;
        let is_script = || SHELLS.contains(&name) || self.find_program(program).is_some();
        let is_shrugged =
            is_ignored && (self.phase.is_launch() || self.phase.is_live() && is_script());
        // A sourced script is part of its caller, and any other starts afresh.
        let outer = (self.goes_on, self.replacing);
        self.goes_on &= matches!(name, "source" | "." | "eval");
        self.replacing = false;
        let start = |this: &mut Self| this.start(program, arguments, span);
        let flow = if is_shrugged && !self.goes_on {
            self.shrug(start)
        } else {
            start(self)
        };
        (self.goes_on, self.replacing) = outer;
        flow
    }

    /// Whether a command names the script that it is in.
    pub fn starts_itself(&self, command: &[Value]) -> bool {
        let script = self.running.iter().rfind(|path| path.starts_with('/'));
        let name = script.map(|script| paths::name(script));
        let mut words = command.iter().flat_map(|word| word.text.split([' ', '"']));
        words.any(|word| Some(paths::name(word)) == name)
    }

    fn start(&mut self, program: &Value, arguments: &[Value], span: Span) -> Flow {
        // A script may pick one of iptables' variants at run time.
        let is_rule = !program.is_known()
            && option(arguments, &["-A", "-I", "-P"]).is_some_and(|chain| chain.text == "OUTPUT");
        let name = match self.loader.sources.text(span).split(' ').next() {
            Some(written) if is_rule && written.contains('6') => "ip6tables",
            _ if is_rule => "iptables",
            _ => paths::name(&program.text),
        };
        let has = |flag: &str| arguments.iter().any(|argument| argument.text == flag);

        let rules_file = match name {
            "nft" => option(arguments, &["-f", "--file"])
                .filter(|file| !matches!(file.text.as_str(), "-" | "/dev/stdin")),
            "iptables-restore" | "ip6tables-restore" => arguments
                .last()
                .filter(|file| file.text.contains(['/', '.']))
                .cloned(),
            _ => None,
        };
        let input = match rules_file {
            Some(file) => self.read(&file),
            None => self.input.to_vec(),
        };
        self.spend(arguments.iter().chain(&input).map(Value::weight).sum());
        let environment = self.for_compose(name, arguments);
        self.emit(Event::Run(Invocation {
            name: name.to_owned(),
            program: program.text.clone(),
            environment,
            arguments: arguments.to_vec(),
            input,
            span,
            phase: self.phase,
            as_root: is_root(&self.process.user),
            user: self.process.user.clone(),
            folder: self.process.folder.clone(),
            fatal: self.process.errexit && !self.tested,
            shrugged: None,
            remote_code: None,
        }));
        let language = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        match (name, arguments.split_first()) {
            ("eval", _) => self.run_value(&Value::joined(arguments, " ", span)),
            ("source" | ".", Some((script, rest))) => self.run_script(script, rest, Start::Sourced),
            _ if SHELLS.contains(&name) => Ok(self.subshell(|this| this.shell(arguments))),
            _ if INTERPRETERS.contains(&language) || name == "uv" && has("run") => {
                Ok(self.interpret(arguments))
            }
            _ => match self.find_program(program) {
                Some(script) => {
                    Ok(self.subshell(|this| this.run_script(&script, arguments, Start::Direct)))
                }
                None => {
                    self.run_task(name, arguments);
                    self.run_handed_over(name, arguments);
                    Ok(self.tool(name, arguments))
                }
            },
        }
    }

    fn shell(&mut self, arguments: &[Value]) -> Flow {
        let (mut rest, mut letters) = (arguments, String::new());
        while let Some((first, after)) = rest
            .split_first()
            .filter(|(first, _)| first.text.starts_with('-'))
        {
            letters.push_str(if first.text.starts_with("--") {
                ""
            } else {
                &first.text
            });
            rest = if first.text.ends_with('o') {
                after.get(1..).unwrap_or_default()
            } else {
                after
            };
        }
        self.process.errexit = letters.contains('e');
        self.process.functions = Rc::default();
        match rest.split_first() {
            _ if letters.contains('n') => Ok(Status::Likely),
            Some((code, after)) if letters.contains('c') => {
                self.set("@", after.iter().skip(1).cloned().collect());
                self.run_value(code)
            }
            Some((script, after)) if !letters.contains('s') && script.text != "/dev/stdin" => {
                self.run_script(script, after, Start::Shell)
            }
            _ => {
                let input = std::mem::take(&mut self.input);
                self.run_value(&Value::joined(input.iter(), "", self.span))
            }
        }
    }

    fn interpret(&mut self, arguments: &[Value]) -> Status {
        let is_script = |word: &&Value| {
            SCRIPT_ENDINGS
                .iter()
                .any(|ending| word.text.ends_with(ending))
                || word.text.starts_with("/dev/fd/")
        };
        let reads_input = arguments
            .first()
            .is_none_or(|first| matches!(first.text.as_str(), "-" | "--"));
        let code = if reads_input {
            Some(Value::joined(self.input.iter(), "", self.span))
        } else {
            option(arguments, &["-c", "-e"])
        };
        match (code, arguments.iter().find(is_script)) {
            (Some(code), _) => drop(self.note_download(&code, false)),
            (None, Some(script)) => {
                return self.subshell(|this| this.run_script(script, &[], Start::Foreign));
            }
            (None, None) => {}
        }
        self.output
            .push(Value::derived(self.input.iter(), self.span));
        Status::Likely
    }

    /// If `code` was downloaded, records that on the command that runs it.
    pub fn note_download(&mut self, code: &Value, saved: bool) -> bool {
        let Some(url) = code.download.clone() else {
            return false;
        };
        let latest = self
            .machine
            .trace
            .events
            .iter_mut()
            .rev()
            .find_map(|event| {
                if let Event::Run(invocation) = event {
                    Some(invocation)
                } else {
                    None
                }
            });
        if let Some(invocation) = latest {
            invocation.remote_code = Some(RemoteCode { url, saved });
        }
        true
    }

    pub fn run_value(&mut self, code: &Value) -> Flow {
        if self.note_download(code, false) || code.text.trim().chars().all(|c| c == UNKNOWN) {
            return Ok(Status::Likely);
        }
        let code = self.in_pieces(code).unwrap_or_else(|| {
            Code::decoded(&Text::new(&code.text, code.span), &self.loader.sources)
        });
        self.run_code(&code)
    }

    /// A command that a launcher builds up in a string, with each piece at its own place.
    fn in_pieces(&mut self, code: &Value) -> Option<Code> {
        let mut places = code.places.clone();
        places.dedup_by_key(|(_, span)| *span);
        let [(0, first), _, ..] = places.as_slice() else {
            return None;
        };
        self.spend(
            places
                .iter()
                .map(|(_, span)| 1 + (span.end - span.start) / 64)
                .sum(),
        );
        if self.exhausted() || places.iter().any(|(_, span)| span.file != first.file) {
            return None;
        }
        let ends = places
            .iter()
            .skip(1)
            .map(|(at, _)| *at)
            .chain([code.text.len()]);
        let pieces = places.iter().zip(ends).map(|((start, span), end)| {
            let piece = Text::new(code.text.get(*start..end)?, *span);
            Some(Code::decoded(&piece, &self.loader.sources))
        });
        Code::concat(pieces.collect::<Option<Vec<_>>>()?)
    }

    /// The script that a command's name stands for, unless it is a tool from the base image.
    fn find_program(&self, program: &Value) -> Option<Value> {
        let is_held = |path: &str| match self.machine.files.get(path, &self.loader.sources) {
            // A mounted folder is not taken to hold every program on the search path.
            Some(Content::Project(path)) => {
                program.text.contains('/') || self.loader.sources.exists(&path)
            }
            content => content.is_some(),
        };
        let is_script = SCRIPT_ENDINGS
            .iter()
            .any(|ending| program.text.ends_with(ending))
            || program.text.contains("firewall");
        if program.text.contains('/') {
            return (is_script || is_held(&self.absolute(program))).then(|| program.clone());
        }
        let home = self.home();
        let own = [format!("{home}/.local/bin"), format!("{home}/bin")];
        let folders = SEARCH_PATH
            .iter()
            .copied()
            .chain(own.iter().map(String::as_str));
        folders
            .filter(|folder| self.machine.files.may_hold_in(folder))
            .map(|folder| paths::join(folder, &program.text))
            .find(|path| is_held(path))
            .map(|path| program.with_text(&path))
            .or_else(|| is_script.then(|| program.clone()))
    }

    pub fn use_stand_in(&mut self, path: &str) {
        let Machine {
            files, stand_ins, ..
        } = &mut *self.machine;
        if let Some(own) = stand_ins
            .iter()
            .find(|own| paths::name(own) == paths::name(path))
            && match files.get(path, &self.loader.sources) {
                // A template's script is only at this path once the template is installed.
                Some(Content::Project(held)) => !self.loader.sources.exists(&held),
                held => held.is_none(),
            }
        {
            files.put(path, Content::Project(own.clone()));
            self.loader.gap(2, self.span, format!("the project does not put `{path}` in the container; `{own}` was audited in its place"));
        }
    }

    fn run_script(&mut self, script: &Value, arguments: &[Value], start: Start) -> Flow {
        // An empty path would stand for the current folder.
        if script.text.is_empty() {
            self.process.unseen_variables |= start == Start::Sourced;
            return Ok(Status::Likely);
        }
        let mut path = self.absolute(script);

        if !script.text.contains('/')
            && !self.phase.is_launch()
            && !self.holds(&path)
            && let Some(found) = self.find_program(script)
        {
            path = self.absolute(&found);
        }
        if start == Start::Sourced {
            self.use_own_library(&path);
            self.use_agents_script(&path);
            self.take_example(&path);
        }
        self.use_stand_in(&path);
        let (file, chunks) = self.open(&path);
        let code = match &file {
            Some(file) => Some(Value::known(&file.text, file.span)),
            None => chunks.map(|chunks| Value::joined(&chunks, "", self.span)),
        };
        if code
            .as_ref()
            .is_some_and(|code| self.note_download(code, !path.starts_with("/dev/fd/")))
        {
            return Ok(Status::Likely);
        }
        let first_line = code
            .as_ref()
            .and_then(|code| code.text.lines().next())
            .unwrap_or("");
        let shebang = first_line
            .strip_prefix("#!")
            .filter(|_| start == Start::Direct);
        let is_shell = start != Start::Foreign
            && !first_line.contains('\0')
            && shebang.is_none_or(|line| {
                line.split(['/', ' '])
                    .any(|word| SHELLS.contains(&word.trim()))
            });
        let followed = code.is_some() && is_shell;
        self.emit(Event::Open(Opened {
            path: path.clone(),
            file,
            span: self.span,
            named_at: script.span,
            phase: self.phase,
            executed: true,
            followed,
            as_root: is_root(&self.process.user),
        }));
        let Some(code) = code.as_ref().filter(|_| followed) else {
            self.process.unseen_variables |= start == Start::Sourced;
            // A build runs many scripts that are not the project's, and an entrypoint runs the application.
            if code.is_some() && self.phase != Phase::Entrypoint && !self.phase.is_launch()
                || matches!(self.phase, Phase::Hook(_) | Phase::Dotfiles)
            {
                let why = if code.is_some() {
                    "is not a shell script, so its commands were not followed"
                } else {
                    "is not among the project's files"
                };
                self.loader.gap(
                    self.phase.step(),
                    self.span,
                    format!("`{}` {why}", script.shown()),
                );
            }
            return Ok(Status::Likely);
        };
        if self.running.contains(&path) {
            return Ok(Status::Likely);
        }
        let outer = self.shadowed.len();
        let tested = self.tested;
        self.shadow("BASH_SOURCE");
        self.set("BASH_SOURCE", vec![script.with_text(&path)]);
        if start != Start::Sourced {
            self.set("0", vec![script.with_text(&path)]);
            self.set("@", arguments.to_vec());
            self.process.functions = Rc::default();
            self.tested = false;
        }
        if start == Start::Direct {
            self.process.errexit = shebang.is_some_and(|line| line.contains(" -e"));
        }
        self.running.push(path);
        let jumped = self.jumped.len();
        let mut flow = self.run_value(code);
        self.land(jumped, &[Jump::Return], &mut flow);
        self.running.pop();
        self.tested = tested;
        self.unshadow(outer);
        match flow {
            Err((Jump::Exit, _)) if start == Start::Sourced => flow,
            _ => Ok(Status::Likely),
        }
    }
}
