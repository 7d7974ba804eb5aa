//! Guesses where to cut the unlisted rest of a key range.
//!
//! Real keys fill a tiny part of the byte space, so half of a range is nearly always empty. A page
//! shows which characters its keys use, and at which position they start to vary. A cut is the
//! page's last key up to some position, no later than that one, followed by a higher character.
//!
//! For example, after a page from `day=03/0000` to `day=03/0999`, `day=03/04`, `day=05` and `day=1`
//! are the kinds of cut to try. A bad guess costs a request, and never a key.

use std::collections::BTreeSet;

use crate::file_list::FileList;

const MAX_CUTS_PER_PAGE: usize = 16;
/// Thins out a large alphabet, such as that of Chinese.
const MAX_CUTS_PER_POSITION: usize = 32;
/// The pages' worth of keys that a range should hold, so that its last, partly wasted page costs
/// little.
const PAGES_PER_RANGE: usize = 4;
/// One key in this many is looked at to learn the alphabet, which is plenty for a full page.
const SAMPLE_STEP: usize = 16;
/// The characters of each such key that are looked at. Later ones may be of another field.
const SAMPLE_CHARS: usize = 12;
/// The end of the common Chinese characters. Keys seldom hold anything higher.
const LAST_HAN: char = '\u{9FFF}';

/// Makes cuts within a budget: each page that leaves its range unfinished earns one cut.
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

    /// Up to `max_cuts` sorted cuts above the page's last key and below `through`. They all share
    /// the page's first `prefix_len` bytes. The page must not be empty.
    pub fn cut(
        &mut self,
        page: &FileList,
        prefix_len: usize,
        through: Option<&str>,
        max_cuts: usize,
    ) -> Vec<String> {
        self.credits += 1;
        let affordable = self.credits.max(0) as usize;
        let wanted = max_cuts.min(MAX_CUTS_PER_PAGE).min(affordable);
        if wanted == 0 {
            return Vec::new();
        }
        let candidates = candidates(page, prefix_len, through);
        let count = wanted.min(candidates.len());
        self.credits -= count as isize;
        // The candidates make one more interval than their number, and so do the cuts.
        let evenly_spaced = |rank| rank * (candidates.len() + 1) / (count + 1) - 1;
        (1..=count)
            .map(|rank| candidates[evenly_spaced(rank)].clone())
            .collect()
    }
}

/// All the cuts that are worth making, sorted.
fn candidates(page: &FileList, prefix_len: usize, through: Option<&str>) -> Vec<String> {
    let first = page.key(0);
    let last = page.key(page.len() - 1);
    let varying_at = common_prefix_len(first, last);
    let seen = varying_characters(page, varying_at);
    let mut candidates = Vec::new();
    for (position, last_char) in last.char_indices() {
        if !(prefix_len..=varying_at).contains(&position) {
            continue;
        }
        let stem = &last[..position];
        let first_char = first[position..].chars().next().unwrap_or(last_char);
        let ceiling = through
            .and_then(|through| through.strip_prefix(stem)?.chars().next())
            .unwrap_or(char::MAX);
        let (covered, higher): (Vec<_>, Vec<_>) = alphabet(last_char, varying_at - position, &seen)
            .skip_while(|&c| c <= first_char)
            .take_while(|&c| c <= ceiling)
            .partition(|&c| c <= last_char);
        // One page took the keys through `covered`, which shows how far several pages would go.
        let step = (covered.len() * PAGES_PER_RANGE)
            .max(higher.len() / MAX_CUTS_PER_POSITION)
            .max(1);
        for c in higher.iter().skip(step - 1).step_by(step) {
            candidates.push(format!("{stem}{c}"));
        }
    }
    candidates.retain(|cut| through.is_none_or(|through| cut.as_str() < through));
    candidates.sort_unstable();
    candidates
}

/// In bytes.
fn common_prefix_len(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

/// The ASCII characters by which a sample of the page's keys differ from its last key.
fn varying_characters(page: &FileList, varying_at: usize) -> BTreeSet<char> {
    let last = &page.key(page.len() - 1)[varying_at..];
    let mut seen = BTreeSet::new();
    for key in page.keys().step_by(SAMPLE_STEP) {
        let pairs = key[varying_at..].chars().zip(last.chars());
        for (c, in_last) in pairs.take(SAMPLE_CHARS) {
            if c != in_last && c.is_ascii() {
                seen.insert(c);
            }
        }
    }
    seen
}

/// In order, the characters that are likely to stand where `c` does, which is `distance` bytes
/// before the position that varies.
fn alphabet(
    c: char,
    distance: usize,
    seen: &BTreeSet<char>,
) -> Box<dyn Iterator<Item = char> + '_> {
    let seen_chars = seen.iter().copied();
    match c {
        // ':' sorts just after every digit. Letters follow if the keys are, say, hexadecimal.
        '0'..='9' if distance == 0 => {
            Box::new(('0'..=':').chain(seen_chars.filter(|c| c.is_alphabetic())))
        }
        '0'..='9' => Box::new('0'..=':'),
        _ if seen.contains(&c) => Box::new(seen_chars),
        'a'..='z' if distance <= 1 => Box::new('a'..='z'),
        'A'..='Z' if distance <= 1 => Box::new('A'..='Z'),
        // A fixed word is likely to be the same in all the keys, so one cut just above it will do.
        'a'..='z' | 'A'..='Z' => Box::new((c..).take(2)),
        // Punctuation separates fields, and doesn't vary.
        _ if c.is_ascii() => Box::new(std::iter::empty()),
        _ => Box::new('\u{80}'..=LAST_HAN),
    }
}
