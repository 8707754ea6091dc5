//! Measures many mixes of one model in a single pass over its layers.
//!
//! Only one stage, which is usually one layer, is in memory at a time. The original's hidden states
//! and those of every mix go through it before the next is read. So the model need not fit in
//! memory, and a mix costs nothing before the first layer that it changes.

mod batches;
mod reader;

use std::ops::Range;

use anyhow::Result;
use corvid_diagnostics::{Meter, refuse};
use corvid_kernels::{OutOfMemory, WeightType, divergence};
use rayon::prelude::*;

use self::batches::Batches;
pub use self::batches::Sequence;
use self::reader::Reader;
use crate::architecture::{Architecture, KvSource, Role, TensorKind};
use crate::decoder::{Hidden, Stages};
use crate::head::Head;
use crate::original::{Mix, Original};
use crate::placement::Placement;
use crate::precision::Precision;

/// This bounds the logits that exist at one time.
const ROWS_AT_ONCE: usize = 96;

const UNCHANGED: &Mix = &Mix::new();

pub struct Sweep<'a> {
    original: &'a Original<'a>,
    placement: &'a Placement,
    batch_tokens: usize,
    decoder: Box<dyn Stages>,
    reader: Reader<'a>,
}

/// The original's hidden states on their way through the stages.
pub struct Walk {
    batches: Batches,
    hidden: Vec<Hidden>,
}

/// The types in which a mix differs from the original, within one stage.
type Changes<'a> = Vec<(&'a str, WeightType)>;

impl<'a> Sweep<'a> {
    /// It runs on the placement's first device.
    pub fn new(
        original: &'a Original,
        placement: &'a Placement,
        batch_tokens: usize,
    ) -> Result<Self> {
        let recipe = original.recipe(Precision::Auto);
        recipe.check_types(&placement.devices)?;
        let decoder = placement.build_stages(&original.architecture, recipe.footprint()?.kv)?;
        Ok(Self { original, placement, batch_tokens, decoder, reader: Reader::new(original) })
    }

    /// Returns the kernels' name.
    pub fn kernels(&self) -> String {
        self.decoder.kernels()
    }

    /// Lists the layers of each stage. Layers that share keys and values are in the same one.
    pub fn stages(&self) -> Vec<Range<usize>> {
        let mut stages = Vec::<Range<usize>>::new();
        for (index, layer) in self.original.architecture.layers.iter().enumerate() {
            let mut start = match layer.attention().map(|attention| attention.kv) {
                Some(KvSource::Layer(source)) => source,
                _ => index,
            };
            while let Some(joined) = stages.pop_if(|stage| stage.end > start) {
                start = start.min(joined.start);
            }
            stages.push(start..index + 1);
        }
        stages
    }

    /// Returns the memory that one mix takes for each token.
    pub fn bytes_per_token(&self) -> usize {
        let Architecture { hidden_size, layer_input_size, layers, .. } =
            &self.original.architecture;
        (hidden_size + layer_input_size.unwrap_or(0) * layers.len()) * size_of::<f32>()
    }

