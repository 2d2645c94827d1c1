//! The paths and variables of the `qinglong` policies, for the panel that the environment names.

use std::env;
use std::path::{Path, PathBuf};

use fumehood_policy::{Pattern, Policy, check_variable_name};

/// In `QL_DIR`.
const CODE: &[&str] = &[
    "back",
    "src",
    "shell",
    "sample",
    "static",
    "node_modules",
    "package.json",
    "tsconfig.json",
    "version.yaml",
];
/// In `QL_DATA_DIR`. The database, the SSH keys and the backups are in neither list.
const READ_DATA: &[&str] = &["config", "deps", "dep_cache", "fumehood"];
const SCRIPT_DATA: &[&str] = &["scripts", "repo", "raw"];
/// The rest of what the panel keeps there.
const OTHER_DATA: &[&str] = &["log", "db", "ssh.d", "syslog", "upload", "bak", "jbot"];
/// In `/`: what the panel or the system would run or trust.
const SYSTEM: &[&str] = &[
    "bin",
    "boot",
    "dev",
    "etc",
    "lib",
    "lib64",
    "proc",
    "run",
    "sbin",
    "sys",
    "usr",
    "var/run",
    "var/spool",
];
/// The hook sets it to the folder that the launcher entered, as the task spells it.
const TASK_FOLDER: &str = "FUMEHOOD_TASK_FOLDER";
/// In `config`.
const KEYS: &[&str] = &["token.json", "auth.json", "bot.json", "grpc"];
/// In `.tmp`: exported and imported copies of the data.
const BACKUPS: &[&str] = &["data", "*.tgz"];
/// Also there: what an update installs, and the settings of a panel whose home it is.
const STAGED: &[&str] = &["qinglong*", "*.zip", ".*"];
const DEPENDENCY_HOMES: &[&str] = &["PNPM_HOME", "PYTHON_HOME", "QL_NODE_GLOBAL_PATH"];
/// The key that signs the panel's tokens, and what the sandbox has its own of.
const WITHHELD: &[&str] = &["JWT_SECRET", "HOME", "PWD", "OLDPWD", "TMPDIR", TASK_FOLDER];

/// Leaves any other policy as it is. What the policy's file adds comes later, and so can lift a rule.
pub fn add_layout(mut policy: Policy) -> Result<Policy, String> {
    let is_strict = match policy.preset.as_str() {
        "qinglong" => false,
        "qinglong-strict" => true,
        _ => return Ok(policy),
    };
    let root =
        folder_in("QL_DIR")?.ok_or("the qinglong policy needs QL_DIR, the panel's folder")?;
    let data = folder_in("QL_DATA_DIR")?.unwrap_or_else(|| root.join("data"));
    let (staging, scripts) = (root.join(".tmp"), data.join("scripts"));

    let mut read = [within(&root, CODE), within(&data, READ_DATA)].concat();
    read.extend(
        DEPENDENCY_HOMES
            .iter()
            .filter_map(|name| folder_in(name).ok()?),
    );
    let shared = [
        within(&data, SCRIPT_DATA),
        vec![data.join("log"), staging.clone()],
    ]
    .concat();
    let mut write = vec![PathBuf::from("/tmp")];
    if let Some(spelled) = env::var_os(TASK_FOLDER).map(PathBuf::from) {
        let open = [&shared[..], &write].concat();
        let granted = [&open[..], &read, &policy.read, &policy.write].concat();
        match task_folder(&spelled, &granted, &open, [&root, &data])? {
            Some(folder) if folder.starts_with("/usr") => read.push(folder),
            folder => write.extend(folder),
        }
    }
    let mut protect = patterns(&staging, &[BACKUPS, STAGED].concat())?;
    protect.extend(patterns(&data.join("log"), &[".tmp"])?);
    if is_strict {
        read.extend(shared);
        // The launcher has entered the script's folder.
        let current = env::current_dir().unwrap_or_default();
        if scripts.canonicalize().is_ok_and(|real| real == current) {
            protect.extend(patterns(&scripts, &["*/*"])?);
        }
        let mut real_folders = within(&data, SCRIPT_DATA)
            .into_iter()
            .flat_map(|folder| folder.canonicalize());
        write.extend(
            real_folders
                .any(|folder| current.starts_with(folder))
                .then_some(current),
        );
    } else {
        write.extend(shared);
    }
    if root.starts_with("/tmp") || data.starts_with("/tmp") {
        return Err("the panel is in /tmp, where scripts may write: move it elsewhere".into());
    }
    let hide = [
        patterns(&data.join("config"), KEYS)?,
        patterns(&staging, BACKUPS)?,
    ]
    .concat();

    for (own, granted) in [(read, &mut policy.read), (write, &mut policy.write)] {
        granted.splice(..0, own.into_iter().filter(|path| path.exists()));
    }
    policy.hide.splice(..0, hide);
    policy.protect.splice(..0, protect);
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if check_variable_name(&name).is_ok() && !WITHHELD.contains(&name.as_str()) {
            policy.env.entry(name).or_insert(None);
        }
    }
    Ok(policy)
}

