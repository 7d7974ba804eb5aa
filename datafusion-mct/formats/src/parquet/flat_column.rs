//! Walks the pages of a column that is not nested, and decompresses only those whose rows are read.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, new_empty_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::parquet::arrow::FieldLevels;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ParquetMetaData;
use mct_common::error::{Error, Result, error};

use super::hybrid::Hybrid;
use super::page_slice::PageSlice;
use super::source::{Group, Only};
use crate::columnar::miscounted;

/// Keys are passed over this many at a time.
const SKIP_STEP: usize = 8192;

/// Decodes values of any type and encoding, by showing them to Arrow's reader as the page of a column with no NULLs.
pub(super) struct ValueDecoder {
    pub metadata: Arc<ParquetMetaData>,
    pub group: usize,
    pub levels: Arc<FieldLevels>,
    /// The column's. Decimals may be decoded as the integers that they are stored as.
    pub data_type: DataType,
}

impl ValueDecoder {
    fn decode(&self, buf: Bytes, count: usize, encoding: Encoding) -> Result<ArrayRef> {
        if count == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let page = Page::DataPage {
            buf,
            num_values: count as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let group = Group {
            metadata: &self.metadata,
            index: self.group,
            pages: &|_| Ok(Box::new(Only(Some(page.clone())))),
        };
        let batch =
            ParquetRecordBatchReader::try_new_with_row_groups(&self.levels, &group, count, None)?
                .next();
        let batch = batch
            .transpose()?
            .filter(|batch| batch.num_rows() == count)
            .ok_or_else(miscounted)?;
        Ok(Arc::clone(batch.column(0)))
    }
}

struct OpenPage {
    rows: usize,
    position: usize,
    nulls: Option<NullBuffer>,
    /// The dictionary or, without keys, the values from `position` on.
    values: ArrayRef,
    keys: Option<Hybrid>,
}

impl OpenPage {
    fn next(&mut self, first_row: usize, max_rows: usize) -> Result<PageSlice> {
        let rows = max_rows.min(self.rows - self.position);
        let nulls = self
            .nulls
            .as_ref()
            .map(|nulls| nulls.slice(self.position, rows))
            .filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        self.position += rows;
        let (values, keys) = match &mut self.keys {
            Some(keys) => (Arc::clone(&self.values), Some(keys.read(count)?.into())),
            None => {
                let rest = self.values.slice(count, self.values.len() - count);
                (
                    std::mem::replace(&mut self.values, rest).slice(0, count),
                    None,
                )
            }
        };
        Ok(PageSlice {
            rows: first_row as u32..(first_row + rows) as u32,
            nulls,
            values,
            keys,
        })
    }
}

pub(super) struct FlatColumn {
    pages: Box<dyn PageReader>,
    decoder: ValueDecoder,
    is_optional: bool,
    pub dictionary: Option<ArrayRef>,
    page: Option<OpenPage>,
    /// The rows of the pages that are yet to come.
    unopened: usize,
    /// The rows to pass over before the next read.
    unwanted: usize,
}

fn malformed() -> Error {
    error!(
        BadData,
        "the file is corrupt: a page is not laid out as its header says"
    )
}

fn split(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    (length <= bytes.len())
        .then(|| bytes.split_to(length))
        .ok_or_else(malformed)
}

impl FlatColumn {
    pub fn new(
        pages: Box<dyn PageReader>,
        decoder: ValueDecoder,
        is_optional: bool,
        rows: usize,
    ) -> Self {
        Self {
            pages,
            decoder,
            is_optional,
            dictionary: None,
            page: None,
            unopened: rows,
            unwanted: 0,
        }
    }

    /// Gives values from the dictionary or a stretch the column's type.
    pub fn typed(&self, values: ArrayRef) -> ArrayRef {
        let data_type = &self.decoder.data_type;
        let decimals: Decimal128Array = match values.data_type() {
            DataType::Int32 if data_type.is_decimal() => {
                values.as_primitive::<Int32Type>().unary(i128::from)
            }
            DataType::Int64 if data_type.is_decimal() => {
                values.as_primitive::<Int64Type>().unary(i128::from)
            }
            _ => return values,
        };
        Arc::new(decimals.with_data_type(data_type.clone()))
    }

