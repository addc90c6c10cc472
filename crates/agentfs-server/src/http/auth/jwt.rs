//! Checking a JWT, and reading an identity from its claims (rule Q1).

use std::{path::Path, sync::Arc};

use agentfs_config::Config;
use agentfs_core::Result;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation, errors::ErrorKind};
use serde_json::Value;

use super::keys::Keys;
use crate::http::{
    refusal::Refusal,
    settings::{JwtSettings, Vars, invalid},
};

/// How far the issuer's clock may be ahead of ours.
const CLOCK_SKEW_SECONDS: u64 = 30;

pub(super) struct Verifier {
    settings: JwtSettings,
    keys: Arc<Keys>,
}

impl Verifier {
    pub(super) async fn start(settings: JwtSettings, config: &Config) -> Result<Self> {
        if settings.vars.is_empty() {
            return Err(invalid(
                "server.jwt: with no vars, all tokens would be one identity. Name a claim for \
                 each variable, as in vars = { user = \"sub\" }",
            ));
        }
        if settings.issuer.is_empty() || settings.audience.is_empty() {
            return Err(invalid("server.jwt: issuer and audience must not be empty"));
        }
        if settings.algorithms.iter().flatten().any(|it| it.family() == AlgorithmFamily::Hmac) {
            return Err(invalid("server.jwt: algorithms takes only those with public keys"));
        }
        Ok(Self { keys: Keys::start(&settings.jwks, config).await?, settings })
    }

    pub(super) fn key_file(&self) -> Option<&Path> {
        self.keys.file()
    }

    pub(super) fn sets(&self, variable: &str) -> bool {
        self.settings.vars.contains_key(variable)
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Vars, Refusal> {
        let claims = self.claims(token).await.map_err(Refusal::unauthenticated)?;
        let mut vars = Vars::new();
        for (variable, claim) in &self.settings.vars {
            let value = text_of(&claims, claim).ok_or_else(|| {
                Refusal::forbidden(format!(
                    "the token has no text or number in the claim {claim:?}"
                ))
            })?;
            vars.insert(variable.clone(), value);
        }
        Ok(vars)
    }

    async fn claims(&self, token: &str) -> Result<Value, String> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| "the token is neither a known one nor a signed JWT")?;
        let is_allowed =
            self.settings.algorithms.as_ref().is_none_or(|it| it.contains(&header.alg));
        if !is_allowed || header.alg.family() == AlgorithmFamily::Hmac {
            return Err(format!("tokens signed with {:?} are not taken", header.alg));
        }
        if header.crit.is_some() {
            return Err("the token needs an extension that is not supported".into());
        }

        let validation = self.validation(header.alg);
        let known = self.keys.for_key_id(header.kid.as_deref()).await;
        for key in known.iter().filter(|key| key.could_have_signed(&header)) {
            match jsonwebtoken::decode(token, &key.public, &validation) {
                Ok(verified) => return Ok(verified.claims),
                Err(error) => match fault_in_claims(error.kind()) {
                    Some(why) => return Err(why),
                    None => continue,
                },
            }
        }
        // The issuer may have changed a key without giving it a new id.
        self.keys.refresh_soon();
        Err("the token is not signed by a key of the issuer".into())
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.validate_nbf = true;
        // The leeway is meant only for `nbf`, but applies to `exp` too. The second setting cancels
        // it there, so that an expired token is never taken.
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.reject_tokens_expiring_in_less_than = CLOCK_SKEW_SECONDS;
        validation
    }
}

/// The reason to refuse a token, if the fault is in its claims. No other key need then be tried.
fn fault_in_claims(fault: &ErrorKind) -> Option<String> {
    Some(match fault {
        // Once the header has been read, the second means an `exp` in the first seconds of 1970.
        ErrorKind::ExpiredSignature | ErrorKind::InvalidToken => "the token has expired".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::InvalidIssuer => "the token is from another issuer".into(),
        ErrorKind::InvalidAudience => "the token is for another audience".into(),
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            format!("the token has no valid claim {claim:?}")
        }
        _ => return None,
    })
}

/// A claim's name may hold dots, as Auth0's URLs do. Otherwise they lead into objects.
fn text_of(claims: &Value, name: &str) -> Option<String> {
    let nested = || name.split('.').try_fold(claims, |object, field| object.get(field));
    match claims.get(name).or_else(nested)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        // Two large ids could be rounded to one float.
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}
