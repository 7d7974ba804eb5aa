//! The order in which a store lists, and how its pages become pages in byte order.
//!
//! ADLS Gen2 walks its tree, so `/` sorts below every other character, and `us/1` comes before
//! `us-east/1`. Ranges are cut and followed in the store's order. Callers give and get only byte
//! order.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use itertools::Itertools;
use mct_common::error::Result;
use object_store::ObjectStore;

use crate::file_list::{FileList, KeyRange};

/// How a store sorts the keys that it lists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KeyOrder {
    /// As `str` sorts them.
    Bytes,
    /// As `Bytes`, except that `/` sorts below every other character.
    SlashFirst,
    /// One of the two, on Azure, where no reply has shown which. Keys compare as in `SlashFirst`,
    /// and no range is cut.
    Either,
}

impl KeyOrder {
    /// The order of a store that the application registered. `None` if it may list in any order.
    ///
    /// `ObjectStore` promises no order and can't be downcast. The cloud clients are recognised by
    /// how they print, which most wrappers pass on. A scheme proves nothing, because any store can
    /// be registered under `s3://`.
    pub(crate) fn of_registered(store: &dyn ObjectStore) -> Option<Self> {
        let name = store.to_string();
        // S3's directory buckets list in no order, and their names end with this.
        let is_directory_bucket = name.contains("--x-s3)");
        if name.contains("MicrosoftAzure") {
            Some(Self::Either)
        } else if name.contains("GoogleCloudStorage(")
            || (name.contains("AmazonS3(") && !is_directory_bucket)
        {
            Some(Self::Bytes)
        } else {
            None
        }
    }

    pub(super) fn compare(self, a: &str, b: &str) -> Ordering {
        let rank = |byte: u8| (byte != b'/', byte);
        if self == Self::Bytes {
            a.cmp(b)
        } else {
            a.bytes().map(rank).cmp(b.bytes().map(rank))
        }
    }

