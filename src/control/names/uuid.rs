use serde::{Deserialize, Serialize};

use crate::lifecycle::identity::MachineIdentity;

/// An SMBIOS UUID, the same in both of its byte orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// `None` also for the placeholders that identify no machine.
    pub fn parse(text: &str) -> Option<Uuid> {
        MachineIdentity::new(Some(text), Vec::new()).has_uuid(text)?;
        let bytes: [u8; 16] = hex::decode(text.trim().replace('-', "")).ok()?.try_into().ok()?;
        let swapped = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|index| bytes[index]);
        Some(Uuid(bytes.min(swapped)))
    }
}

impl TryFrom<String> for Uuid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Uuid, Self::Error> {
        Uuid::parse(&text).ok_or("not a UUID")
    }
}

impl From<Uuid> for String {
    fn from(uuid: Uuid) -> String {
        hex::encode(uuid.0)
    }
}
