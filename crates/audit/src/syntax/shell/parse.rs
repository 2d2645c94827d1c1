//! Turns tree-sitter's syntax tree for Bash into [`Command`]s.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::ast::{Assignment, Command, Link, NAME_REFERENCE, Part, Redirect, Word};
use super::prepare;
use crate::limits;
use crate::source::Span;
use crate::syntax::code::Code;

pub struct Script {
    pub body: Command,
    /// The first place that was not understood. The rest of the script is still in `body`.
    pub unparsed: Option<Span>,
    /// A block or a quote is still open at the end. The grammar rejects some valid Bash too, so
    /// no other error shows that the script is at fault.
    pub unfinished: bool,
    /// The limit that the code is past, if that is why it was not parsed.
    pub past_limit: Option<String>,
}

/// Parses each piece of code once, however many containers and hooks run it.
#[derive(Default)]
pub struct Scripts {
    parser: Option<Parser>,
    parsed: HashMap<(Span, String), Rc<Script>>,
}

impl Scripts {
    pub fn parse(&mut self, code: &Code) -> Rc<Script> {
        let parser = self.parser.get_or_insert_with(|| {
            let mut parser = Parser::new();
            // Without a language nothing parses, and every script is reported as not analysed.
            parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok();
            parser
        });
        self.parsed
            .entry((code.span, code.text.clone()))
            .or_insert_with(|| Rc::new(parse_or_mend(parser, code)))
            .clone()
    }
}

impl Script {
    fn refused(code: &Code, past_limit: String) -> Self {
        Self {
            body: Command::Opaque,
            unparsed: Some(code.span),
            unfinished: false,
            past_limit: Some(past_limit),
        }
    }
}

/// The place that was not understood is kept, because a stand-in hides a value.
fn parse_or_mend(parser: &mut Parser, code: &Code) -> Script {
    let script = parse(parser, code, &code.text);
    let is_rejected = script.unparsed.is_some() && script.past_limit.is_none();
    match is_rejected
        .then(|| prepare::plain_expansions(&code.text))
        .flatten()
    {
        Some(text) => {
            let mended = parse(parser, code, &text);
            Script {
                unparsed: mended.unparsed.or(script.unparsed),
                ..mended
            }
        }
        None => script,
    }
}

fn parse(parser: &mut Parser, code: &Code, text: &str) -> Script {
    if let Some(limit) = prepare::passed_limit(&code.text) {
        return Script::refused(code, limit);
    }

    // Some constructs need a final line break.
    // The grammar rejects these, and their stand-ins keep every offset.
    let text = prepare::without_inline_comments(&format!("{text}\n"))
        .replace("10#$", "   $")
        .replace("<>/dev/", "> /dev/")
        .replace("<>\"/dev/", "> \"/dev/");
    // Error recovery can take quadratic time, so the parser gets an allowance of progress reports,
    // each about a hundred operations.
    let mut allowance = 100 + text.len() / 8;
    let mut recoveries = limits::SHELL_RECOVERIES;
    let mut progress = |state: &ParseState| {
        allowance = allowance.saturating_sub(1);
        recoveries = recoveries.saturating_sub(usize::from(state.has_error()));
        if allowance == 0 || recoveries == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut read = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
    let Some(tree) = parser.parse_with_options(&mut read, None, Some(options)) else {
        parser.reset();
        return Script::refused(code, "work for its length".to_owned());
    };
    let mut lowering = Lowering {
        code,
        text: &text,
        depth: 0,
        unparsed: None,
    };
    let error = first_error(tree.root_node());
    let unfinished = error.is_some_and(|node| match node.is_missing() {
        true => matches!(node.kind(), "fi" | "done" | "esac"),
        false => {
            node.end_byte() >= text.trim_end().len()
                && node.end_position().row > node.start_position().row
        }
    });
    lowering.unparsed = error.map(|node| {
        lowering.span(
            node.parent()
                .filter(|_| unfinished && node.is_missing())
                .unwrap_or(node),
        )
    });
    let body = lowering.sequence(children(tree.root_node()));
    Script {
        body,
        unparsed: lowering.unparsed,
        unfinished,
        past_limit: None,
    }
}

fn first_error(root: Node<'_>) -> Option<Node<'_>> {
    let broken = |node: &Node<'_>| node.has_error();
    std::iter::successors(Some(root).filter(broken), |node| {
        children(*node).into_iter().find(broken)
    })
    .last()
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk())
        .filter(|child| child.kind() != "comment")
        .collect()
}

fn field<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(name, &mut node.walk())
        .filter(Node::is_named)
        .collect()
}

fn is_redirect(node: &Node<'_>) -> bool {
    node.kind().ends_with("_redirect")
}

