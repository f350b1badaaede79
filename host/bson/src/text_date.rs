//! Dates as text. They sort by time only if all have the same format and the same offset.

/// For the year, month, day, hour, minute and second: the number of digits, the separators that may
/// come before them, and the smallest and largest value.
const PARTS: [(usize, &str, u32, u32); 6] = [
    (4, "", 0, 9999),
    (2, "-/.", 1, 12),
    (2, "-/.", 1, 31),
    (2, "Tt ", 0, 23),
    (2, ":", 0, 59),
    (2, ":", 0, 59),
];

/// A calendar date with its largest unit first, as in ISO 8601, and any time of day.
#[derive(Clone, Copy, Debug)]
pub struct TextDate<'a> {
    /// The text up to the whole seconds.
    civil: &'a str,
    /// The fraction of a second, with the point or the comma before it.
    fraction: &'a str,
    zone: &'a str,
    parts: [u32; 6],
    count: usize,
    /// In minutes. Text with no zone is in UTC.
    offset: i64,
}

impl<'a> TextDate<'a> {
    /// `None` for text that is not such a date.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = [0; 6];
        let mut count = 0;
        let mut rest = text;
        for (width, separators, min, max) in PARTS {
            let digits = rest.strip_prefix(|c| separators.contains(c)).unwrap_or(rest);
            let Some((part, after)) = number(digits, width) else { break };
            parts[count] = Some(part).filter(|part| (min..=max).contains(part))?;
            count += 1;
            rest = after;
        }
        let civil = &text[..text.len() - rest.len()];
        let decimals = rest.strip_prefix(['.', ',']).filter(|_| count == PARTS.len());
        let zone =
            decimals.map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        let fraction = &rest[..rest.len() - zone.len()];
        (count >= 3).then_some(Self { civil, fraction, zone, parts, count, offset: offset(zone)? })
    }

    /// Finds the first text that would not sort by time among the others. If that text is a date,
    /// also returns the date whose format it conflicts with. Empty text is ignored.
    pub fn disorder(
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Option<(&'a str, Option<&'a str>)> {
        let mut first = None;
        texts.into_iter().filter(|text| !text.is_empty()).find_map(|text| {
            let Some(date) = Self::parse(text) else { return Some((text, None)) };
            let (other, model) = first.get_or_insert((text, date));
            (!date.sorts_with(model)).then_some((text, Some(*other)))
        })
    }

    /// Whether text in these two formats sorts by time. Within one second it may not, if the
    /// fractions differ in length.
    pub fn sorts_with(&self, other: &Self) -> bool {
        let layout = |date: &Self| date.civil.bytes().map(|b| (!b.is_ascii_digit()).then_some(b));
        self.offset == other.offset && layout(self).eq(layout(other))
    }

    /// The local time as `2026-03-01T08:00:00`, without the fraction.
    pub fn local(&self) -> String {
        let [year, month, day, hour, minute, second] = self.parts;
        format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
    }

    /// The original text, without the fraction and the zone.
    pub fn civil(&self) -> &'a str {
        self.civil
    }

    /// The digits after the seconds, with no zero at their end.
    pub fn decimals(&self) -> &'a str {
        self.fraction.get(1..).unwrap_or_default().trim_end_matches('0')
    }

    /// The zone as it is written.
    pub fn zone(&self) -> &'a str {
        self.zone
    }

    /// How far its zone is ahead of UTC, in milliseconds.
    pub fn offset(&self) -> i64 {
        self.offset * 60_000
    }

    /// Its smallest whole unit, in milliseconds.
    pub fn unit(&self) -> i64 {
        [86_400_000, 3_600_000, 60_000, 1000][self.count - 3]
    }

    /// Formats another time in this date's format. `local` is in ISO 8601 and in this date's zone.
    pub fn spell(&self, local: &str) -> String {
        let mut digits = local.chars().filter(char::is_ascii_digit);
        let layout = self.civil.chars().chain(self.fraction.chars());
        let spelt =
            layout.map(|c| if c.is_ascii_digit() { digits.next().unwrap_or('0') } else { c });
        spelt.chain(self.zone.chars()).collect()
    }
}

fn number(text: &str, width: usize) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at_checked(width)?;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some((digits.parse().ok()?, rest))
}

fn offset(zone: &str) -> Option<i64> {
    let zone = zone.strip_prefix(' ').unwrap_or(zone);
    if matches!(zone, "" | "Z" | "z" | "UTC") {
        return Some(0);
    }
    let (hours, rest) = number(zone.strip_prefix(['+', '-'])?, 2)?;
    let (minutes, rest) = match rest {
        "" => (0, ""),
        _ => number(rest.strip_prefix(':').unwrap_or(rest), 2)?,
    };
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    (rest.is_empty() && hours < 24 && minutes < 60)
        .then_some(sign * i64::from(hours * 60 + minutes))
}
