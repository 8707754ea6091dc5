//! Measures what mixes of tensor types lose, for `compare --by-tensor` and `quantize`.

mod losses;
mod sample;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::Unit;
use corvid_kernels::{WeightType, type_name};
use corvid_models::{Mix, Original, Placement, Precision, Sequence, Sweep};

pub(super) use self::losses::Losses;
pub use self::sample::Corpus;
pub(super) use self::sample::Sample;
use super::cache::{Cache, CacheKey};
use crate::backends::{LocalSpec, device};

/// An interruption loses one pass at most, and each pass runs the original again.
const MIXES_IN_A_PASS: usize = 12;

/// The hidden states of one pass stay within this.
const PASS_BYTES: usize = 1 << 30;

/// A [`Sweep`] whose results are kept on the disk, so that a job can resume.
pub(super) struct Evaluator<'a> {
    original: &'a Original<'a>,
    sweep: Sweep<'a>,
    cache: Cache,
    /// What all its results depend on.
    setup: String,
}

impl<'a> Evaluator<'a> {
    /// It keeps its results in `folder`, which the caller has locked, under the model's `fingerprint`.
    pub fn new(
        original: &'a Original,
        fingerprint: &str,
        spec: &LocalSpec,
        placement: &'a Placement,
        folder: &Path,
    ) -> Result<Self> {
        let (model, device) = (original.model, device::names(&placement.devices[..1]));
        if placement.devices.len() > 1 {
            model.monitor.note(format!("one layer runs at a time, so only {device} is used"));
        }
        let limits =
            spec.limits(spec.memory(placement)?, model, &model.footprint(Precision::Auto)?);
        let sweep = Sweep::new(original, placement, limits.batch_tokens)?;
        let setup = format!("{:?}", (fingerprint, model.adapter(), device, sweep.kernels()));
        Ok(Self { original, sweep, cache: Cache { folder: folder.into() }, setup })
    }

    fn key(&self, causes: impl Debug) -> CacheKey {
        CacheKey::of((&self.setup, format!("{causes:?}")))
    }

    pub fn stages(&self) -> Vec<Range<usize>> {
        self.sweep.stages()
    }

    /// Returns what each mix loses on the sequences. `stage` names the work for the monitor.
    pub fn losses(
        &mut self,
        stage: &str,
        sequences: &[Sequence],
        mixes: &[Mix],
    ) -> Result<Vec<Losses>> {
        let model = self.original.model;
        let longest = sequences.iter().map(|own| own.tokens.len()).max().unwrap_or(1);
        let states = mixes.len().min(MIXES_IN_A_PASS) + 1;
        let at_once = (PASS_BYTES / (longest * self.sweep.bytes_per_token() * states)).max(1);
        let passes = mixes.len().div_ceil(MIXES_IN_A_PASS) * sequences.len().div_ceil(at_once);
        let layers = model.architecture.layer_count() as u64;
        let mut meter = model.monitor.stage(stage, Unit::Layers, 0, passes as u64 * layers);

        let mut all = vec![Losses::default(); mixes.len()];
        for (mixes, all) in mixes.chunks(MIXES_IN_A_PASS).zip(all.chunks_mut(MIXES_IN_A_PASS)) {
            for sequences in sequences.chunks(at_once) {
                let key = self.key(("losses", sequences, mixes));
                let losses = if let Some(kept) = self.cache.get::<Vec<Losses>>(key) {
                    model.monitor.info(format!("kept a pass of {stage}"));
                    meter.advance(layers)?;
                    kept
                } else {
                    let measured = self.sweep.divergences(sequences, mixes, &mut meter)?;
                    let losses = measured.iter().map(|own| Losses::new(sequences, own));
                    self.cache.put(key, losses.collect())?
                };
                all.iter_mut().zip(losses).for_each(|(all, more)| all.extend(more));
            }
        }
        Ok(all)
    }

    /// For each stage and each of its mixes, returns how far that moves the stage's own output.
    pub fn stage_errors(
        &mut self,
        sequences: &[Sequence],
        mixes_by_stage: &[Vec<Mix>],
    ) -> Result<Vec<Vec<f64>>> {
        let (model, mut walk) = (self.original.model, self.sweep.walk(sequences)?);
        let total = model.architecture.layer_count() as u64;
        let mut meter = model.monitor.stage("trying each tensor's types", Unit::Layers, 0, total);
        let mut all = Vec::new();
        for (layers, mixes) in self.stages().iter().zip(mixes_by_stage) {
            let key = self.key(("errors", sequences, layers, mixes));
            all.push(match self.cache.get(key) {
                Some(kept) => self.sweep.step(&mut walk, layers, &[]).map(|_| kept)?,
                None => self.cache.put(key, self.sweep.step(&mut walk, layers, mixes)?)?,
            });
            meter.advance(layers.len() as u64)?;
        }
        Ok(all)
    }
}

/// Counts how often each type occurs.
pub(super) fn count_types(types: impl Iterator<Item = WeightType>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    types.for_each(|dtype| *counts.entry(type_name(dtype)).or_default() += 1);
    counts
}
