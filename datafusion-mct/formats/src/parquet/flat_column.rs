//! Walks the pages of a column that is not nested, and decompresses only those whose rows are read.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageMetadata, PageReader};
use datafusion::parquet::schema::types::ColumnDescriptor;
use mct_common::error::{Error, Result, error};
use mct_format_core::columnar::miscounted;

use super::hybrid::HybridDecoder;
use super::page_slice::PageSlice;
use super::value_decoder::ValueDecoder;

/// Keys have to be decoded to be skipped. This many at a time stay in the processor's cache.
const SKIP_STEP: usize = 8192;

/// A data page that is being read.
struct OpenPage {
    rows: usize,
    /// How many of the rows have been taken.
    position: usize,
    nulls: Option<NullBuffer>,
    /// The dictionary or, without keys, the values from `position` on.
    values: ArrayRef,
    keys: Option<HybridDecoder>,
}

impl OpenPage {
    fn rows_left(&self) -> usize {
        self.rows - self.position
    }

    /// Takes up to `max_rows`, which start at `first_row` of their batch.
    fn take(&mut self, first_row: usize, max_rows: usize) -> Result<PageSlice> {
        let rows = max_rows.min(self.rows_left());
        let nulls = self
            .nulls
            .as_ref()
            .map(|nulls| nulls.slice(self.position, rows))
            .filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        self.position += rows;
        let rows = first_row as u32..(first_row + rows) as u32;
        if let Some(keys) = &mut self.keys {
            return Ok(PageSlice {
                rows,
                nulls,
                values: Arc::clone(&self.values),
                keys: Some(keys.read(count)?.into()),
            });
        }
        let values = self.values.slice(0, count);
        self.values = self.values.slice(count, self.values.len() - count);
        Ok(PageSlice {
            rows,
            nulls,
            values,
            keys: None,
        })
    }
}

/// One flat column of one row group.
pub(super) struct FlatColumn {
    pages: Box<dyn PageReader>,
    pub decoder: ValueDecoder,
    is_nullable: bool,
    /// Known once the first rows have been read.
    pub dictionary: Option<ArrayRef>,
    page: Option<OpenPage>,
    /// The rows of the pages that are yet to come.
    rows_in_later_pages: usize,
    /// The rows to pass over before the next read.
    rows_to_skip: usize,
}

impl FlatColumn {
    pub fn new(
        pages: Box<dyn PageReader>,
        decoder: ValueDecoder,
        leaf: &ColumnDescriptor,
        rows: usize,
    ) -> Self {
        Self {
            pages,
            decoder,
            is_nullable: leaf.max_def_level() > 0,
            dictionary: None,
            page: None,
            rows_in_later_pages: rows,
            rows_to_skip: 0,
        }
    }

    /// Nothing is done until the next read, by when whole pages may be passed over.
    pub fn skip(&mut self, rows: usize) {
        self.rows_to_skip += rows;
    }

    /// The next rows, as a slice of each page that they lie in.
    pub fn read(&mut self, rows: usize) -> Result<Vec<PageSlice>> {
        let mut slices = Vec::new();
        let mut done = 0;
        while done < rows {
            match &mut self.page {
                Some(page) if page.rows_left() <= self.rows_to_skip => {
                    self.rows_to_skip -= page.rows_left();
                    self.page = None;
                }
                Some(page) if self.rows_to_skip > 0 => {
                    let skipped = page.take(0, self.rows_to_skip.min(SKIP_STEP))?;
                    self.rows_to_skip -= skipped.rows.len();
                }
                Some(page) => {
                    let slice = page.take(done, rows - done)?;
                    done += slice.rows.len();
                    slices.push(slice);
                }
                None => self.page = self.next_page()?,
            }
        }
        Ok(slices)
    }

    /// Checks that the pages hold just the rows that the footer counts.
    pub fn finish(&mut self) -> Result<()> {
        while let Some(header) = self.pages.peek_next_page()? {
            if !header.is_dict {
                self.count_page(rows_of(&header).ok_or_else(malformed)?)?;
            }
            self.pages.skip_next_page()?;
        }
        if self.rows_in_later_pages > 0 {
            return Err(miscounted());
        }
        Ok(())
    }

