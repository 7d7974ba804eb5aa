//! Cuts long string bounds, so that they stay small and stay true.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, LargeStringArray, StringArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;

use super::Side;

/// Longer strings are cut at the last character boundary within this many bytes.
const MAX_STRING_BYTES: usize = 64;
/// A character has up to four bytes, so a cut can fall three bytes short.
const MIN_CUT_BYTES: usize = MAX_STRING_BYTES - 3;

/// Whether a string bound is a value of the column rather than a cut one.
pub fn is_whole_string(bound: &str) -> bool {
    bound.len() < MIN_CUT_BYTES
}

/// Copies string bounds, with the long ones cut. Bounds of other types are returned as they are.
pub(super) fn shorten_all(bounds: &ArrayRef, side: Side) -> ArrayRef {
    let cut = |text: Option<_>| shorten(text?, side);
    match bounds.data_type() {
        DataType::Utf8View => {
            let texts = bounds.as_string_view().iter().map(cut);
            Arc::new(texts.collect::<StringViewArray>())
        }
        DataType::Utf8 => {
            let texts = bounds.as_string::<i32>().iter().map(cut);
            Arc::new(texts.collect::<StringArray>())
        }
        DataType::LargeUtf8 => {
            let texts = bounds.as_string::<i64>().iter().map(cut);
            Arc::new(texts.collect::<LargeStringArray>())
        }
        _ => Arc::clone(bounds),
    }
}

/// A short bound on the same side of `text`, if there is one.
fn shorten(text: &str, side: Side) -> Option<Cow<'_, str>> {
    if text.len() <= MAX_STRING_BYTES {
        return Some(text.into());
    }
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_STRING_BYTES));
    match side {
        Side::Min => Some(kept.into()),
        // The greatest character puts the bound above the text, unless the text has it there too.
        Side::Max if rest.starts_with(char::MAX) => None,
        Side::Max => Some(format!("{kept}{}", char::MAX).into()),
    }
}
