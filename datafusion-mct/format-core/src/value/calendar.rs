//! Recovers the date and time that a writer was given, from the zone and calendar that it stored
//! them in.

use mct_common::error::{Result, error, quoted};
use mct_common::zone::{DAY_SECONDS, YEAR_1900};
pub use mct_common::zone::{Zone, ZoneRules};

/// 1582-10-15, the first day of the Gregorian calendar.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// Before the year 1, so no Java writer counts an earlier day.
const EARLIEST_HYBRID_DAY: i64 = -1_000_000;
/// The days from 1 March of the Julian year 0 to 1970.
const JULIAN_DAYS_TO_1970: i64 = 719_470;
const DAYS_IN_FOUR_JULIAN_YEARS: i64 = 1461;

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

/// Reads the zone that a file's writer has named.
pub fn writer_zone(name: &str, rules: ZoneRules) -> Result<Zone> {
    Zone::parse(name, rules).ok_or_else(|| {
        error!(
            BadData,
            "the writer's time zone {} is unknown",
            quoted(name)
        )
    })
}

/// The instant with the date and time in a zone that `java.util.GregorianCalendar` gives `instant`.
pub fn proleptic_instant(zone: Zone, instant: i64) -> i64 {
    if instant >= YEAR_1900 {
        return instant;
    }
    let in_java = match zone {
        Zone::Named { zone, .. } => Zone::Named {
            zone,
            rules: ZoneRules::LegacyJava,
        },
        fixed => fixed,
    };
    let local = from_hybrid_seconds(instant.saturating_add(in_java.offset_at(instant)));
    // The offset depends on the instant, which is first estimated from the local time.
    local - zone.offset_at(local - zone.offset_at(local))
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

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
