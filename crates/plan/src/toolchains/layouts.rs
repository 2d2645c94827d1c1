//! What each kind of toolchain looks like, and which parts of it hold programs.

/// Installations with a `bin` folder: a file that marks each kind, and the parts to show.
pub const PREFIXES: &[(&str, &[&str])] = &[
    (
        "pyvenv.cfg",
        &["bin", "lib", "lib64", "include", "share", "pyvenv.cfg"],
    ),
    (
        "conda-meta",
        &[
            "bin",
            "condabin",
            "sbin",
            "lib",
            "libexec",
            "include",
            "share",
            "ssl",
            "go",
            "x86_64-conda-linux-gnu",
            "aarch64-conda-linux-gnu",
        ],
    ),
    ("lib/node_modules", UNIX_PREFIX),
    ("include/node", UNIX_PREFIX),
    ("bin/pydoc3", UNIX_PREFIX),
    ("lib/rustlib", UNIX_PREFIX),
    ("lib/ruby", UNIX_PREFIX),
    (
        "lib/modules",
        &["bin", "lib", "conf", "include", "jmods", "release"],
    ),
    (
        "pkg/tool",
        &["bin", "lib", "pkg", "src", "go.env", "VERSION"],
    ),
    (
        "specifications",
        &["bin", "gems", "specifications", "extensions"],
    ),
    ("bin/m2.conf", &["bin", "boot", "lib"]),
    // Gradle's. A program's name would not do, since the user's own wrapper may have that.
    ("init.d/readme.txt", &["bin", "lib"]),
    ("lib/kotlin-compiler.jar", &["bin", "lib", "build.txt"]),
    (
        "bin/volta-shim",
        &["bin", "tools", "layout.v3", "layout.v4"],
    ),
    (
        "Cellar",
        &["bin", "sbin", "lib", "include", "share", "opt", "Cellar"],
    ),
];
const UNIX_PREFIX: &[&str] = &["bin", "lib", "lib64", "libexec", "include", "share"];

/// The parts of pyenv, rbenv, asdf, mise and their kin.
pub const MANAGER_PARTS: &[&str] = &[
    "shims", "bin", "lib", "libexec", "plugins", "pyenv.d", "rbenv.d", "version", "versions",
    "installs",
];

/// What package managers keep inside one installed version.
pub const CREDENTIALS: &[&str] = &["pip.conf", ".condarc", "etc/npmrc", "credentials.toml"];

/// Tools that are often one file or link in a folder of other things.
pub const LOOSE_TOOLS: &[&str] = &[
    "uv", "uvx", "mise", "asdf", "rustup", "python", "python3", "node",
];

/// The caller's choice of version, and where the active environment is.
pub const SELECTORS: &[&str] = &[
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "CONDA_DEFAULT_ENV",
];
pub const LOCATIONS: &[&str] = &["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"];
