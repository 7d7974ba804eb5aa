//! Time zones: their names, and the way between an instant and a local time.
//!
//! Instants and local times are both counted in seconds since 1970.

use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::{OffsetComponents, TZ_VARIANTS, Tz};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

use crate::error::{Result, error, quoted};

/// The zone in the Arrow type of a TIMESTAMP WITH TIME ZONE. Such a value is an instant, and is
/// shown in the session's zone.
pub const INSTANT_ZONE: &str = "+00:00";

pub const DAY_SECONDS: i64 = 86_400;
/// `java.util.TimeZone` starts here.
pub const YEAR_1900: i64 = -2_208_988_800;
/// The zone tables end here.
const YEAR_2100: i64 = 4_102_444_800;
/// Any 28 years between two centuries hold a year of each calendar.
const LAST_CYCLE_OF_YEARS: std::ops::Range<i32> = 2072..2100;

/// A time zone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Zone {
    /// So many seconds east of UTC.
    Fixed(i64),
    Named {
        zone: Tz,
        rules: ZoneRules,
    },
}

/// Whose idea of a zone's history applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ZoneRules {
    /// The time zone database.
    Standard,
    /// `java.util.TimeZone` knows nothing before 1900, and uses today's standard offset there.
    LegacyJava,
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads a zone's name in any case, an offset such as `GMT+08:00`, or one of Java's usual
    /// abbreviations.
    pub fn parse(name: &str, rules: ZoneRules) -> Option<Self> {
        let upper = name.to_ascii_uppercase();
        let offset = upper.trim_start_matches("GMT").trim_start_matches("UTC");
        if matches!(offset, "" | "Z" | "ETC/UTC") {
            return Some(Self::UTC);
        }
        if let Some(seconds) = offset_seconds(offset.as_bytes()) {
            return Some(Self::Fixed(seconds));
        }
        let full_name = match upper.as_str() {
            "PST" => "America/Los_Angeles",
            "CST" => "America/Chicago",
            "CTT" => "Asia/Shanghai",
            "JST" => "Asia/Tokyo",
            "IST" => "Asia/Kolkata",
            "ECT" => "Europe/Paris",
            "AET" => "Australia/Sydney",
            _ => name,
        };
        let in_any_case = || {
            let mut all = TZ_VARIANTS.iter().copied();
            all.find(|zone| zone.name().eq_ignore_ascii_case(name))
        };
        let zone = full_name.parse().ok().or_else(in_any_case)?;
        Some(Self::Named { zone, rules })
    }

    /// Reads a zone that a statement names.
    pub fn named(name: &str) -> Result<Self> {
        let zone = Self::parse(name, ZoneRules::Standard).filter(|_| !name.is_empty());
        zone.ok_or_else(|| {
            error!(
                Invalid,
                "unknown time zone {}. Give a name such as 'Asia/Shanghai', or an offset such as '+08:00'",
                quoted(name)
            )
        })
    }

    /// Its name as Arrow reads it.
    pub fn name(self) -> String {
        match self {
            Self::Named { zone, .. } => zone.name().into(),
            Self::Fixed(0) => "UTC".into(),
            Self::Fixed(seconds) => {
                let sign = if seconds < 0 { '-' } else { '+' };
                let minutes = seconds.abs() / 60;
                format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        }
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i64 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Named { zone, rules } => offset_in_zone(zone, rules, instant),
        }
    }

    /// The offset that holds from a day before a time to a day after it, if one does. No offset is
    /// as long as a day, so the time may be an instant or a local one.
    pub fn steady_offset(self, time: i64) -> Option<i64> {
        let (before, after) = self.offsets_around(time);
        (before == after).then_some(before)
    }

    /// Seconds east of UTC at a local time. As in DuckDB and Postgres, a time that the clocks
    /// skipped has the offset from before that, and one that they repeated is the later of the two.
    #[inline]
    pub fn offset_of_local(self, local: i64) -> i64 {
        let (before, after) = self.offsets_around(local);
        if before == after || self.fits(local, after) {
            after
        } else {
            before
        }
    }

    /// Whether the clocks ever showed a local time while they had this offset.
    #[inline]
    pub fn fits(self, local: i64, offset: i64) -> bool {
        self.offset_at(local.saturating_sub(offset)) == offset
    }

    #[inline]
    fn offsets_around(self, time: i64) -> (i64, i64) {
        let before = self.offset_at(time.saturating_sub(DAY_SECONDS));
        let after = self.offset_at(time.saturating_add(DAY_SECONDS));
        (before, after)
    }

    /// Reads a timestamp, which is a local time in this zone unless it ends in a zone of its own.
    pub fn read_time(self, text: &str) -> Result<DateTime<Utc>> {
        let (local, zone) = split_zone(text.trim());
        let zone = zone.map_or(Ok(self), Self::named)?;
        let time = string_to_datetime(&Utc, local).ok().and_then(|local| {
            local.checked_sub_signed(TimeDelta::seconds(zone.offset_of_local(local.timestamp())))
        });
        time.ok_or_else(|| {
            error!(
                Invalid,
                "{} is not a timestamp, such as '2024-01-31 12:00:00+08:00'",
                quoted(text)
            )
        })
    }
}

