//! What differs for a script that starts containers: its user's arguments and environment are not
//! known, and the options that it collects on either side of a fork all count.

use std::rc::Rc;

use super::interpreter::{Flow, Interpreter, Jump, Status};
use crate::catalog::{agents, engines, secrets};
use crate::model::{Content, FileSystem, Origin, Phase, Value};
use crate::source::{Span, UNKNOWN};
use crate::syntax::code::Code;
use crate::syntax::interpolate::SSH_AGENT;
use crate::syntax::shell::ast::{Command, Form};
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// Prefixes of variables that are set on many hosts without anyone asking for it.
const AMBIENT: &str = "SSH_ DISPLAY XDG_ WAYLAND_ XAUTHORITY GPG_ AWS_ GOOGLE_ KUBECONFIG TERM \
    DOCKER_HOST";

fn is_ambient(name: &str) -> bool {
    secrets::names_secret(name)
        || AMBIENT
            .split_whitespace()
            .any(|prefix| name.starts_with(prefix))
}

fn starts_option(text: &str) -> bool {
    text.trim_start().starts_with('-') || text.starts_with(UNKNOWN) && text.contains(" -")
}

/// How many words at the start of a list are a command such as `sudo docker run`.
fn command_length(list: &[Value]) -> usize {
    let is_command = |word: &&Value| {
        engines::is_engine(&word.text)
            || is_listed(&word.text, "sudo compose docker-compose run create")
    };
    list.iter().take(4).take_while(is_command).count()
}

