//! NVRTC and hipRTC.

use super::{Function, Vendor};
use crate::{Error, Result, kernel};
use rankscope_vendor::Library;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;

type Text = *const c_char;

pairs!(Api {
    create = "nvrtcCreateProgram" | "hiprtcCreateProgram" (*mut usize, Text, Text, c_int, *const Text, *const Text);
    compile = "nvrtcCompileProgram" | "hiprtcCompileProgram" (usize, c_int, *const Text);
    log_size = "nvrtcGetProgramLogSize" | "hiprtcGetProgramLogSize" (usize, *mut usize);
    log = "nvrtcGetProgramLog" | "hiprtcGetProgramLog" (usize, *mut u8);
    code_size = "nvrtcGetCUBINSize" | "hiprtcGetCodeSize" (usize, *mut usize);
    code = "nvrtcGetCUBIN" | "hiprtcGetCode" (usize, *mut u8);
    destroy = "nvrtcDestroyProgram" | "hiprtcDestroyProgram" (*mut usize);
});

pub struct Compiler {
    api: Api,
}

impl Compiler {
    /// The newest that makes code for a driver of this major version.
    pub fn find(vendor: Vendor, driver: u32) -> Result<Self> {
        let (library, oldest) = vendor.choose(("libnvrtc.so", 12), ("libhiprtc.so", 5));
        let remedy = vendor.choose(
            "set CUDA_HOME to a CUDA toolkit, or add its folder to LD_LIBRARY_PATH",
            "set ROCM_PATH to ROCm's folder",
        );
        let places =
            vendor.places((oldest..=driver).rev().map(|major| format!("{library}.{major}")));
        let mut found = places.iter().filter_map(|path| Self::at(vendor, path).ok());
        found.next().ok_or(Error::NoCompiler { library, remedy })
    }

    pub fn at(vendor: Vendor, library: &Path) -> Result<Self> {
        Ok(Self { api: Api::bind(vendor, &Library::open(library)?)? })
    }

    /// The send/recv kernel's machine code. Without a `target`, hipRTC takes the current GPU's.
    pub fn compile(&self, target: Option<&str>) -> Result<Vec<u8>> {
        let terminated = |text: &str| CString::new(text).expect("the source is text");
        let target = target.map(|target| terminated(&format!("--gpu-architecture={target}")));
        let options = [c"-std=c++17"].into_iter().chain(target.as_deref());
        let options = Vec::from_iter(options.map(CStr::as_ptr));
        let source = terminated(kernel::SOURCE);
        let headers = kernel::HEADERS.map(|(name, text)| [name, text].map(terminated));
        let [names, texts] =
            [0, 1].map(|part| headers.each_ref().map(|header| header[part].as_ptr()));
        let (api, mut program, count) = (&self.api, 0, headers.len() as c_int);
        // SAFETY: the strings are terminated, and each list has the length that is given.
        let compiled = unsafe {
            let (source, name) = (source.as_ptr(), c"send_recv.cu".as_ptr());
            call!(self.create(&mut program, source, name, count, texts.as_ptr(), names.as_ptr()))?;
            call!(self.compile(program, options.len() as c_int, options.as_ptr()))
        };
        let (size, contents) =
            if compiled.is_ok() { (&api.code_size, &api.code) } else { (&api.log_size, &api.log) };
        // SAFETY: the buffer has the size that was asked for, and room for a terminator.
        let output = unsafe {
            let mut length = 0;
            call!(self, size, program, &mut length)?;
            let mut output = vec![0; length + 1];
            call!(self, contents, program, output.as_mut_ptr())?;
            call!(self.destroy(&mut program))?;
            output
        };
        let log = || String::from_utf8_lossy(&output).trim_end_matches(['\0', '\n']).to_owned();
        compiled.map_err(|error| Error::Compile(format!("{error}\n{}", log()))).map(|()| output)
    }

    fn check(&self, function: &'static str, code: c_int) -> Result<()> {
        // SAFETY: no name is stored.
        Ok(unsafe { rankscope_vendor::check(function, code, "error", |_| ()) }?)
    }
}
