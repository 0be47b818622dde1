//! The allocator that writes down what it is asked for.
#![allow(unsafe_code, reason = "passes raw blocks on")]

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use core::{alloc::Layout, cell::RefCell, fmt, ptr::NonNull};

use super::{Entry, Trace, forward, trace::Extent};
use crate::{
    Allocator,
    arena::raw::{Fill, RawAlloc},
    region::Region,
    unwind::OnDrop,
};

/// Wraps any allocator, and records its calls as a [`Trace`].
///
/// - A resized block stays one buffer, of its largest size. Only if its first shrink in that buffer
///   is to half or less does it start a new one, to which replay copies the block.
/// - An empty block takes one byte, because blocks are told apart by their addresses. A `Vec`
///   that shrinks to nothing never frees that byte, so dropping the recorder does.
/// - A request that fails is left out.
///
/// ```
/// use stowage::{LocalArena, Vec, backends::Heap, plan::Recorder};
///
/// let recorder = Recorder::new(LocalArena::new(Heap::new(1 << 20)?)?);
/// for layer in 0..3 {
///     recorder.scope(format_args!("layer {layer}"), || {
///         Vec::<f32, _>::with_capacity_in(1000, &recorder);
///     });
/// }
/// let trace = recorder.trace();
/// let last = &trace.entries()[2];
/// assert_eq!((last.label(), last.layout().size(), last.lifetime()), ("layer 2", 4000, 4..5));
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct Recorder<A: Allocator> {
    inner: A,
    /// Never borrowed while the inner allocator or other code of the user's runs.
    log: RefCell<Log>,
}

impl<A: Allocator> Recorder<A> {
    /// Starts a recording. It is kept in the global allocator, so `inner` sees only the pass.
    pub fn new(inner: A) -> Self {
        Self { inner, log: RefCell::default() }
    }

    /// Runs `body`, and labels the blocks that it allocates. The labels of nested scopes are joined
    /// with `/`.
    pub fn scope<R>(&self, label: impl fmt::Display, body: impl FnOnce() -> R) -> R {
        let outer = self.log.borrow().label.clone();
        let separator = if outer.is_empty() { "" } else { "/" };
        let label = format!("{outer}{separator}{label}");
        self.log.borrow_mut().label = label;
        let _restore = OnDrop(|| self.log.borrow_mut().label.clone_from(&outer));
        body()
    }

    /// The calls so far. Blocks that are still live end after all others.
    pub fn trace(&self) -> Trace {
        let log = self.log.borrow();
        let mut entries = log.entries.clone();
        for &Live { buffer, .. } in log.live.values() {
            entries[buffer].lifetime.end = log.clock;
            end_extent(&mut entries[buffer], log.clock);
        }
        Trace::recorded(entries)
    }

    /// A caller's block as the inner allocator knows it, or `None` for an empty one that was never
    /// allocated. A `Box` of no bytes makes such a pointer up, and still frees it.
    fn inner_block(&self, block: NonNull<u8>, layout: Layout) -> Option<(NonNull<u8>, Layout)> {
        if layout.size() != 0 {
            return Some((block, layout));
        }
        let &(byte, padded) = self.log.borrow().empty.get(&block.addr().get())?;
        // SAFETY: the byte is live in the inner allocator.
        Some((unsafe { byte.pointer(0) }, padded))
    }
}

impl<A: Allocator> Drop for Recorder<A> {
    fn drop(&mut self) {
        for &(byte, padded) in self.log.get_mut().empty.values() {
            // SAFETY: the byte is live in the inner allocator with this layout, and the block that
            // it stands for ends with the recorder.
            unsafe { self.inner.deallocate(byte.pointer(0), padded) };
        }
    }
}

