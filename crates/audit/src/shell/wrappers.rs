//! Programs that start another, such as `sudo`, `env` and `xargs`, and what they change for it.

use std::collections::HashSet;
use std::rc::Rc;

use super::interpreter::{Flow, Interpreter, Status};
use super::{getopt, sudoers};
use crate::model::{EVERY_STEP, Event, Value, option};
use crate::paths;
use crate::source::{Text, UNKNOWN};

/// The options of `su` and `runuser` that take a value.
const OF_SU: &str = "-u -g -G -c -s -w --user --group --supp-group --command --session-command \
                     --shell --whitelist-environment";

/// Programs that run the rest of their arguments: name, options that take a value, own operands.
pub const WRAPPERS: &[(&str, &str, usize)] = &[
    (
        "sudo",
        "-u -g -C -D -p -R -r -t -T -U --user --group --close-from --chdir --prompt --chroot \
         --role --type --command-timeout --other-user --host",
        0,
    ),
    ("doas", "-u -C", 0),
    ("runuser", OF_SU, 0),
    ("gosu", "", 1),
    ("s6-setuidgid", "", 1),
    ("setuidgid", "", 1),
    ("chpst", "-u -U -b -e -n -l -L -m -d -o -p -f -c -/", 0),
    (
        "setpriv",
        "--reuid --regid --ruid --rgid --euid --egid --groups --inh-caps --bounding-set \
         --ambient-caps --securebits --pdeathsig --selinux-label --apparmor-profile",
        0,
    ),
    ("stdbuf", "-i -o -e --input --output --error", 0),
    ("catatonit", "", 0),
    ("winpty", "", 0),
    ("caffeinate", "-t -w", 0),
    ("su-exec", "", 1),
    ("env", "-u -C --unset --chdir", 0),
    ("exec", "-a", 0),
    ("command", "", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("time", "-f -o --format --output", 0),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n --class --classdata", 0),
    ("taskset", "", 1),
    ("flock", "-w -E -c --timeout --wait --command", 1),
    ("timeout", "-s -k --signal --kill-after", 1),
    ("tini", "-p -e", 0),
    ("dumb-init", "-r --rewrite", 0),
    (
        "xargs",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
        0,
    ),
];

/// Whether it names its user by an operand and hands its command to a shell, as `su` does.
pub fn is_like_su(program: &str, arguments: &[Value]) -> bool {
    match program {
        "runuser" => option(&getopt::permuted(arguments, OF_SU).0, &["-u", "--user"]).is_none(),
        "capsh" => arguments.iter().any(|word| word.text == "-c"),
        _ => program == "su",
    }
}

impl Interpreter<'_> {
    pub fn unwrap(
        &mut self,
        wrapper: &str,
        valued: &str,
        mut operands: usize,
        arguments: &[Value],
    ) -> Flow {
        let (mut rest, mut own, mut assignments) = (arguments, Vec::new(), Vec::new());
        while let Some((first, after)) = rest.split_first() {
            if let Some(after) = getopt::take_option(rest, valued, &mut own) {
                rest = after;
                continue;
            }
            match first.text.split_once('=') {
                Some((name, value)) => assignments.push((name, first.with_text(value))),
                None if operands > 0 => {
                    operands -= 1;
                    own.push(first.clone());
                }
                None => break,
            }
            rest = after;
        }
        let own = &own[..];
        let user = match wrapper {
            "sudo" | "doas" | "runuser" => Some(
                option(own, &["-u", "--user"]).unwrap_or_else(|| Value::known("root", self.span)),
            ),
            "setpriv" | "chpst" => option(own, &["--reuid", "-u"]),
            "gosu" | "su-exec" | "s6-setuidgid" | "setuidgid" => own.first().cloned(),
            _ => None,
        };
        if let Some(user) = user.filter(|_| !self.phase.is_launch()) {
            let logs_in = own
                .iter()
                .any(|word| word.text == "-i" || word.text == "--login");
            self.switch_user(&user, logs_in);
        }
        if let Some(kept) = option(own, &["--ambient-caps"]) {
            if kept.text.contains("+net_admin") {
                self.machine.keeps_net_admin = Some(kept.span);
            }
            let is_roots = |name: &str| name.starts_with('+') && !name.starts_with("+net_");
            if kept.text.split(',').any(is_roots) {
                self.machine.keeps_capability = Some(kept.span);
            }
        }
        if wrapper == "sudo" && !self.phase.is_launch() {
            self.reset_environment(own);
        }
        if wrapper == "sudo" && self.phase.is_launch() && self.starts_itself(rest) {
            self.machine.restarts_as_root = Some(self.span);
        }
        let folder = match wrapper {
            "sudo" => option(own, &["-D", "--chdir"]),
            "env" => option(own, &["-C", "--chdir"]),
            _ => None,
        };
        if let Some(folder) = folder {
            self.process.folder = self.absolute(&folder);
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
        match option(own, &["-c", "--command"]).filter(|_| wrapper == "flock") {
            Some(code) => self.run_value(&code),
            None => self.call(&words, self.span),
        }
    }

    /// What `xargs` adds to a command. Only a launcher's input is split, to find its options.
    fn add_input(&mut self, options: &[Value], words: &mut Vec<Value>) {
        let input = option(options, &["-a", "--arg-file"])
            .map_or(self.input.to_vec(), |file| self.read(&file));
        self.spend(input.iter().map(|chunk| chunk.text.len() / 4).sum());
        let line = Value::derived(&input, self.span);
        let has = |flag: &str| options.iter().any(|word| word.text == flag);
        let marker = match has("-i") || has("--replace") {
            true => Some("{}".to_owned()),
            false => option(options, &["-I", "--replace"]).map(|marker| marker.text),
        };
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

    fn switch_user(&mut self, user: &Value, logs_in: bool) {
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
            logs_in,
            named_in: user
                .unread_files()
                .next()
                .map(|path| paths::join(&self.process.folder, path)),
        });
    }

    /// `su` and its kin, which hand their command to a shell.
    pub fn switch_and_run(&mut self, program: &str, arguments: &[Value]) -> Flow {
        let (options, operands) = getopt::permuted(arguments, OF_SU);
        let user = match program {
            "capsh" => option(arguments, &["--user", "--uid"]),
            _ => operands
                .into_iter()
                .next()
                .or(Some(Value::known("root", self.span))),
        };
        let logs_in = options
            .iter()
            .any(|word| matches!(word.text.as_str(), "-" | "-l" | "--login"));
        user.iter().for_each(|user| self.switch_user(user, logs_in));
        let kept = option(arguments, &["--addamb"]).filter(|kept| kept.text.contains("net_admin"));
        self.machine.keeps_net_admin = kept.map(|kept| kept.span).or(self.machine.keeps_net_admin);
        let code = option(&options, &["-c", "--command", "--session-command"]);
        code.map_or(Ok(Status::Likely), |code| self.run_value(&code))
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
