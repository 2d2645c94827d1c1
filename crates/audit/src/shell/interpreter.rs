//! Control flow: sequences, conditions, loops, pipes and redirections.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::limits;
use crate::loader::Loader;
use crate::model::{EVERY_STEP, Event, Machine, Phase, Place, Program, Value, fits_pattern};
use crate::source::{Span, Text};
use crate::syntax::code::Code;
use crate::syntax::shell::ast::{Command, Link, Redirect, Word};

const DEEPEST_CALL: usize = 160;
/// The depth of a command that is all of a `RUN`.
const TOP_OF_STEP: usize = 2;

pub struct Context<'a> {
    pub phase: Phase,
    pub user: &'a str,
    pub folder: &'a str,
    pub environment: &'a BTreeMap<String, Text>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    Success,
    Failure,
    /// A program that is expected to work, but could fail.
    Likely,
    Unknown,
}

impl Status {
    pub fn of(known: Option<bool>) -> Self {
        known.map_or(Self::Unknown, |holds| {
            if holds { Self::Success } else { Self::Failure }
        })
    }

    pub fn known(self) -> Option<bool> {
        matches!(self, Self::Success | Self::Failure).then_some(self == Self::Success)
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Jump {
    Continue,
    Break,
    Return,
    Exit,
}

pub(super) type Flow = Result<Status, (Jump, Status)>;
pub(super) type Variables = Rc<BTreeMap<Rc<str>, Rc<Vec<Value>>>>;

/// What a child process inherits and cannot change for its parent.
#[derive(Clone, Default)]
pub(super) struct Process {
    pub variables: Variables,
    pub functions: Rc<HashMap<String, Rc<Command>>>,
    pub folder: String,
    pub user: String,
    pub errexit: bool,
    /// Code that was not read may have set variables, so an unset one is not known to be empty.
    pub unseen_variables: bool,
}

pub(super) struct Interpreter<'a> {
    pub loader: &'a mut Loader,
    pub machine: &'a mut Machine,
    pub phase: Phase,
    pub process: Process,
    pub input: Rc<Vec<Value>>,
    pub output: Vec<Value>,
    /// The outer values of the current function's locals.
    pub shadowed: Vec<(String, Option<Rc<Vec<Value>>>)>,
    pub running: Vec<String>,
    /// Inside a condition, where `set -e` does not apply.
    pub tested: bool,
    /// Another command follows this one in its script, whatever its status.
    pub goes_on: bool,
    /// The command is an argument of `exec`.
    pub replacing: bool,
    /// Sides of forks that jumped away, with their variables, until the jump's target is reached.
    pub jumped: Vec<(Jump, Variables)>,
    pub span: Span,
    /// How many conditions of unknown outcome are around the current command.
    pub forks: usize,
    steps: usize,
    depth: usize,
}

impl Machine {
    pub fn run(&mut self, loader: &mut Loader, program: &Program, context: &Context<'_>) {
        let span = match program {
            Program::Shell(code) => code.span,
            Program::Exec(words) => words.first().map(|word| word.span).unwrap_or_default(),
        };
        let variables = context
            .environment
            .iter()
            .map(|(name, text)| (name.as_str().into(), Rc::new(vec![configured(text)])));
        let process = Process {
            variables: Rc::new(variables.collect()),
            folder: context.folder.to_owned(),
            user: context.user.to_owned(),
            unseen_variables: !context.phase.is_live(),
            ..Process::default()
        };
        let mut interpreter = Interpreter {
            loader,
            machine: self,
            phase: context.phase,
            process,
            input: Rc::default(),
            output: Vec::new(),
            shadowed: Vec::new(),
            running: Vec::new(),
            tested: false,
            goes_on: false,
            replacing: false,
            jumped: Vec::new(),
            span,
            forks: 0,
            steps: 0,
            depth: 0,
        };
        interpreter.spend(context.environment.len());
        interpreter.subshell(|this| match program {
            Program::Shell(code) if context.phase.is_launch() => this.run_launcher(code),
            Program::Shell(code) => this.run_code(code),
            Program::Exec(words) => {
                this.call(&words.iter().map(configured).collect::<Vec<_>>(), span)
            }
        });
        if interpreter.exhausted() {
            loader.gap(
                context.phase.step(),
                span,
                "this code runs more commands, or nests deeper, than the limit",
            );
        }
    }
}

/// A value from a configuration file, where `${NAME}` marks what only the host knows.
fn configured(text: &Text) -> Value {
    let from_host =
        text.value.starts_with("${") && text.value.ends_with('}') && !text.value.contains(' ');
    if from_host {
        Value::unknown(text.span)
    } else {
        Value::known(&text.value, text.span)
    }
}

impl Interpreter<'_> {
    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
        self.loader.spend(steps);
    }

    pub fn exhausted(&self) -> bool {
        self.steps > limits::SCRIPT_STEPS || self.loader.exhausted()
    }

    pub fn emit(&mut self, event: Event) {
        self.machine.trace.events.push(event);
    }

    pub fn run_code(&mut self, code: &Code) -> Flow {
        self.spend(code.text.len() / 64);
        let script = self.loader.scripts.parse(code);
        match script.unparsed {
            Some(span) if script.past_limit.is_some() => {
                let limit = script.past_limit.as_deref().unwrap_or("");
                self.loader.gap(
                    EVERY_STEP,
                    span,
                    format!("this shell code is past the limit of {limit}"),
                );
            }
            Some(span) if script.unfinished && !self.phase.is_launch() => self.loader.broken(
                Place::Span(span),
                "invalid shell: what starts here is never closed",
            ),
            Some(span) => {
                let step = if code.text.contains("iptables -") {
                    2
                } else {
                    self.phase.step()
                };
                self.loader
                    .gap(step, span, "the shell syntax here was not understood");
            }
            None => {}
        }
        self.execute(&script.body)
    }

    /// Runs `body` one level further down, within the limits on depth and steps.
    pub fn descend(&mut self, body: impl FnOnce(&mut Self) -> Flow) -> Flow {
        self.spend(1);
        if self.depth > DEEPEST_CALL {
            self.steps += limits::SCRIPT_STEPS;
        }
        if self.exhausted() {
            return Err((Jump::Exit, Status::Unknown));
        }
        self.depth += 1;
        let flow = body(self);
        self.depth -= 1;
        flow
    }

    pub fn execute(&mut self, command: &Command) -> Flow {
        self.descend(|this| this.dispatch(command))
    }

    fn dispatch(&mut self, command: &Command) -> Flow {
        match command {
            Command::Simple {
                assignments,
                words,
                span,
            } => self.simple(assignments, words, *span),
            Command::Declare { local, assignments } => {
                assignments
                    .iter()
                    .for_each(|assignment| self.assign(assignment, *local));
                Ok(Status::Success)
            }
            Command::Export(words, span) => self.export(words, *span),
            Command::Test(words, span) => {
                self.span = *span;
                let operands: Vec<_> = words.iter().map(|word| self.expand_whole(word)).collect();
                self.capture_setting(&operands);
                Ok(Status::of(self.test(&operands)))
            }
            Command::Sequence(commands) => self.sequence(commands),
            Command::Chain(links, span) => self.chain(links, *span),
            Command::Pipeline(stages) => Ok(self.pipeline(stages)),
            Command::Not(inner) => Ok(Status::of(
                self.condition(inner)?.known().map(|holds| !holds),
            )),
            Command::Subshell(inner) => Ok(self.subshell(|this| this.execute(inner))),
            Command::Background(inner) => {
                self.shrug(|this| Ok(this.subshell(|this| this.execute(inner))))
            }
            Command::If {
                condition,
                then,
                otherwise,
                span,
            } => {
                let mut holds = |words: &[Word]| self.test_ahead(words);
                let status = match condition.shrugs_off(then, otherwise, &mut holds) {
                    true => self.shrug(|this| this.condition(condition)),
                    false => self.condition(condition),
                };
                // A check that would always fail wants something that the user supplies.
                let gives_up = |holds: &bool| {
                    if *holds {
                        then.gives_up()
                    } else {
                        otherwise.gives_up()
                    }
                };
                match status?.known().filter(|holds| !gives_up(holds)) {
                    Some(holds) => self.execute(if holds { then } else { otherwise }),
                    None => self.fork(
                        *span,
                        |this| this.execute(then),
                        |this| this.execute(otherwise),
                    ),
                }
            }
            Command::For { name, words, body } => {
                let items = self.loop_items(words);
                self.repeat(items, |this, item| {
                    this.set(name, vec![item]);
                    this.execute(body)
                })
            }
            // One pass stands for all: what `read` yields carries everything that it could be.
            Command::While { condition, body } => {
                if condition.reads_line()
                    && let Some(lines) = self.input_lines()
                {
                    return self.repeat(lines, |this, line| {
                        this.with_line(line, |this| this.condition(condition))?;
                        this.execute(body)
                    });
                }
                if self.phase.is_launch()
                    && condition.counts_arguments()
                    && !self.parse_known_options(body)?
                {
                    return Ok(Status::Likely);
                }
                if self.condition(condition)? == Status::Failure && self.phase.is_launch() {
                    return Ok(Status::Success);
                }
                self.fork(
                    self.span,
                    |this| this.repeat(vec![Value::default()], |this, _| this.execute(body)),
                    |_| Ok(Status::Likely),
                )
            }
            Command::Case { subject, arms } => {
                let value = self.expand_whole(subject);
                self.case(&value, subject.span, arms)
            }
            Command::Function(name, body) => {
                self.spend(self.process.functions.len() / 16);
                Rc::make_mut(&mut self.process.functions).insert(name.clone(), body.clone());
                Ok(Status::Success)
            }
            Command::Redirected(body, redirects) => self.redirected(body, redirects),
            Command::Opaque => Ok(Status::Unknown),
        }
    }

    fn sequence(&mut self, commands: &[Command]) -> Flow {
        let (outer, mut flow) = (self.goes_on, Ok(Status::Success));
        for (index, command) in commands.iter().enumerate() {
            self.goes_on = commands
                .get(index + 1)
                .map_or(outer, |next| !next.reads_status());
            flow = self.execute(command);
            if flow.is_err() {
                break;
            }
        }
        self.goes_on = outer;
        flow
    }

    fn condition(&mut self, command: &Command) -> Flow {
        let outer = std::mem::replace(&mut self.tested, true);
        let flow = self.execute(command);
        self.tested = outer;
        flow
    }

    /// Marks all that `body` runs as having its failure ignored, at the first of its commands.
    pub fn shrug(&mut self, body: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let first = self.machine.trace.events.len();
        let flow = body(self);
        self.spend((self.machine.trace.events.len() - first) / 64);
        let mut place = None;
        for event in self.machine.trace.events.iter_mut().skip(first) {
            if let Event::Run(invocation) = event {
                invocation.shrugged = Some(*place.get_or_insert(invocation.span));
            }
        }
        flow
    }

    pub fn subshell(&mut self, body: impl FnOnce(&mut Self) -> Flow) -> Status {
        let (outer, locals, jumped) =
            (self.process.clone(), self.shadowed.len(), self.jumped.len());
        self.emit(Event::Enter);
        let flow = body(self);
        self.emit(Event::Leave);
        self.process = outer;
        self.shadowed.truncate(locals);
        self.jumped.truncate(jumped);
        flow.unwrap_or_else(|(_, status)| status)
    }

    pub fn capture<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> (T, Vec<Value>) {
        let outer = std::mem::take(&mut self.output);
        let result = body(self);
        (result, std::mem::replace(&mut self.output, outer))
    }

    /// Follows both sides of a condition, and keeps what they agree on.
    fn fork(
        &mut self,
        span: Span,
        then: impl FnOnce(&mut Self) -> Flow,
        otherwise: impl FnOnce(&mut Self) -> Flow,
    ) -> Flow {
        let (before, printed) = (self.process.variables.clone(), self.output.len());
        self.emit(Event::Fork(span));
        self.forks += 1;
        let first = then(self);
        let after_first = std::mem::replace(&mut self.process.variables, before);
        self.emit(Event::Otherwise);
        let second = otherwise(self);
        self.forks -= 1;
        // Options may be printed too, as in `$(test -e x && echo --read-only)`.
        self.spend(self.output.len().saturating_sub(printed) / 4);
        let options = self
            .output
            .iter()
            .skip(printed)
            .filter(|chunk| chunk.text.starts_with("--"));
        self.machine
            .conditional
            .extend(options.map(|chunk| chunk.span));
        self.emit(Event::Join);
        let agreed = |one: Status, other: Status| if one == other { one } else { Status::Unknown };
        match (first, second) {
            (Err((jump, _)), Ok(_)) => {
                self.jumped.push((jump, after_first));
                second
            }
            (Ok(_), Err((jump, _))) => {
                self.jumped.push((
                    jump,
                    std::mem::replace(&mut self.process.variables, after_first),
                ));
                first
            }
            (Ok(one), Ok(other)) => {
                self.merge_variables(&after_first);
                Ok(agreed(one, other))
            }
            (Err((jump, one)), Err((other_jump, other))) => {
                self.merge_variables(&after_first);
                Err((jump.min(other_jump), agreed(one, other)))
            }
        }
    }

    /// Takes in the paths that made one of `jumps` after the first `earlier`, and says whether
    /// there were any. They go on even if the path that was followed has exited.
    pub fn land(&mut self, earlier: usize, jumps: &[Jump], flow: &mut Flow) -> bool {
        let landing: Vec<_> = self
            .jumped
            .extract_if(earlier.min(self.jumped.len()).., |(jump, _)| {
                jumps.contains(jump) || *jump == Jump::Exit
            })
            .filter(|(jump, _)| *jump != Jump::Exit)
            .collect();
        for (_, variables) in &landing {
            match *flow {
                Err((jump, _)) if !jumps.contains(&jump) && !self.exhausted() => {
                    self.jumped.push((
                        jump,
                        std::mem::replace(&mut self.process.variables, variables.clone()),
                    ));
                    self.emit(Event::Resume);
                    *flow = Ok(Status::Likely);
                }
                _ => self.merge_variables(variables),
            }
        }
        !landing.is_empty()
    }

    fn chain(&mut self, links: &[(Link, Command)], span: Span) -> Flow {
        // A test that would end the build wants an argument that the user supplies.
        let is_required = self.phase == Phase::Build
            && self.depth <= TOP_OF_STEP
            && !self.goes_on
            && !self.tested
            && links.iter().all(|(link, _)| *link == Link::And)
            && links.iter().any(|(_, command)| command.is_test());
        let mut status = Status::Success;
        for (index, (link, command)) in links.iter().enumerate() {
            let shrugged = links
                .last()
                .is_some_and(|(link, last)| *link == Link::Or && last.is_shrug());
            let run = |this: &mut Self| match index + 1 == links.len() {
                true => this.execute(command),
                false if shrugged => this.shrug(|this| this.condition(command)),
                false => this.condition(command),
            };
            status = match (link, status) {
                (Link::And, Status::Success) if index > 0 && command.gives_up() => {
                    self.fork(span, run, |_| Ok(Status::Failure))?
                }
                (Link::Or, Status::Failure) if command.gives_up() => {
                    self.fork(span, run, |_| Ok(Status::Success))?
                }
                (Link::And, Status::Failure) if is_required => run(self)?,
                (Link::And, Status::Failure) | (Link::Or, Status::Success) => status,
                (Link::And, Status::Success) | (Link::Or, Status::Failure) => run(self)?,
                (Link::And, Status::Likely) if !command.is_jump() => match run(self)? {
                    Status::Success => Status::Likely,
                    next => next,
                },
                (Link::And, _) => self.fork(span, run, |_| Ok(Status::Failure))?,
                (Link::Or, _) => self.fork(span, run, |_| Ok(Status::Success))?,
            };
        }
        Ok(status)
    }

    fn pipeline(&mut self, stages: &[Command]) -> Status {
        let outer = self.input.clone();
        let mut status = Status::Success;
        for (index, stage) in stages.iter().enumerate() {
            let output;
            (status, output) = self.capture(|this| this.subshell(|this| this.execute(stage)));
            if index + 1 == stages.len() {
                self.output.extend(output);
            } else {
                self.input = Rc::new(output);
            }
        }
        self.input = outer;
        status
    }

    /// Runs a loop's body once for each item.
    fn repeat(&mut self, items: Vec<Value>, pass: impl Fn(&mut Self, Value) -> Flow) -> Flow {
        let (before_loop, mut flow) = (self.jumped.len(), Ok(Status::Likely));
        for item in items {
            let before_pass = self.jumped.len();
            flow = pass(self, item);
            self.land(before_pass, &[Jump::Continue], &mut flow);
            if matches!(flow, Err((jump, _)) if jump != Jump::Continue) {
                break;
            }
        }
        self.land(before_loop, &[Jump::Break], &mut flow);
        match flow {
            Err((Jump::Return | Jump::Exit, _)) => flow,
            _ => Ok(Status::Likely),
        }
    }

    fn case(&mut self, subject: &Value, span: Span, arms: &[(Vec<Word>, Command)]) -> Flow {
        for (index, (patterns, body)) in arms.iter().enumerate() {
            let matches: Vec<_> = patterns
                .iter()
                .map(|pattern| {
                    let pattern = self.expand_whole(pattern);
                    match self.asks_for_setting(subject, &pattern) {
                        true => Some(false),
                        false => fits_pattern(subject, &pattern),
                    }
                })
                .collect();
            if matches.contains(&Some(true)) {
                return self.execute(body);
            }
            if matches.contains(&None) {
                let rest = arms.get(index + 1..).unwrap_or_default();
                return self.fork(
                    span,
                    |this| this.execute(body),
                    |this| this.descend(|this| this.case(subject, span, rest)),
                );
            }
        }
        Ok(Status::Success)
    }

    fn redirected(&mut self, body: &Command, redirects: &[Redirect]) -> Flow {
        let outer = self.input.clone();
        let mut destination = None;
        for redirect in redirects {
            match redirect {
                Redirect::Feed(word) => self.input = Rc::new(vec![self.expand_whole(word)]),
                Redirect::Read(word) => {
                    self.span = word.span;
                    let path = self.expand_whole(word);
                    self.input = Rc::new(self.read(&path));
                }
                Redirect::Write { target, append } => {
                    destination = Some((self.expand_whole(target), *append))
                }
            }
        }
        let (flow, output) = self.capture(|this| this.execute(body));
        self.input = outer;
        match destination {
            Some((path, append)) => self.write(&path, output, append),
            None => self.output.extend(output),
        }
        flow
    }
}
