//! How a task describes its charts. They are plain data, which the report draws.

mod axis;
pub(crate) mod breakdown;
mod cohort;
mod data;

pub use axis::Axis;
pub use cohort::{Cohort, RunResults};
pub use data::{Cell, Chart, Dot, Group, Measurement, Panel, Plot, Point, Series};