    /// Whether the store could list these keys one after another.
    pub(super) fn allows<'a>(self, keys: impl Iterator<Item = &'a str>) -> bool {
        keys.is_sorted_by(|a, b| self.compare(a, b).is_lt() || (self == Self::Either && a < b))
    }

    /// A range in this order that holds all the folder's keys in `wanted`, a range in byte order.
    /// `None` if the folder can have no such keys.
    ///
    /// It may hold more. `us/1` is after `us-east/1` in byte order, so on ADLS Gen2 a range after
    /// the latter has to start at `us`.
    pub(super) fn covering(self, wanted: &KeyRange, folder: &str) -> Option<KeyRange> {
        let after = wanted.after.as_deref();
        let through = wanted.through.as_deref();
        let starts_beyond = after.is_some_and(|after| after > folder && !after.starts_with(folder));
        let ends_before = through.is_some_and(|through| through < folder);
        if starts_beyond || ends_before {
            return None;
        }
        // A bound outside the folder excludes none of its keys.
        let after = after.and_then(|after| after.strip_prefix(folder));
        let through = through.and_then(|through| through.strip_prefix(folder));
        Some(KeyRange {
            after: after.map(|after| format!("{folder}{}", self.lower_bound(after))),
            through: through.map(|through| format!("{folder}{}", self.upper_bound(through))),
        })
    }

    /// A key that in this order is before all the keys that follow `after` in byte order.
    fn lower_bound(self, after: &str) -> &str {
        match after.find(|c| c < '/') {
            Some(end) if self != Self::Bytes => &after[..end],
            _ => after,
        }
    }

    /// A key that in this order is not before any key that is up to `through` in byte order.
    fn upper_bound(self, through: &str) -> String {
        match through.split_once('/') {
            // `0` is the character after `/`.
            Some((first_folder, _)) if self != Self::Bytes => format!("{first_folder}0"),
            _ => through.to_owned(),
        }
    }

    /// Divides a range at those of the cuts that lie inside it.
    pub(super) fn divide(
        self,
        range: KeyRange,
        mut cuts: Vec<String>,
    ) -> impl Iterator<Item = KeyRange> {
        if self == Self::Either {
            cuts.clear();
        }
        if let Some(after) = &range.after {
            cuts.retain(|cut| self.compare(after, cut).is_lt());
        }
        if let Some(through) = &range.through {
            cuts.retain(|cut| self.compare(cut, through).is_lt());
        }
        cuts.sort_unstable_by(|a, b| self.compare(a, b));
        range.divide(cuts)
    }

    /// Turns a run of consecutive keys in this order into pages in byte order, which overlap no
    /// other run's pages.
    ///
    /// The orders differ only in whether `name/..` comes before or after `name-..`. Another run can
    /// hold keys of one of those two only if this run's first or last key is in the other. So the
    /// pages are split at each such `name/`.
    pub(super) fn to_byte_order(self, run: FileList) -> Result<Vec<FileList>> {
        if self == Self::Bytes || run.is_empty() {
            return Ok(vec![run]);
        }
        let sorted = run.sorted_by(str::cmp)?;
        let mut boundaries = BTreeSet::from([0, sorted.len()]);
        for end_key in [run.key(0), run.key(run.len() - 1)] {
            for (position, _) in end_key.match_indices(|c| c <= '/') {
                let folder = format!("{}/", &end_key[..position]);
                boundaries.insert(sorted.partition_point(0, |key| key < folder.as_str()));
            }
        }
        let pages = boundaries.into_iter().tuple_windows();
        Ok(pages.map(|(start, end)| sorted.slice(start..end)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file_list::FileListBuilder;

    /// Every key of up to four characters from below, at and above the slash, in the order given.
    fn keys(order: KeyOrder) -> Vec<String> {
        let of_length =
            |length| std::iter::repeat_n(['-', '/', 'a'], length).multi_cartesian_product();
        (1..=4)
            .flat_map(of_length)
            .map(String::from_iter)
            .sorted_by(|a, b| order.compare(a, b))
            .collect()
    }

    #[test]
    fn pages_never_overlap_wherever_runs_end() {
        let listed = keys(KeyOrder::SlashFirst);
        for (start, end) in (0..=listed.len()).tuple_combinations() {
            let mut pages = Vec::new();
            for keys in [&listed[..start], &listed[start..end], &listed[end..]] {
                let mut run = FileListBuilder::default();
                keys.iter().for_each(|key| run.push_sized(key, 0));
                pages.extend(
                    KeyOrder::SlashFirst
                        .to_byte_order(run.finish().unwrap())
                        .unwrap(),
                );
            }
            pages.sort_by(|a, b| a.keys().next().cmp(&b.keys().next()));
            assert!(
                pages.iter().flat_map(FileList::keys).is_sorted(),
                "{start}..{end}"
            );
            assert_eq!(pages.iter().map(FileList::len).sum::<usize>(), listed.len());
        }
    }

    #[test]
    fn a_covering_range_misses_no_wanted_key() {
        let all = keys(KeyOrder::Bytes);
        for ((after, through), folder) in all
            .iter()
            .tuple_combinations()
            .cartesian_product(["", "a/"])
        {
            let wanted = KeyRange {
                after: Some(after.clone()),
                through: Some(through.clone()),
            };
            for order in [KeyOrder::Bytes, KeyOrder::SlashFirst] {
                let range = order.covering(&wanted, folder);
                for key in all
                    .iter()
                    .filter(|key| key.starts_with(folder) && after < *key && *key <= through)
                {
                    let range = range.as_ref().unwrap();
                    assert!(
                        range
                            .after
                            .as_ref()
                            .is_none_or(|after| order.compare(after, key).is_lt())
                    );
                    assert!(
                        range
                            .through
                            .as_ref()
                            .is_none_or(|through| order.compare(key, through).is_le())
                    );
                }
            }
        }
    }
}
