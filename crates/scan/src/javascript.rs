//! JavaScript's imports, members and risky calls.

use tree_sitter::Node;

use crate::calls::{Dialect, Names, literal};
use crate::rule::{self, Table};
use crate::syntax::{Parsed, children};

pub struct JavaScript;

impl Dialect for JavaScript {
    const RISKY: Table = &[
        (
            rule::PROCESS,
            "child_process.* cluster.fork execa execa.* shelljs.exec cross-spawn cross-spawn.sync",
        ),
        (
            rule::DYNAMIC_CODE,
            "globalThis.eval globalThis.Function vm.run* vm.Script vm.compileFunction",
        ),
        (
            rule::NATIVE_CODE,
            "globalThis.process.dlopen globalThis.process.binding globalThis.process._linkedBinding ffi-napi.* koffi.load bindings",
        ),
        (
            rule::NETWORK,
            "globalThis.fetch globalThis.WebSocket globalThis.XMLHttpRequest http.get http.request http.createServer \
             https.get https.request https.createServer http2.connect net.connect net.createConnection net.createServer \
             net.Socket tls.connect dgram.createSocket dns.lookup dns.resolve* axios axios.* got got.* request request.* \
             node-fetch undici.* ws",
        ),
        (
            rule::DESTRUCTIVE,
            "fs.rm* fs.unlink* fs.truncate* fs.promises.rm* fs.promises.unlink fs.promises.truncate fs.remove* fs.emptyDir* rimraf rimraf.*",
        ),
    ];
    const IMPORTERS: &str = "globalThis.require globalThis.import globalThis.module.require module.createRequire() \
        globalThis.process.getBuiltinModule globalThis.process.mainModule.require";
    const TAKE_PATHS: &str = "fs.* path.* dotenv.*";
    const GLOBAL: &str = "globalThis";

    fn bind<'a>(names: &mut Names<'a>, node: Node<'_>) {
        let parsed = names.parsed;
        match node.kind() {
            "import_statement" => {
                let source = node
                    .child_by_field_name("source")
                    .and_then(|source| literal(parsed, source));
                for part in children(node)
                    .into_iter()
                    .filter(|child| child.kind() == "import_clause")
                    .flat_map(children)
                {
                    bind_pattern(names, part, source.map(Self::module));
                }
            }
            "variable_declarator" | "assignment_expression" => {
                let field = |declared, assigned| {
                    node.child_by_field_name(declared)
                        .or(node.child_by_field_name(assigned))
                };
                if let Some((pattern, value)) = field("name", "left").zip(field("value", "right")) {
                    bind_pattern(names, pattern, names.resolve::<Self>(value));
                }
            }
            "function_declaration" | "class_declaration" => {
                names.set(parsed.field(node, "name").unwrap_or_default(), None)
            }
            _ => {}
        }
    }

    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, &'a str)> {
        let name = match node.kind() {
            "member_expression" => parsed.field(node, "property"),
            "subscript_expression" => literal(parsed, node.child_by_field_name("index")?),
            _ => None,
        };
        node.child_by_field_name("object").zip(name)
    }

    fn call(node: Node<'_>) -> Option<(Node<'_>, Vec<Node<'_>>)> {
        let callee = node
            .child_by_field_name("function")
            .or(node.child_by_field_name("constructor"))?;
        Some((
            callee,
            node.child_by_field_name("arguments")
                .map(children)
                .unwrap_or_default(),
        ))
    }

    fn module(name: &str) -> String {
        match name.trim_start_matches("node:") {
            "process" => "globalThis.process".into(),
            "fs-extra" => "fs".into(),
            name => name.replace('/', "."),
        }
    }
}

fn bind_pattern(names: &mut Names<'_>, pattern: Node<'_>, meaning: Option<String>) {
    let parsed = names.parsed;
    match pattern.kind() {
        "identifier" => names.set(parsed.text(pattern), meaning),
        "namespace_import" => names.set(
            children(pattern).pop().map_or("", |name| parsed.text(name)),
            meaning,
        ),
        "object_pattern" | "named_imports" => {
            for item in children(pattern) {
                let member = parsed
                    .field(item, "key")
                    .or(parsed.field(item, "name"))
                    .unwrap_or(parsed.text(item));
                let name = parsed
                    .field(item, "value")
                    .or(parsed.field(item, "alias"))
                    .unwrap_or(member);
                let whole = |object: &String| {
                    if member == "default" {
                        object.clone()
                    } else {
                        format!("{object}.{member}")
                    }
                };
                names.set(name, meaning.as_ref().map(whole));
            }
        }
        _ => {}
    }
}
