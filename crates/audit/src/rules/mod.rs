//! The rules. Each reads the resolved project and reports; none reads a file or changes anything.

mod added_capability;
mod agent_skips_permissions;
mod apparmor_disabled;
mod broad_mount;
mod codespaces_secret;
mod database_bind_mount;
mod definitions;
mod differs_from_files;
mod docker_socket;
mod dotfiles_install_command;
mod dotfiles_repository;
mod download_piped_to_shell;
mod end_of_life_image;
mod env_file_not_ignored;
pub mod finding;
mod firewall_allows_subnet;
mod firewall_cannot_run;
mod firewall_editable;
mod firewall_errors_ignored;
mod firewall_fails_open;
mod firewall_lacks_capability;
mod firewall_no_ipv6;
mod firewall_not_run;
mod firewall_open_dns;
mod firewall_open_port;
mod firewall_permissive;
mod firewall_shared_hosting;
mod firewall_wildcard;
mod forwarded_secret;
mod hardcoded_secret;
mod host_command;
mod host_credentials;
mod host_device;
mod host_gateway;
mod host_namespace;
mod host_network;
mod host_path;
mod host_socket;
mod ineffective_key;
mod install_before_firewall;
mod invalid_ignore;
mod launcher_option;
mod login_in_project;
mod missing_hardening;
mod network_not_internal;
mod no_firewall;
mod no_resource_limits;
mod password_in_url;
mod passwordless_sudo;
mod passwords;
mod privileged;
mod proxy_allows_everything;
mod proxy_loose_rule;
mod proxy_not_enforced;
mod public_database;
mod public_port;
mod repeats;
mod risky_command;
mod root_defeats_firewall;
mod root_user;
mod seccomp_disabled;
mod secret_build_argument;
mod secret_in_image;
mod shared_credential_volume;
mod shared_network;
mod sudo_defeats_firewall;
mod sudo_escalation;
mod third_party_feature;
mod unauthenticated_service;
mod unexpected_neighbour;
mod unfollowed_grant;
mod unofficial_image;
mod unpinned_feature;
mod unpinned_image;
mod unpinned_package;
mod unreported_access;
mod unsafe_variable;
mod unverified_download;
mod vulnerable_dependency;
mod way_to_root;
mod weak_password;
mod writable_sandbox_config;

use finding::{Check, Rule};

use crate::model::Project;
use crate::options::Options;

pub const STEPS: [&str; 12] = [
    "Discovery",
    "Firewall",
    "Credentials",
    "Ports",
    "Permissions",
    "Mounts",
    "Network",
    "Dependencies",
    "Lifecycle hooks",
    "Features",
    "Dotfiles",
    "Environment",
];

