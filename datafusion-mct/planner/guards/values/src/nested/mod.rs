//! Guards on lists, maps and structs.

pub mod any_of_list;
pub mod hidden_values;
pub mod list_literals;
pub mod list_membership;
pub mod map_lookups;
pub mod nested_elements;
