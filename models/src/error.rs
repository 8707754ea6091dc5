//! The error for a model that needs something that Corvid lacks.

use corvid_diagnostics::{BadInput, abridged};

pub fn unsupported(finding: String) -> anyhow::Error {
    let fix =
        "serve the model with vLLM or llama.cpp and pass --endpoint, or use another checkpoint";
    BadInput(format!("{}, which Corvid does not implement; {fix}", abridged(&finding))).into()
}