pub(super) struct Lowering<'a> {
    code: &'a Code,
    pub text: &'a str,
    depth: usize,
    unparsed: Option<Span>,
}

impl<'a> Lowering<'a> {
    pub fn span(&self, node: Node<'_>) -> Span {
        self.code.span_of(node.byte_range())
    }

    pub fn source(&self, node: Node<'_>) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or("")
    }

    /// Runs `lower` one level further down, unless that passes the nesting limit.
    pub fn nested<T>(&mut self, node: Node<'_>, lower: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= limits::NESTING {
            self.unparsed = self.unparsed.or(Some(self.span(node)));
            return None;
        }
        self.depth += 1;
        let lowered = lower(self);
        self.depth -= 1;
        Some(lowered)
    }

    pub fn sequence<'t>(&mut self, nodes: impl IntoIterator<Item = Node<'t>>) -> Command {
        let mut commands = Vec::new();
        for node in nodes {
            if node.is_named() {
                commands.push(self.command(node));
            } else if node.kind() == "&"
                && let Some(last) = commands.pop()
            {
                commands.push(Command::Background(Box::new(last)));
            }
        }
        Command::Sequence(commands)
    }

    fn boxed(&mut self, nodes: Vec<Node<'_>>) -> Box<Command> {
        Box::new(self.sequence(nodes))
    }

    fn command(&mut self, node: Node<'_>) -> Command {
        self.nested(node, |this| this.lower(node))
            .unwrap_or(Command::Opaque)
    }

    fn lower(&mut self, node: Node<'_>) -> Command {
        let span = self.span(node);
        match node.kind() {
            "command" => self.simple(node),
            "list" | "redirected_statement" => self.chain(node),
            "variable_assignment" => Command::Simple {
                assignments: vec![self.assignment(node)],
                words: Vec::new(),
                span,
            },
            "declaration_command" => self.declaration(node),
            "test_command" => Command::Test(self.test_words(node), span),
            "pipeline" => Command::Pipeline(
                children(node)
                    .into_iter()
                    .filter(Node::is_named)
                    .map(|stage| self.command(stage))
                    .collect(),
            ),
            "negated_command" => Command::Not(self.boxed(children(node))),
            "subshell" => Command::Subshell(self.boxed(children(node))),
            "compound_statement" if self.source(node).starts_with("((") => Command::Opaque,
            "compound_statement"
            | "do_group"
            | "else_clause"
            | "variable_assignments"
            | "ERROR" => self.sequence(children(node)),
            "if_statement" => self.conditional(&children(node)),
            "for_statement" => Command::For {
                name: field(node, "variable")
                    .first()
                    .map_or("", |name| self.source(*name))
                    .to_owned(),
                words: self.words(field(node, "value")),
                body: self.boxed(field(node, "body")),
            },
            "while_statement" => Command::While {
                condition: self.boxed(field(node, "condition")),
                body: self.boxed(field(node, "body")),
            },
            "c_style_for_statement" => Command::While {
                condition: Box::new(Command::Opaque),
                body: self.boxed(field(node, "body")),
            },
            "case_statement" => self.case(node),
            "function_definition" => {
                let name = field(node, "name")
                    .first()
                    .map_or("", |name| self.source(*name));
                Command::Function(name.to_owned(), Rc::new(self.sequence(field(node, "body"))))
            }
            "unset_command" => {
                let names = children(node)
                    .into_iter()
                    .filter(|name| name.kind() == "variable_name");
                let assignments = names.map(|name| self.emptied(name)).collect();
                Command::Declare {
                    local: false,
                    assignments,
                }
            }
            _ => Command::Opaque,
        }
    }

    fn simple(&mut self, node: Node<'_>) -> Command {
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        for child in children(node) {
            match child.kind() {
                "variable_assignment" => assignments.push(self.assignment(child)),
                _ if is_redirect(&child) => redirects.push(child),
                _ => words.push(child),
            }
        }
        let words = self.words(words);
        let mut links = vec![(
            Link::And,
            Command::Simple {
                assignments,
                words,
                span: self.span(node),
            },
        )];
        self.redirect_last(&mut links, redirects);
        self.finish_chain(links, node)
    }

    fn emptied(&self, name: Node<'_>) -> Assignment {
        Assignment {
            may_replace: false,
            name: self.source(name).to_owned(),
            words: Vec::new(),
            array: true,
            append: false,
        }
    }

    fn declaration(&mut self, node: Node<'_>) -> Command {
        if let Some(name) = self.source(node).strip_prefix("declare -p ") {
            return Command::is_set(name.trim(), self.span(node));
        }
        let local = self.source(node).starts_with("local");
        let is_export = self.source(node).starts_with("export");
        let (mut assignments, mut computed) = (Vec::new(), Vec::new());
        for child in children(node) {
            match child.kind() {
                "variable_assignment" => assignments.push(self.assignment(child)),
                "variable_name" if local => assignments.push(self.emptied(child)),
                _ if is_export && self.source(child).contains(['$', '`']) => computed.push(child),
                _ => {}
            }
        }
        let mut options = self
            .source(node)
            .split(' ')
            .skip(1)
            .take_while(|word| word.starts_with('-'));
        if !is_export && options.any(|option| option.contains('n')) {
            for assignment in &mut assignments {
                assignment.name.insert(0, NAME_REFERENCE);
            }
        }
        let declared = Command::Declare { local, assignments };
        if computed.is_empty() {
            return declared;
        }
        let export = Command::Export(self.words(computed), self.span(node));
        Command::Sequence(vec![declared, export])
    }

    fn assignment(&mut self, node: Node<'_>) -> Assignment {
        let target = node
            .child_by_field_name("name")
            .map_or("", |name| self.source(name));
        let (name, indexed) = target
            .split_once('[')
            .map_or((target, false), |(name, _)| (name, true));
        let value = node.child_by_field_name("value");
        let list = value.filter(|value| value.kind() == "array");
        let nodes = list.map_or(Vec::from_iter(value), |list| {
            children(list).into_iter().filter(Node::is_named).collect()
        });
        let append = indexed || children(node).iter().any(|child| child.kind() == "+=");
        let index = target.split_once('[').map_or("", |(_, index)| index);
        let may_replace = index.contains(char::is_alphabetic) && !index.contains(['#', '+']);
        let mut words = self.words(nodes);
        // A quoted index is the key of an associative array, whose items are kept as `[key]=value`.
        let key = node
            .child_by_field_name("name")
            .and_then(|name| name.child_by_field_name("index"));
        let key = key.filter(|key| matches!(key.kind(), "string" | "raw_string"));
        if let (Some(key), [value]) = (key, words.as_mut_slice()) {
            let mark = |text: &str| Part::Literal(text.to_owned());
            let entry = [mark("[")]
                .into_iter()
                .chain(self.word(key).parts)
                .chain([mark("]=")]);
            value.parts = vec![Part::Quoted(
                entry.chain(std::mem::take(&mut value.parts)).collect(),
            )];
        }
        Assignment {
            may_replace,
            name: name.to_owned(),
            words,
            array: indexed || list.is_some(),
            append,
        }
    }

    /// The grammar nests `a && b > f && c` to the left and hangs `> f` on all of `a && b`.
    /// This flattens it, and gives the redirection to `b`.
    fn chain(&mut self, node: Node<'_>) -> Command {
        let is_spine = |node: &Node<'_>| matches!(node.kind(), "list" | "redirected_statement");
        let mut spine: Vec<_> =
            std::iter::successors(Some(node), |node| node.named_child(0).filter(is_spine))
                .collect();
        let first = spine
            .last()
            .and_then(|last| last.named_child(0))
            .filter(|first| !is_redirect(first));
        let mut links = vec![(
            Link::And,
            first.map_or(Command::nothing(), |first| self.command(first)),
        )];
        while let Some(level) = spine.pop() {
            let parts = children(level);
            if level.kind() == "list" {
                self.link(&mut links, &parts, parts.last().copied());
            } else {
                self.redirect_last(&mut links, parts.into_iter().filter(is_redirect).collect());
            }
        }
        self.finish_chain(links, node)
    }

    fn link(
        &mut self,
        links: &mut Vec<(Link, Command)>,
        siblings: &[Node<'_>],
        right: Option<Node<'_>>,
    ) {
        let link = if siblings.iter().any(|part| part.kind() == "||") {
            Link::Or
        } else {
            Link::And
        };
        links.extend(right.map(|right| (link, self.command(right))));
    }

    fn finish_chain(&self, mut links: Vec<(Link, Command)>, node: Node<'_>) -> Command {
        if links.len() == 1
            && let Some((_, only)) = links.pop()
        {
            return only;
        }
        Command::Chain(links, self.span(node))
    }

    fn redirect_last(&mut self, links: &mut Vec<(Link, Command)>, mut nodes: Vec<Node<'_>>) {
        // What follows `<<EOF` on its line is parsed as part of the heredoc.
        let heredoc = nodes
            .iter()
            .copied()
            .find(|node| node.kind() == "heredoc_redirect");
        let trailing = heredoc.map(children).unwrap_or_default();
        nodes.extend(trailing.iter().copied().filter(is_redirect));
        let Some((link, mut last)) = links.pop() else {
            return;
        };
        let mut stages = Vec::new();
        if let Command::Pipeline(earlier) = &mut last
            && let Some(stage) = earlier.pop()
        {
            stages = std::mem::take(earlier);
            last = stage;
        }
        let mut redirects = Vec::new();
        for node in nodes {
            redirects.extend(self.redirect(node));
            if let Command::Simple { words, .. } = &mut last {
                words.extend(
                    self.words(
                        field(node, "destination")
                            .into_iter()
                            .skip(1)
                            .chain(field(node, "argument"))
                            .collect(),
                    ),
                );
            }
        }
        stages.push(if redirects.is_empty() {
            last
        } else {
            Command::Redirected(Box::new(last), redirects)
        });
        stages.extend(
            trailing
                .iter()
                .filter(|node| node.kind() == "pipeline")
                .map(|node| self.command(*node)),
        );
        let only = if stages.len() == 1 {
            stages.pop()
        } else {
            None
        };
        links.push((link, only.unwrap_or(Command::Pipeline(stages))));
        self.link(
            links,
            &trailing,
            heredoc.and_then(|node| node.child_by_field_name("right")),
        );
    }

    fn redirect(&mut self, node: Node<'_>) -> Option<Redirect> {
        let parts = children(node);
        let find = |kind: &str| parts.iter().copied().find(|part| part.kind() == kind);
        match node.kind() {
            "herestring_redirect" => Some(Redirect::Feed(self.word(*parts.last()?))),
            "heredoc_redirect" => {
                let (body, quoted) = (
                    find("heredoc_body")?,
                    self.source(find("heredoc_start")?)
                        .contains(['\'', '"', '\\']),
                );
                Some(Redirect::Feed(if quoted {
                    Word::literal(self.source(body), self.span(body))
                } else {
                    self.word(body)
                }))
            }
            _ if find("file_descriptor").is_some_and(|number| self.source(number) != "1") => None,
            _ => {
                let target = self.word(*field(node, "destination").first()?);
                match parts.iter().find(|part| !part.is_named())?.kind() {
                    "<" => Some(Redirect::Read(target)),
                    operator => Some(Redirect::Write {
                        target,
                        append: operator.ends_with(">>"),
                    }),
                }
            }
        }
    }

    /// `nodes` are an `if` statement's children, or an `elif` clause's and the clauses after it.
    fn conditional(&mut self, nodes: &[Node<'_>]) -> Command {
        let is_clause = |node: &Node<'_>| matches!(node.kind(), "elif_clause" | "else_clause");
        let (own, clauses) =
            nodes.split_at(nodes.iter().position(is_clause).unwrap_or(nodes.len()));
        let (condition, then) = own.split_at(
            own.iter()
                .position(|node| node.kind() == "then")
                .unwrap_or(own.len()),
        );
        let otherwise = match clauses.split_first() {
            Some((clause, rest)) if clause.kind() == "elif_clause" => {
                let nodes = [children(*clause).as_slice(), rest].concat();
                self.nested(*clause, |this| this.conditional(&nodes))
                    .unwrap_or(Command::Opaque)
            }
            Some((clause, _)) => self.command(*clause),
            None => Command::nothing(),
        };
        let span = condition
            .iter()
            .find(|node| node.is_named())
            .map_or(self.code.span, |node| self.span(*node));
        Command::If {
            condition: self.boxed(condition.to_vec()),
            then: self.boxed(then.to_vec()),
            otherwise: Box::new(otherwise),
            span,
        }
    }

    fn case(&mut self, node: Node<'_>) -> Command {
        let Some(subject) = node.child_by_field_name("value") else {
            return Command::Opaque;
        };
        let mut arms = Vec::new();
        for item in children(node)
            .into_iter()
            .filter(|item| item.kind() == "case_item")
        {
            let body = children(item)
                .into_iter()
                .skip_while(|part| part.kind() != ")");
            arms.push((self.words(field(item, "value")), self.sequence(body)));
        }
        Command::Case {
            subject: self.word(subject),
            arms,
        }
    }

    /// The grammar gives test operators the wrong precedence, so only their order is kept.
    fn test_words(&mut self, node: Node<'_>) -> Vec<Word> {
        let (mut words, mut pending) = (Vec::new(), vec![node]);
        while let Some(next) = pending.pop() {
            match next.kind() {
                "[" | "]" | "[[" | "]]" => {}
                // The grammar takes `--name` for a decrement.
                "unary_expression"
                    if self.source(next).starts_with("--")
                        && !self.source(next).contains([' ', '$', '"']) =>
                {
                    words.push(Word::literal(self.source(next), self.span(next)))
                }
                "test_command"
                | "unary_expression"
                | "binary_expression"
                | "parenthesized_expression" => pending.extend(children(next).into_iter().rev()),
                _ => words.push(self.word(next)),
            }
        }
        words
    }
}
