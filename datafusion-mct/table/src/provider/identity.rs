//! `table.json`, which says whose manifest a folder holds. It is a stored form.
//!
//! A manifest lists the files that one location and one set of rules gave. Read for another table, it would
//! give wrong rows, so it is opened only by the table that made it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::version::{FORMAT_VERSION, check_format_version};
use mct_storage::{Folder, ListRequest};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "table.json";

/// All that decides which files a table has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    pub location: String,
    pub format: String,
    pub partition_keys: Vec<String>,
    pub file_extension: String,
    pub subfolders: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    format_version: u32,
    /// The id of the Delta table.
    pub id: String,
    membership: Membership,
    /// `None` if the application gave the schema.
    inferred: Option<InferredSchema>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct InferredSchema {
    /// The options that it was inferred under. With others, the same files may give another.
    options: BTreeMap<String, String>,
    /// An Arrow IPC stream with no rows, in Base64.
    schema: String,
}

impl InferredSchema {
    pub fn new(schema: &Schema, options: BTreeMap<String, String>) -> Result<Self> {
        let stream = StreamWriter::try_new(Vec::new(), schema)?.into_inner()?;
        Ok(Self {
            options,
            schema: BASE64_STANDARD.encode(stream),
        })
    }
}

impl Membership {
    /// Tells it from any other, as the name of a folder.
    pub fn digest(&self) -> Result<String> {
        let hash = twox_hash::XxHash64::oneshot(0, &serde_json::to_vec(self)?);
        Ok(format!("{hash:016x}"))
    }

    /// The first trait in which another differs, with this one's value.
    fn difference(&self, other: &Self) -> Option<String> {
        let traits = [
            (
                self.location != other.location,
                format!("location is {}", self.location),
            ),
            (
                self.format != other.format,
                format!("format is {}", self.format),
            ),
            (
                self.partition_keys != other.partition_keys,
                format!("partition keys are {:?}", self.partition_keys),
            ),
            (
                self.file_extension != other.file_extension,
                format!("file extension is {:?}", self.file_extension),
            ),
            (
                self.subfolders != other.subfolders,
                format!(
                    "subfolders are {}",
                    if self.subfolders { "read" } else { "left out" }
                ),
            ),
        ];
        traits
            .into_iter()
            .find_map(|(differs, text)| differs.then_some(text))
    }
}

impl Identity {
    /// `None` if the folder has none. It fails if the manifest is another table's.
    pub async fn read(folder: &Folder, membership: &Membership) -> Result<Option<Self>> {
        let Some(content) = folder.get(FILE_NAME).await? else {
            return Ok(None);
        };
        let parsed = check_format_version(&content)
            .and_then(|()| Ok(serde_json::from_slice::<Self>(&content)?));
        let identity = parsed.map_err(|error| error.about(folder.location().file(FILE_NAME)))?;
        if let Some(difference) = identity.membership.difference(membership) {
            bail!(
                Invalid,
                "{} holds the manifest of another table, whose {difference}. Give this one a folder of its own",
                folder.location()
            );
        }
        Ok(Some(identity))
    }

    /// Takes an empty folder for a table. Of several processes that do so at once, all get the first one's identity.
    pub async fn create(
        folder: &Folder,
        membership: &Membership,
        inferred: Option<InferredSchema>,
    ) -> Result<Self> {
        // Maintenance deletes the files in it that the manifest doesn't know.
        let stranger = first_visible_file(folder).await?;
        if stranger.is_none() {
            let identity = Self {
                format_version: FORMAT_VERSION,
                id: uuid::Uuid::new_v4().simple().to_string(),
                membership: membership.clone(),
                inferred,
            };
            folder
                .create_marker(FILE_NAME, serde_json::to_vec(&identity)?.into())
                .await?;
        }
        match Self::read(folder, membership).await? {
            Some(identity) => Ok(identity),
            None => bail!(
                Invalid,
                "a manifest needs a folder of its own, but {} holds {}",
                folder.location(),
                stranger.unwrap_or_default()
            ),
        }
    }

    /// The schema that was inferred under these options, if one was.
    pub fn inferred_schema(&self, options: &BTreeMap<String, String>) -> Result<Option<SchemaRef>> {
        let Some(inferred) = self
            .inferred
            .as_ref()
            .filter(|inferred| inferred.options == *options)
        else {
            return Ok(None);
        };
        let damaged = |error: Error| {
            error
                .with_kind(ErrorKind::BadData)
                .about(format!("the schema in {FILE_NAME}"))
        };
        let bytes = BASE64_STANDARD
            .decode(&inferred.schema)
            .map_err(|cause| damaged(Error::wrap(ErrorKind::BadData, cause)))?;
        let read = || Ok(StreamReader::try_new(bytes.as_slice(), None)?.schema());
        mct_formats::contain(read).map(Some).map_err(damaged)
    }
}

/// Hidden files at the top are a rival's drafts and probes, or a file manager's notes.
async fn first_visible_file(folder: &Folder) -> Result<Option<String>> {
    let is_visible =
        |key: &&str| !key.is_empty() && (key.contains('/') || !key.starts_with(['.', '_']));
    let mut pages = folder.list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        if let Some(key) = page.keys().find(is_visible) {
            return Ok(Some(key.into()));
        }
    }
    Ok(None)
}
