//! Hands one row group's pages, or a single page, to Arrow's Parquet reader.

use datafusion::parquet::arrow::arrow_reader::RowGroups;
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

/// One row group, whose leaf columns have the pages that `pages` gives.
pub(super) struct RowGroupSource<'a> {
    pub metadata: &'a ParquetMetaData,
    pub group: usize,
    pub pages: &'a dyn Fn(usize) -> Result<Box<dyn PageReader>>,
}

impl RowGroups for RowGroupSource<'_> {
    fn num_rows(&self) -> usize {
        self.metadata.row_group(self.group).num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Single(Some((self.pages)(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata.row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// A sequence of one item, in the forms that Arrow's reader asks for.
pub(super) struct Single<T>(pub Option<T>);

impl<T> Iterator for Single<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Single<Box<dyn PageReader>> {}

impl PageReader for Single<Page> {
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
