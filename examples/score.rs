//! Scores choices and asks for a free answer.
//!
//! `cargo run --release --example score [MODEL]`

use corvid::{Error, Model, Request};

fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M".into());
    let mut model = Model::load(&name)?;

    let (prompt, choices) = ("[1] [2] [3]\n[2] [3] [4]\n[3] [4] [", ["4]", "5]", "6]"]);
    let replies =
        model.answer([Request::score(prompt, choices), Request::generate(prompt, &["]"], 8)])?;

    for reply in replies {
        if let Some(logprobs) = reply.logprobs() {
            for (choice, logprob) in choices.iter().zip(logprobs) {
                println!("{choice} {logprob:.3}");
            }
        } else if let Some(text) = reply.text() {
            println!("free answer: {text:?}");
        } else if let Some(error) = reply.error() {
            eprintln!("{error}");
        }
    }
    Ok(())
}
