//! What Python and JavaScript have in common: each call is traced to a dotted name, and looked up.

use std::collections::HashSet;
use std::marker::PhantomData;

use tree_sitter::Node;

use crate::names::{Dialect, Names, is_string, literal, unquoted};
use crate::paths::{self, Access};
use crate::rule::{self, Hit, Rule, is_listed};
use crate::shell;
use crate::syntax::{Parsed, children};

#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Text,
    Paths,
    Commands,
}

struct Search<'a, D> {
    names: Names<'a>,
    hits: Vec<Hit>,
    /// Imports of risky modules, which count unless the file is seen to use a member.
    imports: Vec<Hit>,
    used_modules: HashSet<String>,
    dialect: PhantomData<D>,
}

pub fn search<D: Dialect>(parsed: &Parsed<'_>) -> Vec<Hit> {
    let mut search = Search::<D> {
        names: Names::of::<D>(parsed),
        hits: Vec::new(),
        imports: Vec::new(),
        used_modules: HashSet::new(),
        dialect: PhantomData,
    };
    parsed.walk(Strings::Text, |node, strings| search.visit(node, strings));
    let is_untraced = |import: &Hit| !search.used_modules.contains(&import.subject);
    search
        .hits
        .extend(search.imports.into_iter().filter(is_untraced));
    search.hits
}

fn module_of(name: &str) -> &str {
    name.split(['.', '(']).next().unwrap_or(name)
}

