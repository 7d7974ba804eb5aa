//! Gathers the statistics of a column that is being written.

use itertools::Itertools;
use orc_rust::proto::{ColumnStatistics, DateStatistics, IntegerStatistics, StringStatistics};

/// Longer bounds are left out of the statistics.
const MAX_BOUND_BYTES: usize = 1024;

/// The statistics of one column, in a stripe or in the whole file.
#[derive(Default, Clone)]
pub(crate) struct Statistics {
    /// The values that are not NULL.
    pub values: u64,
    pub has_null: bool,
    pub integers: Extremes<i64>,
    pub days: Extremes<i64>,
    pub texts: Extremes<String>,
}

/// The least and the greatest of the values seen, if there were any.
#[derive(Default, Clone)]
pub(crate) struct Extremes<T>(Option<(T, T)>);

impl<T: Ord + Clone> Extremes<T> {
    pub fn include(&mut self, values: impl IntoIterator<Item = T>) {
        let Some((min, max)) = values.into_iter().minmax().into_option() else {
            return;
        };
        self.merge(Self(Some((min, max))));
    }

    fn merge(&mut self, other: Self) {
        self.0 = match (self.0.take(), other.0) {
            (Some((min, max)), Some((other_min, other_max))) => {
                Some((min.min(other_min), max.max(other_max)))
            }
            (own, other) => own.or(other),
        };
    }
}

impl Statistics {
    pub fn merge(&mut self, other: Self) {
        self.values += other.values;
        self.has_null |= other.has_null;
        self.integers.merge(other.integers);
        self.days.merge(other.days);
        self.texts.merge(other.texts);
    }

    pub fn to_proto(&self) -> ColumnStatistics {
        let short_texts = self
            .texts
            .0
            .clone()
            .filter(|(min, max)| min.len().max(max.len()) <= MAX_BOUND_BYTES);
        ColumnStatistics {
            number_of_values: Some(self.values),
            has_null: Some(self.has_null),
            int_statistics: self.integers.0.map(|(min, max)| IntegerStatistics {
                minimum: Some(min),
                maximum: Some(max),
                sum: None,
            }),
            date_statistics: self.days.0.map(|(min, max)| DateStatistics {
                minimum: Some(min as i32),
                maximum: Some(max as i32),
            }),
            string_statistics: short_texts.map(|(min, max)| StringStatistics {
                minimum: Some(min),
                maximum: Some(max),
                ..Default::default()
            }),
            ..Default::default()
        }
    }
}
