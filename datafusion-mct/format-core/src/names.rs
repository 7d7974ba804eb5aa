//! Matches the names in a file with the declared ones: the exact name first, then in any case.

use std::collections::HashMap;

/// The declared name that a file's name stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NameMatch {
    /// The position among the declared names.
    pub index: usize,
    /// Whether the case matches too.
    pub is_exact: bool,
}

/// Looks up declared names, of which two may differ only in case.
pub struct NameIndex {
    exact: HashMap<String, usize>,
    lower_case: HashMap<String, usize>,
}

impl NameIndex {
    pub fn new<'a>(declared: impl IntoIterator<Item = &'a str>) -> Self {
        let mut exact = HashMap::new();
        let mut lower_case = HashMap::new();
        for (index, name) in declared.into_iter().enumerate() {
            exact.entry(name.to_owned()).or_insert(index);
            lower_case.entry(name.to_lowercase()).or_insert(index);
        }
        Self { exact, lower_case }
    }

    pub fn find(&self, name: &str) -> Option<NameMatch> {
        if let Some(&index) = self.exact.get(name) {
            return Some(NameMatch {
                index,
                is_exact: true,
            });
        }
        let &index = self.lower_case.get(&name.to_lowercase())?;
        Some(NameMatch {
            index,
            is_exact: false,
        })
    }
}

/// For each declared name, the position of the file's name that stands for it.
pub fn match_names(declared: &[&str], found: &[&str]) -> Vec<Option<usize>> {
    // Most files hold the declared names in their order.
    if found.starts_with(declared) {
        return (0..declared.len()).map(Some).collect();
    }
    let index = NameIndex::new(declared.iter().copied());
    let mut sources: Vec<Option<usize>> = vec![None; declared.len()];
    for (position, name) in found.iter().enumerate() {
        let Some(matched) = index.find(name) else {
            continue;
        };
        let is_better = match sources[matched.index] {
            None => true,
            Some(earlier) => matched.is_exact && found[earlier] != *name,
        };
        if is_better {
            sources[matched.index] = Some(position);
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_name_wins_and_no_name_is_used_twice() {
        assert_eq!(
            match_names(&["a", "B"], &["b", "A", "a"]),
            [Some(2), Some(0)]
        );
        assert_eq!(match_names(&["a", "A"], &["A"]), [None, Some(0)]);
    }
}
