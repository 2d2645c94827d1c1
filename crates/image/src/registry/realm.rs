//! Whether a registry's login may go where its challenge leads.
//!
//! The client follows redirects when it asks for a challenge, and then sends the login to any realm.

use reqwest::header::{LOCATION, WWW_AUTHENTICATE};
use reqwest::{Certificate, Client, redirect};

use super::settings::Endpoint;

const MAX_REDIRECTS: usize = 10;

/// Why the login must be held back, if it must.
pub async fn objection(
    endpoint: &Endpoint,
    client: reqwest::ClientBuilder,
) -> reqwest::Result<Option<&'static str>> {
    let within_the_origin = redirect::Policy::custom(|attempt| {
        let (before, origin) = (attempt.previous(), attempt.url().origin());
        match before.len() < MAX_REDIRECTS && before.iter().all(|it| it.origin() == origin) {
            true => attempt.follow(),
            false => attempt.stop(),
        }
    });
    let authorities = endpoint.authorities();
    let client: Client = client
        .redirect(within_the_origin)
        .tls_certs_only(authorities.iter().flat_map(|it| Certificate::from_der(it)))
        .build()?;
    let answer = client.get(format!("{endpoint}/v2/")).send().await?;
    if answer.status().is_redirection() && answer.headers().contains_key(LOCATION) {
        return Ok(Some("it leaves logins to another server"));
    }
    let mut challenges = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    let is_in_cleartext = challenges.any(|it| {
        let text = it.as_bytes().to_ascii_lowercase();
        text.windows(5).any(|it| it == b"http:")
    });
    Ok((endpoint.is_tls && is_in_cleartext).then_some("it asks for the login in cleartext"))
}