pub static ALL: &[Rule] = &[
    ineffective_key::RULE,
    invalid_ignore::RULE,
    launcher_option::RULE,
    differs_from_files::RULE,
    no_firewall::RULE,
    firewall_permissive::RULE,
    firewall_not_run::RULE,
    firewall_lacks_capability::RULE,
    firewall_cannot_run::RULE,
    firewall_fails_open::RULE,
    firewall_errors_ignored::RULE,
    firewall_open_port::RULE,
    firewall_open_dns::RULE,
    firewall_no_ipv6::RULE,
    firewall_wildcard::RULE,
    firewall_shared_hosting::RULE,
    firewall_editable::RULE,
    proxy_not_enforced::RULE,
    proxy_allows_everything::RULE,
    proxy_loose_rule::RULE,
    hardcoded_secret::RULE,
    weak_password::RULE,
    password_in_url::RULE,
    env_file_not_ignored::RULE,
    secret_in_image::RULE,
    public_port::RULE,
    public_database::RULE,
    unauthenticated_service::RULE,
    root_user::RULE,
    privileged::RULE,
    added_capability::RULE,
    sudo_defeats_firewall::RULE,
    root_defeats_firewall::RULE,
    passwordless_sudo::RULE,
    sudo_escalation::RULE,
    way_to_root::RULE,
    seccomp_disabled::RULE,
    apparmor_disabled::RULE,
    host_device::RULE,
    host_namespace::RULE,
    no_resource_limits::RULE,
    agent_skips_permissions::RULE,
    missing_hardening::RULE,
    docker_socket::RULE,
    host_socket::RULE,
    host_credentials::RULE,
    broad_mount::RULE,
    host_path::RULE,
    database_bind_mount::RULE,
    writable_sandbox_config::RULE,
    shared_credential_volume::RULE,
    login_in_project::RULE,
    host_network::RULE,
    host_gateway::RULE,
    shared_network::RULE,
    firewall_allows_subnet::RULE,
    unexpected_neighbour::RULE,
    network_not_internal::RULE,
    unpinned_image::RULE,
    unofficial_image::RULE,
    end_of_life_image::RULE,
    download_piped_to_shell::RULE,
    unverified_download::RULE,
    unpinned_package::RULE,
    vulnerable_dependency::RULE,
    host_command::RULE,
    install_before_firewall::RULE,
    risky_command::RULE,
    third_party_feature::RULE,
    unpinned_feature::RULE,
    dotfiles_repository::RULE,
    dotfiles_install_command::RULE,
    forwarded_secret::RULE,
    secret_build_argument::RULE,
    codespaces_secret::RULE,
    unsafe_variable::RULE,
    unfollowed_grant::RULE,
    unreported_access::RULE,
];

pub fn find(id: &str) -> Option<&'static Rule> {
    ALL.iter().find(|rule| rule.id == id)
}

/// Every finding, the most severe first. Containers that share a cause report it once.
fn check(project: &Project, options: &Options) -> Vec<finding::Finding> {
    let mut all = Vec::new();
    for rule in ALL {
        let mut findings = finding::Findings {
            project,
            options,
            rule,
            found: Vec::new(),
        };
        match rule.check {
            Check::Container(check) => {
                for (index, container) in project.containers.iter().enumerate() {
                    let first = findings.found.len();
                    check(container, &mut findings);
                    findings
                        .found
                        .iter_mut()
                        .skip(first)
                        .for_each(|finding| finding.container = Some(index));
                }
            }
            Check::Project(check) => check(&mut findings),
            Check::Last(check) => check(&mut all, &mut findings),
        }
        findings
            .found
            .iter_mut()
            .for_each(|finding| finding.set_aside(project));
        all.append(&mut findings.found);
    }
    all.sort_by_key(|finding| {
        (
            std::cmp::Reverse(finding.severity),
            finding.step,
            project.sources.path(finding.span()),
            finding.span(),
        )
    });
    let mut seen = std::collections::HashSet::new();
    all.retain(|finding| {
        // One line may differ in several ways, and one in a loop may mount several paths.
        let detail = match finding.rule.id {
            "differs-from-files" | "launcher-option" | "unfollowed-grant" => {
                Some(finding.message.clone())
            }
            "host-credentials" | "host-path" => finding
                .message
                .split('`')
                .find(|path| path.starts_with('~'))
                .map(str::to_owned),
            _ => None,
        };
        seen.insert((finding.rule.id, finding.span(), detail))
    });
    definitions::add(&mut all, &project.sources);
    all
}

/// The findings, apart from those that the project ignores.
pub fn judge(project: &Project, options: &Options) -> finding::Judged {
    let mut judged = finding::Judged::default();
    for finding in check(project, options) {
        let ignore = project
            .ignores
            .covering(finding.rule.id, finding.span(), &project.sources);
        match ignore.filter(|_| !options.no_ignores) {
            Some(ignore) => judged.ignored.push((finding, ignore.reason.clone())),
            None => judged.findings.push(finding),
        }
    }
    judged.findings = repeats::merge(judged.findings, &project.containers);
    judged
}