    pub fn skip(&mut self, rows: usize) {
        self.unwanted += rows;
    }

    pub fn read(&mut self, rows: usize) -> Result<Vec<PageSlice>> {
        let (mut stretches, mut done) = (Vec::new(), 0);
        while done < rows {
            let open = self
                .page
                .as_mut()
                .map(|page| (page.rows - page.position, page));
            match open {
                Some((left, page)) if left > self.unwanted => match self.unwanted {
                    0 => {
                        stretches.push(page.next(done, rows - done)?);
                        done += left;
                    }
                    unwanted => self.unwanted -= page.next(0, unwanted.min(SKIP_STEP))?.rows.len(),
                },
                other => {
                    self.unwanted -= other.map_or(0, |(left, _)| left);
                    self.page = self.turn_page()?;
                }
            }
        }
        Ok(stretches)
    }

    /// Checks that the pages hold just the rows that the footer counts.
    pub fn finish(&mut self) -> Result<()> {
        while let Some(next) = self.pages.peek_next_page()? {
            self.count_off(if next.is_dict {
                0
            } else {
                next.num_rows.or(next.num_levels).ok_or_else(malformed)?
            })?;
            self.pages.skip_next_page()?;
        }
        if self.unopened == 0 {
            Ok(())
        } else {
            Err(miscounted())
        }
    }

    fn count_off(&mut self, rows: usize) -> Result<()> {
        self.unopened = self.unopened.checked_sub(rows).ok_or_else(miscounted)?;
        Ok(())
    }

    /// `None` for a dictionary, or a page that is passed over.
    fn turn_page(&mut self) -> Result<Option<OpenPage>> {
        let next = self.pages.peek_next_page()?.ok_or_else(miscounted)?;
        let claimed = next.num_rows.or(next.num_levels).filter(|_| !next.is_dict);
        if let Some(rows) = claimed {
            self.count_off(rows)?;
            if rows <= self.unwanted {
                self.unwanted -= rows;
                self.pages.skip_next_page()?;
                return Ok(None);
            }
        }
        let page = self.pages.get_next_page()?.ok_or_else(miscounted)?;
        let (mut body, count) = (page.buffer().clone(), page.num_values() as usize);
        let nulls = match page {
            // No value takes less than a bit.
            Page::DictionaryPage { .. } if claimed.is_none() && count <= 8 * body.len() => {
                self.dictionary = Some(self.decoder.decode(body, count, Encoding::PLAIN)?);
                return Ok(None);
            }
            _ if claimed != Some(count) => return Err(miscounted()),
            Page::DataPage { .. } if !self.is_optional => None,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => {
                let length = bytes::Buf::get_u32_le(&mut split(&mut body, 4)?);
                Hybrid::nulls(split(&mut body, length as usize)?, count)?
            }
            Page::DataPage { .. } => Some(
                BooleanBuffer::new(split(&mut body, count.div_ceil(8))?.into(), 0, count).into(),
            ),
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                split(&mut body, rep_levels_byte_len as usize)?;
                let levels = split(&mut body, def_levels_byte_len as usize)?;
                if self.is_optional {
                    Hybrid::nulls(levels, count)?
                } else {
                    None
                }
            }
            Page::DictionaryPage { .. } => return Err(malformed()),
        };
        let present = count - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let (values, keys) = match page.encoding() {
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY if present > 0 => {
                let width = split(&mut body, 1)?[0];
                (
                    self.dictionary.clone().ok_or_else(malformed)?,
                    Some(Hybrid::new(body, width.into())),
                )
            }
            encoding => (self.decoder.decode(body, present, encoding)?, None),
        };
        Ok(Some(OpenPage {
            rows: count,
            position: 0,
            nulls,
            values,
            keys,
        }))
    }
}
