//! Recovers the date and time that a writer was given, from the zone and calendar that it stored them in.

use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz};
use mct_common::error::{Result, error, quoted};

use super::parse;

const DAY_SECONDS: i64 = 86_400;
/// 1582-10-15, the first day of the Gregorian calendar.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const YEAR_1900: i64 = -2_208_988_800;
/// The zone tables end here.
const YEAR_2100: i64 = 4_102_444_800;

/// Older Java writers count early days in the Julian calendar. Returns the proleptic day with the same name.
pub fn from_hybrid_day(day: i64) -> i64 {
    if !(-1_000_000..FIRST_GREGORIAN_DAY).contains(&day) {
        return day;
    }
    // Days since 1 March of year 0, Julian. The calendars drift by a day in each century that 400 doesn't divide.
    let year = (4 * (day + 719_470) + 3).div_euclid(1461);
    day - (year.div_euclid(100) - year.div_euclid(400) - 2)
}

pub fn from_hybrid_seconds(seconds: i64) -> i64 {
    from_hybrid_day(seconds.div_euclid(DAY_SECONDS)) * DAY_SECONDS + seconds.rem_euclid(DAY_SECONDS)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Zone {
    Fixed(i64),
    /// `java.util.TimeZone` knows nothing before 1900, and uses today's standard offset there.
    Named {
        zone: Tz,
        by_java: bool,
    },
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    pub fn parse(name: &str, by_java: bool) -> Result<Self> {
        let offset = name.trim_start_matches("GMT").trim_start_matches("UTC");
        if matches!(offset, "" | "Z" | "Etc/UTC") {
            return Ok(Self::UTC);
        }
        if let Some(seconds) = parse::offset_seconds(offset.as_bytes()) {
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
        Ok(Self::Named { zone, by_java })
    }

    /// The instant with the date and time in this zone that `java.util.GregorianCalendar` gives `instant`.
    pub fn proleptic_instant(self, instant: i64) -> i64 {
        if instant >= YEAR_1900 {
            return instant;
        }
        let in_java = match self {
            Self::Named { zone, .. } => Self::Named {
                zone,
                by_java: true,
            },
            fixed => fixed,
        };
        let local = from_hybrid_seconds(instant.saturating_add(in_java.offset_at(instant)));
        local - self.offset_at(local - self.offset_at(local))
    }

    /// Seconds east of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> i64 {
        let (zone, by_java) = match self {
            Self::Fixed(seconds) => return seconds,
            Self::Named { zone, by_java } => (zone, by_java),
        };
        let at = |instant| {
            zone.offset_from_utc_datetime(
                &DateTime::from_timestamp(instant, 0)
                    .unwrap_or_default()
                    .naive_utc(),
            )
        };
        match instant {
            ..YEAR_1900 if by_java => {
                // Ireland's winter counts as negative daylight time in the tables, and as standard time in Java.
                let winter = at(YEAR_2100 - DAY_SECONDS);
                (winter.base_utc_offset() + winter.dst_offset().min(chrono::TimeDelta::zero()))
                    .num_seconds()
            }
            YEAR_2100.. => at(same_day_before_2100(instant).unwrap_or(0))
                .fix()
                .local_minus_utc()
                .into(),
            _ => at(instant).fix().local_minus_utc().into(),
        }
    }
}

/// The same moment in a year with the same calendar, where the same daylight-saving rules apply.
fn same_day_before_2100(instant: i64) -> Option<i64> {
    let time = DateTime::from_timestamp(instant, 0)?;
    let shape =
        |year| NaiveDate::from_ymd_opt(year, 1, 1).map(|day| (day.weekday(), day.leap_year()));
    let twin = (2072..2100).find(|&year| shape(year) == shape(time.year()))?;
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
        let offset = |name, java, year, month| {
            Zone::parse(name, java)
                .unwrap()
                .offset_at(day(year, month, 1) * DAY_SECONDS)
        };
        assert_eq!(offset("GMT+08:00", true, 2024, 1), 8 * 3600);
        assert_eq!(offset("America/Los_Angeles", true, 9999, 7), -7 * 3600);
        assert_eq!(offset("Asia/Shanghai", true, 1, 1), 8 * 3600);
        assert_eq!(offset("Asia/Shanghai", false, 1, 1), 8 * 3600 + 343);
    }
}
