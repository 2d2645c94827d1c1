//! Variables, and the expansion of words into arguments.

use std::rc::Rc;

use super::interpreter::{Interpreter, Variables};
use crate::catalog::engines;
use crate::model::{Content, Event, Phase, Value, is_root};
use crate::paths;
use crate::source::{Span, UNKNOWN};
use crate::syntax::shell::ast::{Assignment, Form, NAME_REFERENCE, Part, Word};
use crate::syntax::words::is_listed;

/// Variables that a shell or a base image sets.
const AMBIENT: &str = "PATH SHELL HOSTNAME RANDOM SECONDS LINENO OSTYPE TERM BASH_REMATCH \
    PIPESTATUS ? $ ! -";

/// Every cut of a value is tried against the pattern, so a longer one stays unknown.
const LONGEST_TRIMMED: usize = 256;

/// The arguments that a word has produced so far.
struct Fields {
    done: Vec<Value>,
    current: Option<Value>,
    span: Span,
    keeps_places: bool,
}

impl Fields {
    /// A field that is nothing but a variable keeps the place where its value was written.
    fn push(&mut self, value: &Value) {
        let placed;
        let value = match (self.keeps_places, value.text.contains(' ')) {
            (true, has_words) if !has_words || value.places.is_empty() => {
                let place = if has_words { value.span } else { self.span };
                placed = Value {
                    places: vec![(0, place)],
                    ..value.clone()
                };
                &placed
            }
            _ => value,
        };
        match &mut self.current {
            Some(current) if !current.text.is_empty() => {
                current.push(value);
                current.span = self.span;
            }
            _ => self.current = Some(value.clone()),
        }
    }

    fn split(&mut self) {
        self.done.extend(self.current.take());
    }
}