/// Parts a timestamp from the zone that follows its time.
fn split_zone(text: &str) -> (&str, Option<&str>) {
    const TIME_START: usize = "2024-01-31 ".len();
    let time = text.get(TIME_START..).unwrap_or_default();
    match time.find(|c: char| !matches!(c, '0'..='9' | ':' | '.')) {
        Some(length) => {
            let (local, zone) = text.split_at(TIME_START + length);
            (local.trim_end(), Some(zone.trim_start()))
        }
        None => (text, None),
    }
}

/// Reads `+08:00`, `-0530` or `+8`.
pub fn offset_seconds(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'+', digits @ ..] => (1, digits),
        [b'-', digits @ ..] => (-1, digits),
        _ => return None,
    };
    let [hour_tens, hour_ones, minute_tens, minute_ones] = match *digits {
        [hour] | [hour, b':'] => [b'0', hour, b'0', b'0'],
        [tens, ones] | [tens, ones, b':'] => [tens, ones, b'0', b'0'],
        [hour, b':', tens, ones] => [b'0', hour, tens, ones],
        [a, b, c, d] | [a, b, b':', c, d] => [a, b, c, d],
        _ => return None,
    };
    let digit = |byte: u8| char::from(byte).to_digit(10).map(i64::from);
    let hours = digit(hour_tens)? * 10 + digit(hour_ones)?;
    let minutes = digit(minute_tens)? * 10 + digit(minute_ones)?;
    (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
}

fn offset_in_zone(zone: Tz, rules: ZoneRules, instant: i64) -> i64 {
    let offset_at = |instant| {
        let time = DateTime::from_timestamp(instant, 0).unwrap_or_default();
        zone.offset_from_utc_datetime(&time.naive_utc())
    };
    if instant < YEAR_1900 && rules == ZoneRules::LegacyJava {
        // Ireland's winter counts as negative daylight time in the tables, and as standard time in
        // Java.
        let winter = offset_at(YEAR_2100 - DAY_SECONDS);
        let negative_daylight = winter.dst_offset().min(TimeDelta::zero());
        return (winter.base_utc_offset() + negative_daylight).num_seconds();
    }
    let within_tables = match instant {
        YEAR_2100.. => same_day_before_2100(instant).unwrap_or(0),
        _ => instant,
    };
    offset_at(within_tables).fix().local_minus_utc().into()
}

/// The same moment in a year with the same calendar, where the same daylight-saving rules apply.
fn same_day_before_2100(instant: i64) -> Option<i64> {
    let time = DateTime::from_timestamp(instant, 0)?;
    let shape =
        |year| NaiveDate::from_ymd_opt(year, 1, 1).map(|day| (day.weekday(), day.leap_year()));
    let twin = LAST_CYCLE_OF_YEARS
        .into_iter()
        .find(|&year| shape(year) == shape(time.year()))?;
    Some(time.with_year(twin)?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_as_offsets() {
        let name = |given| Zone::named(given).ok().map(Zone::name);
        assert_eq!(name("asia/tokyo").unwrap(), "Asia/Tokyo");
        assert_eq!(name("GMT-3:30").unwrap(), "-03:30");
        assert_eq!(name("+0800").unwrap(), "+08:00");
        assert_eq!(name("utc").unwrap(), "UTC");
        for unknown in ["", "+24", "+08:60", "+08:0", "Mars/Olympus"] {
            assert_eq!(name(unknown), None, "{unknown}");
        }
    }

    #[test]
    fn skipped_and_repeated_times_are_instants() {
        let zone = Zone::named("America/New_York").unwrap();
        let read = |text| zone.read_time(text).unwrap().naive_utc().to_string();
        assert_eq!(read("2024-03-10 02:30:00"), "2024-03-10 07:30:00");
        assert_eq!(read("2024-11-03 01:30:00"), "2024-11-03 06:30:00");
        assert_eq!(read("2024-11-03 01:30:00-04"), "2024-11-03 05:30:00");
    }
}
