//! Where a paged job begins while it has no checkpoint.

use eclusa_sdk::bson::Bson;
use eclusa_sdk::{Problem, problem};

use super::horizon::epoch_unit;
use super::position::Position;
use super::query::Query;
use super::sample::{self, DateSample};
use super::session::Session;
use super::stamp::{Kind, Level, ONE, Stamp};
use super::watermark::Condition;

/// Returns `None` while the field has no value that shows the format or unit of the start. There is
/// then nothing to collect either.
pub(super) fn position(
    session: &Session,
    query: &Query,
    condition: &Condition,
    date_sample: &DateSample,
) -> Result<Option<Position>, Problem> {
    let at = |floor| Some(Position::at(floor, condition.inclusive));
    if let Some(value) = session.run.start_value() {
        let stamp = Stamp::from_bson(value.clone()).filter(|stamp| stamp.kind() == condition.kind);
        return stamp.map(at).ok_or_else(|| invalid_start(&value));
    }
    let start = session.run.start();
    let millis = start.map_or(0, |start| start.timestamp_millis());
    Ok(match (condition.kind, start) {
        (Kind::Date, _) => at(Stamp::Date(millis)),
        (Kind::Text, _) => date_sample.format_instant(millis).and_then(at),
        // The smallest value of a second is not before that second, so include it even with `$gt`.
        (Kind::ObjectId, _) => Some(Position::at(Stamp::object_id_at(millis), true)),
        (Kind::Timestamp, _) => Some(Position::at(Stamp::timestamp_at(millis), true)),
        (Kind::Number, None) => Some(Position::at(Stamp::number(f64::NEG_INFINITY), true)),
        (Kind::Number, Some(start)) => {
            let newest = sample::newest(session, query, condition)?;
            let levels = Vec::from_iter(newest.iter().filter_map(Stamp::level));
            match levels.iter().copied().find_map(epoch_unit) {
                Some(unit) => at(epoch(Level::from(millis) * unit)),
                None if levels.is_empty() => None,
                None => return Err(invalid_start(&start.into())),
            }
        }
    })
}

fn epoch(level: Level) -> Stamp {
    match i64::try_from(level / ONE) {
        Ok(whole) if level % ONE == 0 => Stamp::Integer(whole),
        _ => Stamp::number(level as f64 / ONE as f64),
    }
}

pub(super) fn invalid_start(start: &Bson) -> Problem {
    problem!("checkpoint_mismatch-start", found = start.to_string())
}
