//! Splits text into tokens on demand.
//!
//! Strings in DDL take Hive's backslash escapes and those in queries don't, and one statement can
//! hold both, which is why this is not `sqlparser`'s tokenizer: that reads a whole text one way.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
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
pub(crate) struct Token<'a> {
    pub kind: Kind,
    /// As it is written, quotes included.
    pub raw: &'a str,
    pub span: Range<usize>,
}

impl Token<'_> {
    /// Whether it is this keyword, in any case.
    pub fn is(&self, keyword: &str) -> bool {
        self.kind == Kind::Word && self.raw.eq_ignore_ascii_case(keyword)
    }

    /// What a quoted token stands for, with Hive's escapes.
    pub fn unquoted(&self) -> String {
        let quote = &self.raw[..1];
        let inner = &self.raw[1..self.raw.len() - 1];
        if self.kind == Kind::Backticked {
            return inner.replace("``", "`");
        }
        let mut text = String::new();
        let mut rest = inner;
        while let Some(next) = rest.chars().next() {
            let length = if next == '\\' {
                1 + push_escaped(&rest[1..], &mut text)
            } else {
                text.push(next);
                // A quote stands for itself by being doubled.
                if rest.starts_with(quote) {
                    2
                } else {
                    next.len_utf8()
                }
            };
            rest = rest.get(length..).unwrap_or("");
        }
        text
    }
}

/// Adds what the text after a backslash stands for, and returns how many of its bytes that took.
fn push_escaped(rest: &str, text: &mut String) -> usize {
    let code = |digits: Range<usize>, radix| {
        let digits = rest
            .get(digits)
            .filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    };
    let Some(first) = rest.chars().next() else {
        text.push('\\');
        return 0;
    };
    let (meant, length) = match first {
        '0'..='3' if let Some(octal) = code(0..3, 8) => (octal, "001".len()),
        'u' if let Some(unicode) = code(1..5, 16) => (unicode, "u0001".len()),
        '0' => ('\0', 1),
        'b' => ('\u{8}', 1),
        'n' => ('\n', 1),
        'r' => ('\r', 1),
        't' => ('\t', 1),
        'Z' => ('\u{1a}', 1),
        // A pattern needs its backslash. Hive would drop that of '\N', which can only mean NULL.
        'N' | '%' | '_' => {
            text.push('\\');
            (first, 1)
        }
        other => (other, other.len_utf8()),
    };
    text.push(meant);
    length
}

/// A place in a text. Clone it to look ahead, or to come back.
#[derive(Debug, Clone)]
pub(crate) struct Lexer<'a> {
    pub text: &'a str,
    /// The offset of what has not been read yet.
    pub at: usize,
    /// Whether a backslash keeps the quote after it from closing a string.
    pub escapes: bool,
}

impl<'a> Lexer<'a> {
    /// A lexer for the statement that starts at an offset.
    pub fn for_statement(text: &'a str, at: usize) -> Self {
        let mut lexer = Self {
            text,
            at,
            escapes: false,
        };
        lexer.escapes = lexer.starts_ddl();
        lexer
    }

    /// The next token, which may be a comment.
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

    /// The next token of a SET's value, which is free text up to a semicolon, such as `/logs/*` or
    /// `O'Brien`.
    ///
    /// - A comment must follow a space. If it holds a semicolon, a space must follow its mark too.
    /// - A quote must start a word and be closed. If it holds a semicolon, it must end a word too.
    ///
    /// Any other comment mark or quote is an ordinary character.
    pub fn next_in_value(&mut self) -> Token<'a> {
        let token = self.next_or_comment();
        let before = self.text[..token.span.start]
            .chars()
            .next_back()
            .unwrap_or(' ');
        let holds_semicolon = token.raw.contains(';');
        let is_meant = match token.kind {
            Kind::Comment => {
                before.is_whitespace()
                    && (!holds_semicolon || token.raw[2..].starts_with(char::is_whitespace))
            }
            Kind::Text => {
                let ends_at_word = self.text[token.span.end..].starts_with(char::is_alphanumeric);
                !before.is_alphanumeric()
                    && token.raw.starts_with(['\'', '"'])
                    && !(holds_semicolon && ends_at_word)
            }
            Kind::Backticked | Kind::Unclosed => false,
            _ => true,
        };
        if is_meant {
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

    /// The next token that is no comment.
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
    fn starts_ddl(&self) -> bool {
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

/// The kind and length of a token whose opening quote is at `open`.
fn quoted(text: &str, open: usize, escapes: bool, kind: Kind) -> (Kind, usize) {
    let bytes = text.as_bytes();
    let mut at = open + 1;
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
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = 1 + before.matches('\n').count();
    let column = 1 + before[line_start..].chars().count();
    (line, column)
}

/// The offset of a line and column, both from 1.
pub fn offset_of(text: &str, line: usize, column: usize) -> usize {
    let lines_before = text.split_inclusive('\n').take(line.saturating_sub(1));
    let line_start: usize = lines_before.map(str::len).sum();
    let chars_before = text[line_start..].chars().take(column.saturating_sub(1));
    line_start + chars_before.map(char::len_utf8).sum::<usize>()
}
