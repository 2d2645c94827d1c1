//! Merges Compose files, with `include` and `extends`, into one set of settings for each service.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::loader::Loader;
use crate::model::{EVERY_STEP, Place, TEMPLATE_GAP};
use crate::source::{Span, Text};
use crate::syntax::code::Code;
use crate::syntax::interpolate::expand;
use crate::syntax::template::{self, is_template};
use crate::syntax::tree::Node;
use crate::syntax::yaml;
use crate::{limits, paths};

pub const DEFAULT_NAMES: &[&str] = &[
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
];

/// A Compose file, or the text that a script writes as one.
pub struct Source {
    pub path: String,
    /// The place that names it.
    pub reference: Option<Span>,
    pub written: Option<Code>,
}

impl Source {
    pub fn at(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            reference: None,
            written: None,
        }
    }

    pub fn named(path: &str, reference: Span) -> Self {
        Self {
            reference: Some(reference),
            ..Self::at(path)
        }
    }
}

/// One key of a service, from one file.
#[derive(Clone)]
pub struct Setting {
    pub key: Text,
    pub node: Rc<Node>,
    /// The project folder that relative paths in it start from.
    pub folder: String,
}

/// A service's settings from every file, in the order that they apply.
#[derive(Clone, Default)]
pub struct Service {
    pub name: Text,
    pub settings: Vec<Setting>,
}

impl Service {
    fn lay_over(&mut self, settings: impl IntoIterator<Item = Setting>) {
        for setting in settings {
            if setting.node.replaces {
                self.settings
                    .retain(|earlier| earlier.key.value != setting.key.value);
            }
            self.settings.push(setting);
        }
    }

    /// For sequences and mappings, which later files add to.
    pub fn all<'a>(&'a self, key: &'a str) -> impl DoubleEndedIterator<Item = &'a Setting> {
        self.settings
            .iter()
            .filter(move |setting| setting.key.value == key)
    }

    /// For single values, which later files replace.
    pub fn last<'a>(&'a self, key: &'a str) -> Option<&'a Setting> {
        self.all(key).next_back()
    }

    pub fn items<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Node> {
        self.all(key).flat_map(|setting| setting.node.items())
    }
}

#[derive(Default)]
pub struct Model {
    pub services: BTreeMap<String, Service>,
    pub networks: BTreeMap<String, Node>,
    pub volumes: BTreeMap<String, Node>,
    pub secrets: BTreeMap<String, Node>,
    pub configs: BTreeMap<String, Node>,
    /// From the `.env` beside the first file.
    pub variables: BTreeMap<String, Text>,
    /// The work since [`Self::settle`]. A variable or a declaration costs its size at each use.
    steps: Cell<usize>,
}

