//! What a rule reports, before it is filtered and made safe to print.

use serde::Serialize;

use crate::model::{Aside, Chain, Container, Project, Severity, Via};
use crate::options::Options;
use crate::source::{Span, Text};
use crate::syntax::words::contains_any;

/// The label of a line that no default start reaches.
pub const ON_REQUEST: &str = "off by default, and no part of the audited container";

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
    /// Its container's place in the project, if a rule found it in one.
    pub container: Option<usize>,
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

    /// Makes it a note if its container is no part of a default start. An overlay that adds a firewall
    /// or a proxy is relied on by whoever adds it, so its holes count in full. So do those of
    /// a script that was only found beside a helper.
    pub fn set_aside(&mut self, project: &Project) {
        let container = self
            .container
            .and_then(|index| project.containers.get(index));
        let Some(aside) = container.and_then(|container| container.aside.as_ref()) else {
            return;
        };
        let is_hole = self.rule.id != "no-firewall" && contains_any(self.rule.id, "firewall proxy");
        if !is_hole || !matches!(aside, Aside::Overlay(_) | Aside::Helper) {
            self.severity = Severity::Info;
            self.message = format!("{aside}: {}", self.message);
        }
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
    /// A finding at the start of a chain, with its other links as further places.
    pub fn add_chain(&mut self, severity: Severity, chain: &Chain) -> &mut Finding {
        let finding = self.add(severity, chain.span().unwrap_or_default(), &chain.summary);
        finding.labels.clone_from(&chain.links);
        finding
    }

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
            container: None,
        };
        let index = self.found.len();
        self.found.push(finding);
        #[expect(clippy::indexing_slicing, reason = "it was pushed on the line above")]
        &mut self.found[index]
    }
}

pub struct Rule {
    pub id: &'static str,
    /// The usual step. A finding takes another when a hook or a feature is its cause.
    pub step: u8,
    pub title: &'static str,
    pub why: &'static str,
    /// What changes whether it is reported, or how severely. Only its page shows this.
    pub when: &'static str,
    pub fix: &'static str,
    pub stricter_in_production: bool,
    pub check: Check,
}

pub enum Check {
    Container(fn(&Container, &mut Findings<'_>)),
    Project(fn(&mut Findings<'_>)),
    /// Is given the findings of the rules before it, and may raise them.
    Last(fn(&mut [Finding], &mut Findings<'_>)),
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// Puts the text in place of its span.
    Replace(Text),
    /// Adds this project path to `.gitignore`.
    GitIgnore(String),
}

#[derive(Default)]
pub struct Judged {
    pub findings: Vec<Finding>,
    /// Each with the reason that the project gives.
    pub ignored: Vec<(Finding, String)>,
}
