//! Image references, and what is known about the images behind them.

use super::features::Effect;
use crate::model::{Container, Port};
use crate::paths;
use crate::syntax::words::is_listed;

pub struct Reference<'a> {
    /// Without Docker Hub's host or `library/`.
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub has_digest: bool,
}

/// A release line and the month, as `YYYYMM`, in which its security fixes end. A release older
/// than the first of its product has ended too.
const SUPPORT: &[(&str, &[(&str, u32)])] = &[
    (
        "node",
        &[
            ("18", 202504),
            ("19", 202306),
            ("20", 202604),
            ("21", 202406),
            ("22", 202704),
            ("23", 202506),
            ("24", 202804),
            ("25", 202606),
        ],
    ),
    (
        "python",
        &[
            ("3.9", 202510),
            ("3.10", 202610),
            ("3.11", 202710),
            ("3.12", 202810),
            ("3.13", 202910),
        ],
    ),
    (
        "ruby",
        &[
            ("3.1", 202503),
            ("3.2", 202603),
            ("3.3", 202703),
            ("3.4", 202803),
        ],
    ),
    (
        "php",
        &[
            ("8.1", 202512),
            ("8.2", 202612),
            ("8.3", 202712),
            ("8.4", 202812),
        ],
    ),
    (
        "golang",
        &[("1.23", 202508), ("1.24", 202602), ("1.25", 202608)],
    ),
    (
        "postgres",
        &[
            ("13", 202511),
            ("14", 202611),
            ("15", 202711),
            ("16", 202811),
            ("17", 202911),
        ],
    ),
    ("mysql", &[("8.0", 202604), ("8.4", 203204)]),
    ("mongo", &[("6.0", 202507), ("7.0", 202708)]),
    (
        "alpine",
        &[
            ("3.19", 202511),
            ("3.20", 202604),
            ("3.21", 202611),
            ("3.22", 202705),
        ],
    ),
    ("debian", &[("10", 202406), ("11", 202608), ("12", 202806)]),
    (
        "ubuntu",
        &[
            ("20.04", 202505),
            ("20.10", 202107),
            ("21.04", 202201),
            ("21.10", 202207),
            ("22.04", 202704),
            ("22.10", 202307),
            ("23.04", 202401),
            ("23.10", 202407),
            ("24.04", 202904),
            ("24.10", 202507),
            ("25.04", 202601),
        ],
    ),
    ("centos", &[("7", 202406), ("8", 202112)]),
];

const CODE_NAMES: &[(&str, &str, &str)] = &[
    ("jessie", "debian", "8"),
    ("stretch", "debian", "9"),
    ("buster", "debian", "10"),
    ("bullseye", "debian", "11"),
    ("bookworm", "debian", "12"),
    ("xenial", "ubuntu", "16.04"),
    ("bionic", "ubuntu", "18.04"),
    ("focal", "ubuntu", "20.04"),
    ("jammy", "ubuntu", "22.04"),
    ("noble", "ubuntu", "24.04"),
];

/// Publishers that make the software in their images.
const VENDORS: &str = "mcr.microsoft.com/ gcr.io/distroless/ cgr.dev/ \
    registry.access.redhat.com/ registry.k8s.io/ docker.elastic.co/ nvcr.io/ \
    ghcr.io/astral-sh/ ghcr.io/devcontainers/ public.ecr.aws/docker/ \
    public.ecr.aws/lambda/ public.ecr.aws/amazonlinux/ quay.io/jupyter/ \
    quay.io/keycloak/ quay.io/fedora/ registry.fedoraproject.org/ docker/ \
    nvidia/ hashicorp/ grafana/ prom/ amazon/ google/ oven/ denoland/ hexpm/ \
    pgvector/ postgis/ timescale/ clickhouse/ valkey/ redis/ minio/ otel/ \
    apache/ confluentinc/ nginxinc/ localstack/ selenium/ pytorch/ \
    tensorflow/ ollama/ qdrant/ osrf/ nixos/ mysql/";