impl Interpreter<'_> {
    fn takes_options(&self) -> bool {
        self.phase == Phase::Launch { options: true }
    }

    fn any_argument(&self) -> Value {
        match self.takes_options() {
            true => Value::from(Origin::HostVariable("@".to_owned()), self.span),
            false => Value::from(Origin::Operand, self.span),
        }
    }

    /// Whether `$@` is whatever the launcher's user gives, however many arguments that is.
    pub fn has_open_arguments(&self) -> bool {
        let arguments = self.process.variables.get("@").map(|all| all.as_slice());
        matches!(arguments, Some([only]) if only.text.chars().eq([UNKNOWN]) && (only.is_operand() || only.host_variables().any(|name| name == "@")))
    }

    /// Runs a `while [ $# -gt 0 ]` loop for the options that another script passes. Returns whether
    /// the loop goes on after them.
    pub fn parse_known_options(&mut self, body: &Command) -> Result<bool, (Jump, Status)> {
        let left = |this: &Self| {
            this.process
                .variables
                .get("@")
                .filter(|all| all.first().is_some_and(|first| first.text.starts_with('-')))
                .map(|all| all.len())
        };
        while let Some(before) = left(self) {
            match self.execute(body) {
                Err((Jump::Break, _)) => return Ok(false),
                Err(jump @ (Jump::Return | Jump::Exit, _)) => return Err(jump),
                _ if left(self).is_some_and(|after| after >= before) => break,
                _ => {}
            }
        }
        Ok(true)
    }

    /// A file that only defines functions, or writes another launcher, is followed into those.
    pub fn run_launcher(&mut self, code: &Code) -> Flow {
        let path = self.process.variables.get("0").cloned();
        self.running.extend(
            path.iter()
                .flat_map(|path| path.first())
                .map(|path| path.text.clone()),
        );
        let given = self.process.variables.get("@").and_then(|all| all.first());
        let arguments = [given.cloned().unwrap_or_else(|| self.any_argument())];
        self.set("@", arguments.to_vec());
        let flow = self.run_code(code);
        if self.has_launched() {
            return flow;
        }
        self.call_functions(&arguments);
        let written: Vec<_> = self
            .machine
            .files
            .entries()
            .filter_map(|(_, content)| match content {
                Content::Written(chunks) => Some(Value::joined(chunks, "", self.span)),
                Content::Project(_) => None,
            })
            .collect();
        for script in written
            .iter()
            .filter(|script| engines::mentions_launch(&script.text))
        {
            self.subshell(|this| {
                this.set("@", arguments.to_vec());
                this.process.functions = Rc::default();
                let flow = this.run_value(script);
                if !this.has_launched() {
                    this.call_functions(&arguments);
                }
                flow
            });
        }
        flow
    }

    fn call_functions(&mut self, arguments: &[Value]) {
        let mut functions: Vec<_> = self
            .process
            .functions
            .iter()
            .map(|(name, body)| (name.clone(), body.clone()))
            .collect();
        // Helpers start with an underscore, and mean little without their callers.
        functions.sort_by_key(|(name, _)| (name.starts_with('_'), name.clone()));
        for (name, body) in functions {
            if self.exhausted() {
                break;
            }
            if !name.starts_with('_') || !self.has_launched() {
                self.subshell(|this| this.call_function(&name, &body, arguments));
            }
        }
    }

    /// The command that a launcher hands to a terminal multiplexer, a secrets manager or the like.
    pub fn run_handed_over(&mut self, program: &str, arguments: &[Value]) {
        match program {
            "screen" | "tmux" if self.phase.is_live() => {
                // The command is its last argument, alone or after a shell's `-c`.
                if let Some(code) = arguments.last().filter(|word| word.text.contains(' ')) {
                    self.subshell(|this| this.run_value(code));
                }
            }
            "find" if !self.phase.is_launch() => {
                let command = arguments.splitn(2, |word| word.text == "-exec").nth(1);
                let words = command
                    .into_iter()
                    .flatten()
                    .take_while(|word| word.text != ";" && word.text != "+");
                let command: Vec<_> = words.collect();
                for found in self.found_paths(arguments, &command) {
                    let words: Vec<_> = command
                        .iter()
                        .map(|word| match word.text.as_str() {
                            "{}" => word.with_text(&found),
                            text => word.with_text(&text.replace("{}", &UNKNOWN.to_string())),
                        })
                        .collect();
                    self.spend(words.iter().map(|word| 1 + word.weight()).sum());
                    self.subshell(|this| this.descend(|this| this.call(&words, this.span)));
                }
            }
            _ if !self.phase.is_launch() => {}
            "sg" | "tmux" | "screen" | "script" => {
                if let Some(code) = arguments
                    .iter()
                    .find(|word| engines::mentions_launch(&word.text))
                {
                    self.subshell(|this| this.run_value(code));
                }
            }
            "op" | "doppler" | "aws-vault" | "infisical" | "dotenvx" | "mise" => {
                if let Some(words) = arguments.splitn(2, |word| word.text == "--").nth(1) {
                    self.subshell(|this| this.descend(|this| this.call(words, this.span)));
                }
            }
            // Any other program that is given an engine's command line, word by word, is taken to run it.
            _ if !engines::is_engine(program) && !program.contains(UNKNOWN) => {
                let starts = |pair: &[Value]| matches!(pair, [engine, verb] if engines::is_engine(&engine.text) && matches!(verb.text.as_str(), "run" | "compose"));
                if let Some(words) = arguments
                    .windows(2)
                    .position(starts)
                    .and_then(|at| arguments.get(at..))
                {
                    self.subshell(|this| this.descend(|this| this.call(words, this.span)));
                }
            }
            _ => {}
        }
    }

    /// What `{}` stands for in the command that `find` runs.
    fn found_paths(&self, arguments: &[Value], command: &[&Value]) -> Vec<String> {
        let has = |options| arguments.iter().any(|word| is_listed(&word.text, options));
        let starts = arguments
            .iter()
            .take_while(|word| !word.text.starts_with(['-', '!', '(']));
        let is_plain = |start: &Value| {
            start.is_known() && start.text.len() < 256 && !start.text.contains(['*', '?', '[', '{'])
        };
        let sets_rights = command.first().is_some_and(|program| {
            is_listed(paths::name(&program.text), "chown chgrp chmod setfacl")
        });
        // Once the container runs, the user may have left a link that leads out of the folder.
        let stays_inside = !has("-follow") && (!self.phase.is_live() || has("-h --no-dereference"));
        let is_few = (1..=limits::LAUNCHES).contains(&starts.clone().count());
        if !(sets_rights && stays_inside && is_few && starts.clone().all(is_plain)) {
            return vec![UNKNOWN.to_string()];
        }
        starts
            .map(|start| format!("{}/{}", start.text, FileSystem::SOME_FILES))
            .collect()
    }

    /// An installed launcher reads its libraries from a copy of the project.
    pub fn use_own_library(&mut self, path: &str) {
        if !self.phase.is_launch() || !path.ends_with("sh") || self.holds(path) {
            return;
        }
        let own = paths::join(paths::name(paths::parent(path)), paths::name(path));
        if self.loader.sources.exists(&own) {
            self.machine.files.put(path, Content::Project(own));
        }
    }

    /// A helper that runs one command, with no terminal and no mount, does not count.
    fn has_launched(&mut self) -> bool {
        let is_for_work = |word: &Value| {
            [
                "-v", "--vol", "--mount", "-i", "-t", "-d", "--tty", "--detach",
            ]
            .iter()
            .any(|option| word.text.starts_with(option))
        };
        let (trace, mut words) = (&self.machine.trace, 0);
        let has_launched = trace.invocations().any(|run| {
            words += run.arguments.len();
            engines::call(run).is_some_and(|call| {
                call.verb == engines::Verb::Run && call.words.iter().any(is_for_work)
            })
        });
        self.spend(trace.events.len() / 64 + words / 16);
        has_launched
    }

    /// Exports are not tracked, so every variable in capitals is taken to reach Compose.
    pub fn for_compose(&mut self, program: &str, arguments: &[Value]) -> Vec<(String, Value)> {
        if !self.phase.is_launch() || !engines::is_compose(program, arguments) {
            return Vec::new();
        }
        let variables = self.process.variables.iter();
        let environment: Vec<_> = variables
            .filter(|(name, _)| !name.contains(char::is_lowercase))
            .filter_map(|(name, values)| Some((name.to_string(), values.first()?.clone())))
            .collect();
        self.spend(
            environment
                .iter()
                .map(|(_, value)| 1 + value.weight())
                .sum(),
        );
        environment
    }

    /// What `env` prints.
    pub fn whole_environment(&self) -> Value {
        Value::known(format!("{UNKNOWN}={UNKNOWN}\n"), self.span)
    }

    pub fn alias(&mut self, arguments: &[Value]) {
        for argument in arguments
            .iter()
            .filter(|word| engines::mentions_launch(&word.text))
        {
            if let Some((_, code)) = argument.text.split_once('=') {
                self.subshell(|this| this.run_value(&argument.with_text(code)));
            }
        }
    }

    pub fn getopts(&mut self, arguments: &[Value]) -> Status {
        if !self.takes_options() {
            return Status::Failure;
        }
        for name in arguments
            .get(1)
            .map(|name| name.text.as_str())
            .into_iter()
            .chain(["OPTARG"])
        {
            self.set(name, vec![Value::unknown(self.span)]);
        }
        Status::Unknown
    }

    pub fn read_lines(&mut self, arguments: &[Value]) {
        let lines = self
            .input
            .iter()
            .flat_map(|chunk| chunk.text.lines().map(|line| chunk.slice(line)));
        let lines: Vec<_> = lines.collect();
        if let Some(name) = arguments.last() {
            self.set(&name.text, lines);
        }
    }

    /// The value of a variable that the script does not set, unless its default applies.
    pub fn host_variable(&mut self, name: &str, form: &Form, span: Span) -> Option<Value> {
        let value = Value::from(Origin::HostVariable(name.to_owned()), span);
        let written =
            |this: &mut Self, word| Value::joined(&this.fields(word, span, true), " ", span);
        match form {
            Form::Default { word, assign } => {
                let default = written(self, word);
                let is_switch = matches!(
                    default.text.as_str(),
                    "true" | "false" | "0" | "1" | "yes" | "no" | "on" | "off"
                ) || ["MODE", "METHOD", "NETWORK"]
                    .iter()
                    .any(|ending| name.ends_with(ending));
                let value = if default.text.is_empty()
                    || name == SSH_AGENT
                    || is_switch && self.takes_options()
                {
                    value
                } else if secrets::names_secret(name) {
                    // The host's secret, if it has one, takes the default's place.
                    Value {
                        origins: [default.origins, value.origins].concat(),
                        ..default
                    }
                } else {
                    default
                };
                if *assign {
                    self.set(name, vec![value.clone()]);
                }
                Some(value)
            }
            Form::Alternative(word) if self.takes_options() || is_ambient(name) => {
                Some(written(self, word))
            }
            Form::Alternative(_) => Some(Value::known("", span)),
            // An array that was never set has no items.
            Form::Items | Form::Joined => None,
            _ => Some(value),
        }
    }

    /// Whether a test asks for a variable that the launcher's user has to set on purpose.
    pub fn is_switched_off(&self, value: &Value, test: &[Value]) -> bool {
        let asks = match test {
            [_] => true,
            [operator, _] => operator.text == "-n",
            [_, operator, wanted] => {
                matches!(operator.text.as_str(), "=" | "==" | "-eq") && !wanted.text.is_empty()
            }
            _ => false,
        };
        let is_only_variable = matches!(value.origins.as_slice(), [origin] if matches!(&**origin, Origin::HostVariable(name) if !is_ambient(name)));
        asks && is_only_variable && !self.takes_options() && value.text.chars().eq([UNKNOWN])
    }

    fn unite_lines(&mut self, one: &Value, two: &Value) -> Value {
        let pairs = one
            .text
            .split_inclusive('\n')
            .zip(two.text.split_inclusive('\n'));
        let shared = pairs
            .take_while(|(a, b)| a == b)
            .map(|(line, _)| line.len())
            .sum();
        let mut both = one.slice(one.text.get(..shared).unwrap_or(""));
        for tail in [one, two].map(|value| value.slice(value.text.get(shared..).unwrap_or(""))) {
            if !tail.text.is_empty() {
                self.machine
                    .conditional
                    .extend(tail.places.iter().map(|(_, span)| *span));
                both.push(&tail);
            }
        }
        both
    }

    /// What a variable holds after a fork, if the sides collected options in it or one has a path.
    pub fn unite(&mut self, one: &[Value], two: &[Value]) -> Option<Vec<Value>> {
        // Each side may start the list with its own `docker run`, and the second would read as an image.
        let [own, other] = [one, two].map(command_length);
        let command = if own < other {
            two.get(..other)
        } else {
            one.get(..own)
        }?;
        let is_restarted = own > 0 && other > 0 && command.len() > 1;
        let restart =
            |list: &[Value], length| [command, list.get(length..).unwrap_or_default()].concat();
        let restarted = is_restarted.then(|| [restart(one, own), restart(two, other)]);
        let (one, two) = restarted
            .as_ref()
            .map_or((one, two), |[one, two]| (one, two));
        let shared = one
            .iter()
            .zip(two)
            .take_while(|(a, b)| a.text == b.text && a.span == b.span)
            .count();
        // One line may add the same option on both sides, each time with a value of its own.
        let is_open = shared < one.len().min(two.len())
            && one.get(..shared)?.last().is_some_and(|last| {
                matches!(
                    last.text.as_str(),
                    "-v" | "--volume" | "--mount" | "-e" | "--env"
                )
            });
        let shared = shared - usize::from(is_open);
        let (own, other) = (one.get(shared..)?, two.get(shared..)?);
        self.spend((one.len() + two.len()) / 4);
        if own.is_empty() && other.is_empty()
            || matches!((one, two), ([a], [b]) if a.text == b.text)
        {
            return Some(one.to_vec());
        }
        if one.len() > 1 || two.len() > 1 {
            // Options may be put in front too, as in `set -- -v a:b "$@"`.
            let ends = own.iter().rev().zip(other.iter().rev());
            let end = ends
                .take_while(|(a, b)| a.text == b.text && a.span == b.span)
                .count();
            let (own, last) = own.split_at_checked(own.len() - end)?;
            let other = other.get(..other.len() - end)?;
            self.machine
                .conditional
                .extend(own.iter().chain(other).map(|word| word.span));
            return Some([one.get(..shared)?, own, other, last].concat());
        }
        let nothing = Value::default();
        let (one, two) = (
            one.first().unwrap_or(&nothing),
            two.first().unwrap_or(&nothing),
        );
        self.spend(one.weight() + two.weight());
        if one.text.ends_with('\n') || two.text.ends_with('\n') {
            return Some(vec![self.unite_lines(one, two)]);
        }
        let words = one
            .text
            .split_inclusive(' ')
            .zip(two.text.split_inclusive(' '));
        let same = words.take_while(|(a, b)| a.trim_end() == b.trim_end());
        let mut same: Vec<_> = same.collect();
        // Both sides may go on with the same option, each with a value of its own.
        if one.text.split(' ').count().min(two.text.split(' ').count()) > same.len() {
            same.pop_if(|(last, _)| starts_option(last) && engines::takes_value(last.trim()));
        }
        let shared: usize = same.iter().map(|(a, b)| a.len().min(b.len())).sum();
        let tails = [one, two].map(|value| value.slice(value.text.get(shared..).unwrap_or("")));
        let is_options = starts_option(&one.text)
            || starts_option(&two.text)
            || tails.iter().any(|tail| starts_option(&tail.text))
            || one
                .text
                .get(..shared)
                .is_some_and(|both| both.contains(" -") || engines::mentions_launch(both));
        if !is_options {
            let path = [one, two]
                .into_iter()
                .find(|value| value.text.starts_with('/') && value.text.len() > 1);
            let grant = [one, two].into_iter().find(|value| {
                value.text == "host" || agents::unattended_option(&value.text).is_some()
            });
            return path.or(grant).map(|value| vec![value.clone()]);
        }
        let mut both = one.slice(one.text.get(..shared)?);
        for tail in tails.iter().filter(|tail| !tail.text.trim().is_empty()) {
            self.machine
                .conditional
                .extend(tail.places.iter().map(|(_, span)| *span));
            if both.text.is_empty() {
                both.span = tail.span;
            } else {
                both.text.push(' ');
            }
            both.push(tail);
        }
        Some(vec![both])
    }
}
