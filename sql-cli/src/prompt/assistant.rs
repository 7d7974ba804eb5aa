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

use crate::shell::Shell;
use crate::terminal::harmless;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND ARRAY AS ASC BETWEEN BIGINT BINARY BOOLEAN BY CALL CASCADE CASE CAST COLUMNS COMMENT \
    COMPUTE CREATE CROSS CSV DATABASE DATE DATETIME DECIMAL DELIMITED DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXISTS EXPLAIN \
    EXTERNAL FALSE FIELDS FLOAT FOR FORMAT FORMATTED FROM FULL GROUP HAVING IF IN INNER INSERT INT INTERSECT INTO IS JOIN JSON LEFT LIKE \
    LIMIT LOCATION MAP MATERIALIZED METADATA MSCK NOT NULL OF ON OR ORC ORDER OUTER OVER OVERWRITE PARQUET PARTITION PARTITIONED \
    PARTITIONS RECURSIVE REFRESH RENAME REPAIR RIGHT ROW SCHEMA SCHEMAS SELECT SERDE SERDEPROPERTIES SET SHOW SMALLINT STATISTICS STORED \
    STRING STRUCT TABLE TABLES TBLPROPERTIES TEMPORARY TERMINATED TEXTFILE THEN TIMESTAMP TINYINT TO TRUE TSV UNION UNSET USE VALUES \
    VARCHAR VERSION VIEW WHEN WHERE WITH";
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

#[derive(Helper, Hinter)]
pub struct Assistant {
    mct: Mct,
    paths: FilenameCompleter,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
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
        for table in words
            .iter()
            .filter(|word| names.contains(word))
            .collect::<Vec<_>>()
        {
            names.extend(Shell::first_column(&self.mct, &format!("DESCRIBE `{table}`")).await);
        }
        names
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
        let (before, pair) = (&line[..cursor], |text: String| Pair {
            display: text.clone(),
            replacement: text,
        });
        if before.matches('\'').count() % 2 == 1 || before.starts_with("\\i ") {
            let start = before.rfind('\'').map_or(cursor, |quote| quote + 1);
            let properties: Vec<_> = PROPERTIES
                .iter()
                .filter(|key| key.starts_with(&before[start..]))
                .map(|key| pair(key.to_string()))
                .collect();
            let in_properties = before
                .to_uppercase()
                .rsplit("LOCATION")
                .next()
                .is_some_and(|after| after.contains("PROPERTIES"));
            return if in_properties {
                Ok((start, properties))
            } else {
                self.paths.complete_path(line, cursor)
            };
        }
        let start = before.trim_end_matches(is_word).len();
        let typed = before[start..].to_lowercase();
        // A slow warehouse costs the names, and not the keyboard.
        let names = tokio::runtime::Handle::current()
            .block_on(tokio::time::timeout(
                Duration::from_secs(1),
                self.names(line),
            ))
            .unwrap_or_default();
        let in_lower_case = before[start..].starts_with(char::is_lowercase);
        let keywords = KEYWORDS
            .split(' ')
            .filter(|_| !typed.is_empty())
            .map(|word| {
                if in_lower_case {
                    word.to_lowercase()
                } else {
                    word.into()
                }
            });
        let matching =
            |word: &String| word.to_lowercase().starts_with(&typed) && harmless(word) == **word;
        let found: BTreeSet<_> = names
            .into_iter()
            .chain(ROUTINES.map(String::from))
            .chain(keywords)
            .filter(matching)
            .collect();
        Ok((start, found.into_iter().map(pair).collect()))
    }
}

impl Highlighter for Assistant {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let (mut shown, mut rest) = (String::new(), line);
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
                _ if KEYWORDS
                    .split(' ')
                    .any(|keyword| keyword.eq_ignore_ascii_case(token)) =>
                {
                    style(token).green().bold()
                }
                _ => style(token),
            };
            (shown, rest) = (shown + &styled.to_string(), after);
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
            || super::is_quit(text)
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
