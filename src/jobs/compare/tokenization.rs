//! Finds where the models of a comparison would not read the same tokens. A GGUF often tokenizes
//! otherwise than its source, and its quantization would get the blame.

use anyhow::Result;
use corvid_models::Model;
use corvid_tasks::Item;

use super::spec::ModelSides;
use super::text::Windows;
use crate::backends::engine::token_ids;
use crate::context::JobContext;

/// Names the items and the text for which the two models get other token ids, if there are any.
pub fn places_apart(
    models: [&Model; 2],
    spec: &ModelSides,
    context: &JobContext,
) -> Result<Option<String>> {
    let mut places = Vec::new();
    for task in spec.items.select(context)? {
        let (mut all, mut apart, mut first) = (0, 0, None);
        for item in task.episodes.flat_map(|episode| episode.items()) {
            context.monitor.check()?;
            all += 1;
            if is_apart(&item, models) {
                apart += 1;
                first.get_or_insert(item.id);
            }
        }
        places.extend(
            first.map(|id| format!("{apart} of the {all} items of {} (first {id})", task.name)),
        );
    }
    if let Some(text) = &spec.text {
        let (text, path) = (text.read()?, text.path.display());
        let [base, other] = models.map(|model| Windows::tokens(&text, model));
        places.extend((base? != other?).then(|| path.to_string()));
    }
    Ok((!places.is_empty()).then(|| places.join(", and for ")))
}

/// A request that fails is reported when it runs.
fn is_apart(item: &Item, [base, other]: [&Model; 2]) -> bool {
    item.requests().iter().any(|request| {
        matches!((token_ids(base, request), token_ids(other, request)), (Ok(a), Ok(b)) if a != b)
    })
}
