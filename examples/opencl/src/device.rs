//! The OpenCL calls. Each has finished when it returns.

use std::{cell::Cell, ffi::c_void, marker::PhantomData, ptr};

use opencl3::{
    command_queue::CommandQueue,
    context::Context,
    device::{self, CL_DEVICE_SVM_FINE_GRAIN_BUFFER, CL_DEVICE_TYPE_ALL},
    kernel::{ExecuteKernel, Kernel},
    memory::{
        Buffer, CL_FLOAT, CL_MEM_HOST_NO_ACCESS, CL_MEM_OBJECT_IMAGE2D, CL_MEM_READ_ONLY,
        CL_MEM_USE_HOST_PTR, CL_MEM_WRITE_ONLY, CL_RGBA, ClMem, Image, cl_image_desc,
        cl_image_format,
    },
    program::Program,
    types::{CL_BLOCKING, cl_mem, cl_mem_flags},
};
use stowage::tensor::{Shape, View, ViewMut};

use crate::Result;

pub const KERNELS: &str = include_str!("kernels.cl");

/// Kernels read the host's bytes where they are, if the device can. The cache is mapped read-only, and
/// Intel's driver falls back to a copy of such bytes only if it is told that the host will not write.
const IN_PLACE: cl_mem_flags = CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR | CL_MEM_HOST_NO_ACCESS;

pub struct Device {
    /// With the driver's version.
    pub name: String,
    /// What the start of a buffer or image needs to be used in place, in bytes.
    pub align: usize,
    /// The same for the lines of an image.
    pub line_align: usize,
    runs: Cell<usize>,
    program: Program,
    queue: CommandQueue,
    pub context: Context,
}

/// A buffer or image over host memory, which must outlive it.
pub struct Borrowed<'a, M>(M, PhantomData<&'a [f32]>);

pub enum Argument {
    Object(cl_mem),
    /// An address in shared virtual memory.
    Shared(*const f32),
    Count(usize),
}

impl<M: ClMem> Borrowed<'_, M> {
    pub fn argument(&self) -> Argument {
        Argument::Object(self.0.get())
    }
}

impl Device {
    /// Opens the first device that has images and fine-grained shared virtual memory.
    pub fn open() -> Result<Self> {
        let all = device::get_all_devices(CL_DEVICE_TYPE_ALL)
            .map_err(|error| format!("no OpenCL driver ({error}); install one, such as PoCL"))?;
        let suits = |device: &device::Device| {
            device.svm_mem_capability() & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0
                && device.image_support().unwrap_or(false)
        };
        let device = all.into_iter().map(device::Device::new).find(suits);
        let device = device.ok_or("no device has images and fine-grained shared virtual memory")?;
        let context = Context::from_device(&device)?;
        // Image alignments are counted in texels, and are 0 where a device states none.
        let texels = |count: u32| (count as usize * size_of::<[f32; 4]>()).max(256);
        let buffer_align = device.mem_base_addr_align()? as usize / 8;
        Ok(Self {
            name: format!("{}, driver {}", device.name()?, device.driver_version()?),
            align: texels(device.image_base_address_alignment()?).max(buffer_align),
            line_align: texels(device.image_pitch_alignment()?),
            runs: Cell::new(0),
            program: Program::create_and_build_from_source(&context, KERNELS, "")?,
            queue: CommandQueue::create_default(&context, 0)?,
            context,
        })
    }

    /// How many kernels have run.
    pub fn runs(&self) -> usize {
        self.runs.get()
    }

