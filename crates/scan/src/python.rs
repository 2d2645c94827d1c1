//! Python's imports, members and risky calls.

use tree_sitter::Node;

use crate::calls::{Dialect, Names, literal};
use crate::rule::{self, Table};
use crate::syntax::{Parsed, children};

pub struct Python;

impl Dialect for Python {
    const RISKY: Table = &[
        (
            rule::PROCESS,
            "subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen \
             subprocess.getoutput subprocess.getstatusoutput os.system os.popen os.fork os.forkpty os.exec* os.spawn* \
             os.posix_spawn* posix.system pty.spawn pty.fork asyncio.create_subprocess_* pexpect.spawn pexpect.run",
        ),
        (
            rule::DYNAMIC_CODE,
            "builtins.eval builtins.exec builtins.compile pickle.load pickle.loads marshal.load marshal.loads dill.load \
             dill.loads yaml.unsafe_load types.CodeType code.interact",
        ),
        (
            rule::DYNAMIC_IMPORT,
            "importlib.util.spec_from_file_location importlib.machinery.Source* imp.load_* runpy.run_*",
        ),
        (
            rule::NATIVE_CODE,
            "ctypes.CDLL ctypes.PyDLL ctypes.CFUNCTYPE ctypes.memmove ctypes.cdll.* ctypes.pydll.* ctypes.pythonapi.* cffi.FFI",
        ),
        (
            rule::NETWORK,
            "socket.socket socket.create_connection socket.create_server socket.getaddrinfo socket.gethostbyname \
             urllib.request.urlopen urllib.request.urlretrieve urllib.request.build_opener http.client.HTTPConnection \
             http.client.HTTPSConnection http.server.HTTPServer http.server.ThreadingHTTPServer socketserver.TCPServer \
             requests.get requests.post requests.put requests.patch requests.delete requests.head requests.request \
             requests.Session requests.session httpx.get httpx.post httpx.put httpx.request httpx.stream httpx.Client \
             httpx.AsyncClient aiohttp.ClientSession aiohttp.request urllib3.PoolManager urllib3.request ftplib.FTP* \
             smtplib.SMTP* imaplib.IMAP4* telnetlib.Telnet paramiko.SSHClient websockets.connect asyncio.open_connection \
             asyncio.start_server xmlrpc.client.ServerProxy",
        ),
        (
            rule::DESTRUCTIVE,
            "shutil.rmtree os.remove os.unlink os.rmdir os.removedirs os.truncate pathlib.Path().unlink pathlib.Path().rmdir",
        ),
    ];
    const IMPORTERS: &str = "builtins.__import__ importlib.import_module importlib.__import__";
    const TAKE_PATHS: &str = "builtins.open io.open os.open os.listdir os.scandir os.walk os.path.* pathlib.* \
        pathlib.Path().joinpath pathlib.Path.home().joinpath glob.* shutil.* dotenv.*";
    const GLOBAL: &str = "builtins";

    fn bind<'a>(names: &mut Names<'a>, node: Node<'_>) {
        let parsed = names.parsed;
        match node.kind() {
            "import_statement" | "import_from_statement" => {
                let from = parsed.field(node, "module_name");
                for item in node.children_by_field_name("name", &mut node.walk()) {
                    let alias = parsed.field(item, "alias");
                    let name = parsed.field(item, "name").unwrap_or(parsed.text(item));
                    let first = name.split('.').next().unwrap_or(name);
                    match from {
                        Some(from) => {
                            names.set(alias.unwrap_or(name), Some(format!("{from}.{name}")))
                        }
                        None => names.set(
                            alias.unwrap_or(first),
                            Some(alias.map_or(first, |_| name).into()),
                        ),
                    }
                }
                let is_starred = children(node)
                    .iter()
                    .any(|child| child.kind() == "wildcard_import");
                names.starred.extend(from.filter(|_| is_starred));
            }
            "assignment" => {
                if let Some((name, value)) = parsed
                    .field(node, "left")
                    .zip(node.child_by_field_name("right"))
                {
                    names.set(name, names.resolve::<Self>(value));
                }
            }
            // A method of the same name hides no built-in, so only the module's own are counted.
            "module" => {
                for name in children(node).into_iter().filter_map(|child| {
                    parsed
                        .field(child, "name")
                        .filter(|_| child.kind().ends_with("_definition"))
                }) {
                    names.set(name, None);
                }
            }
            _ => {}
        }
    }

    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, &'a str)> {
        if node.kind() == "attribute" {
            return node
                .child_by_field_name("object")
                .zip(parsed.field(node, "attribute"));
        }
        let (callee, arguments) = Self::call(node)?;
        match (parsed.text(callee), arguments.as_slice()) {
            ("getattr", [object, name, ..]) => Some((*object, literal(parsed, *name)?)),
            _ => None,
        }
    }

    fn call(node: Node<'_>) -> Option<(Node<'_>, Vec<Node<'_>>)> {
        Some((
            node.child_by_field_name("function")?,
            children(node.child_by_field_name("arguments")?),
        ))
    }
}
