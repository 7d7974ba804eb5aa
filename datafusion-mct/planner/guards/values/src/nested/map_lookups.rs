//! DataFusion's `map_extract` gives `[NULL]` for a missing key, where its documentation promises an
//! empty list, and for a NULL map. `map[key]` panics if the key is a list or a struct.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt64Array, make_comparator};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::functions_nested::map_extract::map_extract_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, lit,
};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::scalar_patch::{ScalarPatch, of_arrays, patched};

pub const HOOKS: &[Hook] = &[
    Hook::ReplaceFunctions {
        names: &["map_extract"],
        replace: |function| patched(&Lookup, function),
    },
    Hook::Expression(ExprStage::Written, extract_by_nested_key),
];

fn extract_by_nested_key(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &expr
        && call.name() == "get_field"
        && let [map, key] = call.args.as_slice()
        && key
            .get_type(context.schema)
            .is_ok_and(|key| key.is_nested())
        && let Ok(DataType::Map(..)) = map.get_type(context.schema)
        && let Some(extract) = patched(&Lookup, &map_extract_udf())
    {
        let found = extract.call(call.args.clone());
        return Ok(Transformed::yes(array_element(found, lit(1_i64))));
    }
    Ok(Transformed::no(expr))
}

#[derive(Debug)]
struct Lookup;

impl ScalarPatch for Lookup {
    fn invoke(&self, stock: &ScalarUDF, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match args.return_type() {
            DataType::List(value) => of_arrays(&args.args, |arrays| look_up(arrays, value)),
            // The map is a NULL of no type.
            _ => stock.invoke_with_args(args),
        }
    }
}

/// For each map, a list of the value of that row's key, or of nothing.
fn look_up(arrays: &[ArrayRef], value: &FieldRef) -> Result<ArrayRef> {
    let maps = arrays[0].as_map();
    let keys = &arrays[1];
    let compare = make_comparator(maps.keys(), keys, SortOptions::default())?;
    let offsets = maps.value_offsets();
    let entry_of = |row: usize| {
        let mut entries = offsets[row] as usize..offsets[row + 1] as usize;
        entries.find(|entry| maps.is_valid(row) && compare(*entry, row).is_eq())
    };
    let found: Vec<_> = (0..maps.len()).map(entry_of).collect();
    let lengths = found.iter().map(|entry| usize::from(entry.is_some()));
    let entries = UInt64Array::from_iter_values(found.iter().flatten().map(|entry| *entry as u64));
    Ok(Arc::new(ListArray::try_new(
        Arc::clone(value),
        OffsetBuffer::from_lengths(lengths),
        take(maps.values(), &entries, None)?,
        maps.nulls().cloned(),
    )?))
}
