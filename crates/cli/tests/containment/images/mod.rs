//! A root that comes from an image.

mod cache;
mod engine;
mod hostile;
mod lasting;
mod root;
mod walls;

use crate::lab::{Lab, Ran, as_everyone};
use crate::stored::Tidy;

/// Makes the layout `folder` with [the script](layout.py), and returns the digest of its first image.
pub fn layout(lab: &Lab, folder: &str, statements: &str) -> String {
    let arguments = [include_str!("layout.py"), folder, statements];
    lab.host_with(r#"python3 -c "$@""#, &arguments).ok().into()
}

/// The layout `./image`, with busybox beneath `layers`.
fn with_layers(lab: &Lab, layers: &str) -> String {
    layout(lab, "image", &format!("image(busybox(), {layers})"))
}

fn inside(lab: &Lab, options: &str, line: &str) -> Ran {
    lab.inside(&format!("--rootfs ./image {options}"), line)
}

fn in_each_lab(test: impl Fn(&Lab)) {
    as_everyone(|lab| test(Tidy(lab).0));
}

/// How many entries a folder of the cache has, beside locks.
fn count(lab: &Lab, folder: &str) -> usize {
    let entries = std::fs::read_dir(lab.home.join(".cache/fumehood/images").join(folder));
    let entries = entries.into_iter().flatten().flatten();
    entries.filter(|it| it.path().extension().is_none()).count()
}
