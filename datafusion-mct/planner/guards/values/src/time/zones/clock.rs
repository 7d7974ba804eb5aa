//! Turns arrays of instants into local times, and back.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use mct_common::zone::Zone;

use crate::time::time_units::{rate, ticks};

/// The zone of each row.
pub(super) struct Zones {
    /// One for each row, or one for all.
    zones: Vec<Zone>,
    nulls: Option<NullBuffer>,
}

impl Zones {
    pub fn all(zone: Zone) -> Self {
        Self {
            zones: vec![zone],
            nulls: None,
        }
    }

    /// Reads each distinct name once.
    pub fn named(names: &ArrayRef) -> Result<Self> {
        let names = cast(names, &DataType::Utf8View)?;
        let names = names.as_string_view();
        let mut known = HashMap::new();
        let mut last = (None, Zone::UTC);
        let mut zones = Vec::with_capacity(names.len());
        for name in names {
            if let Some(text) = name
                && name != last.0
            {
                let zone = match known.get(text) {
                    Some(&zone) => zone,
                    None => *known.entry(text).or_insert(Zone::named(text)?),
                };
                last = (name, zone);
            }
            zones.push(last.1);
        }
        Ok(Self {
            zones,
            nulls: names.nulls().cloned(),
        })
    }

    /// `None` where the name was NULL.
    #[inline]
    pub fn of_row(&self, row: usize) -> Option<Zone> {
        let is_named = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_named.then(|| self.zones[row.min(self.zones.len() - 1)])
    }

    /// Moves each time by the seconds that a function gives for its row, zone and whole seconds.
    fn shift(
        &self,
        times: &ArrayRef,
        target: &DataType,
        seconds: impl Fn(usize, Zone, i64) -> i64,
    ) -> Result<ArrayRef> {
        let rate = rate(times.data_type())?;
        let nulls = NullBuffer::union(times.nulls(), self.nulls.as_ref());
        let mut moved = ticks(times)?.values().to_vec();
        for (row, tick) in moved.iter_mut().enumerate() {
            if let Some(zone) = self.of_row(row).filter(|_| times.is_valid(row)) {
                *tick = tick
                    .checked_add(seconds(row, zone, tick.div_euclid(rate)) * rate)
                    .ok_or_else(|| {
                        exec_datafusion_err!("a time is out of the range of {target}")
                    })?;
            }
        }
        Ok(cast(&Int64Array::new(moved.into(), nulls), target)?)
    }

    /// What the clocks showed at these instants.
    pub fn local_times(&self, instants: &ArrayRef) -> Result<ArrayRef> {
        let target = match instants.data_type() {
            DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, None),
            other => other.clone(),
        };
        self.shift(instants, &target, |_, zone, instant| {
            zone.offset_at(instant)
        })
    }

    /// When the clocks showed these times. The target has their unit.
    pub fn instants(&self, local: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
        self.shift(local, target, |_, zone, local| -zone.offset_of_local(local))
    }

    /// Changes instants by changing their local times.
    pub fn change(
        &self,
        instants: &ArrayRef,
        repeated: Repeated,
        change: impl FnOnce(ArrayRef) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let target = instants.data_type();
        let local = self.local_times(instants)?;
        let changed = change(Arc::clone(&local))?;
        if repeated == Repeated::Later {
            return self.instants(&changed, target);
        }
        let rate = rate(target)?;
        let local = ticks(&local)?;
        let instants = ticks(instants)?;
        self.shift(&changed, target, |row, zone, changed| {
            let offset = (local.value(row) - instants.value(row)) / rate;
            if zone.fits(changed, offset) {
                -offset
            } else {
                -zone.offset_of_local(changed)
            }
        })
    }
}

/// Which instant is meant by a local time that the clocks showed twice.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeated {
    Later,
    /// The one with the offset of the instant that it was computed from.
    Nearer,
}

/// Changes instants by changing their local times in one zone.
pub(crate) fn on_local_clock(
    instants: &ArrayRef,
    zone: Zone,
    repeated: Repeated,
    change: impl FnOnce(ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    Zones::all(zone).change(instants, repeated, change)
}
