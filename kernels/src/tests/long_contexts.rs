//! Tests of the tuned attention at the end of a long sequence.

use super::*;

const TOKENS: usize = 4096;
const SIZE: usize = 64;
const SCALE: f32 = 0.125;
/// The number of last rows whose results are wanted.
const WANTED: usize = 40;

/// Returns the wanted rows' results, given each token's query, key and value.
fn attend(cpu: &Cpu, kv: KvType, qkv: &[f32], batch_size: usize) -> Vec<f32> {
    let heads = Heads { query: 1, kv: 1, size: SIZE };
    let attention = Attention { only_logits_rows: true, ..Attention::plain(heads, SCALE) };
    let places = 0..TOKENS as u32;
    let rows =
        Vec::from_iter(places.clone().map(|at| Row { token: 0, position: at, slot: Slot(at) }));
    let parents = &Vec::from_iter(places.map(|at| at.checked_sub(1).map(Slot)));
    let (mut cache, mut results) = (cpu.cache(heads, kv), Vec::new());
    for (rows, qkv) in rows.chunks(batch_size).zip(qkv.chunks(batch_size * 3 * SIZE)) {
        let wanted = (0..rows.len()).filter(|&row| rows[row].slot.index() >= TOKENS - WANTED);
        let logits_requests =
            &Vec::from_iter(wanted.map(|row| LogitsRequest { row, ..Default::default() }));
        let batch = Batch { rows, logits_requests, parents, states: &[] };
        let plan =
            cpu.plan(&batch, &Geometry { heads: &[heads], rotaries: &[], vocabulary: 1 }).unwrap();
        let out = cpu.attention(upload(cpu, qkv, 3 * SIZE), &attention, &mut cache, &plan).unwrap();
        results.extend(cpu.download(&cpu.select(&out, &plan).unwrap()).unwrap());
    }
    results
}

/// Does the same in f64, with each element of a key or value passed through `stored`.
fn plain(qkv: &[f32], stored: fn(f32) -> f32) -> Vec<f64> {
    let tokens = Vec::from_iter(qkv.chunks(3 * SIZE));
    let entries = Vec::from_iter(
        tokens.iter().map(|all| Vec::from_iter(all[SIZE..].iter().copied().map(stored))),
    );
    Vec::from_iter((TOKENS - WANTED..TOKENS).flat_map(|row| {
        let (mut sums, mut mass) = ([0.0; SIZE], 0.0);
        for (key, value) in entries[..=row].iter().map(|entry| entry.split_at(SIZE)) {
            let weight = (dot(&tokens[row][..SIZE], key) * f64::from(SCALE)).exp();
            sums.iter_mut().zip(value).for_each(|(sum, &value)| *sum += weight * f64::from(value));
            mass += weight;
        }
        sums.map(|sum| sum / mass)
    }))
}

fn distance(a: impl IntoIterator<Item = impl Into<f64>>, b: &[f64]) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| (a.into() - b).powi(2)).sum::<f64>().sqrt()
}

/// As in real models, the first token takes most of the attention and has a small value. So the result
/// comes from thousands of weights that are tiny beside the largest.
fn with_a_sink() -> Vec<f32> {
    let mut qkv = random(1, TOKENS * 3 * SIZE, -2.0..2.0);
    qkv.chunks_mut(3 * SIZE).for_each(|token| token[0] = 4.0);
    qkv[SIZE] = 24.0;
    qkv[2 * SIZE..3 * SIZE].iter_mut().for_each(|value| *value /= 1000.0);
    qkv
}

#[test]
fn a_long_context_loses_little_more_than_its_cache_does() {
    let qkv = with_a_sink();
    let exact = plain(&qkv, |value| value);
    let cost_of_f16 = distance(plain(&qkv, |value| half::f16::from_f32(value).to_f32()), &exact);
    for isa in Isa::available() {
        for (kv, limit) in [(KvType::F32, 0.02), (KvType::F16, 1.25)] {
            let results = attend(&Cpu::new(isa, 2).unwrap(), kv, &qkv, 512);
            assert_eq!(results.len(), exact.len());
            let share = distance(results, &exact) / cost_of_f16;
            println!(
                "{} {kv}: {share:.3} times the error of rounding the cache to f16",
                isa.name()
            );
            assert!(share < limit);
        }
    }
}

#[test]
fn a_long_context_has_the_same_bits_in_any_batch() {
    let qkv = with_a_sink();
    for (isa, kv) in Isa::available().into_iter().flat_map(|isa| KvType::ALL.map(|kv| (isa, kv))) {
        let whole = attend(&Cpu::new(isa, 1).unwrap(), kv, &qkv, TOKENS);
        assert!(whole == attend(&Cpu::new(isa, 3).unwrap(), kv, &qkv, 77), "{} {kv}", isa.name());
    }
}

#[test]
fn equal_weights_on_the_largest_values_do_not_overflow() {
    for (isa, value) in Isa::available()
        .into_iter()
        .flat_map(|isa| [65504.0, -3.0, 2f32.powi(-24)].map(|x| (isa, x)))
    {
        // A query is its key, with all its length in one element.
        let qkv = [vec![value], vec![0.0; SIZE - 1]].concat().repeat(2);
        let qkv = [qkv, vec![value; SIZE]].concat().repeat(TOKENS);
        let results = attend(&Cpu::new(isa, 2).unwrap(), KvType::F16, &qkv, 512);
        assert_close(
            &results,
            &[value.into(); WANTED * SIZE],
            f64::from(value.abs()) / 2000.0,
            isa.name(),
        );
    }
}
