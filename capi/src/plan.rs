//! Offsets for buffers whose lifetimes are known.

use std::mem::MaybeUninit;

use stowage::plan::{Solver, Trace};

use crate::{
    arguments::{array, array_mut, layout},
    options::{self, Growable},
    status::{call, stowage_status},
};

/// A buffer to plan. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct stowage_plan_buffer {
    /// It is live from the step `start`, and up to but not at the step `end`.
    pub start: u64,
    pub end: u64,
    pub size: usize,
    /// A power of two, or 0 for 16.
    pub align: usize,
}

/// The options of planning.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct stowage_plan_options {
    pub struct_size: usize,
    /// How long to search, in percent of the default, which is 100. It counts steps, not time.
    pub effort: usize,
    /// Stop at the first plan that fits in this many bytes. Finding none is `STOWAGE_OUT_OF_SPACE`.
    pub capacity: usize,
}

// SAFETY: its fields are words.
unsafe impl Growable for stowage_plan_options {}

/// The block that a plan needs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct stowage_plan_result {
    pub struct_size: usize,
    pub size: usize,
    pub align: usize,
    /// The most bytes that are live at once. No plan is smaller.
    pub lower_bound: usize,
}

// SAFETY: its fields are words.
unsafe impl Growable for stowage_plan_result {}

/// Places `count` buffers in one block, so that those which are live together do not overlap, and sets
/// the `count` `offsets`. The same buffers get the same plan on every machine. `options` may be null.
///
/// Ownership: unchanged.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_plan_solve(
    buffers: *const stowage_plan_buffer,
    count: usize,
    options: *const stowage_plan_options,
    offsets: *mut usize,
    result: *mut stowage_plan_result,
) -> stowage_status {
    call("stowage_plan_solve", || {
        // SAFETY: the conventions cover the array and the struct.
        let (buffers, options) =
            unsafe { (array(buffers, count, "buffers")?, options::read_optional(options)?) };
        // SAFETY: the conventions cover the array.
        let offsets = unsafe { array_mut(offsets.cast::<MaybeUninit<usize>>(), count, "offsets") }?;
        let (mut trace, mut align) = (Trace::new(), 1);
        for buffer in buffers {
            let layout = layout(buffer.size, buffer.align)?;
            trace.add(buffer.start..buffer.end, layout, "")?;
            align = layout.align().max(align);
        }
        let mut solver = Solver::new();
        if options.effort != 0 {
            solver = solver.effort(options.effort.try_into().unwrap_or(u32::MAX));
        }
        if options.capacity != 0 {
            solver = solver.capacity(options.capacity);
        }
        let plan = solver.solve(&trace)?;
        let (size, lower_bound) = (plan.footprint(), plan.lower_bound());
        // SAFETY: the conventions cover the struct.
        unsafe {
            options::write(
                result,
                "result",
                stowage_plan_result { struct_size: 0, size, align, lower_bound },
            )
        }?;
        for (target, &offset) in offsets.iter_mut().zip(plan.offsets()) {
            target.write(offset);
        }
        Ok(())
    })
}
