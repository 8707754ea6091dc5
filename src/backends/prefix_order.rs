//! Puts prompts that share a prefix side by side, so that the prefix is computed once however little
//! the KV cache holds.

use corvid_tasks::Request;

/// Prompts are ordered in blocks of at most so many, and so many bytes, which bounds the memory.
pub const BLOCK_PROMPTS: usize = 1 << 15;
pub const BLOCK_BYTES: usize = 48 << 20;

/// A shorter prefix costs too little to move a prompt for.
const SHARED_BYTES: usize = 48;

/// Returns the text by which a turn is ordered.
pub fn prompt_of<'a>(requests: impl IntoIterator<Item = &'a Request>) -> String {
    requests
        .into_iter()
        .next()
        .map(|first| first.context().texts().map(String::as_str).collect())
        .unwrap_or_default()
}

/// Each group of turns with a common prefix takes the place of its first. Other turns keep their order.
pub fn grouped<T>(turns: Vec<(String, T)>) -> Vec<T> {
    let mut sorted = Vec::from_iter(turns.into_iter().enumerate());
    sorted.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0));
    let is_related = |a: &str, b: &str| {
        a.as_bytes().get(..SHARED_BYTES).is_some_and(|start| b.as_bytes().starts_with(start))
    };
    let groups = sorted.chunk_by(|(_, a), (_, b)| is_related(&a.0, &b.0));
    let places = Vec::from_iter(
        groups.flat_map(|group| vec![group.iter().map(|(place, _)| *place).min(); group.len()]),
    );
    let mut placed =
        Vec::from_iter(places.into_iter().zip(sorted.into_iter().map(|(_, (_, turn))| turn)));
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, turn)| turn).collect()
}

#[test]
fn only_prompts_with_a_long_prefix_in_common_move() {
    let [x, y] = ["x", "y"].map(|letter| letter.repeat(SHARED_BYTES));
    let prompts = [
        "b".into(),
        format!("{y}2"),
        "a".into(),
        format!("{x}1"),
        format!("{y}1"),
        "a".into(),
        format!("{x}2"),
    ];
    assert_eq!(grouped(prompts.into_iter().zip(0..).collect()), [0, 4, 1, 2, 3, 6, 5]);
}
