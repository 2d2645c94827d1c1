//! How much input the auditor accepts. `docs/audit.md` states each of these.

pub const FILE_BYTES: u64 = 1 << 20;
pub const LOCKFILE_BYTES: u64 = 64 << 20;
pub const FOLDER_ENTRIES: usize = 200_000;
/// Of JSON, YAML, shell syntax and variable defaults.
pub const NESTING: usize = 64;
/// What aliases may add to one YAML file, counting a node as 16 bytes plus its text.
pub const ALIAS_BYTES: usize = 4 << 20;
/// Of Compose `extends` and `include`.
pub const REFERENCE_DEPTH: usize = 16;
/// Of one value after its variables are expanded.
pub const VALUE_BYTES: usize = 256 << 10;
/// Roughly the shell commands followed for one hook or build instruction.
pub const SCRIPT_STEPS: usize = 300_000;
/// The same, with Compose references and build instructions, for the whole audit.
pub const AUDIT_STEPS: usize = 3_000_000;
/// What each Compose service counts for, which allows a few thousand.
pub const SERVICE_STEPS: usize = 500;
/// What each Dockerfile instruction counts for.
pub const INSTRUCTION_STEPS: usize = 20;
/// What a variable counts for, each time that a container is given it.
pub const VARIABLE_STEPS: usize = 4;
/// The host's secrets that are kept from one command or config.
pub const TEXT_SECRETS: usize = 64;
/// Of one container.
pub const MOUNTS: usize = 256;
/// Jumps between iptables chains that are followed for one firewall.
pub const FIREWALL_JUMPS: usize = 256;
/// Accepting rules that those jumps may lead to.
pub const FIREWALL_OPENINGS: usize = 50_000;
/// Ports that one finding names for a rule in a loop.
pub const FIREWALL_PORTS: usize = 32;
/// The gaps that are kept with one container, to explain its unknown answers.
pub const CONTAINER_GAPS: usize = 256;
/// Brackets that are open at once in shell code, counted before it is parsed.
pub const SHELL_BRACKETS: usize = 512;
/// Progress reports of the shell parser that find it recovering from an error. Each can cost as
/// much as all the text before it.
pub const SHELL_RECOVERIES: usize = 128;
/// Of one shell command.
pub const SHELL_WORDS: usize = 10_000;
/// Scripts, Makefiles and justfiles that are searched for `docker run`.
pub const LAUNCHERS: usize = 400;
/// Programs in other languages that are searched for it, if no script has it.
pub const PROGRAMS: usize = 32;
/// How far below the top of the project they are looked for.
pub const LAUNCHER_DEPTH: usize = 3;
/// The containers that one launcher starts.
pub const LAUNCHES: usize = 16;
/// The commands that sudo allows one user.
pub const SUDO_RULES: usize = 64;
/// The lines that a launcher's `while read` is followed through, and the values of one option in
/// another language.
pub const LAUNCHER_LINES: usize = 64;
/// The tokens that are looked at to trace one program's values, beyond two for each that it has.
pub const PROGRAM_STEPS: usize = 200_000;

/// The lines of a supervisor's settings that are searched for the user's paths.
pub const SUPERVISOR_LINES: usize = 1024;

/// The files that one pattern in a script stands for.
pub const GLOB_MATCHES: usize = 64;

/// Of a file that is only searched for what it spells out.
pub const SEARCHED_BYTES: u64 = 128 << 10;

/// Files of any other name that are searched for `docker run`, if nothing else starts an agent's image.
pub const LAST_RESORTS: usize = 200;

/// The source files of a launcher's program that are listed, and those of them that are searched.
pub const LISTED_SOURCES: usize = 4096;
pub const SEARCHED_SOURCES: usize = 128;
