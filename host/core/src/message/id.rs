use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Problem, Result, excerpt, problem};

/// A message's globally unique id: a version 7 UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct MessageId(u128);

impl MessageId {
    /// Messages that are made together share all of their ids but these low bits.
    const INDEX: u128 = 0xFFFF;

    /// The first of a new series of consecutive ids.
    #[doc(hidden)]
    pub fn series() -> Self {
        Self(Uuid::new_v7(uuid::Timestamp::now(uuid::NoContext)).as_u128() & !Self::INDEX)
    }

    /// A version 8 UUID that is derived from the digest.
    #[doc(hidden)]
    pub fn derived(digest: Sha256) -> Self {
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&digest.finalize()[..16]);
        Self(uuid::Builder::from_custom_bytes(bytes).into_uuid().as_u128())
    }

    #[doc(hidden)]
    pub fn to_uuid(self) -> Uuid {
        Uuid::from_u128(self.0)
    }

    /// When the id was made, in milliseconds since 1970.
    #[doc(hidden)]
    pub fn millis(self) -> i64 {
        (self.0 >> 80) as i64
    }

    #[doc(hidden)]
    pub fn nth(self, index: usize) -> Self {
        Self(self.0 + index as u128)
    }

    /// The first id of this id's series, and this id's index in the series.
    #[doc(hidden)]
    pub fn split(self) -> (Self, usize) {
        (Self(self.0 & !Self::INDEX), (self.0 & Self::INDEX) as usize)
    }

    /// The `_id` at `offset` in this series. As in any ObjectId, the seconds come first. The
    /// milliseconds follow, so that new entries go to the end of an index.
    pub(super) fn object_id(self, offset: u64) -> bson::oid::ObjectId {
        let millis = self.millis() as u64;
        let random = ((self.0 >> 64 & 0xFF) << 46 | self.0 >> 16 & ((1 << 46) - 1)) as u64;
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&((millis / 1000) as u32).to_be_bytes());
        bytes[4..].copy_from_slice(&(((millis % 1000) << 54 | random) + offset).to_be_bytes());
        bytes.into()
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_uuid().fmt(f)
    }
}

impl FromStr for MessageId {
    type Err = Problem;

    /// Fails with `not_found` if the text is not a UUID.
    fn from_str(text: &str) -> Result<Self> {
        let id = Uuid::try_parse(text.trim()).map(|id| Self(id.as_u128()));
        id.map_err(|_| problem!("not_found-message", id = excerpt(text)))
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
