//! Stored schemas.

use mct_common::error::Result;
use mct_common::name::SchemaName;
use mct_common::version::FORMAT_VERSION;
use mct_storage::Register;

use super::Warehouse;
use super::names::{live_registers, schema_path};

const SCHEMAS: &str = "_catalog/schemas";

impl Warehouse {
    pub async fn schemas(&self) -> Result<Vec<SchemaName>> {
        let named = |(parts, _): (Vec<String>, u64)| {
            <[String; 2]>::try_from(parts)
                .ok()
                .map(|[project, schema]| SchemaName { project, schema })
        };
        Ok(live_registers(&self.folder(SCHEMAS)?)
            .await?
            .into_iter()
            .filter_map(named)
            .collect())
    }

    /// Makes the schema exist or not, and says whether that changed anything.
    pub async fn set_schema_exists(&self, name: &SchemaName, exists: bool) -> Result<bool> {
        let register = Register::new(self.folder(&format!("{SCHEMAS}/{}", schema_path(name)?))?);
        loop {
            let current = register.read().await?;
            if current.content.is_empty() != exists {
                return Ok(false);
            }
            self.prepare().await?;
            let document = serde_json::json!({"format_version": FORMAT_VERSION, "nonce": uuid::Uuid::new_v4().simple().to_string()});
            if register
                .replace(
                    &current,
                    if exists {
                        document.to_string().into()
                    } else {
                        Default::default()
                    },
                )
                .await?
                .is_some()
            {
                return Ok(true);
            }
        }
    }
}
