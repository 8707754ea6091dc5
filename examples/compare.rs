//! Runs a built-in task and compares two precisions, with a callback for progress.
//!
//! `cargo run --release --example compare [MODEL]`

use corvid::{Compare, Error, Event, Model, Options, Task};

fn show(event: Event) {
    match event {
        Event::Progress(progress) => {
            // Each report overwrites the last.
            let (done, total) = (progress.done, progress.total);
            eprint!("{:<78}\r", format!("{}: {done} of {total} {}", progress.stage, progress.unit));
        }
        Event::Notice(text) | Event::Warning(text) => eprintln!("{text:<78}"),
        _ => {}
    }
}

fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M".into());
    let options = Options::default().on_event(show);
    let task = || Task::named("digit-matrices").limit(64);

    let scores = Model::load_with(&name, &options)?.run(&task(), "runs/example-run")?;
    for (measure, score) in &scores.measures {
        println!("{:<78}", format!("{measure}: {:.3} over {} items", score.value, score.n));
    }

    let options = options.precision("auto,q4_0");
    let comparison = Compare::models([name], task()).run("runs/example-comparison", &options)?;
    println!("{:78}\n{comparison}", "");
    Ok(())
}