/// A word in the image's name, the usual port, and the product.
const DATABASES: &[(&str, &str, &str)] = &[
    ("postgres", "5432", "PostgreSQL"),
    ("pgvector", "5432", "PostgreSQL"),
    ("postgis", "5432", "PostgreSQL"),
    ("timescaledb", "5432", "PostgreSQL"),
    ("mysql", "3306", "MySQL"),
    ("mariadb", "3306", "MariaDB"),
    ("mongo", "27017", "MongoDB"),
    ("redis", "6379", "Redis"),
    ("valkey", "6379", "Valkey"),
    ("memcached", "11211", "Memcached"),
    ("elasticsearch", "9200", "Elasticsearch"),
    ("opensearch", "9200", "OpenSearch"),
    ("mssql", "1433", "SQL Server"),
    ("cassandra", "9042", "Cassandra"),
    ("couchdb", "5984", "CouchDB"),
    ("neo4j", "7687", "Neo4j"),
    ("clickhouse", "8123", "ClickHouse"),
    ("influxdb", "8086", "InfluxDB"),
    ("rabbitmq", "5672", "RabbitMQ"),
    ("qdrant", "6333", "Qdrant"),
];

fn database_on_port(port: &str) -> Option<&'static str> {
    DATABASES
        .iter()
        .find(|(_, known, _)| *known == port)
        .map(|(.., name)| *name)
}

impl<'a> Reference<'a> {
    pub fn parse(image: &'a str) -> Self {
        let (named, digest) = image
            .split_once('@')
            .map_or((image, false), |(named, _)| (named, true));
        let (repository, tag) = match named.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (named, None),
        };
        Self {
            repository: repository
                .trim_start_matches("registry.docker.com/")
                .trim_start_matches("index.")
                .trim_start_matches("docker.io/")
                .trim_start_matches("library/"),
            tag,
            has_digest: digest,
        }
    }

    /// One of Docker's own library, whose user is root unless its entrypoint changes that.
    pub fn is_library(&self) -> bool {
        !self.repository.contains(['/', '$'])
    }

    /// A public image whose contents are known: no sudo rule, and no firewall of its own.
    pub fn is_well_known(&self) -> bool {
        const LIBRARY: &str = "alpine almalinux amazonlinux archlinux bash buildpack-deps busybox caddy centos debian docker \
            eclipse-temurin elixir fedora gcc golang gradle haproxy haskell httpd maven nginx node \
            openjdk oraclelinux perl php python r-base rockylinux ruby rust scratch swift traefik ubuntu";
        let is_listed = is_listed(self.repository, LIBRARY) || self.database().is_some();
        if self.is_library() {
            is_listed
        } else {
            self.is_official() && !self.repository.starts_with("docker/")
        }
    }

    pub fn is_official(&self) -> bool {
        self.is_library()
            || VENDORS
                .split_whitespace()
                .any(|vendor| self.repository.starts_with(vendor))
    }

    /// The name of an image from the Dev Container specification's maintainers.
    fn dev_image(&self) -> Option<&str> {
        let path = self.repository.strip_prefix("mcr.microsoft.com/")?;
        path.trim_start_matches("vscode/")
            .strip_prefix("devcontainers/")
    }

    /// The `remoteUser` in the image's metadata.
    pub fn remote_user(&self) -> Option<&'static str> {
        Some(match self.dev_image()? {
            "universal" => "codespace",
            "javascript-node" | "typescript-node" => "node",
            _ => "vscode",
        })
    }

    pub fn starts_as_root(&self) -> bool {
        let root_vendors = [
            "mcr.microsoft.com/",
            "nvidia/",
            "ghcr.io/astral-sh/",
            "oven/",
            "osrf/",
            "pytorch/",
            "public.ecr.aws/docker/",
        ];
        self.repository != "scratch"
            && (self.is_library()
                || root_vendors
                    .iter()
                    .any(|vendor| self.repository.starts_with(vendor)))
    }

    /// What the image's metadata adds when it is used as a dev container.
    pub fn effects(&self) -> &'static [Effect] {
        match self.dev_image() {
            None => &[],
            Some("universal") => &[
                Effect::Sudo,
                Effect::Privileged,
                Effect::Ptrace,
                Effect::NoSeccomp,
            ],
            Some("go" | "rust" | "cpp") => &[Effect::Sudo, Effect::Ptrace, Effect::NoSeccomp],
            Some(_) => &[Effect::Sudo],
        }
    }

    pub fn database(&self) -> Option<&'static str> {
        let is_tool = [
            "exporter",
            "express",
            "commander",
            "insight",
            "admin",
            "client",
            "ui",
        ]
        .iter()
        .any(|tool| self.repository.ends_with(tool));
        let words: Vec<_> = self.repository.split(['/', '-']).collect();
        let named = |name: &str| {
            words.iter().any(|word| {
                word.strip_prefix(name)
                    .is_some_and(|rest| matches!(rest, "" | "ql" | "db"))
            })
        };
        DATABASES
            .iter()
            .find(|(name, ..)| named(name) && !is_tool)
            .map(|(.., name)| *name)
    }

    /// The release in this image that gets no more security fixes by `month`, written `YYYYMM`.
    pub fn ended_release(&self, month: u32) -> Option<String> {
        let mut parts: Vec<_> = self.tag?.split('-').collect();
        let is_version = |part: &&str| part.starts_with(|c: char| c.is_ascii_digit());
        // A dev image's tag may start with the image's own version: `1-3.12-bookworm`.
        if self.dev_image().is_some()
            && parts.first().is_some_and(is_version)
            && parts.get(1).is_some_and(is_version)
        {
            parts.remove(0);
        }
        let product = match self.dev_image() {
            Some("javascript-node" | "typescript-node") => "node",
            Some("go") => "golang",
            Some(name) => name,
            None if self.is_library() => paths::name(self.repository),
            None => "",
        };
        let is_image_version = |version: &&str| {
            self.dev_image().is_some() && version.parse::<u32>().is_ok_and(|major| major < 8)
        };
        let own = parts
            .first()
            .copied()
            .filter(is_version)
            .filter(|version| !is_image_version(version))
            .map(|version| (product, version));
        let systems = parts.iter().enumerate().filter_map(|(index, part)| {
            let coded = CODE_NAMES
                .iter()
                .find(|(code, ..)| code == part)
                .map(|(_, system, version)| (*system, *version));
            let numbered = |system| {
                Some((
                    system,
                    Some(part.strip_prefix(system)?)
                        .filter(is_version)
                        .or(parts.get(index + 1).copied())?,
                ))
            };
            coded.or_else(|| {
                ["alpine", "ubuntu", "debian"]
                    .into_iter()
                    .find_map(numbered)
            })
        });
        own.into_iter()
            .chain(systems)
            .find(|(product, version)| has_ended(product, version, month))
            .map(|(product, version)| format!("{product} {version}"))
    }
}

