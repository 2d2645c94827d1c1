//! The engine's description of a container, as the `docker run` options that would make it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::catalog::secrets;
use crate::source::printable;

/// What `docker inspect` says of one container and its networks.
pub struct Description {
    container: Value,
    /// Whether each network is internal.
    pub networks: BTreeMap<String, bool>,
}

fn items(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value.and_then(Value::as_array).into_iter().flatten()
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or("")
}

impl Description {
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut objects = Vec::new();
        // Each call of `inspect` prints a list, and there may be several.
        for list in serde_json::Deserializer::from_str(json).into_iter::<Value>() {
            objects.extend(
                Vec::<Value>::deserialize(list.map_err(|error| error.to_string())?)
                    .map_err(|error| error.to_string())?,
            );
        }
        let network = |object: &Value| {
            let internal = object
                .get("Internal")
                .or(object.get("internal"))?
                .as_bool()?;
            Some((
                object
                    .get("Name")
                    .or(object.get("name"))?
                    .as_str()?
                    .to_owned(),
                internal,
            ))
        };
        let networks = objects.iter().filter_map(network).collect();
        let container = objects
            .into_iter()
            .find(|object| object.get("HostConfig").is_some_and(Value::is_object));
        Ok(Self {
            container: container.ok_or("it describes no container")?,
            networks,
        })
    }

    pub fn name(&self) -> &str {
        text(&self.container, "/Name").trim_start_matches('/')
    }

    pub fn image(&self) -> &str {
        text(&self.container, "/Config/Image")
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.container
            .pointer("/Config/Labels")?
            .get(name)?
            .as_str()
    }

    pub fn words<'a>(&'a self, pointer: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.container.pointer(pointer)).filter_map(Value::as_str)
    }

    /// One `NAME VALUE` on each line. The values of secrets are left out.
    pub fn options(&self) -> String {
        let container = &self.container;
        let is_set = |pointer: &str| container.pointer(pointer) == Some(&Value::Bool(true));
        let mut options = vec![("image", self.image().to_owned())];
        let user = text(container, "/Config/User");
        options.push((
            "--user",
            if user.is_empty() { "root" } else { user }.to_owned(),
        ));
        options.push((
            "--workdir",
            text(container, "/Config/WorkingDir").to_owned(),
        ));
        for (name, key) in [
            ("--privileged", "Privileged"),
            ("--read-only", "ReadonlyRootfs"),
        ] {
            options
                .extend(is_set(&format!("/HostConfig/{key}")).then(|| (name, "true".to_owned())));
        }
        for (name, key) in [
            ("--cap-add", "CapAdd"),
            ("--cap-drop", "CapDrop"),
            ("--security-opt", "SecurityOpt"),
            ("--add-host", "ExtraHosts"),
            ("--device-cgroup-rule", "DeviceCgroupRules"),
        ] {
            // A seccomp profile is given in full.
            let values = self
                .words(&format!("/HostConfig/{key}"))
                .filter(|value| !value.contains('{'));
            options.extend(values.map(|value| (name, value.to_owned())));
        }
        for (name, key) in [
            ("--pid", "PidMode"),
            ("--ipc", "IpcMode"),
            ("--uts", "UTSMode"),
            ("--userns", "UsernsMode"),
        ] {
            options.extend(
                (text(container, &format!("/HostConfig/{key}")) == "host")
                    .then(|| (name, "host".to_owned())),
            );
        }
        for (name, key) in [("--memory", "Memory"), ("--pids-limit", "PidsLimit")] {
            let limit = container
                .pointer(&format!("/HostConfig/{key}"))
                .and_then(Value::as_u64);
            options.extend(
                limit
                    .filter(|limit| *limit > 0)
                    .map(|limit| (name, limit.to_string())),
            );
        }
        let entries = |pointer: &str| {
            container
                .pointer(pointer)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
        };
        match text(container, "/HostConfig/NetworkMode") {
            mode if mode.starts_with("container:")
                || entries("/NetworkSettings/Networks").next().is_none() =>
            {
                options.push(("--network", mode.to_owned()))
            }
            _ => options.extend(
                entries("/NetworkSettings/Networks").map(|(name, _)| ("--network", name.clone())),
            ),
        }
        options.extend(
            entries("/HostConfig/Sysctls")
                .map(|(name, value)| ("--sysctl", format!("{name}={}", text(value, "")))),
        );
        for (port, bindings) in entries("/HostConfig/PortBindings") {
            let address = |binding| {
                Some(text(binding, "/HostIp"))
                    .filter(|address| !address.is_empty())
                    .unwrap_or("0.0.0.0")
            };
            options.extend(items(Some(bindings)).map(|binding| {
                (
                    "--publish",
                    format!("{}:{}:{port}", address(binding), text(binding, "/HostPort")),
                )
            }));
        }
        options.extend(
            is_set("/HostConfig/PublishAllPorts").then(|| ("--publish-all", "true".to_owned())),
        );
        options.extend(
            items(container.pointer("/HostConfig/Devices"))
                .map(|device| ("--device", text(device, "/PathOnHost").to_owned())),
        );
        options.extend(
            items(container.pointer("/HostConfig/DeviceRequests"))
                .map(|_| ("--gpus", "all".to_owned())),
        );
        for mount in items(container.get("Mounts")) {
            let source = text(
                mount,
                if text(mount, "/Type") == "bind" {
                    "/Source"
                } else {
                    "/Name"
                },
            );
            let access = if mount.get("RW") == Some(&Value::Bool(false)) {
                ":ro"
            } else {
                ""
            };
            // The short form cannot hold a colon.
            let [source, target] =
                [source, text(mount, "/Destination")].map(|path| path.replace(':', "_"));
            options.push(("--volume", format!("{source}:{target}{access}")));
        }
        options.extend(self.words("/Config/Env").map(|variable| {
            let (name, value) = variable.split_once('=').unwrap_or((variable, ""));
            let is_secret = secrets::names_secret(name)
                || secrets::tokens(value).next().is_some()
                || secrets::url_passwords(value).next().is_some();
            (
                "--env",
                if is_secret && !value.is_empty() {
                    name
                } else {
                    variable
                }
                .to_owned(),
            )
        }));
        options
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name} {}\n", printable(value)))
            .collect()
    }
}
