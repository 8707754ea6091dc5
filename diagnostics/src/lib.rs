//! What a job tells its caller: whose fault an error is, and the notices and progress on the way.
//!
//! Nothing here prints. A front decides how each [`Event`] is shown.

mod error;
mod event;
mod monitor;

pub use error::{BadInput, Cancelled, OrRefuse, abridged, is_closed_pipe};
pub use event::{Event, Level, Progress, Unit};
pub use monitor::{Meter, Monitor};