    /// For each mix and each scored position, returns the KL from the original, and whether the two
    /// favour the same token. The meter advances by one for each layer.
    pub fn divergences(
        &mut self,
        sequences: &[Sequence],
        mixes: &[Mix],
        meter: &mut Meter,
    ) -> Result<Vec<Vec<(f64, bool)>>> {
        self.on_threads(|sweep| {
            let Walk { batches, hidden: mut base } = sweep.embedded(sequences)?;
            // A mix has no hidden states of its own until they depart from the original's.
            let mut own = vec![None; mixes.len()];
            let is_input = |role| matches!(role, Role::Embedding | Role::LayerInputEmbedding);
            for members in sweep.changing(mixes, is_input) {
                let hidden = sweep.embed(&batches, &mixes[members[0]])?;
                members.iter().for_each(|&index| own[index] = Some(hidden.clone()));
            }
            for layers in sweep.stages() {
                sweep.reader.clear();
                let is_inside = |role| matches!(role, Role::Layer(at, _) if layers.contains(&at));
                let changing = sweep.changing(mixes, is_inside);
                for members in &changing {
                    sweep.load(&layers, &mixes[members[0]])?;
                    for &index in members {
                        own[index] =
                            Some(sweep.run(&batches, own[index].as_ref().unwrap_or(&base))?);
                    }
                }
                sweep.load(&layers, UNCHANGED)?;
                let changing = changing.concat();
                let others =
                    own.iter_mut().enumerate().filter(|(index, _)| !changing.contains(index));
                for hidden in others.filter_map(|(_, own)| own.as_mut()).chain([&mut base]) {
                    *hidden = sweep.run(&batches, hidden)?;
                }
                meter.advance(layers.len() as u64)?;
            }
            sweep.reader.clear();
            let base = sweep.finish(&batches, &base)?;
            let finish = |own: Option<Vec<Hidden>>| match own {
                Some(hidden) => sweep.finish(&batches, &hidden),
                None => Ok(base.clone()),
            };
            let own = own.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
            sweep.compare_logits(&base, &own, mixes)
        })
    }

    /// Starts a walk before the first stage.
    pub fn walk(&mut self, sequences: &[Sequence]) -> Result<Walk> {
        self.on_threads(|sweep| sweep.embedded(sequences))
    }

    /// Takes the walk through its next stage, which has these `layers`. Returns how far each mix
    /// moves that stage's output, as a trimmed mean of the rows' relative squared errors.
    pub fn step(
        &mut self,
        walk: &mut Walk,
        layers: &Range<usize>,
        mixes: &[Mix],
    ) -> Result<Vec<f64>> {
        self.on_threads(|sweep| {
            let mut run = |mix| {
                sweep.load(layers, mix)?;
                sweep.run(&walk.batches, &walk.hidden)
            };
            let base = run(UNCHANGED)?;
            let errors =
                mixes.iter().map(|mix| Ok(relative_error(&base, &run(mix)?, &walk.batches)));
            let errors = errors.collect::<Result<Vec<_>>>()?;
            walk.hidden = base;
            sweep.check_finite(errors.iter().copied()).map(|()| errors)
        })
    }

    fn on_threads<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> Result<T> {
        let outcome = self.placement.threads.install(|| work(self));
        self.reader.clear();
        if outcome.as_ref().is_err_and(OutOfMemory::caused) {
            refuse!("one layer does not fit the GPU; lower --text-window, or pass --device cpu");
        }
        outcome
    }

    /// Groups the mixes that make the same changes to these roles, and leaves out those that make none.
    fn changing(&self, mixes: &[Mix], is_wanted: impl Fn(Role) -> bool) -> Vec<Vec<usize>> {
        let roles = self.original.matrices.iter().map(|matrix| matrix.roles[0]);
        let roles = Vec::from_iter(roles.filter(|&role| is_wanted(role)));
        let mut groups = Vec::<(Changes, Vec<usize>)>::new();
        for (index, mix) in mixes.iter().enumerate() {
            let changes =
                Vec::from_iter(roles.iter().filter_map(|&role| self.reader.change(mix, role)));
            match groups.iter_mut().find(|(known, _)| *known == changes) {
                Some((_, members)) => members.push(index),
                None if changes.is_empty() => {}
                None => groups.push((changes, vec![index])),
            }
        }
        groups.into_iter().map(|(_, members)| members).collect()
    }

    fn embedded(&mut self, sequences: &[Sequence]) -> Result<Walk> {
        let is_recurrent = self.original.architecture.state_bytes() > 0;
        let batches = Batches::new(sequences, self.batch_tokens, is_recurrent);
        Ok(Walk { hidden: self.embed(&batches, UNCHANGED)?, batches })
    }

    fn embed(&mut self, batches: &Batches, mix: &Mix) -> Result<Vec<Hidden>> {
        let batches = Vec::from_iter(batches.iter());
        self.decoder.embed(&batches, &mut |role, kind| self.reader.read(mix, role, kind))
    }

    fn load(&mut self, layers: &Range<usize>, mix: &Mix) -> Result<()> {
        self.decoder.load(layers.clone(), &mut |role, kind| self.reader.read(mix, role, kind))
    }

