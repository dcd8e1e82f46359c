//! What `include/rankscope.h` is for C.

use std::marker::PhantomData;

/// The recorder's function of this name and type, if it is loaded.
macro_rules! find {
    ($name:literal ($($type:ty),*)) => {{
        #[allow(unused_mut, unused_assignments)]
        let mut address = 0usize;
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        // SAFETY: it reads a word that the loader has set to the function or to null.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!(".type ", $name, ", @function"),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        #[cfg(all(target_os = "linux", target_arch = "aarch64"))]
        // SAFETY: it reads a word that the loader has set to the function or to null.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!(".type ", $name, ", %function"),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        // SAFETY: the recorder's function has this type.
        unsafe { std::mem::transmute::<usize, Option<unsafe extern "C" fn($($type),*)>>(address) }
    }};
}

macro_rules! call {
    ($name:literal ($($argument:expr => $type:ty),*)) => {
        if let Some(recorder) = find!($name ($($type),*)) {
            // SAFETY: a name is given with its length, and the recorder keeps no pointer.
            unsafe { recorder($($argument),*) }
        }
    };
}

/// Ends its region when it is dropped. Regions nest on their thread, so it stays there.
#[must_use = "the region ends when this is dropped"]
pub struct Region(PhantomData<*const ()>);

/// Resumes the recording when it is dropped, unless another pause is on.
#[must_use = "the pause ends when this is dropped"]
pub struct Pause(());

/// Whether the job runs under `rankscope run`, paused or not.
#[inline]
pub fn is_recorded() -> bool {
    find!("rankscope_record_pop"()).is_some()
}

#[inline]
pub fn region(name: &str) -> Region {
    call!("rankscope_record_push"(name.as_ptr() => *const u8, name.len() => usize));
    Region(PhantomData)
}

/// A region in which the program waits by design. Such a wait is neither a hang nor anybody's fault.
#[inline]
pub fn idle() -> Region {
    region("(idle)")
}

#[inline]
pub fn mark(name: &str) {
    call!("rankscope_record_mark"(name.as_ptr() => *const u8, name.len() => usize));
}

/// Records a value that changes over time, such as a residual.
#[inline]
pub fn counter(name: &str, value: f64) {
    call!("rankscope_record_counter"(name.as_ptr() => *const u8, name.len() => usize, value => f64));
}

/// Begins a step of the program's main loop, and ends the one before.
#[inline]
pub fn step() {
    call!("rankscope_record_step"());
}

/// Leaves what the whole process does out of the report.
#[inline]
pub fn pause() -> Pause {
    call!("rankscope_record_pause"());
    Pause(())
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        call!("rankscope_record_pop"());
    }
}

impl Drop for Pause {
    #[inline]
    fn drop(&mut self) {
        call!("rankscope_record_resume"());
    }
}
