//! What a container costs, with and without fumehood.

use std::io;
use std::path::Path;

use crate::clean_room::bubblewrap;
use crate::race::{command, race, succeed};

const IMPORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/import-test-image");

pub fn start_up(fumehood: &Path) -> io::Result<()> {
    let image = &format!("fumehood-bench-{}", std::process::id());
    succeed(&mut command(IMPORT, &[image]))?;
    let entrants = vec![
        (
            "docker run --rm --network none",
            command("docker", &["run", "--rm", "--network=none", image, "true"]),
        ),
        (
            "fumehood --backend docker",
            command(fumehood, &["run", "--image", image, "--", "true"]),
        ),
        ("bubblewrap", bubblewrap(&["true"])),
        ("fumehood", command(fumehood, &["run", "--", "true"])),
    ];
    let raced = race("Start-up beside a container: true", 40, entrants);
    raced.and(succeed(&mut command("docker", &["rmi", image])))
}
