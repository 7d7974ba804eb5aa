//! The narrowest type that holds all the values seen.

use mct_common::types::{Column, ColumnType};

use super::value::parse;

pub(super) const MAX_COLUMNS: usize = 10_000;
/// Up to here, a DOUBLE holds every integer.
const LARGEST_EXACT_DOUBLE: u64 = 1 << f64::MANTISSA_DIGITS;

/// What the values seen so far could be.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Guess {
    #[default]
    Nothing,
    Scalar(ColumnType),
    /// Integers that a DOUBLE would round.
    LargeIntegers,
    Array(Box<Guess>),
    Struct(Vec<(String, Guess)>),
}

impl Guess {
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
            (Self::Struct(members), Self::Struct(others)) => {
                for (position, (name, other)) in others.into_iter().enumerate() {
                    let in_place = members
                        .get(position)
                        .is_some_and(|(known, _)| *known == name)
                        .then_some(position);
                    match in_place.or_else(|| members.iter().position(|(known, _)| *known == name))
                    {
                        Some(index) => members[index].1.widen(other),
                        None if members.len() <= MAX_COLUMNS => members.push((name, other)),
                        None => {}
                    }
                }
            }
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

fn wider(a: &ColumnType, b: &ColumnType) -> ColumnType {
    use ColumnType as T;
    let ladders = [
        &[T::Tinyint, T::Smallint, T::Int, T::Bigint, T::Double][..],
        &[T::Date, T::Datetime, T::Timestamp, T::TimestampNanos],
    ];
    let on_ladder = |ladder: &&[T]| {
        Some(
            ladder[ladder
                .iter()
                .position(|k| k == a)?
                .max(ladder.iter().position(|k| k == b)?)]
            .clone(),
        )
    };
    match (a, b) {
        _ if a == b => a.clone(),
        (T::Decimal(p, s), T::Decimal(q, t)) => {
            let scale = *s.max(t);
            T::Decimal(
                ((*p as i8 - s).max(*q as i8 - t) + scale).min(38) as u8,
                scale,
            )
        }
        (T::Map(key, value), T::Map(other_key, other_value)) => T::Map(
            Box::new(wider(key, other_key)),
            Box::new(wider(value, other_value)),
        ),
        (T::Float, other) | (other, T::Float) => wider(&T::Double, other),
        _ => ladders.iter().find_map(on_ladder).unwrap_or(T::String),
    }
}

/// A number with a leading zero is taken for a code, unless `padded` numbers are usual.
pub(super) fn guess_text(text: &str, padded: bool) -> Guess {
    let text = text.trim().as_bytes();
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    Guess::Scalar(match digits {
        [] => return Guess::Nothing,
        [b'0', b'0'..=b'9', ..] if !padded && digits.iter().all(u8::is_ascii_digit) => {
            ColumnType::String
        }
        _ if digits.iter().all(u8::is_ascii_digit) => match parse::integer(text) {
            Some(integer) if integer.unsigned_abs() > LARGEST_EXACT_DOUBLE => {
                return Guess::LargeIntegers;
            }
            Some(_) => ColumnType::Bigint,
            None => ColumnType::String,
        },
        _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => {
            ColumnType::Boolean
        }
        [b'0'..=b'9' | b'.', ..] | b"NaN" | b"Infinity" if parse::float::<f64>(text).is_some() => {
            ColumnType::Double
        }
        _ if parse::instant(text, &[]).is_some() => {
            if text.len() <= 10 {
                ColumnType::Date
            } else {
                ColumnType::Timestamp
            }
        }
        _ => ColumnType::String,
    })
}