    fn run(&mut self, batches: &Batches, hidden: &[Hidden]) -> Result<Vec<Hidden>> {
        let run = |(batch, hidden)| {
            self.original.model.monitor.check()?;
            self.decoder.run(&batch, hidden)
        };
        batches.iter().zip(hidden).map(run).collect()
    }

    fn finish(&mut self, batches: &Batches, hidden: &[Hidden]) -> Result<Vec<f32>> {
        let rows = batches.scored(hidden, self.original.architecture.hidden_size);
        self.decoder.finish(&rows, &mut |role, kind| self.reader.read(UNCHANGED, role, kind))
    }

    fn head(&mut self, mix: &Mix) -> Result<Head> {
        let architecture = &self.original.architecture;
        let weights = self.reader.read(mix, architecture.output_role(), TensorKind::Weight)?;
        self.placement.build_head(architecture, weights)
    }

    /// Turns the output layer's inputs into divergences, with only two such layers in memory.
    fn compare_logits(
        &mut self,
        base: &[f32],
        own: &[Vec<f32>],
        mixes: &[Mix],
    ) -> Result<Vec<Vec<(f64, bool)>>> {
        let (base_head, output) = (self.head(UNCHANGED)?, self.original.architecture.output_role());
        let (size, vocabulary) = (ROWS_AT_ONCE * base_head.hidden_size, base_head.vocabulary);
        let changing = self.changing(mixes, |role| role == output);
        let others =
            (0..mixes.len()).filter(|index| !changing.iter().any(|group| group.contains(index)));
        let others =
            Some((Vec::from_iter(others), false)).filter(|(members, _)| !members.is_empty());
        let mut positions = vec![Vec::new(); mixes.len()];
        for (members, has_own) in changing.into_iter().map(|members| (members, true)).chain(others)
        {
            let head = has_own.then(|| self.head(&mixes[members[0]])).transpose()?;
            for (rows, start) in base.chunks(size).zip((0..).step_by(size)) {
                let ours = base_head.logits(rows)?;
                for &index in &members {
                    self.original.model.monitor.check()?;
                    let rows = &own[index][start..][..rows.len()];
                    let theirs = head.as_ref().unwrap_or(&base_head).logits(rows)?;
                    let pairs = ours.par_chunks(vocabulary).zip(theirs.par_chunks(vocabulary));
                    positions[index]
                        .par_extend(pairs.map(|(ours, theirs)| divergence(ours, theirs)));
                }
            }
        }
        self.check_finite(positions.iter().flatten().map(|&(kl, _)| kl)).map(|()| positions)
    }

    fn check_finite(&self, mut values: impl Iterator<Item = f64>) -> Result<()> {
        if !values.all(f64::is_finite) {
            refuse!(
                "{} computes values that are not finite, so no loss can be measured; pass the model in bf16 or f32",
                self.original.model.name
            );
        }
        Ok(())
    }
}

/// Each row counts relative to its own size, since the next norm divides by that. The largest errors
/// are left out: they belong to attention sinks, whose rows are unlike all others.
fn relative_error(base: &[Hidden], other: &[Hidden], batches: &Batches) -> f64 {
    const ROWS_FOR_EACH_OUTLIER: usize = 20;
    let mut errors = Vec::new();
    for ((base, other), batch) in base.iter().zip(other).zip(batches.iter()) {
        let width = base.values.len() / batch.rows.len();
        for (ours, theirs) in base.values.chunks(width).zip(other.values.chunks(width)) {
            let (mut error, mut size) = (0.0, f64::MIN_POSITIVE);
            for (&ours, &theirs) in ours.iter().zip(theirs) {
                error += f64::from(ours - theirs).powi(2);
                size += f64::from(ours).powi(2);
            }
            errors.push(error / size);
        }
    }
    errors.sort_by(f64::total_cmp);
    errors.truncate(errors.len() - errors.len() / ROWS_FOR_EACH_OUTLIER);
    errors.iter().sum::<f64>() / errors.len() as f64
}
