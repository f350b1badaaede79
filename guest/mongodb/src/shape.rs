//! Tells the host where the values of a payload or of a written document come from. From that, the
//! host finds a collector that its own messages would feed. The WIT package describes the form.

use std::collections::BTreeMap;

use eclusa_sdk::Verdict;
use eclusa_sdk::bson::{Bson, RawDocumentBuf, doc};
use eclusa_sdk::json::{Format, Lines};
use eclusa_sdk::serde_json::{self, Value};
use serde::Serialize;

use crate::template::is_known;

/// The path of the whole input or output.
pub(crate) const WHOLE: &str = "";

/// The host limits the size of all that a job declares, so longer values and facts are left out.
const MAX_VALUE_BYTES: usize = 256;
const MAX_FACT_BYTES: usize = 16 << 10;

/// The origin of the value at each path of an output. Every other path is absent.
pub(crate) type Shape = BTreeMap<String, Origin>;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    /// A copy of the input's value at this path.
    Field(String),
    /// A function of the input's values at these paths.
    Computed(Vec<String>),
    Value(Value),
    Absent,
    /// A value that differs each time.
    New,
}

impl Origin {
    pub(crate) fn field(path: &str) -> Self {
        Self::Field(path.into())
    }

    pub(crate) fn constant(value: &Bson) -> Self {
        short_json(value).map_or(Self::Computed(Vec::new()), Self::Value)
    }

    pub(crate) fn unknown() -> Self {
        Self::Computed(vec![WHOLE.into()])
    }

    pub(crate) fn inputs(&mut self) -> &mut [String] {
        match self {
            Self::Field(path) => std::slice::from_mut(path),
            Self::Computed(paths) => paths,
            Self::Value(_) | Self::Absent | Self::New => &mut [],
        }
    }
}

/// The shape of an output that equals its input.
pub(crate) fn unchanged() -> Shape {
    Shape::from([(WHOLE.into(), Origin::field(WHOLE))])
}

/// The value in Extended JSON. `None` if it is long, or is not known before a run.
pub(crate) fn short_json(value: &Bson) -> Option<Value> {
    let holder = is_known(value).then(|| doc! { "": value })?;
    let mut lines = Lines::new(Format::Extended).with_limit(MAX_VALUE_BYTES);
    lines.document(&RawDocumentBuf::try_from(&holder).ok()?, None).ok()?;
    Some(serde_json::from_str::<Value>(lines.as_str().ok()?).ok()?[""].take())
}

pub(crate) fn declare(verdict: &mut Verdict, key: &str, fact: Value) {
    if fact.to_string().len() <= MAX_FACT_BYTES {
        verdict.declare(key, fact);
    }
}
