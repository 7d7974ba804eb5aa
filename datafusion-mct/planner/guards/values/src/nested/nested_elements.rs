//! In a list of lists, DataFusion's `array_position`, `array_remove` and `array_replace` take a
//! NULL list for an empty one, and never find it. In a list of structs they fail.
//!
//! They are right for numbers, so each nested element is given a number that only its equals share.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, Int64Array, OffsetSizeTrait,
};
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use mct_guard_core::hooks::Hook;
use mct_guard_core::scalar_patch::{ScalarPatch, of_arrays, patched};

pub const HOOKS: &[Hook] = &[
    Hook::ReplaceFunctions {
        names: &["array_position", "array_positions"],
        replace: |function| patched(&Search::Find, function),
    },
    Hook::ReplaceFunctions {
        names: &["array_remove", "array_remove_n", "array_remove_all"],
        replace: |function| patched(&Search::Remove, function),
    },
    Hook::ReplaceFunctions {
        names: &["array_replace", "array_replace_n", "array_replace_all"],
        replace: |function| patched(&Search::Replace, function),
    },
];

/// What a function does with the elements that it is asked for.
#[derive(Debug, PartialEq)]
enum Search {
    Find,
    Remove,
    Replace,
}

impl ScalarPatch for Search {
    fn invoke(&self, stock: &ScalarUDF, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match args.args.first().map(ColumnarValue::data_type) {
            Some(DataType::List(element)) if needs_numbers(&element) => {
                of_arrays(&args.args, |arrays| {
                    self.by_number::<i32>(stock, arrays, &args)
                })
            }
            Some(DataType::LargeList(element)) if needs_numbers(&element) => {
                of_arrays(&args.args, |arrays| {
                    self.by_number::<i64>(stock, arrays, &args)
                })
            }
            _ => stock.invoke_with_args(args),
        }
    }
}

impl Search {
    /// How many of the arguments after the list are elements.
    fn element_arguments(&self) -> usize {
        match self {
            Self::Find | Self::Remove => 1,
            Self::Replace => 2,
        }
    }

    fn by_number<O: OffsetSizeTrait>(
        &self,
        stock: &ScalarUDF,
        arrays: &[ArrayRef],
        call: &ScalarFunctionArgs,
    ) -> Result<ArrayRef> {
        let lists = arrays[0].as_list::<O>();
        let (given, others) = arrays[1..].split_at(self.element_arguments());
        let mut parts = vec![Arc::clone(lists.values())];
        for element in given {
            parts.push(cast(element, &lists.value_type())?);
        }
        let elements = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let numbers = first_equal_positions(&elements)?;

        let mut numbered: Vec<ArrayRef> = Vec::new();
        let mut start = 0;
        for part in &parts {
            numbered.push(Arc::new(numbers.slice(start, part.len())));
            start += part.len();
        }
        numbered[0] = with_elements(lists, Arc::clone(&numbered[0]))?;
        numbered.extend_from_slice(others);

        let arg_fields: Vec<_> = numbered.iter().map(field_for).collect();
        let return_field = match self {
            Self::Find => Arc::clone(&call.return_field),
            Self::Remove | Self::Replace => Arc::clone(&arg_fields[0]),
        };
        let result = stock.invoke_with_args(ScalarFunctionArgs {
            args: numbered.into_iter().map(Into::into).collect(),
            arg_fields,
            number_rows: lists.len(),
            return_field,
            config_options: Arc::clone(&call.config_options),
        })?;
        let result = result.into_array(lists.len())?;
        if *self == Self::Find {
            return Ok(result);
        }
        let edited = result.as_list::<O>();
        let edited = with_elements(edited, take(&elements, edited.values(), None)?)?;
        Ok(cast(&edited, call.return_type())?)
    }
}

fn needs_numbers(element: &Field) -> bool {
    let data_type = element.data_type();
    data_type.is_nested() && RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

/// For each element, the position of the first that equals it. A NULL stays NULL.
fn first_equal_positions(elements: &ArrayRef) -> Result<Int64Array> {
    let converter = RowConverter::new(vec![SortField::new(elements.data_type().clone())])?;
    let rows = converter.convert_columns(&[Arc::clone(elements)])?;
    let mut firsts = HashMap::new();
    let positions = rows
        .iter()
        .zip(0..)
        .map(|(row, position)| *firsts.entry(row).or_insert(position));
    Ok(Int64Array::new(
        positions.collect(),
        elements.logical_nulls(),
    ))
}

fn field_for(values: &ArrayRef) -> FieldRef {
    Arc::new(Field::new_list_field(values.data_type().clone(), true))
}

fn with_elements<O: OffsetSizeTrait>(
    lists: &GenericListArray<O>,
    elements: ArrayRef,
) -> Result<ArrayRef> {
    Ok(Arc::new(GenericListArray::try_new(
        field_for(&elements),
        lists.offsets().clone(),
        elements,
        lists.nulls().cloned(),
    )?))
}
