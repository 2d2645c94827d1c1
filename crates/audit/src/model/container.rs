//! One container as it would really run, with the place that each of its settings came from.

use std::collections::BTreeMap;

use super::access::{Answers, Chain, Escalation, Unattended};
use super::account::is_root;
use super::aside::Aside;
use super::firewall::{Allowed, Firewall, Mode};
use super::gap::{Doubt, Gap};
use super::guard::{EngineFilter, Guard};
use super::launch::{Exec, HostUse, Launch, TextMatch};
use super::machine::{Machine, Program};
use super::mount::{Mount, MountSource, Via};
use super::proxy::{Egress, Policy, Proxy};
use super::sudo::SudoRule;
use super::trace::{Hook, Phase, Steer};
use crate::paths;
use crate::source::{Span, Text};
use crate::syntax::tree::is_true;

#[derive(Debug, Default)]
pub struct Container {
    pub name: String,
    /// Where the container is declared.
    pub span: Span,
    /// The devcontainer.json, if people or agents work in this container.
    pub devcontainer: Option<String>,
    pub launch: Option<Launch>,
    pub host_uses: Vec<HostUse>,
    pub text_matches: Vec<TextMatch>,
    /// What an option or a variable of its launcher adds, each with what that is.
    pub opt_ins: Vec<Text>,
    /// Where a script builds its image from the current folder, which must then be the project.
    pub built_in_place: Option<Span>,
    /// The value of `--name` or `container_name`.
    pub engine_name: Option<String>,
    /// The project's files that say how the container is built and run.
    pub configuration: Vec<String>,
    /// What was not analysed on the way to this container.
    pub gaps: Vec<Gap>,
    pub doubts: Vec<(Doubt, Chain)>,
    /// Known from a Dockerfile alone, so nothing says how it is run.
    pub is_image_only: bool,
    /// The project has an agent's sandbox, and this is no part of its default start.
    pub aside: Option<Aside>,
    /// The first Compose profile that it needs, if nothing was seen to turn any on.
    pub profile: Option<String>,
    /// The Compose file that it was read from, if nothing names that.
    pub lone_file: Option<String>,
    /// That file was laid over the default one.
    pub is_overlaid: bool,
    /// Its settings come from the engine, which is running it.
    pub is_inspected: bool,
    /// Where those differ from the files, each with whether the running container has more.
    pub differences: Vec<(Chain, bool)>,
    /// The project folder that the container belongs to.
    pub workspace: String,
    pub workspace_folder: String,
    /// What shows that a coding agent runs here.
    pub agent: Option<Span>,

    /// The image that the container's own layers start from.
    pub base: Option<Text>,
    /// Every image that is pulled to make it.
    pub images: Vec<Text>,
    pub features: Vec<Feature>,
    /// Who starts the entrypoint.
    pub container_user: Option<Text>,
    /// Who gets the terminal and runs hooks, if that differs.
    pub remote_user: Option<Text>,
    pub working_folder: String,
    pub entrypoint: Option<Program>,
    pub command: Option<Program>,
    /// The words of its health check, which is not run on paper.
    pub health_check: Option<Text>,
    /// The same, for Compose's hooks that ask for root.
    pub root_hooks: Vec<Text>,
    pub hooks: Vec<(Hook, Program)>,
    pub execs: Vec<Exec>,
    /// Files that its build copies in, and that are named like secrets.
    pub copied_secrets: Vec<Text>,
    /// The host's credentials that a launcher reads or copies for it, each with what they are.
    pub copied_credentials: Vec<Text>,
    /// The host's credentials that its launcher names, beside a mount whose source was not traced.
    pub named_credentials: Vec<(Text, Span)>,
    /// How the host's credentials get to a container that may be this one, or that serves it.
    pub credentials_nearby: Option<Chain>,
    /// It is a service that prepares a volume and ends.
    pub is_setup_job: bool,
    pub guards: Vec<Guard>,
    pub host_port: Option<HostPort>,
    pub engine_filter: Option<EngineFilter>,
    /// The env files that are passed in, each at the place that names it.
    pub env_files: Vec<Text>,
    pub variables: Vec<Variable>,

    pub privileged: Option<Grant>,
    /// The features that would make it privileged too.
    pub also_privileged: Vec<Grant>,
    /// Upper case, without `CAP_`.
    pub capabilities: Vec<Grant>,
    pub drops_all_capabilities: bool,
    pub has_read_only_root: bool,
    /// Written `name=value`.
    pub security_options: Vec<Grant>,
    pub devices: Vec<Text>,
    pub host_namespaces: Vec<Text>,
    pub memory_limit: Option<String>,
    pub task_limit: Option<String>,
    pub mounts: Vec<Mount>,

