//! Reads the requests to a host that has a secret or a URL rule. TLS ends here for those hosts alone.

mod authority;
mod cork;
mod counted;
mod credentials;
mod interception;
mod reply;
mod request;
mod scrub;
mod session;
mod trailers;
mod websocket;

pub use interception::Interception;
pub(crate) use session::Session;
