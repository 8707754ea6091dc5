//! The choice of scales when quantizing.
//!
//! A worse choice than llama.cpp's would overstate what quantization costs, so each is the same to the
//! bit, and the order of every sum matters. Most try some twenty roundings, fit each by weighted least
//! squares, and keep the best. Each group of a block is searched in a lane of its own, so that the
//! compiler vectorizes the search.

use std::array::from_fn;

/// The number of weights in a K-quant's block.
pub const BLOCK: usize = 256;

/// A group with no larger weight than this is taken as zeros.
pub const NEGLIGIBLE: f32 = 1e-15;

/// Rounds half to even, in a form that vectorizes on every target.
pub fn round(value: f32) -> f32 {
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    value + ROUNDER - ROUNDER
}

pub fn reciprocal_or_zero(value: f32) -> f32 {
    if value == 0.0 { 0.0 } else { value.recip() }
}

pub fn largest_in_magnitude(values: impl IntoIterator<Item = f32>) -> f32 {
    let larger =
        |largest: f32, value: f32| if value.abs() > largest.abs() { value } else { largest };
    values.into_iter().fold(0.0, larger)
}

/// Returns a scale, and 32 levels that stand for -`zero` and up. The largest weight takes the lowest.
pub fn centred(values: &[f32], zero: u8) -> (f32, [u8; 32]) {
    let scale = largest_in_magnitude(values.iter().copied()) / -f32::from(zero);
    let (gain, shift) = (reciprocal_or_zero(scale), f32::from(zero) + 0.5);
    (scale, from_fn(|index| ((values[index] * gain + shift) as u8).min(2 * zero - 1)))
}

/// Returns a scale and an offset, and 32 levels up to `top` that span the weights.
pub fn spanning(values: &[f32], top: u8) -> (f32, f32, [u8; 32]) {
    let low = values.iter().fold(f32::MAX, |low, &value| if value < low { value } else { low });
    let high = values.iter().fold(f32::MIN, |high, &value| if value > high { value } else { high });
    let scale = (high - low) / f32::from(top);
    let gain = reciprocal_or_zero(scale);
    (scale, low, from_fn(|index| (((values[index] - low) * gain + 0.5) as u8).min(top)))
}

