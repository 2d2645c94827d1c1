//! Plays a trace's firewall commands in order, down both sides of every fork.

mod commands;
mod outcome;
mod state;

use std::rc::Rc;

use self::state::{Fork, Frame, Path, Replay};
use crate::catalog::commands::{changes_firewall, names_firewall};
use crate::loader::Loader;
use crate::model::{Container, Event, Failure, FailureKind, Firewall, Input, Invocation, Machine};
use crate::source::Span;

pub fn replay(loader: &mut Loader, machine: &Machine, container: &Container) -> Firewall {
    let events = &machine.trace.events;
    let is_rule = |event: &Event| matches!(event, Event::Run(run) if run.phase.is_live() && changes_firewall(&run.name));
    if !events.iter().any(is_rule) {
        return Firewall::default();
    }
    let mut replay = Replay::new(
        loader,
        container.is_workplace().then(|| container.user_name()),
    );
    replay.play(events);
    replay.finish(&machine.files)
}

/// Where the start's commands open the firewall if they are all run again.
pub fn reopening(loader: &mut Loader, container: &Container) -> Option<Span> {
    let mut replay = Replay::new(loader, Some(container.user_name()));
    replay.play(&container.machine.trace.events);
    (replay.reopened, replay.may_skip) = (None, false);
    replay.play(&container.machine.trace.events);
    replay.reopened
}

