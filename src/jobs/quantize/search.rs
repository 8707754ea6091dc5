//! Finds the mix of least KL whose file fits a size.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::{GgufCopy, Matrix, Mix, Original, Precision, Sequence};
use indicatif::HumanBytes;

use super::knapsack::{self, Choice};
use super::sensitivity::{estimate, types};
use super::spec::Size;
use crate::jobs::mixes::Evaluator;

/// A mix with the size of its file.
#[derive(Clone)]
pub struct Candidate {
    /// A searched mix has none.
    pub stock: Option<Precision>,
    pub mix: Mix,
    pub bytes: usize,
}

impl Candidate {
    pub fn stock(copy: &GgufCopy, precision: Precision) -> Result<Self> {
        let mix = copy.stock(precision)?;
        Ok(Self { stock: Some(precision), bytes: copy.file_size(&mix), mix })
    }

    pub fn name(&self) -> String {
        self.stock.map_or("searched".into(), |precision| precision.to_string())
    }
}

pub struct Search<'a> {
    original: &'a Original<'a>,
    copy: &'a GgufCopy<'a>,
    budget: usize,
    stocks: Vec<Candidate>,
}

impl<'a> Search<'a> {
    /// Refuses a size that no mix fits, before anything is measured.
    pub fn new(original: &'a Original, copy: &'a GgufCopy, size: Size) -> Result<Self> {
        let budget = match size {
            Size::Bytes(bytes) => bytes,
            Size::Of(precision) => Candidate::stock(copy, precision)?.bytes,
        };
        // Of the float types, only the stored one is a rival: another saves nothing that is sought.
        let stored = original.stored_precision()?;
        let named = Precision::NAMED.iter().filter(|(name, precision)| match precision {
            Precision::Mix(main, _) => main.block_size() > 1 || *name == stored,
            Precision::Auto => false,
        });
        let stocks = named.map(|&(_, precision)| Candidate::stock(copy, precision));
        let search = Self { original, copy, budget, stocks: stocks.collect::<Result<_>>()? };
        let least = search.smallest().bytes;
        if least > budget {
            refuse!(
                "no mix of {} fits {}, since the smallest takes {}; pass --size {least} or more",
                original.model.name,
                HumanBytes(budget as u64),
                HumanBytes(least as u64)
            );
        }
        Ok(search)
    }

    pub fn nearest_stock(&self, bytes: usize) -> &Candidate {
        let nearest = self.stocks.iter().min_by_key(|stock| stock.bytes.abs_diff(bytes));
        nearest.expect("there are stock mixes")
    }

    pub fn run(&self, evaluator: &mut Evaluator, sequences: &[Sequence]) -> Result<Candidate> {
        let (matrices, monitor) = (&self.original.matrices, &self.original.model.monitor);
        let whole = self.candidate(|index| types(&matrices[index]).len() - 1);
        if whole.bytes <= self.budget {
            monitor.note("the model fits that --size as it is, so no matrix that runs is changed");
            return Ok(whole);
        }
        let losses = estimate(evaluator, matrices, sequences)?;
        let lists = Vec::from_iter(matrices.iter().zip(losses).map(|(matrix, losses)| {
            let sizes = self.sizes(matrix).into_iter();
            Vec::from_iter(sizes.zip(losses).map(|(bytes, loss)| Choice { bytes, loss }))
        }));
        let stored = lists.iter().filter_map(|list| list.last()).map(|choice| choice.bytes);
        let fixed = whole.bytes - stored.sum::<usize>();
        let chosen = knapsack::solve(&lists, self.budget - fixed);
        let found = self.candidate(|index| chosen[index]);

        // The estimates can be wrong, so the mix must beat the largest stock mix that fits.
        let fitting = self.stocks.iter().filter(|stock| stock.bytes <= self.budget);
        let Some(stock) = fitting.max_by_key(|stock| stock.bytes) else { return Ok(found) };
        let mixes = [found.mix.clone(), stock.mix.clone()];
        let losses = evaluator.losses("checking the mix", sequences, &mixes)?;
        if losses[0].kl() < losses[1].kl() {
            return Ok(found);
        }
        monitor.note(format!(
            "the search found no mix better than {}, so that is written",
            stock.name()
        ));
        Ok(stock.clone())
    }

    fn sizes(&self, matrix: &Matrix) -> Vec<usize> {
        let sizes = types(matrix).into_iter().filter_map(|dtype| matrix.bytes(dtype));
        sizes.map(|bytes| self.copy.padded(bytes)).collect()
    }

    fn smallest(&self) -> Candidate {
        self.candidate(|index| {
            let sizes = self.sizes(&self.original.matrices[index]);
            (0..sizes.len()).min_by_key(|&choice| sizes[choice]).unwrap_or(0)
        })
    }

    /// Gives each matrix the type that is at its `choice`. A tensor that never runs, and so cannot be
    /// measured, takes its type from the nearest stock mix.
    fn candidate(&self, choice: impl Fn(usize) -> usize) -> Candidate {
        let mut mix = self.nearest_stock(self.budget).mix.clone();
        let matrices = self.original.matrices.iter().enumerate();
        mix.extend(matrices.map(|(index, own)| (own.name.clone(), types(own)[choice(index)])));
        Candidate { stock: None, bytes: self.copy.file_size(&mix), mix }
    }
}
