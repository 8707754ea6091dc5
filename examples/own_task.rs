//! Adds a task, continuing number series, and runs it into a folder with its own report.
//!
//! `cargo run --release --example own_task [MODEL]`

use corvid::{Error, Item, Model, Task};

fn series(first: u32, step: u32) -> Item {
    let term = |index| format!(" {}", first + index * step);
    let shown = Vec::from_iter((0..5).map(term)).join(",");
    Item::new(format!("Continue the series:{shown},"), term(5))
        .choices([4, 5, 6, 7].map(term))
        .until(&[",", "\n"], 6)
        .condition("step", step)
}

fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M".into());
    let items =
        [1, 2, 7].into_iter().flat_map(|step| (1..=20).map(move |first| series(first, step)));
    // A reply such as "12." is right too.
    let task = Task::new("number-series", items)
        .marked_by(2, |reply, answer| reply.trim_end_matches('.') == answer);

    let scores = Model::load(&name)?.run(&task, "runs/number-series")?;
    for (measure, score) in [("free answer", scores.accuracy), ("choice", scores.choice_accuracy)] {
        if let Some(score) = score {
            let [low, high] = score.ci95;
            println!("{measure}: {:.2} of {} ({low:.2} to {high:.2})", score.value, score.n);
        }
    }
    println!("See runs/number-series/report.html");
    Ok(())
}
