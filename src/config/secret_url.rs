//! A URL that is itself a credential, as many webhooks' are.

use std::fmt;
use std::str::FromStr;

use url::Url;

use super::WebUrl;
use super::values::{Invalid, text_value};
use crate::faults::{MASK, Secret};

/// It shows as a mask, and keeps a slash at its end.
#[derive(Clone, PartialEq)]
pub struct SecretUrl(Url);

impl FromStr for SecretUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse::<WebUrl>()?;
        let url = Url::parse(text).map_err(|_| Invalid("expected a URL"))?;
        // Masking a bare origin would hide it where it stands for the server or a registry.
        if url.path() != "/" || url.query().is_some() {
            Secret::new(text);
            Secret::new(url.as_str());
        }
        Ok(SecretUrl(url))
    }
}

impl SecretUrl {
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}
text_value!(SecretUrl, {"type": "string", "format": "uri"});
