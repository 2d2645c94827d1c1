//! Keys that look as if they did something, and do not.

use crate::loader::Loader;
use crate::syntax::tree::Node;
use crate::syntax::words::is_listed;

const DEVCONTAINER: &str = "$schema name service runServices dockerComposeFile workspaceFolder \
    shutdownAction overrideCommand features overrideFeatureInstallOrder secrets forwardPorts \
    portsAttributes otherPortsAttributes updateRemoteUserUID containerEnv containerUser \
    remoteEnv remoteUser mounts init privileged capAdd securityOpt initializeCommand \
    onCreateCommand updateContentCommand postCreateCommand postStartCommand postAttachCommand \
    waitFor userEnvProbe hostRequirements customizations extensions settings devPort";
const WITHOUT_COMPOSE: &str = "image build dockerFile context runArgs appPort workspaceMount";

pub fn check_devcontainer(loader: &mut Loader, root: &Node) {
    let uses_compose = root.get("dockerComposeFile").is_some();
    let mut later = std::collections::HashSet::new();
    for (key, _) in root.entries().iter().rev() {
        let name = key.value.as_str();
        let reason = match name {
            // Keys like these are a common way to write a comment in strict JSON.
            _ if name.starts_with(['/', '_', '#']) => continue,
            _ if !later.insert(name) => "the same key comes again below, and the last one wins",
            _ if is_listed(name, WITHOUT_COMPOSE) && uses_compose => {
                "it is ignored when `dockerComposeFile` is set"
            }
            "service" | "runServices" if !uses_compose => "it needs `dockerComposeFile`",
            _ if name.starts_with("dotfiles") => {
                "dotfiles are an editor setting or a command-line option"
            }
            _ if is_listed(name, DEVCONTAINER) || is_listed(name, WITHOUT_COMPOSE) => continue,
            _ => "devcontainer.json has no such key",
        };
        loader.ineffective(key, reason);
    }
}
