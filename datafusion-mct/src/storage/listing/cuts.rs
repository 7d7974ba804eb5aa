//! Guesses where to cut the unlisted rest of a key range.
//!
//! Real keys fill a sliver of the byte space, so its midpoint is nearly always empty. A page shows
//! which characters its keys use and at which position they vary; cuts are the page's last key with
//! one position, up to that one, raised to another such character.

use crate::storage::file_list::FileList;

const MOST_CUTS_A_PAGE: usize = 6;
/// The pages' worth of keys that a range should hold, so that its last, partly wasted page costs little.
const PAGES_A_RANGE: u32 = 4;

pub(super) struct Cutter {
    credits: isize,
}

impl Cutter {
    /// Cuts nothing until `debt` pages have left their ranges unfinished.
    pub fn new(debt: usize) -> Self {
        Self { credits: -(debt as isize) }
    }

    /// Up to `room` sorted cuts above the page's last key and below `through`, that leave its first `fixed` bytes alone.
    pub fn cut(&mut self, page: &FileList, fixed: usize, through: Option<&str>, room: usize) -> Vec<String> {
        self.credits += 1;
        let wanted = room.min(MOST_CUTS_A_PAGE).min(self.credits.max(0) as usize);
        if wanted == 0 {
            return Vec::new();
        }
        let (first, last) = (page.key(0), page.key(page.len() - 1));
        let mut candidates = Vec::new();
        let mut earlier = first.chars();
        for (position, c) in last.char_indices() {
            let covered = earlier.next().map_or(1, |from| (c as u32).saturating_sub(from as u32));
            if position >= fixed {
                let step = (covered * PAGES_A_RANGE).max(1);
                candidates.extend(higher(c, step).map(|higher| format!("{}{higher}", &last[..position])));
            }
            if covered > 0 {
                break;
            }
        }
        candidates.retain(|cut| through.is_none_or(|through| cut.as_str() < through));
        candidates.sort_unstable();
        let count = wanted.min(candidates.len());
        self.credits -= count as isize;
        (1..=count).map(|rank| candidates[rank * (candidates.len() + 1) / (count + 1) - 1].clone()).collect()
    }
}

fn higher(c: char, step: u32) -> impl Iterator<Item = char> {
    let top = match c {
        '0'..='9' => ':' as u32,
        _ if c.is_ascii() => (c as u32 + 1).min('~' as u32),
        _ => 0x9FFF,
    };
    let step = step.max(top.saturating_sub(c as u32) / 32);
    (c as u32 + step..=top).step_by(step as usize).filter_map(char::from_u32)
}
