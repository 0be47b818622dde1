//! NV12: a plane of brightness, and after it half as many rows of blue and red differences in pairs.

use stowage::{
    Error,
    tensor::{Description, Dtype, Shape, View},
};

pub const HEIGHT: usize = 1080;
pub const WIDTH: usize = 1920;
/// The height and the width of the picture that is cut from each frame.
pub const SIDE: usize = 64;

/// Both planes have the same pitch, so they are the rows of one tensor.
pub fn frame_shape() -> Result<Shape, Error> {
    Shape::new(Dtype::U8, &[HEIGHT * 3 / 2, WIDTH])?.with_row_align(256)
}

pub fn picture_shape() -> Result<Shape, Error> {
    Shape::new(Dtype::U8, &[SIDE, SIDE, 3])?.with_pitch_align(1, 256)
}

/// The RGB pixels of the bottom right corner of `frame`, row by row.
pub fn corner<'a>(frame: &'a View<'_, u8>) -> Result<impl Iterator<Item = [u8; 3]> + 'a, Error> {
    let pitch = frame.shape().pitches()[1];
    let (luma, chroma) = frame.as_slice().split_at(HEIGHT * pitch);
    // Each crop ends at its plane's last row, so its last padding is not in the plane.
    let crop = |plane: &'a [u8], rows: usize| {
        let shape = Shape::new(Dtype::U8, &[rows, SIDE])?.with_pitches(&[rows * pitch, pitch])?;
        let offset = plane.len() - rows * pitch + WIDTH - SIDE;
        Description::new(offset as u64, shape)?.view::<u8>(plane)
    };
    let (luma, chroma) = (crop(luma, SIDE)?, crop(chroma, SIDE / 2)?);
    Ok((0..SIDE * SIDE).map(move |pixel| {
        let (row, column) = (pixel / SIDE, pixel % SIDE);
        let pair = row / 2 * pitch + column / 2 * 2;
        rgb(luma[row * pitch + column], chroma[pair], chroma[pair + 1])
    }))
}

/// By the weights of BT.601, at full range.
fn rgb(luma: u8, blue: u8, red: u8) -> [u8; 3] {
    let (luma, blue, red) = (f32::from(luma), f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [1.402 * red, -0.344 * blue - 0.714 * red, 1.772 * blue].map(|it| (luma + it) as u8)
}