impl<A: Allocator> RawAlloc for Recorder<A> {
    fn alloc(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        let padded = not_empty(layout)?;
        let block = forward::alloc(&self.inner, padded, fill)?;
        let mut log = self.log.borrow_mut();
        log.allocate(block.addr().get(), layout, false);
        log.note_padding(block, layout, padded);
        Some(block)
    }

    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        let Some((block, padded)) = self.inner_block(block, layout) else { return };
        self.log.borrow_mut().free(block.addr().get());
        // SAFETY: the block is live in the inner allocator, where it got this padded layout.
        unsafe { self.inner.deallocate(block, padded) };
    }

    /// Whether a block moves is up to the inner allocator, in `resize`.
    unsafe fn resize_in_place(&self, _: NonNull<u8>, _: Layout, _: Layout, _: Fill) -> bool {
        false
    }

    unsafe fn resize(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> Option<NonNull<u8>> {
        let Some((block, padded)) = self.inner_block(block, old) else {
            return self.alloc(new, fill);
        };
        let padded = (padded, not_empty(new)?);
        // SAFETY: the block is live in the inner allocator, where it got the padded layout.
        let resized = unsafe { forward::resize(&self.inner, block, padded, old.size(), fill) }?;
        let mut log = self.log.borrow_mut();
        log.resize(block.addr().get(), resized.addr().get(), old, new);
        log.note_padding(resized, new, padded.1);
        Some(resized)
    }
}

impl_allocator!([A: crate::Allocator] Recorder<A>, |self| self);

impl<A: Allocator> fmt::Debug for Recorder<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = self.log.borrow().entries.len();
        f.debug_struct("Recorder").field("buffers", &buffers).finish_non_exhaustive()
    }
}

/// Fails only for the largest alignment, at which no byte can be allocated.
fn not_empty(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size().max(1), layout.align()).ok()
}

#[derive(Default)]
struct Log {
    entries: Vec<Entry>,
    /// The live blocks, by their addresses.
    live: BTreeMap<usize, Live>,
    /// The byte that stands for each live empty block, and its layout, by its address.
    empty: BTreeMap<usize, (Region, Layout)>,
    /// The time of the next call.
    clock: u64,
    label: String,
}

/// What is known of a live block.
#[derive(Clone, Copy)]
struct Live {
    /// The index of its entry.
    buffer: usize,
    /// Whether it has shrunk within that buffer.
    has_shrunk: bool,
}

impl Log {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock - 1
    }

    fn allocate(&mut self, address: usize, layout: Layout, starts_by_shrinking: bool) {
        let now = self.tick();
        self.live.insert(address, Live { buffer: self.entries.len(), has_shrunk: false });
        self.entries.push(Entry {
            lifetime: now..now,
            layout: not_empty(layout).unwrap_or(layout),
            label: self.label.clone(),
            extents: vec![Extent { time: now..now, address, size: layout.size() }],
            starts_by_shrinking,
        });
    }

    fn note_padding(&mut self, block: NonNull<u8>, layout: Layout, padded: Layout) {
        if layout.size() == 0 {
            let byte = Region::new(NonNull::slice_from_raw_parts(block, 1));
            self.empty.insert(byte.address(), (byte, padded));
        }
    }

    fn free(&mut self, address: usize) {
        self.empty.remove(&address);
        if let Some(Live { buffer, .. }) = self.live.remove(&address) {
            let now = self.tick();
            self.entries[buffer].lifetime.end = now;
            end_extent(&mut self.entries[buffer], now);
        }
    }

    fn resize(&mut self, from: usize, to: usize, old: Layout, new: Layout) {
        self.empty.remove(&from);
        let Some(Live { buffer, has_shrunk }) = self.live.remove(&from) else { return };
        // A block that shrinks to a fraction moves, so that it does not hold on to the rest. Only
        // its first shrink may: replay could not tell a later one from those before it, since a
        // shorter input changes all their sizes.
        let shrinks = new.size() < old.size();
        let moves = shrinks && !has_shrunk && new.size() <= old.size() / 2;
        let (entry, now) = (&mut self.entries[buffer], self.clock);
        end_extent(entry, now);
        let (size, align) = (entry.layout.size(), entry.layout.align());
        match Layout::from_size_align(size.max(new.size()), align.max(new.align())) {
            Ok(largest) if !moves => {
                entry.layout = largest;
                entry.extents.push(Extent { time: now..now, address: to, size: new.size() });
                self.live.insert(to, Live { buffer, has_shrunk: has_shrunk || shrinks });
                self.tick();
            }
            // Both buffers are live during the copy, so the old one ends a tick later.
            _ => {
                self.allocate(to, new, shrinks);
                self.entries[buffer].lifetime.end = self.tick();
            }
        }
    }
}

fn end_extent(entry: &mut Entry, now: u64) {
    if let Some(extent) = entry.extents.last_mut() {
        extent.time.end = now;
    }
}
