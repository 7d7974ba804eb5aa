//! Infers the narrowest type that holds all the values seen.

use mct_common::types::{Column, ColumnType, MAX_DECIMAL_DIGITS};

use crate::value::{parse, parse_time};

/// The most columns, or members of a struct, that are inferred. JSON with ever new keys would have
/// no end of them.
pub const MAX_COLUMNS: usize = 10_000;
/// Up to here, a DOUBLE holds every integer.
const LARGEST_EXACT_DOUBLE: u64 = 1 << f64::MANTISSA_DIGITS;
const DATE_LENGTH: usize = "2024-01-31".len();

/// What the values seen so far could be.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Guess {
    /// There has been no value but NULL.
    #[default]
    Nothing,
    Scalar(ColumnType),
    /// Integers that a DOUBLE would round.
    LargeIntegers,
    Array(Box<Guess>),
    Struct(Vec<(String, Guess)>),
}

impl Guess {
    /// Makes it hold the values of `other` too. Where nothing else does, a STRING will.
    pub fn widen(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Nothing) => {}
            (Self::Nothing, other) => *self = other,
            (Self::Scalar(kind), Self::Scalar(other)) => *kind = wider(kind, &other),
            (Self::LargeIntegers | Self::Scalar(ColumnType::Bigint), Self::LargeIntegers)
            | (Self::LargeIntegers, Self::Scalar(ColumnType::Bigint)) => {
                *self = Self::LargeIntegers
            }
            (Self::Array(item), Self::Array(other)) => item.widen(*other),
            (Self::Struct(members), Self::Struct(others)) => widen_members(members, others),
            _ => *self = Self::Scalar(ColumnType::String),
        }
    }

    pub fn of_type(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Array(item) => Self::Array(Box::new(Self::of_type(*item))),
            ColumnType::Struct(members) => Self::Struct(
                members
                    .into_iter()
                    .map(|member| (member.name, Self::of_type(member.kind)))
                    .collect(),
            ),
            other => Self::Scalar(other),
        }
    }

    /// What is still unknown becomes a STRING.
    pub fn into_type(self) -> ColumnType {
        match self {
            Self::Scalar(kind) => kind,
            Self::LargeIntegers => ColumnType::Bigint,
            Self::Array(item) => ColumnType::Array(Box::new(item.into_type())),
            Self::Struct(members) if !members.is_empty() => ColumnType::Struct(
                members
                    .into_iter()
                    .map(|(name, guess)| Column::new(&name, guess.into_type()))
                    .collect(),
            ),
            _ => ColumnType::String,
        }
    }
}

/// Widens members by name, and appends the new ones.
fn widen_members(members: &mut Vec<(String, Guess)>, others: Vec<(String, Guess)>) {
    for (position, (name, other)) in others.into_iter().enumerate() {
        // Rows usually have their members in the same order.
        let index = match members.get(position) {
            Some((known, _)) if *known == name => Some(position),
            _ => members.iter().position(|(known, _)| *known == name),
        };
        match index {
            Some(index) => members[index].1.widen(other),
            // One too many is kept, so that the caller can tell.
            None if members.len() <= MAX_COLUMNS => members.push((name, other)),
            None => {}
        }
    }
}

/// The narrowest type that holds the values of both.
fn wider(a: &ColumnType, b: &ColumnType) -> ColumnType {
    use ColumnType as T;
    match (a, b) {
        _ if a == b => a.clone(),
        (&T::Decimal(a_precision, a_scale), &T::Decimal(b_precision, b_scale)) => {
            let scale = a_scale.max(b_scale);
            let whole_digits = (a_precision as i8 - a_scale).max(b_precision as i8 - b_scale);
            T::Decimal(
                ((whole_digits + scale) as u8).min(MAX_DECIMAL_DIGITS),
                scale,
            )
        }
        (T::Map(a_key, a_value), T::Map(b_key, b_value)) => T::Map(
            Box::new(wider(a_key, b_key)),
            Box::new(wider(a_value, b_value)),
        ),
        (T::Float, other) | (other, T::Float) => wider(&T::Double, other),
        _ => {
            let numbers = [T::Tinyint, T::Smallint, T::Int, T::Bigint, T::Double];
            let times = [T::Date, T::Datetime, T::Timestamp, T::TimestampNanos];
            later_of(a, b, &numbers)
                .or_else(|| later_of(a, b, &times))
                .unwrap_or(T::String)
        }
    }
}

/// Whichever type comes later in `order`, if both are in it.
fn later_of(a: &ColumnType, b: &ColumnType, order: &[ColumnType]) -> Option<ColumnType> {
    let position = |kind| order.iter().position(|known| known == kind);
    Some(order[position(a)?.max(position(b)?)].clone())
}

/// What digits with a leading zero are taken for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LeadingZero {
    /// A code, such as a postcode, which must stay text.
    Code,
    /// A padded number, such as the month in a folder's name.
    Padding,
}

/// The narrowest type of one value in a text file.
pub fn guess_text(text: &str, leading_zero: LeadingZero) -> Guess {
    let text = text.trim().as_bytes();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.is_empty() {
        return Guess::Nothing;
    }
    if unsigned.iter().all(u8::is_ascii_digit) {
        let is_code = leading_zero == LeadingZero::Code && matches!(unsigned, [b'0', _, ..]);
        return match parse::integer(text) {
            Some(_) if is_code => Guess::Scalar(ColumnType::String),
            Some(integer) if integer.unsigned_abs() > LARGEST_EXACT_DOUBLE => Guess::LargeIntegers,
            Some(_) => Guess::Scalar(ColumnType::Bigint),
            None => Guess::Scalar(ColumnType::String),
        };
    }
    // The parser also takes words such as `inf` and `nan`, which are more likely text.
    let may_be_float = matches!(unsigned, [b'0'..=b'9' | b'.', ..] | b"NaN" | b"Infinity");
    Guess::Scalar(
        if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
            ColumnType::Boolean
        } else if may_be_float && parse::float::<f64>(text).is_some() {
            ColumnType::Double
        } else if parse_time::instant(text, &[]).is_none() {
            ColumnType::String
        } else if text.len() <= DATE_LENGTH {
            ColumnType::Date
        } else {
            ColumnType::Timestamp
        },
    )
}
