//! Reads Parquet, reusing what was worked out for one file's schema on the next.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Field, FieldRef, Fields, Int64Type, TimeUnit};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::SchemaDescPtr;
use itertools::Itertools;

use super::columnar::{Batches, Footer, Selection, wants_nanos};
use super::decoder::ReadPlan;
use super::fetched::Fetched;
use super::value::calendar::{self, Zone};
use crate::bounds::ColumnBounds;
use crate::definition::{ColumnType, Format};
use crate::error::{Result, bail, error};
use crate::storage::{FileRef, Folder};

/// Smaller groups are decoded in less time than their page index is read.
const FEWEST_ROWS_IN_PAGES: u64 = 30_000;
const LARGEST_PAGE_INDEX: u64 = 16 << 20;

/// The schema of the last file read.
#[derive(Default)]
pub(super) struct SchemaCache(Option<Arc<Mapping>>);

struct Mapping {
    schema: SchemaDescPtr,
    fields: Fields,
    selection: Selection,
    levels: FieldLevels,
    /// The leaf columns to read.
    leaves: Vec<usize>,
}

pub(super) struct ParquetFile {
    metadata: Arc<ParquetMetaData>,
    mapping: Arc<Mapping>,
    group_rows: Vec<u64>,
    times: WriterTimes,
    /// The metadata again, with its page index.
    indexed: OnceLock<Option<ParquetMetaData>>,
}

/// Reads a Parquet file's footer.
pub(crate) async fn parquet_tail(folder: &Folder, file: &FileRef) -> Result<Fetched> {
    Fetched::tail_of(folder, file, ParquetFile::tail_length).await
}

impl ParquetFile {
    fn tail_length(tail: &Fetched) -> Result<u64> {
        match tail.tail(8).as_deref() {
            Ok(&[a, b, c, d, b'P', b'A', b'R', b'1']) => Ok(8 + u64::from(u32::from_le_bytes([a, b, c, d]))),
            Ok([.., b'P', b'A', b'R', b'E']) => bail!(BadData, "the file is encrypted Parquet, which is not supported"),
            _ => bail!(BadData, "the file is not Parquet, or is cut off: it doesn't end with PAR1"),
        }
    }

    pub fn parse(plan: &ReadPlan, tail: &Fetched, cache: &mut SchemaCache) -> Result<Self> {
        let footer = tail.tail(Self::tail_length(tail)?)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer[..footer.len() - 8])?;
        let file = metadata.file_metadata();
        let group_rows: Vec<u64> = metadata.row_groups().iter().map(|group| group.num_rows() as u64).collect();
        if group_rows.iter().map(|&rows| u128::from(rows)).sum::<u128>() != file.num_rows() as u128 {
            bail!(BadData, "the file is corrupt: its row groups don't add up to its row count");
        }
        let mapping = match &cache.0 {
            Some(last) if last.schema.root_schema() == file.schema() => last,
            _ => cache.0.insert(Arc::new(Mapping::new(plan, file.schema_descr_ptr())?)),
        };
        Ok(Self {
            times: WriterTimes::of(&metadata)?,
            mapping: Arc::clone(mapping),
            metadata: Arc::new(metadata),
            group_rows,
            indexed: OnceLock::new(),
        })
    }

    /// Known once the page index has been read, and never empty.
    fn page_locations(&self, group: usize, leaf: usize) -> Option<&Vec<PageLocation>> {
        let offsets = self.indexed.get()?.as_ref()?.offset_index()?;
        Some(offsets.get(group)?.get(leaf)?.page_locations()).filter(|pages| !pages.is_empty())
    }

    /// Reads a column's statistics, if they can be trusted. The flag says whether its bounds are values of it.
    fn converter(&self, column: usize, without_nan: bool) -> Option<(StatisticsConverter<'_>, bool)> {
        let (schema, field) = (&self.mapping.schema, &self.mapping.fields[column]);
        let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column)?;
        let is_bytes = match schema.column(leaf).physical_type() {
            PhysicalType::INT96 => return None,
            PhysicalType::FLOAT | PhysicalType::DOUBLE if !without_nan => return None,
            _ if field.data_type().is_temporal() && !self.times.are_plain() => return None,
            physical => matches!(physical, PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY),
        };
        let all = self.metadata.row_groups().iter().filter_map(|group| group.column(leaf).statistics());
        let mut all = all.filter(|found| found.min_bytes_opt().is_some());
        // The old fields compare bytes as signed.
        if is_bytes && all.clone().any(|statistics| statistics.is_min_max_deprecated()) {
            return None;
        }
        let whole = !field.data_type().is_string() || all.all(|it| it.min_is_exact() && it.max_is_exact());
        let converter = StatisticsConverter::from_column_index(leaf, field, schema).ok()?;
        Some((converter.with_missing_null_counts_as_zero(false), whole && !field.data_type().is_floating()))
    }
}

