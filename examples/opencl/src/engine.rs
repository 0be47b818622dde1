//! The work of a cold start, and inference from the cache alone.

use stowage::{
    Arena, Buffer,
    tensor::{Dtype, Shape},
    warm::{Cold, WarmCache},
};

use crate::{
    Result,
    device::{Argument, Device},
    model::{INPUT, Model, TOKENS, layers},
    svm::Svm,
};

/// Repacks the weights on the device, and reads the results straight into a new cache.
pub fn repack(device: &Device, model: &Model, mut cold: Cold) -> Result<WarmCache> {
    let [_, width] = model.matrix(INPUT)?;
    let image = Shape::new(Dtype::F32, &[width / 4, TOKENS, 4])?;
    cold.declare_aligned(INPUT, image.with_pitch_align(1, device.line_align)?, device.align)?;
    for [weight, bias] in layers() {
        let [outputs, inputs] = model.matrix(&weight)?;
        let blocks = Shape::new(Dtype::F32, &[outputs / 4, inputs, 4])?;
        cold.declare_aligned(&weight, blocks, device.align)?;
        cold.declare_aligned(&bias, Shape::new(Dtype::F32, &[outputs])?, device.align)?;
    }
    let mut draft = cold.create()?;

    let values = model.values(INPUT)?;
    let rows = device.buffer(&values)?;
    device.read_image(draft.tensor_mut(INPUT)?, |image| {
        // SAFETY: the grid is the image's, and the model has a row for each token.
        unsafe { device.run("to_image", [TOKENS, width / 4], &[rows.argument(), image]) }
    })?;
    for [weight, bias] in layers() {
        let ([outputs, inputs], values) = (model.matrix(&weight)?, model.values(&weight)?);
        let rows = device.buffer(&values)?;
        device.read_buffer(draft.tensor_mut(&weight)?.as_mut_slice(), |blocks| {
            // SAFETY: both buffers hold four values for each point of the grid.
            unsafe { device.run("repack", [inputs, outputs / 4], &[rows.argument(), blocks]) }
        })?;
        draft.tensor_mut(&bias)?.copy_in(&model.values(&bias)?)?;
    }
    Ok(draft.commit()?)
}

/// Runs the network. Returns its outputs, and the bytes of all the scratch tensors that it made.
pub fn infer(
    device: &Device,
    cache: &WarmCache,
    scratch: &Arena<Svm<'_>>,
) -> Result<(Vec<f32>, usize)> {
    let mut allocated = 0;
    let mut activations = |blocks: usize| {
        let buffer =
            Buffer::<f32, _>::zeroed_aligned_in(TOKENS * blocks * 4, device.align, scratch);
        buffer.inspect(|buffer| allocated += size_of_val(&**buffer))
    };

    let texels = cache.tensor::<f32>(INPUT)?;
    let (image, blocks) = (device.image(texels.view())?, texels.shape().dims()[0]);
    let mut x = activations(blocks)?;
    let arguments = [image.argument(), Argument::Shared(x.as_mut_ptr())];
    // SAFETY: the grid is the image's, and `x` has four values for each point.
    unsafe { device.run("from_image", [TOKENS, blocks], &arguments) }?;

    for [weight, bias] in layers() {
        let (weight, bias) = (cache.tensor::<f32>(&weight)?, cache.tensor::<f32>(&bias)?);
        let (blocks, inputs) = (weight.shape().dims()[0], weight.shape().dims()[1]);
        let (weight, bias) = (device.buffer(weight.as_slice())?, device.buffer(bias.as_slice())?);
        let mut y = activations(blocks)?;
        let arguments = [
            weight.argument(),
            bias.argument(),
            Argument::Shared(x.as_ptr()),
            Argument::Count(inputs),
            Argument::Shared(y.as_mut_ptr()),
        ];
        // SAFETY: the cache was made from a model whose layers fit together.
        unsafe { device.run("dense", [TOKENS, blocks], &arguments) }?;
        // This gives the layer's input back to the arena, for a later layer.
        x = y;
    }
    Ok((x.to_vec(), allocated))
}
