//! The flags that open the network.

use std::num::NonZeroU16;

use fumehood_policy::{Network, Published};

#[derive(clap::Args)]
#[command(next_help_heading = "Network (none unless it is allowed)")]
pub struct NetworkOptions {
    /// Allow a name, *.suffix, address, range or @group, on ports 80 and 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<String>,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Extent {
    None,
    Open,
}

fn port(text: &str) -> Result<NonZeroU16, &'static str> {
    (text.trim().parse())
        .map_err(|_| "write one port, from 1 to 65535; it is the same inside and outside")
}

impl NetworkOptions {
    pub fn apply(self, network: &mut Network) -> Result<(), String> {
        match self.network {
            Some(Extent::None) => network.close(),
            Some(Extent::Open) => network.open = true,
            None => {}
        }
        network.host_ports.extend(self.host_port);
        network.publish.extend(self.publish);
        (network.allow(self.allow_host.iter().map(String::as_str)))
            .map_err(|error| format!("--allow-host: {error}"))
    }
}
