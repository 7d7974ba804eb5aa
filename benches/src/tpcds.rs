//! Writes the TPC-DS tables with this product's own INSERT, and prints their columns.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::RecordBatchReader;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::SessionContext;
use datafusion_mct::Mct;
use serde_json::json;
use tpcdsgen::config::{Session, SessionBuilder};
use tpcdsgen_arrow as tables;

#[derive(clap::Args)]
pub struct Arguments {
    folder: String,
    #[arg(long)]
    scale: f64,
    #[arg(long)]
    format: String,
    /// Gives each day of a fact table a folder
    #[arg(long)]
    partitioned: bool,
    /// Stores amounts as DOUBLE
    #[arg(long)]
    doubles: bool,
}

type Generator = fn(Session) -> Box<dyn RecordBatchReader + Send>;

macro_rules! generators {
    ($($name:ident $generator:ident $($date:ident)?),*) => {
        [$((stringify!($name), (|session| Box::new(tables::$generator::new(session))) as Generator, stringify!($($date)?))),*]
    };
}

/// Each table's name, its generator, and the date column of a fact table.
const TABLES: [(&str, Generator, &str); 24] = generators![
    call_center CallCenterArrow, catalog_page CatalogPageArrow, customer CustomerArrow,
    customer_address CustomerAddressArrow, customer_demographics CustomerDemographicsArrow, date_dim DateDimArrow,
    household_demographics HouseholdDemographicsArrow, income_band IncomeBandArrow, item ItemArrow,
    promotion PromotionArrow, reason ReasonArrow, ship_mode ShipModeArrow, store StoreArrow, time_dim TimeDimArrow,
    warehouse WarehouseArrow, web_page WebPageArrow, web_site WebSiteArrow, inventory InventoryArrow inv_date_sk,
    catalog_sales CatalogSalesArrow cs_sold_date_sk, catalog_returns CatalogReturnsArrow cr_returned_date_sk,
    store_sales StoreSalesArrow ss_sold_date_sk, store_returns StoreReturnsArrow sr_returned_date_sk,
    web_sales WebSalesArrow ws_sold_date_sk, web_returns WebReturnsArrow wr_returned_date_sk
];

#[derive(Debug)]
struct Generated {
    schema: SchemaRef,
    generator: Generator,
    session: Session,
}

impl PartitionStream for Generated {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = (self.generator)(self.session.clone()).map(|batch| Ok(batch?));
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            futures::stream::iter(batches),
        ))
    }
}

pub async fn generate(
    Arguments {
        folder,
        scale,
        format,
        partitioned,
        doubles,
    }: Arguments,
) -> Result<()> {
    let (context, warehouse) = (SessionContext::new(), tempfile::tempdir()?);
    let mct = Mct::install(&context, &warehouse.path().display().to_string()).await?;
    let session = SessionBuilder::new().with_scale_factor(scale).build()?;
    let type_name = |data_type: &DataType| match data_type {
        DataType::Decimal128(..) | DataType::Decimal64(..) if doubles => "DOUBLE".into(),
        DataType::Decimal128(digits, scale) | DataType::Decimal64(digits, scale) => {
            format!("DECIMAL({digits},{scale})")
        }
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Date32 => "DATE".into(),
        _ => "STRING".to_owned(),
    };
    for (name, generator, date) in TABLES {
        let schema = generator(session.clone()).schema();
        let (partitions, columns): (Vec<_>, Vec<_>) = (schema.fields().iter())
            .map(|field| [field.name().clone(), type_name(field.data_type())])
            .partition(|[column, _]| partitioned && column == date);
        let rows = Generated {
            schema: Arc::clone(&schema),
            generator,
            session: session.clone(),
        };
        context.register_table(
            format!("new_{name}"),
            Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?),
        )?;

        let declared = |columns: &[[String; 2]]| {
            columns
                .iter()
                .map(|it| it.join(" "))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let by = if partitions.is_empty() {
            String::new()
        } else {
            format!("PARTITIONED BY ({})", declared(&partitions))
        };
        let names = columns
            .iter()
            .chain(&partitions)
            .map(|[name, _]| name.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        // Stock DataFusion can't read Hive's folder for NULL, so a row with no date goes to day 0.
        let selected = if by.is_empty() {
            names
        } else {
            names.replace(date, &format!("coalesce({date}, 0)"))
        };
        let location = format!("{folder}/{name}")
            .replace('\\', "\\\\")
            .replace('\'', "\\'");
        let table = format!(
            "{name} ({}) {by} STORED AS {format} LOCATION '{location}'",
            declared(&columns)
        );
        mct.sql(&format!(
            "CREATE EXTERNAL TABLE {table}; INSERT OVERWRITE TABLE {name} SELECT {selected} FROM new_{name}"
        ))
        .await?;
        println!(
            "{}",
            json!({"name": name, "columns": columns, "partitions": partitions})
        );
    }
    Ok(())
}
