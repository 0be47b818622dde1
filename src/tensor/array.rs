//! Zero-copy `ndarray` views.

use core::ops::{Deref, DerefMut};

use ndarray::{ArrayViewD, ArrayViewMutD, IxDyn, ShapeBuilder, StrideShape};

use super::{Element, Shape, TensorBase};

const CONSISTENT: &str = "a shape's strides do not overlap, and its data has every element";

impl<T: Element, D: Deref<Target = [T]>> TensorBase<D> {
    /// Views the elements as an `ndarray` 0.17 array, whose strides step over the padding.
    ///
    /// ```
    /// use stowage::tensor::{Dtype, Shape, View};
    ///
    /// let shape = Shape::new(Dtype::U8, &[2, 3])?.with_row_align(4)?;
    /// assert_eq!(View::new(shape, &[1_u8, 2, 3, 99, 4, 5, 6, 99])?.as_array().sum(), 21);
    /// # Ok::<(), stowage::Error>(())
    /// ```
    pub fn as_array(&self) -> ArrayViewD<'_, T> {
        ArrayViewD::from_shape(strided(&self.shape), &self.data).expect(CONSISTENT)
    }
}

impl<T: Element, D: DerefMut<Target = [T]>> TensorBase<D> {
    /// As [`as_array`](Self::as_array), for writing.
    pub fn as_array_mut(&mut self) -> ArrayViewMutD<'_, T> {
        ArrayViewMutD::from_shape(strided(&self.shape), &mut self.data).expect(CONSISTENT)
    }
}

fn strided(shape: &Shape) -> StrideShape<IxDyn> {
    let dims = IxDyn(shape.dims());
    // ndarray bounds-checks the strides of an empty array too, and there may be no data at all.
    if shape.is_empty() {
        return dims.into();
    }
    let strides: [usize; Shape::MAX_RANK] = core::array::from_fn(|axis| shape.stride(axis));
    dims.strides(IxDyn(&strides[..shape.rank()]))
}
