//! Hands fetched bytes, or a single page, to Arrow's Parquet reader.

use bytes::{Buf, Bytes};
use datafusion::parquet::arrow::arrow_reader::RowGroups;
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use mct_common::error::error;

use crate::fetched::Fetched;

/// One row group, whose leaf columns have the pages that `pages` gives.
pub(super) struct Group<'a> {
    pub metadata: &'a ParquetMetaData,
    pub index: usize,
    pub pages: &'a dyn Fn(usize) -> Result<Box<dyn PageReader>>,
}

impl RowGroups for Group<'_> {
    fn num_rows(&self) -> usize {
        self.metadata.row_group(self.index).num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Only(Some((self.pages)(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata.row_group(self.index)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// A sequence of one.
pub(super) struct Only<T>(pub Option<T>);

impl<T> Iterator for Only<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Only<Box<dyn PageReader>> {}

impl PageReader for Only<Page> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.take())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let describe = |page: &Page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: false,
        };
        Ok(self.0.as_ref().map(describe))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0 = None;
        Ok(())
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let missing =
            || ParquetError::External(Box::new(error!(BadData, "a page starts outside the file")));
        Ok(self.onward(start).ok_or_else(missing)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.get(start, length as u64)
            .map_err(|error| ParquetError::External(Box::new(error)))
    }
}