impl Mapping {
    fn new(plan: &ReadPlan, schema: SchemaDescPtr) -> Result<Self> {
        let natural = parquet_to_arrow_schema(&schema, None)?;
        let names = natural.fields().iter().map(|field| field.name().as_str()).collect_vec();
        let selection = Selection::new(plan, &names, plan.format == Format::Parquet { by_position: true })?;
        let mut is_int96 = schema.columns().iter().map(|leaf| leaf.physical_type() == PhysicalType::INT96);
        let mut hinted = |(index, field): (usize, &FieldRef)| {
            let declared = selection.declared(plan, index);
            match (field.data_type(), declared) {
                (DataType::Utf8, Some(ColumnType::String)) => {
                    is_int96.next();
                    retyped(field, DataType::Utf8View)
                }
                _ if declared.is_some_and(wants_nanos) => int96_as(TimeUnit::Nanosecond, field, &mut is_int96),
                _ => int96_as(TimeUnit::Microsecond, field, &mut is_int96),
            }
        };
        let fields: Fields = natural.fields().iter().enumerate().map(&mut hinted).collect();
        let leaves = (0..schema.num_columns())
            .filter(|&leaf| selection.read.contains(&schema.get_column_root_idx(leaf)))
            .collect_vec();
        let levels = parquet_to_arrow_field_levels(
            &schema,
            ProjectionMask::leaves(&schema, leaves.iter().copied()),
            Some(&fields),
        )?;
        Ok(Self { schema, fields, selection, levels, leaves })
    }
}

fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}

/// Asks for INT96 leaves in `unit`, because as nanoseconds they wrap around outside 1677 to 2262.
fn int96_as(unit: TimeUnit, field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(int96_as(unit, item, is_int96)),
        DataType::Map(entries, sorted) => DataType::Map(int96_as(unit, entries, is_int96), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| int96_as(unit, field, is_int96)).collect())
        }
        _ if is_int96.next() == Some(true) => DataType::Timestamp(unit, None),
        other => other.clone(),
    };
    retyped(field, data_type)
}

impl Footer for ParquetFile {
    fn fields(&self) -> &Fields {
        &self.mapping.fields
    }

    fn group_rows(&self) -> &[u64] {
        &self.group_rows
    }

    fn selection(&self) -> &Selection {
        &self.mapping.selection
    }

    fn ranges(&self, group: usize, rows: Option<&RowSelection>, _: &Fetched) -> Result<Vec<Range<u64>>> {
        let of_leaf = |&leaf: &usize| {
            let (start, length) = self.metadata.row_group(group).column(leaf).byte_range();
            let (dictionary_end, pages) = match rows.zip(self.page_locations(group, leaf)) {
                Some((rows, pages)) => (pages[0].offset as u64, rows.scan_ranges(pages)),
                None => (start.saturating_add(length), Vec::new()),
            };
            std::iter::once(start..dictionary_end).chain(pages)
        };
        Ok(self.mapping.leaves.iter().flat_map(of_leaf).collect())
    }

    fn group_bytes(&self, group: usize) -> u64 {
        let columns = self.metadata.row_group(group).columns();
        self.mapping
            .leaves
            .iter()
            .filter_map(|&leaf| columns.get(leaf))
            .fold(0, |sum, column| sum.saturating_add(column.compressed_size() as u64))
    }

    fn decode(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
    ) -> Result<Batches> {
        let source = Group { file: self, group, is_sparse: rows.is_some(), bytes: Arc::new(fetched.clone()) };
        let reader =
            ParquetRecordBatchReader::try_new_with_row_groups(&self.mapping.levels, &source, batch_size, rows)?;
        let times = self.times;
        Ok(Box::new(reader.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok((
                rows,
                if times.are_plain() {
                    columns
                } else {
                    columns.iter().map(|column| times.restore(column)).try_collect()?
                },
            ))
        })))
    }

    fn bounds(&self, column: usize, without_nan: bool) -> Option<(ColumnBounds, bool)> {
        let ((converter, is_exact), groups) = (self.converter(column, without_nan)?, self.metadata.row_groups());
        let (min, max) = (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
        Some((ColumnBounds { min, max, nulls: signed(&converter.row_group_null_counts(groups).ok()?) }, is_exact))
    }

    fn page_index(&self) -> Option<Range<u64>> {
        self.group_rows.iter().find(|&&rows| rows >= FEWEST_ROWS_IN_PAGES)?;
        let parts = self.metadata.row_groups().iter().flat_map(RowGroupMetaData::columns).flat_map(|column| {
            [
                column.column_index_offset().zip(column.column_index_length()),
                column.offset_index_offset().zip(column.offset_index_length()),
            ]
        });
        let ends =
            parts.flatten().flat_map(|(start, length)| [start as u64, start.saturating_add(length.into()) as u64]);
        let (start, end) = ends.minmax().into_option()?;
        (end - start <= LARGEST_PAGE_INDEX).then_some(start..end)
    }

    fn pages(
        &self,
        group: usize,
        column: usize,
        without_nan: bool,
        tail: &Fetched,
    ) -> Option<(Int64Array, ColumnBounds)> {
        let (converter, _) = self.converter(column, without_nan)?;
        let read_index = || {
            let reader = ParquetMetaDataReader::new_with_metadata(ParquetMetaData::clone(&self.metadata));
            let mut reader = reader.with_page_index_policy(PageIndexPolicy::Optional);
            reader.read_page_indexes(tail).and_then(|()| reader.finish()).ok()
        };
        let indexed = self.indexed.get_or_init(read_index).as_ref()?;
        let (bounds, offsets) = (indexed.column_index()?, indexed.offset_index()?);
        let starts = self.page_locations(group, converter.parquet_column_index()?)?;
        let edges = starts.iter().map(|page| page.first_row_index).chain([self.group_rows[group] as i64]).collect_vec();
        let min = converter.data_page_mins(bounds, offsets, [&group]).ok()?;
        let max = converter.data_page_maxes(bounds, offsets, [&group]).ok()?;
        let nulls = signed(&converter.data_page_null_counts(bounds, offsets, [&group]).ok()?);
        let is_sound = edges[0] == 0 && edges.is_sorted() && [min.len(), max.len(), nulls.len()] == [starts.len(); 3];
        is_sound.then(|| (edges.windows(2).map(|pair| pair[1] - pair[0]).collect(), ColumnBounds { min, max, nulls }))
    }
}

