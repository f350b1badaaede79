//! The setting `by`: how far a number may move and still be held back.

use std::borrow::Cow;
use std::collections::BTreeMap;

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, json, problem};

use crate::decimal::Decimal;

pub(crate) enum Band {
    Width(Decimal),
    /// By the value of the first key. A table within it is by the value of the next key.
    Table(BTreeMap<String, Band>),
}

impl Band {
    /// `levels` is the number of keys, which is how deeply tables may nest.
    pub(crate) fn read(value: &Value, levels: usize) -> Result<Self, Problem> {
        let Value::Object(table) = value else {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
            let width = Decimal::parse(&text).filter(|width| !width.is_negative());
            let invalid = || problem!("config_invalid-band", found = json::excerpt(&text));
            return width.map(Self::Width).ok_or_else(invalid);
        };
        let levels = levels.checked_sub(1).ok_or_else(|| problem!("config_invalid-band_table"))?;
        let entries = table.iter().map(|(key, band)| Ok((key.clone(), Self::read(band, levels)?)));
        entries.collect::<Result<_, _>>().map(Self::Table)
    }

    /// The width for the key that has these values, or else the nearest default.
    pub(crate) fn width(&self, key: &[Cow<str>]) -> Option<&Decimal> {
        match self {
            Self::Width(width) => Some(width),
            Self::Table(table) => {
                let (first, rest) = key.split_first()?;
                [first, "default"].into_iter().find_map(|name| table.get(name)?.width(rest))
            }
        }
    }
}
