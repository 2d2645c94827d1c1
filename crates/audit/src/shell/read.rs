//! `read` and `cut` in a launcher, which often keeps its mounts in lines of text.

use std::rc::Rc;

use super::interpreter::{Interpreter, Status};
use crate::limits;
use crate::model::Value;
use crate::source::UNKNOWN;

impl Interpreter<'_> {
    /// The lines of a launcher's input without blank ones and comments, if they are spelled out.
    pub fn input_lines(&mut self) -> Option<Vec<Value>> {
        if !self.phase.is_launch() {
            return None;
        }
        self.spend(self.input.iter().map(|chunk| 1 + chunk.weight()).sum());
        let mut lines = Vec::new();
        for chunk in self.input.iter() {
            let is_verbatim = self.loader.sources.text(chunk.span) == chunk.text;
            for line in chunk.text.lines().map(str::trim) {
                if line.starts_with(UNKNOWN) || lines.len() == limits::LAUNCHER_LINES {
                    return None;
                }
                if !line.is_empty() && !line.starts_with('#') {
                    let mut value = chunk.slice(line);
                    if is_verbatim {
                        value = chunk.with_text(line);
                        value.span = chunk.span.part(crate::source::range_in(&chunk.text, line));
                    }
                    lines.push(value);
                }
            }
        }
        self.spend(lines.iter().map(|line| 1 + line.weight()).sum());
        Some(lines).filter(|lines| !lines.is_empty())
    }

    /// `read`, if its input is one line that is spelled out.
    pub fn read_known(&mut self, arguments: &[Value]) -> Option<Status> {
        let [line] = <[Value; 1]>::try_from(self.input_lines()?).ok()?;
        let separators = self
            .process
            .variables
            .get("IFS")
            .and_then(|set| set.first());
        let separators = separators.map_or(" \t", |set| &set.text);
        let separators: String = separators.chars().take(8).collect();
        let separates = |c: char| separators.contains(c);
        let is_option = |word: &&Value| word.text.starts_with('-');
        let names: Vec<_> = arguments
            .iter()
            .filter(|word| !is_option(word) && !word.text.is_empty())
            .collect();
        if arguments
            .iter()
            .filter(is_option)
            .any(|option| option.text.contains('a'))
        {
            let fields = line.text.split(separates).filter(|field| !field.is_empty());
            self.spend(line.text.len() / 4 * (1 + line.origins.len() / 4));
            if self.exhausted() {
                return None;
            }
            self.set(
                &names.last()?.text,
                fields.map(|field| line.slice(field)).collect(),
            );
            return Some(Status::Success);
        }
        let mut rest = line.text.as_str();
        for (index, name) in names.iter().enumerate() {
            let is_last = index + 1 == names.len();
            let (field, after) = rest
                .split_once(separates)
                .filter(|_| !is_last)
                .unwrap_or((rest, ""));
            let value = if field.is_empty() {
                Value::known("", line.span)
            } else {
                line.slice(field)
            };
            self.set(&name.text, vec![value]);
            rest = after.trim_start();
        }
        Some(Status::Success)
    }

    /// Runs `pass` with one line as the input.
    pub fn with_line<T>(&mut self, line: Value, pass: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.input, Rc::new(vec![line]));
        let result = pass(self);
        self.input = outer;
        result
    }

    /// `cut -d: -f2`, if its input is one line that is spelled out.
    pub fn cut(&mut self, arguments: &[Value]) -> Option<Value> {
        let [line] = <[Value; 1]>::try_from(self.input_lines()?).ok()?;
        let option = |name: &str| {
            let mut words = arguments.iter().map(|word| word.text.as_str());
            let attached = words.find_map(|word| word.strip_prefix(name))?;
            Some(attached)
                .filter(|value| !value.is_empty())
                .or(words.next())
        };
        let index = option("-f")?.parse::<usize>().ok()?.checked_sub(1)?;
        let field = line.text.split(option("-d")?).nth(index)?;
        line.is_known().then(|| line.slice(field))
    }
}
