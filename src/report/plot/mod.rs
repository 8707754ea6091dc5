//! Drawing charts as inline SVG. Nothing here knows any one task, and the page's style sheet holds
//! the colours.

mod bars;
mod canvas;
mod distribution;
mod figure;
mod heat_map;
mod interval_plot;
mod lines;
mod panel;
mod scatter;
mod style;

pub use canvas::escape;
pub use figure::Figure;
pub use interval_plot::IntervalPlot;
pub use panel::DrawnPanel;
pub use scatter::{Guides, labelled_scatter};
pub use style::icon;
