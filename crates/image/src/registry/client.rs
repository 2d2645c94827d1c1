//! Asks one registry for a path, logs in when it is challenged, and follows its redirects.
//!
//! A registry chooses where both lead. One that speaks TLS can lead only to TLS, since the services of
//! this machine and its cloud answer anyone in cleartext, and the registry is sent the token that comes.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::header::{HeaderMap, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Certificate, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::credentials::Login;
use super::retry::Failure;
use super::settings::Endpoint;
use crate::source::Document;

const PATIENCE: Duration = Duration::from_secs(30);
const USER_AGENT: &str = concat!("fumehood/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 10;

pub struct Client {
    pub endpoint: Endpoint,
    login: Login,
    /// What a token is asked for, unless the challenge says.
    scope: String,
    /// What the registry is sent: nothing until it has asked.
    pass: Mutex<Login>,
    http: reqwest::Client,
    runtime: Runtime,
}

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

impl Client {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    pub fn new(endpoint: Endpoint, login: Login, repository: &str) -> io::Result<Self> {
        let _ = rustls::crypto::ring::default_provider().install_default();
        let authorities = endpoint.authorities();
        let http = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(PATIENCE)
            .read_timeout(2 * PATIENCE)
            .redirect(redirect::Policy::none())
            .tls_certs_only(authorities.iter().flat_map(|it| Certificate::from_der(it)));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(Self {
            endpoint,
            pass: Mutex::new(match &login {
                Login::Bearer(_) => login.clone(),
                _ => Login::Anonymous,
            }),
            login,
            scope: format!("repository:{repository}:pull"),
            http: http.build().map_err(io::Error::other)?,
            runtime: runtime.enable_all().build()?,
        })
    }

    fn pass(&self) -> MutexGuard<'_, Login> {
        self.pass.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `path` is beneath /v2. Returns only a success.
    pub fn get(&self, path: &str, headers: &HeaderMap) -> Result<Response, Failure> {
        let mut response = self.ask(path, headers)?;
        // Some registries hide what needs a login, and challenge only at their top.
        let may_be_hidden = [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND]
            .contains(&response.status())
            && self.login != Login::Anonymous
            && *self.pass() == Login::Anonymous;
        let top = may_be_hidden
            .then(|| self.ask("", &HeaderMap::new()))
            .transpose()?;
        let challenge = top.as_ref().unwrap_or(&response);
        if challenge.status() == StatusCode::UNAUTHORIZED {
            if challenge.url().origin() != self.url("")?.origin() {
                return Err(Failure::unauthorized(
                    "it leaves logins to another server, which is not sent yours",
                ));
            }
            if let Some(pass) = self.meet(challenge.headers())? {
                *self.pass() = pass;
                response = self.ask(path, headers)?;
            }
        }
        self.succeed(response)
    }

    fn url(&self, path: &str) -> Result<Url, Failure> {
        Url::parse(&format!("{}/v2/{path}", self.endpoint)).map_err(Failure::of_url)
    }

    fn ask(&self, path: &str, headers: &HeaderMap) -> Result<Response, Failure> {
        let pass = self.pass().clone();
        self.follow(self.url(path)?, headers, &pass)
    }

    /// Only the first URL's origin is sent `login`.
    fn follow(
        &self,
        mut url: Url,
        headers: &HeaderMap,
        login: &Login,
    ) -> Result<Response, Failure> {
        let origin = url.origin();
        for _ in 0..MAX_REDIRECTS {
            if url.scheme() != "https" && !self.endpoint.is_insecure {
                return Err(Failure::of_cleartext(&url));
            }
            let request = self.http.get(url.clone()).headers(headers.clone());
            let request = match login {
                Login::Basic(user, password) if url.origin() == origin => {
                    request.basic_auth(user, Some(password))
                }
                Login::Bearer(token) if url.origin() == origin => request.bearer_auth(token),
                _ => request,
            };
            let response = self.runtime.block_on(async { request.send().await })?;
            let next = response
                .headers()
                .get(LOCATION)
                .filter(|_| response.status().is_redirection());
            let Some(next) = next.and_then(|it| it.to_str().ok()) else {
                return Ok(response);
            };
            url = url.join(next).map_err(Failure::of_url)?;
        }
        Err(Failure::new("its redirects do not end"))
    }

    /// What to send the registry next, if its challenge can be met.
    fn meet(&self, headers: &HeaderMap) -> Result<Option<Login>, Failure> {
        let said = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .flat_map(|it| it.to_str());
        let mut challenges = said.flat_map(http_auth::parse_challenges).flatten();
        let bearer = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let (Some(bearer), Login::Anonymous | Login::Basic(..)) = (bearer, &self.login) else {
            return Ok(Some(self.login.clone()).filter(|it| *it != *self.pass()));
        };
        let given = |name: &str| {
            let mut all = bearer.params.iter();
            Some(
                all.find(|(it, _)| it.eq_ignore_ascii_case(name))?
                    .1
                    .to_unescaped(),
            )
        };
        let mut realm = Url::parse(&given("realm").unwrap_or_default()).map_err(Failure::of_url)?;
        if self.endpoint.is_tls && realm.scheme() != "https" && self.login != Login::Anonymous {
            return Err(Failure::new("it asks for your login in cleartext"));
        }
        let scope = given("scope").unwrap_or(self.scope.clone());
        let scopes = scope.split(' ').map(|it| ("scope", it.to_owned()));
        (realm.query_pairs_mut())
            .extend_pairs(scopes.chain(given("service").map(|it| ("service", it))));
        let answer = self.succeed(self.follow(realm, &HeaderMap::new(), &self.login)?)?;
        let granted = serde_json::from_slice(&self.read(answer)?).ok();
        let token = granted
            .and_then(|it: Granted| it.token.filter(|it| !it.is_empty()).or(it.access_token));
        (token.map(|it| Some(Login::Bearer(it))))
            .ok_or_else(|| Failure::unauthorized("it gave no token"))
    }

    fn succeed(&self, response: Response) -> Result<Response, Failure> {
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(Failure::of_answer(
                status,
                &self.read(response).unwrap_or_default(),
            )),
        }
    }

    pub fn read_pieces(
        &self,
        mut response: Response,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Failure> {
        while let Some(piece) = self.runtime.block_on(response.chunk())? {
            take(&piece)?;
        }
        Ok(())
    }

    /// All of a short answer.
    pub fn read(&self, response: Response) -> Result<Vec<u8>, Failure> {
        let mut whole = Document::default();
        self.read_pieces(response, |piece| whole.write_all(piece))?;
        Ok(whole.0)
    }
}
