//! Results as tables for the terminal.

use comfy_table::{CellAlignment, Table, presets};

use crate::run::{Metric, Metrics, TaskSummary};

/// A table without rules, whose columns after the first `left` are set to the right.
pub fn plain(header: Vec<String>, rows: Vec<Vec<String>>, left: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= left {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// One table for each measure, broken down by the coarsest factor or by all.
pub fn task_results(task: &TaskSummary, every_factor: bool) -> String {
    let mut text = format!("{}: {} {} items\n", task.info.name, task.trials, task.source.name());
    let factors = task.by.0.iter().take(if every_factor { usize::MAX } else { 1 });
    let mut levels: Vec<(&str, &Metrics)> = vec![("all", &task.metrics)];
    levels.extend(
        factors.flat_map(|(_, levels)| &levels.0).map(|(name, metrics)| (name.as_str(), metrics)),
    );

    for (index, measure) in task.info.measures.iter().enumerate() {
        let chance = measure.chance.map(|chance| format!(" (chance {}%)", percent(chance)));
        let mut header = vec![format!("{}{}", measure.label, chance.unwrap_or_default())];
        header.extend(["n", "model", "95% interval"].map(String::from));
        header
            .extend(task.metrics.0[index].references.iter().map(|reference| reference.who.into()));
        let rows = levels.iter().filter_map(|(name, metrics)| row(name, &metrics.0[index]));
        text += &format!("\n{}\n", plain(header, rows.collect(), 1));
    }
    let outcomes = &task.outcomes;
    text + &format!(
        "\nFree answers: {} correct, {} wrong, {} unparsed, {} cut off, {} failed. Published figures:\n{}.\n",
        outcomes.correct,
        outcomes.wrong,
        outcomes.unparsed,
        outcomes.cut_off,
        outcomes.failed,
        task.info.credit
    )
}

fn row(name: &str, Metric { share, references, .. }: &Metric) -> Option<Vec<String>> {
    (share.trials > 0).then(|| {
        let [low, high] = share.wilson().map(percent);
        let own = [
            name.into(),
            share.trials.to_string(),
            percent(share.value()) + "%",
            format!("{low} to {high}"),
        ];
        own.into_iter()
            .chain(references.iter().map(|reference| percent(reference.value()) + "%"))
            .collect()
    })
}

fn percent(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}
