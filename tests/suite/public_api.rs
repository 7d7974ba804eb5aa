//! `public-api.txt` has one line for each public item, so that a change to the API shows in review.

use itertools::Itertools;

use crate::support::{files_below, repository};

/// Where the exported types are. Other crates have types of the same names.
const EXPORTING: [&str; 4] = ["src/", "common/", "hive/", "table/"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.len() > 1)
}

fn on_one_line(text: &str) -> String {
    let line = text.split_whitespace().join(" ");
    line.replace("( ", "(")
        .replace(", )", ")")
        .replace("{ ", "{")
        .replace(", }", "}")
}

/// The methods, fields and variants that one file gives to the exported types.
fn items(source: &str, is_exported: impl Fn(&str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    // The type that the lines belong to, and whether all that is in it is public.
    let mut owner = None;
    let mut lines = source.lines();
    while let Some(line) = lines.next() {
        let start: Vec<_> = words(line).take(3).collect();
        match start[..] {
            _ if line.starts_with('}') => owner = None,
            ["impl", name, ..] | ["pub", "struct", name] if !line.starts_with(' ') => {
                owner = is_exported(name).then_some((name, false));
            }
            ["pub", "enum" | "trait", name] if !line.starts_with(' ') => {
                owner = is_exported(name).then_some((name, true));
            }
            _ if line.trim() == "#[doc(hidden)]" => _ = lines.find(|line| line.ends_with('{')),
            _ => {
                let Some((name, is_all_public)) = owner else {
                    continue;
                };
                let is_code = !line.trim().is_empty() && !line.trim().starts_with(['/', '}', '#']);
                if line.starts_with("    pub ") || (is_all_public && is_code) {
                    let mut item = line.to_owned();
                    while item.contains("fn ") && !item.ends_with(['{', ';']) {
                        item += lines.next().unwrap();
                    }
                    found.push(format!(
                        "{name}: {}",
                        on_one_line(item.trim_end_matches([' ', '{', ',']))
                    ));
                }
            }
        }
    }
    found
}

/// After a deliberate change, run this with `MCT_RECORD_API=1`.
#[test]
fn the_public_api_is_as_recorded() {
    let library = repository().join("datafusion-mct");
    let root = std::fs::read_to_string(library.join("src/lib.rs")).unwrap();
    let exports = root
        .split("\npub use ")
        .skip(1)
        .map(|rest| rest.split_once(';').unwrap().0);
    let names = exports
        .flat_map(|path| words(path.rsplit("::").next().unwrap()))
        .sorted()
        .collect_vec();

    let mut found = Vec::new();
    for (path, content) in files_below(&library) {
        let is_exported = |name: &str| names.contains(&name);
        let may_export = EXPORTING.iter().any(|folder| path.starts_with(folder));
        if may_export && path.ends_with(".rs") {
            found.extend(items(&String::from_utf8_lossy(&content), is_exported));
        }
    }
    found.sort();
    let current = format!("{}\n\n{}\n", names.join("\n"), found.join("\n"));
    let record = library.join("public-api.txt");
    if std::env::var_os("MCT_RECORD_API").is_some() {
        std::fs::write(&record, &current).unwrap();
    }
    assert!(
        current == std::fs::read_to_string(record).unwrap(),
        "public-api.txt should be:\n{current}"
    );
}
