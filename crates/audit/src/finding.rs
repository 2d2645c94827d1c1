//! What a rule reports, before it is filtered and made safe to print.

use serde::Serialize;

use crate::Options;
use crate::container::Via;
use crate::fix::Edit;
use crate::load::Project;
use crate::rules::Rule;
use crate::source::Span;

/// How much a finding matters, given the rest of its container.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub const NAMES: [&'static str; 5] = ["info", "low", "medium", "high", "critical"];
    const ALL: [Self; 5] = [
        Self::Info,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::Critical,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|severity| severity.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(self as usize).unwrap_or(&"")
    }

    /// One level up, to `High` at most.
    pub(crate) fn raised(self) -> Self {
        Self::ALL
            .get(self as usize + 1)
            .map_or(self, |next| (*next).min(Self::High).max(self))
    }

    pub(crate) fn raised_if(self, worse: bool) -> Self {
        if worse { self.raised() } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// Rests on a name, or on a guess about what happens at run time.
    Medium,
    High,
}

pub struct Finding {
    pub rule: &'static Rule,
    pub step: u8,
    pub severity: Severity,
    pub confidence: Confidence,
    pub message: String,
    pub fix: String,
    /// The first is the place to edit.
    pub labels: Vec<(Span, String)>,
    pub edit: Option<Edit>,
}

impl Finding {
    pub fn span(&self) -> Span {
        self.labels
            .first()
            .map(|(span, _)| *span)
            .unwrap_or_default()
    }

    /// Says what is at the place to edit.
    pub fn label(&mut self, label: impl Into<String>) -> &mut Self {
        self.labels
            .iter_mut()
            .take(1)
            .zip([label.into()])
            .for_each(|((_, first), label)| *first = label);
        self
    }

    /// Adds a place that contributes, if there is one.
    pub fn also(&mut self, span: impl Into<Option<Span>>, label: impl Into<String>) -> &mut Self {
        let is_new = |span: &Span| self.labels.iter().all(|(known, _)| known != span);
        self.labels
            .extend(span.into().filter(is_new).map(|span| (span, label.into())));
        self
    }

    pub fn step(&mut self, step: u8) -> &mut Self {
        self.step = step;
        self
    }

    pub fn fix(&mut self, fix: impl Into<String>) -> &mut Self {
        self.fix = fix.into();
        self
    }

    pub fn uncertain_if(&mut self, uncertain: bool) -> &mut Self {
        if uncertain {
            self.confidence = Confidence::Medium;
        }
        self
    }

    /// Names the feature or image that is the cause, where the project did not ask for it.
    pub fn via(&mut self, via: &Via) -> &mut Self {
        match via {
            Via::Project => self,
            Via::Feature(name) => self
                .step(10)
                .label(format!("the `{name}` feature brings this")),
            Via::Image(name) => self
                .uncertain_if(true)
                .label(format!("`{name}` comes with this")),
        }
    }
}

/// What a rule is given, and where it puts what it finds.
pub struct Findings<'a> {
    pub project: &'a Project,
    pub options: &'a Options,
    pub rule: &'static Rule,
    pub found: Vec<Finding>,
}

impl Findings<'_> {
    pub fn add(
        &mut self,
        severity: Severity,
        span: Span,
        message: impl Into<String>,
    ) -> &mut Finding {
        let rule = self.rule;
        let severity = severity.raised_if(self.options.production && rule.stricter_in_production);
        let labels = vec![(span, String::new())];
        let finding = Finding {
            rule,
            step: rule.step,
            severity,
            confidence: Confidence::High,
            message: message.into(),
            fix: rule.fix.to_owned(),
            labels,
            edit: None,
        };
        let index = self.found.len();
        self.found.push(finding);
        #[expect(clippy::indexing_slicing, reason = "it was pushed on the line above")]
        &mut self.found[index]
    }
}
