//! The public face of a policy.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use fumehood_policy::{Backend, Control, Count, Cpus, Limit, Published, Size, Time, ValueError};

use fumehood_runtime::load::load_policy;

/// Why a policy could not be loaded. The message gives the file, the position and a suggestion.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

/// What a run may do. The default is [`Policy::clean`]. Passing `None` to a limit lifts it.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Policy(pub(crate) fumehood_policy::Policy);

fn parse<T: FromStr<Err = ValueError>>(text: &str) -> Result<T, PolicyError> {
    text.parse()
        .map_err(|error: ValueError| PolicyError(error.to_string()))
}

impl Policy {
    /// The system and toolchains read-only; 1 GiB, 256 tasks, 512 MiB of scratch, 5 minutes.
    pub fn clean() -> Self {
        Self(fumehood_policy::Policy::clean())
    }

    /// As `clean`, with 256 MiB, 32 tasks, 10 s of CPU, 30 s, and 10 MiB each of scratch, file
    /// size and output.
    pub fn strict() -> Self {
        Self(fumehood_policy::Policy::strict())
    }

    /// For work in a project: 75% of the machine's memory, 4,096 tasks and no clock. Inside its
    /// grants, secrets are hidden and whatever would run outside the sandbox is protected.
    pub fn agent() -> Self {
        Self(fumehood_policy::Policy::agent())
    }

    /// A built-in policy by name, or a TOML file.
    pub fn load(name_or_file: impl AsRef<Path>) -> Result<Self, PolicyError> {
        load_policy(name_or_file.as_ref())
            .map(Self)
            .map_err(PolicyError)
    }

