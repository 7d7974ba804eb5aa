//! Values as JSON and as plain text.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, MapArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::Serialize;

static JSON_OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless))
});
const TEXT_OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));

/// An encoder of a column's values as JSON.
pub fn json_encoder<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
) -> Result<NullableEncoder<'a>, ArrowError> {
    make_encoder(field, array, &JSON_OPTIONS)
}

/// Appends one value, which may be NULL.
pub fn write_json(encoder: &mut NullableEncoder<'_>, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) {
        out.extend_from_slice(b"null")
    } else {
        encoder.encode(row, out)
    }
}

/// A column's values as text. Nested ones are JSON, so that they can be read back.
pub struct Texts<'a> {
    nulls: Option<NullBuffer>,
    source: Source<'a>,
}

/// What turns a value into text.
enum Source<'a> {
    Scalar(ArrayFormatter<'a>),
    Nested(NullableEncoder<'a>),
}

impl<'a> Texts<'a> {
    pub fn new(field: &'a FieldRef, array: &'a dyn Array) -> Result<Self, ArrowError> {
        let source = if array.data_type().is_nested()
            && let Ok(encoder) = json_encoder(field, array)
        {
            Source::Nested(encoder)
        } else {
            Source::Scalar(ArrayFormatter::try_new(array, &TEXT_OPTIONS)?)
        };
        Ok(Self {
            nulls: array.logical_nulls(),
            source,
        })
    }

    /// Replaces `text` with the value, or returns false for NULL.
    pub fn get(&mut self, row: usize, text: &mut String) -> Result<bool, ArrowError> {
        text.clear();
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        match &mut self.source {
            Source::Scalar(formatter) => formatter.value(row).write(text)?,
            Source::Nested(encoder) => {
                let mut bytes = Vec::new();
                encoder.encode(row, &mut bytes);
                text.push_str(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(true)
    }
}

/// Encodes floats and maps. Arrow would write NaN and the infinities as null, and refuse a map
/// whose keys are not text.
#[derive(Debug)]
struct Lossless;

/// Writes finite floats as numbers, and the others as strings.
struct FloatEncoder<'a, F> {
    values: &'a [F],
}

impl<F: Into<f64> + Copy + Serialize> Encoder for FloatEncoder<'_, F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.values[row];
        let number: f64 = value.into();
        if number.is_finite() {
            _ = serde_json::to_writer(out, &value);
        } else if number.is_nan() {
            out.extend_from_slice(b"\"NaN\"");
        } else if number > 0.0 {
            out.extend_from_slice(b"\"Infinity\"");
        } else {
            out.extend_from_slice(b"\"-Infinity\"");
        }
    }
}

/// Writes a map as an object. A key that is not a string becomes one that holds its JSON.
struct MapEncoder<'a> {
    offsets: &'a [i32],
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl<'a> MapEncoder<'a> {
    fn new(map: &'a MapArray, options: &'a EncoderOptions) -> Result<Self, ArrowError> {
        let fields = map.entries().fields();
        Ok(Self {
            offsets: map.value_offsets(),
            keys: make_encoder(&fields[0], map.keys(), options)?,
            values: make_encoder(&fields[1], map.values(), options)?,
        })
    }
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        out.push(b'{');
        for (index, entry) in entries.enumerate() {
            if index > 0 {
                out.push(b',');
            }
            let key_start = out.len();
            self.keys.encode(entry, out);
            if out[key_start] != b'"' {
                let key = out.split_off(key_start);
                _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key));
            }
            out.push(b':');
            write_json(&mut self.values, entry, out);
        }
        out.push(b'}');
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 => Box::new(FloatEncoder::<f32> {
                values: array.as_primitive::<Float32Type>().values(),
            }),
            DataType::Float64 => Box::new(FloatEncoder::<f64> {
                values: array.as_primitive::<Float64Type>().values(),
            }),
            DataType::Map(..) => Box::new(MapEncoder::new(array.as_map(), options)?),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
