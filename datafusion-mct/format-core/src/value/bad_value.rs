//! The error for a value that doesn't fit its column's type.

use mct_common::error::{Error, error, quoted};
use mct_common::properties::keys;
use mct_common::types::ColumnType;

/// A value that doesn't fit its type. It comes in a box, to keep the results of hot functions
/// small.
#[derive(Debug)]
pub struct BadValue {
    pub text: Vec<u8>,
    kind: ColumnType,
}

impl BadValue {
    pub fn new(text: impl Into<Vec<u8>>, kind: &ColumnType) -> Box<Self> {
        Box::new(Self {
            text: text.into(),
            kind: kind.clone(),
        })
    }
}

impl From<Box<BadValue>> for Error {
    fn from(value: Box<BadValue>) -> Self {
        use ColumnType as T;
        let error = error!(
            BadData,
            "the value {} doesn't fit the type {}",
            quoted(&value.text),
            value.kind
        );
        match value.kind {
            T::Date | T::Datetime | T::Timestamp | T::TimestampNanos | T::TimestampTz => error
                .advise(format!(
                    "'{}' gives other spellings, such as 'dd/MM/yyyy HH:mm:ss' or 'millis'",
                    keys::TIME_FORMATS
                )),
            _ => error,
        }
    }
}
