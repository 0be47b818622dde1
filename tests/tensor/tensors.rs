use std::mem::MaybeUninit;

use half::{bf16, f16};
use stowage::{
    ErrorKind, LocalArena,
    allocator_api2::alloc::Global,
    backends::{Heap, Slice},
    tensor::{Dtype, Shape, StoreTensor, Tensor, TensorBase, View},
};

use crate::{kind, random_shape};

/// The index of the `nth` element, and its position by the definition of a pitch.
fn locate(shape: &Shape, mut nth: usize) -> (Vec<usize>, usize) {
    let (mut index, mut byte, mut step) = (vec![0; shape.rank()], 0, 4);
    for axis in (0..shape.rank()).rev() {
        (index[axis], nth) = (nth % shape.dims()[axis], nth / shape.dims()[axis]);
        byte += index[axis] * step;
        step = shape.pitches()[axis];
    }
    (index, byte / 4)
}

#[test]
fn every_way_in_and_out_agrees_on_where_elements_are() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let shape = random_shape(&mut rng, Dtype::U32);
        let packed: Vec<u32> = (0..shape.len() as u32).collect();
        let mut tensor = Tensor::<u32, _>::with_shape_in(shape, Global).unwrap();
        tensor.as_mut_slice().fill(u32::MAX);
        let mut expected = tensor.as_slice().to_vec();
        tensor.copy_in(&packed).unwrap();
        for &value in &packed {
            let (index, position) = locate(&shape, value as usize);
            expected[position] = value;
            assert_eq!(tensor.get(&index), Some(&value), "{shape:?}");
        }
        assert_eq!(tensor.as_slice(), expected, "{shape:?}");
        assert!(tensor.rows().flatten().eq(&packed), "{shape:?}");
        assert!(tensor.as_array().iter().eq(&packed), "{shape:?}");
        assert_eq!(tensor.as_array().shape(), shape.dims());

        tensor.rows_mut().flatten().for_each(|value| *value += 1);
        tensor.view_mut().as_array_mut().mapv_inplace(|value| value + 2);
        let mut copy = vec![0; shape.len()];
        tensor.view().copy_out(&mut copy).unwrap();
        assert!(copy.iter().zip(&packed).all(|(after, before)| *after == before + 3), "{shape:?}");
        let padding = tensor.as_slice().iter().filter(|&&value| value == u32::MAX).count();
        assert_eq!(padding, expected.len() - packed.len(), "{shape:?}");
    }
}

#[test]
fn copies_and_indices_out_of_bounds_change_nothing() {
    let shape = Shape::new(Dtype::U8, &[2, 3]).unwrap().with_row_align(4).unwrap();
    let mut tensor = Tensor::<u8, _>::with_shape_in(shape, Global).unwrap();
    for len in [0, 5, 7, 8] {
        assert_eq!(kind(tensor.copy_in(&vec![1; len])), ErrorKind::InvalidInput);
        assert_eq!(kind(tensor.copy_out(&mut vec![1; len])), ErrorKind::InvalidInput);
    }
    for index in [&[0, 3][..], &[2, 0], &[0], &[0, 0, 0], &[usize::MAX; 2]] {
        assert_eq!(tensor.get_mut(index), None);
    }
    assert_eq!(tensor.as_bytes(), [0; 8]);
}

#[test]
fn aligned_rows_have_aligned_addresses() {
    let arena = LocalArena::new(Heap::new(1 << 20).unwrap()).unwrap();
    let _shift = Tensor::<u8, _>::zeroed_in(&[1], &arena).unwrap();
    for align in [16, 128, 1024] {
        let shape = Shape::new(Dtype::F32, &[3, 5]).unwrap().with_row_align(align).unwrap();
        let in_arena = Tensor::<f32, _>::with_shape_in(shape, &arena).unwrap();
        let on_heap = Tensor::<f32, _>::with_shape_in(shape, Global).unwrap();
        assert!(in_arena.rows().chain(on_heap.rows()).all(|row| row.as_ptr().addr() % align == 0));
    }
}

#[test]
fn a_full_allocator_or_a_wrong_type_is_an_error() {
    let arena = LocalArena::new(Heap::new(1 << 16).unwrap()).unwrap();
    assert_eq!(kind(Tensor::<f32, _>::zeroed_in(&[1 << 15], &arena)), ErrorKind::OutOfSpace);
    let shape = Shape::new(Dtype::I32, &[2]).unwrap();
    assert_eq!(kind(Tensor::<f32, _>::with_shape_in(shape, &arena)), ErrorKind::InvalidInput);
    assert_eq!(kind(View::new(shape, &[0_u32; 2])), ErrorKind::InvalidInput);
    assert_eq!(kind(TensorBase::new(shape, vec![0_i32; 3])), ErrorKind::InvalidInput);
    assert_eq!(arena.stats().live, 0);
}

#[test]
fn half_precision_elements_keep_their_bits() {
    let mut ieee = Tensor::<f16, _>::zeroed_in(&[], Global).unwrap();
    let mut brain = Tensor::<bf16, _>::zeroed_in(&[], Global).unwrap();
    ieee.copy_in(&[f16::ONE]).unwrap();
    *brain.get_mut(&[]).unwrap() = bf16::ONE;
    assert_eq!(
        (ieee.shape().dtype(), ieee.as_bytes()),
        (Dtype::F16, &0x3c00_u16.to_ne_bytes()[..])
    );
    assert_eq!(brain.shape().dtype(), Dtype::Bf16);
    assert_eq!(brain.as_bytes(), 0x3f80_u16.to_ne_bytes());
}

#[test]
fn a_tensor_in_a_dirty_store_starts_as_zeros_at_offset_zero() {
    #[repr(align(8))]
    struct Aligned([MaybeUninit<u8>; 100]);

    let mut memory = Aligned([MaybeUninit::new(0xff); 100]);
    let start = memory.0.as_ptr().addr();
    let shape = Shape::new(Dtype::F64, &[12]).unwrap();
    let mut make = |range: std::ops::Range<usize>| {
        let tensor = StoreTensor::<f64, _>::in_store(shape, Slice::new(&mut memory.0[range]))?;
        Ok((tensor.as_slice().as_ptr().addr(), tensor.as_slice().to_vec()))
    };
    assert_eq!(make(0..100), Ok((start, vec![0.0; 12])));
    assert_eq!(kind(make(0..95)), ErrorKind::OutOfSpace);
    assert_eq!(kind(make(4..100)), ErrorKind::Misaligned);
}
