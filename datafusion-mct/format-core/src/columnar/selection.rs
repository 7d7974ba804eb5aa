//! Matches a file's columns with the table's.

use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;

use crate::ReadPlan;
use crate::names::match_names;

/// How many of a file's column names an error lists.
const MAX_NAMES_SHOWN: usize = 8;

/// How a file's columns are found.
#[derive(Debug, Clone, Copy)]
pub enum Matching {
    ByPosition,
    ByName {
        /// The setting that would match by position, for an error to suggest.
        alternative: &'static str,
    },
}

/// Which of a file's columns stand for the table's.
#[derive(Debug, Clone)]
pub struct Selection {
    /// For each of the table's columns, the file's.
    pub(super) sources: Vec<Option<usize>>,
    /// The file's columns to decode, in the file's order.
    pub read: Vec<usize>,
}

impl Selection {
    /// `names` are those of the file's columns.
    pub fn new(plan: &ReadPlan, names: &[&str], matching: Matching) -> Result<Self> {
        let sources = match matching {
            Matching::ByPosition => (0..plan.columns.len())
                .map(|index| (index < names.len()).then_some(index))
                .collect(),
            Matching::ByName { alternative } => sources_by_name(plan, names, alternative)?,
        };
        let read = plan
            .projection
            .iter()
            .filter_map(|&index| sources[index])
            .sorted()
            .collect();
        Ok(Self { sources, read })
    }

    /// Where one of the table's columns is among those that are decoded.
    pub(super) fn position(&self, column: usize) -> Option<usize> {
        self.read.binary_search(&self.sources[column]?).ok()
    }

    /// The declared type of one of the file's columns.
    pub fn declared<'a>(&self, plan: &'a ReadPlan, column: usize) -> Option<&'a ColumnType> {
        let index = self
            .sources
            .iter()
            .position(|&source| source == Some(column))?;
        Some(&plan.columns[index].kind)
    }
}

fn sources_by_name(
    plan: &ReadPlan,
    names: &[&str],
    alternative: &str,
) -> Result<Vec<Option<usize>>> {
    let declared = plan.column_names().collect_vec();
    let sources = match_names(&declared, names);
    for (name, source) in declared.iter().zip(&sources) {
        if source.is_none_or(|source| names[source] == *name) {
            continue;
        }
        let lower_case = name.to_lowercase();
        let is_candidate =
            |found: &&&str| found.to_lowercase() == lower_case && !declared.contains(found);
        if names.iter().filter(is_candidate).count() > 1 {
            bail!(
                BadData,
                "the file has several columns named {name}, in different cases"
            );
        }
    }
    // Such a file would read as rows of nothing but NULL.
    if !sources.is_empty() && !names.is_empty() && sources.iter().all(Option::is_none) {
        let found = names.iter().take(MAX_NAMES_SHOWN).join(", ");
        bail!(
            BadData,
            "the file has no column in common with the table: it has {found}. {alternative} matches by position"
        );
    }
    Ok(sources)
}
