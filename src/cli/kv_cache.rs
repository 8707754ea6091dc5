//! The flag that chooses the type of the KV cache.

use clap::Args;
use corvid_models::KvPrecision;

const HELP: &str = "The type of the KV cache: auto (f32 beside f32 weights, otherwise f16), f32, f16, q8_0 or q4_0";

#[derive(Args)]
pub struct KvArg {
    #[arg(long, value_name = "TYPE", default_value = "auto", help = HELP, help_heading = "Model")]
    pub kv_precision: KvPrecision,
}

/// The same flag, for a command that sets several types side by side.
#[derive(Args)]
pub struct KvListArg {
    #[arg(long, value_name = "TYPE,..", value_delimiter = ',', default_value = "auto", help = HELP, help_heading = "Model")]
    pub kv_precision: Vec<KvPrecision>,
}
