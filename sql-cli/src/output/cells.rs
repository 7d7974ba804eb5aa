//! Values as JSON and as plain text.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

static JSON: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless))
});
const TEXT: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));

pub fn json<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
) -> Result<NullableEncoder<'a>, ArrowError> {
    make_encoder(field, array, &JSON)
}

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

enum Source<'a> {
    Scalar(ArrayFormatter<'a>),
    Nested(NullableEncoder<'a>),
}

impl<'a> Texts<'a> {
    pub fn new(field: &'a FieldRef, array: &'a dyn Array) -> Result<Self, ArrowError> {
        let as_json = array
            .data_type()
            .is_nested()
            .then(|| json(field, array).ok())
            .flatten();
        let source = if let Some(encoder) = as_json {
            Source::Nested(encoder)
        } else {
            Source::Scalar(ArrayFormatter::try_new(array, &TEXT)?)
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
                _ = text.write_str(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(true)
    }
}

/// Arrow would write NaN and the infinities as null, and refuse a map whose keys are not text.
#[derive(Debug)]
struct Lossless;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

fn write_float<F: Into<f64> + Copy + serde::Serialize>(value: F, out: &mut Vec<u8>) {
    match value.into() {
        number if number.is_finite() => _ = serde_json::to_writer(out, &value),
        number if number.is_nan() => out.extend_from_slice(b"\"NaN\""),
        number => out.extend_from_slice(if number > 0.0 {
            b"\"Infinity\""
        } else {
            b"\"-Infinity\""
        }),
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
            DataType::Float32 => Box::new(With(|row, out: &mut Vec<u8>| {
                write_float(array.as_primitive::<Float32Type>().value(row), out)
            })),
            DataType::Float64 => Box::new(With(|row, out: &mut Vec<u8>| {
                write_float(array.as_primitive::<Float64Type>().value(row), out)
            })),
            DataType::Map(..) => {
                let map = array.as_map();
                let (fields, offsets) = (map.entries().fields(), map.value_offsets());
                let (mut keys, mut values) = (
                    make_encoder(&fields[0], map.keys(), options)?,
                    make_encoder(&fields[1], map.values(), options)?,
                );
                Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                    out.push(b'{');
                    for entry in offsets[row] as usize..offsets[row + 1] as usize {
                        out.extend((entry > offsets[row] as usize).then_some(b','));
                        let start = out.len();
                        keys.encode(entry, out);
                        if out[start] != b'"' {
                            let key = out.split_off(start);
                            _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key));
                        }
                        out.push(b':');
                        write_json(&mut values, entry, out);
                    }
                    out.push(b'}');
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