impl<D: Dialect> Search<'_, D> {
    fn add(&mut self, rule: &'static Rule, node: Node<'_>, name: &str) {
        let shown =
            (name.strip_prefix(D::GLOBAL)).map_or(name, |rest| rest.trim_start_matches('.'));
        self.hits.push(rule.at(node, shown));
    }

    /// Returns what the strings inside `node` are.
    fn visit(&mut self, node: Node<'_>, strings: Strings) -> Strings {
        let parsed = self.names.parsed;
        if is_string(node) && strings != Strings::Text {
            self.string(node, strings);
            return Strings::Text;
        }
        for module in D::imports(parsed, node) {
            self.imports.extend(Self::import(node, &module));
        }
        let object = D::member(parsed, node)
            .filter(|(object, name)| name.is_some() && D::member(parsed, *object).is_none());
        if let Some(name) = object.and_then(|(object, _)| self.names.resolve::<D>(object)) {
            self.used_modules.insert(module_of(&name).into());
        }
        if let Some((callee, arguments)) = D::call(node) {
            return self.call(node, callee, &arguments);
        }
        match node.kind() {
            "binary_operator" if parsed.field(node, "operator") == Some("/") => Strings::Paths,
            // A callback's strings are not its caller's.
            "statement_block" => Strings::Text,
            "expression_statement" => {
                self.bare_import(node);
                strings
            }
            _ => strings,
        }
    }

    fn string(&mut self, node: Node<'_>, strings: Strings) {
        let text = unquoted(self.names.parsed.text(node));
        let rule = if strings == Strings::Commands {
            self.hits.extend(shell::search_within(node, text, 0));
            paths::rule_for(text, Access::Read)
        } else {
            // It may be the end of a path, which says nothing of the system.
            paths::names_credential(text).then_some(rule::CREDENTIAL_PATH)
        };
        self.hits.extend(rule.map(|rule| rule.at(node, text)));
    }

    fn import(node: Node<'_>, module: &str) -> Option<Hit> {
        rule::look_up(D::RISKY_MODULES, module).map(|rule| rule.at(node, module))
    }

    /// A statement that only imports counts whatever the rest of the file does.
    fn bare_import(&mut self, statement: Node<'_>) {
        let inner = children(statement)
            .pop()
            .filter(|inner| D::IMPORTS_BY_CALL && D::call(*inner).is_some());
        let module = inner.and_then(|inner| self.names.resolve::<D>(inner));
        self.hits
            .extend(module.and_then(|module| Self::import(statement, &module)));
    }

    fn call(&mut self, node: Node<'_>, callee: Node<'_>, arguments: &[Node<'_>]) -> Strings {
        let Some(name) = self.names.resolve::<D>(callee) else {
            self.computed_member(callee);
            self.handed_over(arguments);
            return Strings::Text;
        };
        if is_listed(D::IMPORTERS, &name) {
            self.importer(node, &name, arguments);
            return Strings::Text;
        }
        // A test of a type calls nothing.
        if !is_listed(
            "builtins.isinstance builtins.issubclass builtins.hasattr",
            &name,
        ) {
            self.handed_over(arguments);
        }
        self.used_modules.insert(module_of(&name).into());
        let rule = rule::look_up(D::RISKY, &name);
        if let Some(rule) = rule {
            self.add(rule, node, &name);
        }
        self.files(&name, callee, arguments);
        let takes_paths = [D::TAKE_PATHS, D::READERS, D::WRITERS, D::COPIERS];
        match rule {
            Some(rule) if rule.name == rule::PROCESS.name => Strings::Commands,
            _ if takes_paths.iter().any(|names| is_listed(names, &name)) => Strings::Paths,
            _ => Strings::Text,
        }
    }

    fn importer(&mut self, node: Node<'_>, name: &str, arguments: &[Node<'_>]) {
        match arguments
            .first()
            .and_then(|first| literal(self.names.parsed, *first))
        {
            None => self.add(rule::DYNAMIC_IMPORT, node, name),
            Some(file) if file.ends_with(".node") => self.add(rule::NATIVE_CODE, node, name),
            Some(module) if D::IMPORTS_BY_CALL => {
                self.imports.extend(Self::import(node, &D::module(module)))
            }
            Some(module) => {
                // A call on its result starts at the same place, and says more.
                let is_told = self
                    .hits
                    .last()
                    .is_some_and(|hit| hit.start == node.start_byte());
                if is_listed(D::POWERFUL, module_of(module)) && !is_told {
                    self.add(rule::DYNAMIC_IMPORT, node, name);
                }
            }
        }
    }

    fn computed_member(&mut self, callee: Node<'_>) {
        if let Some((object, None)) = D::member(self.names.parsed, callee)
            && let Some(module) = self.names.resolve::<D>(object)
            && is_listed(D::POWERFUL, &module)
            // `fs[method]` is an idiom, and a name that is put together on the spot is not.
            && (rule::look_up(D::RISKY_MODULES, &module).is_some()
                || children(callee).pop().is_some_and(|name| name.kind() != "identifier"))
        {
            self.hits
                .push(rule::DYNAMIC_CODE.at(callee, &format!("{module}[…]")));
            self.used_modules.insert(module);
        }
    }

    /// A function that is given to `map`, `promisify` or a thread is as good as called.
    fn handed_over(&mut self, arguments: &[Node<'_>]) {
        for &argument in arguments {
            let is_named = argument.kind() == "keyword_argument";
            let value =
                (argument.child_by_field_name("value").filter(|_| is_named)).unwrap_or(argument);
            let Some(name) = self.names.resolve::<D>(value) else {
                continue;
            };
            // The other rules list classes, and names that parameters often have.
            let acts = |rule: &&Rule| {
                [rule::PROCESS.name, rule::DESTRUCTIVE.name].contains(&rule.name)
                    || is_listed("builtins.eval builtins.exec globalThis.eval", &name)
            };
            if let Some(rule) = rule::look_up(D::RISKY, &name).filter(acts) {
                self.used_modules.insert(module_of(&name).into());
                self.add(rule, value, &name);
            }
        }
    }

    /// Judges the paths that the call `name` reads or changes.
    fn files(&mut self, name: &str, callee: Node<'_>, arguments: &[Node<'_>]) {
        let parsed = self.names.parsed;
        // A path's own method acts on that path.
        let object = D::member(parsed, callee).filter(|_| name.contains("()"));
        let mut operands =
            (object.map(|(object, _)| object).into_iter()).chain(arguments.iter().copied());
        let (first, second) = (operands.next(), operands.next());
        let accesses = if is_listed(D::COPIERS, name) {
            [
                first.zip(Some(Access::Read)),
                second.zip(Some(Access::Write)),
            ]
        } else if is_listed(D::WRITERS, name) {
            [first.zip(Some(Access::Write)), None]
        } else if is_listed(D::READERS, name) {
            let writes = second
                .into_iter()
                .chain(operands)
                .any(|mode| self.is_mode_to_write(mode));
            [
                first.zip(Some(if writes { Access::Write } else { Access::Read })),
                None,
            ]
        } else {
            return;
        };
        for (operand, access) in accesses.into_iter().flatten() {
            let path = self.names.text::<D>(operand);
            // A credential that is spelled out here is found as a string.
            let is_spelled = || {
                parsed
                    .text(operand)
                    .split(['"', '\'', '`'])
                    .any(paths::names_credential)
            };
            let rule = paths::rule_for(&path, access).filter(|_| !is_spelled());
            self.hits.extend(rule.map(|rule| rule.at(operand, &path)));
        }
    }

    fn is_mode_to_write(&self, node: Node<'_>) -> bool {
        let (mode, source) = (self.names.text::<D>(node), self.names.parsed.text(node));
        let is_mode = mode.chars().all(|letter| "rwaxbts+".contains(letter));
        (is_mode && mode.contains(['w', 'a', 'x', '+']))
            || (source.len() < 200
                && ["O_WRONLY", "O_RDWR"]
                    .iter()
                    .any(|flag| source.contains(flag)))
    }
}
