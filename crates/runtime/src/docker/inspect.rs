//! Confirms each setting of a container from the engine's own account, before it is started.
//!
//! An engine drops a limit that it cannot keep with no more than a warning, and an image or a
//! client's configuration can add mounts and variables.

use std::collections::BTreeSet;
use std::path::Path;

use fumehood_plan::refusal::{Finding, Refusal, confirm, off};
use fumehood_policy::{Control, ControlReport, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::flavor::{Flavor, TERMINALS};
use super::grants::{SCRATCH, SHARED_MEMORY};
use super::spec::Spec;

/// What Podman sets in every container.
const ENGINE_VARIABLES: &[&str] = &["PATH", "TERM", "HOME", "HOSTNAME", "container"];

pub const CGROUP_FIX: &str = "see the warnings of `docker info`; a rootless engine needs cgroup v2, with the controller delegated to its user";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageFacts {
    pub id: String,
    #[serde(default)]
    config: Value,
}

/// Podman leaves out the algorithm.
fn digest(id: &str) -> String {
    if id.contains(':') {
        id.into()
    } else {
        format!("sha256:{id}")
    }
}

impl ImageFacts {
    pub fn digest(&self) -> String {
        digest(&self.id)
    }

    pub fn is_of_podman(&self) -> bool {
        self.digest() != self.id
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerFacts {
    pub id: String,
    pub state: Status,
    #[serde(flatten)]
    settings: Value,
}

impl ContainerFacts {
    fn runtime_path(&self) -> &'static str {
        if at(&self.settings, "OCIRuntime").is_null() {
            "HostConfig.Runtime"
        } else {
            "OCIRuntime"
        }
    }

    /// Whether the runtime is known to run the command on the engine's own kernel, unlike gVisor or Kata.
    pub fn shares_the_kernel(&self) -> bool {
        let runtime = at(&self.settings, self.runtime_path()).as_str();
        let mut words = runtime.unwrap_or_default().split(['/', '.']);
        words.any(|word| ["runc", "crun", "youki", "nvidia", "sysbox-runc"].contains(&word))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Status {
    pub pid: i32,
    pub running: bool,
    pub exit_code: i32,
    #[serde(rename = "OOMKilled")]
    pub out_of_memory: bool,
}

fn at<'a>(facts: &'a Value, path: &str) -> &'a Value {
    path.split('.')
        .try_fold(facts, |facts, key| facts.get(key))
        .unwrap_or(&Value::Null)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> + Clone {
    items(list).filter_map(Value::as_str)
}

/// Gathers what the engine says about one control.
struct Reading<'a> {
    control: Control,
    settings: &'a Value,
    evidence: Vec<String>,
}

type Checked = Result<(), Refusal>;

impl<'a> Reading<'a> {
    fn get(&self, path: &str) -> &'a Value {
        at(self.settings, path)
    }

    fn require(&mut self, path: &str, holds: bool) -> Checked {
        let said = format!("{path} is {}", self.get(path));
        confirm(
            self.control,
            holds,
            format_args!("the engine says that {said}, which is not what was asked for"),
        )
        .map_err(|refusal| {
            refusal.fix(match self.control {
                Control::Memory | Control::Tasks | Control::Cpu => CGROUP_FIX,
                _ => "see the warnings of `docker info`, and the engine's configuration",
            })
        })?;
        self.evidence.push(said);
        Ok(())
    }

    fn expect(&mut self, path: &str, wanted: impl Into<Value>) -> Checked {
        self.require(path, *self.get(path) == wanted.into())
    }

    fn expect_none(&mut self, path: &str) -> Checked {
        self.require(path, items(self.get(path)).next().is_none())
    }

    fn expect_private(&mut self, path: &str) -> Checked {
        self.require(
            path,
            matches!(self.get(path).as_str(), Some("" | "private")),
        )
    }

    fn expect_tmpfs(&mut self, target: &str, wanted: &str) -> Checked {
        let options = self.get("HostConfig.Tmpfs").get(target);
        let options = options.and_then(Value::as_str).unwrap_or_default();
        let is_kept = |wanted| options.split(',').any(|option| option == wanted);
        confirm(
            self.control,
            wanted.split(',').chain(["nosuid", "nodev"]).all(is_kept),
            format_args!("the engine dropped an option of {target}"),
        )?;
        self.evidence.push(format!("{target} has {wanted}"));
        Ok(())
    }

    fn expect_rlimit(&mut self, spec: &Spec, name: &str) -> Checked {
        let Some((_, most)) = spec.rlimits().into_iter().find(|(own, _)| *own == name) else {
            return Ok(());
        };
        let kept = items(self.get("HostConfig.Ulimits")).any(|limit| {
            let named = at(limit, "Name")
                .as_str()
                .unwrap_or_default()
                .to_lowercase();
            named.ends_with(name) && *at(limit, "Hard") == most
        });
        confirm(
            self.control,
            kept,
            format_args!("the engine dropped the {name} rlimit"),
        )?;
        self.evidence.push(format!("the {name} rlimit is {most}"));
        Ok(())
    }
}

/// Has a finding for every control.
pub fn confirm_settings(spec: &Spec, image: &ImageFacts, facts: &ContainerFacts) -> Vec<Finding> {
    let read = |control, mechanism: &str, check: &dyn Fn(&mut Reading<'_>) -> Checked| {
        let mut reading = Reading {
            control,
            settings: &facts.settings,
            evidence: Vec::new(),
        };
        let report = check(&mut reading).map(|()| match reading.evidence.join(", ") {
            evidence if evidence.is_empty() => off(),
            evidence => ControlReport::new(
                State::Enforced,
                mechanism,
                format!("by the engine, {evidence}"),
            ),
        });
        (control, report)
    };
    let filter = match &spec.profile {
        Some(profile) => format!("a seccomp allowlist, and {}", profile.description()),
        None => "a seccomp allowlist".into(),
    };
    vec![
        read(
            Control::Identity,
            match spec.flavor {
                Flavor::RootlessDocker => "the caller's uid, which a rootless engine shows as root",
                _ => "a container user other than root",
            },
            &|reading| identity(reading, spec),
        ),
        read(
            Control::Privileges,
            "no capabilities, and no_new_privs",
            &|reading| privileges(reading, spec),
        ),
        read(
            Control::Filesystem,
            "a read-only image, with the grants as its only mounts",
            &|reading| filesystem(reading, spec, image),
        ),
        read(
            Control::Network,
            "a network namespace with no way out",
            &|reading| reading.expect("HostConfig.NetworkMode", "none"),
        ),
        read(Control::Syscalls, &filter, &|reading| {
            system_calls(reading, spec)
        }),
        read(
            Control::Processes,
            "a container's own namespaces",
            &|reading| processes(reading, spec, facts.runtime_path()),
        ),
        read(
            Control::Environment,
            "the image's variables, and the policy's",
            &|reading| environment(reading, image),
        ),
        read(Control::Memory, "the container's cgroup", &|reading| {
            spec.ceilings.memory.map_or(Ok(()), |bytes| {
                reading.expect("HostConfig.Memory", bytes)?;
                reading.expect("HostConfig.MemorySwap", bytes)
            })
        }),
        read(Control::Tasks, "the container's cgroup", &|reading| {
            spec.tasks().map_or(Ok(()), |tasks| {
                reading.expect("HostConfig.PidsLimit", tasks)
            })
        }),
        read(Control::Cpu, "the container's limits", &|reading| {
            reading.expect_rlimit(spec, "cpu")?;
            spec.nano_cpus()
                .map_or(Ok(()), |nanos| reading.expect("HostConfig.NanoCpus", nanos))
        }),
        read(
            Control::Disk,
            "limits on the container's tmpfs mounts and files",
            &|reading| disk(reading, spec),
        ),
        (Control::Time, Ok(off())),
        (Control::Output, Ok(off())),
    ]
}

fn identity(reading: &mut Reading<'_>, spec: &Spec) -> Checked {
    let problem = "a grant is for root alone to use, so the command would have to run as root";
    confirm(reading.control, spec.user.uid != 0, problem)
        .map_err(|refusal| refusal.fix("give the granted files to an ordinary user with chown"))?;
    reading.expect("Config.User", spec.user_and_group())?;
    reading.expect_none("HostConfig.GroupAdd")
}

fn privileges(reading: &mut Reading<'_>, spec: &Spec) -> Checked {
    reading.expect("HostConfig.Privileged", false)?;
    reading.expect_none("HostConfig.CapAdd")?;
    if reading.settings.get("BoundingCaps").is_some() {
        // Podman lists what is left, and spells out ALL.
        reading.expect_none("BoundingCaps")?;
    } else {
        reading.expect("HostConfig.CapDrop", json!(["ALL"]))?;
    }
    let set =
        strings(reading.get("HostConfig.SecurityOpt")).any(|option| option == "no-new-privileges");
    confirm(reading.control, set, "the engine dropped no-new-privileges")?;
    reading.evidence.push("no-new-privileges is set".into());
    reading.expect_rlimit(spec, "stack")?;
    reading.expect_rlimit(spec, "core")
}

fn filesystem(reading: &mut Reading<'_>, spec: &Spec, image: &ImageFacts) -> Checked {
    let control = reading.control;
    reading.require(
        "Image",
        reading.get("Image").as_str().map(digest) == Some(image.digest()),
    )?;
    reading.expect("HostConfig.ReadonlyRootfs", true)?;
    reading.expect_none("HostConfig.Devices")?;
    let mut granted = BTreeSet::new();
    for mount in items(reading.get("Mounts")) {
        let text = |key| at(mount, key).as_str().unwrap_or_default();
        let (kind, target) = (text("Type"), text("Destination"));
        let as_granted = spec.mounts.get(Path::new(target)).is_some_and(|grant| {
            kind == "bind"
                && grant.source == Path::new(text("Source"))
                && *at(mount, "RW") == grant.writable
        });
        let is_remade = target == TERMINALS && spec.flavor == Flavor::RootlessDocker;
        // The scratch is mounted over whatever an image puts there.
        confirm(
            control,
            as_granted || is_remade || target == SCRATCH,
            format_args!("the container has a {kind} at {target}, which no grant asks for"),
        )
        .map_err(|refusal| refusal.fix("use an image that declares no VOLUME"))?;
        granted.extend(as_granted.then_some(target));
    }
    confirm(
        control,
        granted.len() == spec.mounts.len(),
        "the engine dropped a grant",
    )?;
    reading
        .evidence
        .push(format!("the mounts are the {} granted", granted.len()));
    Ok(())
}

fn system_calls(reading: &mut Reading<'_>, spec: &Spec) -> Checked {
    let options = strings(reading.get("HostConfig.SecurityOpt"));
    let profile = options
        .filter_map(|option| option.strip_prefix("seccomp="))
        .last();
    let evidence = match profile {
        // Podman reports the file that it read.
        Some(path) if path.starts_with("/proc/self/fd/") => {
            "the profile is the file that it was given"
        }
        Some(text) if serde_json::from_str::<Value>(text).is_ok_and(|kept| kept == spec.filter) => {
            "the profile is the one that it was given, rule for rule"
        }
        _ => {
            return Err(Refusal::of(
                reading.control,
                "the engine did not keep the seccomp profile",
            ));
        }
    };
    reading.evidence.push(evidence.into());
    Ok(())
}

fn processes(reading: &mut Reading<'_>, spec: &Spec, runtime_path: &str) -> Checked {
    reading.expect_private("HostConfig.PidMode")?;
    let ipc = "HostConfig.IpcMode";
    if spec.flavor.is_podman() && reading.get(ipc) == "shareable" {
        // Podman 4 says so of any namespace that is the container's own.
        reading.expect(ipc, "shareable")?;
    } else {
        reading.expect_private(ipc)?;
    }
    reading.expect_private("HostConfig.UTSMode")?;
    let runtime = reading.get(runtime_path);
    reading.require(
        runtime_path,
        spec.runtime.as_ref().is_none_or(|wanted| runtime == wanted),
    )
}

fn environment(reading: &mut Reading<'_>, image: &ImageFacts) -> Checked {
    let of_image = strings(at(&image.config, "Env"));
    for variable in strings(reading.get("Config.Env")) {
        let (name, value) = variable.split_once('=').unwrap_or((variable, ""));
        let expected = value.is_empty()
            || ENGINE_VARIABLES.contains(&name)
            || of_image.clone().any(|own| own == variable);
        confirm(
            reading.control,
            expected,
            format_args!("the engine added the variable {name}"),
        )
        .map_err(|refusal| refusal.fix("remove it from the engine's configuration"))?;
    }
    reading.evidence.push(format!(
        "no variable was added to the image's {}",
        of_image.count()
    ));
    Ok(())
}

fn disk(reading: &mut Reading<'_>, spec: &Spec) -> Checked {
    if spec.ceilings.disk.is_some() {
        let room = spec.room();
        // Podman keeps a volume's options with the volume, so those are read only from the kernel.
        if !spec.flavor.is_podman() {
            reading.expect_tmpfs(SCRATCH, &room.scratch_options())?;
        }
        if spec.flavor.remakes_devices() {
            reading.expect_tmpfs(SHARED_MEMORY, &format!("size={}", room.shared))?;
        } else {
            reading.expect("HostConfig.ShmSize", room.shared)?;
        }
    }
    reading.expect_rlimit(spec, "fsize")
}
