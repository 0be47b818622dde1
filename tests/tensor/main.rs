//! Shapes, tensors and the wire encoding.

mod crops;
mod shapes;
mod tensors;
mod wire;

use std::fmt::Debug;

use stowage::{
    Error, ErrorKind,
    tensor::{Dtype, Shape},
};

#[track_caller]
fn kind<T: Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// A small shape with any rank, padding on any axis and, now and then, no elements.
fn random_shape(rng: &mut fastrand::Rng, dtype: Dtype) -> Shape {
    let rank = rng.usize(..=Shape::MAX_RANK);
    let longest = if rank > 6 { 2 } else { 4 };
    let mut dim = || if rng.u8(..60) == 0 { 0 } else { rng.usize(1..=longest) };
    let dims: Vec<usize> = (0..rank).map(|_| dim()).collect();
    let (size, mut pitches) = (dtype.bits() / 8, vec![0; rank]);
    let mut step = size;
    for axis in (0..rank).rev() {
        step = step * dims[axis] + size * rng.usize(..8).saturating_sub(4);
        pitches[axis] = step;
    }
    Shape::new(dtype, &dims).unwrap().with_pitches(&pitches).unwrap()
}
