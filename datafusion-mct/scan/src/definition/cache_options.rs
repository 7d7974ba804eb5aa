//! What the `metadata.*` properties mean.

use std::ops::RangeInclusive;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use itertools::Itertools;
use mct_common::error::{Result, bail, error, quoted};
use mct_common::properties::{Properties, keys};
use mct_common::types::Column;

const HOUR_SECONDS: u64 = 3600;
const DAY_SECONDS: u64 = 24 * HOUR_SECONDS;
/// The periods that a schedule may have, in seconds: from a minute to a week.
const PERIOD_SECONDS: RangeInclusive<u64> = 60..=7 * DAY_SECONDS;
/// The grace periods that a table may have, in seconds: up to ten years.
const GRACE_SECONDS: RangeInclusive<u64> = 0..=3650 * DAY_SECONDS;
const DEFAULT_GRACE: TimeDelta = TimeDelta::days(1);

/// The settings of a table's cache.
#[derive(Debug, Clone)]
pub struct CacheOptions {
    pub schedule: Schedule,
    /// The columns whose bounds a refresh collects. `None` if it collects no statistics.
    pub statistics: Option<StatisticsColumns>,
    /// How long a snapshot's files outlive it, for the queries that still read them.
    pub grace: TimeDelta,
    /// Whether maintenance follows each refresh.
    pub upkeep: bool,
    /// Whether small files are compacted without being asked for.
    pub compaction: bool,
    pub compaction_order: Option<String>,
}

/// When a cache is refreshed.
#[derive(Debug, Clone)]
pub enum Schedule {
    Manual,
    Periodic(TimeDelta),
    Crontab(Box<Cron>, Tz),
}

/// Positions among the table's data columns.
pub type StatisticsColumns = Vec<usize>;

/// The kind of schedule that the properties name.
#[derive(Clone, Copy)]
enum Mode {
    Manual,
    Periodic,
    Crontab,
}

impl CacheOptions {
    /// The options of a cached table, or `None` for a plain one.
    pub fn parse(
        properties: &Properties,
        columns: &[Column],
        partitions: &[Column],
    ) -> Result<Option<Self>> {
        let period = parse_seconds(properties, keys::STALENESS, PERIOD_SECONDS)?;
        let grace = parse_seconds(properties, keys::GRACE, GRACE_SECONDS)?.unwrap_or(DEFAULT_GRACE);
        let Some(schedule) = Schedule::parse(properties, period)? else {
            check_no_cache_settings(properties)?;
            return Ok(None);
        };
        let statistics = properties.get(keys::STATISTICS_COLUMNS);
        Ok(Some(Self {
            schedule,
            statistics: statistics
                .map(|list| statistics_columns(list, columns, partitions))
                .transpose()?,
            grace,
            upkeep: properties.flag(keys::AUTO_UPKEEP)?.unwrap_or(true),
            compaction: properties.flag(keys::AUTO_COMPACT)?.unwrap_or(false),
            compaction_order: properties.get(keys::COMPACT_ORDER).map(Into::into),
        }))
    }
}

impl Schedule {
    /// `None` if no mode is named. The settings of the other modes must be valid too.
    fn parse(properties: &Properties, period: Option<TimeDelta>) -> Result<Option<Self>> {
        let cron = properties
            .get(keys::CRON_EXPRESSION)
            .map(parse_cron)
            .transpose()?;
        let zone = properties
            .get(keys::CRON_TIMEZONE)
            .map_or(Ok(Tz::UTC), parse_zone)?;
        let modes = [
            ("manual", Mode::Manual),
            ("periodic", Mode::Periodic),
            ("crontab", Mode::Crontab),
        ];
        let Some(mode) = properties.choice(&[keys::CACHE_MODE], &modes)? else {
            return Ok(None);
        };
        let schedule = match mode {
            Mode::Manual => Self::Manual,
            Mode::Periodic => match period {
                Some(period) => Self::Periodic(period),
                None => bail!(
                    Invalid,
                    "periodic mode needs '{}', from 60 to 604800",
                    keys::STALENESS
                ),
            },
            Mode::Crontab => match cron {
                Some(cron) => Self::Crontab(Box::new(cron), zone),
                None => bail!(
                    Invalid,
                    "crontab mode needs '{}', such as '0 0 14 * * ?'",
                    keys::CRON_EXPRESSION
                ),
            },
        };
        Ok(Some(schedule))
    }

