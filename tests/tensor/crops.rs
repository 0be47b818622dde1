//! A description needs only its elements to be inside the bytes.

use stowage::{
    ErrorKind,
    bytemuck::{cast_slice, cast_slice_mut},
    tensor::{Description, Dtype, Shape, View},
};

use crate::{kind, random_shape};

#[test]
fn every_crop_of_a_plane_has_its_own_pixels_and_no_taller_one_fits() {
    const HEIGHT: usize = 5;
    const PITCH: usize = 6;
    let plane: Vec<u8> = (0..(HEIGHT * PITCH) as u8).collect();
    let spans = |len| (0..len).flat_map(move |start| (start + 1..=len).map(move |end| start..end));
    for (rows, columns) in spans(HEIGHT).flat_map(|it| spans(PITCH).map(move |x| (it.clone(), x))) {
        let crop = |height| {
            let dense = Shape::new(Dtype::U8, &[height, columns.len()]).unwrap();
            let shape = dense.with_pitches(&[height * PITCH, PITCH]).unwrap();
            Description::new((rows.start * PITCH + columns.start) as u64, shape).unwrap()
        };
        let expected = plane.chunks(PITCH).skip(rows.start).take(rows.len());
        let view = crop(rows.len()).view::<u8>(&plane).unwrap();
        assert!(view.rows().eq(expected.map(|row| &row[columns.clone()])));
        assert_eq!(kind(crop(HEIGHT - rows.start + 1).view::<u8>(&plane)), ErrorKind::InvalidData);
    }
}

#[test]
fn a_view_without_its_last_padding_does_all_that_a_whole_one_does() {
    let (mut rng, mut cut) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..500 {
        let shape = random_shape(&mut rng, Dtype::U32);
        let description = Description::new(0, shape).unwrap();
        // Each element holds its own position.
        let mut memory: Vec<u32> = (0..shape.byte_len() as u32 / 4).collect();
        let whole = View::new(shape, &memory[..]).unwrap();
        let elements: Vec<u32> = whole.rows().flatten().copied().collect();
        let needed = elements.last().map_or(0, |&last| last as usize + 1);
        assert_eq!(description.view::<u32>(whole.as_bytes()).unwrap().as_slice(), memory);
        cut += usize::from(needed < memory.len());

        memory.truncate(needed);
        if let Some((_, too_short)) = cast_slice::<_, u8>(&memory).split_last() {
            assert_eq!(kind(description.view::<u32>(too_short)), ErrorKind::InvalidData);
        }
        let mut view = description.view_mut::<u32>(cast_slice_mut(&mut memory)).unwrap();
        assert_eq!(view.as_slice().len(), needed);
        assert!(view.as_array().iter().eq(&elements));
        let mut copy = vec![0; shape.len()];
        view.copy_out(&mut copy).unwrap();
        assert_eq!(copy, elements);
        view.copy_in(&vec![7; shape.len()]).unwrap();
        view.rows_mut().flatten().for_each(|element| *element += 1);
        assert!(view.as_array_mut().iter().all(|&element| element == 8));
    }
    assert!(cut > 100, "few shapes had padding at their end");
}
