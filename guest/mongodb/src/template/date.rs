//! `{"$date": {"from": …, "format": …, "zone": …}}`: converts a date from another format.

use eclusa_sdk::{Problem, date, problem, serde_json};

use super::render::Unwrapped;
use super::{Bindings, Template};

pub(super) struct Conversion<'t>(&'t [(String, Template)]);

impl<'t> Conversion<'t> {
    /// `None` unless these fields are a `$date` wrapper with `from`.
    pub(super) fn of(fields: &'t [(String, Template)]) -> Option<Self> {
        match fields {
            [(key, Template::Object(parts))] if key == "$date" => {
                parts.iter().any(|(name, _)| name == "from").then_some(Self(parts))
            }
            _ => None,
        }
    }

    /// In milliseconds since 1970.
    pub(super) fn millis(&self, bindings: &impl Bindings) -> Result<i64, Problem> {
        self.convert(&self.part("from", bindings)?.unwrap_or_default(), bindings)
    }

    /// Fails if the keys, the format or the zone are invalid, so that no value could be converted.
    fn check(&self, variables: &impl Bindings) -> Result<(), Problem> {
        let is_known = |name: &str| matches!(name, "from" | "format" | "zone");
        if let Some((name, _)) = self.0.iter().find(|(name, _)| !is_known(name)) {
            return Err(problem!("config_invalid-date_key", name = name.as_str()));
        }
        let refusal = self.convert("", variables).err();
        refusal.filter(|problem| problem.code() == "config_invalid").map_or(Ok(()), Err)
    }

    fn convert(&self, text: &str, bindings: &impl Bindings) -> Result<i64, Problem> {
        let format = self.part("format", bindings)?.unwrap_or_default();
        date::convert(text, &format, self.part("zone", bindings)?.as_deref())
    }

    /// Renders one option: the content of a string, or the digits of a number.
    fn part(&self, name: &str, bindings: &impl Bindings) -> Result<Option<String>, Problem> {
        let Some((_, part)) = self.0.iter().find(|(key, _)| key == name) else { return Ok(None) };
        let mut json = String::new();
        part.render(&Unwrapped(bindings), &mut json)?;
        Ok(Some(serde_json::from_str(&json).unwrap_or(json)))
    }
}

impl Template {
    /// Checks the format and the zone of each date within, as far as the variables decide them.
    pub(crate) fn check_dates(&self, variables: &impl Bindings) -> Result<(), Problem> {
        if let Self::Object(fields) = self
            && let Some(conversion) = Conversion::of(fields)
        {
            conversion.check(variables)?;
        }
        self.children().try_for_each(|child| child.check_dates(variables))
    }
}