    pub ports: Vec<Port>,
    /// `host`, `none`, `service:NAME` or `container:NAME`.
    pub network_mode: Option<Text>,
    pub networks: Vec<Network>,
    /// Entries for `/etc/hosts`.
    pub host_aliases: Vec<Text>,
    pub disables_ipv6: bool,
    /// Containers that are started together have the same group.
    pub group: usize,

    pub dotfiles: Vec<Dotfiles>,
    pub codespaces_secrets: Vec<Text>,
    pub unattended: Vec<Unattended>,

    pub machine: Machine,
    pub steering: Vec<Steer>,
    pub sudo: Vec<SudoRule>,
    /// Other accounts that work is done as, each at the rule that lets it run anything as root.
    pub other_sudoers: Vec<Text>,
    pub escalations: Vec<Escalation>,
    /// What bears on becoming root and was not understood. It is too faint a sign for a finding.
    pub root_doubt: Option<Chain>,
    pub firewall: Firewall,
    pub egress: Egress,
    pub answers: Answers,
}

/// A privilege, and the feature or image that brings it if the project did not ask for it.
#[derive(Clone, Debug)]
pub struct Grant {
    pub value: String,
    pub span: Span,
    pub via: Via,
}

impl Grant {
    pub fn new(value: &str, span: Span, via: &Via) -> Self {
        Self {
            value: value.to_owned(),
            span,
            via: via.clone(),
        }
    }
}

#[derive(Debug)]
pub struct Feature {
    pub id: Text,
    /// Recorded in devcontainer-lock.json.
    pub locked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    BuildArgument,
    Image,
    Service,
    EnvFile,
    ContainerEnv,
    RemoteEnv,
    FeatureOption,
    /// One of the engine's secrets, or an argument of the container's command.
    Secret,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Text,
    /// With defaults filled in, and `${NAME}` for what only the host knows.
    pub value: Text,
    /// The host's variables that flow into the value.
    pub from_host: Vec<String>,
    pub scope: Scope,
}

#[derive(Clone, Debug)]
pub struct Port {
    /// The container's side.
    pub target: String,
    pub public: bool,
    pub span: Span,
    /// The text to replace, and its replacement, to bind the port to loopback.
    pub to_loopback: Option<Text>,
}

/// A port of the host that the container is led to.
#[derive(Clone, Debug)]
pub struct HostPort {
    pub number: u16,
    pub span: Span,
    /// What usually listens there, if that obeys whoever connects.
    pub controls: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub name: Text,
    pub internal: bool,
    /// Where it is declared external, or given a name that other projects can join.
    pub shared: Option<Span>,
    /// Something other than this Compose project creates it.
    pub external: bool,
}

#[derive(Debug)]
pub struct Dotfiles {
    pub repository: Option<Text>,
    pub install_command: Option<Text>,
    /// Written as editor settings, rather than as keys that no tool reads.
    pub effective: bool,
}

impl Container {
    pub fn is_dev(&self) -> bool {
        self.devcontainer.is_some()
    }

    /// People or agents run code of their own here, so it is meant to be a sandbox.
    pub fn is_workplace(&self) -> bool {
        self.is_dev()
            || self.is_inspected
            || self.launch.as_ref().is_some_and(|launch| launch.is_session)
            || self.agent.is_some() && !self.is_image_only
    }

    /// An agent or a firewall shows that it is meant to hold code that is not trusted.
    pub fn is_sandbox(&self) -> bool {
        self.is_workplace() && (self.agent.is_some() || self.firewall.mode == Mode::Strict)
    }

    pub fn is_one_off(&self) -> bool {
        self.is_setup_job || self.launch.as_ref().is_some_and(|launch| launch.is_one_off)
    }

    /// A last command that only keeps the container up, so that work has to come in from outside.
    pub fn idle_command(&self) -> Option<Span> {
        let runs = self.machine.trace.invocations();
        let last = runs.filter(|run| run.phase == Phase::Entrypoint).last()?;
        (last.name == "sleep" || last.name == "tail" && last.has("/dev/null")).then_some(last.span)
    }

    /// The user that work is done as, if the project or a known image sets one.
    pub fn user(&self) -> Option<&Text> {
        self.remote_user.as_ref().or(self.container_user.as_ref())
    }

