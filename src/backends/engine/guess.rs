//! Guesses how a text goes on, from what followed its last tokens earlier in it.

use rustc_hash::FxHashMap;

/// A match of `n` tokens has 2ⁿ votes for the token that followed it, up to this length.
const LONGEST_MATCH: usize = 8;

/// These votes go to a token that has not been seen, so that one short match is not trusted.
const UNSEEN_VOTES: u64 = 8;

/// A guess that is less likely than this would not repay its row.
const LEAST_CHANCE: f64 = 0.3;

/// Returns up to `most` tokens that are likely to follow the `history`.
pub fn guess(mut history: Vec<u32>, most: usize) -> Vec<u32> {
    let (known, mut chance) = (history.len(), 1.0);
    while history.len() < known + most
        && let Some((token, share)) = likeliest_next(&history)
        && chance * share >= LEAST_CHANCE
    {
        chance *= share;
        history.push(token);
    }
    history.split_off(known)
}

/// Returns the token with the most votes, or the latest of several, and its share of the votes.
fn likeliest_next(history: &[u32]) -> Option<(u32, f64)> {
    let (mut votes, mut total, mut best) = (FxHashMap::default(), UNSEEN_VOTES, (0, None));
    for (end, &token) in history.iter().enumerate() {
        let pairs = history[..end].iter().rev().zip(history.iter().rev());
        let length = pairs.take(LONGEST_MATCH).take_while(|(then, now)| then == now).count();
        if length > 0 {
            let own = votes.entry(token).or_insert(0);
            *own += 1 << length;
            total += 1 << length;
            if *own >= best.0 {
                best = (*own, Some(token));
            }
        }
    }
    best.1.map(|token| (token, best.0 as f64 / total as f64))
}

#[test]
fn a_long_match_is_followed_and_a_short_or_contested_one_is_not() {
    let after = |history: &[u32]| guess(history.into(), 3);
    assert_eq!(after(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5]), [6, 7, 8]);
    assert_eq!(after(&[7; 9]), [7, 7, 7]);
    assert_eq!(after(&[3, 4, 9, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4])[0], 5);
    for history in [&[][..], &[1, 2, 3], &[1, 2, 3, 1], &[1, 2, 3, 1, 2, 4, 1, 2, 5, 1, 2]] {
        assert!(after(history).is_empty(), "{history:?}");
    }
}
