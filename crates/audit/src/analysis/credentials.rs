//! Every secret and password written in a project. Rules report them, and reports hide them.

use crate::catalog::{command_passwords, secrets};
use crate::model::{Container, Credential, EnvFile, Event, Invocation, Scope, Secrecy, Variable};
use crate::source::{Sources, Span, Text};

struct Collector<'a> {
    sources: &'a Sources,
    found: Vec<Credential>,
    container: Option<usize>,
}

pub fn collect(
    sources: &Sources,
    containers: &[Container],
    env_files: &[EnvFile],
) -> Vec<Credential> {
    let mut collector = Collector {
        sources,
        found: Vec::new(),
        container: None,
    };
    for (index, container) in containers.iter().enumerate() {
        collector.container = Some(index);
        container
            .variables
            .iter()
            .for_each(|variable| collector.variable(variable));
        for event in &container.machine.trace.events {
            match event {
                Event::Assign { name, value } if !value.text.contains(' ') => {
                    collector.named(name, &value.text, value.span, None)
                }
                Event::Run(run) => collector.command(run),
                _ => {}
            }
        }
    }
    collector.container = None;
    env_files
        .iter()
        .flat_map(|file| &file.variables)
        .for_each(|variable| collector.variable(variable));
    collector.loose_tokens();
    collector.found
}

impl Collector<'_> {
    fn add(&mut self, name: &str, value: &str, within: Span, kind: Secrecy, scope: Option<Scope>) {
        // A proxy that holds the real key needs a stand-in of the right shape.
        if matches!(kind, Secrecy::Token(_)) && value.contains("placeholder") {
            return;
        }
        // In a URL, the same word may be the scheme, the user and the password.
        let written = self.sources.text(within);
        let at = if kind == Secrecy::UrlPassword {
            written.find(&format!(":{value}@")).map(|at| at + 1)
        } else {
            None
        };
        let span = at
            .or(written.rfind(value))
            .map_or(within, |at| within.part(at..at + value.len()));
        self.found.push(Credential {
            name: name.to_owned(),
            value: Text::new(value, span),
            kind,
            scope,
            container: self.container,
        });
    }

    fn variable(&mut self, variable: &Variable) {
        self.named(
            &variable.name.value,
            &variable.value.value,
            variable.value.span,
            Some(variable.scope),
        );
    }

    fn named(&mut self, name: &str, value: &str, span: Span, scope: Option<Scope>) {
        let token = secrets::tokens(value).next();
        if let Some((range, what)) = token {
            return self.add(
                name,
                value.get(range).unwrap_or(value),
                span,
                Secrecy::Token(what),
                scope,
            );
        }
        self.urls(name, value, span, scope);
        if value.contains("://") || !secrets::is_literal(value) || !secrets::names_secret(name) {
            return;
        }
        let is_password = secrets::names_password(name);
        let kind = match () {
            () if secrets::looks_generated(value) || value.contains("PRIVATE KEY") => {
                Secrecy::Secret
            }
            () if secrets::is_default(value)
                && (is_password || name.to_ascii_uppercase().contains("SECRET")) =>
            {
                Secrecy::WeakPassword
            }
            () if secrets::is_placeholder(value) || !is_password && value.len() < 12 => {
                Secrecy::Placeholder
            }
            () if secrets::is_weak(value) => Secrecy::WeakPassword,
            () => Secrecy::Secret,
        };
        self.add(name, value, span, kind, scope);
    }

    fn urls(&mut self, name: &str, text: &str, span: Span, scope: Option<Scope>) {
        for password in secrets::url_passwords(text)
            .filter_map(|range| text.get(range))
            .filter(|password| secrets::is_literal(password))
            .take(8)
        {
            self.add(name, password, span, Secrecy::UrlPassword, scope);
        }
    }

    fn command(&mut self, run: &Invocation) {
        for (index, argument) in run.arguments.iter().enumerate() {
            self.urls(&run.name, &argument.text, argument.span, None);
            let next = run
                .arguments
                .get(index + 1)
                .filter(|next| !next.text.starts_with('-'));
            match (argument.text.split_once('='), next) {
                (_, Some(setting)) if argument.text == "--set" => {
                    if let Some((name, value)) = setting.text.split_once('=') {
                        self.named(name, value, setting.span, None)
                    }
                }
                _ if !argument.text.starts_with("--")
                    || argument.text.contains("stdin")
                    || argument.text.starts_with("--no")
                    || argument.text.contains("disabled") => {}
                (Some((option, value)), _) => self.named(option, value, argument.span, None),
                (None, Some(value)) => self.named(&argument.text, &value.text, value.span, None),
                (None, None) => {}
            }
        }
        // `mkdir mysql -p x` names a client without running it.
        let is_client = command_passwords::is_client(&run.name, run.words().next());
        let line = [run.name.as_str()]
            .into_iter()
            .chain(run.words().filter(|_| is_client))
            .collect::<Vec<_>>()
            .join(" ");
        for password in command_passwords::find(&line).into_iter().take(8) {
            let written = run.arguments.iter().find(|argument| {
                argument.text.ends_with(password)
                    || argument.text.contains(&format!("'{password}'"))
            });
            self.named(
                &format!("{} password", run.name),
                password,
                written.map_or(run.span, |argument| argument.span),
                None,
            );
        }
        if run.name == "chpasswd" {
            for (chunk, (_, password)) in run
                .input
                .iter()
                .filter_map(|chunk| Some((chunk, chunk.text.trim().split_once(':')?)))
            {
                self.named("a login password", password, chunk.span, None);
            }
        }
    }

    /// A token is a leak wherever it stands, even in a comment.
    fn loose_tokens(&mut self) {
        let named: std::collections::HashSet<_> = self
            .found
            .iter()
            .map(|credential| credential.value.span)
            .collect();
        for file in self.sources.files() {
            for (range, what) in secrets::tokens(&file.text) {
                let span = file.span.part(range);
                if !named.contains(&span) {
                    self.add(
                        "",
                        self.sources.text(span),
                        span,
                        Secrecy::Token(what),
                        None,
                    );
                }
            }
        }
    }
}
