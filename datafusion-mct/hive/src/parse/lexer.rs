//! Splits text into tokens on demand.
//!
//! Strings in DDL take Hive's backslash escapes and those in queries don't, and one statement can
//! hold both, which is why this is not `sqlparser`'s tokenizer: that reads a whole text one way.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A name, a keyword or a number.
    Word,
    Backticked,
    /// In either quote.
    Text,
    Symbol(char),
    Comment,
    /// A quote or comment that the text ends inside.
    Unclosed,
    End,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Token<'a> {
    pub kind: Kind,
    pub raw: &'a str,
    pub span: Range<usize>,
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        self.kind == Kind::Word && self.raw.eq_ignore_ascii_case(keyword)
    }

    /// What a quoted token stands for, with Hive's escapes.
    pub fn unquoted(&self) -> String {
        let (quote, inner) = (&self.raw[..1], &self.raw[1..self.raw.len() - 1]);
        if self.kind == Kind::Backticked {
            return inner.replace("``", "`");
        }
        let (mut text, mut rest) = (String::new(), inner);
        while let Some(c) = rest.chars().next() {
            let (meant, length) = match c {
                '\\' => escape(&rest[1..], &mut text),
                _ if rest.starts_with(quote) => (c, 2),
                _ => (c, c.len_utf8()),
            };
            text.push(meant);
            rest = rest.get(length..).unwrap_or("");
        }
        text
    }
}

/// The character that the text after a backslash stands for, and the length of both.
fn escape(rest: &str, text: &mut String) -> (char, usize) {
    let code = |digits: Range<usize>, radix| {
        let digits = rest
            .get(digits)
            .filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    };
    let Some(first) = rest.chars().next() else {
        return ('\\', 1);
    };
    match (first, code(0..3, 8), code(1..5, 16)) {
        ('0'..='3', Some(octal), _) => (octal, 4),
        ('u', _, Some(unicode)) => (unicode, 6),
        ('0', ..) => ('\0', 2),
        ('b', ..) => ('\u{8}', 2),
        ('n', ..) => ('\n', 2),
        ('r', ..) => ('\r', 2),
        ('t', ..) => ('\t', 2),
        ('Z', ..) => ('\u{1a}', 2),
        // Hive would drop this backslash, but '\N' can only mean the NULL marker.
        ('N' | '%' | '_', ..) => {
            text.push('\\');
            (first, 2)
        }
        (other, ..) => (other, 1 + other.len_utf8()),
    }
}

#[derive(Debug, Clone)]
pub struct Lexer<'a> {
    pub text: &'a str,
    pub at: usize,
    /// Whether a backslash keeps the quote after it from closing a string.
    pub escapes: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, escapes: bool) -> Self {
        Self {
            text,
            at: 0,
            escapes,
        }
    }

    pub fn next_or_comment(&mut self) -> Token<'a> {
        let rest =
            self.text[self.at..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let closed_by = |mark: &str, from: usize, kind| {
            rest[from..]
                .find(mark)
                .map_or((Kind::Unclosed, rest.len()), |at| {
                    (kind, from + at + mark.len())
                })
        };
        let (kind, length) = match rest.as_bytes() {
            [] => (Kind::End, 0),
            [b'-', b'-', ..] => (Kind::Comment, rest.find('\n').unwrap_or(rest.len())),
            [b'/', b'*', ..] => closed_by("*/", 2, Kind::Comment),
            [b'$', b'$', ..] if !self.escapes => closed_by("$$", 2, Kind::Text),
            [b'e' | b'E', b'\'', ..] if !self.escapes => quoted(rest, 1, true, Kind::Text),
            [b'\'' | b'"', ..] => quoted(rest, 0, self.escapes, Kind::Text),
            [b'`', ..] => quoted(rest, 0, false, Kind::Backticked),
            _ if rest.starts_with(is_word) => {
                (Kind::Word, rest.find(|c| !is_word(c)).unwrap_or(rest.len()))
            }
            _ => rest
                .chars()
                .next()
                .map_or((Kind::End, 0), |c| (Kind::Symbol(c), c.len_utf8())),
        };
        let start = self.text.len() - rest.len();
        self.at = start + length;
        Token {
            kind,
            raw: &rest[..length],
            span: start..self.at,
        }
    }

    /// The next token of a SET's value, which is free text up to a semicolon, such as `/logs/*` or `O'Brien`.
    ///
    /// A quote counts only where it starts a word and is closed. A comment must follow a space. Either hides a
    /// semicolon only if it plainly is one: the comment's mark stands alone, and the closing quote starts no word.
    pub fn next_in_value(&mut self) -> Token<'a> {
        let token = self.next_or_comment();
        let before = self.text[..token.span.start]
            .chars()
            .next_back()
            .unwrap_or(' ');
        let hides_end = token.raw.contains(';');
        let counts = match token.kind {
            Kind::Comment => {
                before.is_whitespace()
                    && (!hides_end || token.raw[2..].starts_with(char::is_whitespace))
            }
            Kind::Text => {
                let ends_at_word = self.text[token.span.end..].starts_with(char::is_alphanumeric);
                !before.is_alphanumeric()
                    && token.raw.starts_with(['\'', '"'])
                    && !(hides_end && ends_at_word)
            }
            Kind::Backticked | Kind::Unclosed => false,
            _ => true,
        };
        if counts {
            return token;
        }
        // Each of those tokens starts with an ASCII character.
        let span = token.span.start..token.span.start + 1;
        self.at = span.end;
        Token {
            kind: Kind::Word,
            raw: &token.raw[..1],
            span,
        }
    }

    pub fn next(&mut self) -> Token<'a> {
        loop {
            let token = self.next_or_comment();
            if token.kind != Kind::Comment {
                return token;
            }
        }
    }

    pub fn peek(&self) -> Token<'a> {
        self.clone().next()
    }

    /// Whether the statement here takes Hive's escapes, up to any query in it.
    pub fn starts_ddl(&self) -> bool {
        ["CREATE", "ALTER", "MSCK", "SHOW"]
            .iter()
            .any(|keyword| self.peek().is(keyword))
    }

    /// Whether a query starts here.
    pub fn starts_query(&self) -> bool {
        let next = self.peek();
        next.kind == Kind::Symbol('(')
            || ["SELECT", "WITH", "FROM", "VALUES"]
                .iter()
                .any(|keyword| next.is(keyword))
    }
}

fn quoted(text: &str, open: usize, escapes: bool, kind: Kind) -> (Kind, usize) {
    let (bytes, mut at) = (text.as_bytes(), open + 1);
    while let Some(&byte) = bytes.get(at) {
        let is_quote = byte == bytes[open];
        if is_quote && bytes.get(at + 1) != Some(&byte) {
            return (kind, at + 1);
        }
        at += if is_quote || (escapes && byte == b'\\') {
            2
        } else {
            1
        };
    }
    (Kind::Unclosed, text.len())
}

/// The line and column, both from 1, of an offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..offset];
    (
        1 + before.matches('\n').count(),
        1 + before
            .rsplit('\n')
            .next()
            .map_or(0, |line| line.chars().count()),
    )
}
