//! Finding weights that are NaN or infinite. Left in, they spoil only some answers, or shift them.

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_kernels::{WeightType, Weights, type_name};

/// Converts `weights` to `dtype`. Checking the result, not the source, also finds what overflows
/// that type.
pub fn convert(weights: Weights, dtype: WeightType, name: &str) -> Result<Weights> {
    let stored = weights.dtype();
    let converted = weights
        .convert(dtype)
        .or_refuse(|cause| format!("cannot convert '{name}': {cause}; fetch the weights again"))?;
    if !converted.is_finite() {
        let fix = if dtype == stored { "" } else { "try --precision auto, or " };
        refuse!(
            "'{name}' holds values that are not finite as {}; {fix}fetch the weights again",
            type_name(dtype)
        );
    }
    Ok(converted)
}
