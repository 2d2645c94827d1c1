//! The two kinds of native walls.

mod interface;
pub mod landlock;
mod namespaces;
pub mod orphans;

pub use interface::{Backend, InitHandle, receive};
pub use landlock::Landlock;
pub use namespaces::{Namespaces, Zygote};

pub fn of(kind: fumehood_policy::Backend, zygote: Option<std::rc::Rc<Zygote>>) -> Box<dyn Backend> {
    match kind {
        fumehood_policy::Backend::Landlock => Box::new(Landlock),
        _ => Box::new(Namespaces::with(zygote)),
    }
}
