//! Any message is refused, or decodes to a description whose views stay inside the shared bytes.
#![no_main]

use std::{io::Write, os::unix::net::UnixStream};

use libfuzzer_sys::fuzz_target;
use stowage::{
    share::Channel,
    tensor::{Description, Element},
};

const SHARED_LEN: usize = 4096;

#[repr(align(8))]
struct Shared([u8; SHARED_LEN]);

fuzz_target!(|input: &[u8]| {
    check(input);
    check(&near_valid(input));
});

/// Spreads the input over the fields of a message, since few random ones get past the header.
fn near_valid(input: &[u8]) -> [u8; Description::ENCODED_LEN] {
    let mut input = input.iter().copied().chain(std::iter::repeat(0));
    let mut next = || input.next().unwrap_or(0);
    let mut message = [0; Description::ENCODED_LEN];
    let (dtype, rank) = (next() % 24, next() % 14);
    message[..8].copy_from_slice(&[b'S', b'T', b'O', b'W', 1, 2, dtype, rank]);
    let mut number = || u64::from(next()).wrapping_shl(next().into());
    let mut set = |word: usize, value: u64| {
        message[8 + 8 * word..][..8].copy_from_slice(&value.to_le_bytes());
    };
    set(0, number());
    let mut pitch: u64 = number();
    for axis in (0..usize::from(rank).min(12)).rev() {
        let dim = number();
        pitch = pitch.wrapping_mul(dim).wrapping_add(number());
        set(2 + axis, dim);
        set(14 + axis, pitch);
    }
    set(1, pitch);
    message
}

fn check(message: &[u8]) {
    let decoded = Description::decode(message);
    if message.len() <= Description::ENCODED_LEN {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        sender.write_all(message).unwrap();
        drop(sender);
        assert_eq!(Channel::new(receiver).receive().ok(), decoded.ok());
    }
    if let Ok(description) = decoded {
        assert_eq!(description.encode(), message);
        touch::<u8>(&description);
        touch::<i16>(&description);
        touch::<f32>(&description);
        touch::<u64>(&description);
    }
}

/// Writes every element, and checks that exactly that many bytes changed, all inside the range.
fn touch<T: Element>(description: &Description) {
    let mut shared = Shared([0; SHARED_LEN]);
    let Ok(mut view) = description.view_mut::<T>(&mut shared.0) else { return };
    let (shape, start) = (description.shape(), description.offset() as usize);
    let mut ones = vec![T::zeroed(); shape.len()];
    stowage::bytemuck::cast_slice_mut::<T, u8>(&mut ones).fill(1);
    view.copy_in(&ones).unwrap();
    assert_eq!(view.rows_mut().map(|row| row.len()).sum::<usize>(), shape.len());

    let len = view.as_bytes().len();
    assert!(len <= shape.byte_len());
    let changed = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == 1).count();
    assert_eq!(changed(&shared.0), size_of_val(&ones[..]));
    assert_eq!(changed(&shared.0[start..][..len]), size_of_val(&ones[..]));
}