    fn count_page(&mut self, rows: usize) -> Result<()> {
        self.rows_in_later_pages = self
            .rows_in_later_pages
            .checked_sub(rows)
            .ok_or_else(miscounted)?;
        Ok(())
    }

    /// Moves past one page. It returns `None` for the dictionary, and for a page whose rows are all
    /// skipped.
    fn next_page(&mut self) -> Result<Option<OpenPage>> {
        let header = self.pages.peek_next_page()?.ok_or_else(miscounted)?;
        let claimed_rows = rows_of(&header);
        if let Some(rows) = claimed_rows {
            self.count_page(rows)?;
            if rows <= self.rows_to_skip {
                self.rows_to_skip -= rows;
                self.pages.skip_next_page()?;
                return Ok(None);
            }
        }
        let page = self.pages.get_next_page()?.ok_or_else(miscounted)?;
        let count = page.num_values() as usize;
        // No value takes less than a bit, so a corrupt count can't make a large allocation.
        let is_count_possible = count <= page.buffer().len() * u8::BITS as usize;
        if page.is_dictionary_page() && claimed_rows.is_none() && is_count_possible {
            self.dictionary = Some(self.decoder.decode(
                page.buffer().clone(),
                count,
                Encoding::PLAIN,
            )?);
            return Ok(None);
        }
        if claimed_rows != Some(count) {
            return Err(miscounted());
        }
        self.open_data_page(&page).map(Some)
    }

    fn open_data_page(&self, page: &Page) -> Result<OpenPage> {
        let rows = page.num_values() as usize;
        let mut body = page.buffer().clone();
        let nulls = self.take_nulls(page, &mut body)?;
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let has_keys = matches!(
            page.encoding(),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
        );
        if !has_keys || count == 0 {
            let values = self.decoder.decode(body, count, page.encoding())?;
            return Ok(OpenPage {
                rows,
                position: 0,
                nulls,
                values,
                keys: None,
            });
        }
        let key_bits = take_bytes(&mut body, 1)?[0];
        let values = self.dictionary.clone().ok_or_else(malformed)?;
        Ok(OpenPage {
            rows,
            position: 0,
            nulls,
            values,
            keys: Some(HybridDecoder::new(body, key_bits.into())),
        })
    }

    /// Takes the levels off the start of a data page's body. In a flat column they only say which
    /// rows are NULL.
    fn take_nulls(&self, page: &Page, body: &mut Bytes) -> Result<Option<NullBuffer>> {
        let rows = page.num_values() as usize;
        match *page {
            Page::DataPage { .. } if !self.is_nullable => Ok(None),
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => {
                let length = take_bytes(body, size_of::<u32>())?.get_u32_le();
                HybridDecoder::nulls(take_bytes(body, length as usize)?, rows)
            }
            // The earliest writers stored plain bits.
            Page::DataPage { .. } => {
                let bits = take_bytes(body, rows.div_ceil(u8::BITS as usize))?;
                Ok(Some(BooleanBuffer::new(bits.into(), 0, rows).into()))
            }
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                take_bytes(body, rep_levels_byte_len as usize)?;
                let levels = take_bytes(body, def_levels_byte_len as usize)?;
                if self.is_nullable {
                    HybridDecoder::nulls(levels, rows)
                } else {
                    Ok(None)
                }
            }
            Page::DictionaryPage { .. } => Err(malformed()),
        }
    }
}

/// The rows of a data page, which in a flat column has one level for each.
fn rows_of(header: &PageMetadata) -> Option<usize> {
    header
        .num_rows
        .or(header.num_levels)
        .filter(|_| !header.is_dict)
}

fn take_bytes(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    if length > bytes.len() {
        return Err(malformed());
    }
    Ok(bytes.split_to(length))
}

fn malformed() -> Error {
    error!(
        BadData,
        "the file is corrupt: a page is not laid out as its header says"
    )
}
