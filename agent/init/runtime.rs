//! What a libc would provide: the entry point, the argument lists and the memory routines.

use core::{
    arch::global_asm,
    ffi::{CStr, c_char, c_int, c_void},
};

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym start);

/// The kernel leaves the argument count on the stack, then the arguments, then the environment.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: that layout is the ABI, and both lists end with a null pointer.
    let (arguments, environment) = unsafe { (stack.add(1), stack.add(*stack + 2)) };
    crate::main(Strings(arguments.cast()), Strings(environment.cast()))
}

/// A list of C strings that ends with a null pointer and lives as long as the process.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

impl Strings {
    pub fn iter(self) -> impl Iterator<Item = &'static CStr> {
        (0..).map_while(move |index| {
            // SAFETY: the walk stops at the null pointer.
            unsafe {
                (*self.0.add(index))
                    .as_ref()
                    .map(|text| CStr::from_ptr(text))
            }
        })
    }

    pub fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(self.iter().take(count).count()))
    }

    pub fn as_ptr(self) -> *const *const c_char {
        self.0
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::exit(101)
}

// The compiler emits calls to these. Volatile access keeps it from turning each into a call to itself.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut c_void, from: *const c_void, count: usize) -> *mut c_void {
    for i in 0..count {
        // SAFETY: the caller gives two ranges of `count` bytes.
        unsafe {
            to.cast::<u8>()
                .add(i)
                .write_volatile(*from.cast::<u8>().add(i))
        };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut c_void, byte: c_int, count: usize) -> *mut c_void {
    for i in 0..count {
        // SAFETY: the caller gives a range of `count` bytes.
        unsafe { to.cast::<u8>().add(i).write_volatile(byte as u8) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(a: *const c_void, b: *const c_void, count: usize) -> c_int {
    // SAFETY: the caller gives two ranges of `count` bytes.
    let at =
        |range: *const c_void, i| c_int::from(unsafe { range.cast::<u8>().add(i).read_volatile() });
    (0..count)
        .map(|i| at(a, i) - at(b, i))
        .find(|&difference| difference != 0)
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(a: *const c_void, b: *const c_void, count: usize) -> c_int {
    // SAFETY: the two have the same contract.
    unsafe { memcmp(a, b, count) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    // SAFETY: the caller gives a string that ends with a zero.
    (0..)
        .take_while(|&i| unsafe { text.add(i).read_volatile() } != 0)
        .count()
}
