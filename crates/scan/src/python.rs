//! Python's imports, members and risky calls.

use tree_sitter::Node;

use crate::names::{Dialect, Names, literal};
use crate::rule::{self, Table, is_listed};
use crate::syntax::{Parsed, children};

const PATH: &str = "pathlib.Path()";
/// What else gives a path.
const PATHS: &str = "pathlib.Path.home() pathlib.Path.cwd() pathlib.Path().joinpath() pathlib.Path().resolve() \
    pathlib.Path().absolute() pathlib.Path().expanduser() pathlib.Path().with_name() pathlib.Path().with_suffix() pathlib.Path().parent";
const LISTS_OF_PATHS: &str =
    "pathlib.Path().glob() pathlib.Path().rglob() pathlib.Path().iterdir()";

pub struct Python;

impl Dialect for Python {
    const RISKY: Table = &[
        (
            rule::PROCESS,
            "subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen \
             subprocess.getoutput subprocess.getstatusoutput os.system os.popen os.fork os.forkpty os.exec* os.spawn* \
             os.posix_spawn* os.startfile pty.spawn pty.fork asyncio.create_subprocess_* pexpect.spawn pexpect.run",
        ),
        (
            rule::DYNAMIC_CODE,
            "builtins.eval builtins.exec builtins.compile pickle.load pickle.loads marshal.load marshal.loads dill.load \
             dill.loads yaml.unsafe_load yaml.unsafe_load_all pickle.Unpickler cloudpickle.load cloudpickle.loads types.CodeType code.interact",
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
            "shutil.rmtree os.remove os.unlink os.rmdir os.removedirs os.truncate os.ftruncate pathlib.Path().unlink \
             pathlib.Path().rmdir send2trash.send2trash distutils.dir_util.remove_tree",
        ),
    ];
    const RISKY_MODULES: Table = &[
        (rule::PROCESS, "subprocess pty pexpect"),
        (rule::NATIVE_CODE, "ctypes cffi"),
    ];
    const POWERFUL: &str = "os posix sys subprocess pty shutil socket ctypes cffi builtins importlib pickle marshal \
        runpy multiprocessing urllib http requests";
    const AMBIENT: &str = "os sys subprocess shutil ctypes importlib pathlib pickle";
    const IMPORTS_BY_CALL: bool = false;
    const WRAPPERS: &str = "builtins.vars";
    const JOINERS: &str = "os.path.join os.path.abspath os.path.realpath os.path.normpath os.path.expanduser os.fspath \
        builtins.str pathlib.Path pathlib.Path().joinpath pathlib.Path().resolve pathlib.Path().expanduser";
    const READERS: &str = "builtins.open io.open io.FileIO os.open codecs.open gzip.open fileinput.input linecache.getline* \
        os.listdir os.scandir os.walk os.readlink os.chdir glob.glob glob.iglob pathlib.Path().open pathlib.Path().read* \
        pathlib.Path().iterdir pathlib.Path().glob pathlib.Path().rglob";
    const WRITERS: &str = "os.remove os.unlink os.rmdir os.removedirs os.truncate os.chmod os.chown os.mkdir os.makedirs \
        shutil.rmtree shutil.chown pathlib.Path().write_* pathlib.Path().unlink pathlib.Path().rmdir pathlib.Path().touch \
        pathlib.Path().chmod pathlib.Path().mkdir pathlib.Path().symlink_to";
    const COPIERS: &str = "shutil.copy* shutil.move os.rename os.replace os.link os.symlink pathlib.Path().rename pathlib.Path().replace";
    const IMPORTERS: &str = "builtins.__import__ importlib.import_module importlib.__import__ pkgutil.resolve_name pydoc.locate";
    const TAKE_PATHS: &str = "os.path.* pathlib.* pathlib.Path().joinpath glob.* shutil.* dotenv.*";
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
                    names.set_text::<Self>(name, value);
                }
            }
            "for_statement" | "for_in_clause" => {
                let all =
                    (node.child_by_field_name("right")).and_then(|all| names.resolve::<Self>(all));
                if let Some(name) = parsed.field(node, "left")
                    && all.is_some_and(|all| is_listed(LISTS_OF_PATHS, &all))
                {
                    names.set(name, Some(PATH.into()));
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

    fn imports(parsed: &Parsed<'_>, node: Node<'_>) -> Vec<String> {
        if node.kind() != "import_statement" {
            return Vec::new();
        }
        let name = |item| {
            parsed
                .field(item, "name")
                .unwrap_or(parsed.text(item))
                .into()
        };
        Vec::from_iter(children(node).into_iter().map(name))
    }

    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, Option<&'a str>)> {
        let field = |name| node.child_by_field_name(name);
        match node.kind() {
            "attribute" => return Some((field("object")?, parsed.field(node, "attribute"))),
            "subscript" => return Some((field("value")?, literal(parsed, field("subscript")?))),
            _ => {}
        }
        let (callee, arguments) = Self::call(node)?;
        match (parsed.text(callee), arguments.as_slice()) {
            ("getattr", [object, name, ..]) => Some((*object, literal(parsed, *name))),
            _ => None,
        }
    }

    fn canonical(name: String) -> String {
        let owner = name.strip_suffix(".__dict__").unwrap_or(&name);
        match owner.strip_prefix("sys.modules.").unwrap_or(owner) {
            "posix" | "nt" => "os".into(),
            "builtins.globals()" => "builtins".into(),
            "pathlib.PosixPath" => "pathlib.Path".into(),
            name if is_listed(PATHS, name) => PATH.into(),
            name => name.into(),
        }
    }

    fn call(node: Node<'_>) -> Option<(Node<'_>, Vec<Node<'_>>)> {
        Some((
            node.child_by_field_name("function")?,
            children(node.child_by_field_name("arguments")?),
        ))
    }
}
