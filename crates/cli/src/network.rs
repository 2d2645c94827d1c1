//! The flags that open the network.

use std::num::NonZeroU16;
use std::path::Path;

use fumehood_policy::{Network, Published, Secret};
use fumehood_runtime::load::resolve_path;

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Network (none unless it is allowed)")]
pub struct NetworkOptions {
    /// Allow a name, *.suffix, address, range or @group, on ports 80 and 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Narrow a host to some requests, as in 'GET https://example.com/files/**'
    #[arg(long, value_name = "METHOD URL")]
    allow_url: Vec<String>,
    /// Give the command a stand-in for $NAME, and send the real value to this host alone
    #[arg(long, value_name = "NAME@HOST[:PORT]", value_delimiter = ',')]
    secret: Vec<String>,
    /// Take a secret's value from a file, and not from $NAME
    #[arg(long, value_name = "NAME=FILE")]
    secret_file: Vec<String>,
    /// none drops what the policy allows; open allows every public host
    #[arg(long, value_name = "none|open", hide_possible_values = true)]
    network: Option<Extent>,
    /// Let the command reach this port of the host's loopback, as localhost
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = port)]
    host_port: Vec<NonZeroU16>,
    /// Offer this port of the sandbox on the host's loopback
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    publish: Vec<Published>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Extent {
    None,
    Open,
}

fn port(text: &str) -> Result<NonZeroU16, &'static str> {
    (text.trim().parse())
        .map_err(|_| "write one port, from 1 to 65535; it is the same inside and outside")
}

impl NetworkOptions {
    pub fn closes(&self) -> bool {
        matches!(self.network, Some(Extent::None))
    }

    pub fn places(&self, name: &str) -> bool {
        let mut all = self.secret.iter().flat_map(|it| it.parse::<Secret>());
        all.any(|it| it.name == name)
    }

    pub fn secret_files(&self) -> impl Iterator<Item = &Path> {
        (self.secret_file.iter()).filter_map(|it| Some(Path::new(it.split_once('=')?.1)))
    }

    pub fn apply(self, network: &mut Network) -> Result<(), String> {
        match self.network {
            Some(Extent::None) => network.close(),
            Some(Extent::Open) => network.open = true,
            None => {}
        }
        // They are parsed here, since clap would repeat a mistaken one, which may be a secret's value.
        for text in self.secret {
            network
                .secrets
                .insert(text.parse().map_err(|error| format!("--secret: {error}"))?);
        }
        for text in self.secret_file {
            let (name, file) = text
                .split_once('=')
                .ok_or("--secret-file: write NAME=FILE")?;
            let file = resolve_path(".".as_ref(), file.as_ref());
            let file =
                file.map_err(|_| format!("--secret-file: the file for {name} does not exist"))?;
            network.secret_files.insert(name.into(), file);
        }
        for text in self.allow_url {
            network.urls.insert(
                text.parse()
                    .map_err(|error| format!("--allow-url: {error}"))?,
            );
        }
        network.host_ports.extend(self.host_port);
        network.publish.extend(self.publish);
        (network.allow(self.allow_host.iter().map(String::as_str)))
            .map_err(|error| format!("--allow-host: {error}"))
    }
}