    pub fn user_name(&self) -> &str {
        self.user()
            .and_then(|user| user.value.split(':').next())
            .unwrap_or("root")
    }

    /// Where the container is known to get root as its user.
    pub fn root(&self) -> Option<Span> {
        self.user()
            .filter(|user| is_root(&user.value))
            .map(|user| user.span)
    }

    /// What makes the user root, or lets it become root.
    pub fn way_to_root(&self) -> Option<Span> {
        self.escalation()?.chain.span()
    }

    pub fn escalation(&self) -> Option<&Escalation> {
        self.escalations.iter().find(|way| way.certain)
    }

    /// The hosts that its firewall or a proxy lets it reach.
    pub fn allowed(&self) -> impl Iterator<Item = &Allowed> {
        let proxied = self.egress.filters().flat_map(|proxy| &proxy.rules.allowed);
        self.firewall.allowed.iter().chain(proxied)
    }

    /// The proxies that stand between a workplace and the outside.
    pub fn filters_of_work(&self) -> impl Iterator<Item = &Proxy> {
        self.egress.filters().filter(|_| self.is_workplace())
    }

    /// Whether its packet filter refuses by default, and can be set up.
    pub fn is_filtered(&self) -> bool {
        self.firewall.mode == Mode::Strict
            && !self.lacks_net_admin()
            && self.firewall.unrunnable.is_none()
            && self.firewall.barred.is_none()
    }

    /// A variable that turns a database's password check off.
    pub fn passwordless_switch(&self) -> Option<&Variable> {
        self.variables
            .iter()
            .find(|variable| match variable.name.value.as_str() {
                "POSTGRES_HOST_AUTH_METHOD" => variable.value.value == "trust",
                "NEO4J_AUTH" => variable.value.value == "none",
                "xpack.security.enabled" => variable.value.value == "false",
                name => {
                    name.contains("ALLOW_EMPTY")
                        && name.ends_with("PASSWORD")
                        && is_true(&variable.value.value)
                }
            })
    }

    /// Whether a line that was searched is the place of a mount or an option that was followed.
    pub fn has_followed(&self, line: Span) -> bool {
        let opt_ins = self.opt_ins.iter().map(|opt_in| opt_in.span);
        let mut spans = opt_ins.chain(self.mounts.iter().map(|mount| mount.span));
        spans.any(|span| span.touches(line))
    }

    /// Only the first doubt of each kind is kept, since an answer has one reason.
    pub fn doubt(&mut self, about: Doubt, span: Span, reason: &str) {
        if self.doubts.iter().all(|(earlier, _)| *earlier != about) {
            self.doubts
                .push((about, Chain::new(reason).link(span, "not analysed")));
        }
    }

    pub fn add_capability(&mut self, name: &str, span: Span, via: &Via) {
        self.capabilities.push(Grant::new(
            name.trim().to_uppercase().trim_start_matches("CAP_"),
            span,
            via,
        ));
    }

    pub fn add_security_option(&mut self, option: &str, span: Span, via: &Via) {
        let option = if option.contains('=') {
            option.to_owned()
        } else {
            option.replacen(':', "=", 1)
        };
        self.security_options.push(Grant::new(&option, span, via));
    }

    pub fn set_sysctl(&mut self, name: &str, value: &str) {
        self.disables_ipv6 |= name == "net.ipv6.conf.all.disable_ipv6" && value == "1";
    }

    /// What lets root in this container change its firewall.
    pub fn net_admin(&self) -> Option<&Grant> {
        self.capabilities
            .iter()
            .find(|grant| matches!(grant.value.as_str(), "NET_ADMIN" | "ALL"))
            .or(self.privileged.as_ref())
    }

    pub fn lacks_net_admin(&self) -> bool {
        self.net_admin().is_none() && !self.is_image_only && self.firewall.kept_by.is_none()
    }

    pub fn no_new_privileges(&self) -> bool {
        self.no_new_privileges_at().is_some()
    }

    pub fn no_new_privileges_at(&self) -> Option<Span> {
        let option = self.security_options.iter().find(|option| {
            matches!(
                option.value.as_str(),
                "no-new-privileges" | "no-new-privileges=true"
            )
        });
        Some(option?.span)
    }

