//! Recognises credentials, so that they are never stored or printed.
//!
//! A value is a credential if its name says so, as `fs.s3a.secret.key` does, or if it has the shape
//! of one, as a JSON web token has. Names are split into words at punctuation and at capitals.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Match, Regex};

use crate::error::{Result, bail};

/// What stands in for a credential.
pub const REDACTED: &str = "***";

/// A name holds a credential if some of its words, run together, end with one of these.
const SECRET_PHRASES: &[&str] = &[
    "secret",
    "secrets",
    "secretkey",
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "pwd",
    "connectionstring",
    "accesskey",
    "accesskeyid",
    "accessid",
    "accountkey",
    "apikey",
    "customerkey",
    "encryptionkey",
    "masterkey",
    "privatekey",
    "providedkey",
    "saskey",
    "sharedkey",
    "ssekey",
    "storagekey",
    "fsazuresas",
    "sharedaccesssignature",
    "accesstoken",
    "authtoken",
    "bearertoken",
    "identitytoken",
    "refreshtoken",
    "sastoken",
    "securitytoken",
    "sessiontoken",
];

/// Last words that also have harmless meanings. One counts if it is a whole key, if it follows a
/// context word, or if its value is long.
const AMBIGUOUS_WORDS: &[&str] = &[
    "token",
    "credential",
    "credentials",
    "sas",
    "sig",
    "signature",
    "authorization",
    "assertion",
];
/// Words that show a name to be about a store or about signing in. The `s` is that of `s3`.
const CONTEXT_WORDS: &[&str] = &[
    "amz", "api", "auth", "aws", "azure", "fs", "gcs", "goog", "google", "oauth", "odps", "oss",
    "s", "storage", "sts",
];
/// Generated tokens are longer than this, and markers such as `NULL` are shorter.
const MIN_TOKEN_CHARS: usize = 16;

/// Last words of names that say something about a credential and don't hold it.
const DESCRIPTIVE_WORDS: &[&str] = &[
    "algorithm",
    "class",
    "column",
    "columns",
    "endpoint",
    "expiration",
    "file",
    "path",
    "provider",
    "type",
];

struct Patterns {
    /// One word of a name.
    word: Regex,
    /// Anything that could be the name of a setting or a parameter.
    name: Regex,
    /// What follows a name. The one group that takes part is the value.
    value: Regex,
    /// The same, where the `=` was left out. Only a setting's dotted name can have such a value.
    bare_value: Regex,
    /// Credentials that need no name. The one group that takes part is the credential.
    shape: Regex,
}

