//! The firewall that is left once every command has been played.

use super::state::Replay;
use crate::analysis::firewall::allowlist::Allowlist;
use crate::analysis::firewall::traffic::Traffic;
use crate::model::{Destination, FailureKind, FileSystem, Firewall, Mode, Phase};
use crate::source::Span;

impl Replay<'_> {
    pub(super) fn finish(mut self, files: &FileSystem) -> Firewall {
        // What an entrypoint reads after its last rule decides nothing.
        self.firewall
            .inputs
            .retain(|input| input.index < self.last_rule);
        let verdict = self.path.v4.verdict();
        self.firewall.covers_ipv6 |= self.path.v6.verdict().closed;
        if let Some(span) = self.not_understood.filter(|_| !verdict.closed) {
            self.loader
                .gap(2, span, "these firewall rules were not understood");
            return Firewall {
                mode: Mode::NotAnalysed,
                ..Firewall::default()
            };
        }
        if !verdict.closed {
            let mode = if self.first_rule.is_some() {
                Mode::Permissive
            } else {
                Mode::None
            };
            return Firewall {
                mode,
                decided_at: verdict.span.or(self.first_rule),
                redirect: self.firewall.redirect,
                shrugged: self.ignored_call,
                ..Firewall::default()
            };
        }
        (self.firewall.mode, self.firewall.decided_at) = (Mode::Strict, verdict.span);
        // An entrypoint that fails takes its container with it.
        if self.firewall.phases == [Phase::Entrypoint] && self.firewall.shrugged.is_none() {
            self.firewall
                .failures
                .retain(|failure| failure.kind == FailureKind::Skips);
        }
        let mut accepted = self.path.v4.accepted();
        if self.path.v6.verdict().closed {
            // IPv6 does not work without ICMP, and its allowlist is the same hosts again.
            let is_hole = |(traffic, _): &(Traffic, Span)| {
                matches!(traffic.destination, Destination::Any)
                    && !traffic
                        .protocol
                        .as_ref()
                        .is_some_and(|name| name.contains("icmp"))
            };
            accepted.extend(self.path.v6.accepted().into_iter().filter(is_hole));
        }
        self.loader.spend(accepted.len());
        let allowlist = Allowlist {
            loader: self.loader,
            firewall: self.firewall,
            sets: self.sets,
        };
        allowlist.fill(accepted, &self.redirected, files)
    }
}
