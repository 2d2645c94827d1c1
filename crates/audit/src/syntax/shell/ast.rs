//! The parts of shell syntax that decide what runs.

use std::rc::Rc;

use crate::source::Span;
use crate::syntax::words::is_listed;

/// The words in the names of commands and functions that at most print something.
const SHRUGS: &str = "true : echo printf print log warn warning info note notice message msg \
    status say debug yellow";

type Holds<'a> = &'a mut dyn FnMut(&[Word]) -> Option<bool>;

#[derive(Debug)]
pub enum Command {
    Simple {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
        span: Span,
    },
    /// `local`, `export`, `declare` and `readonly`.
    Declare {
        local: bool,
        assignments: Vec<Assignment>,
    },
    /// The words of an `export` that only become assignments at run time.
    Export(Vec<Word>, Span),
    /// The operands and operators between `[` and `]`.
    Test(Vec<Word>, Span),
    Sequence(Vec<Command>),
    Chain(Vec<(Link, Command)>, Span),
    Pipeline(Vec<Command>),
    Not(Box<Command>),
    Subshell(Box<Command>),
    Background(Box<Command>),
    If {
        condition: Box<Command>,
        then: Box<Command>,
        otherwise: Box<Command>,
        span: Span,
    },
    For {
        name: String,
        words: Vec<Word>,
        body: Box<Command>,
    },
    While {
        condition: Box<Command>,
        body: Box<Command>,
    },
    Case {
        subject: Word,
        arms: Vec<(Vec<Word>, Command)>,
    },
    Function(String, Rc<Command>),
    Redirected(Box<Command>, Vec<Redirect>),
    /// Arithmetic, and anything else whose outcome is not modelled.
    Opaque,
}

impl Command {
    /// The nearest test to `declare -p name`, which succeeds if the variable is set.
    pub fn is_set(name: &str, span: Span) -> Self {
        let variable = Part::Variable {
            name: name.to_owned(),
            form: Form::Plain,
        };
        let word = |part| Word {
            parts: vec![part],
            span,
        };
        Self::Test(
            vec![word(Part::Literal("-n".to_owned())), word(variable)],
            span,
        )
    }
}

/// How a command is joined to the one before it. The first of a chain is `And`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    And,
    Or,
}

/// `local -n a=b` is kept as a variable that holds `b`, and whose name is this mark and `a`.
pub const NAME_REFERENCE: char = '&';

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    pub words: Vec<Word>,
    pub array: bool,
    pub append: bool,
    /// It sets the item whose index is in a variable, which may be one that is there already.
    pub may_replace: bool,
}

#[derive(Debug)]
pub enum Redirect {
    Read(Word),
    /// A heredoc or a here-string.
    Feed(Word),
    Write {
        target: Word,
        append: bool,
    },
}

#[derive(Debug)]
pub struct Word {
    pub parts: Vec<Part>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Part {
    Literal(String),
    Quoted(Vec<Part>),
    Variable {
        name: String,
        form: Form,
    },
    /// `$(...)`
    Output(Command),
    /// `<(...)`
    OutputFile(Command),
    Unknown,
}

#[derive(Debug)]
pub enum Form {
    /// `${name#pattern}` and its kin, with a pattern that is written out.
    Trim {
        pattern: String,
        end: bool,
        longest: bool,
    },
    Plain,
    /// `${name[@]}`
    Items,
    /// `${name[*]}`, whose items are joined with the first character of `IFS`.
    Joined,
    /// `${!name[@]}`
    Keys,
    /// `${!name}`
    Indirect,
    /// `${#name}` and `${#name[@]}`
    Length {
        items: bool,
    },
    /// `${name:-word}`, or `${name:=word}` with `assign`.
    Default {
        word: Vec<Part>,
        assign: bool,
    },
    /// `${name:+word}`
    Alternative(Vec<Part>),
    /// `${name[index]}`, with the index as it is written.
    Item(String),
    /// Trimmed or replaced.
    Derived,
}

impl Word {
    pub fn literal(text: &str, span: Span) -> Self {
        Self {
            parts: vec![Part::Literal(text.to_owned())],
            span,
        }
    }

    pub fn is(&self, text: &str) -> bool {
        matches!(self.parts.as_slice(), [Part::Literal(literal)] if literal == text)
    }
}

impl Command {
    pub fn nothing() -> Self {
        Self::Sequence(Vec::new())
    }

    /// Whether this is `exit`, `return` or the like, which a script reaches only on a condition.
    pub fn is_jump(&self) -> bool {
        match self {
            Self::Simple { words, .. } => words.first().is_some_and(|name| {
                ["exit", "return", "continue"]
                    .iter()
                    .any(|jump| name.is(jump))
            }),
            Self::Sequence(commands) => commands.last().is_some_and(Self::is_jump),
            _ => false,
        }
    }