/// Sums `TERMS` quantities over the `SIZE` values of each of `GROUPS` groups.
#[inline(always)]
pub fn sums<const SIZE: usize, const GROUPS: usize, const TERMS: usize>(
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

/// A block that is indexed by the place in a group, and then by the group.
pub type Groups<const SIZE: usize, const GROUPS: usize> = [[f32; GROUPS]; SIZE];

pub fn side_by_side<const SIZE: usize, const GROUPS: usize>(block: &[f32]) -> Groups<SIZE, GROUPS> {
    from_fn(|place| from_fn(|group| block[group * SIZE + place]))
}

/// Returns the scale of the best among candidate roundings, given each one's sums of
/// `weight · level · value` and of `weight · level²`. The first of equals wins.
pub fn best_scale(candidates: impl IntoIterator<Item = (f32, f32)>) -> (usize, f32) {
    let (mut best, mut merit) = ((0, 0.0), 0.0);
    for (index, (cross, squares)) in candidates.into_iter().enumerate() {
        if squares > 0.0 && (index == 0 || cross * cross > merit * squares) {
            best = (index, cross / squares);
            merit = best.1 * cross;
        }
    }
    best
}

/// The search for `scale · level - minimum` in each group of a K-quant.
pub struct SearchWithMinimum {
    /// The highest level.
    pub top: f32,
    /// The candidates span `top + first_offset` levels, and then a tenth more each.
    pub first_offset: f32,
    pub candidates: usize,
    /// The highest value of a group's scale or minimum, which are multiples of the block's.
    pub top_factor: f32,
}

/// A quantized block. The scales come first in each pair, and the minimums second.
pub struct WithMinimum<const GROUPS: usize> {
    pub of_block: [f32; 2],
    pub of_groups: [[u8; GROUPS]; 2],
    pub levels: [u8; BLOCK],
}

/// The best rounding of one group so far, and the line through it.
#[derive(Clone, Copy)]
struct Fit {
    gain: f32,
    origin: f32,
    scale: f32,
    low: f32,
}

impl SearchWithMinimum {
    /// Minimizes the sum of each value's `weight` times the `loss` of its error.
    #[inline(always)]
    pub fn quantize<const SIZE: usize, const GROUPS: usize>(
        &self,
        x: &Groups<SIZE, GROUPS>,
        weight: &Groups<SIZE, GROUPS>,
        loss: impl Fn(f32) -> f32,
    ) -> WithMinimum<GROUPS> {
        let fits = self.fit(x, weight, loss);
        let [(scale, scales), (minimum, minimums)] =
            [fits.map(|fit| fit.scale), fits.map(|fit| -fit.low)].map(|factors| {
                let largest = largest_in_magnitude(factors.map(|factor| factor.max(0.0)));
                let (own, gain) = (largest / self.top_factor, self.top_factor / largest);
                let multiples = factors.map(|factor| round(gain * factor) as u8);
                (half::f16::from_f32(own).to_f32(), multiples)
            });
        let levels = from_fn(|index| {
            let (group, fit) = (index / SIZE, fits[index / SIZE]);
            let (value, step) = (x[index % SIZE][group], scale * f32::from(scales[group]));
            let level = match step {
                0.0 => fit.gain * (value - fit.origin),
                _ => (value + minimum * f32::from(minimums[group])) / step,
            };
            round(level).clamp(0.0, self.top) as u8
        });
        WithMinimum { of_block: [scale, minimum], of_groups: [scales, minimums], levels }
    }

    #[inline(always)]
    fn fit<const SIZE: usize, const GROUPS: usize>(
        &self,
        x: &Groups<SIZE, GROUPS>,
        weight: &Groups<SIZE, GROUPS>,
        loss: impl Fn(f32) -> f32,
    ) -> [Fit; GROUPS] {
        let [w, wx] = sums::<SIZE, GROUPS, 2>(|i, g| [weight[i][g], weight[i][g] * x[i][g]]);
        let high: [f32; GROUPS] = from_fn(|g| x.iter().map(|x| x[g]).fold(f32::MIN, f32::max));
        let rounded = |span: f32, low: [f32; GROUPS]| {
            let gain: [f32; GROUPS] = from_fn(|g| span / (high[g] - low[g]));
            let level =
                |i: usize, g: usize| round(gain[g] * (x[i][g] - low[g])).clamp(0.0, self.top);
            let levels: Groups<SIZE, GROUPS> = from_fn(|i| from_fn(|g| level(i, g)));
            (gain, levels)
        };
        let errors = |levels: &Groups<SIZE, GROUPS>, scale: [f32; GROUPS], low: [f32; GROUPS]| {
            let error = |i: usize, g: usize| scale[g] * levels[i][g] + low[g] - x[i][g];
            sums::<SIZE, GROUPS, 1>(|i, g| [weight[i][g] * loss(error(i, g))])[0]
        };
        let low = from_fn(|g| x.iter().map(|x| x[g]).fold(0.0, f32::min));
        let (gain, levels) = rounded(self.top, low);
        let mut least = errors(&levels, gain.map(f32::recip), low);
        let mut best: [Fit; GROUPS] =
            from_fn(|g| Fit { gain: gain[g], origin: low[g], scale: gain[g].recip(), low: low[g] });

        for candidate in 0..self.candidates {
            let origin = best.map(|fit| fit.low);
            let (gain, l) = rounded(self.first_offset + 0.1 * candidate as f32 + self.top, origin);
            let [wl, wll, wlx] = sums::<SIZE, GROUPS, 3>(|i, g| {
                let weighted = weight[i][g] * l[i][g];
                [weighted, weighted * l[i][g], weighted * x[i][g]]
            });
            let determinant: [f32; GROUPS] = from_fn(|g| w[g] * wll[g] - wl[g] * wl[g]);
            let lines: [(f32, f32); GROUPS] =
                from_fn(|g| match (wll[g] * wx[g] - wl[g] * wlx[g]) / determinant[g] {
                    // The formats hold no minimum above zero.
                    low if low > 0.0 => (wlx[g] / wll[g], 0.0),
                    low => ((w[g] * wlx[g] - wx[g] * wl[g]) / determinant[g], low),
                });
            let error = errors(&l, lines.map(|line| line.0), lines.map(|line| line.1));
            for (g, (scale, low)) in lines.into_iter().enumerate() {
                if determinant[g] > 0.0 && error[g] < least[g] {
                    least[g] = error[g];
                    best[g] = Fit { gain: gain[g], origin: origin[g], scale, low };
                }
            }
        }
        best
    }
}