    /// Whether `sudo` and programs like it cannot change user.
    pub fn forbids_set_user_id(&self) -> bool {
        let has = |name: &str| {
            self.capabilities
                .iter()
                .any(|grant| grant.value == name || grant.value == "ALL")
        };
        self.no_new_privileges()
            || self.drops_all_capabilities
                && !has("SETUID")
                && !has("SETGID")
                && self.privileged.is_none()
    }

    pub fn network_mode_is(&self, mode: &str) -> Option<Span> {
        self.network_mode
            .as_ref()
            .filter(|text| text.value == mode)
            .map(|text| text.span)
    }

    /// Docker gives the container no route out.
    pub fn is_isolated(&self) -> bool {
        self.network_mode_is("none").is_some()
            || !self.networks.is_empty() && self.networks.iter().all(|network| network.internal)
    }

    /// No packet filter or network stops a direct connection.
    pub fn has_direct_route(&self) -> bool {
        let is_open = match self.firewall.mode {
            Mode::None | Mode::Permissive => true,
            Mode::Strict => !self.is_filtered(),
            Mode::NotAnalysed => false,
        };
        is_open && !self.is_isolated()
    }

    pub fn has_open_egress(&self) -> bool {
        let mut proxies = self
            .egress
            .proxies
            .iter()
            .filter(|proxy| !proxy.is_name_server());
        self.has_direct_route()
            || proxies.any(|proxy| matches!(proxy.rules.policy, Policy::Open(_)))
    }

    /// An agent works here, and nothing stops it from sending what it reads anywhere.
    pub fn has_unconfined_agent(&self) -> bool {
        self.agent.is_some() && self.has_open_egress()
    }

    /// The run-time variables; a later definition hides an earlier one.
    pub fn environment(&self, remote: bool) -> BTreeMap<String, Text> {
        let applies = |variable: &&Variable| match variable.scope {
            Scope::BuildArgument | Scope::FeatureOption | Scope::Secret => false,
            Scope::RemoteEnv => remote,
            _ => true,
        };
        self.variables
            .iter()
            .filter(applies)
            .map(|variable| (variable.name.value.clone(), variable.value.clone()))
            .collect()
    }

    /// A dev container has to hold its project. If no other mount does, one whose place is a
    /// variable is the repository, at the path that it has on the host.
    fn mirrors_project(&self, mount: &Mount) -> bool {
        let holds_project = |other: &Mount| match &other.source {
            MountSource::Project(path) => {
                paths::below(&self.workspace, path).is_some() || path.ends_with("..")
            }
            _ => false,
        };
        self.is_dev() && mount.target.starts_with("/${") && !self.mounts.iter().any(holds_project)
    }

    /// Whether a document shows how to start it. A reader runs each command in any folder.
    pub fn is_from_document(&self) -> bool {
        self.launch
            .as_ref()
            .is_some_and(|launch| launch.path.ends_with(".md"))
    }

    /// The innermost mount that holds this path of the container.
    pub fn mount_at(&self, path: &str) -> Option<&Mount> {
        let mounts = self.mounts.iter();
        mounts
            .filter(|mount| paths::below(path, &mount.target).is_some())
            .max_by_key(|mount| mount.target.len())
    }

    /// The same, unless it is read-only.
    pub fn writable_mount_at(&self, path: &str) -> Option<&Mount> {
        self.mount_at(path).filter(|mount| !mount.read_only)
    }

    /// The mount through which the container can change this project path.
    pub fn can_write(&self, project_path: &str) -> Option<Span> {
        self.holders(project_path)
            .find(|mount| !mount.read_only)
            .map(|mount| mount.span)
    }

    /// The mounts through which it sees this project path.
    pub fn holders(&self, project_path: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter_map(move |mount| {
            let source = match &mount.source {
                MountSource::Project(source) => source.as_str(),
                MountSource::Chosen
                    if self
                        .built_in_place
                        .is_some_and(|build| build.file == self.span.file)
                        && !self.is_from_document() =>
                {
                    ""
                }
                MountSource::Chosen if self.mirrors_project(mount) => "",
                // Whatever the user chooses is a repository, but it need not be this one.
                MountSource::Chosen if project_path.starts_with(".git/") => "",
                _ => return None,
            };
            let outside = source.split('/').all(|part| part == "..");
            let inside = paths::join(
                &mount.target,
                paths::below(project_path, source).or(outside.then_some(project_path))?,
            );
            let covers = |other: &Mount| {
                other.target.len() > mount.target.len()
                    && paths::below(&inside, &other.target).is_some()
            };
            (!self.mounts.iter().any(covers)).then_some(mount)
        })
    }
}
