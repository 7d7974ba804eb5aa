//! Guesses where to cut the unlisted rest of a key range.
//!
//! Real keys fill a sliver of the byte space, so its midpoint is nearly always empty. A page shows
//! which characters its keys use and at which position they vary; cuts are the page's last key with
//! one position, up to that one, raised to another such character.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::file_list::FileList;

const MAX_CUTS_PER_PAGE: usize = 16;
const MAX_CUTS_PER_POSITION: usize = 32;
/// The pages' worth of keys that a range should hold, so that its last, partly wasted page costs little.
const PAGES_PER_RANGE: usize = 4;
const LAST_HAN: char = '\u{9FFF}';

pub(super) struct Cutter {
    credits: isize,
}

impl Cutter {
    /// Cuts nothing until `debt` pages have left their ranges unfinished.
    pub fn new(debt: usize) -> Self {
        Self {
            credits: -(debt as isize),
        }
    }

    /// Up to `room` sorted cuts above the page's last key and below `through`, that leave its first `fixed` bytes alone.
    pub fn cut(
        &mut self,
        page: &FileList,
        fixed: usize,
        through: Option<&str>,
        room: usize,
    ) -> Vec<String> {
        self.credits += 1;
        let wanted = room
            .min(MAX_CUTS_PER_PAGE)
            .min(self.credits.max(0) as usize);
        if wanted == 0 {
            return Vec::new();
        }
        let candidates = candidates(page, fixed, through);
        let count = wanted.min(candidates.len());
        self.credits -= count as isize;
        (1..=count)
            .map(|rank| candidates[rank * (candidates.len() + 1) / (count + 1) - 1].clone())
            .collect()
    }
}

fn candidates(page: &FileList, fixed: usize, through: Option<&str>) -> Vec<String> {
    let (first, last) = (page.key(0), page.key(page.len() - 1));
    let shared: usize = first
        .chars()
        .zip(last.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum();
    let differing = |key: &str| {
        let pairs = key[shared..].chars().zip(last[shared..].chars()).take(12);
        pairs
            .filter(|(a, b)| a != b && a.is_ascii())
            .map(|(a, _)| a)
            .collect_vec()
    };
    let seen: BTreeSet<char> = page.keys().step_by(16).flat_map(differing).collect();
    let mut candidates = Vec::new();
    for (position, c) in last
        .char_indices()
        .filter(|(position, _)| (fixed..=shared).contains(position))
    {
        let stem = &last[..position];
        let ceiling = through
            .and_then(|through| through.strip_prefix(stem)?.chars().next())
            .unwrap_or(char::MAX);
        let from = first[position..].chars().next().unwrap_or(c);
        let (covered, higher): (Vec<_>, Vec<_>) = alphabet(c, shared - position, &seen)
            .skip_while(|&other| other <= from)
            .take_while(|&other| other <= ceiling)
            .partition(|&other| other <= c);
        let step = (covered.len() * PAGES_PER_RANGE)
            .max(higher.len() / MAX_CUTS_PER_POSITION)
            .max(1);
        candidates.extend(
            higher
                .iter()
                .skip(step - 1)
                .step_by(step)
                .map(|higher| format!("{stem}{higher}")),
        );
    }
    candidates.retain(|cut| through.is_none_or(|through| cut.as_str() < through));
    candidates.sort_unstable();
    candidates
}

/// In order, the characters likely to stand where `c` does, `distance` bytes before the position that varies.
fn alphabet(
    c: char,
    distance: usize,
    seen: &BTreeSet<char>,
) -> Box<dyn Iterator<Item = char> + '_> {
    match c {
        // ':' sorts just after every number.
        '0'..='9' => Box::new(
            ('0'..=':').chain(
                seen.iter()
                    .copied()
                    .filter(move |c| distance == 0 && c.is_alphabetic()),
            ),
        ),
        _ if seen.contains(&c) => Box::new(seen.iter().copied()),
        'a'..='z' if distance <= 1 => Box::new('a'..='z'),
        'A'..='Z' if distance <= 1 => Box::new('A'..='Z'),
        // A fixed word is likely to be the same in all the keys.
        'a'..='z' | 'A'..='Z' => Box::new((c..).take(2)),
        _ if c.is_ascii() => Box::new(std::iter::empty()),
        _ => Box::new('\u{80}'..=LAST_HAN),
    }
}
