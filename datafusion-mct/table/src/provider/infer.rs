//! Works out a table's columns and partition keys from its files.

use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::types::{Column, arrow_schema};
use mct_formats::infer_columns;
use mct_manifest::layout::Scope;
use mct_scan::dataset::Dataset;
use mct_scan::definition::TableDefinition;
use mct_storage::{FileList, Folder};
use object_store::ObjectMeta;
use object_store::path::Path;

/// How many files our own inference reads.
const SAMPLE_FILES: usize = 16;

/// The columns of files that are spread evenly over those given, as Hive's types.
pub async fn infer_from_sample(
    table: &TableDefinition,
    folder: &Folder,
    files: &[FileList],
) -> Result<Vec<Column>> {
    let count: usize = files.iter().map(FileList::len).sum();
    let all = files
        .iter()
        .flat_map(|page| (0..page.len()).map(move |row| (page, row)));
    let picked = all
        .step_by(count.div_ceil(SAMPLE_FILES).max(1))
        .map(|(page, row)| page.file(row));
    infer_columns(table.files(), folder, &picked.collect_vec()).await
}

/// The schema of a plain table's files, which `dataset` needs no columns to list.
///
/// With a format of DataFusion's, it is the schema that a `ListingTable` would get.
pub(super) async fn infer_schema(
    dataset: &Dataset,
    format: Option<&dyn FileFormat>,
    state: &dyn Session,
) -> Result<SchemaRef> {
    let listing = dataset.list(&Scope::default(), None).await?;
    if listing.files.files() == 0 {
        let skipped = listing.skipped.to_string();
        let why = if skipped.is_empty() {
            skipped
        } else {
            format!(" (skipped: {skipped})")
        };
        bail!(
            NotFound,
            "{} has no files to infer a schema from{why}. Give the schema",
            dataset.location
        );
    }
    let folder = dataset.folder()?;
    let pages: Vec<_> = listing.files.pages().try_collect()?;
    let schema = match format {
        Some(format) => {
            let (store, prefix) = folder.object_store()?;
            let objects: Vec<_> = pages
                .iter()
                .flat_map(|page| objects(&prefix, page))
                .try_collect()?;
            let inferred = format.infer_schema(state, &store, &objects).await;
            inferred.map_err(|error| {
                Error::from(error).about(format!("inferring the schema of {}", dataset.location))
            })?
        }
        None => arrow_schema(&infer_from_sample(&dataset.definition, &folder, &pages).await?),
    };
    // Some writers repeat the partition keys in the files.
    let is_key = |name: &str| dataset.layout.keys.iter().any(|key| key.name == name);
    let of_data = schema
        .fields()
        .iter()
        .positions(|field| !is_key(field.name()));
    Ok(Arc::new(schema.project(&of_data.collect_vec())?))
}

fn objects<'a>(
    prefix: &'a Path,
    files: &'a FileList,
) -> impl Iterator<Item = Result<ObjectMeta>> + 'a {
    (0..files.len()).map(move |row| {
        let location = Path::parse(format!("{prefix}/{}", files.key(row)));
        Ok(ObjectMeta {
            location: location.map_err(|cause| Error::wrap(ErrorKind::BadData, cause))?,
            last_modified: DateTime::from_timestamp_micros(files.modified(row)).unwrap_or_default(),
            size: files.sizes()[row] as u64,
            e_tag: None,
            version: None,
        })
    })
}