#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and the tests compile them"
)]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("a valid pattern");
    Patterns {
        word: compile("[A-Z]?[a-z]+|[A-Z]+"),
        name: compile("[A-Za-z][A-Za-z0-9_.-]*"),
        value: compile(
            r#"(?x)^(?:
                (?: \\?['"`] \s* [=:]? | \s* = | \s+ (?i:to)? ) \s* (?: '((?:[^']|'')*) | \\?"([^"]*) ) # quoted
              | (?: ['"`]? \s* = \s* | %3[Dd] ) ([^\s'"&;<]+)         # a query, a connection string or SET
              | ['"] \s+ ([^\s'",)]+) \s* [,)]                       # OPTIONS
              | > ([^<]+) </                                         # XML
            )"#,
        ),
        bare_value: compile(r#"^(?::\s*|\s+)([^\s'",);]+)\s*(?:[,);]|$)"#),
        shape: compile(
            r#"(?x)
                :// [^\s'"@/:]* : ( [0-9]* [^0-9\s'"@/] [^\s'"@]* | [0-9]+ ) @                 # a URL's password
              | https?:// ( [A-Za-z0-9_-]{20,} ) @                                             # a token as its user
              | ( -----BEGIN [A-Z\ ]* PRIVATE\ KEY----- [^'"]* )
              | Bearer\ ( [A-Za-z0-9._~+/=-]{16,} )
              | ( eyJ [A-Za-z0-9_-]{8,} \. eyJ [A-Za-z0-9_.-]{8,} )                            # a JSON web token
              | ( ya29\. [A-Za-z0-9_.-]{16,} )                                                 # Google's OAuth token
              | (?-u:\b) ( (?:AKIA|ASIA) [A-Z0-9]{16} | LTAI [A-Za-z0-9]{12,20} ) (?-u:\b)     # an access key's id
              | (?: ^ | [\s'"=] ) ( [A-Za-z0-9+/]{86} == )                                     # Azure's account key
            "#,
        ),
    }
});

/// Whether a value could be a credential at all.
fn is_significant(value: &str) -> bool {
    !["", REDACTED, "true", "false"]
        .iter()
        .any(|harmless| value.trim().eq_ignore_ascii_case(harmless))
}

fn is_long_token(value: &str) -> bool {
    value.len() >= MIN_TOKEN_CHARS && !value.contains(' ')
}

/// Where a name stands.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// It is the key of a property, an option or a URL's parameter.
    Key,
    /// It is anywhere else, so a single word such as `token` is more likely a column's name.
    Text,
}

/// What a name says about its value.
enum NameClass {
    Secret,
    /// The value is a credential if it is long enough to be one.
    Ambiguous,
    Harmless,
}

fn classify(name: &str, position: Position) -> NameClass {
    let words: Vec<_> = PATTERNS
        .word
        .find_iter(name)
        .map(|word| word.as_str().to_ascii_lowercase())
        .collect();
    let Some((last, before)) = words.split_last() else {
        return NameClass::Harmless;
    };
    if DESCRIPTIVE_WORDS.contains(&last.as_str()) {
        return NameClass::Harmless;
    }
    if has_secret_phrase(&words) {
        return NameClass::Secret;
    }
    if !AMBIGUOUS_WORDS.contains(&last.as_str()) {
        return NameClass::Harmless;
    }
    let is_whole_key = position == Position::Key && before.is_empty();
    let has_context = before.iter().any(|it| CONTEXT_WORDS.contains(&it.as_str()));
    if is_whole_key || has_context {
        NameClass::Secret
    } else {
        NameClass::Ambiguous
    }
}

fn has_secret_phrase(words: &[String]) -> bool {
    let mut joined = String::new();
    for word in words {
        joined += word;
        if SECRET_PHRASES.iter().any(|phrase| joined.ends_with(phrase)) {
            return true;
        }
    }
    false
}

/// Whether a value is a credential because of its name.
fn is_secret_by_name(name: &str, position: Position, value: &str) -> bool {
    is_significant(value)
        && match classify(name, position) {
            NameClass::Secret => true,
            NameClass::Ambiguous => is_long_token(value),
            NameClass::Harmless => false,
        }
}

/// The one group that took part in a match.
fn matched_group<'t>(groups: &Captures<'t>) -> Option<Match<'t>> {
    groups.iter().skip(1).flatten().next()
}

/// Where the value of a name in the text is, if that value is a credential.
fn secret_after(text: &str, name: Match<'_>) -> Option<Range<usize>> {
    let before = &text[..name.start()];
    let after = &text[name.end()..];
    // `/token=1` is a partition's folder.
    if before.ends_with('/') {
        return None;
    }
    // A column's name has one dot at most, unless its schema is given too.
    let is_setting = name.as_str().trim_end_matches('.').matches('.').count() > 1;
    let groups = match PATTERNS.value.captures(after) {
        Some(groups) => groups,
        None if is_setting => PATTERNS.bare_value.captures(after)?,
        None => return None,
    };
    let value = matched_group(&groups)?;
    // `%26` is the `&` of a URL inside another URL.
    let position = if before.ends_with(['\'', '"', '?', '&', ';']) || before.ends_with("%26") {
        Position::Key
    } else {
        Position::Text
    };
    is_secret_by_name(name.as_str(), position, value.as_str())
        .then(|| name.end() + value.start()..name.end() + value.end())
}

/// Where a text holds credentials. The ranges come in no order, and may overlap.
fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let by_name = PATTERNS
        .name
        .find_iter(text)
        .filter_map(|name| secret_after(text, name));
    let by_shape = PATTERNS
        .shape
        .captures_iter(text)
        .filter_map(|groups| matched_group(&groups))
        .filter(|found| is_significant(found.as_str()))
        .map(|found| found.range());
    by_name.chain(by_shape)
}

/// The text with `***` in place of each credential: a signature in a URL, a key in a connection
/// string, the value of a property such as `fs.s3a.secret.key`.
///
/// The library's errors have been through it. Use it on statements that you log or keep.
///
/// ```
/// # use datafusion_mct_common::secrets as datafusion_mct;
/// let statement = "SET fs.azure.sas.logs.acme = 'abc'";
/// assert_eq!(datafusion_mct::redact(statement), "SET fs.azure.sas.logs.acme = '***'");
/// ```
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut found: Vec<_> = find(text).collect();
    if found.is_empty() {
        return text.into();
    }
    found.sort_by_key(|range| range.start);
    let mut shown = String::new();
    // The text up to here has been copied or replaced.
    let mut done = 0;
    for range in found {
        if range.start >= done {
            shown += &text[done..range.start];
            shown += REDACTED;
        }
        done = done.max(range.end);
    }
    (shown + &text[done..]).into()
}

/// Whether a property, setting or parameter holds a credential.
pub fn is_secret(key: &str, value: &str) -> bool {
    is_secret_by_name(key, Position::Key, value) || find(value).next().is_some()
}

/// Refuses a credential. `what` says where it was given, such as `the property 'x'`.
pub fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    bail!(
        Invalid,
        "{what} looks like a credential, and those are never stored. \
         Give credentials in the store's environment variables, such as AWS_ACCESS_KEY_ID"
    )
}

/// Reads stored text that an earlier release may have let a credential into.
pub fn deserialize_redacted<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: From<String> + Default,
{
    let text: Option<String> = serde::Deserialize::deserialize(deserializer)?;
    Ok(text
        .map(|text| redact(&text).into_owned().into())
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_cut_from_statements_and_messages() {
        for (text, expected) in [
            (
                "SET spark.hadoop.fs.s3a.secret.key=a/b+c;",
                "SET spark.hadoop.fs.s3a.secret.key=***;",
            ),
            ("SET fs.s3a.secret.key: a;", "SET fs.s3a.secret.key: ***;"),
            (
                "OPTIONS (fs.s3a.session.token a)",
                "OPTIONS (fs.s3a.session.token ***)",
            ),
            (
                "SET hivevar:sas_token TO 'a''b'",
                "SET hivevar:sas_token TO '***'",
            ),
            (
                "OPTIONS (aws.token 'a', 'token' b)",
                "OPTIONS (aws.token '***', 'token' ***)",
            ),
            (
                "('fs.gs.encryption.key'\n = 'never closed",
                "('fs.gs.encryption.key'\n = '***",
            ),
            (
                "GET https://a/b?sv=1&sig=a%2B&se=2 in 1s",
                "GET https://a/b?sv=1&sig=***&se=2 in 1s",
            ),
            (
                "<U>?a=1&amp;X-Goog-Signature=a</U>",
                "<U>?a=1&amp;X-Goog-Signature=***</U>",
            ),
            (
                "<AWSAccessKeyId>a</AWSAccessKeyId>",
                "<AWSAccessKeyId>***</AWSAccessKeyId>",
            ),
            ("s3://id:a/b@bucket/é", "s3://id:***@bucket/é"),
            ("got eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.x", "got ***"),
        ] {
            assert_eq!(redact(text), expected);
            assert_eq!(find(expected).count(), 0, "{expected}");
        }
    }

    #[test]
    fn columns_and_partitions_are_left_alone() {
        for text in [
            "CREATE TABLE t (token STRING, password STRING COMMENT 'hashed', secret INT)",
            "SELECT token, access_token FROM t WHERE token = 'the' AND signature = 1",
            "ALTER TABLE t UNSET TBLPROPERTIES ('fs.s3a.secret.key', 'note')",
            "SELECT t.password AS p FROM t ORDER BY t.password DESC;",
            "s3://b/t/secret=1/token=2/a.csv: line 1",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
