//! JavaScript's imports, members and risky calls.

use tree_sitter::Node;

use crate::names::{Dialect, Names, literal};
use crate::rule::{self, Table};
use crate::syntax::{Parsed, children};

const MAX_PATTERN_DEPTH: usize = 4;

pub struct JavaScript;

impl Dialect for JavaScript {
    const RISKY: Table = &[
        (
            rule::PROCESS,
            "child_process.* cluster.fork execa execa.* shelljs.exec cross-spawn cross-spawn.sync \
             globalThis.Bun.spawn* globalThis.Deno.Command globalThis.Deno.run",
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
            "fs.rm* fs.unlink* fs.truncate* fs.promises.rm* fs.promises.unlink fs.promises.truncate fs.remove* fs.emptyDir* \
             fs.emptydir* fs.ftruncate* rimraf rimraf.* del del.* trash shelljs.rm globalThis.Deno.remove*",
        ),
    ];
    const RISKY_MODULES: Table = &[
        (rule::PROCESS, "child_process execa shelljs cross-spawn"),
        (rule::DYNAMIC_CODE, "vm"),
        (rule::NATIVE_CODE, "ffi-napi koffi"),
        (rule::NETWORK, "net dgram tls"),
    ];
    const POWERFUL: &str = "fs fs.promises child_process vm";
    const AMBIENT: &str = "fs child_process path";
    const IMPORTS_BY_CALL: bool = true;
    // Compilers and bundlers put these around each `require`.
    const WRAPPERS: &str = "globalThis.__importStar globalThis.__importDefault globalThis.__toESM \
        globalThis._interopRequireDefault globalThis._interopRequireWildcard";
    const JOINERS: &str = "path.join path.resolve path.normalize path.posix.join";
    const READERS: &str = "fs.read* fs.open* fs.createReadStream fs.promises.read* fs.promises.open* globalThis.Bun.file \
        globalThis.Deno.read* globalThis.Deno.open*";
    const WRITERS: &str = "fs.write* fs.append* fs.output* fs.createWriteStream fs.rm* fs.unlink* fs.truncate* fs.remove* \
        fs.chmod* fs.chown* fs.mkdir* fs.promises.write* fs.promises.append* fs.promises.rm* fs.promises.unlink \
        fs.promises.truncate fs.promises.chmod fs.promises.chown fs.promises.mkdir globalThis.Bun.write globalThis.Deno.write*";
    const COPIERS: &str = "fs.copy* fs.cp* fs.rename* fs.move* fs.link* fs.symlink* fs.promises.copyFile fs.promises.cp \
        fs.promises.rename fs.promises.link fs.promises.symlink";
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
                    bind_pattern(names, part, source.map(Self::module), 0);
                }
            }
            "variable_declarator" | "assignment_expression" => {
                let field = |declared, assigned| {
                    node.child_by_field_name(declared)
                        .or(node.child_by_field_name(assigned))
                };
                if let Some((pattern, value)) = field("name", "left").zip(field("value", "right")) {
                    if !is_wrapper(parsed.text(pattern)) {
                        bind_pattern(names, pattern, names.resolve::<Self>(value), 0);
                    }
                    if pattern.kind() == "identifier" {
                        names.set_text::<Self>(parsed.text(pattern), value);
                    }
                }
            }
            "function_declaration" | "class_declaration" => {
                if let Some(name) = parsed.field(node, "name").filter(|name| !is_wrapper(name)) {
                    names.set(name, None);
                }
            }
            _ => {}
        }
    }

    fn imports(parsed: &Parsed<'_>, node: Node<'_>) -> Vec<String> {
        let source =
            (node.child_by_field_name("source")).and_then(|source| literal(parsed, source));
        Vec::from_iter(source.map(Self::module))
    }

    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, Option<&'a str>)> {
        let name = match node.kind() {
            "member_expression" => parsed.field(node, "property"),
            "subscript_expression" => literal(parsed, node.child_by_field_name("index")?),
            _ => return None,
        };
        Some((node.child_by_field_name("object")?, name))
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
            "fs-extra" | "fs-extra/esm" | "graceful-fs" | "original-fs" => "fs".into(),
            name => name.replace('/', "."),
        }
    }

    fn canonical(name: String) -> String {
        let mut same = [".default", ".call", ".apply", ".bind()"].into_iter();
        (same
            .find_map(|ending| name.strip_suffix(ending))
            .map(String::from))
        .unwrap_or(name)
    }
}

/// The file that uses a wrapper also defines it.
fn is_wrapper(name: &str) -> bool {
    (JavaScript::WRAPPERS.split_whitespace())
        .any(|listed| listed.strip_prefix("globalThis.") == Some(name))
}

fn bind_pattern(names: &mut Names<'_>, pattern: Node<'_>, meaning: Option<String>, depth: usize) {
    let parsed = names.parsed;
    match pattern.kind() {
        "identifier" | "shorthand_property_identifier_pattern" => {
            names.set(parsed.text(pattern), meaning)
        }
        "namespace_import" => names.set(
            children(pattern).pop().map_or("", |name| parsed.text(name)),
            meaning,
        ),
        "object_pattern" | "named_imports" if depth < MAX_PATTERN_DEPTH => {
            for item in children(pattern) {
                let either = |one, other| {
                    item.child_by_field_name(one)
                        .or(item.child_by_field_name(other))
                };
                let member = either("key", "name").unwrap_or(item);
                let whole =
                    |object| JavaScript::canonical(format!("{object}.{}", parsed.text(member)));
                let inner = either("value", "alias").unwrap_or(member);
                bind_pattern(names, inner, meaning.as_ref().map(whole), depth + 1);
            }
        }
        _ => {}
    }
}