    /// Chooses the kind of walls.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.0.backend = backend;
        self
    }

    /// Runs in a container of this image, which the Docker engine must already have.
    pub fn image(mut self, reference: impl Into<String>) -> Self {
        self.0.image = Some(reference.into());
        self
    }

    /// Runs in this image, with no engine. It is a registry's reference, or the path of an archive or a folder,
    /// which must start with `/` or `.`. It is pulled when a sandbox first needs it.
    pub fn rootfs(mut self, reference: impl Into<String>) -> Self {
        self.0.rootfs = Some(fumehood_policy::Rootfs::new(reference));
        self
    }

    /// Makes commands uid 0 inside, with no capabilities.
    pub fn as_root(mut self) -> Self {
        self.0.process.user = fumehood_policy::User::Root;
        self
    }

    /// Stacks a Docker-format seccomp profile on the built-in filter.
    pub fn seccomp(mut self, profile: impl Into<PathBuf>) -> Self {
        self.0.seccomp = Some(profile.into());
        self
    }

    /// Lets the command read a host file or folder, at the same path. The path must be UTF-8.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.read.push(path.into());
        self
    }

    /// Lets the command read and write a host file or folder, at the same path, which must be UTF-8.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.write.push(path.into());
        self
    }

    /// Makes a folder writable and current, and hides and protects what [`Policy::agent`] does.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.workspace = Some(folder.into());
        self
    }

    /// Makes what matches `pattern` unreadable inside the grants. A leading `!` lifts earlier ones,
    /// and `@secrets` stands for the default set.
    pub fn hide(mut self, pattern: &str) -> Result<Self, PolicyError> {
        self.0.hide.push(parse(pattern)?);
        Ok(self)
    }

    /// As [`hide`](Self::hide), but the files open, and show only blank lines.
    pub fn mask(mut self, pattern: &str) -> Result<Self, PolicyError> {
        self.0.mask.push(parse(pattern)?);
        Ok(self)
    }

    /// Keeps what matches `pattern` from being created, changed or removed.
    pub fn protect(mut self, pattern: &str) -> Result<Self, PolicyError> {
        self.0.protect.push(parse(pattern)?);
        Ok(self)
    }

    /// Lists denied reads and system calls in the receipt too, at a cost in speed.
    pub fn explain(mut self, explain: bool) -> Self {
        self.0.explain = explain;
        self
    }

    /// Starts commands in this folder of the sandbox. A relative one is taken from where they would
    /// otherwise start.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.process.cwd = Some(folder.into());
        self
    }

    /// Sets the size of each process's main stack, in bytes. It is otherwise the caller's.
    pub fn stack(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.process.stack = Some(Limit(bytes.into().map(Size::Bytes)));
        self
    }

    /// At a timeout, sends SIGTERM and waits this long before the kill.
    pub fn grace(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.process.grace = Some(Limit(time.into().map(Time)));
        self
    }

    /// Lets the sandbox's processes trace each other, as debuggers and sanitizers do.
    pub fn allow_ptrace(mut self) -> Self {
        self.0.process.allow_ptrace = true;
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Lets the command reach a name, `*.suffix`, address, range or `@group`, on ports 80 and 443
    /// unless `:PORT` follows.
    pub fn allow_host(mut self, host: &str) -> Result<Self, PolicyError> {
        (self.0.network.allow([host])).map_err(|error| PolicyError(error.to_string()))?;
        Ok(self)
    }

    /// Takes `NAME@HOST[:PORT]`. The command gets a stand-in for this process's variable `NAME`, and the
    /// real value goes into authentication headers for that host, which is allowed too.
    pub fn secret(mut self, name_at_host: &str) -> Result<Self, PolicyError> {
        self.0.network.secrets.insert(parse(name_at_host)?);
        Ok(self)
    }

    /// Takes a [`secret`](Self::secret)'s value from a file instead.
    pub fn secret_file(mut self, name: impl Into<String>, file: impl Into<PathBuf>) -> Self {
        self.0.network.secret_files.insert(name.into(), file.into());
        self
    }

    /// Narrows a host to some requests, as in `GET https://example.com/files/**`.
    pub fn allow_url(mut self, rule: &str) -> Result<Self, PolicyError> {
        self.0.network.urls.insert(parse(rule)?);
        Ok(self)
    }

    /// Refuses a host even if it is allowed, on every port unless `:PORT` follows.
    pub fn deny_host(mut self, host: &str) -> Result<Self, PolicyError> {
        (self.0.network.deny([host])).map_err(|error| PolicyError(error.to_string()))?;
        Ok(self)
    }

    /// Lets the command reach every public host, on every port.
    pub fn open_network(mut self) -> Self {
        self.0.network.open = true;
        self
    }

    /// Lets the command reach a port of the host's loopback, as its own `localhost`.
    pub fn host_port(mut self, port: NonZeroU16) -> Self {
        self.0.network.host_ports.insert(port);
        self
    }

    /// Offers a port of the sandbox on the host's loopback.
    pub fn publish(self, port: NonZeroU16) -> Self {
        self.publish_as(port, port)
    }

    /// The same, at another port of the host's.
    pub fn publish_as(mut self, host: NonZeroU16, inside: NonZeroU16) -> Self {
        self.0.network.publish.insert(Published { host, inside });
        self
    }

    /// Lets the run go on if `control` cannot be confirmed.
    pub fn waive(mut self, control: Control) -> Self {
        self.0.waive.insert(control);
        self
    }

    /// Limits the whole tree's memory, in bytes.
    pub fn memory(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.limits.memory = bytes.into().map(Size::Bytes);
        self
    }

    /// Limits the number of processes and threads.
    pub fn tasks(mut self, count: impl Into<Option<u32>>) -> Self {
        self.0.limits.tasks = count.into().map(Count);
        self
    }

    /// Limits the share of the processor, where 1 is one core.
    pub fn cpus(mut self, cores: impl Into<Option<f64>>) -> Self {
        self.0.limits.cpus = cores.into().map(Cpus);
        self
    }

    /// Limits the whole tree's processor time.
    pub fn cpu_time(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.limits.cpu_time = time.into().map(Time);
        self
    }

    /// Limits the time on the clock.
    pub fn timeout(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.limits.timeout = time.into().map(Time);
        self
    }

    /// Limits the scratch, in bytes.
    pub fn disk(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.limits.disk = bytes.into().map(Size::Bytes);
        self
    }

    /// Limits the size of any one file written, in bytes.
    pub fn file_size(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.limits.file_size = bytes.into().map(Size::Bytes);
        self
    }

    /// Limits standard output and standard error together, in bytes.
    pub fn output(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.limits.output = bytes.into().map(Size::Bytes);
        self
    }
}
