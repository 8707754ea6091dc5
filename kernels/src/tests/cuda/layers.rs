//! Two whole layers against the CPU in f32, with activations as far out as real models have them.

use super::*;

const HEAD_SIZE: usize = 128;

/// A few channels are this many times the others, and the MLP's inner values pass the largest f16.
const OUTLIER: f32 = 60.0;
const UP_GAIN: f32 = 3000.0;

#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    rows: usize,
    /// The first rows are one prompt, and the rest are branches of 24 tokens from its end.
    prompt: usize,
}

impl Shape {
    /// These are the proportions of Llama-3.1-8B.
    fn heads(self) -> Heads {
        Heads { query: self.width / HEAD_SIZE, kv: self.width / HEAD_SIZE / 4, size: HEAD_SIZE }
    }

    fn tree(self) -> (Vec<Row>, Vec<Option<Slot>>) {
        let node = |index: usize| {
            let position =
                index.checked_sub(self.prompt).map_or(index, |beyond| self.prompt + beyond % 24);
            let parent = if position == self.prompt {
                self.prompt.checked_sub(1)
            } else {
                index.checked_sub(1)
            };
            (
                Row { token: 0, position: position as u32, slot: Slot(index as u32) },
                parent.map(|own| Slot(own as u32)),
            )
        };
        (0..self.rows).map(node).unzip()
    }
}

/// Returns what the layers add to each row: after a large batch, and after one of three rows.
fn run<B: Backend>(
    backend: &B,
    shape: Shape,
    [main, finer]: [WeightType; 2],
    in_f32: bool,
) -> Vec<f32> {
    let (Shape { width, .. }, heads, inner) = (shape, shape.heads(), shape.width * 7 / 2);
    let linear = |parts: &[(WeightType, usize, f32)], depth: usize| {
        let part = |(index, &(dtype, outputs, gain)): (usize, &(WeightType, usize, f32))| {
            let bound = gain / (depth as f32).sqrt();
            let run =
                Weights::from_f32([4096, 256], &random(depth + index, 1 << 20, -bound..bound))
                    .unwrap();
            let run = run
                .convert(dtype)
                .unwrap()
                .convert(if in_f32 { WeightType::F32 } else { dtype })
                .unwrap();
            run.slices_from(&Vec::from_iter((0..outputs).map(|row| row * 61 % 4001)), depth)
                .unwrap()
        };
        Linear {
            matrix: backend.matrix(parts.iter().enumerate().map(part).collect()).unwrap(),
            bias: None,
        }
    };
    let qkv = linear(
        &[(main, width, 2.0), (main, heads.kv_width(), 2.0), (finer, heads.kv_width(), 2.0)],
        width,
    );
    let gate_up = linear(&[(main, inner, 20.0), (main, inner, UP_GAIN)], width);
    let (output, down) =
        (linear(&[(main, width, 4.0)], width), linear(&[(finer, width, 0.2 / UP_GAIN)], inner));
    let weight = backend.vector(random(1, width, 0.5..1.5)).unwrap();
    let norm = Norm { kind: NormKind::Rms, epsilon: 1e-5, weight, bias: None };
    let scale = (HEAD_SIZE as f32).sqrt().recip();
    let attention = Attention { rotary: Some(0), ..Attention::plain(heads, scale) };
    let frequencies = Vec::from_iter((0..HEAD_SIZE / 2).map(|pair| 0.815f32.powi(pair as i32)));
    let geometry =
        Geometry { heads: &[heads], rotaries: &[Rotary { frequencies, gain: 1.0 }], vocabulary: 1 };

    let ((rows, parents), mut added) = (shape.tree(), Vec::new());
    let mut caches =
        [0, 1].map(|_| backend.cache(heads, if in_f32 { KvType::F32 } else { KvType::F16 }));
    for rows in rows.chunks(shape.rows - 3) {
        let plan = backend
            .plan(&Batch { rows, logits_requests: &[], parents: &parents, states: &[] }, &geometry)
            .unwrap();
        let mut inputs = random(rows.len(), rows.len() * width, -1.0..1.0);
        inputs.iter_mut().step_by(width / 4).for_each(|value| *value *= OUTLIER);
        let mut hidden = upload(backend, &inputs, width);
        for cache in &mut caches {
            let x = backend.project(&hidden, Some(&norm), &qkv, Epilogue::Nothing).unwrap();
            let x = backend.attention(x, &attention, cache, &plan).unwrap();
            hidden = backend.project(&x, None, &output, Epilogue::AddTo(hidden)).unwrap();
            let gate = Epilogue::Activate { activation: Activation::Silu, gated: true };
            let x = backend.project(&hidden, Some(&norm), &gate_up, gate).unwrap();
            if in_f32 && rows.len() > 3 {
                assert!(backend.download(&x).unwrap().iter().any(|value| value.abs() > 65504.0));
            }
            hidden = backend.project(&x, None, &down, Epilogue::AddTo(hidden)).unwrap();
        }
        added.extend(
            backend
                .download(&hidden)
                .unwrap()
                .iter()
                .zip(inputs)
                .map(|(after, before)| after - before),
        );
    }
    added
}

fn check(shape: Shape) {
    let cpu =
        Cpu::new(Isa::available()[0], std::thread::available_parallelism().unwrap().get()).unwrap();
    let cuda = with_attention(shape.heads(), KvType::F16, true);
    for types in [[WeightType::BF16; 2], [WeightType::Q4K, WeightType::Q6K]] {
        let (expected, got) = (run(&cpu, shape, types, true), run(&cuda, shape, types, false));
        let errors =
            got.chunks(shape.width).zip(expected.chunks(shape.width)).map(|(got, expected)| {
                let error = Vec::from_iter(got.iter().zip(expected).map(|(a, b)| a - b));
                (dot(&error, &error) / dot(expected, expected)).sqrt()
            });
        let worst = errors.map(f64::abs).max_by(f64::total_cmp).unwrap();
        println!("{types:?}: the worst row is off by {worst:.4} of its length");
        assert!(worst < 0.03);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn two_layers_match_the_cpu_at_real_width() {
    check(Shape { width: 4096, rows: 8192 + 3, prompt: 1500 });
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn two_layers_match_the_cpu_at_small_width() {
    check(Shape { width: 512, rows: 150, prompt: 90 });
}
