//! The one rule for what is a credential: by the name that it goes under, or by its own shape.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Result, bail};

/// What stands in for a credential.
pub const REDACTED: &str = "***";

/// A name holds a credential if one of these, less its separators, ends at the end of one of its words.
const SECRET_PHRASES: &str = "secret secrets secretkey password passwords passwd passphrase pwd connectionstring \
    accesskey accesskeyid accessid accountkey apikey customerkey encryptionkey masterkey privatekey providedkey \
    saskey sharedkey ssekey storagekey fsazuresas sharedaccesssignature \
    accesstoken authtoken bearertoken identitytoken refreshtoken sastoken securitytoken sessiontoken";

/// Last words that also have harmless meanings. They count alone, after a context word, or with a long value.
const AMBIGUOUS_WORDS: &str =
    "token credential credentials sas sig signature authorization assertion";
const CONTEXT_WORDS: &str =
    "amz api auth aws azure fs gcs goog google oauth odps oss s storage sts";
/// Generated tokens are longer than this, and markers such as `NULL` are shorter.
const MIN_TOKEN_CHARS: usize = 16;

/// Last words of names that say something about a credential and don't hold it.
const DESCRIPTIVE_WORDS: &str =
    "algorithm class column columns endpoint expiration file path provider type";

struct Patterns {
    word: Regex,
    name: Regex,
    /// What follows a name. The one group that takes part is the value.
    value: Regex,
    /// The same, where the `=` was left out. Only a setting's dotted name is taken to have such a value.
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

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Whether a value could be a credential at all.
fn is_significant(value: &str) -> bool {
    !["", REDACTED, "true", "false"]
        .iter()
        .any(|harmless| value.trim().eq_ignore_ascii_case(harmless))
}

fn is_long_token(value: &str) -> bool {
    value.len() >= MIN_TOKEN_CHARS && !value.contains(' ')
}

#[derive(PartialEq)]
enum Name {
    Secret,
    /// It holds a credential if its value is long enough to be one.
    Ambiguous,
    Harmless,
}

/// An ambiguous word alone is a credential's name as a key. Elsewhere it is more likely a column's.
fn classify(name: &str, is_key: bool) -> Name {
    let words: Vec<_> = PATTERNS
        .word
        .find_iter(name)
        .map(|word| word.as_str().to_ascii_lowercase())
        .collect();
    let Some((last, before)) = words.split_last() else {
        return Name::Harmless;
    };
    let mut joined = String::new();
    let has_phrase = words.iter().any(|word| {
        joined += word;
        SECRET_PHRASES
            .split(' ')
            .any(|phrase| joined.ends_with(phrase))
    });
    let has_context =
        (is_key && before.is_empty()) || before.iter().any(|word| is_among(CONTEXT_WORDS, word));
    match is_among(AMBIGUOUS_WORDS, last) {
        _ if is_among(DESCRIPTIVE_WORDS, last) => Name::Harmless,
        _ if has_phrase => Name::Secret,
        true if has_context => Name::Secret,
        true => Name::Ambiguous,
        false => Name::Harmless,
    }
}

impl Name {
    fn hides(&self, value: &str) -> bool {
        is_significant(value)
            && (*self == Self::Secret || (*self == Self::Ambiguous && is_long_token(value)))
    }
}

/// Where a text holds credentials, in no order.
fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let named = PATTERNS.name.find_iter(text).filter_map(move |name| {
        let (before, after) = (&text[..name.start()], &text[name.end()..]);
        // `/token=1` is a partition's folder.
        if before.ends_with('/') {
            return None;
        }
        // A column's name has one dot at most, unless its schema is given too.
        let is_setting = name.as_str().trim_end_matches('.').matches('.').count() > 1;
        let bare = || {
            is_setting
                .then(|| PATTERNS.bare_value.captures(after))
                .flatten()
        };
        let value = PATTERNS
            .value
            .captures(after)
            .or_else(bare)?
            .iter()
            .skip(1)
            .flatten()
            .next()?;
        let is_key = before.ends_with(['\'', '"', '?', '&', ';']) || before.ends_with("%26");
        let range = name.end() + value.start()..name.end() + value.end();
        classify(name.as_str(), is_key)
            .hides(value.as_str())
            .then_some(range)
    });
    let shaped = PATTERNS
        .shape
        .captures_iter(text)
        .filter_map(|groups| groups.iter().skip(1).flatten().next());
    named.chain(
        shaped
            .filter(|found| is_significant(found.as_str()))
            .map(|found| found.range()),
    )
}

/// The text with `***` in place of each credential: a signature in a URL, a key in a connection string,
/// the value of a property such as `fs.s3a.secret.key`.
///
/// The library's errors have been through it. Use it on statements that you log or keep.
///
/// ```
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
    classify(key, true).hides(value) || find(value).next().is_some()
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