impl Interpreter<'_> {
    pub fn set(&mut self, name: &str, values: Vec<Value>) {
        if Rc::strong_count(&self.process.variables) > 1 {
            self.spend(self.process.variables.len() / 16);
        }
        self.spend(values.len() / 4);
        Rc::make_mut(&mut self.process.variables).insert(name.into(), Rc::new(values));
    }

    pub fn shadow(&mut self, name: &str) {
        self.shadowed
            .push((name.to_owned(), self.process.variables.get(name).cloned()));
    }

    /// Gives variables back the values that were shadowed after the first `keep`.
    pub fn unshadow(&mut self, keep: usize) {
        while self.shadowed.len() > keep
            && let Some((name, outer)) = self.shadowed.pop()
        {
            let variables = Rc::make_mut(&mut self.process.variables);
            match outer {
                Some(values) => variables.insert(name.into(), values),
                None => variables.remove(name.as_str()),
            };
        }
    }

    pub fn assign(&mut self, assignment: &Assignment, local: bool) {
        let Assignment {
            name,
            words,
            array,
            append,
            may_replace,
        } = assignment;
        let name = &if local {
            name.clone()
        } else {
            self.referent(name).to_owned()
        };
        let mut values = if *array {
            self.expand_all(words)
        } else {
            words.iter().map(|word| self.expand_whole(word)).collect()
        };
        if let ([value], [word]) = (values.as_slice(), words.as_slice())
            && (value.span == word.span || self.phase.is_launch() && value.is_from_unread_file())
        {
            self.emit(Event::Assign {
                name: name.clone(),
                value: value.clone(),
            });
        }
        if *may_replace && self.phase.is_launch() && self.replaces_option(name, &values) {
            let reason = "this replaces an item in a list of options, and was not followed";
            self.loader.gap(6, self.span, reason);
            return;
        }
        if *append && let Some(earlier) = self.process.variables.get(name.as_str()) {
            values = [earlier.as_slice(), &values].concat();
            if !array {
                values = vec![Value::joined(&values, "", self.span)];
            }
        }
        if local {
            self.shadow(name);
            // A local variable hides a caller's reference of the same name.
            if self.referent(name) != name {
                let reference = format!("{NAME_REFERENCE}{name}");
                self.shadow(&reference);
                self.set(&reference, Vec::new());
            }
        }
        self.set(name, values);
    }

    /// Whether these values cannot go at the end of a list of options, because none waits for them.
    fn replaces_option(&self, list: &str, values: &[Value]) -> bool {
        let is_option = |word: &Value| word.text.starts_with('-');
        let waits = |word: &Value| is_option(word) && engines::takes_value(&word.text);
        self.process.variables.get(list).is_some_and(|earlier| {
            earlier.iter().any(is_option)
                && !earlier.last().is_some_and(waits)
                && !values.iter().any(is_option)
        })
    }

    /// After a fork: a variable that the two sides left different could be either.
    pub fn merge_variables(&mut self, other: &Variables) {
        if Rc::ptr_eq(other, &self.process.variables) {
            return;
        }
        self.spend(other.len() / 16);
        let own = self.process.variables.clone();
        for name in differing(&own, other) {
            let (one, two) = (own.get(name), other.get(name));
            let (one, two) = (
                one.map_or(&[][..], |one| one),
                two.map_or(&[][..], |two| two),
            );
            let (short, long) = if one.len() < two.len() {
                (one, two)
            } else {
                (two, one)
            };
            let extends = short
                .iter()
                .zip(long)
                .all(|(a, b)| a.text == b.text && a.is_known());
            // An array that one side only added to keeps its items.
            let merged = if self.phase.is_launch()
                && let Some(both) = self.unite(one, two)
            {
                both
            } else if extends && (long.len() > 1 || short.len() == long.len()) {
                long.to_vec()
            } else {
                vec![Value::derived(one.iter().chain(two), self.span)]
            };
            self.set(name, merged);
        }
    }

    pub fn home(&self) -> String {
        if is_root(&self.process.user) {
            "/root".to_owned()
        } else {
            format!("/home/{}", self.process.user)
        }
    }

    /// The variable that `name` stands for, which is another after `local -n`.
    fn referent<'a>(&'a self, name: &'a str) -> &'a str {
        let reference = self
            .process
            .variables
            .get(format!("{NAME_REFERENCE}{name}").as_str());
        reference
            .and_then(|values| values.first())
            .map_or(name, |target| &target.text)
    }

    fn lookup(&self, name: &str, span: Span) -> Option<Rc<Vec<Value>>> {
        if let Ok(position @ 1..) = name.parse::<usize>() {
            let index = if self.has_open_arguments() {
                0
            } else {
                position - 1
            };
            return Some(Rc::new(Vec::from_iter(
                self.process.variables.get("@")?.get(index).cloned(),
            )));
        }
        if let Some(values) = self.process.variables.get(self.referent(name)) {
            return Some(values.clone());
        }
        let text = match name {
            "HOME" => self.home(),
            "PWD" => self.process.folder.clone(),
            // A build step has no login, so nothing sets this.
            "USER" if self.phase != Phase::Build => self.process.user.clone(),
            "UID" | "EUID" => self.user_id().to_owned(),
            _ if name.is_empty() || is_listed(name, AMBIENT) => UNKNOWN.into(),
            _ => return None,
        };
        Some(Rc::new(vec![Value::known(text, span)]))
    }

    pub fn user_id(&self) -> &'static str {
        if is_root(&self.process.user) {
            "0"
        } else {
            "1000"
        }
    }

    fn variable(&mut self, name: &str, form: &Form, span: Span) -> Vec<Value> {
        let found = self.lookup(name, span);
        let unknown = found.is_none() && self.process.unseen_variables && name != "@";
        if matches!(form, Form::Indirect) {
            let named = found
                .as_ref()
                .and_then(|values| values.first())
                .filter(|name| {
                    name.is_known() && !name.text.is_empty() && name.text.parse::<usize>().is_err()
                });
            return named.map_or(vec![Value::unknown(span)], |name| {
                self.variable(&name.text, &Form::Plain, span)
            });
        }
        if unknown
            && self.phase.is_launch()
            && let Some(value) = self.host_variable(name, form, span)
        {
            return vec![value];
        }
        let values = found.unwrap_or_default();
        let first = values
            .first()
            .cloned()
            .unwrap_or_else(|| Value::known("", span));
        vec![match form {
            Form::Default { word, assign } if first.text.is_empty() => {
                let default = Value::joined(&self.fields(word, span, true), " ", span);
                if *assign {
                    self.set(name, vec![default.clone()]);
                }
                default
            }
            _ if unknown => Value::unknown(span),
            Form::Alternative(_) if first.text.is_empty() => first,
            Form::Alternative(word) if first.is_known() || self.phase.is_launch() => {
                Value::joined(&self.fields(word, span, true), " ", span)
            }

            Form::Alternative(_) => Value::derived(values.iter(), span),
            Form::Plain if values.len() > 1 && self.is_zsh(span) => return values.to_vec(),
            Form::Plain | Form::Default { .. } => first,
            Form::Keys if self.phase.is_launch() && values.iter().all(Value::is_known) => {
                let key = |(index, item): (usize, &Value)| match entry(item) {
                    Some((key, _)) => item.slice(key),
                    None => Value::known(index.to_string(), span),
                };
                return values.iter().enumerate().map(key).collect();
            }
            Form::Item(index) if self.phase.is_launch() => {
                self.spend(values.len() / 4);
                let item = self.item(&values, index, span);
                let path = Some(first).filter(|first| first.text.starts_with(['/', '~']));
                item.or(path)
                    .unwrap_or_else(|| Value::derived(values.iter(), span))
            }
            Form::Items => return values.to_vec(),
            Form::Joined => match self.separator() {
                Some(separator) => Value::joined(values.iter(), &separator.to_string(), span),
                None => return values.to_vec(),
            },
            Form::Length { items: true } if values.iter().all(Value::is_known) => {
                Value::known(values.len().to_string(), span)
            }
            Form::Length { .. } => Value::unknown(span),
            Form::Trim {
                pattern,
                end,
                longest,
            } if first.is_known() && first.text.len() <= LONGEST_TRIMMED => {
                self.spend(first.text.len() / 8);
                first.with_text(trim(&first.text, pattern, *end, *longest))
            }
            Form::Derived | Form::Item(_)
                if name == "BASH_SOURCE"
                    || self.phase.is_launch() && first.text.starts_with(['/', '~']) =>
            {
                first
            }
            Form::Keys | Form::Indirect | Form::Derived | Form::Item(_) | Form::Trim { .. } => {
                Value::derived(values.iter(), span)
            }
        }]
    }

    /// The first character of `IFS`, if a script has set that to a mark such as `;`.
    fn separator(&self) -> Option<char> {
        let first = self
            .process
            .variables
            .get("IFS")?
            .first()?
            .text
            .chars()
            .next();
        first.filter(char::is_ascii_punctuation)
    }

    /// In zsh, an array's bare name stands for all its items.
    fn is_zsh(&self, span: Span) -> bool {
        self.loader.sources.file(span).is_some_and(|file| {
            let start = file.text.get(..32).unwrap_or("");
            file.path.ends_with("zsh")
                || file.path.ends_with("zshrc")
                || start.starts_with("#!") && start.contains("zsh")
        })
    }

    /// The item at a number or key, which may be in a variable.
    fn item(&self, items: &[Value], index: &str, span: Span) -> Option<Value> {
        let name = index.trim_matches(['"', '\'', '$', '{', '}']);
        let held = self
            .lookup(name, span)
            .filter(|_| index.contains('$') || name.parse::<usize>().is_err());
        let index = held
            .as_ref()
            .and_then(|held| held.first())
            .map_or(name, |held| &held.text);
        let by_key = items.iter().find_map(|item| {
            let (_, value) = entry(item).filter(|(key, _)| *key == index)?;
            Some(item.slice(value))
        });
        by_key.or_else(|| items.get(index.parse::<usize>().ok()?).cloned())
    }

    fn collect(&mut self, parts: &[Part], quoted: bool, fields: &mut Fields) {
        let span = fields.span;
        for part in parts {
            let values = match part {
                Part::Literal(text) => {
                    let at_home = !quoted
                        && fields.current.is_none()
                        && (text == "~" || text.starts_with("~/"));
                    fields.push(&Value::known(
                        if at_home {
                            text.replacen('~', &self.home(), 1)
                        } else {
                            text.clone()
                        },
                        span,
                    ));
                    continue;
                }
                Part::Quoted(inner) => {
                    if inner.is_empty() {
                        fields.push(&Value::known("", span));
                    }
                    self.collect(inner, true, fields);
                    continue;
                }
                Part::Variable { name, form } => self.variable(name, form, span),
                Part::Output(command) => {
                    let first = self.machine.trace.events.len();
                    let (_, output) =
                        self.capture(|this| this.subshell(|this| this.execute(command)));
                    // After a fork, the output has what both sides printed.
                    let mut events = self.machine.trace.events.iter().skip(first);
                    let is_options = self.phase.is_launch()
                        && output
                            .iter()
                            .any(|chunk| chunk.text.trim_start().starts_with('-'));
                    let is_either = output.len() > 1
                        && !is_options
                        && output.iter().all(|chunk| chunk.download.is_none())
                        && events.any(|event| matches!(event, Event::Fork(_)));
                    let path = output.iter().find(|chunk| {
                        is_either && self.phase.is_launch() && chunk.text.starts_with('/')
                    });
                    // A build without the user's file gets what `cat file || echo default` prints.
                    let default = match output.as_slice() {
                        [file, default] if is_either && self.phase == Phase::Build => Some(default)
                            .filter(|_| file.is_from_unread_file() && default.is_known()),
                        _ => None,
                    };
                    let output = if let Some(path) = path.or(default) {
                        path.clone()
                    } else if is_either {
                        Value::derived(&output, span)
                    } else {
                        Value::joined(&output, "", span)
                    };
                    vec![output.slice(output.text.trim_end_matches('\n'))]
                }
                Part::OutputFile(command) => {
                    let (_, output) =
                        self.capture(|this| this.subshell(|this| this.execute(command)));
                    let path = format!("/dev/fd/{}", span.start);
                    self.machine.files.put(&path, Content::Written(output));
                    vec![Value::known(path, span)]
                }
                Part::Unknown => vec![Value::unknown(span)],
            };
            self.spend(values.iter().map(|value| 1 + value.weight()).sum());
            if self.exhausted() {
                return;
            }
            for (index, value) in values.iter().enumerate() {
                if index > 0 {
                    fields.split();
                }
                if quoted {
                    fields.push(value);
                    continue;
                }
                for (index, piece) in value.text.split([' ', '\t', '\n']).enumerate() {
                    if index > 0 {
                        fields.split();
                    }
                    if !piece.is_empty() {
                        self.spend(1 + value.origins.len() / 4);
                        fields.push(&if value.text.len() == piece.len() {
                            value.with_text(piece)
                        } else {
                            value.word(piece)
                        });
                    }
                }
            }
        }
    }

    pub fn fields(&mut self, parts: &[Part], span: Span, quoted: bool) -> Vec<Value> {
        let mut fields = Fields {
            done: Vec::new(),
            current: None,
            span,
            keeps_places: self.phase.is_launch(),
        };
        self.collect(parts, quoted, &mut fields);
        fields.split();
        fields.done
    }

    pub fn expand_all(&mut self, words: &[Word]) -> Vec<Value> {
        self.spend(words.len() / 4);
        let is_brace = |part: &Part| matches!(part, Part::Literal(text) if text.contains('{'));
        let mut all = Vec::new();
        for word in words {
            let fields = self.fields(&word.parts, word.span, false);
            if self.phase.is_launch() && word.parts.iter().any(is_brace) {
                for field in &fields {
                    let made = braces(field);
                    self.spend(made.iter().map(|word| 1 + word.weight()).sum());
                    all.extend(made);
                    if self.exhausted() {
                        return all;
                    }
                }
            } else {
                all.extend(fields);
            }
        }
        all
    }

    /// A word where the shell does not split, such as the right of an assignment.
    pub fn expand_whole(&mut self, word: &Word) -> Value {
        let mut whole = Value::joined(&self.fields(&word.parts, word.span, true), " ", word.span);
        if matches!(word.parts.first(), Some(Part::Literal(text)) if text.starts_with("~/")) {
            whole.text = whole.text.replacen('~', &self.home(), 1);
        }
        self.spend(whole.weight());
        whole
    }
}

