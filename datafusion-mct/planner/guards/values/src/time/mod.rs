//! Guards on dates, timestamps, intervals and time zones.

pub mod date_arithmetic;
pub mod far_times;
pub mod intervals;
pub mod series;
pub mod time_choices;
pub mod time_functions;
pub(crate) mod time_operands;
pub mod time_units;
pub mod zones;
