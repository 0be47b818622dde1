//! The arithmetic of a Llama-style transformer, in `f32` over `bf16` weights.

use half::bf16;
use stowage::{allocator_api2::alloc::Global, plan::Planner};

/// The allocator of activations. It records the first token's, and replays a plan for the others.
pub type Activations = Planner<Global>;

/// An activation. Those that are computed from it go into the same allocator.
pub type Vector<'a> = stowage::Vec<f32, &'a Activations>;

pub fn collect(values: impl ExactSizeIterator<Item = f32>, pass: &Activations) -> Vector<'_> {
    let mut vector = Vector::with_capacity_in(values.len(), pass);
    vector.extend(values);
    vector
}

/// A `bf16` is the upper half of an `f32`. Unlike `to_f32`, this has no branch and vectorises.
pub fn widen(weight: bf16) -> f32 {
    f32::from_bits(u32::from(weight.to_bits()) << 16)
}

/// The product of a matrix, stored by rows, and `x`.
pub fn multiply<'a>(matrix: &[bf16], x: &Vector<'a>) -> Vector<'a> {
    collect(matrix.chunks_exact(x.len()).map(|row| dot(row, x, widen)), x.allocator())
}

pub fn dot<T: Copy>(row: &[T], x: &[f32], widen: impl Fn(T) -> f32) -> f32 {
    // Independent sums, which the compiler turns into vector instructions.
    const LANES: usize = 32;
    let ((row, row_rest), (x, x_rest)) = (row.as_chunks::<LANES>(), x.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (row, x) in row.iter().zip(x) {
        for lane in 0..LANES {
            sums[lane] += widen(row[lane]) * x[lane];
        }
    }
    let rest = row_rest.iter().zip(x_rest).map(|(&weight, x)| widen(weight) * x);
    sums.into_iter().chain(rest).sum()
}

pub fn add(x: &mut [f32], scale: f32, other: &[f32]) {
    x.iter_mut().zip(other).for_each(|(x, other)| *x += scale * other);
}

pub fn rms_norm<'a>(x: &Vector<'a>, gains: &[bf16], epsilon: f32) -> Vector<'a> {
    let scale = (dot(x, x, |x| x) / x.len() as f32 + epsilon).sqrt().recip();
    collect(x.iter().zip(gains).map(|(x, &gain)| x * scale * widen(gain)), x.allocator())
}

/// Rotary position embedding: turns item `i` of a head together with item `i` of its second half.
pub fn rotate(head: &mut [f32], position: usize, theta: f32) {
    let half = head.len() / 2;
    for i in 0..half {
        let (sin, cos) = (position as f32 / theta.powf(i as f32 / half as f32)).sin_cos();
        let (a, b) = (head[i], head[i + half]);
        (head[i], head[i + half]) = (a * cos - b * sin, b * cos + a * sin);
    }
}

pub fn softmax(scores: &mut [f32]) {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
    let sum: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= sum);
}

pub fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}
