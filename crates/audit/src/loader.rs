//! Reads files within the audit's budget, and keeps the list of what was not analysed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::limits;
use crate::model::{EVERY_STEP, Gap, IneffectiveKey, Place, Recipe};
use crate::source::{File, ReadError, Sources, Span, Text, decode};
use crate::syntax::error::SyntaxError;
use crate::syntax::json;
use crate::syntax::shell::parse::Scripts;
use crate::syntax::tree::Node;

/// Several searches look at the same files, so this much of their text is kept.
const KEPT_BYTES: usize = 16 << 20;

pub struct Loader {
    pub sources: Sources,
    pub scripts: Scripts,
    pub gaps: BTreeSet<Gap>,
    pub ineffective_keys: Vec<IneffectiveKey>,
    /// Dockerfiles and Compose files that are part of a container already.
    pub claimed: BTreeSet<String>,
    /// Every Dockerfile of the project.
    pub dockerfiles: Vec<String>,
    /// Agents' Dockerfiles that are written inside a script or a program.
    pub inline_dockerfiles: Vec<Recipe>,
    /// Scripts that set packet filter rules, whatever they are called.
    pub rule_scripts: Vec<String>,
    /// The images that the project builds, by their tags.
    pub recipes: BTreeMap<String, Recipe>,
    /// The gaps since [`Self::take_recent`], including those that were known already.
    recent: Vec<Gap>,
    skimmed: HashMap<String, Rc<str>>,
    skimmed_bytes: usize,
    groups: usize,
    steps: usize,
}

impl Loader {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            scripts: Scripts::default(),
            gaps: BTreeSet::new(),
            ineffective_keys: Vec::new(),
            claimed: BTreeSet::new(),
            dockerfiles: Vec::new(),
            inline_dockerfiles: Vec::new(),
            rule_scripts: Vec::new(),
            recipes: BTreeMap::new(),
            recent: Vec::new(),
            skimmed: HashMap::new(),
            skimmed_bytes: 0,
            groups: 0,
            steps: 0,
        }
    }

    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
    }

    pub fn exhausted(&self) -> bool {
        self.steps > limits::AUDIT_STEPS
    }

    pub fn gap(&mut self, step: u8, span: Span, reason: impl Into<String>) {
        self.gap_at(step, Place::Span(span), reason);
    }

    pub fn gap_at(&mut self, step: u8, place: Place, reason: impl Into<String>) {
        self.record(Gap {
            step,
            place,
            reason: reason.into(),
            broken: false,
        });
    }

    pub fn broken(&mut self, place: Place, reason: impl Into<String>) {
        self.record(Gap {
            step: EVERY_STEP,
            place,
            reason: reason.into(),
            broken: true,
        });
    }

    pub fn record(&mut self, gap: Gap) {
        if self.recent.len() < limits::CONTAINER_GAPS {
            self.recent.push(gap.clone());
        }
        self.gaps.insert(gap);
    }

    /// The gaps that belong to the container that was last worked on.
    pub fn take_recent(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.recent)
    }

    /// Runs `body` and returns its gaps instead of recording them.
    pub fn aside<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> (T, BTreeSet<Gap>) {
        let (gaps, recent) = (std::mem::take(&mut self.gaps), self.take_recent());
        let result = body(self);
        self.recent = recent;
        (result, std::mem::replace(&mut self.gaps, gaps))
    }

    pub fn checked<T>(&mut self, parsed: Result<T, SyntaxError>) -> Option<T> {
        parsed
            .map_err(|error| self.broken(Place::Span(error.span), error.message))
            .ok()
    }

    /// Reads a file that was discovered, or that `reference` names.
    pub fn read(&mut self, path: &str, reference: Option<Span>) -> Option<Rc<File>> {
        self.read_for(EVERY_STEP, path, reference)
    }

    /// Reads a file that only one step depends on.
    pub fn read_for(&mut self, step: u8, path: &str, reference: Option<Span>) -> Option<Rc<File>> {
        let place = || reference.map_or_else(|| Place::Path(path.to_owned()), Place::Span);
        match self.sources.read(path, limits::FILE_BYTES) {
            Ok(file) => {
                self.spend(file.text.len() / 64);
                return Some(file);
            }
            Err(error @ (ReadError::Missing | ReadError::Outside)) => {
                self.gap_at(step, place(), format!("`{path}` {error}"))
            }
            Err(error) => self.broken(place(), format!("`{path}` {error}")),
        }
        None
    }

    /// The text of a file that is only searched. It is empty if the file cannot be read or is past a limit.
    pub fn skim(&mut self, path: &str, limit: u64) -> Rc<str> {
        if self.exhausted() {
            return Rc::default();
        }
        let known = self.skimmed.get(path).cloned();
        let text = known
            .filter(|text| text.len() as u64 <= limit)
            .unwrap_or_else(|| {
                let bytes = self.sources.peek(path, limit).unwrap_or_default();
                let text = Rc::<str>::from(decode(&bytes));
                if !text.is_empty() && self.skimmed_bytes < KEPT_BYTES {
                    self.skimmed_bytes += text.len();
                    self.skimmed.insert(path.to_owned(), text.clone());
                }
                text
            });
        self.spend(8 + text.len() / 256);
        text
    }

    /// Makes a searched file one of the audited files, if its text is `wanted`.
    pub fn read_if(&mut self, path: &str, wanted: impl FnOnce(&str) -> bool) -> Option<Rc<File>> {
        let text = self.skim(path, limits::SEARCHED_BYTES);
        if text.is_empty() || !wanted(&text) {
            return None;
        }
        self.spend(text.len() / 16);
        self.sources.read(path, limits::SEARCHED_BYTES).ok()
    }

    /// The parts of a script that it writes out as a file of their own.
    pub fn heredocs(&mut self, spans: &[Span]) -> Option<Rc<File>> {
        let file = self.sources.file(*spans.first()?)?.only(spans);
        self.spend(file.text.len() / 16);
        Some(Rc::new(file))
    }

    pub fn read_json(&mut self, path: &str, reference: Option<Span>) -> Option<Node> {
        let file = self.read(path, reference)?;
        self.checked(json::parse(&file))
    }

    pub fn read_json_if_present(&mut self, path: &str) -> Option<Node> {
        let file = self.sources.exists(path).then(|| self.read(path, None))??;
        // Editors leave empty settings behind, and an empty lockfile asks for one to be written.
        let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with("//");
        if file.text.lines().all(is_blank) {
            return None;
        }
        self.checked(json::parse(&file))
    }

    pub fn ineffective(&mut self, key: &Text, reason: &'static str) {
        self.ineffective_keys.push(IneffectiveKey {
            key: key.clone(),
            reason,
        });
    }

    pub fn next_group(&mut self) -> usize {
        self.groups += 1;
        self.groups
    }
}
