//! How far a watermark's floor may rise: to `overlap` before the newest stamp that is not in the
//! future.

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, lenient, problem};

use super::stamp::{Kind, Level, ONE, level_of};

/// A number counts as a time only within the years 2001 to 2286, where no two units overlap.
const EPOCH_MILLIS: std::ops::Range<Level> = 1_000_000_000_000..10_000_000_000_000;

/// The level of one millisecond in a count of seconds, milliseconds, microseconds or nanoseconds.
const EPOCH_UNITS: [Level; 4] = [EPOCH_SECONDS, ONE, ONE * 1000, ONE * 1_000_000];
pub(super) const EPOCH_SECONDS: Level = ONE / 1000;

/// How far behind the newest stamp a document may arrive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overlap {
    /// In milliseconds.
    Time(i64),
    /// In the units of a number's field.
    Amount(Level),
}

/// The inputs from which a run computes the horizon of each page.
pub(super) struct HorizonRules {
    pub(super) kind: Kind,
    /// The server's clock. A later stamp never raises the floor.
    pub(super) now: i64,
    pub(super) overlap: Overlap,
    pub(super) remember: usize,
}

pub(super) struct Horizon {
    /// Levels above this one are in the future.
    pub(super) present: Level,
    /// No more documents are expected below this level.
    pub(super) settled: Level,
    pub(super) warning: Option<Problem>,
}

impl Overlap {
    pub(super) const NONE: Self = Self::Time(0);

    /// Only a watermark on numbers takes an overlap with no unit.
    pub(super) fn read(written: Option<&Value>, follows_numbers: bool) -> Result<Self, Problem> {
        let amount = written
            .filter(|_| follows_numbers)
            .and_then(|value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()));
        match amount {
            Some(amount) if amount > 0.0 && amount.is_finite() => {
                Ok(Self::Amount(level_of(amount)))
            }
            Some(0.0) => Ok(Self::NONE),
            Some(_) => Err(problem!("config_invalid-overlap").at("overlap")),
            None => {
                Ok(Self::Time(lenient::read("overlap", written, lenient::duration)?.unwrap_or(0)))
            }
        }
    }

    pub(super) fn millis(self) -> i64 {
        if let Self::Time(millis) = self { millis } else { 0 }
    }
}

impl HorizonRules {
    /// Returns the levels per millisecond, if the stamps are times. `levels` are those of the rows
    /// from `floor` up.
    pub(super) fn unit(&self, floor: Option<Level>, levels: &[Option<Level>]) -> Option<Level> {
        if self.kind == Kind::Number {
            self.infer_unit(floor, || levels.iter().flatten().copied())
        } else {
            Some(1)
        }
    }

    /// `levels` are the levels of the rows that were scanned from `floor` up.
    pub(super) fn horizon(&self, floor: Option<Level>, levels: &[Option<Level>]) -> Horizon {
        let unit = self.unit(floor, levels);
        let levels = || levels.iter().flatten().copied();
        let present = unit.map_or(Level::MAX, |unit| Level::from(self.now) * unit);
        let overlap = match self.overlap {
            Overlap::NONE => Some(0),
            Overlap::Amount(amount) => Some(amount),
            Overlap::Time(millis) => unit.map(|unit| Level::from(millis) * unit),
        };
        // Stamps exactly at the horizon stay above the floor, so a later tie is still collected.
        let newest = levels().filter(|level| *level <= present).max();
        let settled = newest.zip(overlap).map(|(newest, overlap)| newest.saturating_sub(overlap));
        let warning =
            overlap.is_none().then(|| problem!("watermark_not_date-overlap").at("overlap"));
        Horizon { present, settled: settled.unwrap_or(Level::MIN), warning }
    }

    /// Returns the levels per millisecond, if the numbers are epoch times. They are if the overlap
    /// has a time unit, or if one lies in the past and at most `remember` lie in the future.
    fn infer_unit<I: Iterator<Item = Level>>(
        &self,
        floor: Option<Level>,
        levels: impl Fn() -> I,
    ) -> Option<Level> {
        let (first, unit) = floor
            .into_iter()
            .chain(levels())
            .find_map(|level| Some((level, epoch_unit(level)?)))?;
        let present = Level::from(self.now) * unit;
        let future = levels().filter(|level| *level > present).count();
        (self.overlap.millis() > 0 || first <= present && future <= self.remember).then_some(unit)
    }
}

/// Returns the levels per millisecond, if `level` looks like an epoch time.
pub(super) fn epoch_unit(level: Level) -> Option<Level> {
    EPOCH_UNITS.into_iter().find(|unit| EPOCH_MILLIS.contains(&(level / unit)))
}
