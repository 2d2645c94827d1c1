//! Programs that start another, such as `sudo`, `env` and `xargs`, and what they change for it.

use std::collections::HashSet;
use std::rc::Rc;

use super::interpreter::{Flow, Interpreter, Status};
use super::sudoers;
use crate::model::{EVERY_STEP, Event, Value, option};
use crate::source::{Text, UNKNOWN};

/// Programs that run the rest of their arguments: name, options that take a value, own operands.
pub const WRAPPERS: &[(&str, &[&str], usize)] = &[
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

impl Interpreter<'_> {
    pub fn unwrap(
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
    pub fn switch_and_run(&mut self, program: &str, arguments: &[Value]) -> Flow {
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
}