    /// A buffer that kernels read.
    pub fn buffer<'a>(&self, values: &'a [f32]) -> Result<Borrowed<'a, Buffer<f32>>> {
        let host = values.as_ptr().cast_mut().cast();
        // SAFETY: the values outlive the buffer, and nothing writes to it.
        let buffer = unsafe { Buffer::create(&self.context, IN_PLACE, values.len(), host) }?;
        Ok(Borrowed(buffer, PhantomData))
    }

    /// An image that kernels read, from (lines, texels, 4) values.
    pub fn image<'a>(&self, texels: View<'a, f32>) -> Result<Borrowed<'a, Image>> {
        let host = texels.as_slice().as_ptr().cast_mut().cast();
        // SAFETY: the texels have this shape and outlive the image, and nothing writes to it.
        let image = unsafe { self.new_image(IN_PLACE, texels.shape(), host) }?;
        Ok(Borrowed(image, PhantomData))
    }

    /// Fills `target` from a new buffer, which `fill` gets first.
    pub fn read_buffer(
        &self,
        target: &mut [f32],
        fill: impl FnOnce(Argument) -> Result<()>,
    ) -> Result<()> {
        let (flags, len) = (CL_MEM_WRITE_ONLY, target.len());
        // SAFETY: it has no host memory.
        let buffer = unsafe { Buffer::create(&self.context, flags, len, ptr::null_mut()) }?;
        fill(Argument::Object(buffer.get()))?;
        // SAFETY: both have the same length, and the call waits.
        unsafe { self.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, target, &[]) }?;
        Ok(())
    }

    /// Fills `target` from a new image, which `fill` gets first.
    pub fn read_image(
        &self,
        mut target: ViewMut<'_, f32>,
        fill: impl FnOnce(Argument) -> Result<()>,
    ) -> Result<()> {
        let shape = *target.shape();
        // SAFETY: it has no host memory.
        let image = unsafe { self.new_image(CL_MEM_WRITE_ONLY, &shape, ptr::null_mut()) }?;
        fill(Argument::Object(image.get()))?;
        let (origin, size) = ([0; 3], [shape.dims()[1], shape.dims()[0], 1]);
        let (from, size, pitch) = (origin.as_ptr(), size.as_ptr(), shape.pitches()[1]);
        let to = target.as_mut_slice().as_mut_ptr().cast();
        // SAFETY: the target has that many lines of that pitch, and the call waits.
        unsafe {
            self.queue.enqueue_read_image(&image, CL_BLOCKING, from, size, pitch, 0, to, &[])
        }?;
        Ok(())
    }

    /// Runs the kernel `name` on each point of `grid`.
    ///
    /// # Safety
    ///
    /// The arguments are the kernel's, are large enough for the grid, and are used by nothing else
    /// if the kernel writes to them.
    pub unsafe fn run(&self, name: &str, grid: [usize; 2], arguments: &[Argument]) -> Result<()> {
        let kernel = Kernel::create(&self.program, name)?;
        let mut call = ExecuteKernel::new(&kernel);
        for argument in arguments {
            // SAFETY: the caller vouches for the arguments.
            unsafe {
                match *argument {
                    Argument::Object(object) => call.set_arg(&object),
                    Argument::Shared(address) => call.set_arg_svm(address),
                    Argument::Count(count) => call.set_arg(&u32::try_from(count)?),
                };
            }
        }
        // SAFETY: as above.
        unsafe { call.set_global_work_sizes(&grid).enqueue_nd_range(&self.queue) }?.wait()?;
        self.runs.set(self.runs.get() + 1);
        Ok(())
    }

    /// # Safety
    ///
    /// `host` is null, or has `shape` and outlives the image.
    unsafe fn new_image(
        &self,
        flags: cl_mem_flags,
        shape: &Shape,
        host: *mut c_void,
    ) -> Result<Image> {
        let (&[height, width, 4], &[_, pitch, 16]) = (shape.dims(), shape.pitches()) else {
            return Err("an image has lines of texels of four floats".into());
        };
        let format =
            cl_image_format { image_channel_order: CL_RGBA, image_channel_data_type: CL_FLOAT };
        let description = cl_image_desc {
            image_type: CL_MEM_OBJECT_IMAGE2D,
            image_width: width,
            image_height: height,
            image_depth: 1,
            image_array_size: 1,
            image_row_pitch: if host.is_null() { 0 } else { pitch },
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer: ptr::null_mut(),
        };
        // SAFETY: the description is that of `shape`.
        Ok(unsafe { Image::create(&self.context, flags, &format, &description, host) }?)
    }
}
