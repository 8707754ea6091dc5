//! What a machine allows a model, and how much of that a speed is.
//!
//! Only the products with weights are counted. Attention and all else count as time lost.

use serde::{Deserialize, Serialize};

use super::Test;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Roofline {
    /// The measured rate of reading memory.
    pub bytes_per_s: f64,
    /// The measured peak, for the model's own mix of weight types. A multiply-add counts as two.
    pub operations_per_s: f64,
    pub each_token: Work,
    /// What a token adds to that if its logits are wanted.
    pub each_prediction: Work,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Work {
    pub operations: f64,
    pub bytes: f64,
}

/// A speed over the most that the tighter limit allows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub value: f64,
    pub of: Limit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Bandwidth,
    Peak,
}

impl Roofline {
    pub fn share(&self, test: &Test, tokens_per_s: f64) -> Share {
        // For each token, these are the predictions and the times that the weights must be read.
        let (predictions, readings) = match *test {
            Test::Prefill { tokens, .. } => (1.0 / tokens as f64, 1.0 / tokens as f64),
            Test::Decode { streams, .. } => (1.0, 1.0 / streams as f64),
            Test::Scoring { .. } => (0.0, 0.0),
        };
        let (token, prediction) = (self.each_token, self.each_prediction);
        let computing =
            (token.operations + predictions * prediction.operations) / self.operations_per_s;
        let reading = readings * (token.bytes + prediction.bytes) / self.bytes_per_s;
        let of = if reading > computing { Limit::Bandwidth } else { Limit::Peak };
        Share { value: tokens_per_s * reading.max(computing), of }
    }
}

#[test]
fn one_stream_is_bound_by_memory_and_many_tokens_by_arithmetic() {
    let roofline = Roofline {
        bytes_per_s: 1000.0,
        operations_per_s: 4000.0,
        each_token: Work { operations: 375.0, bytes: 375.0 },
        each_prediction: Work { operations: 125.0, bytes: 125.0 },
    };
    let decode = |streams| Test::Decode { tokens: 9, depth: 0, streams };
    assert_eq!(roofline.share(&decode(1), 1.0), Share { value: 0.5, of: Limit::Bandwidth });
    assert_eq!(roofline.share(&decode(8), 2.0), Share { value: 0.25, of: Limit::Peak });
    let prefill = roofline.share(&Test::Prefill { tokens: 125, depth: 0 }, 10.0);
    assert!(prefill.of == Limit::Peak && (prefill.value - 0.94).abs() < 1e-12);
}
