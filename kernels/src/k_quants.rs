//! Quantizing to Q4_K, Q5_K and Q6_K.
//!
//! candle's quantizers for these types lose more than llama.cpp's, which would overstate what
//! quantization costs. Ours choose each group's scale as llama.cpp does: they try some twenty
//! roundings, fit each by weighted least squares, and keep the best. Each group of a block is
//! searched in a lane of its own, so that the compiler vectorizes the search.

use std::array::from_fn;

use half::f16;

const BLOCK: usize = 256;

/// Rounds half to even, in a form that vectorizes on every target.
fn round(value: f32) -> f32 {
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    value + ROUNDER - ROUNDER
}

/// Sums `TERMS` quantities over the `SIZE` values of each of `GROUPS` groups.
#[inline(always)]
fn sums<const SIZE: usize, const GROUPS: usize, const TERMS: usize>(
    terms: impl Fn(usize, usize) -> [f32; TERMS],
) -> [[f32; GROUPS]; TERMS] {
    let mut sums = [[0.0; GROUPS]; TERMS];
    for place in 0..SIZE {
        for group in 0..GROUPS {
            for (sum, term) in sums.iter_mut().zip(terms(place, group)) {
                sum[group] += term;
            }
        }
    }
    sums
}

/// Transposes a block, so that it is indexed by the place in a group and then by the group.
fn side_by_side<const SIZE: usize, const GROUPS: usize>(
    block: &[f32; BLOCK],
) -> [[f32; GROUPS]; SIZE] {
    from_fn(|place| from_fn(|group| block[group * SIZE + place]))
}

/// Fits the `scale` and `low` of `scale · level + low` for each group of 32, with levels from 0 to
/// `top`.
fn fit_with_minimum(
    block: &[f32; BLOCK],
    top: f32,
    first_offset: f32,
    candidates: usize,
) -> [[f32; 8]; 2] {
    let x = side_by_side::<32, 8>(block);
    let [squares] = sums::<32, 8, 1>(|i, g| [x[i][g] * x[i][g]]);
    let typical = squares.map(|squares| (squares / 32.0).sqrt());
    let weight: [[f32; 8]; 32] = from_fn(|i| from_fn(|g| typical[g] + x[i][g].abs()));
    let [w, wx] = sums::<32, 8, 2>(|i, g| [weight[i][g], weight[i][g] * x[i][g]]);
    let high: [f32; 8] = from_fn(|g| x.iter().map(|x| x[g]).fold(f32::MIN, f32::max));
    let mut low: [f32; 8] = from_fn(|g| x.iter().map(|x| x[g]).fold(0.0, f32::min));

    let levels = |span: f32, low: [f32; 8]| -> [[f32; 8]; 32] {
        let gain: [f32; 8] = from_fn(|g| span / (high[g] - low[g]));
        from_fn(|i| from_fn(|g| round(gain[g] * (x[i][g] - low[g])).clamp(0.0, top)))
    };
    let errors = |levels: &[[f32; 8]; 32], scale: [f32; 8], low: [f32; 8]| {
        sums::<32, 8, 1>(|i, g| {
            [weight[i][g] * (scale[g] * levels[i][g] + low[g] - x[i][g]).powi(2)]
        })[0]
    };
    let mut scale: [f32; 8] = from_fn(|g| (top / (high[g] - low[g])).recip());
    let mut least = errors(&levels(top, low), scale, low);

    for candidate in 0..candidates {
        let l = levels(first_offset + 0.1 * candidate as f32 + top, low);
        let [wl, wll, wlx] = sums::<32, 8, 3>(|i, g| {
            let weighted = weight[i][g] * l[i][g];
            [weighted, weighted * l[i][g], weighted * x[i][g]]
        });
        let determinant: [f32; 8] = from_fn(|g| w[g] * wll[g] - wl[g] * wl[g]);
        let fits: [(f32, f32); 8] =
            from_fn(|g| match (wll[g] * wx[g] - wl[g] * wlx[g]) / determinant[g] {
                // The format holds no minimum above zero.
                low if low > 0.0 => (wlx[g] / wll[g], 0.0),
                low => ((w[g] * wlx[g] - wx[g] * wl[g]) / determinant[g], low),
            });
        let error = errors(&l, fits.map(|fit| fit.0), fits.map(|fit| fit.1));
        for g in 0..8 {
            if determinant[g] > 0.0 && error[g] < least[g] {
                (least[g], (scale[g], low[g])) = (error[g], fits[g]);
            }
        }
    }
    [scale, low]
}