fn has_ended(product: &str, version: &str, month: u32) -> bool {
    let numbers = |version: &str| {
        version
            .split('.')
            .map_while(|number| number.parse::<u32>().ok())
            .collect::<Vec<_>>()
    };
    let version = numbers(version);
    let Some((_, lines)) = SUPPORT.iter().find(|(name, _)| *name == product) else {
        return false;
    };
    match lines
        .iter()
        .find(|(line, _)| version.starts_with(&numbers(line)))
    {
        Some((_, end)) => *end < month,
        // `python:3` follows the newest 3.x.
        None => lines
            .first()
            .map(|(oldest, _)| numbers(oldest))
            .is_some_and(|oldest| version < oldest && !oldest.starts_with(&version)),
    }
}

/// The database that answers on a published port.
pub fn database_on(container: &Container, port: &Port) -> Option<&'static str> {
    let by_image = container
        .base
        .as_ref()
        .and_then(|base| Reference::parse(&base.value).database());
    by_image.or_else(|| database_on_port(&port.target))
}
#[cfg(test)]
mod tests {
    use super::Reference;

    #[test]
    fn end_of_life_follows_the_date_the_runtime_and_the_system() {
        let ended = |image, month| Reference::parse(image).ended_release(month);
        assert_eq!(ended("node:20-slim", 202604), None);
        assert_eq!(ended("node:20-slim", 202605).as_deref(), Some("node 20"));
        assert_eq!(
            ended("python:3.13-alpine3.12", 202601).as_deref(),
            Some("alpine 3.12")
        );
        assert_eq!(
            ended("mcr.microsoft.com/devcontainers/python:1-3.8", 202601).as_deref(),
            Some("python 3.8")
        );
        assert_eq!(
            ended(
                "mcr.microsoft.com/devcontainers/typescript-node:1-bookworm",
                202601
            ),
            None
        );
        assert_eq!(ended("python:3", 202601), None);
        assert_eq!(ended("localhost:5000/node", 202601), None);
    }
}
