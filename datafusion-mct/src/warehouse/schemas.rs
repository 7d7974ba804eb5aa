//! Stored schemas. Each has a register, whose latest revision is empty once it is dropped.

use bytes::Bytes;
use mct_common::error::Result;
use mct_common::name::SchemaName;
use mct_common::version::FORMAT_VERSION;
use mct_storage::Register;
use serde_json::json;
use uuid::Uuid;

use super::Warehouse;
use super::names::{live_registers, schema_path};

const SCHEMAS: &str = "_catalog/schemas";

impl Warehouse {
    /// The schemas that exist now.
    pub async fn schemas(&self) -> Result<Vec<SchemaName>> {
        let mut names = Vec::new();
        for register in live_registers(&self.folder(SCHEMAS)?).await? {
            if let Ok([project, schema]) = <[String; 2]>::try_from(register.parts) {
                names.push(SchemaName { project, schema });
            }
        }
        Ok(names)
    }

    /// Makes the schema exist or not, and says whether that changed anything.
    pub async fn set_schema_exists(&self, name: &SchemaName, exists: bool) -> Result<bool> {
        let register = Register::new(self.folder(&format!("{SCHEMAS}/{}", schema_path(name)?))?);
        loop {
            let current = register.read().await?;
            let exists_now = !current.content.is_empty();
            if exists_now == exists {
                return Ok(false);
            }
            self.prepare().await?;
            let content = if exists {
                schema_document()
            } else {
                Bytes::new()
            };
            if register.replace(&current, content).await?.is_some() {
                return Ok(true);
            }
        }
    }
}

/// A schema's stored form. The nonce makes each revision unique, as a create-only write needs.
fn schema_document() -> Bytes {
    let nonce = Uuid::new_v4().simple().to_string();
    let document = json!({"format_version": FORMAT_VERSION, "nonce": nonce});
    document.to_string().into()
}
