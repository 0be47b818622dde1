use stowage::{
    ErrorKind::InvalidInput,
    tensor::{Dtype, Shape},
};

use crate::kind;

const LARGEST: usize = isize::MAX as usize;

#[test]
fn row_alignment_gives_the_pitches_that_larod_expects() {
    let dense = Shape::new(Dtype::F32, &[1, 3, 250, 250]).unwrap();
    let padded = dense.with_row_align(32).unwrap();
    assert_eq!(dense.pitches(), [750_000, 750_000, 250_000, 1000]);
    assert_eq!(padded.pitches(), [768_000, 768_000, 256_000, 1024]);
    assert_eq!(padded, dense.with_pitches(padded.pitches()).unwrap());
    assert!(dense.is_dense() && !padded.is_dense() && dense != padded);
}

#[test]
fn an_nv12_frame_is_rows_of_both_planes_and_not_larods_three_planes() {
    let (height, width, pitch) = (1080, 1920, 2048);
    let theirs = [3 * height * pitch / 2, height * pitch, pitch];
    let planes = Shape::new(Dtype::U8, &[3, height, width]).unwrap();
    assert_eq!(kind(planes.with_pitches(&theirs)), InvalidInput);
    let rows = Shape::new(Dtype::U8, &[3 * height / 2, width]).unwrap();
    assert_eq!(rows.with_pitches(&[theirs[0], pitch]), rows.with_row_align(256));
}

#[test]
fn alignments_of_several_axes_add_up() {
    let image = Shape::new(Dtype::U8, &[5, 10, 3]).unwrap();
    let padded = image.with_pitch_align(1, 16).unwrap();
    assert_eq!(padded.pitches(), [160, 32, 3]);
    assert_eq!(padded.with_row_align(4).unwrap().pitches(), [240, 48, 4]);
    assert_eq!(padded.with_pitch_align(0, 4096).unwrap().pitches(), [4096, 32, 3]);
}

#[test]
fn the_first_pitch_of_a_device_is_the_size() {
    let shape = Shape::new(Dtype::U16, &[2, 3]).unwrap().with_pitches(&[100, 8]).unwrap();
    assert_eq!((shape.len(), shape.byte_len()), (6, 100));
}

#[test]
fn scalars_and_empty_shapes_are_legal() {
    let scalar = Shape::new(Dtype::F64, &[]).unwrap();
    assert_eq!((scalar.len(), scalar.byte_len(), scalar.is_empty()), (1, 8, false));
    let empty = Shape::new(Dtype::F64, &[3, 0, 5]).unwrap();
    assert_eq!((empty.len(), empty.byte_len(), empty.is_empty()), (0, 0, true));
    assert_eq!(kind(scalar.with_row_align(16)), InvalidInput);
}

#[test]
fn sub_byte_types_are_packed_across_rows() {
    let nibbles = Shape::new(Dtype::F4, &[2, 3]).unwrap();
    assert_eq!((nibbles.byte_len(), nibbles.pitches()), (3, &[][..]));
    assert_eq!(Shape::new(Dtype::F6E2M3, &[3, 4]).unwrap().byte_len(), 9);
    assert_eq!(Shape::new(Dtype::F4, &[LARGEST - 1]).unwrap().byte_len(), LARGEST / 2);
    assert_eq!(kind(Shape::new(Dtype::F4, &[3])), InvalidInput);
    assert_eq!(kind(nibbles.with_row_align(4)), InvalidInput);
}

#[test]
fn overflow_is_an_error_wherever_it_happens() {
    assert_eq!(Shape::new(Dtype::U8, &[LARGEST]).unwrap().byte_len(), LARGEST);
    for dims in [&[LARGEST + 1][..], &[LARGEST, 2], &[usize::MAX; 2], &[LARGEST, LARGEST, 0]] {
        assert_eq!(kind(Shape::new(Dtype::U8, dims)), InvalidInput, "{dims:?}");
    }
    assert_eq!(kind(Shape::new(Dtype::U16, &[LARGEST])), InvalidInput);
    let tall = Shape::new(Dtype::U8, &[LARGEST / 2, 1]).unwrap();
    assert_eq!(kind(tall.with_row_align(4)), InvalidInput);
    assert_eq!(kind(tall.with_pitch_align(0, LARGEST + 1)), InvalidInput);
}

#[test]
fn impossible_ranks_alignments_and_pitches_are_refused() {
    assert_eq!(Shape::new(Dtype::U8, &[1; 12]).unwrap().rank(), 12);
    assert_eq!(kind(Shape::new(Dtype::U8, &[1; 13])), InvalidInput);
    let shape = Shape::new(Dtype::F32, &[2, 3]).unwrap();
    for (axis, align) in [(1, 0), (1, 24), (2, 16)] {
        assert_eq!(kind(shape.with_pitch_align(axis, align)), InvalidInput);
    }
    for pitches in [&[24][..], &[24, 12, 4], &[24, 8], &[28, 16], &[28, 14], &[usize::MAX - 3, 12]]
    {
        assert_eq!(kind(shape.with_pitches(pitches)), InvalidInput, "{pitches:?}");
    }
}

#[test]
fn every_safetensors_type_has_its_name_and_width() {
    use safetensors::Dtype::*;
    let floats = [F4, F6_E2M3, F6_E3M2, F8_E5M2, F8_E4M3, F8_E8M0, F8_E4M3FNUZ, F8_E5M2FNUZ];
    let others = [BOOL, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, C64];
    for theirs in floats.into_iter().chain(others) {
        let ours = Dtype::from_name(&theirs.to_string()).unwrap();
        assert_eq!((ours.to_string(), ours.bits()), (theirs.to_string(), theirs.bitsize()));
    }
    assert_eq!(Dtype::from_name("f32"), None);
}
