//! A model's output layer by itself, which turns saved hidden states into whole rows of logits.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{Backend, Linear, Weights};
use rayon::ThreadPool;

use crate::architecture::Architecture;

type Projection = Box<dyn FnMut(&[f32]) -> Result<Vec<f32>> + Send>;

pub struct Head {
    pub hidden_size: usize,
    pub vocabulary: usize,
    soft_cap: Option<f32>,
    /// A backend need not be `Sync`, so another thread can borrow it only mutably.
    project: RefCell<Projection>,
    /// Without these threads, the projection runs on the calling one.
    threads: Option<Arc<ThreadPool>>,
}

impl Head {
    pub(crate) fn new<B: Backend>(
        backend: B,
        architecture: &Architecture,
        weights: Weights,
        threads: Option<Arc<ThreadPool>>,
    ) -> Result<Self> {
        let Architecture { hidden_size, vocabulary, logit_soft_cap: soft_cap, .. } = *architecture;
        let linear = Linear { matrix: backend.matrix(vec![weights])?, bias: None };
        let project = move |states: &[f32]| {
            B::scoped(|| {
                backend.download(&backend.linear(&backend.upload(states, hidden_size)?, &linear)?)
            })
        };
        let project = RefCell::new(Box::new(project) as Projection);
        Ok(Self { hidden_size, vocabulary, soft_cap, project, threads })
    }

    /// Returns one row of logits for each row of hidden states.
    pub fn logits(&self, states: &[f32]) -> Result<Vec<f32>> {
        let project = &mut *self.project.borrow_mut();
        let mut logits = match &self.threads {
            Some(threads) => threads.install(|| project(states))?,
            None => project(states)?,
        };
        if let Some(cap) = self.soft_cap {
            logits.iter_mut().for_each(|logit| *logit = (*logit / cap).tanh() * cap);
        }
        Ok(logits)
    }
}