/// `text` without the part at its start, or its `end`, that `pattern` matches.
fn trim<'a>(text: &'a str, pattern: &str, end: bool, longest: bool) -> &'a str {
    let rests = (0..=text.len())
        .filter_map(|at| text.split_at_checked(at))
        .map(|(head, tail)| if end { (tail, head) } else { (head, tail) })
        .filter(|(cut, _)| paths::glob_matches(pattern, cut))
        .map(|(_, rest)| rest);
    let rest = if longest {
        rests.min_by_key(|rest| rest.len())
    } else {
        rests.max_by_key(|rest| rest.len())
    };
    rest.unwrap_or(text)
}

/// The key and value of `[key]=value`, an item of an associative array.
fn entry(item: &Value) -> Option<(&str, &str)> {
    item.text.strip_prefix('[')?.split_once("]=")
}

/// The words that the first `{a,b}` in `word` makes.
pub fn braces(word: &Value) -> Vec<Value> {
    let expanded = || {
        let (before, rest) = word
            .text
            .split_once('{')
            .filter(|_| word.text.len() <= LONGEST_TRIMMED)?;
        let (list, after) = rest
            .split_once('}')
            .filter(|(list, _)| list.contains(','))?;
        Some(
            list.split(',')
                .map(|item| word.with_text(&format!("{before}{item}{after}")))
                .collect(),
        )
    };
    expanded().unwrap_or_else(|| vec![word.clone()])
}

/// The names whose values are not shared. Both maps are sorted, so one pass finds them.
fn differing<'a>(one: &'a Variables, other: &'a Variables) -> Vec<&'a str> {
    let (mut names, mut others) = (Vec::new(), other.iter().peekable());
    for (name, values) in one.iter() {
        // A copied map shares its names, which spares comparing their text.
        if others
            .next_if(|(its, theirs)| Rc::ptr_eq(name, its) && Rc::ptr_eq(values, theirs))
            .is_some()
        {
            continue;
        }
        while let Some((earlier, _)) = others.next_if(|(theirs, _)| *theirs < name) {
            names.push(&**earlier);
        }
        let same = others.next_if(|(theirs, _)| *theirs == name);
        if same.is_none_or(|(_, theirs)| !Rc::ptr_eq(values, theirs)) {
            names.push(&**name);
        }
    }
    names.extend(others.map(|(name, _)| &**name));
    names
}