    /// When the next refresh is due, given when the last one began.
    pub fn next_due(
        &self,
        created: DateTime<Utc>,
        refreshed: Option<DateTime<Utc>>,
    ) -> Option<DateTime<Utc>> {
        match self {
            Self::Manual => None,
            Self::Periodic(period) => Some(refreshed.map_or(created, |last| last + *period)),
            Self::Crontab(cron, zone) => {
                let last = refreshed.unwrap_or(created);
                let mut from = DateTime::from_timestamp(last.timestamp(), 0)?.with_timezone(zone);
                // Within a repeated hour an occurrence can resolve to its earlier instant.
                for _ in 0..=HOUR_SECONDS {
                    let next = cron.find_next_occurrence(&from, false).ok()?;
                    if next > last {
                        return Some(next.to_utc());
                    }
                    from += TimeDelta::seconds(1);
                }
                None
            }
        }
    }

    /// The mode's name in a table's properties.
    pub fn mode(&self) -> &'static str {
        match self {
            Self::Manual => "manual",
            Self::Periodic(_) => "periodic",
            Self::Crontab(..) => "crontab",
        }
    }
}

/// Refuses a setting of the cache on a table that has none.
fn check_no_cache_settings(properties: &Properties) -> Result<()> {
    let others = properties.without_cache_settings();
    if let Some((key, _)) = properties.iter().find(|(key, _)| others.get(key).is_none()) {
        bail!(
            Invalid,
            "'{key}' needs '{}': manual, periodic or crontab",
            keys::CACHE_MODE
        );
    }
    Ok(())
}

fn parse_seconds(
    properties: &Properties,
    key: &str,
    allowed: RangeInclusive<u64>,
) -> Result<Option<TimeDelta>> {
    let seconds = properties.number(&[key], allowed)?;
    Ok(seconds.map(|seconds| TimeDelta::seconds(seconds as i64)))
}

fn parse_zone(name: &str) -> Result<Tz> {
    name.trim().parse().map_err(|_| {
        error!(
            Invalid,
            "'{}' must be an IANA name such as Asia/Shanghai, not {}",
            keys::CRON_TIMEZONE,
            quoted(name)
        )
    })
}

/// Reads a Quartz expression, and refuses one that never runs.
fn parse_cron(expression: &str) -> Result<Cron> {
    // Quartz counts weekdays from Sunday = 1 and writes steps as `0/15`.
    let parser = CronParser::builder()
        .seconds(Seconds::Required)
        .alternative_weekdays(true)
        .sloppy_ranges(true)
        .build();
    let checked = parser.parse(expression).and_then(|cron| {
        cron.find_next_occurrence(&DateTime::<Utc>::UNIX_EPOCH, false)?;
        Ok(cron)
    });
    checked.map_err(|cause| {
        error!(
            Invalid,
            "'{}' = {} is not a schedule that ever runs ({cause}). Seconds come first: '0 0 14 * * \
             ?' is 14:00 daily",
            keys::CRON_EXPRESSION,
            quoted(expression)
        )
    })
}

/// Reads a list of names with commas between them, or `*`.
fn statistics_columns(
    list: &str,
    columns: &[Column],
    partitions: &[Column],
) -> Result<StatisticsColumns> {
    if list.trim() == "*" {
        return Ok(with_bounds(0..columns.len(), columns));
    }
    let names = list
        .split(',')
        .map(str::trim)
        .filter(|name| !matches!(*name, "" | "*"));
    let mut wanted = Vec::new();
    for name in names {
        match position_of(name, columns) {
            Some(index) => wanted.push(index),
            None if position_of(name, partitions).is_some() => {}
            None => bail!(
                Invalid,
                "'{}' names {}, which is not a column",
                keys::STATISTICS_COLUMNS,
                quoted(name.to_lowercase())
            ),
        }
    }
    Ok(with_bounds(wanted, columns))
}

/// Those of the wanted columns that can have bounds, each once and in the table's order.
pub fn with_bounds(
    wanted: impl IntoIterator<Item = usize>,
    columns: &[Column],
) -> StatisticsColumns {
    wanted
        .into_iter()
        .filter(|&index| columns[index].kind.is_ordered())
        .sorted()
        .dedup()
        .collect()
}

/// The column of just this name or, failing that, of this name in another case.
pub fn position_of(name: &str, columns: &[Column]) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| {
        columns
            .iter()
            .position(|column| column.name.to_lowercase() == name.to_lowercase())
    })
}