impl Replay<'_> {
    fn play(&mut self, events: &[Event]) {
        for (index, event) in events.iter().enumerate() {
            match event {
                _ if self.loader.exhausted() => return self.not_understood = self.first_rule,
                Event::Run(run) if run.phase.is_live() => self.run(run, index),
                Event::Enter => self.frames.push(Frame {
                    guarded_outside: self.path.guarded,
                    ..Frame::default()
                }),
                Event::Leave => self.leave(),
                Event::Fork(span) => self.forks.push(Fork {
                    other: self.path.clone(),
                    condition: *span,
                    is_recheck: std::mem::take(&mut self.rechecking),
                }),
                Event::Otherwise => self
                    .forks
                    .last_mut()
                    .into_iter()
                    .for_each(|fork| std::mem::swap(&mut fork.other, &mut self.path)),
                Event::Join => self.join(),
                Event::Resume => self.path.exited = None,
                Event::Exit { success, span } => {
                    let skips = *success && !self.forks.last().is_some_and(|fork| fork.is_recheck);
                    if skips
                        || !success && self.frames.last().is_some_and(|frame| frame.used_network)
                    {
                        self.may_end(
                            if *success {
                                FailureKind::Skips
                            } else {
                                FailureKind::Aborts
                            },
                            *span,
                        );
                    }
                    self.may_skip |= *success
                        && self.frames.last().is_some_and(|frame| {
                            frame.is_script
                                && frame
                                    .inputs
                                    .first()
                                    .is_some_and(|input| names_firewall(&input.path))
                        });
                    self.path.exited = Some(*success);
                    if let Some((_, is_unchecked)) = &mut self.firewall.closed_by {
                        *is_unchecked &= *success;
                    }
                }
                Event::Trap(handler) => {
                    let mut trial = Replay::new(self.loader, self.user);
                    trial.play(handler);
                    self.path.guarded = !trial.firewall.phases.is_empty();
                    let verdict = trial.path.v4.verdict();
                    if let Some(span) = verdict.span.filter(|_| !verdict.closed) {
                        self.loader.gap(
                            2,
                            span,
                            "a trap opens the firewall, at a time that is not known",
                        );
                    }
                }
                Event::Open(opened) if opened.phase.is_live() => {
                    if let Some(frame) = self.frames.last_mut() {
                        frame.is_script |= opened.executed;
                        frame.inputs.push(Input {
                            path: opened.path.clone(),
                            span: opened.span,
                            named_at: opened.named_at,
                            executed: opened.executed,
                            index,
                        });
                    }
                }
                _ => {}
            }
        }
    }

    fn may_end(&mut self, kind: FailureKind, span: Span) {
        if !self.path.closed
            && !self.path.guarded
            && let Some(frame) = self.frames.last_mut()
        {
            frame.failures.push(Failure {
                kind,
                span,
                flushed_at: self.path.v4.flushed_at,
            });
        }
    }

    fn leave(&mut self) {
        let Some(mut frame) = self.frames.pop() else {
            return;
        };
        self.path.guarded = frame.guarded_outside;
        // A script that always fails is more likely to have been misread than to be in use.
        if self.path.exited.take() == Some(false) && frame.sets_rules && self.forks.is_empty() {
            self.not_understood = self.not_understood.or(self.first_rule);
        }
        // A script may call another from a pipeline, which is a subshell.
        let mut outers = self.frames.iter_mut().rev();
        if let Some(outer) = outers.find(|outer| outer.is_script || !frame.is_script) {
            outer.used_network |= frame.used_network;
        }
        if frame.sets_rules && (frame.is_script || self.frames.is_empty()) {
            self.firewall.inputs.append(&mut frame.inputs);
        } else if !frame.is_script
            && let Some(outer) = self.frames.last_mut()
        {
            outer.sets_rules |= frame.sets_rules;
            outer.inputs.append(&mut frame.inputs);
            outer.failures.extend(
                frame
                    .failures
                    .into_iter()
                    .filter(|failure| failure.kind != FailureKind::Skips),
            );
        }
    }

    fn join(&mut self) {
        let Some(Fork {
            mut other,
            condition,
            is_recheck,
        }) = self.forks.pop()
        else {
            return;
        };
        // The path that lives on matters, and of two that end, one that ends well.
        let rank = |path: &Path| path.exited.map_or(2, u8::from);
        if (rank(&other), other.closed) > (rank(&self.path), self.path.closed) {
            std::mem::swap(&mut other, &mut self.path);
        }
        if rank(&other) < rank(&self.path) {
            return;
        }
        if self.path.closed && !other.closed && other.exited.is_none() && !is_recheck {
            self.firewall.failures.push(Failure {
                kind: FailureKind::Skips,
                span: condition,
                flushed_at: None,
            });
        }
        self.path.guarded |= other.guarded;
        if !Rc::ptr_eq(&self.path.v6, &other.v6) && other.v6.verdict().closed {
            std::mem::swap(&mut self.path.v6, &mut other.v6);
        }
        for (own, theirs) in [
            (&mut self.path.v4, &other.v4),
            (&mut self.path.v6, &other.v6),
        ] {
            if !Rc::ptr_eq(own, theirs) {
                self.loader.spend((own.size() + theirs.size()) / 16);
                Rc::make_mut(own).absorb(theirs);
            }
        }
    }

    fn run(&mut self, run: &Invocation, index: usize) {
        self.rechecking = run.name == "grep"
            && run
                .words()
                .any(|word| word.contains("DROP") || word.contains("REJECT"))
            || run.name == "iptables" && run.has("-C");
        // A proxy that does not come up ends a script just as a failed download does.
        if run.uses_network()
            || matches!(
                run.name.as_str(),
                "squid" | "tinyproxy" | "dnsmasq" | "ss" | "nc"
            )
        {
            if run.fatal {
                self.may_end(FailureKind::Aborts, run.span);
            }
            self.frames
                .last_mut()
                .into_iter()
                .for_each(|frame| frame.used_network = true);
        }
        if run.fatal
            && run.name == "ipset"
            && run.has("create")
            && self.path.v4.flushed_at.is_some()
        {
            // Not every kernel has the module.
            self.may_end(FailureKind::Stumbles, run.span);
        }
        let disables_ipv6 =
            |word: &str| word.replace(' ', "") == "net.ipv6.conf.all.disable_ipv6=1";
        self.firewall.covers_ipv6 |= run.name == "sysctl" && run.words().any(disables_ipv6);
        if !changes_firewall(&run.name) {
            return;
        }
        self.last_rule = index;
        if !self.change(run) {
            return;
        }
        self.first_rule = self.first_rule.or(Some(run.span));
        if run.has("DROP") || run.has("REJECT") {
            self.ignored_call = self
                .ignored_call
                .or(run.shrugged.filter(|call| *call != run.span));
        }
        self.frames
            .last_mut()
            .into_iter()
            .for_each(|frame| frame.sets_rules = true);
        self.loader.spend(self.path.v4.size() / 64);
        let was_closed = std::mem::replace(&mut self.path.closed, false);
        self.path.closed = self.path.v4.verdict().closed;
        let confirms = self.path.closed && self.firewall.phases.last() != Some(&run.phase);
        if was_closed
            && !self.path.closed
            && !self.may_skip
            && !self.forks.iter().any(|fork| fork.is_recheck)
        {
            self.reopened = self.reopened.or(Some(run.span));
        }
        if self.path.closed && !was_closed {
            self.closed(run, index);
        }
        if confirms {
            self.firewall.phases.push(run.phase);
        }
    }

    fn closed(&mut self, run: &Invocation, index: usize) {
        if self.firewall.phases.is_empty() {
            self.firewall.closed_after = index;
        }
        self.firewall.shrugged = self.firewall.shrugged.or(run.shrugged);
        self.firewall.closed_by = Some((run.span, !run.fatal && run.shrugged.is_none()));
        self.firewall.unprivileged = (!run.as_root).then_some(run.span);
        for frame in self.frames.iter_mut().rev() {
            self.firewall.failures.append(&mut frame.failures);
            if frame.is_script {
                break;
            }
        }
    }
}
