//! A Lua 5.4 state in any allocator.

use std::{
    alloc::Layout,
    ffi::{CStr, c_int, c_void},
    fmt,
    marker::PhantomData,
    ptr::{self, NonNull},
};

use mlua_sys as sys;
use stowage::Allocator;

/// Lua's objects hold nothing wider than a pointer, a double or a 64-bit integer.
const ALIGN: usize = 8;

pub struct Lua<'a> {
    state: NonNull<sys::lua_State>,
    allocator: PhantomData<&'a ()>,
}

#[derive(Debug, PartialEq)]
pub enum Error {
    /// Lua's own memory error. The state stays usable.
    Memory,
    Script(String),
}

impl<'a> Lua<'a> {
    /// Starts Lua with its standard libraries.
    pub fn new_in<A: Allocator>(allocator: &'a A) -> Result<Self, Error> {
        // SAFETY: `reallocate` gets the allocator that it is made for, which outlives the state.
        unsafe { Self::with(reallocate::<A>, ptr::from_ref(allocator).cast_mut().cast()) }
    }

    /// The same in the C library's heap.
    pub fn new() -> Result<Self, Error> {
        // SAFETY: this function needs no context.
        unsafe { Self::with(reallocate_in_libc, ptr::null_mut()) }
    }

    /// # Safety
    ///
    /// `reallocate` can be called with `context` for as long as `'a`.
    unsafe fn with(reallocate: sys::lua_Alloc, context: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller's contract is the same.
        let state = unsafe { sys::lua_newstate(reallocate, context) };
        let lua = Self { state: NonNull::new(state).ok_or(Error::Memory)?, allocator: PhantomData };
        // SAFETY: a new state has room for a function, which takes no memory.
        unsafe { sys::lua_pushcfunction(state, open_libraries) };
        // SAFETY: the function is on the stack.
        lua.result(unsafe { sys::lua_pcall(state, 0, 1, 0) })?;
        Ok(lua)
    }

    /// Runs `script`, and gives the integer that it returns, or 0.
    pub fn run(&mut self, script: &CStr) -> Result<i64, Error> {
        let state = self.state.as_ptr();
        // SAFETY: the state is open, and loading catches its own errors.
        let status = match unsafe { sys::luaL_loadstring(state, script.as_ptr()) } {
            // SAFETY: the script is on the stack.
            sys::LUA_OK => unsafe { sys::lua_pcall(state, 0, 1, 0) },
            status => status,
        };
        self.result(status)
    }

    /// Pops what a protected call has left.
    fn result(&self, status: c_int) -> Result<i64, Error> {
        let state = self.state.as_ptr();
        // SAFETY: there is a value on the stack. Only a string is read as one, which takes no memory.
        let text = || unsafe {
            let is_text = sys::lua_type(state, -1) == sys::LUA_TSTRING;
            if is_text { CStr::from_ptr(sys::lua_tostring(state, -1)) } else { c"no message" }
        };
        let result = match status {
            // SAFETY: there is a value on the stack.
            sys::LUA_OK => Ok(unsafe { sys::lua_tointeger(state, -1) }),
            sys::LUA_ERRMEM => Err(Error::Memory),
            _ => Err(Error::Script(text().to_string_lossy().into())),
        };
        // SAFETY: the state is open.
        unsafe { sys::lua_settop(state, 0) };
        result
    }
}

impl Drop for Lua<'_> {
    fn drop(&mut self) {
        // SAFETY: the state is open, and is not used again.
        unsafe { sys::lua_close(self.state.as_ptr()) }
    }
}

/// A memory error jumps out of this frame, so it holds nothing that must be dropped.
unsafe extern "C-unwind" fn open_libraries(state: *mut sys::lua_State) -> c_int {
    // SAFETY: Lua passes its own state, in a protected call.
    unsafe { sys::luaL_openlibs(state) };
    0
}

/// Lua states a block's size whenever it frees or resizes one, which is all that an allocator needs.
unsafe extern "C" fn reallocate<A: Allocator>(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `new_in` gave Lua this allocator.
    let allocator = unsafe { &*context.cast::<A>() };
    let [Ok(old), Ok(new)] = [old, new].map(|size| Layout::from_size_align(size, ALIGN)) else {
        return ptr::null_mut();
    };
    let resized = match NonNull::new(block.cast()) {
        None if new.size() == 0 => None,
        None => allocator.allocate(new).ok(),
        Some(block) if new.size() == 0 => {
            // SAFETY: the block is live, and has the size that Lua states.
            unsafe { allocator.deallocate(block, old) };
            None
        }
        // SAFETY: as above.
        Some(block) if new.size() < old.size() => unsafe { allocator.shrink(block, old, new) }.ok(),
        // SAFETY: as above.
        Some(block) => unsafe { allocator.grow(block, old, new) }.ok(),
    };
    resized.map_or(ptr::null_mut(), |block| block.as_ptr().cast())
}

unsafe extern "C" fn reallocate_in_libc(
    _: *mut c_void,
    block: *mut c_void,
    _: usize,
    new: usize,
) -> *mut c_void {
    if new == 0 {
        // SAFETY: the block is null, or live in the C library's heap.
        unsafe { libc::free(block) };
        return ptr::null_mut();
    }
    // SAFETY: as above.
    unsafe { libc::realloc(block, new) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("Lua's memory error"),
            Self::Script(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}
