//! Finds a proxy's configuration files among those of its container.

use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{Allowed, Container, Content, Origin, ProxyRules, Value};
use crate::source::{Span, Text};
use crate::{limits, paths};

pub struct Config<'a> {
    pub loader: &'a mut Loader,
    pub container: &'a Container,
    pub found: &'a Found,
    pub rules: ProxyRules,
}

impl Config<'_> {
    /// The start of a configuration that the project puts in one of these places.
    pub fn installed(&mut self, paths: &[&str]) -> Option<Span> {
        let files = &self.container.machine.files;
        let content = paths
            .iter()
            .find_map(|path| files.get(path, &self.loader.sources))?;
        content
            .lines(&mut self.loader.sources)?
            .first()
            .map(|line| line.span)
    }

    /// The first of `paths` that there is, with the program's drop-in files.
    pub fn main(&mut self, program: &str, paths: &[Text]) -> Vec<Value> {
        let is_known = |lines: &Vec<Value>| lines.iter().any(|line| line.text.len() > 3);
        let own = paths
            .iter()
            .find_map(|path| self.in_container(path).filter(is_known));
        let drop_ins = match (program, paths.first()) {
            ("dnsmasq", Some(path)) => self.folder("/etc/dnsmasq.d", path.span),
            ("squid", Some(path)) if own.is_none() => self.folder("/etc/squid/conf.d", path.span),
            _ => Vec::new(),
        };
        let own = own.or_else(|| {
            drop_ins
                .is_empty()
                .then(|| self.in_project(&format!("{program}.conf"), paths.first()?.span))
                .flatten()
        });
        [own.unwrap_or_default(), drop_ins].concat()
    }

    pub fn folder(&mut self, folder: &str, span: Span) -> Vec<Value> {
        let (files, sources) = (&self.container.machine.files, &self.loader.sources);
        let copied = files.entries().map(|(path, _)| path).chain(
            self.container
                .mounts
                .iter()
                .map(|mount| mount.target.as_str()),
        );
        let mut names: Vec<_> = copied
            .filter(|path| paths::parent(path) == folder)
            .map(|path| paths::name(path).to_owned())
            .collect();
        if let Some(Content::Project(path)) = files.get(folder, sources) {
            names.extend(sources.list(&path));
        }
        self.loader.spend(files.size() + names.len());
        names.sort();
        names.dedup();
        names
            .iter()
            .filter_map(|name| self.in_container(&Text::new(paths::join(folder, name), span)))
            .flatten()
            .collect()
    }

    /// A list that the configuration names.
    pub fn list(&mut self, path: &Text) -> Option<Vec<Value>> {
        let lines = self
            .in_container(path)
            .or_else(|| self.lists_in_project(paths::name(&path.value), path.span));
        if lines.is_none() {
            self.loader.gap(
                2,
                path.span,
                format!(
                    "the proxy allows what `{}` lists, and the project does not hold that file",
                    path.value
                ),
            );
        }
        lines
    }

    fn in_container(&mut self, path: &Text) -> Option<Vec<Value>> {
        let content = self
            .container
            .machine
            .files
            .get(&path.value, &self.loader.sources);
        let is_new = self.rules.inputs.len() < limits::REFERENCE_DEPTH * 4;
        self.rules.inputs.extend(is_new.then(|| path.clone()));
        self.lines(content.filter(|_| is_new)?)
    }

    /// A script that is not followed may put the project's file of this name in place.
    fn in_project(&mut self, name: &str, span: Span) -> Option<Vec<Value>> {
        let path = self
            .found
            .proxy_files
            .iter()
            .find(|path| paths::name(path).starts_with(name))?;
        self.loader.gap(2, span, format!("the project does not put `{name}` in the container; `{path}` was audited in its place"));
        self.lines(Content::Project(path.clone()))
    }

    /// Such a script often joins several lists of one name.
    fn lists_in_project(&mut self, name: &str, span: Span) -> Option<Vec<Value>> {
        let mut lines = self.in_project(name, span)?;
        let namesakes = self
            .found
            .proxy_files
            .iter()
            .filter(|path| paths::name(path).starts_with(name));
        for path in namesakes
            .skip(1)
            .take(limits::REFERENCE_DEPTH)
            .filter(|path| paths::name(path) == name)
        {
            lines.extend(
                self.lines(Content::Project(path.clone()))
                    .unwrap_or_default(),
            );
        }
        Some(lines)
    }

    fn lines(&mut self, content: Content) -> Option<Vec<Value>> {
        let lines = content
            .lines(&mut self.loader.sources)
            .filter(|_| !self.loader.exhausted())?;
        self.loader
            .spend(lines.iter().map(|line| 1 + line.weight()).sum());
        if let Content::Project(path) = content {
            self.rules.files.push(path);
        }
        Some(lines)
    }

    pub fn allow(&mut self, host: &str, subdomains: bool, span: Span) {
        self.rules.allowed.push(Allowed {
            host: Text::new(host.to_ascii_lowercase(), span),
            ranges: false,
            subdomains,
        });
    }

    /// Allows the names that went into an entry that a script computes.
    pub fn allow_computed(&mut self, entry: &Value) {
        for origin in &entry.origins {
            if let Origin::Hosts(names) = &**origin {
                self.loader.spend(names.len());
                for name in names.iter().take(if self.loader.exhausted() {
                    0
                } else {
                    names.len()
                }) {
                    self.allow(&name.value, false, name.span);
                }
            }
        }
        self.loader.gap(
            2,
            entry.span,
            "part of the proxy's allowlist is only known at run time",
        );
    }

    pub fn weakness(&mut self, what: &str, span: Span) {
        self.rules.weaknesses.push(Text::new(what, span));
    }
}
