//! ISO 8601 text for every instant that BSON can hold, in milliseconds since 1970.
//!
//! Date libraries stop at the year 9999 or so, and a stored date must never be an error.

mod convert;

pub use convert::{check_epoch, convert};

use crate::Problem;
use crate::bindings::eclusa::connector::runtime;

const DAY: i64 = 86_400_000;
/// The Gregorian calendar repeats every 400 years, which have this many days.
const CYCLE: i64 = 146_097;
/// Days from 1 March of the year 0 to 1970. Starting in March puts the leap day last.
const EPOCH: i64 = 719_468;

/// Formats as `2026-03-01T08:00:00.000Z`, or outside the years 0 to 9999 as `+010000-01-01T…`.
pub fn format(millis: i64) -> String {
    let mut text = Vec::new();
    write(millis, &mut text);
    text.into_iter().map(char::from).collect()
}

pub(crate) fn write(millis: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil(millis.div_euclid(DAY));
    let time = millis.rem_euclid(DAY) as u32;
    let mut text = *b"0000-00-00T00:00:00.000Z";
    let mut put = |at: usize, pair: u32| {
        text[at] = b'0' + (pair / 10) as u8;
        text[at + 1] = b'0' + (pair % 10) as u8;
    };
    put(5, month);
    put(8, day);
    put(11, time / 3_600_000);
    put(14, time / 60_000 % 60);
    put(17, time / 1000 % 60);
    put(20, time % 1000 / 10);
    put(21, time % 100);
    if let Ok(year @ 0..=9999) = u32::try_from(year) {
        put(0, year / 100);
        put(2, year % 100);
        out.extend_from_slice(&text);
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
        out.extend_from_slice(&text[4..]);
    }
}

/// The time at which the call's messages count as handled. Unlike a clock, it stays the same when a
/// batch of unknown outcome is delivered again.
pub fn call_time() -> i64 {
    runtime::call_time()
}

/// The start and the end of the period that holds an instant. `length` is a duration, counted from
/// midnight in `zone`, or a cron expression that names the start of each period.
///
/// # Errors
///
/// `config_invalid` if the length or the zone is invalid.
pub fn period(length: &str, zone: &str, at: i64) -> Result<std::ops::Range<i64>, Problem> {
    let (start, end) = runtime::period(length, zone, at)?;
    Ok(start..end)
}

/// Reads `2026-03-01`, then optionally `T` or a space, `08:00`, seconds, a fraction
/// and a zone (`Z`, `-03`, `-0300`, `-03:00`). No zone means UTC. Digits past the
/// millisecond are dropped.
pub fn parse(text: &str) -> Option<i64> {
    let mut text = Scanner(text.trim().as_bytes());
    let year = match text.sign() {
        Some(sign) => sign * text.digits(6, 9)?,
        None => text.digits(4, 4)?,
    };
    let month = text.after(b"-")?;
    let day = text.after(b"-")?;
    let days = days(year, month, day);
    if civil(days) != (year, month as u32, day as u32) {
        return None;
    }
    let time = if text.0.is_empty() { 0 } else { text.time()? - text.offset()? };
    let millis = i128::from(days) * i128::from(DAY) + i128::from(time);
    text.0.is_empty().then_some(millis)?.try_into().ok()
}

/// Parses text on the host with a `strftime` pattern, such as `%d/%m/%Y %H:%M`. Text with no offset
/// of its own is in `zone`: an IANA name, or an offset such as `-03:00`.
///
/// # Errors
///
/// `config_invalid` if the pattern or the zone is invalid, and `value_invalid` if the text does not
/// match.
pub fn parse_with(text: &str, pattern: &str, zone: &str) -> Result<i64, Problem> {
    Ok(runtime::parse_date(text, pattern, zone)?)
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(b, _)| any_of.contains(b))?;
        self.0 = rest;
        Some(*first)
    }

    fn sign(&mut self) -> Option<i64> {
        self.eat(b"+-").map(|sign| if sign == b'-' { -1 } else { 1 })
    }

    fn digits(&mut self, min: usize, max: usize) -> Option<i64> {
        let count = self.0.iter().take(max).take_while(|b| b.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= min).then(|| digits.iter().fold(0, |n, b| n * 10 + i64::from(b - b'0')))
    }

    /// Two digits after a separator.
    fn after(&mut self, separators: &[u8]) -> Option<i64> {
        self.eat(separators)?;
        self.digits(2, 2)
    }

    fn time(&mut self) -> Option<i64> {
        let hour = self.after(b"Tt ")?;
        let minute = self.after(b":")?;
        let mut second = 0;
        let mut milli = 0;
        if self.eat(b":").is_some() {
            second = self.digits(2, 2)?;
            if self.eat(b".,").is_some() {
                milli = self.digits(1, 1)? * 100;
                milli += self.digits(0, 1)? * 10 + self.digits(0, 1)?;
                self.digits(0, 18);
            }
        }
        let valid = hour < 24 && minute < 60 && second < 60;
        valid.then_some(((hour * 60 + minute) * 60 + second) * 1000 + milli)
    }

    fn offset(&mut self) -> Option<i64> {
        self.eat(b" ");
        let Some(sign) = self.sign() else {
            self.eat(b"Zz");
            return Some(0);
        };
        let hours = self.digits(2, 2)?;
        let bare = self.eat(b":").is_none() && self.0.is_empty();
        let minutes = if bare { 0 } else { self.digits(2, 2)? };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) * 60_000)
    }
}

/// Days since 1970, as year, month and day.
fn civil(days: i64) -> (i64, u32, u32) {
    let cycle = (days + EPOCH).div_euclid(CYCLE);
    let day = (days + EPOCH).rem_euclid(CYCLE) as u32;
    // In quarter days, a century and a year each have a whole length.
    let century = (4 * day + 3) / CYCLE as u32;
    let day = (4 * day + 3) % CYCLE as u32 / 4;
    let year = (4 * day + 3) / 1461;
    let day = (4 * day + 3) % 1461 / 4;
    // From March on, every five months have 153 days.
    let month = (5 * day + 2) / 153;
    let day = (5 * day + 2) % 153 / 5;
    let year = cycle * 400 + i64::from(century * 100 + year + u32::from(month >= 10));
    (year, (month + 2) % 12 + 1, day + 1)
}

fn days(year: i64, month: i64, day: i64) -> i64 {
    let year = year - i64::from(month < 3);
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 1 - EPOCH
}