fn signed(counts: &UInt64Array) -> Int64Array {
    counts.unary(|count| count as i64)
}

/// How Hive and older Spark shifted the dates and times that they wrote.
#[derive(Clone, Copy)]
struct WriterTimes {
    hybrid_calendar: bool,
    zone: Zone,
}

impl WriterTimes {
    fn of(metadata: &ParquetMetaData) -> Result<Self> {
        let file = metadata.file_metadata();
        let mut times = Self { hybrid_calendar: false, zone: Zone::UTC };
        for entry in file.key_value_metadata().into_iter().flatten() {
            match (entry.key.as_str(), entry.value.as_deref().unwrap_or("")) {
                ("org.apache.spark.legacyDateTime", _) | ("writer.date.proleptic", "false") => {
                    times.hybrid_calendar = true
                }
                ("org.apache.spark.version", version) => times.hybrid_calendar |= version.starts_with("2."),
                ("writer.time.zone", zone)
                    if file.schema_descr().columns().iter().any(|leaf| leaf.physical_type() == PhysicalType::INT96) =>
                {
                    times.zone = Zone::parse(zone, false)?;
                }
                _ => {}
            }
        }
        Ok(times)
    }

    fn are_plain(self) -> bool {
        !self.hybrid_calendar && self.zone == Zone::UTC
    }

    fn restore(self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            DataType::Date32 if self.hybrid_calendar => Arc::new(
                array
                    .as_primitive::<Date32Type>()
                    .unary::<_, Date32Type>(|day| calendar::from_hybrid_day(day.into()) as i32),
            ),
            DataType::Timestamp(unit, _) => {
                let per_second = super::value::ticks_a_second(*unit);
                let restore = |ticks: i64| {
                    let stored = ticks.div_euclid(per_second);
                    let local = stored.saturating_add(self.zone.offset_at(stored));
                    let given = if self.hybrid_calendar { calendar::from_hybrid_seconds(local) } else { local };
                    ticks.saturating_add((given - stored) * per_second)
                };
                cast(
                    &cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(restore),
                    array.data_type(),
                )?
            }
            nested if nested.is_nested() => {
                let data = array.to_data();
                let children =
                    data.child_data().iter().map(|child| Ok(self.restore(&make_array(child.clone()))?.to_data()));
                let children = children.collect::<Result<_>>()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            _ => Arc::clone(array),
        })
    }
}

struct Group<'a> {
    file: &'a ParquetFile,
    group: usize,
    /// Only some of its pages were fetched.
    is_sparse: bool,
    bytes: Arc<Fetched>,
}

impl RowGroups for Group<'_> {
    fn num_rows(&self) -> usize {
        self.file.group_rows[self.group] as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let column = self.metadata().row_group(self.group).column(leaf);
        let locations = self.file.page_locations(self.group, leaf).filter(|_| self.is_sparse).cloned();
        let pages = SerializedPageReader::new(Arc::clone(&self.bytes), column, self.num_rows(), locations)?;
        Ok(Box::new(Pages(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.metadata
    }
}

struct Pages(Option<Box<dyn PageReader>>);

impl Iterator for Pages {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Pages {}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        let missing = || ParquetError::External(Box::new(error!(BadData, "a page starts outside the file")));
        Ok(self.onward(start).ok_or_else(missing)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.get(start, length as u64).map_err(|error| ParquetError::External(Box::new(error)))
    }
}