impl Model {
    fn charge(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps);
    }

    fn has_budget(&self) -> bool {
        self.steps.get() <= limits::AUDIT_STEPS
    }

    /// Charges the work to the audit, which is then exhausted if any value was left out.
    pub fn settle(&self, loader: &mut Loader) {
        loader.spend(self.steps.take());
    }

    /// A network, volume, secret or config that a service names.
    pub fn declared<'a>(&self, among: &'a BTreeMap<String, Node>, name: &str) -> Option<&'a Node> {
        let node = among.get(name).filter(|_| self.has_budget())?;
        self.charge(node.size());
        Some(node)
    }

    /// A string with variables filled in, and the host variables that it draws on.
    pub fn interpolate(&self, node: &Node) -> Option<(Text, Vec<String>)> {
        let written = node.as_str().filter(|_| self.has_budget())?;
        let expanded = expand(written, &|name| {
            let text = self.variables.get(name).filter(|_| self.has_budget())?;
            self.charge(text.value.len() / 64);
            Some(text.value.clone())
        });
        self.charge(written.len() / 64 + expanded.unset.len());
        Some((Text::new(expanded.value, node.span), expanded.unset))
    }

    pub fn text(&self, node: &Node) -> Option<Text> {
        self.interpolate(node).map(|(text, _)| text)
    }

    /// Where `.env` defines the variable that `written` starts with, if that is all of `value`.
    pub fn definition(&self, written: &str, value: &str) -> Option<Span> {
        let name = written
            .split_once('$')?
            .1
            .trim_start_matches('{')
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()?;
        self.variables
            .get(name)
            .filter(|text| text.value == value)
            .map(|text| text.span)
    }

    /// `trail` holds the files and services that led here.
    pub fn add_file(
        &mut self,
        loader: &mut Loader,
        source: &Source,
        folder: &str,
        trail: &mut Vec<String>,
    ) {
        let path = &source.path;
        if !enter(loader, trail, path, source.reference) {
            return;
        }
        for root in documents(loader, source) {
            for item in root.items_of("include") {
                for included in item
                    .get("path")
                    .unwrap_or(item)
                    .items()
                    .iter()
                    .filter_map(|node| self.text(node))
                    .collect::<Vec<_>>()
                {
                    let included_path = paths::join(folder, &included.value);
                    self.add_file(
                        loader,
                        &Source::named(&included_path, included.span),
                        paths::parent(&included_path),
                        trail,
                    );
                }
            }
            for (name, node) in root.entries_of("services") {
                let settings = self.settings(loader, &root, node, path, folder, trail);
                let service = self
                    .services
                    .entry(name.value.clone())
                    .or_insert_with(|| Service {
                        name: name.clone(),
                        settings: Vec::new(),
                    });
                if node.replaces {
                    service.settings.clear();
                }
                service.lay_over(settings);
            }
            for (key, declared) in [
                ("networks", &mut self.networks),
                ("volumes", &mut self.volumes),
                ("secrets", &mut self.secrets),
                ("configs", &mut self.configs),
            ] {
                declared.extend(
                    root.entries_of(key)
                        .iter()
                        .filter(|(_, node)| node.is_map())
                        .map(|(name, node)| (name.value.clone(), node.clone())),
                );
            }
        }
        trail.pop();
    }

    /// A service's own settings, after those of the service that it extends.
    fn settings(
        &self,
        loader: &mut Loader,
        root: &Node,
        node: &Node,
        path: &str,
        folder: &str,
        trail: &mut Vec<String>,
    ) -> Vec<Setting> {
        let mut settings = Vec::new();
        if let Some(extends) = node.get("extends")
            && let Some(base) = self.text(extends.get("service").unwrap_or(extends))
        {
            let file = extends
                .get("file")
                .and_then(|file| self.text(file))
                .map(|file| paths::join(folder, &file.value));
            let (base_path, base_folder) = file
                .as_deref()
                .map_or((path, folder), |file| (file, paths::parent(file)));
            if enter(
                loader,
                trail,
                &format!("{base_path}#{}", base.value),
                Some(base.span),
            ) {
                let other = file
                    .as_ref()
                    .map(|file| documents(loader, &Source::named(file, base.span)));
                let base_root = other
                    .as_ref()
                    .map_or(Some(root), |documents| documents.first());
                match base_root.and_then(|root| Some((root, root.at(&["services", &base.value])?)))
                {
                    Some((root, node)) => {
                        settings = self.settings(loader, root, node, base_path, base_folder, trail)
                    }
                    None => {
                        loader.gap(EVERY_STEP, base.span, "the service to extend was not found")
                    }
                }
                trail.pop();
            }
        }
        loader.spend(node.size() + root.entries_of("services").len() / 64);
        settings.extend(node.entries().iter().map(|(key, node)| Setting {
            key: key.clone(),
            node: Rc::new(node.clone()),
            folder: folder.to_owned(),
        }));
        settings
    }
}

fn enter(
    loader: &mut Loader,
    trail: &mut Vec<String>,
    name: &str,
    reference: Option<Span>,
) -> bool {
    loader.spend(16);
    if trail.len() > limits::REFERENCE_DEPTH || trail.iter().any(|earlier| earlier == name) {
        let reason = format!(
            "these references form a cycle, or a chain longer than the limit of {}",
            limits::REFERENCE_DEPTH
        );
        loader.broken(reference.map_or(Place::Project, Place::Span), reason);
        return false;
    }
    if !loader.exhausted() {
        trail.push(name.to_owned());
    }
    !loader.exhausted()
}

pub fn documents(loader: &mut Loader, source: &Source) -> Vec<Node> {
    loader.claimed.insert(source.path.clone());
    let mut documents = match &source.written {
        Some(code) => yaml::parse_code(code).ok().or_else(|| {
            loader.gap(
                EVERY_STEP,
                code.span_of(0..0),
                "the Compose file that is written here was not understood",
            );
            None
        }),
        None => loader
            .read(&source.path, source.reference)
            .and_then(|file| {
                let plain = yaml::parse(&file);
                let may_be_template = plain.is_err() || is_template(&file.path);
                let filled =
                    may_be_template.then(|| yaml::parse_code(&template::fill(&file)?).ok());
                let Some(documents) = filled.flatten() else {
                    return loader.checked(plain);
                };
                loader.gap(EVERY_STEP, file.span.part(0..0), TEMPLATE_GAP);
                Some(documents)
            }),
    }
    .unwrap_or_default();
    loader.spend(documents.iter().map(Node::size).sum());
    let is_misshapen = |node: &&Node| !node.is_map() && !node.items().is_empty();
    let parts = documents.iter().flat_map(|root| {
        [root].into_iter().chain(root.get("services")).chain(
            root.entries_of("services")
                .iter()
                .map(|(_, service)| service),
        )
    });
    if let Some(misshapen) = parts.into_iter().find(is_misshapen) {
        loader.broken(Place::Span(misshapen.span), "expected a mapping here");
    }
    documents.retain(Node::is_map);
    documents
}
