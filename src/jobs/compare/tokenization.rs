//! Finds where the models of a comparison would not read the same tokens. A GGUF often tokenizes
//! otherwise than its source, and its quantization would get the blame.

use anyhow::Result;
use corvid_models::Model;
use corvid_tasks::Request;
use itertools::Itertools;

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
        let by_item = task
            .episodes
            .flat_map(|episode| episode.named_requests())
            .chunk_by(|(id, _)| id.clone());
        for (id, mut requests) in &by_item {
            context.monitor.check()?;
            all += 1;
            if requests.any(|(_, request)| is_apart(&request, models)) {
                apart += 1;
                first.get_or_insert(id);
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
fn is_apart(request: &Request, [base, other]: [&Model; 2]) -> bool {
    matches!((token_ids(base, request), token_ids(other, request)), (Ok(a), Ok(b)) if a != b)
}