fn within(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    Vec::from_iter(names.iter().map(|name| folder.join(name)))
}

/// The folder to grant for a task whose `work_dir` or script lies outside what is `granted`. The
/// operator chose that path, but not where a link in the `open` folders, which scripts fill, leads.
fn task_folder(
    spelled: &Path,
    granted: &[PathBuf],
    open: &[PathBuf],
    [root, data]: [&Path; 2],
) -> Result<Option<PathBuf>, String> {
    let shown = spelled.display();
    let real = |paths: &[PathBuf]| Vec::from_iter(paths.iter().flat_map(|it| it.canonicalize()));
    let is_in = |path: &Path, folders: &[PathBuf]| folders.iter().any(|it| path.starts_with(it));
    let folder = (spelled.canonicalize())
        .map_err(|error| format!("the task's folder is {shown}: {error}"))?;
    if is_in(&folder, &real(granted)) {
        return Ok(None);
    }
    let refuse = |why| {
        Err(format!(
            "the task's folder, {shown}, {why}: choose another, or add it to `read` or `write` under [files] in config/fumehood.toml"
        ))
    };
    let open = real(open);
    if (spelled.ancestors().flat_map(Path::canonicalize)).any(|step| is_in(&step, &open)) {
        return refuse("is reached through a link among the scripts");
    }
    if folder.starts_with("/usr") {
        return Ok(Some(folder));
    }
    let mut trusted = within(Path::new("/"), SYSTEM);
    trusted.extend(within(data, &[READ_DATA, SCRIPT_DATA, OTHER_DATA].concat()));
    trusted.extend(
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|it| it.is_absolute()),
    );
    trusted.extend(
        DEPENDENCY_HOMES
            .iter()
            .filter_map(|name| folder_in(name).ok()?),
    );
    let trusted = real(&trusted);
    let home = folder_in("HOME").ok().flatten();
    // A home's settings are in its dot files.
    let has_settings = home.is_some_and(|home| {
        let below = folder
            .strip_prefix(&home)
            .ok()
            .and_then(|rest| rest.iter().next());
        home.starts_with(&folder)
            || below.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    });
    let is_panels =
        root.starts_with(&folder) || (folder.starts_with(root) && !folder.starts_with(data));
    if is_panels
        || has_settings
        || is_in(&folder, &trusted)
        || trusted.iter().any(|it| it.starts_with(&folder))
    {
        return refuse("holds files of the panel or the system");
    }
    Ok(Some(folder))
}

fn folder_in(variable: &str) -> Result<Option<PathBuf>, String> {
    let named = env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from);
    let real = |path: PathBuf| {
        path.canonicalize()
            .map_err(|error| format!("{variable} is {}: {error}", path.display()))
    };
    named.map(real).transpose()
}

fn patterns(folder: &Path, names: &[&str]) -> Result<Vec<Pattern>, String> {
    let folder = Pattern::escape(folder);
    let parse = |name| {
        format!("{folder}/{name}")
            .parse::<Pattern>()
            .map_err(|error| error.to_string())
    };
    names.iter().map(parse).collect()
}
