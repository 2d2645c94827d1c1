//! Starting programs: wrappers such as `sudo`, shells, interpreters and the project's scripts.

use std::collections::HashSet;
use std::rc::Rc;

use super::interpreter::{Flow, Interpreter, Jump, Status};
use super::sudoers;
use crate::model::{
    Content, EVERY_STEP, Event, Invocation, Machine, Opened, Phase, RemoteCode, Value, is_root,
    option,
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

/// Programs that run the rest of their arguments: name, options that take a value, own operands.
const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("sudo", &["-u", "-g", "--user", "--group"], 0),
    ("doas", &["-u"], 0),
    ("runuser", &["-u", "-g"], 0),
    ("gosu", &[], 1),
    ("s6-setuidgid", &[], 1),
    ("setuidgid", &[], 1),
    ("chpst", &["-u"], 0),
    (
        "setpriv",
        &[
            "--reuid",
            "--regid",
            "--inh-caps",
            "--bounding-set",
            "--ambient-caps",
            "--groups",
        ],
        0,
    ),
    ("stdbuf", &[], 0),
    ("catatonit", &[], 0),
    ("winpty", &[], 0),
    ("caffeinate", &[], 0),
    ("su-exec", &[], 1),
    ("env", &["-u"], 0),
    ("exec", &[], 0),
    ("command", &[], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("time", &[], 0),
    ("nice", &["-n"], 0),
    ("timeout", &["-s", "-k"], 1),
    ("tini", &[], 0),
    ("dumb-init", &[], 0),
    ("xargs", &["-L", "-n", "-I", "-P", "-d", "-a"], 0),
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
        if name == "su" || name == "runuser" && !has("-u") || name == "capsh" && has("-c") {
            return Ok(self.subshell(|this| this.switch_and_run(name, arguments)));
        }
        if let Some((_, valued, operands)) = WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name)
        {
            let outer = self.replacing;
            self.replacing |= name == "exec";
            let status = self.subshell(|this| this.unwrap(name, valued, *operands, arguments));
            self.replacing = outer;
            return Ok(status);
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

    fn unwrap(
        &mut self,
        wrapper: &str,
        valued: &[&str],
        mut operands: usize,
        arguments: &[Value],
    ) -> Flow {
        let (mut rest, mut assignments) = (arguments, Vec::new());
        while let Some((first, after)) = rest.split_first() {
            if valued.contains(&first.text.as_str()) {
                rest = after.get(1..).unwrap_or_default();
                continue;
            }
            match first.text.split_once('=') {
                _ if first.text.starts_with('-') => {}
                Some((name, value)) => assignments.push((name, first.with_text(value))),
                None if operands > 0 => operands -= 1,
                None => break,
            }
            rest = after;
        }
        let own = arguments
            .get(..arguments.len() - rest.len())
            .unwrap_or_default();
        let user = match wrapper {
            "sudo" | "doas" | "runuser" => Some(
                option(own, &["-u", "--user"]).unwrap_or_else(|| Value::known("root", self.span)),
            ),
            "setpriv" | "chpst" => option(own, &["--reuid", "-u"]),
            "gosu" | "su-exec" | "s6-setuidgid" | "setuidgid" => own.first().cloned(),
            _ => None,
        };
        if let Some(user) = user.filter(|_| !self.phase.is_launch()) {
            self.switch_user(&user);
        }
        if let Some(kept) =
            option(own, &["--ambient-caps"]).filter(|kept| kept.text.contains("+net_admin"))
        {
            self.machine.keeps_net_admin = Some(kept.span);
        }
        if wrapper == "sudo" && !self.phase.is_launch() {
            self.reset_environment(own);
        }
        for (name, value) in assignments {
            self.set(name, vec![value]);
        }
        if wrapper == "env" && rest.is_empty() && self.phase.is_launch() {
            self.output.push(self.whole_environment());
        }
        let mut words = rest.to_vec();
        if wrapper == "xargs" {
            self.add_input(own, &mut words);
        }
        // A wrapper starts a program, never a function of the same name.
        self.process.functions = Rc::default();
        self.call(&words, self.span)
    }

    /// What `xargs` adds to a command. Only a launcher's input is split, to find its options.
    fn add_input(&mut self, options: &[Value], words: &mut Vec<Value>) {
        let input = option(options, &["-a", "--arg-file"])
            .map_or(self.input.to_vec(), |file| self.read(&file));
        self.spend(input.iter().map(|chunk| chunk.text.len() / 4).sum());
        let line = Value::derived(&input, self.span);
        let marker = option(options, &["-I"])
            .map(|marker| marker.text)
            .or(options
                .iter()
                .find_map(|word| word.text.strip_prefix("-I").map(str::to_owned)));
        let starts = self.phase.is_launch()
            && !self.exhausted()
            && words.iter().any(|word| word.text == "run");
        if starts && (marker.is_some() || !input.iter().all(Value::is_known)) {
            self.loader.gap(
                EVERY_STEP,
                self.span,
                "what `xargs` adds to this command was not followed",
            );
        }
        match marker {
            Some(marker) => words
                .iter_mut()
                .filter(|word| word.text == marker)
                .for_each(|word| *word = line.clone()),
            None if words.is_empty() => self.output.push(line),
            None if starts => words.extend(
                input
                    .iter()
                    .flat_map(|chunk| chunk.text.split_whitespace().map(|word| chunk.slice(word))),
            ),
            None => words.push(line),
        }
    }

    fn switch_user(&mut self, user: &Value) {
        self.process.user = match user
            .text
            .split(':')
            .next()
            .unwrap_or("")
            .trim_end_matches(UNKNOWN)
        {
            // A uid that is only known at run time is chosen to match the host's user.
            "" => "1000".to_owned(),
            name => name.to_owned(),
        };
        self.emit(Event::SwitchUser {
            user: Text::new(&self.process.user, self.span),
            phase: self.phase,
            replaces: self.replacing,
        });
    }

    /// `su` and its kin, which hand their command to a shell.
    fn switch_and_run(&mut self, program: &str, arguments: &[Value]) -> Flow {
        const CODE: &[&str] = &["-c", "-lc", "--command"];
        let mut previous = "";
        let named = arguments.iter().find(|word| {
            let is_value = CODE.contains(&std::mem::replace(&mut previous, &word.text));
            !is_value && !word.text.starts_with(['-', '/'])
        });
        let user = match program {
            "capsh" => option(arguments, &["--user", "--uid"]),
            _ => Some(
                named
                    .cloned()
                    .unwrap_or_else(|| Value::known("root", self.span)),
            ),
        };
        user.iter().for_each(|user| self.switch_user(user));
        let kept = option(arguments, &["--addamb"]).filter(|kept| kept.text.contains("net_admin"));
        self.machine.keeps_net_admin = kept.map(|kept| kept.span).or(self.machine.keeps_net_admin);
        option(arguments, CODE).map_or(Ok(Status::Likely), |code| self.run_value(&code))
    }

    /// sudo drops the caller's variables, except those that its options or sudoers keep.
    fn reset_environment(&mut self, options: &[Value]) {
        if options
            .iter()
            .any(|option| matches!(option.text.as_str(), "-E" | "--preserve-env"))
        {
            return;
        }
        let by_sudoers = sudoers::kept_variables(&self.machine.files, self.loader);
        let kept: HashSet<_> = options
            .iter()
            .filter_map(|option| option.text.strip_prefix("--preserve-env="))
            .flat_map(|names| names.split(','))
            .chain(by_sudoers.iter().map(|name| name.value.as_str()))
            .collect();
        self.spend(self.machine.files.size() / 16 + self.process.variables.len() / 16);
        Rc::make_mut(&mut self.process.variables).retain(|name, _| kept.contains(&**name));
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
        let is_held = |path: &Value| match self
            .machine
            .files
            .get(&self.absolute(path), &self.loader.sources)
        {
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
            return (is_script || is_held(program)).then(|| program.clone());
        }
        let home = self.home();
        let folders = SEARCH_PATH
            .iter()
            .map(|folder| (*folder).to_owned())
            .chain([format!("{home}/.local/bin"), format!("{home}/bin")]);
        let mut candidates =
            folders.map(|folder| program.with_text(&format!("{folder}/{}", program.text)));
        candidates
            .find(is_held)
            .or_else(|| is_script.then(|| program.clone()))
    }

    pub fn use_stand_in(&mut self, path: &str) {
        let Machine {
            files, stand_ins, ..
        } = &mut *self.machine;
        if let Some(own) = stand_ins
            .iter()
            .find(|own| paths::name(own) == paths::name(path))
            && files.get(path, &self.loader.sources).is_none()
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
