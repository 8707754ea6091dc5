//! How other models fare on the published items, from Lech Mazur's leaderboard of February 2025.

use serde_json::json;

use super::measures::{MEAN_RANK, SKIPPED};
use crate::{Findings, Reference};

const ITEMS: usize = 810;

/// Each model's name, mean rank and skipped items.
pub const LEADERBOARD: [(&str, f64, usize); 25] = [
    ("o1", 1.80, 0),
    ("DeepSeek R1", 1.80, 0),
    ("Gemini 2.0 Flash Think Exp 01-21", 1.84, 0),
    ("o3-mini (medium reasoning effort)", 1.85, 0),
    ("Gemini 2.0 Flash Think Exp Old", 1.90, 0),
    ("Claude 3.5 Sonnet 2024-10-22", 1.93, 0),
    ("o1-mini", 1.95, 0),
    ("GPT-4o", 1.96, 0),
    ("Gemini 2.0 Flash Exp", 2.00, 0),
    ("DeepSeek-V3", 2.03, 0),
    ("Qwen QwQ", 2.05, 280),
    ("Llama 3.1 405B", 2.08, 0),
    ("Qwen 2.5 Max", 2.08, 2),
    ("Microsoft Phi-4", 2.10, 0),
    ("Mistral Large 2", 2.11, 0),
    ("Amazon Nova Pro", 2.11, 0),
    ("Llama 3.3 70B", 2.12, 0),
    ("Gemini 1.5 Pro (Sept)", 2.13, 0),
    ("Grok 2 12-12", 2.21, 0),
    ("Qwen 2.5 72B", 2.21, 0),
    ("Claude 3.5 Haiku", 2.25, 0),
    ("Mistral Small 3", 2.25, 0),
    ("MiniMax-Text-01", 2.28, 0),
    ("GPT-4o mini", 2.30, 0),
    ("Gemma 2 27B", 2.60, 0),
];

/// The models whose replies `corvid data fetch` gets. They span the leaderboard, and fit in a
/// table.
const BESIDE_THE_SCORES: [&str; 4] = ["o1", "GPT-4o", "Qwen QwQ", "Gemma 2 27B"];

pub fn references(measure: &str) -> Vec<Reference> {
    let rows = LEADERBOARD.into_iter().filter(|(who, ..)| BESIDE_THE_SCORES.contains(who));
    Vec::from_iter(rows.filter_map(|(who, mean_rank, skipped)| {
        let (value, n) = match measure {
            MEAN_RANK => (mean_rank, ITEMS - skipped),
            SKIPPED => (skipped as f64, ITEMS),
            _ => return None,
        };
        Some(Reference { who, value, n, sem: None })
    }))
}

pub fn add(findings: &mut Findings) {
    let models = LEADERBOARD.map(|(model, mean_rank, skipped)| {
        json!({"model": model, MEAN_RANK: mean_rank, SKIPPED: skipped})
    });
    let about = "The author's leaderboard of February 2025, over all the published items";
    findings.add("leaderboard", about, Ok(json!({"items": ITEMS, "models": models})));
    findings.note(format!(
        "The other models answered all {ITEMS} items, under the author's wording of the prompt."
    ));
}