    /// Whether this ends the script with an error.
    pub fn gives_up(&self) -> bool {
        match self {
            Self::Simple { words, .. } => match words.as_slice() {
                [name, status] if name.is("exit") => !status.is("0"),
                [name, ..] => ["die", "fail", "fatal", "abort"]
                    .iter()
                    .any(|known| name.is(known)),
                [] => false,
            },
            Self::Sequence(commands) => commands.last().is_some_and(Self::gives_up),
            _ => false,
        }
    }

    /// Whether this is a test of `$#`.
    pub fn counts_arguments(&self) -> bool {
        fn is_count(parts: &[Part]) -> bool {
            parts.iter().any(|part| match part {
                Part::Variable {
                    name,
                    form: Form::Length { .. },
                } => name == "@",
                Part::Quoted(inner) => is_count(inner),
                _ => false,
            })
        }
        match self {
            Self::Test(words, _) => words.first().is_some_and(|word| is_count(&word.parts)),
            Self::Sequence(commands) => commands.first().is_some_and(Self::counts_arguments),
            _ => false,
        }
    }

    /// Whether this starts with `read`.
    pub fn reads_line(&self) -> bool {
        match self {
            Self::Simple { words, .. } => words.first().is_some_and(|name| name.is("read")),
            Self::Sequence(commands) => commands.first().is_some_and(Self::reads_line),
            Self::Chain(links, _) => links.first().is_some_and(|(_, first)| first.reads_line()),
            _ => false,
        }
    }

    /// Whether this starts by looking at `$?`.
    pub fn reads_status(&self) -> bool {
        fn is_status(parts: &[Part]) -> bool {
            parts.iter().any(|part| match part {
                Part::Variable { name, .. } => name == "?" || name == "PIPESTATUS",
                Part::Quoted(inner) => is_status(inner),
                _ => false,
            })
        }
        let any = |words: &[Word]| words.iter().any(|word| is_status(&word.parts));
        match self {
            Self::Simple {
                assignments, words, ..
            } => any(words) || assignments.iter().any(|assignment| any(&assignment.words)),
            Self::Declare { assignments, .. } => {
                assignments.iter().any(|assignment| any(&assignment.words))
            }
            Self::Test(words, _) => any(words),
            Self::Case { subject, .. } => is_status(&subject.parts),
            Self::If { condition, .. } => condition.reads_status(),
            Self::Sequence(commands) => commands.first().is_some_and(Self::reads_status),
            Self::Chain(links, _) => links.first().is_some_and(|(_, first)| first.reads_status()),
            _ => false,
        }
    }

    /// Whether this is `if COMMAND`'s way to go on with only a message when the command fails.
    /// `holds` gives the outcome of a test, if that is known.
    pub fn shrugs_off(&self, then: &Self, otherwise: &Self, holds: Holds<'_>) -> bool {
        let is_negated =
            matches!(self, Self::Sequence(only) if matches!(only.as_slice(), [Self::Not(_)]));
        let on_failure = if is_negated { then } else { otherwise };
        on_failure.goes_on(holds)
            && !on_failure.sets_flag()
            && !matches!(on_failure, Self::Sequence(none) if none.is_empty())
    }

    pub fn is_test(&self) -> bool {
        match self {
            Self::Simple { words, .. } => words.first().is_some_and(|name| name.is("test")),
            _ => matches!(self, Self::Test(..)),
        }
    }

    fn lone_test(&self) -> Option<&[Word]> {
        match self {
            Self::Test(words, _) => Some(words),
            Self::Sequence(commands) if commands.len() == 1 => commands.first()?.lone_test(),
            _ => None,
        }
    }

    /// A flag that is set on failure is likely to be acted on later.
    fn sets_flag(&self) -> bool {
        match self {
            Self::Simple { words, .. } => words.is_empty(),
            Self::Sequence(commands) => commands.iter().any(Self::sets_flag),
            _ => false,
        }
    }

    /// Whether this only prints and sets variables, whichever way its unknown conditions go.
    fn goes_on(&self, holds: Holds<'_>) -> bool {
        match self {
            Self::Declare { .. } => true,
            Self::Simple { words, .. } if words.is_empty() => true,
            Self::If {
                condition,
                then,
                otherwise,
                ..
            } => match condition.lone_test().and_then(&mut *holds) {
                Some(true) => then.goes_on(holds),
                Some(false) => otherwise.goes_on(holds),
                None => then.goes_on(holds) && otherwise.goes_on(holds),
            },
            Self::Sequence(commands) => commands.iter().all(|command| command.goes_on(holds)),
            _ => self.is_shrug(),
        }
    }

    /// Whether this can only succeed, as in `|| true` and `|| echo failed`.
    pub fn is_shrug(&self) -> bool {
        match self {
            Self::Simple { words, .. } => match words.first().map(|name| name.parts.as_slice()) {
                Some([Part::Literal(name)]) => name
                    .split('_')
                    .all(|word| is_listed(word, SHRUGS) || word.is_empty()),
                _ => false,
            },
            Self::Redirected(body, _) | Self::Subshell(body) => body.is_shrug(),
            Self::Sequence(commands) => commands.iter().all(Self::is_shrug),
            _ => false,
        }
    }
}
