//! Completes and highlights what is typed, and says when a statement is whole.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use console::style;
use datafusion_mct::{Mct, PROPERTIES, Statement};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Hinter};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::is_quit;
use crate::shell::Shell;
use crate::terminal::escape_controls;

/// How long completion waits for names. With a slow warehouse it goes without them, so that typing
/// isn't held up.
const NAMES_TIMEOUT: Duration = Duration::from_secs(1);

/// The words to complete and highlight, with spaces between them.
const KEYWORDS: &str = "\
    ADD ALL ALTER ANALYZE AND ARRAY AS ASC BETWEEN BIGINT BINARY BOOLEAN BY CALL CASCADE CASE \
    CAST COLUMNS COMMENT COMPUTE CREATE CROSS CSV DATABASE DATE DATETIME DECIMAL DELIMITED DESC \
    DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXISTS EXPLAIN EXTERNAL FALSE FIELDS FLOAT FOR \
    FORMAT FORMATTED FROM FULL GROUP HAVING IF IN INNER INSERT INT INTERSECT INTO IS JOIN JSON \
    LEFT LIKE LIMIT LOCATION MAP MATERIALIZED METADATA MSCK NOT NULL OF ON OR ORC ORDER OUTER \
    OVER OVERWRITE PARQUET PARTITION PARTITIONED PARTITIONS RECURSIVE REFRESH RENAME REPAIR RIGHT \
    ROW SCHEMA SCHEMAS SELECT SERDE SERDEPROPERTIES SET SHOW SMALLINT STATISTICS STORED STRING \
    STRUCT TABLE TABLES TBLPROPERTIES TEMPORARY TERMINATED TEXTFILE THEN TIMESTAMP TINYINT TO \
    TRUE TSV UNION UNSET USE VALUES VARCHAR VERSION VIEW WHEN WHERE WITH";
/// The library's own functions and procedures.
const ROUTINES: [&str; 8] = [
    "mct_files",
    "mct_history",
    "mct_tables",
    "input_file_name",
    "expire_snapshots",
    "remove_orphan_files",
    "rewrite_manifests",
    "rewrite_data_files",
];

/// The line editor's helper.
#[derive(Helper, Hinter)]
pub struct Assistant {
    mct: Mct,
    paths: FilenameCompleter,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_keyword(word: &str) -> bool {
    KEYWORDS
        .split(' ')
        .any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn candidate(text: String) -> Pair {
    Pair {
        display: text.clone(),
        replacement: text,
    }
}

impl Assistant {
    pub fn new(mct: Mct) -> Self {
        Self {
            mct,
            paths: FilenameCompleter::new(),
        }
    }

    /// The tables, and the columns of those that the line mentions.
    async fn names(&self, line: &str) -> Vec<String> {
        let mut names = Shell::first_column(&self.mct, "SHOW TABLES").await;
        let words: BTreeSet<_> = line.split(|c| !is_word(c)).map(str::to_lowercase).collect();
        let mentioned: Vec<_> = words.iter().filter(|word| names.contains(word)).collect();
        for table in mentioned {
            names.extend(Shell::first_column(&self.mct, &format!("DESCRIBE `{table}`")).await);
        }
        names
    }

    /// Completes a property's name in a list of properties, and otherwise a path.
    fn complete_quoted(&self, line: &str, cursor: usize) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = &line[..cursor];
        let upper = before.to_uppercase();
        let since_location = upper.rsplit("LOCATION").next().unwrap_or_default();
        if !since_location.contains("PROPERTIES") {
            return self.paths.complete_path(line, cursor);
        }
        let start = before.rfind('\'').map_or(cursor, |quote| quote + 1);
        let keys = PROPERTIES
            .iter()
            .filter(|key| key.starts_with(&before[start..]));
        Ok((start, keys.map(|key| candidate(key.to_string())).collect()))
    }

    /// The names and keywords that start with `typed`, in any case.
    fn words_starting_with(&self, typed: &str, line: &str) -> BTreeSet<String> {
        let names = timeout(NAMES_TIMEOUT, self.names(line));
        let mut words = Handle::current().block_on(names).unwrap_or_default();
        words.extend(ROUTINES.map(String::from));
        if typed.starts_with(char::is_lowercase) {
            words.extend(KEYWORDS.split(' ').map(str::to_lowercase));
        } else if !typed.is_empty() {
            words.extend(KEYWORDS.split(' ').map(String::from));
        }
        let prefix = typed.to_lowercase();
        // The editor prints candidates as they are, so none may hold a control character.
        let matches = |word: &String| {
            word.to_lowercase().starts_with(&prefix) && escape_controls(word) == **word
        };
        words.into_iter().filter(matches).collect()
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = &line[..cursor];
        let is_in_string = before.matches('\'').count() % 2 == 1;
        if is_in_string || before.starts_with("\\i ") {
            return self.complete_quoted(line, cursor);
        }
        let start = before.trim_end_matches(is_word).len();
        let words = self.words_starting_with(&before[start..], line);
        Ok((start, words.into_iter().map(candidate).collect()))
    }
}

impl Highlighter for Assistant {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let mut shown = String::new();
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '\'' | '"' | '`' => rest[1..].find(first).map_or(rest.len(), |close| close + 2),
                '-' if rest.starts_with("--") => rest.find('\n').unwrap_or(rest.len()),
                _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            let (token, after) = rest.split_at(length);
            let styled = match first {
                '\'' => style(token).yellow(),
                '-' if length > 1 => style(token).dim(),
                '0'..='9' => style(token).magenta(),
                _ if is_keyword(token) => style(token).green().bold(),
                _ => style(token),
            };
            shown += &styled.to_string();
            rest = after;
        }
        shown.into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Validator for Assistant {
    fn validate(&self, typed: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let text = typed.input();
        let is_whole = text.trim_start().starts_with('\\')
            || is_quit(text)
            || Statement::split(text)
                .last()
                .is_none_or(Statement::is_terminated);
        Ok(if is_whole {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}