/// Encodes a block as Q4_K if `BITS` is 4, and as Q5_K if it is 5.
pub fn encode_with_minimum<const BITS: u32>(block: &[f32; BLOCK], out: &mut Vec<u8>) {
    let top = ((1 << BITS) - 1) as f32;
    let (first_offset, candidates) = if BITS == 4 { (-1.0, 21) } else { (-0.5, 16) };
    let [scales, lows] = fit_with_minimum(block, top, first_offset, candidates);
    let [(scale, scales), (minimum, minimums)] = [scales, lows.map(|low| -low)].map(|factors| {
        let largest = factors.into_iter().fold(0.0, f32::max);
        (
            f16::from_f32(largest / 63.0),
            factors.map(|factor| (round(63.0 / largest * factor) as u8).min(63)),
        )
    });
    let levels: [u8; BLOCK] = from_fn(|index| {
        let step = scale.to_f32() * f32::from(scales[index / 32]);
        round((block[index] + minimum.to_f32() * f32::from(minimums[index / 32])) / step)
            .clamp(0.0, top) as u8
    });

    out.extend([scale, minimum].iter().flat_map(|half| half.to_le_bytes()));
    for factors in [scales, minimums] {
        out.extend((0..4).map(|group| factors[group] | factors[group + 4] >> 4 << 6));
    }
    out.extend((4..8).map(|group| scales[group] & 15 | minimums[group] << 4));
    if BITS == 5 {
        out.extend(
            (0..32).map(|place| {
                (0..8).map(|group| levels[32 * group + place] >> 4 << group).sum::<u8>()
            }),
        );
    }
    for pair in levels.chunks(64) {
        out.extend((0..32).map(|place| pair[place] & 15 | pair[place + 32] << 4));
    }
}

/// Fits the scale for each group of 16, with levels from -32 to 31.
fn fit_symmetric(block: &[f32; BLOCK]) -> [f32; 16] {
    let x = side_by_side::<16, 16>(block);
    let extreme: [f32; 16] = from_fn(|g| largest_in_magnitude(x.iter().map(|x| x[g])));
    let (mut scale, mut merit) = ([0.0; 16], [0.0; 16]);
    for candidate in [0].into_iter().chain(-9..0).chain(1..=9) {
        let gain = extreme.map(|extreme| -(32.0 + 0.1 * candidate as f32) / extreme);
        let [wlx, wll] = sums::<16, 16, 2>(|i, g| {
            let (weight, level) = (x[i][g] * x[i][g], round(gain[g] * x[i][g]).clamp(-32.0, 31.0));
            [weight * x[i][g] * level, weight * level * level]
        });
        for g in 0..16 {
            if wll[g] > 0.0 && (candidate == 0 || wlx[g] * wlx[g] > merit[g] * wll[g]) {
                scale[g] = wlx[g] / wll[g];
                merit[g] = scale[g] * wlx[g];
            }
        }
    }
    scale
}

pub fn encode_q6_k(block: &[f32; BLOCK], out: &mut Vec<u8>) {
    let scales = fit_symmetric(block);
    let gain = -128.0 / largest_in_magnitude(scales.into_iter());
    let (scale, scales) =
        (f16::from_f32(gain.recip()), scales.map(|scale| round(gain * scale) as i8));
    let levels: [u8; BLOCK] = from_fn(|index| {
        let step = scale.to_f32() * f32::from(scales[index / 16]);
        (round(block[index] / step).clamp(-32.0, 31.0) + 32.0) as u8
    });

    for half in levels.chunks(128) {
        out.extend((0..64).map(|place| half[place] & 15 | half[place + 64] << 4));
    }
    for half in levels.chunks(128) {
        out.extend((0..32).map(|place| {
            (0..4).map(|part| half[32 * part + place] >> 4 << (2 * part)).sum::<u8>()
        }));
    }
    out.extend(scales.map(|scale| scale as u8));
    out.extend(scale.to_le_bytes());
}

fn largest_in_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |largest, value| if value.abs() > largest.abs() { value } else { largest })
}
