//! Writes a GGUF in a stock mix of tensor types, or in the mix of least KL that fits a size.
//!
//! `sensitivity` estimates what each tensor loses in each type, `knapsack` chooses among those, and
//! `search` checks the choice. `output` writes the file.

mod knapsack;
mod output;
mod search;
mod sensitivity;
mod spec;

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::type_name;
use corvid_models::{GgufCopy, Matrix, Model, ModelName, Original, Precision, resolved_short_name};
use itertools::Itertools;

use self::output::Output;
use self::search::{Candidate, Search};
pub use self::spec::{QuantizeSpec, Size, Target};
use super::folder_name::safe_name;
use super::items::ItemSpec;
use super::mixes::{Corpus, Evaluator, Sample, count_types};
use crate::context::JobContext;
use crate::records::mixes::{Quantization, StockRival};

/// What will be written, and the tokens that decide or judge it.
enum Plan<'a> {
    Stock(Candidate, Option<Sample>),
    Search(Search<'a>, [Sample; 2]),
}

pub fn quantize(spec: &QuantizeSpec, context: &JobContext) -> Result<Quantization> {
    let (local, monitor) = (spec.local(), &context.monitor);
    let (placement, model) = (local.placement(monitor)?, local.open(context)?);
    check_is_gguf(&model)?;
    let original = Original::fetch(&model, &placement.threads)?;
    let copy = GgufCopy::of(&original)?;
    let plan = Plan::new(spec, &original, &copy, context)?;
    let output = Output::open(&spec.out, &copy.sources())?;
    let weights = model.fingerprint_unloaded(&placement.threads)?;
    let evaluator =
        || Evaluator::new(&original, &weights, &local, &placement, &output.cache.folder);

    let (record, chosen, declared) = match plan {
        Plan::Stock(stock, sample) => {
            let mut record = describe(spec, &original, &stock);
            if let Some(sample) = sample {
                let mixes = [stock.mix.clone()];
                let losses = evaluator()?.losses("measuring the mix", &sample.sequences, &mixes)?;
                (record.measured_on, record.loss) =
                    (Some(sample.record()), Some(losses[0].summary()));
            }
            (record, stock.mix, stock.stock)
        }
        Plan::Search(search, [searched, held_out]) => {
            let mut evaluator = evaluator()?;
            let found = search.run(&mut evaluator, &searched.sequences)?;
            let rival = search.nearest_stock(found.bytes);
            let mut record = describe(spec, &original, &found);
            record.searched_on = Some(searched.record());
            judge(&mut evaluator, &held_out, [&found, rival], &mut record)?;
            (record, found.mix, found.stock.or(rival.stock))
        }
    };
    let declared = declared.unwrap_or(Precision::Auto);
    output.write(&copy, (&chosen, declared), &weights, &placement.threads, monitor)?;
    Ok(Quantization { notices: monitor.notices(), ..record })
}

impl<'a> Plan<'a> {
    fn new(
        spec: &QuantizeSpec,
        original: &'a Original,
        copy: &'a GgufCopy,
        context: &JobContext,
    ) -> Result<Self> {
        let (model, kl_tokens) = (original.model, spec.kl_tokens.get());
        Ok(match spec.target {
            Target::Stock(Precision::Auto) => {
                refuse!("--precision auto would change nothing; pass one such as q4_k_m, or --size")
            }
            Target::Stock(precision) => {
                let sample = spec.corpus.as_ref().map(|own| own.sample(kl_tokens, model, context));
                Self::Stock(Candidate::stock(copy, precision)?, sample.transpose()?)
            }
            Target::Within(size) => {
                let corpus = spec.corpus.clone().unwrap_or(Corpus::Tasks(ItemSpec::default()));
                let tokens = [spec.search_tokens.get(), kl_tokens];
                Self::Search(
                    Search::new(original, copy, size)?,
                    corpus.split(tokens, model, context)?,
                )
            }
        })
    }
}

/// Measures the mix that was found beside its rival, unless it is a stock mix itself.
fn judge(
    evaluator: &mut Evaluator,
    held_out: &Sample,
    [found, rival]: [&Candidate; 2],
    record: &mut Quantization,
) -> Result<()> {
    let mut mixes = vec![found.mix.clone()];
    mixes.extend(found.stock.is_none().then(|| rival.mix.clone()));
    let losses = evaluator.losses("measuring on unseen tokens", &held_out.sequences, &mixes)?;
    (record.measured_on, record.loss) = (Some(held_out.record()), Some(losses[0].summary()));
    record.nearest_stock = losses.get(1).map(|theirs| {
        let (kl_ratio, kl_ratio_ci95) = losses[0].ratio_to(theirs);
        let (mix, bytes, loss) = (rival.name(), rival.bytes, theirs.summary());
        StockRival { mix, bytes, loss, kl_ratio, kl_ratio_ci95 }
    });
    Ok(())
}

fn describe(spec: &QuantizeSpec, original: &Original, chosen: &Candidate) -> Quantization {
    let dtype = |matrix: &Matrix| chosen.mix.get(&matrix.name).copied().unwrap_or(matrix.stored);
    let kinds = original.matrices.iter().map(|own| (own.kind.clone(), dtype(own))).into_group_map();
    let kinds = kinds.into_iter().map(|(kind, types)| (kind, count_types(types.into_iter())));
    let tensor_types = chosen.mix.iter().map(|(name, &dtype)| (name.clone(), type_name(dtype)));
    Quantization {
        model: original.model.name.clone(),
        out: spec.out.display().to_string(),
        bytes: chosen.bytes,
        mix: chosen.name(),
        kinds: BTreeMap::from_iter(kinds),
        tensor_types: tensor_types.collect(),
        searched_on: None,
        measured_on: None,
        loss: None,
        nearest_stock: None,
        notices: Vec::new(),
    }
}

/// Refuses any other model, with the command that makes a GGUF of it.
fn check_is_gguf(model: &Model) -> Result<()> {
    let name = &model.name;
    if model.adapter().is_some() {
        refuse!(
            "{} has an adapter; merge that into the model, and pass a GGUF of the two",
            model.full_name()
        );
    } else if model.is_gguf() {
        return Ok(());
    }
    let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let short = safe_name(&resolved_short_name(name));
    let (download, folder) = match ModelName::parse(name)? {
        ModelName::Hub { id, revision, .. } => (
            format!("hf download {id} --revision {revision} --local-dir {short} && "),
            short.clone(),
        ),
        _ => (String::new(), quoted(name)),
    };
    refuse!(
        "{name} is no GGUF; pass the one that llama.cpp's converter makes of it: {download}python convert_hf_to_gguf.py {folder} --outtype auto --outfile {short}.gguf"
    )
}
