//! What an application says to open a [`ManifestTable`](super::ManifestTable).

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Constraints;
use datafusion::datasource::file_format::FileFormat as DataFusionFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTableUrl};
use datafusion::logical_expr::{Expr, SortExpr};
use mct_common::error::{Result, bail, error};
use mct_common::host::{Clock, Event, Host};
use mct_common::properties::Properties;
use mct_formats::options::StoredAs;
use mct_storage::{Location, Variables};
use url::Url;

/// The format of a table's files, as STORED AS names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// Comma-separated, with RFC 4180 quotes.
    Csv,
    /// Tab-separated, with RFC 4180 quotes.
    Tsv,
    /// Hive's delimited text.
    Textfile,
    /// One JSON object a row.
    Json,
    /// Apache Parquet.
    Parquet,
    /// Apache ORC.
    Orc,
}

impl FileFormat {
    #[doc(hidden)]
    pub fn stored_as(self) -> StoredAs {
        match self {
            Self::Csv => StoredAs::Csv,
            Self::Tsv => StoredAs::Tsv,
            Self::Textfile => StoredAs::Textfile,
            Self::Json => StoredAs::Json,
            Self::Parquet => StoredAs::Parquet,
            Self::Orc => StoredAs::Orc,
        }
    }
}

/// A folder: text as LOCATION takes it, a local path, a `Url` or a `ListingTableUrl`.
///
/// One that is not valid is reported when the table is opened.
#[derive(Debug, Clone)]
pub struct TableLocation(pub(super) Result<Location>);

impl From<&str> for TableLocation {
    fn from(text: &str) -> Self {
        Self(Location::parse(text))
    }
}

impl From<&String> for TableLocation {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for TableLocation {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Path> for TableLocation {
    fn from(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => text.into(),
            None => Self(Err(error!(
                Invalid,
                "the path {} is not valid UTF-8",
                path.display()
            ))),
        }
    }
}

impl From<PathBuf> for TableLocation {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}

impl From<Url> for TableLocation {
    fn from(url: Url) -> Self {
        Self(Location::from_url(&url))
    }
}

impl From<ListingTableUrl> for TableLocation {
    fn from(url: ListingTableUrl) -> Self {
        let without_glob = || match url.get_glob() {
            Some(glob) => bail!(
                Invalid,
                "the location has the pattern {glob}. Give a folder, and a file extension"
            ),
            None => Location::from_url(url.get_url()),
        };
        Self(without_glob())
    }
}

#[derive(Debug, Clone)]
pub(super) enum FormatChoice {
    Ours(FileFormat),
    /// With the partitioning that `ListingOptions` may declare, which must be none.
    DataFusion {
        format: Arc<dyn DataFusionFormat>,
        declares_partitioning: bool,
    },
}

/// The location, format and other traits of a [`ManifestTable`](super::ManifestTable).
///
/// Only a location and a format are needed. Nothing is checked until the table is opened.
#[derive(Debug, Clone)]
#[must_use]
pub struct ManifestTableConfig {
    pub(super) location: TableLocation,
    pub(super) format: Option<FormatChoice>,
    pub(super) schema: Option<SchemaRef>,
    pub(super) partition_cols: Vec<(String, DataType)>,
    pub(super) manifest: Option<TableLocation>,
    pub(super) file_extension: String,
    pub(super) subfolders: Option<bool>,
    pub(super) file_sort_order: Vec<Vec<SortExpr>>,
    pub(super) constraints: Constraints,
    pub(super) column_defaults: HashMap<String, Expr>,
    pub(super) properties: Properties,
    pub(super) host: Host,
    pub(super) variables: Option<Variables>,
}

impl ManifestTableConfig {
    /// A table over the files in a folder.
    pub fn new(location: impl Into<TableLocation>) -> Self {
        Self {
            location: location.into(),
            format: None,
            schema: None,
            partition_cols: Vec::new(),
            manifest: None,
            file_extension: String::new(),
            subfolders: None,
            file_sort_order: Vec::new(),
            constraints: Constraints::default(),
            column_defaults: HashMap::new(),
            properties: Properties::default(),
            host: Host::default(),
            variables: None,
        }
    }

    /// The format of the files. Text may be compressed, which is found out file by file.
    pub fn with_format(mut self, format: FileFormat) -> Self {
        self.format = Some(FormatChoice::Ours(format));
        self
    }

    /// Takes the format with its options, the file extension, the partition columns and the sort order that a
    /// `ListingTable` was given. An option that can't be honoured is an error when the table is opened.
    pub fn with_listing_options(mut self, options: ListingOptions) -> Self {
        self.format = Some(FormatChoice::DataFusion {
            format: options.format,
            declares_partitioning: options.output_partitioning.is_some(),
        });
        self.with_file_extension(options.file_extension)
            .with_partition_cols(options.table_partition_cols)
            .with_file_sort_order(options.file_sort_order)
    }

    /// The columns of the files, without the partition columns. Queries see exactly these fields.
    ///
    /// Without one, it is inferred when the manifest is made, and kept there.
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// The levels of `name=value` folders, outermost first.
    pub fn with_partition_cols(mut self, columns: Vec<(String, DataType)>) -> Self {
        self.partition_cols = columns;
        self
    }

    /// Keeps the list of files, their statistics and their compacted copies in this folder, on any store.
    ///
    /// It must be empty or new the first time, and then belongs to this table alone.
    pub fn with_manifest(mut self, folder: impl Into<TableLocation>) -> Self {
        self.manifest = Some(folder.into());
        self
    }

    /// Takes only the files whose names end with this, such as `.parquet`.
    pub fn with_file_extension(mut self, extension: impl Into<String>) -> Self {
        self.file_extension = extension.into();
        self
    }

    /// Whether to take the files in folders that aren't `name=value`.
    ///
    /// As with `ListingTable`, they are left out unless the session turns `listing_table_ignore_subdirectory` off.
    pub fn with_subfolders(mut self, subfolders: bool) -> Self {
        self.subfolders = Some(subfolders);
        self
    }

    /// Orders that the rows of each file are in. They are trusted, not checked. Writes keep to the first.
    pub fn with_file_sort_order(mut self, orders: Vec<Vec<SortExpr>>) -> Self {
        self.file_sort_order = orders;
        self
    }

    /// Keys that are unique. They are trusted, not checked.
    pub fn with_constraints(mut self, constraints: Constraints) -> Self {
        self.constraints = constraints;
        self
    }

    /// What INSERT gives the columns that it leaves out.
    pub fn with_column_defaults(mut self, defaults: HashMap<String, Expr>) -> Self {
        self.column_defaults = defaults;
        self
    }

    /// Sets a table or SerDe property, such as `field.delim` or `mct.bad.value`.
    pub fn with_property(mut self, key: &str, value: &str) -> Self {
        self.properties.set(key, value);
        self
    }

    /// Hears notices and progress, from any thread. Without a listener, notices go to `tracing`.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.host.listener = Arc::new(listener);
        self
    }

    /// Takes the time from `clock` and not from the system.
    pub fn with_clock(mut self, clock: impl Clock) -> Self {
        self.host.clock = Arc::new(clock);
        self
    }

    /// Configures the stores that the session hasn't registered from these variables, and not from the process's.
    pub fn with_store_variables(
        mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        self.variables = Some(Variables(variables.into_iter().collect()));
        self
    }
}
