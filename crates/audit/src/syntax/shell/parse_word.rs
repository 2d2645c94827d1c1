//! Turns the syntax of one shell word into its literal and expanding parts.

use tree_sitter::Node;

use super::ast::{Command, Form, Part, Word};
use super::parse::{Lowering, children};

impl Lowering<'_> {
    pub fn word(&mut self, node: Node<'_>) -> Word {
        Word {
            parts: self.parts(node),
            span: self.span(node),
        }
    }

    /// The grammar ends a word at the `$` of `"a":/$B/c`, so nodes that touch are joined again.
    pub fn words(&mut self, nodes: Vec<Node<'_>>) -> Vec<Word> {
        let mut words: Vec<Word> = Vec::new();
        let mut end = None;
        for node in nodes {
            let mut word = self.word(node);
            let touches = end.replace(node.end_byte()) == Some(node.start_byte());
            let Some(last) = words.last_mut().filter(|_| touches) else {
                words.push(word);
                continue;
            };
            if let (Some(Part::Literal(before)), Some(Part::Literal(after))) =
                (last.parts.last_mut(), word.parts.first_mut())
                && before.ends_with('$')
            {
                before.pop();
                let length = after
                    .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .unwrap_or(after.len());
                let name: String = after.drain(..length).collect();
                last.parts.push(variable(&name, Form::Plain));
            }
            last.parts.append(&mut word.parts);
            last.span = last.span.to(word.span);
        }
        words
    }

    fn parts(&mut self, node: Node<'_>) -> Vec<Part> {
        self.nested(node, |this| this.lower_parts(node))
            .unwrap_or_else(|| vec![Part::Unknown])
    }

    fn lower_parts(&mut self, node: Node<'_>) -> Vec<Part> {
        let source = self.source(node);
        let inner = |skip: usize| {
            source
                .get(skip..source.len().saturating_sub(1))
                .unwrap_or("")
        };
        let quoted = |text: String| Part::Quoted(vec![Part::Literal(text)]);
        vec![match node.kind() {
            "command_name" | "concatenation" | "translated_string" => {
                return children(node)
                    .into_iter()
                    .flat_map(|child| self.parts(child))
                    .collect();
            }
            "string" => Part::Quoted(self.interpolated(node, 1)),
            "heredoc_body" => Part::Quoted(self.interpolated(node, 0)),
            "raw_string" => quoted(inner(1).to_owned()),
            "ansi_c_string" => quoted(inner(2).replace("\\n", "\n").replace("\\t", "\t")),
            "simple_expansion" => variable(source.trim().trim_start_matches('$'), Form::Plain),
            "expansion" => self.expansion(node),
            // `$(< file)` is short for `$(cat file)`.
            "command_substitution" if source.trim_start().starts_with("$(<") => {
                let span = self.span(node);
                let cat = Word {
                    parts: vec![Part::Literal("cat".to_owned())],
                    span,
                };
                let file = node
                    .named_child(0)
                    .and_then(|redirect| redirect.named_child(0));
                let words = [cat]
                    .into_iter()
                    .chain(self.words(Vec::from_iter(file)))
                    .collect();
                Part::Output(Command::Simple {
                    assignments: Vec::new(),
                    words,
                    span,
                })
            }
            "command_substitution" => Part::Output(self.sequence(children(node))),
            "process_substitution" => Part::OutputFile(self.sequence(children(node))),
            "arithmetic_expansion" | "brace_expression" | "ERROR" => Part::Unknown,
            _ => Part::Literal(unescape(source, |_| true)),
        }]
    }

    /// The text between a string's expansions, which the grammar does not always give a node.
    fn interpolated(&mut self, node: Node<'_>, quote_length: usize) -> Vec<Part> {
        let text = self.text;
        let literal = |from: usize, to: usize| {
            let between = text.get(from..to).filter(|between| !between.is_empty())?;
            Some(Part::Literal(unescape(between, |c| "$`\"\\\n".contains(c))))
        };
        let (mut parts, mut at) = (Vec::new(), node.start_byte() + quote_length);
        for child in children(node) {
            if child.kind().ends_with("expansion") || child.kind() == "command_substitution" {
                let blank = self.source(child).len() - self.source(child).trim_start().len();
                parts.extend(literal(at, child.start_byte() + blank));
                parts.extend(self.parts(child));
                at = child.end_byte();
            }
        }
        parts.extend(literal(at, node.end_byte().saturating_sub(quote_length)));
        parts
    }

    fn expansion(&mut self, node: Node<'_>) -> Part {
        let nodes = children(node);
        let is_name = |node: &Node<'_>| {
            matches!(
                node.kind(),
                "variable_name" | "special_variable_name" | "subscript"
            )
        };
        let mut halves = nodes.splitn(2, is_name);
        let (Some(before), Some(after), Some(target)) = (
            halves.next(),
            halves.next(),
            nodes.iter().find(|node| is_name(node)),
        ) else {
            return Part::Unknown;
        };
        let target = self.source(*target);
        let (name, index) = target.split_once('[').unwrap_or((target, ""));
        let items = matches!(index, "@]" | "*]");
        let form = match (before.last().map(Node::kind), after.first().map(Node::kind)) {
            (Some("#"), _) => Form::Length { items },
            (Some("!"), _) if items => Form::Keys,
            (Some("!"), _) => Form::Indirect,
            (_, Some("}")) if index == "*]" => Form::Joined,
            (_, Some("/" | "//" | "/#" | "/%")) => Form::Derived,
            _ if items && !matches!(after.first().map(Node::kind), Some("+" | ":+")) => Form::Items,
            (_, Some("}")) if !index.is_empty() => {
                Form::Item(index.trim_end_matches(']').to_owned())
            }
            _ if !index.is_empty() && !items => Form::Derived,
            (_, Some("}" | ":?" | "?")) => Form::Plain,
            (_, Some(operator @ ("#" | "##" | "%" | "%%"))) => {
                let start = after.first().map_or(0, Node::end_byte);
                let pattern = self.text.get(start..node.end_byte().saturating_sub(1));
                match pattern.filter(|pattern| {
                    pattern.len() <= 32 && !pattern.contains(['$', '`', '[', '\\', '"', '\''])
                }) {
                    Some(pattern) => Form::Trim {
                        pattern: pattern.to_owned(),
                        end: operator.starts_with('%'),
                        longest: operator.len() == 2,
                    },
                    None => Form::Derived,
                }
            }
            (_, Some(operator @ (":-" | "-" | ":=" | "=" | ":+" | "+"))) => {
                let mut word = Vec::new();
                let mut end = None;
                for part in after.iter().filter(|part| part.is_named()) {
                    if end
                        .replace(part.end_byte())
                        .is_some_and(|end| end < part.start_byte())
                    {
                        word.push(Part::Literal(" ".to_owned()));
                    }
                    word.extend(self.parts(*part));
                }
                match operator.ends_with('+') {
                    // `${list[@]+"${list[@]}"}` is how `set -u` is kept from failing on an empty array.
                    true if items && matches!(word.as_slice(), [Part::Quoted(_)]) => {
                        return Part::Quoted(vec![variable(name, Form::Items)]);
                    }
                    true if items => Form::Items,
                    true => Form::Alternative(word),
                    false => Form::Default {
                        word,
                        assign: operator.ends_with('='),
                    },
                }
            }
            _ => Form::Derived,
        };
        variable(name, form)
    }
}

fn variable(name: &str, form: Form) -> Part {
    match name {
        "@" | "*" => Part::Variable {
            name: "@".to_owned(),
            form: Form::Items,
        },
        "#" => Part::Variable {
            name: "@".to_owned(),
            form: Form::Length { items: true },
        },
        _ => Part::Variable {
            name: name.to_owned(),
            form,
        },
    }
}

fn unescape(text: &str, escapable: impl Fn(char) -> bool) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match characters
            .clone()
            .next()
            .filter(|next| character == '\\' && escapable(*next))
        {
            Some(_) => plain.extend(characters.next().filter(|escaped| *escaped != '\n')),
            None => plain.push(character),
        }
    }
    plain
}
