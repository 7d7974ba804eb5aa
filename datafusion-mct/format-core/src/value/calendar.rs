//! Recovers the date and time that a writer was given, from the zone and calendar that it stored
//! them in.

use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz};
use mct_common::error::{Result, error, quoted};

use super::parse_time;

const DAY_SECONDS: i64 = 86_400;
/// 1582-10-15, the first day of the Gregorian calendar.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// Before the year 1, so no Java writer counts an earlier day.
const EARLIEST_HYBRID_DAY: i64 = -1_000_000;
/// The days from 1 March of the Julian year 0 to 1970.
const JULIAN_DAYS_TO_1970: i64 = 719_470;
const DAYS_IN_FOUR_JULIAN_YEARS: i64 = 1461;
/// Any 28 years between two centuries hold a year of each calendar.
const LAST_CYCLE_OF_YEARS: std::ops::Range<i32> = 2072..2100;
/// `java.util.TimeZone` starts here. It is in seconds, as is the next.
const YEAR_1900: i64 = -2_208_988_800;
/// The zone tables end here.
const YEAR_2100: i64 = 4_102_444_800;

/// Older Java writers count early days in the Julian calendar. Returns the proleptic day with the
/// same name.
#[inline]
pub fn from_hybrid_day(day: i64) -> i64 {
    if !(EARLIEST_HYBRID_DAY..FIRST_GREGORIAN_DAY).contains(&day) {
        return day;
    }
    // Years start on 1 March here, so that a leap day ends its year.
    let year = (4 * (day + JULIAN_DAYS_TO_1970) + 3).div_euclid(DAYS_IN_FOUR_JULIAN_YEARS);
    // The calendars drift by a day in each century that 400 doesn't divide, and agree in the third.
    day - (year.div_euclid(100) - year.div_euclid(400) - 2)
}

/// As [`from_hybrid_day`], for seconds since 1970.
#[inline]
pub fn from_hybrid_seconds(seconds: i64) -> i64 {
    from_hybrid_day(seconds.div_euclid(DAY_SECONDS)) * DAY_SECONDS + seconds.rem_euclid(DAY_SECONDS)
}

/// The time zone of a file's writer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Zone {
    /// So many seconds east of UTC.
    Fixed(i64),
    Named {
        zone: Tz,
        rules: ZoneRules,
    },
}

/// Whose idea of a zone's history a writer had.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ZoneRules {
    /// The time zone database.
    Standard,
    /// `java.util.TimeZone` knows nothing before 1900, and uses today's standard offset there.
    LegacyJava,
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads a zone's name, an offset such as `GMT+08:00`, or one of Java's usual abbreviations.
    pub fn parse(name: &str, rules: ZoneRules) -> Result<Self> {
        let offset = name.trim_start_matches("GMT").trim_start_matches("UTC");
        if matches!(offset, "" | "Z" | "Etc/UTC") {
            return Ok(Self::UTC);
        }
        if let Some(seconds) = parse_time::offset_seconds(offset.as_bytes()) {
            return Ok(Self::Fixed(seconds));
        }
        let full_name = match name {
            "PST" => "America/Los_Angeles",
            "CST" => "America/Chicago",
            "CTT" => "Asia/Shanghai",
            "JST" => "Asia/Tokyo",
            "IST" => "Asia/Kolkata",
            "ECT" => "Europe/Paris",
            "AET" => "Australia/Sydney",
            other => other,
        };
        let zone = full_name.parse().map_err(|_| {
            error!(
                BadData,
                "the writer's time zone {} is unknown",
                quoted(name)
            )
        })?;
        Ok(Self::Named { zone, rules })
    }

    /// The instant with the date and time in this zone that `java.util.GregorianCalendar` gives
    /// `instant`.
    pub fn proleptic_instant(self, instant: i64) -> i64 {
        if instant >= YEAR_1900 {
            return instant;
        }
        let in_java = match self {
            Self::Named { zone, .. } => Self::Named {
                zone,
                rules: ZoneRules::LegacyJava,
            },
            fixed => fixed,
        };
        let local = from_hybrid_seconds(instant.saturating_add(in_java.offset_at(instant)));
        // The offset depends on the instant, which is first estimated from the local time.
        local - self.offset_at(local - self.offset_at(local))
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i64 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Named { zone, rules } => offset_in_zone(zone, rules, instant),
        }
    }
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
        let negative_daylight = winter.dst_offset().min(chrono::TimeDelta::zero());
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

    fn day(year: i32, month: u32, day: u32) -> i64 {
        NaiveDate::from_ymd_opt(year, month, day)
            .unwrap()
            .to_epoch_days()
            .into()
    }

    #[test]
    fn julian_days_keep_their_names() {
        assert_eq!(from_hybrid_day(FIRST_GREGORIAN_DAY), day(1582, 10, 15));
        assert_eq!(from_hybrid_day(FIRST_GREGORIAN_DAY - 1), day(1582, 10, 4));
        assert_eq!(from_hybrid_day(-719_164), day(1, 1, 1));
        assert_eq!(from_hybrid_day(day(1000, 3, 7)), day(1000, 3, 1));
        assert_eq!(from_hybrid_day(day(1000, 3, 5)), day(1000, 2, 28));
    }

    #[test]
    fn zones_reach_from_year_1_to_9999() {
        let offset = |name, rules, year, month| {
            Zone::parse(name, rules)
                .unwrap()
                .offset_at(day(year, month, 1) * DAY_SECONDS)
        };
        assert_eq!(
            offset("GMT+08:00", ZoneRules::LegacyJava, 2024, 1),
            8 * 3600
        );
        assert_eq!(
            offset("America/Los_Angeles", ZoneRules::LegacyJava, 9999, 7),
            -7 * 3600
        );
        assert_eq!(
            offset("Asia/Shanghai", ZoneRules::LegacyJava, 1, 1),
            8 * 3600
        );
        assert_eq!(
            offset("Asia/Shanghai", ZoneRules::Standard, 1, 1),
            8 * 3600 + 343
        );
    }
}
