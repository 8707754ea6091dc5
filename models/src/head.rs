//! A model's output layer by itself, which turns saved hidden states into whole rows of logits.

use anyhow::Result;
use corvid_kernels::{Backend, Linear, Weights};

use crate::Architecture;

type Product = Box<dyn Fn(&[f32]) -> Result<Vec<f32>>>;

pub struct Head {
    pub width: usize,
    pub vocabulary: usize,
    cap: Option<f32>,
    product: Product,
}

impl Head {
    pub(crate) fn new<B: Backend>(
        backend: B,
        architecture: &Architecture,
        weights: Weights,
    ) -> Result<Self> {
        let Architecture { width, vocabulary, logit_cap: cap, .. } = *architecture;
        let linear = Linear { matrix: backend.matrix(vec![weights])?, bias: None };
        let product = move |states: &[f32]| {
            backend.download(&backend.linear(&backend.upload(states, width)?, &linear)?)
        };
        Ok(Self { width, vocabulary, cap, product: Box::new(product) })
    }

    /// Row by row, as the states are.
    pub fn logits(&self, states: &[f32]) -> Result<Vec<f32>> {
        let mut logits = (self.product)(states)?;
        if let Some(cap) = self.cap {
            logits.iter_mut().for_each(|logit| *logit = (*logit / cap).tanh() * cap);
        }
        Ok(logits)
    }
}
